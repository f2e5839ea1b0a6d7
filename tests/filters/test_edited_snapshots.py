"""Whatever is edited in a snapshot, it is refused with the cause, or it gives a sound filter."""

import json
from base64 import b64decode, b64encode
from functools import cache, reduce
from operator import getitem

import httpx
import numpy as np
import pytest

from steadytap import Filter, Output, SnapshotError
from steadytap.state import working
from tests.released.cases import CASES
from tests.released.saved import saved
from tests.signals import from_learnt, through_json

KINDS = ("default", "given-step", "cross-terms", "advanced", "feedback", "in-training", "searching", "symbol-spaced")
ABSENT = object()
WRONG_TYPES = [ABSENT, None, True, False, "", "locked", "diverged", "\ud800", [], [[]], {}, [[[1, "2"]]], 10**400]
NUMBERS = [0, 1, -1, 2, 33, 1000, -1000, 2**31, 2**60, 2**64, 0.5, 1.01, 1e-300, 1e-30, 1e-15, 1e9, 1e15, 1e18]
NUMBERS += [1e30, 1e38, 1e308, -1e16, -1e30, np.inf, np.nan]
FILLINGS = [0, 1e-40, 1, -1e6, 9e14, 9e17, 3e38, np.inf, np.nan]


@cache
def text_of(kind, version):
    return json.dumps(saved(kind)["snapshot"] if version == "released" else CASES[kind].run_to_cut(Filter).snapshot())


def paths_in(value, path=()):
    for name, member in value.items():
        yield (*path, name)
        if isinstance(member, dict):
            yield from paths_in(member, (*path, name))


def edits_of(value, rng):
    """Other values for a field. Most have its type, since those get furthest."""
    edits = [WRONG_TYPES[index] for index in rng.integers(len(WRONG_TYPES), size=len(WRONG_TYPES))]
    if isinstance(value, list):
        return edits + [np.full(np.shape(value), filling).tolist() for filling in FILLINGS] + [value[1:]]
    if isinstance(value, str) and len(value) > 20:
        data = b64decode(value)
        filled = [np.full(len(data) // 4, filling, "<f4").tobytes() for filling in FILLINGS]
        return edits + [b64encode(new).decode() for new in (*filled, rng.bytes(len(data)), data[8:], data * 2)]
    if isinstance(value, bool):
        return [*edits, *[not value] * len(edits)]
    return edits + NUMBERS + ([value + 1, value * 2, -value] if isinstance(value, int | float) else [])


def edited(text, path, value):
    snapshot = json.loads(text)
    parent = reduce(getitem, path[:-1], snapshot)
    if value is ABSENT:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return snapshot


def each_field_edited(kind, version, each):
    text, rng = text_of(kind, version), np.random.default_rng(0)
    whole = json.loads(text)
    for path in paths_in(whole):
        edits = edits_of(reduce(getitem, path, whole), rng)
        for index in rng.permutation(len(edits))[:each]:
            yield f"{'.'.join(path)} = {ascii(edits[index])[:60]}", edited(text, path, edits[index])


def is_refused_or_sound(snapshot, kind):
    """Returns whether it was restored."""
    try:
        restored = Filter.restore(snapshot)
    except SnapshotError as refusal:
        assert "snapshot" in str(refusal) and len(str(refusal).encode()) < 1000
        return False
    json.dumps(restored.metrics, allow_nan=False)
    assert np.isfinite(restored.impulse_response).all()
    signals = [signal[:1200] for signal in CASES[kind].rest][: 1 if restored.config.receiver else 2]
    outputs = [restored.flush(), restored.process(*signals), restored.flush()]
    through_json(restored)
    restored.gap(5)
    output = Output.concatenate([*outputs, restored.process(*signals)])
    assert len(output) < 6000
    assert np.isfinite(output.prediction).all() and (output.kernel_width > 0).all()
    assert not restored.config.receiver or np.isfinite(output.error).all()
    json.dumps([restored.metrics, [event.details for event in output.events]], allow_nan=False)
    from_learnt(restored)
    return True


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("each", [2, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("version", ["released", "today"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_field(kind, version, each):
    outcomes = set()
    for edit, snapshot in each_field_edited(kind, version, each):
        try:
            outcomes.add(is_refused_or_sound(snapshot, kind))
        except Exception as error:
            error.add_note(edit)
            raise
    assert outcomes == {True, False}


@pytest.mark.parametrize("kind", KINDS)
def test_working_memory_with_a_matching_checksum_cannot_crash_the_kernels(kind):
    rng = np.random.default_rng(0)
    for name in json.loads(text_of(kind, "today"))["state"]["working"]["parts"]:
        for word in (np.int64(-1), np.int64(2**40), np.int64(300), np.float64(1e8), np.float64(np.nan)):
            snapshot = json.loads(text_of(kind, "today"))
            learnt, memory = snapshot["state"]["learnt"], snapshot["state"]["working"]
            data = bytearray(b64decode(memory["parts"][name]))
            at = 8 * rng.integers(max(len(data) // 8, 1))
            data[at : at + 8] = word.tobytes()
            memory["parts"][name] = b64encode(data).decode()
            memory["checksum"] = working.checksum((snapshot["config"], learnt), memory["parts"])
            assert is_refused_or_sound(snapshot, kind)


@pytest.mark.parametrize("version", ["released", "today"])
def test_the_server_never_answers_with_500(server, client, version):
    with httpx.Client(base_url=f"{server.url}/v1/sessions", headers={"content-type": "application/json"}) as http:
        session = client.create_session()["id"]
        for edit, snapshot in each_field_edited("symbol-spaced", version, 1):
            assert http.put(f"/{session}/snapshot", content=json.dumps(snapshot)).status_code in (200, 400, 422), edit
        assert http.get(f"/{session}/snapshot").is_success
        client.delete(session)
