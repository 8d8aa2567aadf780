"""Lets several public functions take the same keywords, which are declared and documented in one place."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

from glbjax.errors import InputError, suggestion

F = TypeVar("F", bound=Callable[..., Any])


def _entries(function: Any) -> dict[str, str]:
    """Those under "Args:" in a docstring, by name."""
    section = (inspect.getdoc(function) or "").partition("Args:")[2].partition("\n\n")[0]
    return {entry[1]: entry[0] for entry in re.finditer(r"\n    (\w+):.*(?:\n     .*)*", section)}


def documented_like(source: Any) -> Callable[[F], F]:
    """Fills in, from the docstring of `source`, the arguments and the "Returns:" that a function's own leaves out."""

    def decorate(function: F) -> F:
        known = _entries(source) | _entries(function)
        entries = "".join(known[name] for name in inspect.signature(function).parameters if name in known)
        text, _, returns = (inspect.getdoc(function) or "").partition("\n\nReturns:")
        returns = returns or (inspect.getdoc(source) or "").partition("\n\nReturns:")[2]
        function.__doc__ = text.partition("\n\nArgs:")[0] + f"\n\nArgs:{entries}\n\nReturns:{returns}"
        return function

    return decorate


def with_keywords_of(source: Any, *names: str) -> Callable[[F], F]:
    """Spells out a function's `**` argument, in its signature and its docstring, as keywords of `source`.

    They are those that are named, or by default all that the function lacks. It then accepts no others.
    """

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        offered = inspect.signature(source).parameters
        lacking = [name for name, one in offered.items() if one.kind is one.KEYWORD_ONLY]
        shared = [name for name in names or lacking if name not in signature.parameters]
        signature = signature.replace(parameters=[*own, *(offered[name] for name in shared)])

        @functools.wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            for name in keywords.keys() - signature.parameters.keys():
                raise InputError(f"unknown keyword {name!r}. {suggestion(name, signature.parameters)}")
            signature.bind(*arguments, **keywords)
            return function(*arguments, **keywords)

        checked.__signature__ = signature  # type: ignore[attr-defined]
        return documented_like(source)(cast(F, checked))

    return decorate
