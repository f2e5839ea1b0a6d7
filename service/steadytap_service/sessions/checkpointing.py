"""When a session is saved, and the writing of its row."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from steadytap_service.background import in_background
from steadytap_service.errors import Refusal
from steadytap_service.sessions.resuming import Position
from steadytap_service.sessions.summaries import encode_summary, saved_at
from steadytap_service.settings import Settings
from steadytap_service.storage.checkpoint import Checkpoint
from steadytap_service.storage.saver import Saver
from steadytap_service.storage.store import Row


class Checkpointer:
    def __init__(
        self,
        row: Row,
        position: Position,
        saver: Saver,
        settings: Settings,
        save: Callable[[], Coroutine[Any, Any, object]],
    ) -> None:
        """`save` is started whenever a checkpoint is due."""
        self._key, self._fence = row.key, row.held
        self._position, self._saver, self._settings, self._save = position, saver, settings, save
        #: When the row was last written, which only a stream or a change does.
        self.written = saved_at(row.summary)
        #: Whether the store may hold something other than the session in memory.
        self.unsaved = False
        self._unsaved_samples, self._due_samples = 0, settings.checkpoint_samples
        self._timer: asyncio.TimerHandle | None = None
        self._rate, self._rate_since = 0.0, time.monotonic()

    @property
    def rate(self) -> float:
        """Samples a second between the last two checkpoints, if those are recent."""
        recent = time.monotonic() - self._rate_since < 2 * self._settings.checkpoint_seconds + 1
        return self._rate if recent else 0.0

    def fit_to(self, inputs: int) -> None:
        """`checkpoint_samples` bounds a client's memory, so records that are longer than `x, d` count for more."""
        self._due_samples = max(2 * self._settings.checkpoint_samples // (inputs + 1), 1)

    def restart_rate(self) -> None:
        self._rate_since = time.monotonic()

    def schedule(self, samples: int = 0) -> None:
        """Note that the session has moved on, by this many samples."""
        before, self.unsaved = self._unsaved_samples, True
        self._unsaved_samples += samples
        # A client that may resume keeps all that it has sent since the last checkpoint.
        if self._position.client and before < self._due_samples <= self._unsaved_samples:
            in_background(self._save())
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(
                self._settings.checkpoint_seconds, lambda: in_background(self._save())
            )

    def take_due(self) -> bool:
        """Whether there is anything to save. If so, the caller saves it."""
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if not self.unsaved:
            return False
        now = time.monotonic()
        self._rate, self._rate_since = self._unsaved_samples / max(now - self._rate_since, 1e-3), now
        self.unsaved, self._unsaved_samples = False, 0
        return True

    async def write(
        self,
        latest: Checkpoint,
        fallback: Checkpoint | None,
        name: str,
        summary: dict[str, Any],
        pictures: bytes | None,
    ) -> bool:
        """Returns once the row is on disk; false if the session has gone to another owner."""
        client, history = self._position.client, self._position.history
        states = latest.data, fallback and fallback.data
        row = Row(self._key, self._fence, name, encode_summary(summary), client, *states, pictures)
        history.begin_write()
        try:
            held = await self._saver.save(row)
        except Refusal:
            # Also after a refused change: its commit may have gone through, and only the answer been lost.
            self.schedule()
            raise
        if held:
            history.end_write(latest, fallback)
            self.written = time.time()
        return held
