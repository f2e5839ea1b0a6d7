"""A little of the disk, set aside so that deleting works when it is full: SQLite needs room to log even that."""

import os
from contextlib import suppress
from pathlib import Path

_BYTES, _STEP_BYTES = 1 << 20, 32 << 10


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path = path

    def fill(self) -> None:
        """As far as there is room. The bytes are random, since some file systems store zeros in no space."""
        with suppress(OSError), self._path.open("ab") as file:
            file.write(os.urandom(max(_BYTES - file.tell(), 0)))

    def give_some(self) -> bool:
        """Returns false if nothing is left."""
        try:
            size = self._path.stat().st_size
            os.truncate(self._path, max(size - _STEP_BYTES, 0))
        except OSError:
            return False
        return size > 0
