"""The Dockerfile, built and run by buildah on a base that debootstrap makes: no Docker engine, no image registry."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

import steadytap
from steadytap import simulation
from steadytap_client import Client, SteadytapError

pytestmark = pytest.mark.slow

PROJECT = Path(__file__).parents[2]
RELEASE = "bookworm"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
USER_ID = 10001


def output_of(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout.strip()


def debian_mirror():
    wanted = ("Label: Debian", f"Codename: {RELEASE}", "Identifier: Packages")
    return next(iter(output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", *wanted).split()), None)


class Image:
    def __init__(self, folder, mirror):
        self.buildah = ["buildah", "--storage-driver=vfs", f"--root={folder}/store", f"--runroot={folder}/run"]
        self._make_base(folder / "base", mirror)
        # With the host's certificates, pip trusts what the host trusts. They do not stay in the image.
        output_of(
            *(*self.buildah, "build", "--isolation=chroot", "--pull-never", "--format=docker", "--tag=steadytap"),
            *("--build-arg=BASE=localhost/base", f"--volume={CERTIFICATES}:{CERTIFICATES}:ro", PROJECT),
        )
        self.config = json.loads(output_of(*self.buildah, "inspect", "--type=image", "steadytap"))["Docker"]["config"]

    def _make_base(self, root, mirror):
        packages = "--include=python3,python3-venv,ca-certificates"
        output_of("debootstrap", "--variant=minbase", packages, RELEASE, root, mirror)
        base = output_of(*self.buildah, "from", "scratch")
        output_of(*self.buildah, "add", base, root, "/")
        output_of(*self.buildah, "config", "--env=PATH=/usr/sbin:/usr/bin:/sbin:/bin", base)
        output_of(*self.buildah, "commit", "--rm", base, "base")


class Container:
    """A new container on a given volume. It shares the host's network."""

    def __init__(self, image, volume, port):
        self._config = image.config
        name = output_of(*image.buildah, "from", "--pull-never", "steadytap")
        # Buildah would mount an empty volume of its own over ours.
        output_of(*image.buildah, "config", "--volume=/data-", name)
        run = [*image.buildah, "run", "--isolation=chroot"]
        # Buildah has no read-only root. Closing the folders that anyone may write to comes to the same for a user.
        closing = "find / -xdev -type d -perm -o+w -not -path /dev* -exec chmod o-w {} +"
        output_of(*run, "--user=0", name, "--", *closing.split())
        self._run = [*run, f"--volume={volume}:/data", f"--env=STEADYTAP_PORT={port}", name, "--"]

    def output_of(self, *command):
        return output_of(*self._run, *command)

    def is_healthy(self):
        kind, *command = self._config["Healthcheck"]["Test"]
        assert kind == "CMD"
        return subprocess.run([*self._run, *command], capture_output=True, stdin=subprocess.DEVNULL).returncode == 0

    @contextmanager
    def serving(self):
        """Yields the server's process, and what it printed as it started."""
        command = [*self._run, *self._config["Entrypoint"], *self._config["Cmd"]]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as runner:
            printed = ""
            while "Steadytap is serving" not in printed:
                line = runner.stdout.readline()
                assert line, f"the server ended after printing {printed!r}"
                printed += line
            # Buildah's own helpers stand between the two.
            server = psutil.Process(runner.pid).children(recursive=True)[-1]
            try:
                yield server, printed
            finally:
                server.terminate()
                runner.wait(30)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    if missing := [tool for tool in ("buildah", "debootstrap", "apt-get") if not shutil.which(tool)]:
        pytest.skip(f"needs {' and '.join(missing)}")
    if os.geteuid() != 0:
        pytest.skip("debootstrap needs root")
    if not (mirror := debian_mirror()):
        pytest.skip(f"apt knows no mirror of Debian {RELEASE}")
    folder = tmp_path_factory.mktemp("image")
    try:
        yield Image(folder, mirror)
    finally:
        # Several gigabytes, which pytest would keep.
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def volume(tmp_path):
    """Owned as Docker makes a new volume: like the image's folder."""
    os.chown(tmp_path, USER_ID, USER_ID)
    return tmp_path


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_the_server_inside_works_and_a_new_container_still_has_its_session(image, volume, port):
    system, url = simulation.system(6000), f"http://127.0.0.1:{port}"
    expected = steadytap.Filter().process(system.x, system.d).prediction
    first = Container(image, volume, port)
    assert list(image.config["Volumes"]) == ["/data"]
    assert first.output_of("stat", "--format=%u", "/data") == str(USER_ID)
    writable = "find / -xdev -writable -not -type l -not -path '/dev*' -not -path '/data*' 2>/dev/null; true"
    assert first.output_of("sh", "-c", writable) == ""
    assert not first.is_healthy()

    with first.serving() as (server, printed):
        token = (volume / "token").read_text().strip()
        assert token in printed
        assert server.uids().effective == USER_ID
        assert first.is_healthy()
        with Client(url) as stranger, pytest.raises(SteadytapError, match="needs its token"):
            stranger.sessions()
        with Client(url, token) as client:
            with client.stream(client.create_session(id="kept")["id"]) as stream:
                before = stream.process(system.x[:3000], system.d[:3000]).prediction
            # Large enough for the upload to spill from memory into a file.
            long = simulation.system(200_000)
            fit = client.identify(long.x, long.d, taps=3, delay=0)
            np.testing.assert_allclose(np.array(fit["impulse_response"]) @ [1, 1j], simulation.CHANNEL, atol=1e-3)

    with Container(image, volume, port).serving(), Client(url, token) as client:
        assert client.session("kept")["samples"] == 3000
        with client.stream("kept") as stream:
            after = stream.process(system.x[3000:], system.d[3000:]).prediction
    np.testing.assert_allclose(np.concatenate([before, after]), expected, atol=1e-5)
