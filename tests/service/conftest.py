import httpx
import pytest

from tests.service.servers import PATIENCE
from tests.service.signals import one_linear_algebra_thread  # noqa: F401


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.url, timeout=PATIENCE, verify=False) as connected:
        yield connected


@pytest.fixture
def session_id(client):
    return client.create_session()["id"]
