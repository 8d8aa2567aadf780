import itertools
import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import glbjax as gb


def assert_kiefer_wolfowitz(arms, weights, tolerance=0.01):
    """No design has a largest width below the rank, and an optimal one reaches it."""
    rank, weights = np.linalg.matrix_rank(arms), np.asarray(weights, float)
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1, abs=1e-5)
    gram = (arms.T * weights) @ arms
    assert np.linalg.matrix_rank(gram) == rank
    widest = np.einsum("ki,ij,kj->k", arms, np.linalg.pinv(gram), arms).max()
    assert rank * (1 - 1e-5) <= widest <= rank * (1 + tolerance) + 1e-4
    assert (weights > 0).sum() <= rank * (rank + 1) // 2


@given(seed=st.integers(0, 2**32 - 1), rank=st.integers(1, 4), sphere=st.booleans(), twins=st.booleans())
def test_kiefer_wolfowitz(seed, rank, sphere, twins):
    rng = np.random.default_rng(seed)
    arms = rng.normal(size=(60, rank))
    if sphere:  # every arm is a candidate, so the support has to be reduced
        arms /= np.linalg.norm(arms, axis=1, keepdims=True)
    if twins:
        arms[30:] = arms[:30]
    arms = arms @ rng.normal(size=(rank, 4))
    assert_kiefer_wolfowitz(arms, gb.design.g_optimal(arms))
    assert_kiefer_wolfowitz(arms, gb.design.g_optimal(arms, tolerance=1e-3), 1e-3)


def test_a_design_that_is_far_from_unique():
    arms = np.array([np.eye(10)[list(ones)].sum(0) for ones in itertools.combinations(range(10), 3)])
    assert_kiefer_wolfowitz(arms, gb.design.g_optimal(arms))


def test_fewer_arms_than_dimensions():
    np.testing.assert_allclose(gb.design.g_optimal(np.random.default_rng(0).normal(size=(3, 5))), 1 / 3)


def test_units_and_order_do_not_matter():
    rng = np.random.default_rng(0)
    arms, order = rng.normal(size=(60, 4)), rng.permutation(60)
    weights = gb.design.g_optimal(arms)
    np.testing.assert_array_equal(gb.design.g_optimal(arms[order]), weights[order])
    assert_kiefer_wolfowitz(arms, gb.design.g_optimal(arms * [1e-9, 1, 1e9, 1]))


def test_under_jit_and_vmap():
    arms = np.random.default_rng(1).normal(size=(200, 40, 3))
    arms /= np.linalg.norm(arms, axis=2, keepdims=True)
    arms[1, :, 2], arms[-1, 0, 0] = arms[1, :, 0], np.nan

    def plan(arms):
        weights = gb.design.g_optimal(arms)
        return weights, gb.design.allocate(weights, 50)

    weights, counts = jax.device_get(jax.jit(jax.vmap(plan))(arms))
    for own_arms, own_weights in zip(arms[:-1], weights[:-1], strict=True):
        assert_kiefer_wolfowitz(own_arms, own_weights)
    assert (counts[:-1].sum(1) == 50).all()
    assert np.isnan(weights[-1]).all() and not counts[-1].any()


@given(
    raw=st.lists(st.integers(0, 1000), min_size=8, max_size=8).filter(any), n=st.integers(0, 10**6) | st.integers(0, 20)
)
def test_rounding_is_efficient(raw, n):
    weights = np.array(raw) / sum(raw)
    counts, support = gb.design.allocate(weights, n), weights > 0
    assert counts.sum() == n and counts.min() >= 0 and not counts[~support].any()
    # Pukelsheim's characterisation of an efficient apportionment.
    assert ((counts[support] - 1) / weights[support]).max() <= (counts[support] / weights[support]).min() * (1 + 1e-12)
    if n >= support.sum():
        assert (counts >= np.array([math.ceil((n - support.sum() + 1) * w - 1e-6) for w in weights])).all()


def test_too_few_pulls_go_to_the_heaviest_arms():
    for n, expected in [(1, [0, 1, 0, 0]), (2, [0, 1, 1, 0]), (3, [0, 1, 1, 1])]:
        assert gb.design.allocate([0.1, 0.4, 0.3, 0.2], n).tolist() == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gb.design.g_optimal([1.0, 2.0]), "2 dimension"),
        (lambda: gb.design.g_optimal([[1.0, np.inf]]), "arm 0, feature 1"),
        (lambda: gb.design.allocate([0.5, -0.5], 3), "non-negative"),
        (lambda: gb.design.allocate([0.5, 0.5], 2.5), "whole number"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
