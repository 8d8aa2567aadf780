"""What a user waits for: compiling for a new horizon, and seeds that only fill up a block."""

import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Leaning, final, job_of, slow

import glbjax as gb
from glbjax.cli import main
from glbjax.experiments.simulate import Experiment
from glbjax.experiments.tuning import Candidates
from glbjax.protocol import Decision

BERNOULLI = gb.families.Bernoulli()
FIXED = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Gaussian())
CHANGING = gb.envs.ChangingArms(dim=2, n_arms=4, theta_norm=1.5, family=BERNOULLI)


@pytest.mark.parametrize(("env", "policy"), [(FIXED, Leaning(scale=0.7)), slow(CHANGING, gb.policies.Greedy())])
def test_a_new_horizon_reuses_the_compiled_code(env, policy):
    long = gb.simulate(env, policy, horizon=900, seeds=4, block_size=4, record=[45, 50])
    short = gb.simulate(env, policy, horizon=50, seeds=4, block_size=4, record=[45])
    assert not short.compile_seconds.any()
    np.testing.assert_array_equal(short.regret, long.regret.sel(t=[45, 50]))
    best_rounds = gb.trace(env, policy, horizon=50, block_size=4).regret.diff("t")[-5:] == 0
    assert short.best_arm_share.sel(seed=0).item() == pytest.approx(best_rounds.mean().item())


class HalfWay(Leaning):
    """Plays the worse arm for the first half of the horizon."""

    def select(self, problem, state, observation, key):
        return None, Decision(arm=observation.arms.take(jnp.int32(observation.t <= problem.horizon // 2)))


class HalfWayInPython(Leaning):
    def select(self, problem, state, observation, key):
        def arm(t):
            return np.asarray(t <= problem.horizon // 2, np.int32)

        index = jax.pure_callback(arm, jnp.int32(0), observation.t, vmap_method="sequential")
        return None, Decision(arm=observation.arms.take(index))


@pytest.mark.parametrize("policy", [HalfWay(), HalfWayInPython()])
def test_a_policy_that_reads_the_horizon_gets_each_one(policy):
    for horizon in (20, 30, 20):
        assert final(gb.simulate(FIXED, policy, horizon=horizon, seeds=1, block_size=1)) == horizon // 2


def test_changing_arms_have_narrow_blocks_and_little_spare_room():
    def pairing(policy, horizon):
        return job_of(CHANGING, policy, horizon, precision="float32")

    assert pairing(gb.policies.GLOC(), 100).block_size <= 32
    rows = 100_000 * (2 + 2) * 4
    long = pairing(gb.policies.Greedy(), 100_000)
    assert rows <= long.block_bytes() / (2 * long.block_size) <= 1.1 * rows


def test_a_run_that_is_mostly_padding_says_so():
    with pytest.warns(UserWarning, match=r"mostly padding: it has seeds=10,.* 256.*block_size=10"):
        Experiment(FIXED, Leaning(), seeds=10, horizon=10_000)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Experiment(FIXED, Leaning(), seeds=10, horizon=10_000, block_size=10)
        Experiment(FIXED, Leaning(), seeds=200, horizon=100_000)
        Experiment(FIXED, Leaning(), seeds=10, horizon=100)
        tuned = Candidates(gb.sweep(Leaning(), scale=[0.5, 1.0]))
        Experiment(FIXED, {"tuned": tuned}, seeds=256, tune_seeds=8, horizon=10_000)


def test_the_rounds_of_a_policy_that_keeps_rows_have_a_limit():
    assert job_of(CHANGING, gb.policies.Greedy(), 10**7).outline.keeps_rows
    with pytest.raises(ValueError, match="The limit is 10,000,000 rounds"):
        gb.simulate(CHANGING, gb.policies.Greedy(), horizon=10**7 + 1, seeds=1)


def test_a_dry_run_shows_its_progress_and_counts_the_rounds_that_were_asked_for(tmp_path, capsys, monkeypatch):
    (tmp_path / "study.toml").write_text(
        'horizon = 20\nseeds = 10\nblock_size = 8\npolicies.p.kind = "helpers.Leaning"\n'
        'environments.e = { kind = "FixedArms", family = "Gaussian", arms = [[1], [0]], theta = [0.2] }'
    )
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["run", str(tmp_path / "study.toml"), "--dry-run"]) == 0
    printed, shown = capsys.readouterr()
    assert "2 of 2 blocks, 200 seed-rounds" in printed
    assert "compiling  100%" in shown and "timing     100%" in shown
