"""Bounds on regret and on switches. Each takes one horizon, or an array such as `runs.t`."""

import math
from typing import Any

import numpy as np

from glbjax import validation
from glbjax.confidence.thesis import evaluate
from glbjax.families.bernoulli import Bernoulli
from glbjax.families.checks import check_whole_line
from glbjax.protocol import Environment
from glbjax.theory.instance import Seed
from glbjax.theory.proven import choose, require_constant, spread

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

    Args:
        env: The environment, with constant arms and sub-Gaussian rewards.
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


def switch_bound(env: Environment, *, horizon: Any, growth: float = 0.5, ridge: float = 1.0) -> Any:
    """The count behind the thesis's O(log T) switches of `SGLMPHERS`.

    Each switch multiplies det H by 1 + growth, and H lies between ridge·I and its value at the greatest curvature. That
    ignores the change in H when the fit moves, so it is a proof only for Gaussian rewards.

    Args:
        env: The environment.
        horizon: The number of rounds, or an array of them.
        growth: The policy's `growth`.
        ridge: The policy's `ridge`.

    Returns:
        A number, or an array of the shape of `horizon`.
    """
    problem = Seed(env, horizon)
    problem.require_prompt_rewards()
    check_whole_line(problem.family, "the bound on switches")
    growth = validation.real("growth", growth, minimum=0, strict=True)
    ridge = validation.real("ridge", ridge, minimum=0, strict=True)
    most = evaluate(problem.family.largest_curvature, problem.reach) / np.asarray(problem.family.dispersion)
    volume = problem.dim * np.log1p(most * problem.arm_bound**2 * problem.rounds / (problem.dim * ridge))
    return 1 + volume / math.log1p(growth)


def ofuglb_bound(env: Environment, *, horizon: Any, seed: int = 0, index: int = 0) -> Any:
    """OFUGLB's regret bound (Lee, Yun and Jun 2024, Theorem 4.1), with 1 for its unstated constant.

    It gives a shape to compare with, not a number that regret must stay under.

    Args:
        env: The environment.
        horizon: The number of rounds, or an array of them.
        seed: The root of all randomness, from 0 to 2**32 - 1.
        index: The number of the run whose problem is meant.

    Returns:
        A number, or an array of the shape of `horizon`.
    """
    problem = Seed(env, horizon, seed, index)
    problem.require_prompt_rewards()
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
