"""Finished portions of seeds, by the fingerprint of their inputs and their number."""

import io
import zipfile
from pathlib import Path

import numpy as np

from glbjax.results import files

Arrays = dict[str, np.ndarray]
"""The Dataset's variables for one portion. Those with a seed axis lead with it."""


def seeds_in(arrays: Arrays | None) -> int:
    """How many seeds a portion holds, which may be more or fewer than a later run wants; 0 if it is absent."""
    return 0 if arrays is None else len(arrays["refits"])


class MemoryStore:
    def __init__(self) -> None:
        self._portions: dict[tuple[str, int], Arrays] = {}

    def exists(self, key: str, number: int) -> bool:
        return (key, number) in self._portions

    def read(self, key: str, number: int) -> Arrays | None:
        return self._portions.get((key, number))

    def write(self, key: str, number: int, arrays: Arrays) -> None:
        self._portions[key, number] = arrays


class DiskStore:
    """A .npz file for each portion, in the folder `blocks`. The zip format's checksums reveal damage."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "blocks"

    def _path(self, key: str, number: int) -> Path:
        return self.folder / key / f"{number}.npz"

    def exists(self, key: str, number: int) -> bool:
        return self._path(key, number).exists()

    def read(self, key: str, number: int) -> Arrays | None:
        """None if the portion is absent or damaged."""
        try:
            data = self._path(key, number).read_bytes()
        except FileNotFoundError:
            return None
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                arrays = {
                    name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)))
                    for name in archive.namelist()
                }
        except Exception:  # a damaged archive can fail in any way
            return None
        return arrays if str(arrays.pop("label", "")) == _label(key, number, arrays) else None

    def write(self, key: str, number: int, arrays: Arrays) -> None:
        data = io.BytesIO()
        np.savez(data, allow_pickle=False, label=_label(key, number, arrays), **arrays)
        files.write(self._path(key, number), data.getbuffer())


def _label(key: str, number: int, arrays: Arrays) -> str:
    """What the checksums do not cover: that this is the right portion, with all of its arrays."""
    return " ".join([key, str(number), *sorted(arrays)])


Store = MemoryStore | DiskStore
