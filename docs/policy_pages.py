"""Writes docs/reference/policies/, a page for each family, from the docstrings. `make policy-pages` runs it."""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import glbjax as gb

FOLDER = Path(__file__).parent / "reference" / "policies"
NOTICE = "<!-- Generated from the docstrings by `make policy-pages`. Edit those, and not this page. -->"


def family_of(name: str) -> str:
    """The folder of glbjax/policies that holds the policy."""
    return getattr(gb.policies, name).__module__.split(".")[-2]


def markdown(docstring: str) -> str:
    """A docstring's text, in which stars and brackets are mathematics unless they stand between backticks."""
    pieces = docstring.split("`")
    pieces[::2] = [re.sub(r"([*<|[])", r"\\\1", piece) for piece in pieces[::2]]
    text = "`".join(pieces)
    return re.sub(r"\n(?=[-+>]|\d+[.)] )", " ", text)  # a line that starts so would open a list or a quotation


def keyword_rows(policy: type, arguments: str) -> Iterator[str]:
    """A row for each entry under "Args:"."""
    defaults = inspect.signature(policy).parameters
    for name, meaning in re.findall(r"^    (\w+): (.*(?:\n     .*)*)", arguments, re.M):
        default = repr(defaults[name].default).replace("'", '"')
        yield f"| `{name}` | `{default}` | {markdown(' '.join(meaning.split()))} |"


def section(name: str) -> str:
    policy = getattr(gb.policies, name)
    text, _, arguments = inspect.getdoc(policy).partition("\n\nArgs:\n")
    lines = [f"## {name}", "", markdown(text)]
    if arguments:
        lines += ["", "| Keyword | Default | Meaning |", "|---|---|---|", *keyword_rows(policy, arguments)]
    return "\n".join(lines)


def overview_row(name: str) -> str:
    policy = getattr(gb.policies, name)()
    scope = policy.paper_scope or gb.protocol.Scope()
    words = {"arms": f"{scope.arms.name} arms", "any": "every other kind"}
    actions = [words.get(kind, kind) for kind in policy.plays]
    cells = [f"[`{name}`](#{name.lower()})", scope.paper, scope.families.name, ", ".join(actions), scope.cost]
    return f"| {' | '.join(cells)} |"


def page(family: str, names: list[str]) -> str:
    title, _, introduction = importlib.import_module(f"glbjax.policies.{family}").__doc__.partition(".\n\n")
    overview = ["| `gb.policies` | Source | Rewards | Actions | Cost of a round |", "|---|---|---|---|---|"]
    parts = [
        f"# {title}",
        NOTICE,
        markdown(introduction) + "[Policies](../policies.md) explains the table, and the keywords that they share.",
        "\n".join([*overview, *map(overview_row, names)]),
        *map(section, names),
    ]
    return "\n\n".join(parts) + "\n"


def pages() -> dict[Path, str]:
    """The text of each page, by its path."""
    families = {}
    for name in sorted(gb.policies.__all__, key=str.lower):
        families.setdefault(family_of(name), []).append(name)
    return {FOLDER / f"{family.replace('_', '-')}.md": page(family, names) for family, names in families.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
