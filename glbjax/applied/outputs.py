"""The files that `compare` and `replay` add to a folder."""

import os
from pathlib import Path

from glbjax.errors import InputError
from glbjax.results import files, folder

SUMMARY = "summary.txt"
RANKING = "ranking.csv"


def check_same(out: Path, content: dict[str, bytes], *others: str) -> None:
    """Refuses a folder in which one of the files has other content, or that holds `others` without them."""
    present = [name for name in content if os.path.lexists(out / name)]
    for name in present:
        if not (out / name).is_file() or (out / name).read_bytes() != content[name]:
            raise InputError(f"{out} already holds another {name}, which is never overwritten; choose another folder")
    if len(present) < len(content):
        folder.check_free(out, *others)


def write(out: Path, content: dict[str, bytes]) -> None:
    """Writes each file, given by its name within the folder."""
    for name, data in content.items():
        files.write(out / name, data)


def account(out: Path) -> str:
    """What `compare` printed of the results in this folder; empty if they are another run's."""
    replaced = (out / "earlier").exists()
    if replaced or not (out / RANKING).is_file() or not (out / SUMMARY).is_file():
        return ""
    return (out / SUMMARY).read_text(encoding="utf-8", errors="replace")
