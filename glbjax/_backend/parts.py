"""Compiles a traced computation in parts, between which Python steers.

Each large call, such as a solver or a design, is a part, and so is each run of small operations between them. A part
is found by its own digest. So policies share the parts that they have in common, and an edit compiles only its own.
"""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from glbjax._backend import digests, machine
from glbjax._backend.executable import Executable, executable
from glbjax._backend.tracing import current, numerics

_LARGE = 150
"""A call with this many operations compiles for longer than it takes to start one more program."""


class _Compiled:
    """Some consecutive operations. Its `code` gives way to an `executable`."""

    executable: Executable

    def __init__(self, code: Any, is_call: bool) -> None:
        self.code = code
        self.is_call = is_call

    def __call__(self, *arguments: Any) -> Any:
        return self.executable.begin(*arguments)


class _Loop(NamedTuple):
    """A while loop, whose first arguments are the constants of its condition, and then those of its body."""

    condition: "Routine"
    body: "Routine"
    of_condition: int
    of_body: int

    def __call__(self, *arguments: Any) -> Any:
        for_condition = arguments[: self.of_condition]
        for_body = arguments[self.of_condition : self.of_condition + self.of_body]
        state = arguments[self.of_condition + self.of_body :]
        while self.condition(*for_condition, *state)[0]:
            state = self.body(*for_body, *state)
        return state


class _Branch(NamedTuple):
    branches: list["Routine"]

    def __call__(self, number: Any, *arguments: Any) -> Any:
        return self.branches[int(number)](*arguments)


def _is_large_call(operation: Any) -> bool:
    return operation.primitive.name == "jit" and digests.size_of(operation.params["jaxpr"]) >= _LARGE


def _steered(operation: Any) -> list[Any]:
    """The bodies of a loop or a branch that Python steers, since it holds a large call; else none."""
    bodies = []
    if operation.primitive.name == "cond":
        bodies = list(operation.params["branches"])
    if operation.primitive.name == "while" and operation.params["cond_jaxpr"].out_avals[0].shape == ():
        bodies = [operation.params["cond_jaxpr"], operation.params["body_jaxpr"]]
    return bodies if any(_stands_alone(one) for body in bodies for one in body.eqns) else []


def _stands_alone(operation: Any) -> bool:
    return _is_large_call(operation) or bool(_steered(operation))


def _groups(operations: Sequence[Any]) -> Iterator[list[Any]]:
    for is_alone, group in itertools.groupby(operations, _stands_alone):
        members = list(group)
        yield from [[one] for one in members] if is_alone else [members]


def _variables(values: Any) -> list[Any]:
    return list(dict.fromkeys(value for value in values if not isinstance(value, core.Literal)))


def _plain(constant: Any, kind: Any) -> Any:
    """JAX's own class for a constant does not survive a pickle."""
    return constant if isinstance(constant, jax.Array) else np.array(constant, kind.dtype)


class Routine:
    """A closed jaxpr as steps, each of which reads and fills some of its slots. Call it in its own precision."""

    maps = 0
    """About how many of the process's memory maps it holds."""
    is_fresh: list[bool]
    """Which results a part has made for that place alone. Any other may be an argument, a constant or a repeat."""

    def __init__(self, code: Any, parts: list[_Compiled]) -> None:
        """It adds to `parts` those that have to be compiled."""
        jaxpr = code.jaxpr
        self._slots: list[Any] = []
        places: dict[Any, int] = {}

        def slot(variable: Any, value: Any = None) -> int:
            if isinstance(variable, core.Literal):
                self._slots.append(_plain(variable.val, variable.aval))
                return len(self._slots) - 1
            if variable not in places:
                places[variable] = len(self._slots)
                self._slots.append(value)
            return places[variable]

        self._inputs = [slot(variable) for variable in jaxpr.invars]
        for variable, value in zip(jaxpr.constvars, code.consts, strict=True):
            slot(variable, _plain(value, variable.aval))
        self._steps = []
        for group, needed in _with_later_reads(list(_groups(jaxpr.eqns)), jaxpr.outvars):
            run, reads, fills = _step(jaxpr, group, needed, parts)
            self._steps.append((run, list(map(slot, reads)), list(map(slot, fills))))
        self._outputs = [slot(variable) for variable in jaxpr.outvars]
        made = {place for run, _, fills in self._steps if isinstance(run, _Compiled) for place in fills}
        self.is_fresh = [place in made and self._outputs.count(place) == 1 for place in self._outputs]

    def __call__(self, *arguments: Any) -> Any:
        slots = list(self._slots)
        for place, value in zip(self._inputs, arguments, strict=True):
            slots[place] = value
        for run, reads, fills in self._steps:
            for place, value in zip(fills, run(*[slots[place] for place in reads]), strict=True):
                slots[place] = value
        return [slots[place] for place in self._outputs]


def _with_later_reads(groups: list[list[Any]], results: Sequence[Any]) -> list[tuple[list[Any], set[Any]]]:
    """Each group, with the variables that are read after it. One whose work is never used is left out."""
    found = []
    needed = set(_variables(results))
    for group in reversed(groups):
        if any(one.effects or needed.intersection(one.outvars) for one in group):
            found.append((group, needed))
            needed = needed.union(*(_variables(one.invars) for one in group))
    return found[::-1]


def _step(jaxpr: Any, group: list[Any], needed: set[Any], parts: list[_Compiled]) -> tuple[Any, list[Any], list[Any]]:
    """What runs a group of operations, with the variables that it reads and those that it fills."""
    first = group[0]
    if bodies := [Routine(body, parts) for body in _steered(first)]:
        if first.primitive.name == "cond":
            return _Branch(bodies), first.invars, first.outvars
        loop = _Loop(bodies[0], bodies[1], first.params["cond_nconsts"], first.params["body_nconsts"])
        return loop, first.invars, first.outvars
    if _is_large_call(first):
        parts.append(_Compiled(first.params["jaxpr"], is_call=True))
        return parts[-1], first.invars, first.outvars
    made = dict.fromkeys(variable for one in group for variable in one.outvars)
    read = _variables(value for one in group for value in one.invars)
    reads = [variable for variable in read if variable not in made]
    fills = [variable for variable in made if variable in needed]
    effects = {effect for one in group for effect in one.effects}
    names = jaxpr.debug_info.with_unknown_names()
    parts.append(_Compiled(core.ClosedJaxpr(core.Jaxpr([], reads, fills, group, effects, names), []), is_call=False))
    return parts[-1], reads, fills


def in_parts(code: Any, device: Any, optimises_calls: bool = False) -> Routine:
    """The routine of a closed jaxpr, in the present precision. Only its large calls can be optimised."""
    parts: list[_Compiled] = []
    routine = Routine(code, parts)
    precision = current()

    def compile_one(part: _Compiled) -> None:
        with numerics(precision):
            part.executable = executable(part.code, device, optimised=optimises_calls and part.is_call)
        del part.code

    with ThreadPoolExecutor(machine.cores()) as pool:
        list(pool.map(compile_one, sorted(parts, key=lambda part: -digests.size_of(part.code))))
    routine.maps = sum(one.maps + 1 for one in {part.executable for part in parts})
    return routine
