"""A data folder with the store that release 0.1.0 left."""

import sqlite3
from contextlib import closing
from pathlib import Path

from tests.released.saved import read


def connect(folder):
    return closing(sqlite3.connect(Path(folder) / "sessions.sqlite", isolation_level=None))


def install(folder):
    folder.mkdir()
    with connect(folder) as database:
        database.executescript(read("store.sql"))
