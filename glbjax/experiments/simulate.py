"""`gb.simulate` and `gb.identify`, and the experiment that plays a grid as far as its results are not yet stored."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from glbjax._backend import machine
from glbjax._backend.compiling import KEPT
from glbjax._backend.tracing import TOLERANCE
from glbjax.engine.dask import Cluster
from glbjax.engine.executor import Threads, missing, on_executor, run
from glbjax.errors import InputError
from glbjax.experiments import warnings
from glbjax.experiments.grid import Grid
from glbjax.experiments.layout import layout_of
from glbjax.experiments.tuning import Search, settle
from glbjax.keywords import with_keywords_of
from glbjax.metrics.standard import Metrics
from glbjax.protocol import Environment, Policy
from glbjax.results.layout import assemble
from glbjax.results.store import Store
from glbjax.results.workspace import WHOLE, Shard, Workspace
from glbjax.settings import BlockSize, Folder, Settings

if TYPE_CHECKING:  # slow to import
    import xarray as xr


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
) -> "xr.Dataset":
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
        engine: "xla"; "kernel", which plays each seed's whole run in one thread; "draft", for the soonest result of a
            short run; or "python", which calls the policy as plain Python, for debugging. By default it is the kernel
            on an NVIDIA GPU, for each pairing that suits it, and else XLA. A policy that is not `traceable` always
            gets "python".
        block_size: The seeds that are computed together. By default it follows the problem and the kind of device, and
            is smaller for few seeds. A mapping such as `dict(cpu=64)` sets it for that platform alone.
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
    with Experiment(**locals()) as experiment:
        return experiment.results()


@with_keywords_of(simulate)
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
    **options: Any,
) -> "xr.Dataset":
    """Runs each policy until the best arm can be named, for many seeds.

    A run stops once the likelihood-ratio set shows that no arm is better than its centre's best by `epsilon` or more.
    The set is tested whenever the rounds have grown by 1%. A policy with a stopping rule of its own uses that instead.

    Args:
        env: An environment with fixed, finite arms, or a mapping from labels to them.
        policies: A policy, or a mapping from labels to them.
        delta: The probability of naming a wrong arm. It replaces the `delta` of a policy that stops by its own rule.
        epsilon: An arm that is this close to the best in x·theta* counts as right. At 0, tied best arms never stop.
        horizon: The most rounds that a run may take.
        seeds: The number of independent runs.
        radius: That of the set: "curvature", "mixing" or "lipschitz".
        own_rule: False stops every policy by the set.

    Returns:
        The Dataset of `gb.simulate`, whose regret is level once a run has stopped. It also has, for each seed, whether
        it `stopped`, its `stopping_time` in rounds, the `named` arm, and whether that is `correct`. A seed that did not
        stop has the horizon as its time, -1 as its arm, and is not correct.
    """
    rule = {"delta": delta, "epsilon": epsilon, "radius": radius, "own_rule": own_rule}
    with Experiment(env, policies, horizon=horizon, seeds=seeds, identify=rule, **options) as experiment:
        return experiment.results()


class Experiment(contextlib.AbstractContextManager["Experiment"]):
    """A grid, with the executor that plays it and the store that keeps it. The keywords are those of `Settings`.

    Attributes:
        block_bytes: The memory of the largest block. `result_bytes` is that of the results.
        played: How many portions it has played.
    """

    def __init__(self, env: Any, policy: Any, metrics: Metrics | None = None, **keywords: Any) -> None:
        settings = Settings(**keywords)
        if settings.workers is not None and settings.scheduler is not None:
            raise InputError("workers counts the threads on this machine, and a scheduler has workers of its own")
        self.workspace = None if settings.out is None else Workspace(settings.out, settings.supersede)
        self.store: Store = {}
        if self.workspace is not None:
            self.store = self.workspace.store
            settings = dataclasses.replace(settings, begun=self.workspace.begun())
        self.played = 0
        self.executor = Threads(settings.workers) if settings.scheduler is None else Cluster(settings.scheduler)
        try:
            self.grid = Grid(env, policy, metrics, on_executor(settings, self.executor))
            self._check(self.grid)
        except BaseException:
            self.executor.close()
            raise

    def __exit__(self, *_: Any) -> None:
        self.executor.close()

    def _check(self, grid: Grid) -> None:
        """Refuses what does not fit the memory or the folder, and gives the warnings that need no results."""
        layout = layout_of(grid)
        self.result_bytes = grid.require_memory(layout["metrics"])
        trials = [(labels, trial) for labels, tuning in grid.tunings.items() for trial in tuning.grid]
        distinct = {(job.outline, job.signature): (labels, job) for labels, job in [*trials, *grid.jobs.items()]}
        sizes = [(job.block_bytes(), job.block_size, labels) for labels, job in distinct.values()]
        self.block_bytes, block_size, (env, label) = max(sizes)
        self.has_kernels = any(job.engine == machine.KERNEL for job in grid.jobs.values())
        subject = f"a block of {block_size:,} seeds of {label!r} on {env!r}"
        self.executor.require(self.block_bytes, 0 if self.workspace else self.result_bytes, subject, self.has_kernels)
        if self.workspace is not None:
            self.workspace.check(layout)
        warnings.warn_of_precision(grid.too_fine)
        warnings.warn_of_guarantees(grid.jobs)
        warnings.warn_of_absent_metrics(grid.jobs)
        if self.executor.hardware.is_accelerator:
            warnings.warn_of_idle_card(grid.jobs, grid.settings.seeds)

    def results(self, searches: Iterable[Search] = ()) -> "xr.Dataset":
        """Plays all that is missing, after any further searches, and gives the Dataset."""
        runs = self.run(WHOLE, searches)
        if runs is None:
            raise OSError("some blocks were damaged or removed during the run; run it again")
        return runs

    def run(self, shard: Shard, searches: Iterable[Search] = ()) -> "xr.Dataset | None":
        """The Dataset, or None if other shards still owe portions."""
        grid, workspace = self.grid, self.workspace
        if shard != WHOLE and any(job.outline.reads_from_python for job in grid.jobs.values()):
            raise InputError("a run in plain Python, or with a callback into it, cannot be sharded; use a scheduler")
        with contextlib.nullcontext() if workspace is None else workspace.claimed(layout_of(grid), shard):
            self._search(list(searches), shard)
            self._tune(shard)
            self._search(grid.focusings(), shard)
            self._announce()
            self.played += run(grid.jobs.values(), self.store, self.executor, shard)
            runs = assemble(layout_of(grid), self.store) if workspace is None else workspace.finish(layout_of(grid))
        if runs is not None:
            warnings.warn_of_failures(runs, grid.jobs)
        return runs

    def _search(self, searches: Iterable[Search], shard: Shard) -> None:
        """Every shard needs a search's results. It plays its own, and then those that no other has stored."""
        number, count = shard
        while going := [search for search in searches if not settle(search, self.store)]:
            self._announce()
            jobs = [job for search in going for job in search.jobs()]
            for turn in range(count):
                self.played += run(jobs, self.store, self.executor, ((number + turn) % count, count))
            if missing(jobs, self.store):
                raise OSError("a block was damaged as it was written; run the study again")
        self.grid.take_winners()

    def _tune(self, shard: Shard) -> None:
        """Races a few programs' tunings at a time, so that their code stays compiled from one stage to the next."""
        grid = self.grid
        signatures = list(dict.fromkeys(grid.jobs[labels].signature for labels in grid.tunings))
        for first in range(0, len(signatures), KEPT):
            group = [labels for labels, job in grid.jobs.items() if job.signature in signatures[first : first + KEPT]]
            self._search([grid.tunings[labels] for labels in group if labels in grid.tunings], shard)
            if shard == WHOLE and len(signatures) > KEPT:
                jobs = [grid.jobs[labels].filled(grid.jobs[labels].seeds, grid.settings.seeds) for labels in group]
                self.played += run(jobs, self.store, self.executor)

    def _announce(self) -> None:
        """Records what the searches have decided, so that a partial folder can be read."""
        self.grid.take_winners()
        if self.workspace is not None:
            self.workspace.announce(layout_of(self.grid))
