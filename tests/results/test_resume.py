"""A results folder while it is worked in: kills, damage, changed input, shards and a full disk."""

import errno
import shutil
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr
from helpers import Leaning

import glbjax as gb
from glbjax.cli import main
from glbjax.engine import checkpoint
from glbjax.engine.block import Block
from glbjax.experiments.layout import layout_of
from glbjax.experiments.simulate import Experiment
from glbjax.results.store import DiskStore

EXACT = ["regret", "failed_fits", "refits", "best_arm_share"]
ENV = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Gaussian())
SIZE = {"horizon": 60, "seeds": 40, "block_size": 8}
OWN = """\
import jax
from glbjax.protocol import Decision, Policy

NOISE = 1.0


class Mine(Policy):
    scale: float

    def init(self, problem, key):
        return jax.numpy.zeros(2)

    def select(self, problem, state, observation, key):
        scores = state + NOISE * self.scale * jax.random.normal(key, (2,))
        return state, Decision(arm=observation.arms.argmax(scores, key))

    def update(self, problem, state, feedback, key):
        return state.at[feedback.arm.index].add(feedback.reward)
"""
STUDY = """\
horizon = 60
seeds = 40
block_size = 8
tune_seeds = 16
environments.e = { kind = "FixedArms", family = "Gaussian", arms = [[1], [0]], theta = [0.2] }
policies.swept = { kind = "own_policy:Mine", scale = { sweep = [1, 3] } }
policies.tuned = { kind = "own_policy:Mine", scale = { tune = [0, 5, 500] } }
"""
# Kills itself in the middle of writing its nth file.
KILLED = """\
import itertools, os, pathlib, signal, sys
from glbjax.cli import main
count, write = itertools.count(1), pathlib.Path.write_bytes
def dying(path, data):
    if next(count) == int(sys.argv[1]):
        write(path, data[: len(data) // 2])
        os.kill(os.getpid(), signal.SIGKILL)
    write(path, data)
pathlib.Path.write_bytes = dying
main(sys.argv[2:])
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The file, with the results of an unbroken run beside it."""
    folder = tmp_path_factory.mktemp("study")
    (folder / "own_policy.py").write_text(OWN)
    (folder / "s.toml").write_text(STUDY)
    assert main(["run", str(folder / "s.toml"), "--out", str(folder / "whole")]) == 0
    yield folder / "s.toml"
    del sys.modules["own_policy"]


def run(study, out, *flags):
    return main(["run", str(study), "--out", str(out), *flags])


def assert_unbroken(out, study):
    xr.testing.assert_equal(gb.load(out)[EXACT], gb.load(study.parent / "whole")[EXACT])


def blocks(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("blocks/*/*.npz")}


@pytest.fixture
def writes(monkeypatch):
    found, write = [], DiskStore.__setitem__
    monkeypatch.setattr(DiskStore, "__setitem__", lambda *arguments: found.append(write(*arguments)))
    return found


@pytest.mark.filterwarnings("ignore:the run in .* has not ended")
@pytest.mark.slow
def test_a_run_killed_again_and_again_ends_as_the_unbroken_one(study, tmp_path):
    kept = {}
    for nth in (4, 23, 12):  # during the tuning, the run, and its last files
        command = [sys.executable, "-c", KILLED, str(nth), "run", study, "--out", tmp_path]
        assert subprocess.run(command, capture_output=True, timeout=300).returncode == -signal.SIGKILL
        assert kept.items() < blocks(tmp_path).items()
        kept = blocks(tmp_path)
        if nth == 23:
            with pytest.warns(
                UserWarning, match=r"has not ended: of 40 seeds, these are missing: .* of 'tuned' on 'e'"
            ):
                partial = gb.load(tmp_path)
            assert gb.summary(partial).seeds.sum() == (~partial.missing).sum() > 0
            assert main(["report", str(tmp_path)]) == 0
            assert "The run has not ended" in (tmp_path / "report/index.html").read_text()
    assert run(study, tmp_path) == 0
    assert_unbroken(tmp_path, study)
    assert kept.items() <= blocks(tmp_path).items()


def test_three_shards(study, tmp_path, writes, capsys):
    for shard in ("2/3", "3/3", "1/3"):
        assert not (tmp_path / "runs.nc").exists() and run(study, tmp_path, "--shard", shard) == 0
    assert_unbroken(tmp_path, study)
    assert len(writes) == len(blocks(study.parent / "whole")) and (tmp_path / "regret.png").exists()
    assert run(study, tmp_path, "--shard", "4/3") == 2 and "--shard must be I/N" in capsys.readouterr().err


def test_an_edit_to_ones_own_code_is_never_reused(study, tmp_path, capsys):
    copy = shutil.copytree(study.parent, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "own_policy.py").write_text(OWN.replace("1.0", "2.0"))
    module = sys.modules.pop("own_policy")
    try:
        assert run(copy / "s.toml", copy / "whole") == 2 and "or their code has changed" in capsys.readouterr().err
    finally:
        sys.modules["own_policy"] = module


def test_only_what_is_added_or_damaged_is_played(tmp_path, writes):
    def played(policies, seeds):
        writes.clear()
        runs = gb.simulate(ENV, policies, **SIZE | {"seeds": seeds}, out=tmp_path)
        xr.testing.assert_equal(runs[EXACT], gb.simulate(ENV, policies, **SIZE | {"seeds": seeds})[EXACT])
        xr.testing.assert_identical(runs, gb.load(tmp_path))
        return len(writes)

    two, three = (gb.sweep(Leaning(), scale=values) for values in ([0.5, 2.5], [0.5, 0.7, 2.5]))
    assert [played(two, 16), played(two, 16), played(two, 20), played(three, 20)] == [4, 0, 2, 3]
    first, second, third, fourth, *_ = sorted(blocks(tmp_path))
    first.write_bytes(first.read_bytes()[:-40])
    second.write_bytes(second.read_bytes()[:900] + b"damage" + second.read_bytes()[906:])
    shutil.copy(fourth, third)
    (tmp_path / "runs.nc").write_bytes(b"")
    assert played(three, 20) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"env": gb.envs.FixedArms([[1.0], [0.001]], [1.0], gb.families.Gaussian())},
            r"environment's arms was \[\[1.0\], \[0.0\]\] and is now",
        ),
        ({"policy": Leaning(scale=0.6)}, "the policy's scale was 0.5 and is now 0.6"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"horizon": 7}, r", horizon was \d+ and is now 7\. "),
        ({"precision": "float32"}, "precision was 'float64' and is now 'float32'"),
        ({"tolerance": 0.01}, "tolerance was 0.032 and is now 0.01"),
        ({"metrics": {"won": gb.metrics.Reward()}}, "the metric won was not set and is now Reward"),
        ({"seeds": 8}, "this run has fewer"),
        ({"policy": {"other": Leaning(scale=0.5)}}, "which this run lacks"),
    ],
)
def test_changed_input_is_refused_or_set_aside(tmp_path, change, message):
    keywords = {"env": ENV, "policy": Leaning(scale=0.5), **SIZE}
    before = gb.simulate(**keywords, out=tmp_path)
    with pytest.raises(ValueError, match=message):
        gb.simulate(**keywords | change, out=tmp_path)
    after = gb.simulate(**keywords | change, out=tmp_path, supersede=True)
    xr.testing.assert_equal(after[EXACT], gb.simulate(**keywords | change)[EXACT])
    xr.testing.assert_identical(gb.load(tmp_path / "earlier/1"), before)


@pytest.mark.parametrize("room", [9, 23])
def test_a_full_disk_loses_nothing(study, tmp_path, monkeypatch, capsys, room):
    left, write = iter(range(room)), Path.write_bytes

    def limited(path, data):
        if next(left, None) is None:
            write(path, data[:10])
            raise OSError(errno.ENOSPC, "full")
        write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", limited)
        assert run(study, tmp_path) == 2
    assert "No space left on device. What was finished is kept" in capsys.readouterr().err
    kept = blocks(tmp_path)
    assert run(study, tmp_path) == 0 and kept and kept.items() <= blocks(tmp_path).items()
    assert_unbroken(tmp_path, study)


def test_two_runs_on_one_folder(tmp_path):
    with (
        Experiment(ENV, Leaning(), **SIZE, out=tmp_path) as first,
        first.workspace.claimed(layout_of(first.grid), (0, 1)),
    ):
        with pytest.raises(ValueError, match="another run is working"):
            gb.simulate(ENV, Leaning(), **SIZE, out=tmp_path)
        with pytest.raises(ValueError, match="another run is working"):
            gb.simulate(ENV, Leaning(scale=2), **SIZE, out=tmp_path, supersede=True)
    assert gb.simulate(ENV, Leaning(), **SIZE, out=tmp_path).sizes["seed"] == 40


def test_finished_blocks_are_not_held_in_memory(tmp_path):
    def peak(count):
        keywords = {"horizon": 60, "seeds": 256 * count, "out": tmp_path / str(count)}
        with Experiment(ENV, Leaning(), **keywords) as experiment:
            tracemalloc.start()
            assert experiment.run(shard=(0, 2)) is None
            most = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return most

    peak(2)
    block = np.zeros((256, 60), np.float32).nbytes
    assert peak(200) - peak(20) < 10 * block  # keeping them would take 90


def test_results_whose_blocks_are_gone_are_set_aside_when_the_study_grows(tmp_path):
    before = gb.simulate(ENV, Leaning(scale=0.5), **SIZE, out=tmp_path)
    shutil.rmtree(tmp_path / "blocks")
    gb.simulate(ENV, Leaning(scale=0.5), **SIZE | {"seeds": 48}, out=tmp_path)
    xr.testing.assert_identical(gb.load(tmp_path / "earlier/1"), before)


@pytest.mark.slow
def test_a_global_that_changes_in_a_notebook_is_noticed():
    names = {"__name__": "notebook"}
    exec(OWN, names)
    noisy = gb.simulate(ENV, names["Mine"](100.0), **SIZE)
    names["NOISE"] = 0.01
    assert gb.simulate(ENV, names["Mine"](100.0), **SIZE).regret.mean() < noisy.regret.mean() / 2
    names["NOISE"] = 1.0
    jax.clear_caches()
    assert gb.simulate(ENV, names["Mine"](100.0), **SIZE).regret.equals(noisy.regret)


class Killed(Exception):
    pass


@pytest.mark.parametrize("case", ["rounds", "jumps", "kernel"])
def test_a_run_that_is_killed_within_its_only_block_plays_only_the_rest(case, tmp_path, monkeypatch):
    env = gb.envs.FixedArms([[1.0, 0.0], [0.0, 1.0]], [0.5, 0.4], gb.families.Gaussian())
    policy = gb.policies.LinTSRS() if case == "jumps" else gb.policies.LinTS()
    keywords = {"horizon": 10**12 if case == "jumps" else 300, "seeds": 6, "block_size": 8}
    keywords |= {"engine": "kernel" if case == "kernel" else "xla", "metrics": {"pulls": gb.metrics.Pulls()}}
    ends, killing = [], True
    segments = Block.segments

    def watched(*arguments, **named):
        for segment in segments(*arguments, **named):
            if killing and len(ends) == (1 if case == "jumps" else 3):
                raise Killed
            ends.append((segment.end.rounds - segment.rounds, segment.end.rounds))
            yield segment

    whole = gb.simulate(env, policy, **keywords)
    monkeypatch.setattr(Block, "segments", watched)
    monkeypatch.setattr(checkpoint, "SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_PLAY_FOR_A_SAVE", 0)
    with pytest.raises(Killed):
        gb.simulate(env, policy, **keywords, out=tmp_path)
    reached = ends[-1][1]
    ends.clear()
    killing = False
    resumed = gb.simulate(env, policy, **keywords, out=tmp_path)
    assert ends[0][0] == reached > 0
    xr.testing.assert_equal(resumed[[*EXACT, "pulls"]], whole[[*EXACT, "pulls"]])
    assert not list(tmp_path.glob("checkpoints/*"))


@pytest.mark.parametrize(
    ("by_save", "larger"), [(False, {"horizon": 90}), (True, {"horizon": 90}), (True, {"seeds": 48})]
)
def test_a_folder_takes_a_larger_run_and_keeps_the_old_until_that_is_whole(by_save, larger, tmp_path):
    before = gb.simulate(ENV, Leaning(scale=0.5), **SIZE, out=None if by_save else tmp_path)
    if by_save:
        gb.save(before, tmp_path)
    with pytest.raises(ValueError, match="already holds other results"):
        gb.simulate(ENV, Leaning(scale=0.6), **SIZE | larger, out=tmp_path)
    with Experiment(ENV, Leaning(scale=0.5), **SIZE | larger, out=tmp_path) as half:
        assert half.run(shard=(0, 2)) is None
    with pytest.warns(UserWarning, match="results from before it"):
        xr.testing.assert_identical(gb.load(tmp_path), before)
    gb.simulate(ENV, Leaning(scale=0.5), **SIZE | larger, out=tmp_path)
    xr.testing.assert_equal(gb.load(tmp_path)[EXACT], gb.simulate(ENV, Leaning(scale=0.5), **SIZE | larger)[EXACT])
    xr.testing.assert_identical(gb.load(tmp_path / "earlier/1"), before)


def test_a_larger_run_can_be_given_up(tmp_path, writes):
    before = gb.simulate(ENV, Leaning(), **SIZE, out=tmp_path)
    with Experiment(ENV, Leaning(), **SIZE | {"horizon": 90}, out=tmp_path) as half:
        half.run(shard=(0, 2))
    writes.clear()
    xr.testing.assert_identical(gb.simulate(ENV, Leaning(), **SIZE, out=tmp_path), before)
    assert not writes
