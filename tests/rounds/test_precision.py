"""float64 is the default, the tolerance is a setting of its own, and float32 warns where it clearly will not do."""

import functools
import json
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FOR_ARMS, Leaning, final, forget_code, slow
from scipy.special import expit

import glbjax as gb
from glbjax._backend import arithmetic
from glbjax.cli import main
from glbjax.experiments.simulate import Experiment
from glbjax.experiments.study import reader

BERNOULLI, GAUSSIAN, POISSON = gb.families.Bernoulli(), gb.families.Gaussian(), gb.families.Poisson()
UNIFORM = gb.policies.Uniform()
U, Q = np.linspace(-1, 1, 8), np.random.default_rng(1).uniform(-1, 1, 8)


def with_column(center, width):
    """The scores are always -1 - U + Q."""
    arms = np.c_[np.ones(8), center + width * U, Q]
    return gb.envs.FixedArms(arms, [-1 + center / width, -1 / width, 1], BERNOULLI)


def with_mean(mean, slopes=(-0.5, 0.5)):
    return gb.envs.FixedArms(np.c_[np.ones(8), U, Q], [mean, *slopes], GAUSSIAN)


def doubts_of_float32(envs, horizon=500, policy=UNIFORM):
    """The reason for each environment that float32 will not do for."""
    with warnings.catch_warnings(action="ignore"):
        experiment = Experiment(envs, policy, horizon=horizon, seeds=256, precision="float32")
    return {env: reason for (env, _), reason in experiment.grid.too_fine.items()}


def configuration(runs):
    return json.loads(runs.attrs["configuration"])


def test_a_large_mean_leaves_the_regret_as_it_is():
    envs = {"large": with_mean(1e7, (0.5, 0.3)), "plain": with_mean(0, (0.5, 0.3))}
    runs = gb.simulate(envs, UNIFORM, horizon=500, seeds=16, block_size=16)
    gaps = (0.5 * U + 0.3 * Q).max() - (0.5 * U + 0.3 * Q)
    np.testing.assert_allclose(final(runs).mean(axis=1), 500 * gaps.mean(), rtol=0.03)
    assert configuration(runs)["precision"] == "float64"
    assert configuration(runs)["precisions"] == [["float64"], ["float64"]]

    run = gb.trace(envs["large"], UNIFORM, horizon=500, index=3, block_size=16)
    assert run.precision == "float64" and run.regret[-1] == final(runs)[0, 3]
    np.testing.assert_allclose(run.regret, gaps[run.choice].cumsum(), atol=1e-5)


def test_float32_is_kept_and_warned_of_where_it_will_not_do():
    with pytest.warns(UserWarning, match="float32 may give wrong results on 'FixedArms', where the scores are large"):
        assert gb.trace(with_mean(1e7), UNIFORM, horizon=5, precision="float32", block_size=16).precision == "float32"


def test_the_default_compiles_nothing_to_judge_the_problem(monkeypatch):
    monkeypatch.setattr("glbjax.experiments.grid.beyond_float32", lambda *_: pytest.fail("it was judged"))
    assert not Experiment(with_mean(1e7), UNIFORM, horizon=5, seeds=2).grid.too_fine


ONE_HOT = gb.envs.FixedArms([[1, *row] for row in np.eye(4)], [0, 0.4, 0, -0.4, 0.2], GAUSSIAN)
LATER_LARGE = gb.envs.Piecewise(gb.envs.FixedArms([[1, 0], [1, 1]], [0.0, 2.0], GAUSSIAN), {21: [3e8, 2.0]})


def test_float32_warns_of_a_small_ridge_and_of_a_later_theta():
    assert not doubts_of_float32({"it": ONE_HOT}, 5000, gb.policies.LinTS(ridge=1.0))
    assert "collinear" in doubts_of_float32({"it": ONE_HOT}, 5000, gb.policies.LinTS(ridge=1e-7))["it"]
    assert "scores are large" in doubts_of_float32({"it": LATER_LARGE}, 100)["it"]


def test_a_later_theta_and_a_users_total_are_exact():
    class Fee(gb.protocol.Metric):
        def init(self, problem):
            return 1e6

        def update(self, total, step):
            return total + 0.03

    run = gb.trace(LATER_LARGE, UNIFORM, horizon=100, block_size=2, metrics={"fee": Fee()})
    np.testing.assert_allclose(run.regret, 2.0 * (run.choice == 0).cumsum(), atol=1e-5)
    assert run.fee[-1] == pytest.approx(1e6 + 3, abs=1e-6)


def test_a_small_ridge_gives_the_ridge_regression():
    run = gb.trace(ONE_HOT, gb.policies.GLMTSL(ridge=1e-7, scale=0.3), horizon=300, block_size=2)
    x, y = run.features.values[:-1], run.reward.values[:-1]
    np.testing.assert_allclose(run.estimate[-1], np.linalg.solve(x.T @ x + 1e-7 * np.eye(5), x.T @ y), atol=1e-5)


@pytest.mark.slow
def test_a_rollout_is_in_float64_unless_a_jit_forbids_that_and_then_it_is_refused():
    def regret(index):
        return gb.rollout(LATER_LARGE, UNIFORM, horizon=100, index=index).regret[-1]

    expected = gb.trace(LATER_LARGE, UNIFORM, horizon=100, index=1, block_size=2).regret[-1].item()
    assert regret(1) == expected
    assert regret(1).dtype == np.float32
    assert jax.vmap(regret)(np.arange(2))[1] == expected
    with pytest.raises(ValueError, match=r"float32 would give wrong results.*jax.enable_x64"):
        jax.jit(regret)(1)
    with jax.enable_x64(True):
        assert jax.jit(regret)(1) == expected

    @jax.jit
    def at_level(level):
        return gb.rollout(
            gb.envs.FixedArms([[1, 0], [1, 1]], [level, 2], GAUSSIAN), UNIFORM, horizon=100, index=1
        ).regret[-1]

    assert at_level(1.0) == expected
    assert np.isnan(at_level(3e8))


@pytest.mark.slow
def test_every_product_keeps_its_precision_under_a_later_vmap():
    env = gb.envs.RandomArms(dim=14, n_arms=30, theta_norm=1.0, family=BERNOULLI)
    x = np.random.default_rng(0).normal(size=(40, 14)).astype(np.float32)
    calls = [
        (lambda index: gb.rollout(env, gb.policies.GLMTSL(), horizon=3, index=index).regret, np.arange(3)),
        (lambda y: gb.fit(BERNOULLI, x, y, ridge=1.0).theta, np.ones((3, 40), np.float32)),
    ]
    for fn, argument in calls:
        text = jax.jit(jax.vmap(jax.jit(fn))).trace(argument).lower(lowering_platforms=("cuda",)).as_text()
        products = [line for line in text.splitlines() if "dot_general" in line]
        assert products
        assert not [line for line in products if "HIGHEST" not in line]


@pytest.mark.slow
def test_the_draws_follow_neither_the_precision_nor_the_users_settings():
    env = gb.envs.ChangingArms(dim=2, n_arms=3, theta_norm=1.0, family=GAUSSIAN)

    def rewards(**keywords):
        return gb.trace(env, gb.policies.LinTS(), horizon=20, block_size=2, **keywords).reward

    usual = rewards()
    np.testing.assert_allclose(rewards(precision="float32"), usual, atol=1e-5)
    jax.config.update("jax_threefry_partitionable", False)
    jax.config.update("jax_random_seed_offset", 5)
    try:
        forget_code()
        np.testing.assert_array_equal(rewards(), usual)
    finally:
        jax.config.update("jax_threefry_partitionable", True)
        jax.config.update("jax_random_seed_offset", 0)


@pytest.mark.slow
def test_a_fit_is_within_the_tolerance_that_was_asked_for():
    env = with_column(0, 1)
    errors = {}
    for tolerance in (0.032, 1e-6):
        run = gb.trace(env, gb.policies.GLMTSL(), horizon=40, block_size=2, tolerance=tolerance)
        errors[tolerance] = 0
        for t in range(1, 40):
            x, y, theta = run.features.values[:t], run.reward.values[:t], run.estimate.values[t]
            mean = expit(x @ theta)
            gradient, hessian = x.T @ (mean - y) + theta, (x.T * mean * (1 - mean)) @ x + np.eye(3)
            errors[tolerance] = max(errors[tolerance], np.sqrt(gradient @ np.linalg.solve(hessian, gradient)))
    assert errors[1e-6] < 1e-6 < errors[0.032] < 0.032


@pytest.mark.parametrize("tolerance", [0, -1, 1, "tight", np.nan])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises(ValueError, match="tolerance"):
        gb.simulate(ONE_HOT, UNIFORM, horizon=1, seeds=1, tolerance=tolerance)
    with pytest.raises(ValueError, match="tolerance"):
        gb.Agent(UNIFORM, family=GAUSSIAN, horizon=1, dim=1, tolerance=tolerance)


def test_a_state_that_was_written_for_32_bits_runs():
    class Narrow(Leaning):
        def init(self, problem, key):
            return jnp.zeros(problem.dim, jnp.float32), jnp.int32(0), 0

        def select(self, problem, state, observation, key):
            row = gb.protocol.when(observation.t > 1, lambda: observation.arms.rows[:, 1].argmax(), state[1])
            return (state[0], row, observation.t), gb.protocol.Decision(arm=observation.arms.take(row))

        def update(self, problem, state, feedback, key):
            return state[0] + feedback.arm.features, *state[1:]

    assert gb.trace(with_mean(0), Narrow(), horizon=3, block_size=2).choice.values.tolist() == [0, 7, 7]


@pytest.mark.parametrize("name", ["expm1", "log1p"])
def test_the_vectorised_functions_have_all_their_digits(name):
    sizes = np.geomspace(1e-300, 1e300, 4001)
    x = np.concatenate([sizes, -sizes, np.linspace(-1, 3, 4001), -1 + sizes[1850:2000], [0, np.inf, -np.inf, np.nan]])
    with jax.enable_x64(True), np.errstate(all="ignore"):
        np.testing.assert_allclose(jax.jit(getattr(arithmetic, name))(x), getattr(np, name)(x), rtol=1e-15)
        assert jax.grad(getattr(arithmetic, name))(0.5) == pytest.approx(jax.grad(getattr(jnp, name))(0.5))


NEARLY_COLLINEAR = np.c_[U, U + 1e-4 * Q, np.ones(8)]
COLLINEAR = np.c_[U, U, Q]
RARELY_LARGE = np.tile(np.eye(2), (100, 1, 1)) * np.where(np.arange(100) == 1, 1e6, 1)[:, None, None]


class NoTheta(gb.protocol.Instance):
    has_true_theta = False

    def problem(self, horizon):
        return gb.protocol.Problem(family=GAUSSIAN, dim=2, horizon=horizon, norm_bound=1.0, arm_bound=1.0)

    def theta(self, state, t):
        raise NotImplementedError

    def arms(self, state, t, key):
        return gb.protocol.FiniteArms(np.eye(2))

    def pull(self, problem, state, observation, arm, key):
        return arm.features[0]

    def regret(self, problem, state, observation, arm):
        return arm.features[1]


@pytest.mark.parametrize(
    ("env", "horizon", "reason"),
    [
        (with_column(2020, 4), 500, "scores are large beside what the run can resolve"),
        (with_column(5000, 3000), 500, "features are large"),
        (with_mean(1e6), 500, "scores are large"),
        (with_mean(1, (1e-6, 1e-6)), 500, "scores are large beside their gaps"),
        (gb.envs.FixedArms(NEARLY_COLLINEAR, [1, 0, 0], GAUSSIAN, norm_bound=100), 500, "nearly collinear"),
        (gb.envs.FixedArms(COLLINEAR, [0.1, 0.1, 0.1], GAUSSIAN), 10**6, "collinear"),
        (gb.envs.FixedArms(COLLINEAR, [0.1, 0.1, 0.1], GAUSSIAN), 10**4, None),
        (gb.envs.FixedArms(COLLINEAR, [0.1, 0.1, 0.1], GAUSSIAN, norm_bound=1e6), 500, "collinear"),
        (gb.envs.GivenMeans(arms=[[1, 0], [-1, 0]], means=[1e8, 1e8 + 1], family=GAUSSIAN), 500, "scores are large"),
        (gb.envs.GivenMeans(arms=[[1, 0], [-1, 0]], means=[3, 4], family=GAUSSIAN), 500, None),
        (gb.envs.ArmSequence(RARELY_LARGE, [1e-6, 1], GAUSSIAN), 100, "large"),
        (gb.envs.FixedArms([[0.1, 0.2], [0.3, 0]], [1, 1], BERNOULLI), 500, None),
        (NoTheta(), 500, None),
        (with_column(5, 3), 10**4, None),
        (with_mean(10), 10**4, None),
        (gb.envs.FixedArms(np.ones((8, 3)), [1, 1, 1], GAUSSIAN), 500, None),
    ],
)
def test_why_float32_will_not_do(env, horizon, reason):
    doubts = doubts_of_float32({"it": env}, horizon)
    assert reason in doubts["it"] if reason else not doubts


@pytest.mark.slow
def test_ordinary_problems_give_no_warning_in_float32():
    for family in (BERNOULLI, GAUSSIAN, POISSON):
        size = {"theta_norm": 3.0, "family": family}
        assert not doubts_of_float32(gb.envs.RandomArms(dim=5, n_arms=20, **size), 10**5)
        assert not doubts_of_float32(gb.envs.RandomArms(dim=20, n_arms=20, **size), 10**4)
        assert not doubts_of_float32(gb.envs.ChangingArms(dim=50, n_arms=10, **size), 10**5)
        assert not doubts_of_float32(gb.envs.UnitBall(dim=10, **size), 10**5)
    for name in ("quickstart", "evill-2024", "ofuglb-2024", "leaderboard"):
        study = reader.read(reader.find(name))
        assert not doubts_of_float32(study["env"], study["horizon"])


def test_the_command_names_the_device(tmp_path, capsys):
    (tmp_path / "study.toml").write_text(
        'horizon = 20\nseeds = 16\nblock_size = { cpu = 16 }\npolicies.p.kind = "Uniform"\n'
        f'[environments.e]\nkind = "FixedArms"\nfamily = "Gaussian"\ntheta = [1e7, 1, 1]\n'
        f"arms = {np.c_[np.ones(8), U, Q].tolist()}"
    )
    assert main(["run", str(tmp_path / "study.toml"), "--dry-run", "--workers", "1"]) == 0
    device, *_, time = capsys.readouterr().out.splitlines()
    assert device.startswith("device    cpu (") and "on 1 worker" in time


@pytest.mark.optimised
@pytest.mark.slow
def test_ofuglb_on_unscaled_columns_and_large_means():
    """The regrets are those of release 0a7fb46 in float64. Its float32 gave 87, 161 and 374."""
    envs = {"price": with_column(5000, 3000), "year": with_column(2020, 4), "mean": with_mean(1e6)}
    envs["huge mean"] = with_mean(1e9)
    size = {"horizon": 500, "seeds": 64, "block_size": 64}
    regrets = final(gb.simulate(envs, gb.policies.OFUGLB(), **size)).mean(axis=1)
    np.testing.assert_allclose(regrets[:3], [68, 64, 68], rtol=0.05)
    assert regrets[3] < 1.2 * regrets[2]  # only the radius grows, with the logarithm of the norm bound
    with pytest.warns(UserWarning, match="float32 may give wrong results"):
        in_float32 = final(gb.simulate(envs["price"], gb.policies.OFUGLB(), precision="float32", **size))
    assert in_float32.mean() == pytest.approx(68, rel=0.05)


HORIZON = 200
KINDS = ("shifted", "scaled", "all scaled", "collinear", "level")


def awkward(kind, size, family, rng, dim, changing):
    """A plain problem in other coordinates, or with a large mean or rare rewards. `size` runs from 1 to 10⁶."""
    arms = rng.uniform(-1, 1, (HORIZON if changing else 1, 8, dim))
    arms[..., 0] = 1
    theta = np.array([-0.5, 1.0, 0.7][:dim])
    change = np.eye(dim)
    if kind == "shifted":
        change[0, 1] = size
    elif kind == "scaled":
        change[1, 1] = size ** rng.choice([-1, 1])
    elif kind == "all scaled":
        change *= size ** rng.choice([-1, 1])
    elif kind == "collinear":
        change[:, -1] = change[:, -2] + change[:, -1] / size
    else:
        theta[0] = {"Bernoulli": -np.log(size), "Poisson": np.log(size), "Gaussian": size}[type(family).__name__]
    arms, theta = arms @ change, np.linalg.solve(change, theta)
    return gb.envs.ArmSequence(arms, theta, family) if changing else gb.envs.FixedArms(arms[0], theta, family)


@functools.cache
def hardest_in_float32(family_name, dim, changing):
    """Of many awkward problems, the two of each kind that come nearest to a warning."""
    rng, family, found = np.random.default_rng(0), getattr(gb.families, family_name)(), {}
    for kind in KINDS:
        envs = {f"{kind} {size:.3g}": awkward(kind, size, family, rng, dim, changing) for size in np.logspace(0, 6, 25)}
        doubts = doubts_of_float32(envs, HORIZON)
        kept = [label for label in envs if label not in doubts]
        found |= {label: envs[label] for label in kept[-2:]}
    return found


RUN_LONG = ("OFUGLB", "EMK", "PolyaGammaTS")


def cases():
    """The families take turns, for a policy that takes them all."""
    for number, kind in enumerate(FOR_ARMS):
        takes_all = getattr(gb.policies, kind)().paper_scope.families.name in ("any", "not half-line")
        families = [["Bernoulli", "Gaussian", "Poisson"][number % 3 if takes_all else 0]]
        if kind in ("SGLMPHE", "OFUGLB"):
            families = ["Bernoulli", "Gaussian", "Poisson"]
        marks = [pytest.mark.slow, pytest.mark.optimised] if kind in RUN_LONG else [pytest.mark.slow]
        yield pytest.param(kind, families, False, marks=marks, id=kind)
    yield slow("SGLMPHE", ["Gaussian"], True)
    yield pytest.param("OFUGLB", ["Bernoulli"], True, marks=[pytest.mark.slow, pytest.mark.optimised])


@pytest.mark.parametrize(("kind", "families", "changing"), list(cases()))
def test_where_float32_gives_no_warning_it_agrees_with_float64(kind, families, changing):
    envs = {}
    for family in families:
        found = hardest_in_float32(family, 2 if kind == "OFULog" else 3, changing)
        envs |= {f"{family}, {label}": env for label, env in found.items()}
    policies = {kind: getattr(gb.policies, kind)(), "Uniform": UNIFORM}
    size = {"horizon": HORIZON, "seeds": 16, "block_size": 16, "skip_refused": True, "jump": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        single, exact = (gb.simulate(envs, policies, precision=one, **size) for one in ("float32", "float64"))
    ours, theirs = (runs.isel(t=-1).sel(policy=kind) for runs in (single, exact))
    difference = ours.regret - theirs.regret
    allowed = 4 * difference.std("seed") / np.sqrt(15) + 0.03 * theirs.regret.mean("seed")
    assert ours.regret.notnull().any()
    differing = abs(difference.mean("seed")) > allowed
    failing = (ours.failed_fits.sum("seed") > 0) | (theirs.failed_fits.sum("seed") > 0)
    assert not ours.environment[differing | failing].values.tolist()
