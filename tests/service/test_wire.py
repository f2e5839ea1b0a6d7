import json

import numpy as np
import pytest

from steadytap.output import RECORD, Event, Output
from steadytap.protocol import wire

OUTPUT = Output(np.array([(1 + 2j, complex(np.nan, -2), np.inf)], RECORD))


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


def test_json_has_pairs_and_nulls():
    assert wire.encode_json_reply(OUTPUT, RECORD.names) == (
        '{"type":"output","prediction":[[1.0,2.0]],"error":[[null,-2.0]],"kernel_width":[null]}'
    )
    block = wire.decode_text('{"x": [[1, 2], 3], "d": [null, [4, 5]]}', with_reference=True)
    np.testing.assert_array_equal(block, [[1 + 2j, 3], [np.nan, 4 + 5j]])


def test_an_event_survives_the_wire():
    event = Event("gap", 7, 2, {"samples": 5})
    assert wire.encode_event(event) == '{"type":"gap","input_index":7,"output_index":2,"samples":5}'
    assert wire.decode_event(json.loads(wire.encode_event(event))) == event
