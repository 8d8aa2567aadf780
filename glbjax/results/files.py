"""Files that are whole or absent, and locks that come free by themselves when a run is killed."""

import contextlib
import hashlib
import os
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock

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


LEASE_SECONDS = 20.0
"""Where the file system has no locks, a run renews a marker file, and one that stays the same this long is free."""


class Locks:
    """The locks in a folder, which must exist."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._are_native = self._has_native_locks()
        self._suffix = "" if self._are_native else ".lease"

    def _has_native_locks(self) -> bool:
        trial = self._folder / f"trial-{uuid.uuid4().hex}"
        try:
            with filelock.FileLock(trial, timeout=0, fallback_to_soft=False):
                return True
        except (OSError, NotImplementedError):
            return False
        finally:
            with contextlib.suppress(OSError):
                trial.unlink()

    def named(self, name: str) -> filelock.BaseFileLock:
        """A lock, for which `with` waits."""
        path = self._folder / f"{name}{self._suffix}"
        if self._are_native:
            return filelock.FileLock(path, fallback_to_soft=False)
        return filelock.SoftFileLease(path, lease_duration=LEASE_SECONDS)

    def _is_held(self, name: str) -> bool:
        try:
            with self.named(name).acquire(timeout=0 if self._are_native else 1.5 * LEASE_SECONDS):
                return False
        except filelock.Timeout:
            return True

    def any_held(self, matters: Callable[[str], bool]) -> bool:
        """Whether a live run holds a lock whose name matters. It may take a lease's time to tell."""
        names = [path.stem for path in self._folder.iterdir() if path.suffix == self._suffix and matters(path.stem)]
        with ThreadPoolExecutor(256) as pool:
            return any(pool.map(self._is_held, names))
