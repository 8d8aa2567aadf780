"""Containers, file systems and terminals unlike the developer's."""

import errno
import fcntl
import io
import sys
import warnings

import numpy as np
import pytest
import xarray as xr
from helpers import Leaning

import glbjax as gb
from glbjax._backend import container, machine
from glbjax.cli import main
from glbjax.experiments.experiment import Experiment

ENV = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Gaussian())
SIZE = {"horizon": 60, "block_size": 8}


@pytest.fixture
def within(tmp_path, monkeypatch):
    """Puts the process into made-up control groups."""

    def enter(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(container, "MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setattr(container, "GROUPS", tmp_path)
        monkeypatch.setattr(container, "cpu_quota", container.cpu_quota.__wrapped__)
        monkeypatch.setattr(container, "memory_limit", container.memory_limit.__wrapped__)
        monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)

    return enter


VERSION_2 = {
    "job/cpu.max": "250000 100000",
    "job/step/cpu.max": "max 100000",
    "job/memory.max": "6000000000",
    "job/step/memory.max": "max",
}
VERSION_1 = {
    "cpu,cpuacct/cpu.cfs_quota_us": "250000",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
    "memory/memory.limit_in_bytes": "6000000000",
}


@pytest.mark.parametrize(
    ("membership", "files"), [("0::/job/step", VERSION_2), ("4:memory:/box/1\n3:cpu,cpuacct:/box/1", VERSION_1)]
)
def test_a_quota_and_a_memory_limit_are_seen(within, membership, files):
    within(membership, files)
    assert machine.cores() == 3 and container.memory_limit() == 6e9
    with pytest.raises(ValueError, match=r"would need about 6.5 GB of memory, and [0-5]\.\d GB is available"):
        machine.require(6_500_000_000, "it")


def test_no_quota_leaves_every_core_and_workers_overrides_the_count(within):
    within("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"})
    counts = [len(Experiment(ENV, Leaning(), seeds=8, workers=one, **SIZE).executor.devices) for one in (None, 1, 70)]
    assert counts == [64, 1, 70]
    with pytest.raises(ValueError, match="workers must be between 1"):
        gb.simulate(ENV, Leaning(), seeds=8, workers=0, **SIZE)
    with pytest.raises(ValueError, match="a scheduler has workers of its own"):
        gb.simulate(ENV, Leaning(), seeds=8, workers=1, scheduler="tcp://127.0.0.1:1", **SIZE)


def test_no_padding_is_stored_and_a_short_block_is_played_again(tmp_path):
    def stored():
        return [len(np.load(path)["regret"]) for path in sorted(tmp_path.glob("blocks/*/*.npz"))]

    policy = Leaning(scale=0.5)
    few = gb.simulate(ENV, policy, seeds=11, out=tmp_path, **SIZE)
    assert stored() == [8, 3]

    more = Experiment(ENV, policy, seeds=14, out=tmp_path, **SIZE)
    with more.workspace.claimed(more.layout(), (0, 1)), pytest.warns(UserWarning, match="missing: 3 of"):
        assert gb.load(tmp_path).missing.values.ravel().tolist() == [False] * 11 + [True] * 3
    runs = more.run()
    assert more.played == 1 and stored() == [8, 6]
    xr.testing.assert_equal(runs.regret, gb.simulate(ENV, policy, seeds=16, **SIZE).regret.isel(seed=slice(14)))
    xr.testing.assert_equal(runs.regret.isel(seed=slice(11)), few.regret)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_gives_a_message_or_a_run(code, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(fcntl, "flock", refuse)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # newer versions of filelock say that they lock in another way
            gb.simulate(ENV, Leaning(), seeds=8, out=tmp_path, **SIZE)
    except OSError as error:
        assert "may have no locks" in str(error)
    else:
        assert code == errno.ENOSYS and gb.load(tmp_path).sizes["seed"] == 8


def test_output_in_a_narrow_encoding(monkeypatch):
    monkeypatch.setattr(sys, "stdout", piped := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["list"]) == 0
    assert b"SGLMPHE" in piped.buffer.getvalue()
