"""The `steadytap` command. Each subcommand loads only when it runs, so that `--help` answers at once."""

from importlib import import_module
from typing import Any

import click

from steadytap import __version__
from steadytap_client.errors import SteadytapError

_COMMANDS = {
    "demo": "Start a server, stream impulsive signals through it, and compare.",
    "serve": "Run the server.",
    "survey": "Find the signals in a recording, and the commands that receive them.",
    "stream": "Stream a recording or a radio through a filter or a receiver.",
    "identify": "Fit a model to two recordings.",
    "predistort": "Make a predistorter for an amplifier.",
    "sessions": "List, rename and delete a server's sessions, and move their snapshots.",
    "simulate": "Write test signals.",
    "reproduce": "Redraw the experiments of the two papers.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"steadytap_cli.commands.{cmd_name}").command if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ValueError as error:
            from steadytap.config.problems import explain

            raise click.ClickException(explain(error)) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(
                f"{error.filename}: {error.strerror}" if error.filename else str(error)
            ) from None
        except SteadytapError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def main() -> None:
    """Adaptive filters and receivers that hold lock in impulsive noise."""
