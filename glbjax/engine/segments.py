"""Plays a block in calls that are short enough for a progress bar and for Ctrl-C.

Where the calls end depends on the clock, but the results do not: every call runs the same program.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from glbjax._backend import keys
from glbjax.errors import InputError
from glbjax.rounds.loop import STOPS, Carry, Record

_SEGMENT_SECONDS = 0.25

Advance = Callable[[Carry, np.ndarray], tuple[tuple[Carry, Record], float]]
"""`Run.advance` for a block, compiled. It also gives the seconds that it took."""


class Position(NamedTuple):
    """How far a block has come. The two differ only in a run that jumps."""

    steps: int
    rounds: int
    """Those of the slowest seed."""


class Resumed(NamedTuple):
    """A block that an earlier run has played up to `position`, with the leaves of its carry there."""

    position: Position
    leaves: list[np.ndarray]

    def in_place_of(self, first: Carry, device: Any) -> Carry:
        """The carry, in the form of the block's first one. A kernel's later carries end with copies, which it lacks."""
        likes, structure = jax.tree.flatten(first)
        leaves = [keys.from_numpy(leaf, like) for leaf, like in zip(self.leaves, likes, strict=False)]
        # The next call uses the carry up, so it must not share the memory of NumPy's arrays.
        return jax.tree.unflatten(structure, [jax.device_put(leaf, device).copy() for leaf in leaves])


class Segment(NamedTuple):
    """One call's worth of a block."""

    rounds: int
    """How far it took the slowest seed."""
    stops: np.ndarray
    """The steps that it recorded."""
    records: Record
    """Arrays of shape (seeds, STOPS, ...). Past the recorded steps they hold padding."""
    carry: Carry
    end: Position


def by_rounds(advance: Advance, carry: Carry, t: int, stops: np.ndarray) -> Iterator[Segment]:
    """Plays on from round t, up to the last of `stops`, and records each of them."""
    stops = stops[stops > t]
    pace = 4
    while len(stops):
        next_stops = stops[:STOPS]
        end = min(t + pace, int(next_stops[-1]))
        recorded = next_stops[next_stops <= end]
        edges = np.full(STOPS + 1, end, np.int32)
        edges[0] = t
        edges[1 : 1 + len(recorded)] = recorded
        (carry, records), seconds = advance(carry, edges)
        yield Segment(end - t, recorded, records, carry, Position(end, end))

        affordable = (end - t) * _SEGMENT_SECONDS / max(seconds, 1e-6)
        pace = max(1, int(min(affordable, 4 * pace)))
        t = end
        stops = stops[len(recorded) :]


def by_spans(advance: Advance, carry: Carry, stops: np.ndarray) -> Iterator[Segment]:
    """Plays up to each of `stops` in one call."""
    t = 0
    for place, stop in enumerate(stops):
        edges = np.full(STOPS + 1, stop, np.int32)
        edges[0] = t
        (carry, records), _ = advance(carry, edges)
        yield Segment(int(stop - t), stops[place : place + 1], records, carry, Position(int(stop), int(stop)))
        t = stop


def by_jumps(
    advance: Advance, carry: Carry, start: Position, horizon: int, most_decisions: int, name: str
) -> Iterator[Segment]:
    """Plays until every seed has reached the horizon, and records each decision."""
    decisions, t = start
    while t < horizon:
        if decisions >= most_decisions:
            raise InputError(
                f"{name} made more than {most_decisions:,} decisions, which is all that this jumped run has room for; "
                "pass jump=False"
            )
        edges = np.arange(decisions, decisions + STOPS + 1, dtype=np.int32)
        (carry, records), _ = advance(carry, edges)
        slowest = int(np.asarray(carry.played).min())
        decisions += STOPS
        yield Segment(slowest - t, edges[1:], records, carry, Position(decisions, slowest))
        t = slowest
