"""Files that are whole or absent."""

import contextlib
import hashlib
import os
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

SCRATCH = ".writing-"
_ABANDONED_SECONDS = 24 * 3600
"""It is far more than any write takes, or than the clocks of two nodes differ by."""


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def scratch_in(folder: Path) -> Path:
    return folder / f"{SCRATCH}{uuid.uuid4().hex}"


def remove_old_scratch(folder: Path) -> None:
    """Removes what killed runs left. A recent file may be another node's, whose lock this one cannot always see."""
    for scratch in folder.glob(f"**/{SCRATCH}*"):
        with contextlib.suppress(OSError):
            if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS:
                scratch.unlink()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file to write, which then takes the place of `path` in one step."""
    scratch = scratch_in(path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise OSError(
            error.errno, f"cannot write {path}: {reason}. What was finished is kept; fix that and run again"
        ) from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write(path: Path, data: bytes | memoryview) -> None:
    """Uses up a view. Left open in an error's traceback, a view of a BytesIO crashes Python 3.12's collector."""
    with data if isinstance(data, memoryview) else memoryview(data) as view, replacing(path) as scratch:
        scratch.write_bytes(view)
