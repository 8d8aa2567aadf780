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
_BENDING = 5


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


def _with_bends(contexts: np.ndarray) -> np.ndarray:
    """The contexts, with columns that let the effect of each of the first numeric ones bend at its quintiles."""
    numeric = [column for column in contexts.T if len(np.unique(column[:_SAMPLE])) > 2][:_BENDING]
    bends = []
    for column in numeric:
        knots = np.unique(np.quantile(column, [0.2, 0.4, 0.6, 0.8]))
        bends += [np.maximum(column - knot, 0) for knot in knots if column.min() < knot < column.max()]
    return np.column_stack([contexts, *bends])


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
        self.worth = self._worth(*self._halves(rows, rng))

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
        shape = (len(precision) // rows.context.shape[1], rows.context.shape[1])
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
        """The score test of the model in which only the context counts, and may do so along a curve."""
        n_items, width = self._shape
        curved = rows._replace(context=_with_bends(rows.context))
        full_width = curved.context.shape[1]
        as_one = curved._replace(item=np.zeros_like(rows.item))
        shared = self._fitted(as_one, np.eye(full_width) / 1e4).coefficients
        _, residuals, curvatures = loss_terms(self._unit, as_one.natural(shared), rows.trials, rows.reward)
        # One event's worth of information is added, so that a lone click in a rare category is no discovery.
        information = curved.grams(n_items, curvatures) + np.eye(full_width)
        shares = (information @ np.linalg.inv(information.sum(axis=0)))[:, :width]
        centring = np.kron(np.eye(n_items), np.eye(width, full_width)) - np.tile(np.concatenate(shares), n_items)
        centring = centring[:-width]  # the items' scores sum to 0, so the last item's says nothing more
        scores = centring @ curved.sums(n_items, residuals).ravel()

        # Where the noise is estimated, its size may follow the item and the context, which each row's own residual
        # allows for. Those understate it in an item that has missed the rare large rewards, so both must agree.
        spreads = [self._dispersion * information]
        if self._items.family == "Gaussian" or self._dispersion > 1:
            spreads.append(curved.grams(n_items, residuals**2) + self._dispersion * np.eye(full_width))
        covariances = [centring @ linalg.block_diag(*spread) @ centring.T for spread in spreads]
        statistic = min(scores @ np.linalg.solve(covariance, scores) for covariance in covariances)
        return float(stats.chi2.sf(statistic, (len(np.unique(rows.item)) - 1) * width))

    def _halves(self, rows: _Rows, rng: np.random.Generator) -> tuple[_Rows, _Rows]:
        """Two independent halves of the log. A row that sums independent trials is itself split."""
        if rows.trials.max() == 1 or self._items.family == "Gaussian" or self._dispersion > 1:
            is_first = rng.random(len(rows.item)) < 0.5
            return rows.take(is_first), rows.take(~is_first)
        reward = rng.binomial(rows.reward.astype(np.int64), 0.5)
        trials = rows.trials / 2
        if self._items.family == "Bernoulli":
            trials = reward + rng.binomial((rows.trials - rows.reward).astype(np.int64), 0.5)
        first = rows._replace(trials=trials, reward=reward)
        return first, rows._replace(trials=rows.trials - trials, reward=rows.reward - reward)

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
        trials = held_out.trials.sum()
        variance = gradient @ judge.covariance @ gradient + weights @ (with_context - without - gain) ** 2 / trials
        return intervals.around(self._scale * gain, self._scale**2 * variance, trials - 1)

    def best(self) -> BestItem:
        """The best single item, with its mean reward over all the log's contexts."""
        trials = self._items.per_item(self._items.trials)
        item = int(np.where(trials > 0, self._average_means(self._fit), -np.inf).argmax())
        count = len(self.contexts)
        everyone = _Rows(np.full(count, item), self.contexts, np.ones(count), np.zeros(count))
        means, gradient = self._value(self._fit, everyone, everyone.item)
        variance = gradient @ self._fit.covariance @ gradient + means.var() / trials.sum()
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
