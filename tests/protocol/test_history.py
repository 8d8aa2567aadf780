import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from helpers import feed, many_keys, problem_of
from reference import MODELS

import glbjax as gb
from glbjax.protocol import when


@pytest.mark.parametrize(("fixed", "dim"), [(True, 3), (False, 3), (True, 14), (False, 14)])
def test_both_histories_match_the_raw_data(fixed, dim):
    """Each seed has arms of its own and keeps a different number of rows, across several chunks of the buffer."""
    model, rng, kept = MODELS["Poisson"], np.random.default_rng(0), np.array([0, 40, 600])
    arms, played = rng.normal(size=(3, 20, dim)) / dim, rng.integers(20, size=600)
    rewards, shift = rng.poisson(1.5, 600), rng.normal(size=dim)

    def one_seed(arms, kept):
        def add(state, feedback):
            return state[0].add(feedback, weight=1.0 * (state[1] < kept)), state[1] + 1

        problem = problem_of(model.family, arms, 600, fixed)
        history, _ = feed(add, (problem.history(), 0), arms, played, rewards)
        estimate = history.fit(problem, ridge=0.7, shift=shift)
        sums = history.sum(problem, lambda x, count, total: {"n": count, "xy": total * x})
        return estimate, history.hessian(problem, estimate.theta, ridge=0.7), sums

    estimate, hessian, sums = jax.jit(jax.vmap(one_seed))(arms, kept)
    assert estimate.converged.all()
    np.testing.assert_array_equal(sums["n"], kept)
    for i, n in enumerate(kept):
        x, y = arms[i][played[:n]], rewards[:n]
        theta = reference.fit(model, x, y[None], 0.7, shift)[0]
        np.testing.assert_allclose(estimate.theta[i], theta, atol=1e-3)
        np.testing.assert_allclose(hessian[i], reference.hessian(model, x, theta, 0.7), atol=2e-3, rtol=1e-3)
        np.testing.assert_allclose(sums["xy"][i], y @ x, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("fixed", [True, False])
def test_noise_has_the_covariance_of_perturbing_every_reward(fixed):
    model, rng = MODELS["Gaussian"], np.random.default_rng(1)
    # The period of the choices divides the buffer's chunk, so noise that repeated from chunk to chunk would show.
    arms, played = rng.normal(size=(4, 3)), np.arange(600) % 4
    problem = problem_of(model.family, arms, 600, fixed)
    history = feed(lambda history, feedback: history.add(feedback, 2.0), problem.history(), arms, played, np.zeros(600))
    draws = jax.jit(jax.vmap(lambda key: history.noise(problem, lambda x: 1 + x[0] ** 2, key)))(many_keys(20_000))
    x = arms[played]
    root = np.linalg.cholesky(2 * (x.T * (1 + x[:, 0] ** 2)) @ x / model.g**2)
    white = np.linalg.solve(root, np.asarray(draws).T)
    np.testing.assert_allclose(white @ white.T / 20_000, np.eye(3), atol=0.04)


def test_a_million_rewards_sum_without_drift():
    problem, n = problem_of(gb.families.Gaussian(), np.eye(1), 10**6, True), 10**6
    history = feed(lambda h, f: h.add(f), problem.history(), np.eye(1), np.zeros(n, int), np.full(n, 0.01))
    assert history.sum(problem, lambda x, count, total: total) == pytest.approx(10_000, rel=1e-6)


@pytest.mark.slow
def test_a_buffer_that_overflows_fails_its_fits():
    problem = problem_of(gb.families.Gaussian(), np.eye(1), 1024, False)

    def fit_after(n):
        history = feed(lambda h, f: h.add(f), problem.history(), np.eye(1), np.zeros(n, int), np.ones(n))
        return history.fit(problem, ridge=1.0)

    assert fit_after(1024).converged and not fit_after(1025).converged


def test_when_skips_the_work_only_if_no_seed_needs_it():
    calls = []

    def work():
        jax.debug.callback(lambda: calls.append(1))
        return jnp.ones(())

    run = jax.jit(jax.vmap(jax.vmap(lambda flag: when(flag, work, jnp.zeros(())))))
    assert not run(np.zeros((2, 3), bool)).any() and not calls
    flags = np.arange(6).reshape(2, 3) == 4
    np.testing.assert_array_equal(run(flags), flags)
    jax.effects_barrier()
    assert calls


@pytest.mark.parametrize("dim", [8, 12])
def test_a_hessian_that_is_summed_in_bands(dim):
    rng = np.random.default_rng(dim)
    x, theta = rng.normal(size=(600, dim)), rng.normal(size=dim) / 4
    problem = problem_of(gb.families.Poisson(), x, 600, fixed=False)
    history = feed(lambda old, new: old.add(new), problem.history(rows=600), x, np.arange(600), np.zeros(600))
    expected = (x.T * np.exp(x @ theta)) @ x
    np.testing.assert_allclose(history.hessian(problem, theta.astype(np.float32)), expected, atol=1e-5 * expected.max())
