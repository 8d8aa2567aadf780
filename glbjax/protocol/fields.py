"""Fields that take a keyword, have a default, and check their value. Traced numbers pass unchecked."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import equinox as eqx

from glbjax import validation


def _field(default: Any, check: Callable[[Any], Any], static: bool = False) -> Any:
    """A default of None stands for a value that the policy works out, so there None passes."""

    def checked(value: Any) -> Any:
        if value is None and default is None:
            return None
        return check(value)

    return eqx.field(default=default, converter=checked, static=static, kw_only=True)


def real(name: str, default: float | None, **limits: Any) -> Any:
    """`limits` may hold its `minimum`, whether that is `strict`, and its `maximum`."""
    return _field(default, functools.partial(validation.real, name, **limits))


nonnegative = functools.partial(real, minimum=0)
positive = functools.partial(real, minimum=0, strict=True)
share = functools.partial(real, minimum=0, maximum=1, strict=True)


def probability(name: str, default: float) -> Any:
    return _field(default, functools.partial(validation.probability, name))


def count(name: str, default: int | None, **limits: int) -> Any:
    """A whole number that shapes no array, so that a new value needs no new compiled code."""
    return _field(default, functools.partial(validation.integer, name, **limits))


def flag(name: str, default: bool) -> Any:
    return _field(default, functools.partial(validation.flag, name), static=True)


def whole(name: str, default: int | None, **limits: int) -> Any:
    """A size. `limits` holds its `minimum`, and may hold its `maximum`."""
    return _field(default, functools.partial(validation.integer, name, **limits), static=True)


def required(name: str, **limits: Any) -> Any:
    """A real number that has no default. `limits` are as for `real`."""
    return eqx.field(converter=functools.partial(validation.real, name, **limits), kw_only=True)


def size(name: str, maximum: int) -> Any:
    """A size that has no default, from 1 up."""
    check = functools.partial(validation.integer, name, minimum=1, maximum=maximum)
    return eqx.field(converter=check, static=True, kw_only=True)


def choice(name: str, options: Collection[str], default: str | None = None) -> Any:
    """One of some words, by default the first."""
    check = functools.partial(validation.choice, name, options=options)
    return _field(default or next(iter(options)), check, static=True)


def variant() -> Any:
    """Whether to use the constants that the paper proves, or those that its authors ran."""
    return choice("variant", ("paper", "code"))
