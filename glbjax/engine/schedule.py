"""Spreads tasks over worker threads, and shows their progress."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

from tqdm import tqdm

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
