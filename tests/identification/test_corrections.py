"""Faults of the bench are found, taken out and reported, and nothing is reported without one."""

import numpy as np
import pytest
from scipy.signal import resample_poly

from steadytap import IdentificationError, Model, identify, simulation
from steadytap.analysis.scoring import nmse_db
from tests.identification.bench import MODEL, kinds, noise, on_clock, recordings, turned
from tests.signals import system

X, D = recordings()
N = np.arange(len(X))
WANDER = 1e-4 * np.cumsum(np.random.default_rng(3).normal(size=len(X)))


def with_burst(start, stop, rms):
    return D + np.where((start <= N) & (stop > N), noise(len(D), rms), 0)


FAULTS = {
    "none": (X, D, []),
    "a fast clock": (X, on_clock(D, 200)[300:], ["clock_offset"]),
    "a slightly slow clock": (X, on_clock(D, -2), ["clock_offset"]),
    "lost from d": (X, np.delete(D, np.r_[25_000:25_500]), ["lost_samples"]),
    "one lost from x": (np.delete(X, 9000), D, ["lost_samples"]),
    "repeated in d": (X, np.r_[D[:20_000], D[19_900:]], ["lost_samples"]),
    "swapped I and Q": (X, 1j * D.conj(), ["swapped_iq"]),
    "a wandering phase": (X, turned(D, WANDER), ["phase_wander"]),
    "a long wait": (np.r_[noise(300_000, 1e-3), X], np.r_[noise(300_037, 1e-3, 8), D], ["idle"]),
    "a loud start": (X, with_burst(0, 25_000, 10), ["disturbed"]),
    "a dropout": (X, np.where((N > 9000) & (N < 9600), 0, D), ["disturbed"]),
    "a faint burst": (X, with_burst(20_000, 22_000, 0.05), ["disturbed"]),
    "everything": (
        X,
        np.delete(turned(on_clock(with_burst(30_000, 31_000, 1), -80), WANDER + 0.01 * N), np.r_[9000:9333]).conj(),
        ["swapped_iq", "clock_offset", "carrier_offset", "lost_samples", "phase_wander", "disturbed"],
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_costs_little_and_is_named(fault):
    x, d, expected = FAULTS[fault]
    fit = identify(x, d, **MODEL)
    assert kinds(fit.corrections) == expected
    assert fit.nmse_db < -43.5
    assert all(made["text"] in fit.verdict for made in fit.corrections)
    assert not fit.warnings


def test_the_search_for_a_model_sees_corrected_recordings():
    fit = identify(*FAULTS["everything"][:2], features="auto")
    assert kinds(fit.corrections) == FAULTS["everything"][2]
    assert fit.nmse_db < -43.5
    assert fit.clock_offset_ppm == pytest.approx(-80, abs=0.3)
    assert fit.corrections[3]["slips"] == [{"at": pytest.approx(9000, abs=20), "samples": -333}]


def test_a_saved_model_predicts_d_as_it_was_recorded():
    d = turned(on_clock(D, 60), 1e-3 * N).conj() + 0.1j
    model = Model.from_dict(identify(X, d, **MODEL).to_dict()["model"])
    assert nmse_db((model.predict(X) - d)[50:-50], d) < -43.5


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("snr_db", [0, 20])
def test_noise_and_impulses_are_not_taken_for_faults(seed, snr_db):
    x, d = recordings(20_000, seed)
    rng = np.random.default_rng(seed)
    d = d + noise(len(d), d.std() * 10 ** (-snr_db / 20), 20 + seed) + simulation.impulses(rng, len(d), 0.01, 5)
    assert identify(x, d).corrections == []


def test_sweeps_and_repeating_signals_are_not_taken_for_faults():
    sweep, looped = turned(1, N**2 / (4 * len(N))), np.tile(X[:4608], 8)
    for x, sent in ((sweep, sweep), (X[:4608], looped)):
        fit = identify(x, np.convolve(sent, [1, 0.4 + 0.3j, -0.2j])[: len(sent)] + noise(len(sent), 0.003))
        assert fit.corrections == []
        assert fit.nmse_db < -35


def test_corrections_can_be_ruled_out():
    assert identify(X, np.delete(turned(D, WANDER), 39_000), repair=False, carrier_offset=0).corrections == []
    assert identify(X, on_clock(D, 5), clock_offset_ppm=0).clock_offset_ppm == 0
    assert identify(X, on_clock(D, 90), clock_offset_ppm=90, **MODEL).nmse_db < -43.5


def test_stated_rates_that_differ():
    fit = identify(X, resample_poly(D, 5, 4, window=("kaiser", 9)), sample_rate=4e6, d_sample_rate=5e6, **MODEL)
    assert kinds(fit.corrections) == ["sample_rate"]
    assert fit.nmse_db < -43


@pytest.mark.parametrize("features", ["linear", "auto"])
def test_several_inputs(features):
    x = np.stack([noise(20_000, 1, seed) for seed in range(3)], axis=1)
    h = np.array([[1, 0, 0], [0.5j, 0.3, 0], [0, 0, -0.1]])
    d = sum(np.convolve(x[:, k], h[:, k])[:20_000] for k in range(3)) + noise(20_000, 0.01, 7) + 0.2
    fit = identify(x, np.delete(np.r_[np.zeros(40), d], np.r_[12_000:12_100]), inputs=3, features=features, taps=3)
    assert (fit.delay, kinds(fit.corrections)) == (40, ["lost_samples"])
    np.testing.assert_allclose(fit.impulse_response, h, atol=1e-3)
    model, later = Model.from_dict(fit.to_dict()["model"]), np.r_[np.zeros(40), d[:-40]]
    assert nmse_db((model.predict(x) - later)[50:], d) < -40
    assert nmse_db(model.filter().process(x, later).error[50:], d) < -40


@pytest.mark.parametrize("count", [1, 8, 32])
def test_too_few_samples_to_search(count):
    with pytest.raises(IdentificationError, match=f"needs at least 48 samples.*x has {count} "):
        identify(*system(count), features="auto")
