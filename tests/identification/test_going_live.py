"""A filter from a model starts as good as the model, in a stream whose phase it does not know."""

import json

import numpy as np
import pytest

from steadytap import Filter, Output, identify
from steadytap.analysis.scoring import nmse_db
from tests.identification.bench import MODEL, on_clock, recordings, turned

X, D = recordings(60_000)
N = np.arange(len(X))
STREAMS = {
    "plain": (D, MODEL),
    "saturated": (recordings(60_000, drive=3)[1], {"features": "auto"}),
    "a carrier and DC": (turned(D, 3.07e-4 * N) + 0.1, MODEL),
    "a fast carrier, swapped I and Q": (turned(D, 0.11 * N).conj(), MODEL),
    "a clock": (on_clock(D, 40), MODEL),
}


@pytest.mark.parametrize("stream", STREAMS)
def test_the_rest_of_the_recording(stream):
    d, settings = STREAMS[stream]
    fit = identify(X[:30_000], d[:30_000], **settings)
    turn = 1 if fit.dc else np.exp(2j)
    error = fit.filter().process(X[30_000:], turn * d[30_000:]).error
    assert nmse_db(error[500:5000], d) < fit.nmse_db + 3
    assert nmse_db(error[5000:-100], d) < fit.nmse_db + 2


def test_cuts_and_a_snapshot_while_it_finds_the_phase():
    d = STREAMS["a fast carrier, swapped I and Q"][0]
    fit = identify(X[:10_000], d[:10_000], **MODEL)
    x, d = X[10_000:12_000], d[10_000:12_000]
    whole, cut = fit.filter().process(x, d), fit.filter()
    first = cut.process(x[:101], d[:101])
    cut = Filter.restore(json.loads(json.dumps(cut.snapshot())))
    np.testing.assert_array_equal(Output.concatenate([first, cut.process(x[101:], d[101:])]).error, whole.error)


@pytest.mark.parametrize(("drive", "is_saturated"), [(3, True), (0.7, False)])
def test_only_a_saturated_amplifier_is_held_at_its_measured_peak(drive, is_saturated):
    x, d = recordings(60_000, drive=drive)
    fit = identify(x[:3000], d[:3000], features="polynomial", order=8, taps=6)
    assert np.abs(x).max() > 1.1 * np.abs(x[:3000]).max()
    assert fit.model.input_limit == (pytest.approx(np.abs(x[:3000]).max()) if is_saturated else None)
    if is_saturated:
        for predicted in (fit.predict(x), fit.filter().process(x, d).prediction):
            assert np.abs(predicted).max() < 1.2 * np.abs(d).max()
