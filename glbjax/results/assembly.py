"""Puts the stored portions together into the Dataset."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
import xarray as xr

from glbjax.protocol import Failure
from glbjax.results.store import Store, seeds_in

_PAIR = ("environment", "policy")
_RUN = (*_PAIR, "seed")
_VARIABLES: dict[str, tuple[tuple[str, ...], Any]] = {
    "regret": ((*_RUN, "t"), np.nan),
    "failed_fits": (_RUN, 0),
    "first_failure": (_RUN, 0),
    "failure_cause": (_RUN, 0),
    "refits": (_RUN, 0),
    "best_arm_share": (_RUN, np.nan),
    "seconds": (_PAIR, 0.0),
    "compile_seconds": (_PAIR, 0.0),
    "radius": ((*_RUN, "t"), np.nan),
    "escaped": (_RUN, np.nan),
    "refits_so_far": ((*_RUN, "t"), np.nan),
    "stopping_time": (_RUN, np.nan),
    "stopped": (_RUN, False),
    "named": (_RUN, -1),
    "correct": (_RUN, False),
}
"""The dimensions of each, and the value where there is none."""
ALWAYS = (
    "regret",
    "failed_fits",
    "first_failure",
    "failure_cause",
    "refits",
    "best_arm_share",
    "seconds",
    "compile_seconds",
)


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
    best: NotRequired[str | None]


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
    metrics: NotRequired[dict[str, MetricLayout]]
    """The user's. Folders that were written before there were metrics lack it."""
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
    known = {"missing": _RUN, "spared": _RUN, "skipped": _PAIR}
    known |= {name: dimensions for name, (dimensions, _) in _VARIABLES.items()}
    return known.get(variable, known["regret"])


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


def _blank(layout: Layout) -> xr.Dataset:
    """The Dataset before any portion is put into it."""
    coordinates: dict[str, Any] = {
        "environment": layout["environments"],
        "policy": layout["policies"],
        "seed": layout["first_seed"] + np.arange(layout["seeds"]),
        "t": np.array(layout["rounds"], np.int64),
    }
    sizes = {name: len(values) for name, values in coordinates.items()}
    kinds = {name: _VARIABLES[name] for name in layout["variables"]}
    for name, metric in layout.get("metrics", {}).items():
        leading = (*_RUN, "t") if metric["over_rounds"] else _RUN
        kinds[name] = ((*leading, *metric["sizes"]), np.nan)
        sizes |= metric["sizes"]
    variables = {
        name: (dimensions, np.full([sizes[dimension] for dimension in dimensions], absent))
        for name, (dimensions, absent) in kinds.items()
    }
    for name, (dimensions, values) in layout["coordinates"].items():
        coordinates[name] = (dimensions, _coordinate(values))
    runs = xr.Dataset(variables, coordinates, layout["attributes"])
    runs.regret.attrs["long_name"] = "cumulative pseudo-regret"
    for name, metric in layout.get("metrics", {}).items():
        if best := metric.get("best"):
            runs[name].attrs["best"] = best
    if "failure_cause" in runs:
        runs.failure_cause.attrs["meanings"] = ", ".join(f"{cause.value} {cause.name.lower()}" for cause in Failure)
    return runs


def assemble(layout: Layout, store: Store) -> xr.Dataset:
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
        portion = None if key is None else store.read(key, number)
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

    if skipped.any():
        runs["skipped"] = (_PAIR, skipped)
    if spared.any():
        runs["spared"] = (_RUN, spared)
    if missing.any():
        runs["missing"] = (_RUN, missing)
    return runs


def what_is_missing(runs: xr.Dataset) -> str:
    """A sentence on the seeds that a partial Dataset lacks."""
    counts = runs.missing.sum("seed").to_series()
    short = counts[counts > 0]
    parts = [f"{count:,} of {policy!r} on {env!r}" for (env, policy), count in short.iloc[:8].items()]
    more = f", and some of {len(short) - 8:,} more pairings" if len(short) > 8 else ""
    return f"of {runs.sizes['seed']:,} seeds, these are missing: {'; '.join(parts)}{more}"
