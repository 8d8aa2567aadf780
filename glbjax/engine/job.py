"""One policy in one environment: checked, sized, and run a block of seeds at a time."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from glbjax._backend import machine
from glbjax._backend.compiling import program, tracing
from glbjax._backend.precision import numerics
from glbjax.core.arms import ArmSet, FiniteArms
from glbjax.core.buffer import RowBuffer
from glbjax.core.environment import Environment
from glbjax.core.policy import Policy
from glbjax.core.records import Problem
from glbjax.engine.programs import STOPS, Built, Programs, shared_programs
from glbjax.engine.settings import Settings
from glbjax.errors import InputError, Refusal
from glbjax.policies import table
from glbjax.rounds import limits
from glbjax.rounds.jumps import can_jump, run_of
from glbjax.rounds.loop import Carry, Plan, Record, Run

_SEGMENT_SECONDS = 0.25


class Segment(NamedTuple):
    """One call's worth of a block. `records` holds (seeds, STOPS, ...), of which the first `recorded` stops count."""

    rounds: int
    recorded: int
    records: Record
    carry: Carry


def cast(tree: Any, precision: str) -> Any:
    """The configuration with NumPy leaves in the run's precision, so that new values never cause a new trace."""

    types = {field.name: field.type for field in dataclasses.fields(tree)}

    def cast(path: Any, leaf: Any) -> Any:
        name = type(tree).__name__ + jax.tree_util.keystr(path)
        if not isinstance(leaf, bool | int | float | np.ndarray | np.number | np.bool_ | jax.Array):
            raise InputError(f"{name} is a {type(leaf).__name__}: declare it with eqx.field(static=True)")
        declared_real = len(path) == 1 and types.get(getattr(path[0], "name", "")) in (float, "float")
        if not (declared_real or jnp.issubdtype(getattr(leaf, "dtype", type(leaf)), jnp.floating)):
            return leaf
        with np.errstate(over="ignore"):
            result = np.asarray(leaf, precision)
        if (np.isinf(result) & np.isfinite(leaf)).any():
            raise InputError(f"{name} is too large for {precision}")
        if not np.ndim(leaf) and leaf != 0 and abs(result) < np.finfo(precision).tiny:
            raise InputError(f"{name} is too small for {precision}")
        return result

    return jax.tree_util.tree_map_with_path(cast, tree)


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    """A ValueError from a `check` method is a reason for the user, not a fault in the code."""
    try:
        yield
    except ValueError as error:
        raise Refusal(str(error)) from None


@functools.partial(jax.jit, static_argnums=1)
def _first_round(env: Environment, horizon: int) -> tuple[Problem, ArmSet, int | None]:
    """The problem, its first arms, and None if it cannot be jumped. Only their shapes are ever asked for."""
    run = Run(env, None, Plan(horizon), jnp.uint32(0), jnp.uint32(0))  # type: ignore[arg-type]
    return run.problem, run.arms(run.first_env_state(), jnp.int32(1)), 0 if can_jump(run) else None


@functools.partial(program, optimised=False, static_argnums=1)
def _problem(env: Environment, plan: Plan, seed: Any) -> Problem:
    return run_of(env, None, plan, seed, jnp.uint32(0)).problem  # type: ignore[arg-type]


def _overrides(policy: Policy, method: str) -> bool:
    return getattr(type(policy), method) is not getattr(Policy, method)


def _size(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


class Job:
    """Building one refuses what cannot run, before the simulation compiles."""

    def __init__(self, env: Environment, policy: Policy, settings: Settings, programs: Programs | None = None) -> None:
        self.settings, self.programs = settings, programs or shared_programs(machine.platform())
        self.given = env, policy

        with _refusing():
            env.check(settings.horizon)
        with numerics(settings.precision):
            problem, arms, jumpable = _first_round.eval_shape(cast(env, settings.precision), settings.horizon)
        self.finite, self.fixed = isinstance(arms, FiniteArms), problem.arms is not None
        self.n_arms: int = len(arms.rows) if self.finite else 1
        self.dim: int = arms.rows.shape[1] if self.finite else arms.dim  # type: ignore[attr-defined]
        if self.dim != problem.dim:
            raise InputError(f"the arms have {self.dim} features, but the problem's dim is {problem.dim}")
        machine.require(4 * _size(arms), "one seed's arms")

        self.family = problem.family
        """Its leaves are only shapes."""
        self.caveat = policy._scope and policy._scope.caveat(problem)
        """What the policy's paper assumes and this problem lacks."""
        self._choose_plan(policy, problem, jumpable is not None)
        self.env, self.policy = cast(env, self.precision), cast(policy, self.precision)
        with numerics(self.precision), tracing():
            self._check_policy(policy)
            outline = self.programs.outline.trace(self.env, self.policy, self.plan)
        carry, records = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), outline.out_info)
        self._carry = carry

        room = self.plan.decisions or settings.horizon  # a smaller buffer, as for a warm-up, stops growing
        nodes = jax.tree.leaves(carry.state, is_leaf=lambda node: isinstance(node, RowBuffer))
        self.keeps_rows = any(isinstance(node, RowBuffer) and len(node.count) >= room for node in nodes)
        if self.keeps_rows and (self.jumps or not _overrides(policy, "repeats")):
            limits.check_length(self._steps, True, "Fixed, finite arms cost the same in every round")
        on_cpu = (settings.platform or machine.platform()) == "cpu"
        usual = machine.block_width(on_cpu, self.n_arms, self.dim, self.keeps_rows, policy._costly)
        self.lanes = settings.block_size or usual
        """The seeds that are computed together."""
        self.width = math.gcd(self.lanes, 8 if on_cpu else 64) if settings.share_batch else self.lanes
        """The seeds of one stored block. Where the points of a sweep share a batch, it holds several."""
        # A generous count of the copies that XLA holds: two of the carry, and a few of the solver's operands.
        operands = (16 if policy._costly else 6) * self.n_arms * (self.dim + 2) + 8 * self.dim**2
        work = operands * np.dtype(self.precision).itemsize
        self.block_bytes = self.lanes * (2 * _size(carry) + 2 * _size(records) + work)
        leaves, structure = jax.tree.flatten((self.env, self.policy))
        types = tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)
        self.signature: Any = (structure, types, self.plan, self.precision, self.lanes)
        """Jobs with equal signatures share their compiled code."""

    def _choose_plan(self, policy: Policy, problem: Problem, jumpable: bool) -> None:
        """Jumps where that is exact, and refuses a run that would not end."""
        settings = self.settings
        # Coverage is tested in every round, and a set may change within a decision.
        watched = settings.coverage and _overrides(policy, "confidence_set")
        self.jumps = settings.jump and jumpable and _overrides(policy, "repeats") and not watched
        self.precision = "float64" if self.jumps else settings.precision
        self._steps = min(settings.horizon, policy._decisions(problem)) if self.jumps else settings.horizon
        advice = (
            "Shorten the warm-up, or let the policy switch less often"
            if self.jumps
            else "Longer runs need jumps: a policy such as SGLMPHERS, constant arms, and rewards whose sum is one draw"
        )
        limits.check_length(self._steps, False, advice)
        # Only a row buffer needs the room. Rounding it up lets most values of a hyperparameter share compiled code.
        room = 0 if self.finite else 8 ** max(4, math.ceil(math.log(2 * self._steps, 8)))
        self.plan = Plan(settings.horizon, settings.coverage, min(room, settings.horizon) if self.jumps else None)

    def _check_policy(self, policy: Policy) -> None:
        def check(problem: Problem) -> None:
            with _refusing():
                table.check(policy, problem)

        try:
            jax.eval_shape(lambda env: check(self.run(env, 0).problem), self.env)
        except jax.errors.JAXTypeError:
            check(self.first_problem())  # it reads values, not just shapes

    def first_problem(self) -> Problem:
        """That of seed 0, computed."""
        with numerics(self.precision):
            return _problem(self.env, self.plan, np.uint32(self.settings.seed))

    def run(self, env: Environment, index: Any) -> Run:
        """One seed, outside any block."""
        return run_of(env, self.policy, self.plan, jnp.uint32(self.settings.seed), jnp.uint32(index))

    def indices(self, block: int) -> np.ndarray:
        """The seeds of a block. The last block runs past the seeds asked for, so that all have one width."""
        return (self.settings.first_seed + np.arange(block * self.width, (block + 1) * self.width)).astype(np.uint32)

    def _arguments(self, indices: np.ndarray, device: Any) -> tuple[Any, ...]:
        with numerics(self.precision):
            return jax.device_put((self.env, self.policy, np.uint32(self.settings.seed), indices), device)

    def _built(self, device: Any) -> tuple[Built, float]:
        def build() -> Built:
            arguments = self._arguments(np.zeros(self.lanes, np.uint32), device)
            return self.programs.build(self.precision, self.plan, arguments, self._carry)

        return self.programs.get((self.signature, device), build)

    def compile(self, device: Any) -> float:
        """Compiles for a device, and returns the seconds; 0 if that was done before."""
        return self._built(device)[1]

    def segments(self, indices: np.ndarray, stops: np.ndarray, device: Any) -> Iterator[Segment]:
        """Runs a block to the horizon, in calls short enough for progress and Ctrl-C.

        It records the rounds `stops`, or every decision if it jumps. Where the calls end depends on the clock, but
        the results do not: every call runs the same program.
        """
        (start, advance, _), arguments = self._built(device)[0], self._arguments(indices, device)
        carry, play = start(*arguments)[0], functools.partial(advance, *arguments)
        if self.jumps:
            yield from self._jumps(play, carry)
            return
        t, done, pace = 0, 0, 4
        while done < len(stops):
            end = min(t + pace, int(stops[min(done + STOPS, len(stops)) - 1]))
            recorded = int(np.searchsorted(stops, end, side="right")) - done
            edges = np.full(STOPS + 1, end, np.int32)
            edges[0], edges[1 : 1 + recorded] = t, stops[done : done + recorded]
            (carry, records), seconds = play(carry, edges)
            affordable = (end - t) * _SEGMENT_SECONDS / max(seconds, 1e-6)
            yield Segment(end - t, recorded, records, carry)
            t, done, pace = end, done + recorded, max(1, int(min(affordable, 4 * pace)))

    def _jumps(self, play: Callable[..., Any], carry: Carry) -> Iterator[Segment]:
        t, done = 0, 0
        limit = (self.plan.decisions or 0) if self.keeps_rows else limits.STEPS
        while t < self.settings.horizon:
            if done >= limit:
                raise InputError(
                    f"{type(self.policy).__name__} made more than {limit:,} decisions, which is all that this jumped "
                    "run has room for; pass jump=False"
                )
            edges = np.arange(done, done + STOPS + 1, dtype=np.int32)
            (carry, records), _ = play(carry, edges)
            slowest = int(np.asarray(carry.tally.played).min())
            yield Segment(slowest - t, STOPS, records, carry)
            t, done = slowest, done + STOPS
