"""Every pairing of some environments and policies: checked, tuned, and played as far as it is not yet stored."""

import contextlib
import itertools
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from glbjax import validation
from glbjax._backend import machine
from glbjax._backend.digests import digest
from glbjax.core.environment import Environment
from glbjax.core.policy import Policy, has_proven_width
from glbjax.engine import fingerprint
from glbjax.engine.cluster import Cluster
from glbjax.engine.local import Local
from glbjax.engine.pairing import Pairing
from glbjax.engine.schedule import progress_bar
from glbjax.engine.settings import Settings
from glbjax.engine.work import Portion, pack, portions_of
from glbjax.errors import InputError, Refusal
from glbjax.experiments import cautions, choosing, sweeps
from glbjax.experiments.arguments import labelled, policy_table
from glbjax.experiments.checking import Checker, with_alternatives
from glbjax.experiments.choosing import Candidates, Tuning
from glbjax.experiments.variables import metric_layouts
from glbjax.metrics.given import Metrics, checked_metrics
from glbjax.results import assembly
from glbjax.results.assembly import Layout, MetricLayout, PairingLayout
from glbjax.results.folder import Folder
from glbjax.results.provenance import describe, provenance
from glbjax.results.store import MemoryStore, Store, seeds_in
from glbjax.results.workspace import WHOLE, Shard, Workspace
from glbjax.rounds.recorded import recorded_rounds

PAIRING_LIMIT = 10_000

Labels = tuple[str, str]
"""Those of an environment and a policy."""


class Experiment(contextlib.AbstractContextManager["Experiment"]):
    """Building one refuses what cannot run, before anything compiles. The keywords are those of `gb.simulate`.

    Attributes:
        pairings: Those that are not skipped. Until one has been tuned, one of its trials stands in for it.
        tunings: Those of the pairings that are tuned.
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
        tune_seeds: int = choosing.SEEDS,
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
        self.tune_seeds = validation.integer("tune_seeds", tune_seeds, minimum=1)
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
        versions = [version for row in self.policies.values() for version in row.values()]
        check_pairings(sum(len(one.policies) if isinstance(one, Candidates) else 1 for one in versions))
        self._require_memory({})

        self.pairings: dict[Labels, Pairing] = {}
        self.tunings: dict[Labels, Tuning] = {}
        self.played = 0
        self._inputs: dict[Labels, dict[str, str]] = {}
        self._numbers = itertools.count()
        self.checker = Checker(self.metrics)
        self.executor = Local(self.workers) if scheduler is None else Cluster(scheduler)
        try:
            self._prepare()
        except BaseException:
            self.executor.close()
            raise

    def __exit__(self, *_: Any) -> None:
        self.executor.close()

    def _require_memory(self, metrics: dict[str, MetricLayout]) -> None:
        runs = len(self.envs) * len(self.policies) * self.seeds
        # The Dataset is built from the blocks, or written to a file, beside itself.
        self.result_bytes = 2 * assembly.size(runs, len(self.rounds), self.variables, metrics)
        subject = f"the results of {self.seeds:,} seeds at {len(self.rounds):,} recorded rounds"
        machine.require(self.result_bytes, subject, "use fewer seeds, or keep fewer rounds with record")

    def _prepare(self) -> None:
        self.settings = self.settings._replace(hardware=self.executor.hardware)
        for env in self.envs:
            self._add_pairings(env)
        if self.metrics:
            self._require_memory(self.layout()["metrics"])

        trials = [(labels, trial) for labels, tuning in self.tunings.items() for trial in tuning.trials.values()]
        (env, label), self.largest = max([*self.pairings.items(), *trials], key=lambda item: item[1].block_bytes)
        subject = f"a block of {self.largest.block_size:,} seeds of {label!r} on {env!r}"
        self.executor.require(self.largest.block_bytes, 0 if self.workspace else self.result_bytes, subject)
        if self.workspace is not None:
            self.workspace.check(self.layout())
        cautions.warn_of_precision(self.checker.unresolved)
        cautions.warn_of_guarantees(self.pairings)
        cautions.warn_of_absent_metrics(self.pairings)
        if self.executor.hardware.is_accelerator:
            cautions.warn_of_idle_card(self.pairings, self.seeds)
        else:
            cautions.warn_of_padding(self.pairings, self.seeds)

    def _add_pairings(self, env: str) -> None:
        refusals = []
        for label, versions in self.policies.items():
            version = versions[env]
            try:
                if isinstance(version, Candidates):
                    self._add_tuning(env, label, version)
                else:
                    self.pairings[env, label], self._inputs[env, label] = self._pairing(env, label, version)
            except Refusal as refusal:
                refusals.append(refusal)
                if not self._skip_refused or len(refusals) == len(self.policies):
                    raise with_alternatives(refusals[0], self.envs[env], self.settings) from None

    def _pairing(self, env: str, label: str, policy: Policy, trial: bool = False) -> tuple[Pairing, dict[str, str]]:
        """The pairing, and the digests of its inputs if it is stored in a folder."""
        settings = self.settings._replace(first_seed=choosing.FIRST_SEED) if trial else self.settings
        rounds = self.rounds[-1:] if trial else self.rounds
        seeds = self.tune_seeds if trial else self.seeds
        pairing = self.checker.pairing((env, self.envs[env]), (label, policy), settings)
        if self.workspace is None:
            return pairing.ordered(rounds, seeds, str(next(self._numbers))), {}
        inputs = fingerprint.inputs(pairing, rounds, self.executor.hardware.name)
        return pairing.ordered(rounds, seeds, digest(inputs.items())), inputs

    def _add_tuning(self, env: str, label: str, candidates: Candidates) -> None:
        trials = {}
        each_input = []
        for point, policy in candidates.policies.items():
            trials[point], own = self._pairing(env, point, policy, trial=True)
            each_input.append(own)
        inputs = {name: digest(dict.fromkeys(own[name] for own in each_input)) for name in each_input[0]}
        if inputs:
            inputs["settings"] = digest([inputs["settings"], self.rounds])
            inputs["policy"] = digest([inputs["policy"], self.tune_seeds, *trials])
        self._inputs[env, label] = inputs
        self.tunings[env, label] = Tuning(trials)
        self.pairings[env, label] = list(trials.values())[len(trials) // 2]

    def is_settled(self, labels: Labels) -> bool:
        """Whether a pairing has its final policy."""
        return labels not in self.tunings or self.tunings[labels].choice is not None

    def layout(self) -> Layout:
        """What is known so far of the Dataset."""
        table = [[(env, label) for label in self.policies] for env in self.envs]
        coordinates = sweeps.coordinates("environment", {label: [env] for label, env in self.envs.items()})
        coordinates |= sweeps.coordinates("policy", {label: list(row.values()) for label, row in self.policies.items()})
        coordinates |= self._tuned_coordinates(table)
        return Layout(
            environments=[str(label) for label in self.envs],
            policies=[str(label) for label in self.policies],
            pairings=[[self._pairing_layout(labels) for labels in row] for row in table],
            first_seed=self.settings.first_seed,
            seeds=self.seeds,
            rounds=self.rounds.tolist(),
            variables=self.variables,
            metrics=metric_layouts(self.metrics, [*self.pairings.values(), *self.trials()], coordinates),
            coordinates=coordinates,
            attributes=self._attributes(table),
        )

    def _pairing_layout(self, labels: Labels) -> PairingLayout | None:
        if labels not in self.pairings:
            return None
        pairing = self.pairings[labels]
        key = pairing.key if self.is_settled(labels) else None
        layout = PairingLayout(inputs=self._inputs[labels], key=key, width=pairing.portion_size)
        if labels in self.tunings:
            layout["tuning"] = self.tunings[labels].described()
        return layout

    def _choices(self) -> dict[Labels, dict[str, Any]]:
        return {labels: tuning.choice for labels, tuning in self.tunings.items() if tuning.choice is not None}

    def _tuned_coordinates(self, table: list[list[Labels]]) -> dict[str, Any]:
        chosen = {labels: choice["chosen"] for labels, choice in self._choices().items()}
        coordinates = {}
        for keyword in dict.fromkeys(itertools.chain(*chosen.values())):
            flat = [chosen.get(labels, {}).get(keyword) for row in table for labels in row]
            values = np.array(sweeps.as_coordinate(flat), object).reshape(len(self.envs), -1).tolist()
            coordinates[f"tuned_{keyword}"] = [["environment", "policy"], values]
        return coordinates

    def _attributes(self, table: list[list[Labels]]) -> dict[str, Any]:
        pairings = [[self.pairings.get(labels) for labels in row] for row in table]
        settings = self.settings._asdict()
        settings["platform"] = settings.pop("hardware").platform
        settings["seeds"] = self.seeds
        if settings.pop("chooses_precision") and self.checker.raised:
            every_one = all(one.precision == "float64" for one in self.pairings.values())
            settings["precision"] = "float64" if every_one else "mixed"
        settings["precisions"] = [[None if one is None else one.precision for one in row] for row in pairings]
        settings["block_size"] = [[None if one is None else one.block_size for one in row] for row in pairings]
        settings["jumped"] = [[None if one is None else one.plan.jumps for one in row] for row in pairings]
        settings["proven_widths"] = [
            [one is not None and has_proven_width(one.policy) for one in row] for row in pairings
        ]
        if self.metrics:
            settings["metrics"] = describe(self.metrics)
        described = {label: self._described(label) for label in self.policies}
        attributes = provenance(self.envs, described, settings, self.executor.hardware.name)
        choices = [{"environment": env, "policy": label, **choice} for (env, label), choice in self._choices().items()]
        if choices:
            attributes["tuning"] = json.dumps(choices)
        if doubts := self.checker.doubts(self.pairings):
            attributes["warnings"] = json.dumps(doubts)
        return attributes

    def _described(self, label: str) -> Any:
        """The policy, or if it differs between the environments, what each meets."""
        versions = list(self.policies[label].values())
        if all(version is versions[0] for version in versions) and not isinstance(versions[0], Candidates):
            return versions[0]
        return {
            env: self.pairings[env, label].policy if self.is_settled((env, label)) else "not yet tuned"
            for env in self.envs
            if (env, label) in self.pairings
        }

    def trials(self) -> list[Pairing]:
        return [trial for tuning in self.tunings.values() for trial in tuning.trials.values()]

    def missing(self, pairings: Iterable[Pairing], shard: Shard = WHOLE) -> list[Portion]:
        """The shard's portions that are absent, damaged or too short. They are dealt out whether stored or not."""
        distinct = {pairing.key: pairing for pairing in pairings}.values()
        portions = itertools.chain.from_iterable(portions_of(pairing) for pairing in distinct)
        number, count = shard
        own = itertools.islice(portions, number, None, count)
        return [portion for portion in own if not self._is_stored(portion)]

    def _is_stored(self, portion: Portion) -> bool:
        return seeds_in(self.store.read(portion.pairing.key, portion.number)) >= portion.wanted_seeds

    def _play(self, pairings: Iterable[Pairing], shard: Shard, progress: bool | None) -> None:
        portions = self.missing(pairings, shard)
        if not portions:
            return
        with progress_bar(len(portions) * self.settings.horizon, progress) as bar:
            self.executor.run(pack(portions), self.store, bar)
        self.played += len(portions)

    def settle(self) -> None:
        """Gives each tuned pairing the best of its trials, which must all be stored."""
        for (env, label), tuning in self.tunings.items():
            if tuning.choice is not None:
                continue
            trials = list(tuning.trials.values())
            regret = np.array([self._stored(trial, "regret") for trial in trials])
            failed_fits = np.array([self._stored(trial, "failed_fits") for trial in trials])
            best, tuning.choice = choosing.choose(f"{label!r} on {env!r}", list(tuning.trials), regret, failed_fits)
            self.pairings[env, label], _ = self._pairing(env, label, trials[best].policy)

    def _stored(self, trial: Pairing, name: str) -> np.ndarray:
        parts = []
        for portion in portions_of(trial):
            arrays = self.store.read(trial.key, portion.number)
            if arrays is None:
                raise OSError("a block of the tuning was damaged as it was written; run the study again")
            parts.append(arrays[name].ravel())
        return np.concatenate(parts)[: trial.seeds]

    def run(self, progress: bool | None = None, shard: Shard = WHOLE) -> xr.Dataset | None:
        """The Dataset, or None if other shards still owe portions."""
        self.played = 0
        workspace = self.workspace
        with contextlib.nullcontext() if workspace is None else workspace.claimed(self.layout(), shard):
            # A shard needs every trial. It starts with its own, and then takes those that no other has stored.
            number, count = shard
            for turn in range(count):
                self._play(self.trials(), ((number + turn) % count, count), progress)
            self.settle()
            layout = self.layout()
            if workspace is not None:
                workspace.announce(layout)
            self._play(self.pairings.values(), shard, progress)
            runs = assembly.assemble(layout, self.store) if workspace is None else workspace.finish(layout)
        if runs is None and shard == WHOLE:
            raise OSError("some blocks were damaged or removed during the run; run it again")
        if runs is not None:
            cautions.warn_of_failures(runs, self.pairings)
        return runs


def check_pairings(count: int) -> None:
    if count > PAIRING_LIMIT:
        raise InputError(
            f"a study may have {PAIRING_LIMIT:,} pairings of an environment and a policy, counting each point of a "
            f"sweep or of tuning, and this one has {count:,}"
        )
