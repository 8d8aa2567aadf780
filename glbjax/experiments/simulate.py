"""`gb.simulate` and `gb.tune`."""

import collections
import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from glbjax import validation
from glbjax._backend.precision import TOLERANCE
from glbjax.engine.settings import BlockSize
from glbjax.errors import InputError
from glbjax.experiments.arguments import policy_table
from glbjax.experiments.experiment import Experiment
from glbjax.experiments.race import SEEDS, Rules
from glbjax.experiments.sweeps import PerEnvironment, name_of, settings_of, sweep
from glbjax.experiments.tuning import FIRST_SEED
from glbjax.experiments.warnings import FailedFitWarning
from glbjax.metrics.inputs import Metrics
from glbjax.protocol import Environment, Policy
from glbjax.results.folder import Folder


def simulate(
    env: Environment | Mapping[str, Environment],
    policy: Policy | Mapping[str, Policy | Mapping[str, Policy]],
    *,
    horizon: int,
    seeds: int,
    seed: int = 0,
    progress: bool | None = None,
    precision: str = "float64",
    tolerance: float = TOLERANCE,
    engine: str | None = None,
    block_size: BlockSize = None,
    record: Any = None,
    metrics: Metrics | None = None,
    record_refits: bool = False,
    coverage: bool = False,
    jump: bool = True,
    share_batch: bool = False,
    skip_refused: bool = False,
    out: Folder | None = None,
    supersede: bool = False,
    scheduler: str | None = None,
    workers: int | None = None,
) -> xr.Dataset:
    """Runs every policy in every environment, for many seeds.

    Seed number i meets the same instance, arms and reward noise under every policy, and does not depend on how many
    seeds or which other policies are run.

    Args:
        env: An environment, or a mapping from labels to them. A single one is labelled by its class.
        policy: The same for policies. In place of one, a label may have a mapping from the environments' labels to
            the version that each meets.
        horizon: The number of rounds.
        seeds: The number of independent runs.
        seed: The root of all randomness, from 0 to 2**32 - 1.
        progress: Whether to show a bar; by default only in a terminal or a notebook.
        precision: "float64", or "float32", which is faster and may be wrong on a badly scaled problem.
        tolerance: How near each solve must be to the exact one, in standard errors.
        engine: "xla", or "kernel", which plays each seed's whole run in one thread. By default it is the kernel on an
            NVIDIA GPU, for each pairing that suits it, and else XLA.
        block_size: The seeds that are computed together; by default it follows the problem and the kind of device.
            A mapping such as `dict(cpu=64)` sets it for that platform alone.
        record: The rounds at which to keep the regret; by default a linear and a logarithmic grid. The horizon is
            always kept.
        metrics: What else to keep at those rounds: a mapping from names to metrics, such as
            `gb.metrics.EstimationError()`, or to functions of the step. One that a policy cannot give is NaN for it.
        record_refits: Whether to add `refits_so_far`, at those rounds.
        coverage: Whether to add `escaped` (1 if theta* ever left the policy's confidence set, else 0) and that set's
            `radius`. Both are NaN for a policy that keeps no set.
        jump: Whether to play a repeated decision in one draw, where that is exact. Such a run is in float64, and
            shares its instances but not its reward noise with other policies.
        share_batch: Whether the points of a sweep are computed together, to fill a GPU. Only the distribution of
            the results is then fixed, not their bits.
        skip_refused: Whether to leave out the pairings that cannot work, instead of refusing the run. The variable
            `skipped` marks them, and their regret is NaN.
        out: A folder that keeps each block as it ends. Running again does only what is missing, also with more seeds
            or pairings. It takes a longer horizon too. A folder with other results is refused.
        supersede: Instead of refusing such a folder, move its results to a subfolder.
        scheduler: The address of a dask.distributed scheduler, whose workers then play the blocks.
        workers: How many blocks are played at once on this machine; by default one for each core or GPU.

    Returns:
        A Dataset of `regret`, `failed_fits`, `first_failure`, `failure_cause`, `refits`, `best_arm_share`, `seconds`,
        `compile_seconds` and the metrics.
    """
    with Experiment(
        env,
        policy,
        horizon=horizon,
        seeds=seeds,
        seed=seed,
        precision=precision,
        tolerance=tolerance,
        engine=engine,
        block_size=block_size,
        record=record,
        metrics=metrics,
        record_refits=record_refits,
        coverage=coverage,
        jump=jump,
        share_batch=share_batch,
        skip_refused=skip_refused,
        out=out,
        supersede=supersede,
        scheduler=scheduler,
        workers=workers,
    ) as experiment:
        runs = experiment.run(progress)
    assert runs is not None
    return runs


_PASSED_ON = (
    "precision",
    "tolerance",
    "engine",
    "block_size",
    "jump",
    "share_batch",
    "out",
    "supersede",
    "scheduler",
    "workers",
)


def tune(
    env: Environment | Mapping[str, Environment],
    policy: Policy | Mapping[str, Policy],
    *,
    horizon: int,
    seeds: int = SEEDS,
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
        env: An environment, or a mapping from labels to them. Each is tuned for apart.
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
    rules = Rules(seeds, keep_default, widen).checked()
    validation.flag("return_table", return_table)
    options = {name: keywords.pop(name) for name in _PASSED_ON if name in keywords}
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

    options |= {"horizon": horizon, "seed": seed, "first_seed": FIRST_SEED, "record": [horizon]}
    with Experiment(env, candidates, seeds=seeds, **options) as experiment:
        defaults: dict[str, Any] = {}
        if keep_default:
            versions = policy_table(policy, experiment.envs).values()
            if len(versions) != len(grids):
                raise InputError("keep_default needs one default for each policy, and a sweep's points are several")
            defaults = dict(zip(grids, versions, strict=True))
        tunings = experiment.race(rules, grids, defaults, progress)
        # This plays nothing. It warns of the failures in the seeds that all points share, and saves those seeds.
        runs = experiment.run(progress)
    assert runs is not None
    winners = {name: PerEnvironment() for name in grids}
    rows = []
    for (env_label, name), tuning in tunings.items():
        assert tuning.winner is not None and tuning.choice is not None
        winners[name][env_label] = tuning.winner
        rows += [_row(env_label, point) for point in tuning.choice["points"]]
    if later := sum(row["failed_fits"] for row in rows) - int(runs.failed_fits.sum()):
        message = f"{later:,} rounds failed in the later stages of the tuning; return_table=True shows for which points"
        warnings.warn(message, FailedFitWarning, stacklevel=2)
    each = {name: own if isinstance(env, Mapping) else next(iter(own.values())) for name, own in winners.items()}
    best = each if tunes_each else each[""]
    return (best, pd.DataFrame(rows)) if return_table else best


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
