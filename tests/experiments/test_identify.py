"""Naming the best arm."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
import rivals
import xarray as xr
from helpers import Leaning, final, z_score
from numpy import ceil, log, sqrt
from numpy.linalg import inv
from reference import MODELS

import glbjax as gb
from glbjax.cli import main
from glbjax.protocol import Decision, Policy

BERNOULLI = gb.families.Bernoulli()
ARMS = np.array([[1.0, 0.0], [0.1, 0.9], [-0.5, 0.4]])
ENV = gb.envs.FixedArms(ARMS, [1.2, -0.5], BERNOULLI, norm_bound=1.5)
P = rivals.Setting(MODELS["Bernoulli"], 0.5, 1.0)


class Hasty(Policy):
    """It plays arm 1, and names it after 100·delta rewards, and 0, 10 or 20 more."""

    delta: float = 0.5

    def init(self, problem, key):
        return jnp.zeros(()), gb.protocol.FiniteArms(ARMS).random(key).index

    def select(self, problem, state, observation, key):
        return state, Decision(arm=observation.arms.take(1))

    def update(self, problem, state, feedback, key):
        return state[0] + feedback.count, state[1]

    def answer(self, state):
        return jnp.where(state[0] >= jnp.round(100 * self.delta) + 10 * state[1], 1, -1)


def test_a_policys_own_rule_stops_each_seed_and_unstopped_seeds_show():
    runs = gb.identify(ENV, Hasty(), delta=0.1, horizon=25, seeds=32, metrics={"now": lambda step: step.t})
    own = runs.squeeze()
    assert set(own.stopping_time.values) == {10, 20, 25} and (own.stopped == (own.stopping_time < 25)).all()
    assert (own.named == np.where(own.stopped, 1, -1)).all() and not own.correct.any()
    gap = np.diff(P.model.mean(ARMS[1::-1] @ [1.2, -0.5]))
    np.testing.assert_allclose(own.regret, gap * np.minimum(own.stopping_time, own.t), rtol=1e-5)
    assert (own.now.notnull() == (own.t <= own.stopping_time)).all()
    row = gb.summary(runs).iloc[0]
    assert 0 < row.stopped == row.wrong < 1 and row.stopping_time == own.stopping_time.mean()
    assert "Some seeds did not stop" in gb.table(runs, "stopping_time")
    (line,) = gb.plot.stopping(runs, styles={"Hasty": {"color": "purple"}}).lines
    assert line.get_ydata()[-1] == row.stopped and line.get_color() == "purple"
    assert gb.identify(ENV, Hasty(), delta=0.1, epsilon=2, horizon=25, seeds=32).correct.sum() == own.stopped.sum()


def test_a_block_ends_once_its_seeds_have_stopped():
    """Played to the end, this would take minutes."""
    runs = gb.identify(ENV, Hasty(), horizon=10**8, seeds=256)
    assert runs.stopped.all() and runs.stopping_time.max() == 25


@pytest.mark.slow
def test_the_set_stops_a_run_at_the_first_test_that_it_passes():
    size = {"horizon": 600, "tolerance": 1e-5, "block_size": 4}
    runs = gb.identify(ENV, gb.policies.Uniform(), epsilon=0.1, seeds=4, **size).squeeze()
    tests = [0]
    while tests[-1] < 600:
        tests.append(tests[-1] + 1 + tests[-1] // 100)
    for seed in range(2):
        run = gb.trace(ENV, gb.policies.Uniform(), index=seed, **size)

        def passes(rounds, run=run):
            x, y = run.features.values[:rounds], run.reward.values[:rounds]
            found = gb.confidence.likelihood_ratio(BERNOULLI, x, y, norm_bound=1.5, radius="curvature")
            return found.upper(ARMS[1:] - ARMS[0]).max() < 0.1

        place = tests.index(runs.stopping_time[seed])
        assert passes(tests[place]) and not any(map(passes, tests[place - 6 : place]))
    assert runs.correct.all()


@pytest.mark.optimised
@pytest.mark.slow
def test_tied_arms_never_stop_unless_a_tolerance_allows_it():
    env = gb.envs.FixedArms([[1, 0], [0, 1]], [0.5, 0.5], BERNOULLI, norm_bound=1.5)
    strict, loose = (gb.identify(env, Leaning(scale=0.5), epsilon=one, horizon=4000, seeds=64) for one in (0, 0.6))
    assert strict.stopped.mean() <= 0.05 and loose.correct.all() and set(loose.named.values.ravel()) == {0, 1}


@pytest.mark.slow
def test_a_test_that_fails_is_counted():
    env = gb.envs.FixedArms(ARMS, [1.2, -0.5], gb.families.Poisson(), norm_bound=100)
    with pytest.warns(gb.FailedFitWarning):
        assert gb.identify(env, gb.policies.Uniform(), horizon=50, seeds=4, precision="float32").failed_fits.all()


def test_the_rules_own_keywords_cannot_be_swept():
    with pytest.raises(ValueError, match="sweeps delta"):
        gb.identify(ENV, gb.sweep(Hasty(), delta=[0.1, 0.2]), horizon=10, seeds=1)


def hessian(weights, theta):
    return (ARMS.T * weights * P.model.slope(ARMS @ theta)) @ ARMS + 1e-6 * np.eye(2)


def design(directions, theta, steps):
    weights = np.full(3, 1 / 3)
    for step in range(steps):
        worst = directions[rivals.widths(directions, hessian(weights, theta)).argmax()]
        helpful = (P.model.slope(ARMS @ theta) * (ARMS @ inv(hessian(weights, theta)) @ worst) ** 2).argmax()
        weights += 2 / (step + 2) * (np.eye(3)[helpful] - weights)
    return weights


@pytest.mark.slow
def test_rets_tracks_its_designs_and_stops_by_its_rule():
    metrics = {"answer": lambda step: step.answer}
    run = gb.trace(ENV, gb.policies.ReTSGLB(scale=0.15), horizon=150, tolerance=1e-5, block_size=1, metrics=metrics)
    owed, answer, choices = np.zeros(3), -1, run.choice.values
    for t in range(150):
        theta, pulls = run.estimate.values[t], np.bincount(choices[:t], minlength=3)
        leads = ARMS[(ARMS @ theta).argmax()] - ARMS
        if t >= 6:
            owed += design(leads, theta, 20)
            share = min(1, 2 / (3 * 1.75 * t))
            beta = 0.15 * sqrt(log(20) + 2 * log(1 / share) + 3 * 1.75 * t * share)
            widths = rivals.widths(leads, (hessian(pulls, theta) - 1e-6 * np.eye(2)) / 5 + 1e-6 * np.eye(2))
            if answer < 0 and (leads @ theta > beta * widths).sum() == 2:
                answer = (ARMS @ theta).argmax()
        assert (owed - pulls)[choices[t]] >= (owed - pulls).max() - 1e-9 and run.answer[t] == answer
    assert answer == 0 and run.answer[10] == -1
    rows = [(ARMS[arm], r, 1) for arm, r in zip(choices[:-1], run.reward.values, strict=False)]
    np.testing.assert_allclose(theta, rivals.fit(P, rows, 0, 1.5), atol=1e-4)


def rounded(weights, pulls):
    whole = np.floor(weights * ceil(pulls))
    whole[np.argsort(whole - weights * ceil(pulls))[: int(ceil(pulls) - whole.sum())]] += 1
    return whole


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["paper", "code"])
def test_rage_plays_the_literal_phases(variant):
    env = gb.envs.FixedArms(ARMS, [0.4, 0.2], BERNOULLI, norm_bound=1.5)
    run = gb.trace(env, gb.policies.RAGEGLM(variant=variant), horizon=10**9, block_size=1)
    steps = iter(zip(run.choice.values, run["count"].values, run.reward.values, strict=True))
    gamma, rows = 2 + log(30 / 0.05), []

    def fit_after(pulls):
        if variant == "paper":
            rows.clear()
        for arm in np.flatnonzero(pulls):
            choice, count, reward = next(steps)
            assert (choice, count) == (arm, pytest.approx(pulls[arm], rel=1e-4, abs=1))
            rows.append((ARMS[arm], reward / count, count / 1000))
        return rivals.fit(P, rows, 0, 1.5)

    theta = fit_after(rounded(design(ARMS, np.zeros(2), 100), 3.3 * P.kappa * 2 * gamma * log(30 / 0.05)))
    active, k = np.arange(3), 0
    while len(active) > 1:
        k += 1
        c = 3.5**2 * (4**k if variant == "paper" else 2 ** (1 - k))
        needs = np.r_[sqrt(gamma) * ARMS, sqrt(c) * (ARMS[active, None] - ARMS[active]).reshape(-1, 2)]
        leads = ARMS[active[(ARMS[active] @ theta).argmax()]] - ARMS[active]
        weights = design(needs if variant == "paper" else np.r_[ARMS, leads], theta, 100)
        f = (rivals.widths(needs, hessian(weights, theta)) ** 2).max()
        theta = fit_after(rounded(weights, 3.3 * f * log(30 * k**2 / 0.05)))
        active = active[(ARMS[active] @ theta).max() - ARMS[active] @ theta < 2.0**-k]
    assert k >= 2 and [step[0] for step in steps] == active.tolist() == [0]


@pytest.mark.optimised
@pytest.mark.slow
def test_rage_stops_at_the_same_times_whether_it_jumps_or_not():
    policy = gb.policies.RAGEGLM(scale=0.3)
    jumped, stepped = (gb.identify(ENV, policy, horizon=10**6, seeds=256, jump=jump) for jump in (True, False))
    assert json.loads(jumped.configuration)["jumped"] == [[True]] and jumped.correct.all() and stepped.correct.all()
    assert z_score(jumped.stopping_time.values.ravel(), stepped.stopping_time.values.ravel()) < 3.5
    assert z_score(final(jumped), final(stepped)) < 3.5


@pytest.mark.slow
def test_the_g_optimal_design_is_tracked_and_simple_regret_suits_any_policy():
    metrics = {"own": gb.metrics.SimpleRegret(ridge=1.0), "pulls": gb.metrics.Pulls()}
    policies = {"design": gb.policies.GOptimal(), "even": gb.policies.Uniform()}
    runs = gb.simulate(ENV, policies, horizon=200, seeds=64, metrics=metrics, record=[3, 200]).squeeze()
    assert abs(runs.pulls[0, :, -1] - 200 * np.asarray(gb.design.g_optimal(ARMS))).max() <= 1.01
    assert (runs.own.isel(t=0).mean("seed") > 0).all() and not runs.own.isel(t=-1).any()


@pytest.mark.usefixtures("no_compiling")
@pytest.mark.parametrize(
    ("env", "keywords", "message"),
    [
        (gb.envs.ChangingArms(dim=2, n_arms=3, theta_norm=1, family=BERNOULLI), {}, "stays the same"),
        (gb.envs.Dueling(ENV), {}, "single arms"),
        (gb.envs.Delayed(ENV, delay=1), {}, "delayed"),
        (ENV, {"delta": 2}, "delta"),
        (ENV, {"epsilon": -1}, "epsilon"),
        (ENV, {"focus": {}}, "unknown keyword"),
    ],
)
def test_bad_input(env, keywords, message):
    with pytest.raises(ValueError, match=message):
        gb.identify(env, gb.policies.Uniform(), horizon=10, seeds=1, **keywords)


STUDY = """\
horizon = 25
seeds = 32
identify = { delta = 0.1 }
environments.e = { kind = "FixedArms", family = "Bernoulli", arms = [[1, 0], [0, 1], [0, 0]], theta = [0, 1] }
policies.hasty.kind = "test_identify:Hasty"
"""


@pytest.mark.slow
def test_a_study_resumes_and_is_reported(tmp_path, capsys):
    (study := tmp_path / "s.toml").write_text(STUDY)
    command = ["run", str(study), "--out", str(out := tmp_path / "out")]
    assert main([*command, "--seeds", "8"]) == 0 and main(command) == 0 and "at least" in capsys.readouterr().out
    direct = gb.identify(
        gb.envs.FixedArms([[1, 0], [0, 1], [0, 0]], [0, 1], BERNOULLI), Hasty(), 0.1, horizon=25, seeds=32
    )
    for name in ("stopping_time", "stopped", "named", "correct"):
        xr.testing.assert_identical(gb.load(out)[name].variable, direct[name].variable)
    assert main(["report", str(out)]) == 0 and (out / "report/stopping.pdf").exists()
    assert "Did not always stop: hasty stopped in" in (out / "report/index.html").read_text()
    study.write_text(STUDY.replace("0.1", "0.2"))
    assert main(command) == 2 and "identify delta was 0.1 and is now 0.2" in capsys.readouterr().err
