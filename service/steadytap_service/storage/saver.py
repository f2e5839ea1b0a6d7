"""Group commit: the rows that arrive while one transaction runs share the next."""

import asyncio
import time
from math import inf

from steadytap_service.errors import Refusal
from steadytap_service.storage.store import Row, Store

# Under a steady load, waiting this long makes for far fewer transactions, each of which syncs the disk.
_GATHERING_SECONDS = 0.02
_BATCH_BYTES = 16 << 20
_FAILURE_SECONDS = 10.0


class Saver:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: list[tuple[Row, asyncio.Future[bool]]] = []
        self._task: asyncio.Task[None] | None = None
        self._failed_at = -inf

    @property
    def is_failing(self) -> bool:
        """Whether the latest write failed, and lately. Unsaved sessions keep trying, which keeps this true."""
        return time.monotonic() - self._failed_at < _FAILURE_SECONDS

    async def save(self, row: Row) -> bool:
        """Returns once the row is on disk; false if the session has gone to another owner."""
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((row, done))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._commit())
        return bool(await asyncio.shield(done))

    def _next_batch(self) -> list[tuple[Row, asyncio.Future[bool]]]:
        count = size = 0
        while count < len(self._waiting) and size < _BATCH_BYTES:
            size += len(self._waiting[count][0].latest)
            count += 1
        batch, self._waiting = self._waiting[:count], self._waiting[count:]
        return batch

    async def _commit(self) -> None:
        while batch := self._next_batch():
            try:
                lost = await asyncio.to_thread(self._store.save, [row for row, _ in batch])
            except Exception as error:
                # Whatever the cause, each of these sessions holds a lock until it has an answer.
                failure = error if isinstance(error, Refusal) else Refusal(503, f"the store failed: {error!r}")
                self._failed_at = time.monotonic()
                for _, done in batch:
                    done.set_exception(Refusal(failure.status, failure.message))
            else:
                self._failed_at = -inf
                for row, done in batch:
                    done.set_result(row.key not in lost)
            if self._waiting:
                await asyncio.sleep(_GATHERING_SECONDS)
