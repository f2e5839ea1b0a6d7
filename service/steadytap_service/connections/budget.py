"""One budget for the memory of sessions, connections and the messages under way.

A message's whole cost, from its first byte to the last of its reply, is claimed before it is read. Nobody waits
while holding a claim, so there is no deadlock. Large claims stop short of the limit, which leaves room for small
ones. While anyone is short of memory, a holder whose client has stopped moving data is disconnected.
"""

import asyncio
from collections.abc import Callable

from steadytap_service import telemetry
from steadytap_service.errors import Refusal
from steadytap_service.settings import MEBIBYTE

#: What an open WebSocket takes while nothing is under way.
CONNECTION_BYTES = 64 << 10
# Our own client's default message costs less than half of this.
_SMALL_BYTES = 4 * MEBIBYTE
# Small claims may always take this much together, and one large claim may always be held. So nothing waits for ever.
_FLOOR_BYTES = 16 * MEBIBYTE
# A client has stalled if, over this many checks, it moved neither a hundredth of its claim nor the least bytes.
_CHECK_SECONDS, _STALLED_CHECKS, _LEAST_BYTES = 0.5, 6, 64 << 10


class Claim:
    def __init__(self, progress: Callable[[], int | None], evict: Callable[[], None]) -> None:
        """`progress` is a count that moves with the client's bytes, or `None` while the server is the one at work."""
        self.progress, self.evict = progress, evict
        self.size, self.large = 0, False
        self._mark = self._still_checks = 0

    def check_progress(self) -> None:
        moved = self.progress()
        if moved is None or abs(moved - self._mark) >= max(_LEAST_BYTES, self.size // 100):
            self._mark, self._still_checks = moved or 0, 0
        else:
            self._still_checks += 1

    def restart(self) -> None:
        self._still_checks = 0

    @property
    def has_stalled(self) -> bool:
        return self._still_checks >= _STALLED_CHECKS


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        #: The most that loaded sessions may take, so that their messages have room.
        self.session_limit = limit * 3 // 4
        #: Memory that is taken without a claim: by sessions, by open connections, and by bytes not yet looked at.
        self.sessions = self.connections = self.unread = 0
        self._holders: set[Claim] = set()
        # These are indexed by whether a claim is large.
        self._ceilings = (limit * 7 // 8, limit * 3 // 4)
        self._held = [0, 0]
        self._waiting: tuple[dict[Claim, tuple[int, Callable[[], None]]], ...] = ({}, {})
        self._refused = False
        telemetry.MEMORY.set_function(lambda: self.used)
        telemetry.WAITING.set_function(lambda: sum(map(len, self._waiting)))

    @property
    def used(self) -> int:
        return self.sessions + self.connections + self.unread + self._held[0] + self._held[1]

    @property
    def is_swamped(self) -> bool:
        """Whether so many connections wait, each with one read's worth of bytes, that no more can."""
        return self.unread > max(self.limit // 8, _FLOOR_BYTES) and self.used > self.limit

    def shortfall(self, size: int) -> int:
        """How much must be freed before something that stays, such as a session, can take `size`."""
        passing = self.used - self.sessions
        return self.used + size - self.limit if passing > _FLOOR_BYTES else 0

    def refusal(self) -> Refusal:
        self._refused = True
        return Refusal(503, f"the server is overloaded: its {self.limit} bytes of memory are in use; try again")

    def take(self, claim: Claim, size: int) -> bool:
        """Make the claim this large if there is room now. If not, it is left with nothing."""
        if claim.size:
            self._drop(claim)
        large = size > _SMALL_BYTES
        if self._waiting[large] or not self._fits(size, large):
            self._admit()
            return False
        self._grant(claim, size, large)
        return True

    def take_or_wait(self, claim: Claim, size: int, granted: Callable[[], None]) -> bool:
        if not (taken := self.take(claim, size)):
            self._waiting[size > _SMALL_BYTES][claim] = size, granted
            self._admit()
        return taken

    def shrink(self, claim: Claim, size: int) -> None:
        if 0 < size < claim.size:
            self._drop(claim)
            self._grant(claim, size, size > _SMALL_BYTES)
            self._admit()

    def release(self, claim: Claim) -> None:
        self._drop(claim)
        if self._waiting[0] or self._waiting[1]:
            for queue in self._waiting:
                queue.pop(claim, None)
            self._admit()

    def _fits(self, size: int, large: bool) -> bool:
        within_floor = not self._held[1] if large else self._held[0] + size <= _FLOOR_BYTES
        return within_floor or self.used + size <= self._ceilings[large]

    def _grant(self, claim: Claim, size: int, large: bool) -> None:
        claim.size, claim.large = size, large
        self._held[large] += size
        self._holders.add(claim)

    def _drop(self, claim: Claim) -> None:
        self._held[claim.large] -= claim.size
        claim.size = 0
        self._holders.discard(claim)

    def _admit(self) -> None:
        for large, queue in zip((False, True), self._waiting, strict=True):
            while queue:
                claim, (size, granted) = next(iter(queue.items()))
                if not self._fits(size, large):
                    break
                del queue[claim]
                self._grant(claim, size, large)
                asyncio.get_running_loop().call_soon(granted)

    def evict_stalled(self) -> None:
        """One check. Only as many go as must, the largest first."""
        for claim in self._holders:
            claim.check_progress()
        self._admit()
        refused, self._refused = self._refused, False
        for claim in sorted((claim for claim in self._holders if claim.has_stalled), key=lambda claim: -claim.size):
            small_ones_matter = self._waiting[0] or self._held[0] > _FLOOR_BYTES
            if (refused or any(self._waiting)) and (claim.large or small_ones_matter):
                telemetry.EVICTIONS.inc()
                telemetry.log.warning("stalled client disconnected, since others need its memory", bytes=claim.size)
                self.release(claim)
                claim.evict()

    async def keep_watch(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            self.evict_stalled()
