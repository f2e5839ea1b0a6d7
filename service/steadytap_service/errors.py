"""Refusals, which REST and the stream report alike."""


class Refusal(Exception):
    """Something that the server will not or cannot do, with the HTTP status that says why."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status, self.message = status, message

    @property
    def retry(self) -> bool:
        """Whether the same request may succeed in a moment."""
        return self.status == 503


class OwnedElsewhere(Refusal):
    """Another replica holds the session."""

    def __init__(self, address: str) -> None:
        super().__init__(503, "the session is held by another replica, which does not answer; try again")
        self.address = address


def no_session(session_id: str) -> Refusal:
    return Refusal(404, f"there is no session {session_id!r:.80}")
