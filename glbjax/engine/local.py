"""Plays batches in this process, on all of its cores or GPUs."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from glbjax._backend import machine
from glbjax.engine.programs import KEPT
from glbjax.engine.schedule import Task, run_tasks
from glbjax.engine.work import Batch
from glbjax.results.store import Store


class Local:
    def __init__(self) -> None:
        self.hardware = machine.hardware()

    def require(self, block_bytes: int, result_bytes: int, subject: str) -> None:
        """Refuses a block that does not fit, and uses as many workers as do."""
        self.devices = machine.workers(block_bytes, result_bytes, subject)

    def run(self, batches: list[Batch], store: Store, bar: tqdm) -> None:
        """Stores each block as soon as it ends."""
        compiled: dict[str, float] = {}

        def compile_for(batch: Batch, device: Any) -> Iterator[int]:
            key = batch.units[0].series.key
            if seconds := batch.job().compile(device):
                compiled[key] = max(seconds, compiled.get(key, 0))
            yield 0

        def play(batch: Batch, device: Any) -> Iterator[int]:
            yield from compile_for(batch, device)
            for (series, number), block in zip(batch.units, (yield from batch.play(device)), strict=True):
                block["compile_seconds"] += compiled.get(series.key, 0)
                store.write(series.key, number, block)

        alike: dict[Any, list[Batch]] = {}
        for batch in batches:
            alike.setdefault((batch.units[0].series.job.signature, batch.varying), []).append(batch)

        def tasks(groups: list[list[Batch]]) -> Iterator[Task]:
            """Compiling comes first, so that the workers compile different jobs instead of waiting for one."""
            for first in range(0, len(groups), KEPT // 2):
                some = groups[first : first + KEPT // 2]
                yield from (functools.partial(compile_for, group[0]) for group in some)
                yield from (functools.partial(play, batch) for batch in itertools.chain(*some))

        run_tasks(tasks(list(alike.values())), self.devices, bar)

    def close(self) -> None:
        pass
