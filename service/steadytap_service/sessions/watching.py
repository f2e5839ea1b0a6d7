"""Frames for those who watch a session. They never slow its writer, and cost nothing while there are none."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from steadytap import Output
from steadytap.analysis.views import error_view, samples_in_view, signal_views
from steadytap.output import Event
from steadytap.protocol.wire import Block, encode_text
from steadytap_service.background import in_background
from steadytap_service.sessions.session import Session
from steadytap_service.sessions.workload import sized_work

FRAME_SECONDS = 0.2
# A frame shows the latest messages, back to the samples that its views need, but no more than this many.
_MESSAGES = 64
_LONG_SAMPLES = 1 << 14
# About what the spectrum of one input works through.
_VIEW_BYTES = 1 << 18
# The rate is a mean over this many frames, since a slow stream has no message in most of them.
_RATE_FRAMES = 10
_publishers: dict[Session, "_Publisher"] = {}


class _Publisher:
    """Builds each frame once, for all of a session's watchers."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.mailboxes: set[asyncio.Queue[str | None]] = set()
        self._recent: deque[tuple[Block, Output]] = deque()
        self._events: deque[Event] = deque(maxlen=16)
        self._taken = 0
        self._counts = deque([(time.monotonic(), 0)], maxlen=_RATE_FRAMES)
        self._begin_epoch()

    def _begin_epoch(self) -> None:
        """After a reset or a restore, the samples that were kept belong to another filter."""
        self._epoch, self._samples = self._session.position.epoch, samples_in_view(self._session.filter.config)
        self._recent.clear()
        self._events.clear()
        self._recent_samples, self._fresh = 0, False

    def tap(self, block: Block, output: Output) -> None:
        """On the writer's path, so it only keeps references, unless they would hold on to a long message."""
        self._taken += len(block.x)
        if self._epoch != self._session.position.epoch:
            self._begin_epoch()
        if block.x.size > _LONG_SAMPLES:
            block = Block(block.x[-self._samples :].copy())
            output = Output(output.records[-self._samples :].copy(), output.events)
        self._recent.append((block, output))
        self._recent_samples += len(block.x)
        while len(self._recent) > _MESSAGES or self._recent_samples - len(self._recent[0][0].x) >= self._samples:
            self._recent_samples -= len(self._recent.popleft()[0].x)
        self._events.extend(output.events)
        self._fresh = True

    def _rate(self) -> float:
        now, (then, before) = time.monotonic(), self._counts[0]
        self._counts.append((now, self._taken))
        return (self._taken - before) / max(now - then, FRAME_SECONDS)

    def _frame(self) -> str:
        session, adaptive = self._session, self._session.filter
        if self._epoch != session.position.epoch:
            self._begin_epoch()
        x = np.concatenate([block.x[-self._samples :] for block, _ in self._recent] or [np.zeros(0, np.complex64)])
        output = Output.concatenate(Output(out.records[-self._samples :]) for _, out in self._recent)
        views = signal_views(adaptive.config, x, output, adaptive.impulse_response, adaptive.metrics)
        errors = error_view(output, adaptive.config.width != "none") if self._fresh else {}
        events = [{"type": event.type, "output_index": event.output_index} for event in self._events]
        self._events.clear()
        self._fresh = False
        state = session.summary() | {
            "rate": self._rate(),
            "epoch": session.position.epoch,
            "frozen": adaptive.config.frozen,
        }
        return encode_text(type="frame", **state, events=events, **views, **errors)

    async def publish(self) -> None:
        while self.mailboxes:
            # A long message is filtered in a thread, and would be seen half done.
            async with self._session.lock:
                size = self._session.footprint + _VIEW_BYTES * self._session.filter.config.inputs
                frame = None if self._session.ended else await sized_work(size, self._frame)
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
