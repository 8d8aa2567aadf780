"""The file of a saved agent: a .npz archive with a JSON header, and each array under its path in the state."""

import copy
import dataclasses
import inspect
import io
import itertools
import json
import operator
import os
import zipfile
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import filelock
import jax
import jax.numpy as jnp
import numpy as np

from glbjax import families, policies, validation
from glbjax._backend import keys
from glbjax._backend.arithmetic import RunningSum
from glbjax._backend.compiling import program
from glbjax._backend.digests import digest
from glbjax._backend.tracing import numerics
from glbjax.agent.growth import Growth
from glbjax.agent.settings import ACTIONS, AgentSettings, described_action
from glbjax.agent.steps import Stepper
from glbjax.errors import InputError
from glbjax.families.base import Family
from glbjax.protocol import ActionKind, Feedback, Policy
from glbjax.protocol.history import RowBuffer
from glbjax.results import files
from glbjax.results.files import LEASE_SECONDS
from glbjax.results.layout import describe
from glbjax.rounds.steps import Counted, Learner
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.solve import Estimate

FORMAT = "glbjax agent"
FORMAT_VERSION = 5
"""Version 1 lacks each arm's `solved` and a row buffer's summary, and gives the buffer another capacity. It describes
the policy and the family by their public fields only. Versions 1 and 2 have the differences that `upgraded` undoes.
Versions 1 to 3 lack the arms, the direction, the tolerance and the ancestors, and round the bounds to float32.
Versions 1 to 4 have the flag "dueling" in place of the kind of action."""

_IN_EVERY_HEADER = {"identity", "t", "owed", "failed_fits"}

ANCESTORS = 1000
"""An agent remembers this many of the files that it has grown out of."""

_ADDED_IN_3 = (".flip_mean", ".frozen.start")
"""Parts of `LinPHE`'s state and of rare switching, which an older agent takes as a new one has them."""
_GAINED_A_VARIANT_IN_3 = ("CoLSTIM", "MaxInP", "MaxPairUCB")


def named(prefix: str, tree: Any) -> dict[str, np.ndarray]:
    """The arrays of a pytree, by their paths."""
    leaves = jax.tree_util.tree_leaves_with_path(tree)
    return {prefix + jax.tree_util.keystr(path): keys.to_numpy(leaf) for path, leaf in leaves}


def described(policy: Policy, family: Family, public_only: bool = False) -> dict[str, Any]:
    """The two as a file holds them."""
    return json.loads(json.dumps(describe({"policy": policy, "family": family}, public_only)))


def _built(description: Any, module: ModuleType) -> Any:
    """The object of a built-in class that is so described."""
    if not isinstance(description, dict):
        return description
    if description["kind"] not in dir(module):
        raise LookupError(description["kind"])
    kind = getattr(module, description["kind"])
    keywords = [name for name in inspect.signature(kind.__init__).parameters if name in description]
    return kind(**{name: _built(description[name], module) for name in keywords})


def _action(settings: dict[str, Any]) -> ActionKind:
    """The kind of action among the settings of any version."""
    fields = dict(settings.get("action") or {"kind": "Duel" if settings.get("dueling") else "SingleArm"})
    return ACTIONS[fields.pop("kind")](**fields)


class Progress(NamedTuple):
    """All that an agent has done. `owed` has the choices that await a reward, by their rounds."""

    state: Any
    owed: dict[int, Feedback]
    t: int
    learned: int
    failed_fits: int
    lineage: list[str]


class SavedAgent(NamedTuple):
    path: Path
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]

    @property
    def learned(self) -> int:
        """The observations that it took in from a log. The first version had none."""
        return self.header.get("learned", 0)

    @property
    def stamp(self) -> str:
        """A digest of what the agent knew."""
        counts = [self.header["identity"], self.header["t"], self.learned, self.header["owed"]]
        return digest([*counts, *(self.arrays[name] for name in sorted(self.arrays))])

    @property
    def lineage(self) -> list[str]:
        """The stamps of the files whose every observation this one holds, with its own as the last."""
        return list(dict.fromkeys([*self.header.get("ancestors", []), self.stamp]))[-ANCESTORS:]

    def continues(self, other: "SavedAgent") -> bool:
        """Whether this agent knows all that the other does."""
        is_blank = other.header["t"] == 0 and other.learned == 0
        return other.stamp in self.lineage or (is_blank and other.header["identity"] == self.header["identity"])

    @property
    def stored_settings(self) -> AgentSettings | None:
        """None for a file of a version that did not store them whole."""
        if self.header["format_version"] < 4:
            return None
        fields = dict(self.header["settings"])
        fields["action"] = _action(fields)
        fields.pop("dueling", None)
        return AgentSettings(**fields, arms=self.arrays.get("arms"))

    def settings(self, own: AgentSettings) -> AgentSettings:
        """Those of the saved agent. What an earlier version did not store is taken from `own`."""
        if (stored := self.stored_settings) is not None:
            return stored
        identity = self.header["identity"]
        dim, on_ball, arms_digest = identity["arms"]
        arms = None
        if arms_digest is not None:
            rows = np.zeros((0, dim)) if own.arms is None else own.arms[:, :dim]
            starts = (rows[:count] for count in range(len(rows), 0, -1))
            arms = next((start for start in starts if digest([start.astype(np.float32)]) == arms_digest), None)
            if arms is None:
                raise InputError(f"{self.path} is from an agent with other arms")
        return dataclasses.replace(
            own,
            arms=arms,
            dim=dim,
            on_ball=on_ball,
            horizon=identity["horizon"],
            capacity=identity.get("capacity", identity["horizon"]),
            norm_bound=identity["bounds"][0],
            arm_bound=identity["bounds"][1],
            seed=identity["seed"][0],
            index=identity["seed"][1],
            action=_action(identity),
        )

    def check_made_with(self, policy: Policy, family: Family) -> None:
        own = described(policy, family, public_only=self.header["format_version"] == 1)
        for name, value in own.items():
            if self.header["identity"][name] != value:
                raise InputError(
                    f"{self.path} is from an agent with other {name} settings: {self.header['identity'][name]}"
                )

    def built(self, name: str) -> Any:
        """The "policy" or the "family" of the saved agent."""
        try:
            return _built(self.header["identity"][name], policies if name == "policy" else families)
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"{self.path} holds a {name} with code or data of your own, which no file stores; pass it as {name}="
            ) from None

    def keywords(self, changes: dict[str, Any]) -> dict[str, Any]:
        """The arguments of `gb.Agent` that the file holds, with some changes. A longer horizon adds its own room."""
        stored = self.stored_settings
        if stored is None:
            raise InputError(
                f"{self.path} is from a version that did not store the arguments; use Agent(...).restore(path)"
            )
        keywords = stored.keywords()
        horizon = validation.integer("horizon", changes.get("horizon", stored.horizon), minimum=1)
        keywords["capacity"] += max(horizon - stored.horizon, 0)
        keywords |= {name: self.built(name) for name in ("policy", "family") if name not in changes}
        return keywords | changes

    def progress_for(self, stepper: Stepper, like: Any) -> Progress:
        """That of the saved agent, on the stepper's problem, which must be the same or larger.

        `like` is any state on that problem.
        """
        saved = self.upgraded(described(stepper.policy, stepper.family)["policy"])
        saved.check_made_with(stepper.policy, stepper.family)
        settings = saved.settings(stepper.settings)
        stepper.settings.check_extends(settings, self.path)
        has_grown = stepper.settings.sizes != settings.sizes
        before = stepper
        if has_grown:
            before = Stepper(stepper.policy, stepper.family, settings)
            like = before.run(Learner.start)

        state = saved.filled("state", like)
        owed = saved.owed(before.blank_feedback) if saved.header["owed"] else {}
        if has_grown:
            growth = Growth(before.learner, stepper.learner)
            state = growth.state(state, like, stepper.run(Learner.start))
            owed = {t: growth.feedback(feedback, stepper.blank_feedback) for t, feedback in owed.items()}
        return Progress(state, owed, self.header["t"], self.learned, self.header["failed_fits"], self.lineage)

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

    def owed(self, like: Feedback) -> dict[int, Feedback]:
        """The choices that await a reward, by their rounds."""
        rounds = self.header["owed"]
        stacked = self.filled("owed", like, len(rounds))
        return {t: jax.tree.map(operator.itemgetter(place), stacked) for place, t in enumerate(rounds)}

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


def packed(path: Path, stepper: Stepper, progress: Progress) -> SavedAgent:
    """An agent as a file holds it."""
    state, owed, t, learned, failed_fits, lineage = progress
    fields = dict(vars(stepper.settings))
    fields["action"] = described_action(stepper.settings.action)
    arms = fields.pop("arms")
    arrays = named("state", state)
    if arms is not None:
        arrays["arms"] = arms
    if owed:
        feedbacks = jax.tree.map(keys.to_numpy, list(owed.values()))
        arrays |= named("owed", jax.tree.map(lambda *leaves: np.stack(leaves), *feedbacks))
    header = {"identity": described(stepper.policy, stepper.family), "settings": fields, "ancestors": lineage}
    counts = {"t": t, "learned": learned, "failed_fits": failed_fits, "owed": list(owed)}
    return SavedAgent(path, header | counts, arrays)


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


def _keep_beside(path: Path) -> Path:
    """Copies a file to the first free name such as agent.earlier-1.npz, and returns that."""
    names = (path.with_name(f"{path.stem}.earlier-{number}{path.suffix}") for number in itertools.count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    files.write(kept, path.read_bytes())
    return kept


def write(agent: SavedAgent) -> Path | None:
    """Writes the file. If its place holds one that is no ancestor, that is kept beside it, and the copy returned."""
    path = agent.path.resolve()
    data = io.BytesIO()
    text = json.dumps({"format": FORMAT, "format_version": FORMAT_VERSION, **agent.header})
    np.savez_compressed(data, allow_pickle=False, header=text, **agent.arrays)
    kept = None
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.SoftFileLease(path.with_name(f".{path.name}.lock"), lease_duration=LEASE_SECONDS):
        if path.exists() and path.stat().st_size > 0 and not agent.continues(read(path)):
            kept = _keep_beside(path)
        files.write(path, data.getvalue())
    return kept


def read(path: Path) -> SavedAgent:
    data = io.BytesIO(path.read_bytes())
    try:
        arrays = dict(np.lib.npyio.NpzFile(data))
        header = json.loads(arrays.pop("header").item())
        is_later = header["format_version"] > FORMAT_VERSION
        known = header["format"] == FORMAT and (is_later or header.keys() >= _IN_EVERY_HEADER)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, EOFError):
        known = False
    if not known:
        raise InputError(f"{path} is not a saved agent, or is damaged")
    if is_later:
        raise InputError(f"{path} was written by a later version of glbjax")
    return SavedAgent(path, header, arrays)
