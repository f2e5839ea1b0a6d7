"""Snapshots over REST: out and in, and by name in the store."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Body, Path

from steadytap import Filter
from steadytap_service.context import Sessions
from steadytap_service.models import SNAPSHOT_NAME_PATTERN, NewSnapshot, SessionDetail, SnapshotEntry
from steadytap_service.routes.forwarding import OwnerRoute
from steadytap_service.routes.problems import as_bad_input
from steadytap_service.routes.sessions import detail_of
from steadytap_service.sessions.registry import Registry
from steadytap_service.sessions.session import Session
from steadytap_service.sessions.workload import sized_work
from steadytap_service.storage.checkpoint import Checkpoint

router = APIRouter(prefix="/v1/sessions/{session_id}", tags=["snapshots"], route_class=OwnerRoute)
SnapshotName = Annotated[str, Path(max_length=100, pattern=SNAPSHOT_NAME_PATTERN)]


async def _restore(registry: Registry, session: Session, snapshot: dict[str, Any]) -> SessionDetail:
    with as_bad_input():
        restored = await asyncio.to_thread(Filter.restore, snapshot, registry.check_affordable)
    await registry.change(session, lambda _: restored, restarts=True)
    return await detail_of(session)


async def _named(registry: Registry, session: Session, name: str) -> dict[str, Any]:
    data = await asyncio.to_thread(registry.store.read_snapshot, session.id, name)
    with as_bad_input():
        return await sized_work(len(data), lambda: Checkpoint.read(data).snapshot())


@router.get("/snapshot")
async def read_snapshot(registry: Sessions, session_id: str) -> dict[str, Any]:
    """The whole state. `Filter.restore` in the library opens it too."""
    session = await registry.get(session_id)
    async with session.lock:
        return await sized_work(session.footprint, session.filter.snapshot)


@router.put("/snapshot")
async def restore_snapshot(
    registry: Sessions, session_id: str, snapshot: Annotated[dict[str, Any], Body()]
) -> SessionDetail:
    """Replace the whole state, settings included."""
    return await _restore(registry, await registry.get(session_id, even_damaged=True), snapshot)


@router.post("/snapshots", status_code=201)
async def save_named_snapshot(registry: Sessions, session_id: str, body: NewSnapshot) -> SnapshotEntry:
    """Keep the present state in the store, under a name."""
    session = await registry.get(session_id)
    async with session.lock:
        samples, data = session.filter.samples, (await session.checkpoint()).data
    limit = registry.settings.max_snapshots
    return SnapshotEntry(
        **await asyncio.to_thread(registry.store.save_snapshot, session.id, body.name, samples, data, limit)
    )


@router.get("/snapshots")
async def list_named_snapshots(registry: Sessions, session_id: str) -> list[SnapshotEntry]:
    session = await registry.get(session_id, even_damaged=True)
    return [SnapshotEntry(**entry) for entry in await asyncio.to_thread(registry.store.list_snapshots, session.id)]


@router.get("/snapshots/{name}")
async def read_named_snapshot(registry: Sessions, session_id: str, name: SnapshotName) -> dict[str, Any]:
    return await _named(registry, await registry.get(session_id, even_damaged=True), name)


@router.post("/snapshots/{name}/restore")
async def restore_named_snapshot(registry: Sessions, session_id: str, name: SnapshotName) -> SessionDetail:
    session = await registry.get(session_id, even_damaged=True)
    return await _restore(registry, session, await _named(registry, session, name))


@router.delete("/snapshots/{name}", status_code=204)
async def delete_named_snapshot(registry: Sessions, session_id: str, name: SnapshotName) -> None:
    session = await registry.get(session_id, even_damaged=True)
    await asyncio.to_thread(registry.store.delete_snapshot, session.id, name)
