"""Holds the kernel engine to XLA on a small run, the first time that it meets a kind of card.

A kernel that goes wrong can spoil the card for its whole process, XLA included. So the check has a process of its own.
"""

import functools
import importlib.resources
import os
import subprocess
import sys
from typing import Any

import jax
import numpy as np

from glbjax._backend import disk, machine
from glbjax._backend.kernel.targets import target_of
from glbjax.engine.block import Block
from glbjax.engine.job import job_of
from glbjax.envs import ChangingArms
from glbjax.families import Bernoulli
from glbjax.policies import SGLMPHE
from glbjax.results.layout import version
from glbjax.rounds.spec import prepare
from glbjax.settings import Settings

_SEEDS = 40
_ROUNDS = 40
_LEAST_AGREEING = 36
"""A tie may go either way in a few seeds."""
_SECONDS = 600
_CARD_IS_TAKEN = 3
"""The exit status of a process that cannot open the card, since that admits only one."""


def compare(device: Any) -> None:
    """Raises an error unless both engines make the same choices on this device."""
    env = ChangingArms(dim=2, n_arms=20, theta_norm=2.0, family=Bernoulli())
    regrets = []
    for engine in (machine.XLA, machine.KERNEL):
        settings = Settings(horizon=_ROUNDS, block_size=_SEEDS, engine=engine)
        job = job_of(prepare(env, SGLMPHE(), {}, settings), settings, np.array([_ROUNDS]))
        *_, last = Block.whole(job).segments(job.rounds, device)
        regrets.append(np.asarray(last.records.readings["regret"])[:, 0])
    agreeing = np.isclose(regrets[0], regrets[1], rtol=1e-6).sum()
    if agreeing < _LEAST_AGREEING:
        raise RuntimeError(f"only {agreeing} of {_SEEDS} seeds of a small run had XLA's regret")


def _compare_apart(device: Any) -> bytes:
    place = jax.local_devices(backend=device.platform).index(device)
    command = [sys.executable, "-P", "-m", __name__, device.platform, str(place)]
    environment = os.environ | machine.SHARES_THE_CARD | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", timeout=_SECONDS)
    if done.returncode == _CARD_IS_TAKEN:
        compare(device)
    elif done.returncode != 0:
        raise RuntimeError(done.stdout.strip() or f"a small run crashed, with status {done.returncode}")
    return b"passed"


@functools.cache
def _fault_of_card(device: Any) -> str | None:
    try:
        files = sorted(importlib.resources.files("glbjax._backend.kernel").iterdir(), key=str)
        sources = [file.read_bytes() for file in files if file.is_file()]
        key = ["check", *target_of(device).identity, version("jax"), version("jaxlib"), *sources]
        disk.kept(key, functools.partial(_compare_apart, device))
    except Exception as error:  # whatever a driver or a compiler raises, XLA can still run
        return str(error) or type(error).__name__
    return None


def fault() -> str | None:
    """Why kernels cannot run on this machine's devices, or None if they can."""
    device = machine.devices()[0]
    if machine.hardware().is_nvidia:
        return _fault_of_card(device)
    try:
        target_of(device)
    except ValueError as error:
        return str(error)
    return None


def _main(platform: str, place: str) -> int:
    try:
        device = jax.local_devices(backend=platform)[int(place)]
        jax.device_put(0, device).block_until_ready()
    except RuntimeError:
        return _CARD_IS_TAKEN
    try:
        with jax.default_device(device):
            compare(device)
    except Exception as error:
        print(f"{type(error).__name__}: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
