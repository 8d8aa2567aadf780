"""What a user waits for: compiling for a new horizon, and seeds that only fill up a block."""

import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Leaning, final, job_of, slow

import glbjax as gb
from glbjax.cli import main
from glbjax.engine.block import Block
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


def test_horizons_up_to_16384_share_their_code_on_changing_arms():
    short, long, longer = (job_of(CHANGING, gb.policies.Greedy(), horizon) for horizon in (400, 16_384, 16_385))
    assert short.signature == long.signature != longer.signature


def test_few_seeds_get_a_narrow_block():
    sizes = [job_of(FIXED, Leaning(), 10, seeds=seeds).block_size for seeds in (1, 16, 17, 64, 65)]
    assert sizes == [16, 16, 64, 64, 256]


def block_size_of(runs):
    return json.loads(runs.attrs["configuration"])["block_size"][0][0]


def test_a_folder_keeps_the_block_size_that_it_began_with(tmp_path):
    first = gb.simulate(FIXED, Leaning(scale=0.7), horizon=20, seeds=10, out=tmp_path)
    more = gb.simulate(FIXED, Leaning(scale=0.7), horizon=20, seeds=70, out=tmp_path)
    assert block_size_of(first) == block_size_of(more) == 16
    assert not (tmp_path / "earlier").exists()
    np.testing.assert_array_equal(more.regret.isel(seed=slice(10)), first.regret)


def test_a_trace_takes_the_block_of_a_run_with_few_seeds():
    runs = gb.simulate(FIXED, Leaning(scale=0.7), horizon=20, seeds=10)
    run = gb.trace(FIXED, Leaning(scale=0.7), horizon=20, seeds=10, index=7)
    assert run.block_size == block_size_of(runs) < gb.trace(FIXED, Leaning(), horizon=20).block_size
    assert run.regret[-1] == final(runs)[..., 7]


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
    build = Block.program
    monkeypatch.setattr(Block, "program", lambda *arguments: time.sleep(0.3) or build(*arguments))
    assert main(["run", str(tmp_path / "study.toml"), "--dry-run"]) == 0
    printed, shown = capsys.readouterr()
    assert "2 of 2 blocks, 200 seed-rounds" in printed
    assert "compiling Leaning on FixedArms" in shown
