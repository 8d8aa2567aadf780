"""Describes an experiment's Dataset: its coordinates, its attributes, and where each pairing's blocks are stored."""

import itertools
import json
from typing import Any, Protocol

import numpy as np

from glbjax.core.environment import Environment
from glbjax.core.metric import Metric
from glbjax.core.policy import has_proven_width
from glbjax.engine.cluster import Cluster
from glbjax.engine.local import Local
from glbjax.engine.pairing import Pairing
from glbjax.engine.settings import Settings
from glbjax.engine.work import Job
from glbjax.experiments import sweeps
from glbjax.experiments.checking import Checker
from glbjax.experiments.choosing import Candidates, Tuning
from glbjax.experiments.focus import Focus
from glbjax.experiments.variables import metric_layouts
from glbjax.metrics.stopping import Stopping
from glbjax.results.assembly import Layout, PairingLayout
from glbjax.results.provenance import describe, provenance

Labels = tuple[str, str]
"""Those of an environment and a policy."""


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
