"""The radius "mixing"."""

import numpy as np
import pytest
from helpers import final, slow
from reference import MODELS
from scipy import special, stats

import glbjax as gb

THETA = np.array([1.5, -1.0])
BOUND = 3.0


def literal(model, x, y, center, delta=0.05):
    """beta² from the formulas in the docs, with whole losses."""
    dispersion = float(model.family.dispersion)
    nodes = np.linspace(-4, 4, 65)
    weights = stats.norm.pdf(nodes) / stats.norm.pdf(nodes).sum()
    mean, precision, total = np.zeros(2), 4 / BOUND**2 * np.eye(2), 0.0
    for row, reward in zip(x, y, strict=True):
        direction = np.linalg.solve(precision, row)
        spread, reach = np.sqrt(row @ direction), BOUND * np.linalg.norm(row)
        z = np.clip(row @ mean + spread * nodes, -reach, reach)
        log_likelihoods = (reward * z - model.psi(z)) / dispersion
        total -= special.logsumexp(log_likelihoods, b=weights)
        shares = special.softmax(np.log(weights) + log_likelihoods)
        mean = mean + direction * (shares @ nodes) / spread
        precision = precision + model.slope(shares @ z) * np.outer(row, row) / dispersion
    return np.log(1 / delta) + total - (model.psi(x @ center) - y * (x @ center)).sum() / dispersion


@pytest.mark.parametrize("name", ["Bernoulli", slow("Poisson"), slow("Gaussian")])
def test_the_radius_on_data_follows_its_formula(name):
    model, rng = MODELS[name], np.random.default_rng(0)
    x = rng.uniform(-0.7, 0.7, (300, 2))
    y = model.draw(rng, x @ THETA)
    found = gb.confidence.likelihood_ratio(model.family, x, y, norm_bound=BOUND, radius="mixing")
    assert found.threshold == pytest.approx(literal(model, x, y, found.center), rel=1e-7)
    assert 3 < found.threshold < 12 and found.contains(THETA)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "delay", "fixed"), [("Bernoulli", 0, False), ("Poisson", 5, True)])
def test_a_policy_has_the_radius_of_the_rewards_that_it_has_seen(name, delay, fixed):
    model = MODELS[name]
    env = gb.envs.ChangingArms(dim=2, n_arms=5, theta=THETA, norm_bound=BOUND, family=model.family)
    if fixed:
        env = gb.envs.FixedArms([[1, 0], [0, 1], [0.6, -0.6]], THETA, model.family, norm_bound=BOUND)
    late = gb.envs.Delayed(env, delay=delay)
    run = gb.trace(late, gb.policies.OFUGLB(radius="mixing"), horizon=2000, coverage=True, block_size=2)
    for t in (30, 2000):
        seen = t - 1 - delay
        expected = literal(model, run.features.values[:seen], run.reward.values[:seen], run.estimate.values[t - 1])
        assert run.radius.values[t - 1] ** 2 == pytest.approx(expected, abs=0.01)


@pytest.mark.optimised
@pytest.mark.slow
@pytest.mark.parametrize("family", [gb.families.Bernoulli(), gb.families.Poisson(), gb.families.Gaussian(0.3)], ids=str)
def test_the_set_escapes_in_at_most_a_share_delta_and_saves_regret(family):
    env = gb.envs.RandomArms(dim=2, n_arms=10, theta_norm=2.0, norm_bound=BOUND, family=family)
    if isinstance(family, gb.families.Poisson):
        env = gb.envs.Delayed(env, delay=10)
    runs = gb.simulate(env, gb.policies.OFUGLB(radius="mixing", delta=0.2), horizon=200, seeds=512, coverage=True)
    escaped = runs.escaped.mean("seed")
    assert ((escaped > 0.005) & (escaped <= 0.2)).all() and not runs.failed_fits.any()
    paper = gb.simulate(env, gb.policies.OFUGLB(delta=0.2), horizon=200, seeds=64)
    assert final(runs).mean() < 0.8 * final(paper).mean()


@pytest.mark.optimised
@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "family"),
    [
        ("OFUGLB", gb.families.Beta(3.0)),
        ("OFUGLB", gb.families.Binomial(4)),
        ("OFUGLBe", gb.families.ContinuousBernoulli()),
    ],
    ids=str,
)
def test_the_set_holds_for_the_other_families(kind, family):
    env = gb.envs.Delayed(
        gb.envs.RandomArms(dim=2, n_arms=10, theta_norm=2.0, norm_bound=BOUND, family=family), batch=5
    )
    policies = gb.sweep(getattr(gb.policies, kind)(radius="mixing", delta=0.2), scale=[1, 0.05])
    proven, shrunken = gb.simulate(env, policies, horizon=200, seeds=256, coverage=True).escaped[0].mean("seed")
    assert proven <= 0.2 and shrunken > 0.5
