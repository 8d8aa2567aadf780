"""Every pairing of some environments and policies: checked, tuned, and played as far as it is not yet stored."""

import contextlib
import functools
import itertools
import uuid
from collections.abc import Iterable
from typing import Any

import xarray as xr

from glbjax import validation
from glbjax._backend import machine
from glbjax._backend.digests import digest
from glbjax.engine import fingerprint
from glbjax.engine.block import Job, Portion, pack
from glbjax.engine.dask import Cluster
from glbjax.engine.pairing import Pairing
from glbjax.engine.programs import KEPT
from glbjax.engine.settings import Settings
from glbjax.engine.threads import Local, progress_bar
from glbjax.errors import InputError, Refusal
from glbjax.experiments import sweeps
from glbjax.experiments.arguments import from_table, labelled, policy_table, under_rule
from glbjax.experiments.checking import Checker, on_executor, with_alternatives
from glbjax.experiments.focus import Focus
from glbjax.experiments.layout import Labels, layout
from glbjax.experiments.race import SEEDS, Rules
from glbjax.experiments.tuning import FIRST_SEED, Candidates, Tuning
from glbjax.experiments.warnings import (
    warn_of_absent_metrics,
    warn_of_failures,
    warn_of_guarantees,
    warn_of_idle_card,
    warn_of_padding,
    warn_of_precision,
)
from glbjax.metrics import stopping
from glbjax.metrics.inputs import Metrics, checked_metrics
from glbjax.protocol import Environment, Policy
from glbjax.results import assembly
from glbjax.results.assembly import Layout, MetricLayout
from glbjax.results.folder import Folder
from glbjax.results.store import MemoryStore, Store, seeds_in
from glbjax.results.workspace import WHOLE, Shard, Workspace
from glbjax.rounds.recorded import recorded_rounds

PAIRING_LIMIT = 10_000


class Experiment(contextlib.AbstractContextManager["Experiment"]):
    """Building one refuses what cannot run, before anything compiles. The keywords are those of `gb.simulate`.

    Attributes:
        jobs: Those of the pairings that are not skipped. Until one has been tuned, one of its trials stands in for it.
        focus: If there is one, `seeds` is the most that a pairing gets.
        tunings: Those of the pairings that are tuned.
        inputs: The digests of each pairing's inputs, if it is stored in a folder.
        rule: The stopping rule of `gb.identify`, or None.
        played: How many portions the last `run` played.
    """

    def __init__(
        self,
        env: Any,
        policy: Any,
        *,
        seeds: int,
        record: Any = None,
        metrics: Metrics | None = None,
        tune_seeds: int = SEEDS,
        tune_keep_default: bool = False,
        tune_widen: bool = False,
        focus: Any = None,
        identify: Any = None,
        skip_refused: bool = False,
        out: Folder | None = None,
        supersede: bool = False,
        scheduler: str | None = None,
        workers: int | None = None,
        **settings: Any,
    ) -> None:
        self.envs: dict[str, Environment] = labelled("environment", env, Environment)
        self.policies = policy_table(policy, self.envs)
        self.metrics = checked_metrics(metrics)
        self.settings = Settings.checked(**settings)
        self.seeds = validation.integer("seeds", seeds, minimum=1)
        self.rules = Rules(tune_seeds, tune_keep_default, tune_widen).checked("tune_")
        self.focus = None if focus is None else from_table("focus", focus, Focus).checked()
        self.workers = None if workers is None else validation.integer("workers", workers, minimum=1, maximum=4096)
        if workers is not None and scheduler is not None:
            raise InputError("workers counts the threads on this machine, and a scheduler has workers of its own")
        self._skip_refused = validation.flag("skip_refused", skip_refused)
        self.rounds = recorded_rounds(record, self.settings.horizon)
        self.workspace = None if out is None else Workspace(out, validation.flag("supersede", supersede))
        self.store: Store = MemoryStore() if self.workspace is None else self.workspace.store
        self.variables = list(assembly.ALWAYS)
        if self.settings.coverage:
            self.variables += ["radius", "escaped"]
        if self.settings.record_refits:
            self.variables += ["refits_so_far"]
        self.rule: stopping.Stopping | None = None
        every_metric = dict(self.metrics)
        if identify is not None:
            self.rule = every_metric[stopping.NAME] = from_table("identify", identify, stopping.Stopping)
            self.variables += stopping.VARIABLES
            self._obey_rule(self.rule)
        versions = [version for row in self.policies.values() for version in row.values()]
        check_pairings(sum(len(one.policies) if isinstance(one, Candidates) else 1 for one in versions))
        self._require_memory({})

        self.jobs: dict[Labels, Job] = {}
        self.tunings: dict[Labels, Tuning] = {}
        self.played = 0
        self.inputs: dict[Labels, dict[str, str]] = {}
        self._numbers = itertools.count()
        self._occasion = uuid.uuid4().hex
        self.checker = Checker(every_metric)
        self.executor = Local(self.workers) if scheduler is None else Cluster(scheduler)
        try:
            self._prepare()
        except BaseException:
            self.executor.close()
            raise

    def __exit__(self, *_: Any) -> None:
        self.executor.close()

    @property
    def pairings(self) -> dict[Labels, Pairing]:
        return {labels: job.pairing for labels, job in self.jobs.items()}

    def _obey_rule(self, rule: stopping.Stopping) -> None:
        versions = [version for row in self.policies.values() for version in row.values()]
        if self.focus is not None or any(isinstance(version, Candidates) for version in versions):
            raise InputError("tuning and a focus go by regret, so a study with identify cannot have them; use sweep")
        for label, row in self.policies.items():
            swept = {"delta", "epsilon"} & sweeps.settings_of(label).keys()
            if swept and any(rule.defers_to(version) for version in row.values()):  # type: ignore[arg-type]
                raise InputError(
                    f"{label!r} sweeps {min(swept)}, which identify sets itself; make a run for each value"
                )
        obeying = {id(version): under_rule(version, rule) for version in versions}  # type: ignore[arg-type]
        for row in self.policies.values():
            row.update({env: obeying[id(version)] for env, version in row.items()})

    def _require_memory(self, metrics: dict[str, MetricLayout]) -> None:
        runs = len(self.envs) * len(self.policies) * self.seeds
        # The Dataset is built from the blocks, or written to a file, beside itself.
        self.result_bytes = 2 * assembly.size(runs, len(self.rounds), self.variables, metrics)
        subject = f"the results of {self.seeds:,} seeds at {len(self.rounds):,} recorded rounds"
        machine.require(self.result_bytes, subject, "use fewer seeds, or keep fewer rounds with record")

    def _prepare(self) -> None:
        self.settings = on_executor(self.settings, self.executor)
        for env in self.envs:
            self._add_pairings(env)
        if self.metrics:
            self._require_memory(self.layout()["metrics"])

        trials = [(labels, trial.pairing) for labels, tuning in self.tunings.items() for trial in tuning.grid]
        (env, label), self.largest = max([*self.pairings.items(), *trials], key=lambda item: item[1].block_bytes)
        subject = f"a block of {self.largest.block_size:,} seeds of {label!r} on {env!r}"
        self.has_kernels = any(pairing.engine == machine.KERNEL for pairing in self.pairings.values())
        held_bytes = 0 if self.workspace else self.result_bytes
        self.executor.require(self.largest.block_bytes, held_bytes, subject, self.has_kernels)
        if self.workspace is not None:
            self.workspace.check(self.layout())
        warn_of_precision(self.checker.too_fine)
        warn_of_guarantees(self.pairings)
        warn_of_absent_metrics(self.pairings)
        if self.executor.hardware.is_accelerator:
            warn_of_idle_card(self.pairings, self.seeds)
        else:
            warn_of_padding(self.pairings, self.seeds)

    def _add_pairings(self, env: str) -> None:
        refusals = []
        for label, versions in self.policies.items():
            version = versions[env]
            try:
                if isinstance(version, Candidates):
                    self._add_tuning(env, label, version)
                else:
                    self.jobs[env, label], self.inputs[env, label] = self._job(env, label, version)
            except Refusal as refusal:
                refusals.append(refusal)
                if not self._skip_refused or len(refusals) == len(self.policies):
                    raise with_alternatives(refusals[0], self.envs[env], self.settings) from None

    def _job(self, env: str, label: str, policy: Policy, trial: bool = False) -> tuple[Job, dict[str, str]]:
        """The job, and the digests of its inputs if it is stored in a folder."""
        settings = self.settings._replace(first_seed=FIRST_SEED) if trial else self.settings
        rounds = self.rounds[-1:] if trial else self.rounds
        seeds = self.seeds if self.focus is None else min(self.seeds, self.focus.first)
        pairing = self.checker.pairing((env, self.envs[env]), (label, policy), settings)
        if self.workspace is None:
            return Job(pairing, rounds, seeds, str(next(self._numbers))), {}
        inputs = fingerprint.inputs(pairing, rounds, self.executor.hardware.name)
        inputs["callback"] = self._occasion if pairing.reads_from_python else ""
        return Job(pairing, rounds, seeds, digest(inputs.items())), inputs

    def _add_tuning(self, env: str, label: str, candidates: Candidates) -> None:
        each_input = []

        def trial_of(point: str, policy: Policy) -> Job:
            trial, own = self._job(env, point, policy, trial=True)
            each_input.append(own)
            return trial

        tuning = Tuning(f"{label!r} on {env!r}", candidates, self.rules, trial_of)
        inputs = {name: digest(dict.fromkeys(own[name] for own in each_input)) for name in each_input[0]}
        if inputs:
            inputs["settings"] = digest([inputs["settings"], self.rounds])
            inputs["policy"] = digest([inputs["policy"], *self.rules, *candidates.policies])
        self.inputs[env, label] = inputs
        self.tunings[env, label] = tuning
        self.jobs[env, label] = tuning.grid[len(tuning.grid) // 2]

    def is_settled(self, labels: Labels) -> bool:
        """Whether a pairing has its final policy."""
        return labels not in self.tunings or self.tunings[labels].choice is not None

    def layout(self) -> Layout:
        """What is known so far of the Dataset."""
        return layout(self)

    def trials(self) -> list[Job]:
        return [trial for tuning in self.tunings.values() for trial in tuning.trials()]

    def missing(self, jobs: Iterable[Job], shard: Shard = WHOLE) -> list[Portion]:
        """The shard's portions that are absent, damaged or too short. They are dealt out whether stored or not."""
        distinct = {job.key: job for job in jobs}.values()
        portions = itertools.chain.from_iterable(job.portions() for job in distinct)
        number, count = shard
        own = itertools.islice(portions, number, None, count)
        return [portion for portion in own if not self._is_stored(portion)]

    def _is_stored(self, portion: Portion) -> bool:
        return seeds_in(self.store.read(portion.job.key, portion.number)) >= portion.wanted_seeds

    def _play(self, jobs: Iterable[Job], shard: Shard, progress: bool | None) -> None:
        portions = self.missing(jobs, shard)
        if not portions:
            return
        with progress_bar(len(portions) * self.settings.horizon, progress) as bar:
            self.executor.run(pack(portions), self.store, bar)
        self.played += len(portions)

    def _play_all(self, jobs: list[Job], shard: Shard, progress: bool | None) -> None:
        """For results that every shard needs. It starts with its own, and then takes those that no other has stored."""
        number, count = shard
        for turn in range(count):
            self._play(jobs, ((number + turn) % count, count), progress)
        if self.missing(jobs):
            raise OSError("a block was damaged as it was written; run the study again")

    def settle(self, tuned: Iterable[Labels]) -> None:
        """Takes these tunings as far as the stored trials allow, and gives a pairing its winner if there is one."""
        for labels in tuned:
            tuning = self.tunings[labels]
            while tuning.choice is None and not self.missing(tuning.trials()):
                tuning.advance(self.store)
                if tuning.winner is not None:
                    self.jobs[labels], _ = self._job(*labels, tuning.winner)

    def _tune(self, shard: Shard, progress: bool | None) -> None:
        """Races a few programs' tunings at a time, so that their code stays compiled from one stage to the next."""
        signatures = list(dict.fromkeys(self.jobs[labels].pairing.signature for labels in self.tunings))
        for first in range(0, len(signatures), KEPT):
            chosen = set(signatures[first : first + KEPT])
            group = [labels for labels, pairing in self.pairings.items() if pairing.signature in chosen]
            tuned = [labels for labels in group if labels in self.tunings]
            self.settle(tuned)
            while racing := [self.tunings[labels] for labels in tuned if not self.is_settled(labels)]:
                self._play_all([trial for tuning in racing for trial in tuning.trials()], shard, progress)
                self.settle(tuned)
            if shard == WHOLE and len(signatures) > KEPT:
                self._play(self._filled(self.jobs[labels] for labels in group), shard, progress)

    def _filled(self, jobs: Iterable[Job]) -> list[Job]:
        """A focus plays whole portions, so that none is played twice, or replaced by a slower shard's shorter one."""
        return [job.filled(job.seeds, self.seeds) for job in jobs]

    def _jobs_on(self, env: str) -> dict[Labels, Job]:
        return {labels: job for labels, job in self.jobs.items() if labels[0] == env}

    def refocus(self, env: str) -> bool:
        """Gives an environment's pairings the seeds that their stored ones call for. Returns whether it has ended."""
        assert self.focus is not None
        while not self.missing((own := self._jobs_on(env)).values()):
            regrets = [job.stored(self.store, "regret", job.seeds)[:, -1] for job in own.values()]
            wanted = self.focus.next_seeds(regrets, self.seeds)
            if wanted == [job.seeds for job in own.values()]:
                return True
            for (labels, job), seeds in zip(own.items(), wanted, strict=True):
                self.jobs[labels] = job._replace(seeds=seeds)
        return False

    def _announce(self) -> None:
        if self.workspace is not None:
            self.workspace.announce(self.layout())

    def _follow_focus(self, shard: Shard, progress: bool | None) -> None:
        for env in [env for env in self.envs if not self.refocus(env)]:
            while not self.refocus(env):
                self._announce()
                self._play_all(self._filled(self._jobs_on(env).values()), shard, progress)

    def _claimed(self, shard: Shard) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self.workspace is None else self.workspace.claimed(self.layout(), shard)

    def run(self, progress: bool | None = None, shard: Shard = WHOLE) -> xr.Dataset | None:
        """The Dataset, or None if other shards still owe portions."""
        self.played = 0
        with self._claimed(shard):
            self._tune(shard, progress)
            if self.focus is not None:
                self._follow_focus(shard, progress)
            self._announce()
            self._play(self.jobs.values(), shard, progress)
            layout = self.layout()
            runs = assembly.assemble(layout, self.store) if self.workspace is None else self.workspace.finish(layout)
        if runs is None and shard == WHOLE:
            raise OSError("some blocks were damaged or removed during the run; run it again")
        if runs is not None:
            warn_of_failures(runs, self.pairings)
        return runs

    def race(
        self, rules: Rules, grids: dict[str, list[str]], defaults: dict[str, Any], progress: bool | None
    ) -> dict[Labels, Tuning]:
        """Races the points of each named grid, given by their labels. It gives the tunings by environment and name."""

        def trial_of(env: str, label: str, policy: Policy) -> Job:
            return self.jobs.get((env, label)) or self._job(env, label, policy)[0]

        tunings = {}
        for env, (name, labels) in itertools.product(self.envs, grids.items()):
            policies = {label: self.jobs[env, label].pairing.policy for label in labels}
            points = Candidates(policies, defaults[name][env] if defaults else None)
            subject = f"on {env!r}" if len(grids) == 1 else f"{name!r} on {env!r}"
            tunings[env, name] = Tuning(subject, points, rules, functools.partial(trial_of, env))
        with self._claimed(WHOLE):
            while racing := [tuning for tuning in tunings.values() if tuning.choice is None]:
                self._play_all([trial for tuning in racing for trial in tuning.trials()], WHOLE, progress)
                for tuning in racing:
                    tuning.advance(self.store)
        return tunings


def check_pairings(count: int) -> None:
    if count > PAIRING_LIMIT:
        raise InputError(
            f"a study may have {PAIRING_LIMIT:,} pairings of an environment and a policy, counting each point of a "
            f"sweep or of tuning, and this one has {count:,}"
        )
