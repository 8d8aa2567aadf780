"""The agent, which keeps a policy's state between the calls of ordinary Python."""

import dataclasses
import functools
import math
import os
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import jax
import numpy as np

from glbjax import validation
from glbjax._backend.digests import digest
from glbjax._backend.tracing import TOLERANCE
from glbjax.agent import inputs, saving, steps
from glbjax.agent.settings import AgentSettings
from glbjax.errors import InputError, warn
from glbjax.experiments.grid import labelled
from glbjax.experiments.warnings import FailedFitWarning
from glbjax.families.base import Family
from glbjax.protocol import ActionKind, Arm, Feedback, Policy, Problem, Slate
from glbjax.protocol.history import RowBuffer
from glbjax.protocol.policy import check_traceable
from glbjax.rounds.spec import row_buffers
from glbjax.rounds.steps import Learner

P = ParamSpec("P")
T = TypeVar("T")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choice:
    """The arm that was chosen in round `t`: its row `index` (-1 on the ball), and its `features`.

    In a duel, `pair` has the rows of the two items, and the features are the first's minus the second's. For an
    assortment, a list or a slate, `index` is a tuple with the row of each item, which a slate counts within its slot.
    """

    t: int
    index: Any
    features: np.ndarray
    pair: tuple[int, int] | None = None

    @property
    def id(self) -> str:
        """A short text that stands for the round and the arm. Keep it wherever the reward will find it."""
        # A duel is learned from its features alone, and its index changes with the number of items.
        return _choice_id(self.t, None if self.pair else self.index, self.features)


def _choice_id(t: int, index: Any, features: Any) -> str:
    """Zeros at the end of the features do not count, since an agent may go on with more features."""
    trimmed = np.trim_zeros(np.asarray(features, np.float32).T.ravel(), "b")
    return f"{t}-{digest([np.asarray(index).tolist(), trimmed])[:12]}"


def _filled(arm: Arm) -> tuple[Any, np.ndarray]:
    """An arm's index and features, as a `Choice` has them: without the places that it leaves empty."""
    if arm.index.ndim == 0:
        return int(arm.index), arm.features
    is_filled = arm.index >= 0
    return tuple(arm.index[is_filled].tolist()), arm.features if is_filled.all() else arm.features[is_filled]


def _alone(method: Callable[Concatenate["Agent", P], T]) -> Callable[Concatenate["Agent", P], T]:
    """Makes a method hold the agent's lock."""

    @functools.wraps(method)
    def locked(agent: "Agent", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        with agent.lock:
            return method(agent, *arguments, **keywords)

    return locked


class Agent:
    """Steps a policy from ordinary Python, in float64, with the code and the keys of the simulator.

    Any number of threads may call it. Each call waits for the one before it.

    Args:
        policy: Any policy.
        family: The family of the rewards.
        horizon: The number of rounds that the policy plans for. On fixed, finite arms it may play on after them.
        arms: The arms, if they are always the same: features of shape (arms, dim), or `gb.protocol.Ball(dim)`.
        dim: Instead of `arms`, the number of features of arms that change.
        norm_bound: A bound on the norm of theta*, for the policies that need one.
        arm_bound: A bound on the norm of every arm; by default the longest of `arms`, or 1.
        seed: The root of all randomness.
        index: With `seed`, it picks the keys of that run of `gb.simulate`.
        capacity: Where the arms change, the observations that the history has room for, both those that `learn` takes
            in and the rounds; by default `horizon`.
        dueling: Whether each round chooses a pair of the arms. The reward is then 1 if the first won, and else 0. A
            duel keeps every observation, as changing arms do.
        action: What a round chooses, if not one arm: a `gb.protocol.Assortment`, `RankedList`, `MultiOutcome` or
            `Slate`. `arms`, `dim` and `arm_bound` are then those of the items.
        minimize: Whether less of the reward is better, as for a cost.
        tolerance: How near each solve must be to the exact one, in standard errors.

    Attributes:
        t: The choices so far.
        failed_fits: The solves that have failed so far.
        lock: Hold it, by `with agent.lock:`, to keep other threads out between two calls.
    """

    def __init__(
        self,
        policy: Policy,
        *,
        family: Family,
        horizon: int,
        arms: Any = None,
        dim: int | None = None,
        norm_bound: float | None = None,
        arm_bound: float | None = None,
        seed: int = 0,
        index: int = 0,
        capacity: int | None = None,
        dueling: bool = False,
        action: ActionKind | None = None,
        minimize: bool = False,
        tolerance: float = TOLERANCE,
    ) -> None:
        settings = AgentSettings.checked(locals())
        labelled("policy", {"policy": policy}, Policy)
        check_traceable(policy, "gb.Agent")
        self._stepper = steps.Stepper(policy, family, settings)
        self._settings = settings
        self.lock = threading.RLock()
        self.t = 0
        self.failed_fits = 0
        self._state = self._stepper.run(Learner.start)
        self._owed: dict[int, Feedback] = {}
        self._learned = 0
        self._lineage: list[str] = []
        self._unsaved = 0
        """The rewards that it has taken in since it was last saved or restored."""
        self._keeps_rows = bool(row_buffers(self._state, settings.horizon))

    def __getstate__(self) -> dict[str, Any]:
        """The state goes as NumPy's arrays, since JAX would unpickle its own in the reader's precision."""
        with self.lock:
            return vars(self) | {"lock": None, "_owed": dict(self._owed), "_state": jax.device_get(self._state)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock())

    @property
    def _problem(self) -> Problem:
        return self._stepper.learner.problem

    def _directed(self, reward: Any) -> Any:
        """The reward as the policy gets it, which is mirrored within its range if it is to be low."""
        if not self._settings.minimize:
            return reward
        low, high = self._problem.family.reward_range
        return low + high - reward if math.isfinite(high) else -reward

    def _accept(self, state: Any, failed: int) -> None:
        self._state = state
        if failed > 0:
            self.failed_fits += failed
            warn("a fit failed; the agent plays on, and counts it in failed_fits", FailedFitWarning)

    def _check_room(self, more: int) -> None:
        capacity = self._problem.capacity
        if self._keeps_rows and self.t + self._learned + more > capacity:
            raise InputError(
                f"the agent has room for {capacity:,} observations, and has learned {self._learned:,} and played "
                f"{self.t:,}, so {more:,} more do not fit; save it, and open it with a larger capacity"
            )

    def _offer(self, arms: Any, available: Any, revenues: Any) -> steps.Offer:
        return inputs.checked_offer(self._settings, self._problem, self.t, arms, available, revenues)

    def _n_items(self, offer: steps.Offer) -> int:
        return len(offer.rows if self._settings.arms is None else self._settings.arms)

    def _check_chosen(self, arm: Arm, offer: steps.Offer, is_offered: Any) -> None:
        """Refuses a policy that cannot choose here. `arm` may hold several choices."""
        name = self._stepper.name
        if not np.all(arm.valid) and math.isnan(self._problem.norm_bound):  # type: ignore[arg-type]
            raise InputError(f"{name} has no finite scores; it may need a norm_bound")
        if offer.available is not None and not np.all(is_offered):
            raise InputError(f"{name} chose an arm that is not available; it must choose by arms.best or arms.argmax")

    @_alone
    def choose(self, arms: Any = None, *, available: Any = None, revenues: Any = None) -> Choice:
        """Plays a round.

        Args:
            arms: Where the arms change, this round's, of shape (arms, dim).
            available: Which arms are on offer in this round, as booleans of shape (arms,); by default all.
            revenues: For an assortment that was made with `revenues=None`, this round's, of shape (arms,).

        Returns:
            The choice. It has the round `t`, the arm's row `index` (-1 on the ball), its `features` of shape (dim,),
            in a duel the `pair` of the two items' rows, and an `id` that `observe` takes in its place.
        """
        offer = self._offer(arms, available, revenues)
        self._check_room(1)
        after, owed, is_offered = self._stepper.run(steps.select, self._state, offer, np.int32(self.t + 1))
        owed = jax.device_get(owed)
        self._check_chosen(owed.arm, offer, is_offered)
        self.t += 1
        self._owed[self.t] = owed
        self._accept(after.state, max(int(after.failed), 0 if owed.arm.valid else 1))
        index, features = _filled(owed.arm)
        pair = divmod(index, self._n_items(offer)) if self._problem.dueling else None
        return Choice(t=self.t, index=index, features=features, pair=pair)

    @_alone
    def chances(
        self, arms: Any = None, draws: int = 1000, *, available: Any = None, revenues: Any = None
    ) -> np.ndarray:
        """Each arm's probability of being chosen now. It changes nothing in the agent.

        It repeats the choice `draws` times. One of them is the choice that `choose` will make from the same arguments,
        so that arm's probability is never 0, and can be logged as its propensity for `gb.replay`.

        Args:
            arms: Where the arms change, this round's, of shape (arms, dim).
            draws: How often the choice is repeated.
            available: Which arms are on offer in this round, as booleans of shape (arms,); by default all.
            revenues: For an assortment that was made with `revenues=None`, this round's, of shape (arms,).

        Returns:
            The probabilities, of shape (arms,). In a duel the shape is (items, items), with the first of the pair on
            the first axis. Where an action has several items, each item has its probability of being one of them.
        """
        draws = validation.integer("draws", draws, minimum=1, maximum=10**7)
        if self._settings.on_ball:
            raise InputError("chances needs a finite set of arms, and the ball is not one")
        offer = self._offer(arms, available, revenues)
        problem = self._problem
        shape = (self._n_items(offer),) * (2 if problem.dueling else 1)
        first_rows: Any = 0
        if isinstance(problem.action, Slate):
            first_rows = np.arange(problem.action.slots) * (shape[0] // problem.action.slots)
        counts = np.zeros(math.prod(shape))
        any_failed = False
        for first in range(0, draws, steps.DRAWS_AT_ONCE):
            numbers = np.arange(first, first + steps.DRAWS_AT_ONCE, dtype=np.int32)
            repeats = self._stepper.run(steps.repeat_select, self._state, offer, np.int32(self.t + 1), numbers)
            chosen, failed, is_offered = jax.device_get(repeats)
            self._check_chosen(chosen, offer, is_offered)
            rows = chosen.index[: draws - first] + first_rows
            counts += np.bincount(rows[rows >= 0], minlength=len(counts))
            any_failed |= failed.any() or not chosen.valid.all()
        if any_failed:
            warn("a fit failed in some of the draws; they count as they fell", FailedFitWarning)
        return counts.reshape(shape) / draws

    @_alone
    def learn(self, arm: Any, reward: Any) -> None:
        """Takes in earlier observations that the agent did not choose. `t` and the warm-up do not advance.

        Args:
            arm: The index of a fixed arm, or an arm's features; or an array with one of those for each observation.
                In a duel, it is the first item's features minus the second's. An action that has several items is given
                by the index of each if they are fixed, and else by the features of each.
            reward: Its reward as `observe` takes it, or an array of them.
        """
        given = inputs.checked_observations(self._settings, self._problem, arm, reward)
        if jax.tree.leaves(self._stepper.blank_feedback.memo):
            raise InputError(
                f"{self._stepper.name} cannot learn from a choice that it did not make, since its "
                "update needs the memo of that choice"
            )
        if len(given.reward) == 0:
            return
        self._check_room(len(given.reward))
        given = given._replace(reward=self._directed(given.reward))
        state = self._state
        learned = self._learned
        failed = 0
        for batch, count in steps.in_batches(given):
            after = self._stepper.run(steps.learn, state, batch, np.int32(count), np.int32(learned), np.int32(self.t))
            state = after.state
            learned += count
            failed += int(after.failed)
        if self._has_overflowed(state):
            raise InputError(f"{self._stepper.name} has no room for so many observations during its warm-up")
        self._learned = learned
        self._unsaved += len(given.reward)
        self._accept(state, failed)
        problem = self._problem
        if self._keeps_rows and learned + problem.horizon > problem.capacity:
            warn(
                f"the agent now has room for only {problem.capacity - learned:,} of its {problem.horizon:,} rounds; "
                f"capacity={learned + problem.horizon} would hold them all"
            )

    def _has_overflowed(self, state: Any) -> bool:
        """Whether a history that the policy sized for itself, as for a warm-up, marks a row that it had no room for."""
        nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, RowBuffer))
        buffers = [node for node in nodes if isinstance(node, RowBuffer)]
        return any(np.isnan(buffer.rows(self._problem).total).any() for buffer in buffers)

    def _owed_round(self, choice: Choice | str | int) -> int:
        """The round of a choice that awaits its reward."""
        if isinstance(choice, Choice):
            choice = choice.id
        if isinstance(choice, str):
            if not re.fullmatch(r"[0-9]{1,18}-[0-9a-f]{12}", choice):
                raise InputError(f"{choice!r} is not the id of a choice")
            t = int(choice.partition("-")[0])
        else:
            t = validation.integer("choice", choice, minimum=1)
        if t > self.t:
            raise InputError(f"round {t:,} has not been played")
        if t not in self._owed:
            raise InputError(f"round {t:,} already has its reward. Give any other reward for its arm to learn")
        index, features = _filled(self._owed[t].arm)
        own_id = _choice_id(t, None if self._problem.dueling else index, features)
        if isinstance(choice, str) and choice != own_id:
            raise InputError(
                f"this agent chose another arm in round {t:,}, so the choice is another agent's, or was made after the "
                "save that this one goes on from. To keep its reward, give its arm to learn"
            )
        return t

    @_alone
    def observe(self, choice: Choice | str | int, reward: Any) -> None:
        """Takes in the reward of a choice. Rewards may come late, and in any order.

        Args:
            choice: What `choose` returned, or its `id`. Either is refused unless this agent chose that arm in that
                round. A bare round `t` stands for whatever this agent chose in it.
            reward: The reward, as one number. A list has one for each of its items. An assortment has a 1 for the item
                that was taken and a 0 for each other, and an arm with several outcomes has the same for those.
        """
        t = self._owed_round(choice)
        value = inputs.checked_outcome(self._problem, self._owed[t].arm, reward)
        feedback = dataclasses.replace(self._owed[t], reward=self._directed(value))
        after = self._stepper.run(Learner.update, self._state, feedback, np.int32(t))
        failed = int(after.failed)
        del self._owed[t]
        self._unsaved += 1
        self._accept(after.state, failed)

    @_alone
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the settings, the state, and the choices that await a reward. It replaces only another such file.

        Unless this agent has grown out of that file, as when it wrote or restored it, the file is kept beside the new.

        Args:
            path: The file to write, such as "agent.npz".
        """
        progress = saving.Progress(self._state, self._owed, self.t, self._learned, self.failed_fits, self._lineage)
        saved = saving.packed(Path(path).expanduser(), self._stepper, progress)
        kept = saving.write(saved)
        self._lineage = saved.lineage
        self._unsaved = 0
        if kept is not None:
            warn(f"{path} held what this agent has not seen; that is now {kept}")

    @classmethod
    def load(cls, path: str | os.PathLike[str], **changes: Any) -> "Agent":
        """Opens a saved agent with the arguments that its file holds.

        Args:
            path: The file that `save` wrote.
            changes: Arguments that replace the saved ones, as `restore` allows. A `policy` or a `family` that has code
                of your own must be given here.

        Returns:
            A new agent.
        """
        saved = saving.read(Path(path).expanduser())
        return cls(**saved.keywords(changes))._take_up(saved)

    @_alone
    def restore(self, path: str | os.PathLike[str]) -> "Agent":
        """Takes up what `save` wrote, in place of what this agent knows.

        The saved agent must have had the same arguments. But where the policy allows it, this one may have a longer
        horizon, a larger capacity or arm bound, or more arms after the saved ones.

        Args:
            path: The file that `save` wrote.

        Returns:
            This agent.
        """
        return self._take_up(saving.read(Path(path).expanduser()))

    def _take_up(self, file: saving.SavedAgent) -> "Agent":
        progress = file.progress_for(self._stepper, self._state)
        if self._unsaved:
            warn(f"restoring drops {self._unsaved:,} rewards that this agent has not saved")
        self._state = progress.state
        self._owed = progress.owed
        self.t = progress.t
        self._learned = progress.learned
        self.failed_fits = progress.failed_fits
        self._lineage = progress.lineage
        self._unsaved = 0
        return self
