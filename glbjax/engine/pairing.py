"""One policy in one environment: checked, sized, and played a block of seeds at a time."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from glbjax._backend import machine
from glbjax._backend.compiling import without_disk_cache
from glbjax._backend.digests import of_program
from glbjax._backend.jaxprs import calls_python, reads_from_python, value_sizes
from glbjax._backend.precision import numerics
from glbjax.engine import segments
from glbjax.engine.programs import Built, Programs, shared_programs
from glbjax.engine.segments import Position, Resumed, Segment
from glbjax.engine.settings import Settings
from glbjax.errors import InputError, Refusal
from glbjax.metrics import standard
from glbjax.protocol import Environment, Metric, Policy
from glbjax.rounds import limits
from glbjax.rounds.planning import Prepared, check_rows, row_buffers

LARGEST_THREAD = 32_000
"""By default, a pairing whose thread would need more bytes than this runs on XLA, which spreads a seed over threads."""
_HOST_KERNEL_BLOCK = 8
"""On a CPU a kernel plays one seed after another, so a wide block would gain nothing."""


def _bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


class Pairing:
    """Building one refuses what cannot run, before the simulation compiles.

    Attributes:
        env: The environment, as it was given. So are `policy` and the user's `metrics`.
        prepared: The outcome of the checks, from which `setup`, `plan` and `precision` come.
        shapes: For each metric that the policy can give, the shape of one value. `dtypes` has its type.
        carry: The shapes of what one seed carries from step to step.
        keeps_rows: Whether the policy keeps a row for every step.
        engine: What plays its rounds: "xla" or "kernel". `why_no_kernel` says why a default is not the kernel.
        reads_from_python: Whether its results depend on a callback, which no digest can see into.
        block_size: The seeds that are computed together.
        portion_size: The seeds that are stored together. It is less only where the points of a sweep share a block.
        block_bytes: A generous estimate of a block's memory.
        signature: Pairings with equal signatures share their compiled code.
    """

    def __init__(
        self,
        env: Environment,
        policy: Policy,
        settings: Settings,
        metrics: dict[str, Metric] | None = None,
        programs: Programs | None = None,
    ) -> None:
        self.env = env
        self.policy = policy
        self.metrics = metrics or {}
        self.settings = settings
        self.hardware = settings.hardware or machine.hardware()
        self.programs = programs or shared_programs(self.hardware)

        self.prepared = Prepared(
            env,
            policy,
            self.metrics | standard.COVERAGE if settings.coverage else self.metrics,
            horizon=settings.horizon,
            precision=settings.precision,
            tolerance=settings.tolerance,
            seed=settings.seed,
            no_jumps=None if settings.jump else "jump is False",
        )
        self.survey = self.prepared.survey
        self.setup = self.prepared.setup
        self.plan = self.prepared.plan
        self.precision = self.prepared.precision
        if settings.coverage and not self.survey.has_true_theta:
            raise Refusal("coverage tests whether the sets hold theta*, and this environment has no true theta")
        machine.require(4 * _bytes(self.survey.arms), "one seed's arms")

        with self.programs.tracing(self.precision):
            outline = self.programs.outline.trace(self.setup, self.plan)
        self.carry, records = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), outline.out_info)
        self.shapes = {name: values.shape[1:] for name, values in records.readings.items()}
        self.dtypes = {name: values.dtype for name, values in records.readings.items()}
        check_rows(self.carry.state, policy, self.plan, self.prepared.steps, lambda: outline.jaxpr)
        self.keeps_rows = bool(row_buffers(self.carry.state, self.plan))
        self._code = self._code_signature(outline.jaxpr)
        self.reads_from_python = reads_from_python(outline.jaxpr)
        self.engine, self.why_no_kernel = self._choose_engine()
        self._choose_sizes(2 * _bytes(self.carry) + 2 * _bytes(records))

        self.signature: Any = (self._code, self.engine, self.block_size)

    @property
    def n_arms(self) -> int:
        """The number of arms, or of a duel's items; 1 if they cannot be listed."""
        items = self.survey.arms.items
        return 1 if items is None else items.rows.shape[0]

    @property
    def caveat(self) -> str | None:
        """What the policy's paper assumes and this problem lacks."""
        scope = self.policy.paper_scope
        return None if scope is None else scope.caveat(self.survey.problem)

    def _code_signature(self, jaxpr: Any) -> Any:
        """It holds the traced code and not the horizon, so horizons share their programs if nothing reads them."""
        leaves, structure = jax.tree.flatten(self.setup)
        types = tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)
        horizon = self.plan.horizon if calls_python(jaxpr) else None
        return structure, types, of_program(jaxpr), horizon, self.precision

    def translation(self) -> Any:
        """What `Programs.translation` gives for it."""
        return self.programs.translation(self._code, self.precision, self.prepared.setup, self.prepared.plan)

    def _choose_engine(self) -> tuple[str, str | None]:
        """The engine, and why that is XLA where the default would be a kernel."""
        asked = self.settings.engine
        if asked == machine.XLA or (asked is None and not self.hardware.is_nvidia):
            return machine.XLA, None
        translation = self.translation()
        if isinstance(translation, str):
            if asked is None:
                return machine.XLA, f"a kernel cannot run {translation}"
            raise InputError(f'engine="kernel" cannot run {translation}; use engine="xla"')
        if asked is None and self.thread_bytes() > LARGEST_THREAD:
            return machine.XLA, f"a kernel's thread would need {self.thread_bytes() / 1000:,.0f} kB"
        return machine.KERNEL, None

    def thread_bytes(self) -> int:
        """What one thread of its kernel works on: its state apart from row buffers, its workspace and the arms."""
        from glbjax.engine import kernels

        translation = self.translation()
        return kernels.state_bytes(translation, self.plan) + translation.workspace_bytes + _bytes(self.survey.arms)

    def _choose_sizes(self, carried_bytes: int) -> None:
        dim = self.survey.problem.dim
        arms_change = self.survey.problem.arms is None
        usual = self.hardware.block_size(
            self.n_arms,
            dim,
            self.keeps_rows,
            self.policy.uneven_work,
            arms_change,
            self.settings.share_batch,
            self.precision,
        )
        if self.engine == machine.KERNEL and not self.hardware.is_accelerator:
            usual = _HOST_KERNEL_BLOCK
        self.block_size = self.settings.block_size_on(self.hardware) or usual
        self.portion_size = self.block_size
        if self.settings.share_batch:
            self.portion_size = math.gcd(self.block_size, self.hardware.portion_size)
        # Beside two copies of what is carried, XLA holds a few of the solver's operands.
        copies = 16 if self.policy.uneven_work else 6
        operands = copies * self.n_arms * (dim + 2) + 8 * dim**2
        if self.survey.problem.dueling:
            operands += 4 * self.n_arms**2
        self.block_bytes = self.block_size * (carried_bytes + operands * np.dtype(self.precision).itemsize)
        if self.hardware.is_accelerator:
            self.block_bytes += 3 * self._largest_intermediate()
        if self.engine == machine.KERNEL:
            from glbjax.engine import kernels

            # Its arenas hold the workspace too. They are filled from the arrays that are counted above.
            self.block_bytes += kernels.program(self.translation(), self.setup, self.plan, self.block_size).bytes

    def _largest_intermediate(self) -> int:
        """The bytes of the largest array that a block computes and does not carry, as in a design or a long chunk."""
        with self.programs.tracing(self.precision):
            traced = self.programs.block_outline.trace(self.setup, self.plan, self.block_size)
        carried = {self.block_size * _bytes(leaf) for leaf in jax.tree.leaves(self.carry)}
        return max(value_sizes(traced.jaxpr) - carried)

    def indices(self, portion: int) -> np.ndarray:
        """The seeds of a portion. The last one runs past the seeds that are wanted, so that all have one size."""
        first = self.settings.first_seed + portion * self.portion_size
        return np.arange(first, first + self.portion_size).astype(np.uint32)

    def _arguments(self, indices: np.ndarray, device: Any) -> tuple[Any, ...]:
        with numerics(self.precision):
            return jax.device_put((self.setup, np.uint32(self.settings.seed), indices), device)

    def _built(self, device: Any) -> tuple[Built, float]:
        def build() -> Built:
            arguments = self._arguments(np.zeros(self.block_size, np.uint32), device)
            if self.engine == machine.XLA:
                return self.programs.build(self.precision, self.plan, arguments, self.carry, device)
            from glbjax.engine import kernels

            translation = self.translation()
            with self.programs.tracing(self.precision):
                return Built(*kernels.build(translation, self.precision, self.plan, arguments, device))

        return self.programs.get((self.signature, device), build)

    def compile(self, device: Any) -> float:
        """Compiles for a device, and returns the seconds; 0 if that was done before."""
        _, seconds = self._built(device)
        return seconds

    def reserved_bytes(self, device: Any) -> int:
        """The device's memory that its compiled code takes beside the blocks: a kernel's local memory."""
        built, _ = self._built(device)
        return built.advance.reserved_bytes

    def compile_afresh(self, device: Any) -> float:
        """Compiles for a device with no help from any cache, and returns the seconds."""
        self.programs.drop((self.signature, device))
        with without_disk_cache():
            return self.compile(device)

    def carry_layout(self, device: Any) -> str:
        """Two processes whose layouts agree hold a block's carry in the same arrays."""
        built, _ = self._built(device)
        return built.advance.layout

    def segments(
        self,
        indices: np.ndarray,
        stops: np.ndarray,
        device: Any,
        span_by_span: bool = False,
        resumed: Resumed | None = None,
    ) -> Iterator[Segment]:
        """Plays a block to the horizon. It records the rounds `stops`, or every decision if it jumps.

        With `span_by_span`, each call plays from one stop to the next, so that all the spans bear the same overhead.
        """
        built, _ = self._built(device)
        arguments = self._arguments(indices, device)
        carry, _ = built.start(*arguments)
        position = Position(0, 0)
        if resumed is not None:
            position = resumed.position
            with numerics(self.precision):
                carry = resumed.in_place_of(carry, device)
        advance = functools.partial(built.advance, *arguments)
        if self.plan.decisions is not None:
            most = self.plan.decisions if self.keeps_rows else limits.STEPS
            return segments.by_jumps(advance, carry, position, self.plan.horizon, most, type(self.policy).__name__)
        if span_by_span:
            return segments.by_spans(advance, carry, stops)
        return segments.by_rounds(advance, carry, position.steps, stops)
