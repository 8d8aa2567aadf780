"""Numbers as people write them: with either decimal mark, and with or without groups of thousands."""

import numpy as np
import pandas as pd

MARKS = (".", ",")
_SPACES = " \u00a0\u202f'\u2019"
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_NUMBERLIKE = rf"[-+\u2212]?[$€£]?\s*[-+]?[\d.,{_SPACES}]*\d\.?(?:[eE][-+]?\d+)?\s*[%$€£]?"


def parse(texts: pd.Series, mark: str) -> np.ndarray:
    """NaN for a text that is no number under that decimal mark."""
    groups = ("," if mark == "." else ".") + _SPACES
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:[{groups}][0-9]{{3}})+|[0-9]*)"
    texts = texts.str.replace("\u2212", "-")
    valid = texts.where(texts.str.fullmatch(rf"[-+]?{whole}(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?"), "")
    plain = valid.str.translate(str.maketrans(mark, ".", groups))
    return np.array(pd.to_numeric(plain, errors="coerce"), float)


def truths(texts: pd.Series) -> np.ndarray:
    """1 and 0 for the words that spreadsheets write for them, and NaN for the rest."""
    return np.array(texts.str.lower().map(_TRUTHS), float)


def look_numeric(texts: pd.Series) -> np.ndarray:
    """Whether each was meant as a number, even one that cannot be read, such as 5% or $3."""
    return np.array(texts.str.fullmatch(_NUMBERLIKE), bool)


def evident_mark(texts: pd.Series) -> str | None:
    """The decimal mark under which more of the texts are numbers; None if they do not tell."""
    point, comma = (np.isfinite(parse(texts, mark)).sum() for mark in MARKS)
    return None if point == comma else MARKS[int(comma > point)]
