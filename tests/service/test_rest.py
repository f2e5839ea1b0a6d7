import numpy as np
import pytest

from steadytap import Filter, Model, simulation
from tests.service.plain import PlainStream, refused
from tests.service.servers import metric
from tests.service.signals import RECEIVER, assert_same, pair

LONGEST_TRAINING = {"receiver": {"training": [1, -1] * 8192}}
SESSION_ROUTES = [
    ("GET", "", None),
    ("PATCH", "", {"frozen": True}),
    ("DELETE", "", None),
    ("POST", "/reset", None),
    ("GET", "/snapshot", None),
    ("PUT", "/snapshot", {}),
    ("GET", "/snapshots", None),
    ("POST", "/snapshots", {"name": "a"}),
    ("GET", "/snapshots/a", None),
    ("DELETE", "/snapshots/a", None),
    ("POST", "/snapshots/a/restore", None),
]


@pytest.fixture
def trained(client, session_id):
    """The library's twin of the session, once both have learnt."""
    twin = Filter()
    with client.stream(session_id) as stream:
        assert_same(stream.process(*pair()), twin.process(*pair()))
    return twin


def test_a_session_needs_no_settings(http):
    answer = http.post("/v1/sessions")
    assert answer.status_code == 201
    assert answer.json()["config"] == Filter().config.model_dump(mode="json")
    assert (answer.json()["status"], answer.json()["samples"], answer.json()["epoch"]) == ("idle", 0, 0)


def test_an_id_can_be_chosen_once(client):
    assert client.create_session(id="chosen-1", name="Zürich", algorithm="rgklms")["id"] == "chosen-1"
    with refused(409, "already exists"):
        client.create_session(id="chosen-1")
    read = client.session("chosen-1")
    assert (read["name"], read["config"]["features"]) == ("Zürich", "reduced_gaussian")


def test_the_list_is_newest_first_and_paged(client, http):
    ids = [client.create_session(**settings)["id"] for settings in ({}, RECEIVER, {})]
    assert [entry["id"] for entry in client.sessions()[:3]] == ids[::-1]
    (entry,) = http.get("/v1/sessions?limit=1&offset=1").json()
    assert (entry["id"], entry["receiver"]) == (ids[1], True)


def test_a_session_reports_what_it_has_learnt(client, session_id, trained):
    read = client.session(session_id)
    assert (read["samples"], read["status"], read["metrics"]) == (4000, "adapting", trained.metrics)
    assert [complex(*tap) for tap in read["impulse_response"]] == trained.impulse_response.tolist()


@pytest.mark.parametrize("changes", [{"frozen": True}, {"step_size": 0.3, "kernel_width": 2.0}, {"step_size": None}])
def test_retuning_takes_effect_between_messages(client, session_id, changes):
    twin = Filter()
    with client.stream(session_id) as stream:
        assert_same(stream.process(*pair()), twin.process(*pair()))
        assert client.retune(session_id, **changes)["config"].items() >= changes.items()
        twin.retune(**changes)
        assert_same(stream.process(*pair(seed=1)), twin.process(*pair(seed=1)))


def test_renaming_changes_nothing_else(client, session_id, trained):
    assert client.retune(session_id, name="north")["name"] == "north"
    assert client.retune(session_id)["name"] == client.sessions()[0]["name"] == "north"
    assert client.snapshot(session_id) == trained.snapshot()


def test_reset_starts_afresh_and_tells_the_writer(server, client, session_id, trained):
    with PlainStream(server.url, session_id) as stream:
        assert client.reset(session_id)["epoch"] == 1
        assert stream.receive(["restart"]) == {"type": "restart", "epoch": 1, "samples": 0}
    assert client.snapshot(session_id) == Filter().snapshot()


def test_delete_closes_the_stream(server, client, session_id):
    with PlainStream(server.url, session_id) as stream:
        client.delete(session_id)
        assert (stream.receive()["status"], stream.close_code()) == (404, 1008)
    assert session_id not in [entry["id"] for entry in client.sessions()]


def test_a_snapshot_continues_in_a_new_session_and_over_an_old_one(client, session_id, trained):
    snapshot, expected = client.snapshot(session_id), trained.process(*pair(seed=1))
    other = client.create_session(**RECEIVER)["id"]
    assert client.restore(other, snapshot)["epoch"] == 1
    for copy in (other, client.create_session(snapshot=snapshot)["id"]):
        with client.stream(copy) as stream:
            assert_same(stream.process(*pair(seed=1)), expected)


@pytest.mark.parametrize(
    "settings", [{"delay": 1 << 20}, {"delay": -(1 << 20)}, {"algorithm": "rls", "taps": 512}, LONGEST_TRAINING]
)
def test_the_largest_snapshots_fit_through_the_default_limit(client, settings):
    session_id = client.create_session(**settings)["id"]
    assert client.restore(session_id, client.snapshot(session_id))["epoch"] == 1
    client.delete(session_id)


def test_an_open_stream_keeps_its_record_layout(client, session_id):
    with client.stream(session_id), refused(409, "close it first"):
        client.restore(session_id, Filter(**RECEIVER).snapshot())


def test_named_snapshots(client, http, session_id, trained):
    name = "after 50% training, v1.0?"
    assert client.save_snapshot(session_id, name)["samples"] == 4000
    with refused(409, "already has"):
        client.save_snapshot(session_id, name)
    client.reset(session_id)
    client.save_snapshot(session_id, "empty")
    assert [(entry["name"], entry["samples"]) for entry in client.snapshots(session_id)] == [(name, 4000), ("empty", 0)]
    assert http.get(f"/v1/sessions/{session_id}/snapshots/empty").json() == Filter().snapshot()
    assert client.restore(session_id, name)["epoch"] == 2
    assert client.snapshot(session_id) == trained.snapshot()
    client.delete_snapshot(session_id, name)
    for call in (client.restore, client.delete_snapshot):
        with refused(404, "no snapshot"):
            call(session_id, name)


def test_named_snapshots_go_with_their_session(client, session_id):
    client.save_snapshot(session_id, "old")
    client.delete(session_id)
    client.create_session(id=session_id)
    assert client.snapshots(session_id) == []


def test_a_snapshot_name_of_dots_does_not_reach_the_session(client, session_id):
    with refused(422, "name"):
        client.delete_snapshot(session_id, "..")
    assert client.session(session_id)["id"] == session_id


def test_an_identified_model_seeds_a_session(client):
    system = simulation.system(4000)
    model = client.identify(system.x, system.d, taps=8)["model"]
    with client.stream(client.create_session(model=model, frozen=True)["id"]) as stream:
        output = stream.process(system.x, system.d)
    assert_same(output, Model.from_dict(model).filter(frozen=True).process(system.x, system.d))
    assert 10 * np.log10(np.mean(abs(output.error) ** 2) / np.mean(abs(system.d) ** 2)) < -28
    assert client.create_session(model=model, update="recursive")["config"]["update"] == "recursive"
    with refused(422, "taps cannot be given together with a model"):
        client.create_session(model=model, taps=3)


@pytest.mark.parametrize(
    ("settings", "field", "text"),
    [
        ({"taps": 0}, ["taps"], "from 1 to 16384, not 0"),
        ({"taps": True}, ["taps"], "from 1 to 16384"),
        ({"tapz": 3}, ["tapz"], "not a known field"),
        ({"algorithm": "lms"}, ["algorithm"], "'mccc-cvkw'"),
        ({"receiver": {"rolloff": 2}}, ["receiver", "rolloff"], "from 0.05 to 1, not 2"),
        ({"step_size": 2}, [], "above 0 and below 2, not 2"),
        ({"id": "a/b"}, ["id"], "1 to 64 letters"),
        ({"name": "a\0"}, ["name"], "control character"),
    ],
)
def test_a_wrong_setting_is_named_with_its_range(client, http, settings, field, text):
    before = len(client.sessions())
    answer = http.post("/v1/sessions", json=settings)
    (error,) = answer.json()["errors"]
    assert (answer.status_code, error["loc"]) == (422, field)
    assert text in error["msg"]
    assert len(client.sessions()) == before


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b"[]",
        b"\xff\xfe\x00",
        b'{"step_size": NaN}',
        b'{"step_size": 1e999}',
        b'{"step_size": 2.5, "name": "new"}',
        b'{"forgetting_factor": 0.9}',
        b'{"name": "\\ud800"}',
        b'{"\\ud800": 1}',
        b'{"snapshot": {"format": "\\ud800"}}',
        b'{"model": {"config": 1}}',
        pytest.param(b'{"step_size": 1%s}' % (b"0" * 5000), id="long number"),
        pytest.param(b"[" * 100_000, id="deep"),
    ],
)
def test_a_broken_body_changes_nothing(client, http, session_id, body):
    before, path = client.session(session_id), f"/v1/sessions/{session_id}"
    for method, target in (("POST", "/v1/sessions"), ("PATCH", path), ("PUT", f"{path}/snapshot")):
        for kind in ("application/json", "text/plain"):
            answer = http.request(method, target, content=body, headers={"Content-Type": kind})
            assert answer.status_code in (400, 422)
            assert answer.json()["detail"]
    assert client.session(session_id) == before


@pytest.mark.parametrize(("method", "path", "body"), SESSION_ROUTES)
def test_an_unknown_session_is_404(http, method, path, body):
    for name in ("nobody", "%00", "x" * 500):
        answer = http.request(method, f"/v1/sessions/{name}{path}", json=body)
        assert answer.status_code == 404
        assert "there is no session" in answer.json()["detail"]


def test_probes_and_documents(http):
    assert http.get("/healthz").json()["status"] == "alive"
    assert http.get("/readyz").json() == {"status": "ready"}
    assert all(http.get(path).headers["content-type"].startswith("text/html") for path in ("/", "/docs"))
    assert http.get("/openapi.json").json()["components"]["schemas"]["NewSession"]["examples"]


def test_metrics_count_what_happened(server, client, session_id):
    names = ["samples_total", "lost_samples_total", "message_seconds_count", 'refusals_total{status="404"}']
    before = [metric(server.url, f"steadytap_{name}") for name in names]
    with client.stream(session_id, message_samples=1000) as stream:
        stream.gap(7)
        stream.process(*pair())
        assert metric(server.url, "steadytap_connections") >= 1
    with refused(404):
        client.session("nobody")
    assert np.subtract([metric(server.url, f"steadytap_{name}") for name in names], before).tolist() == [4000, 7, 4, 1]
