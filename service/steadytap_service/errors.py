"""Refusals, which REST and the stream report alike."""


class Refusal(Exception):
    """Something that the server will not or cannot do, with the HTTP status that says why."""

    def __init__(self, status: int, message: str) -> None:
        # A user's text may hold half a surrogate pair, which has no UTF-8.
        self.status, self.message = status, message.encode(errors="replace").decode()
        super().__init__(self.message)


class OwnedElsewhere(Refusal):
    """Another replica holds the session."""

    def __init__(self, address: str) -> None:
        super().__init__(503, "the session is held by another replica, which does not answer; try again")
        self.address = address


def no_session(session_id: str) -> Refusal:
    return Refusal(404, f"there is no session {session_id!r:.80}")


def taken_over() -> Refusal:
    return Refusal(503, "another replica has taken over the session; try again")


def outcome_unknown(cause: str) -> Refusal:
    """The one answer after which a change may stand. Every other refusal has changed nothing."""
    return Refusal(504, f"{cause}, so the change may or may not have been made; check before you repeat it")


def inexact_resume(cause: str) -> Refusal:
    return Refusal(409, f"cannot resume exactly: {cause}")
