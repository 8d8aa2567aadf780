"""Loads a user's table or log: with a row for each item or impression, or with a column for each item."""

import reprlib
from typing import Any

import numpy as np
import pandas as pd

from glbjax import validation
from glbjax.analysis.wording import counted
from glbjax.applied.assignment import periods
from glbjax.applied.options import TableOptions, as_names
from glbjax.applied.tables import encoding, numbers, reading, totals
from glbjax.applied.tables.columns import ITEM_LIMIT, Features, RowColumns, checked_rewards
from glbjax.applied.tables.data import Items
from glbjax.applied.tables.encoding import listed
from glbjax.applied.tables.reading import Source
from glbjax.applied.tables.table import UserTable, folded, variable
from glbjax.errors import InputError
from glbjax.families import Bernoulli, Gaussian, Poisson
from glbjax.families.base import Family

_FAMILIES = {"bernoulli": Bernoulli, "poisson": Poisson, "gaussian": Gaussian}
_SYNONYMS = {"binomial": "bernoulli", "normal": "gaussian"}


def load(source: Source, *, family: str, trials: str | None = None, **keywords: Any) -> Items:
    """Reads and checks a table, encodes its items, and puts its rows in order. The keywords are `TableOptions`."""
    options = TableOptions(**keywords)
    for name in ("wide", "minimize", "drop_invalid"):
        validation.flag(name, getattr(options, name))
    if options.decimal is not None:
        validation.choice("decimal mark", options.decimal, numbers.MARKS)
    if not isinstance(options.encoding, str | None):
        raise InputError(f"encoding must be a name such as 'cp1251', got {options.encoding!r}")
    name = validation.choice("family", _SYNONYMS.get(folded(family), folded(family)), _FAMILIES)
    reader = read_wide if options.wide else read_long
    found = periods.in_order(reader(source, _FAMILIES[name](), trials, options))
    totals.check_not_running(found)
    found = found._replace(period=periods.find(found))
    if found.context is not None:
        found.notes.extend(f"In the context: {note}" for note in found.context.notes)
    if found.unnamed:
        names = listed([column.name for column in found.unnamed], 30)
        found.notes.append(f"Not used: {names}. Name those that describe an item with --features.")
    return found.turned() if options.minimize else found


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
        raise InputError(f"{table.name} has the items {both}; spell them alike if they are one, and else apart")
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
        is_missing = frame.index.get_indexer(labels)[codes] < 0
        log.reject(is_missing, item_column, f"is not among the items of {catalogue.name}")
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
    unseen = "" if seen.all() else f", of which {(~seen).sum():,} have no data"
    notes += [f"There are {len(frame):,} items{unseen}.", *encoded.notes]
    notes.append(f"With an intercept, the items have {counted(encoded.arms.shape[1], 'feature')}.")
    if unused:
        notes.append(f"Not used from the table of items: {listed(unused, 30)}. Name its features with --features.")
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
    read = [variable(table, position) for position in positions]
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
