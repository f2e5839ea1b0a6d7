import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from steadytap import Filter, Output, simulation
from steadytap.recordings import RecordingError, open_recording
from steadytap_cli.local import local_server
from steadytap_client import Client
from tests.commands.running import LINK, RECEIVER, stream, summary
from tests.service.signals import antennas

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
CLOSING = """
import os, site, sys, numpy
site.addsitedir(os.environ["STEADYTAP_PACKAGES"])
import steadytap_gnuradio
block = steadytap_gnuradio.Filter(server=sys.argv[1], session="kept")
block.start()
block.work([numpy.ones(100, "c8")] * 2, [numpy.zeros(100, kind) for kind in ("c8", "c8", "f4")])
print("sent", flush=True)
input()
block.stop()
"""
SEVERAL_INPUTS = """
options:
  parameters: {id: several, generate_options: no_gui, run_options: run}
  states: {coordinate: [0, 0], rotation: 0, state: enabled}
blocks:
- {name: a, id: blocks_file_source, parameters: {file: a, repeat: 'False'}, states: {state: enabled}}
- {name: b, id: blocks_file_source, parameters: {file: b, repeat: 'False'}, states: {state: enabled}}
- {name: d, id: blocks_file_source, parameters: {file: d, repeat: 'False'}, states: {state: enabled}}
- name: canceller
  id: steadytap_filter
  parameters: {inputs: '2', settings: "{'delay': 'auto'}", server: 'SERVER'}
  states: {state: enabled}
- {name: errors, id: blocks_file_sink, parameters: {file: errors}, states: {state: enabled}}
- {name: tags, id: blocks_tag_debug, states: {state: enabled}, parameters: {}}
- {name: widths, id: blocks_null_sink, parameters: {type: float}, states: {state: enabled}}
connections:
- [a, '0', canceller, '0']
- [b, '0', canceller, '1']
- [d, '0', canceller, '2']
- [canceller, '0', tags, '0']
- [canceller, '1', errors, '0']
- [canceller, '2', widths, '0']
metadata: {file_format: 1}
"""
SOFT_BITS = """
options:
  parameters: {id: soft, generate_options: no_gui, run_options: run}
  states: {coordinate: [0, 0], rotation: 0, state: enabled}
blocks:
- {name: x, id: blocks_file_source, parameters: {file: link.cf32, repeat: 'False'}, states: {state: enabled}}
- name: receiver
  id: steadytap_receiver
  parameters:
    sample_rate: '4'
    symbol_rate: '1'
    soft_bits: 'True'
    settings: "{'receiver': {'sync_word': 'WORD'}}"
    server: 'SERVER'
  states: {state: enabled}
- {name: bits, id: blocks_file_sink, parameters: {file: bits, type: float}, states: {state: enabled}}
- {name: tags, id: blocks_tag_debug, states: {state: enabled}, parameters: {type: float}}
connections:
- [x, '0', receiver, '0']
- [receiver, '0', bits, '0']
- [receiver, '0', tags, '0']
metadata: {file_format: 1}
"""
RECORDING = """
import sys, numpy, pmt
from gnuradio import blocks, gr
def time(at, seconds):
    value = pmt.make_tuple(pmt.from_uint64(1_700_000_000), pmt.from_double(seconds))
    return gr.python_to_tag({"offset": at, "key": pmt.intern("rx_time"), "value": value, "srcid": pmt.PMT_F})
source = blocks.vector_source_c(numpy.fromfile("link.cf32", "c8")[:5000], tags=[time(0, 0.25), time(2500, 0.31)])
extra = pmt.dict_add(pmt.make_dict(), pmt.intern("note"), pmt.intern("on the roof"))
sink = blocks.file_meta_sink(8, sys.argv[1], 50e3, 1, blocks.GR_FILE_FLOAT, True, 1000, extra, sys.argv[2] == "True")
graph = gr.top_block()
graph.connect(source, sink)
graph.run()
sink.close()
"""
SENDING = """
import sys
from gnuradio import blocks, gr, zeromq
kind, tags, key, length = sys.argv[1:]
common = (8, int(length), "tcp://127.0.0.1:*", 100, tags == "True", -1)
graph, sink = gr.top_block(), zeromq.push_sink(*common) if kind == "pull" else zeromq.pub_sink(*common, key)
tagger = blocks.stream_to_tagged_stream(8, 1, 1000, "length")
graph.connect(blocks.file_source(8, "link.cf32", True), blocks.throttle(8, 5e5), tagger)
graph.connect(tagger, blocks.stream_to_vector(8, int(length)), sink)
print(sink.last_endpoint(), flush=True)
graph.run()
"""


@pytest.fixture
def place(tmp_path):
    """A folder to run in, whose environment finds this checkout before any installed copy."""
    folders = [ROOT / name for name in ("filters", "service", "clients", "clients/gnuradio")]
    (tmp_path / "checkout.pth").write_text("\n".join(map(str, [*folders, Path(np.__file__).parents[1]])))
    LINK.tofile(tmp_path / "link.cf32")
    paths = {"HOME": tmp_path, "STEADYTAP_PACKAGES": tmp_path, "GRC_BLOCKS_PATH": folders[-1], "PATH": os.defpath}
    return {"cwd": tmp_path, "env": {name: str(path) for name, path in paths.items()}, "text": True}


def execute(place, *command):
    return subprocess.run(command, **place, capture_output=True, check=True, timeout=30)


def test_the_example_equalizes_and_ends_with_a_message_if_the_server_refuses(server, place):
    execute(place, "grcc", "-o", ".", ROOT / "clients/gnuradio/example.grc")
    execute(place, PYTHON, "steadytap_example.py", "--server", server.url)
    symbols = np.fromfile(place["cwd"] / "symbols.cf32", np.complex64)
    receiver = Filter(receiver={"sample_rate": 4e6, "symbol_rate": 1e6})
    expected = np.r_[receiver.process(LINK).prediction, receiver.flush().prediction]
    np.testing.assert_allclose(symbols, expected, atol=1e-4)
    assert "Steadytap: " in execute(place, PYTHON, "steadytap_example.py", "--server", f"{server.url}/nowhere").stderr


def test_the_receiver_block_gives_soft_bits_and_tags_the_first_of_a_sync_word(server, place):
    settings = {"sample_rate": 4, "symbol_rate": 1, "soft_bits": True}
    word = "".join(str(int(bit > 0)) for bit in Filter(receiver=settings).process(LINK).soft_bits[2000:2024].flat)
    (place["cwd"] / "soft.grc").write_text(SOFT_BITS.replace("SERVER", server.url).replace("WORD", word))
    execute(place, "grcc", "-o", ".", "soft.grc")
    tags = execute(place, PYTHON, "soft.py").stdout
    receiver = Filter(receiver=settings | {"sync_word": word})
    expected = Output.concatenate([receiver.process(LINK), receiver.flush()])
    assert (place["cwd"] / "bits").read_bytes() == expected.soft_bits.tobytes()
    assert re.findall(r"Offset: (\d+) .*Key: sync", tags) == ["4000"]


def test_the_filter_block_gives_the_errors_of_the_library(server, place):
    system = simulation.system(20_000)
    system.x.tofile(place["cwd"] / "x")
    system.d.tofile(place["cwd"] / "d")
    execute(place, PYTHON, "-c", FILTERING, server.url)
    errors = np.fromfile(place["cwd"] / "out1", np.complex64)
    np.testing.assert_array_equal(errors, Filter(taps=4).process(system.x, system.d).error)


def test_the_filter_block_has_a_port_for_each_input_and_tags_the_delay(server, place):
    x, d = antennas(2, 300)
    for name, signal in zip("abd", [*x.T, d], strict=True):
        signal.tofile(place["cwd"] / name)
    (place["cwd"] / "several.grc").write_text(SEVERAL_INPUTS.replace("SERVER", server.url))
    execute(place, "grcc", "-o", ".", "several.grc")
    tags = execute(place, PYTHON, "several.py").stdout
    expected = Filter(inputs=2, delay="auto").process(x, d)
    assert (place["cwd"] / "errors").read_bytes() == expected.error.tobytes()
    assert re.search(rf"Offset: {expected.events[0].output_index} .*Key: delay", tags)


@pytest.mark.parametrize(
    ("kind", "tags", "key", "length"),
    [("pull", False, "", 1), ("sub", False, "iq", 1), ("sub", True, "iq", 1), ("pull", True, "", 64)],
)
def test_stream_takes_samples_from_a_zeromq_sink(server, place, kind, tags, key, length):
    command = [PYTHON, "-c", SENDING, kind, str(tags), key, str(length)]
    with subprocess.Popen(command, **place, stdout=subprocess.PIPE) as graph:
        try:
            address = graph.stdout.readline().strip("\0\n").replace("tcp", f"zmq+{kind}")
            result = summary(stream(server, address, *RECEIVER, "--samples", 100_000, "--tail", 25_000))
        finally:
            graph.kill()
    assert (result["samples"], result["dropped"]) == (100_000, 0)
    assert result["locked_outputs"] > 12_000


def test_the_distributions_older_packages_do_not_stand_in_the_way_even_if_loaded(server, place):
    if not all(
        Path(f"/usr/lib/python3/dist-packages/{name}").exists() for name in ("typing_extensions.py", "websockets")
    ):
        pytest.skip("needs Debian's python3-typing-extensions and python3-websockets")
    for name in "xd":
        LINK.tofile(place["cwd"] / name)
    program = f"import typing_extensions, websockets{FILTERING}import scipy.signal; print(scipy.__file__)"
    assert execute(place, PYTHON, "-c", program, server.url).stdout.startswith("/usr/lib/")
    assert (place["cwd"] / "out1").stat().st_size == LINK.nbytes


@pytest.mark.parametrize("is_saved", [True, False])
def test_a_block_that_stops_has_saved_its_samples_or_says_so(place, tmp_path, is_saved):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with local_server(data_dir=tmp_path / "data", checkpoint_seconds=3600) as server, Client(server.url) as client:
        client.create_session(id="kept")
        with subprocess.Popen([PYTHON, "-c", CLOSING, server.url], **place, **pipes) as block:
            assert block.stdout.readline() == "sent\n"
            if not is_saved:
                client.delete("kept")
            _, errors = block.communicate("\n", timeout=120)
        server.process.kill()
    assert errors.startswith("Steadytap: ") != is_saved
    if is_saved:
        with local_server(data_dir=tmp_path / "data") as server, Client(server.url) as client:
            assert client.session("kept")["samples"] == 100


@pytest.mark.parametrize(("name", "is_detached"), [("a.cf32", False), ("a.dat", False), ("a.dat", True)])
def test_a_file_meta_sink_gives_its_samples_its_rate_and_its_overflows(place, name, is_detached):
    execute(place, PYTHON, "-c", RECORDING, name, str(is_detached))
    recording = open_recording(path := place["cwd"] / name)
    assert (recording.sample_rate, recording.length) == (50e3, 5000)
    np.testing.assert_array_equal(recording.read()[:, 0], np.r_[LINK[:2500], np.full(500, np.nan), LINK[2500:5000]])
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(RecordingError, match="truncated"):
        open_recording(path).read()
