"""The snapshot format: a filter's settings, what it has learnt, and its working memory, as JSON-ready data."""

from typing import Any, NamedTuple

from steadytap.config import FilterConfig
from steadytap.config.problems import explain
from steadytap.state import working
from steadytap.state.errors import SnapshotError
from steadytap.state.learnt import Learnt
from steadytap.state.migrations import VERSION, migrate

FORMAT = "steadytap-snapshot"


class Contents(NamedTuple):
    config: FilterConfig
    learnt: Learnt
    working: Any

    def load_working(self, parts: working.Parts) -> bool:
        """Whether the working memory belongs to this code and these contents, and is now in `parts`."""
        return working.load(self.working, parts, _as_json(self.config, self.learnt))


def wrap(config: FilterConfig, learnt: Learnt, parts: working.Parts) -> dict[str, Any]:
    context = settings, saved = _as_json(config, learnt)
    state = {"learnt": saved, "working": working.save(parts, context)}
    return {"format": FORMAT, "version": VERSION, "config": settings, "state": state}


def unwrap(snapshot: object) -> Contents:
    """Bring a snapshot of any release to the present format, and check each field against its range."""
    if not isinstance(snapshot, dict) or snapshot.get("format") != FORMAT:
        raise SnapshotError(f'this is not a snapshot: it needs "format": "{FORMAT}"')
    version = snapshot.get("version")
    if type(version) is not int or not 1 <= version <= VERSION:
        newer = type(version) is int and version > VERSION
        raise SnapshotError(
            f"the snapshot has format version {ascii(version)[:20]}, and this release reads versions 1 to {VERSION}"
            + ("; it comes from a newer release, so upgrade Steadytap to open it" if newer else "")
        )
    _expect_names(snapshot, "snapshot", {"format", "version", "config", "state"})
    snapshot = migrate(snapshot)
    state = snapshot["state"]
    _expect_names(state, "snapshot state", {"learnt"}, "working")
    try:
        config = FilterConfig.model_validate(snapshot["config"])
    except ValueError as error:
        raise SnapshotError(f"snapshot config: {explain(error)}") from None
    try:
        return Contents(config, Learnt.model_validate(state["learnt"]), state.get("working"))
    except ValueError as error:
        raise SnapshotError(f"snapshot state.learnt: {explain(error)}") from None


def _as_json(config: FilterConfig, learnt: Learnt) -> tuple[dict[str, Any], dict[str, Any]]:
    return config.model_dump(mode="json"), learnt.model_dump()


def _expect_names(saved: object, where: str, names: set[str], *optional: str) -> None:
    if not isinstance(saved, dict):
        raise SnapshotError(f"{where} must be an object")
    if missing := names - saved.keys():
        raise SnapshotError(f"{where} lacks {', '.join(sorted(missing))}")
    if unknown := saved.keys() - names - set(optional):
        raise SnapshotError(f"{where} has an unknown field {ascii(next(iter(unknown)))[:40]}")
