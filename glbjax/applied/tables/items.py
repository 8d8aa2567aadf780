"""Loads a user's table or log, in whichever form it has."""

from typing import Any

from glbjax import validation
from glbjax.applied.tables.columns import Columns
from glbjax.applied.tables.data import Items
from glbjax.applied.tables.long import read_long
from glbjax.applied.tables.reading import Source
from glbjax.applied.tables.table import Manner, folded
from glbjax.applied.tables.wide import read_wide

FAMILIES = ("Bernoulli", "Poisson", "Gaussian")


def _family(name: str) -> str:
    known = {folded(family): family for family in FAMILIES} | {"binomial": "Bernoulli", "normal": "Gaussian"}
    return known.get(folded(name)) or validation.choice("family", name, FAMILIES)


def load(
    source: Source,
    *,
    family: str,
    items: Source | None = None,
    wide: bool = False,
    minimize: bool = False,
    decimal: str | None = None,
    encoding: str | None = None,
    drop_invalid: bool = False,
    **columns: Any,
) -> Items:
    """Reads and checks a table, and encodes its items. The keywords are those of `gb.compare` and `gb.replay`."""
    manner = Manner(decimal, encoding, drop_invalid).checked()
    minimize = validation.flag("minimize", minimize)
    reader = read_wide if validation.flag("wide", wide) else read_long
    found = reader(source, items, _family(family), Columns(**columns), manner)
    if found.context is not None:
        found = found._replace(notes=[*found.notes, *(f"In the context: {note}" for note in found.context.notes)])
    return found.turned() if minimize else found
