"""What an agent is made with, apart from its policy and its family."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from glbjax import validation
from glbjax.errors import InputError
from glbjax.families.base import Family, checked_family
from glbjax.protocol import (
    ActionKind,
    ArmSet,
    Assortment,
    Ball,
    FiniteArms,
    MultiOutcome,
    Problem,
    RankedList,
    SingleArm,
    Slate,
)
from glbjax.protocol.pairs import Duel
from glbjax.rounds.spec import cast
from glbjax.settings import checked_tolerance

_MUST_STAY = ("on_ball", "norm_bound", "seed", "index", "minimize", "tolerance")
ACTIONS = {kind.__name__: kind for kind in (SingleArm, Duel, Assortment, MultiOutcome, RankedList, Slate)}


def _checked_action(action: Any, dueling: Any) -> ActionKind:
    if validation.flag("dueling", dueling):
        if not isinstance(action, Duel | None):
            raise InputError("give only one of action and dueling")
        return Duel()
    if action is not None and type(action) not in ACTIONS.values():
        raise InputError(f"action must be an object of one of gb.protocol's {', '.join(ACTIONS)}, got {action!r}")
    return action or SingleArm()


def described_action(action: ActionKind) -> dict[str, Any]:
    """As a file holds it."""
    fields = {field.name: np.asarray(getattr(action, field.name)).tolist() for field in dataclasses.fields(action)}
    return {"kind": type(action).__name__, **fields}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class AgentSettings:
    """The arguments of `gb.Agent`. `arms` is None if they change or are the ball, and `dim` is always known."""

    arms: np.ndarray | None
    dim: int
    on_ball: bool
    horizon: int
    capacity: int
    norm_bound: float | None
    arm_bound: float | None
    seed: int
    index: int
    action: ActionKind
    minimize: bool
    tolerance: float

    @staticmethod
    def checked(given: dict[str, Any]) -> "AgentSettings":
        """From the arguments of `gb.Agent`, by name."""
        arms, dim, capacity = given["arms"], given["dim"], given["capacity"]
        if (arms is None) == (dim is None):
            raise InputError("give exactly one of arms, if they stay the same, and dim, if they change")
        rows = None
        longest = 0.0
        if isinstance(arms, Ball):
            dim = arms.dim
        elif arms is not None:
            rows = validation.array("arms", arms, ("arm", "feature"))
            dim = rows.shape[1]
            longest = float(np.linalg.norm(rows, axis=1).max())
        horizon = validation.integer("horizon", given["horizon"], minimum=1)

        def bound(name: str, minimum: float) -> float | None:
            return None if given[name] is None else validation.real(name, given[name], minimum=minimum)

        return AgentSettings(
            arms=rows,
            dim=validation.integer("dim", dim, minimum=1),
            on_ball=isinstance(arms, Ball),
            horizon=horizon,
            capacity=horizon if capacity is None else validation.integer("capacity", capacity, minimum=horizon),
            norm_bound=bound("norm_bound", 0),
            arm_bound=bound("arm_bound", longest * 0.99999),
            seed=validation.seed("seed", given["seed"]),
            index=validation.seed("index", given["index"]),
            action=_checked_action(given["action"], given["dueling"]),
            minimize=validation.flag("minimize", given["minimize"]),
            tolerance=checked_tolerance("tolerance", given["tolerance"]),
        )

    def keywords(self) -> dict[str, Any]:
        """Those that make an agent with these settings."""
        found = dict(vars(self))
        if found.pop("on_ball"):
            found["arms"] = Ball(self.dim)
        if found["arms"] is not None:
            del found["dim"]
        return found

    @property
    def longest(self) -> float:
        """The bound on the norm of an arm, or of an item."""
        if self.arm_bound is not None:
            return self.arm_bound
        return 1.0 if self.arms is None else float(np.linalg.norm(self.arms, axis=1).max())

    @property
    def revenues_change(self) -> bool:
        return isinstance(self.action, Assortment) and self.action.revenues is None

    def problem(self, family: Family) -> Problem:
        """What the policy is told."""
        family = cast(checked_family(family), "float64")
        low, high = family.reward_range
        size = self.action.size if isinstance(self.action, Assortment | RankedList) else 1
        if self.arms is not None and size > len(self.arms):
            raise InputError(f"size is {size:,}, but there are only {len(self.arms):,} arms")
        if self.minimize and self.action.outcome_shape != ():
            raise InputError(f"minimize is for rewards that are one number, and not for {self.action.name}")
        if self.minimize and math.isfinite(low) != math.isfinite(high):
            raise InputError(
                f"{type(family).__name__} rewards cannot be minimized, since their negatives are not of that family; "
                "model them as Gaussian"
            )
        arms: ArmSet | None = Ball(self.dim) if self.on_ball else None
        if self.arms is not None:
            arms = FiniteArms(self.arms)
        problem = Problem(
            family=family,
            dim=self.dim,
            horizon=self.horizon,
            capacity=self.capacity,
            norm_bound=jnp.asarray(math.nan if self.norm_bound is None else self.norm_bound, float),
            arm_bound=jnp.asarray(self.longest, float),
            arms=arms,
            rank=self.dim if self.arms is None else validation.rank(self.arms),
        )
        return problem if isinstance(self.action, SingleArm) else cast(self.action, "float64").posed(problem)

    @property
    def sizes(self) -> tuple[float | None, ...]:
        """The numbers that may grow when an agent is restored."""
        return self.horizon, self.capacity, self.arm_bound, self.dim, 0 if self.arms is None else len(self.arms)

    def check_extends(self, saved: "AgentSettings", path: Path) -> None:
        """Refuses settings that are not the saved ones, or those with more rounds or more arms."""
        for name in _MUST_STAY:
            own, other = getattr(self, name), getattr(saved, name)
            are_close = isinstance(own, float) and isinstance(other, float) and math.isclose(own, other, rel_tol=1e-6)
            if own != other and not are_close:
                raise InputError(f"{path} is from an agent with other {name} settings: {other}")
        own_action, other_action = (described_action(one.action) | {"revenues": None} for one in (self, saved))
        if own_action != other_action or self.revenues_change != saved.revenues_change:
            raise InputError(f"{path} is from an agent with other action or dueling settings: {saved.action}")
        for name in ("horizon", "capacity"):
            if getattr(self, name) < getattr(saved, name):
                raise InputError(f"{path} is from an agent with the {name} {getattr(saved, name):,}, which cannot fall")
        if (self.arm_bound is None) != (saved.arm_bound is None) or (self.arm_bound or 0) < 0.99999 * (
            saved.arm_bound or 0
        ):
            raise InputError(f"{path} is from an agent with the arm_bound {saved.arm_bound}, which can only grow")
        if not self._starts_with_arms_of(saved):
            raise InputError(
                f"{path} is from an agent with other arms. New arms must follow the saved ones, and a new feature must "
                "be 0 for those"
            )

    def _starts_with_arms_of(self, saved: "AgentSettings") -> bool:
        if self.arms is None or saved.arms is None:
            return self.arms is saved.arms and self.dim == saved.dim
        if len(self.arms) < len(saved.arms) or self.dim < saved.dim:
            return False
        if isinstance(self.action, Slate | MultiOutcome) and self.arms.shape != saved.arms.shape:
            raise InputError(f"an agent for {self.action.name} cannot go on with more arms or features")
        widened = np.pad(saved.arms, [(0, 0), (0, self.dim - saved.dim)])
        # The last bits of computed features may differ between machines.
        return np.allclose(self.arms[: len(widened)], widened, rtol=1e-6, atol=1e-12 * np.abs(widened).max())
