import json

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from helpers import Leaning
from scipy.special import expit

import glbjax as gb
from glbjax.protocol import Metric

BERNOULLI = gb.families.Bernoulli()
ARMS, THETA = np.array([[0.9, 0.1], [-0.2, 0.8], [0.55, 0.6], [-0.5, 0.35]]), np.array([-1.0, 0.6])
FIXED = gb.envs.FixedArms(ARMS, THETA, BERNOULLI)
CHANGING = gb.envs.ChangingArms(dim=2, n_arms=4, theta_norm=1.5, family=BERNOULLI)
SMALL = {"horizon": 60, "seeds": 6, "block_size": 4}


class Longest(Metric):
    """The longest run of rewards, as a user would write it."""

    def init(self, problem):
        return 0, 0

    def update(self, total, step):
        current = jnp.where(step.reward > 0, total[0] + step.count, 0)
        return current, jnp.maximum(total[1], current)

    def read(self, total):
        return total[1]


class Rounds(Metric):
    weight: float = 1.0

    def init(self, problem):
        return 0

    def update(self, total, step):
        return total + self.weight * step.count


class FinalRounds(Rounds):
    final_only = True


def truth(step):
    return step.theta


BUILT_IN = {
    "error": gb.metrics.EstimationError(),
    "won": gb.metrics.Reward(),
    "pulls": gb.metrics.Pulls(),
    "simple": gb.metrics.SimpleRegret(),
    "least": gb.metrics.SmallestEigenvalue(),
}


def by_hand(run):
    """The built-in metrics at each step of a trace."""
    count = run["count"].values if "count" in run else np.ones(len(run.t))
    arms = run.arms.broadcast_like(run.t).transpose("t", ...).values
    theta = run.theta.broadcast_like(run.t).transpose("t", ...).values
    x, means = run.features.values, expit(np.einsum("tki,ti->tk", arms, theta))
    recommended = np.einsum("tki,ti->tk", arms, run.estimate.values).argmax(axis=1)
    return {
        "error": np.linalg.norm(run.estimate.values - theta, axis=1),
        "won": run.reward.values.cumsum(),
        "pulls": (np.eye(4)[run.choice] * count[:, None]).cumsum(axis=0),
        "simple": np.where(run.estimate.values.any(axis=1), means.max(1) - means[range(len(x)), recommended], np.nan),
        "least": np.linalg.eigvalsh(np.einsum("t,ti,tj->tij", count, x, x).cumsum(axis=0))[:, 0],
    }


def assert_close(found, expected):
    known = ~np.isnan(expected)
    np.testing.assert_allclose(np.asarray(found)[known], expected[known], atol=2e-5)


@pytest.mark.slow
def test_metrics_agree_with_a_trace_and_with_numpy_under_drift_and_delay():
    env = gb.envs.Delayed(gb.envs.Drifting(CHANGING, drift_rounds=10), delay=2)
    metrics = BUILT_IN | {"longest": Longest(), "truth": truth, "reward": lambda step: 2 * step.reward}
    policy = gb.policies.GLMTSL()
    runs = gb.simulate(env, policy, metrics=metrics, **SMALL).squeeze()
    run = gb.trace(env, policy, horizon=60, index=5, block_size=4, metrics=metrics)
    for name in ["regret", *metrics]:
        np.testing.assert_array_equal(runs[name].sel(seed=5), run[name].sel(t=runs.t))
    assert runs.pulls.dims == ("seed", "t", "arm") and runs.truth.dims == ("seed", "t", "truth_1")
    np.testing.assert_array_equal(run.reward, 2 * run.traced_reward)
    for name, expected in by_hand(run.assign(reward=run.traced_reward)).items():
        assert_close(run[name], expected)
    assert_close(run.truth, run.theta.values)
    assert run.longest[-1] == max(map(len, "".join(str(int(y)) for y in run.traced_reward).split("0")))
    np.testing.assert_allclose(runs.regret, gb.simulate(env, policy, **SMALL).regret.squeeze(), atol=1e-4)


@pytest.mark.slow
def test_a_recorded_round_inside_a_jump():
    policy, metrics = gb.policies.SGLMPHERS(scale=2), BUILT_IN | {"rounds": Rounds(), "last": FinalRounds()}
    size = {"horizon": 5000, "block_size": 4, "metrics": metrics}
    runs = gb.simulate(FIXED, policy, seeds=2, record=range(1, 5001), **size).squeeze().sel(seed=1)
    run = gb.trace(FIXED, policy, index=1, **size)
    assert run["count"].max() > 500 and runs["last"].dims == () and runs["last"] == 5000
    expected, ends, t = by_hand(run), run.t.values, runs.t.values
    holding, finished = np.searchsorted(ends, t), np.searchsorted(ends, t, side="right") - 1
    np.testing.assert_array_equal(runs.rounds, ends[finished])
    np.testing.assert_array_equal(runs.pulls, np.eye(4)[run.choice[holding]].cumsum(axis=0))
    assert_close(runs.least, expected["least"][finished])
    assert_close(runs.error, expected["error"][holding])
    assert_close(runs.won, np.interp(t, ends, expected["won"]))


@pytest.mark.slow
def test_what_a_policy_cannot_give_is_nan_and_vectors_are_padded():
    envs = {"four": FIXED, "two": gb.envs.FixedArms(ARMS[:2], THETA, BERNOULLI)}
    policies = {"plain": Leaning(), "oful": gb.policies.OFUL()}
    metrics = {"error": BUILT_IN["error"], "pulls": BUILT_IN["pulls"], "seen": lambda step: step.state.gram.pulls}
    runs = gb.simulate(envs, policies, metrics=metrics, **SMALL)
    for name in ("error", "seen"):
        assert runs[name].sel(policy="plain").isnull().all() and runs[name].sel(policy="oful").notnull().all()
    assert (runs.seen.sel(policy="oful") == runs.t - 1).all() and (runs.pulls.sum("arm") == runs.t).all()
    assert runs.pulls.notnull().all(["policy", "seed", "t"]).values.tolist() == [[1, 1, 1, 1], [1, 1, 0, 0]]
    assert len(gb.plot.curve(runs.sel(environment="four"), "error").get_legend().get_texts()) == 1
    with pytest.warns(UserWarning, match="metric 'error' is NaN on 'FixedArms'.* keeps no estimate"):
        gb.simulate(FIXED, Leaning(), metrics={"error": BUILT_IN["error"]}, **SMALL)


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ([truth], "must be a mapping"),
        ({"regret": truth}, "use the name 'regret'"),
        ({"policy_name": truth}, "for a coordinate"),
        ({"a/b": truth}, "no slash"),
        ({"a": gb.metrics.Reward}, r"call it, as in Reward\(\)"),
        ({"a": 3}, "a Metric or a function"),
        ({"a": lambda step: step.rewards}, "step.rewards, which does not exist. Did you mean 'reward'"),
        ({"a": lambda step: {"b": step.t}}, "a number or an array, got dict"),
    ],
)
@pytest.mark.usefixtures("no_compiling")
def test_refusals(metrics, message):
    with pytest.raises(ValueError, match=message):
        gb.simulate(FIXED, Leaning(), metrics=metrics, **SMALL)


@pytest.mark.usefixtures("no_compiling")
def test_a_fault_in_a_metric_is_not_taken_for_its_absence():
    for mistake in [
        lambda step: 1 if step.reward > 0 else 0,
        lambda step: step.theta @ jnp.ones(5),
        lambda step: [step.state, jnp.nrom],
        lambda step, more: 1,
    ]:
        with pytest.raises((TypeError, AttributeError, ValueError), match="while tracing the metric 'a'"):
            gb.simulate(FIXED, Leaning(), metrics={"a": mistake}, **SMALL)


def test_with_sweeps_shards_and_resuming(tmp_path):
    from glbjax.experiments.simulate import Experiment

    policies, metrics = gb.sweep(Leaning(), scale=[0.3, 1]), {"pulls": BUILT_IN["pulls"], "n ‖x‖": FinalRounds(2.0)}
    size = {"horizon": 60, "seeds": 24, "block_size": 16, "share_batch": True, "metrics": metrics}
    whole = gb.simulate(FIXED, policies, **size)
    assert (
        (whole["n ‖x‖"] == 120).all()
        and (whole.pulls[0, 1, :, -1, 0] == 60).all()
        and whole.pulls[0, 0, :, -1, 1].all()
    )
    with Experiment(FIXED, policies, out=tmp_path, **size) as experiment:
        assert experiment.run(shard=(0, 2)) is None
    with pytest.warns(UserWarning, match="has not ended"):
        partial = gb.load(tmp_path)
    assert (partial.pulls.isnull().all(["t", "arm"]) == partial.missing).all()
    gb.simulate(FIXED, policies, out=tmp_path, **size)
    xr.testing.assert_equal(gb.load(tmp_path)[list(metrics)], whole[list(metrics)])
    assert json.loads(whole.attrs["configuration"])["metrics"]["n ‖x‖"]["weight"] == 2
    with pytest.raises(ValueError, match=r"the metric .* weight was 2\.0 and is now 3\.0"):
        gb.simulate(FIXED, policies, out=tmp_path, **size | {"metrics": metrics | {"n ‖x‖": FinalRounds(3.0)}})


@pytest.mark.slow
def test_a_function_whose_global_changes_is_traced_again():
    factor = [1.0]
    metrics = {"a": lambda step: factor[0] * step.t}
    assert gb.simulate(FIXED, Leaning(), metrics=metrics, **SMALL).a.max() == 60
    factor[0] = 2.0
    assert gb.simulate(FIXED, Leaning(), metrics=metrics, **SMALL).a.max() == 120
