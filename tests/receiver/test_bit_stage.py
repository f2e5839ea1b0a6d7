"""The bit stage alone, on symbols that no demodulator made, against its twin in plain NumPy."""

import numpy as np
import pytest
from numba import njit
from scipy.special import logsumexp

from steadytap import simulation
from steadytap.config import ReceiverConfig
from steadytap.config.choices import BITS_PER_SYMBOL, DIFFERENTIAL
from steadytap.receiver.bits.coding import linear_coding, offset_coding
from steadytap.receiver.bits.evidence import COLUMNS, EVIDENCE, PRECISION
from steadytap.receiver.bits.stage import give_records
from steadytap.receiver.bits.state import begin_lock, new_bits
from steadytap.receiver.modem.constellations import labelled_points

WORD = f"{0x1ACFFC1D:032b}"


@njit(_nrt=False)
def give(bits, queue, first, known, out):
    return give_records(bits, queue, first, known, out)


def through_stage(coding, sent, seen, noise, **settings):
    """The soft bits, and the bit at which each sync word starts."""
    bits = new_bits(coding, ReceiverConfig(soft_bits=True, **settings))
    queue = np.zeros((1 << (len(seen) + 64).bit_length(), COLUMNS), np.float32)
    rows = queue[: len(seen)]
    rows[:, :2], rows[:, 2:4] = np.c_[seen.real, seen.imag], np.c_[(sent - seen).real, (sent - seen).imag]
    rows[:, EVIDENCE:PRECISION], rows[:, PRECISION] = rows[:, :2] / noise, 1 / noise
    out, done, words = np.zeros((len(seen), 5 + bits.form.bits), np.float32), 0, []
    begin_lock(bits, 0)
    while done < len(out):
        count, at_word = give(bits, queue, done, len(out) + 1, out[done:])
        done, words = done + count, words + [bits.framing.latest] * at_word
    return out[:, 5:], words


def ratios_of(likelihoods):
    """From `[symbol, label]`, as logarithms."""
    labels = np.arange(likelihoods.shape[1])
    ones = [labels >> bit & 1 == 1 for bit in reversed(range(len(labels).bit_length() - 1))]
    return np.array([logsumexp(likelihoods[:, one], 1) - logsumexp(likelihoods[:, ~one], 1) for one in ones]).T


def noisy(rng, sent, noise):
    return sent + simulation.gaussian(rng, len(sent), noise**0.5)


@pytest.mark.parametrize("name", [*(name for name in BITS_PER_SYMBOL if "psk" in name or "qam" in name), "own"])
@pytest.mark.parametrize("noise", [0.5, 0.02])
def test_the_ratios_are_exact(name, noise):
    constellation = ((0.0, 1.0), (2.0, 0.5), (-1.0, -1.0), (-1.0, -0.5)) if name == "own" else name
    rng, points = np.random.default_rng(0), labelled_points(constellation)
    labels = rng.integers(len(points), size=200)
    turns = np.exp(0.25j * np.pi * (np.arange(200) % 2) * (name == "pi4-dqpsk"))
    seen = noisy(rng, points[labels], noise)
    soft, _ = through_stage(linear_coding(constellation, False, 1), points[labels] * turns, seen * turns, noise)
    twin = ratios_of(-(np.abs(seen[:, None] - points) ** 2) / noise)
    np.testing.assert_allclose(soft, twin.clip(-64, 64), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("name", ["bpsk", "qpsk", "8psk", "pi4-dqpsk"])
def test_differential_ratios_sum_over_both_symbols(name):
    assert name in DIFFERENTIAL
    rng, points = np.random.default_rng(0), labelled_points(name)
    bits, size = rng.integers(2, size=(300, BITS_PER_SYMBOL[name])), len(points)
    sent = simulation.symbols_of(bits, name, differential=True)
    soft, _ = through_stage(linear_coding(name, True, 1), sent, seen := noisy(rng, sent, 0.3), 0.3)
    ring = sent[:, None] * np.exp(2j * np.pi * np.arange(size) / size)
    each = -(np.abs(seen[:, None] - ring) ** 2) / 0.3
    # Counted from the sent points, step 0 is the sent step.
    wrong_by = np.array([logsumexp(each[:-1] + np.roll(each[1:], -step, 1), 1) for step in range(size)]).T
    step_of = np.argsort(np.arange(size) ^ np.arange(size) >> 1)
    sent_steps = step_of[bits[1:] @ (1 << np.arange(bits.shape[1])[::-1])]
    twin = ratios_of(np.take_along_axis(wrong_by, (step_of - sent_steps[:, None]) % size, 1))
    np.testing.assert_allclose(soft[1:], twin, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("name", ["qpsk", "8psk", "16qam", "64qam", "256qam"])
def test_neighbours_differ_in_one_bit(name):
    distances = np.abs(labelled_points(name)[:, None] - labelled_points(name))
    first, second = np.nonzero(np.isclose(distances, distances[distances > 0].min()))
    assert {int(pair).bit_count() for pair in first ^ second} == {1}


def frames(rng, count, length, word=WORD):
    bits = rng.integers(2, size=(count, length))
    bits[:, : len(word)] = list(map(int, word))
    return bits.ravel()


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("turn", [1, 1j, -1, -1j])
def test_a_word_shows_which_rail_is_late(late, turn):
    bits = frames(rng := np.random.default_rng(0), 4, 200)
    sent = np.pad((turn * simulation.symbols_of(bits, "qpsk")).view(float), (2 + late, 4 - late)).view(complex)
    soft, words = through_stage(offset_coding(False), sent, noisy(rng, sent, 0.03), 0.03, sync_word=WORD)
    assert words == [2, 202, 402, 602]
    assert np.array_equal(soft[1:401].ravel() > 0, bits)


def test_in_strong_noise_the_rhythm_finds_nearly_every_word_and_no_other():
    sent = 1j * simulation.symbols_of(frames(rng := np.random.default_rng(0), 200, 1024), "qpsk")
    _, words = through_stage(linear_coding("qpsk", False, 4), sent, noisy(rng, sent, 0.63), 0.63, sync_word=WORD)
    assert len(words) > 185
    assert not np.any(np.array(words) % 1024)


def test_a_short_word_that_data_often_mimics_does_not_turn_the_frames_but_follows_a_true_turn():
    bits = frames(rng := np.random.default_rng(0), 200, 2048, word := f"{0x2DD4:016b}")
    sent = simulation.symbols_of(bits, "qpsk") * np.repeat([1j, -1], 102_400)
    soft, _ = through_stage(linear_coding("qpsk", False, 4), sent, noisy(rng, sent, 0.03), 0.03, sync_word=word)
    assert np.array_equal(soft.ravel() > 0, bits)
