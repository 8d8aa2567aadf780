"""Reads a table with a row for each item, or a log with a row for each impression."""

import reprlib

import numpy as np
import pandas as pd

from glbjax.analysis.wording import counted
from glbjax.applied.options import TableOptions, as_names
from glbjax.applied.tables import encoding, reading
from glbjax.applied.tables.columns import ITEM_LIMIT, RowColumns, checked_rewards
from glbjax.applied.tables.data import Items
from glbjax.applied.tables.features import Features
from glbjax.applied.tables.reading import Source
from glbjax.applied.tables.table import UserTable, folded
from glbjax.errors import InputError
from glbjax.families.base import Family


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


def _add_features(parts: list[Features], options: TableOptions) -> None:
    """Adds each named column from the first table that has it."""
    of_context = set(map(folded, as_names(options.context)))
    categories = [name for name in as_names(options.categorical) if folded(name) not in of_context]
    for name in dict.fromkeys(as_names(options.features) + categories):
        if folded(name) in {folded(options.reward), *of_context}:
            raise InputError(f"{name!r} is the reward or part of the context, so it cannot be a feature")
        part = next((part for part in parts if part.table.has(name)), parts[0])
        part.add(part.table.find(name))


def read_long(source: Source, family: Family, trials: str | None, options: TableOptions) -> Items:
    """The items of a table that has a row for each item or for each impression."""
    if options.reward is None or isinstance(options.reward, list | tuple):
        raise InputError("name the column of rewards with --reward; if each item has a column of them, pass --wide")
    of_impressions = {name: getattr(options, name) for name in ("items", "time", "unit", "propensity")}
    for name, value in (of_impressions | {"context": as_names(options.context) or None}).items():
        if options.item is None and value is not None:
            raise InputError(f"--{name} needs --item, the column that names each row's item")
    log = reading.read(source, str(options.reward), options)
    reward_column = log.find(options.reward)
    trials_column, item_column = (None if name is None else log.find(name) for name in (trials, options.item))
    rewards, counts = checked_rewards(log, family, reward_column, trials_column)
    codes, labels = _identities(log, item_column)
    columns = RowColumns(log, options, [one for one in (reward_column, trials_column, item_column) if one is not None])

    # The items are described by the second table if there is one, and otherwise by the log.
    logged = Features(log, codes, options.categorical)
    parts = [logged]
    unused = []
    if options.items is None or options.item is None or item_column is None:
        _add_features(parts, options)
        frame = logged.frame(labels)
    else:
        catalogue = reading.read(options.items, options.item, options)
        key = catalogue.find(options.item)
        catalogue_codes, all_labels = _identities(catalogue, key)
        parts.insert(0, Features(catalogue, catalogue_codes, options.categorical))
        _add_features(parts, options)
        frame = parts[0].frame(all_labels)
        log.reject(
            frame.index.get_indexer(labels)[codes] < 0, item_column, f"is not among the items of {catalogue.name}"
        )
        if logged.values:
            frame = frame.join(logged.frame(labels), how="inner")
        unused = [catalogue.names[one] for one in catalogue.named() if one not in (key, *parts[0].values)]
    columns.taken |= set(logged.values)

    kept = log.kept()
    item = np.arange(len(kept)) if item_column is None else frame.index.get_indexer(labels)[codes[kept]]
    seen = np.bincount(item, counts[kept], len(frame)) > 0
    if seen.sum() < 2:
        raise InputError(f"{log.name} has data on {seen.sum()} item(s), and there must be at least 2 to choose from")
    encoded = encoding.encode(frame, seen)
    notes = [part.table.account() for part in reversed(parts)]
    notes.append(
        f"There are {len(frame):,} items" + ("." if seen.all() else f", of which {(~seen).sum():,} have no data.")
    )
    notes += [*encoded.notes, f"With an intercept, the items have {counted(encoded.arms.shape[1], 'feature')}."]
    if unused:
        notes.append(
            f"Not used from the table of items, since --features does not name them: {encoding.listed(unused, 30)}."
        )
    return Items(
        family=family,
        reward_name=log.names[reward_column],
        encoding=encoded,
        titles=_titles(log, frame.index) if item_column is None else [repr(label) for label in frame.index],
        item=item,
        reward=rewards[kept],
        trials=counts[kept],
        notes=notes,
        **columns.of(kept, rewards[kept], len(frame)),
    )
