import httpx
import pytest

from steadytap import Filter
from steadytap_service.storage.checkpoint import Checkpoint, seal, unseal
from tests.durability import store_fixture
from tests.durability.system_services import fill_disk, small_disk_launcher
from tests.service.plain import PlainStream, refused
from tests.service.servers import Server, wait_until
from tests.service.signals import assert_same, pair, records

GOOD = Checkpoint.of(Filter()).data
NEWER_SNAPSHOT = Filter().snapshot() | {"version": 99}
DAMAGE = {
    "flipped": (GOOD[:-9] + b"!" + GOOD[-8:], "corrupt"),
    "cut": (GOOD[:100], "corrupt"),
    "empty": (b"00000000", "corrupt"),
    "text": ("not bytes", "corrupt"),
    "foreign": (seal({"layout": 2}), "another release"),
    "newer": (seal(unseal(GOOD) | {"snapshot": NEWER_SNAPSHOT}), "upgrade Steadytap"),
}


@pytest.fixture(scope="module")
def old_server(tmp_path_factory):
    """On the version 1 store, to which rows that are damaged in each way have been added."""
    server = Server(tmp_path_factory.mktemp("old"))
    store_fixture.install(server.data_dir)
    rows = [(name, b"{}", data, None) for name, (data, _) in DAMAGE.items()] + [("sound", b"{}", GOOD, None)]
    rows += [("summary", b'{"saved": 0, "samples": "many"}', GOOD, None), ("fallback", "\0", GOOD, b"junk")]
    with store_fixture.connect(server.data_dir) as database:
        columns = "id, summary, latest, fallback, created, fence, name"
        database.executemany(f"INSERT INTO sessions ({columns}) VALUES (?, ?, ?, ?, 0, 0, '')", rows)
        database.execute("INSERT INTO snapshots VALUES ('summary', 'broken', 0, 0, x'00')")
    with server:
        yield server


@pytest.fixture
def old(old_server):
    with old_server.client() as client:
        yield client


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_row_says_so_and_can_be_replaced(old, name):
    for call in (old.session, old.stream, old.reset, old.snapshot):
        with refused(409, DAMAGE[name][1]):
            call(name)
    assert {entry["id"]: entry["status"] for entry in old.sessions()}[name] == "damaged"
    assert old.session("sound")["status"] == "idle"
    if name == "cut":
        old.delete(name)
    else:
        assert old.restore(name, Filter(taps=3).snapshot())["status"] == "idle"


def test_damage_beside_the_state_costs_only_that_part(old):
    assert {"summary", "fallback", "default"} <= {entry["id"] for entry in old.sessions()}
    with refused(422, "corrupt"):
        old.restore("summary", "broken")
    old.delete_snapshot("summary", "broken")
    for name in ("summary", "fallback"):
        with old.stream(name) as stream:
            assert_same(stream.process(*pair()), Filter().process(*pair()))


def test_a_snapshot_from_a_newer_release_is_refused(old):
    before = old.snapshot("sound")
    with refused(422, "upgrade Steadytap"):
        old.restore("sound", NEWER_SNAPSHOT)
    with refused(422, "format version 99"):
        old.create_session(snapshot=NEWER_SNAPSHOT)
    assert old.snapshot("sound") == before


def test_a_second_server_on_the_folder_or_the_port_is_refused(old_server, old, tmp_path):
    assert (
        "another server is using the data folder" in Server(tmp_path, data_dir=old_server.data_dir).refusal_to_start()
    )
    assert (
        "has that port; stop it, or choose another with --port"
        in Server(tmp_path, port=old_server.port).refusal_to_start()
    )
    assert old.session("sound")["status"] == "idle"


def test_a_store_from_a_newer_release_is_refused_and_left_alone(tmp_path):
    server = Server(tmp_path)
    store_fixture.install(server.data_dir)
    with store_fixture.connect(server.data_dir) as database:
        database.execute("UPDATE store_version SET version = 2")
        before = list(database.iterdump())
    assert "the store has version 2, and this release reads 1" in server.refusal_to_start()
    with store_fixture.connect(server.data_dir) as database:
        assert list(database.iterdump()) == before


def test_a_full_disk_refuses_changes_while_streams_go_on(tmp_path):
    launcher, twin = small_disk_launcher(tmp_path / "data"), Filter()
    with Server(tmp_path, launcher=launcher, checkpoint_seconds=0.05) as server, server.client() as client:
        streaming, resting = (client.create_session()["id"] for _ in range(2))
        filler = fill_disk(server)

        with refused(507, "disk is full"):
            client.create_session(taps=1000)
        with refused(507, "disk is full"):
            client.restore(resting, Filter(taps=1000).snapshot())
        assert client.snapshot(resting) == Filter().snapshot()
        with PlainStream(server.url, streaming, client="me") as stream:
            for _ in range(2):
                assert stream.ask(records(*pair())) == twin.process(*pair()).records.tobytes()
                assert "disk is full" in stream.receive(["checkpoint_failed"])["message"]
            assert httpx.get(f"{server.url}/readyz").status_code == 503
            assert len(client.sessions()) == 2

            filler.unlink()
            assert stream.receive(["checkpoint"])["samples"] == 8000
        wait_until(lambda: httpx.get(f"{server.url}/readyz").is_success)
        assert client.retune(resting, frozen=True)["status"] == "frozen"


def test_deleting_works_on_a_full_disk(tmp_path):
    with Server(tmp_path, launcher=small_disk_launcher(tmp_path / "data")) as server, server.client() as client:
        ids = [client.create_session(taps=1000)["id"] for _ in range(8)]
        client.save_snapshot(ids[0], "kept")
        fill_disk(server)
        with refused(507):
            client.create_session()
        client.delete_snapshot(ids[0], "kept")
        for session_id in ids:
            client.delete(session_id)
        assert client.sessions() == []
