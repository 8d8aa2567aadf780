"""Splits one seed's run into a start, which stays with XLA, and a step, which becomes C++."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from glbjax._backend import machine
from glbjax._backend.jaxprs import calls_python
from glbjax._backend.kernel import stablehlo
from glbjax._backend.kernel.arrays import Stored, move
from glbjax._backend.kernel.code import Buffer, Code
from glbjax._backend.kernel.operations import RULES
from glbjax._backend.kernel.regions import Frame
from glbjax._backend.kernel.stablehlo import Unsupported, Value

Step = Callable[[Any, jax.Array], tuple[Any, Any]]
"""Takes a state and two int32, and gives the next state and a record."""


class Translation:
    """The C++ of a step. What the step reads beside its state, such as a seed's instance, the start computes once.

    Args:
        begin: Gives one seed's first state and its step.
        arguments: Examples of what `begin` takes.

    Attributes:
        state: The shapes of the state, as a pytree. `record` has those of a record.
        code: The statements of the step.
        constants: The buffers that the step reads. `edges` holds its two integers.
        states: The buffers that it changes. It fills `records`.
        workspace: Where each of its temporaries starts.
    """

    def __init__(self, begin: Callable[..., tuple[Any, Step]], *arguments: Any) -> None:
        edges = jax.ShapeDtypeStruct((2,), jnp.int32)

        def start(*given: Any) -> tuple[list[Any], Any]:
            state, step = begin(*given)
            with machine.traced_for(machine.THREAD):
                self._step, (self.state, self.record) = jax.make_jaxpr(step, return_shape=True)(state, edges)
            return [value for value in self._step.consts if isinstance(value, jax.core.Tracer)], state

        self._start, (constants, state) = jax.make_jaxpr(start, return_shape=True)(*arguments)
        if calls_python(self._step):
            raise Unsupported("a call back into Python, such as a print or a check")
        module = stablehlo.lowered(self._closed_step, [constants, state, edges])
        self._write(stablehlo.read(module), len(constants), len(jax.tree.leaves(state)))
        del self._step  # it holds tracers

    def _closed_step(self, constants: list[Any], state: Any, edges: jax.Array) -> list[Any]:
        given = iter(constants)
        every = [next(given) if isinstance(value, jax.core.Tracer) else value for value in self._step.consts]
        return jax.core.eval_jaxpr(self._step.jaxpr, every, *jax.tree.leaves(state), edges)

    def _write(self, main: stablehlo.Region, n_constants: int, n_states: int) -> None:
        code = self.code = Code()

        def arrays(values: Sequence[Value], is_writable: bool) -> list[Stored]:
            return [Stored(code, one.shape, code.buffer(one.dtype, one.size, is_writable)) for one in values]

        constants = arrays(main.arguments[:n_constants], is_writable=False)
        states = arrays(main.arguments[n_constants:-1], is_writable=True)
        (edges,) = arrays(main.arguments[-1:], is_writable=False)
        records = arrays(main.results[n_states:], is_writable=True)
        if [(one.shape, one.dtype) for one in states] != [(one.shape, one.dtype) for one in main.results[:n_states]]:
            raise Unsupported("a state that changes its shape or type")
        results = Frame(code, RULES).run(main, [*constants, *states, edges], {})
        # The records come first, so that they are read from the state before that is overwritten.
        move(records + states, results[n_states:] + results[:n_states])

        self.constants = [array.buffer for array in constants]
        self.states = [array.buffer for array in states]
        self.edges = edges.buffer
        self.records = [array.buffer for array in records]
        self.workspace = code.workspace()

    def start(self, *leaves: Any) -> tuple[list[Any], list[Any]]:
        """One seed's constants and first state, from the leaves of its arguments."""
        values = core.jaxpr_as_fun(self._start)(*leaves)
        return values[: len(self.constants)], values[len(self.constants) :]

    def depend_on(self, marked: Sequence[bool]) -> list[bool]:
        """For each constant, whether it is computed from a leaf of the arguments that is marked."""
        start = self._start.jaxpr
        reached = {id(variable) for variable, is_marked in zip(start.invars, marked, strict=True) if is_marked}
        for equation in start.eqns:
            if any(id(variable) in reached for variable in equation.invars):
                reached.update(map(id, equation.outvars))
        return [id(variable) in reached for variable in start.outvars[: len(self.constants)]]

    def workspace_sizes(self) -> dict[np.dtype, int]:
        """The entries of each type that the temporaries take together."""
        sizes: dict[np.dtype, int] = {}
        for buffer, start in self.workspace.items():
            sizes[buffer.dtype] = max(sizes.get(buffer.dtype, 0), start + buffer.size)
        return sizes

    @property
    def workspace_bytes(self) -> int:
        return sum(size * dtype.itemsize for dtype, size in self.workspace_sizes().items())


def bytes_of(buffers: Sequence[Buffer]) -> int:
    return sum(buffer.size * buffer.dtype.itemsize for buffer in buffers)
