"""Sets up the replay of some policies, says if it will be long, and plays it."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from glbjax._backend import machine
from glbjax._backend.precision import numerics
from glbjax.applied.logs.logger import Logger
from glbjax.applied.logs.playing import BUCKETS, EveryReward, Log, Replaying, RowByRow, Stage, Standing, Tally
from glbjax.applied.models.glm import Model
from glbjax.applied.tables.data import Items
from glbjax.core.policy import Policy
from glbjax.envs.contextual import item_arm_bound
from glbjax.errors import InputError
from glbjax.experiments.simulate import simulate
from glbjax.families import Gaussian
from glbjax.rounds.limits import duration

_BLOCK_SIZE = 16
_SAMPLE = 1024
_LONG_SECONDS = 600
_RESPONSE_NORM = 1.0
"""What the norm bound allows for each item's response to the context."""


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


def expected_rounds(logger: Logger) -> float:
    return float(logger.length * logger.floor)


def _stage(data: Items, model: Model, logger: Logger, with_context: bool) -> Stage:
    norm_bound = float(np.linalg.norm(model.theta)) or 1.0
    if not with_context:
        rows = data.encoding.arms.to_numpy()[logger.shown]
        return Stage(rows, model.family, norm_bound, float(np.linalg.norm(rows, axis=1).max()), None)
    assert data.context is not None
    contexts = data.context.arms.to_numpy()
    n_items = int(logger.shown.sum())
    unit = model.reward_spread if data.has_amounts else 1.0
    norm_bound += _RESPONSE_NORM * unit * math.sqrt(n_items)
    arm_bound = float(item_arm_bound(contexts))
    sample = contexts[np.linspace(0, len(contexts) - 1, _SAMPLE).astype(int)]
    return Stage(sample, model.family, norm_bound, arm_bound, n_items)


def _log(data: Items, logger: Logger, stage: Stage) -> Log:
    offers = logger.offers
    length = logger.length
    step = len(data.item) // length
    features = stage.features
    if stage.n_items is not None and data.context is not None:
        features = data.context.arms.to_numpy()[::step]
    common: dict[str, Any] = {"features": features, "n_items": stage.n_items, "length": length}
    common["bucket"] = (data.clusters[::step] % BUCKETS).astype(np.int32)
    if offers.available.all():
        common |= {"stretch": None, "available": None}
    else:
        common |= {"stretch": offers.group.astype(np.int32), "available": offers.available}
    if data.is_wide:
        return EveryReward(**common, reward=data.reward.reshape(length, -1))
    weight = logger.floor * data.weights
    item = (np.cumsum(logger.shown) - 1)[data.item]
    if stage.n_items is not None or (np.diff(offers.group) < 0).any():
        return RowByRow(**common, item=item.astype(np.int32), reward=data.reward, weight=weight)
    order = np.argsort(item, kind="stable")
    ends = np.cumsum(np.bincount(offers.group))
    return Standing(
        **common, order=item[order] * length + order, reward=data.reward[order], weight=weight[order], ends=ends
    )


def _takes_context(policy: Policy, stage: Stage) -> bool:
    """Whether the policy reads features, and can run where they change."""
    if not policy.reads_features or policy.paper_scope is None:
        return policy.reads_features
    with numerics("float64"):
        return policy.paper_scope.arms.holds(stage.problem(1))


def _seconds(stage: Stage, logger: Logger, seeds: int, policies: int) -> float:
    """A rough guess at the time, as measured on one core for policies that fit a model in each round."""
    dim = stage.dim
    rounds = expected_rounds(logger)
    if stage.n_items is None:
        return policies * seeds * rounds * (2e-6 + 1e-9 * len(stage.features) * dim * (dim + 20))
    choice = 1e-5 + 2e-8 * dim**2
    if dim > 12 and not isinstance(stage.family, Gaussian):
        choice += 1e-9 * rounds / 2 * dim  # each fit reads the rows so far
    return policies * seeds * logger.length * choice


def play(
    data: Items, model: Model, logger: Logger, policies: dict[str, Policy], seeds: int, seed: int, progress: bool | None
) -> dict[str, Played]:
    """The replay of each policy, by label."""
    groups = [(_stage(data, model, logger, with_context=False), dict(policies))]
    if data.context is not None:
        stage = _stage(data, model, logger, with_context=True)
        labels = [label for label, policy in policies.items() if _takes_context(policy, stage)]
        groups.append((stage, {label: groups[0][1].pop(label) for label in labels}))
    seconds = sum(_seconds(stage, logger, seeds, len(own)) for stage, own in groups)
    if seconds > _LONG_SECONDS:
        warnings.warn(
            f"this replay will take roughly {duration(seconds)} of one core. Fewer seeds, policies, rows or context "
            "columns would shorten it",
            stacklevel=3,
        )
    found: dict[str, Played] = {}
    for stage, own in groups:
        if own:
            found |= _play_group(data, logger, stage, own, seeds, seed, progress)
    return {label: found[label] for label in policies}


def _play_group(
    data: Items, logger: Logger, stage: Stage, policies: dict[str, Policy], seeds: int, seed: int, progress: bool | None
) -> dict[str, Played]:
    log = _log(data, logger, stage)
    expected = expected_rounds(logger)
    horizon = min(log.length, math.ceil(expected + 6 * math.sqrt(expected) + 10))  # the log runs out before then
    with warnings.catch_warnings():
        # A replay claims no paper's guarantee, and its table gives the failed fits.
        warnings.filterwarnings("ignore", "outside its paper's guarantee|some rounds failed")
        warnings.filterwarnings("ignore", "this run is mostly padding")  # its user cannot set the block size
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
            raise InputError(
                f"{label!r} chose an item that was not on offer; it must choose by arms.best or arms.argmax"
            )
        failed_fits = int(runs.failed_fits.values[0, place].sum())
        found[label] = Played(
            tally[:, : min(BUCKETS, data.clusters.max() + 1)],
            float(rounds.mean()),
            failed_fits,
            stage.n_items is not None,
        )
    return found
