"""What release 0.1.0 saved (see `make.py`), and what it takes to go on from there as well as it did."""

import json
import lzma
from functools import cache
from pathlib import Path

import numpy as np

from tests.released.cases import CASES, FILTERS, alignment, error_db, link


@cache
def read(name):
    return lzma.decompress((Path(__file__).with_name("0.1.0") / f"{name}.xz").read_bytes()).decode()


@cache
def _texts():
    return {name: json.dumps(saved) for name, saved in json.loads(read("snapshots.json")).items()}


def saved(name):
    """A case's `snapshot`, what the release `said` about it, and how it `then` went on."""
    return json.loads(_texts()[name])


def assert_goes_on(name, output, status):
    """`output` is for the rest of the case's signals. It may be better than the release's, but not worse."""
    case, said, then = CASES[name], saved(name)["said"], saved(name)["then"]
    events = [event.type for event in output.events]
    assert status.split(":")[0] == then["status"].split(":")[0]
    assert np.isfinite(output.prediction).all()
    if name in FILTERS:
        assert len(output) == len(case.rest[0])
        assert events == [kind for kind, _ in then["events"]]
        assert error_db(output, slice(500)) < then["first_db"] + 0.5
        assert error_db(output, slice(500, None)) < then["later_db"] + 0.5
        return
    assert error_db(output, slice(-1000, None)) < then["later_db"] + 0.5
    assert sorted(events) == sorted(kind for kind, _ in then["events"])
    sent = link(**case.signal)[1]
    first, turn = alignment(output.prediction, sent)
    if said["status"] == "locked" and case.last != "gap":
        # On the same phase, and from the very next symbol: none is lost or repeated.
        assert [first, turn] == then["alignment"]
        expected = sent[first : first + len(output)] * np.exp(0.25j * np.pi * turn)
        assert np.abs(output.prediction - expected).max() < 0.3
        assert error_db(output, slice(500)) < then["first_db"] + 0.5
    elif "training" in case.settings["receiver"]:
        assert [first, turn] == then["alignment"]
        assert [[event.type, event.output_index] for event in output.events] == then["events"]
