"""The kernels of the weighting of samples, against plain NumPy."""

import numpy as np
import pytest
from numba import njit

from steadytap import simulation
from steadytap.compiler.pairs import store_pair
from steadytap.compiler.simd import LANES, store
from steadytap.receiver.demodulators.remodulation import FIRST, LAST, learn_response, match_residual, subtract_symbols
from steadytap.receiver.demodulators.state import (
    CLUE,
    MAIN_TAP,
    MEAN,
    POWER,
    RESIDUAL,
    RESPONSE_TAPS,
    RUN,
    SAMPLE,
    VARIANCE,
    WEIGHT,
)
from steadytap.receiver.demodulators.weighting import ONSET, weigh_samples
from steadytap.receiver.frontend.clues import BLANKED, LOUD, MOST, SHARE
from tests.receiver.links import receiver_for, symbols

SPREAD, WIDTH, EXCESS, STEP = 0.1, 0.4, 2.0, 0.005


@njit(_nrt=False)
def one_pass(window, response, out):
    subtract_symbols(window, response)
    weigh_samples(window, len(response) // 2, SPREAD, WIDTH, EXCESS)
    for k in range(0, RUN, LANES):
        matched, kept = match_residual(window, response, RUN + k)
        store_pair(out, 0, k, matched)
        store(out, 2, k, kept)
    learn_response(window, response, STEP)


def in_time(rows):
    """From a row for each phase."""
    return rows.T.ravel()


def as_complex(rows):
    return rows[::2] + 1j * rows[1::2]


@pytest.mark.parametrize("phases", [1, 2])
def test_one_pass(phases):
    rng, count = np.random.default_rng(0), 3 * RUN
    means, variances = symbols(count) * 0.9, rng.uniform(0, 0.02, count)
    taps = simulation.gaussian(rng, phases * RESPONSE_TAPS, 0.15).reshape(phases, -1)
    # A column for each symbol, with its response.
    places = MAIN_TAP + np.arange(count) - np.arange(count)[:, None]
    inside = (places >= 0) & (places < RESPONSE_TAPS)
    pulses = (taps[:, places.clip(0, RESPONSE_TAPS - 1)] * inside).transpose(1, 0, 2).reshape(-1, count)
    noise = simulation.gaussian(rng, len(pulses), 0.25) + simulation.impulses(rng, len(pulses), 0.1, 2, 2)
    samples, clues = pulses @ means + noise, 5.0 * (rng.random(len(pulses)) < 0.05)

    window, response = np.zeros((WEIGHT + 2, count), np.float32), np.zeros((2 * phases, RESPONSE_TAPS), np.float32)
    by_phase = samples.reshape(-1, phases).T
    window[SAMPLE : SAMPLE + 2 * phases : 2], window[SAMPLE + 1 : SAMPLE + 2 * phases : 2] = (
        by_phase.real,
        by_phase.imag,
    )
    window[MEAN : VARIANCE + 1] = means.real, means.imag, variances
    window[CLUE : CLUE + phases], response[::2], response[1::2] = clues.reshape(-1, phases).T, taps.real, taps.imag
    one_pass(window, response, out := np.zeros((3, RUN), np.float32))

    power = np.abs(noise) ** 2 + np.abs(pulses) ** 2 @ variances
    wide, narrow = ([1] * 5, [0.25, 0.5, 0.25]) if phases > 1 else ([1], [1])
    energy, loudness = (np.convolve(power + SPREAD * clues, kernel, "same") for kernel in (wide, narrow))
    correntropy = np.minimum(np.exp(ONSET - energy / (2 * WIDTH**2)), 1)
    weights = correntropy + (1 - correntropy) / np.maximum(EXCESS * loudness / SPREAD, 1)
    used, middle = slice(phases * (FIRST + 1), phases * (LAST - 1)), slice(RUN, 2 * RUN)
    assert weights[used].min() < 0.05
    np.testing.assert_allclose(in_time(window[POWER : POWER + phases])[used], power[used], rtol=1e-3)
    np.testing.assert_allclose(in_time(window[WEIGHT : WEIGHT + phases])[used], weights[used], rtol=0.01)
    weighted = in_time(as_complex(window[RESIDUAL : RESIDUAL + 2 * phases]))
    np.testing.assert_allclose(weighted[used], (weights * noise)[used], rtol=0.01, atol=1e-5)
    np.testing.assert_allclose(out[0] + 1j * out[1], (pulses.conj().T @ (weights * noise))[middle], atol=2e-3)
    np.testing.assert_allclose(out[2], (np.abs(pulses.T) ** 2 @ weights)[middle], rtol=0.01)

    weights = weights.reshape(-1, phases).T
    keep = 1 - STEP * np.mean((weights[0] * variances)[middle])
    for k in range(RUN, 2 * RUN):
        near = means[k - MAIN_TAP :][:RESPONSE_TAPS]
        taps = keep * taps + STEP * np.outer(weights[:, k] * (by_phase[:, k] - taps @ near), near.conj())
    np.testing.assert_allclose(as_complex(response), taps, atol=1e-4)


def test_the_clues_are_the_blanked_samples_and_the_power_outside_the_band():
    rng = np.random.default_rng(0)
    x = simulation.link(symbols(480), snr_db=10, carrier_offset=0)
    x[1000:1012] += simulation.gaussian(rng, 12, 2.5)
    x[1400:1404] += 40
    receiver = receiver_for(settings={"width": "none"})
    front = receiver._engine.stages.front
    for block in np.split(x, 15):
        front.clues.gathering.wanted = True
        receiver.process(block)
    clues = front.clues.values[int(np.ceil(-front.intake.origin / 2)) :][:832]
    outside = np.abs(np.convolve(x, [-0.5, 1, -0.5], "same")) ** 2
    first = 1 if front.intake.origin % 2 else 0
    pooled = (outside + np.roll(outside, -1))[first::2][:832] / 2
    twin = np.clip(SHARE * (pooled / np.mean(pooled[:480]) - LOUD), 0, MOST)
    assert np.corrcoef(clues[100:690], twin[100:690])[0, 1] > 0.97
    assert clues[500:506].sum() == pytest.approx(twin[500:506].sum(), rel=0.25)
    assert clues[699:703].sum() >= 2 * BLANKED
