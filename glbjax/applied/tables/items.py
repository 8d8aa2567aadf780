"""The items of a table or a log: their features, and what each row saw of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from glbjax import validation
from glbjax.applied.tables import encoding, numbers, reading
from glbjax.applied.tables.encoding import Encoding, listed
from glbjax.applied.tables.reading import Source
from glbjax.applied.tables.table import UserTable, folded
from glbjax.errors import InputError

ITEM_LIMIT = 2000
FAMILIES = ("Bernoulli", "Poisson", "Gaussian")

Names = str | Sequence[str] | None


class Items(NamedTuple):
    """A table or a log, ready to fit. The arrays have an entry for each row that is kept."""

    family: str
    reward_name: str
    encoding: Encoding
    item: np.ndarray
    """The position of the row's item among the items."""
    reward: np.ndarray
    trials: np.ndarray
    propensity: np.ndarray | None
    notes: list[str]

    def per_item(self, values: np.ndarray | None) -> np.ndarray:
        """The sum of the rows' values for each item; for None, the number of its rows."""
        return np.bincount(self.item, values, len(self.encoding.arms))


def _family(name: str) -> str:
    known = {folded(family): family for family in FAMILIES} | {"binomial": "Bernoulli", "normal": "Gaussian"}
    return known.get(folded(name)) or validation.choice("family", name, FAMILIES)


def _names(given: Names) -> list[str]:
    if given is None:
        return []
    if isinstance(given, str):
        return [given]
    return list(given)


def _rewards(table: UserTable, family: str, reward: int, trials: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's reward and trials, from the columns at these positions. Impossible rows are rejected."""
    rewards = table.numbers(reward)
    counts = np.ones(len(table)) if trials is None else table.numbers(trials)
    ends_in_sum = len(rewards) > 2 and rewards[-1] != 0 and np.isclose(rewards[-1], np.nansum(rewards[:-1]))
    if ends_in_sum and table.mentions(-1, "total"):
        last_row = np.arange(len(table)) == len(table) - 1
        table.reject(last_row, reward, "is the total of the rows above, not an item")
    if trials is not None:
        table.reject(counts < 0, trials, "is negative")
        if family != "Poisson":  # whose exposure need not be whole
            table.reject(counts % 1 != 0, trials, "is not a whole number of trials")
        table.reject((counts == 0) & (rewards != 0), reward, f"cannot come from 0 {table.names[trials]!r}")
    if family == "Bernoulli" and trials is None:
        table.reject((rewards != 0) & (rewards != 1), reward, "is neither 0 nor 1; counts of clicks need --trials")
    elif family != "Gaussian":
        table.reject((rewards < 0) | (rewards % 1 != 0), reward, "is not a count")
    if family == "Bernoulli" and trials is not None:
        table.reject(rewards > counts, reward, f"is more than the row's {table.names[trials]!r}")
    return rewards, counts


def _first_rows(codes: np.ndarray) -> np.ndarray:
    """For each row, the first that has the same code."""
    first = np.zeros(codes.max() + 1, int)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first[codes]


class _Features:
    """The feature columns of one table, in which `codes` says which item each row describes."""

    def __init__(self, table: UserTable, codes: np.ndarray, categorical: set[str]) -> None:
        self.table = table
        self.codes = codes
        self.categorical = categorical
        self.values: dict[int, np.ndarray] = {}
        """By the column's position, its value in each row."""

    def _is_numeric(self, position: int) -> bool:
        return folded(self.table.names[position]) not in self.categorical and self.table.is_numeric(position)

    def add(self, position: int) -> None:
        """Makes the column a feature."""
        if self._is_numeric(position):
            self.values[position] = self.table.numbers(position, "; a column of categories needs --categorical")
        else:
            column = self.table.labels(position)
            self.values[position] = column.texts.to_numpy()[column.codes]

    def add_others(self, taken: set[int | None]) -> list[str]:
        """Adds each column that can be a feature, and says which cannot."""
        kept = ~self.table.dropped
        unused: dict[str, list[str]] = {}
        for position in self.table.named():
            if position in taken:
                continue
            if reason := self._why_no_feature(position, kept):
                unused.setdefault(reason, []).append(self.table.names[position])
            else:
                self.add(position)
        return [f"Not used, as {reason}: {listed(names)}." for reason, names in unused.items()]

    def _why_no_feature(self, position: int, kept: np.ndarray) -> str | None:
        """Why the `kept` rows of a column do not describe the items; None if they do."""
        codes, texts = self.table.column(position)
        numeric = self._is_numeric(position)
        # A blank or a stray word is not variation: `add` refuses it.
        if numeric:
            filled = numbers.look_numeric(texts) | (numbers.truths(texts) >= 0)
            as_numbers = pd.to_numeric(texts, errors="coerce")
            meanings = pd.Series(np.where(as_numbers.isna(), texts, as_numbers), texts.index, object)
        else:
            filled = (texts != "").to_numpy()
            meanings = texts.map(folded)
        usable = kept & filled[codes]
        if not usable.any():
            return "empty"
        values = pd.factorize(meanings)[0][codes[usable]]
        items = self.codes[usable]
        if (values != values[_first_rows(items)]).any():
            return "varying within an item"
        if not numeric and len(np.unique(values)) == len(np.unique(items)) > 1:
            return "a name for each item"
        return None

    def frame(self, labels: pd.Series) -> pd.DataFrame:
        """A row for each item that is left."""
        table = self.table
        kept = np.flatnonzero(~table.dropped)
        first = kept[_first_rows(self.codes[kept])]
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


def _check_left(table: UserTable) -> None:
    if table.dropped.all():
        raise InputError(f"every row of {table.name} has an invalid value")


def _identities(table: UserTable, item: int | None) -> tuple[np.ndarray, pd.Series]:
    """Each row's item, and the items' labels."""
    if item is None:
        codes = np.arange(len(table))
        labels = pd.Series(table.rows)
        advice = "; if each row is an impression, name its item's column with --item"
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


def _rows_read(table: UserTable) -> str:
    text = f"Read {len(table):,} rows of {table.name}"
    if table.dropped.any():
        text += f", less {table.dropped.sum():,} with an invalid value"
    return f"{text}."


def _positions(table: UserTable, *names: str | None) -> list[int | None]:
    """The position of each column that is named. No column may serve twice."""
    positions = [None if name is None else table.find(name) for name in names]
    found = [position for position in positions if position is not None]
    if len(set(found)) < len(found):
        raise InputError("one column is named for two purposes")
    return positions


def _add_named(parts: list[_Features], names: list[str], reward: str) -> None:
    """Adds each named column from the first table that has it."""
    for name in dict.fromkeys(names):
        part = next((part for part in parts if part.table.has(name)), parts[0])
        if part.table.has(reward) and part.table.find(name) == part.table.find(reward):
            raise InputError(f"{name!r} is the reward, so it cannot be a feature")
        part.add(part.table.find(name))


def load(
    source: Source,
    *,
    reward: str,
    family: str,
    item: str | None = None,
    items: Source | None = None,
    features: Names = None,
    categorical: Names = None,
    trials: str | None = None,
    propensity: str | None = None,
    decimal: str | None = None,
    drop_invalid: bool = False,
) -> Items:
    """Reads and checks a table, and encodes its items. The keywords are those of `gb.compare` and `gb.replay`."""
    family = _family(family)
    if items is not None and item is None:
        raise InputError("a table of items needs --item, the column that names them in both tables")
    log = reading.read(source, reward, decimal=decimal, drop_invalid=drop_invalid)
    taken = _positions(log, reward, trials, item, propensity)
    _, trials_column, item_column, propensity_column = taken
    reward_column = log.find(reward)
    codes, labels = _identities(log, item_column)
    rewards, counts = _rewards(log, family, reward_column, trials_column)
    chances = None
    if propensity_column is not None:
        chances = log.numbers(propensity_column)
        log.reject((chances <= 0) | (chances > 1), propensity_column, "is not a probability above 0")

    # The items are described by the second table if there is one, and otherwise by the log.
    forced = set(map(folded, _names(categorical)))
    logged = _Features(log, codes, forced)
    described = logged
    all_labels = labels
    parts = [logged]
    if items is not None and item is not None:
        catalogue = reading.read(items, item, decimal=decimal, drop_invalid=drop_invalid)
        catalogue_codes, all_labels = _identities(catalogue, catalogue.find(item))
        described = _Features(catalogue, catalogue_codes, forced)
        parts = [described, logged]
        taken = [catalogue.find(name) for name in (item, reward, trials) if name and catalogue.has(name)]
    _add_named(parts, _names(features) + _names(categorical), reward)
    feature_notes = []
    if features is None:
        feature_notes = described.add_others({*taken, *described.values})
        feature_notes.append(
            "Every other column is a feature. Only what is known before an item is shown should be: see --features."
        )

    _check_left(described.table)
    frame = described.frame(all_labels)
    position = np.cumsum(~log.dropped) - 1 if item is None else frame.index.get_indexer(labels)[codes]
    if described is not logged and item_column is not None:
        log.reject(position < 0, item_column, f"is not among the items of {described.table.name}")
        _check_left(log)
        if logged.values:
            frame = frame.join(logged.frame(labels), how="inner")
            position = frame.index.get_indexer(labels)[codes]
    kept = ~log.dropped
    seen = np.bincount(position[kept], counts[kept], len(frame)) > 0
    if seen.sum() < 2:
        raise InputError(f"{log.name} has data on {seen.sum()} item(s), and there must be at least 2 to choose from")
    encoded = encoding.encode(frame, seen)

    notes = [_rows_read(part.table) for part in reversed(parts)]
    if seen.all():
        notes.append(f"There are {len(frame):,} items.")
    else:
        notes.append(f"There are {len(frame):,} items, of which {(~seen).sum():,} have no data.")
    return Items(
        family=family,
        reward_name=log.names[reward_column],
        encoding=encoded,
        item=position[kept],
        reward=rewards[kept],
        trials=counts[kept],
        propensity=None if chances is None else chances[kept],
        notes=notes + feature_notes + encoded.notes,
    )
