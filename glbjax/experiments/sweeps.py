"""`gb.sweep`: grids of policies or environments, and the coordinates that hold their values."""

import dataclasses
import inspect
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from glbjax import validation
from glbjax.errors import InputError
from glbjax.families.base import Family
from glbjax.protocol import Environment, Policy

POINT_LIMIT = 1000


class PerEnvironment(dict[str, Policy]):
    """One policy's versions, by the environment's label. Unlike a plain dict, it can be given without a label."""


class Label(str):
    """The label of a point. It remembers its name and values, also when mappings are merged."""

    name: str
    settings: dict[str, Any]

    @staticmethod
    def of(base: str, settings: dict[str, Any], texts: dict[str, str]) -> "Label":
        words = ", ".join(f"{keyword}={text}" for keyword, text in texts.items())
        label = Label(f"{base[:-1]}, {words}]" if isinstance(base, Label) else f"{base}[{words}]")
        label.name = name_of(base)
        label.settings = settings_of(base) | settings
        return label


def name_of(label: str) -> str:
    return label.name if isinstance(label, Label) else label


def settings_of(label: str) -> dict[str, Any]:
    """A point's values: numbers as they are, and anything else as text."""
    return label.settings if isinstance(label, Label) else {}


def keywords(kind: type) -> dict[str, inspect.Parameter]:
    """The named arguments of a constructor."""
    slots = list(inspect.signature(kind.__init__).parameters.values())[1:]  # type: ignore[misc]
    return {slot.name: slot for slot in slots if slot.kind not in (slot.VAR_POSITIONAL, slot.VAR_KEYWORD)}


def takes_whole_numbers(parameter: inspect.Parameter | None) -> bool:
    if parameter is None:
        return False
    declared = str(parameter.annotation)
    return "int" in declared and "float" not in declared


def changed(thing: Any, changes: Mapping[str, Any]) -> Any:
    """The object as its constructor makes it with some other keywords. They include those of what it wraps."""
    kind = type(thing)
    own = keywords(kind)
    own_changes = {keyword: value for keyword, value in changes.items() if keyword in own}
    inner_changes = {keyword: value for keyword, value in changes.items() if keyword not in own}
    for part in ("env", "policy"):
        if part in own and inner_changes:
            wrapped = changed(own_changes.get(part, getattr(thing, part)), inner_changes)
            return changed(thing, own_changes | {part: wrapped})

    of_family = keywords(type(changes.get("family", thing.family))) if "family" in own else {}
    for keyword in changes:
        validation.choice(f"{kind.__name__} keyword", keyword, own | of_family)
    for keyword in own:
        if keyword not in changes and not hasattr(thing, keyword):
            raise InputError(f"{kind.__name__} cannot be swept: it keeps no field named after its keyword {keyword!r}")
    arguments = {keyword: getattr(thing, keyword) for keyword in own if keyword not in changes}
    if isinstance(thing, Environment):
        arguments |= {keyword: None for keyword in thing.unset_keywords if keyword in own}
    arguments |= own_changes
    if inner_changes:
        arguments["family"] = changed(arguments["family"], inner_changes)
    return kind(**arguments)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _text(value: Any, digits: int = 6) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    if isinstance(value, Family):
        fields = ", ".join(f"{field.name}={_text(getattr(value, field.name))}" for field in dataclasses.fields(value))
        return type(value).__name__ + (f"({fields})" if fields else "")
    if value is None or isinstance(value, str | int):
        return str(value)
    return getattr(value, "__name__", "").replace("<lambda>", "")


def _axis(keyword: str, values: Any) -> list[tuple[Any, str]]:
    """Each value, with a text that tells it from the others."""
    if isinstance(values, str | Mapping) or not (isinstance(values, Sequence) or np.ndim(values)) or not len(values):
        raise InputError(f"{keyword} needs a list of values, got {values!r}")
    values = [value.item() if getattr(value, "shape", None) == () else value for value in values]
    for digits in (6, 17):
        texts = [_text(value, digits) or f"#{number}" for number, value in enumerate(values)]
        if len(set(texts)) == len(texts):
            return list(zip(values, texts, strict=True))
    raise InputError(f"{keyword} lists the value {next(text for text in texts if texts.count(text) > 1)} twice")


def points(base: str, grid: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The keywords of each point of a grid, by label. An empty grid has the one point `base`."""
    count = math.prod(len(values) for values in grid.values() if isinstance(values, Sequence) or np.ndim(values))
    if count > POINT_LIMIT:
        raise InputError(f"a sweep may have {POINT_LIMIT:,} points, and this one has {count:,}")
    if "name" in grid:
        raise InputError("a keyword called 'name' cannot be swept, since that coordinate holds the label")
    found = {}
    for point in itertools.product(*itertools.starmap(_axis, grid.items())):
        chosen = dict(zip(grid, point, strict=True))
        settings = {keyword: value if is_number(value) else text for keyword, (value, text) in chosen.items()}
        label = Label.of(base, settings, {keyword: text for keyword, (_, text) in chosen.items()}) if grid else base
        found[label] = {keyword: value for keyword, (value, _) in chosen.items()}
    return found


def sweep(base: Any, /, **grid: Any) -> dict[str, Any]:
    """Every combination of some keywords' values, as the mapping that `gb.simulate` takes.

    Args:
        base: A policy or an environment, or a mapping from names to them. A single one is named after its class.
        **grid: A list of values for each keyword; `numpy.geomspace` gives a logarithmic one. For an environment,
            a keyword may also be its family's, such as `sigma`.

    Returns:
        A mapping from labels such as "SGLMPHE[scale=0.5]". It may be merged with others.
    """

    def at(thing: Any, changes: dict[str, Any]) -> Any:
        if isinstance(thing, Mapping):  # a policy for each environment
            return {env: at(one, changes) for env, one in thing.items()}
        if not isinstance(thing, Policy | Environment):
            raise InputError(f"sweep takes a policy or an environment, or a mapping of them, got {thing!r}")
        return changed(thing, changes)

    if not grid:
        raise InputError("give the values to sweep as keywords, such as scale=[0.5, 1, 2]")
    if isinstance(base, PerEnvironment) and base:
        base = {type(next(iter(base.values()))).__name__: base}
    named = base if isinstance(base, Mapping) else {type(base).__name__: base}
    return {label: at(one, changes) for name, one in named.items() for label, changes in points(name, grid).items()}


def owner_of(thing: Any, keyword: str) -> Any:
    """Whichever has the keyword: the object, its family or the policy that it wraps. It is None if none has."""
    parts = (thing, getattr(thing, "family", None), getattr(thing, "policy", None))
    return next((part for part in parts if hasattr(part, keyword)), None)


def own_value(things: list[Any], keyword: str) -> Any:
    """The value that objects which were not swept have for a keyword, if they agree on one."""
    values = [getattr(owner_of(thing, keyword), keyword, None) for thing in things]
    found = {value if value is None or is_number(value) else _text(value) for value in values}
    return found.pop() if len(found) == 1 else None


def as_coordinate(values: list[Any]) -> list[Any]:
    """Numbers, with None where there is none; or else all as text, with "" where there is none."""
    if all(value in (None, "None") or is_number(value) for value in values):
        return [value if is_number(value) else None for value in values]
    return ["" if value is None else _text(value) for value in values]


def coordinates(role: str, things: Mapping[str, list[Any]]) -> dict[str, Any]:
    """The name and the swept values of each label, as coordinates along the dimension `role`."""
    found: dict[str, list[Any]] = {"name": [name_of(label) for label in things]}
    for keyword in dict.fromkeys(keyword for label in things for keyword in settings_of(label)):
        values = [settings_of(label).get(keyword, own_value(own, keyword)) for label, own in things.items()]
        found[keyword] = as_coordinate(values)
    return {f"{role}_{name}": [[role], values] for name, values in found.items()}
