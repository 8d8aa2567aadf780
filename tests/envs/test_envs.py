import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import final, many_keys
from reference import MODELS
from scipy import stats

import glbjax as gb
from glbjax.protocol import Ball, FiniteArms

BERNOULLI, POISSON = gb.families.Bernoulli(), gb.families.Poisson()
DRAWN = {"dim": 2, "n_arms": 4, "theta_norm": 1.0, "family": BERNOULLI}


def first_rounds(env, n):
    def draw(key):
        instance = env.instance(key)
        return instance.arms(None, 1, jax.random.fold_in(key, 9)).rows, instance.theta(None, 1), instance.problem(10)

    return jax.device_get(jax.jit(jax.vmap(draw))(many_keys(n)))


def test_drawn_arms_and_theta_are_uniform():
    arms, theta, _ = first_rounds(gb.envs.RandomArms(dim=3, n_arms=2, theta_norm=2.0, family=BERNOULLI), 5000)
    assert stats.kstest(np.linalg.norm(arms, axis=2).ravel() ** 3, "uniform").pvalue > 1e-3
    np.testing.assert_allclose(np.linalg.norm(theta, axis=1), 2, rtol=1e-5)
    # Any coordinate of a uniform point on the sphere in three dimensions is uniform.
    cosines = (arms[:, 0] * theta).sum(1) / np.linalg.norm(arms[:, 0], axis=1) / 2
    for values in (theta[:, 0] / 2, cosines):
        assert stats.kstest(values, "uniform", (-1, 2)).pvalue > 1e-3


def test_intercept_and_sphere():
    env = gb.envs.ChangingArms(dim=2, n_arms=4, theta=[3.0, 0.0], intercept=-4.0, sampler="sphere", family=BERNOULLI)
    arms, theta, problem = first_rounds(env, 3)
    assert (arms[..., 0] == 1).all() and theta[0].tolist() == [-4, 3, 0]
    np.testing.assert_allclose(np.linalg.norm(arms[..., 1:], axis=2), 1, rtol=1e-6)
    assert (problem.dim, problem.norm_bound[0], problem.arm_bound[0]) == pytest.approx((3, 5, np.sqrt(2)))


def test_own_sampler():
    env = gb.envs.RandomArms(**DRAWN, sampler=lambda key, k, d: jax.random.rademacher(key, (k, d)), arm_bound=1.5)
    assert set(first_rounds(env, 20)[0].ravel()) == {-1, 1}


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("Poisson", lambda family: gb.envs.ChangingArms(dim=3, n_arms=5, theta_norm=2.0, family=family)),
        ("Gaussian", lambda family: gb.envs.UnitBall(dim=3, theta_norm=2.0, family=family)),
        ("Bernoulli", lambda family: gb.envs.ArmSequence(np.sin(np.arange(6e4)).reshape(-1, 5, 3), [1, 2, 0], family)),
    ],
)
def test_regret_and_rewards_follow_from_the_trace(name, make):
    model = MODELS[name]
    env = make(model.family)
    run = gb.trace(env, gb.policies.Uniform(), horizon=4000, index=1, block_size=2)
    z = (run.features @ run.theta).values.astype(float)
    if "arms" in run:
        np.testing.assert_allclose(run.arms.isel(arm=run.choice), run.features, atol=1e-6)
        best = (run.arms @ run.theta).max("arm").values
    else:
        best = 2.0
        assert (run.choice == -1).all()
    if isinstance(env, gb.envs.ArmSequence):
        np.testing.assert_allclose(run.arms, env.arms[:4000], atol=1e-6)
    np.testing.assert_allclose(run.regret, np.cumsum(model.mean(best) - model.mean(z)), rtol=1e-5, atol=1e-5)
    white = (run.reward.values - model.mean(z)) / np.sqrt(model.g * model.slope(z))
    assert abs(white.mean()) < 0.06 and white.var() == pytest.approx(1, abs=0.12)
    runs = gb.simulate(env, gb.policies.Uniform(), horizon=4000, seeds=2, block_size=2)
    assert final(runs)[1] == run.regret[-1]
    assert np.isnan(runs.best_arm_share).all() == ("arms" not in run)


def test_ties_are_broken_evenly_and_nan_never_wins():
    arms = FiniteArms(np.eye(5))
    choose = jax.jit(jax.vmap(arms.argmax, (None, 0)))
    for scores, winners, valid in [
        ([1, 0, np.nextafter(np.float32(1), 2), 0.999, 1], [0, 2, 4], True),
        ([np.nan, 2, 1, 2, np.nan], [1, 3], False),
        ([np.inf, 0, np.inf, -np.inf, 1e38], [0, 2], True),
        ([np.nan] * 5, [0, 1, 2, 3, 4], False),
    ]:
        arm = choose(jnp.array(scores, float), many_keys(3000))
        values, counts = np.unique(arm.index, return_counts=True)
        assert values.tolist() == winners and stats.chisquare(counts).pvalue > 1e-3 and (arm.valid == valid).all()


def test_the_best_arm_of_the_ball():
    best = jax.jit(jax.vmap(Ball(2).best))
    arm = best(jnp.array([[3e-30, -4e-30], [0, 0], [0, 0], [np.nan, 1]]), many_keys(4))
    np.testing.assert_allclose(arm.features[0], [0.6, -0.8], rtol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(arm.features, axis=1), 1, rtol=1e-6)
    assert (arm.features[1] != arm.features[2]).all() and arm.valid.tolist() == [True, True, True, False]


def test_a_small_norm_bound_warns():
    with pytest.warns(UserWarning, match="below the norm of theta"):
        gb.envs.UnitBall(dim=2, theta_norm=3.0, norm_bound=1.0, family=BERNOULLI)


def test_later_edits_to_an_array_change_nothing():
    arms = np.eye(2)
    env = gb.envs.FixedArms(arms, [1, 2], BERNOULLI)
    arms[0, 0] = np.nan
    assert env.arms[0, 0] == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gb.envs.FixedArms(np.ones((3, 2)), [1, 2, 3], BERNOULLI), "2 features, but theta has 3"),
        (lambda: gb.envs.FixedArms([1, 2], [1, 2], BERNOULLI), "arms must have 2 dimension"),
        (lambda: gb.envs.FixedArms([[1, 2], [3]], [1, 2], BERNOULLI), "rectangular"),
        (lambda: gb.envs.FixedArms(np.ones((0, 2)), [1, 2], BERNOULLI), "arms is empty"),
        (lambda: gb.envs.FixedArms([[1, 2], [np.nan, 0]], [1, 2], BERNOULLI), "nan at arm 1, feature 0"),
        (lambda: gb.envs.FixedArms(np.eye(2), [1, 2], gb.families.Bernoulli), r"such as gb.families.Bernoulli\(\)"),
        (lambda: gb.envs.FixedArms(np.eye(3), [1, 90, 2], POISSON), "arm 1 .* has x·theta = 90"),
        (lambda: gb.envs.ArmSequence([np.eye(2), 45 * np.eye(2)], [1, 2], POISSON), "round 1, arm 1 .* 90"),
        (lambda: gb.envs.UnitBall(dim=2, theta_norm=90, family=POISSON), "x·theta = 90"),
        (lambda: gb.envs.RandomArms(**DRAWN | {"family": POISSON, "intercept": 89}), "x·theta = 90"),
        (lambda: gb.envs.UnitBall(dim=2, family=BERNOULLI), "exactly one of theta and theta_norm"),
        (lambda: gb.envs.UnitBall(dim=2, theta=[1], family=BERNOULLI), "theta has 1 entries, but dim is 2"),
        (lambda: gb.envs.RandomArms(**DRAWN | {"n_arms": 0}), "n_arms must be between 1"),
        (lambda: gb.envs.RandomArms(**DRAWN, sampler="spere"), "Did you mean 'sphere'"),
        (lambda: gb.envs.RandomArms(**DRAWN, sampler=lambda key, k, d: jnp.ones((k, d))), "needs arm_bound"),
        (
            lambda: gb.envs.RandomArms(**DRAWN, sampler=lambda key, k, d: jnp.ones((k, d)), arm_bound=1),
            "above arm_bound",
        ),
        (lambda: gb.envs.RandomArms(**DRAWN, sampler=lambda key, k, d: jnp.ones(d), arm_bound=2), "must return shape"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_best_refuses_a_theta_that_would_broadcast_and_lets_gradients_pass():
    arms, key = FiniteArms(np.eye(3)), jax.random.key(0)
    with pytest.raises(ValueError, match="theta of 3 entries"):
        arms.best(np.ones(1), key)
    slope = jax.grad(lambda theta: arms.best(theta, key).features @ theta)(np.array([0.0, 2.0, 1.0]))
    np.testing.assert_array_equal(slope, [0, 1, 0])


def test_no_wrapper_plays_past_the_end_of_a_sequence():
    class Around(gb.protocol.Environment):
        env: gb.protocol.Environment

        def instance(self, key):
            return self.env.instance(key)

    class Declared(Around):
        lets_theta_move = True

    sequence = gb.envs.ArmSequence(np.tile(np.eye(2), (3, 1, 1)), [1, 0], gb.families.Bernoulli())
    with pytest.raises(ValueError, match="only 3 rounds"):
        gb.simulate(Declared(sequence), gb.policies.Uniform(), horizon=5, seeds=2)
    with pytest.warns(gb.FailedFitWarning, match="round 4"):
        gb.simulate(Around(sequence), gb.policies.Uniform(), horizon=5, seeds=2)
