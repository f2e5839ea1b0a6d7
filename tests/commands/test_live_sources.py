import json
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading

import numpy as np
import pytest
import zmq

from steadytap.protocol.formats import ENCODINGS
from steadytap.recordings import Gap
from steadytap_cli.local import local_server
from steadytap_cli.sources.live import BUFFER_SAMPLES, drained
from tests.commands.running import LINK, RECEIVER, assert_symbols_of, stream, summary


def test_rtl_tcp_is_tuned_and_what_came_before_it_went_away_is_written(server, tmp_path):
    data, commands = ENCODINGS["cu8"].encode(LINK / 8), []

    def serve(listener):
        with listener.accept()[0] as connection:
            connection.sendall(struct.pack(">4sII", b"RTL0", 5, 29))
            commands.extend(struct.iter_unpack(">BI", connection.recv(10, socket.MSG_WAITALL)))
            connection.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        address = f"rtl_tcp://127.0.0.1:{listener.getsockname()[1]}"
        result = stream(server, address, *RECEIVER, "--frequency", "433M", "-o", tmp_path / "out.cf32")
    assert summary(result, 1)["samples"] == len(LINK)
    assert "went away" in result.stderr
    assert commands == [(2, 2_000_000), (1, 433_000_000)]
    assert_symbols_of(ENCODINGS["cu8"].decode(data), (tmp_path / "out.cf32").read_bytes())


def test_a_named_pipe(server, tmp_path):
    os.mkfifo(pipe := tmp_path / "radio.cf32")
    threading.Thread(target=pipe.write_bytes, args=[LINK.tobytes()], daemon=True).start()
    assert summary(stream(server, pipe, *RECEIVER))["samples"] == len(LINK)


def test_ctrl_c_ends_standard_input_cleanly_and_nothing_heavy_was_loaded(server):
    command = [sys.executable, "-X", "importtime", "-m", "steadytap_cli", "stream", "-", "--format", "cf32"]
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [*command, *RECEIVER, "--server", server.url, "-o", "-", "--json"], stderr=log, **pipes
        ) as process,
    ):
        process.stdin.write(LINK[:4000].tobytes())
        process.stdin.flush()
        symbols = process.stdout.read(8)
        process.send_signal(signal.SIGINT)
        symbols += process.stdout.read()
        assert process.wait() == 0
        log.seek(0)
        lines = log.read().decode().splitlines()
    samples = json.loads(next(line for line in lines if line.startswith("{")))["samples"]
    assert_symbols_of(LINK[:samples], symbols)
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "numpy" in imported
    assert not imported & {"numba", "fastapi", "matplotlib"}


def test_a_full_buffer_turns_live_samples_into_a_counted_gap():
    finished = threading.Event()

    def radio():
        yield from np.ones((10, 100, 1), np.complex64)
        finished.set()

    blocks = drained(radio(), True, None, capacity=300)
    assert finished.wait(30)
    assert [block if isinstance(block, Gap) else len(block) for block in blocks if len(block)] == [300, Gap(700)]


def test_a_radio_is_drained_while_the_server_stalls_and_the_loss_is_declared():
    data = ENCODINGS["cu8"].encode(LINK / 8)
    repeats = 2 * BUFFER_SAMPLES // len(LINK)

    def serve(listener, server):
        with listener.accept()[0] as connection:
            connection.sendall(struct.pack(">4sII", b"RTL0", 5, 29) + data)
            connection.recv(5, socket.MSG_WAITALL)
            server.process.send_signal(signal.SIGSTOP)
            try:
                for _ in range(repeats - 1):
                    connection.sendall(data)
            finally:
                server.process.send_signal(signal.SIGCONT)

    with local_server() as server, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[listener, server], daemon=True).start()
        result = summary(stream(server, f"rtl_tcp://127.0.0.1:{listener.getsockname()[1]}", *RECEIVER), 1)
    assert result["samples"] + result["dropped"] == repeats * len(LINK)
    assert result["metrics"]["lost"] == result["dropped"] > 0


@pytest.mark.parametrize("item_bytes", [4, 8, 800])
def test_a_jump_in_zeromq_tags_is_a_gap_whatever_an_item_is_and_a_closed_sink_is_named(server, item_bytes):
    def serve(sink):
        with sink:
            for first, count in ((0, 4000), (4000, 2000), (6500, 3000), (9500, 3000), (15_500, 1000)):
                sink.send(struct.pack("<HBQQ", 0x5FF0, 1, first * 8 // item_bytes, 0) + LINK[:count].tobytes())

    sink = zmq.Context.instance().socket(zmq.PUSH)
    address = f"zmq+pull://127.0.0.1:{sink.bind_to_random_port('tcp://127.0.0.1')}"
    threading.Thread(target=serve, args=[sink], daemon=True).start()
    result = stream(server, address, *RECEIVER)
    assert (summary(result, 1)["samples"], summary(result, 1)["dropped"]) == (13_000, 3500)
    assert "went away" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--frequency", "433.92"], "433.92MHz"),
        (["--frequency", "433920"], "433920kHz"),
        (["--frequency", "1.09"], "1.09GHz"),
        (["--frequency", "433.92G"], "2.2 GHz"),
        (["--frequency", "433,92M"], "must be like 433.92M"),
        (["--sample-rate", "2.4"], "2.4e6"),
        (["--format", "cs16"], "rtl_tcp sends cu8"),
    ],
)
def test_a_slip_in_tuning_is_refused(server, arguments, advice):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = stream(server, f"rtl_tcp://127.0.0.1:{listener.getsockname()[1]}", *RECEIVER, *arguments)
    assert result.exit_code == 1
    assert advice in result.stderr
