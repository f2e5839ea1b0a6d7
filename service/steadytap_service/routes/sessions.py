"""Sessions over REST."""

import asyncio
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query

from steadytap import Filter, FilterConfig, Model
from steadytap_service.context import Sessions
from steadytap_service.models import LEARNING_SETTINGS, Name, NewSession, Retuning, SessionDetail, SessionSummary
from steadytap_service.routes.forwarding import OwnerRoute
from steadytap_service.routes.problems import as_bad_input
from steadytap_service.sessions.advice import chosen_settings, corrections
from steadytap_service.sessions.registry import Registry
from steadytap_service.sessions.session import Session
from steadytap_service.sessions.workload import sized_work

router = APIRouter(prefix="/v1/sessions", tags=["sessions"], route_class=OwnerRoute)


def _detail(summary: dict[str, Any], adaptive: Filter, epoch: int) -> SessionDetail:
    taps = adaptive.impulse_response
    response = np.stack([taps.real, taps.imag], axis=-1).tolist()
    return SessionDetail(
        **summary,
        epoch=epoch,
        config=adaptive.config,
        settings=chosen_settings(adaptive.config),
        corrections=corrections(adaptive.config, summary["metrics"]["diagnosis"]),
        impulse_response=response,
    )


async def detail_of(session: Session) -> SessionDetail:
    async with session.lock:
        labels = {"id": session.id, "name": session.name, "created": session.created}
        summary = session.summary() | labels
        return await sized_work(session.footprint, _detail, summary, session.filter, session.position.epoch)


def _new_filter(body: NewSession, registry: Registry) -> Filter:
    if body.snapshot is not None:
        return Filter.restore(body.snapshot, registry.check_affordable)
    registry.check_affordable(body)
    if body.model is not None:
        chosen = {name: getattr(body, name) for name in LEARNING_SETTINGS if name in body.model_fields_set}
        return Model.from_dict(body.model).filter(**chosen)
    return Filter(**{name: getattr(body, name) for name in FilterConfig.model_fields})


@router.post("", status_code=201)
async def create_session(registry: Sessions, body: NewSession | None = None) -> SessionDetail:
    """Create a session. With no settings it is MCCC-CVKW with 16 taps, which tunes itself."""
    body = body or NewSession()
    with as_bad_input():
        adaptive = await asyncio.to_thread(_new_filter, body, registry)
    return await asyncio.to_thread(_detail, await registry.create(adaptive, body.id, body.name), adaptive, 0)


@router.get("")
async def list_sessions(
    registry: Sessions,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
    offset: Annotated[int, Query(ge=0, le=1 << 30)] = 0,
    search: Annotated[Name, Query(description="Words that the name or the id must hold, in any case")] = "",
) -> list[SessionSummary]:
    """The sessions, newest first."""
    return await registry.summaries(limit, offset, search)


@router.get("/{session_id}")
async def read_session(registry: Sessions, session_id: str) -> SessionDetail:
    return await detail_of(await registry.get(session_id))


@router.patch("/{session_id}")
async def retune_session(registry: Sessions, session_id: str, body: Retuning) -> SessionDetail:
    """Retune, freeze or rename. It takes effect between two messages of the stream."""
    session, changes = await registry.get(session_id), body.model_dump(exclude_unset=True)
    name = changes.pop("name", None)

    def retuned(adaptive: Filter) -> Filter:
        with as_bad_input():
            copy = Filter.restore(adaptive.snapshot())
            copy.retune(**changes)
        return copy

    if changes:
        await registry.change(session, retuned, restarts=False, name=name)
    elif name is not None:
        await session.rename(name)
    return await detail_of(session)


@router.post("/{session_id}/reset")
async def reset_session(registry: Sessions, session_id: str) -> SessionDetail:
    """Forget all that was learnt, and keep the settings."""
    session = await registry.get(session_id)
    await registry.change(session, lambda adaptive: Filter(adaptive.config), restarts=True)
    return await detail_of(session)


@router.delete("/{session_id}", status_code=204)
async def delete_session(
    registry: Sessions, session_id: str, idle_seconds: Annotated[float | None, Query(ge=0, le=1e12)] = None
) -> None:
    """Delete the session and its named snapshots, and close its stream.

    With `idle_seconds`, it is refused with 409 if the session has a stream, or was used more lately than that.
    """
    await registry.delete(await registry.get(session_id, even_damaged=True, even_without_room=True), idle_seconds)
