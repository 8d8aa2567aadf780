"""The shape of a study file.

A value typed `Any` is checked by the constructor that receives it, so a study and a script get the same message.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from glbjax import validation
from glbjax.errors import InputError
from glbjax.experiments.sweeps import POINT_LIMIT
from glbjax.settings import StudySettings

_NotEmpty = msgspec.Meta(min_length=1)

Tables = dict[str, dict[str, Any]]
"""By label, the keys of a table such as [policies.LABEL]."""


class Study(msgspec.Struct, kw_only=True):
    """A whole file. Its `settings` are the keys at its top that `StudySettings` has."""

    description: Any = ""
    environments: Annotated[Tables, _NotEmpty]
    policies: Annotated[Tables, _NotEmpty]
    metrics: Tables = msgspec.field(default_factory=dict)
    settings: dict[str, Any]


class ArrayFile(msgspec.Struct, forbid_unknown_fields=True):
    """{ file = "arms.npy" }, in place of an array."""

    file: str


class LogarithmicGrid(msgspec.Struct, forbid_unknown_fields=True):
    """{ from = 0.1, to = 10, points = 9 }, in place of a list of values."""

    first: Any = msgspec.field(name="from")
    last: Any = msgspec.field(name="to")
    points: Any


Grid = Annotated[list[Any], _NotEmpty] | LogarithmicGrid
"""What `sweep` and `tune` take."""

SETTINGS = [field.name for field in dataclasses.fields(StudySettings)]

_SECTIONS = {
    "environments": 'each environment needs a table of its own, [environments.LABEL], that starts with kind = "..."',
    "policies": 'each policy needs a table of its own, [policies.LABEL], that starts with kind = "..."',
    "metrics": 'each metric needs a table of its own, [metrics.NAME], that starts with kind = "..."',
}


def as_form(value: Any, form: Any) -> Any:
    """The value as one of the forms above; None if it has another shape."""
    try:
        return msgspec.convert(value, form)
    except msgspec.ValidationError:
        return None


def as_study(document: dict[str, Any]) -> Study:
    """The parsed file as a `Study`. A refusal speaks of TOML's tables, where msgspec's would speak of JSON."""
    for key in document:
        validation.choice("key", key, [*SETTINGS, "description", *_SECTIONS])
    settings = {key: value for key, value in document.items() if key in SETTINGS}
    try:
        return msgspec.convert(document | {"settings": settings}, Study)
    except msgspec.ValidationError as error:
        advice = [text for section, text in _SECTIONS.items() if section in str(error)]
        raise InputError(advice[0] if advice else str(error)) from None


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
    return isinstance(value, dict) and as_form(value, ArrayFile) is not None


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
    grid = as_form(given, Grid)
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
