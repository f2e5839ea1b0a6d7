"""The filter in plain NumPy and float64, written from the equations in docs/algorithms.md.

It imports nothing from the library. It keeps the papers' weights `w`, with `y = w^H phi`.
"""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from math import factorial, prod

import numpy as np

TICK = 32


def reduced_gaussian(u, p, a=0.1):
    return np.sqrt((2 * a) ** p / factorial(p)) * u**p * np.exp(-a * u**2)


def _past(u, lag):
    return np.concatenate([np.zeros(lag), u[: len(u) - lag]])


def _polynomial_cross_terms(u, degree, lags):
    for lag in range(1, lags + 1):
        for power in range(1, degree):
            yield u * np.abs(_past(u, lag)) ** power
            yield _past(u, lag) * np.abs(u) ** power


def _split_cross_terms(u, degree, lags, order):
    variables = [part(_past(u, lag)) for lag in range(lags + 1) for part in (np.real, np.imag)]
    for total in range(2, degree + 1):
        for chosen in combinations_with_replacement(range(len(variables)), total):
            powers = Counter(chosen)
            if chosen[0] < 2 and len(powers) > 1 and max(powers.values()) <= order:
                yield prod(reduced_gaussian(variables[index], p) for index, p in powers.items())


def _envelope_cross_terms(u, degree, lags):
    damped = [_past(u, lag) * reduced_gaussian(np.abs(_past(u, lag)), 0) for lag in range(lags + 1)]
    for pairs in range(1, (degree + 1) // 2):
        for plain in combinations_with_replacement(range(lags + 1), pairs + 1):
            for conjugated in combinations_with_replacement(range(lags + 1), pairs):
                if min(plain + conjugated) == 0 < max(plain + conjugated):
                    yield 0.2**pairs * prod(damped[k] for k in plain) * prod(damped[k].conj() for k in conjugated)


def channels(u, features="linear", order=4, form="envelope", cross_degree=0, cross_lags=1, conjugate=False):
    """`[sample, channel]` for input of unit scale."""
    orders = range(order + 1)
    if features == "polynomial":
        columns = [u * np.abs(u) ** p for p in orders] + list(_polynomial_cross_terms(u, cross_degree, cross_lags))
    elif features == "reduced_gaussian" and form == "split":
        columns = [reduced_gaussian(part, p) for p in orders for part in (u.real, u.imag)]
        columns[1] = columns[1] - 1
        columns += _split_cross_terms(u, cross_degree, cross_lags, order)
    elif features == "reduced_gaussian":
        columns = [u * reduced_gaussian(np.abs(u), p) for p in orders]
        columns += _envelope_cross_terms(u, cross_degree, cross_lags)
    else:
        columns = [u]
    if conjugate or features == "widely_linear":
        columns.append(columns[0].conj())
    return np.column_stack(columns).astype(complex)


def regressors(x, taps, **feature_settings):
    padded = channels(np.concatenate([np.zeros(taps - 1), x]), **feature_settings)
    return np.hstack([padded[taps - 1 - k : len(padded) - k] for k in range(taps)])


def correntropy_weight(rule, error, width):
    """`g`, and the width that it used."""
    square = abs(error) ** 2
    if rule == "none":
        return 1.0, width
    widened = {"amccc": square + width**2, "smccc": max(square / 2, width**2)}.get(rule, width**2)
    return (width**2 / widened) ** 1.5 * np.exp(-square / (2 * widened)), np.sqrt(widened)


def spread_of(errors):
    """From the least of each of four windows, into which a tick's errors are dealt in turn."""
    return (3.19 if np.any(np.imag(errors)) else 7.08) * np.abs(errors).reshape(8, 4).min(axis=0).mean()


@dataclass
class Lane:
    w: np.ndarray
    spread: float = np.inf
    capped: int = 0
    measured: bool = False

    def follow(self, errors):
        wanted = self.spread + 0.35 * (spread_of(errors) - self.spread) if self.measured else spread_of(errors)
        ceiling = self.spread * 1.01**TICK if self.measured else np.inf
        self.spread, self.capped, self.measured = min(wanted, ceiling), (self.capped + 1) * (wanted > ceiling), True


def run(phi, d, width="cvkw", update="normalized", step_size=None, forgetting_factor=None, kernel_width=np.inf):
    """Predictions and widths, for a given step or forgetting factor."""
    lane, predictions, widths = Lane(np.zeros(phi.shape[1], complex)), [], []
    inverse = np.eye(phi.shape[1], dtype=complex) * 1e3 * phi.shape[1] / np.vdot(phi[0], phi[0]).real
    for n, (u, reference) in enumerate(zip(phi, d, strict=True)):
        if not lane.measured:
            lane.spread = min(lane.spread, 3.19 * abs(reference))
        predictions.append(np.vdot(lane.w, u))
        error = reference - predictions[-1]
        g, used = correntropy_weight(
            width, error, min(2 * lane.spread, kernel_width) if width == "cvkw" else kernel_width
        )
        widths.append(used)
        if update != "recursive":
            lane.w += step_size * g * np.conj(error) * u / (np.vdot(u, u).real if update == "normalized" else 1)
        elif g > np.exp(-14):
            gain = g * inverse @ u / (forgetting_factor + g * np.vdot(u, inverse @ u).real)
            lane.w += gain * np.conj(error)
            inverse = (inverse - np.outer(gain, u.conj() @ inverse)) / forgetting_factor
        if n % TICK == TICK - 1:
            lane.follow(d[n + 1 - TICK : n + 1] - predictions[-TICK:])
    return np.array(predictions), np.array(widths)


def _tick(lane, phi, d, step, floor):
    errors = []
    for u, reference in zip(phi, d, strict=True):
        if not lane.measured:
            lane.spread = min(lane.spread, 3.19 * abs(reference))
        errors.append(reference - np.vdot(lane.w, u))
        g, _ = correntropy_weight("cvkw", errors[-1], 2 * lane.spread)
        lane.w = lane.w + step * g * np.conj(errors[-1]) * u / max(np.vdot(u, u).real, floor)
    lane.follow(errors)
    return np.array(errors)


def run_default(phi, d):
    """The errors of MCCC-CVKW with the automatic step: the falling schedule, and the challenger's trials."""
    size, main, challenger = phi.shape[1], Lane(np.zeros(phi.shape[1], complex)), None
    age = wins = losses = trial_left = rest_left = evidence = power = trial_step = trial_floor = 0
    quiet, calm_error, rest_error = np.inf, 0, 0
    alarmed, errors = False, []

    def scheduled():
        return np.clip(2 * size / max(age, 1), 0.001, 0.5)

    def trial_length():
        return int(max(2 * size / trial_step, 256))

    for ticks, start in enumerate(range(0, len(d), TICK), 1):
        rows, wanted, won = phi[start : start + TICK], d[start : start + TICK], False
        spread_before = main.spread
        errors.append(
            _tick(main, rows, wanted, scheduled() * min(10 * quiet / main.spread, 1) ** 2 if ticks > 1 else 0.5, power)
        )
        recent = np.mean(np.sum(np.abs(rows) ** 2, axis=1))
        power += (recent - power) / min(ticks, 32)
        if (error_power := np.mean(np.abs(errors[-1]) ** 2)) < 4 * spread_before**2 or ticks == 1:
            calm_error += (error_power - calm_error) / min(ticks, 32)
        age += TICK / (1 + wins)
        if trial_left:
            ours, theirs = (
                np.abs(errors[-1]) ** 2,
                np.abs(_tick(challenger, rows, wanted, trial_step, trial_floor)) ** 2,
            )
            noise = min(main.spread, challenger.spread) ** 2
            evidence = max(evidence + np.sum((ours - theirs) / (noise + (ours + theirs) / 4)), 0)
            trial_left, won = max(trial_left - TICK, 0), evidence > 9
            if won:
                main, age, wins, losses = replace(challenger, capped=0), 2 * size / trial_step, min(wins + 1, 8), 0
            elif not trial_left:
                wins, alarmed = wins / 2 * (wins > 0.1), False
                rest_left, losses = trial_length() * min(losses, 24), losses + 1
                rest_error = calm_error
        else:
            rest_left = max(rest_left - TICK, 0) * (0.5 < calm_error / rest_error < 1.25 if losses else 1)
        quiet = main.spread if won else min(main.spread, 1.01 * quiet)
        alarm = main.capped >= 2 and not alarmed
        if won or alarm or trial_left == rest_left == 0:
            challenger, trial_step = replace(main, capped=0), 0.5 if alarm else min(6 * scheduled(), 0.5)
            if alarm:
                challenger.spread = spread_of(errors[-1])
                challenger.w = main.w * (np.linalg.norm(errors[-1]) ** 2 <= 2 * np.linalg.norm(wanted) ** 2)
            trial_left, alarmed, evidence = trial_length(), alarm, 0
        trial_floor = min(power, recent)
    return np.concatenate(errors)
