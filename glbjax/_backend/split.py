"""Traces one seed's run once, and splits it in two: a start, which draws what no round changes, and a step."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.extend import core

from glbjax._backend import machine

Leaves = list[Any]
Step = Callable[[Any, jax.Array], tuple[Any, Any]]
"""Takes a state and two int32, and gives the next state and a record."""


def axes_of(varying: Sequence[bool]) -> list[int | None]:
    """The axes for `vmap`, given which leaves have one of seeds."""
    return [0 if varies else None for varies in varying]


class Split:
    """Both parts take and give flat lists of arrays, so that their code does not depend on any class.

    Args:
        begin: Gives one seed's first state and its step.
        arguments: The shapes of what `begin` takes.
        platform: The one that the step is written for.

    Attributes:
        start: The code that gives, from the arguments, the values that are drawn once and the first state.
        step: The code that gives, from the arguments, those values, a state and the edges, a state and a record.
        arguments: The shapes of the arguments' leaves. `drawn` has those of the drawn values.
        state: The shapes of the state, as a pytree. `record` has those of a record.
    """

    def __init__(self, begin: Callable[..., tuple[Any, Step]], arguments: Sequence[Any], platform: str) -> None:
        edges = jax.ShapeDtypeStruct((2,), jnp.int32)

        def start(*given: Any) -> tuple[Leaves, Leaves]:
            state, step = begin(*given)
            with machine.traced_for(platform):
                closed, (self.state, self.record) = jax.make_jaxpr(step, return_shape=True)(state, edges)
            leaves = jax.tree.leaves(given)
            read = [value for value in closed.consts if isinstance(value, jax.core.Tracer)]
            drawn = [value for value in read if not any(value is leaf for leaf in leaves)]

            def opened(constants: Leaves, state: Leaves, edges: jax.Array) -> Leaves:
                """The step, with arguments in place of the values that it closes over."""
                replaced = dict(zip(map(id, leaves + drawn), constants, strict=True))
                values = [replaced.get(id(value), value) for value in closed.consts]
                return jax.core.eval_jaxpr(closed.jaxpr, values, *state, edges)

            self.step = jax.make_jaxpr(opened)(leaves + drawn, jax.tree.leaves(state), edges)
            return drawn, jax.tree.leaves(state)

        self._own: dict[tuple[bool, ...], list[bool]] = {}
        self.arguments = jax.tree.leaves(arguments)
        self.start, (self.drawn, _) = jax.make_jaxpr(start, return_shape=True)(*arguments)

    def started(self, arguments: Leaves) -> tuple[Leaves, Leaves]:
        """One seed's drawn values and first state."""
        values = core.jaxpr_as_fun(self.start)(*arguments)
        return values[: len(self.drawn)], values[len(self.drawn) :]

    def stepped(self, constants: Leaves, state: Leaves, edges: jax.Array) -> tuple[Leaves, Leaves]:
        """One seed's next state and its record. The `constants` are the arguments, and then the drawn values."""
        values = core.jaxpr_as_fun(self.step)(*constants, *state, edges)
        return values[: len(state)], values[len(state) :]

    def block_arguments(self, varying: Sequence[bool], seeds: int) -> Leaves:
        """The shapes of a block's arguments, given which of them have an axis of seeds."""
        return [
            jax.ShapeDtypeStruct((seeds,) * varies + one.shape, one.dtype, weak_type=one.weak_type)
            for one, varies in zip(self.arguments, varying, strict=True)
        ]

    def own(self, varying: Sequence[bool], seeds: int) -> list[bool]:
        """Which of the drawn values differ between a block's seeds. `vmap` tells that to a rule of its own."""
        if tuple(varying) in self._own:
            return self._own[tuple(varying)]
        found = [False] * len(self.drawn)
        watched = custom_vmap(lambda drawn: drawn)

        @watched.def_vmap
        def rule(size: int, batched: list[Any], drawn: Leaves) -> tuple[Leaves, list[bool]]:
            found[:] = batched[0]
            return drawn, found

        draw = jax.vmap(lambda arguments: watched(self.started(arguments)[0]), (axes_of(varying),))
        jax.eval_shape(draw, self.block_arguments(varying, seeds))
        return self._own.setdefault(tuple(varying), found)

    def block_start(self, varying: Sequence[bool], own: Sequence[bool]) -> Callable[[Leaves], tuple[Leaves, Leaves]]:
        """`started` for a block. A drawn value that the seeds share has no axis of them."""
        return jax.vmap(self.started, (axes_of(varying),), (axes_of(own), 0))
