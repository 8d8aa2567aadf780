"""Jobs: what is to be played, by which engine, in blocks of what size, and under which key it is stored."""

import dataclasses
import math
import uuid
from typing import Any, NamedTuple

import jax
import numpy as np

from glbjax._backend import machine
from glbjax._backend.digests import digest, value_sizes
from glbjax.engine.program import Outline, outline_of
from glbjax.errors import InputError
from glbjax.metrics import standard
from glbjax.protocol import History
from glbjax.results.layout import version
from glbjax.results.store import Store
from glbjax.rounds.loop import STOPS
from glbjax.rounds.spec import RunSpec
from glbjax.settings import Settings

LARGEST_THREAD = 32_000
"""By default, a job whose thread would need more bytes than this runs on XLA, which spreads a seed over threads."""
_HOST_KERNEL_BLOCK = 8
"""On a CPU a kernel plays one seed after another, so a wide block would gain nothing."""
_DRAFT_BLOCK = 16
_FEW_SEEDS = (16, 64)
"""On a CPU, a run with no more seeds than one of these has no wider block. More sizes would mean more compiling."""


class Job(NamedTuple):
    """A run, to be played for its first `seeds` seeds, recorded at `rounds` and stored under `key`.

    Attributes:
        engine: One of `machine.ENGINES`. `why_no_kernel` says why a default is not the kernel.
        block_size: The seeds that are computed together.
        inputs: If it is stored in a folder, the digests that its key is made of.
    """

    spec: RunSpec
    settings: Settings
    outline: Outline
    engine: str
    why_no_kernel: str | None
    block_size: int
    rounds: np.ndarray
    seeds: int
    key: str
    inputs: dict[str, str]

    @property
    def signature(self) -> Any:
        """Jobs with equal signatures share their compiled code."""
        return self.outline.identity, self.engine, self.block_size

    @property
    def portion_size(self) -> int:
        """The seeds that are stored together. They are fewer than a block's only where a sweep's points share one."""
        if self.settings.share_batch:
            return math.gcd(self.block_size, self.settings.hardware.portion_size)
        return self.block_size

    @property
    def metrics(self) -> dict[str, Any]:
        """Those that it records beside the standard ones."""
        return {name: metric for name, metric in self.spec.metrics.items() if name not in standard.NAMES}

    def filled(self, seeds: int, most: int) -> "Job":
        """The job for that many seeds, and for as many more, up to `most`, as fill its last portion at no cost."""
        return self._replace(seeds=min(math.ceil(seeds / self.portion_size) * self.portion_size, most))

    def stored(self, store: Store, name: str, seeds: int) -> np.ndarray:
        """A variable for the first seeds, which must have been played."""
        parts = []
        for number in range(math.ceil(seeds / self.portion_size)):
            arrays = store.get((self.key, number))
            if arrays is None:
                raise OSError("a block was damaged as it was written; run the study again")
            parts.append(arrays[name])
        return np.concatenate(parts)[:seeds]

    def block_bytes(self) -> int:
        """A generous estimate of a block's memory."""
        outline = self.outline
        problem = outline.survey.problem
        n_arms = outline.survey.n_arms
        # Beside two copies of what is carried, XLA holds a few of the solver's operands.
        carried = 2 * machine.bytes_of(outline.carry) + 2 * STOPS * machine.bytes_of(outline.record)
        copies = 16 if self.spec.policy.uneven_work else 6
        operands = copies * n_arms * (problem.dim + 2) + 8 * problem.dim**2 + problem.action.working_room(n_arms)
        total = self.block_size * (carried + operands * np.dtype(self.spec.precision).itemsize)
        if self.settings.hardware.is_accelerator and self.engine != machine.PYTHON:
            # So does the largest array that a block computes and does not carry, as in a design or a long chunk.
            code = outline.block_code(self.block_size)
            of_carry = {self.block_size * machine.bytes_of(leaf) for leaf in jax.tree.leaves(outline.carry)}
            total += 3 * max(set().union(*map(value_sizes, code)) - of_carry)
        if self.engine == machine.KERNEL:
            from glbjax.engine import kernels

            # Its arenas hold the workspace too. They are filled from the arrays that are counted above.
            total += kernels.arenas_of(outline, outline.varying(), self.block_size).bytes
        return total

    def fingerprint(self) -> dict[str, str]:
        """A digest of each kind of input that its results depend on, so that changed input never reuses old results."""
        spec, settings = self.spec, self.settings
        chosen = [spec.horizon, spec.precision, spec.tolerance, spec.jumps, self.engine, self.rounds]
        given = [settings.seed, settings.first_seed, settings.coverage, settings.record_refits, settings.share_batch]
        metrics = [(name, _of_values(one), one.final_only, one.within_jump) for name, one in self.metrics.items()]
        return {
            "settings": digest(chosen + given),
            "environment": _of_values(spec.env),
            "policy": _of_values(spec.policy),
            "metrics": digest(sorted(metrics)),
            "libraries": digest([settings.hardware.name, *map(version, ("glbjax", "jax", "jaxlib"))]),
            "code": digest([self.outline.digest, self.block_size]),
            "callback": str(self.outline.identity[1]) if self.outline.reads_from_python else "",
        }


def _of_values(tree: Any) -> str:
    return digest([type(tree).__qualname__, *jax.tree.leaves(tree)])


def job_of(spec: RunSpec, settings: Settings, rounds: np.ndarray) -> Job:
    """Traces a run, and chooses its engine and its block size. Nothing is compiled."""
    outline: Outline
    if settings.engine == machine.PYTHON or not spec.policy.traceable:
        from glbjax.engine.python import PythonOutline

        spec = dataclasses.replace(spec, least_room=0)
        outline = PythonOutline(spec, settings)
        engine, why_no_kernel = machine.PYTHON, None
    else:
        outline = outline_of(spec, settings)
        engine, why_no_kernel = _choose_engine(spec, settings, outline)
    sizes = _block_sizes(spec, settings, outline, engine)
    job = Job(spec, settings, outline, engine, why_no_kernel, sizes[0], rounds, settings.seeds, uuid.uuid4().hex, {})
    if settings.out is None:
        return job
    job = _keyed(job)
    if not settings.begun or job.key in settings.begun:
        return job
    others = (_keyed(job._replace(block_size=size)) for size in sizes if size != job.block_size)
    return next((other for other in others if other.key in settings.begun), job)


def _keyed(job: Job) -> Job:
    """The job, under the key that a folder stores it by."""
    inputs = job.fingerprint()
    return job._replace(key=digest(inputs.items()), inputs=inputs)


def _choose_engine(spec: RunSpec, settings: Settings, outline: Outline) -> tuple[str, str | None]:
    """The engine, and why that is XLA where the default would be a kernel."""
    if not settings.wants_kernels:
        return settings.engine or machine.XLA, None
    from glbjax.engine import kernels

    translation = kernels.translation_of(outline)
    if isinstance(translation, str):
        if settings.engine is None:
            return machine.XLA, f"a kernel cannot run {translation}"
        raise InputError(f'engine="kernel" cannot run {translation}; use engine="xla"')
    of_thread = kernels.state_bytes(outline, spec) + translation.workspace_bytes + machine.bytes_of(outline.survey.arms)
    if settings.engine is None and of_thread > LARGEST_THREAD:
        return machine.XLA, f"a kernel's thread would need {of_thread / 1000:,.0f} kB"
    return machine.KERNEL, None


def _working_bytes(outline: Outline) -> int:
    """Those of one seed's state that a round may touch all of, which is all but its histories."""
    nodes = jax.tree.leaves(outline.carry.state, is_leaf=lambda node: isinstance(node, History))
    return machine.bytes_of([node for node in nodes if not isinstance(node, History)])


def _block_sizes(spec: RunSpec, settings: Settings, outline: Outline, engine: str) -> list[int]:
    """The one to take, and then those that a folder may have begun with for another number of seeds."""
    hardware = settings.hardware
    given = settings.block_size
    if isinstance(given, dict):
        given = given.get(hardware.platform)
    if engine == machine.PYTHON:
        return [1]
    if isinstance(given, int):
        return [given]
    if engine == machine.DRAFT:
        return [_DRAFT_BLOCK]
    if engine == machine.KERNEL and not hardware.is_accelerator:
        return [_HOST_KERNEL_BLOCK]
    problem = outline.survey.problem
    usual = hardware.block_size(
        outline.survey.n_arms,
        problem.dim,
        keeps_rows=outline.keeps_rows,
        uneven_work=spec.policy.uneven_work,
        arms_change=problem.arms is None,
        shared=settings.share_batch,
        precision=spec.precision,
    )
    usual = min(usual, hardware.widest_block(_working_bytes(outline), machine.bytes_of(outline.carry.ring)))
    if hardware.is_accelerator or settings.share_batch:
        return [usual]
    sizes = [*(size for size in _FEW_SEEDS if size < usual), usual]
    return [next((size for size in sizes if size >= settings.seeds), usual), *sizes]
