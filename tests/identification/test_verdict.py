import numpy as np
import pytest

from steadytap import IdentificationError, identify
from tests.identification.bench import MODEL, amplify, kinds, noise, recordings

X, D = recordings(20_000)
N, HISS = np.arange(len(X)), noise(len(X), 0.002)
LIMITS = {
    "noise": (X, D, MODEL),
    "nonlinearity": (X, D, {}),
    "memory": (X, X + 0.1 * np.roll(X, 30) + HISS, {"taps": 8}),
    "drift": (X, X * (1 + 0.1 * N / len(N)) + HISS, {}),
    "clipping": (X, np.clip((X + HISS).view(float), -0.5, 0.5).view(complex), MODEL),
    "data": (X[:300], D[:300], MODEL),
}


@pytest.mark.parametrize("cause", LIMITS)
def test_the_limit_is_named(cause):
    x, d, settings = LIMITS[cause]
    fit = identify(x, d, **settings)
    assert (fit.limit["kind"], fit.warnings) == (cause, [])
    assert fit.to_dict()["verdict"].endswith(fit.limit["text"])


def as_integers(signal, wide):
    return np.rint(signal.view(float) * 0.7 * np.iinfo(wide).max).astype(wide)


def misread(signal, narrow):
    return (signal.view(narrow) / -np.iinfo(narrow).min).view(complex)


TONES = 0.3 * (np.exp(0.1j * N) + np.exp(-0.13j * N))
MISTAKES = {
    "twice": ("same_recording", X, X),
    "swapped": ("swapped_recordings", D, X),
    "swapped, linear": ("swapped_recordings", X + 10 * HISS, X),
    "two tones": ("test_signal", TONES, amplify(TONES) + HISS),
    "floats as integers": ("wrong_format", *(misread(s.astype(np.complex64), np.int16) for s in (X, D))),
    "16 bits as 8": ("wrong_format", *(misread(as_integers(s, np.int16), np.int8) for s in (X, D))),
    "unsigned as signed": ("wrong_format", *(misread(as_integers(s, np.int8) ^ -128, np.int8) for s in (X, D))),
}


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize("settings", [{}, MODEL])
def test_a_mistake_is_named(mistake, settings):
    kind, x, d = MISTAKES[mistake]
    fit = identify(x, d, **settings)
    assert kind in kinds(fit.warnings)
    assert fit.verdict.startswith(fit.warnings[0]["text"])


def test_a_refusal_names_a_wrong_format():
    with pytest.raises(IdentificationError, match="d seems to have been read in the wrong raw format"):
        identify(X, as_integers(D, np.int16).view(np.complex64))
