"""Plays the replay of some policies, and estimates each one's mean reward with its interval."""

import math
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import stats

from glbjax._backend import machine
from glbjax._backend.tracing import numerics
from glbjax.applied.logs.logger import Logger
from glbjax.applied.logs.playing import BUCKETS, Log, Replaying, RowByRow, Standing, Tally
from glbjax.applied.models import fitting
from glbjax.applied.models.fitting import Interval
from glbjax.applied.models.glm import Model
from glbjax.applied.tables.data import Items
from glbjax.envs import Contextual, FixedArms
from glbjax.errors import InputError, warn
from glbjax.experiments.simulate import simulate
from glbjax.experiments.warnings import FailedFitWarning, PaddingWarning
from glbjax.families import Gaussian
from glbjax.protocol import Policy
from glbjax.protocol.policy import check_traceable
from glbjax.protocol.scope import GuaranteeWarning
from glbjax.rounds.spec import duration

Stage = FixedArms | Contextual
_BLOCK_SIZE = 16
_LONG_SECONDS = 600
_RESPONSE_NORM = 1.0
"""What the norm bound allows for each item's response to the context."""
LEAST_EVENTS = 10
"""The clicks or counts that an effective sample must be expected to hold."""


class Played(NamedTuple):
    """One policy's replay.

    Attributes:
        sums: w, w·r and w² of its matching rows, of shape (seeds, buckets, 3).
        rounds: The rows that it learned from, as the mean over the seeds.
        saw_context: Whether it was shown each row's context.
    """

    sums: np.ndarray
    rounds: float
    failed_fits: int
    saw_context: bool


def _stage(model: Model, logger: Logger, with_context: bool) -> Stage:
    """An environment that only tells the policies their problem, since the rewards come from the log."""
    data = logger.data
    norm_bound = float(np.linalg.norm(model.theta)) or 1.0
    if data.context is None or not with_context:
        rows = data.encoding.arms.to_numpy()[logger.shown]
        return FixedArms(rows, np.zeros(rows.shape[1]), model.family, norm_bound)
    contexts = data.context.arms.to_numpy()
    longest = contexts[[(contexts**2).sum(axis=1).argmax()]]
    nothing = np.zeros((logger.shown.sum(), contexts.shape[1]))
    norm_bound += _RESPONSE_NORM * (model.reward_spread if data.has_amounts else 1.0) * math.sqrt(len(nothing))
    return Contextual(contexts=longest, coefficients=nothing, family=model.family, norm_bound=norm_bound)


def _log(logger: Logger, stage: Stage) -> Log:
    data, offers, length = logger.data, logger.offers, logger.length
    step = len(data.item) // length
    common: dict[str, Any] = {"length": length, "bucket": (data.clusters[::step] % BUCKETS).astype(np.int32)}
    if isinstance(stage, FixedArms):
        common |= {"features": stage.arms, "n_items": None}
    elif data.context is not None and isinstance(stage, Contextual):
        common |= {"features": data.context.arms.to_numpy()[::step], "n_items": len(stage.coefficients)}
    if offers.available.all():
        common |= {"stretch": None, "available": None}
    else:
        common |= {"stretch": offers.group.astype(np.int32), "available": offers.available}
    if data.is_wide:
        return RowByRow(**common, item=None, reward=data.reward.reshape(length, -1), weight=None)
    weight = logger.floor * data.weights
    item = (np.cumsum(logger.shown) - 1)[data.item]
    if isinstance(stage, Contextual) or (np.diff(offers.group) < 0).any():
        return RowByRow(**common, item=item.astype(np.int32), reward=data.reward, weight=weight)
    order = np.argsort(item, kind="stable")
    sorted_rows = {"order": item[order] * length + order, "reward": data.reward[order], "weight": weight[order]}
    return Standing(**common, **sorted_rows, ends=np.cumsum(np.bincount(offers.group)))


def _takes_context(policy: Policy, stage: Stage) -> bool:
    """Whether the policy reads features, and can run where they change."""
    if not policy.reads_features or policy.paper_scope is None:
        return policy.reads_features
    with numerics("float64"):
        return policy.paper_scope.arms.holds(stage.instance(jax.random.key(0)).problem(1))


def _seconds(stage: Stage, logger: Logger, seeds: int, policies: int) -> float:
    """A rough guess at the time, as measured on one core for policies that fit a model in each round."""
    if not isinstance(stage, Contextual):
        return policies * seeds * logger.rounds * (2e-6 + 1e-9 * stage.arms.size * (len(stage.theta) + 20))
    dim = stage.coefficients.size
    choice = 1e-5 + 2e-8 * dim**2
    if dim > 12 and not isinstance(stage.family, Gaussian):
        choice += 1e-9 * logger.rounds / 2 * dim  # each fit reads the rows so far
    return policies * seeds * logger.length * choice


def play(
    model: Model, logger: Logger, policies: dict[str, Policy], seeds: int, seed: int, progress: bool | None
) -> dict[str, Played]:
    """The replay of each policy, by label."""
    for policy in policies.values():
        check_traceable(policy, "A replay")
    groups = [(_stage(model, logger, with_context=False), dict(policies))]
    if logger.data.context is not None:
        stage = _stage(model, logger, with_context=True)
        labels = [label for label, policy in policies.items() if _takes_context(policy, stage)]
        groups.append((stage, {label: groups[0][1].pop(label) for label in labels}))
    seconds = sum(_seconds(stage, logger, seeds, len(own)) for stage, own in groups)
    if seconds > _LONG_SECONDS:
        warn(
            f"this replay will take roughly {duration(seconds)} of one core. Fewer seeds, policies, rows or context "
            "columns would shorten it"
        )
    found: dict[str, Played] = {}
    for stage, own in groups:
        if own:
            found |= _play_group(logger, stage, own, seeds, seed, progress)
    return {label: found[label] for label in policies}


def _play_group(
    logger: Logger, stage: Stage, policies: dict[str, Policy], seeds: int, seed: int, progress: bool | None
) -> dict[str, Played]:
    log = _log(logger, stage)
    expected = logger.rounds
    horizon = min(log.length, math.ceil(expected + 6 * math.sqrt(expected) + 10))  # the log runs out before then
    with warnings.catch_warnings():
        # A replay claims no paper's guarantee, its table gives the failed fits, and its user cannot set the block size.
        for category in (GuaranteeWarning, FailedFitWarning, PaddingWarning):
            warnings.simplefilter("ignore", category)
        runs = simulate(
            {"the log": stage},
            {label: Replaying(policy, log) for label, policy in policies.items()},
            horizon=horizon,
            seeds=seeds,
            seed=seed,
            progress=progress,
            block_size={machine.CPU: min(seeds, _BLOCK_SIZE), machine.GPU: seeds},
            record=[horizon],
            metrics={"tally": Tally()},
        )
    found = {}
    for place, label in enumerate(policies):
        tally = runs.tally.values[0, place, :, 0].astype(float)
        rounds, strays, _ = tally[:, -1].T
        if strays.any():
            raise InputError(f"{label!r} chose an item that was not on offer; it must choose by arms.best or argmax")
        failed_fits = int(runs.failed_fits.values[0, place].sum())
        sums = tally[:, : log.bucket.max() + 1]
        found[label] = Played(sums, float(rounds.mean()), failed_fits, isinstance(stage, Contextual))
    return found


def effective_rows(played: Played) -> float:
    """(Σw)²/Σw² of one seed."""
    weights, _, squares = played.sums.sum(axis=1).T
    return float(np.mean(weights**2 / np.where(squares > 0, squares, 1)))


def _errors(played: Played) -> tuple[float, np.ndarray]:
    """The self-normalised estimate over all the seeds, and each bucket's part in its error.

    The seeds share the log's rows, but no row is in two buckets. So the buckets' errors are uncorrelated.
    """
    weights, rewards, _ = played.sums.sum(axis=0).T
    if not weights.any():
        return math.nan, np.full(len(weights), np.nan)
    value = rewards.sum() / weights.sum()
    return float(value), (rewards - value * weights) / weights.sum()


def _luck_of_learning(played: Played) -> float:
    """The variance of what a run learns, as far as it sets the seeds apart by more than the noise of their rows.

    The seeds learn from the same log, so their mean has about as much of this luck as each of them.
    """
    weights, rewards, _ = np.moveaxis(played.sums, -1, 0)
    if len(weights) == 1 or not weights.any():
        return 0.0
    errors = (rewards - weights * rewards.sum() / weights.sum()) / weights.sum(axis=1).mean()
    between_seeds = errors.sum(axis=1).var(ddof=1)
    noise = errors.var(axis=0, ddof=1).sum()
    return float(max(between_seeds - noise, 0))


def mean_reward(played: Played, data: Items) -> Interval:
    value, errors = _errors(played)
    variance = len(errors) * errors.var(ddof=1) + _luck_of_learning(played)
    rows = effective_rows(played)
    if data.has_amounts or math.isnan(value):
        return fitting.around(value, variance, min(rows, len(errors)) - 1)
    of_one = value * (1 - value) if data.has_clicks else value
    variance *= (stats.t.ppf(0.975, len(errors) - 1) / fitting.Z) ** 2
    worth = of_one / variance if of_one > 0 and variance > 0 else rows
    if of_one * rows < LEAST_EVENTS:  # too few to estimate a variance from
        worth = min(worth, rows)
    return fitting.of_rate(data.has_clicks, value, worth)


def ties(best: Played, other: Played, level: float) -> bool:
    """Whether the paired test at that level finds no difference."""
    best_value, best_errors = _errors(best)
    value, errors = _errors(other)
    luck = _luck_of_learning(best) + _luck_of_learning(other)
    spread = math.sqrt(len(errors) * (best_errors - errors).var(ddof=1) + luck)
    return bool(best_value - value <= stats.t.isf(level / 2, len(errors) - 1) * spread)
