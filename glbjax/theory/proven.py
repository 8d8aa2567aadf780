"""The parameters for which Liu (2023) proves its bounds, in section 4.2.5."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from glbjax import validation
from glbjax.confidence.thesis import Standard
from glbjax.errors import InputError
from glbjax.policies.randomized.sglm_phe import SGLMPHE
from glbjax.policies.randomized.sglm_phe_rs import SGLMPHERS
from glbjax.protocol import Environment
from glbjax.theory.instance import Seed, worst_kappa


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
    seed.require_prompt_rewards()
    if not seed.constant:
        raise InputError(
            "the thesis's theorems need a theta* and an arm set that stay the same in every round, and rewards that "
            "follow the model"
        )


def parameters(
    env: Environment, *, horizon: Any, delta: float = 0.05, sigma: float | None = None, strict: bool = False
) -> Parameters:
    """The thesis's `ridge`, `radius`, `scale` and `warmup` for an environment.

    The scale follows Lemma 4.19 and the warm-up Lemma 4.10, which Theorems 3 and 5 misquote.

    Args:
        env: The environment, whose rewards must be sub-Gaussian.
        horizon: The number of rounds, or an array of them.
        delta: The bounds hold with probability 1 - 5·delta.
        sigma: The sub-Gaussian scale of the rewards; by default the family's.
        strict: Whether kappa is taken over the larger ball that Lemma 4.9 needs, instead of the norm bound.

    Returns:
        A record of `ridge`, `radius`, `scale` and `warmup`. Each is a number, or an array of the shape of `horizon`.
    """
    return choose(Seed(env, horizon), delta, sigma, strict)[1]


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
        env: The environment, whose rewards must be sub-Gaussian.
        horizon: The number of rounds.
        growth: The thesis's C, for rare switching; None gives `SGLMPHE`.
        delta: The bounds hold with probability 1 - 5·delta.
        sigma: The sub-Gaussian scale of the rewards; by default the family's.
        strict: Whether kappa is taken over the larger ball that Lemma 4.9 needs, instead of the norm bound.

    Returns:
        The policy.
    """
    horizon = validation.integer("horizon", horizon, minimum=1)
    seed = Seed(env, horizon)
    require_constant(seed)
    proven = choose(seed, delta, sigma, strict)[1]
    if proven.warmup >= horizon:
        warnings.warn(
            f"the proven warm-up of {proven.warmup:.3g} rounds exceeds the horizon of {horizon:,}, so this policy only "
            "plays the G-optimal design and never learns",
            stacklevel=2,
        )
    keywords: dict[str, Any] = {"scale": proven.scale, "ridge": proven.ridge, "warmup": min(proven.warmup, horizon)}
    return SGLMPHE(**keywords) if growth is None else SGLMPHERS(**keywords, growth=growth)
