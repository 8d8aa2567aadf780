"""Labels such as "logistic[dim=10, theta_norm=6]" in the field's notation: "d = 10, ‖θ*‖ = 6"."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import xarray as xr

from glbjax.analysis import markup

MINUS = "\N{MINUS SIGN}"
_SYMBOLS = {
    "dim": "d",
    "n_arms": "K",
    "theta_norm": "‖θ*‖",
    "theta": "θ*",
    "norm_bound": "S",
    "arm_bound": "X",
    "sigma": "\N{GREEK SMALL LETTER SIGMA}",
    "ridge": "λ",
    "delta": "δ",
    "warmup": "warm-up",
    "warmup_design": "warm-up design",
}
_POINT = re.compile(r"(.+?)\[(\w+=.*)\]")
_BETWEEN_SETTINGS = re.compile(r", (?=\w+=)(?![^(]*\))")
_ROLES = {"policy": "policies", "environment": "environments"}


def symbol(keyword: str) -> str:
    """What the field calls a keyword."""
    return _SYMBOLS.get(keyword, keyword.replace("_", " "))


def signed(number: str) -> str:
    """A printed number with a real minus sign. Other text is left as it is."""
    return re.sub(r"^-(?=\d)", MINUS, number)


class Term(NamedTuple):
    """A part of a title: a keyword with its value, or a bare name, whose keyword is empty."""

    keyword: str
    value: str

    def __str__(self) -> str:
        if self.keyword in ("", "family"):
            return self.value
        return f"{symbol(self.keyword)} = {signed(self.value)}"

    def latex(self) -> str:
        if re.fullmatch("[A-Za-z]", symbol(self.keyword)):
            return f"${symbol(self.keyword)}$ = {markup.latex(signed(self.value))}"
        return markup.latex(self)


def terms(label: str) -> list[Term]:
    """The name of a label, and then the settings that a sweep has added to it."""
    found = _POINT.fullmatch(label)
    if found is None:
        return [Term("", label)]
    settings = [Term(*setting.split("=", 1)) for setting in _BETWEEN_SETTINGS.split(found[2])]
    return [Term("", found[1]), *settings]


def joined(parts: Sequence[Term]) -> str:
    return ", ".join(map(str, parts))


def readable(label: object) -> str:
    """A whole label, such as "tsl (scale = 0.5)"."""
    name, *settings = terms(str(label))
    if not settings:
        return name.value
    return f"{name} ({joined(settings)})"


def configuration(runs: xr.Dataset) -> dict[str, Any]:
    """The record of the whole study, which a selection keeps."""
    return dict(json.loads(runs.attrs.get("configuration", "{}")))


def study_labels(runs: xr.Dataset, role: str) -> list[str]:
    """The label of every "policy" or "environment" in the study that these runs are from, and then any others here."""
    recorded = configuration(runs).get(_ROLES[role], {})
    return list(dict.fromkeys([*recorded, *map(str, runs[role].values)]))


def differing(labels: Sequence[str]) -> list[list[Term]]:
    """For each label, the terms that not all the labels have."""
    every = [terms(label) for label in labels]
    common = set(every[0]).intersection(*every)
    return [[term for term in own if term not in common] for own in every]


def environment_terms(runs: xr.Dataset, labels: Sequence[str]) -> list[list[Term]]:
    """What tells each environment from the others. A lone one is told from the rest of its study."""
    if len(set(labels)) > 1:
        return [own or terms(label)[:1] for label, own in zip(labels, differing(labels), strict=True)]
    study = study_labels(runs, "environment")
    own = []
    if labels[0] in study:
        own = differing(study)[study.index(labels[0])]
    return [own or terms(labels[0])] * len(labels)


def environment_names(runs: xr.Dataset) -> dict[str, str]:
    """By label, the short name of each environment."""
    labels = [str(label) for label in runs.environment.values]
    return {label: joined(own) for label, own in zip(labels, environment_terms(runs, labels), strict=True)}
