"""Which variables of a Dataset can be drawn or tabulated, and what to do about the others."""

import xarray as xr

from glbjax.analysis.statistics import DIMENSIONS


def further_dimensions(variable: xr.DataArray) -> list[str]:
    """The dimensions that make a variable a vector or an array in each round, such as "arm"."""
    return [str(dimension) for dimension in variable.dims if dimension not in DIMENSIONS]


def why_no_curve(runs: xr.Dataset, name: str) -> str | None:
    """Why `gb.plot.curve` cannot draw a variable of runs that are `whole`, and what to do instead; None if it can."""
    if "t" not in runs[name].dims:
        return f"{name!r} is not recorded over the rounds, so it has no curve; read its values with runs[{name!r}]"
    return why_no_mean(runs, name, "gb.plot.curve")


def why_no_mean(runs: xr.Dataset, name: str, function: str) -> str | None:
    """Why the public `function` cannot average a variable over the seeds, and what to do instead; None if it can."""
    variable = runs[name]
    if further := further_dimensions(variable):
        return (
            f"{name!r} has several numbers in each round, along {' and '.join(map(repr, further))}; select one, as in "
            f"{function}(runs.sel({_first_entry(runs, further)}), {name!r})"
        )
    if absent := [dimension for dimension in DIMENSIONS[:3] if dimension not in variable.dims]:
        return (
            f"{name!r} lacks the dimension {absent[0]!r}, and {function} needs a value for each environment, policy "
            "and seed; add it with .broadcast_like(runs.regret)"
        )
    if variable.dtype.kind not in "biuf":
        return f"{name!r} holds {variable.dtype} values, and {function} needs real numbers"
    if variable.isnull().all():
        return f"{name!r} is NaN throughout, since none of these policies gives it; simulate or select one that does"
    return None


def _first_entry(runs: xr.Dataset, dimensions: list[str]) -> str:
    """The arguments of `sel` that pick the first entry along each dimension, as Python."""
    first = {dimension: runs[dimension].values.tolist()[0] for dimension in dimensions}
    if all(dimension.isidentifier() for dimension in dimensions):
        return ", ".join(f"{dimension}={label!r}" for dimension, label in first.items())
    return repr(first)
