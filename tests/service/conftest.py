import httpx
import pytest

from tests.service.servers import PATIENCE


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.url, timeout=PATIENCE, verify=False) as connected:
        yield connected


@pytest.fixture
def session_id(client):
    return client.create_session()["id"]
