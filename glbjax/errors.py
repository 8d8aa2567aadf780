"""The errors that a user can correct, and warnings. It imports no library, so `glbjax --help` answers at once."""

import difflib
import inspect
import os
import traceback
import warnings
from collections.abc import Collection, Iterable
from typing import Any

_PACKAGE = os.path.dirname(__file__) + os.sep


class InputError(ValueError):
    """Something the user can correct. The command line prints it with no traceback."""


class Refusal(InputError):
    """A sound policy and a sound environment that cannot run together."""


def suggestion(word: Any, options: Collection[str]) -> str:
    """A sentence that offers the option nearest to `word`, then lists them all."""
    by_lower_case = {option.lower(): option for option in options}
    nearest = difflib.get_close_matches(str(word).strip().lower(), by_lower_case, n=1, cutoff=0.5)
    guess = f"Did you mean {by_lower_case[nearest[0]]!r}? " if nearest else ""
    return f"{guess}Choose from: {', '.join(options)}" if options else "None is accepted here"


def first_few(items: Iterable[str], most: int = 5, separator: str = "; ", rest: str = "more") -> str:
    """The first of some items, and the number of the `rest`."""
    shown = list(items)
    if len(shown) > most:
        shown[most:] = [f"and {len(shown) - most:,} {rest}"]
    return separator.join(shown)


def quoted(names: Iterable[str], most: int = 8) -> str:
    """The first few names, in quotes."""
    return first_few(map(repr, names), most, ", ")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Gives a warning that names the user's line, however deep in the package it arises."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe())]
    level = next((level for level, file in enumerate(files, 1) if not file.startswith(_PACKAGE)), 1)
    warnings.warn(message, category, stacklevel=level)
