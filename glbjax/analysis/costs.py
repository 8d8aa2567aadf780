"""What each pairing of some runs costs: the figure of `gb.timing` where there is one, and else the wall clock's."""

import json
import warnings

import numpy as np
import pandas as pd
import xarray as xr

from glbjax.analysis.statistics import DIMENSIONS, pairing_index, played
from glbjax.errors import InputError

FAIR = "time per round and seed (µs)"
UNFAIR = "wall-clock seconds, not on equal terms"


def stored_timing(runs: xr.Dataset) -> pd.DataFrame | None:
    """The table that `glbjax run --timing` stored, if it has every pairing that these runs have played."""
    rows = json.loads(runs.attrs.get("timing", "[]"))
    if not rows:
        return None
    table = pd.DataFrame(rows).set_index(list(DIMENSIONS[:2]))
    wanted = pairing_index(runs)[played(runs).any(axis=2).ravel()]
    if not wanted.isin(table.index).all():
        return None
    return table.loc[wanted]


def of_pairings(runs: xr.Dataset, timing: pd.DataFrame | None) -> tuple[np.ndarray, str]:
    """The costs, of shape (environments, policies) and NaN where nothing was played, and what they measure."""
    share_played = played(runs).mean(axis=2)
    share_played[share_played == 0] = np.nan
    if timing is None:
        timing = stored_timing(runs)
    if timing is None and "timing" in runs.attrs:
        warnings.warn(
            "the stored timing lacks some of these labels, so the cost is the wall clock's; run --timing again, or "
            "relabel the figure instead of the runs",
            stacklevel=3,
        )
    if timing is None:
        # The seeds that a partial folder lacks are charged at the pace of the others.
        return runs.seconds.values / share_played, UNFAIR
    if not isinstance(timing, pd.DataFrame) or "microseconds" not in timing or timing.index.nlevels != 2:
        raise InputError("timing must be the table that gb.timing returns")
    for pair, share in zip(pairing_index(runs), share_played.ravel(), strict=True):
        if share > 0 and pair not in timing.index:
            raise InputError(f"timing has no row for {pair[1]!r} on {pair[0]!r}; time it under the same labels")
    return timing.microseconds.reindex(pairing_index(runs)).to_numpy().reshape(share_played.shape), FAIR
