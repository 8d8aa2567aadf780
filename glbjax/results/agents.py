"""The file of a saved agent: a .npz archive with a JSON header, and each array under its path in the state."""

import copy
import io
import itertools
import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from glbjax._backend import keys
from glbjax._backend.compiling import program
from glbjax._backend.precision import numerics
from glbjax._backend.summation import RunningSum
from glbjax.core.buffer import RowBuffer
from glbjax.errors import InputError
from glbjax.results import files
from glbjax.rounds.steps import Counted
from glbjax.solvers.estimate import Estimate
from glbjax.solvers.kernels.rows import Rows

FORMAT = "glbjax agent"
FORMAT_VERSION = 3
"""Version 1 lacks each arm's `solved` and a row buffer's summary, and gives the buffer another capacity. It describes
the policy and the family by their public fields only. Versions 1 and 2 have the differences that `upgraded` undoes."""

_ADDED_IN_3 = (".flip_mean", ".frozen.start")
"""Parts of `LinPHE`'s state and of rare switching, which an older agent takes as a new one has them."""
_GAINED_A_VARIANT_IN_3 = ("CoLSTIM", "MaxInP", "MaxPairUCB")


def named(prefix: str, tree: Any) -> dict[str, np.ndarray]:
    """The arrays of a pytree, by their paths."""
    leaves = jax.tree_util.tree_leaves_with_path(tree)
    return {prefix + jax.tree_util.keystr(path): keys.to_numpy(leaf) for path, leaf in leaves}


class SavedAgent(NamedTuple):
    path: Path
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def upgraded(self, policy: dict[str, Any]) -> "SavedAgent":
        """The file as this version would have written it for the policy that is described, if it can be that one's."""
        if self.header["format_version"] >= 3:
            return self
        saved = copy.deepcopy(self.header)
        old, new = _innermost(saved["identity"]["policy"]), _innermost(policy)
        arrays = self.arrays
        if old["kind"] in _GAINED_A_VARIANT_IN_3:
            old["variant"] = new.get("variant")
        elif old["kind"] == "AdaOFUECOLog" and (old["variant"], new.get("variant")) == ("paper", "code"):
            old["variant"] = "code"
            arrays = _in_code_variant(arrays)
        return SavedAgent(self.path, saved, arrays)

    def filled(self, prefix: str, like: Any, *leading: int) -> Any:
        """A pytree like the given one, with the file's arrays, which have any `leading` axes in front."""

        is_old = self.header["format_version"] == 1

        def one(path: Any, leaf: Any) -> Any:
            name = prefix + jax.tree_util.keystr(path)
            if isinstance(leaf, RowBuffer):
                return self._rebuilt(name, leaf)
            shape = (*leading, *keys.to_numpy(leaf).shape)
            if name not in self.arrays and name.endswith(".solved") and is_old:
                return np.ones(shape, bool)
            if name not in self.arrays and name.endswith(_ADDED_IN_3) and self.header["format_version"] < 3:
                return leaf
            if name not in self.arrays or self.arrays[name].shape != shape:
                raise self._other_kind()
            return keys.from_numpy(self.arrays[name], leaf)

        return jax.tree_util.tree_map_with_path(one, like, is_leaf=lambda node: is_old and isinstance(node, RowBuffer))

    def _rebuilt(self, name: str, like: RowBuffer) -> RowBuffer:
        """A row buffer of version 1, with the summary that its rows give."""
        names = [f"{name}.{field}" for field in Rows._fields]
        if not self.arrays.keys() >= set(names):
            raise self._other_kind()
        x, count, total, size = (self.arrays[one] for one in names)
        if x.shape[:-1] != like._x.shape[:-1] or size.max() > like.capacity:
            raise self._other_kind()
        refill = RowBuffer.refilled
        for _ in range(like.size.ndim):  # a policy may keep a stack of histories
            refill = jax.vmap(refill)
        with numerics("float64"):
            return program(refill)(like, Rows(*jax.device_put((x, count, total, size))))

    def _other_kind(self) -> InputError:
        return InputError(f"{self.path} holds another kind of state than this policy keeps")


def _innermost(policy: dict[str, Any]) -> dict[str, Any]:
    """The description of a policy, or of the one that it wraps."""
    inner = policy.get("policy")
    return _innermost(inner) if isinstance(inner, dict) and "kind" in inner else policy


def _in_code_variant(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The state of `AdaOFUECOLog`, whose default was the paper's variant. Its theta and its matrix carry over."""
    (prefix,) = (name.removesuffix(".steps.theta") for name in arrays if name.endswith(".steps.theta"))
    theta = arrays[f"{prefix}.theta"]
    with numerics("float64"):
        estimate = Counted.of(Estimate(theta=jnp.asarray(theta))).state
        excess = RunningSum.zeros()
    fits = named(f"{prefix}.estimate", estimate) | named(f"{prefix}.balanced", estimate)
    return arrays | fits | named(f"{prefix}.excess", excess)


def keep_beside(path: Path) -> Path:
    """Copies a file to the first free name such as agent.earlier-1.npz, and returns that."""
    names = (path.with_name(f"{path.stem}.earlier-{number}{path.suffix}") for number in itertools.count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    files.write(kept, path.read_bytes())
    return kept


def write(path: Path, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    data = io.BytesIO()
    text = json.dumps({"format": FORMAT, "format_version": FORMAT_VERSION, **header})
    np.savez_compressed(data, allow_pickle=False, header=text, **arrays)
    files.write(path, data.getbuffer())


def read(path: Path) -> SavedAgent:
    data = io.BytesIO(path.read_bytes())
    try:
        arrays = dict(np.lib.npyio.NpzFile(data))
        header = json.loads(arrays["header"].item())
        known = header["format"] == FORMAT
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, EOFError):
        known = False
    if not known:
        raise InputError(f"{path} is not a saved agent, or is damaged")
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later version of glbjax")
    return SavedAgent(path, header, arrays)
