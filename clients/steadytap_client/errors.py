"""The client's one kind of error, and the words for each cause."""

import json


class SteadytapError(Exception):
    """The server refused something, with this HTTP `status`; or gave no answer, and `status` is `None`.

    From an open stream, `saved` is how many of the samples that it sent are known to be on the server's disk.
    """

    def __init__(self, message: str, status: int | None = None, saved: int | None = None) -> None:
        super().__init__(message)
        self.status, self.saved = status, saved

    @property
    def is_passing(self) -> bool:
        """Whether trying again may help."""
        return self.status in (None, 502, 503, 504)


class NoServerError(SteadytapError):
    """Nothing answers at that address, or another program does."""


def refusal(url: str, status: int, body: bytes | bytearray) -> SteadytapError:
    try:
        match json.loads(body):
            case {"detail": str(detail), "errors": list()}:
                return SteadytapError(detail, status)
    except ValueError:
        pass
    if status >= 500:
        return SteadytapError(f"the server at {url}, or a proxy before it, failed with status {status}", status)
    return foreign(url, f"status {status}", status)


def foreign(url: str, answer: str, status: int | None = None) -> SteadytapError:
    return NoServerError(
        f"the answer from {url} ({answer:.100}) is not Steadytap's; does another program have that port?", status
    )


def silent(url: str) -> SteadytapError:
    return SteadytapError(
        f"{url} took the connection but did not answer in time; the server may be overloaded or paused"
    )


def unreachable(url: str, cause: BaseException) -> SteadytapError:
    reason = str(cause) or type(cause).__name__
    return NoServerError(f"no answer from {url} ({reason}); is `steadytap serve` running there?")
