"""A theta* that moves, and the policies that forget."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rivals
from helpers import Leaning, slow
from numpy import log, sqrt
from reference import MODELS
from test_baselines import ROUNDS, THETA, play

import glbjax as gb
from glbjax.experiments.study import reader
from glbjax.policies import Forgetting
from glbjax.policies.drift import discounting
from glbjax.protocol import Decision, Policy
from glbjax.protocol.constants import Constants
from glbjax.rounds.steps import Bandit

BERNOULLI = gb.families.Bernoulli()
ARMS = np.array([[0.9, 0.1], [-0.2, 0.8], [0.55, 0.6], [-0.5, 0.35], [0.1, -0.7]])
FIXED = gb.envs.FixedArms(ARMS, THETA, BERNOULLI, norm_bound=1.5)
CHANGING = gb.envs.ChangingArms(dim=2, n_arms=5, theta=THETA, norm_bound=1.5, family=BERNOULLI)


def trace(env, policy, horizon, **keywords):
    return gb.trace(env, policy, horizon=horizon, tolerance=1e-5, block_size=1, **keywords)


def test_rotating_turns_the_first_two_features_that_vary():
    items = gb.envs.RandomArms(dim=3, n_arms=4, theta=[1.0, 2.0, 3.0], intercept=-1.0, family=BERNOULLI)
    env = gb.envs.Delayed(gb.envs.Rotating(items, turns=1.5), delay=1)
    run = trace(env, gb.policies.Uniform(), 50)
    turned = (1 + 2j) * np.exp(2j * np.pi * 1.5 * np.arange(50) / 50)
    theta = np.c_[np.full(50, -1), turned.real, turned.imag, np.full(50, 3)]
    np.testing.assert_allclose(run.theta, theta, atol=1e-12)
    means = 1 / (1 + np.exp(-theta @ run.arms.values.T))
    np.testing.assert_allclose(run.regret, (means.max(axis=1) - means[np.arange(50), run.choice]).cumsum())
    length = np.linalg.norm(np.diff(theta, axis=0), axis=1).sum()
    assert Bandit(env, 50).problem.path_length == pytest.approx(length, rel=1e-5)


def test_piecewise_jumps_at_its_rounds():
    env = gb.envs.Piecewise(FIXED, changes={8: [0, 3], 4: [1, 0], 99: [9, 9]})
    run = trace(env, gb.policies.Uniform(), 10)
    np.testing.assert_array_equal(run.theta, [THETA] * 3 + [[1, 0]] * 4 + [[0, 3]] * 3)
    problem = Bandit(env, 10).problem
    assert problem.n_changes == 2 and problem.norm_bound == 3
    assert problem.path_length == pytest.approx(np.hypot(0.2, 0.8) + np.hypot(1, 3))


@pytest.mark.slow
def test_drifting_tells_about_the_length_of_its_path():
    items = gb.envs.RandomArms(dim=5, n_arms=4, theta_norm=2.0, family=BERNOULLI)
    env = gb.envs.Drifting(items, drift_rounds=50, jump_every=100)
    length = np.linalg.norm(np.diff(trace(env, gb.policies.Uniform(), 3000).theta, axis=0), axis=1).sum()
    assert Bandit(env, 3000).problem.path_length == pytest.approx(length, rel=0.15)


def test_the_default_discounts_are_those_of_the_authors_code():
    env = gb.envs.Rotating(gb.envs.FixedArms(np.eye(2), [1.0, 0.0], BERNOULLI))
    with jax.enable_x64(True):
        problem = Bandit(env, 6000).problem
        assert problem.path_length == pytest.approx(6.2821, abs=1e-4)
        assert gb.policies.GLBWeightUCB()._discount(problem) == pytest.approx(0.989855, abs=1e-6)
        assert gb.policies.SCBWeightUCB()._discount(problem) == pytest.approx(0.977120, abs=1e-6)
        problem = Bandit(gb.envs.Piecewise(env.env, {9: [0, 1], 99: [1, 0]}), 6000).problem
        expected = 1 - (2 / (sqrt(Constants.of(problem).kappa) * 2 * 6000)) ** (2 / 3)
        assert discounting.from_changes(problem, None) == pytest.approx(expected)


def weighted(p, kind, w=0.9):
    past = []
    while True:
        arms, rows = (yield), [(x, r, w**age) for age, (x, r) in enumerate(past[::-1])]
        n, ridge = sum(row[2] ** 2 for row in rows), p.d * (p.kappa if kind == "GLBWeightUCB" else log(p.T))
        v = p.kappa * ridge * p.eye + sum(weight * np.outer(x, x) for x, _, weight in rows)
        theta = rivals.fit(p, rows, ridge, None if kind == "SCDGLUCB" else p.S)
        if kind == "GLBWeightUCB":
            noise = p.sigma * sqrt(2 * log(1 / p.delta) + p.d * log(1 + n / (p.kappa * ridge * p.d)))
            rho = 2 * p.L * p.kappa * (p.S * sqrt(ridge / p.kappa) + noise)
        elif kind == "SCBWeightUCB":
            logs = log(1 / p.delta) + p.d * log(2) + p.d / 2 * log(1 + p.L * n / (p.d * ridge))
            rho = p.L * sqrt((4 + 8 * p.S) * p.kappa) * (sqrt(ridge) * (p.S + 0.5) + 2 / sqrt(ridge) * logs)
        else:
            volume = p.d / 2 * log(1 + p.L * (1 - p.T**-2.0) / (p.d * ridge * (1 - w**2)))
            small = sqrt(ridge) / 2 + 2 / sqrt(ridge) * (log(p.T / p.delta) + p.d * log(2) + volume)
            s = p.S + (2 * p.S * p.L + 1) / (p.T * ridge * (1 - w))
            rho = p.L * sqrt(ridge * p.kappa) * (1 + s + small * sqrt((1 + s) / ridge) + small**2 / ridge) ** 1.5
        past.append((yield p.model.mean(arms @ theta) + p.scale * rho * rivals.widths(arms, v)))


def domd_glb(p, kind, w=0.9):
    eta, t = 1 + p.S, 0
    ridge = max(1.5 * eta * p.S, 48 * eta * p.d / 7, 1 / p.kappa)
    theta, a = np.zeros(p.d), ridge * p.eye
    while True:
        arms, t = (yield), t + 1
        beta = 4 * ridge * p.S**2 + 10 * eta * log(np.pi**2 * t**2 / (3 * p.delta))
        beta += p.d * (6 * eta**2 + eta) * log(1 + (1 - w ** (t - 1)) / (1 - w) / (4 * ridge * p.d))
        x, r = yield arms @ theta + p.scale * sqrt(beta) * rivals.widths(arms, a)
        a = w * a + (1 - w) * ridge * p.eye
        near = a + eta * p.model.slope(x @ theta) * np.outer(x, x)
        theta = rivals.project(p, theta - eta * (p.model.mean(x @ theta) - r) * np.linalg.solve(near, x), near)
        a = a + p.model.slope(x @ theta) * np.outer(x, x)


@pytest.mark.parametrize("kind", [slow("GLBWeightUCB"), slow("SCBWeightUCB"), slow("SCDGLUCB"), "DOMDGLB"])
def test_the_scores_follow_the_formulas(kind):
    model, rng = MODELS["Bernoulli"], np.random.default_rng(0)
    arms = rng.uniform(-0.7, 0.7, (ROUNDS, 5, 2))
    rewards, policy = model.draw(rng, arms @ THETA), getattr(gb.policies, kind)(scale=0.02, delta=0.1, discount=0.9)
    with jax.enable_x64(True):
        compiled = jax.jit(lambda length: play(policy, model, False, 1.5, arms, rewards, length)[1][:2])
        (choices, scores), (_, longer) = jax.device_get([compiled(1.0), compiled(4.0)])
    rival = (domd_glb if kind == "DOMDGLB" else weighted)(rivals.Setting(model, 0.5, 0.02), kind)
    next(rival)
    for t, choice in enumerate(choices):
        np.testing.assert_allclose(scores[t], rival.send(arms[t]), rtol=1e-5, atol=1e-5, err_msg=f"round {t + 1}")
        rival.send((arms[t, choice], rewards[t, choice]))
    np.testing.assert_allclose(longer, scores, rtol=1e-4, atol=1e-6)


class Fitter(Policy):
    """A user's policy. It plays at random, and fits."""

    def init(self, problem, key):
        return problem.history(), gb.protocol.Estimate.zeros(problem.dim), jnp.zeros((), int)

    def select(self, problem, state, observation, key):
        fit = state[0].fit(problem, state[1], ridge=0.5)
        return (state[0], fit, observation.t.astype(int)), Decision(arm=observation.arms.random(key))

    def update(self, problem, state, feedback, key):
        return state[0].add(feedback), *state[1:]

    def diagnostics(self, state):
        return {"estimate": state[1].theta, "shown": state[2]}


@pytest.mark.parametrize(
    ("way", "env", "delay", "horizon"),
    [
        ({"discount": 0.9}, FIXED, 3, 60),
        slow({"window": 7}, FIXED, 3, 60),
        slow({"restart": 25}, FIXED, 3, 60),
        slow({"discount": 0.9}, CHANGING, 3, 60),
        slow({"discount": 0.999}, CHANGING, 0, 3000),  # long enough for the summary to answer
        slow({"window": 600}, CHANGING, 0, 1500),
        slow({"restart": 25}, CHANGING, 0, 60),
    ],
    ids=lambda value: str(value) if isinstance(value, dict | int) else type(value).__name__,
)
def test_a_users_fit_is_that_of_the_rewards_that_are_remembered(way, env, delay, horizon):
    env = gb.envs.Delayed(gb.envs.Rotating(env, turns=0.1), delay=delay)
    run = gb.trace(env, Forgetting(Fitter(), **way), horizon=horizon, block_size=1)
    for t in [*range(1, 61, 3), horizon]:
        past = np.arange(1, max(t - delay, 1))
        weights = way.get("discount", 1.0) ** (t - 1 - past) * (past >= t - delay - way.get("window", t))
        weights *= (past - 1) // way.get("restart", 10**9) == (t - 1) // way.get("restart", 10**9)
        x, r = run.features.values[past - 1].astype(float), run.reward.values[past - 1]
        theta = run.estimate.values[t - 1].astype(float)
        means = MODELS["Bernoulli"].mean(x @ theta)
        gradient = (weights * (means - r)) @ x + 0.5 * theta
        hessian = (x.T * weights * means * (1 - means)) @ x + 0.5 * np.eye(2)
        assert gradient @ np.linalg.solve(hessian, gradient) < 1e-3, t  # the solver's tolerance
        assert run.shown[t - 1] == (t - 1) % way.get("restart", 10**9) + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "env"),
    [
        (gb.policies.SGLMPHE(), CHANGING),
        (gb.policies.GLMTSL(), FIXED),
        (gb.policies.OFUGLBe(scale=0.2), gb.envs.FixedArms(ARMS, THETA, gb.families.Poisson())),
    ],
    ids=lambda value: type(value).__name__,
)
def test_with_nothing_forgotten_it_makes_the_plain_choices(policy, env):
    env = gb.envs.Rotating(env)
    plain = trace(env, policy, 300).choice
    assert (trace(env, Forgetting(policy, discount=1), 300).choice == plain).all()
    assert (trace(env, Forgetting(policy, discount=0.9), 300).choice != plain).any()


@pytest.mark.slow
def test_a_radius_counts_only_what_is_remembered():
    env, policy = gb.envs.FixedArms(np.eye(2), THETA, BERNOULLI, norm_bound=1.5), gb.policies.OFUGLB()
    for way, pulls in [({"discount": 0.9}, (1 - 0.9**99) / 0.1), ({"window": 30}, 30)]:
        radius = trace(env, Forgetting(policy, **way), 100, coverage=True).radius[-1]
        assert radius**2 == pytest.approx(log(20) + 2 * log(np.e * 1.5 * 1.75 * pulls))


@pytest.mark.optimised
@pytest.mark.slow
def test_each_way_of_forgetting_beats_none():
    env = gb.envs.Rotating(gb.envs.RandomArms(dim=2, n_arms=10, theta_norm=3.0, family=BERNOULLI))
    ways = {"discount": {"discount": 0.99}, "window": {"window": 200}, "restart": {"restart": 250}, "default": {}}
    policies = {name: Forgetting(gb.policies.GLMTSL(), **way) for name, way in ways.items()}
    runs = gb.simulate(env, policies | {"none": gb.policies.GLMTSL()}, horizon=3000, seeds=64, block_size=64)
    assert (gb.differences(runs, baseline="none").ci_high.iloc[:4] < -0.2 * gb.summary(runs)["mean"].iloc[4]).all()


@pytest.mark.usefixtures("no_compiling")
@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (Forgetting(gb.policies.OFUL(), discount=0.9), r"OFUL keeps what it learns outside a history, in state\.gram"),
        (Forgetting(gb.policies.GLMTSL(ridge=0, warmup=9), window=9), "needs a positive ridge"),
        (Forgetting(gb.policies.Giro()), "cannot discount"),
        (Forgetting(gb.policies.OFUGLB(radius="mixing"), window=9), "can only restart"),
        (Forgetting(gb.policies.DoubleTS()), "plays pairs .gb.envs.Dueling"),
    ],
)
def test_a_policy_that_cannot_forget_so_is_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        gb.simulate(FIXED, policy, horizon=20, seeds=1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Forgetting(discount=0.9, window=3), "only one"),
        (lambda: Forgetting(discount=1.5), "discount"),
        (lambda: Forgetting(gb.policies.GLMTSL), "wraps one policy"),
        (lambda: gb.envs.Piecewise(FIXED, {1: [0, 1]}), "a round in changes"),
        (lambda: gb.envs.Piecewise(FIXED, {5: [0, 1], "5": [1, 0]}), "twice"),
        (lambda: gb.envs.Piecewise(FIXED, {5: [0, 1, 2]}).check(9), "has 3 entries"),
        (lambda: gb.envs.Rotating(gb.envs.FixedArms([[1, 1], [1, 2]], THETA, BERNOULLI)).check(9), "two features"),
        (lambda: gb.envs.Rotating(gb.envs.Rotating(FIXED)).check(9), "cannot move"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_study_wraps_and_sweeps_and_tunes_within(tmp_path):
    (tmp_path / "s.toml").write_text("""\
        horizon = 9
        seeds = 1
        [environments.e]
        kind = "RandomArms"
        family = "Bernoulli"
        dim = 2
        n_arms = 3
        theta_norm = 1
        changes = { 5 = [0, 1] }
        regret = "weak"
        delay = 2
        [policies.p]
        kind = "Forgetting"
        window = { sweep = [3, 5] }
        policy = { kind = "DoubleTS", scale = { tune = [1, 2] } }
    """)
    study = reader.read(tmp_path / "s.toml")
    assert study["env"]["e"].env.regret == "weak" and list(study["env"]["e"].env.env.changes) == [5]
    points = study["policy"]["p[window=5]"].policies.values()
    assert [(one.window, one.policy.scale) for one in points] == [(5, 1), (5, 2)]
    assert [one.policy.scale for one in gb.sweep(Forgetting(Leaning()), scale=[2, 3]).values()] == [2, 3]
