"""The public parts of a policy, against NumPy and cvxpy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from helpers import feed, problem_of
from reference import MODELS

import glbjax as gb
from glbjax.protocol import Ellipsoid, FiniteArms, Gram, solve, widths

RNG = np.random.default_rng(0)
ARMS, PLAYED = RNG.uniform(-1, 1, (6, 3)), RNG.integers(5, size=300)
THETA, KEY = np.array([0.5, -0.3, 0.2]), jax.random.key(0)


def history_of(family, rewards, fixed, arms=ARMS):
    problem = problem_of(family, arms, 1000, fixed, norm_bound=2.0)
    return problem, feed(lambda h, f: h.add(f), problem.history(), arms, PLAYED[: len(rewards)], rewards)


@pytest.mark.parametrize("fixed", [True, False])
@pytest.mark.parametrize("name", ["Poisson", "Gaussian"])
def test_the_loss_and_its_derivatives_by_hand_and_by_autodiff(name, fixed):
    model, x = MODELS[name], ARMS[PLAYED]
    y = model.draw(np.random.default_rng(1), x @ THETA)
    arms = np.r_[ARMS[:5], 1e4 * ARMS[:1] * np.sign(ARMS[0] @ THETA)]  # the mean of the arm never pulled overflows

    @jax.jit
    def ours(theta):
        problem, history = history_of(model.family, y, fixed, arms)
        loss, gradient = jax.value_and_grad(history.loss, argnums=1)(problem, theta, ridge=0.7)
        hessian = jax.jacobian(history.gradient, argnums=1)(problem, theta, ridge=0.7)
        summed = jax.grad(lambda theta: history.sum(problem, lambda x, n, _: n * jnp.exp(x @ theta)))(theta)
        return loss, gradient, history.gradient(problem, theta, ridge=0.7), hessian, summed

    loss, by_autodiff, by_hand, hessian, summed = jax.tree.map(
        lambda a: a[1], jax.vmap(ours)(np.stack([0 * THETA, THETA]))
    )
    gradient = (model.mean(x @ THETA) - y) @ x / model.g + 0.7 * THETA
    assert loss == pytest.approx(reference.loss(model, x, y, THETA) + 0.35 * THETA @ THETA, rel=1e-4)
    np.testing.assert_allclose([by_autodiff, by_hand], [gradient] * 2, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(hessian, reference.hessian(model, x, THETA, 0.7), rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(summed, np.exp(x @ THETA) @ x, rtol=1e-3)


@pytest.mark.parametrize("fixed", [True, False])
@pytest.mark.parametrize("pulls", [0, 3])
def test_rows_that_are_empty_leave_the_gradient_finite_on_a_half_line(fixed, pulls):
    arms = np.c_[np.ones(6), ARMS[:, :2] / 4]
    theta = np.array([-1.0, 0.2, 0.1])
    problem, history = history_of(gb.families.Exponential(), np.ones(pulls), fixed, arms)
    x = arms[PLAYED[:pulls]]
    found = jax.jit(jax.grad(history.loss, argnums=1))(problem, theta)
    np.testing.assert_allclose(found, (-1 / (x @ theta) - 1) @ x, atol=1e-5)


@pytest.mark.parametrize(("family", "fixed"), [(gb.families.Bernoulli(), False), (gb.families.Beta(9.0), True)])
@pytest.mark.slow
def test_a_sublevel_set_is_that_of_the_valid_likelihood(family, fixed):
    x = ARMS[PLAYED[:80]]
    y = MODELS["Bernoulli"].draw(np.random.default_rng(2), x @ THETA)
    expected, _ = reference.indices("Bernoulli", x, y, ARMS, 2.0, 3.0)

    @jax.jit
    def ours():
        problem, history = history_of(family, y, fixed)
        center = history.fit(problem, norm_bound=2.0)
        region = history.sublevel_set(problem, center, 3.0)
        astray = history.sublevel_set(problem, jnp.full(3, 2.0), 3.0)
        inside = jnp.stack([region.contains(center.theta), region.contains(center.theta + 1)])
        arms = FiniteArms(ARMS)
        return region.upper(ARMS), region.best(arms, KEY), region.radius, inside, astray.best(arms, KEY)

    upper, best, radius, inside, astray = ours()
    np.testing.assert_allclose(upper, expected, atol=2e-3)
    assert best.index == np.argmax(expected) and best.solved and not astray.solved
    assert radius**2 == pytest.approx(3.0) and inside.tolist() == [True, False]


def test_the_matrices_and_the_ellipsoid():
    weights = np.linspace(0.5, 2, 6)
    gram = Gram.empty(3)
    for x, weight in zip(ARMS, weights, strict=True):
        gram = gram.add(x, weight)
    matrix = (ARMS.T * weights) @ ARMS + 0.3 * np.eye(3)
    inverse = np.linalg.inv(matrix)
    lengths = np.sqrt(np.einsum("ki,ij,kj->k", ARMS, inverse, ARMS))
    np.testing.assert_allclose(gram.matrix(0.3), matrix, rtol=1e-5)
    np.testing.assert_allclose(solve(matrix, ARMS), ARMS @ inverse, atol=1e-5)
    np.testing.assert_allclose(solve(matrix, ARMS[1]), inverse @ ARMS[1], atol=1e-5)
    np.testing.assert_allclose(widths(matrix, ARMS), lengths, rtol=1e-4)
    assert np.isnan(solve(-matrix, ARMS[0])).all()
    with pytest.raises(ValueError, match=r"got shapes \(3, 3\) and \(3, 6\)"):
        solve(matrix, ARMS.T)

    ellipsoid = Ellipsoid(THETA, matrix, 2.0)
    np.testing.assert_allclose(ellipsoid.upper(ARMS), ARMS @ THETA + 2 * lengths, rtol=1e-4)
    assert ellipsoid.best(FiniteArms(ARMS), KEY).index == np.argmax(ARMS @ THETA + 2 * lengths)
    edge = 2 * inverse @ ARMS[0] / lengths[0]
    assert ellipsoid.contains(THETA + 0.99 * edge) and not ellipsoid.contains(THETA + 1.01 * edge)
