"""Writers whose host drops off the network. The scene runs in network namespaces of its own, joined by a cable."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from steadytap_client import SteadytapError
from tests.durability.system_services import haproxy, program
from tests.service.plain import bare_stream, send_until_stuck
from tests.service.servers import Server, wait_until
from tests.service.signals import pair, records

NEAR, FAR = "192.0.2.1", "192.0.2.2"
TOKEN = "cable"
MODULE = [sys.executable, "-m", "tests.durability.test_vanishing"]
WRITERS = ("idle", "owed a notice", "owed replies", "idle behind the proxy", "owed replies behind the proxy")


def ip(command):
    subprocess.run([program("ip"), *command.split()], check=True)


def far_host(direct, proxied):
    print(flush=True)
    sys.stdin.readline()
    ip(f"address add {FAR}/24 dev far")
    ip("link set far up")
    with ExitStack() as streams:
        for number, writer in enumerate(WRITERS):
            stream = streams.enter_context(bare_stream(proxied if "proxy" in writer else direct, str(number), TOKEN))
            if "replies" in writer:
                send_until_stuck(*stream, records(*pair(16384)))
            elif "notice" in writer:
                connection, protocol = stream
        protocol.send_binary(records(*pair(16)))
        connection.sendall(b"".join(protocol.data_to_send()))
        connection.recv(4096)
        ip("address flush dev far")
        print(flush=True)
        sys.stdin.read()


def scene(folder):
    """Prints how many seconds each session stayed taken."""
    ip("link set lo up")
    ip("link add name near type veth peer name far")
    ip(f"address add {NEAR}/24 dev near")
    ip("link set near up")
    with ExitStack() as cleanup:
        server = cleanup.enter_context(Server(Path(folder), host="0.0.0.0", token=TOKEN))
        client = cleanup.enter_context(server.client())
        proxy_port = cleanup.enter_context(haproxy(server.url, server.url, host="0.0.0.0"))
        for name in (*map(str, range(len(WRITERS))), "paused", "quiet"):
            client.create_session(id=name)
        paused = cleanup.enter_context(bare_stream(server.url, "paused", TOKEN))
        send_until_stuck(*paused, records(*pair(16384)))
        cleanup.enter_context(bare_stream(f"http://127.0.0.1:{proxy_port}", "quiet", TOKEN))
        urls = [f"http://{NEAR}:{port}" for port in (server.port, proxy_port)]
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        far = cleanup.enter_context(subprocess.Popen(["unshare", "-n", *MODULE, *urls], **pipes, bufsize=0))
        far.stdout.readline()
        ip(f"link set far netns {far.pid}")
        far.stdin.write(b"\n")
        assert far.stdout.readline()
        started, seconds = time.monotonic(), {}

        def all_are_free():
            for number, writer in enumerate(WRITERS):
                if writer not in seconds:
                    with suppress(SteadytapError), client.stream(str(number)):
                        seconds[writer] = round(time.monotonic() - started)
            time.sleep(0.2)
            return len(seconds) == len(WRITERS)

        wait_until(all_are_free)
        # Past every time limit of the server and the proxy.
        time.sleep(max(started + 35 - time.monotonic(), 0))
        assert client.session("paused")["streaming"]
        assert client.session("quiet")["streaming"]
    print(json.dumps(seconds))


@pytest.mark.slow
def test_a_vanished_writer_loses_its_session_and_one_that_only_pauses_keeps_it(tmp_path):
    program("ip"), program("haproxy")
    if subprocess.run([program("unshare"), "-rn", "true"], capture_output=True).returncode:
        pytest.skip("needs Linux's user namespaces, to make a network")
    root = Path(__file__).parents[2]
    result = subprocess.run(["unshare", "-rn", *MODULE, tmp_path], cwd=root, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    print(seconds := result.stdout.splitlines()[-1])
    assert json.loads(seconds).keys() == set(WRITERS)


if __name__ == "__main__":
    (scene if len(sys.argv) == 2 else far_host)(*sys.argv[1:])
