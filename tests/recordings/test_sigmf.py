import json
import tarfile

import numpy as np
import pytest
import sigmf

from steadytap.recordings import Gap, RecordingError, open_recording, read_pair

SAMPLES = (np.arange(100) - 1j * np.arange(100)[::-1]).astype(np.complex64)


def saved(folder, data=None, captures=(), stem="capture", **fields):
    described = {"datatype": "cf32_le", "version": "1.2.5"} | fields
    metadata = {
        "global": {f"core:{name}": value for name, value in described.items()},
        "captures": [{f"core:{name}": value for name, value in capture.items()} for capture in captures],
        "annotations": [],
    }
    (folder / f"{stem}.sigmf-data").write_bytes(SAMPLES.tobytes() if data is None else data)
    (folder / f"{stem}.sigmf-meta").write_text(json.dumps(metadata))
    return folder / f"{stem}.sigmf-meta"


@pytest.mark.parametrize(
    ("datatype", "stored"),
    [
        ("cf32_le", "<f4"),
        ("cf64_be", ">f8"),
        ("ci16_le", "<i2"),
        ("ci32_be", ">i4"),
        ("cu16_le", "<u2"),
        ("ci8", "i1"),
        ("cu8", "u1"),
        ("rf32_le", "<f4"),
        ("ri16_le", "<i2"),
    ],
)
def test_each_datatype_reads_as_in_the_reference_package(tmp_path, datatype, stored):
    path = saved(tmp_path, np.arange(120).astype(stored).tobytes(), datatype=datatype)
    np.testing.assert_array_equal(open_recording(path).read()[:, 0], sigmf.fromfile(path).read_samples())


@pytest.mark.parametrize("suffix", [".sigmf-meta", ".sigmf-data", ".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip"])
def test_either_file_of_a_pair_and_an_archive(tmp_path, suffix):
    path = saved(tmp_path, captures=[{"sample_start": 0, "frequency": 433e6}], stem="run.1", sample_rate=2e6)
    if "-" not in suffix:
        sigmf.fromfile(path).archive(str(path.with_suffix(suffix)))
    recording = open_recording(path.with_suffix(suffix))
    assert (recording.sample_rate, recording.length) == (2e6, 100)
    np.testing.assert_array_equal(recording.read()[:, 0], SAMPLES)


def test_a_jump_of_the_global_index_is_a_gap(tmp_path):
    captures = [{"sample_start": start, "global_index": index} for start, index in ((0, 1000), (40, 1047), (70, 1077))]
    path = saved(tmp_path, captures=captures)
    blocks = [block if isinstance(block, Gap) else len(block) for block in open_recording(path).blocks]
    assert blocks == [40, Gap(7), 60]
    assert np.flatnonzero(np.isnan(open_recording(path).read())).tolist() == list(range(40, 47))


def test_headers_and_a_trailer_are_not_samples(tmp_path):
    (tmp_path / "foreign.dat").write_bytes(b"HEAD!" + SAMPLES[:40].tobytes() + b"HDR" + SAMPLES[40:].tobytes() + b"END")
    captures = [{"sample_start": 0, "header_bytes": 5}, {"sample_start": 40, "header_bytes": 3}]
    path = saved(tmp_path, b"", captures, dataset="foreign.dat", trailing_bytes=3)
    np.testing.assert_array_equal(open_recording(path).read()[:, 0], SAMPLES)


def test_two_channels_are_x_and_d(tmp_path):
    x, d, _ = read_pair([saved(tmp_path, num_channels=2)])
    np.testing.assert_array_equal([x, d], [SAMPLES[::2], SAMPLES[1::2]])


def test_a_truncated_dataset_gives_what_it_has_and_then_says_so(tmp_path):
    received = []
    with pytest.raises(RecordingError, match="truncated: its data ends after 99 whole samples"):
        received.extend(open_recording(saved(tmp_path, SAMPLES.tobytes()[:-3])).blocks)
    np.testing.assert_array_equal(np.concatenate(received)[:, 0], SAMPLES[:99])


def test_a_dataset_in_another_folder_is_not_followed(tmp_path):
    (tmp_path / "private.bin").write_bytes(bytes(80))
    (tmp_path / "upload").mkdir()
    for dataset in ("../private.bin", str(tmp_path / "private.bin")):
        with pytest.raises(RecordingError, match="must be a bare file name"):
            open_recording(saved(tmp_path / "upload", dataset=dataset))


def test_an_archive_of_two_recordings_is_refused(tmp_path):
    with tarfile.open(tmp_path / "both.sigmf", "w") as archive:
        for meta in (saved(tmp_path, stem="one"), saved(tmp_path, stem="two")):
            for part in (meta, meta.with_suffix(".sigmf-data")):
                archive.add(part, part.name)
    with pytest.raises(RecordingError, match="holds 2 recordings"):
        open_recording(tmp_path / "both.sigmf")


@pytest.mark.parametrize(
    ("fields", "cause"), [({"datatype": "ci12"}, "datatype"), ({"sample_rate": -1}, "sample_rate")]
)
def test_bad_metadata_names_the_field(tmp_path, fields, cause):
    with pytest.raises(RecordingError, match=f"core:{cause}"):
        open_recording(saved(tmp_path, **fields))


@pytest.mark.parametrize(
    ("rate", "stamps", "gaps"),
    [
        (10, ["00Z", "06Z", "09Z"], [20]),
        (10, ["00Z", None, "09Z"], [20]),
        (12, ["00Z", "04Z", "06Z"], []),
        (1e8, ["00.000000001Z", "00.000000431Z", "00.000000731Z"], [3]),
        (10, ["30Z", "00Z", "03Z"], []),
    ],
)
def test_a_later_time_stamp_is_a_gap_unless_rounding_explains_it(tmp_path, rate, stamps, gaps):
    captures = [
        {"sample_start": start, "datetime": stamp and f"2026-03-03T10:00:{stamp}"}
        for start, stamp in zip((0, 40, 70), stamps, strict=True)
    ]
    blocks = open_recording(saved(tmp_path, captures=captures, sample_rate=rate)).blocks
    assert [block.samples for block in blocks if isinstance(block, Gap)] == gaps
