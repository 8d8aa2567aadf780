"""Reads a table with a column for each item and a row for each round, which holds every item's reward."""

import numpy as np
import pandas as pd

from glbjax.applied.tables import encoding, reading
from glbjax.applied.tables.columns import (
    ITEM_LIMIT,
    Columns,
    as_names,
    check_left,
    checked_rewards,
    context_columns,
    encoded_context,
)
from glbjax.applied.tables.data import Items
from glbjax.applied.tables.encoding import listed
from glbjax.applied.tables.reading import Source
from glbjax.applied.tables.table import Manner, UserTable
from glbjax.errors import InputError


def read_wide(source: Source, items: Source | None, family: str, columns: Columns, manner: Manner) -> Items:
    """The items of a table that has a column for each, and a row for each round."""
    others = {"items": items, **{name: getattr(columns, name) for name in ("item", "trials", "propensity", "features")}}
    if given := [f"--{name}" for name, value in others.items() if value is not None]:
        raise InputError(f"--wide reads each column as an item, so it goes without {' and '.join(given)}")
    names = as_names(columns.reward)
    table = reading.read(source, names[0] if names else "", manner)
    context = context_columns(table, columns, list(map(table.find, names)))
    positions = list(dict.fromkeys(map(table.find, names)))
    positions = positions or [position for position in table.named() if position not in context.values]
    if not 2 <= len(positions) <= ITEM_LIMIT or len(positions) * len(table) > reading.ROW_LIMIT:
        raise InputError(
            f"--wide needs from 2 to {ITEM_LIMIT:,} columns of rewards, and at most {reading.ROW_LIMIT:,} rewards; "
            f"{table.name} has {len(positions):,} such columns of {len(table):,} rows"
        )
    labels = [table.names[table.find(table.names[position])] for position in positions]
    if not names:
        _check_all_are_items(table, positions)
    rewards = np.column_stack([checked_rewards(table, family, position, None)[0] for position in positions])
    check_left(table)
    kept = ~table.dropped
    rows = np.repeat(np.flatnonzero(kept), len(labels))
    return Items(
        family=family,
        reward_name="reward",
        encoding=encoding.encode(pd.DataFrame(index=pd.Index(labels, name="item")), np.ones(len(labels), bool)),
        titles=[repr(label) for label in labels],
        item=np.tile(np.arange(len(labels)), kept.sum()),
        reward=rewards[kept].ravel(),
        trials=np.ones(len(rows)),
        propensity=None,
        context=encoded_context(context, rows, len(labels)),
        notes=[table.account(), f"There are {len(labels):,} items, each with a column: {listed(labels)}."],
        warnings=[],
        is_wide=True,
    )


def _check_all_are_items(table: UserTable, positions: list[int]) -> None:
    """Refuses a column, among those that the user did not name, that holds text, a time or a total of the others."""
    columns = np.nan_to_num(np.column_stack([table.loose_numbers(position) for position in positions]))
    sums = columns.sum(axis=1)
    for position, own in zip(positions, columns.T, strict=True):
        steps = np.diff(own)
        is_time = len(own) > 5 and len(np.unique(own)) > 2 and (steps.min() >= 0 or steps.max() <= 0)
        allowed = 0.01 * own.std()
        totals = (sums - own, (sums - own) / (len(positions) - 1))
        is_total = len(positions) > 2 and allowed > 0 and any(np.abs(own - one).max() < allowed for one in totals)
        if is_time or is_total or not table.is_numeric(position):
            raise InputError(
                f"the column {table.names[position]!r} holds no rewards of an item; name the items' columns with "
                "--reward A,B,C"
            )
