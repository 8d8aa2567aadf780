"""The size and the font of a figure's text. Only a `Formula` is read as mathematics, and never a run's label."""

import functools
import textwrap
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.text import Text

from glbjax.analysis import markup
from glbjax.errors import warn

LEAST_POINTS = 7.0
_ROLES: dict[str, tuple[Any, float]] = {
    "title": ("axes.titlesize", 8.0),
    "label": ("axes.labelsize", 8.0),
    "x": ("xtick.labelsize", 7.0),
    "y": ("ytick.labelsize", 7.0),
    "legend": ("legend.fontsize", 7.0),
}
"""For each kind of text, its key in rcParams, and its size on a small panel."""
_UNBROKEN = "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}"


def is_default(key: Any) -> bool:
    """Whether the user has left a key of rcParams as matplotlib has it."""
    return bool(matplotlib.rcParams[key] == matplotlib.rcParamsDefault[key])


class Formula(str):
    """Text that an author wrote for matplotlib, with any mathematics between dollar signs. It is set as it is."""

    def followed_by(self, plain: str) -> "Formula":
        if matplotlib.rcParams["text.usetex"]:
            return Formula(self + markup.latex(plain))
        return Formula(self + plain.replace("$", r"\$"))


def wrapped(text: str, characters: int) -> str:
    """The text on at most four lines. A setting such as "d = 10" is kept together, and so is a formula."""
    if len(text) <= characters or isinstance(text, Formula):
        return text
    together = text.replace(" = ", _UNBROKEN)
    return textwrap.fill(together, characters, max_lines=4, placeholder="…").replace(_UNBROKEN, " = ")


def _has(font_file: str, character: str) -> bool:
    return font_manager.get_font(font_file).get_char_index(ord(character)) != 0


def _file_of(family: str) -> str:
    return font_manager.findfont(font_manager.FontProperties(family=[family]))


@functools.cache
def _family_with(character: str) -> str | None:
    """An installed font that has the character, by preference one that comes with matplotlib."""
    fonts = [font for font in font_manager.fontManager.ttflist if not font.name.startswith(("Last Resort", "cm"))]
    for font in sorted(fonts, key=lambda font: (font.name != "DejaVu Sans", font.name)):
        if _has(font.fname, character) and _has(_file_of(font.name), character):
            return font.name
    return None


class Lettering:
    """Sets text as the user's rcParams ask. Where they are silent, `small` panels get the sizes of a paper."""

    def __init__(self, small: bool) -> None:
        self.small = small
        self._lacking: dict[str, None] = {}

    def points(self, role: str) -> float:
        key, on_paper = _ROLES[role]
        if self.small and is_default(key) and is_default("font.size"):
            return on_paper
        if self.small and is_default(key):  # by default a title is larger than the rest, and would not fit
            key = "font.size"
        size = font_manager.FontProperties(size=matplotlib.rcParams[key]).get_size_in_points()
        return max(LEAST_POINTS, size)

    def families(self, text: str) -> list[str]:
        """The user's fonts, and then others for the characters that those lack."""
        families = list(matplotlib.rcParams["font.family"])
        for character in dict.fromkeys(filter(str.isprintable, text)):
            if any(_has(_file_of(family), character) for family in families):
                continue
            other = _family_with(character)
            if other is None:
                self._lacking[character] = None
            else:
                families.append(other)
        return families

    def plain(self, text: str) -> str:
        """What to hand to matplotlib so that it prints the text, with a code for each character that no font has."""
        if isinstance(text, Formula):
            return text
        if matplotlib.rcParams["text.usetex"]:
            return markup.latex(text)
        self.families(text)
        return text.translate({ord(character): f"[U+{ord(character):04X}]" for character in self._lacking})

    def properties(self, text: str, role: str) -> dict[str, Any]:
        """A label with no dollar sign is left open to formulas, for the user who replaces it with one."""
        parse_math = isinstance(text, Formula) or "$" not in text
        return {"fontsize": self.points(role), "fontfamily": self.families(text), "parse_math": parse_math}

    def write(self, artist: Text, text: str, role: str, room: float = float("inf")) -> None:
        """Gives an artist its text, wrapped to `room` pixels in the direction of reading if that can be done."""
        artist.set(**self.properties(text, role))
        characters = min(len(text), 200)
        shortest = min(max(map(len, text.replace(" = ", "_=_").split()), default=0), 14)
        while True:
            artist.set_text(self.plain(wrapped(text, characters)))
            box = artist.get_window_extent()
            length = box.height if artist.get_rotation() == 90 else box.width
            if length <= room or characters <= shortest:
                return
            characters = max(shortest, characters - max(1, characters // 10))

    def check(self, texts: list[str]) -> None:
        """Gives one warning for all the characters of the texts that cannot be shown."""
        self.families("".join(texts))
        if self._lacking and not matplotlib.rcParams["text.usetex"]:
            warn(
                f"no font that matplotlib knows has the characters {''.join(self._lacking)!r}, so the figure shows "
                "their codes. Install a font that has them and delete matplotlib's cache, or change the labels"
            )
