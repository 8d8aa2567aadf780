"""The model of a log with a context: each item has its own effect, and its own response to each context column.

A prior pulls every item toward what all of them share, and toward the items with like features. Its two spreads, for
the own effects and for the responses, are those under which the log is likeliest. So a rare item stays near the rest,
and a context that does not matter is shrunk away.
"""

import itertools

import numpy as np
import pandas as pd
from scipy import linalg, sparse, stats

from glbjax import families
from glbjax.applied.models import equality, fitting
from glbjax.applied.models.fitting import BestItem, Fit, Interval, Rows, on_host, variance_at
from glbjax.applied.models.glm import CLEAR
from glbjax.applied.tables.data import Items

EVENTS_FOR_A_FEATURE = 5
"""A model with a context is fitted only to a log with this many clicks, counts or amounts for each feature."""
_SPREADS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_FIRST_SPREADS = (1.0, 0.3)
_WIDE_SPREADS = (3.0, 3.0)
_SHARED_VARIANCES = (100.0, 4.0)
"""The prior variances of the intercept and of the other coefficients that all the items share."""
_SAMPLE = 50_000
_BENDING = 5


def _with_bends(contexts: np.ndarray) -> np.ndarray:
    """The contexts, with columns that let the effect of each of the first numeric ones bend at its quintiles."""
    numeric = [column for column in contexts.T if len(np.unique(column[:_SAMPLE])) > 2][:_BENDING]
    bends = []
    for column in numeric:
        knots = np.unique(np.quantile(column, [0.2, 0.4, 0.6, 0.8]))
        bends += [np.maximum(column - knot, 0) for knot in knots if column.min() < knot < column.max()]
    return np.column_stack([contexts, *bends])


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
        self._unit = items.family
        self._shape = (items.n_items, items.context.arms.shape[1])
        self.warnings: list[str] = []
        self._center, self._scale = fitting.standard_units(items)
        standard = (items.reward - items.trials * self._center) / self._scale
        order = np.argsort(items.item, kind="stable")
        order = order[items.trials[order] > 0]
        rows = Rows(items.item, items.context.arms.to_numpy(), items.trials, standard).take(order)
        self._clusters = pd.factorize(items.clusters[order])[0]
        rng = np.random.default_rng(0)
        self.contexts = rows.context
        if len(rows.item) > _SAMPLE or np.ptp(rows.trials) > 0:
            self.contexts = rng.choice(rows.context, _SAMPLE, p=rows.trials / rows.trials.sum())

        self._dispersion = 1.0
        self._dispersion = self._estimated_dispersion(rows)
        if not items.is_simple:
            rows = rows.scaled(equality.worth(items)[order])
        self._fit = self._shrunk_fit(rows)
        self.noise = self._dispersion * self._scale**2
        self.family = families.Gaussian(self.noise**0.5) if items.has_amounts else self._unit
        self.effects = self._scale * self._fit.coefficients
        self.effects[:, 0] += self._center
        self.uncertainty = self._scale * np.linalg.cholesky(self._fit.covariance)
        names = [f"{item}: {column}" for item in items.encoding.arms.index for column in items.context.arms]
        units = np.kron(np.eye(items.n_items), items.context.to_units)
        covariance = self._scale**2 * self._fit.covariance
        self.coefficients = fitting.in_units(items, units, self.effects.ravel(), covariance, names)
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

    def _fitted(self, rows: Rows, precision: np.ndarray) -> Fit:
        found = fitting.fit(self._unit, rows.scaled(1 / self._dispersion), precision)
        if found.failure:
            self.warnings.append(found.failure)
        return found

    def _estimated_dispersion(self, rows: Rows) -> float:
        """By Pearson's statistic. Clicks and counts keep 1 unless they clearly vary more."""
        if self._items.has_clicks and rows.trials.max() == 1:
            return 1.0
        means = on_host(self._unit.mean, rows.natural(self._fitted(rows, self._precision(_WIDE_SPREADS)).coefficients))
        squares = ((rows.reward - rows.trials * means) ** 2 / (rows.trials * variance_at(self._unit, means))).sum()
        freedom = max(1, len(rows.item) - np.prod(self._shape))
        if self._items.has_amounts:
            return max(float(squares / freedom), 1e-10)
        if squares < 1.1 * freedom or stats.chi2.sf(squares, freedom) > CLEAR:
            return 1.0
        self.warnings.append(f"Overdispersion: the rows vary {squares / freedom:.3g} times as much as chance would.")
        return float(squares / freedom)

    def _shrunk_fit(self, rows: Rows) -> Fit:
        """The fit under the spreads of greatest marginal likelihood, by Laplace's approximation around a first fit."""
        first = self._fitted(rows, self._precision(_FIRST_SPREADS)).coefficients
        _, gradient, hessian = fitting.likelihood(self._unit, rows.scaled(1 / self._dispersion), first)
        pull = hessian @ first.ravel() - gradient

        def evidence(spreads: tuple[float, float]) -> float:
            prior = self._precision(spreads)
            posterior = hessian + prior
            volume = np.linalg.slogdet(prior)[1] - np.linalg.slogdet(posterior)[1]
            return float(pull @ np.linalg.solve(posterior, pull) + volume)

        return self._fitted(rows, self._precision(max(itertools.product(_SPREADS, _SPREADS), key=evidence)))

    @property
    def _has_own_noise(self) -> bool:
        """Whether the rows vary in another way than the family alone says."""
        return self._items.has_amounts or self._dispersion > 1 or not self._items.is_simple

    def _chance(self, rows: Rows) -> float:
        """The score test of the model in which only the context counts, and may do so along a curve."""
        n_items, width = self._shape
        curved = rows._replace(context=_with_bends(rows.context))
        full_width = curved.context.shape[1]
        as_one = curved._replace(item=np.zeros_like(rows.item))
        shared = self._fitted(as_one, np.eye(full_width) / 1e4).coefficients
        residuals = on_host(self._unit.residual, as_one.natural(shared), rows.trials, rows.reward)
        curvatures = rows.trials * on_host(self._unit.curvature, as_one.natural(shared))
        # One event's worth of information is added, so that a lone click in a rare category is no discovery.
        information = curved.grams(n_items, curvatures) + np.eye(full_width)
        shares = (information @ np.linalg.inv(information.sum(axis=0)))[:, :width]
        centring = np.kron(np.eye(n_items), np.eye(width, full_width)) - np.tile(np.concatenate(shares), n_items)
        centring = centring[:-width]  # the items' scores sum to 0, so the last item's says nothing more
        scores = centring @ curved.sums(n_items, residuals).ravel()

        # Where the noise is estimated, its size may follow the item and the context, which each cluster's own residual
        # allows for. Those understate it in an item that has missed the rare large rewards, so both must agree.
        spreads = [self._dispersion * linalg.block_diag(*information)]
        if self._has_own_noise:
            places = curved.item[:, None] * full_width + np.arange(full_width)
            terms = (residuals[:, None] * curved.context).ravel()
            size = (self._clusters.max() + 1, n_items * full_width)
            parts = sparse.csr_array((terms, (np.repeat(self._clusters, full_width), places.ravel())), size)
            spreads.append((parts.T @ parts).toarray() + self._dispersion * np.eye(size[1]))
        covariances = [centring @ spread @ centring.T for spread in spreads]
        statistic = min(scores @ np.linalg.solve(covariance, scores) for covariance in covariances)
        return float(stats.chi2.sf(statistic, (len(np.unique(rows.item)) - 1) * width))

    def _halves(self, rows: Rows, rng: np.random.Generator) -> tuple[Rows, Rows]:
        """Two independent halves of the log. A row that sums independent trials is itself split."""
        if rows.trials.max() == 1 or self._has_own_noise:
            is_first = rng.random(self._clusters.max() + 1)[self._clusters] < 0.5
            return rows.take(is_first), rows.take(~is_first)
        reward = rng.binomial(rows.reward.astype(np.int64), 0.5)
        trials = rows.trials / 2
        if self._items.has_clicks:
            trials = reward + rng.binomial((rows.trials - rows.reward).astype(np.int64), 0.5)
        first = rows._replace(trials=trials, reward=reward)
        return first, rows._replace(trials=rows.trials - trials, reward=rows.reward - reward)

    def _value(self, fit: Fit, rows: Rows, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's mean reward had it shown the chosen item, and the gradient of their average."""
        choices = rows._replace(item=chosen)
        means = on_host(self._unit.mean, choices.natural(fit.coefficients))
        slopes = variance_at(self._unit, means) * rows.trials / rows.trials.sum()
        order = np.argsort(chosen, kind="stable")
        return means, choices.take(order).sums(self._shape[0], slopes[order]).ravel()

    def _average_means(self, fit: Fit) -> np.ndarray:
        """Each item's mean reward if everyone were shown it."""
        return np.array([on_host(self._unit.mean, self.contexts @ own).mean() for own in fit.coefficients])

    def _worth(self, training: Rows, held_out: Rows) -> Interval:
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
        return fitting.around(self._scale * gain, self._scale**2 * variance, trials - 1)

    def best(self) -> BestItem:
        """The best single item, with its mean reward over all the log's contexts."""
        trials = self._items.per_item(self._items.trials)
        item = int(np.where(trials > 0, self._average_means(self._fit), -np.inf).argmax())
        count = len(self.contexts)
        everyone = Rows(np.full(count, item), self.contexts, np.ones(count), np.zeros(count))
        means, gradient = self._value(self._fit, everyone, everyone.item)
        variance = gradient @ self._fit.covariance @ gradient + means.var() / trials.sum()
        mean = fitting.around(self._center + self._scale * means.mean(), self._scale**2 * variance, trials.sum())
        return BestItem(item, mean, float(trials[item]))
