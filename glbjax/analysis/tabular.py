"""A table that is ready to print, and its text as LaTeX or Markdown."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from glbjax.analysis import markup

_FOOTNOTES = {"†": "† A fit failed in some seeds.", "‡": "‡ Some seeds are still missing."}
_FOOTNOTES["¶"] = "¶ Over the whole run, and not only up to the selected round."
_FOOTNOTES["§"] = "§ Some seeds did not stop. They count as the horizon, and as not correct."


class Cell(NamedTuple):
    """`marks` point to the footnotes."""

    text: str
    bold: bool = False
    marks: str = ""


class Heading(NamedTuple):
    """The name of a row or a column, for each kind of page."""

    text: str
    latex: str
    markdown: str


def plain(text: str) -> Heading:
    return Heading(text, markup.latex(text), markup.markdown(text))


def passed_on(label: str) -> Heading:
    """An author's own LaTeX. Only a bar is escaped for Markdown, where it would end the cell."""
    return Heading(label, label, re.sub(r"(?<!\\)\|", r"\\|", label))


def joined(headings: Sequence[Heading], separator: str = ", ") -> Heading:
    return Heading(*(separator.join(forms) for forms in zip(*headings, strict=True)))


class Tabular(NamedTuple):
    """A table that is ready to print.

    Attributes:
        columns: The heading of each, in parts, of which the first may be shared with its neighbours.
        rows: Each policy's name and cells.
        corner: The heading above the policies.
    """

    columns: list[list[Heading]]
    rows: list[tuple[Heading, list[Cell]]]
    corner: str = "Policy"

    def groups(self) -> list[tuple[Heading, int]]:
        """The first part of neighbouring columns, with how many share it; empty if that would shorten nothing."""
        if any(len(parts) < 2 for parts in self.columns):
            return []
        found = [(first, len(list(same))) for first, same in itertools.groupby(parts[0] for parts in self.columns)]
        return found if len(found) < len(self.columns) else []

    def headings(self) -> list[Heading]:
        """The heading of each column, less what its group says."""
        if self.groups():
            return [joined(parts[1:]) for parts in self.columns]
        return [joined(parts) for parts in self.columns]

    def footnotes(self) -> list[str]:
        """Sentences that each start with their mark."""
        marks = "".join(cell.marks for _, cells in self.rows for cell in cells)
        return [footnote for mark, footnote in _FOOTNOTES.items() if mark in marks]

    def latex(self) -> str:
        """A `tabular` for the booktabs package."""
        head = []
        if groups := self.groups():
            spans = [f"\\multicolumn{{{count}}}{{c}}{{{heading.latex}}}" for heading, count in groups]
            edges = itertools.accumulate([count for _, count in groups], initial=2)
            rules = [f"\\cmidrule(lr){{{first}-{end - 1}}}" for first, end in itertools.pairwise(edges)]
            head = [markup.latex_row(["", *spans]), " ".join(rules)]
        head.append(markup.latex_row([markup.latex(self.corner), *(heading.latex for heading in self.headings())]))
        rows = [[name.latex, *map(_latex_cell, cells)] for name, cells in self.rows]
        return markup.tabular("l" + "r" * len(self.columns), head, rows, self.footnotes())

    def markdown(self) -> str:
        lines = [
            _markdown_row([self.corner, *(joined(parts).markdown for parts in self.columns)]),
            _markdown_row([":--", *["--:"] * len(self.columns)]),
        ]
        for name, cells in self.rows:
            lines.append(_markdown_row([name.markdown, *map(_markdown_cell, cells)]))
        return "\n\n".join(["\n".join(lines), *self.footnotes()]) + "\n"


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
