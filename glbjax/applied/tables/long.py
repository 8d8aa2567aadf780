"""Reads a table with a row for each item, or a log with a row for each impression."""

import reprlib

import numpy as np
import pandas as pd

from glbjax.analysis.wording import counted
from glbjax.applied.tables import encoding, leaks, reading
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
from glbjax.applied.tables.features import Features
from glbjax.applied.tables.reading import Source
from glbjax.applied.tables.table import Manner, UserTable, folded
from glbjax.errors import InputError


def _identities(table: UserTable, item: int | None) -> tuple[np.ndarray, pd.Series]:
    """Each row's item, and the items' labels."""
    if item is None:
        codes = np.arange(len(table))
        labels = pd.Series(table.rows)
        advice = ". If each row is an impression, give --item; if each column is an item, --wide"
    else:
        codes, labels = table.labels(item)
        advice = ""
    if len(labels) > ITEM_LIMIT:
        raise InputError(f"{table.name} has {len(labels):,} items, and the limit is {ITEM_LIMIT:,}{advice}")
    keys = labels.map(folded)
    repeated = keys[keys.duplicated()]
    if item is not None and len(repeated):
        both = " and ".join(map(repr, labels[keys == repeated.iloc[0]][:2]))
        raise InputError(
            f"{table.name} has the items {both}; spell them alike if they are one, and apart if they are not"
        )
    return codes, labels


def _titles(table: UserTable, labels: pd.Index) -> list[str]:
    """What to call items that are known by their rows: with the entry of the first column that names each."""
    for position in table.named()[:20]:
        codes, texts = table.column(position)
        names = texts.to_numpy()[codes[~table.dropped]]
        if len(set(names) - {""}) == len(names) and not table.is_numeric(position):
            return [f"{reprlib.repr(name)} (row {label})" for name, label in zip(names, labels, strict=True)]
    return [f"row {label}" for label in labels]


def _positions(table: UserTable, *names: str | None) -> list[int | None]:
    """The position of each column that is named. No column may serve twice."""
    positions = [None if name is None else table.find(name) for name in names]
    found = [position for position in positions if position is not None]
    if len(set(found)) < len(found):
        raise InputError("one column is named for two purposes")
    return positions


def _add_named(parts: list[Features], names: list[str], reward: str) -> None:
    """Adds each named column from the first table that has it."""
    for name in dict.fromkeys(names):
        part = next((part for part in parts if part.table.has(name)), parts[0])
        if part.table.has(reward) and part.table.find(name) == part.table.find(reward):
            raise InputError(f"{name!r} is the reward, so it cannot be a feature")
        part.add(part.table.find(name))


def _outcomes(
    family: str, codes: np.ndarray, rewards: np.ndarray, counts: np.ndarray, kept: np.ndarray, size: int
) -> leaks.Outcomes:
    """The sums for each of `size` items, of which `codes` gives each row's, or -1."""
    kept = kept & (codes >= 0)
    sums = [np.bincount(codes[kept], values[kept], size) for values in (rewards, counts)]
    return leaks.Outcomes(sums[0], sums[1], are_counts=family != "Gaussian")


def read_long(source: Source, items: Source | None, family: str, columns: Columns, manner: Manner) -> Items:
    """The items of a table that has a row for each item or for each impression."""
    reward = columns.reward
    item = columns.item
    if reward is None or isinstance(reward, list | tuple):
        raise InputError("name the column of rewards with --reward; if each item has a column of them, pass --wide")
    if items is not None and item is None:
        raise InputError("a table of items needs --item, the column that names them in both tables")
    if as_names(columns.context) and item is None:
        raise InputError("a context describes each impression, so it needs --item, the column that names its item")
    log = reading.read(source, str(reward), manner)
    taken = _positions(log, str(reward), columns.trials, item, columns.propensity)
    _, trials_column, item_column, propensity_column = taken
    reward_column = log.find(reward)
    rewards, counts = checked_rewards(log, family, reward_column, trials_column)
    codes, labels = _identities(log, item_column)
    chances = None
    if propensity_column is not None:
        chances = log.numbers(propensity_column)
        log.reject((chances <= 0) | (chances > 1), propensity_column, "is not a probability above 0")
    context = context_columns(log, columns, taken)
    taken += context.values

    # The items are described by the second table if there is one, and otherwise by the log.
    logged = Features(log, codes, context.categorical)
    described = logged
    all_labels = labels
    described_codes = codes
    parts = [logged]
    if items is not None and item is not None:
        catalogue = reading.read(items, item, manner)
        catalogue_codes, all_labels = _identities(catalogue, catalogue.find(item))
        described = Features(catalogue, catalogue_codes, context.categorical)
        described_codes = pd.Index(all_labels).get_indexer(labels)[codes]
        parts = [described, logged]
        taken = [catalogue.find(name) for name in (item, reward, columns.trials) if name and catalogue.has(name)]
    of_context = set(map(folded, as_names(columns.context)))
    named = [
        name for name in as_names(columns.features) + as_names(columns.categorical) if folded(name) not in of_context
    ]
    _add_named(parts, named, str(reward))
    outcomes = _outcomes(family, described_codes, rewards, counts, ~log.dropped, len(all_labels))
    doubts = [
        f"The feature {described.table.names[position]!r} seems to be computed from the reward, which would hand the "
        "policies the answer."
        for position in described.computed(list(described.values), outcomes)
    ]
    feature_notes = []
    if columns.features is None:
        feature_notes = described.add_others({*taken, *described.values}, outcomes)
        if described.values:
            feature_notes.append(
                "Every other column is a feature. Only what is known before an item is shown should be: see --features."
            )

    check_left(described.table)
    frame = described.frame(all_labels)
    position = np.cumsum(~log.dropped) - 1 if item is None else frame.index.get_indexer(labels)[codes]
    if described is not logged and item_column is not None:
        log.reject(position < 0, item_column, f"is not among the items of {described.table.name}")
        check_left(log)
        if logged.values:
            frame = frame.join(logged.frame(labels), how="inner")
            position = frame.index.get_indexer(labels)[codes]
    kept = ~log.dropped
    seen = np.bincount(position[kept], counts[kept], len(frame)) > 0
    if seen.sum() < 2:
        raise InputError(f"{log.name} has data on {seen.sum()} item(s), and there must be at least 2 to choose from")
    encoded = encoding.encode(frame, seen)
    for column, values in context.values.items():
        if values.dtype != object and leaks.gives_away(values[kept], rewards[kept]):
            raise InputError(f"{log.names[column]!r} is computed from the reward, so it cannot be part of the context")

    notes = [part.table.account() for part in reversed(parts)]
    if seen.all():
        notes.append(f"There are {len(frame):,} items.")
    else:
        notes.append(f"There are {len(frame):,} items, of which {(~seen).sum():,} have no data.")
    notes += feature_notes + encoded.notes
    notes.append(f"With an intercept, the items have {counted(encoded.arms.shape[1], 'feature')}.")
    return Items(
        family=family,
        reward_name=log.names[reward_column],
        encoding=encoded,
        titles=_titles(log, frame.index) if item is None else [repr(label) for label in frame.index],
        item=position[kept],
        reward=rewards[kept],
        trials=counts[kept],
        propensity=None if chances is None else chances[kept],
        context=encoded_context(context, kept, len(frame)),
        notes=notes,
        warnings=doubts,
    )
