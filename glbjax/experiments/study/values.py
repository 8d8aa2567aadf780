"""The forms that a value in a study file may take."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from glbjax import validation
from glbjax.errors import InputError
from glbjax.experiments.study import schema
from glbjax.experiments.sweeps import POINT_LIMIT

GRIDS = ("sweep", "tune")


@contextlib.contextmanager
def within(place: Any) -> Iterator[None]:
    """Adds the place in the file to a message."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def names_file(value: Any) -> bool:
    """Whether the value is { file = "..." }."""
    return isinstance(value, dict) and schema.as_form(value, schema.ArrayFile) is not None


def names_kind(value: Any) -> bool:
    """Whether the value is a table that describes an object."""
    return isinstance(value, dict) and "kind" in value


def grid_kind(value: Any) -> str | None:
    """The word "sweep" or "tune" if the value is such a grid, and None if it is not."""
    for kind in GRIDS:
        if isinstance(value, dict) and list(value) == [kind]:
            return kind
    return None


def plain(value: Any, folder: Path) -> Any:
    """The value itself, or the array that it names."""
    if not isinstance(value, dict):
        return value
    if not names_file(value):
        raise InputError(
            f'expected a value or {{ file = "NAME.npy" }}, got a table with the keys {list(value)}. The keywords of a '
            "policy or an environment also take { sweep = [...] }, and a policy's { tune = [...] }"
        )
    path = folder / Path(value["file"]).expanduser()
    try:
        # Mapping the file checks its header against its size before anything is allocated, and reads no pickle.
        return np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path} is not a .npy file of numbers, as numpy.save writes ({error})") from None


def listed(key: str, given: Any, whole: bool) -> list[Any]:
    """A grid's values: a list, or { from, to, points } spaced evenly in the logarithm. `whole` rounds those."""
    grid = schema.as_form(given, schema.Grid)
    if grid is None:
        raise InputError(
            f"{key} needs a list of values, or a logarithmic grid such as {{ from = 0.1, to = 10, points = 9 }}, "
            f"got {given!r}"
        )
    if isinstance(grid, list):
        return grid
    first = validation.real(f"{key}'s 'from'", grid.first, minimum=0, strict=True)
    last = validation.real(f"{key}'s 'to'", grid.last, minimum=0, strict=True)
    count = validation.integer(f"{key}'s points", grid.points, minimum=2, maximum=POINT_LIMIT)
    exact = np.geomspace(first, last, count).tolist()
    # Six digits let a value be selected as it is printed.
    rounded = [round(value) if whole else float(f"{value:.6g}") for value in exact]
    return list(dict.fromkeys(rounded))
