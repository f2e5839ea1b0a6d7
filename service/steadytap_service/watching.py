"""Frames for those who watch a session. They never slow its writer, and cost nothing while there are none."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from steadytap import Output
from steadytap.views import error_view, signal_views
from steadytap_service.session import Session, in_background
from steadytap_service.wire import Block, encode_text

FRAME_SECONDS = 0.2
# A frame shows the latest messages, back to this many samples.
_SAMPLES, _MESSAGES = 4096, 64
_publishers: dict[Session, "_Publisher"] = {}


class _Publisher:
    """Builds each frame once, for all of a session's watchers."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.mailboxes: set[asyncio.Queue[str | None]] = set()
        self._recent: deque[tuple[Block, Output]] = deque()
        self._recent_samples = 0
        self._events: deque[dict[str, Any]] = deque(maxlen=16)
        self._fresh = False
        self._counted = (time.monotonic(), session.filter.samples)

    def tap(self, block: Block, output: Output) -> None:
        """On the writer's path, so it only keeps references."""
        self._recent.append((block, output))
        self._recent_samples += len(block.x)
        while len(self._recent) > _MESSAGES or self._recent_samples - len(self._recent[0][0].x) >= _SAMPLES:
            self._recent_samples -= len(self._recent.popleft()[0].x)
        self._events.extend({"type": event.type, "output_index": event.output_index} for event in output.events)
        self._fresh = True

    def _frame(self) -> str:
        session, adaptive = self._session, self._session.filter
        (then, before), self._counted = self._counted, (time.monotonic(), adaptive.samples)
        rate = max(adaptive.samples - before, 0) / max(self._counted[0] - then, FRAME_SECONDS)
        x = np.concatenate([np.zeros(0, np.complex64), *(block.x[-_SAMPLES:] for block, _ in self._recent)])
        output = Output.concatenate(
            Output(out.records[-_SAMPLES:]) for _, out in self._recent if out.records.dtype == adaptive.record
        )
        views = signal_views(adaptive.config, x, output, adaptive.impulse_response)
        errors = error_view(output, adaptive.config.width != "none") if self._fresh else {}
        events, self._fresh = list(self._events), False
        self._events.clear()
        return encode_text(
            type="frame",
            **session.summary() | {"rate": rate},
            epoch=session.epoch,
            events=events,
            **views,
            **errors,
        )

    async def publish(self) -> None:
        while self.mailboxes:
            frame = None if self._session.ended else self._frame()
            for mailbox in self.mailboxes:
                # A watcher that has not taken the last frame gets this one instead.
                if mailbox.full():
                    mailbox.get_nowait()
                mailbox.put_nowait(frame)
            await asyncio.sleep(FRAME_SECONDS)


@contextmanager
def subscription(session: Session) -> Iterator[asyncio.Queue[str | None]]:
    """A mailbox that holds the newest frame, or `None` once the session has ended."""
    mailbox: asyncio.Queue[str | None] = asyncio.Queue(1)
    if (publisher := _publishers.get(session)) is None:
        publisher = _publishers[session] = _Publisher(session)
        session.tap = publisher.tap
        in_background(publisher.publish())
    publisher.mailboxes.add(mailbox)
    try:
        yield mailbox
    finally:
        publisher.mailboxes.discard(mailbox)
        if not publisher.mailboxes:
            del _publishers[session]
            session.tap = None
