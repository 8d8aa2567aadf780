"""A table with policies down and environments across, and its text as LaTeX or Markdown."""

import itertools
from typing import NamedTuple

from glbjax.analysis import markup, notation
from glbjax.analysis.notation import Term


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
        lines = [f"\\begin{{tabular}}{{l{'r' * len(self.columns)}}}", r"\toprule"]
        if groups := self.groups():
            lines.append(
                _latex_row(["", *(f"\\multicolumn{{{count}}}{{c}}{{{term.latex()}}}" for term, count in groups)])
            )
            edges = itertools.accumulate([count for _, count in groups], initial=2)
            lines.append(" ".join(f"\\cmidrule(lr){{{first}-{end - 1}}}" for first, end in itertools.pairwise(edges)))
        lines.append(
            _latex_row([markup.latex(self.corner), *(", ".join(map(Term.latex, terms)) for terms in self.headings())])
        )
        lines.append(r"\midrule")
        for policy, cells in self.rows.items():
            lines.append(_latex_row([markup.latex(notation.readable(policy)), *map(_latex_cell, cells)]))
        lines.append(r"\bottomrule")
        for footnote in self.footnotes:
            whole_width = f"\\multicolumn{{{1 + len(self.columns)}}}{{l}}"
            lines.append(_latex_row([f"{whole_width}{{\\footnotesize {markup.latex(footnote)}}}"]))
        return "\n".join([*lines, "\\end{tabular}\n"])

    def markdown(self) -> str:
        lines = [
            _markdown_row([self.corner, *(markup.markdown(notation.joined(terms)) for terms in self.columns)]),
            _markdown_row([":--", *["--:"] * len(self.columns)]),
        ]
        for policy, cells in self.rows.items():
            lines.append(_markdown_row([markup.markdown(notation.readable(policy)), *map(_markdown_cell, cells)]))
        return "\n\n".join(["\n".join(lines), *self.footnotes]) + "\n"


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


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
