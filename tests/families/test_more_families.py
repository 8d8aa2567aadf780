"""The rest of the thesis's Table 3.1, and families of the user's own."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from helpers import final
from scipy import special, stats

import glbjax as gb
from glbjax.families import Beta, Binomial, ContinuousBernoulli, Exponential, Gamma, Geometric, InverseGaussian


class Signs(gb.protocol.Family):
    """Rewards of -1 or 1."""

    self_concordance: ClassVar[float] = 2.0

    def log_partition(self, z):
        return jnp.log(jnp.cosh(z))

    def sample(self, key, z):
        return jnp.where(jax.random.bernoulli(key, jax.nn.sigmoid(2 * z)), 1.0, -1.0)


LAWS = {
    "Beta": (Beta(3.0), lambda z: stats.beta(3 * special.expit(z), 3 * special.expit(-z))),
    "Binomial": (Binomial(7), lambda z: stats.binom(7, special.expit(z))),
    "ContinuousBernoulli": (ContinuousBernoulli(), lambda z: stats.truncexpon(-z, scale=-1 / z)),
    "Exponential": (Exponential(), lambda z: stats.expon(scale=-1 / z)),
    "Gamma": (Gamma(0.6), lambda z: stats.gamma(0.6, scale=-1 / (0.6 * z))),
    "Geometric": (Geometric(), lambda z: stats.geom(1 - np.exp(z))),
    "InverseGaussian": (InverseGaussian(2.5), lambda z: stats.invgauss((-2 * z) ** -0.5 / 2.5, scale=2.5)),
    "Signs": (Signs(), lambda z: stats.rv_discrete(values=([-1, 1], special.expit([-2 * z, 2 * z])))),
}
POINTS = np.array([-3.0, -1.2, -0.3])


@pytest.mark.slow
@pytest.mark.parametrize("name", LAWS)
def test_samples_and_derivatives_match_scipy(name):
    (family, law), n = LAWS[name], 100_000
    draws = np.asarray(jax.jit(family.sample)(jax.random.key(0), jnp.tile(POINTS, (n, 1))), float)
    for z, sample in zip(POINTS, draws.T, strict=True):
        mean, variance, kurtosis = law(z).stats(moments="mvk")
        np.testing.assert_allclose([family.mean(z), family.variance(z)], [mean, variance], rtol=1e-4)
        assert abs(sample.mean() - mean) < 4 * np.sqrt(variance / n)
        assert abs(sample.var() / variance - 1) < 4 * np.sqrt((kurtosis + 2) / n)
        edges = np.quantile(sample, [0.1, 0.3, 0.5, 0.7, 0.9])
        np.testing.assert_allclose((sample[:, None] <= edges).mean(0), law(z).cdf(edges), atol=0.007)


@pytest.mark.parametrize("name", LAWS)
def test_psi_and_its_self_concordance_on_a_grid(name):
    family = LAWS[name][0]
    z = -np.geomspace(0.05, 6, 200) if family.half_line else np.linspace(-6, 6, 200)
    with jax.enable_x64(True):
        chain = [family.log_partition, family.mean, family.curvature]
        slopes = [(np.asarray(fn(jnp.asarray(z + 1e-5))) - fn(jnp.asarray(z - 1e-5))) / 2e-5 for fn in chain]
        mean, curvature, bound = (np.asarray(fn(jnp.asarray(z))) for fn in [*chain[1:], family.concordance])
    np.testing.assert_allclose(slopes[:2], [mean, curvature], rtol=1e-5)
    assert (np.abs(slopes[2]) <= bound * curvature * (1 + 1e-5)).all() and (bound <= family.self_concordance).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "family",
    [
        *(family for family, _ in LAWS.values() if family.sums_in_one_draw),
        *(gb.families.Bernoulli(), gb.families.Poisson(), gb.families.Gaussian(0.3)),
    ],
    ids=lambda family: type(family).__name__,
)
def test_the_sum_of_many_rewards_keeps_its_variance(family):
    counts, n = np.array([1.0, 30.0, 1e8, 1e12]), 50_000
    with jax.enable_x64(True):
        z = jnp.full((n, 4), -0.7)
        draws = np.asarray(jax.jit(family.sample_sum)(jax.random.key(0), z, jnp.asarray(counts)))
        scores = (draws - counts * float(family.mean(z[0, 0]))) / np.sqrt(counts * float(family.variance(z[0, 0])))
    assert (np.abs(scores.mean(0)) < 4 / np.sqrt(n)).all()
    assert (np.abs(scores.var(0) - 1) < 4 * np.sqrt((scores**2).var(0) / n)).all()


GLMS = {
    "Beta": (sm.families.Binomial(), 1, 1),
    "Binomial": (sm.families.Binomial(), 1, 7),
    "Exponential": (sm.families.Gamma(), -1, 1),
    "Gamma": (sm.families.Gamma(), -1, 1),
    "InverseGaussian": (sm.families.InverseGaussian(), -0.5, 1),
}
OFTEN = ("Gamma", "Signs")


def seldom(names):
    return [name if name in OFTEN else pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The Inverse.* link function")
@pytest.mark.parametrize("name", LAWS)
def test_the_fit_recovers_theta(name):
    family, theta = LAWS[name][0], np.array([-1.5, 0.6, -0.4])
    x = np.c_[np.ones(20_000), np.random.default_rng(0).uniform(-1, 1, (20_000, 2))]
    y = np.asarray(family.sample(jax.random.key(1), jnp.asarray(x @ theta)), float)
    found = gb.fit(family, x, y)
    covariance = np.linalg.inv(x.T * np.asarray(family.curvature(x @ theta)) @ x / family.dispersion)
    assert found.converged and (np.abs(found.theta - theta) < 4 * np.sqrt(np.diag(covariance))).all()
    if name in GLMS:
        theirs, factor, trials = GLMS[name]
        np.testing.assert_allclose(found.theta, factor * sm.GLM(y / trials, x, theirs).fit(tol=1e-12).params, rtol=1e-6)


def problem(family):
    return gb.envs.RandomArms(dim=2, n_arms=6, theta_norm=1.2, intercept=-1.5, family=family)


@pytest.mark.parametrize("name", seldom(LAWS))
@pytest.mark.slow
def test_sglm_phe_learns(name):
    policies = {"phe": gb.policies.SGLMPHE(warmup_design="uniform"), "uniform": gb.policies.Uniform()}
    ours, uniform = final(gb.simulate(problem(LAWS[name][0]), policies, horizon=2000, seeds=16, block_size=16))
    assert ours.mean() < 0.4 * uniform.mean()


@pytest.mark.slow
@pytest.mark.parametrize("name", LAWS)
def test_the_other_policies_learn(name):
    family = LAWS[name][0]
    in_turn = ["GLMFPL", "EVILL", "GLMTSL", "SGLMPHERS"][list(LAWS).index(name) % 4]
    kinds = ["Uniform", in_turn, *["OFUGLB"] * (not family.half_line)]
    policies = {kind: getattr(gb.policies, kind)() for kind in kinds}
    runs = gb.simulate(problem(family), policies, horizon=1000, seeds=16, block_size=16, coverage=True)
    assert (gb.differences(runs, baseline="Uniform").ci_high[1:] < 0).all()
    assert family.half_line or runs.escaped.sel(policy="OFUGLB").mean() <= 0.05


class Steep(Signs):
    self_concordance: ClassVar[float] = 1.0


class Undeclared(Signs):
    def log_partition(self, z):
        return -jnp.log(-z)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gb.envs.FixedArms([[-1.0], [0.5]], [1.0], Gamma(2.0)), r"arm 1 \(counting from 0\) has x·theta = 0.5"),
        (lambda: gb.envs.RandomArms(dim=2, n_arms=3, theta_norm=1, family=Geometric()), "negative intercept"),
        (lambda: gb.envs.UnitBall(dim=2, theta_norm=1, family=Exponential()), "half of the unit ball"),
        (lambda: gb.simulate(problem(Exponential()), gb.policies.OFUGLB(), horizon=9, seeds=1), "no ball around 0"),
        (lambda: gb.fit(Geometric(), [[1.0]], [0.0]), r"Geometric rewards lie in \[1, inf\]"),
        (lambda: Binomial(10**8), "trials must be between 1 and 10,000"),
        (lambda: problem(Steep()), "up to 2 times"),
        (lambda: problem(Undeclared()), "set half_line = True"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_data_that_no_theta_explains_are_reported():
    found = gb.fit(Exponential(), [[1.0], [-1.0]], [1.0, 1.0], ridge=1.0)
    assert not found.converged and "no such theta" in found.reason
