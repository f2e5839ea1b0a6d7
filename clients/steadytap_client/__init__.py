"""The Python client of a Steadytap server.

Nothing here loads numba or FastAPI. Names load on first use, which keeps the command quick to start.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steadytap.recordings import Gap
    from steadytap_client.async_client import AsyncClient, AsyncStream
    from steadytap_client.client import Client, Stream
    from steadytap_client.errors import SteadytapError

__all__ = ["AsyncClient", "AsyncStream", "Client", "Gap", "SteadytapError", "Stream"]

_MODULES = {
    "AsyncClient": "steadytap_client.async_client",
    "AsyncStream": "steadytap_client.async_client",
    "Client": "steadytap_client.client",
    "Gap": "steadytap.recordings",
    "SteadytapError": "steadytap_client.errors",
    "Stream": "steadytap_client.client",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'steadytap_client' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
