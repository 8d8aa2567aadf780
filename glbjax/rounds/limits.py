"""The longest runs that are accepted."""

from typing import Any

from glbjax import validation
from glbjax.errors import InputError

HORIZON = 10**12
STEPS = 10**8
"""Rounds, or decisions where they are jumped."""
ROWS = 10**6
"""Rounds of a policy that may read its whole row buffer in each."""
SUMMARISED_ROWS = 10**7
"""Rounds of a policy whose row buffer has a summary that spares it that. The rows still take memory."""

# Typical costs on one core, from docs/explanation/performance.md.
STEP_SECONDS = 1e-6
_ROW_SECONDS = 1e-8


def duration(seconds: float) -> str:
    """A time in the largest unit that suits it."""
    for unit, size in (("years", 31_557_600), ("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.2g} seconds" if seconds < 10 else f"{seconds:.0f} seconds"


def check_room(steps: float, advice: str) -> None:
    """Refuses a run whose rows would take too much memory."""
    if steps > SUMMARISED_ROWS:
        raise InputError(
            f"about {steps:,.0f} rounds would be played, and each seed keeps a row for every one of them. The limit is "
            f"{SUMMARISED_ROWS:,} rounds. {advice}"
        )


def check_length(steps: float, advice: str, reads_rows: bool = False) -> None:
    """Refuses a run that would not end, with an estimate."""
    limit = ROWS if reads_rows else STEPS
    if steps <= limit:
        return
    seconds = steps * STEP_SECONDS
    manner = "one by one"
    if reads_rows:
        seconds += steps**2 / 2 * _ROW_SECONDS
        manner += ", each reading all the earlier ones"
    raise InputError(
        f"about {steps:,.0f} rounds would be played {manner}. That takes roughly {duration(1000 * seconds)} of one "
        f"core for every 1,000 seeds, and the limit is {limit:,} rounds. {advice}"
    )


def checked_tolerance(tolerance: Any) -> float:
    """A finer one is lost in float64's rounding. With a coarser one, a Newton step need not be the last."""
    if validation.is_traced(tolerance):
        raise InputError("tolerance cannot be traced, since the code depends on it")
    return validation.real("tolerance", tolerance, minimum=1e-7, maximum=0.1)
