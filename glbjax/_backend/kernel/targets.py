"""Where a kernel runs: an NVIDIA card, or this machine's processor. Only this module differs between the two."""

import ctypes
import functools
import math
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import jax

from glbjax._backend import disk, machine
from glbjax.errors import InputError

WARP = 32
_FEW_THREADS = 8
"""A block that cannot fill the card puts only this many seeds in a warp, where they then wait less for each other."""
_NVRTC_OPTIONS = {"std": "c++17", "ptxas_options": ["-v"]}
_COMPILERS = threading.BoundedSemaphore(machine.cores())


class Host:
    """The system's C++ compiler, and one core. The environment variable CXX names another compiler."""

    lanes = 1

    def __init__(self) -> None:
        names = [os.environ["CXX"]] if os.environ.get("CXX", "").strip() else ["c++", "g++", "clang++"]
        commands = [command for command in map(shlex.split, names) if shutil.which(command[0])]
        if not commands:
            raise InputError(f"without an NVIDIA GPU it needs a C++ compiler, and there is no {' or '.join(names)}")
        level = "-O0" if jax.config.values["jax_disable_most_optimizations"] else "-O1"
        self._command = [*commands[0], level, "-std=c++17", "-shared", "-fPIC", "-w", "-fno-math-errno"]
        self.identity = [*self._command, _version(tuple(commands[0])), platform.machine(), platform.libc_ver()]

    def compile(self, source: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernel.so")
            command = [*self._command, "-x", "c++", "-", "-o", str(library)]
            done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
            if done.returncode != 0:
                reason = done.stderr[:1000] or f"it ended with status {done.returncode}"
                raise InputError(f'{self._command[0]} could not compile a kernel, so use engine="xla": {reason}')
            return library.read_bytes()

    def load(self, binary: bytes) -> Any:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            library = Path(folder, "kernel.so")
            library.write_bytes(binary)
            return ctypes.CDLL(str(library)).advance

    def reserved_bytes(self, function: Any) -> int:
        return 0

    def launch(self, function: Any, seeds: int, pointers: list[int]) -> None:
        function(ctypes.c_int64(seeds), *map(ctypes.c_void_p, pointers))


@functools.cache
def _version(command: tuple[str, ...]) -> str:
    return subprocess.run([*command, "--version"], capture_output=True, text=True, errors="replace").stdout


def _cuda() -> Any:
    try:
        from cuda import core
    except ImportError:
        raise InputError('it needs cuda.core: pip install ".[cuda]" in the clone, or ".[cuda12]"') from None
    return core


def compile_for_card(source: str, architecture: str, logs: Any = None) -> bytes:
    """A cubin for an architecture such as "90". It needs no card. `logs` is given the assembler's report."""
    core = _cuda()
    options = core.ProgramOptions(arch=f"sm_{architecture}", **_NVRTC_OPTIONS)
    return core.Program(source, "c++", options).compile("cubin", logs=logs).code


class Card:
    """NVRTC, and a card with a thread for each seed. Each launch has its own stream, so that several run at once."""

    lanes = WARP

    def __init__(self, number: int) -> None:
        self._core = _cuda()
        from cuda.bindings import driver, nvrtc

        self._driver = driver
        self._number = number
        device = self._core.Device(number)
        self._architecture = device.arch
        self._processors = device.properties.multiprocessor_count
        self._resident_threads = self._processors * device.properties.max_threads_per_multiprocessor
        versions = [nvrtc.nvrtcVersion()[1:], driver.cuDriverGetVersion()[1:]]
        self.identity = [device.name, device.arch, *versions, _NVRTC_OPTIONS]

    def _current(self) -> Any:
        """The card, as this thread's. Its primary context is XLA's too, so XLA's pointers hold in it."""
        device = self._core.Device(self._number)
        device.set_current()
        return device

    def compile(self, source: str) -> bytes:
        return compile_for_card(source, self._architecture)

    def load(self, binary: bytes) -> Any:
        self._current()
        function = self._core.ObjectCode.from_cubin(binary).get_kernel("advance")
        _, free, _ = self._driver.cuMemGetInfo()
        advice = 'use engine="xla", or leave more to the driver with a lower XLA_PYTHON_CLIENT_MEM_FRACTION'
        machine.require(self.reserved_bytes(function), "a kernel's local variables", advice, free)
        return function

    def reserved_bytes(self, function: Any) -> int:
        """The driver keeps a thread's local memory for every thread that the card can hold, outside JAX's pool."""
        self._current()
        return function.attributes.local_size_bytes * self._resident_threads

    def launch(self, function: Any, seeds: int, pointers: list[int]) -> None:
        threads = WARP if seeds >= WARP * self._processors else _FEW_THREADS
        config = self._core.LaunchConfig(grid=math.ceil(seeds / threads), block=threads)
        stream = self._current().create_stream()
        self._core.launch(stream, config, function, ctypes.c_int64(seeds), *pointers)
        stream.sync()
        stream.close()


def target_of(device: Any) -> Host | Card:
    if device.platform == machine.CPU:
        return Host()
    if not machine.is_nvidia(device):
        raise InputError(f"it runs on NVIDIA GPUs and on CPUs, and this is {device.device_kind}")
    return Card(device.local_hardware_id)


class Kernel:
    """A source, compiled for a device or taken from the cache.

    Attributes:
        reserved_bytes: The device's memory that it takes, whatever the number of seeds.
    """

    def __init__(self, source: str, target: Host | Card) -> None:
        def build() -> bytes:
            with _COMPILERS:
                return target.compile(source)

        self._target = target
        self._function = target.load(disk.kept([source, *target.identity], build))
        self.reserved_bytes = target.reserved_bytes(self._function)

    def __call__(self, seeds: int, edges: jax.Array, arenas: list[jax.Array]) -> float:
        """Changes the arenas in place, behind JAX's back, and gives the seconds. Read them only with compiled code."""
        pointers = [array.unsafe_buffer_pointer() for array in jax.block_until_ready([edges, *arenas])]
        began = time.perf_counter()
        self._target.launch(self._function, seeds, pointers)
        return time.perf_counter() - began
