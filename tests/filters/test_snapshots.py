import copy
import json
from base64 import b64decode, b64encode
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadytap import Filter, Output, SnapshotError, simulation
from tests.signals import assert_same_bits, in_pieces, system, through_json

SENT = simulation.random_symbols(np.random.default_rng(0), 1500, "qpsk")
RECEIVER = {"sample_rate": 4, "symbol_rate": 1}
KINDS = {
    "default": {},
    "recursive": {"algorithm": "rgklms-cvkw", "update": "recursive", "taps": 5, "order": 2, "delay": -2},
    "gradient": {"algorithm": "clms", "step_size": 0.01, "delay": 5},
    "polynomial": {"algorithm": "amccc", "features": "polynomial", "order": 8, "taps": 2, "cross_degree": 5},
    "receiver": {"receiver": RECEIVER},
    "trained": {"receiver": RECEIVER | {"training": SENT[300:363], "decision_feedback": True}},
    "symbol-spaced": {"algorithm": "rls", "taps": 5, "receiver": {"constellation": "8psk"}},
}
FIXTURES = Path(__file__).parent / "snapshots-v1.json"


@cache
def signals_for(kind):
    if "receiver" not in KINDS[kind]:
        return system(6000)
    return (np.resize(simulation.link(SENT, samples_per_symbol=1 if kind == "symbol-spaced" else 4), 6000),)


def halfway(kind):
    adaptive = Filter(**KINDS[kind])
    adaptive.process(*(signal[:3001] for signal in signals_for(kind)))
    return adaptive


def the_rest(adaptive, kind):
    return adaptive.process(*(signal[3001:] for signal in signals_for(kind)))


@pytest.mark.parametrize("kind", ["default", "recursive", "trained"])
def test_snapshots_of_format_version_1_open_whole(kind):
    saved = json.loads(FIXTURES.read_text())[kind]
    restored = Filter.restore(saved)
    assert restored.snapshot() == saved
    assert restored.samples == 3001
    # Bits may differ on another processor, but it must go on from what it had learnt.
    assert np.mean(np.abs(the_rest(restored, kind).error[10:100]) ** 2) < 0.02


def test_a_copy_is_independent():
    original = halfway("receiver")
    assert_same_bits(the_rest(copy.deepcopy(original), "receiver"), the_rest(original, "receiver"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "newer release"),
        ({"format": "other"}, "not a snapshot"),
        ({"config": {"taps": 17}}, "weights must be 136 bytes"),
        ({"config": {"taps": -1}}, "taps: must be"),
        ({"state": {}}, "lacks"),
    ],
)
def test_a_wrong_snapshot_is_named(change, message):
    with pytest.raises(SnapshotError, match=message):
        Filter.restore(Filter().snapshot() | change)


MAGNITUDES = st.sampled_from([0, 1e-30, 1e-15, 1e-7, 1, 1e7, 1e14, 1e15, 1e38, np.nan, np.inf])
STRETCHES = st.lists(st.tuples(st.sampled_from([1, 30, 300, 1100]), MAGNITUDES, MAGNITUDES), min_size=1, max_size=5)


@settings(max_examples=300)
@given(st.sampled_from(list(KINDS)), STRETCHES, st.lists(st.integers(0, 700), max_size=4))
def test_no_input_spoils_the_state(kind, stretches, sizes):
    with np.errstate(invalid="ignore"):
        signals = [
            np.concatenate([signal[:count] * scales[index] for count, *scales in stretches])
            for index, signal in enumerate(signals_for(kind))
        ]
    adaptive = halfway(kind)
    output = adaptive.process(*signals)
    assert np.isfinite(output.prediction).all()
    assert not np.isnan(output.kernel_width).any()
    json.dumps(adaptive.metrics, allow_nan=False)
    assert_same_bits(in_pieces(halfway(kind), signals, sizes), output)
    assert_same_bits(the_rest(through_json(adaptive), kind), the_rest(adaptive, kind))
    through_json(adaptive)


@cache
def snapshot_text(kind):
    return json.dumps(halfway(kind).snapshot())


NUMBERS = st.one_of(
    st.sampled_from(
        [None, True, False, 0, 1, -1, 2, 31, 32, 2**31, 2**60, 1e-300, 1e-30, 0.5, 1e9, 1e30, 3e38, 1e308, -1e30]
    ),
    st.integers(-2000, 20_000),
    st.floats(-1e5, 1e5),
)


@settings(max_examples=1500)
@given(st.sampled_from(list(KINDS)), st.data())
def test_a_mutated_snapshot_is_refused_or_runs(kind, data):
    snapshot = json.loads(snapshot_text(kind))
    for _ in range(data.draw(st.integers(1, 3))):
        name = data.draw(st.sampled_from([name for name, part in snapshot["state"].items() if part]))
        part = snapshot["state"][name]
        if isinstance(part, dict):
            part[data.draw(st.sampled_from(list(part)))] = data.draw(NUMBERS)
        else:
            snapshot["state"][name] = b64encode(bytes([data.draw(st.integers(0, 255))]) * len(b64decode(part))).decode()
    try:
        restored = Filter.restore(snapshot)
    except SnapshotError as refusal:
        assert "snapshot state" in str(refusal)
        return
    outputs = [the_rest(restored, kind), restored.flush()]
    restored.gap(5)
    assert 0 < len(Output.concatenate([*outputs, the_rest(restored, kind)])) < 10_000
    json.dumps([restored.metrics, restored.snapshot()], allow_nan=False)
