"""The code that a GPU gets. Without one it is traced for a GPU and run on the CPU; `make gpu` runs it on the card."""

import json
import warnings

import jax
import numpy as np
import pytest
from helpers import Leaning, final, forget_code, job_of, slow, z_score

import glbjax as gb
from glbjax._backend import machine
from glbjax._backend.machine import Hardware
from glbjax._backend.tracing import for_compiler
from glbjax.design import solve_design
from glbjax.engine import dask as cluster
from glbjax.engine.block import pack
from glbjax.engine.executor import missing
from glbjax.experiments.simulate import Experiment
from glbjax.experiments.study import reader
from glbjax.solvers.kernels.rows import chunk_length

GPU = Hardware("gpu", "a card")
BERNOULLI = gb.families.Bernoulli()
FIXED = gb.envs.RandomArms(dim=5, n_arms=20, theta_norm=3.0, family=BERNOULLI)
CHANGING = gb.envs.ChangingArms(dim=3, n_arms=5, theta_norm=2.0, family=BERNOULLI)
WIDE = gb.envs.RandomArms(dim=16, n_arms=40, theta_norm=2.0, family=gb.families.Poisson())


@pytest.fixture
def as_gpu(monkeypatch):
    """Runs are sized and traced as for a GPU."""
    monkeypatch.setattr(machine, "hardware", lambda: GPU)


def on_both(monkeypatch, env, policy, **keywords):
    with jax.default_device(jax.devices("cpu")[0]):
        on_cpu = gb.simulate(env, policy, **keywords)
    if not machine.hardware().is_accelerator:
        monkeypatch.setattr(machine, "hardware", lambda: GPU)
    on_gpu = gb.simulate(env, policy, **keywords)
    assert [json.loads(runs.configuration)["platform"] for runs in (on_cpu, on_gpu)] == ["cpu", "gpu"]
    assert not on_cpu.failed_fits.any() and not on_gpu.failed_fits.any()
    return final(on_cpu), final(on_gpu)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("env", "kind", "horizon"),
    [
        slow(CHANGING, "OFUGLB", 100),
        pytest.param(CHANGING, "SGLMPHE", 4200, marks=[pytest.mark.slow, pytest.mark.optimised]),  # two long chunks
        slow(CHANGING, "GLMFPL", 100),
        slow(WIDE, "GLMTSL", 100),
    ],
)
def test_in_float64_each_seed_has_the_regret_that_it_has_on_a_cpu(monkeypatch, env, kind, horizon):
    size = {"horizon": horizon, "seeds": 8, "block_size": 8, "tolerance": 1e-5}
    on_cpu, on_gpu = on_both(monkeypatch, env, getattr(gb.policies, kind)(), **size)
    # A draw in float32 may differ in its last place, and so change one close choice and all that follows it.
    assert np.isclose(on_gpu, on_cpu, rtol=1e-4).sum() >= 6


@pytest.mark.optimised
@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "horizon"), [slow("SGLMPHE", 500), slow("OFUGLB", 100), slow("SGLMPHERS", 10**5)])
def test_the_mean_regret_is_that_on_a_cpu(monkeypatch, kind, horizon):
    on_cpu, on_gpu = on_both(
        monkeypatch, FIXED, getattr(gb.policies, kind)(), horizon=horizon, seeds=256, block_size=256
    )
    assert z_score(on_cpu, on_gpu) < 3


@pytest.mark.slow
def test_a_cpu_traces_the_code_that_a_gpu_worker_will(monkeypatch):
    for_gpu = job_of(CHANGING, gb.policies.Greedy(), 50, block_size=8, hardware=GPU)
    for_cpu = job_of(CHANGING, gb.policies.Greedy(), 50, block_size=8, hardware=Hardware("cpu", "a core"))
    assert for_cpu.fingerprint()["code"] != for_gpu.fingerprint()["code"]
    recipe = cluster._recipe(for_gpu)
    # The worker shares no trace with the command.
    monkeypatch.setattr(machine, "local_platform", lambda: "gpu")
    monkeypatch.setattr(machine, "hardware", lambda: GPU)
    forget_code()
    assert cluster._rebuilt(recipe).signature == for_gpu.signature


def test_a_gpu_reads_long_chunks_and_a_short_buffer_without_a_loop():
    with for_compiler("gpu"):
        assert [chunk_length(room) for room in (1024, 16_384, 18_432)] == [1024, 4096, 2048]

    def loops(horizon):
        return str(job_of(CHANGING, gb.policies.Greedy(), horizon, hardware=GPU).outline.split.step).count("while[")

    assert loops(4096) < loops(4097)


def blocks(policies, seeds, **keywords):
    experiment = Experiment(FIXED, policies, horizon=100, seeds=seeds, **keywords)
    return pack(missing(experiment.grid.jobs.values(), experiment.store))


@pytest.mark.usefixtures("as_gpu")
def test_a_large_run_has_a_block_for_every_card_and_a_sweep_fills_one():
    assert len(blocks(Leaning(), 32_768)) == 8
    points = gb.sweep(Leaning(), scale=np.linspace(0.5, 2, 32))
    with pytest.warns(UserWarning, match="each of 32 points of a sweep .* share_batch=True"):
        assert len(blocks(points, 1024)) == 32
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        (block,) = blocks(points, 1024, share_batch=True)
    assert sum(portion.wanted_seeds for portion in block.portions) == block.job.block_size == 32_768


def test_a_block_size_for_one_platform_leaves_the_other_its_own():
    size = reader.read(reader.find("leaderboard"))["block_size"]
    widths = [
        job_of(FIXED, Leaning(), 10, block_size=size, hardware=hardware).block_size
        for hardware in (Hardware("cpu", "a core"), GPU)
    ]
    assert widths == [32, 4096]
    with pytest.raises(ValueError, match="unknown platform in block_size 'tpu'"):
        gb.simulate(FIXED, Leaning(), horizon=10, seeds=1, block_size={"tpu": 8})


def test_the_design_factors_a_matrix_as_small_as_the_features():
    text = (
        jax.jit(solve_design).trace(np.ones((1000, 2), np.float32), 0.01).lower(lowering_platforms=("cpu",)).as_text()
    )
    (call,) = [line for line in text.splitlines() if "gesdd" in line]
    assert "1000" not in call


@pytest.mark.slow
def test_the_estimate_of_memory_covers_a_design_and_a_long_chunk():
    """The figures are XLA's for an H100, from benchmarks/h100.py."""
    for kind, dim, n_arms, needed in [("RandomArms", 20, 100, 194e6), ("ChangingArms", 12, 20, 3700e6)]:
        env = getattr(gb.envs, kind)(dim=dim, n_arms=n_arms, theta_norm=3.0, family=BERNOULLI)
        pairing = job_of(env, gb.policies.SGLMPHE(), 10_000, precision="float32", hardware=GPU)
        assert needed < pairing.block_bytes() < 4 * needed
