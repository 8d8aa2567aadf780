"""When a row buffer's summary answers, and when the rows are read. Rows of NaN show which it was."""

import dataclasses
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from helpers import many_keys, problem_of, slow
from jax import lax
from reference import MODELS

import glbjax as gb
from glbjax._backend.tracing import solving_to
from glbjax.protocol import Arm, Family, Feedback, FiniteArms
from glbjax.solvers.summary import Taylor

BERNOULLI = MODELS["Bernoulli"]


@jax.jit
def filled(problem, x, y, weights):
    def add(history, row):
        arm = Arm(features=row[0], index=jnp.int32(0))
        return history.add(Feedback(arm=arm, reward=row[1], count=jnp.ones(()), t=jnp.int32(1)), row[2]), None

    return lax.scan(add, problem.history(), (x, y, weights))[0]


def history_of(name="Bernoulli", n=4000, dim=2, family=None, weights=None):
    """Only the first n of 4,000 rows count, so that all the histories have one shape."""
    x, y = reference.sample(name, 0, 4000, dim)
    x /= 2
    problem = problem_of(family or MODELS[name].family, x, 4000, fixed=False)
    weights = 1.0 * (np.arange(4000) < n) if weights is None else weights
    return problem, filled(problem, x, y, weights), x[:n], y[:n]


def without_rows(history):
    return eqx.tree_at(lambda buffer: buffer._x, history, jnp.full_like(history._x, jnp.nan))


@jax.jit
def fit(problem, history, start, shift):
    return history.fit(problem, start, ridge=1.0, shift=shift)


def reads_rows(problem, history, shift=(0.0, 0.0)):
    """Whether a fit does, even from its own answer."""
    shift = jnp.array(shift)
    estimate = fit(problem, history, jnp.zeros(2), shift)
    assert estimate.converged
    return not fit(problem, without_rows(history), estimate.theta, shift).converged


def test_a_fit_reads_the_rows_only_where_the_summary_is_not_enough():
    problem, history, *_ = history_of()
    assert not reads_rows(problem, history)
    assert not reads_rows(problem, history, shift=(10.0, -10.0))
    assert reads_rows(problem, history, shift=(150.0, -150.0))
    assert reads_rows(*history_of(n=12)[:2], shift=(2.0, -2.0))


def test_a_negative_weight_or_one_very_long_arm_sends_the_fits_to_the_rows():
    assert reads_rows(*history_of(weights=np.r_[np.ones(3999), -0.5])[:2])
    problem, history, x, y = history_of()
    x[0] *= 1e3
    y[0] = x[0] @ fit(problem, history, jnp.zeros(2), jnp.zeros(2)).theta > 0
    assert reads_rows(problem, filled(problem, x, y, np.ones(4000)), shift=(10.0, -10.0))


@pytest.mark.slow
def test_a_summary_answers_only_for_the_family_that_it_was_made_for():
    problem, history, *_ = history_of("Gaussian")
    assert not reads_rows(problem, history, shift=(1e4, 1e4))
    assert reads_rows(dataclasses.replace(problem, family=gb.families.Gaussian(2.0)), history)
    assert reads_rows(dataclasses.replace(problem, family=gb.families.Poisson()), history)


@pytest.mark.slow
def test_float64_asks_more_of_a_summary():
    with jax.enable_x64(True):
        assert reads_rows(*history_of()[:2], shift=(10.0, -10.0))
        assert not reads_rows(*history_of("Gaussian")[:2], shift=(10.0, -10.0))


def test_the_hessian_and_the_sets_read_the_rows_only_where_they_must():
    problem, history, x, y = history_of()
    theta = reference.fit(BERNOULLI, x, y[None], 0.0)[0]
    blind = without_rows(history)
    hessian = jax.jit(lambda history, theta: history.hessian(problem, theta))
    np.testing.assert_allclose(hessian(blind, theta), reference.hessian(BERNOULLI, x, theta, 0), atol=0.1)
    assert np.isnan(hessian(blind, theta + 2)).all()
    np.testing.assert_allclose(hessian(history, theta + 2), reference.hessian(BERNOULLI, x, theta + 2, 0), atol=0.01)

    @jax.jit
    def contains(history, point, threshold):
        return history.sublevel_set(problem, theta, threshold).contains(point)

    point = theta + 0.3
    excess = reference.loss(BERNOULLI, x, y, point) - reference.loss(BERNOULLI, x, y, theta)
    assert contains(blind, point, excess * 1.05) and not contains(history, point, excess * 0.95)
    assert not contains(blind, point, excess * 1.00005)
    assert contains(history, point, excess * 1.00005) and not contains(history, point, excess * 0.99995)


@pytest.mark.slow
def test_the_search_reads_the_rows_only_for_a_close_call():
    problem, history, x, y = history_of()
    theta = reference.fit(BERNOULLI, x, y[None], 0.0)[0]
    index, _ = reference.indices("Bernoulli", x, y, np.diag(np.sign(theta)), 5.0, 4.0)

    @jax.jit
    def best(history, lead):
        arms = FiniteArms(jnp.diag(np.sign(theta) * jnp.array([1, 1 + lead]) / index))
        return history.sublevel_set(problem, theta, 4.0).best(arms, jax.random.key(0))

    assert (index > 0).all()
    with solving_to(0.003):  # at the default, a lead of 1e-4 is a tie
        for lead in (-0.05, 0.05):
            arm = best(without_rows(history), lead)
            assert arm.solved and arm.index == (lead > 0)
        for lead in (-1e-4, 1e-4):
            assert best(history, lead).index == (lead > 0) and not best(without_rows(history), lead).solved


@pytest.mark.parametrize("kind", ["fitted", "constant"])
@pytest.mark.slow
def test_noise_has_the_same_covariance_from_the_summary_as_from_the_rows(kind):
    @jax.jit
    def draws(problem, history, theta):
        if kind == "fitted":
            return jax.vmap(lambda key: history.fitted_noise(problem, theta, key))(many_keys(10_000))
        return jax.vmap(lambda key: history.noise(problem, 0.3, key))(many_keys(10_000))

    for n, from_summary in [(4000, True), (10, False)]:
        problem, history, x, y = history_of(n=n)
        theta = reference.fit(BERNOULLI, x, y[None], 1.0)[0]
        assert np.isfinite(draws(problem, without_rows(history), theta)).all() == from_summary
        covariance = reference.hessian(BERNOULLI, x, theta, 0) if kind == "fitted" else 0.3 * x.T @ x
        white = np.linalg.solve(np.linalg.cholesky(covariance), np.asarray(draws(problem, history, theta)).T)
        np.testing.assert_allclose(white @ white.T / 10_000, np.eye(2), atol=0.05)

    # On collinear arms the covariance is singular, so it has no factor.
    problem, _, x, y = history_of()
    noise = np.asarray(draws(problem, filled(problem, x[:, [0, 0]], y, np.ones(4000)), jnp.zeros(2)))
    np.testing.assert_allclose(noise[:, 0], noise[:, 1], rtol=1e-5)
    assert noise[:, 0].var() == pytest.approx((0.25 if kind == "fitted" else 0.3) * x[:, 0] @ x[:, 0], rel=0.05)


@pytest.mark.parametrize(
    ("name", "dim"), [("Bernoulli", 2), slow("Poisson", 2), slow("Poisson", 9), slow("Poisson", 13)]
)
def test_no_prediction_is_farther_off_than_its_bound(name, dim):
    model, rng = MODELS[name], np.random.default_rng(2)
    with jax.enable_x64(True):
        _, history, x, y = history_of(name, dim=dim)
        anchor = np.asarray(history.summary.anchor)
        points = anchor + rng.normal(size=(200, dim)) * 10 ** rng.uniform(-2, 0, (200, 1)) / np.sqrt(dim)
        block = jax.tree.map(lambda leaf: jnp.repeat(jnp.asarray(leaf)[None], 200, 0), history.summary)
        found = jax.device_get(jax.jit(lambda block: Taylor(block, block.family, 0.0, 200).at(points.T))(block))
    value = reference.loss(model, x, y, points) - reference.loss(model, x, y, anchor)
    whiten = np.linalg.inv(np.linalg.cholesky(reference.hessian(model, x, points, 0)))
    gradient = reference.scores(whiten, found.gradient.T - (model.mean(points @ x.T) - y) @ x)
    hessian = np.linalg.eigvalsh(whiten @ found.hessian.transpose(2, 0, 1) @ whiten.transpose(0, 2, 1)) - 1
    errors = [np.abs(found.value - value), np.linalg.norm(gradient, axis=1), np.abs(hessian).max(axis=1)]
    for error, bound in zip(errors, found.errors, strict=True):
        assert np.isfinite(bound).mean() > 0.9 and not (error > bound + 1e-10).any()


@pytest.mark.parametrize("name", MODELS)
def test_each_family_is_as_curved_as_its_flatness_says(name):
    model = MODELS[name]
    for bound in np.geomspace(0.1, 300 if name == "Bernoulli" else 20, 25):
        z = np.linspace(-bound, min(bound, 0) if name == "Bernoulli" else bound, 401)[:, None]  # it is symmetric
        y = np.linspace(-bound, bound, 802)
        apart = np.abs(y - z) > bound / 50
        above_tangent = model.psi(y) - model.psi(z) - model.mean(z) * (y - z)
        needed = (model.slope(z) * (y - z) ** 2 / 2)[apart] / above_tangent[apart]
        assert needed.max() <= model.family.flatness(bound) * (1 + 1e-6)


class Signs(Family):
    """Rewards of -1 and 1."""

    self_concordance: ClassVar = 2.0
    higher_concordance: ClassVar = 8.0

    def log_partition(self, z):
        return jnp.logaddexp(z, -z)

    def curvature(self, z):
        return 1 / jnp.cosh(z) ** 2

    def sample(self, key, z):
        return 2.0 * jax.random.bernoulli(key, jax.nn.sigmoid(2 * z)) - 1


@pytest.mark.slow
def test_a_family_of_ones_own_gets_a_summary_by_stating_a_bound_that_holds():
    class Silent(Signs):
        higher_concordance: ClassVar = None

    class Boastful(Signs):
        higher_concordance: ClassVar = 2.0

    class Kinked(Signs):
        higher_concordance: ClassVar = 8.0

        def curvature(self, z):
            return 1 / jnp.cosh(jnp.sign(z) * z) ** 2

    class Flat(Signs):
        def flatness(self, bound):
            return 1 + bound**2 / 10

    class FlatEnough(Signs):
        def flatness(self, bound):
            return 1 + bound

    gb.envs.ChangingArms(dim=2, n_arms=3, theta_norm=1.0, family=FlatEnough())
    assert not reads_rows(*history_of(family=Signs())[:2])
    assert reads_rows(*history_of(family=Silent())[:2])
    for family, message in [
        (Boastful(), "its higher_concordance is 2"),
        (Kinked(), "jump at z = "),
        (Flat(), "too small"),
    ]:
        with pytest.raises(ValueError, match=message):
            gb.envs.ChangingArms(dim=2, n_arms=3, theta_norm=1.0, family=family)


def test_a_gradient_passes_through_a_history_with_a_summary():
    x, y = reference.sample("Bernoulli", 0, 40, 2)
    problem = problem_of(BERNOULLI.family, x, 40, fixed=False)
    theta = np.array([0.3, -0.2])
    slopes = jax.jit(jax.grad(lambda weights: filled(problem, x, y, weights).loss(problem, theta)))(np.ones(40))
    np.testing.assert_allclose(slopes, BERNOULLI.psi(x @ theta) - y * (x @ theta), atol=1e-5)


def test_a_derivative_of_the_hessian_comes_from_the_rows():
    problem, history, x, y = history_of()
    theta = reference.fit(BERNOULLI, x, y[None], 1.0)[0]

    def hessian(weight):
        return filled(problem, x, y, jnp.full(4000, weight)).hessian(problem, theta)

    _, slope = jax.jvp(hessian, (1.0,), (1.0,))
    np.testing.assert_allclose(slope, reference.hessian(BERNOULLI, x, theta, 0), atol=0.01)
    _, slope = jax.jvp(lambda point: without_rows(history).hessian(problem, point), (theta,), (theta,))
    assert np.isnan(slope).all()


def test_the_built_in_families_that_have_a_summary_and_a_subclass_that_loses_it():
    class Clipped(gb.families.Bernoulli):
        def residual(self, z, count, total):
            return jnp.clip(super().residual(z, count, total), -0.6, 0.6)

    families = [*(model.family for model in MODELS.values()), gb.families.Binomial(3), gb.families.Beta(4.0)]
    assert all(family.can_be_summarised for family in families) and not Clipped().can_be_summarised
