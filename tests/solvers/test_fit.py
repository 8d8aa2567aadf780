import functools

import cvxpy as cp
import jax
import numpy as np
import pytest
import reference
import statsmodels.api as sm
from hypothesis import assume, given
from hypothesis import strategies as st
from reference import MODELS, convex_loss, sample

import glbjax as gb
from glbjax.solvers.kernels import linalg
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.objective import Task
from glbjax.solvers.solve import descend, solve

BERNOULLI, POISSON = gb.families.Bernoulli(), gb.families.Poisson()
STATSMODELS = {"Bernoulli": sm.families.Binomial, "Poisson": sm.families.Poisson, "Gaussian": sm.families.Gaussian}
SEEDS = st.integers(0, 2**32 - 1)


@pytest.mark.parametrize("name", MODELS)
@given(seed=SEEDS, n=st.integers(60, 250), powers=st.tuples(*[st.integers(-4, 6)] * 3))
def test_matches_statsmodels_in_any_units(name, seed, n, powers):
    x, y = sample(name, seed, n)
    expected = sm.GLM(y, x, family=STATSMODELS[name]()).fit(tol=1e-12)
    assume(expected.converged and np.abs(expected.params).max() < 20)
    units = 10.0 ** np.array(powers)
    found = gb.fit(MODELS[name].family, x * units, y)
    assert found.converged
    np.testing.assert_allclose(found.theta * units, expected.params, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("name", MODELS)
@given(
    seed=SEEDS,
    n=st.integers(1, 40),
    ridge=st.sampled_from([0.0, 0.01, 2.0]),
    bound=st.sampled_from([0.3, 2.0, 6.0]),
    push=st.sampled_from([0.0, 5.0]),
)
def test_matches_cvxpy_with_a_bound_and_a_shift(name, seed, n, ridge, bound, push):
    x, y = sample(name, seed, n)
    shift, theta = push * np.random.default_rng(seed).normal(size=3), cp.Variable(3)
    objective = convex_loss(name, x, y, theta) + ridge * cp.sum_squares(theta) / 2 - shift @ theta
    least = cp.Problem(cp.Minimize(objective), [cp.norm(theta) <= bound]).solve(cp.CLARABEL)
    found = gb.fit(MODELS[name].family, x, y, ridge=ridge, norm_bound=bound, shift=shift)
    theta.value = found.theta
    assert found.converged and np.linalg.norm(found.theta) <= bound * (1 + 1e-12)
    assert objective.value == pytest.approx(least, rel=1e-6, abs=1e-5)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_randhie_unscaled(solver):
    data = sm.datasets.randhie.load_pandas()
    x = sm.add_constant(data.exog)
    found = gb.fit(POISSON, x, data.endog, solver=solver)
    assert found.converged
    np.testing.assert_allclose(found.theta, sm.GLM(data.endog, x, family=sm.families.Poisson()).fit().params, rtol=1e-6)


def test_a_timestamp_beside_an_intercept():
    x, y = sample("Bernoulli", 0, 200, dim=2)
    expected = sm.Logit(y, sm.add_constant(x)).fit(disp=0).predict()
    raw = np.c_[np.ones(200), 1.7e9 + 100 * x[:, 0], x[:, 1]]
    found = gb.fit(BERNOULLI, raw, y)
    assert found.converged
    np.testing.assert_allclose(MODELS["Bernoulli"].mean(raw @ found.theta), expected, atol=1e-6)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(("family", "y", "expected"), [(POISSON, [200.0], 5.27161), (BERNOULLI, [0.0] * 100, -3.35928)])
def test_known_values_in_both_precisions(family, y, expected, traced):
    def solve(y):
        return gb.fit(family, np.ones((len(y), 1)), y, ridge=1.0)

    found = (jax.jit(solve) if traced else solve)(np.array(y))
    assert found.converged and found.theta[0] == pytest.approx(expected, abs=1e-3 if traced else 1e-5)


def test_separable_data():
    x, y = [[1.0], [-1.0]], [1, 0]
    found = gb.fit(BERNOULLI, x, y)
    assert not found.converged and "separable" in found.reason
    for bound in (0.5, 4.0, 50.0, 5000.0):
        found = gb.fit(BERNOULLI, x, y, norm_bound=bound)
        assert found.converged and found.theta[0] == pytest.approx(bound)


@given(seed=SEEDS, name=st.sampled_from(["Bernoulli", "Poisson"]))
def test_data_that_are_separable_in_one_direction_only(seed, name):
    x, y = sample(name, seed, 80)
    x[:, 2] = np.arange(80) < 10
    y[:10] = 0
    rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))[0]
    assert not gb.fit(MODELS[name].family, x @ rotation, y).converged


def test_a_duplicated_column():
    x, y = sample("Bernoulli", 0, 100, dim=2)
    wide = np.c_[x, x[:, 1]]
    assert "collinear" in gb.fit(BERNOULLI, wide, y).reason
    plain, bounded = gb.fit(BERNOULLI, x, y).theta, gb.fit(BERNOULLI, wide, y, norm_bound=20.0)
    np.testing.assert_allclose(bounded.theta, [plain[0], plain[1] / 2, plain[1] / 2], atol=1e-7)


def test_a_huge_duplicated_column_gives_no_wrong_answer():
    x, y = sample("Bernoulli", 0, 100, dim=2)
    assert not gb.fit(BERNOULLI, x[:, [0, 1, 1]] * [1, 1e18, 1e18], y, ridge=1.0).converged


def test_no_data():
    found = gb.fit(BERNOULLI, np.zeros((0, 3)), [], ridge=2.0, shift=[2.0, 0.0, -4.0])
    np.testing.assert_allclose(found.theta, [1, 0, -2])
    assert gb.fit(BERNOULLI, np.zeros((0, 3)), [], norm_bound=1.0).converged


def test_an_answer_far_out_on_a_flat_tail():
    x, y = sample("Bernoulli", 1, 12)
    shift = np.array([40.0, -25.0, 10.0])
    found = gb.fit(BERNOULLI, x, y, ridge=1e-3, shift=shift)
    assert found.converged and found.steps < 20 and np.linalg.norm(found.theta) > 1e4
    np.testing.assert_allclose(found.theta, reference.fit(MODELS["Bernoulli"], x, y[None], 1e-3, shift)[0], rtol=1e-7)


def test_warm_starts():
    x, y = sample("Poisson", 2, 100)
    cold = gb.fit(POISSON, x, y)
    assert gb.fit(POISSON, x, y, start=cold.theta).steps == 1 < cold.steps
    for start in (30.0, 1000.0):
        np.testing.assert_allclose(gb.fit(POISSON, x, y, start=np.full(3, start)).theta, cold.theta, atol=1e-8)


def test_each_seed_has_its_own_status_and_result():
    x, y = sample("Bernoulli", 3, 50)
    rewards = np.tile(y, (4, 1))
    solve = jax.jit(jax.vmap(jax.vmap(lambda y: gb.fit(BERNOULLI, x, y))))
    calm = solve(rewards.reshape(2, 2, -1))
    rewards[1], rewards[2, 0] = x[:, 0] > 0, np.nan
    mixed = solve(rewards.reshape(2, 2, -1))
    assert mixed.converged.ravel().tolist() == [True, False, False, True]
    assert np.isfinite(mixed.theta).all()
    np.testing.assert_array_equal(mixed.theta[mixed.converged], calm.theta[mixed.converged])


def test_float32_finds_the_sphere_when_its_multiplier_is_as_small_as_the_rounding():
    rng, cases = np.random.default_rng(0), 5000
    x, count = np.array([[-0.9027718, 0.13158803], [0.87756145, -0.13667025]]), np.array([1.0, 512.0])
    total, start = (
        np.c_[np.zeros(cases), 2390 + rng.integers(-3, 4, cases)],
        rng.normal([2.09, 2.152], 1e-4, (cases, 2)),
    )

    def one(total, start):
        return solve(POISSON, Rows(x.T.astype("f4"), count, total), start, ridge=0.0, norm_bound=3.0, shift=None)

    found = jax.jit(jax.vmap(one))(total, start)
    assert found.converged.all() and (np.linalg.norm(found.theta, axis=1) > 2.8).all()


@pytest.mark.optimised
def test_float32_never_claims_an_answer_that_rounding_has_ruined():
    rng, model = np.random.default_rng(0), MODELS["Gaussian"]
    x = rng.normal(size=(2000, 2, 4)) * 10 ** rng.uniform(-1, 2, (2000, 2, 1))
    y, shift = x @ rng.normal(size=4), rng.normal(size=4)
    found = jax.jit(jax.vmap(lambda x, y: gb.fit(model.family, x, y, ridge=1e-3, shift=shift)))(x, y)
    hessian = reference.hessian(model, x, np.zeros(4), 1e-3)
    exact = np.linalg.solve(hessian, ((y[:, None] @ x)[:, 0] / model.g + shift)[..., None])[..., 0]
    error = np.linalg.norm(found.theta - exact, axis=1) / np.linalg.norm(exact, axis=1)
    assert 0.2 < found.converged.mean() < 1
    assert error[np.asarray(found.converged)].max() < 0.01


@pytest.mark.parametrize("name", ["Bernoulli", "Poisson"])
def test_lbfgs_converges_alone_in_high_dimension(name):
    model, (x, y) = MODELS[name], sample(name, 4, 400, dim=150)
    shift = np.random.default_rng(0).normal(size=150)
    found = descend(Task(model.family, Rows(x.T, np.ones(400), y), np.zeros(150), 0.5, shift, None))
    assert found.converged
    np.testing.assert_allclose(found.theta, reference.fit(model, x, y[None], 0.5, shift)[0], atol=5e-3)


@pytest.mark.slow
def test_lbfgs_at_the_norm_bound_and_on_separable_data():
    x, y = sample("Bernoulli", 5, 100, dim=20)
    solve = {name: gb.fit(BERNOULLI, x, y, norm_bound=1.0, solver=name) for name in ("newton", "lbfgs")}
    assert solve["lbfgs"].converged and np.linalg.norm(solve["lbfgs"].theta) == pytest.approx(1)
    np.testing.assert_allclose(solve["lbfgs"].theta, solve["newton"].theta, atol=1e-7)
    assert not gb.fit(BERNOULLI, x, x[:, 0] > 0, solver="lbfgs").converged


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0, 2]}, "y holds 2 at row 1"),
        ({"y": [-1, 1]}, "y holds -1 at row 0"),
        ({"x": [[1, 2], [3, None]]}, "row 1, column 1"),
        ({"x": [[1, 2], [3, ""]]}, "x must be a rectangular array"),
        ({"x": [1, 2]}, "x must have 2 dimension"),
        ({"y": [0, 1, 1]}, "one row for each entry"),
        ({"ridge": -1}, "ridge must be at least 0"),
        ({"norm_bound": 0}, "norm_bound must be greater than 0"),
        ({"shift": [1]}, "shift has 1 entries"),
        ({"solver": "bfgs"}, "Did you mean 'lbfgs'"),
        ({"family": "Bernoulli"}, "family must be a family object"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        gb.fit(**{"family": BERNOULLI, "x": [[1, 2], [3, 4]], "y": [0, 1]} | change)


@pytest.mark.parametrize("dim", [3, linalg.UNROLL_LIMIT + 1, linalg.LOOP_LIMIT + 1])
def test_each_kind_of_cholesky_matches_numpy(dim):
    rng = np.random.default_rng(dim)
    roots, rows = rng.normal(size=(3, dim, 2 * dim)), rng.normal(size=(3, 4, dim))
    matrices = roots @ roots.mT

    def uses(matrix, rows):
        return linalg.solved(matrix, rows[0]), linalg.squared_widths(matrix, rows), linalg.log_determinant(matrix)

    solved, widths, volumes = jax.jit(jax.vmap(uses))(matrices, rows)
    expected = np.linalg.solve(matrices, rows.mT).mT
    np.testing.assert_allclose(solved, expected[:, 0], atol=1e-5)
    np.testing.assert_allclose(widths, (expected * rows).sum(axis=2), rtol=1e-4)
    np.testing.assert_allclose(volumes, np.linalg.slogdet(matrices)[1], rtol=1e-5)


def test_the_inverted_factor_is_as_accurate_as_substitution_when_ill_conditioned():
    rng = np.random.default_rng(0)
    turns = np.linalg.qr(rng.normal(size=(200, 5, 5)))[0]
    matrices = ((turns * np.geomspace(1, 1e-5, 5)) @ turns.transpose(0, 2, 1)).astype(np.float32)
    matrices, vectors = (matrices + matrices.transpose(0, 2, 1)) / 2, rng.normal(size=(200, 5)).astype(np.float32)
    exact = np.linalg.solve(matrices.astype(float), vectors[..., None])[..., 0]

    @functools.partial(jax.jit, static_argnums=0)
    def solved(once):
        factor = linalg.cholesky(matrices.transpose(1, 2, 0), once=once)
        return factor.backward(factor.forward(vectors.T)).T

    inverted, substituted = (np.linalg.norm(solved(once) - exact, axis=1) for once in (False, True))
    assert inverted.mean() < 1.2 * substituted.mean() < 0.01 * np.linalg.norm(exact, axis=1).mean()


def test_a_subclass_with_its_own_derivatives_is_fitted_by_them():
    class Shifted(gb.families.Bernoulli):
        def log_partition(self, z):
            return super().log_partition(z + 1)

        def mean(self, z):
            return super().mean(z + 1)

        def curvature(self, z):
            return super().curvature(z + 1)

        def residual(self, z, count, total):
            return super().residual(z + 1, count, total)

    assert gb.fit(Shifted(), np.ones((4, 1)), [1, 1, 1, 0]).theta == pytest.approx([np.log(3) - 1])


def test_a_singular_matrix_has_no_widths():
    assert np.isnan(linalg.squared_widths(np.zeros((1, 1)), np.ones((1, 1)))).all()
