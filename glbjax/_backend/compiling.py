"""Calls a function as compiled code for the source as it stands now, and keeps the code that was used last."""

import contextlib
import contextvars
import functools
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Hashable, Iterator, MutableMapping
from typing import Any, NamedTuple, TypeVar, cast

import cachetools
import jax
import numpy as np
from jax import lax

from glbjax._backend import digests, faulty_sums, machine
from glbjax._backend.executable import Executable, executable, is_from_scratch
from glbjax._backend.tracing import afresh, current, explained, for_compiler, solving_to
from glbjax.errors import InputError
from glbjax.validation import is_traced

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# Linux gives a process 65,530 memory maps, and XLA aborts past them. So the programs used longest ago are let go.
_ROOM = 30_000
KEPT = 25
"""About the fewest pairings whose programs stay compiled, since those of a built-in one hold up to 1,200 maps."""

# A cache refuses what is larger than itself, so a huge program counts as filling it.
_COMPILED: MutableMapping[Hashable, Any] = cachetools.LRUCache(_ROOM, lambda code: min(code.maps + 1, _ROOM))
_CHANGING = threading.Lock()
_BUILDING = weakref.WeakValueDictionary[Hashable, Any]()

_in_python = contextvars.ContextVar[str | None]("in_python", default=None)


def cached(key: Hashable, build: Callable[[], T]) -> tuple[T, float]:
    """The code under a key, and the seconds that it took to build; 0 if it was at hand. It must say its `maps`."""
    key = (key, jax.config.read("jax_disable_most_optimizations"))
    with _CHANGING:
        if not is_from_scratch() and (code := _COMPILED.get(key)) is not None:
            return code, 0.0
        building = _BUILDING.setdefault(key, threading.Condition())
    # Threads that miss the cache together would each compile.
    with building:
        with _CHANGING:
            if not is_from_scratch() and (code := _COMPILED.get(key)) is not None:
                return code, 0.0
        began = time.perf_counter()
        code = build()
        with _CHANGING:
            _COMPILED[key] = code
        return code, time.perf_counter() - began


def is_staged() -> bool:
    """Whether operations are being recorded, as under `jit`, and not run."""
    return is_traced(lax.add(0, 0))


def traced(fn: Callable[..., Any], *arguments: Any) -> tuple[Any, str | None]:
    """What `jax.jit(fn).trace` gives for the code as it stands now, and the value of `afresh` that this took.

    JAX keys its caches on classes, and so would miss a user's redefined helper or global.
    """
    with explained():
        if not digests.is_foreign(arguments):
            return jax.jit(fn).trace(*arguments), None
        found = jax.jit(functools.partial(fn)).trace(*arguments)
        if not digests.has_users_part(found.jaxpr):
            return found, None
        occasion = uuid.uuid4().hex
        with afresh(occasion):
            return jax.jit(functools.partial(fn)).trace(*arguments), occasion


def type_of(leaf: Any) -> Any:
    """It tells apart all that `jax.typeof` does, in a fifth of the time."""
    if hasattr(leaf, "dtype"):
        return leaf.shape, leaf.dtype, getattr(leaf, "weak_type", False)
    return type(leaf)


class _Function(NamedTuple):
    """Compiled code for pytrees."""

    code: Executable
    results: Any
    maps: int

    @staticmethod
    def of(code: Any, optimised: bool) -> "_Function":
        found = executable(code.jaxpr, machine.devices()[0], optimised)
        return _Function(found, code.out_tree, found.maps)

    def __call__(self, leaves: list[Any]) -> Any:
        return jax.tree.unflatten(self.results, self.code.begin(*leaves))


def call(fn: Callable[..., T], *arguments: Any, optimised: bool = False) -> T:
    """`fn(*arguments)` for the code as it stands now. It is compiled with our options, except under a user's `jit`."""
    is_direct = not is_staged() and not is_traced(arguments)
    with for_compiler() if is_direct else contextlib.nullcontext():
        code, occasion = traced(fn, *arguments)
    leaves = jax.tree.leaves(arguments)
    # A user's function may hold a value that is being traced, which the code then takes as one more argument.
    if not is_direct or len(code.jaxpr.in_avals) > len(leaves) or is_traced(code.jaxpr.consts):
        is_foreign = digests.is_foreign(arguments)
        if is_foreign and machine.platform() == machine.CPU and not faulty_sums.ARE_RIGHT:
            raise InputError(faulty_sums.ADVICE)
        with afresh(occasion):
            return jax.jit(functools.partial(fn) if is_foreign else fn)(*arguments)
    function = _Function.of(code, optimised)
    cached(function.code, lambda: function)
    return function(leaves)


def program(fn: Callable[..., Any], optimised: bool = True) -> Callable[..., Any]:
    """`call` for a function that is called often, and never under a trace. Its keywords must be hashable.

    It is traced once for each kind of arguments. If they hold a user's code, that is once for each `occasion` too.
    """
    is_foreign: MutableMapping[Any, bool] = {}

    def run(*arguments: Any, occasion: str | None = None, **static: Any) -> Any:
        def build() -> _Function:
            with for_compiler():
                return _Function.of(traced(functools.partial(fn, **static), *arguments)[0], optimised)

        leaves, structure = jax.tree.flatten(arguments)
        if structure not in is_foreign:
            is_foreign[structure] = digests.is_foreign(arguments)
        settings = (current(), solving_to.value, afresh.value, jax.default_device.value, *static.items())
        key = (fn, structure, *map(type_of, leaves), *settings, occasion if is_foreign[structure] else None)
        return cached(key, build)[0](leaves)

    return run


@contextlib.contextmanager
def plain_python(occasion: str | None) -> Iterator[None]:
    """Runs JAX's operations, loops and branches one by one, apart from each function that `stays_compiled`.

    `occasion` stands for the present state of the user's code. None turns it off again.
    """
    token = _in_python.set(occasion)
    try:
        with jax.disable_jit(occasion is not None):
            yield
    finally:
        _in_python.reset(token)


def stays_compiled(fn: F, is_solver: bool = False) -> F:
    """Marks a built-in part whose arguments are all pytrees of arrays. Within `plain_python` it is one program.

    It is plain Python too if it is given an object of a user's class, whose methods may read data that changes in
    place. A solver is compiled even then, since the only such object that it takes is a family.
    """
    compiled = program(lambda arguments, keywords: fn(*arguments, **keywords), optimised=False)

    @functools.wraps(fn)
    def part(*arguments: Any, **keywords: Any) -> Any:
        occasion = _in_python.get()
        if occasion is None:
            return fn(*arguments, **keywords)
        if not is_solver and any(map(digests.has_users_class, [*arguments, *keywords.values()])):
            return fn(*arguments, **keywords)
        with plain_python(None):
            if is_traced((arguments, keywords)):
                return fn(*arguments, **keywords)
            arrays = tuple(np.asarray(one) if isinstance(one, list) else one for one in arguments)
            return compiled(arrays, keywords, occasion=occasion)

    return cast(F, part)
