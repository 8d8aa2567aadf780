"""Numbers as people write them: with either decimal mark, and with or without groups of thousands."""

import decimal
import re

import babel.numbers
import numpy as np
import pandas as pd

MARKS = (".", ",")
_LOCALES = {".": "en_US", ",": "de_DE"}
"""For each decimal mark, a locale that writes it."""
_SPACES = " \u00a0\u202f'\u2019"
"""What may separate groups of thousands under either mark."""
_NINES = str.maketrans("12345678", "9" * 8)
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_MISSING = r"#?n/?a|nan|null|none|missing|unknown|\?|--?|[\N{EN DASH}\N{EM DASH}]"
_NUMBERLIKE = rf"[-+\u2212]?[$€£]?\s*[-+]?[\d.,{_SPACES}]*\d\.?(?:[eE][-+]?\d+)?\s*[%$€£]?"


def parse(texts: pd.Series, mark: str) -> np.ndarray:
    """The texts as numbers, with NaN for one that is no number under that decimal mark.

    Babel judges how a number is written. It would take minutes over the millions of values in a log, so it sees each
    pattern of digits once, such as 9,999.99, and pandas converts the texts whose pattern it accepts.
    """
    locale = _LOCALES[mark]
    group = babel.numbers.get_group_symbol(locale)
    texts = texts.str.translate(str.maketrans(_SPACES + "\u2212", group * len(_SPACES) + "-"))
    # Only a leading zero bears on whether a number is well written.
    patterns = texts.str.translate(_NINES).str.replace("(?<=[0-9.,])0", "9", regex=True)
    accepted = [pattern for pattern in patterns.unique() if _is_well_written(pattern, mark)]
    plain = texts.where(patterns.isin(accepted), "").str.translate(str.maketrans(mark, ".", group))
    return np.array(pd.to_numeric(plain, errors="coerce"), float)


def _is_well_written(text: str, mark: str) -> bool:
    """Whether the text is a finite number with any groups of thousands in their places."""
    # Babel's strict reading takes only what it would write itself, which has no plus, exponent or final mark.
    digits, _, exponent = text.lower().partition("e")
    digits = digits.removeprefix("+").removesuffix(mark)
    if exponent and not exponent.lstrip("+-").isdecimal():
        return False
    try:
        with decimal.localcontext(prec=len(text) + 10):  # Babel adds decimals as it checks
            return babel.numbers.parse_decimal(digits, _LOCALES[mark], strict=True).is_finite()
    except (babel.numbers.NumberFormatError, ArithmeticError):
        return False


def truths(texts: pd.Series) -> np.ndarray:
    """1 and 0 for the words that spreadsheets write for them, and NaN for the rest."""
    return np.array(texts.str.lower().map(_TRUTHS), float)


def look_numeric(texts: pd.Series) -> np.ndarray:
    """Whether each was meant as a number, even one that cannot be read, such as 5% or $3."""
    return np.array(texts.str.fullmatch(_NUMBERLIKE), bool)


def evident_mark(texts: pd.Series) -> str | None:
    """The decimal mark under which more of the texts are numbers; None if they do not tell."""
    counts = {mark: np.isfinite(parse(texts, mark)).sum() for mark in MARKS}
    return None if counts["."] == counts[","] else max(counts, key=counts.__getitem__)


def are_mostly_numbers(texts: pd.Series) -> bool:
    """Whether at least half of the filled texts were meant as numbers, or as yes and no."""
    return bool(2 * (look_numeric(texts) | (truths(texts) >= 0)).sum() >= (texts != "").sum())


def loosely(texts: pd.Series) -> np.ndarray:
    """The texts as numbers under their likeliest mark, with any sign of a currency or a percentage ignored."""
    plain = np.array(pd.to_numeric(texts, errors="coerce"), float)
    if (np.isfinite(plain) | (texts == "")).all():  # which is far quicker
        return plain
    bare = texts.str.replace("[%$€£]", "", regex=True).str.strip()
    values = parse(bare, evident_mark(bare) or ".") / np.where(texts.str.endswith("%"), 100, 1)
    return np.where(np.isnan(values), truths(texts), values)


class Ambiguity(Exception):
    """An entry leaves the decimal mark in doubt. The arguments are its place among the texts, and the reason."""


def decimal_mark(texts: pd.Series, usual: str | None, are_whole: bool) -> str:
    """That of a column's distinct texts. `usual` is the one that the file's form suggests, if it does."""
    readings = {mark: parse(texts, mark) for mark in MARKS}
    with_point, with_comma = readings.values()
    unclear = np.isfinite(with_point + with_comma) & (with_point != with_comma)
    evident = evident_mark(texts)
    if not unclear.any():
        return evident or usual or "."
    first = int(unclear.argmax())
    both = f"is {with_point[first]:g} or {with_comma[first]:g}, depending on the decimal mark"

    def makes_thousands(mark: str) -> bool:
        return not texts[unclear].str.contains(mark, regex=False).all()

    if evident is not None:
        witnesses = np.isfinite(readings[evident]) & np.isnan(with_point + with_comma)
        # An entry with two signs, such as 1.250,5, is no slip. One such as 2,5 may be, and would multiply the rest.
        is_certain = (texts[witnesses].str.count("[.,]") > 1).any()
        outnumbers = usual in (None, evident) and witnesses.sum() > unclear.sum()
        if is_certain or outnumbers or not makes_thousands(evident):
            return evident
        reading = readings[evident][first]
        raise Ambiguity(int(witnesses.argmax()), f"has a decimal mark under which {texts.iloc[first]!r} is {reading:g}")

    if usual is not None and not makes_thousands(usual):
        return usual
    fitting = [mark for mark in MARKS if usual in (None, mark) and (readings[mark][unclear] % 1 == 0).all()]
    if are_whole and len(fitting) == 1:
        return fitting[0]
    raise Ambiguity(first, both)


def advice(text: str) -> str:
    """What to do about a cell, in a column of numbers, that is no number."""
    if re.fullmatch(_NUMBERLIKE, text) and re.search("[%$€£]", text):
        return "; remove the sign from the column, and keep the bare numbers"
    if re.fullmatch(_NUMBERLIKE, text):
        return "; its decimal mark or its groups of thousands are not those of the column (see --decimal)"
    if re.fullmatch(_MISSING, text.casefold()):
        return "; it stands for a missing value"
    if text.startswith("#") or text.lstrip("+-").casefold() in ("inf", "infinity"):
        return "; it comes from a failed calculation"
    return "; if the whole column holds categories, name it with --categorical"
