"""Draining a live source. A radio does not wait, and what it drops on its own side nobody can count."""

import threading
import time
from collections import deque
from collections.abc import Iterator

import numpy as np

from steadytap.arrays import Samples
from steadytap.recordings import Gap
from steadytap.recordings.base import BLOCK

# About eight seconds of an RTL-SDR, in 128 MiB.
BUFFER_SAMPLES = 1 << 24
_QUIET_SECONDS = 0.05


class _Buffer:
    def __init__(self, live: bool | None, sample_rate: float | None, capacity: int) -> None:
        self._live, self._sample_rate, self._capacity = live, sample_rate, capacity
        self._items: deque[Samples | Gap | Exception | None] = deque()
        self._held = self._seen = 0
        self._started = 0.0
        self._changed = threading.Condition()

    def _is_live(self) -> bool:
        """A pipe may be a radio or a file. One that runs well ahead of its sample rate can wait."""
        if self._live is None:
            due = (time.monotonic() - self._started) * (self._sample_rate or 0)
            self._live = self._seen < 1.25 * due
        return self._live

    def put(self, item: Samples | Gap | Exception | None) -> None:
        with self._changed:
            if isinstance(item, np.ndarray):
                self._started, self._seen = self._started or time.monotonic(), self._seen + len(item)
                if self._held < self._capacity or not self._is_live():
                    self._changed.wait_for(lambda: self._held < self._capacity)
                    self._held += len(item)
                else:
                    item = Gap(len(item))
            if isinstance(item, Gap) and self._items and isinstance(last := self._items[-1], Gap):
                self._items[-1] = Gap(last.samples + item.samples)
            else:
                self._items.append(item)
            self._changed.notify_all()

    def take(self) -> Samples | Gap | Exception | None:
        """The next item, with small blocks that are waiting joined into one."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._items, _QUIET_SECONDS):
                return np.zeros((0, 1), np.complex64)
            blocks, count = [], 0
            while self._items and isinstance(block := self._items[0], np.ndarray) and count < BLOCK:
                blocks.append(block)
                count += len(block)
                self._items.popleft()
            self._held -= count
            self._changed.notify_all()
            if not blocks:
                return self._items.popleft()
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def drained(
    blocks: Iterator[Samples | Gap],
    live: bool | None,
    sample_rate: float | None,
    capacity: int = BUFFER_SAMPLES,
) -> Iterator[Samples | Gap]:
    """Read `blocks` in a thread from now on. When the buffer is full, a live source's samples become gaps."""
    buffer = _Buffer(live, sample_rate, capacity)

    def fill() -> None:
        try:
            for block in blocks:
                buffer.put(block)
            buffer.put(None)
        except Exception as error:
            buffer.put(error)

    def empty() -> Iterator[Samples | Gap]:
        while (item := buffer.take()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item

    threading.Thread(target=fill, daemon=True).start()
    return empty()
