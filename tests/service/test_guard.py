import json
import stat
from base64 import urlsafe_b64encode

import httpx
import pytest

from steadytap import Filter
from steadytap_client import Client
from steadytap_service.routes.guard import stored_token
from tests.service.plain import PlainStream, handshake_status, refused
from tests.service.servers import Server
from tests.service.signals import assert_same, pair


@pytest.fixture(scope="module")
def exposed(tmp_path_factory):
    """An empty token, as from a shell variable that was never set, must count as none."""
    folder = tmp_path_factory.mktemp("exposed")
    with Server(folder, host="0.0.0.0", log_level="debug", arguments=["--token", ""]) as running:
        yield running


@pytest.fixture
def token(exposed):
    return (exposed.data_dir / "token").read_text().strip()


def subprotocols(token):
    return ["steadytap", "bearer." + urlsafe_b64encode(token.encode()).decode().rstrip("=")]


def test_beyond_loopback_a_token_is_made_kept_and_shown(exposed, token):
    assert len(token) >= 43
    assert stat.S_IMODE((exposed.data_dir / "token").stat().st_mode) == 0o600
    assert token in exposed.log.splitlines()[0]
    assert stored_token(exposed.data_dir) == token


def test_only_the_token_opens_the_server(exposed, token):
    with Client(exposed.url, token) as client:
        session_id = client.create_session()["id"]
        with client.stream(session_id) as stream:
            assert_same(stream.process(*pair()), Filter().process(*pair()))
    for wrong in (None, token[:-1], token + "x"):
        with Client(exposed.url, wrong) as client:
            for call in (client.session, client.delete, client.stream):
                with refused(401, "STEADYTAP_TOKEN"):
                    call(session_id)


def test_probes_and_documents_need_no_token(exposed):
    expected = {"/": 200, "/healthz": 200, "/readyz": 200, "/docs": 200, "/page/main.js": 200, "/metrics": 401}
    with httpx.Client(base_url=exposed.url) as http:
        assert {path: http.get(path).status_code for path in expected} == expected


def test_a_browser_shows_the_token_as_a_subprotocol_and_no_log_holds_it(exposed, token):
    with Client(exposed.url, token) as client:
        session_id = client.create_session()["id"]
    with PlainStream(exposed.url, session_id, options={"subprotocols": subprotocols(token)}) as stream:
        assert (stream.socket.subprotocol, stream.first["type"]) == ("steadytap", "ready")
    assert handshake_status(exposed.url, session_id, subprotocols=subprotocols("wrong")) == 401
    after_announcement = exposed.log.partition("\n")[2]
    assert token not in after_announcement
    assert subprotocols(token)[1] not in after_announcement
    entries = [json.loads(line) for line in after_announcement.splitlines() if "is serving" not in line]
    assert any((entry["event"], entry.get("session")) == ("stream opened", session_id) for entry in entries)


@pytest.mark.parametrize("origin", ["http://other.example", "null", "http://127.0.0.1:1"])
def test_a_page_from_another_origin_gets_nothing(server, client, http, session_id, origin):
    assert http.post(f"/v1/sessions/{session_id}/reset", headers={"Origin": origin}).status_code == 403
    assert handshake_status(server.url, session_id, origin=origin) == 403
    assert client.session(session_id)["epoch"] == 0


def test_the_servers_own_page_is_let_in(server, http, session_id):
    assert http.get("/v1/sessions", headers={"Origin": server.url}).status_code == 200
    assert handshake_status(server.url, session_id, origin=server.url) == 101


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8000", 200),
        ("[::1]:8000", 200),
        ("other.example", 403),
        ("127.0.0.1.other.example", 403),
        ("other.example@localhost", 403),
        ("[", 403),
    ],
)
def test_only_a_loopback_host_header_is_answered(http, host, status):
    assert http.get("/v1/sessions", headers={"Host": host}).status_code == status
