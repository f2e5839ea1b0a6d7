"""The stream's messages, for both of its ends. No I/O, and nothing here loads numba or FastAPI."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.lib.recfunctions import repack_fields
from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, TypeAdapter

from steadytap.arrays import Samples
from steadytap.config.problems import explain
from steadytap.config.ranges import MAX_GAP
from steadytap.output import Event, Output
from steadytap.protocol.formats import ENCODINGS
from steadytap.protocol.json_arrays import SAMPLE_FORMS, Steps, read_samples, set_lists_aside, to_json, write_array

WireFormat = Literal["cf32", "cs16", "cs8", "cu8"]
# Browsers cannot set a header on a WebSocket, and a query string would reach logs. They offer these two
# subprotocols instead, the second followed by the token in base64url.
SUBPROTOCOL, TOKEN_SUBPROTOCOL = "steadytap", "bearer."
#: On every HTTP answer, so that a client can tell the server from another program at its port.
VERSION_HEADER = "steadytap-version"


class WireError(ValueError):
    """A message that breaks the protocol."""


class Block(NamedTuple):
    x: Samples
    d: Samples | None = None


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid")


def _is_one_list(value: Any) -> Any:
    if not (isinstance(value, list) and len(value) == 1 and type(value[0]) is int):
        raise ValueError(f"must be a list of samples, each {SAMPLE_FORMS}")
    return value


_ListNumber = Annotated[list[int], BeforeValidator(_is_one_list)]


class _Outline(_Message):
    """Samples in JSON, with each list replaced by its number."""

    type: Literal["samples"] = "samples"
    x: _ListNumber
    d: _ListNumber | None = None


class GapMessage(_Message):
    type: Literal["gap"] = "gap"
    samples: Annotated[int, Field(ge=0, le=MAX_GAP, strict=True)]


class FlushMessage(_Message):
    type: Literal["flush"] = "flush"


class SaveMessage(_Message):
    """Asks for `saved`, once all that came before is on disk."""

    type: Literal["save"] = "save"


class AckMessage(_Message):
    """The client has the replies to this many of the session's messages."""

    type: Literal["ack"] = "ack"
    messages: Annotated[int, Field(ge=0, strict=True)]


Incoming = Block | GapMessage | FlushMessage | SaveMessage | AckMessage


def _type_of(message: Any) -> Any:
    kind = message.get("type", "samples") if isinstance(message, dict) else None
    return kind if isinstance(kind, str) else None


_TEXT: TypeAdapter[_Outline | GapMessage | FlushMessage | SaveMessage | AckMessage] = TypeAdapter(
    Annotated[
        Annotated[_Outline, Tag("samples")]
        | Annotated[GapMessage, Tag("gap")]
        | Annotated[FlushMessage, Tag("flush")]
        | Annotated[SaveMessage, Tag("save")]
        | Annotated[AckMessage, Tag("ack")],
        Discriminator(
            _type_of,
            custom_error_type="message_type",
            custom_error_message="a text message is an object with x, or with a type of save, gap, flush or ack",
        ),
    ]
)


def encode_block(block: Block, format: str) -> bytes:
    if block.d is None:
        return ENCODINGS[format].encode(block.x)
    records = np.empty((len(block.x), 2), np.complex64)
    records[:, 0], records[:, 1] = block
    return ENCODINGS[format].encode(records.ravel())


def decode_block(data: bytes, format: str, with_reference: bool) -> Block:
    encoding = ENCODINGS[format]
    record = encoding.sample_bytes * (2 if with_reference else 1)
    if len(data) % record:
        layout = "x, d" if with_reference else "x"
        raise WireError(f"a message holds whole {record}-byte records ({layout} in {format}), not {len(data)} bytes")
    samples = encoding.decode(data)
    return Block(samples[0::2], samples[1::2]) if with_reference else Block(samples)


def decode_text_in_steps(text: str, with_reference: bool) -> Steps[Incoming]:
    """Between the steps, a server can attend to others."""
    try:
        outline, lists = set_lists_aside(text)
        message = _TEXT.validate_json(outline)
        if not isinstance(message, _Outline):
            return message
        x = yield from read_samples(text, lists[message.x[0]], "x")
        if message.d is None:
            return Block(x)
        d = yield from read_samples(text, lists[message.d[0]], "d")
    except ValueError as error:
        raise WireError(explain(error)) from None
    if not with_reference:
        raise WireError("a receiver takes x alone: it makes its own reference")
    if len(d) != len(x):
        raise WireError(f"x has {len(x)} samples and d has {len(d)}; they must be equal")
    return Block(x, d)


def choose_fields(record: np.dtype[np.void], fields: str | None) -> tuple[str, ...]:
    known = record.names or ()
    chosen = tuple(name.strip() for name in fields.split(",")) if fields is not None else known
    if not set(chosen) <= set(known) or len(set(chosen)) < len(chosen):
        raise WireError(f"fields must be some of {', '.join(known)}, each once, not {fields!r:.80}")
    return chosen


def describe_record(record: np.dtype[np.void], fields: Sequence[str]) -> list[list[str]]:
    """`[name, NumPy type]` for each field of a reply's records, in order."""
    return [[name, record[name].str] for name in fields]


def record_of(description: Sequence[Sequence[str]]) -> np.dtype[np.void]:
    return np.dtype([(name, kind) for name, kind in description])


def encode_reply(output: Output, fields: tuple[str, ...]) -> memoryview:
    """With all fields, this is the output's own memory."""
    records = output.records
    if fields != records.dtype.names:
        records = records[fields[0]] if len(fields) == 1 else repack_fields(records[list(fields)])
    return np.ascontiguousarray(records).view(np.uint8).data


def encode_json_reply(output: Output, fields: tuple[str, ...]) -> Iterator[bytes]:
    """The pieces of one text message, each quickly made."""
    yield b'{"type":"output"'
    for name in fields:
        yield b',"%s":' % name.encode()
        yield from write_array(getattr(output, name))
    yield b"}"


def encode_text(**message: Any) -> str:
    return to_json(message).decode()


def encode_event(event: Event) -> str:
    return encode_text(type=event.type, input_index=event.input_index, output_index=event.output_index, **event.details)


def decode_event(message: dict[str, Any]) -> Event:
    details = dict(message)
    return Event(details.pop("type"), details.pop("input_index"), details.pop("output_index"), details)
