"""Running a job for as long as its caller stays, with or without lines that tell its progress."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack

from fastapi import Request, Response
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from steadytap.protocol.json_arrays import to_json
from steadytap_service.context import context_of
from steadytap_service.errors import Refusal
from steadytap_service.jobs.runner import Jobs
from steadytap_service.jobs.tasks import Job, Task
from steadytap_service.routes.jobs.uploads import json_job, uploaded_job
from steadytap_service.routes.sockets import until_first

_LINES = "application/x-ndjson"
BODIES = ("application/json", "multipart/form-data")


async def _result(
    jobs: Jobs, job: Job, receive: Receive, report: Callable[[str], Awaitable[None]] | None = None
) -> bytes:
    results: list[bytes] = []

    async def work() -> None:
        results.append(await jobs.run(job, report))

    async def caller_leaves() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    try:
        await until_first(work(), caller_leaves())
    except asyncio.CancelledError:
        # Uvicorn cancels the requests that outlast its shutdown, and would answer them with a 500.
        raise Refusal(503, "the server is stopping; try again") from None
    if not results:
        raise Refusal(400, "the request ended early")
    return results[0]


class _ProgressLines(StreamingResponse):
    """Sends by itself, since a generator that is never started or is dropped half way would keep its slot."""

    def __init__(self, jobs: Jobs, job: Job, slot: ExitStack) -> None:
        super().__init__((), media_type=_LINES)
        self._jobs, self._job, self._slot = jobs, job, slot

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def report(stage: str) -> None:
            await send({"type": "http.response.body", "body": to_json({"stage": stage}) + b"\n", "more_body": True})

        # The slot is free before the last line goes, so that the caller's next job finds it.
        with self._slot:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            try:
                last = b'{"result":%s}' % await _result(self._jobs, self._job, receive, report)
            except Refusal as refusal:
                last = to_json({"status": refusal.status, "detail": refusal.message})
        await send({"type": "http.response.body", "body": last + b"\n"})


async def run_task(task: Task, request: Request) -> Response:
    context = context_of(request)
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind not in BODIES:
        raise Refusal(415, f"the body must be {' or '.join(BODIES)}")
    with ExitStack() as slot:
        folder = slot.enter_context(context.jobs.slot())
        read = json_job if kind == "application/json" else uploaded_job
        seconds = context.settings.max_job_seconds
        try:
            # An upload that has stalled would keep its slot for ever.
            async with asyncio.timeout(seconds):
                job = await read(task, request, folder, context.settings.max_job_samples)
        except TimeoutError:
            raise Refusal(408, f"the upload ran past the limit of {seconds:g} seconds") from None
        if _LINES in request.headers.get("accept", "").lower():
            return _ProgressLines(context.jobs, job, slot.pop_all())
        return Response(await _result(context.jobs, job, request.receive), media_type="application/json")
