"""What the pairings of one simulation share."""

from typing import Any, NamedTuple

from glbjax import validation
from glbjax._backend.machine import Hardware
from glbjax.rounds import limits


class Settings(NamedTuple):
    """The keywords of `gb.simulate` that have these names, and two more."""

    horizon: int
    seed: int
    precision: str
    block_size: int | None
    coverage: bool = False
    jump: bool = True
    record_refits: bool = False
    share_batch: bool = False
    first_seed: int = 0
    """The number of the first run."""
    hardware: Hardware | None = None
    """Where the blocks run, which sets their size; by default here."""

    @staticmethod
    def checked(
        horizon: Any,
        seed: Any = 0,
        precision: Any = "float32",
        block_size: Any = None,
        first_seed: int = 0,
        **flags: Any,
    ) -> "Settings":
        checked: dict[str, Any] = {name: validation.flag(name, value) for name, value in flags.items()}
        return Settings(
            validation.integer("horizon", horizon, minimum=1, maximum=limits.HORIZON),
            validation.integer("seed", seed, minimum=0, maximum=2**32 - 1),
            validation.choice("precision", precision, ("float32", "float64")),
            None if block_size is None else validation.integer("block_size", block_size, minimum=1),
            first_seed=first_seed,
            **checked,
        )
