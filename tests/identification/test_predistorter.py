import numpy as np
import pytest

from steadytap import Filter, IdentificationError, Model, predistorter
from steadytap.analysis.linearity import acpr_db, channel_of, evm_db
from steadytap.analysis.scoring import power_db
from tests.identification.bench import amplify, noise, on_clock, recordings


def clean_signal(seed):
    x = recordings(16_384, seed)[0].astype(np.complex64)
    return channel_of(x).only(x)


X, FRESH = clean_signal(0), clean_signal(5)
CHANNEL = channel_of(X)


def measure(drive):
    return 30 * amplify(drive) + noise(len(drive), 0.02)


def on_the_bench(made):
    """ACPR, EVM and the power given up, for a signal that the predistorter has not seen."""
    output = amplify(made.predict(FRESH))[64:-64]
    loss = power_db(amplify(FRESH)) - power_db(output)
    return acpr_db(output, CHANNEL), evm_db(output, FRESH[64:-64], CHANNEL), loss


@pytest.fixture(scope="module")
def made():
    return predistorter(X, measure(X))


def test_it_linearizes_within_its_limits(made):
    acpr, evm, loss = on_the_bench(made)
    assert made.before["acpr_db"] == pytest.approx(acpr_db(amplify(X), CHANNEL), abs=0.5)
    assert acpr < made.before["acpr_db"] - 7
    assert evm < made.before["evm_db"] - 8
    assert loss == pytest.approx(made.after["power_loss_db"], abs=0.1)
    assert made.after["power_loss_db"] <= 1.5
    assert made.after["peak_drive"] <= np.abs(X).max() * 1.0001


def test_it_runs_live_frozen_and_limited(made):
    model, loud = Model.from_dict(made.to_dict()["model"]), 3 * FRESH
    live = Filter.restore(model.filter().snapshot())
    with pytest.warns(UserWarning, match="extrapolating"):
        expected = model.predict(loud)
    drive = live.process(loud).prediction
    assert live.status == "frozen"
    assert np.abs(drive).max() <= np.abs(X).max() * 1.0001
    np.testing.assert_allclose(drive[-model.delay :], expected[: model.delay], atol=2e-3)


@pytest.mark.parametrize("signal", [X, None])
def test_a_second_round_on_an_imperfect_bench(made, signal):
    drive = made.predict(X)
    again = predistorter(drive, on_clock(measure(drive), 30)[100:].conj(), signal=signal)
    acpr, _, loss = on_the_bench(again)
    assert acpr < made.before["acpr_db"] - 7
    assert loss < 1.6


def test_the_user_may_limit_the_loss_or_the_drive():
    assert 0.4 < predistorter(X, measure(X), max_power_loss_db=0.5).after["power_loss_db"] <= 0.5
    gentle = predistorter(X, measure(X), peak_drive=0.6)
    assert np.abs(gentle.predict(X)).max() <= 0.60001
    assert gentle.after["power_loss_db"] > 1.5


@pytest.mark.parametrize(
    ("x", "d", "settings", "message"),
    [
        (X, X, {}, "given twice"),
        (X[:1000], measure(X[:1000]), {}, "needs 2048"),
        (X[:4000], measure(X[:4000]), {"peak_drive": 5}, "measured only up to"),
        (X[:4000], X[:4000] + noise(4000, 0.2), {}, "limited by noise"),
    ],
)
def test_a_refusal_names_its_cause(x, d, settings, message):
    with pytest.raises(IdentificationError, match=message):
        predistorter(x, d, **settings)
