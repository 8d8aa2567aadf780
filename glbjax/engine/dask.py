"""Plays blocks on the workers of a dask.distributed cluster. Their results come back, so no folder has to be shared."""

import collections
import contextlib
import functools
import pickle
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any

from tqdm import tqdm

from glbjax._backend import machine
from glbjax.engine.block import Block, Portion
from glbjax.engine.job import Job, job_of
from glbjax.errors import InputError
from glbjax.results.layout import version
from glbjax.results.store import Arrays, Store

CONNECT_SECONDS = 10.0
WORKER_SECONDS = 120.0
"""How long a run waits while the cluster has no worker."""

_KEPT = "What was finished is kept if the run has a results folder; run it again to go on"


def _introduce() -> tuple[machine.Hardware, list[str]]:
    return machine.hardware(), [version(name) for name in ("glbjax", "jax", "jaxlib")]


def _recipe(job: Job) -> bytes:
    """What a worker needs to make the job again, and to check that it is the same there."""
    import cloudpickle  # it comes with Dask

    return cloudpickle.dumps((job.spec, job.settings, job.rounds, job.seeds, job.fingerprint()))


@functools.lru_cache(maxsize=64)
def _rebuilt(recipe: bytes) -> Job:
    try:
        spec, settings, rounds, seeds, expected = pickle.loads(recipe)
    except ImportError as error:
        raise InputError(f"a worker cannot import your code ({error}); put its folder on their PYTHONPATH") from None
    job = job_of(spec, settings, rounds)._replace(seeds=seeds)
    is_same = job.fingerprint() | {"callback": ""} == expected | {"callback": ""}  # that entry is never the same
    if not is_same or settings.hardware != machine.hardware():
        raise InputError("a worker has other code, other library versions or another kind of device than this run")
    return job


def _play(portions: list[tuple[bytes, int]], varying: tuple[bool, ...]) -> list[Arrays]:
    """Runs on a worker."""
    block = Block([Portion(_rebuilt(recipe), number) for recipe, number in portions], varying)
    machine.workers(block.job.block_bytes(), 0, "a block on a worker")
    steps = block.play(machine.devices()[0])
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return list(end.value)


class Cluster:
    """A connection to a scheduler. It has the methods of `Threads`."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError('a scheduler needs dask.distributed: pip install ".[cluster]" in the clone') from None
        if not isinstance(address, str) or not address.strip():
            raise InputError(f"scheduler must be an address such as tcp://HOST:8786, got {address!r}")
        self._distributed = distributed
        self._address = address
        try:
            self._client = distributed.Client(address.strip(), timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ConnectionError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        try:
            self.hardware = self._common_hardware()
        except BaseException:
            self.close()
            raise

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._distributed.KilledWorker:
            raise ConnectionError(f"several workers died on one block, perhaps for lack of memory. {_KEPT}") from None
        except (OSError, CancelledError, self._distributed.client.ClosedClientError) as error:
            raise ConnectionError(f"lost the Dask scheduler at {self._address} ({error}). {_KEPT}") from None

    def _threads(self) -> int:
        """How many tasks the cluster can run at once, as soon as it can run any."""
        deadline = time.monotonic() + WORKER_SECONDS
        while True:
            with self._explained():
                if self._client.status != "running":
                    raise OSError("the connection closed")
                threads = sum(self._client.nthreads().values())
                if threads > 0:
                    return int(threads)
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"the scheduler at {self._address} has had no worker for {WORKER_SECONDS:g} seconds. {_KEPT}"
                )
            time.sleep(0.2)

    def _common_hardware(self) -> machine.Hardware:
        self._threads()
        with self._explained():
            answers = list(self._client.run(_introduce, on_error="return").values())
        if not answers or any(isinstance(answer, BaseException) for answer in answers):
            raise InputError(f"every worker needs glbjax installed, but they answered {answers}")
        hardware, _ = answers[0]
        _, ours = _introduce()
        for answer in answers:
            if answer != (hardware, ours):
                raise InputError(
                    f"the workers must have one kind of device, and glbjax, jax and jaxlib {ours} as here; "
                    f"one has {hardware.name}, and one has {answer[0].name} with {answer[1]}"
                )
        return hardware

    def require(self, block_bytes: int, result_bytes: int, subject: str, has_kernels: bool) -> None:
        """Each worker checks its own memory."""

    def call(self, fn: Callable[[], Any]) -> list[Any]:
        """It runs as a task, since a worker that is kept from its own loop for long is taken for dead."""
        with self._explained():
            workers = list(self._client.nthreads())
            return self._client.gather([self._client.submit(fn, workers=[one], pure=False) for one in workers])

    def _submit(self, block: Block, recipes: dict[str, bytes]) -> Any:
        for job, _ in block.portions:
            if job.key not in recipes:
                recipes[job.key] = _recipe(job)
        portions = [(recipes[job.key], number) for job, number in block.portions]
        with self._explained():
            return self._client.submit(_play, portions, block.varying, pure=False)

    def run(self, blocks: list[Block], store: Store, bar: tqdm) -> None:
        """Only a few blocks are out at a time, which keeps the memory flat. Dask reruns those of a lost worker."""
        recipes: dict[str, bytes] = {}
        waiting = collections.deque(blocks)
        out: dict[Any, Block] = {}
        bar.set_description_str("simulating ")
        while waiting or out:
            for _ in range(min(len(waiting), 3 * self._threads() - len(out))):
                block = waiting.popleft()
                out[self._submit(block, recipes)] = block
            with self._explained(), self._client.as_current(), contextlib.suppress(TimeoutError):
                self._distributed.wait(list(out), timeout=1, return_when="FIRST_COMPLETED")
            for future in [future for future in out if future.done()]:
                try:
                    with self._explained():
                        results = future.result(timeout=CONNECT_SECONDS)
                except ConnectionError:
                    if future.status in ("lost", "pending"):
                        continue  # its worker died before handing it over
                    raise
                for (job, number), arrays in zip(out.pop(future).portions, results, strict=True):
                    store[job.key, number] = arrays
                    bar.update(job.spec.horizon)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._client.close(timeout=2)
