"""The agent, which keeps a policy's state between the calls of ordinary Python."""

import dataclasses
import functools
import json
import math
import operator
import os
import warnings
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from glbjax import validation
from glbjax._backend import keys, machine
from glbjax._backend.compiling import program
from glbjax._backend.digests import digest
from glbjax._backend.precision import TOLERANCE, numerics, solving_to
from glbjax.agent import lessons, offers, steps
from glbjax.core.arms import Arm, Ball, FiniteArms
from glbjax.core.buffer import RowBuffer
from glbjax.core.pairs import in_pairs
from glbjax.core.policy import Policy, check_suited
from glbjax.core.problem import Problem
from glbjax.core.records import Feedback
from glbjax.errors import InputError
from glbjax.experiments.arguments import labelled
from glbjax.experiments.cautions import FailedFitWarning
from glbjax.families.base import Family
from glbjax.families.checks import checked_family
from glbjax.results import agents
from glbjax.results.provenance import describe
from glbjax.rounds.bandit import streams
from glbjax.rounds.casting import cast
from glbjax.rounds.limits import checked_tolerance
from glbjax.rounds.loop import Plan
from glbjax.rounds.planning import row_buffers
from glbjax.rounds.states import zeros
from glbjax.rounds.steps import Learner


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choice:
    """The arm that was chosen in round `t`: its row `index` (-1 on the ball), and its `features`.

    In a duel, `pair` has the rows of the two items, and the features are the first's less the second's.
    """

    t: int
    index: int
    features: np.ndarray
    pair: tuple[int, int] | None = None


_compiled = functools.cache(program)


class Agent:
    """Steps a policy from ordinary Python, in float64, with the code and the keys of the simulator.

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
        tolerance: How near each solve must be to the exact one, in standard errors.

    Attributes:
        t: The choices so far.
        failed_fits: The solves that have failed so far.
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
        tolerance: float = TOLERANCE,
    ) -> None:
        labelled("policy", {"policy": policy}, Policy)
        self._tolerance = checked_tolerance(tolerance)
        if (arms is None) == (dim is None):
            raise InputError("give exactly one of arms, if they stay the same, and dim, if they change")
        rows = None
        if isinstance(arms, Ball):
            dim = arms.dim
        elif arms is not None:
            rows = validation.array("arms", arms, ("arm", "feature"))
            dim = rows.shape[1]
        dim = validation.integer("dim", dim, minimum=1)
        longest = offers.checked_arm_bound(arm_bound, rows)
        bound = math.nan if norm_bound is None else validation.real("norm_bound", norm_bound, minimum=0)
        seed = validation.integer("seed", seed, minimum=0, maximum=2**32 - 1)
        index = validation.integer("index", index, minimum=0, maximum=2**32 - 1)
        horizon = validation.integer("horizon", horizon, minimum=1)
        capacity = horizon if capacity is None else validation.integer("capacity", capacity, minimum=horizon)
        with numerics("float64"):
            problem = Problem(
                family=cast(checked_family(family), "float64"),
                dim=dim,
                horizon=horizon,
                capacity=capacity,
                norm_bound=jnp.asarray(bound, float),
                arm_bound=jnp.asarray(longest, float),
                arms=arms if rows is None else FiniteArms(rows),
                rank=dim if rows is None else validation.rank(rows),
            )
            if validation.flag("dueling", dueling):
                problem = in_pairs(problem)
            check_suited(policy, problem)
            self._learner = Learner(cast(policy, "float64"), problem, streams(np.uint32(seed), np.uint32(index)))
            shapes = jax.tree.leaves(jax.eval_shape(Learner.start, self._learner))
            machine.require(24 * sum(leaf.size for leaf in shapes), f"the state for {capacity:,} rounds")
        self._given = {"policy": policy, "family": family}
        # The arms and the bounds are rounded to float32, since their last bits may differ between machines.
        self._settings = {
            "arms": [dim, isinstance(arms, Ball), None if rows is None else digest([rows.astype(np.float32)])],
            "horizon": problem.horizon,
            "bounds": [None if value is None else float(np.float32(value)) for value in (norm_bound, arm_bound)],
            "seed": [seed, index],
        }
        if capacity > horizon:
            self._settings["capacity"] = capacity
        if dueling:
            self._settings["dueling"] = True
        self.t = 0
        self.failed_fits = 0
        self._state = self._run(Learner.start)
        self._owed: dict[int, Feedback] = {}
        self._learned = 0
        self._keeps_rows = bool(row_buffers(self._state, Plan(horizon)))

    def _identity(self, format_version: int = agents.FORMAT_VERSION) -> dict[str, Any]:
        """What a saved agent must share with this one, as a file of that version holds it."""
        return json.loads(json.dumps(describe(self._given, public_only=format_version == 1) | self._settings))

    def _run(self, step: Any, *arguments: Any) -> Any:
        with numerics("float64"), solving_to(self._tolerance):
            return _compiled(step)(self._learner, *arguments)

    def _accept(self, state: Any, failed: int) -> None:
        self._state = state
        if failed > 0:
            self.failed_fits += failed
            warnings.warn("a fit failed; the agent plays on, and counts it in failed_fits", FailedFitWarning, 3)

    def _check_room(self, more: int) -> None:
        capacity = self._learner.problem.capacity
        if self._keeps_rows and self.t + self._learned + more > capacity:
            raise InputError(
                f"the agent has room for {capacity:,} observations, and has learned {self._learned:,} and played "
                f"{self.t:,}, so {more:,} more do not fit; make it with a larger capacity"
            )

    def _members(self, index: Any, offer: steps.Offer) -> tuple[Any, Any] | None:
        """The rows of a pair's two items; None if this is no duel."""
        problem = self._learner.problem
        return divmod(index, offer.n_items(problem)) if problem.dueling else None

    def _check_chosen(self, arm: Arm, offer: steps.Offer) -> None:
        """Refuses a policy that cannot choose here. `arm` may hold several choices."""
        name = type(self._learner.policy).__name__
        if not np.all(arm.valid) and math.isnan(self._learner.problem.norm_bound):  # type: ignore[arg-type]
            raise InputError(f"{name} has no finite scores; it may need a norm_bound")
        rows = self._members(arm.index, offer) or (arm.index,)
        if offer.available is not None and not np.asarray(offer.available)[np.asarray(rows)].all():
            raise InputError(f"{name} chose an arm that is not available; it must choose by arms.best or arms.argmax")

    def choose(self, arms: Any = None, *, available: Any = None) -> Choice:
        """Plays a round.

        Args:
            arms: Where the arms change, this round's, of shape (arms, dim).
            available: Which arms are on offer in this round, as booleans of shape (arms,); by default all.

        Returns:
            The choice. It has the round `t`, the arm's row `index` (-1 on the ball), its `features` of shape (dim,),
            and in a duel the `pair` of the two items' rows.
        """
        offer = offers.checked(self._learner.problem, self.t, arms, available)
        self._check_room(1)
        after, owed = self._run(steps.select, self._state, offer, np.int32(self.t + 1))
        owed = jax.device_get(owed)
        self._check_chosen(owed.arm, offer)
        self.t += 1
        self._owed[self.t] = owed
        self._accept(after.state, max(int(after.failed), 0 if owed.arm.valid else 1))
        index = int(owed.arm.index)
        return Choice(t=self.t, index=index, features=owed.arm.features, pair=self._members(index, offer))

    def chances(self, arms: Any = None, draws: int = 1000, *, available: Any = None) -> np.ndarray:
        """Each arm's chance of being chosen now. It changes nothing in the agent.

        It repeats the choice `draws` times. One of them is the choice that `choose` will make from the same arguments,
        so that arm's chance is never 0, and can be logged as its propensity for `gb.replay`.

        Args:
            arms: Where the arms change, this round's, of shape (arms, dim).
            draws: How often the choice is repeated.
            available: Which arms are on offer in this round, as booleans of shape (arms,); by default all.

        Returns:
            The chances, of shape (arms,). In a duel the shape is (items, items), with the first of the pair on the
            first axis.
        """
        draws = validation.integer("draws", draws, minimum=1, maximum=10**7)
        fixed = self._learner.problem.arms
        if isinstance(fixed, Ball):
            raise InputError("chances needs a finite set of arms, and the ball is not one")
        offer = offers.checked(self._learner.problem, self.t, arms, available)
        problem = self._learner.problem
        shape = (offer.n_items(problem),) * (2 if problem.dueling else 1)
        counts = np.zeros(math.prod(shape))
        any_failed = False
        for first in range(0, draws, steps.DRAWS_AT_ONCE):
            numbers = np.arange(first, first + steps.DRAWS_AT_ONCE, dtype=np.int32)
            repeats = self._run(steps.repeat_select, self._state, offer, np.int32(self.t + 1), numbers)
            chosen, failed = jax.device_get(repeats)
            self._check_chosen(chosen, offer)
            counts += np.bincount(chosen.index[: draws - first], minlength=len(counts))
            any_failed |= failed.any() or not chosen.valid.all()
        if any_failed:
            warnings.warn("a fit failed in some of the draws; they count as they fell", FailedFitWarning, 2)
        return counts.reshape(shape) / draws

    def learn(self, arm: Any, reward: Any) -> None:
        """Takes in earlier observations that the agent did not choose. `t` and the warm-up do not advance.

        Args:
            arm: The index of a fixed arm, or an arm's features; or an array with one of those for each observation.
                In a duel, it is the first item's features less the second's.
            reward: Its reward, or an array of them.
        """
        given = lessons.checked(self._learner.problem, arm, reward)
        if jax.tree.leaves(self._blank_feedback.memo):
            raise InputError(
                f"{type(self._learner.policy).__name__} cannot learn from a choice that it did not make, since its "
                "update needs the memo of that choice"
            )
        if len(given.reward) == 0:
            return
        self._check_room(len(given.reward))
        offers.warn_of_length(self._learner.problem, given.features)
        state = self._state
        learned = self._learned
        failed = 0
        for batch, count in lessons.in_batches(given):
            after = self._run(steps.learn, state, batch, np.int32(count), np.int32(learned), np.int32(self.t))
            state = after.state
            learned += count
            failed += int(after.failed)
        if self._has_overflowed(state):
            raise InputError(
                f"{type(self._learner.policy).__name__} has no room for so many observations during its warm-up"
            )
        self._learned = learned
        self._accept(state, failed)
        problem = self._learner.problem
        if self._keeps_rows and learned + problem.horizon > problem.capacity:
            warnings.warn(
                f"the agent now has room for only {problem.capacity - learned:,} of its {problem.horizon:,} rounds; "
                f"capacity={learned + problem.horizon} would hold them all",
                stacklevel=2,
            )

    def _has_overflowed(self, state: Any) -> bool:
        """Whether a history that the policy sized for itself, as for a warm-up, marks a row that it had no room for."""
        nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, RowBuffer))
        buffers = [node for node in nodes if isinstance(node, RowBuffer)]
        return any(np.isnan(buffer.rows(self._learner.problem).total).any() for buffer in buffers)

    def observe(self, choice: Choice | int, reward: float) -> None:
        """Takes in the reward of a choice. Rewards may come late, and in any order.

        Args:
            choice: What `choose` returned, or its round `t`.
            reward: The reward, as one number.
        """
        t = validation.integer("choice", choice.t if isinstance(choice, Choice) else choice, minimum=1)
        if t > self.t:
            raise InputError(f"round {t:,} has not been played")
        if t not in self._owed:
            raise InputError(f"round {t:,} already has its reward")
        low, high = self._learner.problem.family.reward_range
        reward = int(reward) if isinstance(reward, bool | np.bool_) else reward
        value = np.float64(validation.real("reward", reward, minimum=low, maximum=high))
        feedback = dataclasses.replace(self._owed[t], reward=value)  # type: ignore[arg-type]
        after = self._run(Learner.update, self._state, feedback, np.int32(t))
        del self._owed[t]
        self._accept(after.state, int(after.failed))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the state, and the choices that await a reward. It replaces only another such file.

        If that is another agent's, or holds more rounds or observations than this one, it is kept beside the new one.

        Args:
            path: The file to write, such as "agent.npz".
        """
        path = Path(path).expanduser()
        if path.exists() and path.stat().st_size > 0 and not self._continues(self._read(path).header):
            kept = agents.keep_beside(path)
            warnings.warn(f"{path} held another agent, or one that knew more; that is now {kept}", stacklevel=2)
        header = {"identity": self._identity(), "t": self.t, "failed_fits": self.failed_fits, "owed": list(self._owed)}
        header["learned"] = self._learned
        arrays = agents.named("state", self._state)
        if self._owed:
            owed = jax.tree.map(keys.to_numpy, list(self._owed.values()))
            arrays |= agents.named("owed", jax.tree.map(lambda *leaves: np.stack(leaves), *owed))
        agents.write(path, header, arrays)

    def _read(self, path: Path) -> agents.SavedAgent:
        return agents.read(path).upgraded(self._identity()["policy"])

    def _continues(self, header: dict[str, Any]) -> bool:
        """Whether this agent could be the saved one, later on."""
        same = header["identity"] == self._identity(header["format_version"])
        return same and self.t >= header["t"] and self._learned >= header.get("learned", 0)

    def restore(self, path: str | os.PathLike[str]) -> "Agent":
        """Takes up what `save` wrote, from an agent that was made with the same arguments.

        Args:
            path: The file that `save` wrote.

        Returns:
            This agent.
        """
        saved = self._read(Path(path).expanduser())
        header = saved.header
        own = self._identity(header["format_version"])
        for name in own | header["identity"]:
            if header["identity"].get(name) != own.get(name):
                raise InputError(
                    f"{saved.path} is from an agent with other {name} settings: {header['identity'].get(name)}"
                )

        owed = {}
        if header["owed"]:
            stacked = saved.filled("owed", self._blank_feedback, len(header["owed"]))
            for place, t in enumerate(header["owed"]):
                owed[t] = jax.tree.map(operator.itemgetter(place), stacked)
        self._state = saved.filled("state", self._state)
        self._owed = owed
        self.t = header["t"]
        self._learned = header.get("learned", 0)
        self.failed_fits = header["failed_fits"]
        return self

    @functools.cached_property
    def _blank_feedback(self) -> Feedback:
        offer = steps.Offer(np.zeros((2, self._learner.problem.dim)))
        with numerics("float64"):
            _, shapes = jax.eval_shape(steps.select, self._learner, self._state, offer, np.int32(1))
            return zeros(shapes)
