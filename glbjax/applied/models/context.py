"""The model of a log with a context: each item has its own effect, and its own response to each context column.

A prior pulls every item toward what all of them share, and toward the items with like features. Its two spreads, for
the own effects and for the responses, are those under which the log is likeliest. So a rare item stays near the rest,
and a context that does not matter is shrunk away.
"""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, optimize, stats

from glbjax import families
from glbjax.applied.models import intervals
from glbjax.applied.models.formulas import loss_terms, mean_at, natural_at, variance_at
from glbjax.applied.models.glm import CLEAR
from glbjax.applied.models.intervals import BestItem, Interval
from glbjax.applied.tables.data import Items
from glbjax.families.base import Family

_SPREADS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_FIRST_SPREADS = (1.0, 0.3)
_WIDE_SPREADS = (3.0, 3.0)
_SHARED_VARIANCES = (100.0, 4.0)
"""The prior variances of the intercept and of the other coefficients that all the items share."""
_SAMPLE = 50_000


class _Rows(NamedTuple):
    """Some rows of the log, sorted by item. Amounts are standardised."""

    item: np.ndarray
    context: np.ndarray
    trials: np.ndarray
    reward: np.ndarray

    def take(self, chosen: np.ndarray) -> "_Rows":
        return _Rows(*(array[chosen] for array in self))

    def natural(self, coefficients: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", self.context, coefficients[self.item])

    def parts(self, n_items: int) -> list[slice]:
        """Each item's rows."""
        return [slice(*ends) for ends in itertools.pairwise(np.searchsorted(self.item, np.arange(n_items + 1)))]

    def sums(self, n_items: int, weights: np.ndarray) -> np.ndarray:
        """Σ weight·z for each item, of shape (items, columns)."""
        return np.array([weights[part] @ self.context[part] for part in self.parts(n_items)])

    def grams(self, n_items: int, weights: np.ndarray) -> np.ndarray:
        """Σ weight·z zᵀ for each item, of shape (items, columns, columns)."""
        return np.array([(self.context[part].T * weights[part]) @ self.context[part] for part in self.parts(n_items)])


class _Fit(NamedTuple):
    coefficients: np.ndarray
    """Of shape (items, columns)."""
    covariance: np.ndarray
    """That of the posterior, for the coefficients row by row."""


class ContextModel:
    """The fit to a log with a context.

    Attributes:
        family: The family of the rewards, which for a Gaussian has the estimated noise.
        noise: A reward's variance over what the family gives it; for a Gaussian, the variance itself.
        effects: Each item's coefficients of the encoded context, of shape (items, columns).
        uncertainty: A square root of their posterior covariance.
        contexts: The log's encoded contexts, or a sample of them that follows the rows' trials.
        coefficients: The same as `effects` in the table's own units, with standard errors.
        chance: The p-value of the hypothesis that the items have one mean in every context.
        worth: The mean reward that choosing by context gains over the best single item, on held-out rows.
        warnings: What the user should know about the fit.
    """

    def __init__(self, items: Items) -> None:
        assert items.context is not None
        self._items = items
        self._unit: Family = getattr(families, items.family)()
        self._shape = (items.n_items, items.context.arms.shape[1])
        self.warnings: list[str] = []
        self._center = 0.0
        self._scale = 1.0
        if items.family == "Gaussian":
            self._center = items.pooled
            self._scale = float(np.sqrt(((items.reward - items.trials * items.pooled) ** 2).sum() / items.trials.sum()))
            self._scale = self._scale or 1.0
        standard = (items.reward - items.trials * self._center) / self._scale
        every = _Rows(items.item, items.context.arms.to_numpy(), items.trials, standard)
        rows = every.take(np.argsort(items.item, kind="stable"))
        rows = rows.take(rows.trials > 0)
        rng = np.random.default_rng(0)
        self.contexts = rows.context
        if len(rows.item) > _SAMPLE or np.ptp(rows.trials) > 0:
            self.contexts = rng.choice(rows.context, _SAMPLE, p=rows.trials / rows.trials.sum())

        self._dispersion = 1.0
        self._dispersion = self._estimated_dispersion(rows)
        self._fit = self._shrunk_fit(rows)
        self.noise = self._dispersion * self._scale**2
        self.family = families.Gaussian(self.noise**0.5) if items.family == "Gaussian" else self._unit
        self.effects = self._scale * self._fit.coefficients
        self.effects[:, 0] += self._center
        self.uncertainty = self._scale * np.linalg.cholesky(self._fit.covariance)
        self.coefficients = self._in_units()
        self.chance = self._chance(rows)
        is_held_out = rng.random(len(rows.item)) < 0.5
        self.worth = self._worth(rows.take(~is_held_out), rows.take(is_held_out))

    def _precision(self, spreads: tuple[float, float]) -> np.ndarray:
        """The prior's, for these spreads of the own effects and of the responses."""
        n_items, width = self._shape
        features = self._items.encoding.arms.to_numpy()[:, 1:]
        likeness = np.eye(n_items) + features @ features.T / max(1, features.shape[1])
        own, response = (
            np.linalg.inv(shared + spread**2 * likeness)
            for shared, spread in zip(_SHARED_VARIANCES, spreads, strict=True)
        )
        is_intercept = np.arange(width) == 0
        return np.kron(own, np.diag(1.0 * is_intercept)) + np.kron(response, np.diag(1.0 * ~is_intercept))

    def _likelihood(self, rows: _Rows, coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The loss, with its gradient and Hessian in the coefficients, row by row."""
        terms = loss_terms(self._unit, rows.natural(coefficients), rows.trials, rows.reward) / self._dispersion
        n_items = len(coefficients)
        return terms[0].sum(), rows.sums(n_items, terms[1]).ravel(), linalg.block_diag(*rows.grams(n_items, terms[2]))

    def _fitted(self, rows: _Rows, precision: np.ndarray) -> _Fit:
        """The posterior's mode. The size of `precision` tells how many items there are."""
        shape = (len(precision) // self._shape[1], self._shape[1])
        start = np.zeros(shape)
        start[:, 0] = natural_at(self._unit, np.array((rows.reward.sum() + 0.5) / (rows.trials.sum() + 1)))
        # In units of standard errors at the start, one tolerance suits every table.
        root = np.linalg.inv(np.linalg.cholesky(self._likelihood(rows, start)[2] + precision)).T
        known: dict[bytes, tuple[float, np.ndarray, np.ndarray]] = {}

        def objective(white: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            if white.tobytes() not in known:
                theta = start.ravel() + root @ white
                loss, gradient, hessian = self._likelihood(rows, theta.reshape(shape))
                known.clear()
                known[white.tobytes()] = (
                    loss + theta @ precision @ theta / 2,
                    root.T @ (gradient + precision @ theta),
                    root.T @ (np.nan_to_num(hessian, posinf=1e100, neginf=-1e100) + precision) @ root,
                )
            return known[white.tobytes()]

        found = optimize.minimize(
            lambda white: objective(white)[:2],
            np.zeros(start.size),
            jac=True,
            hess=lambda white: objective(white)[2],
            method="trust-exact",
            options={"gtol": 1e-4, "initial_trust_radius": 100, "max_trust_radius": 1e12},
        )
        if not np.linalg.norm(found.jac) < 0.03:
            self.warnings.append(f"The fit with the context failed: {found.message}")
        covariance = root @ np.linalg.inv(found.hess) @ root.T
        return _Fit((start.ravel() + root @ found.x).reshape(shape), (covariance + covariance.T) / 2)

    def _estimated_dispersion(self, rows: _Rows) -> float:
        """By Pearson's statistic. Clicks and counts keep 1 unless they clearly vary more."""
        family = self._items.family
        if family == "Bernoulli" and rows.trials.max() == 1:
            return 1.0
        means = mean_at(self._unit, rows.natural(self._fitted(rows, self._precision(_WIDE_SPREADS)).coefficients))
        squares = ((rows.reward - rows.trials * means) ** 2 / (rows.trials * variance_at(self._unit, means))).sum()
        freedom = max(1, len(rows.item) - np.prod(self._shape))
        if family == "Gaussian":
            return max(float(squares / freedom), 1e-10)
        if squares < 1.1 * freedom or stats.chi2.sf(squares, freedom) > CLEAR:
            return 1.0
        self.warnings.append(f"Overdispersion: the rows vary {squares / freedom:.3g} times as much as chance would.")
        return float(squares / freedom)

    def _shrunk_fit(self, rows: _Rows) -> _Fit:
        """The fit under the spreads of greatest marginal likelihood, by Laplace's approximation around a first fit."""
        first = self._fitted(rows, self._precision(_FIRST_SPREADS)).coefficients
        _, gradient, hessian = self._likelihood(rows, first)
        pull = hessian @ first.ravel() - gradient

        def evidence(spreads: tuple[float, float]) -> float:
            prior = self._precision(spreads)
            posterior = hessian + prior
            volume = np.linalg.slogdet(prior)[1] - np.linalg.slogdet(posterior)[1]
            return float(pull @ np.linalg.solve(posterior, pull) + volume)

        return self._fitted(rows, self._precision(max(itertools.product(_SPREADS, _SPREADS), key=evidence)))

    def _chance(self, rows: _Rows) -> float:
        """The score test of the model in which only the context counts."""
        n_items, width = self._shape
        as_one = rows._replace(item=np.zeros_like(rows.item))
        shared = self._fitted(as_one, np.eye(width) / 1e4).coefficients
        _, residuals, curvatures = loss_terms(self._unit, as_one.natural(shared), rows.trials, rows.reward)
        dispersions = np.full(n_items, self._dispersion)
        if self._items.family == "Gaussian":  # the items' spreads may differ
            squares = np.bincount(rows.item, residuals**2 / rows.trials, n_items)
            dispersions = (squares + self._dispersion) / (np.bincount(rows.item, None, n_items) + 1)
        # One event's worth of information is added, so that a lone click in a rare category is no discovery.
        information = rows.grams(n_items, curvatures) + np.eye(width)
        shares = np.concatenate(information @ np.linalg.inv(information.sum(axis=0)))
        centring = np.eye(n_items * width) - np.tile(shares, n_items)
        covariance = centring @ linalg.block_diag(*(information * dispersions[:, None, None])) @ centring.T
        scores = centring @ rows.sums(n_items, residuals).ravel()
        # The items' scores sum to 0, so the last item's says nothing more.
        statistic = scores[:-width] @ np.linalg.solve(covariance[:-width, :-width], scores[:-width])
        return float(stats.chi2.sf(statistic, (len(np.unique(rows.item)) - 1) * width))

    def _value(self, fit: _Fit, rows: _Rows, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's mean reward had it shown the chosen item, and the gradient of their average."""
        choices = rows._replace(item=chosen)
        means = mean_at(self._unit, choices.natural(fit.coefficients))
        slopes = variance_at(self._unit, means) * rows.trials / rows.trials.sum()
        order = np.argsort(chosen, kind="stable")
        return means, choices.take(order).sums(self._shape[0], slopes[order]).ravel()

    def _average_means(self, fit: _Fit) -> np.ndarray:
        """Each item's mean reward if everyone were shown it."""
        return np.array([mean_at(self._unit, self.contexts @ own).mean() for own in fit.coefficients])

    def _worth(self, training: _Rows, held_out: _Rows) -> Interval:
        """One half of the log picks the rule and the single item, and a nearly free fit to the other judges them."""
        chooser = self._shrunk_fit(training)
        judge = self._fitted(held_out, self._precision(_WIDE_SPREADS))
        by_context = (held_out.context @ chooser.coefficients.T).argmax(axis=1)
        single = np.full_like(by_context, self._average_means(chooser).argmax())
        with_context, its_gradient = self._value(judge, held_out, by_context)
        without, other_gradient = self._value(judge, held_out, single)
        weights = held_out.trials / held_out.trials.sum()
        gain = weights @ (with_context - without)
        gradient = its_gradient - other_gradient
        variance = gradient @ judge.covariance @ gradient + ((weights * (with_context - without - gain)) ** 2).sum()
        return intervals.around(self._scale * gain, self._scale**2 * variance, len(weights) - 1)

    def best(self) -> BestItem:
        """The best single item, with its mean reward over all the log's contexts."""
        trials = self._items.per_item(self._items.trials)
        item = int(np.where(trials > 0, self._average_means(self._fit), -np.inf).argmax())
        count = len(self.contexts)
        everyone = _Rows(np.full(count, item), self.contexts, np.ones(count), np.zeros(count))
        means, gradient = self._value(self._fit, everyone, everyone.item)
        variance = gradient @ self._fit.covariance @ gradient + means.var() / count
        mean = intervals.around(self._center + self._scale * means.mean(), self._scale**2 * variance, trials.sum())
        return BestItem(item, mean, float(trials[item]))

    def _in_units(self) -> pd.DataFrame:
        items = self._items
        assert items.context is not None
        units = np.kron(np.eye(items.n_items), items.context.to_units)
        effects = -self.effects if items.minimize else self.effects
        columns = {
            "coefficient": units @ effects.ravel(),
            "std_error": np.linalg.norm(units @ self.uncertainty, axis=1),
        }
        names = [f"{item}: {column}" for item in items.encoding.arms.index for column in items.context.arms]
        return pd.DataFrame(columns, pd.Index(names, name="feature"))
