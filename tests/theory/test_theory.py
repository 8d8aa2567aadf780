import jax
import numpy as np
import pytest
import reference
from reference import MODELS
from scipy import stats

import glbjax as gb

BERNOULLI, SLOPE = gb.families.Bernoulli(), MODELS["Bernoulli"].slope
ARMS, THETA = np.array([[1.0, 0.0], [0.0, 1.0], [-0.6, -0.6]]), np.array([2.0, 1.0])
ENV = gb.envs.FixedArms(ARMS, THETA, BERNOULLI, norm_bound=4.0)


def test_the_parameters_of_the_worked_example():
    found = gb.theory.parameters(ENV, horizon=10**4)
    np.testing.assert_allclose([found.ridge, found.radius, found.scale], [5.0159, 18.693, 26.436], rtol=3e-5)
    assert found.warmup == pytest.approx(5.03e28, rel=1e-3)
    assert gb.theory.parameters(ENV, horizon=10**4, strict=True).warmup == pytest.approx(3.7e62, rel=0.014)


def test_the_units_of_the_arms_and_rewards_change_only_what_they_should():
    def numbers(arms, rewards):
        family = gb.families.Gaussian(0.1 * rewards)
        env = gb.envs.FixedArms(ARMS * arms, THETA / arms * rewards, family)
        return gb.theory.parameters(env, horizon=1000), gb.theory.regret_bound(env, horizon=1000)

    (plain, bound), (stretched, other) = numbers(1, 1), numbers(10, 1)
    assert (stretched.ridge, stretched.scale, other) == pytest.approx((100 * plain.ridge, plain.scale, bound))
    # With g = 0.01, the thesis's L is 100 and its sigma 10.
    m, log = 1 / np.log(2), np.log(40 * np.sqrt(1 + 100 * 1000 / 2))
    assert plain.ridge == pytest.approx(2 * m * 10 * 2 * log / (np.sqrt(5) + 5 / m))


def test_the_constants_of_fixed_arms():
    found, means = gb.theory.constants(ENV), MODELS["Bernoulli"].mean(ARMS @ THETA)
    expected = [56.616, 1 / SLOPE(2.0), 1 / SLOPE(2.0), np.ptp(means)]
    np.testing.assert_allclose([found.kappa, found.kappa_star, found.kappa_x, found.largest_gap], expected, rtol=1e-5)
    ball = gb.theory.constants(gb.envs.UnitBall(dim=2, theta_norm=2.0, family=gb.families.Poisson()))
    np.testing.assert_allclose([ball.kappa_star, ball.kappa_x], np.exp([-2, 2]))


def test_the_constants_of_changing_arms_are_those_of_the_run():
    env = gb.envs.ChangingArms(dim=2, n_arms=3, theta_norm=3.0, family=BERNOULLI)
    run = gb.trace(env, gb.policies.Uniform(), horizon=50, seed=3, index=7)
    z, found = run.arms.values @ run.theta.values, gb.theory.constants(env, horizon=[5, 50], seed=3, index=7)
    np.testing.assert_allclose(found.kappa_star, [1 / SLOPE(z[:t].max(1)).mean() for t in (5, 50)], rtol=1e-5)
    np.testing.assert_allclose(found.kappa_x, [1 / SLOPE(z[:t]).min() for t in (5, 50)], rtol=1e-5)


@pytest.mark.parametrize("growth", [None, 0.5])
def test_theorems_3_and_5_as_printed(growth):
    n, d, ridge, gamma, p3 = 10**4, 2, 5.0159, 18.693, stats.norm.sf(3)
    c_d, c, gap = np.sqrt(d + np.log(n / 0.05)), growth or 0, gb.theory.constants(ENV).largest_gap
    beta, log = 2 * gamma + 16 * c_d * gamma, np.log(1 + n / 4 / (d * ridge))
    first = 32 * np.e**3 * (1 + c) * beta**2 / p3**2 * 2 * d * log
    roots = np.sqrt(2 * d * log) * np.sqrt(SLOPE(2.0) * n) + np.sqrt(8 * n * np.log(2 / 0.05))
    second = 8 * np.e**1.5 * np.sqrt(1 + c) * beta / p3 * roots
    found = gb.theory.regret_bound(ENV, horizon=[10, n], growth=growth, warmup=0)[1]
    assert found == pytest.approx(first + second + 2 * gap, rel=1e-4)
    assert gb.theory.regret_bound(ENV, horizon=n, growth=growth) == pytest.approx(2 * 5.03e28 * gap, rel=1e-3)


def test_the_other_bounds_and_their_plot():
    runs = gb.simulate(ENV, gb.policies.Uniform(), horizon=50, seeds=4)
    permanent = 2 * np.sqrt(50 * SLOPE(2.0) * np.log(4 * 3 * 50 / 2) * np.log(50 / 2))
    bound = gb.theory.ofuglb_bound(ENV, horizon=runs.t)
    assert bound[-1] == pytest.approx(permanent + 56.616, rel=1e-5)
    assert gb.theory.switch_bound(ENV, horizon=56, growth=1) == pytest.approx(1 + 2 * 3)
    ax = gb.plot.regret(runs, bounds={"OFUGLB": bound})
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), bound)
    assert ax.get_yscale() == "log"
    with pytest.raises(ValueError, match=r"horizon=runs\.t"):
        gb.plot.regret(runs, bounds={"OFUGLB": bound[-1]})


def test_a_proven_policy_says_that_it_never_learns():
    with pytest.warns(UserWarning, match=r"warm-up of 5.03e\+28 rounds exceeds the horizon of 10,000"):
        policy = gb.theory.proven_policy(ENV, horizon=10**4, growth=2.0)
    assert (policy.scale, policy.warmup, policy.growth) == (pytest.approx(26.436, rel=1e-4), 10**4, 2.0)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (gb.envs.FixedArms(ARMS, THETA, gb.families.Poisson()), "sub-Gaussian"),
        (gb.envs.FixedArms(ARMS, THETA, gb.families.Beta(2.0)), "natural exponential family"),
        (gb.envs.FixedArms(np.eye(2), -THETA, gb.families.Exponential()), "no ball around 0"),
        (gb.envs.ChangingArms(dim=2, n_arms=3, theta=THETA, family=BERNOULLI), "stay the same"),
    ],
)
def test_what_the_thesis_does_not_cover_is_refused(env, message):
    with pytest.raises(ValueError, match=message):
        gb.theory.regret_bound(env, horizon=100)


def test_the_thesis_set_is_the_printed_one():
    model, (x, y) = MODELS["Bernoulli"], reference.sample("Bernoulli", 0, 200, dim=2)
    x /= np.linalg.norm(x, axis=1).max()
    found = gb.confidence.self_normalized(BERNOULLI, x, y, norm_bound=3.0, ridge=4.0)
    m = 1 / np.log(2)
    radius = 2 * (3 + 1 / (2 * m)) + m * np.log(4 / 0.05 * (1 + 201 / 4 / 8))
    center = reference.fit(model, x, y[None], 4.0)[0]
    points = center + np.random.default_rng(0).normal(size=(200, 2)) * 6
    moves = (model.mean(points @ x.T) - model.mean(x @ center)) @ x + 4 * (points - center)
    inverses = np.linalg.inv(reference.hessian(model, x, points, 4.0))
    inside = np.einsum("pi,pij,pj->p", moves, inverses, moves) <= radius**2
    assert found.radius == pytest.approx(radius) and 0.2 < inside.mean() < 0.8
    np.testing.assert_array_equal(found.contains(points), inside)


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [0.01, 0.1, 1.0, 10.0, 100.0])
def test_the_thesis_set_covers_gaussian_rewards(sigma):
    family, rng, misses, tight = gb.families.Gaussian(sigma), np.random.default_rng(0), 0, 0
    with jax.default_matmul_precision("highest"):
        for _ in range(100):
            x = rng.uniform(-0.7, 0.7, (200, 2))
            y = rng.normal(x @ THETA, sigma)
            sets = [gb.confidence.self_normalized(family, x[:n], y[:n], norm_bound=3, ridge=1) for n in (0, 10, 200)]
            misses += not all(one.contains(THETA) for one in sets)
            tight += not sets[-1].contains(THETA + 500)
    assert misses <= 5 and tight == 100
