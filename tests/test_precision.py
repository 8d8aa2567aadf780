"""With no precision given, a run gets float64's answer."""

import functools
import json
import warnings

import numpy as np
import pytest
from helpers import FOR_ARMS, final, slow

import glbjax as gb
from glbjax.cli import main
from glbjax.experiments.experiment import Experiment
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


def chosen(env, horizon=500, **keywords):
    return Experiment(env, UNIFORM, horizon=horizon, seeds=256, **keywords).largest.precision


def configuration(runs):
    return json.loads(runs.attrs["configuration"])


def test_a_large_mean_leaves_the_regret_as_it_is_and_the_choice_is_recorded():
    envs = {"large": with_mean(1e7, (0.5, 0.3)), "plain": with_mean(0, (0.5, 0.3))}
    runs = gb.simulate(envs, UNIFORM, horizon=500, seeds=16, block_size=16)
    gaps = (0.5 * U + 0.3 * Q).max() - (0.5 * U + 0.3 * Q)
    np.testing.assert_allclose(final(runs).mean(axis=1), 500 * gaps.mean(), rtol=0.03)
    assert configuration(runs)["precision"] == "mixed"
    assert configuration(runs)["precisions"] == [["float64"], ["float32"]]

    run = gb.trace(envs["large"], UNIFORM, horizon=500, index=3, block_size=16)
    assert run.precision == "float64" and run.regret[-1] == final(runs)[0, 3]
    np.testing.assert_allclose(run.regret, gaps[run.choice].cumsum(), atol=1e-5)


def test_a_precision_that_will_not_do_is_kept_and_warned_of():
    with pytest.warns(UserWarning, match="float32 may give wrong results on 'FixedArms', where the scores are large"):
        assert chosen(with_mean(1e7), precision="float32") == "float32"
    with pytest.warns(UserWarning, match="float32 may give wrong results"):
        gb.trace(with_mean(1e7), UNIFORM, horizon=5, precision="float32", block_size=16)
    with pytest.warns(UserWarning, match="float64 may give wrong results.*Centre and scale"):
        assert chosen(with_mean(1e15)) == "float64"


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
def test_why_float64_is_taken(env, horizon, reason):
    raised = Experiment({"it": env}, UNIFORM, horizon=horizon, seeds=256).checker.raised
    assert reason in raised["it"] if reason else not raised


@pytest.mark.slow
def test_ordinary_problems_stay_in_float32():
    for family in (BERNOULLI, GAUSSIAN, POISSON):
        size = {"theta_norm": 3.0, "family": family}
        assert chosen(gb.envs.RandomArms(dim=5, n_arms=20, **size), 10**5) == "float32"
        assert chosen(gb.envs.RandomArms(dim=20, n_arms=20, **size), 10**4) == "float32"
        assert chosen(gb.envs.ChangingArms(dim=50, n_arms=10, **size), 10**5) == "float32"
        assert chosen(gb.envs.UnitBall(dim=10, **size), 10**5) == "float32"
    for name in ("quickstart", "evill-2024", "ofuglb-2024", "leaderboard"):
        study = reader.read(reader.find(name))
        assert not Experiment(study["env"], UNIFORM, horizon=study["horizon"], seeds=256).checker.raised


def test_the_command_names_the_device_and_the_reason(tmp_path, capsys):
    (tmp_path / "study.toml").write_text(
        'horizon = 20\nseeds = 16\nblock_size = { cpu = 16 }\npolicies.p.kind = "Uniform"\n'
        f'[environments.e]\nkind = "FixedArms"\nfamily = "Gaussian"\ntheta = [1e7, 1, 1]\n'
        f"arms = {np.c_[np.ones(8), U, Q].tolist()}"
    )
    assert main(["run", str(tmp_path / "study.toml"), "--dry-run", "--workers", "1"]) == 0
    device, precision, *_, time = capsys.readouterr().out.splitlines()
    assert device.startswith("device    cpu (") and "on 1 worker" in time
    assert precision.startswith("float64   on 'e', because the scores are large")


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
    """Of many awkward problems, the two of each kind that come nearest to being given float64."""
    rng, family, found = np.random.default_rng(0), getattr(gb.families, family_name)(), {}
    for kind in KINDS:
        envs = {f"{kind} {size:.3g}": awkward(kind, size, family, rng, dim, changing) for size in np.logspace(0, 6, 25)}
        pairings = Experiment(envs, UNIFORM, horizon=HORIZON, seeds=256).pairings
        kept = [label for label, _ in pairings if pairings[label, "Uniform"].precision == "float32"]
        found |= {label: envs[label] for label in kept[-2:]}
    return found


def cases():
    for kind in FOR_ARMS:
        families = ["Bernoulli", "Gaussian", "Poisson"]
        if kind == "EnsembleSampling":
            families.remove("Poisson")  # its noise grows as exp(S·X), and its fits fail and say so in both precisions
        runs_long = kind in ("OFUGLB", "EMK")
        marks = [pytest.mark.slow] if runs_long else [pytest.mark.slow, pytest.mark.unoptimised]
        yield pytest.param(kind, families, False, marks=marks, id=kind)
    yield slow("SGLMPHE", ["Bernoulli", "Gaussian"], True)
    yield slow("OFUGLB", ["Bernoulli"], True)


@pytest.mark.filterwarnings("ignore:float64 may give")
@pytest.mark.parametrize(("kind", "families", "changing"), list(cases()))
def test_where_float32_is_kept_it_agrees_with_float64(kind, families, changing):
    envs = {}
    for family in families:
        found = hardest_in_float32(family, 2 if kind == "OFULog" else 3, changing)
        envs |= {f"{family}, {label}": env for label, env in found.items()}
    policies = {kind: getattr(gb.policies, kind)(), "Uniform": UNIFORM}
    size = {"horizon": HORIZON, "seeds": 16, "block_size": 16, "skip_refused": True, "jump": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        default, exact = (gb.simulate(envs, policies, precision=one, **size) for one in (None, "float64"))
    assert configuration(default)["precision"] == "float32"
    ours, theirs = (runs.isel(t=-1).sel(policy=kind) for runs in (default, exact))
    difference = ours.regret - theirs.regret
    allowed = 4 * difference.std("seed") / np.sqrt(15) + 0.03 * theirs.regret.mean("seed")
    assert ours.regret.notnull().any()
    differing = abs(difference.mean("seed")) > allowed
    failing = (ours.failed_fits.sum("seed") > 0) | (theirs.failed_fits.sum("seed") > 0)
    assert not ours.environment[differing | failing].values.tolist()
