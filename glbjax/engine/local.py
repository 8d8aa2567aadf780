"""Plays blocks in this process, on all of its cores or GPUs."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from tqdm import tqdm

from glbjax._backend import machine
from glbjax.engine.programs import KEPT
from glbjax.engine.schedule import Task, run_tasks
from glbjax.engine.work import Block, by_signature
from glbjax.results.store import Store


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
