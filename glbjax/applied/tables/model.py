"""The generalized linear model of the items: its fit, whether they differ at all, and what their true means may be."""

import functools

import jax
import numpy as np
import pandas as pd
from scipy import optimize, special, stats

from glbjax import families
from glbjax.applied.tables.items import Items
from glbjax.families.base import Family
from glbjax.solvers.fit import compiled_solve
from glbjax.solvers.kernels.rows import Rows

LEVEL = 0.01
"""The chance of finding a difference between items that are the same."""

_CLEAR = 1e-3
_RIDGE = 0.1
_DRAWS, _SHUFFLES, _SHUFFLE_ROWS = 1999, 399, 200_000


class Model:
    """Each array has an entry for each item.

    Attributes:
        observed: The mean reward; the fitted one for an item with no data.
        noise: A reward's variance over what the family gives it; for a Gaussian, the variance itself.
        explained: The share of the items' deviance that the features account for.
        warnings: What the user should know about the fit.
    """

    def __init__(self, items: Items) -> None:
        self._items, self._kind, self._arms = items, items.family, items.encoding.arms.to_numpy()
        self._n, self._total = items.per_item(items.trials), items.per_item(items.reward)
        self._seen, self.warnings = self._n > 0, list[str]()
        self.pooled = float(self._total.sum() / self._n.sum())
        self._spare = int(self._seen.sum()) - self._arms.shape[1]

        self.theta, ridge = self._fit()
        self.fitted = self._mean(self._arms @ self.theta)
        self.observed = np.divide(self._total, self._n, out=self.fitted.copy(), where=self._seen)
        self.noise, self._noise_freedom = self._noise(items)
        if self._kind == "Bernoulli":  # a single click cannot be overdispersed, so the trials count for less instead
            self._n, self._total, self.noise = self._n / self.noise, self._total / self.noise, 1.0
        null, left = self._deviance(np.full_like(self.fitted, self.pooled)), self._deviance(self.fitted)
        self.explained = max(0.0, 1 - left / null) if null > 0 else 0.0
        self._judge()

        information = (self._arms.T * self._n * self._variance(self.fitted)) @ self._arms / self.noise
        covariance, units = np.linalg.pinv(information + ridge * np.eye(len(self.theta))), items.encoding.to_units
        columns = {"coefficient": units @ self.theta, "std_error": np.sqrt(np.diag(units @ covariance @ units.T))}
        self.coefficients = pd.DataFrame(columns, items.encoding.arms.columns.rename("feature"))

    @property
    def family(self) -> Family:
        return families.Gaussian(self.noise**0.5) if self._kind == "Gaussian" else getattr(families, self._kind)()

    @property
    def dispersion(self) -> float:
        """`noise`, for the items' means around the fit, by Pearson's statistic; NaN if the fit is exact."""
        return float(self._pearson(self.observed, self.fitted)) / self._spare if self._spare else np.nan

    @property
    def reward_spread(self) -> float:
        """The standard deviation of one reward of an average item."""
        return float(np.sqrt(self.noise * self._variance(np.array(self.pooled))))

    def _mean(self, z: np.ndarray) -> np.ndarray:
        return special.expit(z) if self._kind == "Bernoulli" else np.exp(z) if self._kind == "Poisson" else z

    def _variance(self, mean: np.ndarray) -> np.ndarray:
        if self._kind == "Gaussian":
            return np.ones_like(mean)
        return np.maximum(mean * (1 - mean) if self._kind == "Bernoulli" else mean, 1e-100)

    def _pearson(self, observed: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return (self._n * (observed - mean) ** 2 / self._variance(mean)).sum(axis=-1)

    def _deviance(self, mean: np.ndarray) -> float:
        if self._kind == "Gaussian":
            return float(self._pearson(self.observed, mean))
        misses = special.kl_div(1 - self.observed, 1 - mean) if self._kind == "Bernoulli" else 0
        return float(2 * self._n @ (special.kl_div(self.observed, mean) + misses))

    def _fit(self) -> tuple[np.ndarray, float]:
        """The maximum-likelihood coefficients, or where there are none, those with a small ridge; and that ridge."""
        if self._kind == "Gaussian":
            root = np.sqrt(self._n)
            return np.linalg.lstsq(self._arms * root[:, None], self._total / np.where(self._seen, root, 1))[0], 0.0
        rows = Rows(self._arms.T, self._n, self._total)  # type: ignore[arg-type]
        for ridge in (0.0, _RIDGE):
            with jax.enable_x64(True):
                found = jax.device_get(
                    compiled_solve(self.family, rows, None, ridge=ridge, norm_bound=None, shift=None)
                )
            if found.converged:
                return np.array(found.theta), ridge
            self.warnings.append(
                f"The fit failed: {found.reason}."
                if ridge
                else "Some coefficient has no finite estimate, as when a category has no reward at all. The fit uses "
                f"a ridge of {_RIDGE}."
            )
        return np.array(found.theta), _RIDGE

    def _noise(self, items: Items) -> tuple[float, float]:
        """The dispersion of rewards within an item, where rows repeat it, and its degrees of freedom."""
        mean = self.observed[items.item]
        usable = (items.trials > 0) & ((mean > 0) | (self._kind == "Gaussian"))
        freedom = int(usable.sum()) - len(np.unique(items.item[usable]))
        squares = (items.reward - items.trials * mean)[usable] ** 2 / (items.trials * self._variance(mean))[usable]
        within = float(squares.sum() / max(freedom, 1))
        if self._kind != "Gaussian" and freedom and within > 1.1 and stats.chi2.sf(squares.sum(), freedom) < _CLEAR:
            outcome = (
                "The simulated counts do too" if self._kind == "Poisson" else "Their trials count for that much less"
            )
            self.warnings.append(
                f"Overdispersion within items: their counts vary {within:.3g} times as much as chance would make them. "
                f"{outcome}."
            )
            return within, freedom
        if self._kind != "Gaussian":
            return 1.0, np.inf
        least = 1e-10 * float(np.mean(self.observed**2)) or 1.0  # of rewards that the fit matches exactly
        if freedom:
            return max(within, least), freedom
        self.warnings.append(
            "With one row for each item, noise cannot be told from differences that the features miss. All that the "
            "fit leaves is taken as noise."
        )
        return max(float(np.nan_to_num(self.dispersion)), least), self._spare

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
        rng, n = np.random.default_rng(0), items.per_item(items.trials)
        root, rows = np.sqrt(np.where(self._seen, n, 1)), len(items.item)
        basis = np.linalg.qr(self._arms * np.sqrt(n)[:, None])[0]

        def statistics(totals: np.ndarray) -> np.ndarray:
            pooled = totals.sum(axis=-1, keepdims=True) / n.sum()
            white = (totals - n * pooled) / root / np.sqrt(self._variance(pooled))
            return np.stack([(white**2).sum(axis=-1), ((white @ basis) ** 2).sum(axis=-1)], axis=-1)

        found, repeated = statistics(items.per_item(items.reward)), rows > self._seen.sum()
        if np.isinf(self._noise_freedom) and self._kind == "Bernoulli":
            totals = rng.binomial(n.astype(np.int64), self.pooled, (_DRAWS, len(n)))
        elif np.isinf(self._noise_freedom):
            totals = rng.poisson(n * self.pooled, (_DRAWS, len(n)))
        elif repeated and rows <= _SHUFFLE_ROWS:
            size = np.sqrt(items.trials)
            errors = (items.reward - items.trials * self.pooled) / np.where(size > 0, size, 1)
            totals = n * self.pooled + np.array(
                [items.per_item(size * rng.permutation(errors)) for _ in range(_SHUFFLES)]
            )
        elif not repeated and (not self._spare or len(self.theta) == 1):
            return np.nan
        else:
            tails = map(self._tail, found * self._n.sum() / n.sum(), (int(self._seen.sum()) - 1, len(self.theta) - 1))
            return min(1.0, 2 * min(tails))
        beyond = (statistics(totals) >= found * (1 - 1e-9) - 1e-9).sum(axis=0)
        return min(1.0, 2 * float(1 + beyond.min()) / (1 + len(totals)))

    def _judge(self) -> None:
        if not self._spare:
            self.warnings.append("The model has a coefficient for each item, so it cannot shrink their observed means.")
        if self._kind == "Bernoulli" and self._n.max() <= 1:
            self.warnings.append(
                "Each item has a single trial. If the rows are impressions, name their item with --item."
            )
        excess = self.dispersion / self.noise
        if not (excess > 1.2 and self._tail(self.dispersion * self._spare, self._spare) < _CLEAR):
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
        n, mean = self._n[self._seen], self.fitted[self._seen]
        squares = (self.observed[self._seen] - mean) ** 2 / self._variance(mean)

        def weight(log: float, mean: np.ndarray) -> np.ndarray:
            """The pulls that the prior is worth. For counts, its spread is in proportion to its mean."""
            return np.exp(log) / (mean if self._kind == "Poisson" else np.ones_like(mean))

        def surplus(log: float) -> float:
            prior = weight(log, mean)
            spread = (1 - 1 / n) / (prior + 1) if self._kind == "Bernoulli" else self.noise / prior
            return float((squares / (self.noise / n + spread)).sum() - self._spare * (1 + 1e-6))

        # Single trials say nothing of the spread around the fit.
        if self._spare and (surplus(40) <= 0 or (self._kind == "Bernoulli" and n.max() <= 1)):
            return self.fitted, None
        # A fit with a coefficient for each item says nothing of the spread. The prior is then worth about one pull.
        log = 0.0 if not self._spare or surplus(-20) >= 0 else optimize.brentq(surplus, -20, 40)
        prior = weight(log, self.fitted)
        evidence = self._n + prior
        return (self._total + prior * self.fitted) / evidence, evidence / (self.noise if self._kind == "Poisson" else 1)

    def account(self) -> list[str]:
        table = self.coefficients.rename_axis(None).rename(columns={"std_error": "standard error"})
        dispersion = "" if np.isnan(self.dispersion) else f", and its dispersion is {self.dispersion / self.noise:,.1f}"
        return [
            f"The {self._kind} fit explains {self.explained:.0%} of the deviance between the items{dispersion}.",
            table.to_string(float_format="{:.6g}".format),
        ]
