"""The test of whether all the items have one mean, and what their rows are worth for it.

It compares the items within each period, and weighs each by its own variance, as Welch's test does. With one period and
clicks or counts, that is Pearson's chi-squared statistic. Where the items have features, it also asks what those
explain, and takes the more surprising of the two. On sparse or skewed rewards the statistic is not chi-squared, so its
law is then found by drawing or shuffling the table.

Rows that are weighted by propensities, or that come in clusters, get the sandwich errors of Liang and Zeger (1986). The
sums are sparse, since a dense design of millions of rows by thousands of items would not fit in memory.
"""

import itertools
from collections.abc import Callable

import numpy as np
from scipy import stats

from glbjax.applied.assignment import periods
from glbjax.applied.assignment.association import independent_rows, sums
from glbjax.applied.models.fitting import Z
from glbjax.applied.tables.data import Items

LEVEL = 0.01
"""The probability of finding a difference between items that are the same."""

_BATCH = 100
_DRAWS = 2000
_ENOUGH_BEYOND = 100
"""Once this many draws are as extreme as the table, the p-value is known to a tenth, and the drawing stops."""
_LONG_LOG = 50_000
_LONG_LOG_DRAWS = 300
# The chi-squared law is trusted if every item expects this many events, or has this many rows of amounts.
_MANY_EVENTS = 20
_MANY_ROWS = 20_000
_FEW_ITEMS = 12

Draws = tuple[np.ndarray, np.ndarray]
"""Totals of shape (draws, periods, items), and the variances of one trial, of shape (draws, items)."""
_ENOUGH = 30


def item_variances(items: Items, errors: np.ndarray) -> np.ndarray:
    """The variance of one trial of each item, from `errors` that are (reward - trials·any mean)/√trials.

    The variance of all the items counts as one more row of each, so that an item with equal rewards has some.
    """
    sums = items.per_item(np.sqrt(items.trials) * errors)
    trials = items.per_item(items.trials)
    squares = np.maximum(items.per_item(errors**2) - sums**2 / np.where(trials > 0, trials, 1), 0)
    freedom = np.maximum(items.per_item(items.trials > 0) - 1, 0)
    overall = squares.sum() / max(freedom.sum(), 1)
    return np.maximum((squares + overall) / (freedom + 1), 1e-12 * np.mean(errors**2))


class _Test:
    def __init__(self, items: Items, tests_spread: bool) -> None:
        self._trials = items.per_cell(items.trials)
        sizes = self._trials.sum(axis=0)
        self._spread_freedom = np.count_nonzero(sizes) - 1 if tests_spread else 0
        self._basis = np.linalg.qr(items.encoding.arms.to_numpy() * np.sqrt(sizes)[:, None])[0][:, 1:]
        if self._basis.shape[1] == self._spread_freedom:  # the features explain all the spread
            self._basis = self._basis[:, :0]

    @property
    def is_single(self) -> bool:
        """Whether only the spread is tested, so that `log_chance` is the logarithm of a p-value."""
        return self._basis.shape[1] == 0

    def log_chance(self, totals: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """For each of some `Draws`, the logarithm of the lesser p-value by the chi-squared distribution."""
        weights = self._trials / variances[:, None]
        weighted = totals / variances[:, None]
        shares = weights / np.maximum(weights.sum(axis=2, keepdims=True), 1e-300)
        scores = (weighted - shares * weighted.sum(axis=2, keepdims=True)).sum(axis=1)
        information = (weights * (1 - shares)).sum(axis=1)
        overall_shares = weights.sum(axis=1) / weights.sum(axis=(1, 2))[:, None]
        z = scores * np.sqrt((1 - overall_shares) / np.where(information > 0, information, np.inf))
        found = np.zeros(len(z))
        if self._spread_freedom:
            found = stats.chi2.logsf((z**2).sum(axis=1), self._spread_freedom)
        if not self.is_single:
            found = np.minimum(found, stats.chi2.logsf(((z @ self._basis) ** 2).sum(axis=1), self._basis.shape[1]))
        return found

    def calibrated(self, observed: float, draw: Callable[[], Draws], most: int) -> float:
        """The share of tables, this one among them, that are as extreme as it is."""
        beyond = 1
        tables = 1
        while tables < most and beyond < _ENOUGH_BEYOND:
            beyond += int((self.log_chance(*draw()) <= observed * (1 - 1e-9) + 1e-9).sum())
            tables += _BATCH
        return beyond / tables


def of_counts(items: Items, variance: float) -> float:
    """The p-value for clicks or counts that vary as their family says, with that `variance` for one trial."""
    test = _Test(items, tests_spread=True)
    trials = items.per_cell(items.trials)
    totals = items.per_cell(items.reward)
    variances = np.full((1, items.n_items), variance)
    observed = test.log_chance(totals[None], variances)[0]
    if test.is_single and len(trials) == 1 and trials[trials > 0].min() * items.event_rate >= _MANY_EVENTS:
        return float(np.exp(observed))
    rates = (totals.sum(axis=1) / np.maximum(trials.sum(axis=1), 1e-300))[:, None]
    rng = np.random.default_rng(0)

    def draw() -> Draws:
        if items.has_clicks:
            return rng.binomial(trials.astype(np.int64), rates, (_BATCH, *trials.shape)), variances
        return rng.poisson(trials * rates, (_BATCH, *trials.shape)), variances

    return test.calibrated(observed, draw, _DRAWS)


def of_amounts(items: Items) -> float:
    """The p-value for rewards whose variance must be estimated; NaN if the table cannot tell it from a difference."""
    items = items.take(np.flatnonzero(items.trials > 0))
    period = items.period
    rows = items.per_item(None)
    shown = np.count_nonzero(rows)
    dim = items.encoding.arms.shape[1]
    is_repeated = rows.max() > 1
    if not is_repeated and dim in (1, shown):
        return np.nan
    roots = np.sqrt(items.trials)
    levels = np.bincount(period, items.reward) / np.maximum(np.bincount(period, items.trials), 1e-300)
    errors = (items.reward - items.trials * levels[period]) / roots
    if np.abs(errors).max() <= 1e-13 * np.abs(items.reward / roots).max():
        return 1.0
    errors /= errors.std()
    test = _Test(items, tests_spread=is_repeated)

    def summed(some: np.ndarray) -> Draws:
        # With one row for each item, all the spread counts as noise, and only what the features explain is tested.
        variances = item_variances(items, some) if is_repeated else np.full(items.n_items, np.mean(some**2))
        return items.per_cell(roots * some)[None], variances[None]

    observed = test.log_chance(*summed(errors))[0]
    if not is_repeated and shown < _FEW_ITEMS:  # too few to shuffle, so it is the regression's F test
        explained = stats.chi2.isf(np.exp(observed), dim - 1) / shown
        return float(stats.beta.sf(explained, (dim - 1) / 2, (shown - dim) / 2))
    if test.is_single and rows[rows > 0].min() >= _MANY_ROWS:
        return float(np.exp(observed))
    rng = np.random.default_rng(0)
    edges = [0, *(1 + np.flatnonzero(np.diff(period))), len(period)]

    def shuffled() -> Draws:
        for first, end in itertools.pairwise(edges):
            rng.shuffle(errors[first:end])
        return summed(errors)

    def draw() -> Draws:
        totals, variances = zip(*(shuffled() for _ in range(_BATCH)), strict=True)
        return np.concatenate(totals), np.concatenate(variances)

    return test.calibrated(observed, draw, _DRAWS // 2 if len(period) <= _LONG_LOG else _LONG_LOG_DRAWS)


def of_rounds(items: Items) -> float:
    """The p-value where each round has every item's reward, so that the items can be compared within the round."""
    rewards = items.reward.reshape(-1, items.n_items)
    gaps = rewards - rewards.mean(axis=1, keepdims=True)
    means = gaps.mean(axis=0)
    # Taking off the round's mean has taken one item's worth of the noise with it, which is put back.
    noise = (gaps - means) * np.sqrt(items.n_items / (items.n_items - 1))
    return of_amounts(items._replace(reward=(means + noise).ravel()))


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


def of_clusters(items: Items) -> float:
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
    residuals -= items.weights * items.trials * (items.per_item(residuals) / sizes)[items.item]  # a true difference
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
