"""What a table says before anything is simulated, and the answer that `gb.compare` opens with."""

from typing import Any

import numpy as np
import pandas as pd

from glbjax.applied import answer, verdict
from glbjax.applied.comparison import Comparison
from glbjax.applied.models import periods
from glbjax.applied.models.context import ContextModel
from glbjax.applied.models.equality import LEVEL
from glbjax.applied.models.glm import Model
from glbjax.applied.simulation import CONTEXT_FEATURES, n_features
from glbjax.applied.tables.data import Items
from glbjax.errors import InputError
from glbjax.report import tables

_PRINTED_COEFFICIENTS = 100


class Analysis:
    """The models of a table.

    Attributes:
        plain: The model of the items alone.
        contextual: The model with the context, if there is one and enough data for it.
        model: The one of those that the answer rests on.
        warnings: What may be wrong with the table or the fit.
        details: The paragraphs that describe them.
    """

    def __init__(self, items: Items) -> None:
        self.items = items
        self.plain = Model(items)
        self.contextual = None
        events = len(items.item) if items.family == "Gaussian" else items.trials.sum() * items.event_rate
        if items.context is not None and events >= verdict.EVENTS_FOR_A_FEATURE * n_features(items):
            self.contextual = ContextModel(items)
        self.model = self.contextual or self.plain
        if items.context is None and np.isnan(self.plain.chance):
            raise InputError(
                "this table cannot tell differences from noise; give several rows for each item, with --item"
            )
        self.warnings = list(items.warnings)
        self.details = ["\n".join(items.notes)]
        if items.context is None:
            self.warnings += self.plain.warnings
            self.details += self.plain.account()
        elif self.contextual is not None:
            self.warnings += self.contextual.warnings
            printed = self.contextual.coefficients.rename_axis(None).rename(columns={"std_error": "standard error"})
            self.details.append(printed.to_string(float_format="{:.6g}".format, max_rows=_PRINTED_COEFFICIENTS))
        self.details += [f"Warning: {warning}" for warning in self.warnings]

    @property
    def items_differ(self) -> bool:
        if self.items.context is not None and self.contextual is None:
            return False
        return self.model.chance < LEVEL

    def why_no_simulation(self) -> str | None:
        """The advice, if it is known without one."""
        if self.items.context is not None and self.contextual is None:
            return verdict.too_little_for_context(self.items)
        if not self.items_differ:
            return verdict.no_difference(self.items, self.model.chance, self.plain.reward_spread)
        if self.contextual is not None and n_features(self.items) > CONTEXT_FEATURES:
            return verdict.too_wide_to_simulate(self.items)
        return None

    def opening(self, advice: str, grounds: list[str]) -> str:
        """The best item, the policy, and what they rest on, of which `grounds` has the simulation's part."""
        items = self.items
        lead = "Best item" if self.contextual is None else "Best single item"
        if not self.items_differ:
            lead = "Ahead so far, perhaps by chance"
        lines = [answer.best_item(items, self.model.best(), lead)]
        if self.contextual is not None:
            lines.append(verdict.context_worth(items, self.contextual.worth, self.items_differ))
        lines.append(advice)
        rests_on = [f"This rests on {items.trials.sum():,.0f} impressions of {items.n_items:,} items."]
        rests_on.append(answer.direction(items))
        if self.plain.periods > 1 and self.contextual is None:
            rests_on.append(
                f"The items' shares change over time, so they are compared within {self.plain.periods:,} periods of "
                "consecutive rows."
            )
        elif self.plain.periods > 1:
            rests_on.append("The items' shares change over time, which may mislead unless the context has the period.")
        elif periods.has_lost_order(items):
            rests_on.append("The rows are sorted, so a split that changed over time would pass for a difference.")
        rests_on += grounds
        if self.warnings:
            rests_on.append("Read the warnings below.")
        return "\n".join([*lines, " ".join(rests_on)])

    def files(self) -> dict[str, bytes]:
        """By name, the files that describe the fit."""
        means = {"observed": self.items.as_given(self.plain.observed), "fitted": self.items.as_given(self.plain.fitted)}
        return {
            "coefficients.csv": tables.as_csv(self.model.coefficients.reset_index()),
            "items.csv": tables.as_csv(pd.DataFrame({"item": self.items.encoding.arms.index, **means})),
        }

    def comparison(self, text: str, **outcome: Any) -> Comparison:
        return Comparison(
            coefficients=self.model.coefficients,
            arms=self.items.encoding.arms,
            _items=self.items,
            _model=self.model,
            _text=text,
            **outcome,
        )
