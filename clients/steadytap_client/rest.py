"""The REST calls, written once. Each returns the server's JSON: directly in `Client`, awaitable in `AsyncClient`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import httpx
import numpy as np
import orjson
from numpy.typing import ArrayLike

from steadytap.arrays import as_samples
from steadytap.protocol.json_arrays import to_json
from steadytap.protocol.wire import VERSION_HEADER
from steadytap.recordings import sigmf_pair, split_variable
from steadytap_client.errors import SteadytapError, foreign, refusal, silent, unreachable

DEFAULT_URL = "http://127.0.0.1:8000"
MOST_LISTED = 10_000

Answer = TypeVar("Answer")
Upload = tuple[str, tuple[str, Any]]


def is_our_success(response: httpx.Response) -> bool:
    return response.is_success and VERSION_HEADER in response.headers


def session_path(session_id: str, *parts: str) -> str:
    # Left as it is, a snapshot named ".." would turn its path into the session's own.
    return "/v1/sessions/" + "/".join(quote(part, safe="").replace(".", "%2E") for part in (session_id, *parts))


#: An array, a file, or a file for each input.
Source = ArrayLike | Path | Sequence[Path]


def uploads_of(field: str, recording: Source | None, inputs: int = 1) -> list[Upload]:
    """An array goes as a `.npy` file. A SigMF pair is two files, and several inputs may be a file each."""
    if recording is None:
        return []
    if isinstance(recording, list | tuple) and recording and isinstance(recording[0], str | Path):
        return [upload for each in recording for upload in uploads_of(field, each)]
    if not isinstance(recording, str | Path):
        contents, array = BytesIO(), np.asarray(recording)
        np.save(contents, as_samples(array.ravel() if inputs > 1 else array, field).reshape(array.shape))
        return [(field, (f"{field}.npy", contents.getvalue()))]
    path = Path(split_variable(str(recording))[0])
    if pair := sigmf_pair(path):
        return [(field, (part.name, part.read_bytes())) for part in pair]
    return [(field, (Path(recording).name, path.read_bytes()))]


class RestCalls(ABC, Generic[Answer]):
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """`url` and `token` default to `STEADYTAP_URL` and `STEADYTAP_TOKEN`."""
        url = url or os.environ.get("STEADYTAP_URL") or DEFAULT_URL
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        token = token or os.environ.get("STEADYTAP_TOKEN")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        # Loading the certificate store takes longer than most calls, and plain HTTP has no use for it.
        self._http_options: dict[str, Any] = {
            "base_url": self.url,
            "headers": self.headers,
            "timeout": 30,
            "verify": self.url.startswith("https"),
            "trust_env": self.url.startswith("https"),
        }

    @abstractmethod
    def _request(self, method: str, path: str, **options: Any) -> Answer: ...

    def _read(self, response: httpx.Response) -> Any:
        if is_our_success(response):
            return orjson.loads(response.content) if response.content else None
        if response.is_success:
            raise foreign(self.url, f"status {response.status_code} with no {VERSION_HEADER} header")
        raise refusal(self.url, response.status_code, response.content)

    def _failure(self, error: httpx.RequestError) -> SteadytapError:
        if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout):
            return silent(self.url)
        # httpx has one type for an answer that is not HTTP and for none at all.
        if isinstance(error, httpx.RemoteProtocolError) and str(error).startswith("illegal"):
            return foreign(self.url, "not HTTP")
        return unreachable(self.url, error)

    def _stream_url(self, session_id: str) -> str:
        return self.url.replace("http", "ws", 1) + session_path(session_id, "stream")

    def _send(self, method: str, path: str, body: object) -> Answer:
        return self._request(method, path, content=to_json(body), headers={"Content-Type": "application/json"})

    def health(self) -> Answer:
        """That the server answers, and its version."""
        return self._request("GET", "/healthz")

    def create_session(self, **settings: Any) -> Answer:
        """Takes a filter's settings, or `snapshot`, or an identified `model`; and perhaps `id` and `name`."""
        return self._send("POST", "/v1/sessions", settings)

    def sessions(self, search: str = "", *, limit: int = MOST_LISTED, offset: int = 0) -> Answer:
        """Newest first. Each word of `search` must be in the name or the id."""
        return self._request("GET", "/v1/sessions", params={"search": search, "limit": limit, "offset": offset})

    def session(self, session_id: str) -> Answer:
        return self._request("GET", session_path(session_id))

    def retune(self, session_id: str, **changes: Any) -> Answer:
        """Change `step_size`, `kernel_width`, `forgetting_factor`, `frozen` or `name`."""
        return self._send("PATCH", session_path(session_id), changes)

    def reset(self, session_id: str) -> Answer:
        return self._request("POST", session_path(session_id, "reset"))

    def delete(self, session_id: str, *, idle_seconds: float | None = None) -> Answer:
        """With `idle_seconds`, a session that has a stream or was used more lately is refused, with status 409."""
        condition = {} if idle_seconds is None else {"idle_seconds": idle_seconds}
        return self._request("DELETE", session_path(session_id), params=condition)

    def snapshot(self, session_id: str, name: str | None = None) -> Answer:
        """The present state, or the snapshot that was saved under this name."""
        return self._request("GET", session_path(session_id, *(["snapshot"] if name is None else ["snapshots", name])))

    def restore(self, session_id: str, snapshot: dict[str, Any] | str) -> Answer:
        """Restore a snapshot, or the one that was saved under this name."""
        if isinstance(snapshot, str):
            return self._request("POST", session_path(session_id, "snapshots", snapshot, "restore"))
        return self._send("PUT", session_path(session_id, "snapshot"), snapshot)

    def save_snapshot(self, session_id: str, name: str) -> Answer:
        return self._send("POST", session_path(session_id, "snapshots"), {"name": name})

    def snapshots(self, session_id: str) -> Answer:
        return self._request("GET", session_path(session_id, "snapshots"))

    def delete_snapshot(self, session_id: str, name: str) -> Answer:
        return self._request("DELETE", session_path(session_id, "snapshots", name))

    def identify(
        self,
        x: Source,
        d: ArrayLike | Path | None = None,
        *,
        format: str | None = None,
        columns: str | None = None,
        **settings: Any,
    ) -> Answer:
        """Fit a model to two arrays or files. `steadytap.Model.from_dict(result["model"])` predicts with it."""
        return self._request(
            "POST", "/v1/identify", **self._identification(x, d, settings, format=format, columns=columns)
        )

    def predistort(
        self,
        x: ArrayLike | Path,
        d: ArrayLike | Path | None = None,
        *,
        signal: ArrayLike | Path | None = None,
        format: str | None = None,
        columns: str | None = None,
        **settings: Any,
    ) -> Answer:
        """Make a predistorter from an amplifier's input and output. Its `model` starts a frozen session."""
        options = self._identification(x, d, settings | {"signal": signal}, format=format, columns=columns)
        return self._request("POST", "/v1/predistort", **options)

    def survey(
        self,
        x: ArrayLike | Path,
        sample_rate: float | None = None,
        *,
        format: str | None = None,
        columns: str | None = None,
    ) -> Answer:
        """Find the signals in an array or a file. Each one's `receiver` starts a session."""
        options = self._identification(x, None, {"sample_rate": sample_rate}, format=format, columns=columns)
        return self._request("POST", "/v1/survey", **options)

    @staticmethod
    def _identification(
        x: Source, d: ArrayLike | Path | None, settings: dict[str, Any], **reading: str | None
    ) -> dict[str, Any]:
        signal, settings = settings.get("signal"), {name: value for name, value in settings.items() if name != "signal"}
        fields = {"settings": to_json(settings).decode()} | {name: value for name, value in reading.items() if value}
        return {
            "data": fields,
            "files": uploads_of("x", x, int(settings.get("inputs", 1)))
            + uploads_of("d", d)
            + uploads_of("signal", signal),
            "timeout": httpx.Timeout(30, read=None),
        }
