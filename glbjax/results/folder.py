"""The results folder: `runs.nc` holds the Dataset, and `manifest.json`, written last, says what it is."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import msgspec

from glbjax.errors import InputError, warn
from glbjax.results import files, timings, upgrade
from glbjax.results.layout import Layout, assemble, what_is_missing
from glbjax.results.store import DiskStore
from glbjax.settings import Folder

if TYPE_CHECKING:  # slow to import
    import xarray as xr

FORMAT = "glbjax-results"
FORMAT_VERSION = 1
DATA = "runs.nc"
MANIFEST = "manifest.json"
NEXT = "next_layout"


class _Attributes(TypedDict):
    """Those that every Dataset has."""

    seed: int
    device: str
    configuration: str
    versions: str


def check_free(path: Path, *others: str) -> None:
    """Refuses a folder that holds results or any of the files `others`, or that cannot be written."""
    for name in (MANIFEST, DATA, *others):
        if os.path.lexists(path / name):
            raise InputError(f"{path} already holds {name}, which is never overwritten; choose another folder")
    nearest = next(parent for parent in (path, *path.parents) if os.path.lexists(parent))
    # On Windows, `tempfile` would try two billion names in a folder that cannot be written (cpython#66305).
    trial = files.scratch_in(nearest)
    try:
        trial.touch(exist_ok=False)
        trial.unlink()
    except OSError as error:
        raise InputError(f"cannot write results to {path}: {nearest}: {error.strerror}") from None


def _store_manifest(path: Path, manifest: dict[str, Any]) -> None:
    files.write(path / MANIFEST, (json.dumps(manifest, indent=2) + "\n").encode())


def write_manifest(path: Path, attributes: Mapping[str, Any], sha256: str | None, layout: Layout | None = None) -> None:
    """A manifest with no digest says that the run has not ended, and that its layout leads to the blocks so far."""
    description = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "sha256": sha256,
        "seed": int(attributes["seed"]),
        "device": attributes["device"],
        "versions": json.loads(attributes["versions"]),
        "configuration": json.loads(attributes["configuration"]),
        **({} if layout is None else {"layout": layout}),
    }
    _store_manifest(path, description)


def write_next(path: Path, layout: Layout | None) -> None:
    """Notes the run that will replace the folder's results once it is whole. Until then they open as they are."""
    manifest = {key: value for key, value in read_manifest(path).items() if key != NEXT}
    manifest |= {} if layout is None else {NEXT: layout}
    _store_manifest(path, manifest)


def write_data(runs: "xr.Dataset", path: Path, layout: Layout | None = None) -> None:
    # HDF5 does not survive a write that fails, as on a full disk, so the file is built in memory.
    files.write(path / DATA, runs.drop_encoding().to_netcdf(engine="h5netcdf"))
    write_manifest(path, runs.attrs, files.digest(path / DATA), layout)


def save(runs: "xr.Dataset", folder: Folder) -> None:
    """Writes results into a folder that holds none yet. `gb.load` reads them again.

    Args:
        runs: The Dataset of `gb.simulate`, or a selection from it.
        folder: The folder to write. It is made if it does not exist.
    """
    import xarray as xr

    if not isinstance(runs, xr.Dataset) or not _Attributes.__required_keys__ <= set(runs.attrs):
        raise InputError("save takes a Dataset from gb.simulate or gb.load, with its attributes, and then the folder")
    path = Path(folder).expanduser()
    check_free(path)
    path.mkdir(parents=True, exist_ok=True)
    (path / DATA).touch(exist_ok=False)  # of two writers, only one gets past this
    try:
        write_data(runs, path)
    except BaseException:
        (path / DATA).unlink()
        raise


def read_manifest(path: Path) -> dict[str, Any]:
    if not (path / MANIFEST).is_file():
        raise InputError(f"{path} is not a results folder: it has no {MANIFEST}")
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
    except ValueError as error:
        message = f"{path / MANIFEST} is damaged: {error}"
        if (path / "blocks").exists():
            message += f". Move it and {DATA} away and run the study again: its blocks are reused"
        raise InputError(message) from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise InputError(f"{path / MANIFEST} does not describe glbjax results")
    if manifest.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {manifest.get('format_version')!r}, and this glbjax reads version "
            f"{FORMAT_VERSION}; upgrade glbjax"
        )
    for key in manifest.keys() & {"layout", NEXT}:
        try:
            manifest[key] = upgrade.layout(manifest[key])
            msgspec.convert(manifest[key], Layout)
            msgspec.convert(manifest[key]["attributes"], _Attributes)
        except (msgspec.ValidationError, AttributeError, TypeError) as error:
            raise InputError(f"{path / MANIFEST} is damaged: in its layout, {error}") from None
    if "sha256" not in manifest:
        raise InputError(f"{path / MANIFEST} is damaged: it lacks the key 'sha256'")
    return manifest


def is_sound(path: Path, manifest: dict[str, Any]) -> bool:
    """Whether the data are there, as they were written."""
    return (path / DATA).is_file() and files.digest(path / DATA) == manifest.get("sha256")


def load(folder: Folder) -> "xr.Dataset":
    """Reads a results folder into memory.

    A run that has not ended gives what it has, with a warning. The variable `missing` then marks the other seeds.

    Args:
        folder: A folder that `gb.simulate(out=...)`, `gb.save` or `glbjax run` wrote.

    Returns:
        The Dataset, as `gb.simulate` returned it.
    """
    import xarray as xr

    path = Path(folder).expanduser()
    manifest = read_manifest(path)
    if manifest.get("sha256") is None and "layout" in manifest:
        runs = assemble(manifest["layout"], DiskStore(path))
        if "missing" in runs:
            warn(f"the run in {path} has not ended: {what_is_missing(runs)}")
        return runs
    if not is_sound(path, manifest):
        message = f"{path / DATA} is missing, damaged or edited: it does not match the checksum in {MANIFEST}"
        if "layout" in manifest:
            message += "; running the study again rebuilds it"
        raise InputError(message)
    if NEXT in manifest:
        warn(f"a larger run in {path} has not ended, so these are the results from before it")
    runs = xr.load_dataset(path / DATA, engine="h5netcdf")
    return runs.assign_attrs(timings.attributes(path, manifest.get("layout")))
