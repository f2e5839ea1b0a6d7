"""A small compressed file is refused by its stated sizes, and inflates no further than they say."""

import gzip
import io
import json
import struct
import tarfile
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
from scipy.io import savemat

from steadytap.recordings import RecordingError, open_recording

ZEROS = np.zeros(5_000_000)
META = json.dumps({"global": {"core:datatype": "cf32_le"}}).encode()


def refusal(path):
    tracemalloc.start()
    try:
        with pytest.raises(RecordingError) as refused:
            open_recording(path, limit=1000).read(1000)
        assert tracemalloc.get_traced_memory()[1] < ZEROS.nbytes / 3
    finally:
        tracemalloc.stop()
    return str(refused.value)


def test_mat_by_its_stated_shape(tmp_path):
    savemat(tmp_path / "x.mat", {"x": ZEROS}, do_compression=True)
    assert "limit of 1000 samples" in refusal(tmp_path / "x.mat")
    savemat(tmp_path / "x.mat", {"x": ZEROS.reshape(1000, 1000, 5)}, do_compression=True)
    assert "more than the limit" in refusal(tmp_path / "x.mat")


def test_mat_whose_shape_lies(tmp_path):
    savemat(plain := io.BytesIO(), {"x": ZEROS})
    whole = plain.getvalue()
    packed = zlib.compress(whole[128:].replace(struct.pack("<ii", 1, len(ZEROS)), struct.pack("<ii", 1, 10), 1), 1)
    (tmp_path / "x.mat").write_bytes(whole[:128] + struct.pack("<II", 15, len(packed)) + packed)
    assert "holds more than its size says" in refusal(tmp_path / "x.mat")


def test_npz_by_its_stated_shape_and_with_a_header_that_lies(tmp_path):
    np.savez_compressed(tmp_path / "x.npz", x=ZEROS)
    assert "limit of 1000 samples" in refusal(tmp_path / "x.npz")
    with zipfile.ZipFile(tmp_path / "x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", b"\x93NUMPY\2\0" + struct.pack("<I", ZEROS.nbytes) + ZEROS.tobytes())
    assert "not a .npz file" in refusal(tmp_path / "x.npz")


def tar_member(name, contents, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = len(contents), kind
    return member.tobuf() + contents + bytes(-len(contents) % 512)


@pytest.mark.parametrize("large", ["a.sigmf-data", "a.sigmf-meta", "other", "header", "padding"])
def test_a_compressed_tar_with_a_large_part(tmp_path, large):
    parts = {"a.sigmf-data": bytes(80), "a.sigmf-meta": META} | {large: ZEROS.tobytes()}
    padding = parts.pop("padding", b"")
    kinds = {"header": tarfile.GNUTYPE_LONGNAME}
    tar = b"".join(tar_member(name, data, kinds.get(name, tarfile.REGTYPE)) for name, data in parts.items())
    (tmp_path / "a.sigmf.gz").write_bytes(gzip.compress(tar + bytes(1024) + padding, 1))
    assert ("too long a header" if large == "header" else "limit") in refusal(tmp_path / "a.sigmf.gz")


@pytest.mark.parametrize("large", ["a.sigmf-data", "a.sigmf-meta"])
@pytest.mark.parametrize("stated", [None, 80])
def test_a_zip_with_a_large_member_whether_or_not_it_says_so(tmp_path, large, stated):
    with zipfile.ZipFile(tmp_path / "a.sigmf.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in ({"a.sigmf-data": bytes(80), "a.sigmf-meta": META} | {large: ZEROS.tobytes()}).items():
            archive.writestr(name, data)
        archive.getinfo(large).file_size = stated or ZEROS.nbytes
    assert ("CRC" if stated else "limit") in refusal(tmp_path / "a.sigmf.zip")
