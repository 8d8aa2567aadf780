"""Finished portions of seeds, by the fingerprint of their inputs and their number."""

import io
import zipfile
from pathlib import Path

import numpy as np

from glbjax.results import files

Arrays = dict[str, np.ndarray]
"""The Dataset's variables for one portion. Those with a seed axis lead with it."""


class DiskStore:
    """A .npz file for each portion, in the folder `blocks`, and one for each unfinished block in `checkpoints`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "blocks"
        self._checkpoints = folder / "checkpoints"

    def _path(self, key: str, number: int) -> Path:
        return self.folder / key / f"{number}.npz"

    def exists(self, key: str, number: int) -> bool:
        return self._path(key, number).exists()

    def get(self, portion: tuple[str, int]) -> Arrays | None:
        """None if the portion is absent or damaged."""
        key, number = portion
        return _read(self._path(key, number), f"{key} {number}")

    def __setitem__(self, portion: tuple[str, int], arrays: Arrays) -> None:
        key, number = portion
        _write(self._path(key, number), f"{key} {number}", arrays)

    def read_checkpoint(self, name: str) -> Arrays | None:
        return _read(self._checkpoints / f"{name}.npz", name)

    def write_checkpoint(self, name: str, arrays: Arrays) -> None:
        _write(self._checkpoints / f"{name}.npz", name, arrays)

    def remove_checkpoints(self, name: str = "[0-9a-f]" * 32) -> None:
        """Removes that one, or by default all."""
        for path in self._checkpoints.glob(f"{name}.npz"):
            path.unlink(missing_ok=True)


def _read(path: Path, name: str) -> Arrays | None:
    """The zip format's checksums reveal damage."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return None
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            arrays = {
                member.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(member)))
                for member in archive.namelist()
            }
    except Exception:  # a damaged archive can fail in any way
        return None
    return arrays if str(arrays.pop("label", "")) == _label(name, arrays) else None


def _write(path: Path, name: str, arrays: Arrays) -> None:
    data = io.BytesIO()
    np.savez(data, allow_pickle=False, label=_label(name, arrays), **arrays)
    files.write(path, data.getbuffer())


def _label(name: str, arrays: Arrays) -> str:
    """What the checksums do not cover: that this is the right file, with all of its arrays."""
    return " ".join([name, *sorted(arrays)])


Store = dict[tuple[str, int], Arrays] | DiskStore
