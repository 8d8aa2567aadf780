"""The locks of a results folder. Those of a run that was killed come free by themselves, on any file system."""

import contextlib
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock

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
