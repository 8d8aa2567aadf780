"""The settings under which code is traced. They hold only within their block, and on their thread."""

import contextlib
import gc
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from glbjax._backend import machine
from glbjax._backend.digests import LIBRARY_FOLDERS, OUR_FOLDERS
from glbjax.errors import InputError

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
    return "float64" if jax.enable_x64.value else "float32"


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
def without_collecting() -> Iterator[None]:
    """For tracing and lowering, where the garbage collector finds next to nothing, and takes a quarter of the time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@contextlib.contextmanager
def for_compiler(platform: str | None = None) -> Iterator[None]:
    """For tracing code that will be compiled with our options for a platform, by default this machine's."""
    with without_collecting(), keeps_barriers(True), machine.traced_for(platform or machine.local_platform()):
        yield


_NEEDS_A_VALUE = {
    jax.errors.TracerArrayConversionError: "hands a traced value to NumPy. Use jax.numpy, also for indexing",
    jax.errors.TracerBoolConversionError: "branches on a traced value. Use jnp.where, or gb.protocol.when",
    jax.errors.TracerIntegerConversionError: "counts or indexes with a traced value. Use an array, or lax.fori_loop",
    jax.errors.NonConcreteBooleanIndexError: "selects by a traced mask, which has no fixed size. Use jnp.where",
    jax.errors.ConcretizationTypeError: "needs the number in a traced value. Keep it an array, and use jax.numpy",
}


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns JAX's complaint that a traced value was taken for a number into one that names the user's line."""
    try:
        yield
    except tuple(_NEEDS_A_VALUE) as error:
        frames = [one for one in traceback.extract_tb(error.__traceback__) if not one.filename.startswith(OUR_FOLDERS)]
        own = [one for one in frames if not one.filename.startswith(LIBRARY_FOLDERS)]
        frames = [one for one in own or frames if one.filename != contextlib.__file__]
        if not frames:
            raise
        fault = next(text for kind, text in _NEEDS_A_VALUE.items() if isinstance(error, kind))
        line = f" (`{frames[-1].line}`)" if frames[-1].line else ""
        lines = [
            f"{frames[-1].filename}, line {frames[-1].lineno}, in {frames[-1].name}{line} {fault}. A policy can "
            "instead run as plain Python, which is slower: set traceable = False on its class",
            *(note for note in getattr(error, "__notes__", []) if "JAX_TRACEBACK_FILTERING" not in note),
        ]
        raise InputError("\n".join(lines)) from None


def under(
    fn: Callable[..., Any], precision: str, asked_tolerance: float | None, occasion: str | None
) -> Callable[..., Any]:
    """A function that keeps these settings, though a user's `vmap` may trace it again after their block has ended."""

    def with_settings(*arguments: Any) -> Any:
        with numerics(precision), solving_to(asked_tolerance), afresh(occasion):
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
