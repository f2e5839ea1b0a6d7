"""The bodies of REST requests and answers."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from steadytap import FilterConfig
from steadytap.config.filter import RETUNABLE
from steadytap.config.ranges import ForgettingFactor, Level, StepSize

ID_PATTERN = r"^[A-Za-z0-9_-]{1,64}$"
_PRINTABLE = r"^[^\x00-\x1f\x7f]*$"
# What may be chosen for a session that starts from an identified model.
LEARNING_SETTINGS = ("width", "update", *RETUNABLE)

_Pair = tuple[float | None, float | None]
Name = Annotated[str, Field(max_length=200, pattern=_PRINTABLE)]
# It becomes part of a path, where a slash or a leading dot would mean something else.
SNAPSHOT_NAME_PATTERN = r"^[^\x00-\x1f\x7f/\\.][^\x00-\x1f\x7f/\\]*$"
#: What each pattern asks for, in the words of a refusal.
PATTERN_RULES = {
    ID_PATTERN: "must be 1 to 64 letters, digits, hyphens or underscores",
    _PRINTABLE: "must not hold a tab, a line break or another control character",
    SNAPSHOT_NAME_PATTERN: "must not start with a dot, nor hold a slash, a backslash or a control character",
}


def is_session_id(text: str) -> bool:
    return bool(re.fullmatch(ID_PATTERN, text))


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class NewSession(FilterConfig):
    """A configuration; or a `snapshot` to continue from; or an identified `model` to start from."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"algorithm": "rgklms", "taps": 20, "order": 4},
                {
                    "name": "beacon",
                    "receiver": {"constellation": "16qam", "sample_rate": 4e6, "symbol_rate": 1e6},
                },
            ]
        }
    )

    id: Annotated[str, Field(pattern=ID_PATTERN)] | None = None
    """Chosen by the server unless given."""
    name: Name = ""
    """A label for people."""
    snapshot: dict[str, Any] | None = None
    """The answer of `GET /v1/sessions/{id}/snapshot`. It brings all its own settings."""
    model: dict[str, Any] | None = None
    """The `model` of an identification's result. Only the settings of its learning may come with it."""

    @model_validator(mode="wrap")
    @classmethod
    def _one_origin(cls, given: Any, validate: Any) -> Any:
        for origin, allowed in (("snapshot", ()), ("model", LEARNING_SETTINGS)):
            if isinstance(given, dict) and given.get(origin) is not None:
                extra = {name for name, value in given.items() if value is not None} - {*allowed, origin, "id", "name"}
                if extra:
                    raise ValueError(f"{min(extra)!s:.40} cannot be given together with a {origin}")
        return validate(given)


class Retuning(_Body):
    """What may change between two messages of a stream. `null` makes a step or a width automatic again."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"frozen": True}, {"step_size": 0.05}]})

    step_size: StepSize | None = None
    kernel_width: Level | None = None
    forgetting_factor: ForgettingFactor | None = None
    frozen: bool = False
    name: Name = ""


class SessionSummary(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    name: str
    created: float
    """Seconds since 1970."""
    last_used: float | None = None
    """When it last had a stream or was changed, in seconds since 1970. Looking at it does not count."""
    algorithm: str = ""
    receiver: bool = False
    status: str = "damaged"
    """`idle`, `adapting`, `frozen`, `searching`, `locked`, `damaged`, or `diverged: ` and why."""
    samples: int = 0
    """Samples taken in."""
    outputs: int = 0
    streaming: bool = False
    """Whether a writer is connected."""
    rate: float = 0.0
    """Samples a second, lately."""
    metrics: dict[str, bool | int | float | str | list[float] | None] = {}


class SessionDetail(SessionSummary):
    epoch: int
    """Rises with each reset and restore."""
    config: FilterConfig
    """Every setting. A step or a width that sets itself is `null` here; `metrics` has its present value."""
    settings: dict[str, Any]
    """The algorithm, and the settings that differ from its defaults. They create a session like this one."""
    corrections: dict[str, Any]
    """The receiver's settings for which its `diagnosis` names a better value."""
    impulse_response: list[_Pair] | list[list[_Pair]]
    """`[re, im]` for each tap, from the delay in `metrics` on. With several inputs, a tap is a list with one each."""


class NewSnapshot(_Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "after training"}]})

    name: Annotated[str, Field(min_length=1, max_length=100, pattern=SNAPSHOT_NAME_PATTERN)]


class SnapshotEntry(BaseModel):
    name: str
    created: float
    samples: int


class FieldError(BaseModel):
    loc: list[str | int]
    msg: str


class Problem(BaseModel):
    """Every refusal has this form."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    detail: str
    """The cause, for a person."""
    errors: list[FieldError] = []
    """For a 422: each field that was refused."""
