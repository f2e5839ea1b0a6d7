"""The system's PostgreSQL and HAProxy, started on loopback for a test; and a disk that a test may fill."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.service.servers import PATIENCE, free_port, wait_until

HAPROXY_CONFIGURATION = Path(__file__).parents[2] / "deploy" / "haproxy.cfg"


def program(name, *folders):
    if not (found := shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"], "/usr/sbin"]))):
        pytest.skip(f"needs the program {name}")
    return found


class Postgres:
    def __enter__(self):
        pytest.importorskip("psycopg")
        self._control = program("pg_ctl", *Path("/usr/lib/postgresql").glob("*/bin"))
        # PostgreSQL refuses to run as root, and no other user may enter pytest's own folders.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._folder, self._port = tempfile.TemporaryDirectory(prefix="steadytap-postgres-"), free_port()
        if self._user:
            shutil.chown(self._folder.name, self._user)
        self.url = f"postgresql://steadytap@127.0.0.1:{self._port}/postgres"
        self._run("initdb", "-o", "--username=steadytap --auth=trust --encoding=UTF8 --no-locale --no-sync")
        self.start()
        return self

    def __exit__(self, *exception):
        with self._folder:
            self.crash()

    def start(self):
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("start", "--log=log", "-o", options)

    def crash(self):
        """Stop without writing anything out, so that the next start has to recover."""
        self._run("stop", "--mode=immediate")

    def _run(self, *arguments):
        command = [self._control, "--pgdata=data", "--silent", *arguments]
        subprocess.run(command, cwd=self._folder.name, user=self._user, check=True, timeout=PATIENCE)


def small_disk_launcher(folder):
    """Runs a command with a small file system of its own at `folder`, which goes when the command ends."""
    folder.mkdir()
    launcher = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"', str(folder)]
    if not shutil.which("unshare") or subprocess.run([*launcher, "true"], capture_output=True).returncode:
        pytest.skip("needs Linux's user namespaces, to mount a small disk")
    return launcher


def fill_disk(server):
    """Of a server on a small disk. Returns the file that fills it."""
    filler = Path(f"/proc/{server.process.pid}/root{server.data_dir}/filler")
    with pytest.raises(OSError, match="No space left"):
        filler.write_bytes(bytes(5 << 20))
    return filler


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def haproxy(first_url, second_url, configuration=HAPROXY_CONFIGURATION, host="127.0.0.1"):
    """Yields the port that it listens on."""
    port = free_port()
    addresses = {
        "STEADYTAP_BIND": f"{host}:{port}",
        "STEADYTAP_REPLICA_1": first_url.removeprefix("http://"),
        "STEADYTAP_REPLICA_2": second_url.removeprefix("http://"),
    }
    with subprocess.Popen([program("haproxy"), "-db", "-f", configuration], env=addresses) as process:
        try:
            wait_until(lambda: process.poll() is not None or _is_listening(port))
            assert process.poll() is None
            yield port
        finally:
            process.kill()
