"""Fits and optimistic choices along whole runs on changing arms, against solvers that read every row in float64."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
import reference
from hard_runs import CHECKED, HORIZON, NAMES, hard_run
from scipy import linalg, optimize

import glbjax as gb
from glbjax.protocol import Decision, Estimate, Policy

pytestmark = pytest.mark.optimised
STANDARD_ERRORS = {"float32": 0.032, "float64": 1e-5}


class Shown(Policy):
    """Perturbed-history exploration that shows its work. Row t has the weight 0, 0.5, 1 or 1.5."""

    def init(self, problem, key):
        fit, dim = Estimate.zeros(problem.dim), problem.dim
        return problem.history(), fit, fit, jnp.zeros(dim), jnp.zeros((dim, dim))

    def select(self, problem, state, observation, key):
        history, plain, *_ = state
        plain = history.fit(problem, plain, ridge=0.5)
        shift = history.fitted_noise(problem, plain.theta, key)
        perturbed = history.fit(problem, plain, ridge=0.5, shift=shift)
        state = history, plain, perturbed, shift, history.hessian(problem, plain.theta, ridge=0.5)
        return state, Decision(arm=observation.arms.best(perturbed.theta, key))

    def update(self, problem, state, feedback, key):
        return state[0].add(feedback, weight=feedback.t % 4 / 2), *state[1:]

    def diagnostics(self, state):
        return {"plain": state[1].theta, "perturbed": state[2].theta, "shift": state[3], "hessian": state[4]}


def check_fits(model, run, precision, delay=0):
    assert not run.failed_fits.any()
    halves = np.arange(1, HORIZON + 1) % 4
    half_model = model._replace(g=2 * model.g)  # each row is repeated once for each half of its weight
    for n in CHECKED:
        known = slice(0, max(n - delay, 0))
        x, y = (np.repeat(run[name].values[known].astype(float), halves[known], 0) for name in ("features", "reward"))
        now = {name: run[name].values[n].astype(float) for name in ("plain", "perturbed", "shift", "hessian")}
        for name, shift in [("plain", 0.0), ("perturbed", now["shift"])]:
            exact = reference.fit(half_model, x, y[None], 0.5, shift)[0]
            error = now[name] - exact
            assert error @ reference.hessian(half_model, x, exact, 0.5) @ error <= STANDARD_ERRORS[precision] ** 2, n
        ratios = linalg.eigvalsh(now["hessian"], reference.hessian(half_model, x, now["plain"], 0.5))
        assert np.abs(ratios - 1).max() <= STANDARD_ERRORS[precision], n


@pytest.mark.parametrize(
    ("name", "dim", "precision"),
    [
        *((name, 3, precision) for name, precision in zip(NAMES, itertools.cycle(["float32", "float64"]))),
        ("shifted half way", 3, "float64"),
        *(("Bernoulli", dim, "float32") for dim in (10, 34)),
        *(("shifted half way", dim, "float32") for dim in (14, 44)),
        ("Gaussian", 44, "float32"),
    ],
)
@pytest.mark.slow
def test_every_fit_is_within_the_tolerance(name, dim, precision):
    hard = hard_run(name, dim)
    settings = {"precision": precision, "tolerance": STANDARD_ERRORS[precision]}
    check_fits(hard.model, gb.trace(hard.env, Shown(), horizon=HORIZON, block_size=2, **settings), precision)


@pytest.mark.slow
def test_fits_on_the_unit_ball_with_late_rewards():
    model = reference.MODELS["Bernoulli"]
    env = gb.envs.Delayed(gb.envs.UnitBall(dim=3, theta_norm=3.0, family=model.family), delay=5)
    check_fits(model, gb.trace(env, Shown(), horizon=HORIZON, block_size=2), "float32", delay=5)


def exact_indices(hard, x, y, offered, threshold, start):
    """The greatest x·theta over the likelihood-ratio set for each arm, by SciPy."""
    model = hard.model

    def loss(theta):
        return reference.loss(model, x, y, theta) / threshold

    def slope(theta):
        return (model.mean(x @ theta) - y) @ x / model.g / threshold

    def least(fn, gradient, start, *constraints):
        ball = {"type": "ineq", "fun": lambda t: 1 - t @ t / hard.bound**2, "jac": lambda t: -2 * t / hard.bound**2}
        found = optimize.minimize(fn, start, jac=gradient, method="SLSQP", constraints=[ball, *constraints], tol=1e-12)
        assert all(one["fun"](found.x) > -1e-6 for one in (ball, *constraints))
        return found

    center = least(loss, slope, start)
    likely = {"type": "ineq", "fun": lambda theta: center.fun + 1 - loss(theta), "jac": lambda theta: -slope(theta)}
    return np.array([-least(lambda t, a=arm: -a @ t, lambda t, a=arm: -a, center.x, likely).fun for arm in offered])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dim", "kind"),
    [
        *((name, dim, "OFUGLB") for name, dim in zip(NAMES, itertools.cycle([2, 5]))),
        ("Bernoulli", 5, "OFULogPlus"),
    ],
)
def test_every_optimistic_choice_is_that_of_an_exact_solve(name, dim, kind):
    hard = hard_run(name, dim)
    run = gb.trace(
        hard.env, getattr(gb.policies, kind)(), horizon=HORIZON, coverage=True, block_size=2, tolerance=0.003
    )
    assert not run.failed_fits.any()
    close_calls = 0
    for n in CHECKED:
        x, y = run.features.values[:n].astype(float), run.reward.values[:n].astype(float)
        start = run.estimate.values[n].astype(float)
        index = exact_indices(hard, x, y, hard.arms[n], float(run.radius[n]) ** 2, start)
        # Arms tie within the square of that tolerance, times at most twice the longest arm's norm times theta's.
        tie = 2.25 * 2e-5 * hard.bound * np.linalg.norm(hard.arms[n], axis=1).max()
        assert index[run.choice[n]] >= index.max() - tie, n
        close_calls += tie < index.max() - np.sort(index)[-2] < 30 * tie
    assert close_calls >= 10
