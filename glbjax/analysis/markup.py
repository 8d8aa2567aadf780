"""Users' text as LaTeX or Markdown that prints it as it is."""

import re
import unicodedata
from collections.abc import Iterable

_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa mu nu xi pi rho sigma tau upsilon phi chi psi omega"
_GREEK_CAPITALS = "Gamma Delta Theta Xi Pi Sigma Upsilon Phi Psi Omega"
_SIGNS = {
    "GREEK SMALL LETTER LAMDA": r"\lambda",
    "GREEK CAPITAL LETTER LAMDA": r"\Lambda",
    "MICRO SIGN": r"\mu",
    "MINUS SIGN": "-",
    "PLUS-MINUS SIGN": r"\pm",
    "MULTIPLICATION SIGN": r"\times",
    "DOUBLE VERTICAL LINE": r"\|",
    "LESS-THAN OR EQUAL TO": r"\leq",
    "GREATER-THAN OR EQUAL TO": r"\geq",
    "ALMOST EQUAL TO": r"\approx",
    "INFINITY": r"\infty",
    "SQUARE ROOT": r"\surd",
    "SUPERSCRIPT MINUS": "{}^{-}",
}
_SIGNS |= {f"GREEK SMALL LETTER {name.upper()}": f"\\{name}" for name in _GREEK.split()}
_SIGNS |= {f"GREEK CAPITAL LETTER {name.upper()}": f"\\{name}" for name in _GREEK_CAPITALS.split()}
SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"}
_LATEX |= {unicodedata.lookup(name): f"${formula}$" for name, formula in _SIGNS.items()}
_LATEX |= {character: f"${{}}^{digit}$" for digit, character in enumerate(SUPERSCRIPTS)}
_LATEX |= {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",  # after the \\ that ends a row, [ and * would be read as its options
    "*": "{*}",
    "\N{EN DASH}": r"\textendash{}",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "§": r"\S{}",
    "¶": r"\P{}",
}
_MARKDOWN = {character: f"\\{character}" for character in "\\`*_[]|$~#"}
_MARKDOWN |= {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def latex(text: object) -> str:
    """The text for pdfLaTeX, with no package. Scripts other than Latin and Greek are left for XeLaTeX."""
    escaped = str(text).translate(str.maketrans(_LATEX))
    escaped = escaped.replace(r"$\|$$\theta${*}$\|$", r"$\|\theta^*\|$")
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would become a dash


def latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def tabular(shape: str, head: list[str], rows: Iterable[Iterable[str]], footnotes: Iterable[str] = ()) -> str:
    """A table for the booktabs package. The lines of its `head` and the cells of its `rows` are LaTeX already."""
    notes = [latex_row([f"\\multicolumn{{{len(shape)}}}{{l}}{{\\footnotesize {latex(note)}}}"]) for note in footnotes]
    body = [r"\toprule", *head, r"\midrule", *map(latex_row, rows), r"\bottomrule", *notes]
    return "\n".join([f"\\begin{{tabular}}{{{shape}}}", *body, "\\end{tabular}\n"])


def markdown(text: object) -> str:
    """The text for a cell of a Markdown table."""
    return str(text).translate(str.maketrans(_MARKDOWN))
