"""A version 1 store, as SQL text. To write it anew: `python -m tests.durability.store_fixture`.

Once a release has shipped, a change that needs this is a change of `STORE_VERSION` or of the snapshot's version.
"""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from steadytap_cli.local import local_server
from steadytap_client import Client
from tests.service.signals import RECEIVER, pair, radio

DUMP = Path(__file__).with_name("store_v1.sql")
RESPONSE = [1 + 1j, 0.5 - 2j]


def connect(folder):
    return closing(sqlite3.connect(Path(folder) / "sessions.sqlite", isolation_level=None))


def install(folder):
    folder.mkdir()
    with connect(folder) as database:
        database.executescript(DUMP.read_text())


def regenerate():
    x = pair()[0]
    with tempfile.TemporaryDirectory() as folder:
        with local_server(data_dir=folder) as server, Client(server.url) as client:
            with client.stream(client.create_session(id="filter", name="two taps", taps=2)["id"]) as stream:
                stream.process(x, np.convolve(x, RESPONSE)[: len(x)])
            client.save_snapshot("filter", "trained")
            client.create_session(id="receiver", **RECEIVER)
            with client.stream("receiver") as stream:
                stream.process(radio()[:20_000])
        with connect(folder) as database:
            database.execute("UPDATE sessions SET fallback = NULL WHERE id = 'receiver'")
            DUMP.write_text("\n".join(database.iterdump()) + "\n")


if __name__ == "__main__":
    regenerate()
