"""The state of a long block, which is saved now and then, so that a killed run goes on from there to the same bits."""

import time
from typing import Any, NamedTuple

import numpy as np

from glbjax._backend import keys
from glbjax.results.store import Arrays, DiskStore

SECONDS = 120.0
"""The least time between two saves."""
_PLAY_FOR_A_SAVE = 20
"""A block plays for at least this many times as long as its last save took."""


class Position(NamedTuple):
    """How far a block has come. The steps and the rounds differ only in a run that jumps."""

    steps: int
    rounds: int
    """Those of the slowest seed."""
    carry: list[Any]


class Saved(NamedTuple):
    position: Position
    curves: Arrays
    """What has been recorded of each metric."""
    seconds: float
    """The time that the block has been played for."""


class Checkpoint:
    """That of one block. `identity` is a digest of all that the block's state depends on."""

    def __init__(self, store: DiskStore, identity: str) -> None:
        self._store = store
        self._identity = identity
        self._due = time.monotonic() + SECONDS

    def read(self) -> Saved | None:
        """None if there is none, or if it is damaged."""
        arrays = self._store.read_checkpoint(self._identity)
        if arrays is None:
            return None
        count = sum(name.startswith("carry.") for name in arrays)
        leaves = [arrays[f"carry.{number}"] for number in range(count)]
        curves = {name.removeprefix("curve."): values for name, values in arrays.items() if name.startswith("curve.")}
        steps, rounds = arrays["position"].tolist()
        return Saved(Position(steps, rounds, leaves), curves, float(arrays["seconds"]))

    def write_if_due(self, position: Position, curves: Arrays, seconds: float) -> None:
        began = time.monotonic()
        if began < self._due:
            return
        arrays = {"position": np.array([position.steps, position.rounds]), "seconds": np.array(seconds)}
        arrays |= {f"carry.{number}": keys.to_numpy(leaf) for number, leaf in enumerate(position.carry)}
        arrays |= {f"curve.{name}": values for name, values in curves.items()}
        self._store.write_checkpoint(self._identity, arrays)
        ended = time.monotonic()
        self._due = ended + max(SECONDS, _PLAY_FOR_A_SAVE * (ended - began))

    def remove(self) -> None:
        self._store.remove_checkpoints(self._identity)
