"""Saves a release's states, with what that release said about them and how it went on from them.

It is written for release 0.1.0, and was run with that release's code first on the path:

    git worktree add ../release 4d4b3c9
    PYTHONPATH=../release/filters:../release/service:../release/clients python -m tests.released.make

It refuses to replace a release's folder: those files stand for what users have stored.
"""

import json
import lzma
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
from steadytap_client.local import local_server

import steadytap
from steadytap_client import Client
from tests.released.cases import CASES, FILTERS, STORED, alignment, error_db, link, system


def pairs(values):
    return np.stack([values.real, values.imag], axis=-1).tolist()


def describe(name, case):
    adaptive = case.run_to_cut(steadytap.Filter)
    said = {field: getattr(adaptive, field) for field in ("samples", "outputs", "status", "metrics")}
    said |= {"weights": pairs(adaptive.weights), "impulse_response": pairs(adaptive.impulse_response)}
    saved = {"snapshot": adaptive.snapshot(), "said": said}
    output = adaptive.process(*case.rest)
    then = {"events": [[event.type, event.output_index] for event in output.events], "status": adaptive.status}
    if name in FILTERS:
        then |= {"first_db": error_db(output, slice(500)), "later_db": error_db(output, slice(500, None))}
    else:
        then |= {"first_db": error_db(output, slice(500)), "later_db": error_db(output, slice(-1000, None))}
        then["alignment"] = alignment(output.prediction, link(**case.signal)[1])
    return saved | {"then": then}


def describe_model():
    x, d = (signal[1000:] for signal in system(delay=5, dc=0.2, cubic=0.03))
    model = steadytap.identify(x, d, features="polynomial", order=2, taps=4).model
    return {"model": model.to_dict(), "prediction": pairs(model.predict(x[:200]))}


def dump_store():
    with tempfile.TemporaryDirectory() as folder:
        with local_server(data_dir=folder) as server, Client(server.url) as client:
            for name in STORED:
                case = CASES[name]
                client.create_session(id=name, name=f"the {name} case", **case.settings)
                for part, kept in ((slice(1000), "early"), (slice(1000, case.cut), "kept")):
                    with client.stream(name) as stream:
                        stream.process(*(signal[part] for signal in case.signals))
                    client.save_snapshot(name, kept)
        with closing(sqlite3.connect(Path(folder) / "sessions.sqlite")) as database:
            return "\n".join(database.iterdump()) + "\n"


if __name__ == "__main__":
    texts = {
        "snapshots.json": json.dumps({name: describe(name, case) for name, case in CASES.items()}),
        "model.json": json.dumps(describe_model()),
        "store.sql": dump_store(),
    }
    target = Path(__file__).with_name(steadytap.__version__)
    target.mkdir()
    for name, text in texts.items():
        (target / f"{name}.xz").write_bytes(lzma.compress(text.encode()))
