"""Exact samplers that stay accurate at large counts, rates and shapes, where JAX's own lose their variance."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from glbjax._backend import keys
from glbjax._backend.batching import repeat_while, when

# jax.random.poisson subtracts terms of size rate·log(rate) in float32, which skews its variance at large rates.
_LARGE_RATE = 1000.0
# Its uniform draws resolve only 1e-7, so at tiny rates it has too few events.
_TINY_RATE = 1e-3
# jax.random.binomial loses its variance from about 1e15 trials, even in float64.
_MOST_TRIALS = 1e13
_SMALL_MEAN = 10.0


def _by_rejection(key: PRNGKeyArray, propose: Callable[[PRNGKeyArray], tuple[Array, Array]], like: Array) -> Array:
    """For each entry of `like`, the first proposal that is accepted. `propose` gives proposals, and which to accept."""

    def attempt(tries: Array, draw: Array) -> Array:
        """An entry of `draw` is NaN until one of its proposals has been accepted."""
        proposal, accept = propose(jax.random.fold_in(key, tries))
        return jnp.where(jnp.isnan(draw) & accept, proposal, draw)

    return repeat_while(lambda draw: jnp.isnan(draw).any(), attempt, jnp.full_like(like, jnp.nan))[1]


def poisson(key: PRNGKeyArray, rate: Array) -> Array:
    """A Poisson count for each entry of `rate`; NaN where the rate is not finite."""
    valid = jnp.isfinite(rate)
    rate = jnp.where(valid, rate, 0.0)
    large = rate > _LARGE_RATE
    # Each entry keeps only one of the draws, so they can share the key.
    small = jax.random.poisson(key, jnp.where(large, 0.0, rate)).astype(rate.dtype)
    # At a tiny rate, these are the chances of at least 1, 2 and 3 events.
    tails = jnp.stack([-jnp.expm1(-rate), rate**2 / 2 * (1 - 2 * rate / 3), rate**3 / 6])
    tiny = rate < _TINY_RATE
    events = (keys.uniform(key, rate.shape) < tails).sum(axis=0).astype(rate.dtype)
    small = jnp.where(tiny, events, small)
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
        u, v = keys.uniform(key, (2, *rate.shape))
        edge = 0.5 - jnp.abs(u - 0.5)
        offset = jnp.floor((2 * a / edge + b) * (u - 0.5) + (rate - whole) + 0.43)
        height = jnp.log(v * envelope / (a / edge**2 + b))
        return whole + offset, height <= _log_mass(rate, offset - (rate - whole))

    return _by_rejection(key, propose, rate)


def _log_mass(rate: Array, excess: Array) -> Array:
    """log P(rate + excess), by Stirling's series, with no term of the size of the rate. NaN for counts below 1."""
    count = rate + excess
    u = excess / rate
    series = u**2 * (1 / 2 - u * (1 / 6 - u * (1 / 12 - u * (1 / 20 - u / 30))))
    deviance = jnp.where(jnp.abs(u) < 0.003, series, (1 + u) * jnp.log1p(u) - u)
    return -rate * deviance - jnp.log(2 * jnp.pi * count) / 2 - 1 / (12 * count) + 1 / (360 * count**3)


def binomial(key: PRNGKeyArray, trials: ArrayLike, rarer: Array, mirrored: Array) -> Array:
    """Successes of probability `rarer`, or 1 - `rarer` where `mirrored`. In float32 it is accurate to 10,000 trials."""
    # JAX's sampler never returns for a chance of -0.0.
    rare = jax.random.binomial(key, trials, jnp.where(rarer > 0, rarer, 0.0), dtype=rarer.dtype)
    return jnp.where(jnp.isnan(rarer), jnp.nan, jnp.where(mirrored, trials - rare, rare))


def binomials(key: PRNGKeyArray, trials: Array, chance: Array) -> Array:
    """The successes in each entry's trials. Unlike `binomial`, it keeps its variance at any number of them."""
    rarer = jnp.minimum(chance, 1 - chance)
    is_small = trials * rarer < _SMALL_MEAN

    # A small mean: one uniform draw is compared with the cumulative chances, which are past 1 - 1e-12 at 40.
    small_chance = jnp.where(is_small, rarer, 0)

    def count_one(number: Array, state: _Inversion) -> _Inversion:
        left = state.left - state.mass
        ratio = jnp.maximum(trials - number, 0) / (number + 1) * small_chance / (1 - small_chance)
        mass = state.mass * ratio
        return _Inversion(left, mass, state.successes + ((left > 0) & (mass > 1e-12)))

    none = jnp.exp(trials * jnp.log1p(-small_chance))
    first = _Inversion(keys.uniform(key, trials.shape), none, jnp.zeros_like(none))
    small = lax.fori_loop(0, 40, count_one, first, unroll=8).successes

    large = _large_binomial(key, jnp.where(is_small, 4 * _SMALL_MEAN, trials), jnp.where(is_small, 0.5, rarer))
    rare = jnp.where(is_small, small, large)
    return jnp.where(chance > 0.5, trials - rare, rare)


class _Inversion(NamedTuple):
    """The state of sampling by inversion."""

    left: Array
    """What the smaller counts have left of the uniform draw."""
    mass: Array
    """The probability of the next count."""
    successes: Array


def _large_binomial(key: PRNGKeyArray, trials: Array, chance: Array) -> Array:
    """Hörmann's exact transformed rejection (1993), for a probability of at most 1/2 and a mean of at least 10."""
    valid = jnp.isfinite(trials * chance)
    trials = jnp.where(valid, trials, 4 * _SMALL_MEAN)
    chance = jnp.where(valid, chance, 0.5)
    mean = trials * chance
    whole = jnp.floor(mean)
    spread = jnp.sqrt(mean * (1 - chance))
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * chance
    envelope = (2.83 + 5.1 / b) * spread

    def log_mass(offset: Array) -> Array:
        """That of whole + offset, up to a constant. Two Poisson counts, given their sum, are binomial."""
        excess = offset - (mean - whole)
        of_successes = jnp.where(whole + offset == 0, -mean, _log_mass(mean, excess))
        of_failures = jnp.where(whole + offset == trials, mean - trials, _log_mass(trials - mean, -excess))
        return of_successes + of_failures

    at_mode = log_mass(jnp.floor(mean - whole + chance))

    def propose(key: PRNGKeyArray) -> tuple[Array, Array]:
        u, v = keys.uniform(key, (2, *mean.shape))
        edge = 0.5 - jnp.abs(u - 0.5)
        offset = jnp.floor((2 * a / edge + b) * (u - 0.5) + (mean - whole) + 0.5)
        height = jnp.log(v * envelope / (a / edge**2 + b))
        possible = (whole + offset >= 0) & (whole + offset <= trials)
        return whole + offset, possible & (height <= log_mass(offset) - at_mode)

    return jnp.where(valid, _by_rejection(key, propose, mean), jnp.nan)


def long_binomial(key: PRNGKeyArray, trials: Array, rarer: Array, mirrored: Array) -> Array:
    """`binomial` for any number of trials, in float64. It is drawn in parts of at most `_MOST_TRIALS`."""

    def add_part(number: Array, successes: Array) -> Array:
        part_trials = jnp.clip(trials - number * _MOST_TRIALS, 0, _MOST_TRIALS)
        return successes + binomial(jax.random.fold_in(key, number), part_trials, rarer, mirrored)

    parts = jnp.ceil(jnp.nanmax(trials) / _MOST_TRIALS).astype(jnp.int32)
    shape = jnp.broadcast_shapes(jnp.shape(trials), rarer.shape)
    return lax.fori_loop(jnp.int32(0), parts, add_part, jnp.zeros(shape, rarer.dtype))


def heads_over_half(key: PRNGKeyArray, flips: Array) -> Array:
    """The heads in that many fair coin flips, less half of them. It is exact at any number.

    Up to 128 flips are bits. More are drawn by rejection from a slightly wider normal, rounded.
    """
    # Few flips: count the ones in four words, after shifting out the bits that are not needed.
    few = jnp.minimum(flips, 128)[..., None].astype(jnp.int32)
    word_ends = 32 * jnp.arange(1, 5, dtype=jnp.int32)
    bits = jax.random.bits(keys.fast(key), (*flips.shape, 4), jnp.uint32)
    unused = jnp.clip(word_ends - few, 0, 32).astype(jnp.uint32)
    counted = lax.population_count(bits >> unused).sum(axis=-1) - flips / 2

    # Many flips. `shift` is 1/2 where their number is odd, and 0 where it is even.
    half = jnp.where(jnp.isfinite(flips), jnp.maximum(flips, 128), 128) / 2
    spread = 1.05 * jnp.sqrt(half / 2)
    shift = half - jnp.floor(half)

    def propose(key: PRNGKeyArray) -> tuple[Array, Array]:
        normal, level = keys.normal(key, (2, *flips.shape))
        excess = jnp.round(spread * normal + shift) - shift
        # Two Poisson counts, given their sum, are binomial.
        mass = _log_mass(half, excess) + _log_mass(half, -excess) - _log_mass(2 * half, jnp.zeros_like(half))
        ratio = jnp.exp(mass + normal**2 / 2) * spread * math.sqrt(2 * math.pi)
        return excess, 1.12 * jax.scipy.special.ndtr(level) < ratio

    is_few = flips <= 128
    drawn = _by_rejection(key, propose, half) + 0 * flips  # NaN where `flips` is not finite
    return jnp.where(is_few, counted, drawn)


def log_gamma(key: PRNGKeyArray, shape: Array) -> Array:
    """log(G / max(shape, 1)) for a gamma variable G of scale 1 (Marsaglia and Tsang, 2000).

    In this form neither a tiny shape underflows nor a huge one loses its spread.
    """
    valid = jnp.isfinite(shape)
    raised = jnp.where(valid, shape + (shape < 1), 1)
    d = raised - 1 / 3

    def propose(key: PRNGKeyArray) -> tuple[Array, Array]:
        normal, level = keys.normal(key, (2, *shape.shape))
        u = normal / (3 * jnp.sqrt(d))
        series = -(u**4) * (1 / 4 - u * (1 / 5 - u * (1 / 6 - u * (1 / 7 - u / 8))))
        height = 3 * d * jnp.where(jnp.abs(u) < 0.05, series, jnp.log1p(u) - u * (1 - u * (1 / 2 - u / 3)))
        return 3 * jnp.log1p(u), jax.scipy.special.ndtr(level) < jnp.exp(height)

    # A shape below 1 was raised by 1. Multiplying the draw by u^(1/shape) takes that back.
    boost = jnp.where(shape < 1, jnp.log(keys.uniform(key, shape.shape)) / shape, 0)
    log_scale = jnp.log(d / jnp.maximum(shape, 1))
    log_draw = _by_rejection(key, propose, shape)
    return jnp.where(valid, log_scale + log_draw + boost, jnp.nan)


def gamma(key: PRNGKeyArray, shape: Array) -> Array:
    """A gamma variable of scale 1 for each entry of `shape`."""
    return jnp.maximum(shape, 1) * jnp.exp(log_gamma(key, shape))


LEAST_EXCESS = 1e-6
"""An overdispersion that is closer to 1 than this counts as none."""


def negative_binomial(key: PRNGKeyArray, mean: Array, overdispersion: ArrayLike) -> Array:
    """A count whose variance is `overdispersion` times its mean."""
    rate_key, count_key = jax.random.split(key)
    excess = jnp.maximum(overdispersion - 1, LEAST_EXCESS)
    rate = jnp.where(mean > 0, excess * gamma(rate_key, mean / excess), 0)
    return poisson(count_key, rate)
