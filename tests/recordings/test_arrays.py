import numpy as np
import pytest
from scipy.io import savemat

from steadytap.recordings import RecordingError, open_recording, read_pair

X, D = np.random.default_rng(0).normal(size=(2, 40)).astype(np.float32).view(np.complex64)
PARTS = np.column_stack([X.real, X.imag])


@pytest.mark.parametrize(
    "array",
    [
        X,
        X.astype(">c16"),
        X[None],
        X[:, None],
        PARTS,
        PARTS.T,
        np.column_stack([np.arange(20) / 1e6, PARTS]),
        np.rec.fromarrays([X.imag, X.real], names="q,i"),
    ],
)
def test_npy_layouts(tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    np.testing.assert_array_equal(open_recording(tmp_path / "x.npy").read()[:, 0], X)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros(0), "holds no samples"),
        (np.zeros((9, 0)), "holds no samples"),
        (np.zeros((9, 9, 9)), "a vector or a matrix"),
        (np.array(["a"]), "a vector or a matrix"),
        (np.array([{}]), "not a .npy file of numbers"),
    ],
)
def test_npy_refusals(tmp_path, array, cause):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(RecordingError, match=cause):
        open_recording(tmp_path / "x.npy").read()


@pytest.mark.parametrize("variables", [{"capture": X, "note": "text"}, {"Q": X.imag, "I": X.real}, {"iq": PARTS}])
def test_mat_with_one_signal(tmp_path, variables):
    savemat(tmp_path / "x.mat", variables | {"Fs": 2e6}, do_compression=True)
    recording = open_recording(tmp_path / "x.mat")
    assert recording.sample_rate == 2e6
    np.testing.assert_array_equal(recording.read()[:, 0], X)


@pytest.mark.parametrize("x", [X, X[:, None], PARTS])
def test_mat_with_both_signals(tmp_path, x):
    savemat(tmp_path / "both.mat", {"rx": D, "tx": x, "t": np.arange(20)})
    np.testing.assert_array_equal(read_pair([tmp_path / "both.mat"])[:2], [X, D])


def test_mat_variables_are_chosen_by_name(tmp_path):
    savemat(path := tmp_path / "both.mat", {"before": X, "after": D})
    np.testing.assert_array_equal(read_pair([f"{path}:before", f"{path}:after"])[:2], [X, D])
    with pytest.raises(RecordingError, match="holds the arrays before, after; choose one as"):
        read_pair([path])
    with pytest.raises(RecordingError, match="has no array other, only before, after"):
        open_recording(f"{path}:other")


def test_a_matlab_7_3_file_gets_advice(tmp_path):
    (tmp_path / "new.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(512))
    with pytest.raises(RecordingError, match="-v7"):
        open_recording(tmp_path / "new.mat")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_is_read_like_mat(tmp_path, save):
    save(path := tmp_path / "both.npz", rx=D, tx=PARTS, sample_rate=2e6, note="text")
    x, d, rate = read_pair([path])
    np.testing.assert_array_equal([x, d, open_recording(f"{path}:rx").read()[:, 0]], [X, D, D])
    assert rate == 2e6


@pytest.mark.parametrize("options", [{"format": "4"}, {}, {"do_compression": True}])
def test_an_analyzers_mat_gives_its_interval(tmp_path, options):
    savemat(tmp_path / "vsa.mat", {"InputCenter": 1e9, "XDelta": 1 / 30.72e6, "Y": X}, **options)
    recording = open_recording(tmp_path / "vsa.mat")
    assert recording.sample_rate == 30.72e6
    np.testing.assert_array_equal(recording.read()[:, 0], X)
