"""The shape of a study file.

A value typed `Any` is checked by the constructor that receives it, so a study and a script get the same message.
"""

from typing import Annotated, Any

import msgspec
from msgspec import UNSET

from glbjax import validation
from glbjax.errors import InputError

_NotEmpty = msgspec.Meta(min_length=1)

Tables = dict[str, dict[str, Any]]
"""By label, the keys of a table such as [policies.LABEL]."""


class Settings(msgspec.Struct, kw_only=True):
    """The keys at the top of the file that are keywords of the experiment."""

    horizon: Any = UNSET
    seeds: Any = UNSET
    seed: Any = UNSET
    precision: Any = UNSET
    tolerance: Any = UNSET
    engine: Any = UNSET
    block_size: Any = UNSET
    record: Any = UNSET
    record_refits: Any = UNSET
    coverage: Any = UNSET
    jump: Any = UNSET
    share_batch: Any = UNSET
    skip_refused: Any = UNSET
    tune_seeds: Any = UNSET
    tune_keep_default: Any = UNSET
    tune_widen: Any = UNSET
    focus: Any = UNSET
    identify: Any = UNSET


class Study(Settings, kw_only=True):
    """A whole file."""

    description: Any = ""
    environments: Annotated[Tables, _NotEmpty]
    policies: Annotated[Tables, _NotEmpty]
    metrics: Tables = msgspec.field(default_factory=dict)

    def settings(self) -> dict[str, Any]:
        """The settings that the file gives."""
        return {key: getattr(self, key) for key in SETTINGS if getattr(self, key) is not UNSET}


class ArrayFile(msgspec.Struct, forbid_unknown_fields=True):
    """{ file = "arms.npy" }, in place of an array."""

    file: str


class LogarithmicGrid(msgspec.Struct, forbid_unknown_fields=True):
    """{ from = 0.1, to = 10, points = 9 }, in place of a list of values."""

    first: Any = msgspec.field(name="from")
    last: Any = msgspec.field(name="to")
    points: Any


Grid = Annotated[list[Any], _NotEmpty] | LogarithmicGrid
"""What `sweep` and `tune` take."""

SETTINGS = Settings.__struct_fields__

_SECTIONS = {
    "environments": 'each environment needs a table of its own, [environments.LABEL], that starts with kind = "..."',
    "policies": 'each policy needs a table of its own, [policies.LABEL], that starts with kind = "..."',
    "metrics": 'each metric needs a table of its own, [metrics.NAME], that starts with kind = "..."',
}


def as_form(value: Any, form: Any) -> Any:
    """The value as one of the forms above; None if it has another shape."""
    try:
        return msgspec.convert(value, form)
    except msgspec.ValidationError:
        return None


def as_study(document: dict[str, Any]) -> Study:
    """The parsed file as a `Study`. A refusal speaks of TOML's tables, where msgspec's would speak of JSON."""
    for key in document:
        validation.choice("key", key, Study.__struct_fields__)
    try:
        return msgspec.convert(document, Study)
    except msgspec.ValidationError as error:
        advice = [text for section, text in _SECTIONS.items() if section in str(error)]
        raise InputError(advice[0] if advice else str(error)) from None
