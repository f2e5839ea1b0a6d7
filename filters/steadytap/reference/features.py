"""The library's feature maps, among them the complex forms of RGKLMS and its cross terms. None is in the papers."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from steadytap.reference.lms import Array
from steadytap.reference.rgklms import reduced_gaussian


def _past(u: Array, lag: int) -> Array:
    return np.concatenate([np.zeros(lag), u[: len(u) - lag]])


def _polynomial_cross_terms(u: Array, degree: int, lags: int) -> Iterator[Array]:
    for lag in range(1, lags + 1):
        for power in range(1, degree):
            yield u * np.abs(_past(u, lag)) ** power
            yield _past(u, lag) * np.abs(u) ** power


def _split_cross_terms(u: Array, degree: int, lags: int, order: int) -> Iterator[Array]:
    variables = [part(_past(u, lag)) for lag in range(lags + 1) for part in (np.real, np.imag)]
    for total in range(2, degree + 1):
        for chosen in combinations_with_replacement(range(len(variables)), total):
            powers = Counter(chosen)
            if chosen[0] < 2 and len(powers) > 1 and max(powers.values()) <= order:
                yield np.prod([reduced_gaussian(variables[index], p) for index, p in powers.items()], axis=0)


def _envelope_cross_terms(u: Array, degree: int, lags: int) -> Iterator[Array]:
    damped = [_past(u, lag) * reduced_gaussian(np.abs(_past(u, lag)), 0) for lag in range(lags + 1)]
    for pairs in range(1, (degree + 1) // 2):
        for plain in combinations_with_replacement(range(lags + 1), pairs + 1):
            for conjugated in combinations_with_replacement(range(lags + 1), pairs):
                if min(plain + conjugated) == 0 < max(plain + conjugated):
                    factors = [damped[k] for k in plain] + [damped[k].conj() for k in conjugated]
                    yield 0.2**pairs * np.prod(factors, axis=0)


def channels(
    u: Array,
    features: str = "linear",
    order: int = 4,
    form: str = "envelope",
    cross_degree: int = 0,
    cross_lags: int = 1,
    conjugate: bool = False,
) -> Array:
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
