"""`glbjax list`."""

import inspect

from glbjax.experiments.study import reader
from glbjax.experiments.study.entries import KINDS, bundled_studies
from glbjax.experiments.sweeps import keywords
from glbjax.policies import table

_TITLES = {"policy": "Policies", "environment": "Environments", "family": "Families", "metric": "Metrics"}


def show() -> None:
    """Prints the bundled studies, the kinds that a study can name, and where each policy runs."""
    print("Studies")
    for name, path in bundled_studies().items():
        print(f"  {name:<21}{reader.parse(path).description}")
    for role, title in _TITLES.items():
        print(f"\n{title}")
        for name, kind in KINDS[role].items():
            first_line = (inspect.getdoc(kind) or "").partition("\n")[0]
            print(f"  {name:<21}{first_line}")
            if keywords(kind):
                print(f"  {'':<21}keywords: {', '.join(keywords(kind))}")
    rows = [table.COLUMNS, *table.rows()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print("\nWhere each policy runs")
    for row in rows:
        print("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
