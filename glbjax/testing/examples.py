"""The problems that a policy is tried on by default."""

import numpy as np

from glbjax import envs, families
from glbjax.protocol import Environment


def example_environments(horizon: int) -> dict[str, Environment]:
    """A small problem of each kind, in each family. Bernoulli rewards on fixed arms come first."""
    arms = np.random.default_rng(0).uniform(-0.5, 0.5, (horizon, 6, 2))
    theta = np.array([1.0, -0.7])
    examples: dict[str, Environment] = {}
    for family in (families.Bernoulli(), families.Poisson(), families.Gaussian(0.5)):
        for env in (
            envs.FixedArms(arms[0], theta, family),
            envs.RandomArms(dim=2, n_arms=6, theta_norm=1.5, family=family),
            envs.ChangingArms(dim=2, n_arms=6, theta_norm=1.5, family=family),
            envs.UnitBall(dim=2, theta_norm=1.5, family=family),
            envs.ArmSequence(arms, theta, family),
        ):
            examples[f"{type(env).__name__}/{type(family).__name__}"] = env
    return examples


def example_duels() -> dict[str, Environment]:
    """Small duels, on fixed and on changing arms."""
    kinds = (envs.RandomArms, envs.ChangingArms)
    return {
        f"Dueling/{kind.__name__}": envs.Dueling(kind(dim=2, n_arms=6, theta_norm=1.5, family=families.Bernoulli()))
        for kind in kinds
    }
