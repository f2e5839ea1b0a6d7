"""A stream that runs until it is told to stop, and compares every output with the library's."""

import asyncio
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from steadytap import Filter
from steadytap_client import AsyncClient, Client, Gap
from tests.service.servers import PATIENCE, wait_until
from tests.service.signals import assert_same, pair, radio

_OPTIONS = {"reconnect_seconds": PATIENCE}


class CheckedStream:
    def __init__(self, url, settings, *, with_asyncio=False):
        self._url, self.twin, self._expected = url, Filter(**settings), deque()
        with Client(url) as client:
            self.id = client.create_session(**settings)["id"]
        self._with_asyncio, self._stopping = with_asyncio, threading.Event()
        self.checked, self.longest_pause, self._checked_at = 0, 0.0, None

    def __enter__(self):
        self._pool = ThreadPoolExecutor(1)
        self._running = self._pool.submit(lambda: asyncio.run(self._run_async()) if self._with_asyncio else self._run())
        self.wait_for_progress()
        return self

    def __exit__(self, kind, *details):
        self._stopping.set()
        self._pool.shutdown()
        self._running.result()
        if kind is None:
            assert not self._expected
            with Client(self._url) as client:
                assert client.snapshot(self.id) == self.twin.snapshot()

    def wait_for_progress(self):
        """For more outputs than can have been on their way."""
        target = self.checked + 130
        wait_until(lambda: self._running.done() or self.checked >= target)
        if self._running.done():
            self._running.result()

    def _chunks(self):
        rng, start = np.random.default_rng(0), 0
        signals = (radio(),) if self.twin.config.receiver else pair(40_000)
        while not self._stopping.is_set():
            if rng.random() < 0.02:
                self.twin.gap(lost := int(rng.integers(1, 100)))
                yield Gap(lost)
            end = min(start + int(rng.integers(1, 3000)), len(signals[0]))
            chunk, start = [signal[start:end] for signal in signals], end % len(signals[0])
            self._expected.append(self.twin.process(*chunk))
            yield tuple(chunk) if len(chunk) == 2 else chunk[0]

    def _check(self, output):
        assert_same(output, self._expected.popleft())
        now = time.monotonic()
        self.longest_pause, self._checked_at = max(self.longest_pause, now - (self._checked_at or now)), now
        self.checked += 1

    def _run(self):
        with Client(self._url) as client, client.stream(self.id, **_OPTIONS) as stream:
            self.conversation = stream.conversation
            for output in stream.pipeline(self._chunks()):
                self._check(output)

    async def _run_async(self):
        async with AsyncClient(self._url) as client, client.stream(self.id, **_OPTIONS) as stream:
            self.conversation = stream.conversation
            async for output in stream.pipeline(self._chunks()):
                self._check(output)
