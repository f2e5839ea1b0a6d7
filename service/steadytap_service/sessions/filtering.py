"""Putting one message through a filter, without holding up the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from steadytap import Filter, Output
from steadytap.adaptive.alignment import REVIEW
from steadytap.adaptive.kernels.state import PERIOD
from steadytap.protocol.wire import Block
from steadytap_service.sessions.workload import seconds_per_sample, slowest_seconds_per_sample

# Work that takes at most this long runs on the event loop: a thread would cost more than it takes.
_INLINE_SECONDS = 0.003
# Apart from the store's threads, so that busy streams cannot hold up a lease, nor a slow store the streams.
# There are more than cores, so that a short message shares a core instead of waiting behind long ones.
_THREADS = ThreadPoolExecutor(64, thread_name_prefix="filter")


class Filtering:
    def __init__(self, adaptive: Filter) -> None:
        self._filter, self._seconds_per_sample = adaptive, seconds_per_sample(adaptive.config)
        self.slowest_seconds_per_sample = slowest_seconds_per_sample(adaptive.config)

    def is_quick(self, samples: int) -> bool:
        config = self._filter.config
        # A search for the delay can take a second, and a single sample can set it off.
        if config.delay == "auto" and self._filter.samples % REVIEW + samples >= REVIEW:
            return False
        # A receiver that is acquiring can take many times its usual time.
        receiver = config.receiver
        unsettled = receiver is not None and (receiver.training is not None or self._filter.status != "locked")
        # The sample that ends a period brings the work of all of it.
        return not unsettled and (samples + PERIOD) * self._seconds_per_sample <= _INLINE_SECONDS

    def run(self, block: Block | None) -> Output:
        """Filter a block or, without one, flush."""
        return self._filter.process(*block) if block else self._filter.flush()

    async def run_in_thread(self, block: Block | None, finished_anyway: Callable[[], None]) -> Output:
        work = _THREADS.submit(self.run, block)
        try:
            return await asyncio.wrap_future(work)
        except asyncio.CancelledError:
            # A kernel cannot be stopped. Until it ends the caller must keep its lock, or a checkpoint would be torn.
            if not work.cancel():
                await asyncio.wrap_future(work)
                finished_anyway()
            raise
