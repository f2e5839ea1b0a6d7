"""A private server in a process of its own, for demos, tests and benchmarks."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from steadytap_client.errors import SteadytapError

_ANNOUNCEMENT = "Steadytap is serving "


class LocalServer(NamedTuple):
    url: str
    process: "subprocess.Popen[str]"


@contextmanager
def local_server(**settings: Any) -> Iterator[LocalServer]:
    """Start a server with these settings, by default on a free loopback port with a temporary data folder."""
    with tempfile.TemporaryDirectory(prefix="steadytap-") as folder:
        # The user's own settings would point this server at their real database.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("STEADYTAP_")}
        chosen = {"port": 0, "data_dir": folder, "log_level": "warning"} | settings
        environment |= {f"STEADYTAP_{name.upper()}": str(value) for name, value in chosen.items()}
        command = [sys.executable, "-m", "steadytap_cli", "serve"]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                line = next((line for line in process.stdout or () if line.startswith(_ANNOUNCEMENT)), None)
                if line is None:
                    raise SteadytapError("the server did not start")
                yield LocalServer(line.removeprefix(_ANNOUNCEMENT).strip(), process)
            finally:
                process.terminate()
                try:
                    process.wait(10)
                except subprocess.TimeoutExpired:
                    process.kill()
