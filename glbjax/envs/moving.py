"""What the environments share whose theta* moves."""

from typing import Any

from jaxtyping import Array, PRNGKeyArray

from glbjax.protocol import Arm, ArmSet, Environment, InputError, Instance, Movable, Observation, Problem


def movable(mover: Environment, env: Environment, source: Instance) -> Movable:
    """The part of `env`'s instance whose theta* can be replaced."""
    base = source.movable()
    if base is None:
        raise InputError(f"{type(mover).__name__} cannot move the theta* of a {type(env).__name__}")
    return base


class Moving(Instance):
    """Rewards and regret under the theta* of each round. It is the base of `_Wandering`, `_Turning` and `_Jumping`."""

    source: Instance
    """The instance as it was drawn, which may wrap `base` and have a problem of its own."""
    base: Movable

    def arms(self, state: Any, t: Array, key: PRNGKeyArray) -> ArmSet:
        return self.base.arms(None, t, key)

    def pull(self, problem: Problem, state: Any, observation: Observation, arm: Arm, key: PRNGKeyArray) -> Array:
        return self.base.moved(self.theta(state, observation.t)).pull(problem, None, observation, arm, key)

    def regret(self, problem: Problem, state: Any, observation: Observation, arm: Arm) -> Array:
        return self.base.moved(self.theta(state, observation.t)).regret(problem, None, observation, arm)

    @property
    def follows_model(self) -> bool:
        return self.base.follows_model
