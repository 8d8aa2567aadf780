"""The generalized linear model of the items: its fit, whether they differ at all, and what their true means may be."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array
from scipy import optimize, stats

from glbjax import families
from glbjax.applied.tables.items import Items
from glbjax.families.base import Family
from glbjax.solvers.fit import compiled_solve
from glbjax.solvers.kernels.rows import Rows

LEVEL = 0.01
"""The chance of finding a difference between items that are the same."""

_CLEAR = 1e-3
"""The p-value below which the user is warned of overdispersion."""
_RIDGE = 0.1
"""The ridge of a fit that has no finite solution without one."""

# The test of equal means simulates this many tables, or shuffles the rows this often if they are few enough.
_DRAWS = 1999
_SHUFFLES = 399
_SHUFFLE_ROWS = 200_000


def _on_host(formula: Callable[..., Array]) -> Callable[..., np.ndarray]:
    """A formula in a family and some arrays, compiled, for NumPy arrays in float64."""
    compiled = jax.jit(formula)

    @functools.wraps(formula)
    def evaluate(family: Family, *arrays: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            return np.array(compiled(family, *(np.asarray(array, float) for array in arrays)))

    return evaluate


@_on_host
def _mean_at(family: Family, z: Array) -> Array:
    return family.mean(z)


@_on_host
def _variance_at(family: Family, mean: Array) -> Array:
    """The variance of a reward with this mean. It is never 0, so that one can divide by it."""
    return jnp.fmax(family.variance(family.inverse_mean(mean)), 1e-100)


@_on_host
def _unit_deviances(family: Family, observed: Array, mean: Array) -> Array:
    """Twice the loss of one trial under `mean`, less its loss under the observed mean itself."""
    # A mean at the end of its range, such as no click at all, has an infinite z. The loss has stopped changing by 50.
    best = jnp.nan_to_num(family.inverse_mean(observed), posinf=50, neginf=-50)
    z = jnp.nan_to_num(family.inverse_mean(mean), posinf=50, neginf=-50)
    return 2 * family.loss_change(best, z - best, jnp.ones_like(z), observed)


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
        self._items = items
        self._kind = items.family
        self._unit_family: Family = getattr(families, items.family)()
        """The family with a dispersion of 1. `noise` scales its variance."""
        self._arms = items.encoding.arms.to_numpy()
        self._trials = items.per_item(items.trials)
        self._totals = items.per_item(items.reward)
        self._seen = self._trials > 0
        self._residual_freedom = int(self._seen.sum()) - self._arms.shape[1]
        self.pooled = float(self._totals.sum() / self._trials.sum())
        self.warnings: list[str] = []

        self.theta, ridge = self._fit()
        self.fitted = _mean_at(self._unit_family, self._arms @ self.theta)
        self.observed = np.divide(self._totals, self._trials, out=self.fitted.copy(), where=self._seen)
        self.noise, self._noise_freedom = self._noise(items)
        if self._kind == "Bernoulli":  # a single click cannot be overdispersed, so the trials count for less instead
            self._trials = self._trials / self.noise
            self._totals = self._totals / self.noise
            self.noise = 1.0
        self.explained = self._explained()
        self._judge()
        self.coefficients = self._coefficients(ridge)

    @property
    def family(self) -> Family:
        """The family of the rewards, which for a Gaussian has the estimated noise."""
        if self._kind == "Gaussian":
            return families.Gaussian(self.noise**0.5)
        return self._unit_family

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
        return float(np.sqrt(self.noise * self._variance(np.array(self.pooled))))

    def _variance(self, mean: np.ndarray) -> np.ndarray:
        return _variance_at(self._unit_family, mean)

    def _deviance(self, mean: np.ndarray) -> float:
        return float(self._trials @ _unit_deviances(self._unit_family, self.observed, mean))

    def _explained(self) -> float:
        without_features = self._deviance(np.full_like(self.fitted, self.pooled))
        if without_features > 0:
            return max(0.0, 1 - self._deviance(self.fitted) / without_features)
        return 0.0

    def _coefficients(self, ridge: float) -> pd.DataFrame:
        information = (self._arms.T * self._trials * self._variance(self.fitted)) @ self._arms / self.noise
        covariance = np.linalg.pinv(information + ridge * np.eye(len(self.theta)))
        units = self._items.encoding.to_units
        columns = {"coefficient": units @ self.theta, "std_error": np.sqrt(np.diag(units @ covariance @ units.T))}
        return pd.DataFrame(columns, self._items.encoding.arms.columns.rename("feature"))

    def _fit(self) -> tuple[np.ndarray, float]:
        """The maximum-likelihood coefficients, or where there are none, those with a small ridge; and that ridge."""
        if self._kind == "Gaussian":  # least squares needs no tolerance, whatever the units of the amounts
            root = np.sqrt(self._trials)
            targets = self._totals / np.where(self._seen, root, 1)
            return np.linalg.lstsq(self._arms * root[:, None], targets)[0], 0.0
        rows = Rows(self._arms.T, self._trials, self._totals)  # type: ignore[arg-type]
        for ridge in (0.0, _RIDGE):
            with jax.enable_x64(True):
                solved = compiled_solve(self.family, rows, None, ridge=ridge, norm_bound=None, shift=None)
                found = jax.device_get(solved)
            if found.converged:
                return np.array(found.theta), ridge
            if ridge:
                self.warnings.append(f"The fit failed: {found.reason}.")
            else:
                self.warnings.append(
                    "Some coefficient has no finite estimate, as when a category has no reward at all. The fit uses "
                    f"a ridge of {_RIDGE}."
                )
        return np.array(found.theta), _RIDGE

    def _noise(self, items: Items) -> tuple[float, float]:
        """The dispersion of rewards within an item, where rows repeat it, and its degrees of freedom."""
        mean = self.observed[items.item]
        variance = self._variance(self.observed)[items.item]
        usable = items.trials > 0
        if self._kind != "Gaussian":
            usable &= mean > 0
        freedom = int(usable.sum()) - len(np.unique(items.item[usable]))
        squares = (items.reward - items.trials * mean)[usable] ** 2 / (items.trials * variance)[usable]
        within = float(squares.sum() / max(freedom, 1))
        if self._kind == "Gaussian":
            return self._gaussian_noise(within, freedom)
        if not (freedom and within > 1.1 and stats.chi2.sf(squares.sum(), freedom) < _CLEAR):
            return 1.0, np.inf
        outcome = "The simulated counts do too" if self._kind == "Poisson" else "Their trials count for that much less"
        self.warnings.append(
            f"Overdispersion within items: their counts vary {within:.3g} times as much as chance would make them. "
            f"{outcome}."
        )
        return within, freedom

    def _gaussian_noise(self, within: float, freedom: int) -> tuple[float, float]:
        """The variance within the items, or if no item has two rows, around the fit; and its degrees of freedom."""
        # Rewards that the fit matches exactly still need a variance above 0.
        least = 1e-10 * float(np.mean(self.observed**2)) or 1.0
        if freedom:
            return max(within, least), freedom
        self.warnings.append(
            "With one row for each item, noise cannot be told from differences that the features miss. All that the "
            "fit leaves is taken as noise."
        )
        return max(float(np.nan_to_num(self.dispersion)), least), self._residual_freedom

    def _tail(self, statistic: float, freedom: int) -> float:
        """The p-value of a sum of squares, allowing for the error in `noise`."""
        if not freedom or not self._noise_freedom:
            return 1.0
        return float(stats.f.sf(statistic / self.noise / freedom, freedom, min(self._noise_freedom, 1e9)))

    @functools.cached_property
    def chance(self) -> float:
        """The p-value of the hypothesis that all items have one mean; NaN if the table cannot test that.

        Two tests, with Bonferroni's correction: the spread of the items, and what their features explain.
        On sparse or skewed rewards neither is chi-squared, so they are simulated wherever that is affordable.
        """
        items = self._items
        rng = np.random.default_rng(0)
        trials = items.per_item(items.trials)
        root = np.sqrt(np.where(self._seen, trials, 1))
        basis = np.linalg.qr(self._arms * np.sqrt(trials)[:, None])[0]

        def statistics(totals: np.ndarray) -> np.ndarray:
            """For the items' totals along the last axis, the two sums of squares."""
            pooled = totals.sum(axis=-1, keepdims=True) / trials.sum()
            residuals = (totals - trials * pooled) / root / np.sqrt(self._variance(pooled))
            spread = (residuals**2).sum(axis=-1)
            explained = ((residuals @ basis) ** 2).sum(axis=-1)
            return np.stack([spread, explained], axis=-1)

        found = statistics(items.per_item(items.reward))
        rows = len(items.item)
        repeated = rows > self._seen.sum()
        noise_is_known = np.isinf(self._noise_freedom)
        if noise_is_known and self._kind == "Bernoulli":
            totals = rng.binomial(trials.astype(np.int64), self.pooled, (_DRAWS, len(trials)))
        elif noise_is_known:
            totals = rng.poisson(trials * self.pooled, (_DRAWS, len(trials)))
        elif repeated and rows <= _SHUFFLE_ROWS:
            size = np.sqrt(items.trials)
            errors = (items.reward - items.trials * self.pooled) / np.where(size > 0, size, 1)
            shuffled = [items.per_item(size * rng.permutation(errors)) for _ in range(_SHUFFLES)]
            totals = trials * self.pooled + np.array(shuffled)
        elif not repeated and (not self._residual_freedom or len(self.theta) == 1):
            return np.nan
        else:
            spread, explained = found * self._trials.sum() / trials.sum()
            of_spread = self._tail(spread, int(self._seen.sum()) - 1)
            of_features = self._tail(explained, len(self.theta) - 1)
            return min(1.0, 2 * min(of_spread, of_features))
        beyond = (statistics(totals) >= found * (1 - 1e-9) - 1e-9).sum(axis=0)
        return min(1.0, 2 * float(1 + beyond.min()) / (1 + len(totals)))

    @property
    def _has_single_trials(self) -> bool:
        return self._kind == "Bernoulli" and self._trials.max() <= 1

    def _judge(self) -> None:
        """Adds the warnings about the fit."""
        freedom = self._residual_freedom
        if not freedom:
            self.warnings.append("The model has a coefficient for each item, so it cannot shrink their observed means.")
        if self._has_single_trials:
            self.warnings.append(
                "Each item has a single trial. If the rows are impressions, name their item with --item."
            )
        excess = self.dispersion / self.noise
        if not (excess > 1.2 and self._tail(self.dispersion * freedom, freedom) < _CLEAR):
            return
        if self.explained < 0.8 and len(self.theta) > 1:
            self.warnings.append(
                f"Poor fit: the features explain only {self.explained:.0%} of the deviance between the items, so "
                "policies that rely on them may settle on a wrong item."
            )
        self.warnings.append(
            f"Overdispersion: the items vary around the fit {excess:,.1f} times as much as chance would make them. "
            "The standard errors are too small by about the square root of that."
        )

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
            if self._kind == "Poisson":
                return np.exp(log_weight) / self.fitted
            return np.full_like(self.fitted, np.exp(log_weight))

        def surplus(log_weight: float) -> float:
            """By how much the squared residuals exceed what a prior of this weight leads one to expect."""
            prior = prior_pulls(log_weight)[self._seen]
            spread = (1 - 1 / trials) / (prior + 1) if self._kind == "Bernoulli" else self.noise / prior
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
        if self._kind == "Poisson":
            return means, evidence / self.noise
        return means, evidence

    def account(self) -> list[str]:
        """The paragraphs that describe the fit to the user."""
        sentence = f"The {self._kind} fit explains {self.explained:.0%} of the deviance between the items"
        if not np.isnan(self.dispersion):
            sentence += f", and its dispersion is {self.dispersion / self.noise:,.1f}"
        table = self.coefficients.rename_axis(None).rename(columns={"std_error": "standard error"})
        return [f"{sentence}.", table.to_string(float_format="{:.6g}".format)]
