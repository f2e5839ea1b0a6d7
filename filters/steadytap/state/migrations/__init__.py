"""The chain of migrations. Each is a pure function from a snapshot of one format version to the next.

A migration states for itself all that it needs to know of its version, since the code moves on. It gives only the
learnt layer.
"""

from typing import Any

from steadytap.state.migrations import version_1

_CHAIN = (version_1.migrate,)
VERSION = len(_CHAIN) + 1


def migrate(snapshot: dict[str, Any]) -> dict[str, Any]:
    for step in _CHAIN[snapshot["version"] - 1 :]:
        snapshot = step(snapshot)
    return snapshot
