"""The papers' constants, parameter choices and bounds. docs/explanation/theory.md has the formulas."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from glbjax import validation
from glbjax._backend.tracing import numerics
from glbjax.confidence.thesis import Standard, evaluate
from glbjax.errors import InputError, warn
from glbjax.families.base import Family, check_whole_line
from glbjax.families.logistic import Bernoulli
from glbjax.keywords import documented_like
from glbjax.policies.randomized.sglm_phe import SGLMPHE
from glbjax.policies.randomized.sglm_phe_rs import SGLMPHERS
from glbjax.protocol import Ball, Environment, Observation
from glbjax.rounds.steps import Bandit
from glbjax.settings import LONGEST_HORIZON

__all__ = ["constants", "ofuglb_bound", "parameters", "proven_policy", "regret_bound", "switch_bound"]

_ROUND_LIMIT = 10**7
_GRID = np.linspace(-1, 1, 1025)


def checked_rounds(horizon: Any) -> np.ndarray:
    """One horizon or an array of them, as floats."""
    if np.ndim(horizon) == 0:
        return np.array(validation.integer("horizon", horizon, minimum=1, maximum=LONGEST_HORIZON), float)
    return validation.rounds("horizon", horizon, LONGEST_HORIZON)


def worst_kappa(family: Family, reach: float) -> float:
    """1 / the least psi'' on [-reach, reach], as far as that lies in the family's domain."""
    with np.errstate(divide="ignore"):
        return float(1 / np.nanmin(evaluate(family.curvature, reach * _GRID)))


@dataclasses.dataclass(frozen=True)
class Curvatures:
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
        seed = validation.seed("seed", seed)
        index = validation.seed("index", index)
        with numerics("float64"):
            self._bandit = Bandit(env, last, np.uint32(seed), np.uint32(index))
        if not self._bandit.instance.has_true_theta:
            raise InputError(f"the theory is about a true theta*, and this {type(env).__name__} has none")
        problem = self._bandit.problem
        if problem.action.name != "arms":
            raise InputError(f"the theory is about single arms, and does not cover {problem.action.name}")
        self.family = problem.family
        self.dim = problem.dim
        self.arm_bound = float(np.asarray(problem.arm_bound))
        self.reach = float(np.asarray(problem.norm_bound)) * self.arm_bound
        self.constant = self._bandit.instance.follows_fixed_model and problem.arms is not None

    def require_clean_rewards(self) -> None:
        problem = self._bandit.problem
        if problem.corruption is not None or self._bandit.instance.true_family(problem) is not problem.family:
            raise InputError("the theorems assume the model's own rewards, and these are corrupted or heavy-tailed")

    def require_plain_rewards(self) -> None:
        """Clean ones, each of which is known before the next choice."""
        self.require_clean_rewards()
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

    def constants(self) -> Curvatures:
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
            return Curvatures(
                kappa=worst_kappa(self.family, self.reach),
                kappa_star=needed / best.cumsum()[needed - 1],
                kappa_x=1 / np.minimum.accumulate(least)[needed - 1],
                largest_gap=np.maximum.accumulate(gap)[needed - 1],
            )


def constants(env: Environment, *, horizon: Any = 1, seed: int = 0, index: int = 0) -> Curvatures:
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


@dataclasses.dataclass(frozen=True)
class Parameters:
    """The thesis's lambda, gamma, a and tau. The warm-up is a float, since it may pass any integer type."""

    ridge: Any
    radius: Any
    scale: Any
    warmup: Any


def spread(dim: int, horizon: Any, delta: float) -> Any:
    """C_d."""
    return np.sqrt(dim + np.log(horizon / delta))


def choose(seed: Seed, delta: float, sigma: float | None, strict: bool) -> tuple[Standard, Parameters]:
    delta = validation.probability("delta", delta)
    form = Standard.of(seed.family, seed.dim, seed.reach, sigma)
    n = seed.rounds
    d = form.dim
    big_m = form.concordance
    padded = form.padded_bound
    ridge = form.ridge(n, delta)
    radius = 2 * np.sqrt(ridge) * padded  # (4.10)
    scale = np.sqrt(2) * radius
    inflation = 1 + 4 * (scale * big_m) ** 2 * d * (1 + np.log(n / delta)) / ridge
    iota = 64 * form.curvature * (big_m * inflation * spread(d, n, delta) * radius) ** 2
    iota += (1 + 2 * big_m * padded) ** 2 + form.curvature
    reach = form.bound
    if validation.flag("strict", strict):
        reach = reach + 2 * padded + 4 * big_m * padded**2
    with np.errstate(over="ignore"):
        warmup = np.ceil(1.5 * iota**2 * d * np.asarray(seed.family.dispersion) * worst_kappa(seed.family, reach))
    return form, Parameters(ridge * seed.arm_bound**2, radius, scale, warmup)


def require_constant(seed: Seed) -> None:
    seed.require_plain_rewards()
    if not seed.constant:
        raise InputError(
            "the thesis's theorems need a theta* and an arm set that stay the same in every round, and rewards that "
            "follow the model"
        )


_P3 = math.erfc(3 / math.sqrt(2)) / 2


def regret_bound(
    env: Environment,
    *,
    horizon: Any,
    growth: float | None = None,
    delta: float = 0.05,
    sigma: float | None = None,
    strict: bool = False,
    warmup: float | None = None,
    seed: int = 0,
    index: int = 0,
) -> Any:
    """The regret that `proven_policy` stays under with probability 1 - 5·delta (Liu 2023, Theorems 3 and 5).

    It needs constant arms and sub-Gaussian rewards.

    Args:
        env: The environment.
        horizon: The number of rounds, or an array of them.
        growth: C, for Theorem 5; None gives Theorem 3.
        delta: The bounds hold with probability 1 - 5·delta.
        sigma: The sub-Gaussian scale of the rewards; by default the family's.
        strict: Whether kappa is taken over the larger ball that Lemma 4.9 needs, instead of the norm bound.
        warmup: A length to charge instead of the proven one. 0 shows the other terms; the result is then no bound.
        seed: The root of all randomness, as for `gb.simulate`.
        index: The number of the run whose problem is meant.

    Returns:
        A number, or an array of the shape of `horizon`.
    """
    problem = Seed(env, horizon, seed, index)
    require_constant(problem)
    form, proven = choose(problem, delta, sigma, strict)
    found = problem.constants()
    n = problem.rounds
    d = form.dim
    g = np.asarray(problem.family.dispersion)
    warmup = proven.warmup if warmup is None else validation.real("warmup", warmup, minimum=0)
    if growth is None:
        factor = 1 + form.concordance
    else:
        factor = 2 * math.sqrt(1 + validation.real("growth", growth, minimum=0, strict=True))
    beta = factor * proven.radius * (1 + 8 * spread(d, n, delta))
    potential = 2 * d * np.log1p(n * form.curvature / (d * form.ridge(n, delta)))
    transient = 32 * math.e**3 * (beta / _P3) ** 2 * form.concordance * potential
    roots = np.sqrt(potential * n / (g * found.kappa_star)) + np.sqrt(8 * n * math.log(2 / delta))
    exploring = 2 * (np.where(found.largest_gap > 0, warmup, 0) + 1) * found.largest_gap  # the warm-up may be infinite
    # The theorems are about the rewards over g.
    return g * (transient + 8 * math.e**1.5 * beta / _P3 * roots) + exploring


@documented_like(regret_bound)
def parameters(
    env: Environment, *, horizon: Any, delta: float = 0.05, sigma: float | None = None, strict: bool = False
) -> Parameters:
    """The thesis's `ridge`, `radius`, `scale` and `warmup` for an environment with sub-Gaussian rewards.

    The scale follows Lemma 4.19 and the warm-up Lemma 4.10, which Theorems 3 and 5 misquote.

    Returns:
        A record of `ridge`, `radius`, `scale` and `warmup`. Each is a number, or an array of the shape of `horizon`.
    """
    problem = Seed(env, horizon)
    problem.require_clean_rewards()
    return choose(problem, delta, sigma, strict)[1]


@documented_like(regret_bound)
def proven_policy(
    env: Environment,
    *,
    horizon: int,
    growth: float | None = None,
    delta: float = 0.05,
    sigma: float | None = None,
    strict: bool = False,
) -> SGLMPHE | SGLMPHERS:
    """`SGLMPHE` with the thesis's `parameters`, or `SGLMPHERS` if `growth` is given.

    If the proven warm-up exceeds the horizon, it warns, and the policy warms up for the whole run.

    Args:
        horizon: The number of rounds.
        growth: The thesis's C, for rare switching; None gives `SGLMPHE`.

    Returns:
        The policy.
    """
    horizon = validation.integer("horizon", horizon, minimum=1)
    seed = Seed(env, horizon)
    require_constant(seed)
    proven = choose(seed, delta, sigma, strict)[1]
    if proven.warmup >= horizon:
        warn(
            f"the proven warm-up of {proven.warmup:.3g} rounds exceeds the horizon of {horizon:,}, so this policy only "
            "plays the G-optimal design and never learns"
        )
    keywords: dict[str, Any] = {"scale": proven.scale, "ridge": proven.ridge, "warmup": min(proven.warmup, horizon)}
    return SGLMPHE(**keywords) if growth is None else SGLMPHERS(**keywords, growth=growth)


@documented_like(regret_bound)
def switch_bound(env: Environment, *, horizon: Any, growth: float = 0.5, ridge: float = 1.0) -> Any:
    """The count behind the thesis's O(log T) switches of `SGLMPHERS`.

    Each switch multiplies det H by 1 + growth, and H lies between ridge·I and its value at the greatest curvature. That
    ignores the change in H when the fit moves, so it is a proof only for Gaussian rewards.

    Args:
        growth: The policy's `growth`.
        ridge: The policy's `ridge`.
    """
    problem = Seed(env, horizon)
    problem.require_plain_rewards()
    check_whole_line(problem.family, "the bound on switches")
    growth = validation.real("growth", growth, minimum=0, strict=True)
    ridge = validation.real("ridge", ridge, minimum=0, strict=True)
    most = evaluate(problem.family.largest_curvature, problem.reach) / np.asarray(problem.family.dispersion)
    volume = problem.dim * np.log1p(most * problem.arm_bound**2 * problem.rounds / (problem.dim * ridge))
    return 1 + volume / math.log1p(growth)


@documented_like(regret_bound)
def ofuglb_bound(env: Environment, *, horizon: Any, seed: int = 0, index: int = 0) -> Any:
    """OFUGLB's regret bound (Lee, Yun and Jun 2024, Theorem 4.1), with 1 for its unstated constant.

    It gives a shape to compare with, not a number that regret must stay under.
    """
    problem = Seed(env, horizon, seed, index)
    problem.require_plain_rewards()
    check_whole_line(problem.family, "OFUGLB")
    family = problem.family.dominating_family
    found = problem.constants()
    n = problem.rounds
    d = problem.dim
    reach = problem.reach
    g = np.asarray(family.dispersion)
    most = evaluate(family.largest_curvature, reach)
    # The paper's L_T for Bernoulli rewards, and otherwise a bound on the mean of the observed one.
    per_round = 1 + reach / 2 if isinstance(family, Bernoulli) else (2 * reach * most + np.sqrt(g * most)) / g
    lipschitz = n * per_round
    logs = np.log(np.maximum(math.e, reach * lipschitz / d)) * np.log(np.maximum(math.e, most * reach * n / d))
    transient = d**2 * family.concordance_within(reach) * most * np.sqrt(g) * found.kappa
    return d * np.sqrt(g * n / found.kappa_star * logs) + transient
