"""Where the filter of `steadytap stream` runs: in a session of a server, or in the command's own process."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import click
import numpy as np

from steadytap.config import FilterConfig
from steadytap.output import Output
from steadytap.recordings import Gap
from steadytap_client.client import Client, Stream
from steadytap_client.conversation import Chunk
from steadytap_client.errors import NoServerError, SteadytapError

#: As the server describes one.
Session = dict[str, Any]


@contextmanager
def chosen_server(options: dict[str, Any]) -> Iterator[Client | None]:
    """`None` if the filter is to run in this process. A server that the user has named is never replaced."""
    named = [flag for flag, name in (("--server", "server"), ("--session", "session_id")) if options[name]]
    if options["local"]:
        if named:
            raise click.UsageError(f"--local runs without a server, so it cannot go with {named[0]}")
        yield None
        return
    with Client(options["server"], options["token"]) as client:
        yield client if named or os.environ.get("STEADYTAP_URL") or _answers(client) else None


def _answers(client: Client) -> bool:
    try:
        client.health()
    except NoServerError:
        click.echo(f"No Steadytap server answers at {client.url}, so this runs in its own process.", err=True)
        return False
    return True


def existing_session(client: Client | None, session_id: str | None, may_create: bool) -> Session | None:
    try:
        session: Session | None = client.session(session_id) if client and session_id else None
    except SteadytapError as error:
        if error.status != 404 or not may_create:
            raise
        return None
    return session


class Served:
    def __init__(self, client: Client, session: Session, is_new: bool, delete: bool) -> None:
        self._client, self.session, self._is_new, self._delete = client, session, is_new, delete

    @contextmanager
    def stream(self, format: str, is_whole: Callable[[], bool]) -> Iterator[Stream]:
        """Raises unless the server has saved every sample. A session that was there before is deleted only if the
        whole source went through it."""
        client, session_id = self._client, self.session["id"]
        # A refusal, as of a second writer, comes here: before the session is ours to delete.
        stream = client.stream(session_id, format=format)
        try:
            with stream:
                yield stream
        except BaseException:
            if self._delete and self._is_new:
                with suppress(SteadytapError):
                    client.delete(session_id)
            raise
        with suppress(SteadytapError):
            self.session = client.session(session_id)
        if self._delete and (self._is_new or is_whole()):
            client.delete(session_id)


class InProcess:
    """It stands for both the session and its stream."""

    def __init__(self, config: FilterConfig) -> None:
        # Loaded here, so that streaming to a server never waits for the kernels.
        from steadytap.filter import Filter

        self._filter = Filter(config)
        self.flush = self._filter.flush

    @property
    def session(self) -> Session:
        adaptive, taps = self._filter, self._filter.impulse_response
        return {
            "id": None,
            "status": adaptive.status,
            "outputs": adaptive.outputs,
            "metrics": adaptive.metrics,
            "impulse_response": np.stack([taps.real, taps.imag], axis=-1),
        }

    @contextmanager
    def stream(self, format: str, is_whole: Callable[[], bool]) -> Iterator[Self]:
        yield self

    def pipeline(self, chunks: Iterable[Chunk]) -> Iterator[Output]:
        for chunk in chunks:
            if isinstance(chunk, Gap):
                self._filter.gap(chunk.samples)
            elif isinstance(chunk, tuple):
                yield self._filter.process(*chunk)
