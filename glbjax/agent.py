"""`gb.Agent`: a policy that is stepped by hand."""

import dataclasses
import functools
import io
import json
import math
import os
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from glbjax import validation
from glbjax._backend import machine
from glbjax._backend.compiling import program
from glbjax._backend.precision import numerics
from glbjax.core.arms import Ball, FiniteArms
from glbjax.core.policy import Policy
from glbjax.core.records import Feedback, Observation, Problem
from glbjax.engine import fingerprint
from glbjax.engine.job import cast
from glbjax.errors import InputError
from glbjax.experiments.arguments import labelled
from glbjax.experiments.cautions import FailedFitWarning
from glbjax.families.base import Family
from glbjax.families.checks import checked_family
from glbjax.policies import table
from glbjax.results import files
from glbjax.results.provenance import describe
from glbjax.rounds import steps
from glbjax.rounds.steps import Counted, Learner

FORMAT, FORMAT_VERSION = "glbjax agent", 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choice:
    """The arm that was chosen in round `t`: its row `index` (-1 on the ball), and its `features`."""

    t: int
    index: int
    features: np.ndarray


def _select(learner: Learner, state: Any, rows: Any, t: Any) -> tuple[Counted, Feedback]:
    """The state after a choice, and its feedback, but for the reward."""
    arms = learner.problem.arms or FiniteArms(rows)
    after, decision = learner.select(state, Observation(t=t, arms=arms), t)
    owed = Feedback(arm=decision.arm, reward=jnp.zeros(()), count=jnp.ones(()), t=t, memo=decision.memo)
    return after, steps.firm(owed)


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
        rows = None if arms is None or isinstance(arms, Ball) else validation.array("arms", arms, ("arm", "feature"))
        dim = validation.integer("dim", dim if arms is None else arms.dim if rows is None else rows.shape[1], minimum=1)
        self._longest = 1.0 if rows is None else float(np.linalg.norm(rows, axis=1).max())
        if arm_bound is not None:
            self._longest = validation.real(
                "arm_bound", arm_bound, minimum=self._longest * (rows is not None) * 0.99999
            )
        bound = math.nan if norm_bound is None else validation.real("norm_bound", norm_bound, minimum=0)
        numbers = [validation.integer(*one, minimum=0, maximum=2**32 - 1) for one in (("seed", seed), ("index", index))]
        with numerics("float64"):
            problem = Problem(
                family=cast(checked_family(family), "float64"),
                dim=dim,
                horizon=validation.integer("horizon", horizon, minimum=1),
                norm_bound=jnp.asarray(bound, float),
                arm_bound=jnp.asarray(self._longest, float),
                arms=arms if rows is None else FiniteArms(rows),
                rank=dim if rows is None else validation.rank(rows),
            )
            table.check(policy, problem)
            self._learner = Learner(cast(policy, "float64"), problem, steps.streams(*map(jnp.uint32, numbers)))
            shapes = jax.tree.leaves(jax.eval_shape(Learner.start, self._learner))
            machine.require(24 * sum(leaf.size for leaf in shapes), f"the state for {problem.horizon:,} rounds")
        # The arm bound is left out, since its last bit may differ between machines.
        self._identity = {
            "policy": describe(policy),
            "family": describe(family),
            "arms": [dim, type(arms) is Ball, None if rows is None else fingerprint.digest([rows.astype(np.float32)])],
            "horizon": problem.horizon,
            "bounds": [None if value is None else float(np.float32(value)) for value in (norm_bound, arm_bound)],
            "seed": numbers,
        }
        self.t, self.failed_fits = 0, 0
        self._state, self._owed = self._run(Learner.start), dict[int, Feedback]()

    def _run(self, step: Any, *arguments: Any) -> Any:
        with numerics("float64"):
            return _compiled(step)(self._learner, *arguments)

    def _accept(self, after: Counted) -> None:
        self._state = after.state
        if failed := int(after.failed):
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
        if np.linalg.norm(rows, axis=1).max() > self._longest * (1 + 1e-5):
            warnings.warn(
                f"an arm is longer than arm_bound={self._longest:g}, which some policies rely on", stacklevel=3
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
        self._accept(after._replace(failed=max(int(after.failed), not owed.arm.valid)))  # type: ignore[arg-type]
        return Choice(t=self.t, index=int(owed.arm.index), features=owed.arm.features)

    def observe(self, choice: Choice | int, reward: float) -> None:
        """Takes in the reward of a choice, or of the round with that `t`. Rewards may come late, and in any order."""
        t = validation.integer("choice", choice.t if isinstance(choice, Choice) else choice, minimum=1)
        if t not in self._owed:
            raise InputError(f"round {t:,} {'has not been played' if t > self.t else 'already has its reward'}")
        low, high = self._learner.problem.family.reward_range
        reward = int(reward) if isinstance(reward, bool | np.bool_) else reward
        value = np.float64(validation.real("reward", reward, minimum=low, maximum=high))
        feedback = dataclasses.replace(self._owed[t], reward=value)  # type: ignore[arg-type]
        after = self._run(Learner.update, self._state, feedback, np.int32(t))
        del self._owed[t]
        self._accept(after)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the state, and the choices that await a reward. It replaces only another such file."""
        path = Path(path).expanduser()
        if path.exists() and path.stat().st_size:
            _read(path)
        header = {"format": FORMAT, "format_version": FORMAT_VERSION, "identity": self._identity}
        header |= {"t": self.t, "failed_fits": self.failed_fits, "owed": list(self._owed)}
        arrays = _named("state", self._state)
        if self._owed:
            arrays |= _named("owed", jax.tree.map(lambda *leaves: np.stack(leaves), *self._owed.values()))
        np.savez_compressed(file := io.BytesIO(), header=json.dumps(header), **arrays)
        files.write(path, file.getbuffer())

    def restore(self, path: str | os.PathLike[str]) -> "Agent":
        """Takes up what `save` wrote, from an agent that was made with the same arguments. It returns this agent."""
        header, arrays = _read(path := Path(path).expanduser())
        for name, own in json.loads(json.dumps(self._identity)).items():
            if header["identity"][name] != own:
                raise InputError(f"{path} is from an agent with other {name} settings: {header['identity'][name]}")

        def filled(prefix: str, like: Any, *lead: int) -> Any:
            wanted = _named(prefix, like)
            if any(name not in arrays or arrays[name].shape != (*lead, *one.shape) for name, one in wanted.items()):
                raise InputError(f"{path} holds another kind of state than this policy keeps")
            return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in wanted])

        with numerics("float64"):
            rows = np.zeros((2, self._learner.problem.dim))
            blank = jax.eval_shape(_select, self._learner, self._state, rows, np.int32(1))[1]
        blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), blank)
        owed = filled("owed", blank, len(header["owed"])) if header["owed"] else None
        self._state, self.t, self.failed_fits = filled("state", self._state), header["t"], header["failed_fits"]
        self._owed = {t: jax.tree.map(lambda leaf, i=i: leaf[i], owed) for i, t in enumerate(header["owed"])}
        return self


def _named(prefix: str, tree: Any) -> dict[str, Any]:
    leaves = jax.tree_util.tree_leaves_with_path(tree)
    return {prefix + jax.tree_util.keystr(path): np.asarray(leaf) for path, leaf in leaves}


def _read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    data = io.BytesIO(path.read_bytes())
    try:
        arrays = dict(np.lib.npyio.NpzFile(data))
        header = json.loads(arrays["header"].item())
        known = header["format"] == FORMAT
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, EOFError):
        known = False
    if not known:
        raise InputError(f"{path} is not a saved agent, or is damaged")
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later version of glbjax")
    return header, arrays
