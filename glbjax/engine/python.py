"""The engine that calls a policy's methods as plain Python, for one seed at a time.

The rest of each round is the usual loop, compiled. There `Played` stands in for the policy, with what that has done.
"""

import contextlib
import dataclasses
import functools
import heapq
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from glbjax._backend import compiling, keys
from glbjax._backend.executable import executable
from glbjax._backend.split import Leaves, Split, Step
from glbjax._backend.tracing import afresh, numerics, solving_to
from glbjax.engine.program import Outline, Program, by_stretches, package_at, shapes_of
from glbjax.errors import InputError
from glbjax.metrics import standard
from glbjax.protocol import Decision, Feedback, Observation, Problem
from glbjax.protocol.policy import flattened, is_estimate
from glbjax.rounds import loop
from glbjax.rounds.spec import RunSpec, survey
from glbjax.rounds.steps import (
    POLICY_INIT,
    SELECT,
    UPDATE,
    Counted,
    check_shapes,
    checked_choice,
    kept_alike,
    strong_types,
    without_functions,
)
from glbjax.settings import Settings


class Played(NamedTuple):
    """What a policy did in one step, as arrays. To the loop it is both the policy and its `Learner`."""

    state: Any
    decision: Decision
    refitted: Any
    failed: Any
    shown: dict[str, Any]
    named: Any
    rounds: Any
    its_set: Any

    def start(self) -> Any:
        return self.state

    def select(self, state: Any, observation: Observation, step: Array) -> tuple[Counted, Decision]:
        check_shapes(observation.arms, self.decision.arm)
        failed = self.failed + jnp.logical_not(self.decision.arm.solved)
        return Counted(self.state, self.refitted, failed), self.decision

    def update(self, state: Any, feedback: Feedback, step: Array) -> Counted:
        return Counted.unchanged(state)

    def diagnostics(self, state: Any) -> dict[str, Any]:
        return self.shown

    def answer(self, state: Any) -> Any:
        return self.named

    def repeats(self, problem: Problem, state: Any, decision: Decision) -> Any:
        return self.rounds

    def confidence_set(self, problem: Problem, state: Any) -> Any:
        return self.its_set


class Turn(NamedTuple):
    """What the policy is handed for a step."""

    observation: Observation
    key: PRNGKeyArray
    last_end: Array
    """It must first have the rewards that were known after this step."""


def _opening(spec: RunSpec, index: Array) -> tuple[Problem, PRNGKeyArray, Turn]:
    """A seed's problem, the key for `init`, and the first turn."""
    bandit = spec.bandit(index)
    t = jnp.ones((), int if spec.jumps else jnp.int32)
    observation = Observation(t=t, arms=bandit.arms(bandit.first_state(), t))
    return bandit.problem, bandit.streams[POLICY_INIT], Turn(observation, bandit.key(SELECT, t), jnp.int32(0))


_compiled_opening = compiling.program(_opening, optimised=False)


class _Learner:
    """A policy on one seed's problem, in plain Python. It counts the solves as `Counted` does."""

    def __init__(self, spec: RunSpec, index: Any, outline: "PythonOutline") -> None:
        self._spec = spec
        self._outline = outline
        self._policy = spec.policy
        self._owed: list[tuple[int, int, Feedback, PRNGKeyArray]] = []
        """A heap of each feedback and its key, by the step after which it is known."""
        self._has_answer = spec.policy.has_answer
        # Equinox builds a module each time that a method is looked up.
        self._select = spec.policy.select
        self._update = spec.policy.update
        self._diagnostics = spec.policy.diagnostics
        self._solves: list[bool] = []
        problem, key, self.turn = _compiled_opening(spec.without_policy(), index, occasion=outline.occasion)
        self.problem = self._handed(problem)
        with outline.in_python():
            self._take(self._policy.init(self.problem, key))

    @property
    def visible_state(self) -> Any:
        """That which metrics can read."""
        return without_functions(self._state) if self._policy.traceable else None

    def _handed(self, tree: Any) -> Any:
        """NumPy code gets NumPy's arrays and numbers, since JAX's would spread through its own."""
        return tree if self._policy.traceable else jax.tree.map(lambda leaf: np.array(leaf)[()], tree)

    def _take(self, state: Any) -> None:
        """Keeps a state. Unless it holds a new estimate, it stays the very object that the policy gave."""
        self._state = state
        nodes, structure = flattened(state)
        new = [place for place, node in enumerate(nodes) if is_estimate(node) and not np.asarray(node.counted).all()]
        for place in new:
            is_counted, status = np.broadcast_arrays(nodes[place].counted, nodes[place].status)
            self._solves += list(status[~is_counted] == 0)
            # `counted` is the last field, and this is far quicker than the constructor.
            (*others, counted), fields = jax.tree.flatten(nodes[place])
            nodes[place] = jax.tree.unflatten(fields, [*others, np.ones(np.shape(counted), bool)])
        if new:
            self._state = jax.tree.unflatten(structure, nodes)

    def owe(self, feedback: Feedback, key: PRNGKeyArray, known_after: Array) -> None:
        """Keeps the last step's feedback until it is due. A memo that is not arrays has not gone through the loop."""
        if not self._policy.traceable:
            feedback = dataclasses.replace(self._handed(feedback), memo=self._memo)
        heapq.heappush(self._owed, (int(known_after), int(feedback.t), feedback, key))

    def _check_update(self, before: Any, error: Exception) -> None:
        """Where `select` has failed, the cause may be the state that `update` gave it."""
        if self._policy.traceable:
            kept_alike("update", strong_types(without_functions(before)), strong_types(self.visible_state))
        elif self._state is None:
            error.add_note("update returned None; it must return the state, even one that it has changed in place")

    def play(self) -> Played:
        """Takes in the feedback that is due, and chooses."""
        policy, problem = self._policy, self.problem
        self._solves = []
        due = []
        while self._owed and self._owed[0][0] <= int(self.turn.last_end):
            due.append(heapq.heappop(self._owed)[1:])
        before = self._state
        with self._outline.in_python():
            for _, feedback, key in sorted(due):
                self._take(self._update(problem, self._state, feedback, key))
            try:
                chosen = self._select(problem, self._state, self._handed(self.turn.observation), self.turn.key)
            except Exception as error:
                if self._state is not before:
                    self._check_update(before, error)
                raise
            state, decision = checked_choice(chosen)
            self._take(state)
            self._memo = decision.memo
            state = self._state
            return Played(
                state=self.visible_state,
                decision=decision if policy.traceable else Decision(arm=decision.arm),
                refitted=np.bool_(len(self._solves) > 0),
                failed=np.int32(len(self._solves) - sum(self._solves)),
                shown=self._diagnostics(state),
                named=policy.answer(state) if self._has_answer else None,
                rounds=float(policy.repeats(problem, state, decision)) if self._spec.jumps else None,
                its_set=policy.confidence_set(problem, state) if self._outline.reads_sets else None,
            )


_SOURCES = {"state": "select or update", "decision": "select", "shown": "diagnostics", "its_set": "confidence_set"}
"""The method that each part of `Played` comes from."""


def _as_arrays(played: Played) -> Played:
    for part, method in _SOURCES.items():
        for leaf in jax.tree.leaves(getattr(played, part)):
            if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float):
                advice = "; a state of any kind needs traceable = False on the class" if part == "state" else ""
                raise InputError(f"{method} gave a {type(leaf).__name__} where only arrays can be recorded{advice}")
    return strong_types(played)


class PythonOutline(Outline):
    """The loop around a policy, traced. To learn the shapes, it first has the policy choose once, for seed 0.

    Attributes:
        example: What the policy did then.
        occasion: It stands for the present state of the user's code.
        patch: The same, if a part of the package has been replaced; else None.
    """

    def __init__(self, spec: RunSpec, settings: Settings) -> None:
        self.survey = survey(spec)
        self.precision = spec.precision
        self.occasion = settings.occasion
        self.reads_sets = settings.coverage or not spec.metrics.keys() <= set(standard.NAMES)
        self._tolerance = spec.tolerance
        self._shapes = shapes_of(dataclasses.replace(spec, policy=None))
        self._platform = settings.hardware.platform
        self.patch = self._occasion = self.occasion if package_at(self.occasion) is None else None
        with numerics(spec.precision), afresh(self.patch):
            learner = _Learner(spec, np.uint32(0), self)
            first = learner.visible_state
            self.example = _as_arrays(learner.play())
            kept_alike("select", strong_types(first), self.example.state)
        self._retrace_for_users_parts(self.occasion)
        self.carry, _ = self.split.state
        self.record, *_ = self.split.record
        self.keeps_rows = False
        # Nothing can tell what plain Python will compute.
        self.reads_from_python = True
        self.digest = "python"
        self.identity = (self.digest, uuid.uuid4().hex)

    @contextlib.contextmanager
    def in_python(self) -> Iterator[None]:
        with solving_to(self._tolerance), compiling.plain_python(self.occasion):
            yield

    def traced_for(self, platform: str) -> Split:
        def begin(spec: RunSpec, index: Array, first: Played) -> tuple[Any, Step]:
            run, carry, self.absent = loop.start(dataclasses.replace(spec, policy=first), index, first)
            return (carry._replace(state=None), first), functools.partial(step, run)

        def step(run: loop.Run, given: tuple[loop.Carry, Played], edges: Array) -> tuple[Any, Any]:
            carry, played = given
            run = loop.Run(dataclasses.replace(run.spec, policy=played), run.bandit, played)
            carry, record = loop.stretch(run, carry._replace(state=played.state), edges)
            number = edges[1] + 1
            observation = loop.observe(run, carry.env_state, carry.played, number)
            turn = Turn(observation, run.bandit.key(SELECT, number), run.bandit.schedule.last_end(number))
            owed = (carry.pending, run.bandit.key(UPDATE, number), run.bandit.known_after(edges[1]))
            return (carry._replace(state=None), None), (record, turn, owed, loop.has_ended(run.spec, carry))

        with self.tracing():
            return Split(begin, (self._shapes, np.uint32(0), self.example), platform)


class _Seed:
    """One seed's run."""

    def __init__(self, spec: RunSpec, index: Any, outline: PythonOutline, start: Any, step: Any) -> None:
        self._example = outline.example
        self._types: Any = None
        self._step = step
        self._results = jax.tree.structure(outline.split.record)
        self._n_recorded = len(jax.tree.leaves(outline.record))
        self._learner = _Learner(spec, index, outline)
        first = self._leaves(outline.example._replace(state=self._learner.visible_state))
        arguments = jax.device_put([*jax.tree.leaves(dataclasses.replace(spec, policy=None)), index, *first])
        values, _ = start(*arguments)
        drawn = len(outline.split.drawn)
        self._constants = arguments + values[:drawn]
        self._carry = values[drawn : -len(first)]
        self._played = first
        self._has_ended = False

    def _leaves(self, played: Played) -> Leaves:
        """In the types that the loop was compiled for."""
        leaves, structure = jax.tree.flatten(played)
        types = (structure, list(map(compiling.type_of, leaves)))
        if types == self._types:
            return leaves
        parts = _as_arrays(played)._asdict()
        for part, value in parts.items():
            source = _SOURCES.get(part, "answer")
            name = "state" if part == "state" else "result"
            parts[part] = kept_alike(source, getattr(self._example, part), value, name)
        conformed = jax.tree.leaves(Played(**parts))
        if [jax.typeof(leaf).dtype for leaf in leaves] == [leaf.dtype for leaf in conformed]:
            self._types = types
        return conformed

    def play(self, edges: np.ndarray) -> Leaves:
        """Plays the steps after the first edge, up to the second, and gives the record of the last."""
        done, last = edges
        while done < last:
            if not self._has_ended:
                self._played = self._leaves(self._learner.play())
            end = last if self._has_ended else done + 1
            values = self._step.begin(*self._constants, *self._carry, *self._played, np.array([done, end], np.int32))
            self._carry, results = values[: len(self._carry)], values[len(self._carry) :]
            _, self._learner.turn, owed, self._has_ended = jax.tree.unflatten(self._results, results)
            self._learner.owe(*owed)
            done = end
        return results[: self._n_recorded]


def for_python(outline: PythonOutline, spec: RunSpec, device: Any) -> Program:
    """Its carry is a list of seeds, which are played in turn."""
    with numerics(spec.precision):
        starting, stepping = (executable(code, device, optimised=False) for code in outline._code())

    @contextlib.contextmanager
    def playing() -> Iterator[None]:
        with numerics(spec.precision), afresh(outline.patch):
            yield

    def start(arguments: Leaves) -> tuple[Leaves, Leaves]:
        with playing():
            return [], [_Seed(spec, index, outline, starting, stepping) for index in arguments[-1]]

    def advance(_: Leaves, seeds: Leaves, edges: np.ndarray) -> tuple[Leaves, Leaves, float]:
        def play(two_edges: np.ndarray) -> Leaves:
            records = [map(keys.to_numpy, seed.play(two_edges)) for seed in seeds]
            return [np.stack(leaves) for leaves in zip(*records, strict=True)]

        with playing():
            return seeds, *by_stretches(play, edges)

    return Program(start, advance, starting.maps + stepping.maps, layout=None)
