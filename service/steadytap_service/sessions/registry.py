"""Which sessions are in memory here: loading on use, leaving when idle, and this replica's lease."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from steadytap import Filter, FilterConfig
from steadytap_service import telemetry
from steadytap_service.connections.budget import Budget
from steadytap_service.errors import Refusal, no_session, taken_over
from steadytap_service.models import SessionSummary, is_session_id
from steadytap_service.sessions.session import Session
from steadytap_service.sessions.summaries import describe, encode_summary, stored_summary
from steadytap_service.sessions.workload import delay_memory_bytes, memory_bytes
from steadytap_service.settings import Settings
from steadytap_service.storage.checkpoint import Checkpoint
from steadytap_service.storage.saver import Saver
from steadytap_service.storage.store import Row, Store

_SWEEP_SECONDS = 30


class Registry:
    def __init__(self, settings: Settings, store: Store, address: str) -> None:
        self.settings, self.store, self.saver, self._address = settings, store, Saver(store), address
        self._loaded: dict[str, Session] = {}
        self.budget = Budget(settings.max_memory_bytes)
        self._footprints: dict[str, int] = {}
        # Sessions on their way into or out of memory.
        self._moving: dict[str, asyncio.Future[None]] = {}
        self._renewing, self._listing = asyncio.Lock(), asyncio.Lock()
        self._lease_ends = 0.0
        telemetry.LOADED_SESSIONS.set_function(lambda: len(self._loaded))

    def check_affordable(self, config: FilterConfig) -> None:
        """Before a filter is made with these settings."""
        self._check_fits(delay_memory_bytes(config), "; lower delay or max_delay")

    def _check_fits(self, footprint: int, advice: str = "") -> None:
        if footprint > self.budget.session_limit:
            share = f"the sessions' share of the limit of {self.budget.limit} bytes of memory"
            raise Refusal(429, f"this session alone would exceed {share}{advice}")

    async def create(
        self, adaptive: Filter, session_id: str | None = None, name: str = "", *, temporary: bool = False
    ) -> dict[str, Any]:
        """Store a new session. It is loaded by whichever replica is first asked for it.

        A `temporary` one is for the caller to delete. If the server dies first, `sweep` does.
        """
        key, created, summary = session_id or secrets.token_hex(8), time.time(), describe(adaptive)
        checkpoint = await asyncio.to_thread(Checkpoint.of, adaptive)
        self._check_fits(memory_bytes(adaptive.config, checkpoint))
        # Fences start apart, so that an old owner cannot write to a new session of the same id.
        fence = time.time_ns() // 1000
        row = Row(key, fence, name, encode_summary(summary), None, checkpoint.data, None)
        await asyncio.to_thread(self.store.insert, row, created, self.settings.max_sessions, temporary)
        telemetry.log.info("session created", session=key, algorithm=adaptive.config.algorithm)
        return summary | {"id": key, "name": name, "created": created, "last_used": created}

    async def get(self, key: str, *, even_damaged: bool = False, even_without_room: bool = False) -> Session:
        """The session, owned by this replica. Raises `OwnedElsewhere` if a live one has it."""
        if not is_session_id(key):
            raise no_session(key)
        if self.store.shared and time.monotonic() > self._lease_ends:
            await self._renew()
        while key in self._moving:
            await asyncio.shield(self._moving[key])
        session = self._loaded.get(key)
        if session is None or session.ended:
            session = await self._load(key, even_without_room)
        if session.damage and not even_damaged:
            raise Refusal(409, session.damage)
        session.last_used = time.monotonic()
        return session

    async def delete(self, session: Session, idle_seconds: float | None = None) -> None:
        async with session.saving:
            session.check_open()
            if idle_seconds is not None:
                session.check_idle(idle_seconds)
            if not await asyncio.to_thread(self.store.delete, session.id, session.fence):
                session.end(taken_over())
                raise taken_over()
            session.end(Refusal(404, f"session {session.id!r} was deleted"))
        if self._loaded.get(session.id) is session:
            self._forget(session.id)
        telemetry.log.info("session deleted", session=session.id)

    async def summaries(self, limit: int, offset: int, search: str) -> list[SessionSummary]:
        # One at a time, since a long list takes tens of megabytes while it is made.
        async with self._listing:
            return await self._summaries(limit, offset, search)

    async def _summaries(self, limit: int, offset: int, search: str) -> list[SessionSummary]:
        rows = await asyncio.to_thread(self.store.list_sessions, limit, offset, search)
        fresh_seconds = 3 * self.settings.checkpoint_seconds if self.store.shared else 0
        listed = []
        for count, row in enumerate(rows, 1):
            session, labels = self._loaded.get(row.id), {"id": row.id, "name": row.name, "created": row.created}
            if session and not session.ended:
                listed.append(SessionSummary.model_validate(session.summary() | labels))
            else:
                listed.append(stored_summary(row.summary, labels, fresh_seconds))
            if count % 100 == 0:
                await asyncio.sleep(0)
        return listed

    async def _load(self, key: str, even_without_room: bool) -> Session:
        self._moving[key] = asyncio.get_running_loop().create_future()
        try:
            self._forget(key)
            session = await asyncio.to_thread(lambda: Session(*self.store.take(key), self.saver, self.settings))
            if not even_without_room and (refusal := await self._make_room(session.footprint)):
                await asyncio.to_thread(self.store.release, key, session.fence)
                raise refusal
            self._loaded[key] = session
            self._count(key, session.footprint)
            return session
        finally:
            self._moving.pop(key).set_result(None)

    def _count(self, key: str, footprint: int) -> None:
        self.budget.sessions += footprint - self._footprints.pop(key, 0)
        if footprint:
            self._footprints[key] = footprint

    def _forget(self, key: str) -> None:
        self._loaded.pop(key, None)
        self._count(key, 0)

    async def change(
        self, session: Session, successor: Callable[[Filter], Filter], *, restarts: bool, name: str | None = None
    ) -> None:
        """Replace a session's filter by one that may be larger: a restored one, or one whose step became automatic."""

        async def admit(footprint: int) -> None:
            growth = footprint - session.footprint
            # Checkpoints of one filter differ a little in length, which is no reason to refuse freezing it.
            if growth > (0 if restarts else session.footprint // 4) and (
                refusal := await self._make_room(growth, spared=session)
            ):
                raise refusal

        await session.change(successor, admit, restarts=restarts, name=name)
        if self._loaded.get(session.id) is session:
            self._count(session.id, session.footprint)

    async def _make_room(self, size: int, spared: Session | None = None) -> Refusal | None:
        """Unload idle sessions until `size` fits. Returns why it does not, if so."""
        budget = self.budget

        def fits() -> bool:
            return budget.sessions + size <= budget.session_limit and budget.shortfall(size) <= 0

        for session in () if fits() else sorted(self._loaded.values(), key=lambda session: session.last_used):
            if session is not spared and await self._unload(session) and fits():
                break
        if budget.sessions + size > budget.session_limit:
            return Refusal(429, f"the sessions in use fill their share of the limit of {budget.limit} bytes of memory")
        return None if fits() else budget.refusal()

    async def _unload(self, session: Session) -> bool:
        key = session.id
        if session.in_use or key in self._moving or self._loaded.get(key) is not session:
            return False
        self._forget(key)
        session.end(Refusal(503, "the session has just left memory; try again"))
        self._moving[key] = asyncio.get_running_loop().create_future()
        try:
            # If this fails, the next load here, or the end of the lease, frees it.
            with suppress(Refusal):
                await asyncio.to_thread(self.store.release, key, session.fence)
        finally:
            self._moving.pop(key).set_result(None)
        return True

    async def _renew(self) -> None:
        """Extend the lease, and drop what other replicas took while it had lapsed."""
        async with self._renewing:
            started, sessions = time.monotonic(), list(self._loaded.values())
            if started < self._lease_ends - 0.9 * self.settings.lease_seconds:
                return
            fences = await asyncio.to_thread(self.store.renew, self._address, self.settings.lease_seconds)
            for session in sessions:
                if fences.get(session.id) != session.fence and not session.ended:
                    telemetry.log.warning("session taken over", session=session.id)
                    session.end(taken_over())
            self._lease_ends = started + self.settings.lease_seconds

    async def keep_lease(self) -> None:
        while self.store.shared:
            try:
                await self._renew()
            except Refusal as failure:
                telemetry.log.warning("lease not renewed", cause=failure.message)
            await asyncio.sleep(self.settings.lease_seconds / 5)

    async def sweep(self) -> None:
        """Delete the temporary sessions that a server left behind when it died."""
        while True:
            # A lone server has made none of its own yet. Among replicas, a new one has no owner for a moment.
            before = time.time() - (_SWEEP_SECONDS if self.store.shared else 0)
            with suppress(Refusal):
                await asyncio.to_thread(self.store.delete_abandoned, before)
            if not self.store.shared:
                return
            await asyncio.sleep(_SWEEP_SECONDS)

    async def unload_idle(self) -> None:
        while True:
            await asyncio.sleep(min(self.settings.idle_seconds / 2, 5))
            oldest = time.monotonic() - self.settings.idle_seconds
            for session in list(self._loaded.values()):
                if session.ended or session.last_used < oldest:
                    await self._unload(session)

    async def close(self) -> None:
        await asyncio.gather(*(session.save() for session in self._loaded.values()))
        with suppress(Refusal):
            await asyncio.to_thread(self.store.close)
