"""The client's one kind of error."""

import json


class SteadytapError(Exception):
    """The server refused something, with this HTTP `status`; or could not be reached, and `status` is `None`."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_passing(self) -> bool:
        """Whether trying again may help."""
        return self.status in (None, 502, 503, 504)


def refusal(status: int, body: bytes | bytearray) -> SteadytapError:
    try:
        return SteadytapError(str(json.loads(body)["detail"]), status)
    except (ValueError, KeyError, TypeError):
        return SteadytapError(f"the server answered with status {status}", status)


def unreachable(url: str, cause: BaseException) -> SteadytapError:
    reason = str(cause) or type(cause).__name__
    return SteadytapError(f"no answer from {url} ({reason}); is `steadytap serve` running there?")
