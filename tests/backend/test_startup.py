import gc
import os
import subprocess
import sys
import weakref
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Leaning, final, many_keys

import glbjax as gb
from glbjax._backend import keys
from glbjax._backend.compiling import program
from glbjax._backend.precision import numerics
from glbjax.engine.pairing import Pairing
from glbjax.engine.programs import Programs
from glbjax.engine.settings import Settings
from glbjax.testing import example_environments

STUDY = """\
horizon = 20
seeds = 8
block_size = 8
environments.e = { kind = "FixedArms", family = "Gaussian", arms = [[1], [0]], theta = [0.2] }
policies.p.kind = "UCB"
"""
COUNTING = """\
import collections, sys, jax
from glbjax.cli import main
events = collections.Counter()
jax.monitoring.register_event_listener(lambda name, **_: events.update([name.split("/")[-1]]))
main(sys.argv[1:])
print(events["cache_hits"], events["cache_misses"])
"""


def test_help_imports_no_numerical_library():
    code = "import sys; from glbjax.cli import main; main(['--help']); print(*sys.modules)"
    words = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert {"compare", "replay"} <= words and not words & {"jax", "pandas", "matplotlib", "scipy"}


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache only on Linux")
@pytest.mark.slow
def test_a_second_command_reuses_the_compiled_code(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    env = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}

    def run(out):
        command = [sys.executable, "-c", COUNTING, "run", "study.toml", "--out", out]
        said = subprocess.check_output(command, cwd=tmp_path, env=env | {"XDG_CACHE_HOME": str(tmp_path)}, text=True)
        return [int(word) for word in said.split()[-2:]]

    (tmp_path / "glbjax").mkdir()
    (tmp_path / "glbjax/interrupted-cache").write_text("half")
    (hits, stored), (again, _) = run("first"), run("second")
    assert hits == 0 < stored == again and any((tmp_path / "glbjax").glob("jit_advance*"))
    np.testing.assert_array_equal(*(final(gb.load(tmp_path / out)) for out in ("first", "second")))


def test_the_written_out_hash_is_jaxs():
    ours = jax.jit(jax.vmap(lambda key: jnp.stack([*map(jax.random.key_data, keys.pair(key))])))(many_keys(50))
    np.testing.assert_array_equal(ours, jax.random.key_data(jax.vmap(jax.random.split)(many_keys(50))))


@pytest.mark.parametrize("kind", ["SGLMPHE", "OFUGLB"])
def test_the_program_for_a_gpu_stays_on_it_and_keeps_full_precision(kind):
    env, policy = example_environments(40)["FixedArms/Bernoulli"], getattr(gb.policies, kind)()
    pairing = Pairing(env, policy, Settings(40, 0, "float32", None))
    with numerics("float32"):
        text = Programs().block_outline.trace(pairing.setup, pairing.plan).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
    assert not any(word in text for word in ("callback", "lapack", "outfeed", "stablehlo.send"))


def test_programs_that_are_let_go_are_freed_and_can_be_built_again(monkeypatch):
    monkeypatch.setattr("glbjax._backend.executable.memory_maps", lambda _: 7000)  # room for two pairs of programs
    programs, device, env = Programs(), jax.devices("cpu")[0], example_environments(40)["FixedArms/Gaussian"]
    pairings = [Pairing(env, Leaning(), Settings(3, 0, "float32", width), programs=programs) for width in (2, 3, 4)]
    pairings[0].compile(device)
    code = weakref.ref(next(iter(programs.compiled.values())).advance)
    assert all(pairing.compile(device) for pairing in pairings[1:]) and len(programs.compiled) == 2
    assert code() is None and not pairings[2].compile(device) and pairings[0].compile(device)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's list of memory maps")
@pytest.mark.parametrize("policy", [gb.policies.SGLMPHE(), gb.policies.EMK()])
def test_a_large_program_holds_about_the_memory_maps_that_it_is_counted_for(policy):
    def held():
        gc.collect()
        return len(Path("/proc/self/maps").read_bytes().splitlines())

    env = gb.envs.ChangingArms(dim=10, n_arms=10, theta_norm=2.0, family=gb.families.Bernoulli())
    programs = Programs()
    Pairing(env, policy, Settings(600, 0, "float32", 2), programs=programs).compile(jax.devices("cpu")[0])
    counted, before = programs.compiled.currsize, held()
    programs.forget()
    assert 0.4 * counted < before - held() < 1.4 * counted


def test_a_run_keeps_its_barriers_and_its_sums_away_from_the_faulty_library():
    env, device = example_environments(40)["FixedArms/Gaussian"], jax.devices("cpu")[0]
    with jax.default_device(device):
        pairing = Pairing(env, gb.policies.Greedy(), Settings(40, 0, "float32", 4096), programs=Programs())
        text = pairing._built(device)[0].advance.compiled.as_text()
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
