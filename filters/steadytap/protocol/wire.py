"""The stream's messages, for both of its ends. No I/O, and nothing here loads numba or FastAPI."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.lib.recfunctions import repack_fields
from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, TypeAdapter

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
    #: With several inputs, a column for each.
    x: Samples
    d: Samples | None = None


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Outline(BaseModel):
    """Samples in JSON, with each signal's list replaced by its number."""

    model_config = ConfigDict(extra="allow")

    type: Literal["samples"] = "samples"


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


def signal_names(with_reference: bool, inputs: int = 1) -> list[str]:
    """The samples of a record, in order. They are also the keys of a JSON message."""
    names = [f"x{number}" for number in range(1, inputs + 1)] if inputs > 1 else ["x"]
    return [*names, "d"] if with_reference else names


def encode_block(block: Block, format: str) -> bytes:
    x, d = block
    if d is None:
        return ENCODINGS[format].encode(x)
    records = np.empty((len(x), 2 if x.ndim == 1 else x.shape[1] + 1), np.complex64)
    records[:, 0 if x.ndim == 1 else slice(-1)], records[:, -1] = x, d
    return ENCODINGS[format].encode(records.ravel())


def decode_block(data: bytes, format: str, with_reference: bool, inputs: int = 1) -> Block:
    encoding, width = ENCODINGS[format], inputs + with_reference
    record = encoding.sample_bytes * width
    if len(data) % record:
        layout = ", ".join(signal_names(with_reference, inputs))
        raise WireError(f"a message holds whole {record}-byte records ({layout} in {format}), not {len(data)} bytes")
    samples = encoding.decode(data)
    if not with_reference:
        return Block(samples)
    return Block(samples[0::2] if inputs == 1 else samples.reshape(-1, width)[:, :-1], samples[inputs::width])


def decode_text_in_steps(text: str, with_reference: bool, inputs: int = 1) -> Steps[Incoming]:
    """Between the steps, a server can attend to others."""
    try:
        outline, lists = set_lists_aside(text)
        message = _TEXT.validate_json(outline)
        if not isinstance(message, _Outline):
            return message
        signals: dict[str, Samples] = {}
        for name, number in _list_numbers(message, with_reference, inputs).items():
            signals[name] = yield from read_samples(text, lists[number], name)
            yield
    except ValueError as error:
        raise WireError(explain(error)) from None
    first, x = next(iter(signals.items()))
    for name, samples in signals.items():
        if len(samples) != len(x):
            raise WireError(f"{first} has {len(x)} samples and {name} has {len(samples)}; they must be equal")
    d = signals.pop("d", None)
    return Block(x if inputs == 1 else np.stack(list(signals.values())).T, d)


def _list_numbers(outline: _Outline, with_reference: bool, inputs: int) -> dict[str, int]:
    """Which list each signal has, in the order of a record. `d` may be left out."""
    given = {name: value for name, value in (outline.model_extra or {}).items() if (name, value) != ("d", None)}
    if "d" in given and not with_reference:
        raise ValueError("a receiver takes x alone: it makes its own reference")
    names = signal_names("d" in given, inputs)
    if given.keys() != set(names):
        wanted = ", ".join(signal_names(with_reference, inputs))
        raise ValueError(f"this session takes {wanted}, but the message has {list(given)!r:.160}")
    for name, value in given.items():
        if not (isinstance(value, list) and len(value) == 1 and type(value[0]) is int):
            raise ValueError(f"{name}: must be a list of samples, each {SAMPLE_FORMS}")
    return {name: given[name][0] for name in names}


def choose_fields(record: np.dtype[np.void], fields: str | None) -> tuple[str, ...]:
    known = record.names or ()
    chosen = tuple(name.strip() for name in fields.split(",")) if fields is not None else known
    if not set(chosen) <= set(known) or len(set(chosen)) < len(chosen):
        raise WireError(f"fields must be some of {', '.join(known)}, each once, not {fields!r:.80}")
    return chosen


def describe_record(record: np.dtype[np.void], fields: Sequence[str]) -> list[list[Any]]:
    """`[name, NumPy type]` for each field of a reply's records, in order. A field of several values adds `[count]`."""
    return [
        [name, record[name].base.str, *[list(shape)] * bool(shape)] for name in fields for shape in [record[name].shape]
    ]


def record_of(description: Sequence[Sequence[Any]]) -> np.dtype[np.void]:
    return np.dtype([(name, kind, *map(tuple, shape)) for name, kind, *shape in description])


def encode_reply(output: Output, fields: tuple[str, ...]) -> memoryview:
    """With all fields, this is the output's own memory."""
    records = output.records
    if fields != records.dtype.names:
        records = records[fields[0]] if len(fields) == 1 else repack_fields(records[list(fields)])
    return np.ascontiguousarray(records).reshape(-1).view(np.uint8).data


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
