"""The error for saved state that cannot be opened."""


class SnapshotError(ValueError):
    """A snapshot that cannot be restored."""


def require(holds: object, field: str, problem: str) -> None:
    """Refuse a field of the learnt layer that does not fit the settings or the other fields."""
    if not holds:
        raise SnapshotError(f"snapshot state.learnt.{field} {problem}")
