"""The settings of a simulation, each of which is checked here, and nowhere else."""

import dataclasses
import functools
import os
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from glbjax import validation
from glbjax._backend import machine
from glbjax._backend.tracing import PRECISIONS, TOLERANCE
from glbjax.errors import InputError

LONGEST_HORIZON = 10**12
TUNING_SEEDS = 256
MANY_SEEDS = 2**20
"""A run with this many has the widest block that its problem gets."""
BlockSize = int | Mapping[str, int] | None
"""One size, or a size for each platform that is named. None leaves it to the hardware."""
Folder = str | os.PathLike[str]


def checked_tolerance(name: str, tolerance: Any) -> float:
    """A finer one is lost in float64's rounding. With a coarser one, a Newton step need not be the last."""
    if validation.is_traced(tolerance):
        raise InputError(f"{name} cannot be traced, since the code depends on it")
    return validation.real(name, tolerance, minimum=1e-7, maximum=0.1)


def _checked_precision(name: str, precision: Any) -> str:
    return "float64" if precision is None else validation.choice(name, precision, PRECISIONS)


def _checked_block_size(name: str, given: Any) -> BlockSize:
    if not isinstance(given, Mapping):
        return validation.integer(name, given, minimum=1)
    for platform in given:
        validation.choice(f"platform in {name}", platform, (machine.CPU, machine.GPU))
    return {platform: validation.integer(name, size, minimum=1) for platform, size in given.items()}


def _checked(default: Any, check: Callable[..., Any], **limits: Any) -> Any:
    """A field that is checked, unless it is None and so is its default."""
    return dataclasses.field(default=default, metadata={"check": functools.partial(check, **limits)})


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class StudySettings:
    """Those that a study file may hold. `gb.simulate` documents most of them."""

    horizon: int = _checked(dataclasses.MISSING, validation.integer, minimum=1, maximum=LONGEST_HORIZON)
    seeds: int = _checked(1, validation.integer, minimum=1)
    seed: int = _checked(0, validation.seed)
    precision: str = _checked("float64", _checked_precision)
    tolerance: float = _checked(TOLERANCE, checked_tolerance)
    engine: str | None = _checked(None, validation.choice, options=machine.ENGINES)
    block_size: BlockSize = _checked(None, _checked_block_size)  # noqa: RUF009
    record: Any = None
    record_refits: bool = _checked(False, validation.flag)
    coverage: bool = _checked(False, validation.flag)
    jump: bool = _checked(True, validation.flag)
    share_batch: bool = _checked(False, validation.flag)
    skip_refused: bool = _checked(False, validation.flag)
    tune_seeds: int = _checked(TUNING_SEEDS, validation.integer, minimum=1)
    tune_keep_default: bool = _checked(False, validation.flag)
    tune_widen: bool = _checked(False, validation.flag)
    focus: Any = None
    """A table with the keywords of `Focus`."""
    identify: Any = None
    """A table with the keywords of `Stopping`."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if "check" in field.metadata and not (value is None and field.default is None):
                object.__setattr__(self, field.name, field.metadata["check"](field.name, value))

    def recorded_rounds(self) -> np.ndarray:
        """The rounds to keep: increasing, and ending at the horizon. By default, a linear and a logarithmic grid."""
        horizon = self.horizon
        if self.record is None:
            linear = np.linspace(0, horizon, 101)[1:]
            logarithmic = 10 ** (np.arange(np.ceil(10 * np.log10(horizon))) / 10)
            rounds = np.clip(np.concatenate([linear, logarithmic]).round(), 1, horizon)
        else:
            rounds = _checked_record(self.record, horizon)
        return np.union1d(rounds, [horizon]).astype(np.int64)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Settings(StudySettings):
    """Those of a study, and where and how this call plays it."""

    progress: bool | None = None
    out: Folder | None = None
    supersede: bool = _checked(False, validation.flag)
    scheduler: str | None = None
    workers: int | None = _checked(None, validation.integer, minimum=1, maximum=4096)
    hardware: machine.Hardware = dataclasses.field(default_factory=lambda: machine.hardware())
    """Where the blocks run, which sets their size and their code."""
    first_seed: int = 0
    """The number of the first run."""
    begun: frozenset[str] = frozenset()
    """The keys of the jobs that the folder has begun. Each keeps its block size."""
    occasion: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)
    """It stands for this call. A user's code may change between two calls, and is taken to be the same within one."""

    @property
    def shares_horizons(self) -> bool:
        """Whether empty room in a row buffer costs no time. A GPU reads it, and Python would copy it in each round."""
        return self.engine in (None, machine.XLA) and not self.hardware.is_accelerator

    @property
    def wants_kernels(self) -> bool:
        return self.engine == machine.KERNEL or (self.engine is None and self.hardware.is_nvidia)


def _checked_record(record: Any, horizon: int) -> np.ndarray:
    if isinstance(record, range):
        machine.require(64 * len(record), "the list of rounds to record")
    elif validation.is_traced(record):
        raise InputError("record shapes the result, so it cannot be traced; give a list, a range or a NumPy array")
    return validation.rounds("record", record, horizon)
