import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from steadytap.warmup import warm_filters, warm_identification, warm_modulations
from steadytap_cli.local import local_server
from steadytap_client import Client

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests that take minutes")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if "slow" in item.keywords and not config.getoption("--all"):
            item.add_marker(pytest.mark.skip(reason="takes minutes; run with --all"))


@pytest.fixture(scope="session", autouse=True)
def warm_kernels():
    """Compiled once here, so that every server that a test starts finds them in the cache."""
    warm_filters()
    warm_modulations()
    warm_identification()


@pytest.fixture(scope="session")
def recordings():
    if not (folder := os.environ.get("STEADYTAP_RECORDINGS")):
        pytest.skip("set STEADYTAP_RECORDINGS to the folder of measured recordings")
    return Path(folder)


@pytest.fixture(scope="session")
def server_data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="session")
def server(warm_kernels, server_data_dir):
    """A real server with default settings, shared by the tests that do it no harm."""
    with local_server(data_dir=server_data_dir) as running:
        yield running


@pytest.fixture
def client(server):
    with Client(server.url) as connected:
        yield connected
