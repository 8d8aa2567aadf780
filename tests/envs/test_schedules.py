"""Growing batches and random delays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import final, job_of, slow

import glbjax as gb
from glbjax.envs import Delayed
from glbjax.envs.feedback import growing_ends
from glbjax.protocol import Decision, Policy, Wrapper

P = gb.policies
BERNOULLI = gb.families.Bernoulli()
FIXED = gb.envs.FixedArms([[0.9, 0.1], [-0.2, 0.8], [0.55, 0.6], [-0.5, 0.35]], [1.2, -0.8], BERNOULLI)
CHANGING = gb.envs.ChangingArms(dim=2, n_arms=5, theta_norm=2.0, family=BERNOULLI)
T = 40


def up_to_nine(key):
    return 10 * jax.random.uniform(key)


class Register(Policy):
    """Notes how often each round's reward has come, in which round, and as which in the order."""

    def init(self, problem, key):
        return {name: jnp.zeros(problem.horizon) for name in ("times", "came", "order", "told")} | {"now": 1.0}

    def select(self, problem, state, observation, key):
        return state | {"now": observation.t + 1.0}, Decision(arm=observation.arms.random(key), memo=observation.t)

    def update(self, problem, state, feedback, key):
        own = jnp.arange(1, problem.horizon + 1) == feedback.memo
        new = {"times": 1, "came": state["now"], "order": state["times"].sum(), "told": feedback.reward}
        return state | {name: state[name] + own * value for name, value in new.items()}

    def diagnostics(self, state):
        return {name: values for name, values in state.items() if name != "now"}


def register(env, **keywords):
    """Each round's delivery, with infinity for one that never came."""
    run = gb.trace(env, Register(), horizon=T, **{"block_size": 4, "index": 1} | keywords)
    last = run.isel(t=-1)
    has_come = last.times.values == 1
    assert (last.times <= 1).all() and (last.told.values == has_come * run.reward.values).all()
    by_arrival = np.lexsort((np.arange(T), last.came.values))
    assert last.order.values[by_arrival[has_come[by_arrival]]].tolist() == list(range(has_come.sum()))
    return np.where(has_come, last.came, np.inf)


def after_next_end(known, ends):
    """The round before whose choice a reward is handed over, if it is known after these rounds."""
    ends = np.append([end for end in ends if end < T], np.inf)
    return ends[np.searchsorted(ends, np.minimum(known, T))] + 1


def test_the_schedules_have_the_published_ends():
    assert growing_ends("minimax", 10_000, 4) == (135, 1584, 5411, 10_000)
    assert growing_ends("geometric", 10_000, 4) == (10, 100, 1000, 10_000)
    assert growing_ends("geometric", 10**8, 8)[-2] == 10**7
    assert growing_ends("geometric", 4, 9) == (1, 2, 3, 4) and growing_ends("minimax", 50, 1) == (50,)
    assert growing_ends("doubling", 10_000, None) == (*(2**power for power in range(14)), 10_000)


@pytest.mark.parametrize(
    ("keywords", "ends"),
    [
        ({"batch": [3, 4, 20, 33, 99], "delay": 2}, [3, 4, 20, 33]),
        slow({"batch": "doubling"}, [1, 2, 4, 8, 16, 32]),
        slow({"batch": "minimax", "n_batches": 3}, [8, 23]),
        slow({"batch": [1]}, [1]),
    ],
)
def test_each_reward_comes_once_at_the_end_of_its_batch(keywords, ends):
    came = register(Delayed(FIXED, **keywords))
    np.testing.assert_array_equal(came, after_next_end(np.arange(1, T + 1) + keywords.get("delay", 0), ends))
    looks = gb.simulate(Delayed(FIXED, **keywords), Register(), horizon=T, seeds=4, block_size=4).looks
    assert (looks == len(set(came[came < np.inf]))).all()


def test_rewards_with_random_delays_overtake_each_other_and_none_is_lost():
    came = register(Delayed(FIXED, delay=up_to_nine, max_delay=7))
    delays = (came - np.arange(2, T + 2))[: T - 8]
    assert set(delays) <= set(range(8)) and (delays == 7).sum() > 4 and (np.diff(came[: T - 8]) < 0).any()
    assert not np.array_equal(came, register(Delayed(FIXED, delay=up_to_nine, max_delay=7), index=2))


@pytest.mark.slow
@pytest.mark.parametrize("keywords", [{}, {"engine": "python"}, {"engine": "kernel"}, {"precision": "float32"}])
def test_random_delays_are_the_same_in_batches_and_on_every_engine(keywords):
    known = register(Delayed(FIXED, delay=up_to_nine, max_delay=9), block_size=1) - 1
    came = register(Delayed(FIXED, delay=up_to_nine, max_delay=9, batch="doubling"), **keywords)
    np.testing.assert_array_equal(came, after_next_end(known, [1, 2, 4, 8, 16, 32]))


class Rotates(P.GLMTSL):
    """Its update swaps two histories, and now and then begins one afresh."""

    afresh: bool = gb.protocol.fields.flag("afresh", False)

    def init(self, problem, key):
        return super().init(problem, key), problem.history()

    def select(self, problem, state, observation, key):
        own, decision = super().select(problem, state[0], observation, key)
        return (own, state[1]), decision

    def update(self, problem, state, feedback, key):
        own, other = state
        if self.afresh:
            other = jax.tree.map(lambda new, old: jnp.where(feedback.t % 9 == 0, new, old), problem.history(), other)
        return own._replace(history=other.add(feedback)), own.history


@pytest.mark.slow
@pytest.mark.parametrize("policy", [P.SGLMPHE(), P.Forgetting(discount=0.9), Rotates(), Rotates(afresh=True)])
def test_a_seed_that_waits_for_its_block_is_not_changed(policy):
    env = Delayed(CHANGING, delay=up_to_nine, max_delay=9)
    alone, among_others = (gb.trace(env, policy, horizon=T, index=2, block_size=size) for size in (1, 4))
    np.testing.assert_allclose(alone.estimate, among_others.estimate, atol=1e-9)
    assert alone.estimate.any() and not among_others.failed_fits.any()


class Altered(Wrapper):
    """The reward of one round is turned over."""

    at: float

    def pull(self, problem, state, observation, arm, key):
        reward = self.base.pull(problem, state, observation, arm, key)
        return jnp.where(observation.t == self.at, 1 - reward, reward)


@pytest.mark.slow
@pytest.mark.parametrize("keywords", [{"batch": "doubling", "delay": 1}, {"delay": up_to_nine, "max_delay": 9}])
def test_a_reward_changes_nothing_before_it_arrives(keywords):
    def run(at):
        env = Delayed(Altered(CHANGING.instance(jax.random.key(0)), at), **keywords)
        return gb.trace(env, P.GLMTSL(), horizon=T, block_size=4, index=1)

    came, plain = register(Delayed(FIXED, **keywords)), run(0)
    for at in range(1, 30, 3):
        changed, arrival = run(at), int(came[at - 1])
        assert changed.choice[: arrival - 1].equals(plain.choice[: arrival - 1])
        assert (changed.estimate != plain.estimate).any("feature").argmax("t") == arrival - 1


@pytest.mark.slow
@pytest.mark.parametrize(("env", "kind"), [(CHANGING, "SGLMPHE"), (FIXED, "OFUGLBe")])
def test_a_list_of_equal_ends_is_a_whole_number_and_each_batch_has_one_fit(env, kind):
    listed, whole = (
        gb.trace(Delayed(env, batch=batch), getattr(P, kind)(), horizon=T, block_size=1, metrics={"new": is_refit})
        for batch in (range(8, T + 1, 8), 8)
    )
    assert listed.choice.equals(whole.choice)
    refits = listed.t[listed.new == 1].values.tolist()
    assert refits == (list(range(7, T + 1)) if kind == "SGLMPHE" else [1, 9, 17, 25, 33])


def is_refit(step):
    return step.refitted


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["GLMTSL", "EVILL", "OFUGLBe"])
def test_keeping_a_fit_changes_no_choice(kind, monkeypatch):
    def regret():
        env = Delayed(CHANGING, batch="minimax", n_batches=3)
        return final(gb.simulate(env, getattr(P, kind)(), horizon=100, seeds=16, tolerance=1e-6))

    kept = regret()
    monkeypatch.setattr("glbjax.protocol.history.RowBuffer.mark", None)
    np.testing.assert_allclose(regret(), kept)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize(("batch", "n_batches", "mean", "error"), [("minimax", 4, 113, 4), ("doubling", None, 62, 2)])
def test_batched_thompson_sampling_has_the_regret_of_a_separate_version(batch, n_batches, mean, error):
    """benchmarks/batches.py compares all the figures."""
    arms = gb.envs.ChangingArms(dim=5, n_arms=20, theta_norm=3.0, sampler="sphere", family=BERNOULLI)
    runs = gb.simulate(Delayed(arms, batch=batch, n_batches=n_batches), P.GLMTSL(), horizon=10_000, seeds=64)
    assert abs(final(runs).mean() - mean) < max(0.15 * mean, 3 * error)
    assert (runs.looks == (n_batches or 15) - 1).all() and (runs.refits == (n_batches or 15)).all()


def test_long_batches_narrow_the_block():
    def width(horizon):
        return job_of(Delayed(FIXED, batch="doubling"), P.Uniform(), horizon, seeds=1000).block_size

    assert width(10**3) == 256 and width(10**6) == 32


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"batch": [10, 10, 10]}, "must rise"),
        ({"batch": [0, 5]}, "whole rounds"),
        ({"batch": "doubeling"}, "doubling"),
        ({"batch": "minimax"}, "n_batches"),
        ({"batch": 5, "n_batches": 4}, "n_batches"),
        ({"delay": up_to_nine}, "max_delay"),
        ({"delay": 3, "max_delay": 5}, "max_delay"),
        ({"delay": jax.random.normal, "max_delay": 5}, "from 0 up"),
        ({"delay": lambda key: jnp.ones(2), "max_delay": 5}, "one number"),
    ],
)
def test_a_schedule_that_makes_no_sense_is_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        Delayed(FIXED, **keywords)
