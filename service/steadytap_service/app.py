"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter, Depends, FastAPI
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline

from steadytap import __version__
from steadytap_service.context import Context
from steadytap_service.routes import jobs, probes, sessions, simulation, snapshots, stream, watch
from steadytap_service.routes.bodies import Bodies
from steadytap_service.routes.guard import Guard
from steadytap_service.routes.problems import DOCUMENTED, install_handlers

_DESCRIPTION = """Adaptive filters and receivers that hold lock in impulsive noise.

Samples go over a WebSocket, `/v1/sessions/{id}/stream`, which OpenAPI cannot describe: see `docs/protocol.md`.
A complex number is `[re, im]`, and a value that is not finite is `null`."""


def create_app(context: Context) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        registry = context.registry
        chores = [
            asyncio.create_task(chore())
            for chore in (registry.keep_lease, registry.unload_idle, registry.sweep, registry.budget.keep_watch)
        ]
        yield
        for chore in chores:
            chore.cancel()
        await registry.close()

    app: FastAPI = FastAPIOffline(
        title="Steadytap",
        version=__version__,
        description=_DESCRIPTION,
        lifespan=lifespan,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.context = context
    # The guard checks the token. This only gives /docs its "Authorize" button.
    api = APIRouter(dependencies=[Depends(HTTPBearer(auto_error=False))] if context.settings.token else [])
    for router in (sessions.router, snapshots.router, jobs.router):
        api.include_router(router)
    for router in (api, probes.router, stream.router, watch.router, simulation.router):
        app.include_router(router, responses=DOCUMENTED)
    app.mount("/page", probes.PageFiles(directory=probes.PAGE))
    app.add_middleware(Bodies, settings=context.settings, budget=context.registry.budget)
    app.add_middleware(Guard, settings=context.settings)
    install_handlers(app)
    return app
