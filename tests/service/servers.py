"""A real server that a test may kill, start again on its port, and read the log of."""

import os
import re
import signal
import socket
import subprocess
import sys
import time

import httpx

from steadytap_client import Client

PATIENCE = 60


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "this never came true"
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def metric(url, name, **options):
    found = re.search(rf"^{re.escape(name)} (\S+)$", httpx.get(f"{url}/metrics", verify=False, **options).text, re.M)
    return float(found[1]) if found else 0.0


class Server:
    def __init__(self, folder, *, launcher=(), arguments=(), **settings):
        folder.mkdir(exist_ok=True)
        self.data_dir, self._log = folder / "data", folder / "log"
        self._settings = {"port": free_port(), "data_dir": self.data_dir} | settings
        self._command = [*launcher, sys.executable, "-m", "steadytap_cli", "serve", *arguments]
        self.port = self._settings["port"]
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()
        assert "Traceback" not in self.log, self.log[-4000:]

    @property
    def log(self):
        return self._log.read_text()

    def client(self):
        return Client(self.url, self._settings.get("token"))

    def launch(self):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("STEADYTAP_")}
        environment |= {f"STEADYTAP_{name.upper()}": str(value) for name, value in self._settings.items()}
        with self._log.open("a") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(self._command, env=environment, stdout=log, stderr=log)
        return self

    def wait_ready(self):
        try:
            wait_until(lambda: self.process.poll() is not None or "is serving" in self.log[self._log_start :])
            assert self.process.poll() is None, self.log
            httpx.get(f"{self.url}/healthz", timeout=PATIENCE, verify=False).raise_for_status()
        except BaseException:
            self.kill()
            raise
        return self

    def start(self):
        return self.launch().wait_ready()

    def refusal_to_start(self):
        """The last line of a server that must give up."""
        try:
            assert self.launch().process.wait(PATIENCE) == 1
        finally:
            self.__exit__()
        return self.log.splitlines()[-1]

    def kill(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)
