"""Digests of all that a pairing's results depend on, so that changed input never reuses old results."""

from typing import Any

import jax
import numpy as np

from glbjax._backend.digests import digest, is_foreign, of_program
from glbjax.engine.pairing import Pairing
from glbjax.results.provenance import version


def _of_values(tree: Any) -> str:
    return digest([type(tree).__qualname__, *jax.tree.leaves(tree)])


def inputs(pairing: Pairing, rounds: np.ndarray, device: str) -> dict[str, str]:
    """A digest for each kind of input."""
    setup = pairing.setup
    # A user's code may have a rule of its own for `vmap`.
    outline = pairing.programs.block_outline if is_foreign(setup) else pairing.programs.outline
    with pairing.programs.tracing(pairing.precision):
        traced = outline.trace(setup, pairing.plan)
    settings = pairing.settings._replace(
        block_size=None,
        precision=pairing.precision,
        jump=pairing.plan.jumps,
        engine=pairing.engine,
        hardware=None,
    )
    metrics = [
        (name, _of_values(setup.metrics[name]), metric.final_only, metric.within_jump)
        for name, metric in sorted(pairing.metrics.items())
    ]
    return {
        "settings": digest([settings, rounds]),
        "environment": _of_values(setup.env),
        "policy": _of_values(setup.policy),
        "metrics": digest(metrics),
        "libraries": digest([device, *map(version, ("glbjax", "jax", "jaxlib"))]),
        "code": digest([of_program(traced.jaxpr), pairing.block_size]),
    }
