"""POST /v1/identify: its inputs, its answers and its refusals."""

import json
from io import BytesIO

import httpx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.signal import resample_poly

import steadytap
from steadytap import simulation
from steadytap.protocol.json_arrays import to_json
from steadytap_client import SteadytapError
from tests.identification.bench import kinds, recordings

SYSTEM = simulation.system(3000, noise="impulses", snr_db=40)
X, D = SYSTEM.x, SYSTEM.d
RAW = [("x", ("x.cf32", X.tobytes())), ("d", ("d.cf32", D.tobytes()))]
SHAPE = {"taps": 3, "delay": 0}


@pytest.fixture(scope="module")
def post(server):
    with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as http:
        yield lambda **request: http.post("/v1/identify", **request)


@pytest.fixture(scope="module")
def expected():
    fit = steadytap.identify(X, D, **SHAPE)
    np.testing.assert_allclose(fit.impulse_response, simulation.CHANNEL, atol=2e-3)
    return fit.to_dict()


def as_json(**body):
    return {"content": to_json(body), "headers": {"content-type": "application/json"}}


def sigmf(field, samples, data_name="take.1.sigmf-data", **more):
    described = {"core:datatype": "cf32_le", "core:version": "1.2.0", "core:sample_rate": 2e6} | more
    meta = json.dumps({"global": described, "captures": [{"core:sample_start": 0}], "annotations": []})
    return [(field, (data_name, samples.tobytes())), (field, ("take.1.sigmf-meta", meta))]


def mat(**variables):
    savemat(contents := BytesIO(), variables)
    return contents.getvalue()


def table(samples):
    return "I,Q\n" + "".join(f"{sample.real!r},{sample.imag!r}\n" for sample in samples.tolist())


def raw_named(name):
    return [("x", (name, X.tobytes())), ("d", (name, D.tobytes()))]


UPLOADS = {
    "raw": (RAW, {}, None),
    "raw with a format": (raw_named("capture.bin"), {"format": "cf32"}, None),
    "a Windows path": (raw_named("C:\\captures\\ÄÖ 1.CF32"), {}, None),
    "a long name": (raw_named("a" * 400 + ".cf32"), {}, None),
    "tables": ([("x", ("in.csv", table(X))), ("d", ("out.txt", table(D)))], {}, None),
    "gqrx": (raw_named("gqrx_20240101_120000_433000000_1000000_fc.raw"), {}, 1e6),
    "SigMF pairs": (sigmf("x", X) + sigmf("d", D), {}, 2e6),
    "SigMF that names its dataset": (sigmf("x", X, "a.bin", **{"core:dataset": "a.bin"}) + sigmf("d", D), {}, 2e6),
    "one .mat": ([("x", ("12:30.mat", mat(x=X, d=D, fs=5e5)))], {}, 5e5),
    "chosen variables": ([(f, (f"a.mat:{v}", mat(p=X, q=D))) for f, v in ("xp", "dq")], {}, None),
}


@pytest.mark.parametrize("case", UPLOADS)
def test_uploads_give_the_librarys_result(post, case):
    files, fields, rate = UPLOADS[case]
    fit = post(files=files, data=SHAPE | fields).json()
    assert fit == steadytap.identify(X, D, sample_rate=rate, **SHAPE).to_dict()


def test_json_gives_the_librarys_result(post, expected):
    assert post(**as_json(x=X, d=D, **SHAPE)).json() == expected


def test_progress_lines_come_before_the_result(post, expected):
    answer = post(files=RAW, data={"settings": json.dumps(SHAPE)}, headers={"accept": "application/x-ndjson, */*"})
    *stages, last = map(json.loads, answer.iter_lines())
    assert stages[0] == {"stage": "reading"}
    assert last == {"result": expected}


def test_a_refusal_is_the_last_progress_line(client):
    with pytest.raises(SteadytapError, match="no relation was found") as refusal:
        client.identify_with_progress(X, simulation.system(3000, seed=9).d, lambda stage: None)
    assert refusal.value.status == 422


def test_the_model_starts_a_session_that_already_predicts(client):
    session = client.create_session(model=client.identify(X, D, **SHAPE)["model"])["id"]
    with client.stream(session) as stream:
        np.testing.assert_allclose(stream.process(X[:50]).prediction, SYSTEM.clean[:50], atol=0.01)
    client.delete(session)


REFUSALS = {
    "unrelated": (as_json(x=X, d=simulation.system(3000, seed=9).d), 422, "no relation was found"),
    "short overlap": (as_json(x=X[:40], d=D[:40], taps=32, delay=0), 422, "9 samples for 32 weights"),
    "empty": (as_json(x=[], d=[1]), 422, "x is empty"),
    "silent": (as_json(x=[1, 2, 3], d=[0, None, 0]), 422, "d has no signal"),
    "no d": (as_json(x=[1]), 422, "d: Field required"),
    "a word": (as_json(x=[1, "two"], d=[1, 2]), 422, "x.1"),
    "not JSON": (as_json() | {"content": b"\xff{"}, 422, "Invalid JSON"),
    "another type": ({"content": b"1,2", "headers": {"content-type": "text/csv"}}, 415, "multipart/form-data"),
    "many taps": ({"files": RAW, "data": {"taps": 5000}}, 422, "2048"),
    "many weights": ({"files": RAW, "data": {"taps": 1000, "features": "polynomial"}}, 422, "lower taps or order"),
    "unknown setting": ({"files": RAW, "data": {"tap": 3}}, 422, "tap: is not a known field"),
    "broken settings": ({"files": RAW, "data": {"settings": "{"}}, 422, "settings must be a JSON object"),
    "a list of settings": ({"files": RAW, "data": {"settings": "[]"}}, 422, "settings must be a JSON object"),
    "settings as a file": ({"files": [*RAW, ("settings", ("s.json", b"{}"))]}, 422, "only x and d may be files"),
    "unknown format": ({"files": RAW, "data": {"format": "mp3"}}, 422, "format must be one of"),
    "no format": ({"files": raw_named("capture.bin")}, 422, "capture.bin does not say"),
    "no x": ({"files": RAW[1:]}, 422, "x must be an uploaded file"),
    "d as text": ({"files": RAW[:1], "data": {"d": "d.cf32"}}, 422, "d must be an uploaded file"),
    "one signal": ({"files": RAW[:1]}, 422, "give a second file"),
    "two under x": ({"files": [RAW[0], *RAW]}, 422, "x has 2 files"),
    "empty file": ({"files": [("x", ("in.cf32", b"")), RAW[1]]}, 422, "in.cf32 holds no samples"),
    "cut file": ({"files": [("x", ("in.cf32", b"0" * 83)), RAW[1]]}, 422, "in.cf32 is truncated"),
    "SigMF data alone": ({"files": [sigmf("x", X)[0], RAW[1]]}, 422, "take.1.sigmf-data"),
    "SigMF metadata alone": ({"files": [sigmf("x", X)[1], RAW[1]]}, 422, ".sigmf-data file is missing"),
    "rates far apart": ({"files": sigmf("x", X) + sigmf("d", D, **{"core:sample_rate": 1e3})}, 422, "differ more"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_names_its_cause(post, case):
    request, status, cause = REFUSALS[case]
    answer = post(**request)
    assert (answer.status_code, cause in answer.json()["detail"]) == (status, True), answer.text


def test_samples_times_weights_are_limited(post):
    samples = np.random.default_rng(0).bytes(20_000_000)
    answer = post(files=dict.fromkeys("xd", ("long.cs8", samples)), data={"taps": 2048, "delay": 0})
    assert (answer.status_code, "times 2048 weights" in answer.text) == (413, True), answer.text


@pytest.mark.parametrize("extension", ["npy", "mat", "wav", "sigmf", "sigmf-meta", "sigmf-data", "csv"])
def test_a_damaged_file_goes_by_the_callers_name_for_it(post, extension):
    answer = post(files=[("x", (f"mine.{extension}", bytes(range(256)))), RAW[1]])
    assert answer.status_code == 422
    assert f"mine.{extension}" in answer.text
    assert "/jobs/" not in answer.text


def test_sigmf_metadata_cannot_point_at_a_file_of_the_servers(post, tmp_path):
    X.tofile(private := tmp_path / "private.cf32")
    metadata = sigmf("x", X, **{"core:dataset": str(private)})[1]
    assert post(files=[metadata, RAW[1]], data=SHAPE).status_code == 422


NAMES = st.tuples(
    st.binary(max_size=8) | st.sampled_from([b"..", b"../up", b".", b"/", b"\0", b"\\ud800", "é".encode() * 300]),
    st.sampled_from([b"", b".cf32", b".mat", b".mat:", b".mat:a/b", b".MAT:x", b".sigmf-meta", b".sigmf-collection"]),
).map(b"".join)
FIELDS = st.sampled_from([b"x", b"x", b"d", b"format", b"settings", b"taps", b"self", b""]) | st.binary(max_size=4)
VALUES = st.binary(max_size=16) | st.sampled_from([b"sigmf", b"nan", b'{"taps": 1e999}', b"null", X[:64].tobytes()])


@settings(max_examples=120)
@given(
    first=NAMES,
    parts=st.lists(st.tuples(FIELDS, st.none() | NAMES, VALUES), max_size=2),
    charset=st.sampled_from(["utf-8", "utf-8", "unicode_escape", "utf-16", "hex", "idna", "none"]),
    ending=st.sampled_from([b"--B--\r\n", b"--B--\r\n", b"--B\r\n\0", b""]),
)
def test_no_name_or_field_is_a_server_error(post, first, parts, charset, ending):
    body = b""
    for field, name, value in [(b"x", first, X[:64].tobytes()), *parts]:
        named = b"" if name is None else b'; filename="%s"' % name
        body += b'--B\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n%s\r\n' % (field, named, value)
    kind = f"multipart/form-data; boundary=B; charset={charset}"
    answer = post(content=body + ending, headers={"content-type": kind})
    assert answer.status_code in (200, 400, 422), answer.text


def test_several_inputs_as_json_files_or_an_array(post, client):
    x = np.stack([X, np.roll(X, 1500)], axis=1)
    d, shape = D + 0.5 * x[:, 1], SHAPE | {"inputs": 2}
    expected = steadytap.identify(x, d, **shape).to_dict()["impulse_response"]
    files = [*sigmf("x", X), ("x", ("second.cf32", x[:, 1].tobytes())), ("d", ("d.cf32", d.tobytes()))]
    for answer in (post(**as_json(x=x, d=d, **shape)).json(), post(files=files, data=shape).json()):
        np.testing.assert_allclose(answer["impulse_response"], expected, atol=1e-5)
    assert client.identify(x, d, **shape)["impulse_response"] == expected


def test_stated_rates_that_differ_are_resampled(post):
    x, d = recordings(6000)
    faster = resample_poly(d, 2, 1).astype(np.complex64)
    answer = post(files=sigmf("x", x.astype(np.complex64)) + sigmf("d", faster, **{"core:sample_rate": 4e6})).json()
    assert kinds(answer["corrections"]) == ["sample_rate"]
    assert answer["nmse_db"] < -25
