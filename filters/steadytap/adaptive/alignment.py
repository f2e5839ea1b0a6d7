"""Lining `x` and `d` up: by the given delay, or by one that is found in the stream."""

from typing import Annotated, NamedTuple

import numpy as np

from steadytap.adaptive.kernels.intake import hold_back
from steadytap.arrays import Complexes, Integers, Samples
from steadytap.compiler.record import Range, Record, new
from steadytap.config import FilterConfig
from steadytap.config.ranges import MAX_DELAY

#: An automatic delay is looked at again each time the stream passes a multiple of this.
REVIEW = 2048
# A search looks at up to this many samples, or twice `max_delay`. While it finds nothing new, searches get rarer.
_LONGEST_STRETCH, _LONGEST_WAIT = 32768, 65536
# The delay is in doubt if the errors are this many times their recent least, or this share of the reference.
_WORSE, _USELESS = 4.0, 0.5
_BEYOND_LIMIT = 256


class Search(Record):
    delay: Annotated[int, Range(-MAX_DELAY, MAX_DELAY)]
    found: bool
    in_vain: bool  # the latest search of a full stretch found no relation
    at_limit: bool
    wait: int  # samples from one search to the next, while the delay is in doubt
    waited: int
    least_error: float  # as a share of the reference
    home: float  # where in the taps the response lay after the last search; negative until it is seen


class Move(NamedTuple):
    delay: int
    #: The response has drifted, so the weights still hold once they are shifted. Otherwise they must be learnt anew.
    keeps_weights: bool


class Alignment:
    """The latest samples of both streams, in rings whose place follows from the number of outputs."""

    def __init__(self, config: FilterConfig) -> None:
        self._config, self.is_automatic = config, config.delay == "auto"
        self.search = new(
            Search, delay=0 if config.delay == "auto" else config.delay, wait=REVIEW, least_error=1, home=-1
        )
        self._stretch = max(_LONGEST_STRETCH, 2 * config.max_delay)
        kept = self._stretch + config.max_delay + config.taps if self.is_automatic else 0
        self.x = np.zeros((kept or self.x_lag, config.inputs), np.complex64)
        self.d = np.zeros(kept or self.d_lag, np.complex64)
        self.forget()

    @property
    def x_lag(self) -> int:
        return max(self.search.delay, 0)

    @property
    def d_lag(self) -> int:
        return max(-self.search.delay, 0)

    def forget(self) -> None:
        self.x[:], self.d[:] = 0, np.nan

    def apply(self, outputs: int, x: Samples, d: Samples) -> tuple[Samples, Samples]:
        if len(self.x):
            x = _delayed(self.x.reshape(-1), outputs * self._config.inputs, self.x_lag * self._config.inputs, x)
        return x, _delayed(self.d, outputs, self.d_lag, d) if len(self.d) else d

    def held(self, outputs: int) -> Samples:
        """The samples that have come in and not yet met the filter, oldest first."""
        ring = self.x if self.x_lag else self.d
        return ring[_latest(ring, outputs, self.x_lag or self.d_lag)].reshape(-1)

    def hold(self, outputs: int, samples: Samples) -> None:
        ring = self.x if self.x_lag else self.d
        ring[_latest(ring, outputs, self.x_lag or self.d_lag)] = samples.reshape(-1, *ring.shape[1:])

    def change(self, outputs: int, delay: int, memory: int) -> Samples:
        """Go on with this delay. Returns the `memory` inputs that the delay line would then hold."""
        given = self.d_lag
        self.search.delay = delay
        # References that have had their output must not get a second one.
        self.d[_latest(self.d, outputs - given, max(self.d_lag - given, 0))] = np.nan
        line = self.x[_latest(self.x, outputs - self.x_lag, memory)].reshape(-1)
        return np.where(np.abs(line.astype(np.complex128)) < 1e15, line, 0).astype(np.complex64)

    def is_in_doubt(self, error_share: float) -> bool:
        return not self.search.found or error_share > min(_WORSE * self.search.least_error, _USELESS)

    def review(self, outputs: int, error_share: float) -> Move | None:
        """While the delay is in doubt: search, if that is due."""
        # Loaded here, since SciPy takes longer to load than all the rest.
        from steadytap.adaptive.delay_search import find_response

        search, count = self.search, min(outputs, len(self.d))
        search.waited += REVIEW
        if search.waited < search.wait:
            return None
        stretch = min(2 * search.wait, self._stretch)
        search.waited, search.wait = 0, min(2 * search.wait, _LONGEST_WAIT)
        x, d = (ring[_latest(ring, outputs, count)] for ring in (self.x, self.d))
        # A response that has drifted out of range is still looked for, so that the diagnosis names the drift.
        reach = self._config.max_delay + self._lead + (_BEYOND_LIMIT if search.found else 0)
        response = find_response(x, d, reach, stretch)
        search.in_vain = response is None and stretch >= self._stretch // 2 and error_share > _USELESS
        if stretch == self._stretch:
            search.least_error = error_share
        if response is None:
            return None
        covered = response.covered(self._config.taps)
        if search.found and covered[search.delay + response.reach] > 0.9 * covered.max():
            return None
        # Of the delays that cover the response, the one that leaves room before its peak.
        good = np.flatnonzero(covered >= 0.99 * covered.max()) - response.reach
        wanted = int(good[np.abs(good - (response.peak - self._lead)).argmin()])
        delay = self._least_hold(x, d, self._within_limit(wanted), response.peak)
        was_at_limit, search.at_limit = search.at_limit, wanted != self._within_limit(wanted)
        if search.found and delay == search.delay:
            return Move(delay, keeps_weights=True) if search.at_limit > was_at_limit else None
        search.found, search.wait, search.least_error, search.home = True, REVIEW, 1.0, -1.0
        return Move(delay, keeps_weights=delay == search.delay)

    def follow(self, error_share: float, response: Complexes) -> Move | None:
        """While the filter works: keep a response that drifts where it was among the taps."""
        search = self.search
        search.least_error, search.wait, search.waited = min(1.05 * search.least_error, error_share), REVIEW, 0
        search.in_vain, power = False, (np.abs(response.reshape(len(response), -1)) ** 2).sum(axis=1)
        if not power.max() > 0:
            return None
        power /= power.max()
        centre = float(np.arange(len(power)) @ power**2 / np.sum(power**2))
        search.home = centre if search.home < 0 else search.home
        shift = int(centre - search.home)
        # Fading moves the centre too, but then there is still response at the end that would be cut off.
        if abs(shift) < max(self._lead // 4, 1) or (power[:shift] if shift > 0 else power[shift:]).sum() > 0.05:
            return None
        return self.slide(shift)

    def slide(self, shift: int) -> Move | None:
        if not shift:
            return None
        search = self.search
        delay, was_at_limit = self._within_limit(search.delay + shift), search.at_limit
        search.at_limit = delay != search.delay + shift
        return Move(delay, keeps_weights=True) if delay != search.delay or search.at_limit > was_at_limit else None

    def diagnosis(self) -> str | None:
        limit = self._config.max_delay
        if self.search.at_limit:
            return f"the delay has drifted past max_delay, {limit} samples: raise it, or give x and d one clock"
        if self.search.in_vain:
            return (
                f"no relation between x and d was found within {limit} samples: check the signals, or raise max_delay"
            )
        return None

    @property
    def _lead(self) -> int:
        """Taps before the response's peak. A signal that fills only part of its band spreads it both ways."""
        return min(self._config.taps // 2, 32 + self._config.taps // 64)

    def _within_limit(self, delay: int) -> int:
        return min(max(delay, -self._config.max_delay), self._config.max_delay)

    def _least_hold(self, x: Samples, d: Samples, delay: int, peak: int) -> int:
        """Holding `d` back delays the user's signal, so room before the peak is kept only if the fit needs it."""
        from steadytap.adaptive.delay_search import residual

        least, taps = self._within_limit(min(peak, 0)), self._config.taps
        return least if delay < least and residual(x, d, least, taps) < 1.2 * residual(x, d, delay, taps) else delay


def _latest(ring: Samples, outputs: int, count: int) -> Integers:
    return (outputs % max(len(ring), 1) + np.arange(-count, 0)) % max(len(ring), 1)


def _delayed(ring: Samples, position: int, lag: int, samples: Samples) -> Samples:
    delayed = np.empty(len(samples), np.complex64)
    hold_back(ring, position % len(ring), lag, samples, delayed)
    return delayed
