"""The cache on disk: what it spares, that it never plays stale code, and that no state of it does harm."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Leaning, final

import glbjax as gb
from glbjax._backend import disk

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache only on Linux")

PRELUDE = """
import json, jax, jax.numpy as jnp, glbjax as gb
jax.config.update("jax_disable_most_optimizations", True)
before = dict(jax.config.values)
events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, _, **more: events.append((name, more["fun_name"])))
ENV = gb.envs.FixedArms([[1.0], [0.0], [-1.0]], [1.0], gb.families.Gaussian())

def regret(policy, env=ENV, **keywords):
    return float(gb.simulate(env, policy, horizon=10, seeds=2, **keywords).regret[0, 0, :, -1].sum())
"""
REPORT = """
assert before == dict(jax.config.values)
compiled = sum(name.endswith("backend_compile_duration") for name, _ in events)
print(json.dumps({"result": result, "compiled": compiled, "traced": sorted({function for _, function in events})}))
"""


def in_new_process(folder, code, **environment):
    script = folder / "script.py"
    script.write_text(PRELUDE + code + REPORT)
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")} | environment
    return json.loads(subprocess.check_output([sys.executable, script], env=environment, cwd=folder))


def entries(folder):
    return list((folder / "cache/glbjax/compiled").iterdir())


@on_linux
@pytest.mark.slow
def test_a_built_in_pairing_is_neither_traced_nor_compiled_again_and_damage_only_costs_time(tmp_path):
    code = "result = regret(gb.policies.SGLMPHE())"
    first, second = in_new_process(tmp_path, code), in_new_process(tmp_path, code)
    assert {"start", "advance"} <= set(first["traced"])
    assert not {"start", "advance"} & set(second["traced"])
    assert second["compiled"] == 0 < first["compiled"]
    for path in entries(tmp_path)[::2]:
        path.write_bytes(path.read_bytes()[:-1])
    assert first["result"] == second["result"] == in_new_process(tmp_path, code)["result"]


EDITED = """
GLOBAL = {0}

@jax.jit
def helper():
    return jnp.int32({1})

class Own(gb.protocol.Policy):
    def init(self, problem, key):
        return None
    def select(self, problem, state, observation, key):
        return None, gb.protocol.Decision(arm=observation.arms.take(GLOBAL + helper() + {2}))
    def update(self, problem, state, feedback, key):
        return None

result = [regret(Own(), engine=engine) for engine in ("xla", "draft", "python")]
"""


@on_linux
@pytest.mark.slow
def test_an_edited_global_helper_or_method_is_not_served_from_the_disk(tmp_path):
    assert in_new_process(tmp_path, EDITED.format(0, 0, 0))["result"] == [0] * 3
    assert in_new_process(tmp_path, EDITED.format(1, 0, 0))["result"] == [20] * 3
    assert in_new_process(tmp_path, EDITED.format(1, 1, 0))["result"] == [40] * 3
    assert in_new_process(tmp_path, EDITED.format(1, 1, -2))["result"] == [0] * 3


@on_linux
@pytest.mark.slow
def test_another_version_of_the_package_or_a_replaced_method_is_not_served_from_the_disk(tmp_path):
    shutil.copytree(Path(gb.__file__).parent, tmp_path / "glbjax")
    code = "result = regret(gb.policies.Uniform())"
    assert in_new_process(tmp_path, code)["result"] not in (20, 40)
    replace = "gb.protocol.FiniteArms.random = lambda self, key: self.take({})\n"
    assert [in_new_process(tmp_path, replace.format(arm) + code)["result"] for arm in (1, 2)] == [20, 40]
    source = tmp_path / "glbjax/policies/armwise/uniform.py"
    source.write_text(source.read_text().replace("arms.random(key)", "arms.take(2 + 0)"))
    assert in_new_process(tmp_path, code)["result"] == 40


@on_linux
@pytest.mark.slow
def test_jaxs_switch_turns_it_off(tmp_path):
    in_new_process(tmp_path, "result = regret(gb.policies.Uniform())", JAX_ENABLE_COMPILATION_CACHE="false")
    assert not (tmp_path / "cache").exists()


WIDTH = 1.0


class Wide(gb.protocol.Family):
    self_concordance = 0.0

    def log_partition(self, z):
        return WIDTH * z**2 / 2

    def sample(self, key, z):
        return WIDTH * z


@pytest.mark.parametrize("engine", ["xla", "draft", "python"])
def test_an_edited_family_reaches_the_solver(engine, monkeypatch):
    env = gb.envs.FixedArms([[1.0]], [1.0], Wide())
    for width in (1.0, 3.0):
        monkeypatch.setitem(globals(), "WIDTH", width)
        run = gb.trace(env, gb.policies.Greedy(ridge=1.0, warmup=0), horizon=2, block_size=1, engine=engine)
        assert run.estimate[-1, 0] == pytest.approx(width / (width + 1))


def test_an_edited_family_reaches_a_fit_and_a_new_agent(monkeypatch):
    for width in (1.0, 4.0):
        monkeypatch.setitem(globals(), "WIDTH", width)
        assert gb.fit(Wide(), [[1.0]], [2.0]).theta[0] == pytest.approx(2 / width)
        agent = gb.Agent(gb.policies.Greedy(ridge=1.0, warmup=0), family=Wide(), horizon=5, arms=[[1.0]])
        agent.observe(agent.choose(), 2.0)
        agent.choose()
        assert agent._state.fits[0].theta[0] == pytest.approx(2 / (width + 1))


def test_an_edited_family_reaches_the_check_of_a_policy(monkeypatch):
    problem = gb.envs.FixedArms([[1.0]], [1.0], Wide()).instance(jax.random.key(0)).problem(horizon=5)
    gb.policies.GLOC().check(problem)
    monkeypatch.setitem(globals(), "WIDTH", 1e30)
    with pytest.raises(ValueError, match="needs a smaller norm_bound"):
        gb.policies.GLOC().check(problem)


ARM = 0


class OfGlobal(Leaning):
    def select(self, problem, state, observation, key):
        return None, gb.protocol.Decision(arm=observation.arms.take(jnp.int32(ARM)))


def test_an_edited_global_reaches_a_new_agent(monkeypatch):
    for arm in (0, 1):
        monkeypatch.setitem(globals(), "ARM", arm)
        assert gb.Agent(OfGlobal(), family=gb.families.Gaussian(), horizon=5, arms=np.eye(2)).choose().index == arm


@pytest.mark.parametrize("engine", ["xla", "draft"])
def test_an_array_that_is_edited_in_place_is_played(engine):
    scores = np.zeros(2)

    class OfArray(Leaning):
        def select(self, problem, state, observation, key):
            return None, gb.protocol.Decision(arm=observation.arms.argmax(scores, key))

    env = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Gaussian())
    for arm in (0, 1):
        scores[:] = np.eye(2)[arm]
        assert (final(gb.simulate(env, OfArray(), horizon=5, seeds=1, engine=engine)) == 5 * arm).all()


def test_a_replaced_method_of_a_built_in_policy_is_played(monkeypatch):
    env = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Gaussian())
    assert (final(gb.simulate(env, gb.policies.Uniform(), horizon=20, seeds=2)) > 0).all()
    monkeypatch.setattr(gb.policies.Uniform, "select", OfGlobal.select)
    assert (final(gb.simulate(env, gb.policies.Uniform(), horizon=20, seeds=2)) == 0).all()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(disk.platformdirs, "user_cache_path", lambda name: tmp_path / "cache" / name)
    return tmp_path


def test_the_entries_used_longest_ago_go_first(folder, monkeypatch):
    monkeypatch.setattr(disk, "SIZE", 4000)
    for time, key in enumerate("abc"):
        disk.write([key], bytes(1000))
        os.utime(disk._path([key]), (time, time))
    assert disk.read(["a"]) == bytes(1000)
    disk.write(["d"], bytes(1000))
    assert [key for key in "abcd" if disk.read([key])] == ["a", "c", "d"]


@on_linux
def test_an_entry_is_private_and_one_that_others_could_write_or_that_was_moved_is_not_read(folder):
    disk.write(["a"], "first")
    (path,) = entries(folder)
    assert not (path.stat().st_mode | path.parent.stat().st_mode) & 0o077
    shutil.copy2(path, disk._path(["b"]))
    assert (disk.read(["a"]), disk.read(["b"])) == ("first", None)
    path.chmod(0o666)
    assert disk.kept(["a"], lambda: "second") == "second"


RACER = """
import sys
from glbjax._backend import disk
values = [bytes([number]) * 200_000 for number in (1, 2)]
print("ready", flush=True)
sys.stdin.readline()
for _ in range(300):
    disk.write(["shared"], values[int(sys.argv[1])])
    assert disk.read(["shared"]) in values
"""


@on_linux
@pytest.mark.slow
def test_two_processes_that_write_one_entry_always_read_a_whole_one(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"XDG_CACHE_HOME": str(tmp_path)}}
    racers = [subprocess.Popen([sys.executable, "-c", RACER, number], **pipes) for number in "01"]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    for racer in racers:
        with racer:
            assert racer.wait() == 0


def test_a_folder_that_cannot_be_made_only_costs_time(folder):
    (folder / "cache").write_text("a file")
    assert [disk.kept(["a"], lambda one=one: one) for one in (1, 2)] == [1, 2]


def test_another_version_of_a_library_or_other_settings_of_jax_miss(folder, monkeypatch):
    disk.write(["a"], 1)
    with jax.numpy_rank_promotion("warn"):
        assert disk.read(["a"]) is None
    assert disk.read(["a"]) == 1
    monkeypatch.setattr(disk, "_VERSIONS", [*disk._VERSIONS[:-1], "0.0"])
    assert disk.read(["a"]) is None


class OfOwnFamily(gb.policies.Greedy):
    def select(self, problem, *rest):
        return super().select(dataclasses.replace(problem, family=Wide()), *rest)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["xla", "python"])
def test_an_edited_family_that_only_the_policy_uses_reaches_the_solver(engine, monkeypatch):
    env = gb.envs.FixedArms([[1.0]], [1.0], gb.families.Gaussian())
    for width in (1.0, 3.0):
        monkeypatch.setitem(globals(), "WIDTH", width)
        run = gb.trace(env, OfOwnFamily(ridge=1.0, warmup=0), horizon=2, block_size=2, engine=engine)
        assert run.estimate[-1, 0] == pytest.approx(run.reward[0] / (width + 1))


def test_an_edited_global_reaches_an_object_under_jit(monkeypatch):
    class Chooser:
        def __call__(self):
            return jnp.int32(ARM)

    choose = jax.jit(Chooser())

    class Choosing(Leaning):
        def select(self, problem, state, observation, key):
            return None, gb.protocol.Decision(arm=observation.arms.take(choose()))

    env = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Gaussian())
    for arm in (0, 1):
        monkeypatch.setitem(globals(), "ARM", arm)
        assert (final(gb.simulate(env, Choosing(), horizon=5, seeds=1)) == 5 * arm).all()


@on_linux
@pytest.mark.slow
def test_a_patch_that_has_been_undone_leaves_nothing_behind(tmp_path):
    plain = "\nresult = regret(gb.policies.Greedy())"
    patched = """
from unittest import mock
with mock.patch.object(gb.families.Gaussian, "fused_slopes", lambda self, z, n, total, keep: (n * z + total, n)):
    assert regret(gb.policies.Greedy()) > 20
"""
    assert in_new_process(tmp_path, patched + plain)["result"] == in_new_process(tmp_path, plain)["result"] < 20
