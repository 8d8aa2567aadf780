import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import xarray as xr
from helpers import compilations, final, z_score
from reference import MODELS
from scipy import stats

import glbjax as gb
from glbjax._backend import machine
from glbjax.protocol import Decision, FiniteArms, Instance, Policy, Problem, when

BERNOULLI = gb.families.Bernoulli()
ARMS = np.array([[1.0, 0.0], [0.0, 1.0], [0.7, 0.6], [-0.5, 0.4]])
ENV = gb.envs.FixedArms(ARMS, [1.0, 0.3], BERNOULLI)
PHE, UNIFORM = gb.policies.SGLMPHE(), gb.policies.Uniform()
HORIZON = 200
EXACT = ["regret", "failed_fits", "refits", "best_arm_share"]


def simulate(env=ENV, policy=PHE, **keywords):
    """Most tests keep these shapes, and so share one compiled program."""
    return gb.simulate(env, policy, **{"horizon": HORIZON, "seeds": 300} | keywords)


def test_the_dataset():
    runs = simulate({"a": ENV, "b": ENV}, {"phe": PHE, "uniform": UNIFORM})
    assert runs.regret.dims == ("environment", "policy", "seed", "t")
    assert all(runs[name].dims == ("environment", "policy", "seed") for name in EXACT[1:])
    assert runs.seconds.dims == runs.compile_seconds.dims == ("environment", "policy") and (runs.seconds > 0).all()
    assert runs.policy.values.tolist() == ["phe", "uniform"] and runs.t[0] == 1 and runs.t[-1] == HORIZON
    assert (runs.refits.sel(policy="phe") == HORIZON - 6).all() and not runs.refits.sel(policy="uniform").any()
    means = MODELS["Bernoulli"].mean(ARMS @ ENV.theta)
    uniform = runs.sel(policy="uniform", environment="a")
    assert stats.ttest_1samp(final(uniform), HORIZON * (means.max() - means.mean())).pvalue > 1e-3
    assert stats.ttest_1samp(uniform.best_arm_share, 0.25).pvalue > 1e-3


def test_other_seeds_policies_workers_and_segments_change_nothing(monkeypatch):
    alone = simulate(seeds=100)[EXACT]
    crowded = simulate(policy={"first": UNIFORM, "SGLMPHE": PHE}, seeds=600)
    xr.testing.assert_equal(crowded[EXACT].sel(policy=["SGLMPHE"], seed=alone.seed), alone)
    assert not np.array_equal(final(crowded)[1, :256], final(crowded)[1, 256:512])
    assert not np.array_equal(final(simulate(seeds=100, seed=1)), final(alone))

    monkeypatch.setattr(machine, "cores", lambda: 1)
    monkeypatch.setattr("glbjax.engine.block._SEGMENT_SECONDS", 0.0)
    sparse = simulate(seeds=100, record=[50, 2, 50])
    assert sparse.t.values.tolist() == [2, 50, HORIZON]
    xr.testing.assert_equal(sparse[EXACT], alone.sel(t=sparse.t))


def test_a_seed_is_the_same_run_in_whichever_block_it_falls():
    narrow, wide = (simulate(policy=UNIFORM, seeds=12, block_size=size).regret for size in (4, 12))
    np.testing.assert_allclose(narrow, wide)
    assert len(np.unique(wide.isel(t=-1))) == 12


def test_fifty_scales_and_new_arms_compile_nothing():
    simulate(seeds=3)
    scales = [1, np.float64(2), np.float32(3), *np.linspace(0.1, 0.9, 47)]
    env = gb.envs.FixedArms(2 * ARMS, [0.1, 0.2], BERNOULLI)
    policies = {str(i): gb.policies.SGLMPHE(scale=a) for i, a in enumerate(scales)}
    with compilations() as compiled:
        runs = simulate(env, policies, seeds=7, seed=2**32 - 1)
    assert not compiled
    assert len(set(final(runs).mean(1))) > 40


def test_a_trace_repeats_the_worst_seed():
    runs = simulate(seed=5).squeeze()
    worst = int(final(runs)[256:].argmax()) + 256
    run = gb.trace(ENV, PHE, horizon=HORIZON, seed=5, index=worst)
    np.testing.assert_array_equal(run.regret.sel(t=runs.t), runs.regret.sel(seed=worst))
    assert runs.best_arm_share[worst] == (run.choice[-20:] == 0).mean()
    np.testing.assert_allclose(run.arms, ARMS)
    np.testing.assert_allclose(run.theta, ENV.theta)
    # The estimate of round t rests on the rounds before it.
    for t in (7, 50, HORIZON):
        expected = reference.fit(MODELS["Bernoulli"], ARMS[run.choice[: t - 1]], run.reward.values[None, : t - 1], 1.0)
        np.testing.assert_allclose(run.estimate.sel(t=t), expected[0], atol=2e-3)


class Only(Policy):
    """Always plays one arm, and passes the round through its memo."""

    arm: int

    def init(self, problem, key):
        return jnp.int32(0), jnp.zeros(())

    def select(self, problem, state, observation, key):
        return state, Decision(arm=observation.arms.take(self.arm), memo=10 * observation.t)

    def update(self, problem, state, feedback, key):
        return feedback.memo + feedback.t, feedback.reward

    def diagnostics(self, state):
        return {"memo": state[0], "seen": state[1]}


def test_policies_meet_the_same_instances_and_noise():
    env = gb.envs.ChangingArms(dim=2, n_arms=3, theta_norm=1.0, family=gb.families.Gaussian(0.5))
    a, b, other = (gb.trace(env, p, horizon=50, index=i) for p, i in [(Only(0), 3), (UNIFORM, 3), (Only(0), 4)])
    xr.testing.assert_allclose(a[["arms", "theta"]], b[["arms", "theta"]])
    noise = [(run.reward - run.features @ run.theta).values for run in (a, b, other)]
    np.testing.assert_allclose(noise[0], noise[1], atol=1e-6)
    assert np.abs(noise[0] - noise[2]).mean() > 0.1 and (a.theta != other.theta).all()
    # Each reward reaches the policy once, with its own memo, before the next choice.
    assert a.memo.values.tolist() == [11 * t for t in range(50)]
    np.testing.assert_array_equal(a.seen[1:], a.reward[:-1])


@pytest.mark.optimised
def test_regret_does_not_drift_over_a_million_rounds():
    env = gb.envs.FixedArms(np.eye(2), [0.01, 0.0], gb.families.Gaussian())
    assert final(gb.simulate(env, Only(1), horizon=10**6, seeds=1, block_size=1)) == pytest.approx(10_000, rel=1e-6)


@pytest.mark.slow
def test_identical_arms_are_played_equally():
    env = gb.envs.FixedArms(np.ones((4, 2)), [1.0, 0.3], BERNOULLI)
    rounds = [1, 6, 7, 20]  # the ends of the warm-up, the first fit, and a later one
    choices = simulate(env, seeds=4096, record=rounds, metrics={"row": lambda step: step.arm.index}).row.sel(t=rounds)
    for column in choices.values[0, 0].T.astype(int):
        np.testing.assert_allclose(np.bincount(column) / len(column), 0.25, atol=0.025)
    runs = simulate(env)
    assert not runs.regret.any() and (runs.best_arm_share == 1).all()


@pytest.mark.optimised
@pytest.mark.slow
def test_the_order_of_the_arms_changes_no_distribution():
    arms = np.array([[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0], [0.0, -1.0]])  # many designs are optimal
    runs = simulate({str(s): gb.envs.FixedArms(arms[::s], [1.0, 0.3], BERNOULLI) for s in (1, -1)}, seeds=4000)
    for t in (1, 3, 20, HORIZON):
        assert z_score(*runs.regret.sel(t=t).squeeze().values) < 3.5


@pytest.mark.optimised
@pytest.mark.slow
def test_three_arms_in_five_dimensions_with_a_duplicated_column_in_float64():
    arms = np.random.default_rng(0).normal(size=(3, 4))[:, [0, 1, 2, 3, 3]]
    env = gb.envs.FixedArms(arms, np.full(5, 0.3), BERNOULLI)
    runs = simulate(env, gb.policies.GLMFPL(), precision="float64")
    assert not runs.failed_fits.any() and runs.best_arm_share.mean() > 0.8
    assert (runs.regret.astype("float32") != runs.regret).any() and not jax.config.jax_enable_x64


@pytest.mark.slow
@pytest.mark.parametrize("policy", [PHE, gb.policies.GLMTSL(warmup=6)])
@pytest.mark.optimised
def test_fits_past_the_reach_of_float32_are_counted_and_keep_the_last_estimate(policy):
    arms = np.outer([1.0, 0.5, -1.0, 0.2], [0.6, 0.8])  # one direction has only the ridge for curvature
    env = gb.envs.FixedArms(arms, [1.0, 1.0], gb.families.Gaussian(0.002))
    with pytest.warns(gb.FailedFitWarning), pytest.warns(UserWarning, match="float32 may give wrong results"):
        runs = simulate(env, policy, precision="float32")
    assert (runs.failed_fits > 50).all() and (runs.best_arm_share == 1).all()


class Poisoned(Instance):
    """The reward of round 20 is NaN for a share of the seeds."""

    share: float

    def problem(self, horizon):
        return Problem(family=BERNOULLI, dim=2, horizon=horizon, norm_bound=2.0, arm_bound=1.0, arms=FiniteArms(ARMS))

    def theta(self, state, t):
        return jnp.array([1.0, 0.3])

    def arms(self, state, t, key):
        return FiniteArms(ARMS)

    def init(self, key):
        return jax.random.uniform(key) < self.share

    def pull(self, problem, state, observation, arm, key):
        return jnp.where(state & (observation.t == 20), jnp.nan, super().pull(problem, state, observation, arm, key))


def test_a_seed_that_turns_nan_is_counted_and_harms_no_other():
    policy = gb.policies.SGLMPHE(warmup=0)
    clean = simulate(Poisoned(0.0), policy, seeds=1000).squeeze()
    with pytest.warns(gb.FailedFitWarning, match=r"'SGLMPHE' on 'Poisoned': [\d,]+ in \d of 1,000 seeds"):
        runs = simulate(Poisoned(0.002), policy, seeds=1000).squeeze()
    hit = runs.failed_fits > 0
    assert (runs.failed_fits[hit] == 1 + 2 * (HORIZON - 20)).all()  # the reward, then both fits of each later round
    assert (runs.first_failure == 20 * hit).all() and (runs.failure_cause == gb.protocol.Failure.REWARD * hit).all()
    xr.testing.assert_equal(runs[EXACT].sel(seed=~hit), clean[EXACT].sel(seed=~hit))
    assert np.isfinite(runs.regret).all() and gb.summary(runs).failed_fits.item() == runs.failed_fits.sum()


class RefitsOnClicks(Policy):
    """Fits in `update`, and only for some seeds. With one arm and no ridge, all clicks are separable data."""

    def init(self, problem, key):
        return problem.history(), gb.protocol.Estimate.zeros(problem.dim)

    def select(self, problem, state, observation, key):
        return state, Decision(arm=observation.arms.take(0))

    def update(self, problem, state, feedback, key):
        history = state[0].add(feedback)
        return history, when(feedback.reward > 0, lambda: history.fit(problem), state[1])


def test_refits_and_failures_are_counted_for_each_seed():
    env = gb.envs.FixedArms([[1.0]], [1.0], BERNOULLI)
    with pytest.warns(gb.FailedFitWarning):
        runs = simulate(env, RefitsOnClicks(), seeds=4, horizon=30, block_size=4).squeeze()
    for index in range(4):
        delivered = gb.trace(env, RefitsOnClicks(), horizon=30, index=index, block_size=4).reward.values[:-1]
        assert runs.refits[index] == delivered.sum() and runs.failed_fits[index] == np.cumprod(delivered).sum()


def test_progress(capsys):
    simulate(progress=True)
    assert "100%" in capsys.readouterr().err
    simulate(progress=False)
    assert capsys.readouterr().err == ""


class Picky(Only):
    def check(self, problem):
        if problem.arm_bound < 2:
            raise ValueError(f"arms of norm {float(problem.arm_bound):g} are too short")


CHANGING = gb.envs.ChangingArms(dim=5, n_arms=20, theta_norm=1.0, family=BERNOULLI)
NO_RIDGE = gb.policies.EVILL(ridge=0, warmup=50)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"horizon": 0}, "horizon must be between 1"),
        ({"seeds": 1.5}, "seeds must be a whole number"),
        ({"seed": 2**32 + 1}, "seed must be between 0 and 4,294,967,295"),
        ({"precision": "float16"}, "unknown precision"),
        ({"record": [0, 5]}, "record must hold whole rounds from 1 to 200, got 0"),
        ({"block_size": 0}, "block_size"),
        ({"policy": gb.policies.SGLMPHE}, "SGLMPHE is a class"),
        ({"policy": [PHE]}, "mapping from labels"),
        ({"policy": {}}, "at least one policy"),
        ({"policy": {1: PHE}}, "label must be printable text"),
        ({"env": PHE, "policy": ENV}, "expected one environment"),
        ({"policy": gb.policies.SGLMPHE(scale=1e50), "precision": "float32"}, "scale is too large for float32"),
        ({"policy": gb.policies.OFUGLB(delta=1e-50), "precision": "float32"}, "delta is too small for float32"),
        ({"policy": Only("first")}, r"Only.arm is a str: declare it with eqx.field\(static=True\)"),
        ({"policy": Picky(0)}, "'Picky' cannot run on environment 'FixedArms': arms of norm 1 are too short"),
        ({"policy": Only(0), "env": gb.envs.UnitBall(dim=2, theta_norm=1, family=BERNOULLI)}, "finite set of arms"),
        ({"env": gb.envs.ArmSequence(np.ones((9, 2, 2)), [1, 1], BERNOULLI)}, "only 9 rounds"),
        ({"env": gb.envs.FixedArms(np.eye(5)[:3], np.ones(5), BERNOULLI), "policy": NO_RIDGE}, "EVILL .* 3 of 5"),
        ({"env": gb.envs.FixedArms(ARMS[:, [0, 1, 1]], np.ones(3), BERNOULLI), "policy": NO_RIDGE}, "EVILL .* 2 of 3"),
        ({"env": gb.envs.RandomArms(dim=5, n_arms=3, theta_norm=1, family=BERNOULLI), "policy": NO_RIDGE}, "3 of 5"),
        ({"policy": gb.policies.Greedy(ridge=0)}, "needs a warmup of at least 2"),
        ({"seeds": 10**5, "horizon": 10**6, "record": range(1, 10**6)}, r"would need about 1,600.0 GB"),
        ({"seeds": 2 * 10**9}, "GB of memory"),
        ({"env": CHANGING, "horizon": 10**6, "block_size": 10**5}, "a block of .* would need about .* GB"),
        ({"horizon": 10**9}, "1,000,000,000 rounds would be played one by one. That takes roughly 12 days"),
        ({"env": CHANGING, "horizon": 2 * 10**7}, "keeps a row for every one of them. The limit is 10,000,000"),
        ({"policy": gb.policies.SGLMPHERS(), "horizon": 10**9, "jump": False}, "one by one"),
        ({"policy": gb.policies.SGLMPHERS(warmup=10**9), "horizon": 10**9}, "Shorten the warm-up"),
        ({"jump": "no"}, "jump must be true or false"),
        ({"env": gb.envs.RandomArms(dim=10**4, n_arms=10**8, theta_norm=1, family=BERNOULLI)}, "GB of memory"),
    ],
)
@pytest.mark.usefixtures("no_compiling")
def test_refusals(keywords, message):
    with pytest.raises(ValueError, match=message):
        simulate(**keywords)


def run_python(code):
    result = subprocess.run([sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
def test_importing_changes_nothing_and_several_devices_agree():
    output = run_python("""
        import os, threading, jax
        before = dict(jax.config.values), dict(os.environ)
        import glbjax as gb
        [getattr(gb, name) for name in gb.__all__]
        assert before == (dict(jax.config.values), dict(os.environ))
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 3)  # an error, had a backend been started

        from glbjax.engine.block import Block
        used, segments, together = set(), Block.segments, threading.Barrier(1)
        def spy(*arguments, **named):
            if arguments[-1] not in used:
                used.add(arguments[-1])
                together.wait(100)  # or the first device to compile could play every block
            for segment in segments(*arguments, **named):
                assert segment.records.played.devices() == {arguments[-1]}
                yield segment
        Block.segments = spy
        env = gb.envs.RandomArms(dim=2, n_arms=3, theta_norm=1.0, family=gb.families.Bernoulli())
        run = lambda: gb.simulate(env, gb.policies.Uniform(), horizon=100, seeds=100, block_size=8).regret
        with jax.default_device(jax.devices()[2]):
            one = run()
        assert used == {jax.devices()[2]}
        used, together = set(), threading.Barrier(3)
        print(run().equals(one), len(used))
    """)
    assert output.split() == ["True", "3"]


@pytest.mark.slow
def test_batched_lapack_on_every_worker_does_not_hang():
    output = run_python("""
        import jax, jax.numpy as jnp, glbjax as gb
        class Heavy(gb.policies.Uniform):
            def select(self, problem, state, observation, key):
                a = jax.random.normal(key, (20, 20))
                b = jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(a @ a.T + jnp.eye(20)), a, lower=True)
                return state, gb.protocol.Decision(arm=observation.arms.best(b.sum()[None], key))
        env = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Bernoulli())
        print(gb.simulate(env, Heavy(), horizon=40, seeds=2048).sizes["seed"])
        wide = gb.envs.RandomArms(dim=100, n_arms=3, theta_norm=1.0, family=gb.families.Gaussian())
        print(gb.simulate(wide, gb.policies.LinTS(), horizon=100, seeds=32).sizes["seed"])  # several calls at once
    """)
    assert output == "2048\n32\n"


@pytest.mark.slow
def test_ctrl_c_ends_a_long_run_and_its_workers():
    output = run_python("""
        import signal, threading, glbjax as gb
        from glbjax.engine.block import Block
        signal.signal(signal.SIGINT, signal.default_int_handler)
        segments, once = Block.segments, threading.Lock()
        def interrupting(*arguments, **named):
            for number, segment in enumerate(segments(*arguments, **named)):
                if number == 5 and once.acquire(blocking=False):
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                yield segment
        Block.segments = interrupting
        env = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Bernoulli())
        try:
            gb.simulate(env, gb.policies.Uniform(), horizon=10**8, seeds=10**5)
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert output == "interrupted\n"
