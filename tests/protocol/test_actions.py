"""Assortments, outcomes, lists and slates: their sets, their histories and their environments."""

import dataclasses
import itertools
from typing import NamedTuple

import choice_models
import cvxpy
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from choice_models import BERNOULLI, chances
from helpers import many_keys, slow
from jax import lax
from scipy import stats
from scipy.special import expit

import glbjax as gb
from glbjax._backend.tracing import numerics, solving_to
from glbjax.families.multinomial import Multinomial
from glbjax.protocol import (
    ActionKind,
    Arm,
    Assortment,
    Decision,
    Ellipsoid,
    Feedback,
    FiniteArms,
    MultiOutcome,
    Policy,
    Problem,
    RankedList,
    Slate,
    Wrapper,
)
from glbjax.solvers.objective import Loss

ITEMS = np.array([[0.9, 0.1], [-0.2, 0.8], [0.55, 0.6], [-0.5, 0.35], [0.1, -0.7]])
THETA = np.array([1.2, -0.8])
FIXED = gb.envs.FixedArms(ITEMS, THETA, BERNOULLI, norm_bound=2.0)
CHANGING = gb.envs.ChangingArms(dim=2, n_arms=5, theta=THETA, norm_bound=2.0, family=BERNOULLI)
REVENUES = np.array([0.3, 1.0, 0.6, 0.9, 0.5])
PARTS = np.array([[1.0, -0.5], [-0.4, 1.0], [0.2, 0.3]])
KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def _in_float64():
    with jax.enable_x64(True):
        yield


def uniform_play(env, horizon=3000):
    metrics = {"earned": gb.metrics.Reward(), "pulls": gb.metrics.Pulls()}
    run = gb.trace(env, gb.policies.Uniform(), horizon=horizon, block_size=1, metrics=metrics)
    assert not run.failed_fits.any()
    np.testing.assert_allclose(run.earned, run.reward.cumsum())
    return run


def assert_drawn_at(outcomes, means):
    """In each place, and also where the chance is above its median there."""
    for chosen in (True, means > np.median(means, axis=0)):
        errors = (chosen * (outcomes - means)).sum(axis=0) / np.sqrt((chosen * means * (1 - means)).sum(axis=0))
        assert np.abs(errors).max() < 4


@pytest.mark.parametrize("precision", ["float64", slow("float32")])
def test_the_best_assortment_is_that_of_trying_every_subset_at_any_size_of_utility(precision):
    rng = np.random.default_rng(0)
    sizes = np.repeat([0.3, 2, 10, 30, 300, 1e6], 40)[:, None]
    utilities = (sizes * rng.normal(size=(240, 7))).astype(precision).astype(float)
    revenues = rng.uniform(size=(240, 7)).astype(precision).astype(float)
    revenues[::5, :3] = [0, 0.5, 0.5]
    available = rng.uniform(size=(240, 7)) < 0.8

    def choose(utilities, revenues, available):
        arms = Assortment(size=3, outside=2.0).over(FiniteArms(jnp.eye(7), available), revenues)
        arm = arms.argmax(utilities, KEY)
        return arm.index, arms.offers(arm) & arm.valid

    with numerics(precision):
        chosen, is_sound = jax.device_get(jax.jit(jax.vmap(choose))(utilities, revenues, available))
    assert is_sound.all() and (chosen < 0).any()
    for index, own, prices, mask in zip(chosen, utilities, revenues, available, strict=True):
        index = index[index >= 0]
        best = choice_models.best_by_trying(own[mask], prices[mask], 3, outside=2.0)
        assert chances(own[index], 2.0) @ prices[index] >= best - {"float64": 1e-12, "float32": 2e-5}[precision]
        # Beside an overwhelming item, a cheaper one would cost less than a rounding.
        assert (prices[index] >= best - 2e-5).all()


@pytest.mark.slow
def test_a_list_is_ranked_with_fair_ties_and_a_nan_is_reported():
    arms = RankedList(size=4).over(FiniteArms(np.eye(7), np.arange(7) != 6))
    scores = jnp.array([1.0, jnp.inf, 1 + 2e-16, -jnp.inf, 1.0, 1.0, 9.0])
    chosen = np.asarray(jax.jit(jax.vmap(lambda key: arms.argmax(scores, key).index))(many_keys(2400)))
    orders, counts = np.unique(chosen, axis=0, return_counts=True)
    assert orders.tolist() == [[1, *rest] for rest in itertools.permutations([0, 2, 4, 5], 3)]
    assert stats.chisquare(counts).pvalue > 1e-3
    few = RankedList(size=4).over(FiniteArms(np.eye(7), np.arange(7) < 3))
    arm = few.argmax(jnp.array([jnp.nan, 1, 2, 9, 9, 9, 9]), KEY)
    assert arm.index.tolist() == [2, 1, 0, -1] and not arm.valid
    offered = [few.offers(few.take(index)) for index in ([0, 1], [0, 0], [0, 3], [0, 7], [-2])]
    assert offered == [True, False, False, False, False]


@pytest.mark.parametrize(("items", "revenues"), [(FIXED, REVENUES), slow(CHANGING, "uniform"), slow(FIXED, 2.0)])
def test_assortments_follow_the_model(items, revenues):
    run = uniform_play(gb.envs.Assortments(items, size=2, revenues=revenues, outside=0.5), 1500)
    rows = run.arms.broadcast_like(run.t).transpose("t", "arm", "feature").values
    prices = np.broadcast_to(run.revenues, (1500, 5))
    own_prices = np.take_along_axis(prices, run.choice.values, axis=1)
    np.testing.assert_array_equal(run.features, np.take_along_axis(rows, run.choice.values[..., None], axis=1))
    means = chances(run.features.values @ THETA, 0.5)
    assert_drawn_at(run.outcome.values, means)
    assert set(run.outcome.sum("place").values) == {0, 1}
    np.testing.assert_allclose(run.reward, (run.outcome * own_prices).sum("place"))
    best = [choice_models.best_by_trying(rows[t] @ THETA, prices[t], 2, 0.5) for t in range(50)]
    np.testing.assert_allclose(run.regret[:50], (best - (means * own_prices).sum(axis=1)[:50]).cumsum())
    assert stats.chisquare(np.unique(run.choice, axis=0, return_counts=True)[1], 75).pvalue > 1e-3
    np.testing.assert_array_equal(run.pulls[-1], np.bincount(run.choice.values.ravel()))


@pytest.mark.slow
def test_outcomes_follow_the_model():
    run = uniform_play(gb.envs.Outcomes(FIXED, theta=PARTS, revenues=REVENUES[:3]))
    means = chances(ITEMS @ PARTS.T)
    assert_drawn_at(run.outcome.values, means[run.choice])
    worths = means @ REVENUES[:3]
    np.testing.assert_allclose(run.regret, (worths.max() - worths[run.choice]).cumsum())
    np.testing.assert_allclose(run.reward, run.outcome.values @ REVENUES[:3])
    np.testing.assert_array_equal(run.features[0], np.kron(np.eye(3), ITEMS[run.choice[0]]))
    np.testing.assert_array_equal(run.pulls[-1], np.bincount(run.choice))


@pytest.mark.parametrize("feedback", ["cascade", slow("each")])
def test_lists_follow_the_model(feedback):
    run = uniform_play(gb.envs.Lists(FIXED, size=3, feedback=feedback))
    means, best = expit(ITEMS @ THETA)[run.choice], np.sort(expit(ITEMS @ THETA))[-3:]
    if feedback == "each":
        np.testing.assert_allclose(run.regret, (best.sum() - means.sum(axis=1)).cumsum())
    else:
        np.testing.assert_allclose(run.regret, ((1 - means).prod(axis=1) - (1 - best).prod()).cumsum())
        means = means * (1 - means).cumprod(axis=1) / (1 - means)
        assert run.reward.max() == 1
    assert_drawn_at(run.outcome.values, means)
    is_best = (np.sort(run.choice, axis=1) == np.sort((ITEMS @ THETA).argsort()[-3:])).all(axis=1)
    assert is_best.any() and not np.diff(run.regret, prepend=0)[is_best].any()


@pytest.mark.slow
def test_slates_follow_the_model():
    run = uniform_play(gb.envs.Slates(slots=3, n_items=4, dim=2, theta=PARTS, family=BERNOULLI))
    scores = (run.arms.values @ PARTS.ravel()).reshape(-1, 3, 4)
    own = np.take_along_axis(scores, run.choice.values[..., None], axis=2).sum(axis=(1, 2))
    np.testing.assert_allclose(run.features.values @ PARTS.ravel(), own, atol=1e-12)
    np.testing.assert_allclose(np.linalg.norm(run.features, axis=1), 1)
    np.testing.assert_allclose(run.regret, (expit(scores.max(axis=2).sum(axis=1)) - expit(own)).cumsum())
    assert_drawn_at(run.reward.values, expit(own))
    assert len(np.unique(run.choice, axis=0)) == 64


@pytest.mark.slow
def test_no_slate_is_ever_listed():
    env = gb.envs.Slates(slots=12, n_items=50, dim=1, theta_norm=2.0, family=BERNOULLI)
    assert not gb.simulate(env, gb.policies.GLMTSL(), horizon=30, seeds=4).failed_fits.any()


class Data(NamedTuple):
    x: np.ndarray
    offered: np.ndarray
    taken: np.ndarray


def choices_made(rounds, size=3, dim=2, outside=1.0, seed=0):
    rng = np.random.default_rng(seed)
    offered = np.arange(size) < rng.integers(1, size + 1, (rounds, 1))
    x = offered[..., None] * rng.uniform(-0.7, 0.7, (rounds, size, dim))
    p = chances(np.where(offered, x @ np.resize(THETA, dim), -np.inf), outside)
    taken = rng.multinomial(1, np.c_[p, 1 - p.sum(axis=1)])[:, :-1]
    return Data(x, offered, taken.astype(float))


def history_of(kind, data):
    problem = Problem(family=BERNOULLI, dim=data.x.shape[2], horizon=len(data.x), norm_bound=2.0, arm_bound=1.0)
    problem = dataclasses.replace(problem, action=kind)

    def add(history, row):
        x, offered, taken = row
        arm = Arm(features=x, index=jnp.where(offered, 0, -1))
        return history.add(Feedback(arm=arm, reward=taken, count=jnp.ones(()), t=jnp.int32(1))), None

    return problem, lax.scan(add, problem.history(), data)[0]


def convex_loss(data, theta, outside):
    utilities = [data.x[:, place] @ theta - 1e3 * ~data.offered[:, place] for place in range(data.x.shape[1])]
    stacked = cvxpy.vstack([np.full(len(data.x), np.log(outside)), *utilities])
    return cvxpy.sum(cvxpy.log_sum_exp(stacked, axis=0)) - np.einsum("sk,skd->d", data.taken, data.x) @ theta


@pytest.mark.parametrize("norm_bound", [None, slow(0.5)])
def test_the_multinomial_fit_agrees_with_cvxpy(norm_bound):
    data, shift = choices_made(90, outside=0.6), np.array([1.0, -2.0])
    problem, history = history_of(Assortment(size=3, outside=0.6), data)
    with solving_to(1e-5):
        fit = history.fit(problem, ridge=0.7, shift=shift, norm_bound=norm_bound)
        hessian = history.hessian(problem, THETA)
    theta = cvxpy.Variable(2)
    objective = convex_loss(data, theta, 0.6) + 0.35 * cvxpy.sum_squares(theta) - shift @ theta
    cvxpy.Problem(cvxpy.Minimize(objective), [cvxpy.norm(theta) <= (norm_bound or 100)]).solve(cvxpy.CLARABEL)
    assert fit.converged
    np.testing.assert_allclose(fit.theta, theta.value, atol=3e-4)
    expected = choice_models.derivatives(*data, THETA, 0.6)
    np.testing.assert_allclose(hessian, expected[1], rtol=1e-5)
    np.testing.assert_allclose(history.gradient(problem, THETA), expected[0])
    np.testing.assert_allclose(history.loss(problem, THETA), choice_models.loss(*data, THETA, 0.6))


@pytest.mark.slow
@pytest.mark.parametrize("dim", [2, 5, 14])
def test_the_fit_to_outcomes_agrees_with_statsmodels(dim):
    """With 6, 15 and 42 parameters, the history has a summary of the order 4, one of the order 3, and none."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(900, dim)) / dim**0.5
    p = chances(x @ rng.normal(size=(dim, 3)))
    taken = rng.multinomial(1, np.c_[1 - p.sum(axis=1), p])
    rows = np.stack([np.kron(np.eye(3), one) for one in x])
    problem, history = history_of(MultiOutcome(revenues=[1, 1, 1]), Data(rows, np.ones((900, 3), bool), taken[:, 1:]))
    expected = sm.MNLogit(taken.argmax(axis=1), x).fit(disp=0)
    fit = history.fit(problem)
    error = fit.theta - expected.params.T.ravel()
    assert fit.converged and error @ np.linalg.solve(expected.cov_params(), error) < 0.032**2


@pytest.mark.slow
def test_size_one_has_the_fit_and_the_hessian_of_the_bernoulli_bandit():
    data = choices_made(700, size=1)
    expected = sm.Logit(data.taken[:, 0], data.x[:, 0]).fit(disp=0)
    for kind in (Assortment(size=1), MultiOutcome(revenues=[1]), RankedList(size=1, feedback="cascade")):
        problem, history = history_of(kind, data)
        with solving_to(1e-6):
            np.testing.assert_allclose(history.fit(problem).theta, expected.params, atol=1e-6)
            hessian = history.hessian(problem, expected.params)
        np.testing.assert_allclose(hessian, np.linalg.inv(expected.cov_params()), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("dim", [3, 13])
def test_a_summary_of_choices_is_within_its_bounds_and_has_every_order(dim):
    data = choices_made(600, size=4, dim=dim, outside=0.5)
    data = data._replace(x=data.x / dim**0.5)
    problem, history = history_of(Assortment(size=4, outside=0.5), data)
    block = jax.tree.map(
        lambda leaf: jnp.asarray(leaf)[None], (history.model, history.rows(problem), history._summary())
    )
    taylor = Loss(*block, 0.0, 1).taylor
    anchor, direction = np.asarray(taylor.anchor[:, 0]), np.random.default_rng(0).normal(size=dim) / dim**0.5
    errors = []
    for length in (0.4, 0.2, 0.1):
        theta = anchor + length * direction
        value, gradient, hessian, bounds = jax.tree.map(lambda leaf: leaf[..., 0], taylor.at(theta[:, None]))
        true_gradient, true_hessian = choice_models.derivatives(*data, theta, 0.5)
        rise = choice_models.loss(*data, theta, 0.5) - choice_models.loss(*data, anchor, 0.5)
        miss = gradient - true_gradient
        errors.append(np.sqrt(miss @ np.linalg.solve(true_hessian, miss)))
        assert abs(value - rise) <= bounds.value and errors[-1] <= bounds.gradient
        assert np.abs(np.linalg.eigvals(np.linalg.solve(true_hessian, hessian)) - 1).max() <= bounds.hessian
    assert errors[1] / errors[2] == pytest.approx(2**taylor.summary.order, rel=0.2)


def test_the_fifth_cumulant_is_within_its_constant():
    """As a quadratic form in one direction, for laws of range 1 in the other."""
    rng = np.random.default_rng(0)
    p = rng.dirichlet(np.full(4, 0.4), 20_000) + 1e-9
    y = np.c_[np.zeros(len(p)), np.ones(len(p)), rng.uniform(size=(len(p), 2))]
    y -= (p * y).sum(axis=1, keepdims=True)
    variance, third = ((p * y**power).sum(axis=1, keepdims=True) for power in (2, 3))
    cross = (p**0.5 * y)[:, :, None] * (p**0.5 * y**2)[:, None]
    form = np.eye(4) * (y**3 - 3 * variance * y - third)[:, None] - 3 * (cross + cross.swapaxes(1, 2))
    centring = np.eye(4) - p[:, :, None] ** 0.5 * p[:, None] ** 0.5
    assert 0.9 < np.abs(np.linalg.eigvalsh(centring @ form @ centring)).max() <= Multinomial.higher_concordance


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [1, 300])
def test_the_noise_of_choices_has_the_hessian_as_its_covariance(rounds):
    data = choices_made(rounds, dim=4)
    problem, history = history_of(Assortment(size=3), data)
    theta = np.resize(THETA, 4)
    draws = jax.jit(jax.vmap(lambda key: history.fitted_noise(problem, theta, key)))(many_keys(4000))
    hessian = choice_models.derivatives(*data, theta)[1]
    np.testing.assert_allclose(draws.T @ draws / 4000, hessian, atol=0.1 * hessian.max())


@pytest.mark.slow
def test_the_set_of_choices_gives_cvxpys_bounds_and_their_best_assortment():
    data = choices_made(150)
    problem, history = history_of(Assortment(size=3), data)
    rng = np.random.default_rng(2)
    rows, revenues = rng.uniform(-0.7, 0.7, (9, 2)), rng.uniform(size=9)
    arms = Assortment(size=2).over(FiniteArms(rows), revenues)
    with solving_to(1e-4):
        center = history.fit(problem, norm_bound=2.0).theta
        region = history.sublevel_set(problem, center, 6.0)
        upper, chosen = region.upper(rows), region.best(arms, KEY)
    theta = cvxpy.Variable(2)
    limits = [cvxpy.norm(theta) <= 2, convex_loss(data, theta, 1) <= choice_models.loss(*data, np.array(center)) + 6]
    expected = np.array([cvxpy.Problem(cvxpy.Maximize(row @ theta), limits).solve(cvxpy.CLARABEL) for row in rows])
    np.testing.assert_allclose(upper, expected, atol=1e-3)
    assert chosen.solved and set(chosen.index.tolist()) == set(choice_models.best(expected, revenues, 2))
    for move in ([0.1, 0], [-0.9, 0.5], [60, 0]):
        rise = choice_models.loss(*data, np.array(center) + move) - choice_models.loss(*data, np.array(center))
        assert region.excess(center + np.array(move)) == pytest.approx(rise)


@pytest.mark.slow
def test_the_optimistic_arm_has_the_greatest_mean_over_the_corners_of_its_box():
    rng = np.random.default_rng(0)
    arms = MultiOutcome(revenues=REVENUES[:3]).over(FiniteArms(ITEMS))
    centers = rng.normal(size=(40, 6))
    chosen = jax.jit(jax.vmap(lambda center: Ellipsoid(center, jnp.eye(6), 1.5).best(arms, KEY).index))(centers)
    signs = np.array(list(itertools.product([-1, 1], repeat=3)))[:, None]
    for center, index in zip(centers, chosen, strict=True):
        corners = ITEMS @ center.reshape(3, 2).T + 1.5 * signs * np.linalg.norm(ITEMS, axis=1)[:, None]
        assert index == (chances(corners) @ REVENUES[:3]).max(axis=0).argmax()


@pytest.mark.slow
def test_a_cascade_keeps_only_what_was_seen():
    x = np.random.default_rng(0).uniform(-0.5, 0.5, (3, 3, 2))
    clicks = np.array([[0, 1, 0], [0, 0, 0], [1, 0, 0]], float)
    offered = np.array([[1, 1, 1], [1, 1, 0], [1, 1, 1]], bool)
    problem, history = history_of(RankedList(size=3, feedback="cascade"), Data(x, offered, clicks))
    rows = history.rows(problem)
    assert rows.count[:10].tolist() == [1, 1, 0, 1, 1, 0, 1, 0, 0, 0]
    assert rows.total[:9].tolist() == clicks.ravel().tolist()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gb.envs.Assortments(FIXED, size=6), "only 5 arms"),
        (lambda: gb.envs.Assortments(FIXED, size=2, revenues=[1, 2]), "5 items, but 2 revenues"),
        (lambda: gb.envs.Assortments(FIXED, size=2, revenues=-REVENUES), "at least 0"),
        (lambda: gb.envs.Assortments(FIXED, size=2, revenues="unifrom"), "uniform"),
        (lambda: gb.envs.Assortments(gb.envs.FixedArms(ITEMS, THETA, gb.families.Poisson()), size=2), "Bernoulli"),
        (lambda: gb.envs.Lists(gb.envs.UnitBall(dim=2, theta=THETA, family=BERNOULLI), size=2), "finite set"),
        (lambda: gb.envs.Lists(gb.envs.Lists(CHANGING, size=2), size=2), "single arms"),
        (lambda: gb.envs.Dueling(gb.envs.Lists(FIXED, size=2)), "single arms"),
        (lambda: gb.envs.Outcomes(FIXED, theta=PARTS, revenues=[1, 2]), "3 rows, but there are 2 revenues"),
        (lambda: gb.envs.Outcomes(FIXED, theta=PARTS.T, revenues=[1, 2]), "3 entries, but the arms have 2"),
        (lambda: gb.envs.Outcomes(gb.envs.Rotating(FIXED), theta=PARTS, revenues=[1, 2, 3]), "must not move"),
        (lambda: gb.envs.Slates(slots=2, n_items=3, dim=3, theta=PARTS, family=BERNOULLI), r"\(6,\) or \(2, 3\)"),
        (lambda: Slate(slots=2).over(FiniteArms(ITEMS)), "shared equally"),
    ],
)
def test_a_problem_that_makes_no_sense_is_refused(make, message, no_compiling):
    with pytest.raises(ValueError, match=message):
        gb.simulate(make(), gb.policies.Uniform(), horizon=10, seeds=1)


def test_what_is_for_single_arms_is_refused_by_name(no_compiling):
    env = gb.envs.Assortments(FIXED, size=2)
    with pytest.raises(ValueError, match="GLBOMD is not for assortments"):
        gb.simulate(env, gb.policies.GLBOMD(), horizon=10, seeds=1)
    with pytest.raises(ValueError, match="UCBMNL is not for arms"):
        gb.simulate(FIXED, gb.policies.UCBMNL(), horizon=10, seeds=1)
    with pytest.raises(ValueError, match='only radius="lipschitz"'):
        gb.simulate(env, gb.policies.OFUGLB(radius="mixing"), horizon=10, seeds=1)
    with pytest.raises(ValueError, match="single arms"):
        gb.identify(env, gb.policies.GLMTSL(), horizon=10, seeds=1)


class WithCost(ActionKind):
    name = "arms with a cost"


class Costly(Wrapper):
    def problem(self, horizon):
        return dataclasses.replace(self.base.problem(horizon), action=WithCost())

    def pull(self, problem, state, observation, arm, key):
        return {"gain": self.base.pull(problem, state, observation, arm, key), "cost": arm.features**2}

    def worth(self, problem, state, observation, arm, outcome):
        return outcome["gain"] - outcome["cost"].sum()


class Undeclared(Costly):
    problem = Wrapper.problem


class Accountant(Policy):
    plays = ("arms with a cost",)

    def init(self, problem, key):
        return jnp.zeros(2)

    def select(self, problem, state, observation, key):
        return state, Decision(arm=observation.arms.random(key))

    def update(self, problem, state, feedback, key):
        return state + feedback.reward["cost"]

    def diagnostics(self, state):
        return {"spent": state}


@pytest.mark.parametrize("engine", ["xla", slow("python"), slow("kernel"), slow("draft")])
def test_an_outcome_of_ones_own_reaches_the_policy_and_the_trace(engine):
    env = gb.envs.Delayed(Costly(FIXED.instance(KEY)), delay=2)
    run = gb.trace(env, Accountant(), horizon=20, block_size=1, engine=engine, metrics={"sum": gb.metrics.Reward()})
    np.testing.assert_allclose(run.outcome_cost, ITEMS[run.choice] ** 2)
    np.testing.assert_allclose(run["sum"], (run.outcome_gain - run.outcome_cost.values.sum(axis=1)).cumsum())
    np.testing.assert_allclose(run.spent[3:], run.outcome_cost.values.cumsum(axis=0)[:-3])


@pytest.mark.slow
def test_the_contract_is_checked_on_an_environment_of_ones_own():
    assert gb.testing.check_policy(Accountant(), Costly(FIXED.instance(KEY))) == {}
    with pytest.raises(ValueError, match="give check_policy your own"):
        gb.testing.check_policy(Accountant())
    with pytest.raises(ValueError, match=r"pull must return one number.*ActionKind"):
        gb.simulate(Undeclared(FIXED.instance(KEY)), gb.policies.Uniform(), horizon=5, seeds=1)


class PricedAssortment(Assortment):
    name = "assortments with a cost"
    outcome_shape = None


class Priced(Costly):
    def problem(self, horizon):
        return dataclasses.replace(self.base.problem(horizon), action=PricedAssortment(size=2))

    def worth(self, problem, state, observation, arm, outcome):
        return outcome["gain"].sum()


class IgnoresCost(gb.policies.GLMTSL):
    plays = ("assortments with a cost",)

    def update(self, problem, state, feedback, key):
        return super().update(problem, state, dataclasses.replace(feedback, reward=feedback.reward["gain"]), key)


@pytest.mark.slow
def test_an_assortment_can_have_an_outcome_of_ones_own():
    plain = gb.envs.Assortments(FIXED, size=2)
    priced = gb.trace(Priced(plain.instance(KEY)), IgnoresCost(), horizon=30, block_size=1)
    np.testing.assert_array_equal(priced.choice, gb.trace(plain, gb.policies.GLMTSL(), horizon=30, block_size=1).choice)
    metrics = {"simple": gb.metrics.SimpleRegret(ridge=1.0)}
    with pytest.warns(UserWarning, match="one number as the reward"):
        gb.trace(Costly(FIXED.instance(KEY)), Accountant(), horizon=3, block_size=1, metrics=metrics)


def test_fresh_revenues_share_no_draw_with_the_items():
    def lengths(key, n_arms, dim):
        return jnp.stack([gb.protocol.keys.uniform(one, (n_arms,)) for one in [key, *jax.random.split(key)]], 1)

    items = gb.envs.ChangingArms(dim=3, n_arms=500, theta_norm=1, family=BERNOULLI, sampler=lengths, arm_bound=2)
    arms = gb.envs.Assortments(items, size=2, revenues="uniform").instance(KEY).arms(None, 1, KEY)
    assert np.abs(np.corrcoef(arms.revenues, arms.rows.T)[0, 1:]).max() < 0.2


def test_items_with_a_context_can_be_listed():
    users = gb.envs.Contextual(contexts=ITEMS, coefficients=PARTS, family=BERNOULLI)
    assert gb.envs.Lists(users, size=2).instance(KEY).problem(10).action.name == "lists"


@pytest.mark.slow
@pytest.mark.parametrize("kind", [MultiOutcome(revenues=[1, 0.3]), RankedList(size=3)])
def test_a_search_that_drops_rows_chooses_as_one_that_solves_them_all(kind):
    data = choices_made(120, size=2, dim=4)
    problem, history = history_of(Assortment(size=2), data)
    region = history.sublevel_set(problem, history.fit(problem, norm_bound=2.0), 5.0)

    def both(rows, available):
        arms = kind.over(FiniteArms(rows, available))
        return region.best(arms, KEY).index, arms.optimistic(region.upper, KEY).index

    rng = np.random.default_rng(0)
    rows = rng.uniform(-0.5, 0.5, (40, 8, 2 if isinstance(kind, MultiOutcome) else 4))
    with solving_to(1e-4):
        np.testing.assert_array_equal(*jax.jit(jax.vmap(both))(rows, rng.uniform(size=(40, 8)) < 0.8))
