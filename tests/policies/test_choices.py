"""Policies on assortments, outcomes, lists and slates, against literal versions and the reference figures."""

import choice_models
import jax
import numpy as np
import pytest
from choice_models import BERNOULLI, chances
from helpers import final, many_keys, slow
from numpy import log, sqrt
from numpy.linalg import det, inv
from scipy.optimize import minimize

import glbjax as gb
from glbjax.policies.multinomial.design_matrix import kappa
from glbjax.policies.multinomial.mirror_descent import Descent
from glbjax.policies.parts.optimism import Centered
from glbjax.protocol import Assortment, Feedback, FiniteArms, Observation, Problem
from glbjax.testing.contract import example_actions

P = gb.policies
THETA = np.array([1.2, -0.8])
ITEMS = np.array([[0.9, 0.1], [-0.2, 0.8], [0.55, 0.6], [-0.5, 0.35], [0.1, -0.7]])
FIXED = gb.envs.FixedArms(ITEMS, THETA, BERNOULLI, norm_bound=1.5)
CHANGING = gb.envs.ChangingArms(dim=2, n_arms=5, theta=THETA, norm_bound=1.5, family=BERNOULLI)
ASSORTMENTS = gb.envs.Assortments(CHANGING, size=2, revenues="uniform", outside=0.7)
REVENUES = np.array([1.0, 0.4])
OUTCOMES = gb.envs.Outcomes(CHANGING, theta=[[1, -0.5], [0, 0.9]], revenues=REVENUES, norm_bound=1.5)
T = 40


def played(env, policy, horizon=T, **keywords):
    run = gb.trace(env, policy, horizon=horizon, block_size=1, tolerance=1e-6, coverage=True, **keywords)
    assert not run.failed_fits.any()
    return run


def before(run, t):
    """The data of the rounds before number t, counting from 0."""
    offered = np.broadcast_to(run.choice.values.reshape(len(run.t), -1) >= 0, run.outcome.shape)
    return run.features.values[:t], offered[:t], run.outcome.values[:t]


def fitted(data, ridge, outside=1.0):
    def objective(theta):
        return choice_models.loss(*data, theta, outside) + ridge * theta @ theta / 2

    return minimize(objective, np.zeros(data[0].shape[2]), method="BFGS", jac="3-point", tol=1e-9).x


def assert_offers_best(run, t, utilities):
    index, prices = run.choice.values[t], run.revenues.values[t]
    index = index[index >= 0]
    best = choice_models.best_by_trying(utilities, prices, 2, 0.7)
    assert chances(utilities[index], 0.7) @ prices[index] == pytest.approx(best, abs=1e-6)


def widths(rows, matrix):
    return sqrt(((rows @ inv(matrix)) * rows).sum(axis=-1))


def test_the_radii_have_the_published_values():
    with jax.enable_x64(True):
        problem = Problem(family=BERNOULLI, dim=5, horizon=3000, norm_bound=1.0, arm_bound=1.0)
        problem = Assortment(size=15).posed(problem)
        descent = Descent.of(problem, None)
        found = [descent.eta, descent.ridge, descent.beta(1.0, 1.0), descent.beta(3000.0, 0.05), kappa(problem)]
        np.testing.assert_allclose(found, [3.38629, 2011.356, 430.235, 969.38, 4743.64], rtol=5e-6)
        arm = problem.action.over(FiniteArms(np.eye(5))).take([0, 1])
        feedback = Feedback(arm=arm, reward=np.zeros(15), count=np.float64(2999), t=np.int32(1))
        state = jax.jit(lambda: Centered.start(problem).add(problem, feedback))()
        assert state.valid_threshold(problem, "lipschitz", 0.05) == pytest.approx(46.910, abs=5e-4)


@pytest.mark.parametrize("ridge", [0.05, slow(None)])
@pytest.mark.slow
def test_ofu_mnl_plus_is_its_literal_version(ridge):
    """With the small ridge, its steps reach the edge of the ball."""
    run = played(ASSORTMENTS, P.OFUMNLPlus(scale=0.01, ridge=ridge))
    by_hand = choice_models.OFUMNLPlus(2, dim=2, bound=1.5, ridge=ridge, outside=0.7)
    for t in range(T):
        np.testing.assert_allclose(run.estimate[t], by_hand.theta, atol=1e-4)
        assert run.radius[t] == pytest.approx(0.01 * by_hand.radius)
        rows = run.arms.values[t]
        assert_offers_best(run, t, rows @ by_hand.theta + 0.01 * by_hand.radius * widths(rows, by_hand.matrix))
        is_filled = run.choice.values[t] >= 0
        by_hand.learn(run.features.values[t, is_filled], run.outcome.values[t, is_filled])
    assert (np.linalg.norm(run.estimate, axis=1).max() > 1.499) == (ridge is not None)


@pytest.mark.slow
def test_ucb_mnl_is_its_literal_version():
    run = played(ASSORTMENTS, P.UCBMNL(scale=0.003))
    for t in range(1, T):
        data = before(run, t)
        x, rows = data[0].reshape(-1, 2), run.arms.values[t]
        alpha = np.exp(1.5) * (0.7 + 2 * np.exp(1.5)) ** 2 / 2 * sqrt(4 * log(1 + (t + 1) / 2) + 2 * log(t + 1))
        assert run.radius[t] == pytest.approx(0.003 * alpha)
        assert_offers_best(run, t, rows @ fitted(data, 1, 0.7) + 0.003 * alpha * widths(rows, np.eye(2) + x.T @ x))


@pytest.mark.slow
@pytest.mark.parametrize("draws", [1, 4])
def test_ts_mnl_has_the_law_of_its_literal_version(draws):
    rng = np.random.default_rng(0)
    index, taken = np.array([rng.permutation(5)[:2] for _ in range(30)]), rng.multinomial(1, [0.4, 0.3, 0.3], 30)[:, :2]
    keywords = {"family": BERNOULLI, "arms": ITEMS, "norm_bound": 1, "arm_bound": 1, "horizon": 5, "capacity": 50}
    agent = gb.Agent(P.TSMNL(scale=0.01, draws=draws), action=Assortment(size=2), **keywords)
    agent.learn(index, taken)
    x = ITEMS[index].reshape(-1, 2)
    alpha = 0.01 * np.e * (1 + 2 * np.e) ** 2 / 2 * sqrt(4 * log(1 + 31 / 2) + 2 * log(31))
    center = fitted((ITEMS[index], True, taken), 1)
    thetas = rng.multivariate_normal(center, alpha**2 * inv(np.eye(2) + x.T @ x), (20_000, draws))
    expected = np.bincount((thetas @ ITEMS.T).max(axis=1).argsort(axis=1)[:, -2:].ravel()) / 20_000
    np.testing.assert_allclose(agent.chances(draws=4000), expected, atol=0.03)


def second_order_indices(rows, theta, matrix, radius):
    found = []
    for features in rows.reshape(-1, 2, 4):
        p = chances(features @ theta)
        slope = (np.diag(p) - np.outer(p, p)) @ REVENUES
        covariance = features @ inv(matrix) @ features.T
        second = 3 * np.linalg.norm(REVENUES) * radius**2 * np.linalg.eigvalsh(covariance)[-1]
        found.append(REVENUES @ p + radius * sqrt(slope @ covariance @ slope) + second)
    return np.array(found)


@pytest.mark.slow
def test_oful_mlogb_is_its_literal_version():
    run = played(OUTCOMES, P.OFULMLogB(scale=0.003, ridge=2))
    by_hand = choice_models.OFUMNLPlus(2, dim=4, bound=1.5, ridge=2)
    for t in range(T):
        indices = second_order_indices(run.arms.values[t], by_hand.theta, by_hand.matrix, 0.003 * by_hand.radius)
        assert run.choice[t] == indices.argmax() and run.radius[t] == pytest.approx(0.003 * by_hand.radius)
        by_hand.learn(run.features.values[t], run.outcome.values[t])


@pytest.mark.slow
def test_rs_mnl_is_its_literal_version():
    run = played(OUTCOMES, P.RSMNL(scale=0.1), 900)
    ridge, radius = 4 * log(900) / sqrt(1.5), 0.1 * sqrt(2) * np.linalg.norm(REVENUES) * 1.5 * sqrt(4 * log(900 / 0.05))
    theta, last, switches = np.zeros(4), ridge**4, 0
    for t in range(1, 900):
        data = before(run, t)
        matrix = ridge * np.eye(4) + choice_models.derivatives(*data, theta)[1]
        if det(matrix) > 2 * last:
            theta = fitted(data, ridge)
            matrix = ridge * np.eye(4) + choice_models.derivatives(*data, theta)[1]
            last, switches = det(matrix), switches + 1
        np.testing.assert_allclose(run.estimate[t], theta, atol=1e-5)
        assert run.choice[t] == second_order_indices(run.arms.values[t], theta, matrix, radius).argmax()
    assert switches >= 3


@pytest.mark.slow
def test_the_slate_policies_use_each_slots_block_of_the_matrix():
    """The learner is that of AdaOFUECOLog's code, whose own test is against a literal version."""
    env = gb.envs.Slates(slots=2, n_items=4, dim=2, theta_norm=1.5, family=BERNOULLI)
    metrics = {"matrix": lambda step: step.confidence_set.matrix}
    run = played(env, P.SlateGLMOFU(scale=0.2), metrics=metrics)
    blocks = np.kron(np.eye(2), np.ones((2, 2)))
    np.testing.assert_allclose(run.matrix[0], 5 * np.eye(4))
    for t in range(1, T):
        rows = run.arms.values[t]
        indices = rows @ run.estimate.values[t] + run.radius.values[t] * widths(rows, blocks * run.matrix.values[t])
        np.testing.assert_allclose(
            indices.reshape(2, 4)[[0, 1], run.choice.values[t]], indices.reshape(2, 4).max(axis=1)
        )

    with jax.enable_x64(True):
        policy, instance = P.SlateGLMTS(scale=0.1), env.instance(jax.random.key(0))
        problem, arms = instance.problem(T), instance.arms(None, 1, jax.random.key(1))
        state = policy.init(problem, None)
        tied = np.array([1.0, 0.5, 1.0, 0.5])
        state = state._replace(gram=state.gram.add(tied, 50.0), estimate=gb.protocol.Estimate(theta=0.3 * tied))
        choose = jax.vmap(lambda key: policy.select(problem, state, Observation(t=1, arms=arms), key)[1].arm.index)
        chosen = np.asarray(jax.jit(choose)(many_keys(4000)))
        center, matrix, radius = jax.device_get(policy.confidence_set(problem, state))
        rows = np.asarray(arms.rows)
    thetas = np.random.default_rng(0).multivariate_normal(center, radius**2 * inv(blocks * matrix), 20_000)
    expected = (thetas @ rows.T).reshape(-1, 2, 4).argmax(axis=2)
    shares = [np.bincount(slates @ [4, 1], minlength=16) / len(slates) for slates in (chosen, expected)]
    np.testing.assert_allclose(*shares, atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(("env", "spread"), [(ASSORTMENTS, 2), (OUTCOMES, sqrt(2))])
def test_the_ellipsoid_holds_the_likelihood_ratio_set_of_choices(env, spread):
    run = played(env, P.OFUGLBe())
    dim, k = run.sizes["feature"], 1 + 1.5 * spread
    threshold = log(20) + dim * log(np.maximum(np.e, 2 * np.e * 1.5 * spread * np.arange(T) / dim))
    np.testing.assert_allclose(run.radius**2, 2 * k * (threshold + 1))


@pytest.mark.slow
def test_the_radius_of_a_cascade_counts_the_rows_that_were_seen():
    run = played(gb.envs.Lists(CHANGING, size=3, feedback="cascade"), P.OFUGLB())
    seen = np.where(run.reward == 1, run.outcome.argmax("place") + 1, 3)
    lipschitz = (1 + 1.5 / 2) * (seen.cumsum() - seen)
    np.testing.assert_allclose(run.radius**2, log(20) + 2 * log(np.maximum(np.e, np.e * 1.5 * lipschitz)))


ALONE = {
    "assortments": lambda env: gb.envs.Assortments(env, size=1),
    "outcomes": lambda env: gb.envs.Outcomes(env, theta=[THETA], revenues=[1], norm_bound=1.5),
    "lists": lambda env: gb.envs.Lists(env, size=1, feedback="cascade"),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("action", "kind", "items"),
    [
        ("assortments", "GLMTSL", CHANGING),
        ("assortments", "EVILL", FIXED),
        ("outcomes", "GLMTSL", FIXED),
        ("lists", "SGLMPHE", FIXED),
        ("lists", "OFUGLBe", CHANGING),
        ("lists", "OFUL", FIXED),
    ],
)
def test_size_one_has_the_regret_of_the_bernoulli_bandit_seed_by_seed(action, kind, items):
    envs = {"plain": items, "alone": ALONE[action](items)}
    plain, alone = final(gb.simulate(envs, getattr(P, kind)(), horizon=100, seeds=16, tolerance=1e-6))
    np.testing.assert_allclose(alone, plain, rtol=1e-9)


RIVALS = ["OFULMLogB", "OFUMNLPlus", "RSMNL", "SlateGLMOFU", "SlateGLMTS", "TSMNL", "UCBMNL"]
CARRIED_OVER = [
    ("SGLMPHE", "assortments"),
    ("SGLMPHE", "slates"),
    ("OFUGLB", "outcomes"),
    ("EpsilonGreedy", "assortments"),
    ("GLMFPL", "lists"),
    ("LinTS", "lists"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "action"), [(kind, None) for kind in RIVALS] + CARRIED_OVER)
def test_each_policy_keeps_the_contract(kind, action):
    assert gb.testing.check_policy(getattr(P, kind)(), action and example_actions(action)) == {}


@pytest.mark.slow
@pytest.mark.parametrize("action", ["assortments", "outcomes", "lists", "slates"])
def test_plain_python_and_float32_make_the_same_choices(action):
    env = gb.envs.Delayed(list(example_actions(action).values())[-1], delay=1)
    usual, *others = (
        gb.trace(env, P.GLMTSL(), horizon=25, block_size=1, tolerance=1e-3, **keywords).choice
        for keywords in ({}, {"engine": "python"}, {"precision": "float32"})
    )
    assert all(usual.equals(other) for other in others)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "way"),
    [
        (gb.envs.Assortments(gb.envs.Piecewise(CHANGING, {300: -THETA}), size=2), {"discount": 0.98}),
        (gb.envs.Lists(gb.envs.Piecewise(FIXED, {300: -THETA}), size=2, feedback="cascade"), {"window": 50}),
    ],
)
def test_forgetting_follows_a_change(env, way):
    policies = {"forgetful": P.Forgetting(**way), "plain": P.GLMTSL()}
    forgetful, plain = final(gb.simulate(env, policies, horizon=600, seeds=16))
    assert forgetful.mean() < 0.7 * plain.mean()


def test_a_policy_away_from_its_papers_kind_of_action_warns(monkeypatch):
    monkeypatch.setattr("glbjax.engine.block.Block.program", lambda *_: 1 / 0)
    with (
        pytest.warns(gb.GuaranteeWarning, match=r"GLMTSL \(proven for single arms\)"),
        pytest.raises(ZeroDivisionError),
    ):
        gb.simulate(gb.envs.Lists(FIXED, size=2), P.GLMTSL(), horizon=10, seeds=1)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize(
    ("problem", "label"),
    [
        ("fresh revenues", "TSMNL"),
        ("equal revenues", "OFUMNLPlus, code"),
        ("slates", "SlateGLMTS"),
        ("cascade", "GLMTSL"),
    ],
)
def test_the_regret_is_that_of_a_separate_version(problem, label):
    """benchmarks/assortments.py compares all the figures."""
    env, horizon, rows = choice_models.reference_figures()[problem]
    policy, mean, error = rows[label]
    assert choice_models.agrees(final(gb.simulate(env, policy, horizon=horizon, seeds=32, block_size=16)), mean, error)


@pytest.mark.slow
@pytest.mark.optimised
def test_the_set_of_choices_holds_theta_as_often_as_it_claims():
    policies = gb.sweep(P.OFUGLB(), scale=[1, 0.3])
    runs = gb.simulate(ASSORTMENTS, policies, horizon=60, seeds=2048, coverage=True)
    whole, narrowed = runs.escaped.mean("seed").values[0]
    assert whole <= 0.05 < narrowed and not runs.failed_fits.any()
