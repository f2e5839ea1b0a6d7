"""A job's slot, files and process: bounded, and gone when its caller or its server is."""

import io
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from http.client import HTTPResponse

import httpx
import numpy as np
import psutil
import pytest
import scipy.io

import steadytap
from steadytap import simulation
from steadytap_cli.local import local_server
from steadytap_client import Client, SteadytapError

SHORT, LONG = simulation.system(2000), simulation.system(400_000, noise="impulses")
ACCEPTS = ["application/json", "application/x-ndjson"]


def until(condition):
    deadline = time.monotonic() + 90
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def is_at_work(job):
    with suppress(psutil.NoSuchProcess):
        return job.nice() == 19 and not is_gone(job)
    return False


def job_processes(server):
    """Jobs are forked from a child of the server."""
    return [job for child in psutil.Process(server.process.pid).children() for job in child.children()]


@contextmanager
def caller(server, accept="application/json", share=1.0):
    """A connection that has sent this share of the request for a long job."""
    files = {"x": ("x.cf32", LONG.x.tobytes()), "d": ("d.cf32", LONG.d.tobytes())}
    request = httpx.Request(
        "POST", server.url, files=files, data={"taps": 2048, "delay": 0}, headers={"accept": accept}
    )
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    body = request.read()
    with socket.create_connection((request.url.host, request.url.port), timeout=90) as connection:
        connection.sendall(f"POST /v1/identify HTTP/1.1\r\n{head}\r\n".encode() + body[: int(share * len(body))])
        yield connection


def answer_on(connection):
    answer = HTTPResponse(connection)
    answer.begin()
    return answer.status, answer.read().decode()


def paused_job(server):
    """The job's process, once it is at work. Paused, it cannot end by itself on however fast a machine."""
    (job,) = until(lambda: list(filter(is_at_work, job_processes(server))))
    job.suspend()
    return job


def identifies(server):
    with Client(server.url) as client:
        fit = client.identify(SHORT.x, SHORT.d, taps=3, delay=0)
    return np.allclose(np.array(fit["impulse_response"]) @ [1, 1j], simulation.CHANNEL, atol=0.01)


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def small_server(data_dir):
    with local_server(data_dir=data_dir, max_jobs=1, max_job_samples=400_000, max_upload_bytes=8_000_000) as running:
        yield running


@pytest.fixture
def job_folders(data_dir, small_server):
    def folders():
        return list((data_dir / "jobs").iterdir())

    yield folders
    until(lambda: not folders() and not job_processes(small_server))


@pytest.mark.parametrize("accept", ACCEPTS)
def test_a_job_stops_when_its_caller_goes_away(small_server, job_folders, accept):
    with caller(small_server, accept):
        job = paused_job(small_server)
        assert len(job_folders()) == 1
    until(lambda: is_gone(job) and not job_folders())
    assert identifies(small_server)


def test_a_caller_that_leaves_in_mid_upload_frees_its_slot(small_server, job_folders):
    with caller(small_server, share=0.5):
        until(job_folders)
    until(lambda: not job_folders())
    assert identifies(small_server)


def test_a_full_server_refuses_jobs_and_keeps_streaming(small_server, job_folders):
    with caller(small_server), Client(small_server.url) as client:
        paused_job(small_server).resume()
        with pytest.raises(SteadytapError, match="limit of 1 jobs") as refusal:
            client.identify(LONG.x, LONG.d)
        assert refusal.value.status == 429
        with client.stream(client.create_session()["id"]) as stream:
            streamed = stream.process(SHORT.x, SHORT.d)
    assert streamed.records.tobytes() == steadytap.Filter().process(SHORT.x, SHORT.d).records.tobytes()


def test_the_slot_is_free_as_soon_as_the_result_is_there(small_server, job_folders):
    with Client(small_server.url) as client:
        for _ in range(5):
            assert client.identify_with_progress(SHORT.x, SHORT.d, lambda stage: None, taps=3, delay=0)["taps"] == 3


def test_a_job_that_is_killed_harms_no_other(small_server, job_folders):
    with caller(small_server) as connection:
        paused_job(small_server).kill()
        status, text = answer_on(connection)
    assert (status, "lack of memory" in text) == (413, True)
    assert identifies(small_server)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"files": dict.fromkeys("xd", ("a.cs8", b"\x01" * 800002))}, "limit of 400000 samples"),
        ({"files": dict.fromkeys("xd", ("a.cs8", b"\x01" * 4000000))}, "limit of 8000000 bytes"),
        ({"json": {"x": [1] * 400_001, "d": [1]}}, "limit of 400000 samples"),
        ({"json": {"x": [1] * 400_000, "d": [1] * 400_000}}, "limit of 1000000 bytes"),
    ],
)
def test_sizes_are_limited(small_server, job_folders, body, cause):
    answer = httpx.post(f"{small_server.url}/v1/identify", **body, timeout=90, trust_env=False)
    assert (answer.status_code, cause in answer.text) == (413, True), answer.text


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is enforced on Linux")
def test_a_job_keeps_to_its_own_limit_of_memory():
    samples = np.random.default_rng(0).bytes(30_000_000)
    with local_server(max_job_memory_bytes=200_000_000) as server:
        files = dict.fromkeys("xd", ("a.cs8", samples))
        answer = httpx.post(f"{server.url}/v1/identify", files=files, timeout=90, trust_env=False)
        assert (answer.status_code, "200000000 bytes" in answer.text) == (413, True), answer.text
        assert identifies(server)


@pytest.mark.slow
def test_time_is_limited_for_the_job_and_for_its_upload():
    with local_server(max_job_seconds=2) as server:
        with caller(server) as connection:
            job = paused_job(server)
            status, text = answer_on(connection)
        assert (status, "job ran past the limit of 2 seconds" in text) == (413, True)
        until(lambda: is_gone(job))
        with caller(server, share=0.5) as connection:
            status, text = answer_on(connection)
        assert (status, "upload ran past the limit of 2 seconds" in text) == (408, True)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_server(tmp_path, ending):
    with local_server(data_dir=tmp_path) as server, caller(server) as connection:
        job = paused_job(server)
        family = psutil.Process(server.process.pid).children(recursive=True)
        server.process.send_signal(ending)
        server.process.wait(60)
        if ending == signal.SIGTERM:
            status, text = answer_on(connection)
            assert (status, "the server is stopping" in text) == (503, True)
        else:
            job.resume()
        until(lambda: all(map(is_gone, family)))
    with local_server(data_dir=tmp_path):
        assert list((tmp_path / "jobs").iterdir()) == []


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the processes' shares of memory")
@pytest.mark.parametrize(("count", "status"), [(120_000_000, 413), (20_000_000, 422)], ids=["too long", "longest"])
def test_a_small_upload_that_unpacks_to_very_much(count, status):
    """The server and all its processes together stay within its budget and 300 MB."""
    packed, peak = io.BytesIO(), 0
    scipy.io.savemat(packed, {"x": np.zeros(count)}, do_compression=True)
    files = dict.fromkeys("xd", ("a.mat", packed.getvalue()))
    assert len(packed.getvalue()) < 1 << 20
    with local_server() as server, ThreadPoolExecutor(1) as pool:
        root = psutil.Process(server.process.pid)
        answer = pool.submit(httpx.post, f"{server.url}/v1/identify", files=files, timeout=300, trust_env=False)
        while not wait([answer], 0.01).done:
            with suppress(psutil.Error):
                peak = max(peak, sum(one.memory_full_info().pss for one in (root, *root.children(recursive=True))))
    print(f"peak of {peak / 1e6:.0f} MB")
    assert answer.result().status_code == status, answer.result().text
    assert peak < (1 << 30) + 300e6
