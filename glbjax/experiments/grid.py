"""Every pairing of some environments and policies, as a job. Errors name the labels, and say what would work."""

import dataclasses
import inspect
import warnings
from collections.abc import Mapping
from typing import Any, TypeVar

from glbjax import validation
from glbjax._backend import machine
from glbjax._backend.digests import digest
from glbjax._backend.tracing import numerics
from glbjax.engine.job import Job, job_of
from glbjax.errors import InputError, Refusal
from glbjax.experiments.sweeps import PerEnvironment, changed, keywords, name_of, settings_of
from glbjax.experiments.tuning import FIRST_SEED, Candidates, Focus, Focusing, Tuning
from glbjax.metrics import standard
from glbjax.metrics.stopping import Stopping
from glbjax.policies import table
from glbjax.policies.armwise.uniform import Uniform
from glbjax.protocol import Environment, Policy
from glbjax.protocol.scope import GuaranteeWarning
from glbjax.results.layout import MetricLayout, size
from glbjax.rounds.precision import beyond_float32, ridge_of
from glbjax.rounds.spec import first_problem, prepare
from glbjax.settings import Settings

T = TypeVar("T")
Labels = tuple[str, str]
"""Those of an environment and a policy."""
PAIRING_LIMIT = 10_000


class Grid:
    """Building one refuses what cannot run, before anything compiles. The arguments are those of `gb.simulate`.

    Attributes:
        policies: For each label, the version that each environment meets.
        variables: The Dataset's own.
        rule: The stopping rule of `gb.identify`, or None.
        focus: If there is one, `settings.seeds` is the most that a pairing gets.
        jobs: Those of the pairings that are not skipped. Until one has been tuned, one of its trials stands in for it.
        played: The policy that each of those pairings plays, once that is known.
        tunings: Those of the pairings that are tuned.
        warned: What each policy's own check warned of.
        too_fine: For each pairing that runs in float32 and clearly needs more, the reason.
    """

    def __init__(self, env: Any, policy: Any, metrics: Any, settings: Settings) -> None:
        self.envs: dict[str, Environment] = labelled("environment", env, Environment)
        self.policies = policy_table(policy, self.envs)
        self.metrics = standard.checked_metrics(metrics)
        self.settings = settings
        self.rounds = settings.recorded_rounds()
        self.focus = None if settings.focus is None else from_table("focus", settings.focus, Focus).checked()
        self.rule = None if settings.identify is None else from_table("identify", settings.identify, Stopping)
        self.variables = [
            name
            for name, variable in standard.VARIABLES.items()
            if variable.setting is None or getattr(settings, variable.setting) not in (None, False)
        ]
        if self.rule is not None:
            self._obey(self.rule)
        check_pairings(sum(len(one.policies) if isinstance(one, Candidates) else 1 for one in self._versions()))
        self.require_memory({})

        self.jobs: dict[Labels, Job] = {}
        self.played: dict[Labels, Policy] = {}
        self.tunings: dict[Labels, Tuning] = {}
        self.warned: dict[Labels, list[str]] = {}
        self.too_fine: dict[Labels, str] = {}
        self._judged: dict[tuple[str, float], str | None] = {}
        self._shown: set[str] = set()
        """The warnings so far. Many pairings and trials may give the same one."""
        for label in self.envs:
            self._add_pairings(label)

    def _versions(self) -> list[Any]:
        return [version for row in self.policies.values() for version in row.values()]

    def _obey(self, rule: Stopping) -> None:
        """Gives the rule's `delta` and `epsilon` to the policies that stop by a rule of their own."""
        if self.focus is not None or any(isinstance(version, Candidates) for version in self._versions()):
            raise InputError("tuning and a focus go by regret, so a study with identify cannot have them; use sweep")
        obeying = {}
        for label, row in self.policies.items():
            for policy in filter(rule.defers_to, row.values()):
                if swept := {"delta", "epsilon"} & settings_of(label).keys():
                    raise InputError(
                        f"{label!r} sweeps {min(swept)}, which identify sets itself; make a run for each value"
                    )
                accepted = {"delta", "epsilon"} & keywords(type(policy)).keys()
                obeying[id(policy)] = changed(policy, {name: getattr(rule, name) for name in accepted})
        for row in self.policies.values():
            row.update({env: obeying.get(id(version), version) for env, version in row.items()})

    def require_memory(self, metrics: dict[str, MetricLayout]) -> int:
        """The bytes that the results need, if there is room for them."""
        seeds = self.settings.seeds
        # The Dataset is built from the blocks, or written to a file, beside itself.
        needed = 2 * size(len(self.envs) * len(self.policies) * seeds, len(self.rounds), self.variables, metrics)
        subject = f"the results of {seeds:,} seeds at {len(self.rounds):,} recorded rounds"
        machine.require(needed, subject, "use fewer seeds, or keep fewer rounds with record")
        return needed

    def _add_pairings(self, env: str) -> None:
        refusals = []
        for label, versions in self.policies.items():
            try:
                if isinstance(versions[env], Candidates):
                    self._add_tuning(env, label, versions[env])
                else:
                    self.jobs[env, label] = self.job(env, label, versions[env])
                    self.played[env, label] = versions[env]
            except Refusal as refusal:
                refusals.append(refusal)
                if not self.settings.skip_refused or len(refusals) == len(self.policies):
                    raise self._with_alternatives(refusals[0], env) from None

    def job(self, env: str, label: str, policy: Policy, is_trial: bool = False) -> Job:
        """The job of a policy, or an error that names it. A trial only serves to tune."""
        settings = self.settings
        if is_trial:
            settings = dataclasses.replace(settings, first_seed=FIRST_SEED, seeds=settings.tune_seeds)
        metrics = self.metrics if self.rule is None else self.metrics | {standard.STOPPING: self.rule}
        try:
            # Each `GuaranteeWarning` is kept for the report, even one that the user's filters hide.
            with warnings.catch_warnings(record=True, action="always", category=GuaranteeWarning) as caught:
                spec = prepare(self.envs[env], policy, metrics, settings)
                job = job_of(spec, settings, self.rounds[-1:] if is_trial else self.rounds)
        except InputError as error:
            raise type(error)(f"policy {label!r} cannot run on environment {env!r}: {error}") from None
        except Exception as error:
            error.add_note(f"while tracing policy {label!r} on environment {env!r}")
            raise
        self.warned[env, label] = [str(one.message) for one in caught if issubclass(one.category, GuaranteeWarning)]
        for one in caught:
            if str(one.message) not in self._shown:
                self._shown.add(str(one.message))
                warnings.warn_explicit(one.message, one.category, one.filename, one.lineno)
        if spec.precision == "float32":
            # It reads only the policy's ridge, so the other points of a sweep need no new sample of the environment.
            key = (env, ridge_of(spec.policy))
            if key not in self._judged:
                self._judged[key] = beyond_float32(spec)
            if reason := self._judged[key]:
                self.too_fine[env, label] = reason
        return job if self.focus is None else job._replace(seeds=min(job.seeds, self.focus.first))

    def _with_alternatives(self, refusal: Refusal, env: str) -> InputError:
        """The refusal, with the policies that would work, unless it is the environment's own."""
        try:
            spec = prepare(self.envs[env], Uniform(), {}, self.settings)
        except InputError:
            return refusal
        with numerics(spec.precision):
            return Refusal(f"{refusal}. These policies would work: {', '.join(table.suited(first_problem(spec)))}")

    def _add_tuning(self, env: str, label: str, candidates: Candidates) -> None:
        def trial_of(point: str, policy: Policy) -> Job:
            return self.job(env, point, policy, is_trial=True)

        tuning = self.tunings[env, label] = Tuning(f"{label!r} on {env!r}", candidates, self.settings, trial_of)
        trials = tuning.jobs()
        inputs = {name: digest(dict.fromkeys(trial.inputs[name] for trial in trials)) for name in trials[0].inputs}
        if inputs:
            rules = [self.settings.tune_seeds, self.settings.tune_keep_default, self.settings.tune_widen]
            inputs["settings"] = digest([inputs["settings"], self.rounds])
            inputs["policy"] = digest([inputs["policy"], *rules, *candidates.policies])
        self.jobs[env, label] = tuning.grid[len(tuning.grid) // 2]._replace(inputs=inputs)

    def take_winners(self) -> None:
        """Gives each pairing whose tuning has ended the job of its winner."""
        for labels, tuning in self.tunings.items():
            if tuning.winner is not None and labels not in self.played:
                self.jobs[labels] = self.job(*labels, tuning.winner)._replace(inputs=self.jobs[labels].inputs)
                self.played[labels] = tuning.winner

    def trials(self) -> list[Job]:
        return [trial for tuning in self.tunings.values() for trial in tuning.jobs()]

    def focusings(self) -> list[Focusing]:
        """One for each environment, if there is a focus. Every pairing must have its final policy."""
        if self.focus is None:
            return []
        rows = [[labels for labels in self.jobs if labels[0] == env] for env in self.envs]
        return [Focusing(self.focus, self.jobs, row, self.settings.seeds) for row in rows]


def check_pairings(count: int) -> None:
    if count > PAIRING_LIMIT:
        raise InputError(
            f"a study may have {PAIRING_LIMIT:,} pairings of an environment and a policy, counting each point of a "
            f"sweep or of tuning, and this one has {count:,}"
        )


def _check_label(role: str, label: Any) -> None:
    if not isinstance(label, str) or not label.strip() or not label.isprintable():
        raise InputError(f"each {role} label must be printable text, got {label!r}")


def _check_kind(role: str, value: Any, kind: type) -> None:
    if isinstance(value, type) and issubclass(value, kind):
        raise InputError(f"{value.__name__} is a class: call it, as in {value.__name__}(...)")
    if not isinstance(value, kind):
        raise InputError(f"expected one {role} or a mapping from labels to them, got {type(value).__name__}")


def _named(role: str, given: Any) -> dict[str, Any]:
    named = dict(given) if isinstance(given, Mapping) else {type(given).__name__: given}
    if not named:
        raise InputError(f"give at least one {role}")
    for label in named:
        _check_label(role, label)
    return named


def labelled(role: str, given: Any, kind: type) -> dict[str, Any]:
    """One object or a mapping of them, as a dict from labels."""
    named = _named(role, given)
    for value in named.values():
        _check_kind(role, value, kind)
    return named


def policy_table(given: Any, envs: dict[str, Environment]) -> dict[str, dict[str, Any]]:
    """For each policy's label, the policy or the candidates that each environment meets."""
    if isinstance(given, PerEnvironment) and given:
        given = {type(next(iter(given.values()))).__name__: given}
    found = {}
    for label, value in _named("policy", given).items():
        versions = value if isinstance(value, Mapping) else dict.fromkeys(envs, value)
        absent = [env for env in envs if env not in versions and name_of(env) not in versions]
        if absent:
            raise InputError(f"policy {label!r} has versions for {list(versions)}, but none for {absent[0]!r}")
        found[label] = {env: versions[env if env in versions else name_of(env)] for env in envs}
        for version in found[label].values():
            if not isinstance(version, Candidates):
                _check_kind("policy", version, Policy)
    return found


def from_table(name: str, given: Any, kind: type[T]) -> T:
    """An object from a study's table of its keywords."""
    accepted = inspect.signature(kind).parameters
    if not isinstance(given, dict):
        raise InputError(f"{name} must be a table with some of the keys {', '.join(accepted)}; got {given!r}")
    for key in given:
        validation.choice(f"{name} key", key, accepted)
    return kind(**given)
