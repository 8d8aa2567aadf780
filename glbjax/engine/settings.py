"""What the pairings of one simulation share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from glbjax import validation
from glbjax._backend.machine import CPU, GPU, KERNEL, XLA, Hardware
from glbjax._backend.precision import PRECISIONS, TOLERANCE
from glbjax.rounds import limits

BlockSize = int | Mapping[str, int] | None
"""One size, or a size for each platform that is named. None leaves it to the hardware."""


class Settings(NamedTuple):
    """The keywords of `gb.simulate` that have these names, and two more."""

    horizon: int
    seed: int
    precision: str
    block_size: BlockSize
    coverage: bool = False
    jump: bool = True
    record_refits: bool = False
    share_batch: bool = False
    tolerance: float = TOLERANCE
    engine: str | None = XLA
    """None leaves it to the hardware and the pairing."""
    first_seed: int = 0
    """The number of the first run."""
    hardware: Hardware | None = None
    """Where the blocks run, which sets their size and their code; by default here."""

    @staticmethod
    def checked(
        horizon: Any,
        seed: Any = 0,
        precision: Any = None,
        block_size: Any = None,
        first_seed: int = 0,
        engine: Any = None,
        tolerance: Any = TOLERANCE,
        **flags: Any,
    ) -> "Settings":
        checked: dict[str, Any] = {name: validation.flag(name, value) for name, value in flags.items()}
        return Settings(
            validation.integer("horizon", horizon, minimum=1, maximum=limits.HORIZON),
            validation.integer("seed", seed, minimum=0, maximum=2**32 - 1),
            "float64" if precision is None else validation.choice("precision", precision, PRECISIONS),
            _checked_block_size(block_size),
            engine=None if engine is None else validation.choice("engine", engine, (XLA, KERNEL)),
            first_seed=first_seed,
            tolerance=limits.checked_tolerance(tolerance),
            **checked,
        )

    def block_size_on(self, hardware: Hardware) -> int | None:
        if isinstance(self.block_size, Mapping):
            return self.block_size.get(hardware.platform)
        return self.block_size


def _checked_block_size(given: Any) -> BlockSize:
    if given is None:
        return None
    if not isinstance(given, Mapping):
        return validation.integer("block_size", given, minimum=1)
    sizes = {}
    for platform, size in given.items():
        validation.choice("platform in block_size", platform, (CPU, GPU))
        sizes[platform] = validation.integer("block_size", size, minimum=1)
    return sizes
