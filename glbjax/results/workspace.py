"""A results folder while runs work in it: who may use it, and what stands between its results and a new run."""

import contextlib
import enum
import functools
import itertools
import json
import reprlib
import shutil
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glbjax.errors import InputError, first_few, quoted
from glbjax.results import files, folder, upgrade
from glbjax.results.files import Locks
from glbjax.results.layout import Layout, Place, assemble, pairings_of, places, seeds_in
from glbjax.results.store import DiskStore
from glbjax.settings import Folder

if TYPE_CHECKING:  # slow to import
    import xarray as xr

_KINDS = {
    "settings": "a setting",
    "environment": "a value in the environment",
    "policy": "a value in the policy, or how it is tuned,",
    "libraries": "the kind of device, or the version of glbjax or JAX,",
    "metrics": "the list of metrics, or a value in one,",
    "code": "a size or choice in the policy, the environment or a metric, or their code",
    "callback": "it is plain Python, or its code calls back into Python, so nobody can tell whether what that computes",
}
"""The kinds of input that have a digest."""
_SETTINGS = ("horizon", "seed", "tolerance", "coverage", "record_refits", "share_batch", "identify")
_OF_PAIRINGS = {"precision": "precisions", "jump": "jumped", "engine": "engines", "block_size": "block_size"}
"""The keywords whose outcome the configuration holds for each pairing, and under which key."""
_FOLLOW_THE_SIZES = ("horizon", "record", "block_size", "jump", "engine")


def lost(old: Layout, new: Layout) -> str | None:
    """What the old results have that the new would not; None if the new run only adds to them."""
    pairings = pairings_of(new)
    for (env, policy), before in pairings_of(old).items():
        if (env, policy) not in pairings:
            labels = f"{quoted(new['policies'])} on {quoted(new['environments'])}"
            return f"they hold {policy!r} on {env!r}, which this run lacks: its labels are {labels}"
        for kind, meaning in _KINDS.items():
            if kind in before["inputs"] and before["inputs"][kind] != pairings[env, policy]["inputs"][kind]:
                change = _named_changes(old, new, (env, policy)) or f"{meaning} has changed"
                return f"for {policy!r} on {env!r}, {change}"
    before, after = (json.loads(layout["attributes"]["configuration"]).get("focus") for layout in (old, new))
    if before != after:
        return "; ".join(_differences("focus", before, after))
    if old["seeds"] > new["seeds"]:
        return f"they hold {old['seeds']:,} seeds, and this run has fewer"
    return None


def only_grows(old: Layout, new: Layout) -> bool:
    """Whether the new run differs by a longer horizon or more seeds, and else at most by more pairings."""
    before, after = (json.loads(layout["attributes"]["configuration"]) for layout in (old, new))
    sizes = [(before["horizon"], after["horizon"]), (old["seeds"], new["seeds"])]
    if any(now < was for was, now in sizes) or before.get("focus") != after.get("focus"):
        return False
    # The digests of a run of the same horizon have already told what differs.
    has_digests = any(pairing["inputs"] for pairing in pairings_of(old).values())
    if all(now == was for was, now in (sizes[:1] if has_digests else sizes)):
        return False
    labels = pairings_of(old).keys()
    if not labels <= pairings_of(new).keys():
        return False
    return not any(_changes(old, new, pair, _FOLLOW_THE_SIZES) for pair in labels)


def _changes(old: Layout, new: Layout, labels: tuple[str, str], ignored: Iterable[str]) -> list[str]:
    """A clause for each setting of a pairing that differs, with both values."""
    before = _settings(old, labels)
    after = _settings(new, labels)
    names = [name for name in before if name in after and name not in ignored]
    return [clause for name in names for clause in _differences(name, before[name], after[name])]


def _named_changes(old: Layout, new: Layout, labels: tuple[str, str]) -> str:
    """The first few changes; empty if only code has changed."""
    follows_horizon = old["rounds"][-1] != new["rounds"][-1]
    return first_few(_changes(old, new, labels, ["record"] if follows_horizon else []))


def _settings(layout: Layout, labels: tuple[str, str]) -> dict[str, Any]:
    """What a layout records of one pairing's input, under the words that a message uses for each part."""
    env, policy = labels
    attributes = layout["attributes"]
    configuration = json.loads(attributes["configuration"])
    found = {name: configuration.get(name) for name in _SETTINGS}
    found["record"] = layout["rounds"]
    found["the environment's"] = configuration["environments"][env]
    described = configuration["policies"][policy]
    if tuning := pairings_of(layout)[labels].get("tuning"):
        found["the tuning's"] = tuning["grid"]
        found |= {f"tune_{rule}": tuning.get(rule, False) for rule in ("seeds", "keep_default", "widen")}
        found["the policy's"] = tuning["fixed"]
    elif "kind" in described:
        found["the policy's"] = described
    elif isinstance(described[env], dict):
        found["the policy's"] = described[env]
    found["the metric"] = configuration.get("metrics", {})
    found["the device"] = attributes["device"]
    versions = json.loads(attributes["versions"])
    found |= {f"the version of {library}": versions[library] for library in ("glbjax", "jax", "jaxlib")}
    for keyword, key in _OF_PAIRINGS.items():
        if key in configuration:
            found[keyword] = configuration[key][layout["environments"].index(env)][layout["policies"].index(policy)]
    return found


def _differences(name: str, old: Any, new: Any) -> Iterator[str]:
    """A clause for each entry that differs, however deep it lies."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict) and "sha256" not in old:
        keys = ["kind"] if old.get("kind") != new.get("kind") else dict.fromkeys([*old, *new])
        for key in keys:
            yield from _differences(f"{name} {key}", old.get(key), new.get(key))
    elif _shown(old) == _shown(new):  # long arrays are shown in part, or by their shape
        yield f"{name} has other entries"
    else:
        yield f"{name} was {_shown(old)} and is now {_shown(new)}"


def _shown(value: Any) -> str:
    if value is None:
        return "not set"
    if isinstance(value, dict) and "kind" in value:
        return str(value["kind"])
    if isinstance(value, dict) and "sha256" in value:
        return f"an array of shape {tuple(value['shape'])}"
    if isinstance(value, str):
        return repr(value)
    return reprlib.repr(value)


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

    def __init__(self, out: Folder, supersede: bool = False) -> None:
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

    def begun(self) -> frozenset[str]:
        """The keys of the pairings that it holds, whole or in part."""
        try:
            manifest = folder.read_manifest(self.path)
        except InputError:  # `check` gives the reason, if there is a folder
            return frozenset()
        layouts = [manifest[name] for name in ("layout", folder.NEXT) if name in manifest]
        return frozenset(one["key"] for layout in layouts for one in pairings_of(layout).values() if one["key"])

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
        if only_grows(old or upgrade.saved_layout(manifest), layout):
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
        return seeds_in(self.store.get((place.key, place.number))) >= place.seeds.stop - place.seeds.start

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
            is_partial = folder.NEXT not in manifest and manifest["sha256"] is None
            if is_partial and manifest["layout"]["pairings"] != layout["pairings"]:
                folder.write_manifest(self.path, layout["attributes"], None, layout)

    def finish(self, layout: Layout) -> "xr.Dataset | None":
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
