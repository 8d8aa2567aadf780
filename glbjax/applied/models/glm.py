"""The generalized linear model of the items: its fit, whether they differ at all, and what their true means may be."""

import functools

import numpy as np
import pandas as pd
from scipy import optimize, stats

from glbjax import families
from glbjax.applied.assignment import periods
from glbjax.applied.models import equality, fitting
from glbjax.applied.models.fitting import BestItem, on_host, variance_at
from glbjax.applied.tables.data import Items
from glbjax.families.base import Family

CLEAR = 1e-3
"""The p-value below which the user is warned of overdispersion."""
_RIDGE = 0.1
"""The ridge of a fit that has no finite solution without one."""


class Model:
    """The fit to some items, with its diagnostics. Each array has an entry for each item, unless it says otherwise.

    Attributes:
        theta: The coefficients of the encoded features.
        coefficients: The same in the table's own units, with standard errors.
        pooled: The mean reward over all the items.
        fitted: The mean reward under the fit.
        observed: The mean reward; the fitted one for an item with no data.
        noise: A reward's variance over what the family gives it; for a Gaussian, the variance itself.
        explained: The share of the items' deviance that the features account for.
        warnings: What the user should know about the fit.
    """

    def __init__(self, items: Items) -> None:
        self._given = items
        items = periods.levelled(items)
        self._items = items
        self._variance = functools.partial(variance_at, items.family)
        self._arms = items.encoding.arms.to_numpy()
        counted = items if items.is_simple else equality.as_independent(self._given)
        self._trials = items.per_item(counted.trials)
        self._totals = items.per_item(counted.reward)
        self._seen = self._trials > 0
        self._residual_freedom = int(self._seen.sum()) - self._arms.shape[1]
        self.pooled = float(self._totals.sum() / self._trials.sum())
        self.warnings: list[str] = []

        self.theta, ridge = self._fit()
        self.fitted = on_host(items.family.mean, self._arms @ self.theta)
        self.observed = np.divide(self._totals, self._trials, out=self.fitted.copy(), where=self._seen)
        self.noise, self._noise_freedom = self._noise(items)
        if not items.is_simple and not items.has_amounts:  # the sandwich has allowed for the overdispersion already
            self._trials = self._trials * self.noise
            self._totals = self._totals * self.noise
        if items.has_clicks:  # a single click cannot be overdispersed, so the trials count for less instead
            self._trials = self._trials / self.noise
            self._totals = self._totals / self.noise
            self.noise = 1.0
        self.explained = self._explained()
        self.coefficients = self._coefficients(ridge, self._judged_excess())

    @property
    def family(self) -> Family:
        """The family of the rewards, which for a Gaussian has the estimated noise."""
        if self._items.has_amounts:
            return families.Gaussian(self.noise**0.5)
        return self._items.family

    @property
    def dispersion(self) -> float:
        """The `noise` that the items' means show around the fit, by Pearson's statistic; NaN if the fit is exact."""
        if not self._residual_freedom:
            return np.nan
        pearson = (self._trials * (self.observed - self.fitted) ** 2 / self._variance(self.fitted)).sum()
        return float(pearson) / self._residual_freedom

    @property
    def reward_spread(self) -> float:
        """The standard deviation of one reward of an average item."""
        return float(np.sqrt(self.noise * self._variance(self.pooled)))

    def _explained(self) -> float:
        # A mean at the end of its range, such as no click at all, has an infinite z, for which 50 will do.
        means = np.broadcast_arrays(self.observed, self.fitted, self.pooled)
        z = np.nan_to_num(on_host(self.family.inverse_mean, means), posinf=50, neginf=-50)
        left, whole = (
            on_host(self.family.loss_change, z[0], one - z[0], self._trials, self._totals).sum() for one in z[1:]
        )
        return max(0.0, float(1 - left / whole)) if whole > 0 else 0.0

    @functools.cached_property
    def _noises(self) -> np.ndarray:
        """Each item's own `noise`. Only amounts that have several rows for an item can tell it from the others'."""
        items = self._items
        if not self._items.has_amounts or items.per_item(None).max() == 1:
            return np.full_like(self.fitted, self.noise)
        errors = (items.reward - items.trials * self.observed[items.item]) / np.sqrt(np.maximum(items.trials, 1e-300))
        return np.maximum(equality.item_variances(items, errors), 1e-12 * self.noise)

    def _coefficients(self, ridge: float, excess: float) -> pd.DataFrame:
        """The standard errors allow for each item's own noise, and for an `excess` of variance around the fit."""
        weights = self._trials * self._variance(self.fitted) / self.noise
        penalty = ridge * np.eye(len(self.theta))
        inverse = np.linalg.pinv((self._arms.T * weights) @ self._arms + penalty)
        spread = (self._arms.T * weights * self._noises / self.noise) @ self._arms + penalty
        encoding = self._items.encoding
        covariance = excess * inverse @ spread @ inverse
        return fitting.in_units(self._items, encoding.to_units, self.theta, covariance, encoding.arms.columns)

    def _is_separated(self) -> bool:
        """Whether some direction lowers only the items with no reward, and raises only those with nothing else."""
        arms, trials, totals = self._arms[self._seen], self._trials[self._seen], self._totals[self._seen]
        signs = self._items.has_clicks * (totals >= trials * (1 - 1e-12)) - 1.0 * (totals == 0)
        if self._items.has_amounts or not signs.any():
            return False
        gains = signs[:, None] * arms
        others = arms[signs == 0]
        zeros = np.zeros(len(arms))
        found = optimize.linprog(-gains.sum(axis=0), -gains, zeros, others, zeros[signs == 0], (-1, 1))
        return bool(found.success and -found.fun > 1e-6)

    def _fit(self) -> tuple[np.ndarray, float]:
        """The maximum-likelihood coefficients, or where there are none, those with a small ridge; and that ridge."""
        ridge = 0.0
        if self._is_separated():
            ridge = _RIDGE
            self.warnings.append(
                "Some coefficient has no finite estimate, as when a category has no reward at all. The fit uses "
                f"a ridge of {_RIDGE}."
            )
        center, scale = fitting.standard_units(self._items)
        standard = (self._totals - center * self._trials) / scale
        rows = fitting.Rows(np.zeros(len(standard), int), self._arms, self._trials, standard)
        found = fitting.fit(self._items.family, rows, ridge * np.eye(self._arms.shape[1]))
        if found.failure:
            self.warnings.append(found.failure)
        theta = scale * found.coefficients[0]
        theta[0] += center
        return theta, ridge

    def _noise(self, items: Items) -> tuple[float, float]:
        """The dispersion of rewards within an item, where rows repeat it, and its degrees of freedom."""
        mean = self.observed[items.item]
        variance = self._variance(self.observed)[items.item]
        usable = items.trials > 0
        if not self._items.has_amounts:
            usable &= mean > 0
        freedom = int(usable.sum()) - len(np.unique(items.item[usable]))
        freedom = max(0, freedom - len(np.unique(items.period[usable])) + 1) if usable.any() else 0
        squares = (items.reward - items.trials * mean)[usable] ** 2 / (items.trials * variance)[usable]
        within = float(squares.sum() / max(freedom, 1))
        if self._items.has_amounts:
            return self._gaussian_noise(within, freedom)
        if not (freedom and within > 1.1 and stats.chi2.sf(squares.sum(), freedom) < CLEAR):
            return 1.0, np.inf
        outcome = "Their trials count for that much less" if items.has_clicks else "The simulated counts do too"
        self.warnings.append(
            f"Overdispersion within items: their counts vary {within:.3g} times as much as chance would make them. "
            f"{outcome}."
        )
        return within, freedom

    def _gaussian_noise(self, within: float, freedom: int) -> tuple[float, float]:
        """The variance within the items, or if no item has two rows, around the fit; and its degrees of freedom."""
        # Rewards that the fit matches exactly still need a variance above 0.
        least = 1e-10 * float(np.var(self.observed)) + 1e-26 * float(np.mean(self.observed**2)) or 1.0
        if freedom:
            return max(within, least), freedom
        self.warnings.append(
            "With one row for each item, noise cannot be told from differences that the features miss. All that the "
            "fit leaves is taken as noise."
        )
        return max(float(np.nan_to_num(self.dispersion)), least), self._residual_freedom

    @functools.cached_property
    def chance(self) -> float:
        """The p-value of the hypothesis that all items have one mean; NaN if the table cannot test that."""
        if not self._given.is_simple:
            return equality.of_clusters(self._given)
        if self._given.is_wide:
            return equality.of_rounds(self._given)
        if np.isinf(self._noise_freedom):
            return equality.of_counts(self._given, self.reward_spread**2)
        return equality.of_amounts(self._given)

    @property
    def comparable_trials(self) -> np.ndarray:
        """What each item's trials are worth for a comparison, which is nothing in a period with no other item."""
        trials = self._given.per_cell(self._given.trials)
        with_others = (trials * (1 - trials / np.maximum(trials.sum(axis=1, keepdims=True), 1e-300))).sum(axis=0)
        totals = trials.sum(axis=0)
        return self._trials * with_others / np.maximum(totals * (1 - totals / totals.sum()), 1e-300)

    def best(self) -> BestItem:
        """The item whose posterior has the highest lower bound, so that a few lucky trials do not make one the best."""
        means, evidence = self.posterior()
        if evidence is not None:
            noise = self.noise if self._items.has_amounts else 1.0  # the evidence of counts allows for theirs
            means = means - fitting.Z * np.sqrt(noise * self._variance(means) / evidence)
        means = np.where(self._seen, means, -np.inf)
        # Where the fit leaves nothing but chance, items with equal features have equal means, and the data decide.
        surprises = (self.observed - self.fitted) * np.sqrt(self._trials)
        item = int(np.where(means >= means.max() - 1e-9 * np.ptp(means[self._seen]), surprises, -np.inf).argmax())
        value = float(self.observed[item])
        worth = self._trials[item] / self._noises[item]
        if self._items.has_amounts:
            rows = self._items.per_item(None)[item]
            mean = fitting.around(value, 1 / worth, rows - 1 if rows > 1 else self._noise_freedom)
        else:
            mean = fitting.of_rate(self._items.has_clicks, value, worth)
        return BestItem(item, mean, float(self._given.per_item(self._given.trials)[item]))

    @property
    def _has_single_trials(self) -> bool:
        return self._items.has_clicks and self._given.per_item(self._given.trials).max() <= 1

    def _judged_excess(self) -> float:
        """Adds the warnings about the fit. Returns by what factor the items vary around it, if that is clear, or 1."""
        freedom = self._residual_freedom
        if not freedom:
            self.warnings.append("The model has a coefficient for each item, so it cannot shrink their observed means.")
        if self._has_single_trials:
            self.warnings.append(
                "Each item has a single trial. If the rows are impressions, name their item with --item."
            )
        excess = self.dispersion / self.noise
        if not (excess > 1.2 and stats.f.sf(excess, freedom, min(self._noise_freedom, 1e9)) < CLEAR):
            return 1.0
        if len(self.theta) == 1:  # items with no features are expected to differ
            return excess
        if self.explained < 0.8:
            self.warnings.append(
                f"Poor fit: the features explain only {self.explained:.0%} of the deviance between the items, so "
                "policies that rely on them may settle on a wrong item."
            )
        self.warnings.append(
            f"Overdispersion: the items vary around the fit {excess:,.1f} times as much as chance would make them. "
            "The standard errors allow for that."
        )
        return excess

    def posterior(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Each item's posterior mean, and the pulls that it is worth; None if the fit leaves nothing but chance.

        The prior is conjugate, with the fit as its mean. Its spread makes the items' squared residuals as large as
        they are expected to be, as in the moment estimators of Williams (1982) and of Paule and Mandel (1982).
        """
        freedom = self._residual_freedom
        trials = self._trials[self._seen]
        squares = ((self.observed - self.fitted) ** 2 / self._variance(self.fitted))[self._seen]

        def prior_pulls(log_weight: float) -> np.ndarray:
            """The pulls that the prior is worth. For counts, its spread is in proportion to its mean."""
            if isinstance(self._items.family, families.Poisson):
                return np.exp(log_weight) / self.fitted
            return np.full_like(self.fitted, np.exp(log_weight))

        def surplus(log_weight: float) -> float:
            """By how much the squared residuals exceed what a prior of this weight leads one to expect."""
            prior = prior_pulls(log_weight)[self._seen]
            spread = (1 - 1 / trials) / (prior + 1) if self._items.has_clicks else self.noise / prior
            return float((squares / (self.noise / trials + spread)).sum() - freedom * (1 + 1e-6))

        # Single trials say nothing of the spread around the fit.
        if freedom and (surplus(40) <= 0 or self._has_single_trials):
            return self.fitted, None
        # Nor does a fit with a coefficient for each item. The prior is then worth about one pull.
        log_weight = 0.0
        if freedom and surplus(-20) < 0:
            log_weight = optimize.brentq(surplus, -20, 40)
        prior = prior_pulls(log_weight)
        evidence = self._trials + prior
        means = (self._totals + prior * self.fitted) / evidence
        if isinstance(self._items.family, families.Poisson):
            return means, evidence / self.noise
        return means, evidence
