"""Algorithm 8, round by round and by jumps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from helpers import final, job_of, z_score
from reference import MODELS
from scipy import stats

import glbjax as gb
from glbjax.protocol import Decision, Policy

ARMS, THETA = np.array([[1.0, 0.0], [0.0, 1.0], [0.7, 0.6], [-0.5, 0.4]]), np.array([1.0, 0.3])
KEYWORDS, HORIZON = {"scale": 1.6, "ridge": 0.7, "growth": 0.37, "warmup": 4}, 150
POLICY = gb.policies.SGLMPHERS(**KEYWORDS, warmup_design="uniform")
FAMILIES = ["Bernoulli", *(pytest.param(name, marks=pytest.mark.slow) for name in ("Poisson", "Gaussian"))]


def problem(name="Bernoulli"):
    return gb.envs.FixedArms(ARMS, THETA, MODELS[name].family)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.optimised
@pytest.mark.slow
def test_jumps_rounds_and_the_literal_algorithm_agree(name):
    rng = np.random.default_rng(0)
    literal = reference.rarely_switching(MODELS[name], ARMS, THETA, **KEYWORDS, horizon=HORIZON, seeds=2500, rng=rng)
    found = [literal]
    for seed, jump in enumerate([True, False]):
        runs = gb.simulate(problem(name), POLICY, horizon=HORIZON, seeds=8192, seed=seed, jump=jump)
        found.append((final(runs), runs.refits.values.ravel()))
    for a, b in [(0, 1), (0, 2), (1, 2)]:
        for one, other in zip(found[a], found[b], strict=True):
            assert z_score(one, other) < 3.5 and stats.ks_2samp(one.round(2), other.round(2)).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("jump", [True, False])
def test_epochs_end_where_the_determinant_says(name, jump):
    for index in range(3):
        run = gb.trace(problem(name), POLICY, horizon=HORIZON, index=index, jump=jump)
        count = run["count"].values if jump else np.ones(HORIZON, int)
        x, estimates = (np.repeat(run[key].values.astype(float), count, 0) for key in ("features", "estimate"))
        switches = np.flatnonzero(np.diff(estimates, axis=0).any(axis=1)) + 1
        assert switches[0] == KEYWORDS["warmup"] and len(switches) > 5
        for start, end in zip(switches, [*switches[1:], HORIZON], strict=True):
            hessians = [reference.hessian(MODELS[name], x[:t], estimates[start], 0.7) for t in range(start, end + 1)]
            grown = np.linalg.det(hessians) > 1.37 * np.linalg.det(hessians[0])
            assert not grown[:-1].any() and (grown[-1] or end == HORIZON) and (x[start:end] == x[start]).all()


def test_a_jumped_run_records_what_its_trace_shows():
    runs = gb.simulate(problem(), POLICY, horizon=HORIZON, seeds=3, record_refits=True).squeeze().sel(seed=2)
    run = gb.trace(problem(), POLICY, horizon=HORIZON, index=2)
    choices, means = np.repeat(run.choice.values, run["count"]), MODELS["Bernoulli"].mean(ARMS @ THETA)
    np.testing.assert_allclose(runs.regret, (means.max() - means[choices]).cumsum()[runs.t - 1], atol=1e-9)
    starts = (run.t - run["count"] + 1).values[KEYWORDS["warmup"] :]
    np.testing.assert_array_equal(runs.refits_so_far, np.searchsorted(starts, runs.t, side="right"))
    assert runs.refits == len(starts) and runs.best_arm_share == (choices[-15:] == 0).mean()


def test_a_round_with_no_switch_runs_no_fit(monkeypatch):
    fits = []

    class Spy(gb.policies.SGLMPHERS):
        """A class of its own, so that no other test meets what is traced here."""

    def noise(history, problem, theta, key):
        jax.debug.callback(lambda: fits.append(1))
        return jnp.asarray(THETA)

    monkeypatch.setattr(gb.protocol.History, "fitted_noise", noise)
    gb.simulate(problem(), Spy(growth=1e9, warmup=0), horizon=HORIZON, seeds=4, block_size=4, jump=False)
    assert len(fits) == 1


class Doubling(Policy):
    """Plays the arms in turn, for 1, 2, 4, ... rounds."""

    def init(self, problem, key):
        return jnp.zeros(())

    def select(self, problem, state, observation, key):
        epoch = 63 - jax.lax.clz(observation.t.astype(int)) - 32 * (jnp.zeros((), int).dtype.itemsize == 4)
        return 2.0 ** (epoch + 1) - observation.t, Decision(arm=observation.arms.take(epoch % 4))

    def update(self, problem, state, feedback, key):
        return state

    def repeats(self, problem, state, decision):
        return state


def test_a_policy_of_ones_own_jumps_past_32_bits():
    runs = gb.simulate(problem(), Doubling(), horizon=2**36 - 1, seeds=2, block_size=2)
    means = MODELS["Bernoulli"].mean(ARMS @ THETA)
    expected = sum(2**epoch * (means.max() - means[epoch % 4]) for epoch in range(36))
    np.testing.assert_allclose(final(runs), expected, rtol=1e-12)


def test_only_exact_jumps_are_taken():
    def jumps(env):
        return job_of(env, POLICY, HORIZON).spec.jumps

    assert jumps(problem()) and not jumps(gb.envs.FixedArms(ARMS, THETA, gb.families.Beta(3.0)))
    assert not jumps(gb.envs.ChangingArms(dim=2, n_arms=4, theta=THETA, family=gb.families.Bernoulli()))


def test_both_precisions_meet_the_same_instances():
    def sampler(key, n_arms, dim):
        return jax.random.uniform(key, (n_arms, dim))

    for keywords in ({}, {"sampler": sampler, "arm_bound": 2.0}):
        env = gb.envs.RandomArms(dim=2, n_arms=3, theta_norm=1.0, family=gb.families.Bernoulli(), **keywords)
        single = env.instance(jax.random.key(1))
        with jax.enable_x64(True):
            double = env.instance(jax.random.key(1))
        np.testing.assert_allclose(single.source.rows, double.source.rows, rtol=1e-6)
        np.testing.assert_allclose(single.truth, double.truth, rtol=1e-6)


@pytest.mark.optimised
@pytest.mark.slow
def test_a_billion_rounds():
    env = gb.envs.RandomArms(dim=5, n_arms=20, theta_norm=3.0, family=gb.families.Bernoulli())
    decades = 10 ** np.arange(4, 10)
    runs = gb.simulate(env, gb.policies.SGLMPHERS(), horizon=10**9, seeds=1024, record=decades, record_refits=True)
    refits = runs.refits_so_far.squeeze()
    assert (refits <= gb.theory.switch_bound(env, horizon=decades)).all()
    steps = np.diff(refits.mean("seed"))
    assert 0 < steps.max() < 2 * steps.min() and (runs.best_arm_share < 0.1).mean() < 0.01
