"""`gb.Agent`: a policy that is stepped by hand."""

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
from glbjax._backend.precision import numerics
from glbjax.core.arms import Ball, FiniteArms
from glbjax.core.policy import Policy, check_suited
from glbjax.core.problem import Problem
from glbjax.core.records import Feedback, Observation
from glbjax.errors import InputError
from glbjax.experiments.arguments import labelled
from glbjax.experiments.cautions import FailedFitWarning
from glbjax.families.base import Family
from glbjax.families.checks import checked_family
from glbjax.results import agents
from glbjax.results.provenance import describe
from glbjax.rounds.bandit import streams
from glbjax.rounds.casting import cast
from glbjax.rounds.states import firm, zeros
from glbjax.rounds.steps import Counted, Learner


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choice:
    """The arm that was chosen in round `t`: its row `index` (-1 on the ball), and its `features`."""

    t: int
    index: int
    features: np.ndarray


def _select(learner: Learner, state: Any, rows: Any, t: Any) -> tuple[Counted, Feedback]:
    """The state after a choice, and its feedback, but for the reward."""
    arms = FiniteArms(rows) if learner.problem.arms is None else learner.problem.arms
    after, decision = learner.select(state, Observation(t=t, arms=arms), t)
    owed = Feedback(arm=decision.arm, reward=jnp.zeros(()), count=jnp.ones(()), t=t, memo=decision.memo)
    return after, firm(owed)


_compiled = functools.cache(program)


def _checked_arm_bound(arm_bound: float | None, rows: np.ndarray | None) -> float:
    if rows is None:
        return 1.0 if arm_bound is None else validation.real("arm_bound", arm_bound, minimum=0)
    longest = float(np.linalg.norm(rows, axis=1).max())
    return longest if arm_bound is None else validation.real("arm_bound", arm_bound, minimum=longest * 0.99999)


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
    ) -> None:
        labelled("policy", {"policy": policy}, Policy)
        if (arms is None) == (dim is None):
            raise InputError("give exactly one of arms, if they stay the same, and dim, if they change")
        rows = None
        if isinstance(arms, Ball):
            dim = arms.dim
        elif arms is not None:
            rows = validation.array("arms", arms, ("arm", "feature"))
            dim = rows.shape[1]
        dim = validation.integer("dim", dim, minimum=1)
        self._arm_bound = _checked_arm_bound(arm_bound, rows)
        bound = math.nan if norm_bound is None else validation.real("norm_bound", norm_bound, minimum=0)
        seed = validation.integer("seed", seed, minimum=0, maximum=2**32 - 1)
        index = validation.integer("index", index, minimum=0, maximum=2**32 - 1)
        with numerics("float64"):
            problem = Problem(
                family=cast(checked_family(family), "float64"),
                dim=dim,
                horizon=validation.integer("horizon", horizon, minimum=1),
                norm_bound=jnp.asarray(bound, float),
                arm_bound=jnp.asarray(self._arm_bound, float),
                arms=arms if rows is None else FiniteArms(rows),
                rank=dim if rows is None else validation.rank(rows),
            )
            check_suited(policy, problem)
            self._learner = Learner(cast(policy, "float64"), problem, streams(np.uint32(seed), np.uint32(index)))
            shapes = jax.tree.leaves(jax.eval_shape(Learner.start, self._learner))
            machine.require(24 * sum(leaf.size for leaf in shapes), f"the state for {problem.horizon:,} rounds")
        self._given = {"policy": policy, "family": family}
        # The arms and the bounds are rounded to float32, since their last bits may differ between machines.
        self._settings = {
            "arms": [dim, isinstance(arms, Ball), None if rows is None else digest([rows.astype(np.float32)])],
            "horizon": problem.horizon,
            "bounds": [None if value is None else float(np.float32(value)) for value in (norm_bound, arm_bound)],
            "seed": [seed, index],
        }
        self.t = 0
        self.failed_fits = 0
        self._state = self._run(Learner.start)
        self._owed: dict[int, Feedback] = {}

    def _identity(self, format_version: int = agents.FORMAT_VERSION) -> dict[str, Any]:
        """What a saved agent must share with this one, as a file of that version holds it."""
        return json.loads(json.dumps(describe(self._given, public_only=format_version == 1) | self._settings))

    def _run(self, step: Any, *arguments: Any) -> Any:
        with numerics("float64"):
            return _compiled(step)(self._learner, *arguments)

    def _accept(self, state: Any, failed: int) -> None:
        self._state = state
        if failed > 0:
            self.failed_fits += failed
            warnings.warn("a fit failed; the agent plays on, and counts it in failed_fits", FailedFitWarning, 3)

    def _offered(self, arms: Any) -> np.ndarray | None:
        problem = self._learner.problem
        if (arms is None) == (problem.arms is None):
            raise InputError("give choose the arms if, and only if, the agent was made with dim instead of arms")
        if self.t >= problem.horizon and not isinstance(problem.arms, FiniteArms):
            raise InputError(f"the agent has played its horizon of {problem.horizon:,} rounds")
        if arms is None:
            return None
        rows = validation.array("arms", arms, ("arm", "feature"))
        if rows.shape[1] != problem.dim:
            raise InputError(f"the arms have {rows.shape[1]} features, but dim is {problem.dim}")
        if np.linalg.norm(rows, axis=1).max() > self._arm_bound * (1 + 1e-5):
            warnings.warn(
                f"an arm is longer than arm_bound={self._arm_bound:g}, which some policies rely on", stacklevel=3
            )
        return rows

    def choose(self, arms: Any = None) -> Choice:
        """Plays a round. Where the arms change, `arms` has this round's, of shape (arms, dim)."""
        after, owed = self._run(_select, self._state, self._offered(arms), np.int32(self.t + 1))
        owed = jax.device_get(owed)
        if not owed.arm.valid and math.isnan(self._learner.problem.norm_bound):  # type: ignore[arg-type]
            raise InputError(f"{type(self._learner.policy).__name__} has no finite scores; it may need a norm_bound")
        self.t += 1
        self._owed[self.t] = owed
        self._accept(after.state, max(int(after.failed), 0 if owed.arm.valid else 1))
        return Choice(t=self.t, index=int(owed.arm.index), features=owed.arm.features)

    def observe(self, choice: Choice | int, reward: float) -> None:
        """Takes in the reward of a choice, or of the round with that `t`. Rewards may come late, and in any order."""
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
        """Writes the state, and the choices that await a reward. It replaces only another such file."""
        header = {"identity": self._identity(), "t": self.t, "failed_fits": self.failed_fits, "owed": list(self._owed)}
        arrays = agents.named("state", self._state)
        if self._owed:
            owed = jax.tree.map(keys.to_numpy, list(self._owed.values()))
            arrays |= agents.named("owed", jax.tree.map(lambda *leaves: np.stack(leaves), *owed))
        agents.write(Path(path).expanduser(), header, arrays)

    def restore(self, path: str | os.PathLike[str]) -> "Agent":
        """Takes up what `save` wrote, from an agent that was made with the same arguments. It returns this agent."""
        saved = agents.read(Path(path).expanduser())
        header = saved.header
        for name, own in self._identity(header["format_version"]).items():
            if header["identity"][name] != own:
                raise InputError(
                    f"{saved.path} is from an agent with other {name} settings: {header['identity'][name]}"
                )

        owed = {}
        if header["owed"]:
            stacked = saved.filled("owed", self._blank_feedback(), len(header["owed"]))
            for place, t in enumerate(header["owed"]):
                owed[t] = jax.tree.map(operator.itemgetter(place), stacked)
        self._state = saved.filled("state", self._state)
        self._owed = owed
        self.t = header["t"]
        self.failed_fits = header["failed_fits"]
        return self

    def _blank_feedback(self) -> Feedback:
        rows = np.zeros((2, self._learner.problem.dim))
        with numerics("float64"):
            _, shapes = jax.eval_shape(_select, self._learner, self._state, rows, np.int32(1))
            return zeros(shapes)
