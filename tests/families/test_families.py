import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import many_keys
from reference import MODELS
from scipy import stats

import glbjax as gb
from glbjax._backend import keys
from glbjax.families.base import checked_family


@pytest.mark.parametrize("name", MODELS)
def test_derivatives_match_the_formulas(name):
    model, z = MODELS[name], np.linspace(-20, 20, 41)
    family, single = model.family, jnp.asarray(z)
    np.testing.assert_allclose(family.log_partition(single), model.psi(z), rtol=1e-5)
    np.testing.assert_allclose(family.mean(single), model.mean(z), rtol=1e-5)
    np.testing.assert_allclose(family.variance(single), model.g * model.slope(z), rtol=1e-5)
    np.testing.assert_allclose(family.residual(single, 7.0, 7.0), 7 * model.mean(z) - 7, rtol=1e-5)
    np.testing.assert_allclose(family.gap(single, single - 1), model.mean(z) - model.mean(z - 1), rtol=1e-5)
    for move in (1e-4, -0.5, 30.0):
        change = 3 * (model.psi(z + move) - model.psi(z)) - move
        found = family.loss_change(single, jnp.array(move), 3.0, 1.0)
        np.testing.assert_allclose(found, change, rtol=1e-4, atol=2e-7 * abs(move))  # the two terms may cancel
    assert family.largest_curvature(jnp.array(20.0)) == pytest.approx(model.slope(z).max(), rel=1e-5)
    third = (model.slope(z + 1e-4) - model.slope(z - 1e-4)) / 2e-4
    assert (np.abs(third) <= family.self_concordance * model.slope(z) * (1 + 1e-6)).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.optimised
def test_sample_moments(name):
    model, z, n = MODELS[name], np.array([-3.0, -0.2, 0.0, 0.7, 3.0]), 200_000
    draws = np.asarray(model.family.sample(jax.random.key(0), jnp.tile(z, (n, 1))), float)
    variance = model.g * model.slope(z)
    assert (np.abs(draws.mean(0) - model.mean(z)) < 4 * np.sqrt(variance / n)).all()
    np.testing.assert_allclose(draws.var(0), variance, rtol=0.04)


@pytest.mark.slow
@pytest.mark.optimised
def test_poisson_is_exact_at_large_rates():
    z = jnp.log(jnp.array([900.0, 1100.0, 1e5, 1e6, 1e8, 7e10]))
    draws = jax.jit(jax.vmap(lambda key: gb.families.Poisson().sample(key, z)))(many_keys(200_000))
    for sample, rate in zip(np.asarray(draws, float).T, np.asarray(jnp.exp(z), float), strict=True):
        assert sample.var() / rate == pytest.approx(1, abs=0.012)
        assert abs(sample.mean() - rate) < 4 * np.sqrt(rate / len(sample)) + 2e-7 * rate
        if rate < 1e7:
            edges = stats.poisson.ppf(np.linspace(0.02, 0.98, 25), rate)
            expected = np.diff(np.r_[0, stats.poisson.cdf(edges, rate), 1]) * len(sample)
            assert stats.chisquare(np.bincount(np.searchsorted(edges, sample)), expected).pvalue > 1e-3


def test_what_cannot_be_sampled_is_nan():
    assert np.isnan(gb.families.Poisson().sample(jax.random.key(0), jnp.array([90.0, np.nan]))).all()
    assert np.isnan(gb.families.Bernoulli().sample(jax.random.key(0), jnp.array(np.nan)))


def test_one_key_gives_clicks_that_rise_with_z():
    z = np.linspace(-4, 4, 17)
    draws = jax.vmap(jax.vmap(gb.families.Bernoulli().sample, (None, 0)), (0, None))(many_keys(500), z)
    assert (np.diff(draws, axis=1) >= 0).all()


def test_draws_of_neighbouring_rounds_and_rows_are_independent():
    def round_of_draws(t):
        high, low = jax.random.key_data(keys.for_round(jax.random.key(3), t))
        return keys.normal_grid(high, low, jnp.arange(4)[None])[0]

    draws = np.asarray(jax.vmap(round_of_draws)(jnp.arange(100_000)))
    pairs = np.c_[draws[1:], draws[:-1]]
    for values in (pairs, pairs**2):
        assert np.abs(np.corrcoef(values.T) - np.eye(8)).max() < 4.5 / np.sqrt(len(values))
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-3


@pytest.mark.parametrize("sigma", [0, -1.0, float("nan"), "1"])
def test_bad_sigma(sigma):
    with pytest.raises(ValueError, match="sigma"):
        gb.families.Gaussian(sigma=sigma)


@pytest.mark.optimised
def test_poisson_has_its_events_at_tiny_rates():
    draws = jax.jit(lambda z: gb.families.Poisson().sample(jax.random.key(0), z))(jnp.full(500_000, np.log(8e-4)))
    assert abs(draws.sum() - 400) < 70


def test_a_family_whose_mean_is_another_familys_is_refused():
    class Doubled(gb.families.Bernoulli):
        def log_partition(self, z):
            return 2 * jax.nn.softplus(z)

    with pytest.raises(ValueError, match="mean does not follow from its log_partition"):
        gb.envs.FixedArms([[1.0]], [1.0], Doubled())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Gaussian", "Gamma", "InverseGaussian", "Beta"])
def test_a_real_field_may_be_traced(name):
    def summary(value):
        family = checked_family(getattr(gb.families, name)(value))
        z = jnp.asarray(family.plain_point)
        return jnp.stack([family.variance(z), family.sample(jax.random.key(0), z)])

    values = [0.5, 2.0, 3.0]
    expected = np.stack([summary(value) for value in values])
    np.testing.assert_allclose(jax.vmap(summary)(jnp.array(values)), expected, rtol=1e-4)
    np.testing.assert_allclose(jax.jit(summary)(2), expected[1], rtol=1e-4)


def test_a_traced_sigma_can_be_mapped_and_differentiated():
    def variance(sigma):
        return gb.families.Gaussian(sigma).variance(0.0)

    np.testing.assert_allclose(jax.vmap(variance)(jnp.array([1.0, 3.0])), [1, 9])
    assert jax.grad(variance)(3.0) == 6


def test_a_users_family_is_checked_under_jit_unless_its_fields_are_traced():
    class Concave(gb.protocol.Family):
        scale: float

        def log_partition(self, z):
            return -self.scale * z**2

        def sample(self, key, z):
            return z

    assert jax.jit(lambda scale: checked_family(Concave(scale)).mean(1.0))(2.0) == -4
    with pytest.raises(ValueError, match="strictly convex"):
        jax.jit(lambda z: checked_family(Concave(2.0)).mean(z))(1.0)


def test_what_cannot_be_traced_is_refused():
    with pytest.raises(ValueError, match=r"trials .* cannot be traced"):
        jax.jit(gb.families.Binomial)(3)
    with pytest.raises(ValueError, match="sigma must have 0 dimension"):
        jax.jit(gb.families.Gaussian)(jnp.ones(2))
