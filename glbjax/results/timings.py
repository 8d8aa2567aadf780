"""`timing.json` in a results folder. Each row names the input that it timed, so a changed study never inherits it."""

import contextlib
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glbjax.errors import InputError, warn
from glbjax.results import files
from glbjax.results.layout import Layout, pairings_of

if TYPE_CHECKING:  # slow to import
    import pandas as pd

NAME = "timing.json"
_FORMAT = "glbjax-timing"


def _keys(layout: Layout) -> dict[tuple[str, str], str | None]:
    return {pair: pairing["key"] for pair, pairing in pairings_of(layout).items()}


def _rows(folder: Path) -> list[dict[str, Any]] | None:
    """Those of the file; None if it is not such a file."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        content = json.loads((folder / NAME).read_bytes())
        has_keys = all({"environment", "policy", "key"} <= set(row) for row in content["rows"])
        if content["format"] == _FORMAT and has_keys:
            return list(content["rows"])
    return None


def check_free(folder: Path) -> None:
    """Refuses a folder in which another file has the name."""
    if os.path.lexists(folder / NAME) and _rows(folder) is None:
        raise InputError(f"{folder} holds a {NAME} that glbjax cannot read, and so never overwrites; move it away")


def write(folder: Path, table: "pd.DataFrame", layout: Layout) -> None:
    """Stores the table of `gb.timing` for the results that have this layout."""
    keys = _keys(layout)
    rows = table.assign(key=[keys[pair] for pair in table.index]).reset_index().to_dict("records")
    files.write(folder / NAME, json.dumps({"format": _FORMAT, "rows": rows}, indent=2).encode())


def attributes(folder: Path, layout: Layout | None) -> dict[str, str]:
    """The attribute `timing` of the Dataset, with the rows that still hold; nothing if there are none."""
    if layout is None or not (folder / NAME).exists():
        return {}
    rows = _rows(folder)
    if rows is None:
        warn(f"{folder / NAME} is damaged or is not glbjax's, so it is left out")
        return {}
    keys = _keys(layout)
    current = []
    for row in rows:
        if row.pop("key") == keys.get((row["environment"], row["policy"])):
            current.append(row)
    return {"timing": json.dumps(current)} if current else {}
