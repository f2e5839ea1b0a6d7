import struct

import numpy as np
import pytest
import soundfile

from steadytap.recordings import RecordingError, open_recording

# Exact in every sample width.
FRAMES = np.random.default_rng(0).integers(-127, 128, (20_001, 2)) / 128
SIGNALS = {1: FRAMES[:, 0], 2: FRAMES[:, 0] + 1j * FRAMES[:, 1]}
every_layout = pytest.mark.parametrize(
    ("channels", "subtype"), [(n, subtype) for n in (1, 2) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "FLOAT")]
)


def saved(folder, channels=2, subtype="PCM_16", format="WAV"):
    soundfile.write(folder / "capture.wav", FRAMES[:, :channels], 48_000, subtype, format=format)
    return folder / "capture.wav"


def with_sizes(path, riff, data, samples_bytes):
    contents = bytearray(path.read_bytes())
    at = contents.index(b"data") + 4
    contents[4:8], contents[at : at + 4] = struct.pack("<I", riff), struct.pack("<I", data)
    path.write_bytes(contents[: at + 4 + samples_bytes])
    return path


@every_layout
@pytest.mark.parametrize("format", ["WAV", "WAVEX", "RF64"])
def test_samples_and_rate(tmp_path, channels, subtype, format):
    recording = open_recording(saved(tmp_path, channels, subtype, format))
    assert (recording.sample_rate, recording.length) == (48_000, len(FRAMES))
    np.testing.assert_array_equal(recording.read()[:, 0], SIGNALS[channels])


@every_layout
@pytest.mark.parametrize(("riff", "data"), [(0, 0), (36, 0), (2**32 - 1, 2**32 - 1), (1236, 1200)])
def test_a_size_left_at_zero_or_unknown_or_wrapped_loses_nothing(tmp_path, channels, subtype, riff, data):
    width = {"PCM_U8": 1, "PCM_16": 2, "PCM_24": 3, "FLOAT": 4}[subtype]
    path = with_sizes(saved(tmp_path, channels, subtype), riff, data, len(FRAMES) * channels * width)
    np.testing.assert_array_equal(open_recording(path).read()[:, 0], SIGNALS[channels])


@pytest.mark.parametrize("format", ["WAV", "RF64"])
def test_a_truncated_file_gives_what_it_has_and_then_says_so(tmp_path, format):
    path, received = saved(tmp_path, format=format), []
    path.write_bytes(path.read_bytes()[: -4 * 1000 - 1])
    with pytest.raises(RecordingError, match="truncated: it ends after 19000 samples"):
        received.extend(open_recording(path).blocks)
    np.testing.assert_array_equal(np.concatenate(received)[:, 0], SIGNALS[2][:19_000])


def test_a_truncated_file_that_claims_gigabytes_says_so(tmp_path):
    with pytest.raises(RecordingError, match="truncated"):
        open_recording(with_sizes(saved(tmp_path), 3 * 10**9 + 36, 3 * 10**9, 4000)).read()


def test_notes_after_the_samples_are_not_samples(tmp_path):
    path = saved(tmp_path)
    path.write_bytes(path.read_bytes() + b"auxi" + struct.pack("<I", 64) + bytes(64))
    np.testing.assert_array_equal(open_recording(path).read()[:, 0], SIGNALS[2])


def test_four_channels_are_refused(tmp_path):
    soundfile.write(tmp_path / "four.wav", np.zeros((10, 4)), 8000)
    with pytest.raises(RecordingError, match="has 4 channels"):
        open_recording(tmp_path / "four.wav")


def chunk(name, body, size=None):
    return name + struct.pack("<I", len(body) if size is None else size) + body


SHORTS = (FRAMES * 32768).astype("<i2")
FORMAT = chunk(b"fmt ", struct.pack("<HHIIHH", 1, 2, 12_000, 48_000, 4, 16))


def kiwi_file(folder, blocks):
    def stamp(block):
        """The first is stale, as in real files."""
        seconds, nanoseconds = divmod(round(block * 512 / 12_001.1 * 1e9), 10**9)
        return chunk(b"kiwi", struct.pack("<BBII", 0, 0, 3000 + seconds if block else 17, nanoseconds))

    body = b"".join(stamp(block) + chunk(b"data", SHORTS[512 * block :][:512].tobytes()) for block in blocks)
    (folder / "kiwi.wav").write_bytes(chunk(b"RIFF", b"WAVE" + FORMAT + body))
    return folder / "kiwi.wav"


def test_a_kiwisdr_has_many_data_chunks_and_a_dropped_one_is_a_gap(tmp_path):
    expected = SIGNALS[2][: 39 * 512].copy()
    expected[5 * 512 : 7 * 512] = np.nan
    recording = open_recording(kiwi_file(tmp_path, [*range(5), *range(7, 39)]))
    np.testing.assert_array_equal(recording.read()[:, 0], expected)


@pytest.mark.parametrize("missing", [4, 2048, 2052, 2056, 2060, 2068, 2072])
def test_a_kiwisdr_file_that_is_cut_anywhere_says_so(tmp_path, missing):
    path, received = kiwi_file(tmp_path, range(3)), []
    path.write_bytes(path.read_bytes()[:-missing])
    with pytest.raises(RecordingError, match="truncated"):
        received.extend(open_recording(path).blocks)
    np.testing.assert_array_equal(np.concatenate(received)[:, 0], SIGNALS[2][: 1536 - min(missing, 2048) // 4])


def test_satdump_writes_rf64_over_its_first_samples_and_dashes_for_an_open_size(tmp_path):
    sizes = chunk(b"ds64", struct.pack("<QQQI", SHORTS.nbytes + 72, SHORTS.nbytes, len(SHORTS), 0))
    body = b"WAVE" + sizes + FORMAT + chunk(b"data", SHORTS[9:].tobytes(), 2**32 - 1)
    (tmp_path / "long.wav").write_bytes(chunk(b"RF64", body, 2**32 - 1))
    np.testing.assert_array_equal(open_recording(tmp_path / "long.wav").read()[:, 0], SIGNALS[2][9:])
    (tmp_path / "open.wav").write_bytes(b"RIFF----WAVE" + FORMAT + b"data----" + SHORTS.tobytes())
    np.testing.assert_array_equal(open_recording(tmp_path / "open.wav").read()[:, 0], SIGNALS[2])


def test_samples_that_look_like_a_chunk_are_samples(tmp_path):
    (tmp_path / "open.wav").write_bytes(b"RIFF\0\0\0\0WAVE" + FORMAT + b"data\0\0\0\0abcd\4\0\0\0" + SHORTS.tobytes())
    assert len(open_recording(tmp_path / "open.wav").read()) == 2 + len(SHORTS)
