"""Reads a table with a column for each item and a row for each round, which holds every item's reward."""

import numpy as np
import pandas as pd

from glbjax.applied.options import TableOptions, as_names
from glbjax.applied.tables import encoding, reading, variables
from glbjax.applied.tables.columns import ITEM_LIMIT, RowColumns, checked_rewards
from glbjax.applied.tables.data import Items
from glbjax.applied.tables.encoding import listed
from glbjax.applied.tables.reading import Source
from glbjax.applied.tables.table import UserTable
from glbjax.errors import InputError
from glbjax.families.base import Family


def read_wide(source: Source, family: Family, trials: str | None, options: TableOptions) -> Items:
    """The items of a table that has a column for each, and a row for each round."""
    others = {"trials": trials} | {name: getattr(options, name) for name in ("items", "item", "propensity", "features")}
    if given := [f"--{name}" for name, value in others.items() if value is not None]:
        raise InputError(f"--wide reads each column as an item, so it goes without {' and '.join(given)}")
    names = as_names(options.reward)
    table = reading.read(source, names[0] if names else "", options)
    positions = list(dict.fromkeys(map(table.find, names)))
    columns = RowColumns(table, options, positions)
    positions = positions or [position for position in table.named() if position not in columns.taken]
    columns.taken |= set(positions)
    if not 2 <= len(positions) <= ITEM_LIMIT or len(positions) * len(table) > reading.ROW_LIMIT:
        raise InputError(
            f"--wide needs from 2 to {ITEM_LIMIT:,} columns of rewards, and at most {reading.ROW_LIMIT:,} rewards; "
            f"{table.name} has {len(positions):,} such columns of {len(table):,} rows"
        )
    labels = [table.names[table.find(table.names[position])] for position in positions]
    if not names:
        _check_all_are_items(table, positions)
    rewards = np.column_stack([checked_rewards(table, family, position, None)[0] for position in positions])
    kept = table.kept()
    rows = np.repeat(kept, len(labels))
    return Items(
        family=family,
        reward_name="reward",
        encoding=encoding.encode(pd.DataFrame(index=pd.Index(labels, name="item")), np.ones(len(labels), bool)),
        titles=[repr(label) for label in labels],
        item=np.tile(np.arange(len(labels)), len(kept)),
        reward=rewards[kept].ravel(),
        trials=np.ones(len(rows)),
        notes=[table.account(), f"There are {len(labels):,} items, each with a column: {listed(labels)}."],
        is_wide=True,
        **columns.of(rows, rewards[kept].ravel(), len(labels)),
    )


def _check_all_are_items(table: UserTable, positions: list[int]) -> None:
    """Refuses a column, among those that the user did not name, that holds text, a time or a total of the others."""
    read = [variables.variable(table, position) for position in positions]
    columns = np.column_stack([np.nan_to_num(one.values[one.codes]) if one.is_number else one.codes for one in read])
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
                "--reward A,B,C, or this one with --time or --ignore"
            )
