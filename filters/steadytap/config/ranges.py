"""The ranges of numeric settings."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field, WrapValidator
from pydantic import ValidationError as PydanticError

MAX_DELAY = 1 << 20
MAX_GAP = 1 << 50


def within(low: float, high: float, *, open_low: bool = False, word: str | None = None) -> tuple[Any, WrapValidator]:
    """Annotations for a number's range, whose error gives the value and both ends of the range.

    `word` is allowed in place of a number.
    """

    def check(value: Any, parse: Callable[[Any], Any]) -> Any:
        try:
            if not isinstance(value, bool) and ((parsed := parse(value)) == word or low <= parsed <= high):
                return parsed
        except PydanticError:
            pass
        kind = "a whole number" if isinstance(low, int) else "a number"
        span = f"above {low:g} and at most {high:g}" if open_low else f"from {low:.10g} to {high:.10g}"
        other = f", or {word!r}" if word else ""
        raise ValueError(f"must be {kind} {span}{other}, not {str(value)[:40]}")

    if word:
        return Field(json_schema_extra={"minimum": low, "maximum": high}), WrapValidator(check)
    return (Field(gt=low, le=high) if open_low else Field(ge=low, le=high)), WrapValidator(check)


Rate = Annotated[float, *within(1e-3, 1e12)]
StepSize = Annotated[float, *within(0.0, 1e30, open_low=True)]
Level = Annotated[float, *within(1e-15, 1e15)]
ForgettingFactor = Annotated[float, *within(0.8, 1.0)]
Order = Annotated[int, *within(0, 8)]
KernelParameter = Annotated[float, *within(1e-30, 1e28)]
CrossDegree = Annotated[int, *within(0, 5)]
CrossLags = Annotated[int, *within(1, 32)]
