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
from glbjax.applied.tables.table import Manner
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
    for position, label in zip(positions, labels, strict=True):
        if not names and (not table.is_numeric(position) or _counts_rows(table.loose_numbers(position))):
            raise InputError(f"the column {label!r} holds no rewards; name the items' columns with --reward A,B,C")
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


def _counts_rows(values: np.ndarray) -> bool:
    """Whether a column rises in every row, as a round's number or a time does."""
    return len(values) > 5 and bool((np.diff(values) > 0).all())
