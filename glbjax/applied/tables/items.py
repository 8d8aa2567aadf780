"""Loads the columns that a user names from a table or a log: with a row for each item or impression, or wide."""

import reprlib
from typing import Any

import numpy as np
import pandas as pd

from glbjax import validation
from glbjax.analysis.notation import counted
from glbjax.applied.assignment import periods
from glbjax.applied.options import Names, TableOptions, as_names
from glbjax.applied.tables import data, numbers, reading, totals
from glbjax.applied.tables.data import Encoding, Items
from glbjax.applied.tables.reading import Source
from glbjax.applied.tables.table import UserTable, checked_time, folded, variable
from glbjax.envs.contextual import DIM_LIMIT
from glbjax.errors import InputError, quoted
from glbjax.families import Bernoulli, Gaussian, Poisson
from glbjax.families.base import Family

ITEM_LIMIT = 2000


def checked_rewards(table: UserTable, family: Family, reward: int, trials: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's reward and trials, from the columns at these positions. Impossible rows are rejected."""
    has_clicks = isinstance(family, Bernoulli)
    has_amounts = isinstance(family, Gaussian)
    has_whole_trials = not isinstance(family, Poisson)  # whose exposure may be any number
    rewards = table.numbers(reward, are_whole=not has_amounts)
    counts = np.ones(len(table)) if trials is None else table.numbers(trials, are_whole=has_whole_trials)
    summed = np.nan_to_num(np.column_stack([rewards] if trials is None else [rewards, counts]))
    are_totals = totals.find(table, summed)
    table.reject(are_totals, reward, "is the total of the rows above or below (a real item must be moved or renamed)")
    if trials is not None:
        table.reject(counts < 0, trials, "is negative")
        table.reject(has_whole_trials & (counts % 1 != 0), trials, "is not a whole number of trials")
        table.reject((counts == 0) & (rewards != 0), reward, f"cannot come from 0 {table.names[trials]!r}")
    if has_clicks and trials is None:
        table.reject((rewards != 0) & (rewards != 1), reward, "is neither 0 nor 1; counts of clicks need --trials")
    elif not has_amounts:
        table.reject((rewards < 0) | (rewards % 1 != 0), reward, "is not a count")
    if has_clicks and trials is not None:
        table.reject(rewards > counts, reward, f"is more than the row's {table.names[trials]!r}")
    return rewards, counts


def _gives_away(values: np.ndarray, rewards: np.ndarray) -> bool:
    """Whether a column with a value for each row is the reward in other units, or is 0 just when the reward is."""
    if values.dtype == object or min(np.ptp(values), np.ptp(rewards)) == 0 or len(values) < 30:
        return False
    same_zeros = 0 < np.count_nonzero(rewards) < len(rewards) and ((values == 0) == (rewards == 0)).all()
    return bool(same_zeros or abs(np.corrcoef(values, rewards)[0, 1]) > 1 - 1e-9)


class RowColumns:
    """The time, the unit, the propensity and the context of each row, with their values checked.

    Attributes:
        taken: The positions of those columns, of the ignored ones, and of the others that the table's form uses.
    """

    def __init__(self, table: UserTable, options: TableOptions, others: list[int]) -> None:
        self._table = table
        named = (options.time, options.unit, options.propensity)
        time, unit, propensity = (None if name is None else table.find(name) for name in named)
        context = list(dict.fromkeys(map(table.find, as_names(options.context))))
        ignored = set(map(table.find, as_names(options.ignore)))
        # A day may be both the time and the unit, and either may be part of the context.
        alone = [position for position in (*others, propensity, *ignored) if position is not None]
        shared = {position for position in (time, unit, *context) if position is not None}
        self.taken = shared | set(alone)
        if len(self.taken) < len(shared) + len(alone):
            raise InputError("one column is named for two purposes")
        if len(context) >= data.COLUMN_LIMIT:
            raise InputError(f"the context has {len(context):,} columns, and the limit is {data.COLUMN_LIMIT - 1}")

        self._time = None if time is None else checked_time(table, time)
        self._unit = None
        if unit is not None:
            codes = variable(table, unit).codes
            self._unit = np.where(codes > 0, codes, -1 - np.arange(len(codes)))  # a blank is a unit of its own
        self._propensity = None
        if propensity is not None:
            self._propensity = table.numbers(propensity)
            table.reject((self._propensity <= 0) | (self._propensity > 1), propensity, "is not a probability above 0")
        self._context = Features(table, np.arange(len(table)), options.categorical)
        for position in context:
            self._context.add(position)

    def of(self, rows: np.ndarray, rewards: np.ndarray, n_items: int) -> dict[str, Any]:
        """The fields of `Items` for those rows, which have these rewards."""
        table = self._table
        for position, values in self._context.values.items():
            if _gives_away(values[rows], rewards):
                raise InputError(f"{table.names[position]!r} is computed from the reward, so it cannot be a context")
        unnamed = [position for position in table.named() if position not in self.taken]
        return {
            "period": np.zeros(len(rows), int),
            "propensity": None if self._propensity is None else self._propensity[rows],
            "unit": None if self._unit is None else np.unique(self._unit[rows], return_inverse=True)[1],
            "time": None if self._time is None else self._time.take(rows),
            "context": self._encoded_context(rows, n_items),
            "context_columns": [variable(table, position).take(rows) for position in self._context.values],
            "unnamed": [variable(table, position).take(rows) for position in unnamed],
        }

    def _encoded_context(self, rows: np.ndarray, n_items: int) -> Encoding | None:
        if not self._context.values:
            return None
        frame = self._context.by_row(rows)
        found = data.encode(frame, np.ones(len(frame), bool))
        width = found.arms.shape[1]
        if width == 1:
            raise InputError(f"the context, {quoted(frame)}, is the same in every row")
        if n_items * width > DIM_LIMIT:
            raise InputError(
                f"{n_items:,} items with {width} coefficients each for the context make {n_items * width:,} features, "
                f"and the limit is {DIM_LIMIT:,}; {data.FEWER}"
            )
        return found


class Features:
    """The feature columns of one table, in which `codes` says which item each row describes."""

    def __init__(self, table: UserTable, codes: np.ndarray, categorical: Names) -> None:
        self.table = table
        self.codes = codes
        self._categorical = set(map(folded, as_names(categorical)))
        self.values: dict[int, np.ndarray] = {}
        """By the column's position, its value in each row."""

    def add(self, position: int) -> None:
        """Makes the column a feature."""
        if folded(self.table.names[position]) not in self._categorical and self.table.is_numeric(position):
            self.values[position] = self.table.numbers(position)
        else:
            codes, texts = self.table.labels(position)
            self.values[position] = texts.to_numpy()[codes]

    def by_row(self, kept: np.ndarray) -> pd.DataFrame:
        """The columns as they stand in the rows that are kept."""
        return pd.DataFrame({self.table.names[position]: values[kept] for position, values in self.values.items()})

    def frame(self, labels: pd.Series) -> pd.DataFrame:
        """A row for each item that is left."""
        table = self.table
        kept = table.kept()
        first = pd.Series(kept).groupby(self.codes[kept]).transform("first").to_numpy()
        for position, values in self.values.items():
            if values.dtype == object:
                codes, texts = table.column(position)
                values = pd.factorize(texts.map(folded))[0][codes]
            differs = values[kept] != values[first]
            if differs.any():
                row = kept[differs.argmax()]
                other = first[differs.argmax()]
                raise InputError(
                    f"{table.place(row, position)}: {table.shown(row, position)} differs from the same item's "
                    f"{table.shown(other, position)} in row {table.rows[other]}; a feature must describe the item"
                )
        own = kept[first == kept]
        # Looking each name up again refuses one that two columns share.
        columns = {table.names[table.find(table.names[i])]: values[own] for i, values in self.values.items()}
        return pd.DataFrame(columns, pd.Index(labels.to_numpy()[self.codes[own]], name="item"))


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
        names = quoted([column.name for column in found.unnamed], 30)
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
    encoded = data.encode(frame, seen)
    notes = [part.table.account() for part in reversed(parts)]
    unseen = "" if seen.all() else f", of which {(~seen).sum():,} have no data"
    notes += [f"There are {len(frame):,} items{unseen}.", *encoded.notes]
    notes.append(f"With an intercept, the items have {counted(encoded.arms.shape[1], 'feature')}.")
    if unused:
        notes.append(f"Not used from the table of items: {quoted(unused, 30)}. Name its features with --features.")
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
        encoding=data.encode(pd.DataFrame(index=pd.Index(labels, name="item")), np.ones(len(labels), bool)),
        titles=[repr(label) for label in labels],
        item=np.tile(np.arange(len(labels)), len(kept)),
        reward=rewards[kept].ravel(),
        trials=np.ones(len(rows)),
        notes=[table.account(), f"There are {len(labels):,} items, each with a column: {quoted(labels)}."],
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
