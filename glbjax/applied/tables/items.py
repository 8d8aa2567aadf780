"""The items of a table or a log: their features, and what each row saw of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from glbjax import validation
from glbjax.applied.tables import encoding, numbers, reading
from glbjax.applied.tables.encoding import Encoding, listed
from glbjax.applied.tables.reading import Source
from glbjax.applied.tables.table import Table, folded
from glbjax.errors import InputError

ITEM_LIMIT = 2000
FAMILIES = ("Bernoulli", "Poisson", "Gaussian")

Names = str | Sequence[str] | None


class Items(NamedTuple):
    """The arrays have an entry for each row that is kept."""

    family: str
    reward_name: str
    encoding: Encoding
    item: np.ndarray
    """Its position among the items."""
    reward: np.ndarray
    trials: np.ndarray
    propensity: np.ndarray | None
    notes: list[str]

    def per_item(self, values: np.ndarray | None) -> np.ndarray:
        return np.bincount(self.item, values, len(self.encoding.arms))


def _family(name: str) -> str:
    known = {folded(family): family for family in FAMILIES} | {"binomial": "Bernoulli", "normal": "Gaussian"}
    return known.get(folded(name)) or validation.choice("family", name, FAMILIES)


def _names(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else [] if given is None else list(given)


def _rewards(table: Table, family: str, reward: int, trials: int | None) -> tuple[np.ndarray, np.ndarray]:
    y, n = table.numbers(reward), np.ones(len(table)) if trials is None else table.numbers(trials)
    if len(y) > 2 and y[-1] != 0 and np.isclose(y[-1], np.nansum(y[:-1])) and table.mentions(-1, "total"):
        table.reject(np.arange(len(y)) == len(y) - 1, reward, "is the total of the rows above, not an item")
    if trials is not None:
        table.reject(n < 0, trials, "is negative")
        table.reject((n % 1 != 0) & (family != "Poisson"), trials, "is not a whole number of trials")
        table.reject((n == 0) & (y != 0), reward, f"cannot come from 0 {table.names[trials]!r}")
    if family == "Bernoulli" and trials is None:
        table.reject((y != 0) & (y != 1), reward, "is neither 0 nor 1; counts of clicks need --trials")
    elif family != "Gaussian":
        table.reject((y < 0) | (y % 1 != 0), reward, "is not a count")
    if family == "Bernoulli" and trials is not None:
        table.reject(y > n, reward, f"is more than the row's {table.names[trials]!r}")
    return y, n


def _first_rows(codes: np.ndarray) -> np.ndarray:
    """For each row, the first that has the same code."""
    first = np.zeros(codes.max() + 1, int)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first[codes]


class _Features:
    """The feature columns of one table, in which `codes` says which item each row describes."""

    def __init__(self, table: Table, codes: np.ndarray, categorical: set[str]) -> None:
        self.table, self.codes, self.categorical = table, codes, categorical
        self.values: dict[int, np.ndarray] = {}

    def _is_numeric(self, position: int) -> bool:
        return folded(self.table.names[position]) not in self.categorical and self.table.is_numeric(position)

    def add(self, position: int) -> None:
        if self._is_numeric(position):
            self.values[position] = self.table.numbers(position, "; a column of categories needs --categorical")
        else:
            column = self.table.labels(position)
            self.values[position] = column.texts.to_numpy()[column.codes]

    def add_others(self, taken: set[int | None]) -> list[str]:
        """Adds each column that can be a feature, and says which cannot."""
        left, kept = dict[str, list[str]](), ~self.table.dropped
        for position in (one for one in self.table.named() if one not in taken):
            (codes, texts), numeric = self.table.column(position), self._is_numeric(position)
            # A blank or a stray word is not variation: `add` refuses it.
            filled = numbers.look_numeric(texts) | (numbers.truths(texts) >= 0) if numeric else (texts != "").to_numpy()
            usable = kept & filled[codes]
            spellings = (
                pd.to_numeric(texts, errors="coerce").astype(object).fillna(texts) if numeric else texts.map(folded)
            )
            values, items = pd.factorize(spellings)[0][codes[usable]], self.codes[usable]
            if not usable.any():
                reason = "empty"
            elif (values != values[_first_rows(items)]).any():
                reason = "varying within an item"
            elif not numeric and len(np.unique(values)) == len(np.unique(items)) > 1:
                reason = "a name for each item"
            else:
                self.add(position)
                continue
            left.setdefault(reason, []).append(self.table.names[position])
        return [f"Not used, as {reason}: {listed(names)}." for reason, names in left.items()]

    def frame(self, labels: pd.Series) -> pd.DataFrame:
        """A row for each item that is left."""
        table, kept = self.table, np.flatnonzero(~self.table.dropped)
        first = kept[_first_rows(self.codes[kept])]
        for position, values in self.values.items():
            if values.dtype == object:
                codes, texts = table.column(position)
                values = pd.factorize(texts.map(folded))[0][codes]
            if (differs := values[kept] != values[first]).any():
                row, other = kept[differs.argmax()], first[differs.argmax()]
                raise InputError(
                    f"{table.place(row, position)}: {table.shown(row, position)} differs from the same item's "
                    f"{table.shown(other, position)} in row {table.rows[other]}; a feature must describe the item"
                )
        own = kept[first == kept]
        columns = {table.names[table.find(table.names[i])]: values[own] for i, values in self.values.items()}
        return pd.DataFrame(columns, pd.Index(labels.to_numpy()[self.codes[own]], name="item"))


def _check_left(table: Table) -> None:
    if table.dropped.all():
        raise InputError(f"every row of {table.name} has an invalid value")


def _identities(table: Table, item: int | None) -> tuple[np.ndarray, pd.Series]:
    """Each row's item, and the items' labels."""
    codes, labels = (np.arange(len(table)), pd.Series(table.rows)) if item is None else table.labels(item)
    if len(labels) > ITEM_LIMIT:
        advice = "; if each row is an impression, name its item's column with --item" * (item is None)
        raise InputError(f"{table.name} has {len(labels):,} items, and the limit is {ITEM_LIMIT:,}{advice}")
    keys = labels.map(folded)
    if item is not None and (again := keys.duplicated()).any():
        both = " and ".join(map(repr, labels[keys == keys[again].iloc[0]][:2]))
        raise InputError(
            f"{table.name} has the items {both}; spell them alike if they are one, and apart if they are not"
        )
    return codes, labels


def _count(table: Table) -> str:
    dropped = f", less {table.dropped.sum():,} with an invalid value" * bool(table.dropped.any())
    return f"Read {len(table):,} rows of {table.name}{dropped}."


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
    """The keywords are those of `gb.compare` and `gb.replay`."""
    family = _family(family)
    if items is not None and item is None:
        raise InputError("a table of items needs --item, the column that names them in both tables")
    log = reading.read(source, reward, decimal=decimal, drop_invalid=drop_invalid)
    roles = [None if name is None else log.find(name) for name in (reward, trials, item, propensity)]
    if len(taken := {*roles} - {None}) < len(roles) - roles.count(None):
        raise InputError("one column is named for two purposes")
    codes, labels = _identities(log, roles[2])
    y, n = _rewards(log, family, log.find(reward), roles[1])
    chance = None if roles[3] is None else log.numbers(roles[3])
    if chance is not None and roles[3] is not None:
        log.reject((chance <= 0) | (chance > 1), roles[3], "is not a probability above 0")

    forced = set(map(folded, _names(categorical)))
    described, all_labels = _Features(log, codes, forced), labels
    parts, notes = [described], []
    if items is not None and item is not None:
        catalogue = reading.read(items, item, decimal=decimal, drop_invalid=drop_invalid)
        own_codes, all_labels = _identities(catalogue, catalogue.find(item))
        described, taken = _Features(catalogue, own_codes, forced), {catalogue.find(item)}
        taken |= {catalogue.find(name) for name in (reward, trials) if name and catalogue.has(name)}
        parts.insert(0, described)
    for name in dict.fromkeys(_names(features) + _names(categorical)):
        part = next((part for part in parts if part.table.has(name)), described)
        if part.table.has(reward) and part.table.find(name) == part.table.find(reward):
            raise InputError(f"{name!r} is the reward, so it cannot be a feature")
        part.add(part.table.find(name))
    if features is None:
        notes += described.add_others(taken | {*described.values})
        notes += [
            "Every other column is a feature. Only what is known before an item is shown should be: see --features."
        ]

    _check_left(described.table)
    frame = described.frame(all_labels)
    position = frame.index.get_indexer(labels)[codes] if item is not None else np.cumsum(~log.dropped) - 1
    if described.table is not log and roles[2] is not None:
        log.reject(position < 0, roles[2], f"is not among the items of {described.table.name}")
        _check_left(log)
        if parts[1].values:
            frame = frame.join(parts[1].frame(labels), how="inner")
            position = frame.index.get_indexer(labels)[codes]
    kept = ~log.dropped
    seen = np.bincount(position[kept], n[kept], len(frame)) > 0
    if seen.sum() < 2:
        raise InputError(f"{log.name} has data on {seen.sum()} item(s), and there must be at least 2 to choose from")
    encoded = encoding.encode(frame, seen)
    unseen = f", of which {(~seen).sum():,} have no data" * (not seen.all())
    notes = [*(_count(part.table) for part in parts[::-1]), f"There are {len(frame):,} items{unseen}.", *notes]
    chance = None if chance is None else chance[kept]
    name = log.names[log.find(reward)]
    return Items(family, name, encoded, position[kept], y[kept], n[kept], chance, notes + encoded.notes)
