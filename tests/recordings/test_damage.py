"""Whatever a file holds, a reader gives samples or a message, and the message never shows where the file is kept."""

import numpy as np
import pytest
import sigmf
import soundfile
from scipy.io import savemat

from steadytap.recordings import RecordingError, open_recording
from steadytap.recordings.writers import write_signals
from steadytap_client import SteadytapError

X = np.random.default_rng(0).normal(size=40).astype(np.float32).view(np.complex64)


def save(path):
    if path.suffix == ".mat":
        savemat(path, {"x": X}, do_compression=True)
    elif path.suffix == ".npz":
        np.savez_compressed(path, x=X, fs=8000)
    elif path.suffix == ".wav":
        soundfile.write(path, X.real / 8, 8000)
    elif ".sigmf" in path.suffixes:
        write_signals(str(path.with_name("packed.sigmf-meta")), x=X)
        sigmf.fromfile(path.with_name("packed.sigmf-meta")).archive(str(packed := path.with_name(f"a{path.name[4:]}")))
        packed.rename(path)
    else:
        write_signals(str(path), x=X)
    return path.read_bytes()


@pytest.mark.parametrize(
    "suffix",
    [".csv", ".npy", ".npz", ".mat", ".wav", ".sigmf-meta", ".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip", ".cs16"],
)
def test_cut_and_scrambled_files(tmp_path, suffix):
    path, rng, refusals = tmp_path / f"kept{suffix}", np.random.default_rng(1), 0
    whole = save(path)
    for trial in range(120):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(min(len(whole), 300), size=trial % 4)] = rng.integers(256, size=trial % 4)
        path.write_bytes(damaged[: rng.integers(len(whole)) if trial % 2 == 0 else None].tobytes())
        try:
            open_recording(path, name="upload").read(10_000)
        except RecordingError as error:
            assert "upload" in str(error)
            assert "kept" not in str(error)
            refusals += 1
    assert refusals > 20


@pytest.mark.parametrize("name", ["bad.csv", "bad.npy", "bad.mat", "bad.wav", "bad.sigmf", "bad.sigmf-meta", "bad.bin"])
def test_a_refused_upload_is_called_by_its_own_name(tmp_path, client, name):
    for path in (tmp_path / name, tmp_path / "bad.sigmf-data"):
        path.write_text("this is not a recording")
    with pytest.raises(SteadytapError, match=name) as refusal:
        client.identify(tmp_path / name, X)
    assert refusal.value.status == 422
    assert "/" not in str(refusal.value)
