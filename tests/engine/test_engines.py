"""The engines for a researcher who is editing: a draft, and plain Python. Both must make XLA's choices."""

import json
import threading
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from helpers import Leaning, compilations, final, slow

import glbjax as gb
from glbjax.experiments.simulate import Experiment
from glbjax.protocol import Decision, Ellipsoid, Estimate, Policy, Wrapper

BERNOULLI = gb.families.Bernoulli()
FIXED = gb.envs.FixedArms([[1.0, 0.0], [0.2, 0.9], [-0.5, 0.4]], [1.0, -0.5], gb.families.Gaussian(0.5))
CLICKS = gb.envs.RandomArms(dim=2, n_arms=5, theta_norm=2.0, family=BERNOULLI)
CHANGING = gb.envs.ChangingArms(dim=2, n_arms=5, theta_norm=2.0, family=BERNOULLI)
TIMES = ["seconds", "compile_seconds"]


def assert_alike(runs, other):
    xr.testing.assert_allclose(runs.drop_vars(TIMES), other.drop_vars(TIMES), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("env", "policy", "keywords"),
    [
        (CLICKS, gb.policies.SGLMPHE(), {"metrics": {"error": gb.metrics.EstimationError()}, "record_refits": True}),
        slow(gb.envs.Delayed(CHANGING, delay=2, batch=3), gb.policies.GLMTSL(), {}),
        slow(CLICKS, gb.policies.OFUGLB(), {"coverage": True}),
        slow(gb.envs.Drifting(CHANGING, drift_rounds=20), gb.policies.Forgetting(discount=0.9), {}),
        slow(gb.envs.Dueling(CLICKS, flips=3), gb.policies.DoubleTS(), {}),
        slow(CLICKS, gb.policies.SGLMPHERS(), {"horizon": 2000}),
        slow(FIXED, gb.policies.SupLinUCB(scale=0.1), {}),
    ],
    ids=["metrics", "delays", "coverage", "drift", "duels", "jumps", "memo"],
)
def test_every_engine_gives_the_same_results(env, policy, keywords):
    usual, draft, python = (
        gb.simulate(env, policy, **{"horizon": 30, "seeds": 3, "engine": engine} | keywords)
        for engine in (None, "draft", "python")
    )
    assert len(np.unique(final(usual))) > 1
    assert_alike(draft, usual)
    assert_alike(python, usual)


@pytest.mark.slow
def test_plain_python_stops_where_xla_does():
    usual, python = (
        gb.identify(FIXED, gb.policies.Uniform(), horizon=10**5, seeds=2, engine=e) for e in (None, "python")
    )
    assert usual.stopped.all()
    assert_alike(python, usual)


def perturbing(power):
    class Perturbing(Policy):
        def init(self, problem, key):
            return problem.history(), Estimate.zeros(problem.dim)

        def select(self, problem, state, observation, key):
            history, fit = state
            shift = power(observation.t) * history.fitted_noise(problem, fit.theta, key)
            fit = history.fit(problem, fit, ridge=1.0, shift=shift)
            return (history, fit), Decision(arm=observation.arms.best(fit.theta, key))

        def update(self, problem, state, feedback, key):
            return state[0].add(feedback), state[1]

    return Perturbing()


@pytest.mark.parametrize("engine", ["draft", "python"])
def test_an_edit_compiles_only_what_it_changed(engine):
    before = gb.simulate(CLICKS, perturbing(lambda t: t * 1.0), horizon=30, seeds=2, engine=engine)
    with compilations() as compiled:
        after = gb.simulate(CLICKS, perturbing(lambda t: t * 0.0), horizon=30, seeds=2, engine=engine)
    assert len(compiled) == (engine == "draft")
    assert (final(before) != final(after)).any()


class LinUCB:
    """As a paper's own code would have it."""

    def __init__(self, dim):
        self.gram = np.eye(dim)
        self.moment = np.zeros(dim)
        self.log = []

    def choose(self, rows, scale):
        inverse = np.linalg.inv(self.gram)
        scores = [row @ inverse @ self.moment + scale * np.sqrt(row @ inverse @ row) for row in rows]
        return int(np.argmax(scores))

    def learn(self, row, reward):
        self.gram += np.outer(row, row)
        self.moment += reward * row


class Rival(Policy):
    scale: float = 1.0
    name: str = "any field will do"
    traceable: ClassVar[bool] = False

    def init(self, problem, key):
        return LinUCB(problem.dim)

    def select(self, problem, state, observation, key):
        rows = np.asarray(observation.arms.rows)
        choice = state.choose(rows, self.scale)
        return state, Decision(arm=observation.arms.take(choice), memo={"row": rows[choice], "note": "mine"})

    def update(self, problem, state, feedback, key):
        state.learn(feedback.memo["row"], float(feedback.reward))
        return state

    def diagnostics(self, state):
        return {"estimate": np.linalg.solve(state.gram, state.moment)}

    def confidence_set(self, problem, state):
        return Ellipsoid(self.diagnostics(state)["estimate"], state.gram.copy(), self.scale)


class Traced(Policy):
    scale: float = 1.0

    def init(self, problem, key):
        return jnp.eye(problem.dim), jnp.zeros(problem.dim)

    def select(self, problem, state, observation, key):
        arms = observation.arms
        return state, Decision(arm=arms.take(self.confidence_set(problem, state).upper(arms.rows).argmax()))

    def update(self, problem, state, feedback, key):
        row = feedback.arm.features
        return state[0] + jnp.outer(row, row), state[1] + feedback.reward * row

    def confidence_set(self, problem, state):
        return Ellipsoid(jnp.linalg.solve(*state), state[0], self.scale)


def test_numpy_code_meets_the_same_seeds_as_the_compiled_policies_beside_it():
    env = gb.envs.Delayed(CHANGING, delay=2)
    metrics = {"error": gb.metrics.EstimationError()}
    runs = gb.simulate(env, {"rival": Rival(), "ours": Traced()}, horizon=25, seeds=3, coverage=True, metrics=metrics)
    assert json.loads(runs.attrs["configuration"])["engines"] == [["python", "xla"]]
    assert_alike(runs.sel(policy="rival", drop=True), runs.sel(policy="ours", drop=True))
    run = gb.trace(env, Rival(), horizon=25, index=2)
    assert run.regret[-1] == runs.regret.sel(policy="rival", seed=2, t=25)
    assert run.estimate.shape == (25, 2)


@pytest.mark.slow
def test_numpy_code_can_be_tuned_timed_and_checked():
    tuned = gb.tune(FIXED, Rival(), scale=[0.5, 50.0], horizon=30, seeds=3)
    assert tuned.scale == 0.5
    assert list(gb.timing(FIXED, Rival(), horizon=10, repeats=1).engine) == ["python"]
    assert gb.testing.check_policy(Rival(), FIXED, horizon=5) == {}


def test_numpy_code_is_refused_where_it_would_be_traced():
    for use in (
        lambda: gb.rollout(FIXED, Rival(), horizon=5),
        lambda: gb.Agent(Rival(), family=BERNOULLI, horizon=5, arms=np.eye(2)),
        lambda: gb.policies.Forgetting(Rival()),
    ):
        with pytest.raises(ValueError, match="traceable = False"):
            use()


def test_plain_python_sees_numbers_on_the_callers_thread_even_within_a_branch():
    seen = []

    class Telling(Leaning):
        def select(self, problem, state, observation, key):
            def tell():
                seen.append((int(observation.t), threading.current_thread()))

            jax.lax.cond(observation.t % 2 == 0, tell, lambda: None)
            return None, Decision(arm=observation.arms.take(0 if observation.t > 3 else 1))

    run = gb.trace(FIXED, Telling(), horizon=6, engine="python")
    assert list(run.choice) == [1, 1, 1, 0, 0, 0]
    gb.simulate(FIXED, Telling(), horizon=2, seeds=1, engine="python")
    assert seen == [(t, threading.current_thread()) for t in (2, 4, 6, 2)]


def test_plain_python_counts_a_failed_fit_once():
    class Failing(Leaning):
        def init(self, problem, key):
            return Estimate.zeros(problem.dim)

        def select(self, problem, state, observation, key):
            if observation.t in (2, 4):
                state = Estimate(theta=state.theta, status=jnp.int32(observation.t == 4), steps=state.steps)
            return state, Decision(arm=observation.arms.take(0))

        def update(self, problem, state, feedback, key):
            return state

    with pytest.warns(gb.FailedFitWarning, match="round 4"):
        runs = gb.simulate(FIXED, Failing(), horizon=8, seeds=1, engine="python")
    assert (runs.refits.item(), runs.failed_fits.item()) == (2, 1)


class Branching(Leaning):
    def select(self, problem, state, observation, key):
        if observation.t > 3:
            return None, None


class InNumPy(Leaning):
    def select(self, problem, state, observation, key):
        return None, np.argmax(np.asarray(observation.arms.rows))


class Counting(Leaning):
    def update(self, problem, state, feedback, key):
        return float(feedback.reward)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (Branching(), r"in select \(`if observation.t > 3:`\) branches on a traced value. Use jnp.where"),
        (InNumPy(), r"in select \(`return None, np.argmax.*hands a traced value to NumPy"),
        (Counting(), r"in update \(`return float.*needs the number"),
    ],
)
def test_an_error_of_tracing_names_the_users_line_and_the_way_out(policy, message):
    for run in (lambda: gb.simulate(FIXED, policy, horizon=5, seeds=1), lambda: gb.rollout(FIXED, policy, horizon=5)):
        with pytest.raises(ValueError, match=rf"test_engines.py, line \d+, {message}.*traceable = False") as caught:
            run()
        assert "JAX_TRACEBACK_FILTERING" not in str(caught.value)


class Twice(Wrapper):
    def pull(self, *arguments):
        return jnp.stack([self.base.pull(*arguments)] * 2)


class Unsummed(Wrapper):
    def regret(self, *arguments):
        return self.base.regret(*arguments)[None]


class Several(Leaning):
    def select(self, problem, state, observation, key):
        return None, Decision(arm=observation.arms.take(jnp.arange(2)))


class Growing(Leaning):
    def init(self, problem, key):
        return jnp.zeros(1)

    def select(self, problem, state, observation, key):
        return state, Decision(arm=observation.arms.take(0))

    def update(self, problem, state, feedback, key):
        return jnp.append(state, feedback.reward)


class Reshaping(Growing):
    def select(self, problem, state, observation, key):
        return super().select(problem, state[:, None], observation, key)


class Forgetful(Growing):
    def select(self, problem, state, observation, key):
        return super().select(problem, state + 1, observation, key)

    def update(self, problem, state, feedback, key):
        pass


@pytest.mark.parametrize("engine", ["xla", "python"])
@pytest.mark.parametrize(
    ("wrapper", "policy", "message"),
    [
        (Twice, Leaning(), r"environment's pull must return one number, and returned an array of shape \(2,\)"),
        (Unsummed, Leaning(), "environment's regret must return one number"),
        (Wrapper, Several(), r"select must choose one arm.*features of shape \(2, 2\)"),
        (Wrapper, Growing(), r"update changed state from float64\[1\] to float64\[2\]"),
        (Wrapper, Reshaping(), r"select changed state from float64\[1\] to float64\[1, 1\]"),
        (Wrapper, Forgetful(), r"update changed state from float64\[1\] to absent"),
    ],
)
def test_a_wrong_shape_names_the_method_that_returned_it(wrapper, policy, message, engine):
    with pytest.raises(ValueError, match=message):
        gb.simulate(wrapper(FIXED.instance(jax.random.key(0))), policy, horizon=5, seeds=1, engine=engine)


def test_numpy_code_is_told_that_update_must_return_the_state():
    class InPlace(Forgetful):
        traceable = False

    with pytest.raises(TypeError, match="update returned None"):
        gb.simulate(FIXED, InPlace(), horizon=5, seeds=1)


def test_a_fit_reads_a_users_history_that_changes_in_place():
    class Tally:
        pulls = total = 0.0

    class Tallied(gb.protocol.History):
        tally: Tally = eqx.field(static=True)

        def add(self, feedback, weight=1.0):
            self.tally.pulls += 1
            self.tally.total += float(feedback.reward)
            return self

        def rows(self, problem):
            return gb.protocol.Rows(jnp.ones((1, 1)), jnp.array([self.tally.pulls]), jnp.array([self.tally.total]))

    class Fitting(Policy):
        traceable = False

        def init(self, problem, key):
            return Tallied(Tally())

        def select(self, problem, state, observation, key):
            fitted.append(float(state.fit(problem, ridge=1.0).theta[0]))
            return state, Decision(arm=observation.arms.take(0))

        def update(self, problem, state, feedback, key):
            return state.add(feedback)

    fitted = []
    run = gb.trace(gb.envs.FixedArms([[1.0]], [1.0], gb.families.Gaussian()), Fitting(), horizon=6)
    np.testing.assert_allclose(fitted[-5:], np.cumsum(run.reward.values[:5]) / np.arange(2, 7), rtol=1e-6)


class Always(Leaning):
    """Only plain Python reads its field, and its state and its arrays are such as only NumPy code has."""

    arm: int = eqx.field(static=True, default=0)
    traceable = False

    def init(self, problem, key):
        return {0: 0, "sum": np.zeros(problem.dim)}

    def select(self, problem, state, observation, key):
        observation.arms.best([1.0, 0.0], key)
        return state, Decision(arm=observation.arms.take(self.arm))

    def update(self, problem, state, feedback, key):
        state["sum"] += feedback.reward * feedback.arm.features
        state["sum"][0] = 0
        state[feedback.arm.index] = 1
        return state


class AlwaysByCallback(Leaning):
    arm: int = eqx.field(static=True, default=0)

    def select(self, problem, state, observation, key):
        index = jax.pure_callback(lambda _: np.int32(self.arm), jnp.int32(0), observation.t, vmap_method="sequential")
        return None, Decision(arm=observation.arms.take(index))


@pytest.mark.parametrize("kind", [Always, AlwaysByCallback])
def test_pairings_that_only_python_tells_apart_keep_their_own_results(kind, tmp_path):
    runs = gb.simulate(FIXED, {"best": kind(arm=0), "worst": kind(arm=2)}, horizon=10, seeds=1, out=tmp_path)
    np.testing.assert_allclose(runs.regret.isel(t=-1).squeeze(), [0, 17])


def test_a_run_in_plain_python_is_not_sharded(tmp_path):
    with pytest.raises(ValueError, match="cannot be sharded"):
        Experiment(FIXED, Always(), horizon=5, seeds=2, out=tmp_path).run((0, 2))
