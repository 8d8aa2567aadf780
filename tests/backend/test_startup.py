import gc
import subprocess
import sys
import weakref
from pathlib import Path

import cachetools
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Leaning, job_of, many_keys
from jax.extend.core import jaxpr_as_fun

import glbjax as gb
from glbjax._backend import compiling, keys, machine
from glbjax._backend.compiling import program
from glbjax._backend.executable import executable
from glbjax._backend.tracing import numerics
from glbjax.engine.block import Block
from glbjax.testing import example_environments


def test_help_imports_no_numerical_library():
    code = "import sys; from glbjax.cli import main; main(['--help']); print(*sys.modules)"
    words = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert {"compare", "replay"} <= words and not words & {"jax", "pandas", "matplotlib", "scipy"}


def test_the_written_out_hash_is_jaxs():
    ours = jax.jit(jax.vmap(lambda key: jnp.stack([*map(jax.random.key_data, keys.pair(key))])))(many_keys(50))
    np.testing.assert_array_equal(ours, jax.random.key_data(jax.vmap(jax.random.split)(many_keys(50))))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["SGLMPHE", "OFUGLB"])
def test_the_program_for_a_gpu_stays_on_it_and_keeps_full_precision(kind):
    env, policy = example_environments(40)["FixedArms/Bernoulli"], getattr(gb.policies, kind)()
    outline = job_of(env, policy, 40, precision="float32", hardware=machine.Hardware("gpu", "a card")).outline
    with outline.tracing():
        code = outline.advance_code(outline.varying(), seeds=2)
        text = jax.jit(jaxpr_as_fun(code)).trace(*code.in_avals).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
    assert not any(word in text for word in ("callback", "lapack", "outfeed", "stablehlo.send"))


def test_programs_that_are_let_go_are_freed_and_can_be_built_again(monkeypatch):
    monkeypatch.setattr(compiling, "_COMPILED", cachetools.LRUCache(2))
    device, env = jax.devices("cpu")[0], example_environments(40)["FixedArms/Gaussian"]
    blocks = [Block.whole(job_of(env, Leaning(), 3, block_size=width)) for width in (2, 3, 4)]
    code = weakref.ref(blocks[0].program(device)[0].advance)
    for block in blocks[1:]:
        block.program(device)
    assert code() is None
    assert blocks[2].program(device)[1] == 0
    assert blocks[0].program(device)[1] > 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's list of memory maps")
@pytest.mark.parametrize("policy", [gb.policies.SGLMPHE(), gb.policies.EMK()])
def test_a_large_program_holds_about_the_memory_maps_that_it_is_counted_for(policy, monkeypatch):
    def held():
        gc.collect()
        return len(Path("/proc/self/maps").read_bytes().splitlines())

    env = gb.envs.ChangingArms(dim=10, n_arms=10, theta_norm=2.0, family=gb.families.Bernoulli())
    monkeypatch.setattr(compiling, "_COMPILED", {})
    counted = Block.whole(job_of(env, policy, 600, block_size=2)).program(jax.devices("cpu")[0])[0].maps
    before = held()
    compiling._COMPILED.clear()
    assert 0.4 * counted < before - held() < 1.4 * counted


def test_a_run_keeps_its_barriers_and_its_sums_away_from_the_faulty_library():
    env = example_environments(40)["FixedArms/Gaussian"]
    with jax.default_device(jax.devices("cpu")[0]):
        outline = job_of(env, gb.policies.Greedy(), 40, precision="float32").outline
        with outline.tracing():
            code = outline.advance_code(outline.varying(), seeds=4096)
            text = executable(code, jax.devices("cpu")[0]).compiled.as_text()
    assert "opt-barrier" in text and "ynn_fusion" not in text


def test_a_program_gets_a_long_sum_of_products_right():
    """With its default options, jaxlib 0.10.2 does not."""
    x = np.random.default_rng(0).normal(size=(40_000, 3)).astype(np.float32)
    squares = program(lambda x, matrix: jax.vmap(lambda row: ((matrix @ row) ** 2).sum())(x))
    with numerics("float32"):
        np.testing.assert_allclose(squares(x, np.eye(3, dtype=np.float32)), (x**2).sum(axis=1), rtol=1e-5)


@pytest.mark.parametrize("collecting", [True, False])
def test_tracing_leaves_the_garbage_collector_as_it_was(collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(TypeError):
            program(lambda x: x @ x)(np.ones((2, 3)))
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
