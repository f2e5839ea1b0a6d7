"""Snapshots, models and stores of a release open, whole, in every later one."""

import json
import subprocess
import sys

import numpy as np
import pytest

from steadytap import Filter, Model
from tests.durability import store_fixture
from tests.released.cases import CASES, RECEIVERS, STORED, error_db, system
from tests.released.saved import assert_goes_on, read, saved
from tests.service.servers import Server
from tests.signals import assert_same_bits, from_learnt, through_json

COUNTS = ("rejected", "invalid", "gaps", "lost", "blanked", "locked", "phase_ambiguity_degrees")
FIGURES = (
    "input_scale",
    "kernel_width",
    "nmse_db",
    "robust_nmse_db",
    "mer_db",
    "carrier_offset_hz",
    "clock_offset_ppm",
)


def complexes(pairs):
    return np.array(pairs) @ [1, 1j]


def assert_settings_kept(config, old):
    for name, value in old.items():
        if isinstance(value, dict):
            assert_settings_kept(config[name], value)
        else:
            assert config[name] == value


@pytest.mark.parametrize("name", CASES)
def test_a_snapshot_opens_whole(name):
    snapshot, said = saved(name)["snapshot"], saved(name)["said"]
    restored = Filter.restore(snapshot)
    assert snapshot == saved(name)["snapshot"]
    assert_settings_kept(restored.config.model_dump(mode="json"), snapshot["config"])
    assert (restored.samples, restored.outputs) == (said["samples"], said["outputs"])
    assert restored.status.split(":")[0] == said["status"].split(":")[0]
    np.testing.assert_allclose(restored.weights, complexes(said["weights"]), rtol=1e-6)
    np.testing.assert_allclose(restored.impulse_response, complexes(said["impulse_response"]), rtol=1e-6)
    for field in said["metrics"].keys() & {*COUNTS, *FIGURES}:
        figure = said["metrics"][field]
        assert restored.metrics[field] == (pytest.approx(figure, rel=1e-4, abs=1e-9) if figure else figure), field


@pytest.mark.parametrize("name", CASES)
def test_a_snapshot_goes_on_as_its_release_did(name):
    restored = Filter.restore(saved(name)["snapshot"])
    saved_again = through_json(restored)
    output = restored.process(*CASES[name].rest)
    assert_goes_on(name, output, restored.status)
    assert_same_bits(saved_again.process(*CASES[name].rest), output)


@pytest.mark.parametrize("name", CASES)
def test_todays_learnt_layer_goes_on_as_well(name):
    case = CASES[name]
    original = case.run_to_cut(Filter)
    restored = from_learnt(original)
    expected, output = original.process(*case.rest), restored.process(*case.rest)
    assert (len(output), restored.status) == (len(expected), original.status)
    stretches = [slice(-1000, None)] if name in RECEIVERS else [slice(500), slice(500, None)]
    for stretch in stretches:
        assert error_db(output, stretch) < error_db(expected, stretch) + 0.5
    if name in RECEIVERS and not {"lock", "gap"} & {event.type for event in expected.events}:
        assert np.abs(output.prediction - expected.prediction).max() < 0.1


def test_migrations_load_no_kernel():
    program = "import sys, steadytap.state.migrations; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_model_predicts_as_it_did_and_starts_a_filter():
    stored = json.loads(read("model.json"))
    model = Model.from_dict(stored["model"])
    x, d = (signal[1000:] for signal in system(delay=5, dc=0.2, cubic=0.03))
    np.testing.assert_allclose(model.predict(x[:200]), complexes(stored["prediction"]), atol=1e-4)
    assert error_db(model.filter().process(x, d), slice(20, 500)) < -28


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("released"))
    store_fixture.install(server.data_dir)
    with server, server.client() as client:
        assert {entry["id"] for entry in client.sessions()} == set(STORED)
        yield client


@pytest.mark.parametrize("name", STORED)
def test_a_stored_session_streams_on_and_so_do_its_named_snapshots(old, name):
    def stream_the_rest():
        session, said = old.session(name), saved(name)["said"]
        assert (session["name"], session["samples"]) == (f"the {name} case", said["samples"])
        np.testing.assert_allclose(complexes(session["impulse_response"]), complexes(said["impulse_response"]), 1e-6)
        with old.stream(name) as stream:
            output = stream.process(*CASES[name].rest)
        assert_goes_on(name, output, old.session(name)["status"])

    stream_the_rest()
    assert old.restore(name, "early")["samples"] == 1000
    old.restore(name, "kept")
    stream_the_rest()
