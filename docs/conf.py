"""The settings with which `make docs` builds the manual."""

from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx

project = "glbjax"
root_doc = "contents"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
smartquotes = False

# Docstrings write code between single backticks, and give the types and shapes in words.
default_role = "code"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
add_module_names = False
toc_object_entries_show_parents = "hide"
napoleon_use_ivar = True

html_theme = "furo"
html_title = "glbjax"
html_show_copyright = False
html_math_renderer = "mathml"


def _write_formula(writer: Any, node: nodes.Element) -> None:
    """Browsers draw MathML themselves, so the site needs no script and no network."""
    if isinstance(node, nodes.math_block):
        formula = convert(node.astext(), display="block")
        writer.body.append(f'<div style="overflow-x: auto; padding: 0.5em 0">{formula}</div>')
    else:
        writer.body.append(convert(node.astext()))
    raise nodes.SkipNode


def _mend_docstring(app: Sphinx, kind: str, name: str, member: Any, options: Any, lines: list[str]) -> None:
    """Docstrings write absolute values between bars, which Sphinx would take for substitutions."""
    lines[:] = [line.replace("|", r"\|") for line in lines]


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (_write_formula, None), (_write_formula, None))
    app.connect("autodoc-process-docstring", _mend_docstring)
