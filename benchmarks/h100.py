"""Compiles the main programs for an H100, on a machine that has none. It prints their memory and their loops.

    pip install jax-cuda13-plugin==THE_VERSION_OF_JAX
    CUDA_HOME=/usr/local/cuda python benchmarks/h100.py [WORD]

Only the cases whose name holds WORD are compiled. It exits 1 if glbjax's estimate of a block's memory is below XLA's.
It needs a CUDA toolkit but no driver, and calls private parts of JAX, which a new version may move.
"""

import os
import sys

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={os.environ['CUDA_HOME']} --xla_gpu_autotune_level=0"

import re

import jax
import numpy as np
from jax._src import xla_bridge
from jax.extend.core import jaxpr_as_fun

import glbjax as gb
from glbjax._backend.machine import Hardware
from glbjax.engine.job import job_of
from glbjax.rounds.spec import prepare
from glbjax.settings import Settings

CARD = "NVIDIA H100 80GB HBM3"
FIGURES = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "thread_dim_limit_x": 1024,
    "thread_dim_limit_y": 1024,
    "thread_dim_limit_z": 64,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
    **dict.fromkeys(["driver_version", "runtime_version", "compile_time_toolkit_version"], '"13.0.0"'),
}
# Policy, environment, features, arms, rounds.
CASES = [
    *[("SGLMPHE", "RandomArms", *sizes, 10_000) for sizes in [(5, 20), (2, 1000), (20, 100), (20, 1000), (100, 100)]],
    ("GLMTSL", "RandomArms", 5, 10_000, 10_000),
    ("GLMUCB", "RandomArms", 20, 1000, 10_000),
    ("EnsembleSampling", "RandomArms", 5, 100, 10_000),
    ("OFULog", "RandomArms", 2, 20, 10_000),
    *[("OFUGLB", "RandomArms", *sizes, 10_000) for sizes in [(2, 1000), (10, 100)]],
    *[("SGLMPHE", "ChangingArms", *sizes) for sizes in [(5, 20, 1000), (12, 20, 10_000), (50, 20, 10_000)]],
    *[("OFUGLB", "ChangingArms", *sizes) for sizes in [(2, 1000, 1000), (5, 20, 10_000)]],
]


def h100():
    """A device that can be compiled for, and runs nothing."""
    jax.devices()
    xla_bridge._discover_and_register_pjrt_plugins()
    figures = " ".join(f"{name}: {value}" for name, value in FIGURES.items())
    card = f'platform_name: "CUDA" device_description_str: "{CARD}" gpu_device_info {{ {figures} }}'
    card += " dnn_version_info { major: 9 minor: 10 }"
    topology = xla_bridge._topology_factories["cuda"]("", target_config=card, topology="1x1x1")
    return topology._make_compile_only_devices()[0]


def compiled(job, device):
    """The code that starts a job's block, as one program, and the code that advances it."""
    sharding = jax.sharding.make_single_device_sharding(device)

    def build(code, carried):
        shapes = [jax.ShapeDtypeStruct(one.shape, one.dtype, sharding=sharding) for one in code.in_avals]
        donated = range(len(shapes) - 1 - carried, len(shapes) - 1)
        run = jaxpr_as_fun(code)
        return jax.jit(lambda *given: run(*given), donate_argnums=donated).lower(*shapes).compile()

    start, advance = job.outline.block_code(job.block_size)
    with job.outline.tracing():
        return build(start, 0), build(advance, len(jax.tree.leaves(job.outline.carry)))


def megabytes(program):
    sizes = program.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return (held + sizes.temp_size_in_bytes) / 1e6


def loops_in_a_round(advance):
    """Those whose length XLA does not know, so that the host waits at each turn. The loop over rounds is left out."""
    loops = re.findall(r".* while\(.*", advance.as_text())
    return sum("known_trip_count" not in loop for loop in loops) - 1


if __name__ == "__main__":
    device, too_low = h100(), False
    print("| case | block | start, MB | rounds, MB | estimate, MB | loops in a round |\n|---|---|---|---|---|---|")
    for kind, env, dim, n_arms, horizon in CASES:
        name = f"`{kind}`, `{env}`, d = {dim}, K = {n_arms:,}, T = {horizon:,}"
        if all(word in name for word in sys.argv[1:]):
            problem = getattr(gb.envs, env)(dim=dim, n_arms=n_arms, theta_norm=3.0, family=gb.families.Bernoulli())
            settings = Settings(horizon=horizon, precision="float32", hardware=Hardware("gpu", CARD))
            job = job_of(prepare(problem, getattr(gb.policies, kind)(), {}, settings), settings, np.array([horizon]))
            start, advance = compiled(job, device)
            sizes = [megabytes(start), megabytes(advance), job.block_bytes() / 1e6]
            too_low |= sizes[-1] < max(sizes)
            cells = " | ".join(f"{value:,.0f}" for value in (job.block_size, *sizes, loops_in_a_round(advance)))
            print(f"| {name} | {cells} |", flush=True)
    sys.exit(int(too_low))
