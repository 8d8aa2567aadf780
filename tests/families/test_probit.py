"""Probit rewards."""

import jax
import numpy as np
import pytest
from helpers import slow
from scipy import optimize, stats

import glbjax as gb

PROBIT = gb.families.Probit()
NORMAL = stats.norm


def psi(z):
    return z * NORMAL.cdf(z) + NORMAL.pdf(z)


@pytest.mark.slow
def test_the_formulas_and_the_draws():
    z = np.linspace(-7, 7, 57)
    with jax.enable_x64(True):
        np.testing.assert_allclose(PROBIT.log_partition(z), psi(z), rtol=1e-9)
        np.testing.assert_allclose(PROBIT.mean(z), NORMAL.cdf(z))
        np.testing.assert_allclose(jax.vmap(jax.grad(PROBIT.log_partition))(z), NORMAL.cdf(z), atol=1e-12)
        np.testing.assert_allclose(PROBIT.curvature(z), NORMAL.pdf(z))
        np.testing.assert_allclose(PROBIT.gap(z + 0.5, z), NORMAL.sf(z) - NORMAL.sf(z + 0.5), rtol=1e-3)
        for move in (1e-3, -0.3, 4.0):
            exact = 3 * (psi(z + move) - psi(z)) - 2 * move
            np.testing.assert_allclose(PROBIT.loss_change(z, np.full_like(z, move), 3.0, 2.0), exact, atol=1e-9)
    draws = PROBIT.sample(jax.random.key(0), np.tile([-1.5, 0.7], (100_000, 1)))
    np.testing.assert_allclose(draws.mean(axis=0), NORMAL.cdf([-1.5, 0.7]), atol=0.005)


def test_the_dispersion_is_about_the_least_that_makes_the_ratio_a_supermartingale():
    z, u = np.linspace(-6, 6, 241)[:, None], np.linspace(-8, 8, 1601)

    def greatest_mean(g):
        return ((NORMAL.sf(z) + NORMAL.cdf(z) * np.exp(u / g)) * np.exp((psi(z) - psi(z + u)) / g)).max()

    assert greatest_mean(PROBIT.dispersion) <= 1 + 1e-12 < greatest_mean(0.99 * PROBIT.dispersion)


@pytest.mark.parametrize(("size", "bound"), [(1.0, None), slow(30.0, None), slow(6.0, 1.0)])
def test_the_fit_solves_the_quasi_likelihood_equations(size, bound):
    rng = np.random.default_rng(0)
    x = size * rng.normal(size=(300, 3))
    y = (rng.random(300) < NORMAL.cdf(x @ [1.0, -0.5, 0.8])).astype(float)

    def loss(theta):
        return (psi(x @ theta) - y * (x @ theta)).sum() / 0.6267 + theta @ theta / 20

    limits = [{"type": "ineq", "fun": lambda theta: bound**2 - theta @ theta}] if bound else []
    exact = optimize.minimize(loss, np.zeros(3), method="SLSQP", jac="3-point", constraints=limits, tol=1e-14).x
    found = gb.fit(PROBIT, x, y, ridge=0.1, norm_bound=bound)
    assert found.converged
    np.testing.assert_allclose(found.theta, exact, atol=1e-4)


@pytest.mark.optimised
@pytest.mark.slow
def test_the_sets_hold_and_policies_learn():
    env = gb.envs.RandomArms(dim=2, n_arms=10, theta_norm=2.0, norm_bound=3.0, family=PROBIT)
    policies = {radius: gb.policies.OFUGLB(radius=radius, delta=0.2) for radius in ("curvature", "mixing")}
    policies |= {kind: getattr(gb.policies, kind)() for kind in ("OFUGLBe", "SGLMPHE", "Uniform")}
    table = gb.summary(gb.simulate(env, policies, horizon=300, seeds=256, coverage=True))
    assert table.escaped.iloc[:3].max() <= 0.2 and table.escaped.iloc[1] > 0
    assert table["mean"].iloc[:4].max() < table["mean"].iloc[4] / 2
