"""The baselines' scores against their formulas, round by round."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import more_rivals
import numpy as np
import pytest
import reference
import rivals
from helpers import feed, many_keys, slow
from reference import MODELS, SIGMA
from scipy import stats

import glbjax as gb
from glbjax.families import samplers
from glbjax.policies.parts.widened import ridge_and_radius
from glbjax.protocol import Feedback, FiniteArms, Observation, Problem
from glbjax.protocol.constants import Constants

ROUNDS, THETA = rivals.Setting._field_defaults["T"], np.array([1.2, -0.8])
FIXED = np.array([[1.0, 0.0], [0.0, 1.0], [0.7, -0.6], [-0.5, 0.4], [0.3, 0.2]])
NOISE = {"Bernoulli": 0.5, "Gaussian": SIGMA, "Poisson": np.exp(0.75)}


class Watched(FiniteArms):
    """Its choice carries the scores, in place of `valid`."""

    def argmax(self, scores, key):
        return eqx.tree_at(lambda arm: arm.valid, self.take(scores.argmax()), scores)

    def best(self, theta, key):
        return self.argmax(self.rows @ theta, key)

    def random(self, key):
        """Its scores are NaN."""
        return eqx.tree_at(lambda arm: arm.valid, super().random(key), jnp.full(len(self.rows), jnp.nan))


def problem_for(model, fixed, length=1.0, horizon=ROUNDS, bound=1.5):
    arms = FiniteArms(FIXED * length) if fixed else None
    return Problem(family=model.family, dim=2, horizon=horizon, norm_bound=bound / length, arm_bound=length, arms=arms)


def play(policy, model, fixed, bound, arms, rewards, length):
    """Each round's choice and scores, and the centre and the matrix of its ellipsoid where it draws from one."""
    problem = problem_for(model, fixed, length, bound=bound)

    def step(state, round_):
        t, rows, rewards, key = round_
        state, decision = policy.select(problem, state, Observation(t=t, arms=Watched(rows * length)), key)
        arm, kept = decision.arm, policy.confidence_set(problem, state)
        feedback = Feedback(arm=arm, reward=rewards[arm.index], count=jnp.ones(()), t=t, memo=decision.memo)
        shown = kept if hasattr(kept, "matrix") else None
        return policy.update(problem, state, feedback, key), (arm.index, arm.valid, shown)

    rounds = (jnp.arange(1, ROUNDS + 1), arms, rewards, many_keys(ROUNDS))
    return jax.lax.scan(step, policy.init(problem, jax.random.key(0)), rounds)


def scores_of_many(policy, problem, state, arms, count=20_000):
    observation = Observation(t=jnp.int32(ROUNDS + 1), arms=Watched(arms))
    return jax.vmap(lambda key: policy.select(problem, state, observation, key)[1].arm)(many_keys(count, 1))


def same_distribution(a, b):
    columns = np.c_[np.eye(a.shape[1]), np.arange(a.shape[1]) - 1.0]
    return stats.ks_2samp(np.round(a @ columns, 5), np.round(b @ columns, 5)).pvalue.min() > 1e-4


# No set is the whole ball. The last three reach the rare branches: switch and elimination, the printed alpha, the skip.
CASES = [
    ("UCB", rivals.ucb, "Gaussian", 0.7, {}),
    ("OFUL", rivals.oful, "Gaussian", 0.7, {}),
    ("LinTS", functools.partial(rivals.oful, sampling=True), "Gaussian", 0.7, {}),
    ("SupLinUCB", rivals.sup_lin_ucb, "Gaussian", 0.17, {}),
    ("GLMUCB", rivals.glm_ucb, "Bernoulli", 0.3, {}),
    ("GLMUCB", rivals.glm_ucb, "Gaussian", 0.3, {}),
    ("OFULog", rivals.ofu_log, "Bernoulli", 0.2, {"resolution": 4}),
    ("OFULogR", rivals.ofu_log_r, "Bernoulli", 0.02, {}),
    ("OFULogR", rivals.ofu_log_r, "Bernoulli", 0.08, {"variant": "code"}),
    ("EMK", rivals.emk, "Bernoulli", 0.5, {}),
    ("EMK", rivals.emk, "Gaussian", 0.8, {}),
    ("RSGLinCB", rivals.rs_glin_cb, "Bernoulli", 0.0115, {}),
    ("RSGLinCB", rivals.rs_glin_cb, "Bernoulli", 3.5, {"variant": "code"}),
    ("GLOC", rivals.gloc, "Bernoulli", 0.1, {}),
    ("GLOC", rivals.gloc, "Poisson", 0.7, {"variant": "code"}),
    ("GLOCTS", functools.partial(rivals.gloc, sampling=True), "Gaussian", 0.2, {}),
    ("OL2M", rivals.ol2m, "Bernoulli", 0.1, {}),
    ("GLBOMD", rivals.glb_omd, "Poisson", 0.3, {}),
    ("GLBOMD", rivals.glb_omd, "Gaussian", 0.3, {"variant": "code"}),
    ("AdaOFUECOLog", rivals.ada_ofu_ecolog, "Bernoulli", 0.2, {"variant": "paper"}),
    ("AdaOFUECOLog", rivals.ada_ofu_ecolog, "Bernoulli", 0.2, {"variant": "code"}),
    ("TSECOLog", rivals.ts_ecolog, "Bernoulli", 0.1, {}),
    ("TSECOLog", rivals.ts_ecolog, "Bernoulli", 0.2, {"variant": "code"}),
    ("RSGLinCB", rivals.rs_glin_cb, "Bernoulli", 0.006, {"ridge": 0.1}),
    ("SupLinUCB", rivals.sup_lin_ucb, "Bernoulli", 0.25, {"S": 0.9}),
    ("AdaOFUECOLog", rivals.ada_ofu_ecolog, "Bernoulli", 0.2, {"S": 8.0, "variant": "paper"}),
    ("UCBGLM", more_rivals.ucb_glm, "Bernoulli", 0.1, {}),
    ("UCBGLM", more_rivals.ucb_glm, "Gaussian", 0.5, {}),
    ("SupCBGLM", more_rivals.sup_cb_glm, "Gaussian", 0.1, {}),
    ("SupCBGLM", more_rivals.sup_cb_glm, "Bernoulli", 0.007, {}),
    ("QGLOC", more_rivals.qgloc, "Bernoulli", 0.1, {}),
    ("QGLOC", more_rivals.qgloc, "Poisson", 0.3, {"variant": "code"}),
    ("LogUCB1", more_rivals.log_ucb1, "Bernoulli", 0.05, {"S": 0.15}),  # so small a bound makes it project
    ("LogUCB1", more_rivals.log_ucb1, "Bernoulli", 0.1, {"variant": "code"}),
    ("LogUCB2", more_rivals.log_ucb2, "Bernoulli", 0.05, {"S": 0.15}),
    ("AMMUCB", functools.partial(more_rivals.mixture, powers=[0]), "Gaussian", 0.7, {}),
    ("CMMUCB", functools.partial(more_rivals.mixture, powers=range(-16, 17)), "Gaussian", 0.7, {}),
    ("OFUECOLog", more_rivals.ofu_ecolog, "Bernoulli", 0.1, {}),
    ("OFULRS", more_rivals.rarely_switching, "Gaussian", 0.7, {}),
    ("LinTSRS", functools.partial(more_rivals.rarely_switching, sampling=True), "Gaussian", 0.7, {}),
]
QUICK = ["UCB", "OFUL", "LinTS", "GLMUCB", "GLOC"]


@pytest.mark.parametrize(
    ("kind", "literal", "name", "scale", "keywords"),
    [one if one[0] in QUICK else slow(*one) for one in CASES],
    ids=[f"{one[0]}-{one[2]}-{one[4]}" for one in CASES],
)
def test_the_scores_follow_the_formulas(kind, literal, name, scale, keywords):
    model, rng, fixed = MODELS[name], np.random.default_rng(0), kind == "UCB"
    arms = np.tile(FIXED, (ROUNDS, 1, 1)) if fixed else rng.uniform(-0.7, 0.7, (ROUNDS, 5, 2))
    rewards = model.draw(rng, arms @ THETA)
    bound = (keywords := dict(keywords)).pop("S", 1.5)
    policy = getattr(gb.policies, kind)(scale=scale, **keywords, **({} if fixed else {"delta": 0.1}))
    with jax.enable_x64(True):
        compiled = jax.jit(functools.partial(play, policy, model, fixed, bound))
        state, (choices, scores, sets) = jax.device_get(compiled(arms, rewards, 1.0))
        longer = jax.device_get(compiled(arms, rewards, 4.0))[1]

    rival = literal(
        rivals.Setting(model, NOISE[name], scale, keywords.get("variant") == "code", keywords.get("ridge"), bound)
    )
    next(rival)
    for t, choice in enumerate(choices):
        expected = rival.send(arms[t])
        if expected is more_rivals.RANDOM:
            assert np.isnan(scores[t]).all()
        elif isinstance(expected, rivals.Normal):
            np.testing.assert_allclose(sets.center[t], expected.mean, atol=1e-5)
            np.testing.assert_allclose(sets.radius[t] ** 2 * np.linalg.inv(sets.matrix[t]), expected.covariance, 1e-4)
        elif kind in ("EMK", "OFULogR"):  # they solve only as far as it takes to know the best arm
            assert t % 4 or (indices := expected())[choice] >= indices.max() - 1e-5
        else:
            np.testing.assert_allclose(scores[t], expected, rtol=1e-5, atol=1e-5, err_msg=f"round {t + 1}")
        rival.send((arms[t, choice], rewards[t, choice]))
    # The papers' arms have norm 1. Longer ones, with a theta* that is as much shorter, are the same problem.
    if "ridge" not in keywords:
        np.testing.assert_allclose(longer[1], scores, rtol=1e-4, atol=1e-6)

    expected, problem = rival.send(FIXED), problem_for(model, fixed)
    with jax.enable_x64(True):
        if type(expected) is rivals.Normal:
            ours = jax.jit(lambda state: scores_of_many(policy, problem, state, FIXED).valid)(state)
            assert same_distribution(np.asarray(ours), rng.multivariate_normal(*expected, 20_000) @ FIXED.T)
        elif kind in ("EMK", "OFULogR"):

            @jax.jit
            def holds(state, points):
                after = policy.select(problem, state, Observation(t=ROUNDS + 1, arms=Watched(FIXED)), None)[0]
                return jax.vmap(policy.confidence_set(problem, after).contains)(points)

            grid = np.stack(np.meshgrid(*[np.linspace(-1.5, 1.5, 301)] * 2), axis=-1).reshape(-1, 2)
            inside = grid[np.asarray(holds(state, grid))]
            np.testing.assert_allclose((inside @ FIXED.T).max(axis=0), expected(), atol=0.015)
            assert len(inside) < 0.6 * len(grid)


def after_a_history(policy, name, key=None):
    """The problem, the state, and each pull's arm and reward."""
    model, rng = MODELS[name], np.random.default_rng(1)
    played = rng.choice(5, ROUNDS, p=[0.5, 0.2, 0.2, 0.05, 0.05])
    rewards, problem = model.draw(rng, FIXED[played] @ THETA), problem_for(model, True)
    first = policy.init(problem, jax.random.key(0))
    return problem, feed(lambda s, f: policy.update(problem, s, f, key), first, FIXED, played, rewards), played, rewards


def drawn(policy, name):
    problem, state, played, rewards = after_a_history(policy, name)
    arm = jax.device_get(jax.jit(lambda state: scores_of_many(policy, problem, state, FIXED))(state))
    return arm, np.bincount(played, minlength=5), np.bincount(played, rewards, 5), played, rewards


def test_beta_ts_draws_from_the_posteriors():
    arm, pulls, clicks, *_ = drawn(gb.policies.BetaTS(scale=0.5), "Bernoulli")
    literal = np.random.default_rng(0).beta(1 + 4 * clicks, 1 + 4 * (pulls - clicks), (20_000, 5))
    assert same_distribution(1 / (1 + np.exp(-arm.valid)), literal)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["paper", "code"])
def test_lin_phe_adds_coin_flips(variant):
    arm, pulls, clicks, *_ = drawn(gb.policies.LinPHE(scale=0.25, variant=variant), "Bernoulli")
    c = np.sqrt(2 * np.log(ROUNDS + ROUNDS**2 / 2)) / 2 + 1.5
    a = 0.25 * (np.ceil(16 * c**2) if variant == "paper" else 2)
    flips, ridge = np.ceil(a * pulls).astype(int), a + 1 if variant == "paper" else 1e-3
    heads = np.random.default_rng(0).binomial(flips, 0.5, (20_000, 5)) - flips / 2  # these arms span no constant
    theta = np.linalg.solve(ridge * np.eye(2) + (FIXED.T * (pulls + flips)) @ FIXED, FIXED.T @ (clicks + heads).T)
    jitter = np.random.default_rng(1).normal(0, 1e-4, (2, 20_000, 5))  # so that rounding cannot split an atom
    assert same_distribution(arm.valid + jitter[0], (FIXED @ theta).T + jitter[1])


@pytest.mark.parametrize("flips", [0, 1, 33, 128, 129, 1001, 10**7])
def test_coin_flips_are_binomial(flips):
    heads = (
        np.asarray(jax.jit(samplers.heads_over_half)(jax.random.key(0), jnp.full(100_000, float(flips)))) + flips / 2
    )
    edges = np.unique(stats.binom.ppf(np.linspace(0.001, 0.999, 30), flips, 0.5))
    assert (heads % 1 == 0).all()
    assert abs((heads[:, None] <= edges).mean(axis=0) - stats.binom.cdf(edges, flips, 0.5)).max() < 0.006


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["EpsilonGreedy", "Boltzmann"])
def test_dithering_has_the_stated_chances(kind):
    policy = getattr(gb.policies, kind)(scale=1.5, decay=0.5, ridge=2.0)
    problem, state, played, rewards = after_a_history(policy, "Poisson")
    observation = Observation(t=jnp.int32(ROUNDS + 1), arms=problem.arms)
    choices = jax.jit(jax.vmap(lambda key: policy.select(problem, state, observation, key)[1].arm.index))
    means = np.exp(FIXED @ reference.fit(MODELS["Poisson"], FIXED[played], rewards[None], 2.0)[0])
    level = 1.5 / np.sqrt(ROUNDS + 1)
    odds = np.exp(means / level) if kind == "Boltzmann" else level / 5 + (1 - level) * (means == means.max())
    shares = np.bincount(choices(many_keys(40_000)), minlength=5) / 40_000
    np.testing.assert_allclose(shares, odds / odds.sum(), atol=0.008)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Gaussian", "Bernoulli"])
def test_a_member_of_the_ensemble_fits_its_own_noisy_rewards(name):
    model, rng, n = MODELS[name], np.random.default_rng(0), 8000
    policy, problem = gb.policies.EnsembleSampling(scale=1.5, ridge=2.0, members=3), problem_for(model, True)
    played = rng.integers(5, size=12)
    rewards = model.draw(rng, FIXED[played] @ THETA)

    def one_seed(key):
        def update(state, feedback):
            return policy.update(problem, state[0], feedback, jax.random.fold_in(key, state[1])), state[1] + 1

        state = feed(update, (policy.init(problem, key), 0), FIXED, played, rewards)[0]
        return scores_of_many(policy, problem, state, FIXED, 30).valid

    scores = np.asarray(jax.jit(jax.vmap(one_seed))(many_keys(n)))
    noisy = rewards + 1.5 * NOISE[name] * rng.normal(size=(n, 12))
    literal = reference.fit(model, FIXED[played], noisy, 2.0, 1.5 * np.sqrt(2.0) * rng.normal(size=(n, 2)))
    assert same_distribution(scores[:, 0], literal @ FIXED.T)
    assert len(np.unique(scores[0], axis=0)) == 3  # the noise is kept


@pytest.mark.slow
def test_the_published_values():
    """Bernoulli rewards, d = 2, S = 4, delta = 0.05 and t = 1001."""
    with jax.enable_x64(True):
        problem, key = problem_for(MODELS["Bernoulli"], True, horizon=2000, bound=4.0), jax.random.key(0)

        def radius(policy):
            def after(played):
                update = functools.partial(policy.update, problem, key=key)
                state = feed(update, policy.init(problem, key), FIXED, played, played % 2)
                state = policy.select(problem, state, Observation(t=1001, arms=problem.arms), key)[0]
                return policy.confidence_set(problem, state).radius

            return float(jax.jit(after)(np.arange(1000) % 5))

        assert float(Constants.of(problem).kappa) == pytest.approx(56.616, abs=1e-3)
        assert float(ridge_and_radius(problem, None, 0.05, 1001.0)[1]) == pytest.approx(20.328, abs=1e-3)
        assert float(gb.policies.GLBOMD()._eta_and_ridge(problem)[1]) == 140
        squares = {"OFUGLB": 23.781, "OFUGLBe": 247.81, "OFULogPlus": 166.48, "OFULogR": 17288.1, "GLBOMD": 9307.75}
        for kind, square in squares.items():
            assert radius(getattr(gb.policies, kind)()) ** 2 == pytest.approx(square, rel=4e-5)
