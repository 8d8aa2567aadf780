"""Lee, Yun and Jun (2024), Theorems 3.1 and 4.1."""

from typing import ClassVar

from glbjax.core import scope
from glbjax.policies.parts.optimism import LikelihoodRatioPolicy


class OFUGLB(LikelihoodRatioPolicy):
    """Optimism over the likelihood-ratio confidence set (Lee, Yun and Jun 2024).

    Each round plays the arm with the greatest max of x·theta over the set of `gb.confidence.likelihood_ratio`. The
    maximum is over that set itself, not over an ellipsoid in its place.

    Args:
        delta: The chance that the set ever misses theta*.
        radius: "lipschitz", the paper's, or "curvature", an extension that is as valid and usually smaller.
        scale: Multiplies the radius, and so the threshold by its square. Below 1 it voids the guarantee.
    """

    __init__ = LikelihoodRatioPolicy.__init__
    _scope: ClassVar = scope.Scope("Lee, Yun and Jun (2024)", "fit + plan", scope.WHOLE_LINE, scope.FINITE)
