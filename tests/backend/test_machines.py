"""Containers, file systems and terminals unlike the developer's."""

import errno
import io
import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import xarray as xr
from helpers import Leaning

import glbjax as gb
from glbjax._backend import digests, machine
from glbjax.cli import main
from glbjax.experiments.layout import layout_of
from glbjax.experiments.simulate import Experiment
from glbjax.results import files

ENV = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Gaussian())
SIZE = {"horizon": 60, "block_size": 8}


@pytest.fixture
def within(tmp_path, monkeypatch):
    """Puts the process into made-up control groups."""

    def enter(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setattr(machine, "GROUPS", tmp_path)
        monkeypatch.setattr(machine, "cpu_quota", machine.cpu_quota.__wrapped__)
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
    assert machine.cores() == 3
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
    with more.workspace.claimed(layout_of(more.grid), (0, 1)), pytest.warns(UserWarning, match="missing: 3 of"):
        assert gb.load(tmp_path).missing.values.ravel().tolist() == [False] * 11 + [True] * 3
    runs = more.results()
    assert more.played == 1 and stored() == [8, 6]
    xr.testing.assert_equal(runs.regret, gb.simulate(ENV, policy, seeds=16, **SIZE).regret.isel(seed=slice(14)))
    xr.testing.assert_equal(runs.regret.isel(seed=slice(11)), few.regret)


def test_what_other_processes_of_the_container_use_is_not_free(within):
    statistics = "anon 4500000000\nactive_file 300000000\ninactive_file 700000000"
    within("0::/job/step", VERSION_2 | {"job/memory.current": "5500000000", "job/memory.stat": statistics})
    assert machine.free_memory() == 1.5e9


@pytest.mark.skipif(sys.platform != "linux", reason="psutil reads the limits only on Linux")
def test_a_limit_on_addresses_is_seen():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2 * 10**9, before[1]))
    try:
        with pytest.raises(ValueError, match=r"would need about 2.5 GB of memory, and [0-2]\.\d GB is available"):
            machine.require(2_500_000_000, "it")
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


KILLED_ON_ANOTHER_NODE = """
import os, socket, sys, filelock
socket.gethostname = lambda: "another-node"
lease = filelock.SoftFileLease(sys.argv[1], lease_duration=0.5)
lease.acquire()
os._exit(0)
"""


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_locks_a_live_run_keeps_its_folder_and_a_killed_one_does_not(code, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    monkeypatch.setattr(files, "LEASE_SECONDS", 0.5)
    gb.simulate(ENV, Leaning(), seeds=8, out=tmp_path, **SIZE)
    with files.Locks(tmp_path / ".locks").named("shard-0-of-1"), pytest.raises(ValueError, match="another run is"):
        gb.simulate(ENV, Leaning(), seeds=16, out=tmp_path, **SIZE)
    marker = tmp_path / ".locks" / "shard-0-of-1.lease"
    subprocess.run([sys.executable, "-c", KILLED_ON_ANOTHER_NODE, marker], check=True)
    assert "another-node" in marker.read_text()
    assert gb.simulate(ENV, Leaning(), seeds=16, out=tmp_path, **SIZE).sizes["seed"] == 16


def test_a_run_removes_only_old_scratch_files(tmp_path):
    others, abandoned = tmp_path / ".writing-other", tmp_path / ".writing-abandoned"
    others.touch()
    abandoned.touch()
    os.utime(abandoned, (time.time() - 10**6,) * 2)
    gb.simulate(ENV, Leaning(), seeds=8, out=tmp_path, **SIZE)
    assert list(tmp_path.glob(".writing-*")) == [others]


@pytest.mark.parametrize("method", ["touch", "replace"])
def test_a_folder_or_a_file_that_windows_denies_is_named_at_once(method, tmp_path, monkeypatch):
    tries = []

    def deny(path, *_, **__):
        tries.append(path)
        raise PermissionError(errno.EACCES, "Access is denied")

    runs = gb.simulate(ENV, Leaning(), seeds=8, **SIZE)
    monkeypatch.setattr(type(tmp_path), method, deny)
    with pytest.raises((OSError, ValueError), match=f"cannot write .*{tmp_path.name}"):
        gb.save(runs, tmp_path)
    assert len(tries) == 1


def test_an_address_in_upper_case_is_no_part_of_a_key():
    class Shown(str):
        __repr__ = str.__str__

    first, second = (digests._of_parameter(Shown(f"<function f at {at}>")) for at in ("0x0001AF3C", "0x0002BE40"))
    assert first == second


def test_output_in_a_narrow_encoding(monkeypatch):
    monkeypatch.setattr(sys, "stdout", piped := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["list"]) == 0
    assert b"SGLMPHE" in piped.buffer.getvalue()
