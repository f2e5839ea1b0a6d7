"""Starting the server: its folder, its token, its socket, warm kernels, and uvicorn."""

import errno
import gc
import socket
import sys
from contextlib import ExitStack, suppress
from functools import partial
from typing import cast

import uvicorn
from filelock import FileLock, Timeout
from pydantic import SecretStr

from steadytap import __version__
from steadytap.protocol.wire import VERSION_HEADER
from steadytap.warmup import warm_filters, warm_modulations
from steadytap_service import telemetry
from steadytap_service.app import create_app
from steadytap_service.connections.liveness import keep_alive
from steadytap_service.connections.websocket import MeteredSocket
from steadytap_service.context import Context
from steadytap_service.errors import Refusal
from steadytap_service.jobs.runner import Jobs
from steadytap_service.routes.guard import stored_token
from steadytap_service.sessions.registry import Registry
from steadytap_service.settings import Settings, is_loopback
from steadytap_service.storage.store import Store

# A client that does not read would otherwise keep the process, and its last checkpoints, waiting for ever.
_SHUTDOWN_SECONDS = 3
# Longer than clients and proxies keep an idle connection, or a request could meet it just as it closes.
_IDLE_HTTP_SECONDS = 75
# How long a thread that is running Python may keep the event loop waiting. A reply can meet this several times.
_SWITCH_SECONDS = 0.0005


class StartupError(Exception):
    """A reason why the server cannot start."""


def _cannot_listen(settings: Settings, error: OSError) -> StartupError:
    taken = "another program, or another Steadytap server, has that port; stop it, or choose another with --port"
    cause = taken if error.errno == errno.EADDRINUSE else error.strerror
    return StartupError(f"cannot listen on {settings.host} port {settings.port}: {cause}")


def _bind(settings: Settings) -> socket.socket:
    """Claim the port before the kernels compile, so that a clash shows at once. Listening comes after them."""
    try:
        candidates = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = candidates[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform != "win32")
        keep_alive(listener)
        listener.bind(address)
    except OSError as error:
        raise _cannot_listen(settings, error) from None
    return listener


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _own_url(settings: Settings, port: int) -> str:
    everywhere = settings.host in ("0.0.0.0", "::")
    return settings.advertise_url or _url(
        socket.gethostbyname(socket.gethostname()) if everywhere else settings.host, port
    )


def _allow_many_files() -> None:
    if sys.platform != "win32":
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _prepare(settings: Settings, port: int, cleanup: ExitStack) -> Context:
    folder = settings.data_dir
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        cleanup.enter_context(FileLock(folder / "lock", blocking=False))
        if not settings.token and not is_loopback(settings.host):
            token = stored_token(folder)
            settings = settings.model_copy(update={"token": SecretStr(token)})
            print(
                f"No STEADYTAP_TOKEN is set. Clients must send the one in {folder / 'token'}: {token}",
                flush=True,
            )
        store = Store(settings.database_url.get_secret_value() if settings.database_url else None, folder)
        jobs = Jobs(settings)
    except Timeout:
        raise StartupError(
            f"another server is using the data folder {folder}; give this one its own --data-dir"
        ) from None
    except OSError as error:
        raise StartupError(f"cannot use the data folder {folder}: {error.strerror}") from None
    except Refusal as refusal:
        raise StartupError(refusal.message) from None
    return Context(settings, Registry(settings, store, _own_url(settings, port) if store.shared else ""), jobs)


def serve(settings: Settings) -> None:
    """Run until a signal ends it."""
    telemetry.configure_logging(settings.log_level)
    _allow_many_files()
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(_bind(settings))
        port = listener.getsockname()[1]
        context = _prepare(settings, port, cleanup)
        telemetry.log.info("loading kernels; the first start compiles them")
        warm_filters()
        warm_modulations()
        config = uvicorn.Config(
            create_app(context),
            http="httptools",
            ws=cast(type[MeteredSocket], partial(MeteredSocket, context.registry.budget)),
            ws_per_message_deflate=False,
            # A message a little too large gets our own error. Only a huge one is cut off by uvicorn.
            ws_max_size=2 * settings.max_message_bytes,
            # Pings only keep proxies from closing an idle stream.
            ws_ping_timeout=None,
            timeout_keep_alive=_IDLE_HTTP_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            headers=[(VERSION_HEADER, __version__)],
            log_config=None,
            access_log=False,
        )
        # Numba and the web stack leave a million objects that each full collection would stall streams to visit.
        gc.freeze()
        gc.enable()
        sys.setswitchinterval(_SWITCH_SECONDS)
        try:
            listener.listen(config.backlog)
        except OSError as error:
            # Two servers that start together can both bind a port.
            raise _cannot_listen(settings, error) from None
        print(f"Steadytap is serving {_url(settings.host, port)}", flush=True)
        uvicorn.Server(config).run([listener])
