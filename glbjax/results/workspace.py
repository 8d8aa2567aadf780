"""A results folder while runs work in it: who may use it, and for what."""

import contextlib
import enum
import functools
import itertools
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xarray as xr

from glbjax.errors import InputError
from glbjax.results import files, folder
from glbjax.results.assembly import Layout, Place, assemble, pairings_of, places
from glbjax.results.changes import lost, only_grows
from glbjax.results.locks import Locks
from glbjax.results.store import DiskStore, seeds_in

Shard = tuple[int, int]
"""A number from 0, and how many there are."""
WHOLE = (0, 1)

FIGURES = ("regret.png", "radius.png", "refits.png", "stopping.png")
"""What `glbjax run` draws. They belong to the results."""
REPORT = "report"
"""The folder that `glbjax report` writes."""
REPORT_MARK = ".glbjax-report"
"""The file that shows a folder to be such a report."""


class Fate(enum.Enum):
    """What a run does to the results that are in its folder."""

    KEPT = enum.auto()
    """They are a part of its own, or there are none."""
    OUTGROWN = enum.auto()
    """They stay until its own are whole, and are then set aside."""
    SUPERSEDED = enum.auto()
    """They are set aside before it begins."""


def _same_study(old: Layout, new: Layout) -> bool:
    order = all(old[name] == new[name] for name in ("environments", "policies", "seeds"))  # type: ignore[literal-required]
    return order and lost(old, new) is None and pairings_of(old).keys() == pairings_of(new).keys()


class Workspace:
    """The folder `out` of a run. Shards of one study may work in it together, and nothing else."""

    def __init__(self, out: folder.Folder, supersede: bool = False) -> None:
        self.path = Path(out).expanduser()
        self.store = DiskStore(self.path)
        self._supersede = supersede

    @functools.cached_property
    def _locks(self) -> Locks:
        (self.path / ".locks").mkdir(parents=True, exist_ok=True)
        return Locks(self.path / ".locks")

    def _turn(self) -> contextlib.AbstractContextManager[Any]:
        """Held while the manifest is read and then written."""
        return self._locks.named("manifest")

    def check(self, layout: Layout) -> Fate:
        """Refuses a folder with other results."""
        if not (self.path / folder.MANIFEST).exists():
            folder.check_free(self.path, *([] if self.store.folder.exists() else FIGURES))
            return Fate.KEPT
        try:
            manifest = folder.read_manifest(self.path)
        except InputError as error:
            raise InputError(
                f"{self.path} already holds {folder.MANIFEST}, which is never overwritten: {error}"
            ) from None
        old = manifest.get("layout")
        reason = "they were written by gb.save" if old is None else lost(old, layout)
        if reason is None:
            assert old is not None
            return Fate.KEPT if _same_study(old, layout) or not self._lacks_blocks(old) else Fate.OUTGROWN
        if only_grows(old or folder.saved_layout(manifest), layout):
            return Fate.OUTGROWN if folder.is_sound(self.path, manifest) else Fate.SUPERSEDED
        if not self._supersede:
            raise InputError(
                f"{self.path} already holds other results, which are never overwritten: {reason}. Choose another "
                f"folder, or pass --supersede (supersede=True) to move them into {self.path / 'earlier'} and reuse the "
                "blocks whose input is the same"
            )
        return Fate.SUPERSEDED

    @contextlib.contextmanager
    def claimed(self, layout: Layout, shard: Shard) -> Iterator[None]:
        """Holds the folder, or this shard's part of it."""
        self.check(layout)
        name = f"shard-{shard[0]}-of-{shard[1]}"
        with contextlib.ExitStack() as stack:
            with self._turn():
                fate = self.check(layout)
                manifest = folder.read_manifest(self.path) if (self.path / folder.MANIFEST).exists() else {}
                current = manifest.get(folder.NEXT) or manifest.get("layout")
                same = current is not None and _same_study(current, layout)

                def conflicts(lock: str) -> bool:
                    is_fellow = same and lock != name and lock.endswith(f"-of-{shard[1]}")
                    return lock.startswith("shard-") and not is_fellow

                if self._locks.any_held(conflicts):
                    raise InputError(
                        f"another run is working in {self.path}; wait for it to end, or choose another folder. Only "
                        "different shards of one study can share a folder"
                    )
                stack.enter_context(self._locks.named(name))
                files.remove_old_scratch(self.path)
                if fate is Fate.SUPERSEDED:
                    self._replace_with(layout)
                elif fate is Fate.OUTGROWN:
                    folder.write_next(self.path, layout)
                elif "layout" not in manifest or not _same_study(manifest["layout"], layout):
                    self._begin(layout, FIGURES)
                elif folder.NEXT in manifest:  # a larger run has been given up
                    folder.write_next(self.path, None)
            yield

    def _begin(self, layout: Layout, stale: tuple[str, ...]) -> None:
        folder.write_manifest(self.path, layout["attributes"], None, layout)
        for name in stale:
            (self.path / name).unlink(missing_ok=True)

    def _replace_with(self, layout: Layout) -> None:
        self._set_aside(folder.read_manifest(self.path).get("layout"))
        self._begin(layout, (folder.DATA, *FIGURES))

    def _lacks_blocks(self, old: Layout) -> bool:
        """Whether the finished Dataset is the only copy of some results."""
        sound = folder.is_sound(self.path, folder.read_manifest(self.path))
        return sound and not all(self._holds(place) for place in places(old))

    def _holds(self, place: Place) -> bool:
        if place.key is None:
            return False
        return seeds_in(self.store.read(place.key, place.number)) >= place.seeds.stop - place.seeds.start

    def _set_aside(self, old: Layout | None) -> None:
        """Copies the results, finished or not, into a results folder of their own."""
        folders = (self.path / "earlier" / str(number) for number in itertools.count(1))
        place = next(place for place in folders if not place.exists())
        if old is None or folder.is_sound(self.path, folder.read_manifest(self.path)):
            with warnings.catch_warnings(action="ignore"):  # that a larger run has not ended
                folder.save(folder.load(self.path), place)
        else:
            folder.save(assemble(old, self.store), place)
        for name in FIGURES:
            if (self.path / name).exists():
                shutil.copy2(self.path / name, place)
        if (self.path / REPORT / REPORT_MARK).exists():
            shutil.move(self.path / REPORT, place)

    def announce(self, layout: Layout) -> None:
        """Records the winners of the tuning, so that a partial folder can be read."""
        with self._turn():
            manifest = folder.read_manifest(self.path)
            if folder.NEXT not in manifest and manifest["layout"]["pairings"] != layout["pairings"]:
                folder.write_manifest(self.path, layout["attributes"], None, layout)

    def finish(self, layout: Layout) -> xr.Dataset | None:
        """Writes the Dataset and returns it, unless other shards still owe blocks."""
        with self._turn():
            if not all(key and self.store.exists(key, number) for _, _, key, number in places(layout)):
                return None
            manifest = folder.read_manifest(self.path)
            if folder.NEXT not in manifest and folder.is_sound(self.path, manifest):
                return folder.load(self.path)
            runs = assemble(layout, self.store)
            if "missing" in runs:
                return None
            if folder.NEXT in manifest:
                self._replace_with(layout)
            folder.write_data(runs, self.path, layout)
            self.store.remove_checkpoints()
            return runs
