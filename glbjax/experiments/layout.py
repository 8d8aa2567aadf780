"""Describes an experiment's Dataset: its coordinates, its attributes, and where each pairing's blocks are stored."""

import itertools
import json
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from glbjax.engine.block import Job
from glbjax.engine.dask import Cluster
from glbjax.engine.pairing import Pairing
from glbjax.engine.settings import Settings
from glbjax.engine.threads import Local
from glbjax.errors import InputError
from glbjax.experiments import sweeps
from glbjax.experiments.checking import Checker
from glbjax.experiments.focus import Focus
from glbjax.experiments.tuning import Candidates, Tuning
from glbjax.metrics.stopping import Stopping
from glbjax.protocol import Environment, Metric
from glbjax.protocol.policy import has_proven_width
from glbjax.results.assembly import Layout, MetricLayout, PairingLayout
from glbjax.results.provenance import describe, provenance

Labels = tuple[str, str]
"""Those of an environment and a policy."""
_DIMENSIONS = ("environment", "policy", "seed", "t")


class Described(Protocol):
    """What this module reads of an `Experiment`."""

    envs: dict[str, Environment]
    policies: dict[str, dict[str, Any]]
    metrics: dict[str, Metric]
    settings: Settings
    seeds: int
    rounds: np.ndarray
    variables: list[str]
    focus: Focus | None
    rule: Stopping | None
    jobs: dict[Labels, Job]
    tunings: dict[Labels, Tuning]
    inputs: dict[Labels, dict[str, str]]
    checker: Checker
    executor: Local | Cluster

    @property
    def pairings(self) -> dict[Labels, Pairing]: ...

    def is_settled(self, labels: Labels) -> bool: ...

    def trials(self) -> list[Job]: ...


def layout(experiment: Described) -> Layout:
    """What is known so far of the Dataset."""
    table = [[(env, label) for label in experiment.policies] for env in experiment.envs]
    envs = {label: [env] for label, env in experiment.envs.items()}
    policies = {label: list(row.values()) for label, row in experiment.policies.items()}
    coordinates = sweeps.coordinates("environment", envs)
    coordinates |= sweeps.coordinates("policy", policies)
    coordinates |= _tuned_coordinates(experiment, table)
    played = [*experiment.pairings.values(), *(trial.pairing for trial in experiment.trials())]
    return Layout(
        environments=[str(label) for label in experiment.envs],
        policies=[str(label) for label in experiment.policies],
        pairings=[[_pairing_layout(experiment, labels) for labels in row] for row in table],
        first_seed=experiment.settings.first_seed,
        seeds=experiment.seeds,
        rounds=experiment.rounds.tolist(),
        variables=experiment.variables,
        metrics=metric_layouts(experiment.metrics, played, coordinates),
        coordinates=coordinates,
        attributes=_attributes(experiment, table),
    )


def _pairing_layout(experiment: Described, labels: Labels) -> PairingLayout | None:
    if labels not in experiment.jobs:
        return None
    job = experiment.jobs[labels]
    key = job.key if experiment.is_settled(labels) else None
    described = PairingLayout(inputs=experiment.inputs[labels], key=key, width=job.pairing.portion_size)
    if experiment.focus is not None and key is not None:
        described["seeds"] = job.seeds
    if labels in experiment.tunings:
        described["tuning"] = experiment.tunings[labels].described()
    return described


def _choices(experiment: Described) -> dict[Labels, dict[str, Any]]:
    """The outcome of each tuning that has ended."""
    return {labels: tuning.choice for labels, tuning in experiment.tunings.items() if tuning.choice is not None}


def _tuned_coordinates(experiment: Described, table: list[list[Labels]]) -> dict[str, Any]:
    chosen = {labels: choice["chosen"] for labels, choice in _choices(experiment).items()}
    coordinates = {}
    for keyword in dict.fromkeys(itertools.chain(*chosen.values())):
        flat = [chosen.get(labels, {}).get(keyword) for row in table for labels in row]
        values = np.array(sweeps.as_coordinate(flat), object).reshape(len(experiment.envs), -1).tolist()
        coordinates[f"tuned_{keyword}"] = [["environment", "policy"], values]
    return coordinates


def _attributes(experiment: Described, table: list[list[Labels]]) -> dict[str, Any]:
    policies = {label: _described(experiment, label) for label in experiment.policies}
    attributes = provenance(experiment.envs, policies, _settings(experiment, table), experiment.executor.hardware.name)
    choices = [{"environment": env, "policy": label, **choice} for (env, label), choice in _choices(experiment).items()]
    if choices:
        attributes["tuning"] = json.dumps(choices)
    if doubts := experiment.checker.doubts(experiment.pairings):
        attributes["warnings"] = json.dumps(doubts)
    return attributes


def _settings(experiment: Described, table: list[list[Labels]]) -> dict[str, Any]:
    by_labels = experiment.pairings
    pairings = [[by_labels.get(labels) for labels in row] for row in table]
    settings = experiment.settings._asdict()
    settings["platform"] = settings.pop("hardware").platform
    settings["seeds"] = experiment.seeds
    if experiment.focus is not None:
        settings["focus"] = experiment.focus._asdict()
    settings["precisions"] = [[None if one is None else one.precision for one in row] for row in pairings]
    del settings["engine"]
    settings["engines"] = [[None if one is None else one.engine for one in row] for row in pairings]
    settings["block_size"] = [[None if one is None else one.block_size for one in row] for row in pairings]
    settings["jumped"] = [[None if one is None else one.plan.jumps for one in row] for row in pairings]
    settings["proven_widths"] = [[one is not None and has_proven_width(one.policy) for one in row] for row in pairings]
    if experiment.rule is not None:
        settings["identify"] = describe(experiment.rule)
    if experiment.metrics:
        settings["metrics"] = describe(experiment.metrics)
    return settings


def _described(experiment: Described, label: str) -> Any:
    """The policy, or if it differs between the environments, what each meets."""
    versions = list(experiment.policies[label].values())
    if all(version is versions[0] for version in versions) and not isinstance(versions[0], Candidates):
        return versions[0]
    return {
        env: experiment.jobs[env, label].pairing.policy if experiment.is_settled((env, label)) else "not yet tuned"
        for env in experiment.envs
        if (env, label) in experiment.jobs
    }


def axes_of(name: str, metric: Metric, shape: tuple[int, ...]) -> tuple[str, ...]:
    """The names of the dimensions of one value of a metric."""
    if metric.axes is None:
        return tuple(f"{name}_{number}" for number in range(1, len(shape) + 1))
    if isinstance(metric.axes, str) or len(set(metric.axes)) != len(shape) or set(metric.axes) & set(_DIMENSIONS):
        raise InputError(
            f"metric {name!r} gives values of shape {shape}, so its axes must be a tuple of {len(shape)} new names, "
            f"got {metric.axes!r}"
        )
    return tuple(metric.axes)


def metric_layouts(
    metrics: Mapping[str, Metric], pairings: Iterable[Pairing], coordinates: Iterable[str]
) -> dict[str, MetricLayout]:
    """Each metric's dimensions. One is as long as the longest that any pairing gives it."""
    axes: dict[str, tuple[str, ...]] = {}
    sizes: dict[str, int] = {}
    for pairing in pairings:
        for name, metric in metrics.items():
            if name not in pairing.shapes:
                continue
            own = axes_of(name, metric, pairing.shapes[name])
            if axes.setdefault(name, own) != own:
                raise InputError(f"metric {name!r} must have the same number of dimensions for every policy")
            for axis, size in zip(own, pairing.shapes[name], strict=True):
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
