"""The options by which `compare` and `replay` read a table, in Python and on the command line."""

import dataclasses
from collections.abc import Sequence
from typing import Any

Names = str | Sequence[str] | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOptions:
    """What a table's columns mean, and how it is written.

    Args:
        item: The column that names each row's item.
        reward: The column of clicks, counts or continuous rewards. In a wide table, the items' columns; by default all
            the rest.
        features: The columns that describe an item; by default none.
        categorical: Features or context columns whose numbers stand for categories.
        items: A second table, with the item column and the features.
        context: The columns that describe the user or the moment of each impression.
        time: The column that orders the rows; by default a column of dates, or else the rows' own order.
        unit: The column that names who or what is measured again and again, such as a user.
        propensity: The column with the probability with which the row's item was shown.
        ignore: Columns that are known not to matter.
        wide: Whether the table has a column for each item, and a row for each round with every item's reward.
        minimize: Whether less of the reward is better, as for a cost.
        decimal: A point or a comma, where a column does not show which is its decimal mark.
        encoding: That of a text file, such as cp1251; by default UTF-8, UTF-16 or Windows-1252.
        drop_invalid: Whether to leave out rows with a blank or impossible value, instead of refusing them.
    """

    item: str | None = None
    reward: Names = None
    features: Names = None
    categorical: Names = None
    items: Any = None
    context: Names = None
    time: str | None = None
    unit: str | None = None
    propensity: str | None = None
    ignore: Names = None
    wide: bool = False
    minimize: bool = False
    decimal: str | None = None
    encoding: str | None = None
    drop_invalid: bool = False


def as_names(given: Names) -> list[str]:
    if given is None:
        return []
    return [given] if isinstance(given, str | int) else list(given)
