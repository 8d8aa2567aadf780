"""`gb.table`, and the table of running times in the same form: their cells, and their text as LaTeX or Markdown."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from glbjax import validation
from glbjax.analysis import markup, notation
from glbjax.analysis.notation import Term
from glbjax.analysis.statistics import PairingRuns, leader, pairings, whole, why_no_mean
from glbjax.errors import InputError, warn
from glbjax.metrics.standard import VARIABLES
from glbjax.results.intervals import mean_interval


class Cell(NamedTuple):
    """`marks` point to the footnotes."""

    text: str
    bold: bool = False
    marks: str = ""


class Tabular(NamedTuple):
    """A table that is ready to print.

    Attributes:
        columns: The heading of each, as what tells its environment from the others.
        rows: By the policy's label, its cells.
        footnotes: Sentences that each start with their mark.
        corner: The heading above the policies.
    """

    columns: list[list[Term]]
    rows: dict[str, list[Cell]]
    footnotes: list[str]
    corner: str = "Policy"

    def groups(self) -> list[tuple[Term, int]]:
        """The first term of neighbouring columns, with how many share it; empty if that would shorten nothing."""
        if any(len(terms) < 2 for terms in self.columns):
            return []
        found = [(term, len(list(same))) for term, same in itertools.groupby(terms[0] for terms in self.columns)]
        return found if len(found) < len(self.columns) else []

    def headings(self) -> list[list[Term]]:
        """The heading of each column, less what its group says."""
        if self.groups():
            return [terms[1:] for terms in self.columns]
        return self.columns

    def latex(self) -> str:
        """A `tabular` for the booktabs package."""
        head = []
        if groups := self.groups():
            spans = [f"\\multicolumn{{{count}}}{{c}}{{{term.latex()}}}" for term, count in groups]
            edges = itertools.accumulate([count for _, count in groups], initial=2)
            rules = [f"\\cmidrule(lr){{{first}-{end - 1}}}" for first, end in itertools.pairwise(edges)]
            head = [markup.latex_row(["", *spans]), " ".join(rules)]
        headings = [", ".join(map(Term.latex, terms)) for terms in self.headings()]
        head.append(markup.latex_row([markup.latex(self.corner), *headings]))
        rows = [[markup.latex(notation.readable(name)), *map(_latex_cell, cells)] for name, cells in self.rows.items()]
        return markup.tabular("l" + "r" * len(self.columns), head, rows, self.footnotes)

    def markdown(self) -> str:
        lines = [
            _markdown_row([self.corner, *(markup.markdown(notation.joined(terms)) for terms in self.columns)]),
            _markdown_row([":--", *["--:"] * len(self.columns)]),
        ]
        for policy, cells in self.rows.items():
            lines.append(_markdown_row([markup.markdown(notation.readable(policy)), *map(_markdown_cell, cells)]))
        return "\n\n".join(["\n".join(lines), *self.footnotes]) + "\n"


def _latex_cell(cell: Cell) -> str:
    text = markup.latex(cell.text)
    if cell.bold:
        text = f"\\textbf{{{text}}}"
    if cell.marks:
        text += f"\\rlap{{\\textsuperscript{{{markup.latex(cell.marks)}}}}}"
    return text


def _markdown_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _markdown_cell(cell: Cell) -> str:
    if cell.bold:
        return f"**{cell.text}**{cell.marks}"
    return f"{cell.text}{cell.marks}"


_FOOTNOTES = {"†": "† A fit failed in some seeds.", "‡": "‡ Some seeds are still missing."}
_FOOTNOTES["§"] = "§ Some seeds did not stop. They count as the horizon, and as not correct."
_NOT_PLAYED = Cell("\N{EN DASH}")


class _Entry(NamedTuple):
    """A cell before rounding. `error` is NaN if there is none."""

    value: float
    error: float
    bold: bool = False
    marks: str = ""


def table(
    runs: xr.Dataset,
    value: str = "regret",
    format: str = "latex",
    *,
    best: str | bool | None = None,
    level: float = 0.95,
) -> str:
    """A table for a paper: the mean ± its standard error at the last recorded round, by policy and environment.

    In each column the best mean is bold, and so is each one that a paired t-test does not tell from it.

    Args:
        runs: The Dataset of `gb.simulate`, or a selection from it. `runs.sel(t=1000)` gives an earlier round.
        value: "regret", a metric's name, or any other variable with a number for each seed.
        format: "latex" for a `tabular` that needs the booktabs package, or "markdown".
        best: "least" or "greatest", or False for no bold. By default it is what the metric declares, and else the
            least, with a warning.
        level: The confidence level of each paired test. They are not adjusted for their number.

    Returns:
        The table as text.
    """
    validation.choice("format", format, ("latex", "markdown"))
    found = of_means(runs, value, best, level)
    return found.latex() if format == "latex" else found.markdown()


def declared_best(runs: xr.Dataset, name: str) -> str | None:
    """Whether the "least" or the "greatest" of a variable is best; None if that is not known."""
    return runs[name].attrs.get("best", VARIABLES[name].prefers if name in VARIABLES else None)


def of_means(runs: xr.Dataset, name: str = "regret", best: str | bool | None = None, level: float = 0.95) -> Tabular:
    """The table of `gb.table`."""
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
    columns = []
    for environment, values in enumerate(final):
        row = list(pairings(runs, environment))
        bold = [False] * len(row)
        if best is not False:
            bold = _best_and_ties(row, -values if best == "greatest" else values, level)
        columns.append([_entry(*one) for one in zip(row, values, bold, strict=True)])
    return _rounded(runs, columns)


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


def _entry(pairing: PairingRuns, values: np.ndarray, bold: bool) -> _Entry | None:
    values = values[pairing.played]
    if not len(values):
        return None
    marks = ""
    if pairing.values("failed_fits").any():
        marks += "†"
    if "missing" in pairing.runs and pairing.runs.variables["missing"].values[pairing.place].any():
        marks += "‡"
    if "stopped" in pairing.runs and not pairing.values("stopped").all():
        marks += "§"
    with np.errstate(invalid="ignore"):
        error = values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else math.nan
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
    return _rounded(runs, columns, most_digits=3)._replace(corner="µs per round")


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


def _rounded(runs: xr.Dataset, columns: list[list[_Entry | None]], most_digits: int = 5) -> Tabular:
    """All the cells get the same decimals, unless the columns differ so much in size that each needs its own."""
    decimals = []
    for column in columns:
        finite = [entry for entry in column if entry is not None and math.isfinite(entry.value)]
        decimals.append(max((_decimals(entry, most_digits) for entry in finite), default=0))
    if max(decimals) - min(decimals) <= 2:
        decimals = [max(decimals)] * len(columns)
    rows = {}
    for place, policy in enumerate(runs.policy.values):
        rows[str(policy)] = [_cell(column[place], own) for column, own in zip(columns, decimals, strict=True)]
    marks = "".join(cell.marks for cells in rows.values() for cell in cells)
    headings = notation.environment_terms(runs, [str(label) for label in runs.environment.values])
    return Tabular(headings, rows, [footnote for mark, footnote in _FOOTNOTES.items() if mark in marks])
