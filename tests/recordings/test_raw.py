import struct
from io import BytesIO

import numpy as np
import pytest

from steadytap.protocol.formats import ENCODINGS
from steadytap.recordings import RecordingError, open_recording, read_pair
from steadytap.recordings.raw import decode_stream


@pytest.mark.parametrize(
    ("name", "data", "sample"),
    [
        ("x.cu8", bytes([255, 0]), (127.5 - 127.5j) / 128),
        ("x.complex16s", struct.pack("bb", 64, -128), 0.5 - 1j),
        ("x.CS16", struct.pack("<hh", 16384, -32768), 0.5 - 1j),
        ("x.cfile", struct.pack("<ff", 0.5, -1), 0.5 - 1j),
        ("x.cf64", struct.pack("<dd", 0.5, -1), 0.5 - 1j),
    ],
)
def test_literal_bytes(tmp_path, name, data, sample):
    (tmp_path / name).write_bytes(data)
    assert open_recording(tmp_path / name).read().tolist() == [[sample]]


def test_reads_may_end_between_i_and_q():
    stream = BytesIO(np.arange(20, dtype="<i2").tobytes())
    samples = np.concatenate(list(decode_stream(lambda size: stream.read(3), ENCODINGS["cs16"], "pipe")))
    np.testing.assert_array_equal(samples.view(np.float32).ravel() * 32768, np.arange(20))


def test_a_gqrx_name_gives_rate_and_frequency(tmp_path):
    (path := tmp_path / "gqrx_20240101_120000_433920000_1800000_fc.raw").write_bytes(bytes(8))
    recording = open_recording(path)
    assert recording.sample_rate == 1.8e6


def test_an_ambiguous_extension_asks_for_the_format(tmp_path):
    (tmp_path / "x.bin").write_bytes(bytes(8))
    with pytest.raises(RecordingError, match="--format"):
        open_recording(tmp_path / "x.bin")


@pytest.mark.parametrize(("name", "data"), [("d.cf32", struct.pack("<ff", 1, -2)), ("d.csv", b"1.0,-2\n")])
def test_the_format_is_for_the_file_whose_name_does_not_say(tmp_path, name, data):
    (tmp_path / "x.dat").write_bytes(struct.pack("<hh", 16384, 0))
    (tmp_path / name).write_bytes(data)
    x, d, _ = read_pair([tmp_path / "x.dat", tmp_path / name], "cs16")
    assert (x.tolist(), d.tolist()) == ([0.5], [1 - 2j])


def test_integer_formats_saturate():
    encoded = ENCODINGS["cs8"].encode(np.array([2 - 2j, 0.5], np.complex64))
    assert struct.unpack("4b", encoded) == (127, -128, 64, 0)
