"""The variables that a run's metrics add to its Dataset."""

from collections.abc import Iterable, Mapping

from glbjax.core.metric import Metric
from glbjax.engine.pairing import Pairing
from glbjax.errors import InputError
from glbjax.results.assembly import MetricLayout

_DIMENSIONS = ("environment", "policy", "seed", "t")


def axes_of(name: str, metric: Metric, shape: tuple[int, ...]) -> tuple[str, ...]:
    """The names of the dimensions of one value of a metric."""
    if metric.axes is None:
        return tuple(f"{name}_{number}" for number in range(1, len(shape) + 1))
    if isinstance(metric.axes, str) or len(set(metric.axes)) != len(shape) or set(metric.axes) & set(_DIMENSIONS):
        raise InputError(
            f"metric {name!r} gives values of shape {shape}, so its axes must be a tuple of {len(shape)} new names, "
            f"got {metric.axes!r}"
        )
    return tuple(metric.axes)


def metric_layouts(
    metrics: Mapping[str, Metric], pairings: Iterable[Pairing], coordinates: Iterable[str]
) -> dict[str, MetricLayout]:
    """Each metric's dimensions. One is as long as the longest that any pairing gives it."""
    axes: dict[str, tuple[str, ...]] = {}
    sizes: dict[str, int] = {}
    for pairing in pairings:
        for name, metric in metrics.items():
            if name not in pairing.shapes:
                continue
            own = axes_of(name, metric, pairing.shapes[name])
            if axes.setdefault(name, own) != own:
                raise InputError(f"metric {name!r} must have the same number of dimensions for every policy")
            for axis, size in zip(own, pairing.shapes[name], strict=True):
                sizes[axis] = max(size, sizes.get(axis, 0))
    taken = {*sizes, *coordinates}
    for name in metrics:
        if name in taken:
            raise InputError(f"the results use the name {name!r} for a coordinate; give the metric another")
    layouts = {}
    for name, metric in metrics.items():
        own_sizes = {axis: sizes[axis] for axis in axes.get(name, ())}
        layouts[name] = MetricLayout(over_rounds=not metric.final_only, sizes=own_sizes, best=metric.prefers)
    return layouts
