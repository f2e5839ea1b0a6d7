"""The features of one sample, as a table.

Every feature map gives a few channels for each sample, which then shift along the delay line. Base channels
come straight from the sample. Each further channel is a term: a product of base channels at small lags.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations_with_replacement, islice
from math import sqrt
from typing import NamedTuple, Protocol

from steadytap.config.choices import Features, Form

PLAIN, CONJUGATE, MAGNITUDE = 0, 1, 2
MAX_FACTORS = 5
# The reduced Gaussian kernel's `a` on input of unit power.
UNIT_KERNEL_PARAMETER = 0.1
# More than any configuration may have. Listing stops here, so that an absurd one is refused at once.
_MOST_TERMS = 1024


class FeatureSettings(Protocol):
    """The settings that decide the features. A `FilterConfig` has them, and is checked against their number."""

    @property
    def features(self) -> Features: ...
    @property
    def form(self) -> Form: ...
    @property
    def taps(self) -> int: ...
    @property
    def order(self) -> int: ...
    @property
    def cross_degree(self) -> int: ...
    @property
    def cross_lags(self) -> int: ...
    @property
    def conjugate(self) -> bool: ...
    @property
    def dc(self) -> bool: ...


class Factor(NamedTuple):
    lag: int
    channel: int
    operation: int = PLAIN


class Term(NamedTuple):
    coefficient: float
    factors: tuple[Factor, ...]


def is_linear(config: FeatureSettings) -> bool:
    return config.features in ("linear", "widely_linear")


def is_split(config: FeatureSettings) -> bool:
    return config.features == "reduced_gaussian" and config.form == "split"


def count_base_channels(config: FeatureSettings) -> int:
    return 1 if is_linear(config) else (config.order + 1) * (2 if is_split(config) else 1)


def count_channels(config: FeatureSettings) -> int:
    return count_base_channels(config) + len(list_terms(config))


def list_terms(config: FeatureSettings) -> list[Term]:
    """The channels after the base ones: cross terms, then the conjugate, then the constant."""
    split = is_split(config)
    cross = _memory_polynomial if config.features == "polynomial" else _taylor if split else _volterra
    terms = list(islice(cross(config), _MOST_TERMS))
    # Split features are real, so they span the conjugate already.
    if (config.conjugate or config.features == "widely_linear") and not split:
        terms.append(Term(1.0, (Factor(0, 0, CONJUGATE),)))
    if config.dc:
        # The constant stands at every tap. This keeps the power of all its copies at one.
        terms.append(Term(1 / sqrt(config.taps), ()))
    return terms


def _memory_polynomial(config: FeatureSettings) -> Iterator[Term]:
    """`u[n] |u[n - l]|^p` and `u[n - l] |u[n]|^p`: the lagging and leading envelopes."""
    for lag in range(1, config.cross_lags + 1):
        for power in range(1, min(config.cross_degree, config.order + 2)):
            yield Term(1.0, (Factor(0, 0), Factor(lag, power - 1, MAGNITUDE)))
            yield Term(1.0, (Factor(lag, 0), Factor(0, power - 1, MAGNITUDE)))


def _taylor(config: FeatureSettings) -> Iterator[Term]:
    """Products of `f_p` over different real variables, as in the Taylor series of the full kernel."""
    variables = [(lag, part) for lag in range(config.cross_lags + 1) for part in (0, 1)]
    for degree in range(2, config.cross_degree + 1):
        for chosen in combinations_with_replacement(variables, degree):
            # A product without the newest sample is an earlier channel, further down the delay line.
            if chosen[0][0] > 0:
                break
            powers = Counter(chosen)
            if len(powers) > 1 and max(powers.values()) <= config.order:
                yield Term(1.0, tuple(Factor(lag, 2 * p + part) for (lag, part), p in powers.items()))


def _volterra(config: FeatureSettings) -> Iterator[Term]:
    """The Taylor series' products that commute with a phase rotation: one more `u` than conjugates."""
    lags = range(config.cross_lags + 1)
    for pairs in range(1, (config.cross_degree + 1) // 2):
        for plain in combinations_with_replacement(lags, pairs + 1):
            for conjugated in combinations_with_replacement(lags, pairs):
                used = {*plain, *conjugated}
                if 0 in used and len(used) > 1:
                    factors = [Factor(lag, 0) for lag in plain]
                    factors += [Factor(lag, 0, CONJUGATE) for lag in conjugated]
                    yield Term((2 * UNIT_KERNEL_PARAMETER) ** pairs, tuple(factors))
