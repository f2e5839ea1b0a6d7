"""Which checkpoints a session keeps, so that a client which acknowledges its replies can always resume.

`latest` may be ahead of the replies that reached the client. `fallback` is one that it is known to have passed.
The store holds both. Nothing here does I/O.
"""

from steadytap_service.storage.checkpoint import Checkpoint


class History:
    def __init__(self, latest: Checkpoint, fallback: Checkpoint | None = None) -> None:
        self.latest, self.fallback = latest, fallback
        #: How many replies the client is known to have.
        self.acknowledged = 0
        # The oldest checkpoint between those two. When acknowledgements take longer than the time between
        # checkpoints, `latest` is never passed, and without this `fallback` would never move.
        self._between: Checkpoint | None = None
        # The store may no longer hold `latest`: a write is under way, or failed after it perhaps took effect.
        self._in_doubt = False

    def acknowledge(self, messages: int) -> int | None:
        """Returns a count of messages that the client will never be asked for again."""
        self.acknowledged = max(self.acknowledged, messages)
        stored = _newest_within(self.acknowledged, None if self._in_doubt else self.latest, self.fallback)
        return stored.messages if stored else None

    def next_fallback(self) -> Checkpoint:
        """What to store beside a new checkpoint."""
        return _newest_within(self.acknowledged, self.latest, self._between) or self.fallback or self.latest

    def begin_write(self) -> None:
        self._in_doubt = True

    def end_write(self, latest: Checkpoint, fallback: Checkpoint | None) -> None:
        older = (point for point in (self._between, self.latest) if point)
        self._between = next((point for point in older if fallback and point.messages > fallback.messages), None)
        self.latest, self.fallback, self._in_doubt = latest, fallback, False

    def point_for(self, received: int) -> Checkpoint | None:
        """The newest checkpoint from which a client with this many replies can go on."""
        return _newest_within(received, self.latest, self.fallback)

    def start_from(self, point: Checkpoint) -> None:
        self.latest, self.fallback, self._between = point, None, None


def _newest_within(messages: int, *newest_first: Checkpoint | None) -> Checkpoint | None:
    return next((point for point in newest_first if point and point.messages <= messages), None)
