"""Loads a user's table or log, in whichever form it has."""

from typing import Any

from glbjax import validation
from glbjax.applied.assignment import periods
from glbjax.applied.options import TableOptions
from glbjax.applied.tables import numbers, totals
from glbjax.applied.tables.data import Items
from glbjax.applied.tables.encoding import listed
from glbjax.applied.tables.long import read_long
from glbjax.applied.tables.reading import Source
from glbjax.applied.tables.table import folded
from glbjax.applied.tables.wide import read_wide
from glbjax.errors import InputError
from glbjax.families import Bernoulli, Gaussian, Poisson

_FAMILIES = {"bernoulli": Bernoulli, "poisson": Poisson, "gaussian": Gaussian}
_SYNONYMS = {"binomial": "bernoulli", "normal": "gaussian"}


def load(source: Source, *, family: str, trials: str | None = None, **keywords: Any) -> Items:
    """Reads and checks a table, encodes its items, and puts its rows in order. The keywords are `TableOptions`."""
    options = TableOptions(**keywords)
    for name in ("wide", "minimize", "drop_invalid"):
        validation.flag(name, getattr(options, name))
    if options.decimal is not None:
        validation.choice("decimal mark", options.decimal, numbers.MARKS)
    if not isinstance(options.encoding, str | None):
        raise InputError(f"encoding must be a name such as 'cp1251', got {options.encoding!r}")
    name = validation.choice("family", _SYNONYMS.get(folded(family), folded(family)), _FAMILIES)
    reader = read_wide if options.wide else read_long
    found = periods.in_order(reader(source, _FAMILIES[name](), trials, options))
    totals.check_not_running(found)
    found = found._replace(period=periods.find(found))
    if found.context is not None:
        found.notes.extend(f"In the context: {note}" for note in found.context.notes)
    if found.unnamed:
        names = listed([column.name for column in found.unnamed], 30)
        found.notes.append(f"Not used: {names}. Name those that describe an item with --features.")
    return found.turned() if options.minimize else found
