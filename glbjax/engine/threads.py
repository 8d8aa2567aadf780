"""Plays blocks on threads of this process, one for each core or GPU, and shows their progress."""

import functools
import itertools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

from tqdm import tqdm

from glbjax._backend import machine
from glbjax.engine.block import Block, by_signature
from glbjax.engine.programs import KEPT
from glbjax.results.store import Store

Task = Callable[[Any], Iterator[int]]
"""Given a device, it works in short steps, and yields the units of the progress bar that each step has done."""

_BAR = "{desc}{percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


def progress_bar(total: int, progress: bool | None) -> tqdm:
    """A text bar on standard error. With None it shows in terminals and notebooks, and stays out of logs."""
    if progress is None:
        in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        in_terminal = sys.stderr is not None and sys.stderr.isatty()
        progress = in_notebook or in_terminal
    return tqdm(total=total, desc="", bar_format=_BAR, disable=not progress, smoothing=0.05, miniters=0)


def run_tasks(tasks: Iterable[Task], devices: list[Any], bar: tqdm, stage: str | None = None) -> None:
    """Runs the tasks in order, with a thread for each entry of `devices`. XLA releases the GIL while it works.

    The bar is labelled with `stage`, if that is given.
    """
    queue = iter(tasks)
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
                played[worker] += amount
                if stop.is_set():
                    return

    pool = ThreadPoolExecutor(len(devices), thread_name_prefix="glbjax")
    try:
        running = {pool.submit(work, worker) for worker in range(len(devices))}
        while running:
            finished, running = wait(running, timeout=0.1, return_when=FIRST_EXCEPTION)
            for future in finished:
                future.result()
            label = stage or ("simulating" if any(played) else "compiling")
            bar.set_description_str(f"{label:11}", refresh=False)
            bar.update(earlier + sum(played) - bar.n)
    finally:
        # After Ctrl-C or an error, return at once. Each worker ends when its current step does.
        stop.set()
        pool.shutdown(wait=False)


class Local:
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

        def compile_for(block: Block, device: Any) -> Iterator[int]:
            seconds = block.merged().compile(device)
            if seconds > 0:
                key = block.portions[0].job.key
                compile_seconds[key] = max(seconds, compile_seconds.get(key, 0))
            yield 0

        def play(block: Block, device: Any) -> Iterator[int]:
            yield from compile_for(block, device)
            checkpoint = block.checkpoint(store, device)
            results = yield from block.play(device, checkpoint)
            for (job, number), arrays in zip(block.portions, results, strict=True):
                arrays["compile_seconds"] += compile_seconds.get(job.key, 0)
                store.write(job.key, number, arrays)
            if checkpoint is not None:
                checkpoint.remove()

        def tasks(groups: list[list[Block]]) -> Iterator[Task]:
            """Compiling comes first, so that the workers compile different programs instead of waiting for one."""
            for first in range(0, len(groups), KEPT // 2):
                some = groups[first : first + KEPT // 2]
                yield from (functools.partial(compile_for, group[0]) for group in some)
                yield from (functools.partial(play, block) for block in itertools.chain(*some))

        run_tasks(tasks(by_signature(blocks)), self.devices, bar)

    def close(self) -> None:
        pass
