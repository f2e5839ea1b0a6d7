"""Options that come from the settings' models, so that the command line needs no list of its own."""

from collections.abc import Callable, Collection, Iterator
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import click
from pydantic import BaseModel

Command = TypeVar("Command", bound=Callable[..., Any])


def _leaves(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Literal or not get_args(annotation):
        yield annotation
    else:
        for part in get_args(annotation)[: 1 if get_origin(annotation) is Annotated else None]:
            yield from _leaves(part)


def options_of(model: type[BaseModel], without: Collection[str] = ()) -> Callable[[Command], Command]:
    """One option for each field. Values stay text, and the model validates them."""

    def decorate(command: Command) -> Command:
        for name, field in reversed(model.model_fields.items()):
            if name in without:
                continue
            flag, leaves = name.replace("_", "-"), list(_leaves(field.annotation))
            choices = [choice for leaf in leaves if get_origin(leaf) is Literal for choice in get_args(leaf)]
            shown = (
                isinstance(field.default, str | int | float)
                and field.default not in ("", 0)
                and name not in ("features", "width", "update")
            )
            text = f"{field.description}{f' [default: {field.default}]' if shown else ''}".replace("\n", " ")
            if bool in leaves:
                command = click.option(f"--{flag}/--no-{flag}", name, default=None, help=text)(command)
            else:
                metavar = "|".join(["NUMBER"] * (int in leaves or float in leaves) + choices) or "TEXT"
                command = click.option(f"--{flag}", name, metavar=metavar, help=text)(command)
        return command

    return decorate


def given(model: type[BaseModel], options: dict[str, Any]) -> dict[str, Any]:
    """The options that belong to this model and that the user gave."""
    return {name: value for name, value in options.items() if name in model.model_fields and value is not None}


def columns_option(command: Command) -> Command:
    text = "Which columns of a table or an array to read, by number or name: one, or I,Q. For x and d, X:D."
    return click.option("--columns", metavar="2,3|CH1:CH2", help=text)(command)


def server_options(command: Command) -> Command:
    command = click.option("--token", help="The server's token. [default: STEADYTAP_TOKEN]")(command)
    text = "The server. [default: STEADYTAP_URL, or http://127.0.0.1:8000]"
    return click.option("--server", "--url", "server", metavar="URL", help=text)(command)
