"""What a Dataset holds: its layout, the record of how it was made, and how stored portions are put together into it."""

import dataclasses
import functools
import hashlib
import inspect
import itertools
import json
import math
import platform
from collections.abc import Iterator, Mapping
from importlib import metadata
from typing import TYPE_CHECKING, Any, NamedTuple, NotRequired, TypedDict

import jax
import numpy as np

from glbjax._backend import keys
from glbjax._backend.digests import has_users_class
from glbjax.errors import first_few
from glbjax.metrics.standard import CURVE, MARKS, RUN, VARIABLES
from glbjax.protocol import Failure
from glbjax.results.store import Arrays, Store

if TYPE_CHECKING:  # slow to import
    import xarray as xr

_LIBRARIES = ("glbjax", "jax", "jaxlib", "equinox", "optax", "numpy", "xarray")
_INLINE_ENTRIES = 10_000


class PairingLayout(TypedDict):
    inputs: dict[str, str]
    """Digests of all that its results depend on."""
    key: str | None
    """Where its portions are stored; None until it has been tuned."""
    width: int
    """The seeds in each portion."""
    seeds: NotRequired[int]
    """How many it plays, where a study's focus decides that."""
    tuning: NotRequired[dict[str, Any]]
    """How it is tuned, so that a refused rerun can say what changed."""


class MetricLayout(TypedDict):
    over_rounds: bool
    sizes: dict[str, int]
    """The dimensions of one value, in order."""
    best: str | None


class Layout(TypedDict):
    """All that the Dataset holds apart from the portions, as JSON data."""

    environments: list[str]
    policies: list[str]
    pairings: list[list[PairingLayout | None]]
    """None for one that is skipped."""
    first_seed: int
    seeds: int
    rounds: list[int]
    variables: list[str]
    metrics: dict[str, MetricLayout]
    """The user's."""
    coordinates: dict[str, Any]
    """For each name, its dimensions and values. A missing number is None."""
    attributes: dict[str, Any]


def pairings_of(layout: Layout) -> dict[tuple[str, str], PairingLayout]:
    """Those that are not skipped, by the labels of the environment and the policy."""
    labels = itertools.product(layout["environments"], layout["policies"])
    every = zip(labels, itertools.chain.from_iterable(layout["pairings"]), strict=True)
    return {pair: pairing for pair, pairing in every if pairing is not None}


def dimensions_of(variable: str) -> tuple[str, ...]:
    """Those that a variable has before any selection. One that a user added is taken to be a curve."""
    return VARIABLES[variable].dimensions if variable in VARIABLES else MARKS.get(variable, CURVE)


def size(runs: int, rounds: int, variables: list[str], metrics: dict[str, MetricLayout]) -> int:
    """The bytes of a Dataset with this many runs, over all its pairings, and this many recorded rounds."""
    entries = sum(rounds if "t" in dimensions_of(name) else 1 for name in variables)
    for metric in metrics.values():
        entries += math.prod(metric["sizes"].values()) * (rounds if metric["over_rounds"] else 1)
    return 8 * runs * entries


class Place(NamedTuple):
    """Where a portion belongs in the Dataset, and where it is stored."""

    pairing: tuple[int, int]
    seeds: slice
    key: str | None
    number: int


def seeds_in(portion: Arrays | None) -> int:
    """How many seeds a portion holds, which may be more or fewer than a later run wants; 0 if it is absent."""
    return 0 if portion is None else len(portion["refits"])


def _seeds_of(pairing: PairingLayout | None, layout: Layout) -> int:
    return layout["seeds"] if pairing is None else pairing.get("seeds", layout["seeds"])


def places(layout: Layout) -> Iterator[Place]:
    """Those of all the portions."""
    for i, row in enumerate(layout["pairings"]):
        for j, pairing in enumerate(row):
            if pairing is None:
                continue
            count = _seeds_of(pairing, layout)
            for number, first in enumerate(range(0, count, pairing["width"])):
                seeds = slice(first, min(first + pairing["width"], count))
                yield Place((i, j), seeds, pairing["key"], number)


def _coordinate(values: list[Any]) -> np.ndarray:
    array = np.array(values)
    return array.astype(float) if array.dtype == object else array


def _dataset(variables: dict[str, Any], labels: dict[str, np.ndarray], others: dict[str, Any]) -> "xr.Dataset":
    """`xr.Dataset(variables, labels | others)`. Built that way, it would take half a second to import Dask."""
    import pandas as pd
    import xarray as xr

    indexes = {}
    coordinates: dict[Any, xr.Variable] = {}
    for name, values in labels.items():
        index = pd.Index(values, dtype=object if values.dtype.kind == "U" else None)
        indexes[name] = xr.indexes.PandasIndex(index, name, coord_dtype=values.dtype)
        coordinates |= indexes[name].create_variables()
    coordinates |= {name: xr.Variable(axes, values, fastpath=True) for name, (axes, values) in others.items()}
    data = {name: xr.Variable(axes, values, fastpath=True) for name, (axes, values) in variables.items()}
    return xr.Dataset(data, xr.Coordinates(coordinates, indexes))


def _blank(layout: Layout) -> "xr.Dataset":
    """The Dataset before any portion is put into it."""
    labels = {
        "environment": np.array(layout["environments"]),
        "policy": np.array(layout["policies"]),
        "seed": layout["first_seed"] + np.arange(layout["seeds"]),
        "t": np.array(layout["rounds"], np.int64),
    }
    sizes = {name: len(values) for name, values in labels.items()}
    kinds = {name: VARIABLES[name][:2] for name in layout["variables"]}
    for name, metric in layout["metrics"].items():
        leading = CURVE if metric["over_rounds"] else RUN
        kinds[name] = ((*leading, *metric["sizes"]), np.nan)
        sizes |= metric["sizes"]
    variables = {
        name: (dimensions, np.full([sizes[dimension] for dimension in dimensions], absent))
        for name, (dimensions, absent) in kinds.items()
    }
    others = {name: (dimensions, _coordinate(values)) for name, (dimensions, values) in layout["coordinates"].items()}
    runs = _dataset(variables, labels, others)
    runs.attrs = layout["attributes"]
    runs.regret.attrs["long_name"] = "cumulative pseudo-regret"
    for name, metric in layout["metrics"].items():
        if best := metric["best"]:
            runs[name].attrs["best"] = best
    if "failure_cause" in runs:
        runs.failure_cause.attrs["meanings"] = ", ".join(f"{cause.value} {cause.name.lower()}" for cause in Failure)
    return runs


def assemble(layout: Layout, store: Store) -> "xr.Dataset":
    """The Dataset. If portions are absent or damaged, the variable `missing` marks their seeds.

    The variable `spared` marks the seeds that a study's focus did not ask for.
    """
    runs = _blank(layout)
    whole = {name: variable.values for name, variable in runs.data_vars.items()}
    skipped = np.array([[pairing is None for pairing in row] for row in layout["pairings"]])
    counts = [[_seeds_of(pairing, layout) for pairing in row] for row in layout["pairings"]]
    spared = np.arange(layout["seeds"]) >= np.array(counts)[..., None]
    missing = ~spared & ~skipped[..., None]
    for pairing, seeds, key, number in places(layout):
        portion = None if key is None else store.get((key, number))
        if portion is None:
            continue
        wanted = min(seeds.stop - seeds.start, seeds_in(portion))
        seeds = slice(seeds.start, seeds.start + wanted)
        missing[(*pairing, seeds)] = False
        whole["seconds"][pairing] += portion["seconds"] * wanted / seeds_in(portion)
        whole["compile_seconds"][pairing] = max(whole["compile_seconds"][pairing], portion["compile_seconds"])
        for name, values in portion.items():
            if values.ndim > 0:
                # A metric's value may be shorter for this pairing than for another.
                filled = [slice(length) for length in values.shape[1:]]
                whole[name][pairing][(seeds, *filled)] = values[:wanted]

    for name, marked in {"skipped": skipped, "spared": spared, "missing": missing}.items():
        if marked.any():
            runs[name] = (MARKS[name], marked)
    return runs


def what_is_missing(runs: "xr.Dataset") -> str:
    """A sentence on the seeds that a partial Dataset lacks."""
    counts = runs.missing.sum("seed").to_series()
    parts = [f"{count:,} of {policy!r} on {env!r}" for (env, policy), count in counts.items() if count > 0]
    listed = first_few(parts, 8, rest="more pairings lack some")
    return f"of {runs.sizes['seed']:,} seeds, these are missing: {listed}"


def describe(value: Any, public_only: bool = False) -> Any:
    """A configuration object as plain JSON data, in the form of a study file.

    With `public_only` it has only the fields whose names lack a leading underscore, as saved agents of format 1 do.
    """
    again = functools.partial(describe, public_only=public_only)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {"kind": _name(type(value))} | {
            name: again(getattr(value, name)) for name in _deciding(value, public_only)
        }
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = keys.to_numpy(value)
        if array.size <= _INLINE_ENTRIES:
            return again(array.tolist())
        return {"shape": array.shape, "dtype": str(array.dtype), "sha256": hashlib.sha256(array.tobytes()).hexdigest()}
    if isinstance(value, Mapping):
        return {str(key): again(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [again(entry) for entry in value]
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and np.isfinite(value)):
        return value
    return _name(value) if hasattr(value, "__qualname__") else repr(value)


def _deciding(value: Any, public_only: bool) -> list[str]:
    """The attributes that decide what an object does."""
    fields = [field.name for field in dataclasses.fields(value)]
    public = [name for name in fields if not name.startswith("_")]
    if public_only:
        return public
    if has_users_class(value):
        return fields
    # A built-in class works out its private fields from its keywords, each of which can be read back.
    keywords = [name for name in inspect.signature(type(value).__init__).parameters if hasattr(value, name)]
    return list(dict.fromkeys(public + keywords))


def _name(definition: Any) -> str:
    module = getattr(definition, "__module__", None) or ""
    return definition.__qualname__ if module.startswith("glbjax.") else f"{module}.{definition.__qualname__}"


@functools.cache
def version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "unknown"


def provenance(
    envs: Mapping[str, Any], policies: Mapping[str, Any], settings: dict[str, Any], device: str
) -> dict[str, Any]:
    """The Dataset's attributes. Nested ones are JSON text, since netCDF attributes are flat."""
    configuration = {**settings, "environments": describe(envs), "policies": describe(policies)}
    versions = {"python": platform.python_version(), **{library: version(library) for library in _LIBRARIES}}
    return {
        "seed": settings["seed"],
        "device": device,
        "configuration": json.dumps(configuration),
        "versions": json.dumps(versions),
    }
