"""The running server's parts, as routes reach them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import httpx
from fastapi import Depends
from starlette.requests import HTTPConnection

from steadytap_service.jobs.runner import Jobs
from steadytap_service.sessions.registry import Registry
from steadytap_service.settings import Settings


@dataclass
class Context:
    settings: Settings
    registry: Registry
    jobs: Jobs

    @cached_property
    def peers(self) -> httpx.AsyncClient:
        """For requests to other replicas."""
        return httpx.AsyncClient(timeout=httpx.Timeout(self.settings.lease_seconds, connect=1), trust_env=False)


def context_of(connection: HTTPConnection) -> Context:
    context: Context = connection.app.state.context
    return context


async def _registry(connection: HTTPConnection) -> Registry:
    return context_of(connection).registry


Sessions = Annotated[Registry, Depends(_registry)]
