"""`gb.tune`."""

import collections
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import pandas as pd

from glbjax import validation
from glbjax.engine.job import Job
from glbjax.errors import InputError, warn
from glbjax.experiments.grid import Grid, Labels, policy_table
from glbjax.experiments.simulate import Experiment
from glbjax.experiments.sweeps import PerEnvironment, name_of, settings_of, sweep
from glbjax.experiments.tuning import FIRST_SEED, Candidates, Tuning
from glbjax.experiments.warnings import FailedFitWarning
from glbjax.protocol import Environment, Policy
from glbjax.settings import TUNING_SEEDS

_OF_THE_CODE = ("precision", "tolerance", "engine", "block_size", "jump", "share_batch")
_OF_THE_PLACE = ("out", "supersede", "scheduler", "workers")


def tune(
    env: Environment | Mapping[str, Environment],
    policy: Policy | Mapping[str, Policy],
    *,
    horizon: int,
    seeds: int = TUNING_SEEDS,
    seed: int = 0,
    progress: bool | None = None,
    keep_default: bool = False,
    widen: bool = False,
    return_table: bool = False,
    **keywords: Any,
) -> Any:
    """The point of a grid with the least mean regret, on seeds that `gb.simulate` never uses.

    Every point plays the same `seeds` seeds. Those that are not clearly worse than the leader go on to twice as many,
    and then to four times as many. It warns if a winning value is at the edge of its grid.

    Args:
        env: An environment, or a mapping from labels to them. It tunes for each separately.
        policy: A policy, or the points to choose among, as `gb.sweep` gives them. With a grid, also a mapping from
            labels to policies, each of which is tuned, or from the environments' labels to the version that
            each meets.
        horizon: The number of rounds.
        seeds: The number of runs that every point gets.
        seed: The root of all randomness.
        progress: Whether to show a bar.
        keep_default: Whether to try `policy` as it is too, and return it unless a point is clearly better.
        widen: Whether to add points past the grid's edge, up to six, while the leader lies at that edge.
        return_table: Whether to return the points' results too.
        **keywords: The grid, as for `gb.sweep`; and `precision`, `tolerance`, `engine`, `block_size`, `jump`,
            `share_batch`, `out`, `supersede`, `scheduler` and `workers`, as for `gb.simulate`.

    Returns:
        The best policy. For a mapping of environments, a mapping from their labels to their best policies, which
        `gb.simulate` takes as one policy. For a mapping of policies, one from their labels to such results.

        With `return_table`, a pair of that and a DataFrame. It has a row for each environment and point, with the
        point's `label` and values, and its `seeds`, `mean` regret and `failed_fits`. The columns `default` and
        `chosen` mark those points.
    """
    for name, flag in {"keep_default": keep_default, "widen": widen, "return_table": return_table}.items():
        validation.flag(name, flag)
    options = {name: keywords.pop(name) for name in (*_OF_THE_CODE, *_OF_THE_PLACE) if name in keywords}
    if keywords and _has_versions_for(env, policy):
        policy = PerEnvironment(policy)  # type: ignore[arg-type]
    candidates = sweep(policy, **keywords) if keywords else policy
    if not isinstance(candidates, Mapping):
        raise InputError("give the values to choose among as keywords, such as scale=[0.5, 1, 2]")
    # With a grid, each policy of a mapping is tuned apart. The points of a sweep count as one policy.
    tunes_each = bool(keywords) and _has_rivals(policy)
    if keep_default and not (tunes_each or (keywords and isinstance(policy, Policy | PerEnvironment))):
        raise InputError("keep_default needs a policy, which is the default, and the grid as keywords")
    grids = collections.defaultdict[str, list[str]](list)
    for label in candidates:
        grids[name_of(label) if tunes_each else ""].append(label)

    options |= {"tune_seeds": seeds, "tune_keep_default": keep_default, "tune_widen": widen, "first_seed": FIRST_SEED}
    options |= {"horizon": horizon, "seeds": seeds, "seed": seed, "progress": progress, "record": [horizon]}
    with Experiment(env, candidates, **options) as experiment:
        tunings = _tunings(experiment.grid, grids, policy)
        # The Dataset is that of the seeds that all points share. It is saved, and its failures are warned of.
        runs = experiment.results(tunings.values())
    winners = {name: PerEnvironment() for name in grids}
    rows = []
    for (env_label, name), tuning in tunings.items():
        assert tuning.winner is not None and tuning.choice is not None
        winners[name][env_label] = tuning.winner
        rows += [_row(env_label, point) for point in tuning.choice["points"]]
    if later := sum(row["failed_fits"] for row in rows) - int(runs.failed_fits.sum()):
        message = f"{later:,} rounds failed in the later stages of the tuning; return_table=True shows for which points"
        warn(message, FailedFitWarning)
    each = {name: own if isinstance(env, Mapping) else next(iter(own.values())) for name, own in winners.items()}
    best = each if tunes_each else each[""]
    return (best, pd.DataFrame(rows)) if return_table else best


def _tunings(grid: Grid, grids: dict[str, list[str]], policy: Any) -> dict[Labels, Tuning]:
    """A race for each environment and each named grid, whose points are given by their labels."""
    defaults: dict[str, Any] = {name: {} for name in grids}
    if grid.settings.tune_keep_default:
        versions = policy_table(policy, grid.envs).values()
        if len(versions) != len(grids):
            raise InputError("keep_default needs one default for each policy, and a sweep's points are several")
        defaults = dict(zip(grids, versions, strict=True))

    def trial_of(env: str, label: str, policy: Policy) -> Job:
        return grid.jobs.get((env, label)) or grid.job(env, label, policy)

    tunings = {}
    for env, (name, labels) in itertools.product(grid.envs, grids.items()):
        points = Candidates({label: grid.played[env, label] for label in labels}, defaults[name].get(env))
        subject = f"on {env!r}" if len(grids) == 1 else f"{name!r} on {env!r}"
        tunings[env, name] = Tuning(subject, points, grid.settings, functools.partial(trial_of, env))
    return tunings


def _row(env: str, point: dict[str, Any]) -> dict[str, Any]:
    """A point's record, as a row of the table."""
    results = {name: point[name] for name in ("seeds", "mean", "failed_fits", "default", "chosen")}
    return {"environment": str(env), "label": point["label"], **point["values"], **results}


def _has_rivals(policy: Any) -> bool:
    """Whether `policy` is a mapping from labels to policies, other than the points of one sweep."""
    if isinstance(policy, PerEnvironment) or not isinstance(policy, Mapping):
        return False
    return len(set(map(name_of, policy))) > 1 or not any(map(settings_of, policy))


def _has_versions_for(env: Any, policy: Any) -> bool:
    """Whether `policy` is a mapping from the environments' labels."""
    if not isinstance(env, Mapping) or not isinstance(policy, Mapping):
        return False
    return set(policy) <= {*env, *map(name_of, env)}
