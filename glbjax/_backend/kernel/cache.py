"""Keeps compiled kernels in the user's cache folder. JAX's switch for its own cache turns this one off too."""

import contextlib
import hashlib
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import platformdirs

from glbjax._backend.digests import digest

SIZE = 200_000_000
"""Past this many bytes, the kernels that were used longest ago are removed."""
_CHECKSUM = hashlib.sha256().digest_size


def kept(key: Iterable[Any], build: Callable[[], bytes]) -> bytes:
    """What `build` gave for this key before, or else gives now. A folder that cannot be used only costs time."""
    if not jax.config.values["jax_enable_compilation_cache"]:
        return build()
    path = platformdirs.user_cache_path("glbjax") / "kernels" / digest(key)
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_CHECKSUM] == hashlib.sha256(stored[_CHECKSUM:]).digest():
            path.touch()
            return stored[_CHECKSUM:]
    content = build()
    with contextlib.suppress(OSError):
        _write(path, content)
        _trim(path.parent)
    return content


def _write(path: Path, content: bytes) -> None:
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_suffix(f".{uuid.uuid4().hex}")
    partial.write_bytes(hashlib.sha256(content).digest() + content)
    partial.replace(path)


def _trim(folder: Path) -> None:
    total = 0
    for path in sorted(folder.iterdir(), key=lambda one: one.stat().st_mtime, reverse=True):
        total += path.stat().st_size
        if total > SIZE:
            path.unlink()
