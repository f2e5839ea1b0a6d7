"""One session in memory: its filter, its one writer, and the checkpoints that make it durable.

Two checkpoints are kept. `latest` may be ahead of the replies that reached a client, so for a client that
acknowledges them, `fallback` is one that it is known to have passed. It can resume from one or the other.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol

from steadytap import Filter, FilterConfig, Output, SnapshotError
from steadytap.json_arrays import to_json
from steadytap_service import telemetry
from steadytap_service.checkpoint import Checkpoint
from steadytap_service.errors import Refusal
from steadytap_service.saver import Saver
from steadytap_service.store import Row
from steadytap_service.wire import Block

# Work up to this long runs on the event loop: a thread would cost more than it takes.
_INLINE_SECONDS = 0.002
# A client keeps all that it has sent since the checkpoint before last, so a fast stream gets them sooner.
_CHECKPOINT_SAMPLES = 1 << 22
_background: set[asyncio.Task[None]] = set()


def in_background(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    _background.add(task)
    task.add_done_callback(_background.discard)


def seconds_per_sample(config: FilterConfig) -> float:
    """A generous estimate, from the size of the model."""
    weights = config.weight_count
    per_output = 50 + weights + (weights**2 if config.update == "recursive" else 0)
    return 1e-9 * (10 + (per_output + 150) / config.receiver.samples_per_symbol if config.receiver else per_output)


class Writer(Protocol):
    client: str | None

    def notify(self, **message: Any) -> None: ...
    def dismiss(self, reason: Refusal) -> None: ...


class Session:
    def __init__(self, row: Row, created: float, saver: Saver, checkpoint_seconds: float) -> None:
        self.id, self.fence, self.name, self.created, self.client = (
            row.key,
            row.held,
            row.name,
            created,
            row.client,
        )
        self._saver, self._checkpoint_seconds = saver, checkpoint_seconds
        self.writer: Writer | None = None
        #: Called with each message's input and output, while someone is watching.
        self.tap: Callable[[Block, Output], None] | None = None
        self.last_used = time.monotonic()
        #: Why the session can no longer be used here.
        self.ended: Refusal | None = None
        #: Why its stored state cannot be opened. It can still be replaced or deleted.
        self.damage: str | None = None
        # Taken in this order. The first spans a write to the store; the second, any use of the filter.
        self._saving, self.lock = asyncio.Lock(), asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._acknowledged = self._unsaved_samples = 0
        self._dirty = False
        self._rate, self._rate_since = 0.0, time.monotonic()
        self._fallback: Checkpoint | None = None
        try:
            self._latest = Checkpoint.read(row.latest)
            self._become(self._latest.restore(), self._latest)
        except SnapshotError as error:
            self.damage = f"session {self.id!r} cannot be opened: {error}. Restore a snapshot over it, or delete it"
            self._latest = Checkpoint.of(Filter(), 0, 0)
            self._become(Filter(), self._latest)
        with suppress(SnapshotError):
            self._fallback = Checkpoint.read(row.fallback) if row.fallback else None

    def _become(self, adaptive: Filter, checkpoint: Checkpoint) -> None:
        self.filter, self.epoch, self.messages = adaptive, checkpoint.epoch, checkpoint.messages
        self.seconds_per_sample = seconds_per_sample(adaptive.config)

    @property
    def footprint(self) -> int:
        """About the bytes that the filter and its checkpoints take."""
        return (
            4 * len(self._latest.data) + 8 * (256 * self.filter.config.weight_count // self.filter.config.taps) + 16384
        )

    @property
    def in_use(self) -> bool:
        return bool(self.writer or self.tap or self._dirty or self._saving.locked() or self.lock.locked())

    def check_open(self) -> None:
        if self.ended:
            raise Refusal(self.ended.status, self.ended.message)

    def end(self, reason: Refusal) -> None:
        self.ended, self._dirty = reason, False
        if self.writer:
            self.writer.dismiss(reason)

    def summary(self) -> dict[str, Any]:
        """What the list of sessions shows. Needs no lock: at worst, its figures are a message apart."""
        recent = time.monotonic() - self._rate_since < 2 * self._checkpoint_seconds + 1
        streaming = self.writer is not None
        return (
            describe(self.filter)
            | {"streaming": streaming, "rate": self._rate if streaming and recent else 0.0}
            | ({"status": "damaged"} if self.damage else {})
        )

    async def process(self, writer: Writer, block: Block | None, lost: int = 0) -> Output:
        """Declare `lost` samples, then filter a block or, without one, flush."""
        async with self.lock:
            if self.ended or self.writer is not writer:
                raise self.ended or Refusal(409, "another connection has taken over the session")
            if block is not None and (block.d is not None) and self.filter.config.receiver:
                raise Refusal(422, "the session has become a receiver, which takes x alone")
            started, adaptive, count = time.monotonic(), self.filter, len(block.x) if block else 0
            if lost:
                adaptive.gap(lost)
                telemetry.LOST_SAMPLES.inc(lost)
            # A receiver that is acquiring can take many times its usual time.
            receiver = adaptive.config.receiver
            unsettled = receiver is not None and (receiver.training is not None or adaptive.status != "locked")
            if unsettled or count * self.seconds_per_sample > _INLINE_SECONDS:
                output = await asyncio.to_thread(_run, adaptive, block)
            else:
                output = _run(adaptive, block)
            self.messages += 1
            self.last_used = time.monotonic()
        # After the reply has gone.
        asyncio.get_running_loop().call_soon(telemetry.count_message, count, self.last_used - started)
        self._mark_dirty(count)
        if self.tap and block:
            self.tap(block, output)
        return output

    def _mark_dirty(self, samples: int = 0) -> None:
        before, self._dirty = self._unsaved_samples, True
        self._unsaved_samples += samples
        if self.client and before < _CHECKPOINT_SAMPLES <= self._unsaved_samples:
            in_background(self.save())
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(
                self._checkpoint_seconds, lambda: in_background(self.save())
            )

    async def save(self) -> None:
        """Checkpoint what has been streamed. If the store fails, the stream goes on and this is tried again."""
        async with self._saving:
            async with self.lock:
                if self._timer:
                    self._timer.cancel()
                self._timer = None
                if not self._dirty or self.ended:
                    return
                now = time.monotonic()
                self._rate, self._rate_since = self._unsaved_samples / max(now - self._rate_since, 1e-3), now
                self._dirty, self._unsaved_samples = False, 0
                checkpoint, samples = (
                    Checkpoint.of(self.filter, self.epoch, self.messages),
                    self.filter.samples,
                )
            passed = self._fallback is None or self._acknowledged >= self._latest.messages
            try:
                await self._write(checkpoint, (self._latest if passed else self._fallback) if self.client else None)
            except Refusal as failure:
                telemetry.CHECKPOINTS.labels("failed").inc()
                telemetry.log.warning("checkpoint failed", session=self.id, cause=failure.message)
                notice: dict[str, Any] = {"type": "checkpoint_failed", "message": failure.message}
                self._mark_dirty()
            else:
                telemetry.CHECKPOINTS.labels("saved").inc()
                notice = {"type": "checkpoint", "samples": samples, "messages": checkpoint.messages}
            if self.writer:
                self.writer.notify(**notice)

    async def _write(self, latest: Checkpoint, fallback: Checkpoint | None, **changes: Any) -> None:
        summary = to_json(self.summary() | {"saved": time.time()})
        row = Row(self.id, self.fence, self.name, summary, self.client, latest.data, fallback and fallback.data)
        if not await self._saver.save(row._replace(**changes)):
            self.end(Refusal(503, "another replica has taken over the session; try again"))
        self.check_open()
        self._latest, self._fallback = latest, fallback

    async def change(self, edit: Callable[[Filter], Filter], *, restarts: bool, name: str | None = None) -> None:
        """Replace the filter by an edited copy, between messages, once that is on disk."""
        async with self._saving, self.lock:
            self.check_open()
            edited = edit(Filter.restore(self.filter.snapshot()))
            if self.writer and (edited.record, edited.config.receiver is None) != (
                self.filter.record,
                self.filter.config.receiver is None,
            ):
                raise Refusal(409, "this would change the records of the stream that is open; close it first")
            checkpoint = Checkpoint.of(edited, self.epoch + restarts, self.messages)
            name = self.name if name is None else name
            # Messages from before the change could not be replayed as they first ran, so no fallback is kept.
            await self._write(checkpoint, None, name=name, summary=to_json(describe(edited)))
            self._become(edited, checkpoint)
            self.name, self.damage, self._dirty = name, None, False
            if restarts and self.writer:
                self.writer.notify(type="restart", epoch=self.epoch, samples=edited.samples)

    def acknowledge(self, messages: int) -> int | None:
        """Note a client's acknowledgement. Returns a count of messages that it will never be asked for again."""
        self._acknowledged = max(self._acknowledged, min(messages, self.messages))
        kept = [point.messages for point in (self._latest, self._fallback) if point]
        # A save that is under way has already chosen its fallback, and may be about to replace `latest`.
        usable = [point for point in kept[self._saving.locked() :] if point <= self._acknowledged]
        return max(usable, default=None)

    async def attach(self, writer: Writer, resume: tuple[int, int] | None) -> None:
        """Make this the session's writer. `resume` is the epoch and the count of replies that it has."""
        async with self._saving, self.lock:
            self.check_open()
            if self.writer and not (writer.client and writer.client == self.writer.client):
                raise Refusal(409, f"session {self.id!r} already has a writer; it takes one at a time")
            if resume:
                self._rewind(writer.client, *resume)
            if self.writer:
                self.writer.dismiss(Refusal(409, "the same client has connected again"))
            self.writer, self._rate_since = writer, time.monotonic()
            self._acknowledged = self.messages
            if not resume:
                self.client, self._fallback = writer.client, None
            if writer.client and not resume:
                # If this cannot be saved the stream can still run; only a resume would be refused.
                with suppress(Refusal):
                    await self._write(Checkpoint.of(self.filter, self.epoch, self.messages), None)

    def _rewind(self, client: str | None, epoch: int, received: int) -> None:
        if client is None or client != self.client:
            raise Refusal(409, "cannot resume exactly: another writer has used the session since")
        if epoch != self.epoch:
            raise Refusal(409, "cannot resume exactly: the session was reset or restored in the meantime")
        if self.messages <= received:
            return
        point = next((point for point in (self._latest, self._fallback) if point and point.messages <= received), None)
        if point is None:
            raise Refusal(409, "cannot resume exactly: the session was changed after the last reply that arrived")
        self._become(point.restore(), point)
        self._latest, self._fallback = point, None

    async def detach(self, writer: Writer, lost: int = 0) -> None:
        if self.writer is not writer:
            return
        self.writer, self.last_used = None, time.monotonic()
        async with self.lock:
            self.filter.gap(lost)
        # Also when nothing is new, so that the stored summary no longer says that it is streaming.
        self._dirty = not self.ended
        await self.save()


def _run(adaptive: Filter, block: Block | None) -> Output:
    return adaptive.process(*block) if block else adaptive.flush()


def describe(adaptive: Filter) -> dict[str, Any]:
    config = adaptive.config
    return {
        "algorithm": config.algorithm,
        "receiver": config.receiver is not None,
        "status": adaptive.status,
        "samples": adaptive.samples,
        "outputs": adaptive.outputs,
        "metrics": adaptive.metrics,
    }
