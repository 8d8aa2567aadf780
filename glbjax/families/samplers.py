"""Exact samplers that stay accurate at large counts, rates and shapes, where JAX's own lose their variance."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax._backend import keys
from glbjax._backend.batching import when

# jax.random.poisson subtracts terms of size rate·log(rate) in float32, which skews its variance at large rates.
_LARGE_RATE = 1000.0
# Its uniform draws resolve only 1e-7, so at tiny rates it has too few events.
_TINY_RATE = 1e-3
# jax.random.binomial loses its variance from about 1e15 trials, even in float64.
_MOST_TRIALS = 1e13


def uniform(key: PRNGKeyArray, shape: tuple[int, ...], mirrored: ArrayLike = False) -> Array:
    """u, or 1 - u where `mirrored`. All 32 bits are used, since float32's usual draw has nothing below 1e-7."""
    bits = jax.random.bits(keys.fast(key), shape, jnp.uint32)
    return (jnp.where(mirrored, ~bits, bits).astype(float) + 0.5) * 2.0**-32


def _by_rejection(key: PRNGKeyArray, propose: Callable[[PRNGKeyArray], tuple[Array, Array]], like: Array) -> Array:
    """For each entry, the first proposal that is accepted."""

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        tries, draw = carry
        proposal, accept = propose(jax.random.fold_in(key, tries))
        return tries + 1, jnp.where(jnp.isnan(draw) & accept, proposal, draw)

    start = (jnp.zeros((), jnp.int32), jnp.full_like(like, jnp.nan))
    return lax.while_loop(lambda carry: jnp.isnan(carry[1]).any(), attempt, start)[1]


def poisson(key: PRNGKeyArray, rate: Array) -> Array:
    """NaN where the rate is not finite."""
    valid = jnp.isfinite(rate)
    rate = jnp.where(valid, rate, 0.0)
    large = rate > _LARGE_RATE
    # Each entry keeps only one of the two draws, so they can share the key.
    small = jax.random.poisson(key, jnp.where(large, 0.0, rate)).astype(rate.dtype)
    tails = jnp.stack([-jnp.expm1(-rate), rate**2 / 2 * (1 - 2 * rate / 3), rate**3 / 6])
    small = jnp.where(rate < _TINY_RATE, (uniform(key, rate.shape) < tails).sum(axis=0).astype(rate.dtype), small)
    draw = when(large.any(), lambda: jnp.where(large, _large_poisson(key, rate), small), small)
    return jnp.where(valid, draw, jnp.nan)


def _large_poisson(key: PRNGKeyArray, rate: Array) -> Array:
    """Hörmann's exact transformed rejection (1993), with the count held as an offset from the rate."""
    rate = jnp.maximum(rate, _LARGE_RATE)
    whole = jnp.floor(rate)
    b = 0.931 + 2.53 * jnp.sqrt(rate)
    a = -0.059 + 0.02483 * b
    envelope = 1.1239 + 1.1328 / (b - 3.4)

    def propose(key: PRNGKeyArray) -> tuple[Array, Array]:
        u, v = jax.random.uniform(key, (2, *rate.shape), rate.dtype)
        edge = 0.5 - jnp.abs(u - 0.5)
        offset = jnp.floor((2 * a / edge + b) * (u - 0.5) + (rate - whole) + 0.43)
        height = jnp.log((1 - v) * envelope / (a / edge**2 + b))
        return whole + offset, height <= _log_mass(rate, offset - (rate - whole))

    return _by_rejection(key, propose, rate)


def _log_mass(rate: Array, excess: Array) -> Array:
    """log P(rate + excess), by Stirling's series, with no term of the size of the rate. NaN for counts below 1."""
    count, u = rate + excess, excess / rate
    series = u**2 * (1 / 2 - u * (1 / 6 - u * (1 / 12 - u * (1 / 20 - u / 30))))
    deviance = jnp.where(jnp.abs(u) < 0.003, series, (1 + u) * jnp.log1p(u) - u)
    return -rate * deviance - jnp.log(2 * jnp.pi * count) / 2 - 1 / (12 * count) + 1 / (360 * count**3)


def binomial(key: PRNGKeyArray, trials: ArrayLike, rarer: Array, mirrored: Array) -> Array:
    """Successes of chance `rarer`, or 1 - `rarer` where `mirrored`. In float32 it is accurate to 10,000 trials."""
    # JAX's sampler never returns for a chance of -0.0.
    rare = jax.random.binomial(key, trials, jnp.where(rarer > 0, rarer, 0.0), dtype=rarer.dtype)
    return jnp.where(jnp.isnan(rarer), jnp.nan, jnp.where(mirrored, trials - rare, rare))


def long_binomial(key: PRNGKeyArray, trials: Array, rarer: Array, mirrored: Array) -> Array:
    """`binomial` for any number of trials, in float64."""

    def add(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        part = jnp.clip(trials - carry[0] * _MOST_TRIALS, 0, _MOST_TRIALS)
        return carry[0] + 1, carry[1] + binomial(jax.random.fold_in(key, carry[0]), part, rarer, mirrored)

    start = (jnp.zeros((), jnp.int32), jnp.zeros(jnp.broadcast_shapes(jnp.shape(trials), rarer.shape), rarer.dtype))
    return lax.while_loop(lambda carry: jnp.any(carry[0] * _MOST_TRIALS < trials), add, start)[1]


def heads_over_half(key: PRNGKeyArray, flips: Array) -> Array:
    """The heads in that many fair coin flips, less half of them. It is exact at any number.

    Up to 128 flips are bits. More are drawn by rejection from a slightly wider normal, rounded.
    """
    few, spare = jnp.minimum(flips, 128)[..., None].astype(jnp.int32), 32 * jnp.arange(1, 5, dtype=jnp.int32)
    bits = jax.random.bits(keys.fast(key), (*flips.shape, 4), jnp.uint32)
    counted = lax.population_count(bits >> jnp.clip(spare - few, 0, 32).astype(jnp.uint32)).sum(axis=-1) - flips / 2
    half = jnp.where(jnp.isfinite(flips), jnp.maximum(flips, 128), 128) / 2
    spread, shift = 1.05 * jnp.sqrt(half / 2), half - jnp.floor(half)

    def propose(key: PRNGKeyArray) -> tuple[Array, Array]:
        normal, level = jax.random.normal(keys.fast(key), (2, *flips.shape), half.dtype)
        excess = jnp.round(spread * normal + shift) - shift
        # Two Poisson counts, given their sum, are binomial.
        mass = _log_mass(half, excess) + _log_mass(half, -excess) - _log_mass(2 * half, jnp.zeros_like(half))
        ratio = jnp.exp(mass + normal**2 / 2) * spread * math.sqrt(2 * math.pi)
        return excess, 1.12 * jax.scipy.special.ndtr(level) < ratio

    return jnp.where(flips <= 128, counted, _by_rejection(key, propose, half) + 0 * flips)


def log_gamma(key: PRNGKeyArray, shape: Array) -> Array:
    """log(G / max(shape, 1)) for a gamma variable G of scale 1 (Marsaglia and Tsang, 2000).

    In this form neither a tiny shape underflows nor a huge one loses its spread.
    """
    valid = jnp.isfinite(shape)
    raised = jnp.where(valid, shape + (shape < 1), 1)
    d = raised - 1 / 3

    def propose(key: PRNGKeyArray) -> tuple[Array, Array]:
        normal, level = jax.random.normal(keys.fast(key), (2, *shape.shape), shape.dtype)
        u = normal / (3 * jnp.sqrt(d))
        series = -(u**4) * (1 / 4 - u * (1 / 5 - u * (1 / 6 - u * (1 / 7 - u / 8))))
        height = 3 * d * jnp.where(jnp.abs(u) < 0.05, series, jnp.log1p(u) - u * (1 - u * (1 / 2 - u / 3)))
        return 3 * jnp.log1p(u), jax.scipy.special.ndtr(level) < jnp.exp(height)

    boost = jnp.where(shape < 1, jnp.log(uniform(key, shape.shape)) / shape, 0)
    return jnp.where(valid, jnp.log(d / jnp.maximum(shape, 1)) + _by_rejection(key, propose, shape) + boost, jnp.nan)


def gamma(key: PRNGKeyArray, shape: Array) -> Array:
    """A gamma variable of scale 1."""
    return jnp.maximum(shape, 1) * jnp.exp(log_gamma(key, shape))
