"""Describes a grid's Dataset: its coordinates, its attributes, and where each pairing's blocks are stored."""

import itertools
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from glbjax.engine.job import Job
from glbjax.errors import InputError
from glbjax.experiments import sweeps
from glbjax.experiments.grid import Grid, Labels
from glbjax.experiments.tuning import Candidates
from glbjax.experiments.warnings import caveat
from glbjax.metrics.standard import CURVE
from glbjax.protocol import Metric
from glbjax.protocol.policy import has_proven_width
from glbjax.results.layout import Layout, MetricLayout, PairingLayout, describe, provenance

_RECORDED = ("horizon", "seed", "seeds", "first_seed", "precision", "tolerance", "coverage", "jump", "record_refits")


def layout_of(grid: Grid) -> Layout:
    """What is known so far of the Dataset."""
    table = [[(env, label) for label in grid.policies] for env in grid.envs]
    coordinates = sweeps.coordinates("environment", {label: [env] for label, env in grid.envs.items()})
    coordinates |= sweeps.coordinates("policy", {label: list(row.values()) for label, row in grid.policies.items()})
    choices = {labels: tuning.choice for labels, tuning in grid.tunings.items() if tuning.choice is not None}
    coordinates |= _tuned_coordinates({labels: choice["chosen"] for labels, choice in choices.items()}, table)

    policies = {label: _described(grid, label) for label in grid.policies}
    attributes = provenance(grid.envs, policies, _settings(grid, table), grid.settings.hardware.name)
    if choices:
        tunings = [{"environment": env, "policy": label, **choice} for (env, label), choice in choices.items()]
        attributes["tuning"] = json.dumps(tunings)
    if doubts := _doubts(grid):
        attributes["warnings"] = json.dumps(doubts)
    return Layout(
        environments=[str(label) for label in grid.envs],
        policies=[str(label) for label in grid.policies],
        pairings=[[_pairing_layout(grid, labels) for labels in row] for row in table],
        first_seed=grid.settings.first_seed,
        seeds=grid.settings.seeds,
        rounds=grid.rounds.tolist(),
        variables=grid.variables,
        metrics=_metric_layouts(grid.metrics, [*grid.jobs.values(), *grid.trials()], coordinates),
        coordinates=coordinates,
        attributes=attributes,
    )


def _pairing_layout(grid: Grid, labels: Labels) -> PairingLayout | None:
    if labels not in grid.jobs:
        return None
    job = grid.jobs[labels]
    key = job.key if labels in grid.played else None
    described = PairingLayout(inputs=job.inputs, key=key, width=job.portion_size)
    if grid.focus is not None and key is not None:
        described["seeds"] = job.seeds
    if labels in grid.tunings:
        described["tuning"] = grid.tunings[labels].described()
    return described


def _tuned_coordinates(chosen: dict[Labels, dict[str, Any]], table: list[list[Labels]]) -> dict[str, Any]:
    coordinates = {}
    for keyword in dict.fromkeys(itertools.chain(*chosen.values())):
        flat = [chosen.get(labels, {}).get(keyword) for row in table for labels in row]
        values = np.array(sweeps.as_coordinate(flat), object).reshape(len(table), -1).tolist()
        coordinates[f"tuned_{keyword}"] = [["environment", "policy"], values]
    return coordinates


def _doubts(grid: Grid) -> list[dict[str, str]]:
    """The warnings that bear on the results, each with its environment and policy, for a report."""
    found = []
    for (env, policy), job in grid.jobs.items():
        texts = list(dict.fromkeys(grid.warned.get((env, policy), [])))
        if lacking := caveat(job):
            texts.append(f"the guarantee in the policy's paper is only for {lacking}")
        if reason := grid.too_fine.get((env, policy)):
            texts.append(f"float32 may give wrong results, since {reason}")
        found += [{"environment": env, "policy": policy, "text": text} for text in texts]
    return found


def _settings(grid: Grid, table: list[list[Labels]]) -> dict[str, Any]:
    def of_each(read: Any, if_skipped: Any = None) -> list[list[Any]]:
        return [[read(grid.jobs[labels]) if labels in grid.jobs else if_skipped for labels in row] for row in table]

    settings = {name: getattr(grid.settings, name) for name in (*_RECORDED, "share_batch")}
    settings |= {
        "platform": grid.settings.hardware.platform,
        "precisions": of_each(lambda job: job.spec.precision),
        "engines": of_each(lambda job: job.engine),
        "block_size": of_each(lambda job: job.block_size),
        "jumped": of_each(lambda job: job.spec.jumps),
        "proven_widths": of_each(lambda job: has_proven_width(job.spec.policy), if_skipped=False),
    }
    if grid.focus is not None:
        settings["focus"] = grid.focus._asdict()
    if grid.rule is not None:
        settings["identify"] = describe(grid.rule)
    if grid.metrics:
        settings["metrics"] = describe(grid.metrics)
    return settings


def _described(grid: Grid, label: str) -> Any:
    """The policy, or if it differs between the environments, what each meets."""
    versions = list(grid.policies[label].values())
    if all(version is versions[0] for version in versions) and not isinstance(versions[0], Candidates):
        return versions[0]
    return {env: grid.played.get((env, label), "not yet tuned") for env in grid.envs if (env, label) in grid.jobs}


def axes_of(name: str, metric: Metric, shape: tuple[int, ...]) -> tuple[str, ...]:
    """The names of the dimensions of one value of a metric."""
    if metric.axes is None:
        return tuple(f"{name}_{number}" for number in range(1, len(shape) + 1))
    if isinstance(metric.axes, str) or len(set(metric.axes)) != len(shape) or set(metric.axes) & set(CURVE):
        raise InputError(
            f"metric {name!r} gives values of shape {shape}, so its axes must be a tuple of {len(shape)} new names, "
            f"got {metric.axes!r}"
        )
    return tuple(metric.axes)


def _metric_layouts(
    metrics: Mapping[str, Metric], jobs: list[Job], coordinates: Iterable[str]
) -> dict[str, MetricLayout]:
    """Each metric's dimensions. One is as long as the longest that any pairing gives it."""
    axes: dict[str, tuple[str, ...]] = {}
    sizes: dict[str, int] = {}
    for job in jobs:
        shapes = job.outline.shapes
        for name, metric in metrics.items():
            if name not in shapes:
                continue
            own = axes_of(name, metric, shapes[name])
            if axes.setdefault(name, own) != own:
                raise InputError(f"metric {name!r} must have the same number of dimensions for every policy")
            for axis, size in zip(own, shapes[name], strict=True):
                sizes[axis] = max(size, sizes.get(axis, 0))
    taken = {*sizes, *coordinates}
    for name in metrics:
        if name in taken:
            raise InputError(f"the results use the name {name!r} for a coordinate; give the metric another")
    layouts = {}
    for name, metric in metrics.items():
        own_sizes = {axis: sizes[axis] for axis in axes.get(name, ())}
        layouts[name] = MetricLayout(over_rounds=not metric.final_only, sizes=own_sizes, best=metric.prefers)
    return layouts
