import numpy as np
import pytest
import reference
from matplotlib.path import Path
from reference import MODELS, sample
from scipy.special import logsumexp

import glbjax as gb
from glbjax.confidence import likelihood_ratio

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
BERNOULLI = gb.families.Bernoulli()
RADII = ["lipschitz", "curvature"]
ARMS = np.random.default_rng(0).normal(size=(4, 2))


def assert_matches_cvxpy(name, x, y, bound):
    found = likelihood_ratio(MODELS[name].family, x, y, norm_bound=bound)
    upper, least = reference.indices(name, x, y, ARMS, bound, found.threshold)
    assert reference.loss(MODELS[name], x, y, found.center) == pytest.approx(least, abs=1e-3)
    np.testing.assert_allclose(found.upper(ARMS), upper, atol=1e-3)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("n", [0, 1, 7, 200, 2000])
@pytest.mark.parametrize("bound", [0.4, 5.0])
@pytest.mark.parametrize("name", MODELS)
def test_upper_bounds_match_cvxpy(name, bound, n):
    rng = np.random.default_rng(n)
    x = rng.normal(size=(n, 2)) * 0.7
    found = assert_matches_cvxpy(name, x, MODELS[name].draw(rng, x @ [1.0, -0.7]), bound)
    if n >= 200:
        assert (np.linalg.norm(found.center) == pytest.approx(bound)) == (bound == 0.4)


@pytest.mark.parametrize("name", MODELS)
def test_rank_deficient_data(name):
    x, y = sample(name, 0, 200, dim=1)
    assert_matches_cvxpy(name, x * [1, -2], y, 5.0)
    assert_matches_cvxpy(name, x * ARMS[0], y, 5.0)  # one arm lies in the span of the data


@pytest.mark.parametrize("bound", [3.0, 40.0])
def test_separable_data(bound):
    x, _ = sample("Bernoulli", 0, 200, dim=2)
    found = assert_matches_cvxpy("Bernoulli", x, 1.0 * (x @ [1, 1] > 0), bound)
    assert np.linalg.norm(found.center) == pytest.approx(bound)


def test_the_published_value_of_the_threshold():
    x = np.c_[np.cos(np.arange(1000)), np.sin(np.arange(1000))]
    assert likelihood_ratio(BERNOULLI, x, np.arange(1000) % 2, norm_bound=4).threshold == pytest.approx(
        23.781, abs=1e-3
    )


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize("name", MODELS)
def test_both_radii_follow_their_formulas_and_exceed_the_exact_mixture_radius(name, dim):
    model, middles = MODELS[name], (np.arange(300) + 0.5) / 300
    if dim == 1:
        grid, weights = np.linspace(-1, 1, 20_001)[:, None], np.ones(20_001)
    else:
        lengths, angles = (values.ravel() for values in np.meshgrid(middles, 2 * np.pi * middles))
        grid, weights = np.c_[lengths * np.cos(angles), lengths * np.sin(angles)], lengths
    for seed, (n, bound) in enumerate((n, bound) for n in (0, 1, 10, 100) for bound in (0.3, 1.0, 3.0)):
        x, y = sample(name, seed, n, dim)
        losses, longest = reference.loss(model, x, y, bound * grid), np.linalg.norm(x, axis=1).max(initial=0)
        for radius in RADII:
            found = likelihood_ratio(model.family, x, y, norm_bound=bound, delta=0.1, radius=radius)
            formula = reference.threshold(model, x, y, found.center, bound, longest, radius, delta=0.1)
            assert found.threshold == pytest.approx(formula, abs=1e-5)
            mixture = logsumexp(reference.loss(model, x, y, found.center) - losses, b=weights / weights.sum())
            assert found.threshold >= np.log(10) - mixture - 1e-9


@pytest.mark.parametrize("name", MODELS)
def test_membership(name):
    model, (x, y) = MODELS[name], sample(name, 1, 30, dim=2)
    found = likelihood_ratio(model.family, x, y, norm_bound=2.0, threshold=6.0)
    points = np.random.default_rng(0).uniform(-2.5, 2.5, (20, 50, 2))
    excess = reference.loss(model, x, y, points) - reference.loss(model, x, y, found.center)
    expected = (excess <= 6) & (np.linalg.norm(points, axis=-1) <= 2)
    assert found.threshold == 6 and 0 < expected.mean() < 1
    np.testing.assert_array_equal(found.contains(points), expected)
    assert found.contains(found.center).shape == found.upper([1, 0]).shape == () and found.upper([0, 0]) == 0


@pytest.mark.parametrize("radius", RADII)
def test_the_units_of_the_features_do_not_matter(radius):
    x, y = sample("Bernoulli", 2, 100, dim=2)
    plain, scaled = (likelihood_ratio(BERNOULLI, k * x, y, norm_bound=3 / k, radius=radius) for k in (1, 1e4))
    np.testing.assert_allclose(scaled.upper(1e4 * ARMS), plain.upper(ARMS), rtol=1e-6)


def test_the_figure_outlines_the_set():
    x, y = sample("Bernoulli", 3, 100, dim=2)
    found = likelihood_ratio(BERNOULLI, x, y, norm_bound=2.0, radius="curvature")
    ax = gb.plot.confidence_set({"_$\\frac{": found}, theta=[0.5, 0.25], styles={"_$\\frac{": {"color": "purple"}})
    assert ax.lines[0].get_color() == "purple"
    ax.figure.canvas.draw()
    points = np.random.default_rng(0).uniform(-2, 2, (1000, 2))
    assert (Path(ax.lines[0].get_xydata()).contains_points(points) == found.contains(points)).mean() > 0.997
    assert ax.lines[-1].get_xydata().tolist() == [[0.5, 0.25]]
    assert [text.get_text() for text in ax.get_legend().get_texts()][::2] == ["_$\\frac{", "θ*"]
    with pytest.raises(ValueError, match="two features"):
        gb.plot.confidence_set(likelihood_ratio(BERNOULLI, x[:, :1], y, norm_bound=2.0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"delta": 0}, "delta must lie strictly between 0 and 1"),
        ({"delta": 1.5}, "delta must lie strictly between 0 and 1, got 1.5"),
        ({"y": [0, 2]}, "y holds 2 at row 1"),
        ({"y": [0, -1], "family": gb.families.Poisson()}, "Poisson rewards lie in"),
        ({"norm_bound": 0}, "norm_bound"),
        ({"threshold": -1}, "threshold"),
        ({"radius": "curved"}, "Did you mean 'curvature'"),
        ({"norm_bound": 1000, "family": gb.families.Poisson()}, "overflows"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        likelihood_ratio(**{"family": BERNOULLI, "x": np.eye(2), "y": [0, 1], "norm_bound": 1} | change)


def test_arms_of_the_wrong_shape():
    with pytest.raises(ValueError, match="arms must have 2 entries"):
        likelihood_ratio(BERNOULLI, np.eye(2), [0, 1], norm_bound=1).upper(np.ones((2, 3)))


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_separable_data_far_out_on_the_tails():
    rng, family = np.random.default_rng(0), gb.families.Bernoulli()
    one = gb.confidence.likelihood_ratio(family, [[1.0, 0.0]], [1.0], norm_bound=5000)
    assert one.upper([-1, 0]) == pytest.approx(np.log(np.expm1(one.threshold)), abs=1e-3)
    for bound in (150, 300, 600):
        x, arms = rng.uniform(-0.7, 0.7, (2, 12, 2))
        y = 1.0 * (x @ rng.normal(size=2) > 0)
        found = gb.confidence.likelihood_ratio(family, x, y, norm_bound=bound)
        expected, _ = reference.indices("Bernoulli", x, y, arms, bound, found.threshold)
        np.testing.assert_allclose(found.upper(arms), expected, atol=1e-3)
