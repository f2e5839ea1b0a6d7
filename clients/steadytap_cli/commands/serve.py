"""`steadytap serve`"""

import gc
import os
from typing import Any

import click

from steadytap_cli.options import given, options_of
from steadytap_service.settings import Settings


@click.command("serve")
@options_of(Settings)
def command(**options: Any) -> None:
    """Run the server. Every option is also a STEADYTAP_* variable, such as STEADYTAP_DATA_DIR."""
    settings = Settings(**given(Settings, options))
    # The linear algebra library's threads would spin on the cores that streams need. It reads this as it loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make objects that all stay. `serve` turns collection on again.
    gc.disable()
    from steadytap_service.server import StartupError, serve

    try:
        serve(settings)
    except StartupError as error:
        raise click.ClickException(str(error)) from None
