"""Algorithm 3 in Liu (2023)."""

from typing import ClassVar

from glbjax.core import scope
from glbjax.policies.oful import LeastSquares
from glbjax.policies.widths import Sampling, WidthPolicy


class LinTS(Sampling, LeastSquares):
    """Linear Thompson sampling: a normal draw with the shape and radius of `OFUL`'s ellipsoid.

    It has `OFUL`'s keywords, and its unconfirmed radius.
    """

    __init__ = WidthPolicy.__init__
    _scope: ClassVar = scope.Scope(
        "Abeille and Lazaric (2017), as in Liu (2023)", "K·d + d³", proven_families=scope.LINEAR
    )
