"""Generated and oversized input gives no 500, crash or hang."""

import copy
import json
import socket
import struct
import subprocess
import sys
from base64 import b64decode, b64encode
from functools import cache

import httpx
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadytap import Filter
from steadytap.protocol import wire
from tests.service.plain import PlainStream, bare_stream
from tests.service.servers import PATIENCE, Server
from tests.service.signals import RECEIVER, assert_same, pair, radio
from tests.service.test_wire import decoded

EFFORTS = [60, pytest.param(1500, marks=pytest.mark.slow)]
CONFIGS = [{}, {"algorithm": "rgklms", "taps": 3, "delay": -2}, {"algorithm": "rls-cvkw", "taps": 3}, RECEIVER]

numbers = st.integers(-3, 300) | st.integers() | st.floats()
values = st.recursive(
    st.none() | st.booleans() | numbers | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)
samples = st.lists(numbers | st.none() | st.tuples(numbers, numbers), max_size=3)
objects = (
    st.fixed_dictionaries({"x": samples}, optional={"d": samples | values, "type": st.just("samples")})
    | st.fixed_dictionaries({"type": st.just("gap"), "samples": numbers})
    | st.fixed_dictionaries({"type": st.just("ack"), "messages": numbers})
    | st.fixed_dictionaries({"type": st.just("flush") | values})
)
messages = st.binary(max_size=40).map(lambda data: data * 16) | objects.map(json.dumps)
messages |= st.binary(max_size=40) | st.text(max_size=10) | values.map(json.dumps)


@pytest.mark.parametrize("examples", EFFORTS)
def test_any_messages_act_as_on_the_library_until_one_is_refused(server, client, examples):
    @settings(max_examples=examples)
    @given(st.sampled_from(CONFIGS), st.sampled_from(["cf32", "cs16", "cu8"]), st.lists(messages, max_size=6))
    def check(config, format, sent):
        session_id, twin, lost = client.create_session(**config)["id"], Filter(**config), 0
        with PlainStream(server.url, session_id, format=format) as stream:
            for message in [*sent, "the end"]:
                stream.send(message)
                try:
                    meaning = meaning_of(message, format, config is not RECEIVER)
                except wire.WireError:
                    break
                if isinstance(meaning, wire.GapMessage):
                    lost = min(lost + meaning.samples, 1 << 50)
                elif not isinstance(meaning, wire.AckMessage):
                    twin.gap(lost)
                    output, lost = twin.process(*meaning) if isinstance(meaning, wire.Block) else twin.flush(), 0
                    reply = stream.receive()
                    assert reply == output.records.tobytes() or len(reply["prediction"]) == len(output)
            error = stream.receive()
        assert (error["status"], error["samples"]) == (422, twin.samples)
        assert client.snapshot(session_id) == twin.snapshot()
        client.delete(session_id)

    check()


def meaning_of(message, format, with_reference):
    if isinstance(message, bytes):
        return wire.decode_block(message, format, with_reference)
    return decoded(message, with_reference)[0]


@cache
def learnt_snapshot(index):
    adaptive = Filter(**CONFIGS[index])
    adaptive.process(radio()) if adaptive.config.receiver else adaptive.process(*pair())
    return adaptive.snapshot()


def places_in(tree):
    for name, value in tree.items():
        yield tree, name
        if isinstance(value, dict):
            yield from places_in(value)


def mutate(snapshot, rng):
    """Mostly in ways that keep the type, since those get past the first checks and reach the kernels."""
    places = list(places_in(snapshot))
    parent, name = rng.choice(places)
    old = parent[name]
    if rng.random() < 0.15:
        parent[name] = rng.choice([None, [], {}, "", "\ud800", -1, 10**30, float("nan"), True])
    elif isinstance(old, bool):
        parent[name] = not old
    elif isinstance(old, int):
        parent[name] = rng.choice([0, 1, old - 1, old + 1, 2 * old, 1 << 31, 1 << 59])
    elif isinstance(old, float):
        parent[name] = rng.choice([0.0, -old, 1e-300, 1e30, 1e300, None])
    elif isinstance(old, str) and parent is snapshot.get("state") and len(old) % 4 == 0 and old.isascii():
        size = len(b64decode(old))
        parent[name] = b64encode(rng.choice([rng.randbytes(size), b"\xff" * size, b"\x7f" * size, b""])).decode()
    else:
        del parent[name]


@pytest.mark.parametrize("examples", EFFORTS)
def test_a_mutated_snapshot_is_refused_or_runs(server, client, http, examples):
    statuses = set()

    @settings(max_examples=examples)
    @given(st.integers(0, len(CONFIGS) - 1), st.integers(1, 3), st.randoms(use_true_random=True))
    def check(index, count, rng):
        snapshot, session_id = copy.deepcopy(learnt_snapshot(index)), client.create_session()["id"]
        for _ in range(count):
            mutate(snapshot, rng)
        body = {"content": json.dumps(snapshot), "headers": {"Content-Type": "application/json"}}
        answer = http.put(f"/v1/sessions/{session_id}/snapshot", **body)
        statuses.add(answer.status_code)
        assert answer.status_code in (200, 422)
        if answer.is_success:
            with client.stream(session_id, reconnect_seconds=0) as stream:
                stream.process(radio()[:4000]) if answer.json()["receiver"] else stream.process(*pair(500))
                stream.flush()
            # What cannot be restored would be a damaged session after the next restart.
            Filter.restore(client.snapshot(session_id))
            assert client.session(session_id)["epoch"] == 1
        else:
            assert client.snapshot(session_id) == Filter().snapshot()
        client.delete(session_id)

    check()
    assert statuses == {200, 422}


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(tmp_path):
    pytest.importorskip("schemathesis")
    with Server(tmp_path, max_job_seconds=5) as server:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--seed=1"]
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        command += [f"--checks={checks}", "--max-examples=50", "--suppress-health-check=all", "--request-timeout=60"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_DATA"), reason="needs Linux's limits on another process")
def test_oversized_input_is_refused_under_a_memory_cap(tmp_path):
    with Server(tmp_path) as server, server.client() as client:
        psutil.Process(server.process.pid).rlimit(psutil.RLIMIT_DATA, (1 << 30, 1 << 30))
        session_id = client.create_session()["id"]

        # Each of these is answered on its header alone, before any of its terabyte is sent.
        for path in ("/v1/sessions", "/v1/identify"):
            with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as connection:
                connection.sendall(
                    f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {1 << 40}\r\n\r\n".encode()
                )
                assert connection.recv(12) == b"HTTP/1.1 413"
        with bare_stream(server.url, session_id) as (connection, protocol):
            connection.sendall(struct.pack(">BBQI", 0x82, 0xFF, 1 << 40, 0))
            while protocol.close_rcvd is None:
                protocol.receive_data(connection.recv(4096))
            assert protocol.close_rcvd.code == 1009

        with httpx.Client(base_url=server.url, headers={"Content-Type": "application/json"}, timeout=PATIENCE) as http:
            assert http.post("/v1/sessions", content=[b" " * (1 << 20)] * 64).status_code == 413
            # Within the limit, but twenty times larger once parsed.
            nested = b'{"receiver": {"training": [%s[]]}}' % (b"[]," * 5_000_000)
            assert http.post("/v1/sessions", content=nested).status_code == 413
            for huge in ({"taps": 10**9}, {"delay": 10**12}, {"algorithm": "rls", "taps": 4096}):
                assert http.post("/v1/sessions", json=huge).status_code == 422

        x = np.resize(pair()[0], 1 << 20)
        with client.stream(session_id, message_samples=1 << 20) as stream:
            assert_same(stream.process(x, x), Filter().process(x, x))
