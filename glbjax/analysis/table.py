"""`gb.table`, and the table of running times in the same form."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from glbjax import validation
from glbjax.analysis import notation
from glbjax.analysis.notation import Term
from glbjax.analysis.statistics import PairingRuns, leader, pairings, whole, why_no_mean
from glbjax.analysis.tabular import Cell, Heading, Tabular, joined, passed_on, plain
from glbjax.errors import InputError, warn
from glbjax.metrics.standard import VARIABLES
from glbjax.results.intervals import mean_interval, standard_error

Best = str | bool | None


_NOT_PLAYED = Cell("\N{EN DASH}")


class _Entry(NamedTuple):
    """A cell before rounding. `error` is NaN if there is none."""

    value: float
    error: float
    bold: bool = False
    marks: str = ""


def table(
    runs: xr.Dataset,
    value: str | Sequence[str] = "regret",
    format: str = "latex",
    *,
    best: Best | Mapping[str, Best] = None,
    level: float = 0.95,
    labels: Mapping[str, str] | None = None,
) -> str:
    """A table for a paper: the mean ± its standard error at the last recorded round, by policy and environment.

    In each column the best mean is bold, and so is each one that a paired t-test does not tell from it.

    Args:
        runs: The Dataset of `gb.simulate`, or a selection from it. `runs.sel(t=1000)` gives an earlier round.
        value: "regret", a metric's name, or any other variable with a number for each seed. A list of them gives each
            environment a column for each.
        format: "latex" for a `tabular` that needs the booktabs package, or "markdown".
        best: "least" or "greatest", False for no bold, or a mapping from some of the variables to one of those. By
            default it is what the metric declares, and else the least, with a warning.
        level: The confidence level of each paired test. They are not adjusted for their number.
        labels: What to print for some policies, environments, sweeps and variables, by their names. These are
            passed on as LaTeX, as in `{"mine": "$a = 1/2$"}`. All other labels are escaped.

    Returns:
        The table as text.
    """
    validation.choice("format", format, ("latex", "markdown"))
    runs = whole(runs)
    labels = _checked_labels(runs, labels)
    names = [value] if isinstance(value, str) else value
    if np.ndim(names) != 1 or len(names) == 0:
        raise InputError(f"value must be a variable's name, or a list of them; got {value!r}")
    if not isinstance(best, Mapping):
        best = dict.fromkeys(map(str, names), best)
    for name in best:
        validation.choice("variable in best", name, [str(one) for one in names])
    tables = [of_means(runs, name, best.get(name), level, labels) for name in map(str, names)]
    found = tables[0]
    if len(names) > 1 or names[0] in labels:
        variables = [passed_on(labels[name]) if name in labels else plain(name) for name in names]
        found = _side_by_side(tables, variables, _names_environments(runs, labels))
    return found.latex() if format == "latex" else found.markdown()


def _checked_labels(runs: xr.Dataset, labels: Mapping[str, str] | None) -> Mapping[str, str]:
    if not isinstance(labels, Mapping | None):
        raise InputError('labels must map names to LaTeX, as in {"mine": "$a = 1/2$"}')
    known = notation.with_names([*notation.study_labels(runs, "policy"), *notation.study_labels(runs, "environment")])
    for name, label in (labels or {}).items():
        validation.choice("name in labels", name, [*known, *map(str, runs.data_vars)])
        if not isinstance(label, str):
            raise InputError(f"the label of {name!r} must be text, got {label!r}")
    return labels or {}


def _names_environments(runs: xr.Dataset, labels: Mapping[str, str]) -> bool:
    """Whether they are worth a heading. A study's only one is not, if it is just labelled by its class."""
    return any(title or label in labels for label, title in notation.environment_titles(runs))


def _side_by_side(tables: list[Tabular], variables: list[Heading], names_environments: bool) -> Tabular:
    """One table from those of several variables, with each environment's columns next to each other."""
    columns = []
    for parts in tables[0].columns:
        environment = [joined(parts)] if names_environments else []
        if len(variables) == 1:  # it then spans the environments
            columns.append([*variables, *environment])
        else:
            columns += [[*environment, variable] for variable in variables]
    rows = []
    for place, (name, _) in enumerate(tables[0].rows):
        by_variable = [one.rows[place][1] for one in tables]
        by_environment = zip(*by_variable, strict=True)
        rows.append((name, [cell for cells in by_environment for cell in cells]))
    return Tabular(columns, rows)


def declared_best(runs: xr.Dataset, name: str) -> str | None:
    """Whether the "least" or the "greatest" of a variable is best; None if that is not known."""
    return runs[name].attrs.get("best", VARIABLES[name].prefers if name in VARIABLES else None)


def of_means(
    runs: xr.Dataset,
    name: str = "regret",
    best: Best = None,
    level: float = 0.95,
    labels: Mapping[str, str] | None = None,
) -> Tabular:
    """The table of one variable."""
    level = validation.probability("level", level)
    runs = whole(runs)
    validation.choice("variable", name, [str(variable) for variable in runs.data_vars])
    if reason := why_no_mean(runs, name, "gb.table"):
        raise InputError(reason)
    if best is None:
        best = declared_best(runs, name)
    if best is None:
        message = f'bold marks the least {name!r}; say best="least", best="greatest" or best=False to choose'
        warn(message)
    elif best is not False:
        validation.choice("best", best, ("least", "greatest"))
    final = runs[name].isel(t=-1, missing_dims="ignore").values.astype(float)
    horizon = notation.configuration(runs).get("horizon", 0)
    marks = "¶" if "t" not in runs[name].dims and runs.t.values[-1] < horizon else ""
    columns = []
    for environment, values in enumerate(final):
        row = list(pairings(runs, environment))
        bold = [False] * len(row)
        if best is not False:
            bold = _best_and_ties(row, -values if best == "greatest" else values, level)
        columns.append([_entry(*one, marks) for one in zip(row, values, bold, strict=True)])
    return _rounded(runs, columns, labels or {})


def _best_and_ties(row: list[PairingRuns], losses: np.ndarray, level: float) -> list[bool]:
    """Whether each policy has the least mean loss, or ties with the one that has. `losses` is (policies, seeds)."""
    first = leader(row, losses)
    found = []
    for pairing, own in zip(row, losses, strict=True):
        with np.errstate(invalid="ignore"):  # an infinite value has no interval
            gaps = (own - losses[first.place[1]])[pairing.played & first.played]
            mean, low, _ = mean_interval(gaps, level)
        found.append(bool(mean <= 0 or low <= 0))
    return found


def _entry(pairing: PairingRuns, values: np.ndarray, bold: bool, marks: str) -> _Entry | None:
    values = values[pairing.played]
    if not len(values):
        return None
    if pairing.values("failed_fits").any():
        marks += "†"
    if "missing" in pairing.runs and pairing.runs.variables["missing"].values[pairing.place].any():
        marks += "‡"
    if "stopped" in pairing.runs and not pairing.values("stopped").all():
        marks += "§"
    with np.errstate(invalid="ignore"):
        error = standard_error(values) if len(values) > 1 else math.nan
        return _Entry(float(values.mean()), float(error), bold, marks)


def of_timing(runs: xr.Dataset, timing: pd.DataFrame) -> Tabular:
    """The microseconds of a round in a table of `gb.timing`, ± half the range of its repeats."""
    columns = []
    for environment in runs.environment.values:
        column: list[_Entry | None] = []
        for policy in runs.policy.values:
            if (environment, policy) not in timing.index:
                column.append(None)
                continue
            row = timing.loc[environment, policy]
            marks = "†" if row.failed_fits else ""
            column.append(_Entry(row.microseconds, (row.slowest - row.fastest) / 2, marks=marks))
        columns.append(column)
    return _rounded(runs, columns, {}, most_digits=3)._replace(corner="µs per round")


def _decimals(entry: _Entry, most_digits: int) -> int:
    """Enough to show the error, with two digits if it starts with 1, but no more digits than the mean can use."""
    if entry.value == 0 and not entry.error > 0:
        return 0
    before_point = 1 + math.floor(math.log10(abs(entry.value) or entry.error))
    if not entry.error > 1e-6 * abs(entry.value):
        return max(0, 3 - before_point)
    return max(0, min(-math.floor(math.log10(entry.error / 2)), most_digits - before_point))


def _number(value: float, decimals: int) -> str:
    return notation.signed(f"{value:z,.{decimals}f}")


def _cell(entry: _Entry | None, decimals: int) -> Cell:
    if entry is None:
        return _NOT_PLAYED
    if not math.isfinite(entry.value):
        return Cell("n/a", marks=entry.marks)
    text = _number(entry.value, decimals)
    if math.isfinite(entry.error):
        text += f" ± {_number(entry.error, decimals)}"
    return Cell(text, entry.bold, entry.marks)


def _rounded(
    runs: xr.Dataset, columns: list[list[_Entry | None]], labels: Mapping[str, str], most_digits: int = 5
) -> Tabular:
    """All the cells get the same decimals, unless the columns differ so much in size that each needs its own."""
    decimals = []
    for column in columns:
        finite = [entry for entry in column if entry is not None and math.isfinite(entry.value)]
        decimals.append(max((_decimals(entry, most_digits) for entry in finite), default=0))
    if max(decimals) - min(decimals) <= 2:
        decimals = [max(decimals)] * len(columns)
    rows = []
    for place, policy in enumerate(runs.policy.values):
        cells = [_cell(column[place], own) for column, own in zip(columns, decimals, strict=True)]
        rows.append((_policy_heading(str(policy), labels), cells))
    return Tabular(_environment_headings(runs, labels), rows)


def _policy_heading(policy: str, labels: Mapping[str, str]) -> Heading:
    if policy in labels:
        return passed_on(labels[policy])
    name, settings = notation.name_and_settings(policy)
    if name in labels:
        return joined([passed_on(labels[name]), plain(settings)], "")
    return plain(name + settings)


def _environment_headings(runs: xr.Dataset, labels: Mapping[str, str]) -> list[list[Heading]]:
    """For each environment, what tells it from the others."""

    def heading(term: Term) -> Heading:
        if not term.keyword and term.value in labels:
            return passed_on(labels[term.value])
        return plain(str(term))._replace(latex=term.latex())

    environments = [str(label) for label in runs.environment.values]
    found = []
    for environment, terms in zip(environments, notation.environment_terms(runs, environments), strict=True):
        name = notation.terms(environment)[0]
        if environment in labels:
            terms = [Term("", environment)]
        elif name.value in labels and name not in terms:
            terms = [name, *terms]
        found.append([heading(term) for term in terms])
    return found
