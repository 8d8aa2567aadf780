"""Rewards that come late, a theta* that moves, truth that is not the model, and contexts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Leaning, final
from scipy import stats
from scipy.special import expit
from sklearn.datasets import load_digits

import glbjax as gb
from glbjax.envs import Classification, Delayed, Drifting, GivenMeans
from glbjax.experiments.study import reader
from glbjax.protocol import Decision, Policy

BERNOULLI, POISSON = gb.families.Bernoulli(), gb.families.Poisson()
ARMS = np.array([[1.0, 1.0, 0.0], [1.0, 0.0, 1.0], [1.0, -0.6, -0.6]])
ENV = gb.envs.FixedArms(ARMS, [-0.5, 1.6, -1.2], BERNOULLI)
SIZE = {"horizon": 60, "seeds": 64, "block_size": 64}


class Clerk(Policy):
    """Plays the arms in turn, and keeps account of what it has been told."""

    def init(self, problem, key):
        return jnp.zeros(3)

    def select(self, problem, state, observation, key):
        return state, Decision(arm=observation.arms.take(observation.t % 3), memo=observation.t * 10)

    def update(self, problem, state, feedback, key):
        own = (feedback.t == state[0] + 1) & (feedback.memo == feedback.t * 10) & (feedback.arm.index == feedback.t % 3)
        return state + jnp.stack([1.0, feedback.reward, 1.0 - own])

    def diagnostics(self, state):
        return {"told": state[0], "sum": state[1], "mismatched": state[2]}


def test_no_delay_is_the_plain_run():
    runs = gb.simulate({"plain": ENV, "delayed": Delayed(ENV, delay=0, batch=1)}, gb.policies.GLMTSL(), **SIZE)
    for name in ("regret", "refits", "best_arm_share"):
        np.testing.assert_array_equal(*runs[name].values)
    assert final(runs).std() > 0


def test_a_delay_past_the_horizon_never_learns():
    """With no data, GLMTSL draws from its prior, so its choices cannot depend on theta*."""
    envs = ENV, gb.envs.FixedArms(ARMS, [2.0, -3.0, 1.0], BERNOULLI)
    a, b = (gb.trace(Delayed(env, delay=61), gb.policies.GLMTSL(), horizon=60, block_size=1) for env in envs)
    assert (a.choice == b.choice).all() and not a.estimate.any() and (a.reward != b.reward).any()


@pytest.mark.parametrize(("delay", "batch"), [(3, 1), (0, 5), (7, 4), (28, 1), (29, 1), (2, 29)])
def test_rewards_arrive_in_order_and_when_due(delay, batch):
    run = gb.trace(Delayed(ENV, delay=delay, batch=batch), Clerk(), horizon=30, block_size=1)
    told, expected = 0, []
    for t in range(1, 31):
        expected.append(told)
        told = max(t - delay, 0) if t % batch == 0 else told
    assert run.told.values.tolist() == expected and not run.mismatched.any()
    np.testing.assert_array_equal(run["sum"], np.r_[0, run.reward.cumsum()][expected])


def test_a_delay_stops_jumps():
    runs = gb.simulate(Delayed(ENV, delay=2), Repeating(), **SIZE)
    assert '"jumped": [[false]]' in runs.attrs["configuration"]


class Repeating(Leaning):
    def repeats(self, problem, state, decision):
        return 5


def test_jumps_of_theta_and_regret_against_each_rounds_best_arm():
    run = gb.trace(Drifting(ENV, jump_every=20), Clerk(), horizon=100, block_size=1)
    theta = run.theta.values
    assert np.flatnonzero(abs(np.diff(theta, axis=0)).max(axis=1) > 1e-6).tolist() == [19, 39, 59, 79]
    np.testing.assert_allclose(theta[0], ENV.theta, rtol=1e-6)
    np.testing.assert_allclose(np.c_[theta[:, 0], np.linalg.norm(theta[:, 1:], axis=1)], [[-0.5, 2]] * 100, rtol=1e-5)
    means = expit(theta @ ARMS.T)
    np.testing.assert_allclose(run.regret, (means.max(axis=1) - means[range(100), run.choice]).cumsum(), atol=1e-4)
    assert len(set(means.argmax(axis=1))) > 1


def test_given_means_keep_their_level_and_spread_as_they_move():
    price = np.random.default_rng(0).uniform(1, 9, 12)
    arms = np.c_[np.full(12, 2.0), price, np.round(1.19 * price, 2), np.arange(12) % 2]
    z = arms @ [-2, 5, -4.1, 0.3]
    env = Drifting(GivenMeans(arms=arms, means=expit(z), family=BERNOULLI), jump_every=1)
    moved = gb.trace(env, Clerk(), horizon=20, block_size=1, precision="float64").theta.values @ arms.T
    np.testing.assert_allclose(np.c_[moved.mean(axis=1), moved.std(axis=1)], [[z.mean(), z.std()]] * 20, rtol=1e-5)
    assert np.allclose(moved[0], z) and len(set(moved.argmax(axis=1))) > 3


def test_drift_has_the_stated_memory():
    env = Drifting(gb.envs.RandomArms(dim=40, n_arms=3, theta_norm=1.0, family=BERNOULLI), drift_rounds=10)
    theta = gb.trace(env, Clerk(), horizon=3000, block_size=1).theta.values
    assert (theta[10:] * theta[:-10]).sum(axis=1).mean() == pytest.approx(np.exp(-1), abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keywords", "factor"),
    [
        ({}, 1),
        ({"overdispersion": 4.0}, 4),
        ({"rewards": lambda key, mean: 2 * jax.random.poisson(key, mean / 2)}, 2),
    ],
)
def test_given_means_and_their_rewards(keywords, factor):
    means = np.array([3.0, 0.5, 7.0])
    run = gb.trace(
        GivenMeans(arms=ARMS[:, :1], means=means, family=POISSON, **keywords), Clerk(), horizon=9000, block_size=1
    )
    rewards = run.reward.groupby(run.choice)
    np.testing.assert_allclose(rewards.mean(), means, atol=4 * np.sqrt(7 * factor / 3000))
    np.testing.assert_allclose(rewards.var(), factor * means, rtol=0.25)
    assert run.regret[-1] == 3000 * (4 + 6.5)


@pytest.mark.parametrize(
    ("family", "law"),
    [
        (BERNOULLI, stats.beta(0.2 * 30, 0.8 * 30)),
        (POISSON, stats.gamma(0.2 * 30, scale=1 / 30)),
        (gb.families.Gaussian(2.0), stats.norm(0.2, 2 / np.sqrt(30))),
    ],
)
def test_each_seed_draws_its_means_from_the_evidence(family, law):
    env = GivenMeans(arms=np.ones((5000, 1)), means=np.full(5000, 0.2), evidence=np.full(5000, 30), family=family)
    means = jax.jit(lambda key: env.instance(key).means)(jax.random.key(0))
    assert stats.kstest(means, law.cdf).pvalue > 1e-3


def test_digits_as_a_contextual_bandit():
    images, labels = load_digits(return_X_y=True)
    env = Classification(features=images.reshape(-1, 2, 4, 2, 4).mean(axis=(2, 4)).reshape(-1, 4), labels=labels % 3)
    run = gb.trace(env, gb.policies.Uniform(), horizon=600, block_size=1)
    np.testing.assert_array_equal(run.regret, (1 - run.reward).cumsum())
    contexts = run.arms.values[:, 0, 1:5]
    rows = abs(contexts[:, None] - env.features).sum(axis=2).argmin(axis=1)
    assert ((labels[rows] % 3 == run.choice) == run.reward).mean() > 0.99 and len(set(rows)) > 400


def test_a_study_file_wraps_any_environment(tmp_path):
    (tmp_path / "study.toml").write_text(
        'horizon = 9\nseeds = 2\npolicies.p.kind = "Uniform"\n[environments.e]\nkind = "UnitBall"\n'
        'family = "Gaussian"\ndim = 2\ntheta_norm = 1\njump_every = 4\ndelay = { sweep = [1, 2] }\n'
    )
    envs = reader.read(tmp_path / "study.toml")["env"]
    assert [(env.delay, env.env.jump_every) for env in envs.values()] == [(1, 4), (2, 4)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Delayed(ENV, delay=-1), "delay must be"),
        (lambda: Delayed(Delayed(ENV, delay=1), batch=2), "delayed already"),
        (lambda: Drifting(ENV), "give drift_rounds, jump_every or both"),
        (lambda: GivenMeans(arms=ARMS, means=[0.1, 1.2, 0], family=BERNOULLI), "arm 1 .* has the mean 1.2"),
        (lambda: GivenMeans(arms=ARMS, means=[0.1] * 3, family=BERNOULLI, overdispersion=2), "for Poisson"),
        (lambda: Classification(features=ARMS, labels=["a", "", "b"]), "blank at row 1"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()
