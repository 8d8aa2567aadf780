"""A policy's keys and its two steps, which the simulator and `gb.Agent` share."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from glbjax._backend import keys
from glbjax.core.arms import Arm
from glbjax.core.policy import Policy, estimates, is_estimate
from glbjax.core.records import Decision, Feedback, Observation, Problem
from glbjax.errors import InputError
from glbjax.solvers.estimate import Estimate

# Stored results depend on these numbers: add streams, but never renumber them.
INSTANCE, ENV_INIT, ARMS, REWARDS, POLICY_INIT, SELECT, UPDATE = range(7)


def streams(seed: Array, index: Array) -> Array:
    """One seed's keys. The policy has no part in them, so every policy meets the same instances, arms and noise."""
    key = jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), index)
    return jax.vmap(lambda stream: jax.random.fold_in(key, stream))(jnp.arange(UPDATE + 1))


def firm(tree: Any) -> Any:
    """Arrays with no weak types, so that a carry has the same type on the way in and out."""

    def one(leaf: Any) -> Array:
        leaf = jnp.asarray(leaf)
        return lax.convert_element_type(leaf, leaf.dtype) if jax.typeof(leaf).weak_type else leaf

    return jax.tree.map(one, tree)


class Counted(NamedTuple):
    """A state with its estimates marked as counted, whether any was new, and how many of the new ones failed."""

    state: Any
    solved: Array
    failed: Array

    @staticmethod
    def of(state: Any) -> "Counted":
        solved, failed = jnp.zeros((), bool), jnp.zeros((), jnp.int32)
        for estimate in estimates(state):
            new = jnp.logical_not(estimate.counted)
            solved |= new.any()
            failed += (new & jnp.logical_not(estimate.converged)).sum(dtype=jnp.int32)

        def mark(node: Any) -> Any:
            if not is_estimate(node):
                return node
            status, steps = jnp.asarray(node.status, jnp.int32), jnp.asarray(node.steps, jnp.int32)
            return Estimate(theta=node.theta, status=status, steps=steps, counted=jnp.ones_like(node.counted, bool))

        return Counted(firm(jax.tree.map(mark, state, is_leaf=is_estimate)), solved, failed)


def check_unchanged(method: str, before: Any, after: Any) -> None:
    def outline(tree: Any) -> dict[str, str]:
        leaves = jax.tree_util.tree_leaves_with_path(tree)
        return {f"state{jax.tree_util.keystr(path)}": f"{leaf.dtype}{list(leaf.shape)}" for path, leaf in leaves}

    old, new = outline(before), outline(after)
    for name in old | new:
        if old.get(name) != new.get(name):
            raise InputError(
                f"{method} changed {name} from {old.get(name, 'absent')} to {new.get(name, 'absent')}; "
                "a state must keep the structure, shapes and dtypes that init gave it"
            )


class Learner(NamedTuple):
    """A policy on one seed's problem. Steps count from 1, and are the rounds unless the run jumps."""

    policy: Policy
    problem: Problem
    streams: Array

    def start(self) -> Any:
        return Counted.of(self.policy.init(self.problem, self.streams[POLICY_INIT])).state

    def select(self, state: Any, observation: Observation, step: Array) -> tuple[Counted, Decision]:
        out = self.policy.select(self.problem, state, observation, keys.for_round(self.streams[SELECT], step))
        if not (isinstance(out, tuple) and len(out) == 2 and isinstance(out[1], Decision)):
            raise InputError("select must return (state, Decision(arm=...))")
        if not isinstance(out[1].arm, Arm):
            raise InputError("Decision.arm must be an Arm, as arms.best, arms.argmax and arms.take return")
        after = Counted.of(out[0])
        check_unchanged("select", state, after.state)
        return after, Decision(arm=firm(out[1].arm), memo=out[1].memo)

    def update(self, state: Any, feedback: Feedback, step: Array) -> Counted:
        """Takes in the reward of that step, with the same key however late it comes."""
        key = keys.for_round(self.streams[UPDATE], step + 1)
        after = Counted.of(self.policy.update(self.problem, state, feedback, key))
        check_unchanged("update", state, after.state)
        return after
