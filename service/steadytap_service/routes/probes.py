"""Probes, metrics and the page."""

import asyncio
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from steadytap import __version__
from steadytap_service.context import Sessions
from steadytap_service.errors import Refusal

router = APIRouter(tags=["operation"])

PAGE = Path(__file__).parents[1] / "page"
_PAGE_POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'"
# Left to guess, a browser would mix the files of two releases after an upgrade.
_ASK_FIRST = {"Cache-Control": "no-cache"}


class PageFiles(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_ASK_FIRST)
        return response


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """The process answers. It listens only once its kernels are warm."""
    return {"status": "alive", "version": __version__}


@router.get("/readyz")
async def ready(registry: Sessions) -> dict[str, str]:
    """The kernels are warm, the store answers, and checkpoints are not failing."""
    try:
        await asyncio.to_thread(registry.store.ping)
    except Refusal:
        # This route needs no token, so the cause is left to the log.
        raise Refusal(503, "the store does not answer") from None
    if registry.saver.is_failing:
        raise Refusal(503, "the store refuses writes; its disk may be full")
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics() -> Response:
    """For Prometheus."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


@router.get("/", include_in_schema=False)
async def page() -> Response:
    return FileResponse(PAGE / "index.html", headers={"Content-Security-Policy": _PAGE_POLICY} | _ASK_FIRST)
