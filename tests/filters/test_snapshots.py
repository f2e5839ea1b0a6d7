import copy
import json
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadytap import Filter, SnapshotError, simulation
from steadytap.state import working
from tests.signals import assert_same_bits, from_learnt, in_pieces, system, through_json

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


def test_a_copy_is_independent():
    original = halfway("receiver")
    assert_same_bits(the_rest(copy.deepcopy(original), "receiver"), the_rest(original, "receiver"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "newer release"),
        ({"format": "other"}, "not a snapshot"),
        ({"config": {"taps": 17}}, "weights must be 17 taps of 1 channels"),
        ({"config": {"taps": -1}}, "taps: must be"),
        ({"state": {}}, "lacks"),
        ({"state": {}, "version": 1}, "lacks filter.outputs"),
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
    assert np.isfinite(the_rest(from_learnt(adaptive), kind).prediction).all()


def test_weights_that_have_overflowed_are_saved_and_restored():
    x, d = system(3000)
    adaptive = Filter(taps=4)
    adaptive.process(x[:1000], d[:1000])
    for name, part in adaptive._engine.parts().items():
        if name.endswith("weights"):
            part[:] = np.nan
    upgraded, restored = from_learnt(adaptive), through_json(adaptive)
    assert_same_bits(restored.process(x[1000:], d[1000:]), adaptive.process(x[1000:], d[1000:]))
    assert np.abs(upgraded.process(x[1000:], d[1000:]).error[-100:]).mean() < 0.05


@pytest.mark.parametrize("kind", KINDS)
def test_working_memory_survives_the_json_of_other_languages(kind):
    def number(text):
        return int(float(text)) if float(text).is_integer() and abs(float(text)) < 1e21 else float(text)

    original = halfway(kind)
    rewritten = json.loads(json.dumps(original.snapshot(), sort_keys=True), parse_float=number)
    assert_same_bits(the_rest(Filter.restore(rewritten), kind), the_rest(original, kind))


@pytest.mark.parametrize("kind", ["default", "receiver"])
def test_working_memory_of_other_code_is_dropped(kind, monkeypatch):
    original = halfway(kind)
    snapshot = original.snapshot()
    monkeypatch.setattr(working, "CODE", "a later release")
    output = the_rest(Filter.restore(snapshot), kind)
    assert_same_bits(output, the_rest(from_learnt(original), kind))
    assert output.records.tobytes() != the_rest(original, kind).records.tobytes()


def test_an_edit_is_not_overridden_by_working_memory():
    snapshot = halfway("default").snapshot()
    snapshot["state"]["learnt"]["filter"]["weights"][5] = [[2, -1]]
    assert Filter.restore(snapshot).weights[5, 0] == 2 - 1j

    snapshot = halfway("gradient").snapshot()
    snapshot["config"]["frozen"] = True
    restored = Filter.restore(snapshot)
    weights = restored.weights
    the_rest(restored, "gradient")
    assert np.array_equal(restored.weights, weights)
