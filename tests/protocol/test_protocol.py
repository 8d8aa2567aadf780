"""Copies of built-in classes that use only public names, and what else a user's class can declare."""

import dataclasses
import json
import math
import warnings
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Leaning, compilations, final, job_of, slow
from scipy import stats

import glbjax as gb
from glbjax import protocol
from glbjax.protocol import Decision, Estimate, Policy, when

BERNOULLI = gb.families.Bernoulli()
ARMS = np.array([[0.9, 0.1], [-0.2, 0.8], [0.55, 0.6], [-0.5, 0.35], [0.1, -0.7]])
FIXED = gb.envs.FixedArms(ARMS, [-1.0, 0.6], BERNOULLI, norm_bound=2.0)
CHANGING = gb.envs.ChangingArms(dim=2, n_arms=5, theta_norm=1.5, norm_bound=2.0, family=BERNOULLI)


class MyTSL(Policy):
    scale: float = 1.0
    ridge: float = 1.0

    def init(self, problem, key):
        return problem.history(), Estimate.zeros(problem.dim)

    def select(self, problem, state, observation, key):
        history, fit = state
        noise_key, tie_key = jax.random.split(key)
        fit = history.fit(problem, fit, ridge=self.ridge)
        noise = protocol.draw_normal(noise_key, history.hessian(problem, fit.theta, ridge=self.ridge))
        return (history, fit), Decision(arm=observation.arms.best(fit.theta + self.scale * noise, tie_key))

    def update(self, problem, state, feedback, key):
        return state[0].add(feedback), state[1]


class MyOFUGLB(Policy):
    scale: float = 1.0
    delta: float = 0.05
    uneven_work = True

    def init(self, problem, key):
        return problem.history(), Estimate.zeros(problem.dim)

    def confidence_set(self, problem, state):
        history, center = state
        pulls = history.sum(problem, lambda x, count, total: count)
        lipschitz = pulls * problem.arm_bound * (1 + problem.norm_bound * problem.arm_bound / 2)
        growth = jnp.log(jnp.maximum(1, 2 * problem.norm_bound * lipschitz / problem.dim))
        threshold = problem.dim * (1 + growth) - jnp.log(self.delta)
        return history.sublevel_set(problem, center, self.scale**2 * threshold)

    def select(self, problem, state, observation, key):
        history, center = state
        state = history, history.fit(problem, center, norm_bound=problem.norm_bound)
        return state, Decision(arm=self.confidence_set(problem, state).best(observation.arms, key))

    def update(self, problem, state, feedback, key):
        return state[0].add(feedback), state[1]


class Switching(NamedTuple):
    history: protocol.History
    warmup: protocol.Warmup
    plain: Estimate
    perturbed: Estimate
    arm: protocol.Arm
    limit: jax.Array
    """The determinant past which it switches."""


class MyPHERS(Policy):
    scale: float = 1.0
    ridge: float = 1.0
    growth: float = 0.5

    def init(self, problem, key):
        blank = Estimate.zeros(problem.dim)
        warmup = protocol.Warmup.start(problem, 3 * problem.dim, key)
        return Switching(problem.history(), warmup, blank, blank, problem.arms.take(0), jnp.zeros(()))

    def hessian(self, problem, state):
        return state.history.hessian(problem, state.plain.theta, ridge=self.ridge)

    def select(self, problem, state, observation, key):
        noise_key, tie_key = jax.random.split(key)

        def warm_up():
            warmup, arm = state.warmup.select(observation.arms, key)
            return state._replace(warmup=warmup, arm=arm)

        def switch():
            plain = state.history.fit(problem, state.plain, ridge=self.ridge)
            shift = self.scale * state.history.fitted_noise(problem, plain.theta, noise_key)
            perturbed = state.history.fit(problem, plain, ridge=self.ridge, shift=shift)
            new = state._replace(plain=plain, perturbed=perturbed, arm=observation.arms.best(perturbed.theta, tie_key))
            return new._replace(limit=(1 + self.growth) * jnp.linalg.det(self.hessian(problem, new)))

        warming = observation.t <= state.warmup.rounds
        grown = jnp.linalg.det(self.hessian(problem, state)) > state.limit
        state = when(warming, warm_up, when(grown & ~warming, switch, state))
        return state, Decision(arm=state.arm)

    def update(self, problem, state, feedback, key):
        return state._replace(history=state.history.add(feedback))

    def repeats(self, problem, state, decision):
        hessian, x = self.hessian(problem, state), decision.arm.features
        each = problem.family.curvature(x @ state.plain.theta) * protocol.widths(hessian, x) ** 2
        return jnp.maximum(jnp.floor((state.limit / jnp.linalg.det(hessian) - 1) / each) + 1, 1)


class Late(protocol.Wrapper):
    delay: int = eqx.field(static=True)
    batch: int = eqx.field(static=True)

    def problem(self, horizon):
        return dataclasses.replace(self.base.problem(horizon), delay=self.delay, batch=self.batch)


class MyDelayed(protocol.Environment):
    env: protocol.Environment

    def instance(self, key):
        return Late(self.env.instance(key), delay=4, batch=3)


class HandsOn(protocol.Environment):
    env: protocol.Environment

    def instance(self, key):
        return self.env.instance(key)


def traced(env, policy, horizon=150, **keywords):
    return gb.trace(env, policy, horizon=horizon, index=1, block_size=2, tolerance=1e-5, **keywords)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "copy", "built_in"),
    [
        (FIXED, MyTSL(), gb.policies.GLMTSL()),
        slow(CHANGING, MyOFUGLB(scale=0.3), gb.policies.OFUGLB(scale=0.3)),
    ],
)
def test_a_copy_from_public_names_makes_the_same_choices(env, copy, built_in):
    mine, theirs = traced(env, copy), traced(env, built_in)
    assert mine.choice.values.tolist() == theirs.choice.values.tolist() and len(set(mine.choice.values[20:])) > 1


@pytest.mark.slow
def test_a_copy_of_the_rarely_switching_policy_takes_the_same_jumps():
    mine, theirs = (traced(FIXED, policy, 10**9) for policy in (MyPHERS(scale=3), gb.policies.SGLMPHERS(scale=3)))
    assert mine["count"].max() > 10**7 and len(set(mine.choice.values[10:])) > 1
    assert mine.t.values.tolist() == theirs.t.values.tolist()
    assert mine.choice.values.tolist() == theirs.choice.values.tolist()


def test_a_copy_of_delayed_and_a_wrapper_of_it_keep_the_delay():
    delayed = gb.envs.Delayed(FIXED, delay=4, batch=3)
    theirs, mine, wrapped, prompt = (
        traced(env, MyTSL()).choice.values.tolist() for env in (delayed, MyDelayed(FIXED), HandsOn(delayed), FIXED)
    )
    assert theirs == mine == wrapped != prompt
    with pytest.raises(ValueError, match="delayed already"):
        traced(gb.envs.Delayed(HandsOn(delayed), delay=1), MyTSL())


@pytest.mark.slow
def test_a_change_that_would_have_no_effect_is_refused():
    class Flipped(protocol.Wrapper):
        def theta(self, state, t):
            return -self.base.theta(state, t)

    class WhollyFlipped(Flipped):
        pull, regret = protocol.Instance.pull, protocol.Instance.regret

    class Shuffled(protocol.Wrapper):
        def arms(self, state, t, key):
            return protocol.FiniteArms(jax.random.permutation(key, ARMS))

    with pytest.raises(ValueError, match="Override pull and regret too"):
        Flipped(Coins())
    assert gb.theory.constants(WhollyFlipped(Coins())).kappa_star != gb.theory.constants(Coins()).kappa_star
    assert Shuffled(Coins()).problem(5).arms is None and protocol.Wrapper(Coins()).problem(5).arms is not None


class Coins(protocol.Instance):
    def problem(self, horizon):
        return protocol.Problem(
            family=BERNOULLI, dim=2, horizon=horizon, norm_bound=2.0, arm_bound=1.0, arms=protocol.FiniteArms(ARMS)
        )

    def theta(self, state, t):
        return jnp.array([-1.0, 0.6])

    def arms(self, state, t, key):
        return protocol.FiniteArms(ARMS)


class SummedCoins(Coins):
    def pull_repeatedly(self, problem, state, arm, count, key):
        return problem.family.sample_sum(key, arm.features @ self.theta(state, 1), count)


@pytest.mark.slow
def test_an_environment_of_ones_own_can_be_jumped():
    policy = gb.policies.SGLMPHERS(scale=3)
    np.testing.assert_array_equal(traced(SummedCoins(), policy, 10**9).reward, traced(FIXED, policy, 10**9).reward)


@pytest.mark.parametrize(
    ("env", "keywords", "cause"),
    [
        (Coins(), {}, "cannot draw the sum"),
        (protocol.Wrapper(SummedCoins()), {}, "cannot draw the sum"),
        (
            gb.envs.GivenMeans(arms=[[1.0]], means=[0.5], family=BERNOULLI, rewards=lambda key, mean: mean),
            {},
            "the sum",
        ),
        (CHANGING, {}, "the arms change"),
        (gb.envs.Delayed(FIXED, delay=1), {}, "the rewards are delayed"),
        (FIXED, {"jump": False}, "jump is False"),
    ],
)
@pytest.mark.usefixtures("no_compiling")
def test_a_long_run_that_cannot_jump_says_why(env, keywords, cause):
    with pytest.raises(ValueError, match=f"this one takes none: .*{cause}"):
        gb.simulate(env, gb.policies.SGLMPHERS(), horizon=10**9, seeds=2, **keywords)


class Stays(Leaning):
    """Plays arm `best` for good."""

    def repeats(self, problem, state, decision):
        return jnp.inf


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keywords", "variance"),
    [({"family": BERNOULLI}, 0.3 * 0.7), ({"family": gb.families.Poisson(), "overdispersion": 4.0}, 4 * 0.3)],
)
def test_given_means_jump_with_the_right_sum(keywords, variance):
    env = gb.envs.GivenMeans(arms=[[1.0], [1.0], [1.0]], means=[0.3, 0.9, 0.0], **keywords)
    policies = {"first": Stays(best=0), "last": Stays(best=2)}
    runs = gb.simulate(env, policies, horizon=10**9, seeds=1024, metrics={"won": gb.metrics.Reward()})
    won, never = runs.won.values[0, :, :, -1]
    assert stats.kstest((won - 0.3e9) / math.sqrt(variance * 1e9), "norm").pvalue > 1e-3 and not never.any()
    np.testing.assert_allclose(final(runs)[0], 0.6e9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda _: gb.theory.constants(gb.envs.GivenMeans(arms=[[1], [1]], means=[0.1, 0.9], family=BERNOULLI)),
            "means do not follow",
        ),
        (gb.theory.constants, "Classification has none"),
        (lambda env: gb.theory.ofuglb_bound(env, horizon=10), "Classification has none"),
        (lambda env: gb.theory.switch_bound(env, horizon=10), "Classification has none"),
        (lambda env: gb.simulate(env, gb.policies.OFUL(), horizon=5, seeds=2, coverage=True), "no true theta"),
        (lambda _: gb.theory.regret_bound(gb.envs.Delayed(FIXED, delay=5), horizon=10), "these are delayed"),
        (lambda _: gb.theory.ofuglb_bound(HandsOn(gb.envs.Delayed(FIXED, batch=5)), horizon=10), "these are delayed"),
        (lambda _: gb.theory.switch_bound(gb.envs.Delayed(FIXED, delay=5), horizon=10), "these are delayed"),
        (lambda _: gb.theory.proven_policy(gb.envs.Delayed(FIXED, delay=5), horizon=10), "these are delayed"),
    ],
)
@pytest.mark.usefixtures("no_compiling")
def test_what_needs_a_true_model_is_refused_without_one(call, message):
    with pytest.raises(ValueError, match=message):
        call(gb.envs.Classification(features=[[0.0], [1.0], [2.0]], labels=[0, 1, 1]))


def test_given_means_that_follow_the_model_have_its_constants():
    env = gb.envs.GivenMeans(arms=np.eye(2), means=[0.1, 0.9], family=BERNOULLI)
    assert gb.theory.constants(env).largest_gap == pytest.approx(0.8)
    assert gb.theory.constants(gb.envs.Delayed(FIXED, delay=3)) == gb.theory.constants(FIXED)


class Keyed(Policy):
    """Keeps a key in its state, its memo and its diagnostics."""

    def init(self, problem, key):
        return key

    def select(self, problem, state, observation, key):
        state, own = jax.random.split(state)
        return state, Decision(arm=observation.arms.random(own), memo=own)

    def update(self, problem, state, feedback, key):
        return jax.random.fold_in(feedback.memo, 1)

    def diagnostics(self, state):
        return {"key": state}


class KeyedCoins(Coins):
    def init(self, key):
        return key

    def update(self, state, feedback):
        return jax.random.split(state)[0]


def test_a_key_in_a_state_can_be_traced_and_saved(tmp_path):
    run = traced(gb.envs.Delayed(KeyedCoins(), delay=1), Keyed(), 30)

    def new():
        return gb.Agent(Keyed(), family=BERNOULLI, arms=ARMS, horizon=30, index=1)

    agent, choices = new(), []
    for t in range(1, 31):
        choices.append(agent.choose().index)
        agent.save(tmp_path / "agent.npz")
        agent = new().restore(tmp_path / "agent.npz")
        if t > 1:
            agent.observe(t - 1, 0.0)
    assert choices == run.choice.values.tolist() and len(set(choices)) > 2


class Shy(Leaning):
    _hidden: float = 0.25


def test_the_manifest_records_all_that_decides_the_result():
    envs = {
        "means": gb.envs.GivenMeans(arms=np.eye(2), means=[0.2, 0.4], family=BERNOULLI, rewards=gb.families.Beta(3.0)),
        "table": gb.envs.Classification(features=[[0.0], [2.0]], labels=["b", "a"]),
    }
    runs = gb.simulate(envs, Shy(), horizon=2, seeds=1, block_size=1)
    described = json.loads(runs.attrs["configuration"])
    assert described["environments"]["means"]["rewards"] == {"kind": "Beta", "precision": 3.0}
    assert described["environments"]["table"]["features"] == [[-1.0], [1.0]]
    assert described["environments"]["table"]["labels"] == [1, 0]
    assert described["policies"]["Shy"]["_hidden"] == 0.25


@pytest.mark.usefixtures("no_compiling")
def test_the_limit_on_rounds_follows_what_a_policy_keeps():
    assert not job_of(CHANGING, gb.policies.OFULog(), 2 * 10**7).outline.keeps_rows
    with pytest.raises(ValueError, match="each seed keeps a row"):
        gb.simulate(CHANGING, gb.policies.OFULog(), coverage=True, horizon=2 * 10**7, seeds=1)


class Signs(protocol.Family):
    self_concordance = 2.0
    reward_range = (-1.0, 1.0)

    def log_partition(self, z):
        return jnp.logaddexp(z, -z)

    def sample(self, key, z):
        return jnp.where(jax.random.bernoulli(key, jax.nn.sigmoid(2 * z)), 1.0, -1.0)


class Choosy(Leaning):
    paper_scope = protocol.Scope(
        arms=protocol.Rule("fixed", lambda problem: problem.arms is not None, "it needs the same arms throughout"),
        proven_families=protocol.Rule("noiseless", lambda problem: False),
    )


def guarantees(env, policy, horizon=5):
    from glbjax.experiments.simulate import Experiment

    with warnings.catch_warnings(record=True, action="always") as caught:
        Experiment(env, policy, horizon=horizon, seeds=1)
    return " ".join(str(one.message) for one in caught if one.category is gb.GuaranteeWarning)


def test_the_warnings_about_guarantees():
    assert guarantees(gb.envs.FixedArms(ARMS, [1.0, 0.0], Signs()), gb.policies.UCB()) == ""
    assert "Choosy (proven for noiseless rewards)" in guarantees(FIXED, Choosy())
    with pytest.raises(ValueError, match="it needs the same arms throughout"):
        guarantees(CHANGING, Choosy())
    assert "was chosen for runs of 10⁹ rounds" in guarantees(FIXED, gb.policies.SGLMPHERS(), 1000)
    assert guarantees(FIXED, gb.policies.SGLMPHERS(scale=1), 1000) == ""
    assert guarantees(FIXED, gb.policies.SGLMPHERS(), 10**9) == ""


def test_a_second_trace_compiles_nothing():
    gb.trace(CHANGING, Leaning(), horizon=7, block_size=2)
    with compilations() as compiled:
        gb.trace(CHANGING, Leaning(scale=2.0), horizon=7, block_size=2, seed=3, index=5)
        assert not compiled
        gb.trace(CHANGING, Leaning(), horizon=8, block_size=2)
        assert compiled
