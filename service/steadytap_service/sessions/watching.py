"""Frames for those who watch a session. They never slow its writer, and cost nothing while there are none."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from steadytap import Output
from steadytap.config.filter import RETUNABLE
from steadytap.output import Event
from steadytap.protocol.wire import Block, encode_text
from steadytap_service.background import in_background
from steadytap_service.sessions.advice import corrections
from steadytap_service.sessions.pictures import VIEW_BYTES
from steadytap_service.sessions.session import Session
from steadytap_service.sessions.workload import sized_work

FRAME_SECONDS = 0.2
# The rate is a mean over this many frames, since a slow stream has no message in most of them.
_RATE_FRAMES = 10
_publishers: dict[Session, "_Publisher"] = {}


class _Publisher:
    """Builds each frame once, for all of a session's watchers."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.mailboxes: set[asyncio.Queue[str | None]] = set()
        self._events: deque[Event] = deque(maxlen=16)
        self._taken, self._fresh, self._epoch = 0, False, session.position.epoch
        self._counts = deque([(time.monotonic(), 0)], maxlen=_RATE_FRAMES)

    def _follow_epoch(self) -> None:
        """After a reset or a restore, what was noted belongs to another filter."""
        if self._epoch != self._session.position.epoch:
            self._epoch, self._fresh = self._session.position.epoch, False
            self._events.clear()

    def tap(self, block: Block, output: Output) -> None:
        self._follow_epoch()
        self._taken += len(block.x)
        self._events.extend(output.events)
        self._fresh = True

    def _rate(self) -> float:
        now, (then, before) = time.monotonic(), self._counts[0]
        self._counts.append((now, self._taken))
        return (self._taken - before) / max(now - then, FRAME_SECONDS)

    def _frame(self) -> str:
        session, adaptive = self._session, self._session.filter
        self._follow_epoch()
        views = session.pictures.views(adaptive, with_errors=self._fresh)
        events = [{"type": event.type, "output_index": event.output_index} for event in self._events]
        self._events.clear()
        self._fresh = False
        state = session.summary()
        state |= {name: getattr(adaptive.config, name) for name in RETUNABLE} | {
            "name": session.name,
            "rate": self._rate(),
            "epoch": session.position.epoch,
            "corrections": corrections(adaptive.config, state["metrics"]["diagnosis"]),
        }
        return encode_text(type="frame", **state, events=events, **views)

    async def publish(self) -> None:
        while self.mailboxes:
            # A long message is filtered in a thread, and would be seen half done.
            async with self._session.lock:
                size = self._session.footprint + VIEW_BYTES * self._session.filter.config.inputs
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
