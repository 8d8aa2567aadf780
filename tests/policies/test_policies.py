import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from helpers import feed, final, many_keys, problem_of, slow, z_score
from reference import MODELS
from scipy import stats

import glbjax as gb
from glbjax.protocol import Ball, FiniteArms, Problem

BERNOULLI = gb.families.Bernoulli()
ARMS = np.array([[1.0, 0.0], [0.0, 1.0], [0.7, 0.6], [-0.5, 0.4]])
THETA = np.array([1.0, 0.3])
SCALE, RIDGE = 1.8, 2.5
RANDOMIZED = ["SGLMPHE", "GLMFPL", "EVILL", "GLMTSL"]


class Echo(gb.protocol.FiniteArms):
    """Its best arm is the theta that it was asked about."""

    def best(self, theta, key):
        return gb.protocol.Arm(features=theta, index=0)


def played_theta(policy, problem, state, key):
    _, decision = policy.select(problem, state, gb.protocol.Observation(t=21, arms=Echo(ARMS)), key)
    return decision.arm.features


def least_p_value(a, b):
    directions = np.array([[1, 0], [0, 1], [1, 1], [1, -1]]).T
    return stats.ks_2samp(a @ directions, b @ directions).pvalue.min()


@pytest.mark.parametrize("name", [name if name == "Poisson" else slow(name) for name in MODELS])
@pytest.mark.parametrize("kind", RANDOMIZED)
def test_one_round_has_the_literal_distribution(kind, name):
    model, rng, n = MODELS[name], np.random.default_rng(0), 20_000
    played = rng.integers(4, size=12)
    x = ARMS[played]
    y = model.draw(rng, x @ THETA)
    policy = getattr(gb.policies, kind)(scale=SCALE, ridge=RIDGE, warmup=0)

    @jax.jit
    def draw(keys):
        problem = problem_of(model.family, ARMS, 20, fixed=True)
        state = feed(lambda s, f: policy.update(problem, s, f, None), policy.init(problem, keys[0]), ARMS, played, y)
        return jax.vmap(lambda key: played_theta(policy, problem, state, key))(keys)

    def literal(model, scale):
        return reference.draw_theta(kind, model, x, np.tile(y, (n, 1)), scale, RIDGE, rng)

    ours = np.asarray(draw(many_keys(n)))
    assert least_p_value(ours, literal(model, SCALE)) > 1e-3
    # The comparison is sharp enough to see a for a², and a missing dispersion.
    assert least_p_value(ours, literal(model, np.sqrt(SCALE))) < 1e-8
    if model.g != 1:
        assert least_p_value(ours, literal(model._replace(g=1.0), SCALE)) < 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("fixed", [True, False])
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", RANDOMIZED)
@pytest.mark.optimised
def test_whole_runs_have_the_literal_regret(kind, name, fixed):
    model, settings = MODELS[name], {"scale": SCALE, "ridge": RIDGE, "warmup": 4}
    arms = ARMS if fixed else np.tile(ARMS, (30, 1, 1))
    env = (gb.envs.FixedArms if fixed else gb.envs.ArmSequence)(arms, THETA, model.family)
    make = getattr(gb.policies, kind)
    mistaken = settings | {"scale": np.sqrt(SCALE)}
    policies = {"right": make(**settings, warmup_design="uniform"), "wrong": make(**mistaken, warmup_design="uniform")}
    runs = gb.simulate(env, policies, horizon=30, seeds=6000)
    right, wrong = final(runs)
    rng = np.random.default_rng(1)
    literal = reference.final_regret(kind, model, ARMS, THETA, **settings, horizon=30, seeds=6000, rng=rng)
    assert z_score(right, literal) < 3.5 < z_score(wrong, literal)
    assert (runs.refits == 26).all()


@pytest.mark.parametrize(("family", "scale"), [(BERNOULLI, 0.5), (gb.families.Gaussian(3.0), 3.0)])
def test_the_default_scale_of_fpl_is_the_spread_of_a_reward(family, scale):
    problem = problem_of(family, ARMS, 20, fixed=True)
    policies = (gb.policies.GLMFPL(warmup=0), gb.policies.GLMFPL(scale=scale, warmup=0))
    state = feed(lambda s, f: s.add(f), policies[0].init(problem, None), ARMS, np.arange(4), np.ones(4))
    default, explicit = (played_theta(policy, problem, state, jax.random.key(0)) for policy in policies)
    np.testing.assert_allclose(default, explicit, rtol=1e-5)


def warm_up(problem, arms_of_round, rounds, seeds):
    """The arms that each seed plays in a G-optimal warm-up."""

    def one_seed(key):
        def step(state, t):
            return state.select(arms_of_round(t), jax.random.fold_in(key, t))

        return jax.lax.scan(step, gb.protocol.Warmup.start(problem, rounds, key), jnp.arange(rounds))[1]

    return jax.device_get(jax.jit(jax.vmap(one_seed))(many_keys(seeds)))


@pytest.mark.slow
def test_the_warm_up_plays_the_rounded_design():
    arms = np.random.default_rng(2).normal(size=(15, 3))
    problem = problem_of(BERNOULLI, arms, 40, fixed=True)
    played = warm_up(problem, lambda t: problem.arms, 40, 3)
    planned = gb.design.allocate(gb.design.g_optimal(arms), 40)
    for choices in played.index:
        assert np.bincount(choices, minlength=15).tolist() == planned.tolist()
        assert set(choices[: np.count_nonzero(planned)]) == set(np.flatnonzero(planned))


def test_the_warm_up_on_the_ball_plays_a_basis():
    problem = Problem(family=BERNOULLI, dim=3, horizon=7, norm_bound=1.0, arm_bound=1.0, arms=Ball(3))
    pulls = warm_up(problem, lambda t: problem.arms, 7, 30).features.sum(axis=1)
    assert (np.sort(pulls) == [2, 2, 3]).all() and set(pulls.argmax(1)) == {0, 1, 2}


def test_the_warm_up_on_changing_arms_plays_the_widest():
    arms = np.random.default_rng(3).normal(size=(20, 6, 3)) * [1, 100, 0.01]
    played = warm_up(problem_of(BERNOULLI, arms[0], 20, False), lambda t: FiniteArms(jnp.array(arms)[t]), 20, 1)
    x = arms[np.arange(20), played.index[0]]
    for t in range(3, 20):
        assert played.index[0, t] == np.einsum("ki,ij,kj->k", arms[t], np.linalg.inv(x[:t].T @ x[:t]), arms[t]).argmax()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"scale": -1}, "scale must be at least 0, got -1"),
        ({"scale": float("nan")}, "scale must be a finite number"),
        ({"scale": [1, 2]}, "scale must be a finite number"),
        ({"ridge": -0.1}, "ridge must be at least 0"),
        ({"warmup": 2.5}, "warmup must be a whole number"),
        ({"warmup": True}, "warmup must be a whole number"),
        ({"warmup_design": "goptimal"}, "Did you mean 'g-optimal'"),
    ],
)
@pytest.mark.parametrize("kind", RANDOMIZED)
def test_bad_input(kind, keywords, message):
    with pytest.raises(ValueError, match=message):
        getattr(gb.policies, kind)(**keywords)
