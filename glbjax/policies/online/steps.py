"""The states of online Newton methods, and the conversion of Jun et al. (2017) that gives them a confidence set."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from glbjax.policies.parts.regression import Regression
from glbjax.protocol import Ellipsoid, Estimate, Feedback, Gram, Problem, RunningSum
from glbjax.protocol.constants import Constants, noise_scale
from glbjax.protocol.matrices import projected_step, squared_widths


class OnlineNewton(NamedTuple):
    estimate: Estimate
    gram: Gram
    """The matrix in whose norm the steps are taken, less its ridge."""

    @staticmethod
    def start(dim: int) -> "OnlineNewton":
        return OnlineNewton(Estimate.zeros(dim), Gram.empty(dim))

    def mirrored(self, problem: Problem, feedback: Feedback, step_size: Array, ridge: Array) -> "OnlineNewton":
        """The state after the step of mirror descent of Zhang, Xu, Zhao and Sugiyama (2025)."""
        family = problem.family
        rate = step_size / family.dispersion
        x = feedback.arm.features
        z = x @ self.estimate.theta

        gradient = rate * family.residual(z, feedback.count, feedback.reward) * x
        matrix = self.gram.matrix(ridge) + rate * family.curvature(z) * jnp.outer(x, x)
        moved = projected_step(self.estimate.theta, gradient, matrix, jnp.asarray(problem.norm_bound))
        return OnlineNewton(moved, self.gram.add(x, family.curvature(x @ moved.theta) / family.dispersion))


PAPER = "Jun, Bhargava, Nowak and Willett (2017)"


def _own_ridge(problem: Problem, ridge: float | None) -> Array:
    return Constants.of(problem).unit if ridge is None else jnp.asarray(ridge)


class Conversion(NamedTuple):
    """An online Newton learner, and the ridge regression on its predictions."""

    learner: Estimate
    predictions: Regression
    sums: RunningSum
    """The squared predictions, and the learner's regret term Z."""

    @staticmethod
    def start(dim: int) -> "Conversion":
        return Conversion(Estimate.zeros(dim), Regression.empty(dim), RunningSum.zeros((2,)))

    def add(self, problem: Problem, feedback: Feedback, ridge: float | None) -> "Conversion":
        x = feedback.arm.features
        predicted = x @ self.learner.theta
        predictions = self.predictions.add(x, predicted)
        matrix = predictions.gram.matrix(_own_ridge(problem, ridge))
        error = problem.family.residual(predicted, feedback.count, feedback.reward)
        gradient = Constants.of(problem).kappa * error * x
        learner = projected_step(self.learner.theta, gradient, matrix, jnp.asarray(problem.norm_bound, float))
        terms = jnp.stack([predicted**2, error**2 * squared_widths(matrix, x[None])[0]])
        return Conversion(learner, predictions, self.sums.add(terms))

    def ellipsoid(self, problem: Problem, ridge: float | None, delta: float, scale: float, variant: str) -> Ellipsoid:
        """The set around the regression, with its radius times `scale`."""
        own_ridge = _own_ridge(problem, ridge)
        center = self.predictions.theta(own_ridge)
        squares, regret_term = self.sums.value
        if variant == "code":
            beta = regret_term
        else:
            kappa = Constants.of(problem).kappa
            prior = own_ridge * problem.norm_bound**2
            regret = kappa**2 * regret_term / 2 + 2 * prior
            noise = (noise_scale(problem) * kappa) ** 2
            log = jnp.log(2 / delta) + jnp.log(jnp.hypot(jnp.sqrt(1 + 2 * regret), 2 * noise / delta))
            misfit = squares - center @ self.predictions.moment.value
            beta = 1 + 4 * regret + 8 * noise * log + prior - misfit
        return Ellipsoid(center, self.predictions.gram.matrix(own_ridge), scale * jnp.sqrt(jnp.maximum(beta, 0)))
