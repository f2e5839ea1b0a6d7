import json
from typing import Literal
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from steadytap.output import RECORD, Event, Output
from steadytap.protocol import json_arrays, wire

OUTPUT = Output(np.array([(1 + 2j, complex(np.nan, -2), np.inf)], RECORD))


class WholeMessage(BaseModel, extra="forbid"):
    type: Literal["samples"] = "samples"
    x: json_arrays.JsonSamples
    d: json_arrays.JsonSamples


@pytest.mark.parametrize(
    ("format", "data", "x", "d"),
    [
        ("cf32", "0000803f 000000c0 0000003f 00000000", 1 - 2j, 0.5),
        ("cs16", "0040 0080 0100 ffff", 0.5 - 1j, (1 - 1j) / 32768),
        ("cs8", "40 80 01 ff", 0.5 - 1j, (1 - 1j) / 128),
        ("cu8", "00 ff 80 7f", (-127.5 + 127.5j) / 128, (0.5 - 0.5j) / 128),
    ],
)
def test_a_record_is_x_then_d_in_little_endian(format, data, x, d):
    data = bytes.fromhex(data)
    block = wire.decode_block(data, format, with_reference=True)
    assert (block.x.tolist(), block.d.tolist()) == ([x], [d])
    assert wire.encode_block(block, format) == data
    alone = wire.decode_block(data, format, with_reference=False)
    assert (alone.x.tolist(), alone.d) == ([x, d], None)
    assert wire.encode_block(alone, format) == data


def test_a_part_of_a_record_is_refused():
    with pytest.raises(wire.WireError, match=r"whole 8-byte records \(x, d in cs16\), not 12 bytes"):
        wire.decode_block(bytes(12), "cs16", with_reference=True)


@pytest.mark.parametrize(
    ("fields", "data"),
    [
        (None, "0000803f 00000040 0000c07f 000000c0 0000807f"),
        ("kernel_width", "0000807f"),
        ("kernel_width, prediction", "0000807f 0000803f 00000040"),
    ],
)
def test_a_reply_holds_the_chosen_fields_in_their_order(fields, data):
    assert wire.encode_reply(OUTPUT, wire.choose_fields(RECORD, fields)) == bytes.fromhex(data)


def decoded(text, with_reference=True):
    """The message, and how many steps it took."""
    steps = wire.decode_text_in_steps(text, with_reference)
    taken = 0
    while True:
        taken += 1
        try:
            next(steps)
        except StopIteration as end:
            return end.value, taken


numbers = st.none() | st.integers(-99, 99) | st.floats(-1e6, 1e6, width=32)
sample_lists = st.lists(numbers | st.tuples(numbers, numbers), max_size=12)
pair_lists = st.lists(st.tuples(st.integers(-99, 99), st.floats(-1e6, 1e6, width=32)), max_size=6)
layouts = st.sampled_from([{}, {"indent": 1}, {"separators": (",", ":")}])


@settings(max_examples=1000)
@given(sample_lists | pair_lists, layouts, st.integers(1, 60), st.integers(0, 200), st.text('[],"1 :}', max_size=2))
def test_json_read_in_slices_is_what_one_parser_reads_or_refuses(x, layout, characters, place, edit):
    text = json.dumps({"x": x, "type": "samples", "d": x[::-1]}, **layout)
    place %= len(text)
    text = text[:place] + edit + text[place + (len(edit) == 1) :]
    with mock.patch.object(json_arrays, "_SLICE_CHARACTERS", characters):
        try:
            whole = WholeMessage.model_validate_json(text)
            expected = np.array([json_arrays.from_json(whole.x), json_arrays.from_json(whole.d)], np.complex64)
        except ValueError:
            with pytest.raises(wire.WireError):
                decoded(text)
        else:
            assert np.array(decoded(text)[0]).tobytes() == expected.tobytes()


def test_long_json_is_read_and_written_in_many_short_steps():
    x = np.arange(100_000, dtype=np.complex64) * (1 + 1j)
    block, steps = decoded(wire.encode_text(x=x))
    assert (block.x.tolist(), steps > 100) == (x.tolist(), True)
    records = np.zeros(len(x), RECORD)
    records["error"] = x
    pieces = list(wire.encode_json_reply(Output(records), ("error",)))
    assert json.loads(b"".join(pieces)) == {"type": "output", "error": json_arrays.json_ready(x)}
    assert max(map(len, pieces)) < 100_000
    with pytest.raises(wire.WireError, match=r"x\.50000: a sample is"):
        decoded('{"x": [' + "1," * 50_000 + "true]}")


def test_json_has_pairs_and_nulls():
    assert b"".join(wire.encode_json_reply(OUTPUT, RECORD.names)).decode() == (
        '{"type":"output","prediction":[[1.0,2.0]],"error":[[null,-2.0]],"kernel_width":[null]}'
    )
    block = decoded('{"x": [[1, 2], 3], "d": [null, [4, 5]]}')[0]
    np.testing.assert_array_equal(block, [[1 + 2j, 3], [np.nan, 4 + 5j]])


def test_an_event_survives_the_wire():
    event = Event("gap", 7, 2, {"samples": 5})
    assert wire.encode_event(event) == '{"type":"gap","input_index":7,"output_index":2,"samples":5}'
    assert wire.decode_event(json.loads(wire.encode_event(event))) == event
