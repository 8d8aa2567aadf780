"""Carries a saved agent's state over to a larger problem.

An agent can go on with more rounds, more arms or more features. Histories, warm-ups, estimates and sums have a plain
meaning, so they can be given more room. Any other part of a state is carried over only if the policy would start it
alike for both problems, which shows that it was not built for the smaller one.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from glbjax._backend import keys
from glbjax._backend.arithmetic import RunningSum
from glbjax._backend.tracing import numerics
from glbjax.errors import InputError
from glbjax.protocol import Feedback, Gram, Pairs
from glbjax.protocol.history import Counts, CountWindow, RowBuffer, RowWindow
from glbjax.protocol.warmup import PlannedPlay
from glbjax.rounds.steps import Learner
from glbjax.solvers.solve import Estimate

_PADDED = (Counts, CountWindow, RowBuffer, RowWindow, Estimate, Gram, RunningSum)
"""For these, a new row or a new feature is all zeros."""


def _is_part(node: Any) -> bool:
    return isinstance(node, (*_PADDED, PlannedPlay))


def _shapes(tree: Any) -> list[tuple[int, ...]]:
    return [np.shape(leaf) for leaf in jax.tree.leaves(tree)]


def _stack(part: Any) -> tuple[int, ...]:
    """The leading axes of a part of which the policy keeps several, as it may for each of some levels."""
    if isinstance(part, Counts):
        return part.sums.shape[:-2]
    if isinstance(part, RunningSum):
        return part.value.shape[:-1]
    return min(_shapes(part), key=len)


def _padded(old: Any, like: Any) -> Any:
    """A pytree like the second, with the arrays of the first and zeros after them."""
    leaves = []
    for leaf, shape in zip(jax.tree.leaves(old), _shapes(like), strict=True):
        room = [(0, size - used) for size, used in zip(shape, np.shape(leaf), strict=True)]
        leaves.append(np.pad(leaf, room) if room else leaf)
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


class Growth(NamedTuple):
    """One policy, on the saved problem and on the larger one."""

    before: Learner
    after: Learner

    def _refusal(self, part: str) -> InputError:
        return InputError(
            f"{type(self.after.policy).__name__} built its {part} for the saved agent's horizon and arms, so it cannot "
            "go on with others. Open it as it was, or start a new agent and give it your log with learn"
        )

    def state(self, saved: Any, old_start: Any, new_start: Any) -> Any:
        """The saved state for the larger problem, given the states that the policy starts each problem with."""
        old_parts, old_structure = jax.tree.flatten(old_start, is_leaf=_is_part)
        new_parts, structure = jax.tree.flatten(new_start, is_leaf=_is_part)
        if old_structure != structure:  # type: ignore[operator]
            raise self._refusal("state")
        saved_parts = jax.tree_util.tree_leaves_with_path(saved, is_leaf=_is_part)
        grown = []
        for (path, part), old, new in zip(saved_parts, old_parts, new_parts, strict=True):
            if not self._carries_over(old, new):
                raise self._refusal(f"state{jax.tree_util.keystr(path)}")
            if isinstance(new, PlannedPlay):
                part = dataclasses.replace(new, played=_padded(part.played, new.played))
            elif _is_part(new):
                part = _padded(part, new)
            grown.append(part)
        with numerics("float64"):
            return jax.tree.map(jnp.asarray, jax.tree.unflatten(structure, grown))

    def _carries_over(self, old: Any, new: Any) -> bool:
        """Whether a part that starts as `old` in the saved problem, and as `new` in the larger, means the same."""
        has_new_features = self.after.problem.dim > self.before.problem.dim
        if isinstance(new, PlannedPlay):  # a warm-up that follows the horizon would begin again
            return old.rounds == new.rounds or has_new_features
        if isinstance(new, RowBuffer) and has_new_features:  # its summary, or its length, follows their number
            return False
        if _is_part(new):
            return _stack(old) == _stack(new) and len(_shapes(old)) == len(_shapes(new))
        return np.array_equal(keys.to_numpy(old), keys.to_numpy(new), equal_nan=True)

    def feedback(self, owed: Feedback, like: Feedback) -> Feedback:
        """A choice that awaits its reward, as the larger problem would have it."""
        if _shapes(owed.memo) != _shapes(like.memo):
            raise self._refusal("memos")
        arm = dataclasses.replace(owed.arm, features=_padded(owed.arm.features, like.arm.features))
        old, new = self.before.problem.arms, self.after.problem.arms
        if isinstance(old, Pairs) and isinstance(new, Pairs):
            first, second = divmod(int(arm.index), len(old.items.rows))
            arm = dataclasses.replace(arm, index=np.int32(first * len(new.items.rows) + second))
        return dataclasses.replace(owed, arm=arm)
