"""Keeping compiled kernels on disk, where that is possible and safe.

Loading a cached kernel runs whatever the file holds, so a folder that another user can write to is never used.
"""

import os
import stat
import sys
import warnings
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import NullCache

_PACKAGE = Path(__file__).resolve().parents[1]


@cache
def _has_other_members(group: int) -> bool:
    """Many systems give each user a group, and Kubernetes gives a volume one that no account has."""
    import grp
    import pwd

    named = {name for entry in grp.getgrall() if entry.gr_gid == group for name in entry.gr_mem}
    members = {user.pw_uid for user in pwd.getpwall() if user.pw_gid == group or user.pw_name in named}
    return bool(members - {0, os.geteuid()})


def _is_open_to_others(path: Path, is_ancestor: bool) -> bool:
    status = path.stat()
    if status.st_uid not in (0, os.geteuid()):
        return True
    # In a sticky folder such as /tmp, others can add entries but cannot replace ours.
    if is_ancestor and status.st_mode & stat.S_ISVTX:
        return False
    return bool(status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and _has_other_members(status.st_gid)))


def _open_part(folder: Path) -> Path | None:
    """The part of this cache that another user could have written, if any."""
    # Python itself runs the bytecode that it finds beside the sources. Windows has no such permission bits.
    if folder.resolve().is_relative_to(_PACKAGE) or sys.platform == "win32":
        return None
    ancestors = {*folder.absolute().parents, *folder.resolve().parents}
    parts = [*ancestors, folder, *folder.glob("*.nb[ic]")]
    return next((part for part in parts if _is_open_to_others(part, part in ancestors)), None)


@cache
def _warn(cause: str) -> None:
    advice = "Set NUMBA_CACHE_DIR to a folder that only you can write to"
    warnings.warn(f"Steadytap compiles its kernels at each start, since {cause}. {advice}.", stacklevel=1)


def enable_cache(dispatcher: Any) -> None:
    try:
        dispatcher.enable_caching()
    except RuntimeError:
        _warn("it has no folder to keep them in")
        return
    if part := _open_part(Path(dispatcher.stats.cache_path)):
        dispatcher._cache = NullCache()
        _warn(f"another user can write to {part}")
