"""The server's side of the resume protocol: where a stream stands, and from where its client may go on. No I/O."""

from steadytap import Filter
from steadytap_service.errors import Refusal, inexact_resume
from steadytap_service.sessions.history import History
from steadytap_service.storage.checkpoint import Checkpoint


class Position:
    def __init__(self, client: str | None, history: History) -> None:
        #: The one client that may resume.
        self.client, self.history = client, history
        # Up to this count, the writer is sending messages again whose replies it already has.
        self._replay_ends = 0
        self.move_to(history.latest)

    def move_to(self, point: Checkpoint) -> None:
        self.epoch, self.messages, self._changed_alone = point.epoch, point.messages, point.changed_alone

    def checkpoint(self, adaptive: Filter) -> Checkpoint:
        return Checkpoint.of(adaptive, self.epoch, self.messages, self._changed_alone)

    def check_changeable(self) -> None:
        """The replies that a client has were made with the old settings, so their replay must be too."""
        if self.messages < self._replay_ends:
            raise Refusal(503, "the session's stream is catching up after a reconnection; try again")

    def acknowledge(self, messages: int) -> int | None:
        """Note a client's acknowledgement. Returns a count of messages that it will never be asked for again."""
        return self.history.acknowledge(min(messages, self.messages))

    def rewind_point(self, client: str | None, epoch: int, received: int) -> Checkpoint | None:
        """The checkpoint to go back to for a client with this many replies, unless it can go on from here."""
        if client is None or client != self.client:
            raise inexact_resume("another writer has used the session since")
        if epoch != self.epoch:
            raise inexact_resume("the session was reset or restored in the meantime")
        # An attempt that the client gave up can arrive after its next one, for instance from a replica that was paused.
        if received < self.history.acknowledged:
            raise inexact_resume(f"{self.history.acknowledged} replies were acknowledged, and now {received} are")
        if self._changed_alone and received > self.messages:
            raise inexact_resume("the session was changed before the messages since its checkpoint were sent again")
        if received >= self.messages:
            return None
        if (point := self.history.point_for(received)) is None:
            raise inexact_resume("the session was changed after the last reply that arrived")
        return point

    def begin(self, client: str | None, received: int | None) -> bool:
        """Take on a writer; one that resumes has `received` replies. Returns whether it needs a first checkpoint."""
        begins_anew = received is None or self._changed_alone
        self.client, self._changed_alone = client, False
        self.history.acknowledged, self._replay_ends = self.messages, received or 0
        return client is not None and begins_anew
