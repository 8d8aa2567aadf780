"""The words of figures and tables, with labels such as "logistic[dim=10]" in the field's notation: "d = 10"."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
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


def name_and_settings(label: str) -> tuple[str, str]:
    """The two parts of a readable label, such as "tsl" and " (scale = 0.5)". The second may be empty."""
    name, *settings = terms(label)
    if not settings:
        return name.value, ""
    return name.value, f" ({joined(settings)})"


def readable(label: object) -> str:
    """A whole label, such as "tsl (scale = 0.5)"."""
    return "".join(name_and_settings(str(label)))


def with_names(labels: Sequence[str]) -> list[str]:
    """The labels, and the name of each sweep among them."""
    names = [name_and_settings(label)[0] for label in labels]
    return list(dict.fromkeys([*names, *labels]))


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


def environment_titles(runs: xr.Dataset, labels: Sequence[str] | None = None) -> list[tuple[str, str]]:
    """Each environment's label and title. A study's only one has no title if it is just labelled by its class."""
    if labels is None:
        labels = [str(label) for label in runs.environment.values]
    titles = [joined(own) for own in environment_terms(runs, labels)]
    described = configuration(runs).get("environments", {})
    if len(described) == 1 and described.get(labels[0], {}).get("kind") == labels[0]:
        titles = [""] * len(labels)
    return list(zip(labels, titles, strict=True))


def final_regret(runs: xr.Dataset) -> str:
    """The label of an axis that shows the regret at the last recorded round."""
    return f"regret after {counted(runs.t.values[-1], 'round')}"


def count_of(seeds: Sequence[int]) -> str:
    """The seeds behind the curves of a plot, which differ in a partial folder."""
    least = min(seeds, default=0)
    most = max(seeds, default=0)
    if least < most:
        return f"{least:,} to {most:,} seeds"
    return counted(most, "seed")


def failures(runs: xr.Dataset, policy: int) -> str:
    """What follows the name of the policy at that position if some of its fits failed; else nothing."""
    if failing := np.count_nonzero(runs.failed_fits.values[:, policy].any(axis=0)):
        return f" (failed fits in {failing:,} of the seeds)"
    return ""


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 seed" or "1,024 seeds"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"
