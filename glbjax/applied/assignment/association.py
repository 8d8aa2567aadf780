"""Tests whether the item that a row shows depends on a column. Each row counts with its inverse propensity."""

from typing import Any

import numpy as np
from scipy import sparse, stats

from glbjax.applied.tables.data import Items

_LEAST_EXPECTED = 5
"""A cell that expects fewer draws is judged as if it expected these, so that one stray row is no discovery."""


def binned(values: np.ndarray, count: int) -> np.ndarray:
    """Numbers up to `count` bins of about equal size from 0. Equal values share a bin, and few get one each."""
    _, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if len(sizes) <= count:
        return codes
    middles = np.cumsum(sizes) - sizes / 2
    return np.unique(middles * count // len(values), return_inverse=True)[1][codes]


def crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Numbers the combinations of two columns of codes from 0."""
    return np.unique(first.astype(np.int64) * (int(second.max()) + 1) + second, return_inverse=True)[1]


def sums(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int | None = None) -> sparse.csr_array:
    """The sum of the values for each pair of codes."""
    return sparse.csr_array((values, (rows, columns)), (rows.max() + 1, width or columns.max() + 1))


def by_shares(items: Items, bins: np.ndarray, strata: np.ndarray, draws: Any = 1.0, as_one: bool = False) -> float:
    """The log p-value of Pearson's test that, within strata, the items have the same shares in all of a few bins.

    Each row stands for that many `draws` of an item. With `as_one`, they were all decided together.
    """
    sizes = np.broadcast_to(draws, len(bins))
    weights = items.weights * sizes
    squares = weights**2 if as_one else items.weights * weights
    shares = sums(strata, items.item, weights / np.maximum(np.bincount(strata, sizes), 1e-300)[strata], items.n_items)
    expected = (sums(bins, strata, sizes) @ shares).toarray()
    observed = sums(bins, items.item, weights, items.n_items).toarray()
    # With propensities, an item's sum varies by as many times more as its typical weight.
    typical = np.maximum(items.per_item(squares) / np.maximum(items.per_item(weights), 1e-300), 1)
    variances = typical * np.maximum(expected, _LEAST_EXPECTED)
    if as_one or items.propensity is not None:
        variances = np.maximum(variances, sums(bins, items.item, squares, items.n_items).toarray())
    n_bins, n_shown = observed.any(axis=1).sum(), observed.any(axis=0).sum()
    if min(n_bins, n_shown) < 2:
        return 0.0
    cells = np.minimum(expected / _LEAST_EXPECTED, 1).sum()
    freedom = max(cells * (1 - 1 / n_bins) * (1 - 1 / n_shown), 1)
    statistic = ((observed - expected) ** 2 / variances).sum()
    return float(max(stats.chi2.logsf(statistic, freedom), -statistic))  # the second, where the first underflows


def by_pairs(items: Items, codes: np.ndarray, strata: np.ndarray, allowed: float = 0.0) -> float:
    """The log p-value of the test that two rows with one value show one item no more often than any two.

    It suits a column with many values. The pairs share no row, so they are independent. An `allowed`
    share of them may keep their item.
    """
    order = np.lexsort((np.random.default_rng(0).random(len(codes)), codes))
    first, second = order[0:-1:2], order[1::2]
    are_alike = codes[first] == codes[second]
    first, second = first[are_alike], second[are_alike]
    if not len(first):
        return 0.0
    weights = items.weights
    if items.propensity is None:
        cells = crossed(strata, items.item)
        weights = np.bincount(strata)[strata] / np.bincount(cells)[cells]
    # If the second item is drawn afresh, each of these terms has the mean 1.
    terms = (items.item[first] == items.item[second]) * weights[second]
    variance = max(terms.var(), weights[second].mean() - 1, 1e-9)
    return float(stats.norm.logsf((terms.mean() - 1 - allowed * (weights.mean() - 1)) * np.sqrt(len(terms) / variance)))


def independent_rows(items: Items) -> np.ndarray:
    """Rows whose items were drawn apart: all of them, or one for each unit if a unit tends to keep its item."""
    rows = np.arange(len(items.item))
    if items.unit is None or by_pairs(items, items.unit, np.zeros_like(rows)) > np.log(1e-3):
        return rows
    shuffled = np.random.default_rng(0).permutation(rows)
    return np.sort(shuffled[np.unique(items.unit[shuffled], return_index=True)[1]])
