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
        ("x.complex32s", struct.pack("<hh", 16384, -32768), 0.5 - 1j),
        ("x.cu16", struct.pack("<HH", 65535, 0), (32767.5 - 32767.5j) / 32768),
        ("x.cs32", struct.pack("<ii", 2**30, -(2**31)), 0.5 - 1j),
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


@pytest.mark.parametrize(
    ("name", "rate"),
    [
        ("gqrx_20240101_120000_433920000_1800000_fc.raw", 1.8e6),
        ("sigdigger_20240101_120000Z_250000_433920000_float32_iq.raw", 250e3),
        ("g001_433.92M_250k.cu8", 250e3),
        ("g017_868M_1024k.cs16", 1.024e6),
        ("2024-01-01_12-00-00_6000000SPS_1701300000Hz.cs16", 6e6),
        ("RTL-SDR-20240101_120000-433_92MHz-2_048MSps-2MHz.complex16s", 2.048e6),
        ("fm-f1.001000e+08-s2.400000e+06-t20240101120000.cfile", 2.4e6),
        ("pass_2.4Msps.cu8", 2.4e6),
        ("run_2_4Msps.cu8", None),
        ("qpsk_8sps.cf32", None),
        ("bpsk_100ksps_1Msps.cf32", None),
        ("first_100k.cf32", None),
    ],
)
def test_a_conventional_name_gives_the_rate(tmp_path, name, rate):
    (tmp_path / name).write_bytes(bytes(8))
    assert open_recording(tmp_path / name).sample_rate == rate


def test_another_format_under_a_raw_name_is_not_read_as_samples(tmp_path):
    with (tmp_path / "x.cf32").open("wb") as file:
        np.save(file, np.ones(10, np.complex64))
    with pytest.raises(RecordingError, match="is a NumPy file"):
        open_recording(tmp_path / "x.cf32").read()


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
    assert struct.unpack("<2i", ENCODINGS["cs32"].encode(np.array([2 - 2j], np.complex64))) == (2**31 - 1, -(2**31))
