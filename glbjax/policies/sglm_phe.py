"""Liu (2023), Algorithm 6."""

from typing import ClassVar

from jaxtyping import Array, PRNGKeyArray

from glbjax.core import scope
from glbjax.core.history import History
from glbjax.core.records import Problem
from glbjax.policies.fitted import Fits
from glbjax.policies.parts.randomized import RandomizedPolicy
from glbjax.solvers.estimate import Estimate


def perturbed_fits(
    problem: Problem, history: History, start: Estimate, scale: float, ridge: float, key: PRNGKeyArray
) -> Fits:
    """The plain fit, and the fit to rewards with noise of the variance that it predicts."""
    plain = history.fit(problem, start, ridge=ridge)
    shift = scale * history._fitted_noise(problem, plain.theta, key)
    return plain, history.fit(problem, plain, ridge=ridge, shift=shift)


class SGLMPHE(RandomizedPolicy):
    """Perturbed-history exploration with noise that follows each reward's estimated variance (Liu 2023).

    Each round fits theta to the history, adds fresh N(0, scale²·g·psi''(x·theta)) noise to every past reward, fits
    again, and plays the best arm under the second fit. Perturbed rewards are never clipped. The variance has
    scale², as in Algorithm 6; the text of section 4.1 prints scale.

    Args:
        scale: The thesis's a.
        ridge: The thesis's lambda.
        warmup: Rounds of exploration before the first fit; by default 3 for each feature.
        warmup_design: "g-optimal" or "uniform".
    """

    __init__ = RandomizedPolicy.__init__
    _n_fits: ClassVar[int] = 2
    _warmup_per_feature: ClassVar[int] = 3
    _scope: ClassVar = scope.Scope(
        "Liu (2023), Algorithm 6", "2 fits", proven_families=scope.SUBGAUSSIAN, proven_arms=scope.CONSTANT
    )

    def parameter(self, problem: Problem, history: History, fits: Fits, key: PRNGKeyArray) -> tuple[Fits, Array]:
        fits = perturbed_fits(problem, history, fits[0], self.scale, self.ridge, key)
        return fits, fits[1].theta
