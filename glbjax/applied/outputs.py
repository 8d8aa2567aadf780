"""The files that `compare` and `replay` add to a folder."""

import os
from pathlib import Path

from glbjax.errors import InputError
from glbjax.results import files, folder

SUMMARY, RANKING = "summary.txt", "ranking.csv"


def check_same(out: Path, content: dict[str, bytes], *others: str) -> None:
    """Refuses a folder in which one of the files has other content, or that holds `others` without them."""
    present = [name for name in content if os.path.lexists(out / name)]
    for name in present:
        if not (out / name).is_file() or (out / name).read_bytes() != content[name]:
            raise InputError(f"{out} already holds another {name}, which is never overwritten; choose another folder")
    if len(present) < len(content):
        folder.check_free(out, *others)


def write(out: Path, content: dict[str, bytes]) -> None:
    for name, data in content.items():
        files.write(out / name, data)


def account(out: Path) -> str:
    """What `compare` printed of the results in this folder; empty if they are another run's."""
    path, replaced = out / SUMMARY, (out / "earlier").exists()
    ours = (out / RANKING).is_file() and path.is_file() and not replaced
    return path.read_text(encoding="utf-8", errors="replace") if ours else ""
