"""`gb.identify`."""

import inspect
from collections.abc import Mapping
from typing import Any

import xarray as xr

from glbjax import validation
from glbjax.experiments.experiment import Experiment
from glbjax.experiments.simulate import simulate
from glbjax.protocol import Environment, Policy


def identify(
    env: Environment | Mapping[str, Environment],
    policies: Policy | Mapping[str, Policy | Mapping[str, Policy]],
    delta: float = 0.05,
    epsilon: float = 0.0,
    *,
    horizon: int,
    seeds: int,
    radius: str = "curvature",
    own_rule: bool = True,
    progress: bool | None = None,
    **options: Any,
) -> xr.Dataset:
    """Runs each policy until the best arm can be named, for many seeds.

    A run stops once the likelihood-ratio set shows that no arm is better than its centre's best by `epsilon` or more.
    The set is tested whenever the rounds have grown by 1%. A policy with a stopping rule of its own uses that instead.

    Args:
        env: An environment with fixed, finite arms, or a mapping from labels to them.
        policies: A policy, or a mapping from labels to them.
        delta: The chance of naming a wrong arm. It replaces the `delta` of a policy that stops by its own rule.
        epsilon: An arm that is this close to the best in x·theta* counts as right. At 0, tied best arms never stop.
        horizon: The most rounds that a run may take.
        seeds: The number of independent runs.
        radius: That of the set: "curvature", "mixing" or "lipschitz".
        own_rule: False stops every policy by the set.
        progress: Whether to show a bar.
        **options: The other keywords of `gb.simulate`.

    Returns:
        The Dataset of `gb.simulate`, whose regret is level once a run has stopped. It also has, for each seed, whether
        it `stopped`, its `stopping_time` in rounds, the `named` arm, and whether that is `correct`. A seed that did not
        stop has the horizon as its time, -1 as its arm, and is not correct.
    """
    for name in options:
        validation.choice("keyword", name, list(inspect.signature(simulate).parameters)[2:])
    rule = {"delta": delta, "epsilon": epsilon, "radius": radius, "own_rule": own_rule}
    with Experiment(env, policies, horizon=horizon, seeds=seeds, identify=rule, **options) as experiment:
        runs = experiment.run(progress)
    assert runs is not None
    return runs
