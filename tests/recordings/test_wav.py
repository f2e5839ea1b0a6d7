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
