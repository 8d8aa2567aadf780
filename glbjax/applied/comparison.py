"""What `gb.compare` returns, and the agent that puts its advice to use."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from glbjax import validation
from glbjax.agent import Agent, Choice
from glbjax.applied.models.context import ContextModel
from glbjax.applied.models.glm import Model
from glbjax.applied.tables.data import Items
from glbjax.core.environment import Environment
from glbjax.core.policy import Policy
from glbjax.envs.contextual import item_arm_bound, item_rows, item_theta
from glbjax.errors import InputError


class _TableAgent(Agent):
    """An agent that takes rewards as the table gives them, even if they are to be low.

    If the table has a context and the policy ignores it, the agent has fixed arms and ignores those of the round.
    """

    def __init__(self, policy: Policy, items: Items, **keywords: Any) -> None:
        super().__init__(policy, **keywords)
        self._items = items
        self._ignores_arms = items.context is not None and not policy.reads_features

    def choose(self, arms: Any = None, *, available: Any = None) -> Choice:
        return super().choose(None if self._ignores_arms else arms, available=available)

    def chances(self, arms: Any = None, draws: int = 1000, *, available: Any = None) -> np.ndarray:
        return super().chances(None if self._ignores_arms else arms, draws, available=available)

    def observe(self, choice: Choice | int, reward: float) -> None:
        super().observe(choice, self._turned(reward))

    def learn(self, arm: Any, reward: Any) -> None:
        super().learn(arm, self._turned(reward))

    def _turned(self, reward: Any) -> Any:
        if not self._items.minimize:
            return reward
        given = validation.array("reward", np.atleast_1d(reward), ("observation",), empty=True)
        return self._items.as_given(given).reshape(np.shape(reward))


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Comparison:
    """What `gb.compare` found. It prints as the command does.

    Attributes:
        winners: The label of the best policy, and those that tie with it; empty if none can be advised.
        ranking: A row for each policy, best first: `lost` per 10,000 impressions, `ci_low`, `ci_high`, `tied`
            (with the best) and `settings`.
        policies: The tuned policies, by label.
        coefficients: The fit, in the table's own units, with standard errors.
        arms: The encoded features, with a row for each item.
        env: The environment that was simulated; None if there was no need.
        runs: Its Dataset, or None.
    """

    winners: list[str]
    ranking: pd.DataFrame
    policies: dict[str, Policy]
    coefficients: pd.DataFrame
    arms: pd.DataFrame
    env: Environment | None
    runs: xr.Dataset | None
    _items: Items
    _model: Model | ContextModel
    _text: str

    def __repr__(self) -> str:
        return self._text

    def arms_for(self, context: Any) -> np.ndarray:
        """The arms to give the agent in one context, which maps the context's columns to their values.

        Row i stands for the item `arms.index[i]`.
        """
        if self._items.context is None:
            raise InputError("this comparison has no context, so its agent needs no arms")
        return item_rows(self._items.n_items, self._items.context.of(context))

    def agent(
        self, label: str | None = None, *, seed: int = 0, horizon: int | None = None, capacity: int | None = None
    ) -> Agent:
        """A tuned policy, by default the best, ready to choose among the items. It starts with no data.

        With a context, give its `choose` the arms from `arms_for`. `horizon` is by default that of the simulation,
        and it and `capacity` are as for `gb.Agent`.
        """
        if self.runs is None:
            raise InputError("no policy was tuned; the printed result says why")
        if label is None:
            label = self.ranking.index[0]
        policy = self.policies[validation.choice("policy", label, self.policies)]
        keywords: dict[str, Any] = {"arms": self.arms}
        if isinstance(self._model, Model):
            theta = self._model.theta
        else:
            theta = item_theta(self._model.effects)
            if policy.reads_features:
                longest = item_arm_bound(self._model.contexts)
                keywords = {"dim": len(theta), "arm_bound": 2 * longest}  # a new context may lie beyond the log's
        return _TableAgent(
            policy,
            self._items,
            family=self._model.family,
            horizon=int(self.runs.t[-1]) if horizon is None else horizon,
            norm_bound=float(np.linalg.norm(theta)),
            seed=seed,
            capacity=capacity,
            **keywords,
        )
