"""Which column is what, and the rate: as instruments write them, by the user's choice, or refused."""

import numpy as np
import pytest

from steadytap.recordings import RecordingError, open_recording, read_pair

A, B, C = np.random.default_rng(0).integers(-999, 999, (3, 50)) / 1024
N, IQ = np.arange(50), A + 1j * B
SLOW = 0.5 * np.exp(1j * (1e-3 * N - 1.6))


def rows(*columns, form="{:.10g}", separator=","):
    return "".join(separator.join(map(form.format, row)) + "\n" for row in zip(*columns, strict=True))


def beside(settings, table):
    margins = settings + [",,"] * (len(N) - len(settings))
    return "".join(f"{margin},{line},\n" for margin, line in zip(margins, table.split(), strict=True))


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


EXPORTS = {
    "signal analyzer": (
        "InputZoom,TRUE\nXDelta,7.8125e-08\nXDomain,2\nTimeString,Tue Mar 03\nY\n" + rows(A, B),
        IQ,
        12.8e6,
    ),
    "clock and channel names": (
        "Format;complex\nCh1_Clock[Hz];3,2e7\nEnd;\nMyChannel1_I;MyChannel1_Q\n"
        + rows(A, B, separator=";").replace(".", ","),
        IQ,
        32e6,
    ),
    "a value and its unit": (
        "Type;Analyzer;\nSample Rate;2.5;MHz\nValues;50;\n" + rows(A, B, separator=";"),
        IQ,
        2.5e6,
    ),
    "a comment": ("# Sample rate: 250 kS/s\n# two words\n" + rows(A, B, separator=" "), IQ, 250e3),
    "a time of day is no header": ("fs = 1e6\nTime,12:00:00\n" + rows(A, B), IQ, 1e6),
    "two rates": ("Sample Rate,1e6\nClock,1e7\nI,Q\n" + rows(A, B), IQ, None),
    "an increment below its name": ("X,CH1,Start,Increment,\nSequence,Volt,-6e-3,2e-6\n" + rows(N, A), A, 500e3),
    "numbered channels": ("x-axis,1\nsecond,Volt\n" + rows(N / 3e6, A, form="{:+.9E}"), A, 3e6),
    "rounded time": ("X,CH1\nSecond,Volt\n" + rows(np.round(1 + N * 1e-7, 5), A), A, None),
    "time in its unit": ("Time,Channel A\n(us),(V)\n\n" + rows(N / 8, A), A, 8e6),
    "time without a unit": ("t,I,Q\n" + rows(N / 8, A, B), IQ, None),
    "settings in the margin": (
        beside(["Record Length,50,", "Sample Interval,4e-6,", "Source,CH1,"], rows(N * 4e-6 - 1e-4, A)),
        A,
        250e3,
    ),
    "a slow tone with names": ("I,Q\n" + rows(SLOW.real, SLOW.imag), SLOW, None),
    "silence first": (rows(0 * A, 0 * B, form="{:.1f}"), 0 * A, None),
}


@pytest.mark.parametrize("kind", EXPORTS)
def test_an_export_gives_its_samples_and_the_rate_that_it_states(saved, kind):
    text, samples, rate = EXPORTS[kind]
    recording = open_recording(saved(text))
    np.testing.assert_allclose(recording.read()[:, 0], samples, atol=1e-7)
    assert recording.sample_rate == rate


GUESSES = {
    "a slow tone": (rows(SLOW.real, SLOW.imag), 1),
    "time, or a ramp": (rows(N / 1e3, A), 1),
    "rounded time": (rows(np.round(1 + N * 1e-6, 5), A), 1),
    "time, or a swept input": (rows(N / 1e3, A), 2),
    "two channels as one signal": ("Time,CH1,CH2\n" + rows(N, A, B), 1),
    "two channels as x and d": ("Time,CH1,CH2\n" + rows(N, A, B), 2),
    "unknown names": ("Amplitude,Theta\n" + rows(A, B), 1),
    "polar by a setting": ("Format;polar;\nValues;50;\n" + rows(A, B, separator=";"), 1),
    "I and Q in one column": ("Format,complex\n" + rows(A), 1),
    "decibels": ("Time (s),Level (dBm)\n" + rows(N, A), 1),
    "a time that is none": ("Time,Now\n" + rows(A, B), 1),
}


@pytest.mark.parametrize("kind", GUESSES)
def test_a_guess_is_refused_and_columns_are_offered(saved, kind):
    with pytest.raises(RecordingError, match="--columns"):
        open_recording(saved(GUESSES[kind][0]), signals=GUESSES[kind][1])


def test_arrays_are_no_more_guessed_at_than_tables(tmp_path):
    np.save(path := tmp_path / "slow.npy", np.c_[SLOW.real, SLOW.imag])
    with pytest.raises(RecordingError, match="may be time"):
        open_recording(path)
    for options in ({"columns": "1,2"}, {"is_timed": False}):
        np.testing.assert_allclose(open_recording(path, **options).read()[:, 0], SLOW, atol=1e-7)


SCOPE = "Note,Time (s),CH1 (V),CH2 (V),CH3 (V)\n" + "".join(f"ok,{row}\n" for row in rows(N, A, B, C).split())


@pytest.mark.parametrize(
    ("files", "columns", "x", "d"),
    [(1, "ch2:CH1", B, A), (1, "3,5", A, C), (1, "3,4:CH3 (V)", IQ, C), (2, "5:3, 4", C, IQ), (2, "3,4", IQ, IQ)],
)
def test_columns_are_chosen_by_number_or_name(saved, files, columns, x, d):
    np.testing.assert_array_equal(read_pair([saved(SCOPE)] * files, columns=columns)[:2], [x, d])


@pytest.mark.parametrize("columns", ["1", "0", "9", "CH", "3,3", "3,4,5", "3:4", "3,"])
def test_a_choice_that_does_not_fit_lists_the_columns(saved, columns):
    with pytest.raises(RecordingError, match=r"Its columns are: 2 Time \(s\), 3 CH1"):
        open_recording(saved(SCOPE), columns=columns)


def test_an_upload_takes_columns_and_the_rate_in_its_name(saved, client):
    path = saved("CH1,CH2\n" + rows(2 * A, A), "bench_48ksps.csv")
    fit = client.identify(path, columns="CH2:CH1", taps=1, delay=0, carrier_offset=1e-9)
    np.testing.assert_allclose(fit["impulse_response"], [[2, 0]], atol=1e-3)
    assert fit["carrier_offset_hz"] == pytest.approx(48e-6)
