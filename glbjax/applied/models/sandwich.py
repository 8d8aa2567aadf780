"""Errors for rows that are weighted by propensities, or that come in clusters (Liang and Zeger 1986).

The sums are sparse, since a dense design of millions of rows by thousands of items would not fit in memory.
"""

import numpy as np
from scipy import stats

from glbjax.applied.assignment import periods
from glbjax.applied.assignment.association import independent_rows, sums
from glbjax.applied.models.equality import item_variances
from glbjax.applied.models.fitting import Z
from glbjax.applied.tables.data import Items

_ENOUGH = 30


def _residuals(items: Items) -> np.ndarray:
    """Each row's weighted reward, less what it would be if all the items had the mean of its period or round."""
    rows = items.scaled(items.weights)
    group = np.arange(len(items.item)) // items.n_items if items.is_wide else items.period
    levels = np.bincount(group, rows.reward) / np.maximum(np.bincount(group, rows.trials), 1e-300)
    return rows.reward - rows.trials * levels[group]


def _covariance(items: Items, residuals: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """That of the items' scores. A row adds its residual to its own item's, and takes it off all by their shares."""
    trials = items.per_cell(items.weights * items.trials)
    shares = trials / np.maximum(trials.sum(axis=1, keepdims=True), 1e-300)
    own = sums(clusters, items.item, residuals, items.n_items)
    taken = sums(clusters, items.period, residuals)
    cross = (own.T @ taken) @ shares
    return (own.T @ own).toarray() - cross - cross.T + shares.T @ ((taken.T @ taken) @ shares)


def chance(items: Items) -> float:
    """The p-value of the score test that all the items have one mean.

    The residuals of a small item understate its variance if it has missed the rare large rewards. So a second test
    gives all the items one variance, and both must agree.
    """
    residuals = _residuals(items)
    if np.abs(residuals).max() <= 1e-13 * np.abs(items.reward * items.weights).max():
        return 1.0
    rows = np.arange(len(items.item))
    draws = items.clusters if len(independent_rows(items)) < len(rows) else rows
    roots = items.weights * np.sqrt(items.trials)
    pooled = (np.bincount(draws, residuals) ** 2).sum() / (roots**2).sum() * _covariance(items, roots, rows)
    covariances = [_covariance(items, residuals, items.clusters), pooled]
    scores = items.per_item(residuals)
    statistic = min(scores @ np.linalg.pinv(one, 1e-10, hermitian=True) @ scores for one in covariances)
    n_clusters = len(np.unique(items.clusters))
    freedom = np.count_nonzero(items.per_item(items.trials)) - 1
    if n_clusters - 1 <= freedom:
        return 1.0
    # The statistic over the number of clusters is an R², whose law allows for there being few.
    return float(stats.beta.sf(statistic / n_clusters, freedom / 2, (n_clusters - 1 - freedom) / 2))


def clustering(items: Items, clusters: np.ndarray) -> float:
    """The log p-value of the hypothesis that the scores vary no more between these clusters than between rows."""
    residuals = _residuals(items)
    sizes = np.maximum(items.per_item(items.weights * items.trials), 1e-300)
    together, apart = (
        (np.diag(_covariance(items, residuals, groups)) / sizes).sum() for groups in (clusters, items.clusters)
    )
    if not apart > 0:
        return 0.0
    parts = np.bincount(clusters, residuals**2 / sizes[items.item])
    freedom = parts.sum() ** 2 / (parts**2).sum() * (np.count_nonzero(items.per_item(None)) - 1)
    return float(stats.chi2.logsf(freedom * together / apart, freedom))


def change_by_weights(items: Items) -> float:
    """The log p-value of the hypothesis that the weights leave the gaps between the items' means as they are."""
    plain = 1 / np.maximum(items.per_item(items.trials), 1e-300)[items.item]
    weighted = items.weights / np.maximum(items.per_item(items.weights * items.trials), 1e-300)[items.item]
    changes = items.per_item((weighted - plain) * items.reward)
    means = items.per_item(plain * items.reward)[items.item]
    noise = ((items.reward - items.trials * means) ** 2).sum() / items.trials.sum()
    if items.has_clicks:
        noise = items.pooled * (1 - items.pooled)
    variances = noise * items.per_item((weighted - plain) ** 2 * items.trials)
    changes, variances = changes[variances > 0], variances[variances > 0]
    if len(changes) < 2:
        return 0.0
    changes -= np.average(changes, weights=1 / variances)
    return float(stats.chi2.logsf((changes**2 / variances).sum(), len(changes) - 1))


def worth(items: Items) -> np.ndarray:
    """A factor for each row: if it counts that often, the errors of independent rows are right for the items' means."""
    rows = periods.levelled(items.scaled(items.weights))
    trials = np.maximum(rows.per_item(rows.trials), 1e-300)
    means = rows.per_item(rows.reward) / trials
    residuals = rows.reward - rows.trials * means[items.item]
    squares = sums(items.clusters, items.item, residuals, items.n_items).power(2).sum(axis=0)
    sizes = sums(items.clusters, items.item, rows.trials, items.n_items).power(2).sum(axis=0)
    freedom = np.maximum(trials**2 / np.maximum(sizes, 1e-300) - 1, 1)
    variances = squares * (1 + 1 / freedom) * (stats.t.ppf(0.975, freedom) / Z) ** 2
    of_one_trial = means * (1 - means) if items.has_clicks else means
    if items.has_amounts:
        of_one_trial = item_variances(items, residuals / items.weights / np.sqrt(np.maximum(items.trials, 1e-300)))
    found = np.divide(variances, of_one_trial, out=np.zeros_like(variances), where=of_one_trial > 0)
    # A few events or clusters cannot show that the rows are worth more than independent ones.
    independent = np.maximum(items.per_item(items.weights * rows.trials), 1e-300)
    events = freedom if items.has_amounts else np.minimum(freedom, of_one_trial * trials**2 / independent)
    found = np.where((events > _ENOUGH) & (found > 0), found, np.maximum(found, independent))
    return items.weights * (trials / found)[items.item]


def as_independent(items: Items) -> Items:
    """The rows, levelled, and each counted for what it is worth."""
    return periods.levelled(items.scaled(items.weights)).scaled(worth(items) / items.weights)
