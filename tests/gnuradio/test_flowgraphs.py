import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from steadytap import Filter, simulation
from tests.commands.running import LINK, RECEIVER, stream, summary

ROOT = Path(__file__).parents[2]
PYTHON = "/usr/bin/python3"
pytestmark = pytest.mark.skipif(
    not shutil.which("grcc") or sys.version_info[:2] != (3, 11),
    reason="needs Debian 12's gnuradio package, and the same Python 3.11",
)
FILTERING = """
import os, site, sys
from gnuradio import blocks, gr
site.addsitedir(os.environ["STEADYTAP_PACKAGES"])
import steadytap_gnuradio
graph, block = gr.top_block(), steadytap_gnuradio.Filter(taps=4, server=sys.argv[1])
for port, name in enumerate("xd"):
    graph.connect(blocks.file_source(8, name), (block, port))
for port, size in enumerate((8, 8, 4)):
    graph.connect((block, port), blocks.file_sink(size, f"out{port}"))
graph.run()
"""
SENDING = """
import sys
from gnuradio import blocks, gr, zeromq
kind, tags, key = sys.argv[1:]
common = (8, 1, "tcp://127.0.0.1:*", 100, tags == "True", -1)
graph, sink = gr.top_block(), zeromq.push_sink(*common) if kind == "pull" else zeromq.pub_sink(*common, key)
tagger = blocks.stream_to_tagged_stream(8, 1, 1000, "length")
graph.connect(blocks.file_source(8, "link.cf32", True), blocks.throttle(8, 5e5), tagger, sink)
print(sink.last_endpoint(), flush=True)
graph.run()
"""


@pytest.fixture
def place(tmp_path):
    """A folder to run in, whose environment finds this checkout before any installed copy."""
    folders = [ROOT / name for name in ("filters", "service", "clients", "clients/gnuradio")]
    (tmp_path / "checkout.pth").write_text("\n".join(map(str, [*folders, sysconfig.get_path("purelib")])))
    LINK.tofile(tmp_path / "link.cf32")
    paths = {"HOME": tmp_path, "STEADYTAP_PACKAGES": tmp_path, "GRC_BLOCKS_PATH": folders[-1], "PATH": os.defpath}
    return {"cwd": tmp_path, "env": {name: str(path) for name, path in paths.items()}, "text": True}


def execute(place, *command):
    return subprocess.run(command, **place, capture_output=True, check=True, timeout=30)


def test_the_example_equalizes_and_ends_with_a_message_if_the_server_refuses(server, place):
    execute(place, "grcc", "-o", ".", ROOT / "clients/gnuradio/example.grc")
    execute(place, PYTHON, "steadytap_example.py", "--server", server.url)
    symbols = np.fromfile(place["cwd"] / "symbols.cf32", np.complex64)
    expected = Filter(receiver={"sample_rate": 4e6, "symbol_rate": 1e6}).process(LINK).prediction
    np.testing.assert_allclose(symbols, expected, atol=1e-4)
    assert "Steadytap: " in execute(place, PYTHON, "steadytap_example.py", "--server", f"{server.url}/nowhere").stderr


def test_the_filter_block_gives_the_errors_of_the_library(server, place):
    system = simulation.system(20_000)
    system.x.tofile(place["cwd"] / "x")
    system.d.tofile(place["cwd"] / "d")
    execute(place, PYTHON, "-c", FILTERING, server.url)
    errors = np.fromfile(place["cwd"] / "out1", np.complex64)
    np.testing.assert_array_equal(errors, Filter(taps=4).process(system.x, system.d).error)


@pytest.mark.parametrize(("kind", "tags", "key"), [("pull", False, ""), ("sub", False, "iq"), ("sub", True, "iq")])
def test_stream_takes_samples_from_a_zeromq_sink(server, place, kind, tags, key):
    with subprocess.Popen([PYTHON, "-c", SENDING, kind, str(tags), key], **place, stdout=subprocess.PIPE) as graph:
        try:
            address = graph.stdout.readline().strip("\0\n").replace("tcp", f"zmq+{kind}")
            result = summary(stream(server, address, *RECEIVER, "--samples", 100_000, "--tail", 25_000))
        finally:
            graph.kill()
    assert (result["samples"], result["dropped"]) == (100_000, 0)
    assert result["locked_outputs"] > 12_000
