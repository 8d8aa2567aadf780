"""The constants of one seed's problem."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from glbjax import validation
from glbjax._backend.precision import numerics
from glbjax.confidence.thesis import evaluate
from glbjax.errors import InputError
from glbjax.families.base import Family
from glbjax.protocol import Ball, Environment, Observation
from glbjax.rounds import limits
from glbjax.rounds.bandit import Bandit

_ROUND_LIMIT = 10**7
_GRID = np.linspace(-1, 1, 1025)


def checked_rounds(horizon: Any) -> np.ndarray:
    """One horizon or an array of them, as floats."""
    if np.ndim(horizon) == 0:
        return np.array(validation.integer("horizon", horizon, minimum=1, maximum=limits.HORIZON), float)
    rounds = validation.array("horizon", horizon, ("entry",))
    bad = (rounds < 1) | (rounds > limits.HORIZON) | (rounds != rounds.round())
    if bad.any():
        raise InputError(f"horizon must hold whole rounds from 1 to {limits.HORIZON:,}, got {rounds[bad.argmax()]:g}")
    return rounds


def worst_kappa(family: Family, reach: float) -> float:
    """1 / the least psi'' on [-reach, reach], as far as that lies in the family's domain."""
    with np.errstate(divide="ignore"):
        return float(1 / np.nanmin(evaluate(family.curvature, reach * _GRID)))


@dataclasses.dataclass(frozen=True)
class Constants:
    """Each but `kappa` has the shape of the horizon.

    Attributes:
        kappa: 1 / the least psi'' that the norm bound and the longest arm allow.
        kappa_star: 1 / the mean over the rounds of psi'' at the best arm.
        kappa_x: 1 / the least psi'' of any arm on offer.
        largest_gap: The greatest regret of one pull.
    """

    kappa: float
    kappa_star: Any
    kappa_x: Any
    largest_gap: Any


class Seed:
    """Run number `index` of an environment, with no policy."""

    def __init__(self, env: Any, horizon: Any, seed: Any = 0, index: Any = 0) -> None:
        if not isinstance(env, Environment):
            raise InputError(f"expected one environment, got {type(env).__name__}")
        self.rounds = checked_rounds(horizon)
        last = int(self.rounds.max())
        env.check(last)
        seed = validation.integer("seed", seed, minimum=0, maximum=2**32 - 1)
        index = validation.integer("index", index, minimum=0, maximum=2**32 - 1)
        with numerics("float64"):
            self._bandit = Bandit(env, last, np.uint32(seed), np.uint32(index))
        if not self._bandit.instance.has_true_theta:
            raise InputError(f"the theory is about a true theta*, and this {type(env).__name__} has none")
        problem = self._bandit.problem
        if problem.dueling:
            raise InputError("the theory is about single arms, and does not cover duels")
        self.family = problem.family
        self.dim = problem.dim
        self.arm_bound = float(np.asarray(problem.arm_bound))
        self.reach = float(np.asarray(problem.norm_bound)) * self.arm_bound
        self.constant = self._bandit.instance.follows_fixed_model and problem.arms is not None

    def require_prompt_rewards(self) -> None:
        if self._bandit.problem.delayed:
            raise InputError(
                "the theorems assume that each reward is known before the next choice, and these are delayed"
            )

    def _round(self, t: Array) -> Array:
        """psi'' at the best arm, the least psi'', the greatest gap, and how far the regrets are from the model's."""
        bandit = self._bandit
        state = bandit.first_state()
        arms = bandit.arms(state, t)
        theta = bandit.instance.theta(state, t)
        if not (arms.finite or isinstance(arms, Ball)):
            raise InputError(f"the constants need finite arms or the unit ball, and these are a {type(arms).__name__}")
        z = arms.rows @ theta if arms.finite else jnp.linalg.norm(theta) * _GRID
        misfit = jnp.zeros(())
        if arms.finite and not bandit.instance.follows_fixed_model:

            def regret(index: Array) -> Array:
                return bandit.instance.regret(bandit.problem, state, Observation(t=t, arms=arms), arms.take(index))

            misfit = jnp.abs(jax.vmap(regret)(jnp.arange(len(z))) - self.family.gap(z.max(), z)).max()
        curvature = self.family.curvature
        return jnp.stack([curvature(z.max()), curvature(z).min(), self.family.gap(z.max(), z.min()), misfit])

    def constants(self) -> Constants:
        needed = np.ones_like(self.rounds, int) if self.constant else self.rounds.astype(int)
        if needed.max() > _ROUND_LIMIT:
            raise InputError(f"where the problem changes, the constants are computed for up to {_ROUND_LIMIT:,} rounds")
        with numerics("float64"):
            if jax.tree.leaves(self._bandit.first_state()):
                raise InputError("this environment keeps a state, so its constants depend on the policy")
            t = jnp.arange(1, needed.max() + 1, dtype=jnp.int32)
            best, least, gap, misfit = np.asarray(lax.map(self._round, t, batch_size=256)).T
        if not (misfit <= 1e-6 * gap + 1e-9).all():
            raise InputError(
                "the constants are those of a generalized linear model, and this environment's means do not follow "
                f"one: an arm's regret is {misfit.max():.3g} away from what theta gives"
            )
        with np.errstate(divide="ignore"):
            return Constants(
                kappa=worst_kappa(self.family, self.reach),
                kappa_star=needed / best.cumsum()[needed - 1],
                kappa_x=1 / np.minimum.accumulate(least)[needed - 1],
                largest_gap=np.maximum.accumulate(gap)[needed - 1],
            )


def constants(env: Environment, *, horizon: Any = 1, seed: int = 0, index: int = 0) -> Constants:
    """The `kappa`, `kappa_star`, `kappa_x` and `largest_gap` of the problem that one run meets.

    Args:
        env: The environment.
        horizon: The number of rounds, or an array of them. It matters only if the arms change.
        seed: The root of all randomness, as for `gb.simulate`.
        index: The number of the run whose problem is meant.

    Returns:
        A record of four values. `kappa` is 1 over the least psi'' that the norm bound allows. `kappa_star` is 1 over
        the mean of psi'' at the best arm. `kappa_x` is 1 over the least psi'' of any arm on offer. `largest_gap` is the
        greatest regret of one pull.
    """
    return Seed(env, horizon, seed, index).constants()
