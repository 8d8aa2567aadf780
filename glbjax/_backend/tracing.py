"""The settings under which code is traced. They hold only within their block, and on their thread."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from glbjax._backend import machine

PRECISIONS = ("float64", "float32")

TOLERANCE = 0.032
"""How near a run's solves are to the exact ones by default, in standard errors."""
FINE_TOLERANCE = 1e-5
"""The same for a fit to the user's own data."""

solving_to = jax.make_user_context(None)
"""The tolerance of the run that is being traced, if there is one. JAX's caches of traces tell tolerances apart."""
keeps_barriers = jax.make_user_context(False)
"""Whether the code being traced will be compiled with our options for XLA."""
afresh = jax.make_user_context(None)
"""Given a new value, it traces with no help from JAX's caches, which know a function by its identity and not by what
it reads. That takes a second or two more, and JAX never frees those traces, so it is kept for code that needs it."""


def tolerance(dtype: Any) -> float:
    """In standard errors. Outside a run there is no cost to save, so it is as fine as this type can be trusted to."""
    if solving_to.value is not None:
        return float(solving_to.value)
    return FINE_TOLERANCE if jnp.finfo(dtype).bits > 32 else TOLERANCE


def current() -> str:
    """The caller's precision: "float32" or "float64"."""
    return jnp.result_type(float).name


@contextlib.contextmanager
def numerics(precision: str) -> Iterator[None]:
    """The settings of a run. Threads do not inherit them, so each worker enters this itself."""
    with (
        jax.enable_x64(precision == "float64"),
        jax.default_matmul_precision("highest"),  # GPUs would otherwise multiply float32 matrices in TF32
        jax.threefry_partitionable(True),  # the other setting gives other draws from the same key
    ):
        yield


@contextlib.contextmanager
def for_compiler(platform: str | None = None) -> Iterator[None]:
    """For tracing code that will be compiled with our options for a platform, by default this machine's."""
    # The garbage collector finds next to nothing here, and would take a quarter of the time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        with keeps_barriers(True), machine.traced_for(platform or machine.local_platform()):
            yield
    finally:
        if collecting:
            gc.enable()


def under(fn: Callable[..., Any], precision: str, asked_tolerance: float | None) -> Callable[..., Any]:
    """A function that keeps these settings, though a user's `vmap` may trace it again after their block has ended."""

    def with_settings(*arguments: Any) -> Any:
        with numerics(precision), solving_to(asked_tolerance):
            return fn(*arguments)

    return with_settings


@contextlib.contextmanager
def at_once() -> Iterator[None]:
    """Computes at once, even while a user's function is being traced. No traced value may be used within."""
    with jax.core.eval_context():
        yield


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """`at_once`, in float64, and outside any run."""
    with numerics("float64"), solving_to(None), at_once():
        yield
