"""Every pairing of some environments and policies: checked, tuned, and played as far as it is not yet stored."""

import contextlib
import dataclasses
import itertools
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from glbjax import validation
from glbjax._backend import machine
from glbjax.core.environment import Environment
from glbjax.core.policy import Policy
from glbjax.engine import fingerprint
from glbjax.engine.cluster import Cluster
from glbjax.engine.local import Local
from glbjax.engine.schedule import progress_bar
from glbjax.engine.settings import Settings
from glbjax.engine.work import Series, Unit, pack
from glbjax.errors import InputError, Refusal
from glbjax.experiments import cautions, choosing, sweeps
from glbjax.experiments.arguments import checked_job, labelled, policy_table, recorded_rounds, with_alternatives
from glbjax.experiments.choosing import Candidates
from glbjax.results import assembly
from glbjax.results.assembly import Layout, Pairing
from glbjax.results.folder import Folder
from glbjax.results.provenance import provenance
from glbjax.results.store import MemoryStore, Store
from glbjax.results.workspace import WHOLE, Shard, Workspace

PAIRING_LIMIT = 10_000


@dataclasses.dataclass
class Cell:
    """One pairing. One that is tuned has `trials`, and gets its policy, `series` and `choice` from them."""

    inputs: dict[str, str]
    series: Series | None = None
    trials: dict[str, Series] = dataclasses.field(default_factory=dict)
    choice: dict[str, Any] | None = None

    @property
    def stand_in(self) -> Series:
        """Its series, or until it has one, a trial in its place."""
        return self.series or list(self.trials.values())[len(self.trials) // 2]


class Experiment(contextlib.AbstractContextManager["Experiment"]):
    """Building one refuses what cannot run, before anything compiles. The keywords are those of `gb.simulate`."""

    def __init__(
        self,
        env: Any,
        policy: Any,
        *,
        seeds: int,
        record: Any = None,
        tune_seeds: int = choosing.SEEDS,
        skip_refused: bool = False,
        out: Folder | None = None,
        supersede: bool = False,
        scheduler: str | None = None,
        **settings: Any,
    ) -> None:
        self.envs: dict[str, Environment] = labelled("environment", env, Environment)
        self.policies = policy_table(policy, self.envs)
        self.settings = Settings.checked(**settings)
        self.seeds = validation.integer("seeds", seeds, minimum=1)
        self.tune_seeds = validation.integer("tune_seeds", tune_seeds, minimum=1)
        self._skip_refused = validation.flag("skip_refused", skip_refused)
        self.rounds = recorded_rounds(record, self.settings.horizon)
        self.workspace = None if out is None else Workspace(out, validation.flag("supersede", supersede))
        self.store: Store = MemoryStore() if self.workspace is None else self.workspace.store
        self._check_size()
        self.executor = Local() if scheduler is None else Cluster(scheduler)
        try:
            self._plan()
        except BaseException:
            self.executor.close()
            raise

    def __exit__(self, *_: Any) -> None:
        self.executor.close()

    def _check_size(self) -> None:
        versions = [one for row in self.policies.values() for one in row.values()]
        check_pairings(sum(len(one.policies) if isinstance(one, Candidates) else 1 for one in versions))
        asked = ["radius", "escaped"] * self.settings.coverage + ["refits_so_far"] * self.settings.record_refits
        self.variables = [*assembly.ALWAYS, *asked]
        # The Dataset is built from the blocks, or written to a file, beside itself.
        self.result_bytes = 2 * assembly.size(len(versions), self.seeds, len(self.rounds), self.variables)
        subject = f"the results of {self.seeds:,} seeds at {len(self.rounds):,} recorded rounds"
        machine.require(self.result_bytes, subject, "use fewer seeds, or keep fewer rounds with record")

    def _plan(self) -> None:
        self.settings = self.settings._replace(platform=self.executor.hardware.platform)
        self._numbers, self._seen = itertools.count(), set[Any]()
        self.cells: dict[tuple[str, str], Cell] = {}
        """The pairings that are not skipped."""
        for env in self.envs:
            self._add_cells(env)
        sized = [(pair, s.job) for pair, cell in self.cells.items() for s in [cell.stand_in, *cell.trials.values()]]
        (env, label), self.largest = max(sized, key=lambda item: item[1].block_bytes)
        subject = f"a block of {self.largest.lanes:,} seeds of {label!r} on {env!r}"
        self.executor.require(self.largest.block_bytes, 0 if self.workspace else self.result_bytes, subject)
        if self.workspace is not None:
            self.workspace.check(self.layout())
        cautions.warn_of_guarantees({pair: cell.stand_in.job for pair, cell in self.cells.items()})

    def _add_cells(self, env: str) -> None:
        refusals = []
        for label in self.policies:
            try:
                self.cells[env, label] = self._cell(env, label)
            except Refusal as refusal:
                refusals.append(refusal)
                if not self._skip_refused or len(refusals) == len(self.policies):
                    raise with_alternatives(refusals[0], self.envs[env], self.settings) from None

    def _series(self, env: str, label: str, policy: Policy, trial: bool = False) -> tuple[Series, dict[str, str]]:
        settings = self.settings._replace(first_seed=choosing.FIRST_SEED) if trial else self.settings
        job = checked_job((env, self.envs[env]), (label, policy), settings, self._seen)
        rounds, seeds = (self.rounds[-1:], self.tune_seeds) if trial else (self.rounds, self.seeds)
        if self.workspace is None:
            return Series(job, rounds, seeds, str(next(self._numbers))), {}
        inputs = fingerprint.inputs(job, rounds, self.executor.hardware.name)
        return Series(job, rounds, seeds, fingerprint.digest(inputs.items())), inputs

    def _cell(self, env: str, label: str) -> Cell:
        policy = self.policies[label][env]
        if not isinstance(policy, Candidates):
            series, inputs = self._series(env, label, policy)
            return Cell(inputs, series)
        built = {point: self._series(env, point, one, trial=True) for point, one in policy.policies.items()}
        each = [inputs for _, inputs in built.values()]
        inputs = {name: fingerprint.digest(dict.fromkeys(one[name] for one in each)) for name in each[0]}
        if inputs:
            inputs["settings"] = fingerprint.digest([inputs["settings"], self.rounds])
            inputs["policy"] = fingerprint.digest([inputs["policy"], self.tune_seeds, *built])
        return Cell(inputs, trials={point: series for point, (series, _) in built.items()})

    def _described(self, label: str) -> Any:
        """The policy, or if it differs between the environments, what each meets."""
        versions = list(self.policies[label].values())
        if len(set(map(id, versions))) == 1 and not isinstance(versions[0], Candidates):
            return versions[0]
        cells = {env: cell for env in self.envs if (cell := self.cells.get((env, label)))}
        return {env: cell.series.job.given[1] if cell.series else "not yet tuned" for env, cell in cells.items()}

    def layout(self) -> Layout:
        """What is known so far of the Dataset."""
        table = [[self.cells.get((env, label)) for label in self.policies] for env in self.envs]
        described = {label: self._described(label) for label in self.policies}
        jobs = [[cell and cell.stand_in.job for cell in row] for row in table]
        settings = self.settings._asdict() | {
            "seeds": self.seeds,
            "block_size": [[job and job.lanes for job in row] for row in jobs],
            "jumped": [[job and job.jumps for job in row] for row in jobs],
        }
        attributes = provenance(self.envs, described, settings, self.executor.hardware.name)
        coordinates = sweeps.coordinates("environment", {label: [env] for label, env in self.envs.items()})
        coordinates |= sweeps.coordinates("policy", {label: list(row.values()) for label, row in self.policies.items()})

        choices = [{"environment": e, "policy": p, **cell.choice} for (e, p), cell in self.cells.items() if cell.choice]
        if choices:
            attributes["tuning"] = json.dumps(choices)
        for keyword in dict.fromkeys(keyword for choice in choices for keyword in choice["chosen"]):
            flat = [cell and cell.choice and cell.choice["chosen"].get(keyword) for row in table for cell in row]
            values = np.array(sweeps.as_coordinate(flat), object).reshape(len(self.envs), -1).tolist()
            coordinates[f"tuned_{keyword}"] = [["environment", "policy"], values]

        def pairing(cell: Cell | None) -> Pairing | None:
            if cell is None:
                return None
            return Pairing(
                inputs=cell.inputs, key=cell.series.key if cell.series else None, width=cell.stand_in.job.width
            )

        return Layout(
            environments=[str(label) for label in self.envs],
            policies=[str(label) for label in self.policies],
            pairings=[list(map(pairing, row)) for row in table],
            first_seed=self.settings.first_seed,
            seeds=self.seeds,
            rounds=self.rounds.tolist(),
            variables=self.variables,
            coordinates=coordinates,
            attributes=attributes,
        )

    def trials(self) -> list[Series]:
        return [series for cell in self.cells.values() for series in cell.trials.values()]

    def missing(self, series: Iterable[Series], shard: Shard = WHOLE) -> list[Unit]:
        """The shard's blocks that are not stored, or are damaged. They are dealt out whether stored or not."""
        units = itertools.chain.from_iterable(one.units() for one in {one.key: one for one in series}.values())
        own = itertools.islice(units, shard[0], None, shard[1])
        return [unit for unit in own if self.store.read(unit.series.key, unit.number) is None]

    def _play(self, series: list[Series], shard: Shard, progress: bool | None) -> None:
        if units := self.missing(series, shard):
            with progress_bar(len(units) * self.settings.horizon, progress) as bar:
                self.executor.run(pack(units), self.store, bar)
            self.played += len(units)

    def settle(self) -> None:
        """Gives each tuned pairing the best of its trials, which must all be stored."""
        for (env, label), cell in self.cells.items():
            if cell.series is None:
                results = [[self._stored(s, name) for s in cell.trials.values()] for name in ("regret", "failed_fits")]
                best, cell.choice = choosing.choose(f"{label!r} on {env!r}", list(cell.trials), *map(np.array, results))
                cell.series = self._series(env, label, list(cell.trials.values())[best].job.given[1])[0]

    def _stored(self, series: Series, name: str) -> np.ndarray:
        blocks = [self.store.read(series.key, unit.number) for unit in series.units()]
        if any(block is None for block in blocks):
            raise OSError("a block of the tuning was damaged as it was written; run the study again")
        return np.concatenate([block[name].ravel() for block in blocks if block])[: series.seeds]

    def run(self, progress: bool | None = None, shard: Shard = WHOLE) -> xr.Dataset | None:
        """The Dataset, or None if other shards still owe blocks. `played` then counts the blocks of this call."""
        self.played, workspace = 0, self.workspace
        with contextlib.nullcontext() if workspace is None else workspace.claimed(self.layout(), shard):
            if trials := self.trials():
                # A shard needs every trial. It starts with its own, and then takes those that no other has stored.
                for turn in range(shard[1]):
                    self._play(trials, ((shard[0] + turn) % shard[1], shard[1]), progress)
                self.settle()
            layout = self.layout()
            if workspace is not None:
                workspace.announce(layout)
            self._play([cell.stand_in for cell in self.cells.values()], shard, progress)
            runs = assembly.assemble(layout, self.store) if workspace is None else workspace.finish(layout)
        if runs is None and shard == WHOLE:
            raise OSError("some blocks were damaged or removed during the run; run it again")
        if runs is not None:
            cautions.warn_of_failures(runs, {pair: cell.stand_in.job for pair, cell in self.cells.items()})
        return runs


def check_pairings(count: int) -> None:
    if count > PAIRING_LIMIT:
        raise InputError(
            f"a study may have {PAIRING_LIMIT:,} pairings of an environment and a policy, counting each point of a "
            f"sweep or of tuning, and this one has {count:,}"
        )
