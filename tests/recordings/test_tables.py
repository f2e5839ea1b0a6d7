import re
import tracemalloc

import numpy as np
import pytest

from steadytap.recordings import RecordingError, open_recording, read_pair

IQ = [0.5 - 0.25j, -1.5 + 2j, 0.125 + 0.75j, 3 - 4j]
REAL = [0.5, -1.5, 0.125, 3]
ROWS = "0.5,-0.25\n-1.5,2\n0.125,0.75\n3,-4\n"
TABLE = "I,Q\n" + ROWS


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return save


def each_row(pattern, rows=ROWS):
    return "".join(pattern.format(*row.split(","), n=n) + "\n" for n, row in enumerate(rows.split()))


SAME_SAMPLES = {
    "header": TABLE,
    "no header": ROWS,
    "Windows line ends": TABLE.replace("\n", "\r\n"),
    "old Mac line ends": TABLE.replace("\n", "\r"),
    "no last line end": TABLE.strip(),
    "semicolons": TABLE.replace(",", ";"),
    "tabs": TABLE.replace(",", "\t"),
    "spaces": TABLE.replace(",", "   "),
    "comma and tab": ROWS.replace(",", ",\t"),
    "decimal commas": TABLE.replace(",", ";").replace(".", ","),
    "decimal commas between spaces": ROWS.replace(",", " ").replace(".", ","),
    "decimal commas in quotes": each_row('"{}","{}"').replace(".", ","),
    "decimal commas beside a date": "Zeit;I;Q\n" + each_row("{n}@;{};{}").replace(".", ",").replace("@", "1.02.2024"),
    "titles": "Capture of 3 May, in the lab\n\nRate,1e6\n" + TABLE,
    "details and no header": "Sample rate,1000000\nPoints,4\n" + ROWS,
    "a count first": "4\n" + ROWS,
    "units": "I,Q\n(V),(V)\n" + ROWS,
    "units between spaces": "Q (V)  I (V)\n" + each_row("{1} {0}"),
    "reversed, with units": "Q,I\nFS,FS\n" + each_row("{1},{0}"),
    "commented header": "# Q I\n" + each_row("{1} {0}"),
    "empty rows": TABLE.replace("\n", "\n,\n  \n"),
    "trailing separators": TABLE.replace("\n", ",\n"),
    "typographic minus": TABLE.replace("-", "\N{MINUS SIGN}"),
    "time": "Time (s),I,Q\n" + each_row("{n},{},{}"),
    "pandas": ",0,1\n" + each_row("{n},{},{}"),
    "a label": "note,I,Q\n" + each_row('"run {n}, hot",{},{}'),
    "a rare remark": "I,Q,remark\n" + ROWS.replace("-0.25", "-0.25,start"),
    "a+bj": "0.5-0.25j\n-1.5+2j\n0.125+0.75j\n3-4j\n",
    "a + bi": "signal\n0.5 - 0.25i\n-1.5 + 2i\n0.125 + 0.75i\n3 - 4i\n",
    "a+jb": "0.5-j0.25\n-1.5+j2\n0.125+j0.75\n3-j4\n",
    "a+bi with decimal commas": "0,5-0,25i\n-1,5+2i\n0,125+0,75i\n3-4i\n",
    "numpy.savetxt": " (5.0e-01-2.5e-01j)\n (-1.5e+00+2.0e+00j)\n (1.25e-01+7.5e-01j)\n (3.0e+00+-4.0e+00j)\n",
}


@pytest.mark.parametrize("kind", SAME_SAMPLES)
def test_a_table_gives_the_same_samples_however_it_was_saved(saved, kind):
    assert open_recording(saved(SAME_SAMPLES[kind])).read()[:, 0].tolist() == IQ


@pytest.mark.parametrize(
    ("encoding", "title"),
    [
        ("utf-8", "Messung \N{MICRO SIGN}V"),
        ("utf-8-sig", ""),
        ("utf-16", "Messung \N{MICRO SIGN}V"),
        ("cp1252", "Verstärker 25 °C"),
        ("cp1251", "Усилитель"),
        ("shift_jis", "増幅器の測定、結果"),
    ],
)
def test_encodings(saved, encoding, title):
    assert open_recording(saved(f"{title}\n{ROWS}".lstrip(), encoding)).read()[:, 0].tolist() == IQ


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.5\n-1.5\n0.125\n3\n", REAL),
        ("Output of the amplifier\nvolts\n0.5\n-1.5\n0.125\n3\n", REAL),
        ("0,5\n-1,5\n0,125\n3\n", REAL),
        ("x\n1,5\n2,25\n", [1.5, 2.25]),
        ("I,Q\n1,5\n2,25\n", [1 + 5j, 2 + 25j]),
        ("1,5\n2,-25\n", [1 + 5j, 2 - 25j]),
        ("1,0\n-1,0\n", [1, -1]),
        ("X,CH1\n" + each_row("{n},{}", "0.5 -1.5 0.125 3 " * 5), REAL * 5),
    ],
)
def test_one_column_is_told_from_two(saved, text, expected):
    assert open_recording(saved(text)).read()[:, 0].tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "1.0,2,3,4\n",
        "1+2j,3+4j\n",
        "d,x\n3+4j,1+2j\n",
        "output,stimulus\n3+4j,1+2j\n",
        "Output_Q,Output_I,n,Input_I,Input_Q\n4,3,0,1,2\n",
        "I1,I2,Q1,Q2\n1,3,2,4\n",
        "Iout,Qout,Iin,Qin\n3,4,1,2\n",
    ],
)
def test_both_signals_in_one_table(saved, text):
    x, d, _ = read_pair([saved(text + text.splitlines()[-1])])
    assert (x.tolist(), d.tolist()) == ([1 + 2j] * 2, [3 + 4j] * 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no samples"),
        ("I,Q\n", "no rows of numbers"),
        ("1,5\n2,25\n", "line 1: '1,5' could be one number with a decimal comma, or I and Q"),
        ("1,234\t567\n-2,345\t1,001\n", "could mark thousands or decimals"),
        ("1,234.5;2,345.6\n" * 4, "1,234.5;2,345.6"),
        ("n/a,1\n" + ROWS, "line 1: expected 2 numbers, found 'n/a,1'"),
        ("I,Q\nabout 0.5,1\n" + ROWS, "line 2"),
        ("x\nabout 0.5\n0.25\n-1.5\n0.75\n", "line 2"),
        ("Time,CH1\n0,about 0.5\n1,0.25\n2,-1.5\n3,0.75\n", "line 2"),
        ("Time,CH1\n" + each_row("{n},", ROWS * 2), "needs one column"),
        ("Time (ms),CH1\n" + each_row("{n}.5 ms,{}", ROWS * 2), "table.csv"),
        (each_row("{n}.5,U={n}.25", ROWS * 2), "table.csv"),
        (TABLE + "#DIV/0!,1\n" + ROWS, "line 6"),
        (TABLE + ",1\n" + ROWS, "line 6"),
        (TABLE + "(0.5),1\n" + ROWS, "line 6"),
        (TABLE + "1,2,3,4\n" + ROWS, "line 6"),
        ((TABLE + "1,2,3,4\n" + ROWS).replace(",", " "), "line 6"),
        ("I,Q\n" + each_row("{},"), "no numbers in its column Q"),
        ("I,Q\n" + each_row("{},0.5-"), "line 2"),
        ("magnitude,phase\n" + ROWS, "holds a phase"),
        (each_row("{0},{1},{0}"), "does not say which is which. Its columns are: 1, 2, 3"),
        (",".join(["0.12345"] * 1000), "put one sample on a line"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused_with_its_cause(saved, text, cause):
    with pytest.raises(RecordingError, match=re.escape(cause)):
        open_recording(saved(text)).read()


def test_the_rows_before_a_bad_one_are_delivered(saved):
    received = []
    with pytest.raises(RecordingError, match="line 20002"):
        received.extend(open_recording(saved("I,Q\n" + ROWS * 5000 + "0.5,\n" + ROWS)).blocks)
    assert np.concatenate(received)[:, 0].tolist() == IQ * 5000


def test_memory_does_not_grow_with_the_table(saved):
    def peak(repeats):
        blocks = open_recording(saved(ROWS * repeats)).blocks
        tracemalloc.start()
        assert sum(map(len, blocks)) == 4 * repeats
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(30_000) < 1.2 * peak(10_000)


def test_a_first_row_that_may_be_column_numbers_is_not_guessed_at(tmp_path):
    path = tmp_path / "frame.csv"
    path.write_text("0,1\n" + "0.5,-0.25\n0.125,0.75\n" * 10)
    with pytest.raises(RecordingError, match="may be a sample or pandas' column numbers"):
        open_recording(path)
