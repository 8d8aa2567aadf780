"""The code in the docs, for the tests and benchmarks that run it."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.S | re.M)


def commands(page):
    """The arguments of each glbjax command in the page's shell examples."""
    lines = "".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("glbjax ")]


def execute(page, count=None):
    """Runs a page's first `count` Python blocks, and returns the names that they define."""
    names = {"__name__": "docs"}
    for block in blocks(page)[:count]:
        exec(compile(block, page, "exec", dont_inherit=True), names)
    return names
