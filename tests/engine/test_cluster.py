"""A real Dask scheduler on loopback, with two worker processes."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import distributed
import pytest
import xarray as xr
from helpers import Leaning

import glbjax as gb
from glbjax.engine import dask as cluster
from glbjax.results.store import DiskStore

EXACT = ["regret", "failed_fits", "refits", "best_arm_share", "pulls", "twice"]
ENV = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Gaussian())
POLICIES, SIZE = gb.sweep(Leaning(), scale=[0.5, 3]), {"horizon": 60, "seeds": 160, "block_size": 8}
SIZE["metrics"] = {"pulls": gb.metrics.Pulls(), "twice": lambda step: 2 * step.reward}


@contextlib.contextmanager
def scheduler():
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50
    ) as server:
        yield server


@contextlib.contextmanager
def worker(address):
    command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1", "--nthreads", "1"]
    paths = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    with subprocess.Popen([*command, "--no-nanny", "--no-dashboard"], env=paths, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.slow
def test_workers_give_the_local_results_though_they_die(tmp_path, monkeypatch):
    local, write, written, doomed = gb.simulate(ENV, POLICIES, **SIZE), DiskStore.__setitem__, [], {}

    def killing(*arguments):
        written.append(write(*arguments))
        if len(written) in doomed:
            doomed.pop(len(written)).kill()

    monkeypatch.setattr(DiskStore, "__setitem__", killing)
    with scheduler() as server, worker(address := server.scheduler_address) as first, worker(address) as second:
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        xr.testing.assert_equal(gb.simulate(ENV, POLICIES, **SIZE, scheduler=address)[EXACT], local[EXACT])

        doomed |= {5: first, 45: second}
        survived = gb.simulate(ENV, POLICIES, **SIZE, scheduler=address, out=tmp_path / "one")
        xr.testing.assert_equal(survived[EXACT], local[EXACT])

        monkeypatch.setattr(cluster, "WORKER_SECONDS", 1.0)
        with pytest.raises(ConnectionError, match=r"has had no worker .* What was finished is kept"):
            gb.simulate(ENV, POLICIES, **SIZE, scheduler=address, out=tmp_path / "none")
    xr.testing.assert_equal(gb.simulate(ENV, POLICIES, **SIZE, out=tmp_path / "none")[EXACT], local[EXACT])
    assert not doomed and len(written) == 80


def test_an_unreachable_scheduler(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="cannot reach a Dask scheduler"):
            gb.simulate(ENV, POLICIES, **SIZE, scheduler=f"tcp://127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.slow
def test_duels_drift_stopping_and_kernels_give_the_local_results():
    items = gb.envs.FixedArms([[1, 0], [0, 1], [-1, 0]], [2.0, 0.0], gb.families.Bernoulli())
    duel = gb.envs.Dueling(gb.envs.Piecewise(items, {20: [0, 2]}), flips=2)
    calls = [
        (gb.simulate, duel, gb.policies.Forgetting(gb.policies.DoubleTS(), window=9), 40, "xla"),
        (gb.identify, items, gb.policies.RAGEGLM(), 10**6, "xla"),
        (gb.simulate, items, gb.policies.GLMTSL(), 40, "kernel"),
    ]
    with scheduler() as server, worker(server.scheduler_address):
        for function, env, policy, horizon, engine in calls:
            size = {"horizon": horizon, "seeds": 8, "block_size": 4, "engine": engine}
            there = function(env, policy, scheduler=server.scheduler_address, **size)
            here = function(env, policy, **size)
            xr.testing.assert_equal(*(runs.drop_vars(["seconds", "compile_seconds"]) for runs in (there, here)))
