"""Refused settings, in words for a person."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError as PydanticError

_UNION_MEMBER = re.compile(r".*\[.*|float|constrained-float")


def list_problems(errors: Sequence[Any]) -> list[tuple[list[str | int], str]]:
    """The path and the message of the first few of pydantic's errors, one for each field."""
    problems: dict[tuple[str | int, ...], str] = {}
    for error in errors[:20]:
        # Pydantic puts the names of a union's members into the path, and they mean nothing to a user.
        parts = [part for part in error["loc"] if isinstance(part, int) or not _UNION_MEMBER.fullmatch(part)]
        path = tuple(part if isinstance(part, int) else part[:40].encode(errors="replace").decode() for part in parts)
        message = "is not a known field" if error["type"] == "extra_forbidden" else error["msg"]
        problems.setdefault(path, message.removeprefix("Value error, ").encode(errors="replace").decode())
    return [(list(path), message) for path, message in problems.items()][:5]


def explain(error: ValueError) -> str:
    """One line for a person: each refused field, with its value and range."""
    if not isinstance(error, PydanticError):
        return str(error)
    problems = list_problems(error.errors(include_url=False))
    return "; ".join(f"{'.'.join(map(str, path))}: {message}" if path else message for path, message in problems)
