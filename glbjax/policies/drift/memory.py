"""Where a policy keeps what it has learned."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from glbjax.protocol import Feedback, FiniteArms, History, Observation, Pairs, Policy, Problem


def _is_history(node: Any) -> bool:
    return isinstance(node, History)


def with_histories(state: Any, change: Callable[[History], History]) -> Any:
    """The state with each of its histories changed."""
    return jax.tree.map(lambda node: change(node) if _is_history(node) else node, state, is_leaf=_is_history)


def _without_histories(state: Any) -> Any:
    return jax.tree.map(lambda node: None if _is_history(node) else node, state, is_leaf=_is_history)


def learned_elsewhere(policy: Policy, problem: Problem) -> list[str]:
    """The arrays of the state, outside its histories, that `update` changes and `faded` does not. Nothing is run."""
    key = jax.random.key(0)
    arms = problem.arms
    if arms is None:
        arms = FiniteArms(jnp.ones((problem.n_items or 2, problem.dim)))
        arms = Pairs(arms) if problem.dueling else arms

    def chosen() -> tuple[Any, Feedback]:
        t = jnp.ones((), jnp.int32)
        state, decision = policy.select(problem, policy.init(problem, key), Observation(t=t, arms=arms), key)
        return state, Feedback(arm=decision.arm, reward=jnp.ones(()), count=jnp.ones(()), t=t, memo=decision.memo)

    state, feedback = jax.eval_shape(chosen)
    updated = _changed(lambda own, given: policy.update(problem, own, given, key), state, feedback)
    faded = _changed(policy.faded, state, jax.ShapeDtypeStruct((), feedback.count.dtype))
    return [name for name in updated if name not in faded]


def _changed(step: Callable[[Any, Any], Any], state: Any, argument: Any) -> list[str]:
    """The arrays outside the histories that a step does not hand back as it got them."""
    names: list[str] = []

    def compare(before: Any, given: Any) -> None:
        old = jax.tree_util.tree_leaves_with_path(_without_histories(before))
        new = jax.tree.leaves(_without_histories(step(before, given)))
        names.extend(
            f"state{jax.tree_util.keystr(path)}"
            for (path, one), other in zip(old, new, strict=True)
            if one is not other
        )

    jax.eval_shape(compare, state, argument)
    return names
