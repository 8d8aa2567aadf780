"""The policies that draw by a chain, a bootstrap or a mixture, against the laws that they should have."""

import cvxpy
import jax
import jax.numpy as jnp
import more_rivals
import numpy as np
import pytest
import reference
from helpers import feed, final, many_keys, slow, z_score
from reference import MODELS
from scipy import stats
from test_baselines import FIXED, ROUNDS, THETA, Watched, after_a_history, drawn, problem_for, same_distribution

import glbjax as gb
from glbjax.families import samplers
from glbjax.policies.randomized import ids
from glbjax.policies.randomized.polya_gamma_ts import polya_gamma
from glbjax.protocol import FiniteArms, Observation

N = 20_000


def same_atoms(a, b):
    """`same_distribution` after a jitter, so that rounding cannot split an atom."""
    rng = np.random.default_rng(1)
    return same_distribution(a + rng.normal(0, 1e-4, a.shape), b + rng.normal(0, 1e-4, b.shape))


def test_phe_adds_coin_flips():
    arm, pulls, clicks, *_ = drawn(gb.policies.PHE(scale=0.625), "Bernoulli")
    flips = np.ceil(1.25 * pulls).astype(int)
    assert pulls.all()
    assert same_atoms(arm.valid, (clicks + np.random.default_rng(0).binomial(flips, 0.5, (N, 5))) / (pulls + flips))


@pytest.mark.slow
def test_giro_resamples_the_padded_rewards():
    policy, rng = gb.policies.Giro(scale=0.625), np.random.default_rng(0)
    problem, state, played, rewards = after_a_history(policy, "Bernoulli", jax.random.key(0))
    observation = Observation(t=jnp.int32(ROUNDS + 1), arms=Watched(FIXED))
    ours = jax.jit(jax.vmap(lambda key: policy.select(problem, state, observation, key)[1].arm.valid))(many_keys(N))

    def index(own):
        added = int(0.625 * len(own) + rng.random())
        return rng.choice(np.r_[own, np.zeros(added), np.ones(added)], len(own) + 2 * added).mean()

    literal = np.array([[index(rewards[played == arm]) for arm in range(5)] for _ in range(5000)])
    assert same_atoms(np.asarray(ours), literal)


def test_giro_stores_a_coin_flip_with_the_rewards_mean():
    policy = gb.policies.Giro()
    problem = gb.protocol.Problem(
        family=gb.families.Binomial(4), dim=2, horizon=9, norm_bound=1.0, arm_bound=1.0, arms=FiniteArms(FIXED)
    )

    def stored(key):
        state = feed(lambda s, f: policy.update(problem, s, f, key), policy.init(problem, key), FIXED, [2], [3.0])
        return state.rows(problem).total[2]

    totals = np.asarray(jax.jit(jax.vmap(stored))(many_keys(N)))
    assert set(totals) == {0, 1} and totals.mean() == pytest.approx(0.75, abs=0.01)


@pytest.mark.slow
def test_binomial_draws_keep_their_law_at_any_size():
    cases = [(0, 0.3), (1, 0.5), (7, 0), (7, 1), (19, 0.5), (20, 0.5), (50, 0.9), (10**6, 9e-6), (10**6, 2e-5)]
    cases += [(1001, 0.37), (10**7, 0.75)]
    trials, chances = np.array(cases).T
    draws = jax.jit(jax.vmap(lambda key: samplers.binomials(key, jnp.array(trials), jnp.array(chances))))(
        many_keys(100_000)
    )
    for (n, chance), own in zip(cases, np.asarray(draws).T, strict=True):
        edges = np.unique(stats.binom.ppf(np.linspace(0.001, 0.999, 30), n, chance))
        assert (own % 1 == 0).all() and own.min() >= 0 and own.max() <= n
        assert abs((own[:, None] <= edges).mean(axis=0) - stats.binom.cdf(edges, n, chance)).max() < 0.006, (n, chance)


@pytest.mark.parametrize("keywords", [{}, slow({"steps": 3, "step_size": 0.3, "scale": 2.0, "ridge": 3.0})], ids=str)
def test_langevin_draws_have_the_known_law_on_gaussian_rewards(keywords):
    policy, model = gb.policies.LangevinTS(**keywords), MODELS["Gaussian"]
    arm, _, _, played, rewards = drawn(policy, "Gaussian")
    x, h = FIXED[played], policy.step_size
    covariance = np.linalg.inv(policy.ridge * np.eye(2) + x.T @ x / model.g)
    share = policy.scale**2 * (1 - (1 - h) ** (2 * policy.steps)) / (1 - h / 2)
    law = np.random.default_rng(0).multivariate_normal(covariance @ x.T @ rewards / model.g, share * covariance, N)
    assert same_distribution(arm.valid, law @ FIXED.T)
    np.testing.assert_allclose(arm.valid[:, :2].var(axis=0), share * np.diag(covariance), rtol=0.03)


@pytest.mark.slow
def test_langevin_follows_its_steps_on_counts():
    arm, _, _, played, rewards = drawn(gb.policies.LangevinTS(scale=3.0, steps=20, step_size=0.1), "Poisson")
    x, rng = FIXED[played], np.random.default_rng(0)
    fit = reference.fit(MODELS["Poisson"], x, rewards[None], 1.0)[0]
    covariance = np.linalg.inv(np.eye(2) + (x.T * np.exp(x @ fit)) @ x)
    theta = np.tile(fit, (N, 1))
    for _ in range(20):
        gradient = (np.exp(theta @ x.T) - rewards) @ x + theta
        theta += -0.1 * gradient @ covariance + 3 * np.sqrt(0.2) * rng.multivariate_normal([0, 0], covariance, N)
    assert same_distribution(arm.valid, theta @ FIXED.T)


@pytest.mark.parametrize(("trials", "z"), [(1.0, 0.0), slow(1.0, 6.0), slow(7.5, -2.0)])
def test_a_polya_gamma_draw_has_the_right_laplace_transform(trials, z):
    draws = np.asarray(jax.jit(jax.vmap(lambda key: polya_gamma(key, trials, z)))(many_keys(100_000)))
    for s in (0.3, 1, 4):
        exact = (np.cosh(z / 2) / np.cosh(np.sqrt(z**2 / 4 + s / 2))) ** trials
        values = np.exp(-s * draws)
        assert abs(values.mean() - exact) < 4 * values.std() / np.sqrt(len(draws))


@pytest.mark.parametrize(("fixed", "scale"), [slow(True, 0.6), slow(False, 1.0)])
@pytest.mark.optimised
def test_polya_gamma_draws_match_quadrature(fixed, scale):
    """So few rewards, and so lopsided, that the posterior is far from normal."""
    played, rewards = np.array([0] * 8 + [1] * 3 + [2]), np.array([1.0] * 8 + [0, 0, 0, 1])
    policy = gb.policies.PolyaGammaTS(scale=scale, ridge=0.25, sweeps=30)
    problem, count = problem_for(MODELS["Bernoulli"], fixed), 6000 if fixed else 600
    state = feed(lambda s, f: policy.update(problem, s, f, None), policy.init(problem, None), FIXED, played, rewards)
    observation = Observation(t=jnp.int32(13), arms=Watched(FIXED))
    draw = jax.vmap(lambda key: policy.select(problem, state, observation, key)[1].arm.valid)
    scores = np.asarray(jax.jit(lambda keys: jax.lax.map(draw, keys))(many_keys(count).reshape(-1, 100)))

    grid = np.stack(np.meshgrid(*[np.linspace(-12, 12, 801)] * 2), axis=-1).reshape(-1, 2)
    z = grid @ FIXED[played].T
    density = np.exp((rewards * z - np.logaddexp(0, z)).sum(axis=1) - (grid**2).sum(axis=1) / 8)
    mode = grid[density.argmax()]
    grid = mode + scale * (grid - mode)
    for arm, own in zip(FIXED, scores.reshape(count, 5).T, strict=True):
        levels = np.linspace(0.02, 0.98, 25)
        exact = [density[grid @ arm <= edge].sum() / density.sum() for edge in np.quantile(own, levels)]
        assert abs(exact - levels).max() < 2 / np.sqrt(count) + 0.008


@pytest.mark.parametrize("name", [slow("Bernoulli"), slow("Poisson")])
def test_the_bootstrap_weighs_each_reward_afresh(name):
    arm, _, _, played, rewards = drawn(gb.policies.BootstrapTS(scale=0.5, ridge=2.0), name)
    model, rng, x = MODELS[name], np.random.default_rng(0), FIXED[played]
    weights, shift = rng.poisson(1, (N, ROUNDS)), 0.5 * np.sqrt(2) * rng.normal(size=(N, 2))
    theta = np.zeros((N, 2))
    for _ in range(60):
        gradient = (weights * (model.mean(theta @ x.T) - rewards)) @ x + 2 * theta - shift
        hessian = np.einsum("sn,ni,nj->sij", weights * model.slope(theta @ x.T), x, x) + 2 * np.eye(2)
        theta -= np.clip(np.linalg.solve(hessian, gradient[..., None])[..., 0], -0.3, 0.3)
    assert same_distribution(arm.valid, theta @ FIXED.T)


def shares_of(policy, name, available=None, count=40_000):
    problem, state, played, rewards = after_a_history(policy, name)
    observation = Observation(t=jnp.int32(ROUNDS + 1), arms=FiniteArms(FIXED, available))
    choose = jax.vmap(lambda key: policy.select(problem, state, observation, key)[1].arm.index)
    choices = jax.jit(lambda keys: jax.lax.map(choose, keys))(many_keys(count).reshape(-1, 500))
    fit = reference.fit(MODELS[name], FIXED[played], rewards[None], policy.ridge)[0]
    return np.bincount(choices.ravel(), minlength=5) / count, fit, FIXED[played]


@pytest.mark.parametrize("available", [None, slow(np.array([False, True, False, True, True]))], ids=["all", "some"])
def test_square_cb_weighs_by_the_inverse_gap(available):
    shares, fit, _ = shares_of(gb.policies.SquareCB(scale=8.0, ridge=2.0), "Poisson", available)
    there = np.ones(5, bool) if available is None else available
    means = np.exp(FIXED @ fit) * there
    chances = there / (there.sum() + 10 * np.sqrt(ROUNDS + 1) / 8 * (means.max() - means))
    chances[means.argmax()] += 1 - chances.sum()
    np.testing.assert_allclose(shares, chances, atol=0.008)


def literal_ids(means):
    best = means.argmax(axis=1)
    groups = [(np.mean(best == arm), means[best == arm].mean(axis=0), arm) for arm in np.unique(best)]
    regret = sum(share * own[arm] for share, own, arm in groups) - means.mean(axis=0)
    return regret, sum(share * (own - means.mean(axis=0)) ** 2 for share, own, _ in groups)


def test_ids_finds_the_best_of_all_mixtures():
    rng, mixed = np.random.default_rng(0), 0
    with jax.enable_x64(True):
        for _ in range(30):
            means = rng.normal(size=(200, 6)) * rng.uniform(0.05, 1, 6) + rng.normal(size=6) / 2
            expected = literal_ids(means)
            np.testing.assert_allclose(
                ids.regret_and_variance(jnp.asarray(means), jnp.eye(6)[means.argmax(axis=1)]), expected
            )
            weights, ratios = ids.best_mixtures(*map(jnp.asarray, expected))
            assert ratios.min() == pytest.approx(more_rivals.least_ratio(*expected)[0], rel=1e-5)
            mixed += 0 < weights.ravel()[ratios.argmin()] < 1
    assert mixed > 3


@pytest.mark.slow
def test_ids_plays_the_mixture_of_its_draws():
    shares, fit, x = shares_of(gb.policies.IDS(scale=4.0, draws=32), "Bernoulli", count=20_000)
    model, rng = MODELS["Bernoulli"], np.random.default_rng(0)
    covariance = 16 * np.linalg.inv(np.eye(2) + (x.T * model.slope(x @ fit)) @ x)
    laws = [literal_ids(model.mean(rng.multivariate_normal(fit, covariance, 32) @ FIXED.T)) for _ in range(2000)]
    literal = np.mean([more_rivals.least_ratio(*law)[1] for law in laws], axis=0)
    np.testing.assert_allclose(shares, literal, atol=0.035)
    assert np.sort(literal)[-2] > 0.1


@pytest.mark.slow
def test_cmm_ucb_is_close_above_the_convex_program():
    policy, model = gb.policies.CMMUCB(), MODELS["Gaussian"]
    with jax.enable_x64(True):
        problem, state, played, rewards = after_a_history(policy, "Gaussian")
        found = policy.confidence_set(problem, state)
        upper = np.asarray(found.upper(FIXED))
        points = np.random.default_rng(0).normal(THETA, 0.4, (500, 2))
        inside = np.asarray(jax.vmap(found.contains)(points))
    x = FIXED[played]
    spread = np.eye(ROUNDS) + x @ x.T / model.g
    allowed = rewards @ np.linalg.solve(spread, rewards) + model.g * (np.linalg.slogdet(spread)[1] + 2 * np.log(20))
    theta = cvxpy.Variable(2)
    limits = [cvxpy.sum_squares(x @ theta - rewards) <= allowed, cvxpy.norm(theta) <= 1.5]
    exact = np.array([cvxpy.Problem(cvxpy.Maximize(arm @ theta), limits).solve() for arm in FIXED])
    assert (upper >= exact - 1e-6).all() and (upper <= exact + 0.02).all()
    literal = (((points @ x.T - rewards) ** 2).sum(axis=1) <= allowed) & (np.linalg.norm(points, axis=1) <= 1.5)
    assert (inside == literal).all() and 50 < inside.sum() < 450


@pytest.mark.optimised
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["OFULRS", "LinTSRS"])
def test_a_rarely_switching_regression_jumps_with_the_same_law(kind):
    env, policy = gb.envs.FixedArms(FIXED, THETA, gb.families.Gaussian(), norm_bound=2.0), getattr(gb.policies, kind)()
    jumped, stepped = (gb.simulate(env, policy, horizon=500, seeds=1024, jump=jump) for jump in (True, False))
    assert z_score(final(jumped), final(stepped)) < 3.5
    assert z_score(jumped.refits.values.ravel(), stepped.refits.values.ravel()) < 3.5
    long = gb.simulate(env, policy, horizon=10**9, seeds=64)
    assert long.refits.max() <= 1 + 2 * np.log(1 + 10**9 / (2 * 0.25)) / np.log(1.5)
    assert np.median(final(long)) < 10**4 and not long.failed_fits.any()
