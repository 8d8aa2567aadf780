"""The cache of compiled code in the user's cache folder. JAX's switch for its own cache turns this one off too.

An entry that is damaged, or that another user could have written, counts as absent. So does a folder that cannot be
used. Entries are replaced in one step, so any number of processes may share the folder.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import equinox
import jax
import jaxlib
import numpy
import platformdirs

from glbjax._backend.digests import digest

T = TypeVar("T")

SIZE = 500_000_000
"""Past this many bytes, the entries that were used longest ago are removed."""
_CHECKSUM = hashlib.sha256().digest_size
_VERSIONS = [sys.version, *(library.__version__ for library in (jax, jaxlib, equinox, numpy))]  # type: ignore[attr-defined]
_room: dict[Path, int] = {}
"""The bytes that this process may write to a folder before it looks at its size again."""


def is_on() -> bool:
    return bool(jax.config.values["jax_enable_compilation_cache"])


def _path(key: Iterable[Any]) -> Path:
    settings = [sorted(jax.config.values.items()), os.environ.get("XLA_FLAGS")]
    return platformdirs.user_cache_path("glbjax") / "compiled" / digest([*key, *_VERSIONS, *settings])


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    return os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def has(key: Iterable[Any]) -> bool:
    """Whether `read` is likely to find something."""
    return is_on() and os.path.exists(_path(key))


def read(key: Iterable[Any]) -> Any:
    """What was written under this key, or None."""
    if not is_on():
        return None
    try:
        path = _path(key)
        with path.open("rb") as file:
            stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
        if stored[:_CHECKSUM] != _checksum(path, stored[_CHECKSUM:]):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return pickle.loads(stored[_CHECKSUM:])
    except Exception:  # it is absent, or so is an entry that it refers to
        return None


def write(key: Iterable[Any], value: Any) -> None:
    """Keeps a value, if it can be pickled and there is room."""
    if not is_on():
        return
    with contextlib.suppress(Exception):
        path = _path(key)
        content = pickle.dumps(value)
        for folder in (path.parent.parent, path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(_checksum(path, content) + content)
        os.replace(file.name, path)
        _trim(path.parent, len(content))


def kept(key: Iterable[Any], build: Callable[[], T]) -> T:
    """What `build` gave for this key before, or else gives now."""
    value = read(key)
    if value is None:
        value = build()
        write(key, value)
    return value


def _trim(folder: Path, written: int) -> None:
    """Leaves a tenth of the size free, so that the next writes need not list the folder."""
    _room[folder] = _room.get(folder, 0) - written
    if _room[folder] > 0:
        return
    total = _room[folder] = SIZE // 10
    for entry in sorted(os.scandir(folder), key=lambda one: one.stat().st_mtime, reverse=True):
        total += entry.stat().st_size
        if total > SIZE:
            Path(entry).unlink(missing_ok=True)
