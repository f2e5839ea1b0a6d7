"""One session in memory. It decides whose turn it is: a message, a change over REST, a new writer, or a checkpoint.

The work itself is in `filtering`, `resuming` and `checkpointing`.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol

from steadytap import Filter, Output, SnapshotError
from steadytap.protocol.wire import Block
from steadytap_service import telemetry
from steadytap_service.errors import Refusal, taken_over
from steadytap_service.sessions.checkpointing import Checkpointer
from steadytap_service.sessions.filtering import Filtering
from steadytap_service.sessions.history import History
from steadytap_service.sessions.pictures import VIEW_BYTES, Pictures
from steadytap_service.sessions.resuming import Position
from steadytap_service.sessions.summaries import describe
from steadytap_service.sessions.workload import memory_bytes, sized_work
from steadytap_service.settings import Settings
from steadytap_service.storage.checkpoint import Checkpoint
from steadytap_service.storage.saver import Saver
from steadytap_service.storage.store import Row


class Writer(Protocol):
    client: str | None

    @property
    def is_jammed(self) -> bool: ...
    def notify(self, **message: Any) -> None: ...
    def dismiss(self, reason: Refusal) -> None: ...


class Session:
    def __init__(self, row: Row, created: float, saver: Saver, settings: Settings) -> None:
        self.id, self.fence, self.name, self.created = row.key, row.held, row.name, created
        self.writer: Writer | None = None
        #: Called with each message's input and output, while someone is watching.
        self.tap: Callable[[Block, Output], None] | None = None
        self.last_used = time.monotonic()
        #: Why the session can no longer be used here.
        self.ended: Refusal | None = None
        #: Why its stored state cannot be opened. It can still be replaced or deleted.
        self.damage: str | None = None
        # Taken in this order. The first spans a write to the store; the second, any use of the filter.
        self.saving, self.lock = asyncio.Lock(), asyncio.Lock()
        try:
            latest = Checkpoint.read(row.latest)
            adaptive = latest.restore()
        except SnapshotError as error:
            self.damage = f"session {self.id!r} cannot be opened: {error}. Restore a snapshot over it, or delete it"
            latest = Checkpoint.of(adaptive := Filter())
        history = History(latest)
        with suppress(SnapshotError):
            history.fallback = Checkpoint.read(row.fallback) if row.fallback else None
        self.position = Position(row.client, history)
        self._checkpointer = Checkpointer(row, self.position, saver, settings, self.save)
        self.pictures = Pictures(adaptive.config, row.pictures)
        self._become(adaptive, latest)

    def _become(self, adaptive: Filter, checkpoint: Checkpoint) -> None:
        self.filter, self.filtering = adaptive, Filtering(adaptive)
        self.footprint = memory_bytes(adaptive.config, checkpoint)
        self.position.move_to(checkpoint)
        self._checkpointer.fit_to(adaptive.config.inputs)

    @property
    def in_use(self) -> bool:
        unsaved = self._checkpointer.unsaved and not self.ended
        return bool(self.writer or self.tap or unsaved or self.saving.locked() or self.lock.locked())

    def check_open(self) -> None:
        if self.ended:
            raise Refusal(self.ended.status, self.ended.message)

    def check_idle(self, seconds: float) -> None:
        if self.writer:
            raise Refusal(409, f"session {self.id!r} has a stream")
        if seconds and time.time() - (self._checkpointer.written or time.time()) < seconds:
            raise Refusal(409, f"session {self.id!r} has not been idle for {seconds:g} seconds")

    def _check_writer(self, writer: Writer) -> None:
        if self.ended or self.writer is not writer:
            self.check_open()
            raise _superseded()

    def end(self, reason: Refusal) -> None:
        if not self.ended:
            self.ended = reason
            if self.writer:
                self.writer.dismiss(reason)

    def summary(self) -> dict[str, Any]:
        """What the list of sessions shows. Needs no lock: at worst, its figures are a message apart."""
        streaming = self.writer is not None
        return (
            describe(self.filter)
            | {"streaming": streaming, "rate": self._checkpointer.rate if streaming else 0.0}
            | {"last_used": time.time() if streaming else self._checkpointer.written}
            | ({"status": "damaged"} if self.damage else {})
        )

    async def checkpoint(self) -> Checkpoint:
        """The present state. The caller holds `lock`."""
        return await sized_work(self.footprint, self.position.checkpoint, self.filter)

    async def process(self, writer: Writer, block: Block | None, lost: int = 0) -> Output:
        """Declare `lost` samples, then filter a block or, without one, flush."""
        async with self.lock:
            self._check_writer(writer)
            started, count = time.monotonic(), len(block.x) if block else 0
            if lost:
                self._declare_lost(lost)
            try:
                if self.filtering.is_quick(count):
                    output = self.filtering.run(block)
                else:
                    output = await self.filtering.run_in_thread(block, self._count_message)
            except Exception:
                # Half a message is in the state, so that must never be saved.
                telemetry.log.exception("filter failed", session=self.id)
                failure = Refusal(500, "the filter failed on this message; the session is back at its last checkpoint")
                self.end(failure)
                raise failure from None
            self._count_message(count)
            self.pictures.add(block, output, self.tap is not None)
        # After the reply has gone.
        asyncio.get_running_loop().call_soon(telemetry.count_message, count, self.last_used - started)
        if self.tap and block:
            self.tap(block, output)
        return output

    def _count_message(self, samples: int = 0) -> None:
        self.position.messages += 1
        self.last_used = time.monotonic()
        self._checkpointer.schedule(samples)

    def _declare_lost(self, samples: int) -> None:
        self.filter.gap(samples)
        telemetry.LOST_SAMPLES.inc(samples)
        self._checkpointer.unsaved = True

    async def save(self) -> Refusal | None:
        """Checkpoint what has been streamed. Returns why the store failed, if it did; it is then tried again."""
        async with self.saving:
            async with self.lock:
                if not self._checkpointer.take_due() or self.ended or self.damage:
                    return self.ended
                checkpoint, samples = await self.checkpoint(), self.filter.samples
            try:
                await self._write(checkpoint, self.position.history.next_fallback() if self.position.client else None)
            except Refusal as failure:
                telemetry.CHECKPOINTS.labels("failed").inc()
                telemetry.log.warning("checkpoint failed", session=self.id, cause=failure.message)
                self._notify(type="checkpoint_failed", message=failure.message)
                return failure
            telemetry.CHECKPOINTS.labels("saved").inc()
            self._notify(type="checkpoint", samples=samples, messages=checkpoint.messages)
        return None

    async def save_for(self, writer: Writer, lost: int) -> None:
        """Returns only once all that this writer has sent is on disk."""
        async with self.lock:
            self._check_writer(writer)
            if lost:
                self._declare_lost(lost)
        if failure := await asyncio.shield(self.save()):
            raise Refusal(failure.status, failure.message)
        self._check_writer(writer)

    def _notify(self, **message: Any) -> None:
        if self.writer:
            self.writer.notify(**message)

    async def _write(
        self,
        latest: Checkpoint,
        fallback: Checkpoint | None,
        name: str | None = None,
        of: Filter | None = None,
        pictures: Pictures | None = None,
    ) -> None:
        name, summary = self.name if name is None else name, describe(of) if of else self.summary()
        if not await self._checkpointer.write(latest, fallback, name, summary, (pictures or self.pictures).kept):
            self.end(taken_over())
        self.check_open()
        self.name = name

    async def rename(self, name: str) -> None:
        """Unlike a change of the filter, this leaves every resume possible."""
        async with self.saving:
            self.check_open()
            await self._write(self.position.history.latest, self.position.history.fallback, name)

    async def change(
        self,
        successor: Callable[[Filter], Filter],
        admit: Callable[[int], Awaitable[None]],
        *,
        restarts: bool,
        name: str | None = None,
    ) -> None:
        """Replace the filter, between messages, once that is on disk.

        `successor` leaves the old one as it is. `admit` is given the new footprint, and may refuse it.
        """
        async with self.saving, self.lock:
            self.check_open()
            changed, position = await sized_work(self.footprint, successor, self.filter), self.position
            if self.writer:
                if layout_of(changed) != layout_of(self.filter):
                    raise Refusal(409, "this would change the records of the stream that is open; close it first")
                position.check_changeable()
            place = position.epoch + restarts, position.messages, not self.writer
            checkpoint = await asyncio.to_thread(Checkpoint.of, changed, *place)
            await admit(memory_bytes(changed.config, checkpoint))
            pictures = Pictures(changed.config) if restarts else self.pictures
            # Messages from before the change could not be replayed as they first ran, so no fallback is kept.
            await self._write(checkpoint, None, name, changed, pictures)
            self._become(changed, checkpoint)
            self.damage, self.pictures = None, pictures
            if restarts:
                self._notify(type="restart", epoch=position.epoch, samples=changed.samples)

    async def attach(self, writer: Writer, resume: tuple[int, int] | None) -> None:
        """Make this the session's writer. `resume` is the epoch and the count of replies that it has."""
        async with self.saving, self.lock:
            self.check_open()
            # Behind a proxy, a jam can be the only sign that a writer's host has vanished.
            if self.writer and not (self.writer.is_jammed or (writer.client and writer.client == self.writer.client)):
                raise Refusal(409, f"session {self.id!r} already has a writer; it takes one at a time")
            history = self.position.history
            if resume and (point := self.position.rewind_point(writer.client, *resume)):
                self._become(await sized_work(self.footprint, point.restore), point)
                history.start_from(point)
            if self.writer:
                self.writer.dismiss(_superseded())
            self.writer = writer
            self._checkpointer.restart_rate()
            if self.position.begin(writer.client, resume[1] if resume else None):
                history.start_from(await self.checkpoint())
                # If this cannot be saved the stream can still run; only a resume after a crash would be refused.
                with suppress(Refusal):
                    await self._write(history.latest, None)

    async def detach(self, writer: Writer, lost: int = 0) -> None:
        if self.writer is not writer:
            return
        self.writer, self.last_used = None, time.monotonic()
        async with self.lock:
            # Also when nothing is new there is a checkpoint, so that the stored summary no longer says "streaming".
            self._declare_lost(lost)
            await sized_work(self.footprint + VIEW_BYTES * self.filter.config.inputs, self.pictures.keep, self.filter)
        await self.save()


def layout_of(adaptive: Filter) -> object:
    """What a stream's two ends agree on when it opens: the records out, and the signals that go in."""
    return adaptive.record, adaptive.config.receiver is None, adaptive.config.inputs


def _superseded() -> Refusal:
    # Worth a retry: the newer connection may be a late attempt that the client had given up.
    return Refusal(503, "the same client has connected again")
