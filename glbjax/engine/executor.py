"""Plays what is missing of some jobs, on threads of this process or on a cluster, and shows the progress."""

import dataclasses
import functools
import itertools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

from tqdm import tqdm

from glbjax._backend import machine
from glbjax._backend.compiling import KEPT
from glbjax.engine.block import Block, Portion, by_signature, pack, portions_of
from glbjax.engine.dask import Cluster
from glbjax.engine.job import Job
from glbjax.errors import InputError, warn
from glbjax.results.layout import seeds_in
from glbjax.results.store import Store
from glbjax.results.workspace import WHOLE, Shard
from glbjax.settings import Settings

Task = Callable[[Any], Iterator[int | str]]
"""Given a device, it works in short steps. It yields the units of the progress bar that each step has done, and
before a wait, what it will be doing."""

_BAR = "{desc}{percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


def progress_bar(total: int, progress: bool | None) -> tqdm:
    """A text bar on standard error. With None it shows in terminals and notebooks, and stays out of logs."""
    if progress is None:
        in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        in_terminal = sys.stderr is not None and sys.stderr.isatty()
        progress = in_notebook or in_terminal
    return tqdm(total=total, desc="", bar_format=_BAR, disable=not progress, smoothing=0.05, miniters=0)


def _show(bar: tqdm, waits: Iterable[str]) -> None:
    """Labels the bar with something that is being waited for, if anything is."""
    label = f"{max(waits) or 'simulating'} "
    if not bar.disable and label != bar.desc:
        bar.set_description_str(label)


def run_tasks(tasks: Iterable[Task], devices: list[Any], bar: tqdm) -> None:
    """Runs the tasks in order, with a thread for each entry of `devices`. XLA releases the GIL while it works."""
    queue = iter(tasks)
    waits = [""] * len(devices)
    lock = threading.Lock()
    stop = threading.Event()
    played = [0] * len(devices)
    earlier = bar.n

    def work(worker: int) -> None:
        while not stop.is_set():
            with lock:
                task = next(queue, None)
            if task is None:
                return
            for amount in task(devices[worker]):
                waits[worker] = amount if isinstance(amount, str) else ""
                played[worker] += 0 if isinstance(amount, str) else amount
                if stop.is_set():
                    return

    pool = ThreadPoolExecutor(len(devices), thread_name_prefix="glbjax")
    try:
        running = {pool.submit(work, worker) for worker in range(len(devices))}
        while running:
            finished, running = wait(running, timeout=0.1, return_when=FIRST_EXCEPTION)
            for future in finished:
                future.result()
            _show(bar, waits)
            bar.update(earlier + sum(played) - bar.n)
    finally:
        # After Ctrl-C or an error, return at once. Each worker ends when its current step does.
        stop.set()
        pool.shutdown(wait=False)


def compiling_of(block: Block) -> str:
    """What the progress bar says while it waits for a block's code."""
    spec = block.job.spec
    return f"compiling {type(spec.policy).__name__} on {type(spec.env).__name__}"


class Threads:
    """`workers` is the number of threads; by default there is one for each core or GPU."""

    def __init__(self, workers: int | None = None) -> None:
        self.hardware = machine.hardware()
        self._workers = workers

    def require(self, block_bytes: int, result_bytes: int, subject: str, has_kernels: bool) -> None:
        """Refuses a block that does not fit, and uses as many workers as do."""
        self.devices = machine.workers(block_bytes, result_bytes, subject, self._workers, has_kernels)

    def call(self, fn: Callable[[], Any]) -> list[Any]:
        """What a function gives on each machine that plays blocks."""
        return [fn()]

    def run(self, blocks: list[Block], store: Store, bar: tqdm) -> None:
        """Stores each block as soon as it ends."""
        compile_seconds: dict[str, float] = {}

        def compile_for(block: Block, device: Any) -> Iterator[int | str]:
            yield compiling_of(block)
            _, seconds = block.program(device)
            if seconds > 0:
                key = block.job.key
                compile_seconds[key] = max(seconds, compile_seconds.get(key, 0))
            yield 0

        def play(block: Block, device: Any) -> Iterator[int | str]:
            yield from compile_for(block, device)
            results = yield from block.play(device, store)
            for (job, number), arrays in zip(block.portions, results, strict=True):
                arrays["compile_seconds"] += compile_seconds.get(job.key, 0)
                store[job.key, number] = arrays
            if checkpoint := block.checkpoint(store, device):
                checkpoint.remove()

        def tasks(groups: list[list[Block]]) -> Iterator[Task]:
            """Compiling comes first, so that the workers compile different programs instead of waiting for one."""
            for first in range(0, len(groups), KEPT // 2):
                some = groups[first : first + KEPT // 2]
                yield from (functools.partial(compile_for, group[0]) for group in some)
                yield from (functools.partial(play, block) for block in itertools.chain(*some))

        # A debugger, and Ctrl-C, reach only the caller's thread.
        for block in (block for block in blocks if block.job.engine == machine.PYTHON):
            for amount in play(block, self.devices[0]):
                _show(bar, [amount if isinstance(amount, str) else ""])
                bar.update(0 if isinstance(amount, str) else amount)
        compiled = [block for block in blocks if block.job.engine != machine.PYTHON]
        run_tasks(tasks(by_signature(compiled)), self.devices, bar)

    def close(self) -> None:
        pass


Executor = Threads | Cluster


def on_executor(settings: Settings, executor: Executor) -> Settings:
    """The settings for an executor's hardware. Kernels that cannot run there are refused, or by default left out."""
    settings = dataclasses.replace(settings, hardware=executor.hardware)
    if not settings.wants_kernels:
        return settings
    from glbjax.engine import kernel_check

    faults = [fault for fault in executor.call(kernel_check.fault) if fault is not None]
    if not faults:
        return settings
    reason = f'engine="kernel" cannot run on {executor.hardware.name}: {faults[0]}'
    if settings.engine == machine.KERNEL:
        raise InputError(reason)
    warn(f'{reason}. This run uses engine="xla", which may be much slower')
    return dataclasses.replace(settings, engine=machine.XLA)


def missing(jobs: Iterable[Job], store: Store, shard: Shard = WHOLE) -> list[Portion]:
    """The shard's portions that are absent, damaged or too short. They are dealt out whether stored or not."""
    portions = itertools.chain.from_iterable(map(portions_of, {job.key: job for job in jobs}.values()))
    number, count = shard
    own = itertools.islice(portions, number, None, count)
    return [one for one in own if seeds_in(store.get((one.job.key, one.number))) < one.wanted_seeds]


def run(jobs: Iterable[Job], store: Store, executor: Executor, shard: Shard = WHOLE) -> int:
    """Plays the shard's portions that the store lacks, and returns their number."""
    portions = missing(jobs, store, shard)
    if portions:
        settings = portions[0].job.settings
        with progress_bar(len(portions) * settings.horizon, settings.progress) as bar:
            executor.run(pack(portions), store, bar)
    return len(portions)
