"""The `glbjax` command."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import cyclopts

from glbjax.cli import commands
from glbjax.errors import InputError

app = cyclopts.App(name="glbjax", help="Generalized linear bandits over thousands of seeds.")
app.command(commands.run)
app.command(commands.compare)
app.command(commands.replay)
app.command(commands.report)
app.command(commands.list_all, name="list")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The stream's encoding may lack some characters, as on Windows when the output is piped.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
            command(*bound.args, **bound.kwargs)
    except (InputError, OSError, MemoryError, cyclopts.CycloptsError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr, flush=True)
        os._exit(130)  # a normal exit would wait for the workers to finish compiling
    return 0
