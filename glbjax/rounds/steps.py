"""The two sides of a round for one seed, the environment's and the policy's, with their keys and checked states."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from glbjax._backend import keys
from glbjax._backend.batching import conformed
from glbjax.errors import InputError
from glbjax.protocol import Arm, ArmSet, Decision, Environment, Feedback, Observation, Policy, Problem
from glbjax.protocol.policy import estimates, is_estimate
from glbjax.protocol.problem import Schedule
from glbjax.solvers.solve import Estimate


def strong_types(tree: Any) -> Any:
    """Arrays with no weak types, so that a carry has the same type on the way in and out."""

    def one(leaf: Any) -> Array:
        leaf = jnp.asarray(leaf)
        return lax.convert_element_type(leaf, leaf.dtype) if jax.typeof(leaf).weak_type else leaf

    return jax.tree.map(one, tree)


def zeros(shapes: Any, *leading: int) -> Any:
    """Zeros in the shapes that `jax.eval_shape` gave, behind any `leading` axes."""
    return jax.tree.map(lambda leaf: jnp.zeros((*leading, *leaf.shape), leaf.dtype), shapes)


def kept_alike(method: str, before: Any, after: Any, name: str = "state") -> Any:
    """What a method gave, in the widths that it was given. Another structure, shape or kind of number is refused."""
    if jax.tree.structure(before) == jax.tree.structure(after):  # type: ignore[operator]
        after = jax.tree.map(conformed, after, before)

    def outline(tree: Any) -> dict[str, str]:
        leaves = jax.tree_util.tree_leaves_with_path(tree)
        return {name + jax.tree_util.keystr(path): f"{leaf.dtype}{list(leaf.shape)}" for path, leaf in leaves}

    old = outline(before)
    new = outline(after)
    for part in old | new:
        if old.get(part) != new.get(part):
            raise InputError(
                f"{method} changed {part} from {old.get(part, 'absent')} to {new.get(part, 'absent')}; "
                f"a {name} must keep the structure, shapes and dtypes that it began with"
            )
    return after


# Stored results depend on these numbers: add streams, but never renumber them.
INSTANCE, ENV_INIT, ARMS, REWARDS, POLICY_INIT, SELECT, UPDATE, METRICS, DELAYS = range(9)


def streams(seed: ArrayLike, index: ArrayLike) -> Array:
    """One seed's keys. The policy has no part in them, so every policy meets the same instances, arms and noise."""
    key = jax.random.fold_in(keys.root(seed), jnp.asarray(index, jnp.uint32))
    return jax.vmap(lambda stream: jax.random.fold_in(key, stream))(jnp.arange(DELAYS + 1))


class Bandit:
    """What run number `index` of an environment meets, whichever policy plays. `told` goes into its problem."""

    def __init__(self, env: Environment, horizon: int, seed: ArrayLike = 0, index: ArrayLike = 0, **told: Any) -> None:
        self.streams = streams(seed, index)
        self.instance = env.instance(self.streams[INSTANCE]).for_horizon(horizon)
        self.problem = dataclasses.replace(self.instance.problem(horizon), **told)
        self.schedule = Schedule(self.problem)

    def key(self, stream: int, step: Array) -> Array:
        return keys.for_round(self.streams[stream], step)

    def first_state(self) -> Any:
        return strong_types(self.instance.init(self.streams[ENV_INIT]))

    def arms(self, env_state: Any, t: Array) -> ArmSet:
        arms = self.instance.arms(env_state, t, self.key(ARMS, t))
        if not isinstance(arms, ArmSet):
            raise InputError(
                f"the environment's arms() must return FiniteArms or another set, got {type(arms).__name__}"
            )
        return arms

    def known_after(self, step: Array) -> Array:
        """The step at whose end the reward of this one is known."""
        return self.schedule.known_after(step, self.key(DELAYS, step))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Function:
    """A function in a state, such as a network's activation, as a node with no leaves."""

    function: Callable[..., Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


def without_functions(state: Any) -> Any:
    """The state with only arrays as its leaves, so that a loop can carry it."""
    return jax.tree.map(lambda leaf: _Function(leaf) if callable(leaf) else leaf, state)


def with_functions(state: Any) -> Any:
    """The state as the policy gave it."""

    def is_function(node: Any) -> bool:
        return isinstance(node, _Function)

    return jax.tree.map(lambda node: node.function if is_function(node) else node, state, is_leaf=is_function)


def _marked(node: Any) -> Any:
    if not is_estimate(node):
        return node
    return Estimate(
        theta=node.theta,
        status=jnp.asarray(node.status, jnp.int32),
        steps=jnp.asarray(node.steps, jnp.int32),
        counted=jnp.ones_like(node.counted, bool),
    )


class Counted(NamedTuple):
    """A state whose estimates are marked as counted, and what the count found."""

    state: Any
    refitted: Array
    """Whether any estimate was new."""
    failed: Array
    """How many solves failed."""

    @staticmethod
    def of(state: Any) -> "Counted":
        refitted = jnp.zeros((), bool)
        failed = jnp.zeros((), jnp.int32)
        for estimate in estimates(state):
            new = jnp.logical_not(estimate.counted)
            refitted |= new.any()
            failed += (new & jnp.logical_not(estimate.converged)).sum(dtype=jnp.int32)
        marked = jax.tree.map(_marked, state, is_leaf=is_estimate)
        return Counted(strong_types(without_functions(marked)), refitted, failed)

    @staticmethod
    def unchanged(state: Any) -> "Counted":
        return Counted(state, jnp.zeros((), bool), jnp.zeros((), jnp.int32))

    def like(self, method: str, before: Any) -> "Counted":
        """With the state in the types that a method of the policy was given."""
        return self._replace(state=kept_alike(method, before, self.state))

    def then(self, later: "Counted") -> "Counted":
        """The later state, with both counts."""
        return Counted(later.state, self.refitted | later.refitted, self.failed + later.failed)


def _described(value: Any) -> str:
    return f"an array of shape {value.shape}" if hasattr(value, "shape") else f"a {type(value).__name__}"


def one_number(method: str, value: Any) -> Array:
    """What a method gave, as a float."""
    if not jax.tree_util.all_leaves([value]) or jnp.ndim(value) != 0:
        raise InputError(f"{method} must return one number, and returned {_described(value)}")
    return strong_types(jnp.asarray(value, float))


def checked_outcome(problem: Problem, outcome: Any) -> Any:
    """What the environment's pull gave, if it is an outcome of the problem's kind of action."""
    shape = problem.action.outcome_shape
    if shape is None:
        return strong_types(outcome)
    if not jax.tree_util.all_leaves([outcome]) or jnp.shape(outcome) != shape:
        wanted = "one number" if shape == () else f"an array of shape {shape}"
        raise InputError(
            f"the environment's pull must return {wanted}, and returned {_described(outcome)}. For an outcome of your "
            "own, give the Problem an `action` that extends gb.protocol.ActionKind"
        )
    return strong_types(jnp.asarray(outcome, float))


def check_shapes(arms: ArmSet, arm: Arm) -> None:
    """Refuses a choice that has other shapes than the set's actions."""
    features, index = arms.shapes()
    own_features, own_index = jax.tree.map(jnp.shape, (arm.features, arm.index))
    if (own_features, own_index) != (features, index):
        raise InputError(
            f"select must choose one arm, whose features have shape {features} and whose index has shape {index}; it "
            f"chose features of shape {own_features} and an index of shape {own_index}"
        )


def checked_choice(result: Any) -> tuple[Any, Decision]:
    """What `select` gave, if that is a state and a decision."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Decision)):
        raise InputError("select must return (state, Decision(arm=...))")
    if not isinstance(result[1].arm, Arm):
        raise InputError("Decision.arm must be an Arm, as arms.best, arms.argmax and arms.take return")
    return result


class Learner(NamedTuple):
    """A policy on one seed's problem. Steps count from 1, and are the rounds unless the run jumps."""

    policy: Policy
    problem: Problem
    streams: Array

    def start(self) -> Any:
        return Counted.of(self.policy.init(self.problem, self.streams[POLICY_INIT])).state

    def select(self, state: Any, observation: Observation, step: Array) -> tuple[Counted, Decision]:
        key = keys.for_round(self.streams[SELECT], step)
        result = self.policy.select(self.problem, with_functions(state), observation, key)
        new_state, decision = checked_choice(result)
        check_shapes(observation.arms, decision.arm)
        after = Counted.of(new_state).like("select", state)
        after = after._replace(failed=after.failed + jnp.logical_not(decision.arm.solved))
        return after, Decision(arm=strong_types(decision.arm), memo=decision.memo)

    def update(self, state: Any, feedback: Feedback, step: Array) -> Counted:
        """Takes in the reward of that step, with the same key however late it comes."""
        key = keys.for_round(self.streams[UPDATE], step + 1)
        after = self.policy.update(self.problem, with_functions(state), feedback, key)
        return Counted.of(after).like("update", state)
