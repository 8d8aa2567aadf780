"""The precision that code is traced and run in. These settings hold only within their block, and on their thread."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp


def current() -> str:
    """The caller's precision: "float32" or "float64"."""
    return jnp.result_type(float).name


@contextlib.contextmanager
def numerics(precision: str) -> Iterator[None]:
    """The settings of a run. Threads do not inherit them, so each worker enters this itself."""
    # GPUs would otherwise multiply float32 matrices in TF32.
    with jax.enable_x64(precision == "float64"), jax.default_matmul_precision("highest"):
        yield


@contextlib.contextmanager
def at_once() -> Iterator[None]:
    """Computes at once, even while a user's function is being traced. No traced value may be used within."""
    with jax.core.eval_context():
        yield


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """`at_once`, in float64."""
    with jax.enable_x64(True), at_once():
        yield
