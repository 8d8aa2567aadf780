"""Reward distributions, in the natural parameter z = x·theta. `glbjax.protocol.Family` is the base for another."""

from glbjax.families.bernoulli import Bernoulli
from glbjax.families.beta import Beta
from glbjax.families.binomial import Binomial
from glbjax.families.continuous_bernoulli import ContinuousBernoulli
from glbjax.families.exponential import Exponential
from glbjax.families.gamma import Gamma
from glbjax.families.gaussian import Gaussian
from glbjax.families.geometric import Geometric
from glbjax.families.inverse_gaussian import InverseGaussian
from glbjax.families.poisson import Poisson
from glbjax.families.probit import Probit

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "ContinuousBernoulli",
    "Exponential",
    "Gamma",
    "Gaussian",
    "Geometric",
    "InverseGaussian",
    "Poisson",
    "Probit",
]
