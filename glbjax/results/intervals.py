"""The one interval for a mean over seeds, which tuning, tables and figures share."""

import numpy as np


def standard_error(values: np.ndarray) -> np.ndarray:
    """That of the mean over the first axis, which must have at least two values."""
    return values.std(axis=0, ddof=1) / np.sqrt(len(values))


def mean_interval(values: np.ndarray, level: float = 0.95) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean over the first axis, and the ends of Student's interval for it. One value has no interval: NaN."""
    from scipy import special  # slow to import

    count = len(values)
    if count == 0:
        unknown = np.full(values.shape[1:], np.nan)[()]
        return unknown, unknown, unknown
    mean = values.mean(axis=0)
    half_width = np.nan
    if count > 1:
        half_width = special.stdtrit(count - 1, (1 + level) / 2) * standard_error(values)
    return mean, mean - half_width, mean + half_width
