"""The rounds at which a run is recorded."""

from typing import Any

import numpy as np

from glbjax import validation
from glbjax._backend import machine
from glbjax.errors import InputError


def recorded_rounds(record: Any, horizon: int) -> np.ndarray:
    """The rounds to keep: increasing, and ending at the horizon. By default, a linear and a logarithmic grid."""
    if record is None:
        linear = np.linspace(0, horizon, 101)[1:]
        logarithmic = 10 ** (np.arange(np.ceil(10 * np.log10(horizon))) / 10)
        rounds = np.clip(np.concatenate([linear, logarithmic]).round(), 1, horizon)
    else:
        rounds = _checked(record, horizon)
    return np.union1d(rounds, [horizon]).astype(np.int64)


def _checked(record: Any, horizon: int) -> np.ndarray:
    if isinstance(record, range):
        machine.require(64 * len(record), "the list of rounds to record")
    elif validation.is_traced(record):
        raise InputError("record shapes the result, so it cannot be traced; give a list, a range or a NumPy array")
    rounds = validation.array("record", record, ("entry",))
    bad = (rounds < 1) | (rounds > horizon) | (rounds != rounds.round())
    if bad.any():
        raise InputError(f"record must hold whole rounds from 1 to {horizon:,}, got {rounds[bad.argmax()]:g}")
    return rounds
