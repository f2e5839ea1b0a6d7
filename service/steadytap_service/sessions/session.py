"""One session in memory: its filter, its one writer, and the saving of both."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol

from steadytap import Filter, Output, SnapshotError
from steadytap.protocol.wire import Block
from steadytap_service import telemetry
from steadytap_service.errors import Refusal, inexact_resume, taken_over
from steadytap_service.sessions.history import History
from steadytap_service.sessions.summaries import describe, encode_summary
from steadytap_service.sessions.workload import FILTER_THREADS, INLINE_SECONDS, memory_bytes, seconds_per_sample
from steadytap_service.settings import Settings
from steadytap_service.storage.checkpoint import Checkpoint
from steadytap_service.storage.saver import Saver
from steadytap_service.storage.store import Row

_background: set[asyncio.Task[None]] = set()


def in_background(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    _background.add(task)
    task.add_done_callback(_background.discard)


class Writer(Protocol):
    client: str | None

    def notify(self, **message: Any) -> None: ...
    def dismiss(self, reason: Refusal) -> None: ...


class Session:
    def __init__(self, row: Row, created: float, saver: Saver, settings: Settings) -> None:
        self.id, self.fence, self.name, self.created = row.key, row.held, row.name, created
        #: The one client that may resume.
        self.client = row.client
        self._saver, self._settings = saver, settings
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
        self._timer: asyncio.TimerHandle | None = None
        self._dirty, self._unsaved_samples = False, 0
        # Up to this count, the writer is sending messages again whose replies it already has.
        self._replay_ends = 0
        self._rate, self._rate_since = 0.0, time.monotonic()
        try:
            latest = Checkpoint.read(row.latest)
            self._become(latest.restore(), latest)
        except SnapshotError as error:
            self.damage = f"session {self.id!r} cannot be opened: {error}. Restore a snapshot over it, or delete it"
            latest = Checkpoint.of(Filter())
            self._become(Filter(), latest)
        self._history = History(latest)
        with suppress(SnapshotError):
            self._history.fallback = Checkpoint.read(row.fallback) if row.fallback else None

    def _become(self, adaptive: Filter, checkpoint: Checkpoint) -> None:
        self.filter, self.epoch, self.messages = adaptive, checkpoint.epoch, checkpoint.messages
        self._changed_alone = checkpoint.changed_alone
        self.seconds_per_sample = seconds_per_sample(adaptive.config)
        self.footprint = memory_bytes(adaptive.config, checkpoint)

    @property
    def in_use(self) -> bool:
        return bool(self.writer or self.tap or self._dirty or self.saving.locked() or self.lock.locked())

    def check_open(self) -> None:
        if self.ended:
            raise Refusal(self.ended.status, self.ended.message)

    def end(self, reason: Refusal) -> None:
        if self.ended:
            return
        self.ended, self._dirty = reason, False
        if self.writer:
            self.writer.dismiss(reason)

    def summary(self) -> dict[str, Any]:
        """What the list of sessions shows. Needs no lock: at worst, its figures are a message apart."""
        recent = time.monotonic() - self._rate_since < 2 * self._settings.checkpoint_seconds + 1
        streaming = self.writer is not None
        return (
            describe(self.filter)
            | {"streaming": streaming, "rate": self._rate if streaming and recent else 0.0}
            | ({"status": "damaged"} if self.damage else {})
        )

    def checkpoint(self) -> Checkpoint:
        """The present state. The caller holds `lock`."""
        return Checkpoint.of(self.filter, self.epoch, self.messages, self._changed_alone)

    async def process(self, writer: Writer, block: Block | None, lost: int = 0) -> Output:
        """Declare `lost` samples, then filter a block or, without one, flush."""
        async with self.lock:
            if self.ended or self.writer is not writer:
                self.check_open()
                raise _superseded()
            started, adaptive, count = time.monotonic(), self.filter, len(block.x) if block else 0
            if lost:
                adaptive.gap(lost)
                telemetry.LOST_SAMPLES.inc(lost)
            # A receiver that is acquiring can take many times its usual time.
            receiver = adaptive.config.receiver
            unsettled = receiver is not None and (receiver.training is not None or adaptive.status != "locked")
            try:
                if unsettled or count * self.seconds_per_sample > INLINE_SECONDS:
                    output = await self._run_in_thread(block)
                else:
                    output = _run(adaptive, block)
            except Exception:
                # Half a message is in the state, so that must never be saved.
                telemetry.log.exception("filter failed", session=self.id)
                failure = Refusal(500, "the filter failed on this message; the session is back at its last checkpoint")
                self.end(failure)
                raise failure from None
            self.messages += 1
            self.last_used = time.monotonic()
        # After the reply has gone.
        asyncio.get_running_loop().call_soon(telemetry.count_message, count, self.last_used - started)
        self._mark_dirty(count)
        if self.tap and block:
            self.tap(block, output)
        return output

    async def _run_in_thread(self, block: Block | None) -> Output:
        work = FILTER_THREADS.submit(_run, self.filter, block)
        try:
            return await asyncio.wrap_future(work)
        except asyncio.CancelledError:
            # A kernel cannot be stopped. Until it ends the lock must stay, or a checkpoint would be torn.
            if not work.cancel():
                await asyncio.wrap_future(work)
                self.messages += 1
                self._mark_dirty()
            raise

    def _mark_dirty(self, samples: int = 0) -> None:
        before, self._dirty = self._unsaved_samples, not self.ended
        self._unsaved_samples += samples
        # A client that may resume keeps all that it has sent since the last checkpoint.
        if self.client and before < self._settings.checkpoint_samples <= self._unsaved_samples:
            in_background(self.save())
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(
                self._settings.checkpoint_seconds, lambda: in_background(self.save())
            )

    async def save(self) -> None:
        """Checkpoint what has been streamed. If the store fails, the stream goes on and this is tried again."""
        async with self.saving:
            async with self.lock:
                if self._timer:
                    self._timer.cancel()
                self._timer = None
                if not self._dirty or self.ended:
                    return
                now = time.monotonic()
                self._rate, self._rate_since = self._unsaved_samples / max(now - self._rate_since, 1e-3), now
                self._dirty, self._unsaved_samples = False, 0
                checkpoint, samples = self.checkpoint(), self.filter.samples
            try:
                await self._write(checkpoint, self._history.next_fallback() if self.client else None)
            except Refusal as failure:
                telemetry.CHECKPOINTS.labels("failed").inc()
                telemetry.log.warning("checkpoint failed", session=self.id, cause=failure.message)
                notice: dict[str, Any] = {"type": "checkpoint_failed", "message": failure.message}
            else:
                telemetry.CHECKPOINTS.labels("saved").inc()
                notice = {"type": "checkpoint", "samples": samples, "messages": checkpoint.messages}
            if self.writer:
                self.writer.notify(**notice)

    async def _write(self, latest: Checkpoint, fallback: Checkpoint | None, **changes: Any) -> None:
        summary = encode_summary(self.summary())
        row = Row(self.id, self.fence, self.name, summary, self.client, latest.data, fallback and fallback.data)
        self._history.begin_write()
        try:
            if not await self._saver.save(row._replace(**changes)):
                self.end(taken_over())
        except Refusal:
            # Also after a refused change: its commit may have gone through, and only the answer been lost.
            if not self.damage:
                self._mark_dirty()
            raise
        self.check_open()
        self._history.end_write(latest, fallback)

    async def rename(self, name: str) -> None:
        """Unlike a change of the filter, this leaves every resume possible."""
        async with self.saving:
            self.check_open()
            await self._write(self._history.latest, self._history.fallback, name=name)
            self.name = name

    async def change(self, successor: Callable[[Filter], Filter], *, restarts: bool, name: str | None = None) -> None:
        """Replace the filter, between messages, once that is on disk. `successor` leaves the old one as it is."""
        async with self.saving, self.lock:
            self.check_open()
            changed, name = successor(self.filter), self.name if name is None else name
            if self.writer and layout_of(changed) != layout_of(self.filter):
                raise Refusal(409, "this would change the records of the stream that is open; close it first")
            if self.writer and self.messages < self._replay_ends:
                raise Refusal(503, "the session's stream is catching up after a reconnection; try again")
            checkpoint = Checkpoint.of(changed, self.epoch + restarts, self.messages, changed_alone=not self.writer)
            # Messages from before the change could not be replayed as they first ran, so no fallback is kept.
            await self._write(checkpoint, None, name=name, summary=encode_summary(describe(changed)))
            self._become(changed, checkpoint)
            self.name, self.damage = name, None
            if restarts and self.writer:
                self.writer.notify(type="restart", epoch=self.epoch, samples=changed.samples)

    def acknowledge(self, messages: int) -> int | None:
        """Note a client's acknowledgement. Returns a count of messages that it will never be asked for again."""
        return self._history.acknowledge(min(messages, self.messages))

    async def attach(self, writer: Writer, resume: tuple[int, int] | None) -> None:
        """Make this the session's writer. `resume` is the epoch and the count of replies that it has."""
        async with self.saving, self.lock:
            self.check_open()
            if self.writer and not (writer.client and writer.client == self.writer.client):
                raise Refusal(409, f"session {self.id!r} already has a writer; it takes one at a time")
            if resume:
                self._rewind(writer.client, *resume)
            if self.writer:
                self.writer.dismiss(_superseded())
            begins_anew = not resume or self._changed_alone
            self.writer, self.client, self._changed_alone = writer, writer.client, False
            self._history.acknowledged, self._replay_ends = self.messages, resume[1] if resume else 0
            self._rate_since = time.monotonic()
            if writer.client and begins_anew:
                self._history.start_from(self.checkpoint())
                # If this cannot be saved the stream can still run; only a resume after a crash would be refused.
                with suppress(Refusal):
                    await self._write(self._history.latest, None)

    def _rewind(self, client: str | None, epoch: int, received: int) -> None:
        if client is None or client != self.client:
            raise inexact_resume("another writer has used the session since")
        if epoch != self.epoch:
            raise inexact_resume("the session was reset or restored in the meantime")
        # An attempt that the client gave up can arrive after its next one, for instance from a replica that was paused.
        if received < self._history.acknowledged:
            raise inexact_resume(f"{self._history.acknowledged} replies were acknowledged, and now {received} are")
        if self._changed_alone and received > self.messages:
            raise inexact_resume("the session was changed before the messages since its checkpoint were sent again")
        if received >= self.messages:
            return
        if (point := self._history.point_for(received)) is None:
            raise inexact_resume("the session was changed after the last reply that arrived")
        self._become(point.restore(), point)
        self._history.start_from(point)

    async def detach(self, writer: Writer, lost: int = 0) -> None:
        if self.writer is not writer:
            return
        self.writer, self.last_used = None, time.monotonic()
        async with self.lock:
            self.filter.gap(lost)
        telemetry.LOST_SAMPLES.inc(lost)
        # Also when nothing is new, so that the stored summary no longer says that it is streaming.
        self._dirty = not self.ended
        await self.save()


def layout_of(adaptive: Filter) -> object:
    """What a stream's two ends agree on when it opens: the records out, and whether `d` goes in."""
    return adaptive.record, adaptive.config.receiver is None


def _superseded() -> Refusal:
    # Worth a retry: the newer connection may be a late attempt that the client had given up.
    return Refusal(503, "the same client has connected again")


def _run(adaptive: Filter, block: Block | None) -> Output:
    return adaptive.process(*block) if block else adaptive.flush()
