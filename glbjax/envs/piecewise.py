"""A theta* that jumps at given rounds."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from glbjax import validation
from glbjax.envs.checks import check_natural
from glbjax.envs.moving import Moving, movable
from glbjax.protocol import Environment, InputError, Problem
from glbjax.protocol.environment import checked_environment


class _Jumping(Moving):
    """Each of `thetas` holds from its entry of `rounds` on."""

    rounds: Array
    thetas: Array

    def _path(self) -> Array:
        """theta* in each period, from the first."""
        if self.thetas.shape[1] != len(self.base.truth):
            raise InputError(
                f"each theta in changes has {self.thetas.shape[1]} entries, but the problem has "
                f"{len(self.base.truth)} features, counting any intercept"
            )
        return jnp.concatenate([self.base.truth[None], self.thetas])

    def problem(self, horizon: int) -> Problem:
        problem = self.source.problem(horizon)
        reached = self.rounds <= float(horizon)
        jumps = jnp.linalg.norm(jnp.diff(self._path(), axis=0), axis=1)
        longest = jnp.linalg.norm(self.thetas, axis=1).max(where=reached, initial=0)
        return dataclasses.replace(
            problem,
            norm_bound=jnp.maximum(problem.norm_bound, longest),
            path_length=jumps.sum(where=reached),
            n_changes=reached.sum(),
        )

    def theta(self, state: None, t: Array) -> Array:
        return self._path()[(self.rounds <= t).sum()]


def _checked_changes(changes: Any) -> dict[int, np.ndarray]:
    if not isinstance(changes, Mapping) or not changes:
        raise InputError(f"changes must be a mapping from rounds to thetas, such as {{500: [0, 1]}}, got {changes!r}")
    checked = {}
    for key, theta in changes.items():
        # The keys of a study file's table are text.
        first = int(key) if isinstance(key, str) and key.isdecimal() else key
        first = validation.integer("a round in changes", first, minimum=2)
        if first in checked:
            raise InputError(f"changes gives round {first} twice")
        checked[first] = validation.array(f"the theta for round {first}", theta, ("feature",))
    if len({len(theta) for theta in checked.values()}) > 1:
        raise InputError("the thetas in changes must all have the same number of entries")
    return dict(sorted(checked.items()))


class Piecewise(Environment):
    """An environment whose theta* jumps at given rounds. Regret is against each round's best arm.

    Policies are told the path length and the number of jumps. The norm bound is raised if a new theta* is longer.

    Args:
        env: The environment, whose theta* holds until the first change.
        changes: For each change, the first round in which it holds and the new theta*, of shape (dim,).
    """

    env: Environment
    changes: dict[int, np.ndarray]

    def __init__(self, env: Environment, changes: Mapping[int, Any]) -> None:
        self.env = checked_environment(env)
        self.changes = _checked_changes(changes)

    def check(self, horizon: int) -> None:
        self.env.check(horizon)
        jumping = self.instance(jax.random.key(0))
        family = jumping.problem(horizon).family
        if family.half_line or family.largest_natural < math.inf:
            for first, theta in self.changes.items():
                highest = jumping.base.moved(jnp.asarray(theta)).highest()
                check_natural(family, highest, f"from round {first}, an arm could have")

    def instance(self, key: PRNGKeyArray) -> _Jumping:
        source = self.env.instance(key)
        thetas = jnp.stack([jnp.asarray(theta, float) for theta in self.changes.values()])
        return _Jumping(source, movable(self, self.env, source), jnp.array(list(self.changes)), thetas)
