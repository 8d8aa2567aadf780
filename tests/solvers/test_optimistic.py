import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from helpers import feed, many_keys, problem_of, slow
from reference import MODELS
from scipy import stats

import glbjax as gb
from glbjax.protocol import Observation
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.optimistic import Region, all_indices, best_indices, tolerance
from glbjax.solvers.solve import solve

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
BERNOULLI = gb.families.Bernoulli()
ARMS = np.array([[1.0, 0.0], [0.0, 1.0], [0.6, 0.6]])
ENV = gb.envs.FixedArms(ARMS, [2.0, 1.0], BERNOULLI, norm_bound=4.0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Bernoulli", slow("Poisson"), slow("Gaussian")])
def test_pruning_in_float32_keeps_the_best_arm_and_no_worse_one(name):
    """Random histories from empty to lopsided, against every arm solved in float64, which cvxpy vouches for."""
    model, rng, cases = MODELS[name], np.random.default_rng(0), 600
    arms = rng.normal(size=(cases, 8, 2)) * 0.5
    arms[:, 7] = arms[:, 6] * (1 + 10 ** rng.uniform(-7, -2, (cases, 1)))  # a near tie
    count = np.floor(10 ** rng.uniform(-1, 2.5, (cases, 8)) * (rng.random((cases, 8)) < rng.random((cases, 1))))
    z = reference.scores(arms, rng.normal(size=(cases, 2)))
    total = (model.draw(rng, np.broadcast_to(z, (320, cases, 8))) * (np.arange(320)[:, None, None] < count)).sum(0)
    bound, threshold = 10 ** rng.uniform(-0.3, 1, cases), 10 ** rng.uniform(-0.5, 2, cases)

    def indices(search):
        def one(arms, count, total, bound, threshold):
            rows = Rows(arms.T, count, total)
            center = solve(model.family, rows, None, ridge=0.0, norm_bound=bound, shift=None).theta
            return search(Region(model.family, rows, center, threshold, bound), arms)

        return jax.device_get(jax.jit(jax.vmap(one))(arms, count, total, bound, threshold))

    pruned = indices(best_indices)
    with jax.enable_x64(True):
        exact = indices(all_indices)
    assert pruned.estimate.converged.all() and exact.estimate.converged.all()
    slack = (tolerance(jnp.float32) * bound * np.linalg.norm(arms, axis=2).max(1))[:, None]
    shortfall = exact.upper.max(1, keepdims=True) - exact.upper
    assert (shortfall <= 2.25 * slack)[pruned.contenders].all() and pruned.contenders.any(1).all()
    assert (pruned.lower <= exact.upper + slack).all() and (pruned.upper >= exact.lower - slack).all()
    assert pruned.estimate.steps.mean() < exact.estimate.steps.mean() / 2


def lee_threshold(n, dim, reach, delta):
    return 10 * dim * np.log(np.e + reach * n / (2 * dim)) + 2 * (np.e - 2 + reach) * np.log(1 / delta)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "name", "radius", "fixed"),
    [
        ("OFUGLB", "Poisson", "lipschitz", True),
        ("OFUGLB", "Bernoulli", "curvature", False),
        ("OFULogPlus", "Bernoulli", None, True),
        ("OFUGLBe", "Poisson", "curvature", True),
        slow("OFUGLBe", "Gaussian", "lipschitz", False),
    ],
)
def test_each_choice_has_the_greatest_literal_index(kind, name, radius, fixed):
    """Arms are longer than 1, and delta and scale are not their defaults."""
    model, bound, scale, delta = MODELS[name], 2.0, 0.6, 0.2
    arms = np.random.default_rng(1).uniform(-1.2, 1.2, (300, 5, 2))
    arms = arms[0] if fixed else arms
    longest = np.linalg.norm(arms, axis=-1).max()
    env = (gb.envs.FixedArms if fixed else gb.envs.ArmSequence)(arms, [1.0, -0.5], model.family, bound)
    policy = getattr(gb.policies, kind)(delta=delta, scale=scale, **({"radius": radius} if radius else {}))
    run = gb.trace(env, policy, horizon=300, coverage=True, block_size=2)
    assert not run.failed_fits.any()
    for n in (0, 1, 2, 5, 12, 30, 70, 150, 257, 299):
        x, y = run.features.values[:n].astype(float), run.reward.values[:n].astype(float)
        offered, center = arms if fixed else arms[n], run.estimate.values[n].astype(float)
        if radius:
            threshold = reference.threshold(model, x, y, center, bound, longest, radius, delta)
        else:
            threshold = lee_threshold(n, 2, bound * longest, delta)
        index, least = reference.indices(name, x, y, offered, bound, scale**2 * threshold)
        assert reference.loss(model, x, y, center) == pytest.approx(least, abs=1e-3)
        width = scale * np.sqrt(threshold)
        if kind == "OFUGLBe":
            k = 1 + bound * longest * (name != "Gaussian")
            inverse = np.linalg.inv(reference.hessian(model, x, center, k / (2 * bound**2)))
            width = scale * np.sqrt(2 * k * (1 + threshold))
            index = offered @ center + width * np.sqrt(np.einsum("ki,ij,kj->k", offered, inverse, offered))
        assert run.radius[n] == pytest.approx(width, rel=1e-4)
        assert index[run.choice[n]] >= index.max() - 5e-4


@pytest.mark.slow
def test_the_published_values_of_the_radii():
    problem = problem_of(BERNOULLI, ARMS, 1000, fixed=True, norm_bound=4.0, arm_bound=1.0)
    for policy, expected in [
        (gb.policies.OFUGLB(), 23.781),
        (gb.policies.OFUGLBe(), 247.81),
        (gb.policies.OFULogPlus(), 166.48),
    ]:
        state = feed(
            lambda s, f, p=policy: p.update(problem, s, f, None),
            policy.init(problem, None),
            ARMS,
            np.zeros(1000, int),
            np.ones(1000),
        )
        observation = gb.protocol.Observation(t=1001, arms=problem.arms)
        state, _ = jax.jit(policy.select)(problem, state, observation, jax.random.key(0))
        assert policy.confidence_set(problem, state).radius ** 2 == pytest.approx(expected, rel=3e-5)


@pytest.mark.slow
def test_arms_that_tie_at_the_norm_bound_are_played_equally():
    angles = np.array([0.1, 1.0, 2.5, 4.0, 4.0, 5.0])
    arms = np.c_[np.cos(angles), np.sin(angles)] * np.array([1, 1, 1, 1, 1, 0.99])[:, None]
    problem, policy = problem_of(BERNOULLI, arms, 10, fixed=True, norm_bound=2.0, arm_bound=1.0), gb.policies.OFUGLB()

    @jax.jit
    def choices(keys):
        state = feed(lambda s, f: policy.update(problem, s, f, None), policy.init(problem, None), arms, [0, 1], [1, 0])
        observation = Observation(t=3, arms=problem.arms)
        return jax.vmap(lambda key: policy.select(problem, state, observation, key)[1].arm.index)(keys)

    counts = np.bincount(choices(many_keys(4000)), minlength=6)
    assert counts[5] == 0 and stats.chisquare(counts[:5]).pvalue > 1e-3


def covering(env, policies):
    """These shapes are those of the example in docs/how-to/metrics.md."""
    return gb.simulate(env, policies, horizon=300, seeds=256, coverage=True)


@pytest.mark.optimised
@pytest.mark.slow
def test_coverage_catches_a_shrunken_radius():
    policies = {"paper": gb.policies.OFUGLB(), "shrunken": gb.policies.OFUGLB(scale=0.3), "none": gb.policies.Uniform()}
    runs = covering(ENV, policies)
    paper, shrunken, none = gb.summary(runs).escaped
    assert paper <= 0.05 and shrunken > 0.3 and np.isnan(none)
    assert runs.radius.sel(policy="none").isnull().all()
    ax = gb.plot.radius(runs)
    expected = np.sqrt(np.log(20) + 2 * np.log(np.e * np.maximum(1, 4 * 3 * (runs.t - 1))))
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], [expected, 0.3 * expected], rtol=1e-5)

    # The first escape is in the round that the data say.
    for index in runs.escaped.sel(policy="shrunken").values.ravel().argsort()[[0, -1]]:
        run = gb.trace(ENV, policies["shrunken"], horizon=300, index=index, coverage=True)
        x, y = run.features.values, run.reward.values
        losses = [
            reference.loss(MODELS["Bernoulli"], x[:n], y[:n], np.array([ENV.theta, run.estimate[n]]))
            for n in range(300)
        ]
        outside = np.subtract(*np.transpose(losses)) > run.radius**2
        np.testing.assert_array_equal(run.escaped, np.logical_or.accumulate(outside.values))
        assert run.escaped[-1] == runs.escaped.sel(policy="shrunken", seed=index)


@pytest.mark.slow
def test_theta_on_and_past_the_norm_bound():
    on = gb.envs.FixedArms(ARMS, [2.3, 1.1], BERNOULLI)
    with pytest.warns(UserWarning, match="below the norm"):
        past = gb.envs.FixedArms(ARMS, [2.3, 1.1], BERNOULLI, norm_bound=2.5)
    shares = gb.summary(covering({"on": on, "past": past}, gb.policies.OFUGLB())).escaped
    assert shares.iloc[0] <= 0.05 and shares.iloc[1] == 1


def test_a_solve_on_broken_data_ends_and_says_so():
    rows = Rows(jnp.array(ARMS.T), jnp.ones(3), jnp.array([1.0, np.nan, 0.0]))
    assert not best_indices(Region(BERNOULLI, rows, jnp.zeros(2), 5.0, 4.0), jnp.array(ARMS)).estimate.converged


@pytest.mark.parametrize(
    ("env", "policy", "message"),
    [
        (gb.envs.UnitBall(dim=2, theta_norm=1, family=BERNOULLI), gb.policies.OFUGLB(), "not a convex problem"),
        (gb.envs.UnitBall(dim=2, theta_norm=1, family=BERNOULLI), gb.policies.OFUGLBe(), "not a convex problem"),
        (gb.envs.FixedArms(ARMS, [1, 1], gb.families.Poisson()), gb.policies.OFULogPlus(), "not for Poisson"),
        (gb.envs.FixedArms(ARMS, [1, 1], gb.families.Poisson(), 99), gb.policies.OFUGLB(), "at most 50, and it is 99"),
        (gb.envs.FixedArms(ARMS, [0, 0], BERNOULLI), gb.policies.OFUGLB(), "positive norm_bound"),
    ],
)
@pytest.mark.usefixtures("no_compiling")
def test_refusals(env, policy, message):
    with pytest.raises(ValueError, match=message):
        gb.simulate(env, policy, horizon=10, seeds=1)


@pytest.mark.parametrize("keywords", [{"delta": 0}, {"delta": 1}, {"scale": 0}, {"radius": "small"}])
def test_bad_keywords(keywords):
    with pytest.raises(ValueError, match=next(iter(keywords))):
        gb.policies.OFUGLB(**keywords)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.filterwarnings("ignore::glbjax.FailedFitWarning")
def test_a_ridge_lost_to_rounding_and_a_curvature_that_underflows():
    collinear = gb.envs.FixedArms(np.outer([0.7, -0.7, 0.6], [1, 1]), [0.6, 0.8], gb.families.Gaussian(1e-3), 10)
    runs = covering(collinear, gb.policies.OFUGLBe())
    assert not runs.failed_fits.any() and runs.escaped.mean() <= 0.05 and (runs.best_arm_share == 1).all()
    # At this norm bound a rare seed has a search that gives up, and which one follows the CPU's rounding.
    failed = covering(gb.envs.FixedArms(ARMS, [2.0, 1.0], BERNOULLI, 300), gb.policies.OFUGLB()).failed_fits
    assert (failed > 0).mean() < 0.01 and failed.sum() < 1e-3 * 256 * 300
