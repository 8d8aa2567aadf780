"""Tables of results, as text, CSV and LaTeX. Users' labels stay text in each."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from glbjax.analysis import markup, notation, outcomes
from glbjax.analysis.statistics import differences, summary
from glbjax.analysis.tuned import tunings
from glbjax.protocol import Failure
from glbjax.rounds.record import WHAT_HAPPENED

WORDS = (
    "environment",
    "policy",
    "baseline",
    "chosen",
    "values",
    "at the grid's edge",
    "exploration",
    "settings",
    "first cause",
)
"""The columns that hold no numbers."""


def number(value: float) -> str:
    """A number rounded for reading, to at least three significant digits."""
    if pd.isna(value):
        return "n/a"
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    if abs(value) >= 10:
        return f"{value:.1f}"
    return f"{value:#.3g}" if value else "0"


def share(value: float) -> str:
    """A fraction as a percentage."""
    if pd.isna(value):
        return "n/a"
    if 0 < value < 0.01:
        return f"{value:.2%}"
    return f"{value:.1%}"


def interval(row: Any) -> str:
    """A row's `ci_low` and `ci_high`, rounded for reading."""
    if pd.isna(row.ci_low):
        return "no interval"
    return f"{number(row.ci_low)} to {number(row.ci_high)}"


def settings_text(values: dict[str, Any]) -> str:
    """Keywords and their values, such as "scale=0.5, ridge=1"."""
    return ", ".join(
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}" for key, value in values.items()
    )


def unskipped(runs: xr.Dataset, table: pd.DataFrame) -> pd.DataFrame:
    """A table of all the pairings, less those that were skipped, with their labels as columns."""
    if "skipped" in runs:
        table = table[~runs.skipped.values.ravel()]
    return table.reset_index()


def exact(runs: xr.Dataset) -> dict[str, pd.DataFrame]:
    """The tables at full precision, by the name of their file."""
    times = {name: runs[name].values.ravel() for name in ("seconds", "compile_seconds")}
    found = {"summary": unskipped(runs, summary(runs).assign(**times))}
    if runs.sizes["policy"] > 1:
        found["differences"] = unskipped(runs, differences(runs))
    trials = [
        {
            "environment": choice["environment"],
            "policy": choice["policy"],
            "values": settings_text(point["values"]),
            "seeds": point["seeds"],
            "mean": point["mean"],
            "failed_fits": point["failed_fits"],
            "chosen": point["chosen"],
        }
        for choice in tunings(runs)
        for point in choice["points"]
    ]
    if trials:
        found["tuning"] = pd.DataFrame(trials)
    if (timing := outcomes.stored_timing(runs)) is not None:
        found["timing"] = timing.reset_index()
    return found


def rounded_summary(rows: pd.DataFrame, brief: bool = False) -> pd.DataFrame:
    """The table of `gb.summary`, rounded for reading. A `brief` one fits a terminal."""
    columns = {"environment": rows.environment, "policy": rows.policy}
    if rows.seeds.nunique() > 1:
        columns["seeds"] = rows.seeds.map("{:,}".format)
    columns |= {
        "mean": rows["mean"].map(number),
        "95% interval": list(map(interval, rows.itertuples())),
        "median": rows["median"].map(number),
        "95th percentile": rows.q95.map(number),
        "stuck": rows.stuck.map(share),
    }
    if not brief:
        columns |= {
            "worst 5%": rows.tail_mean.map(number),
            "slope": rows.slope.map("{:.2f}".format).replace("nan", "n/a"),
        }
    columns["failed fits"] = rows.failed_fits.map("{:,}".format)
    if "escaped" in rows:
        columns["theta* escaped"] = rows.escaped.map(share).replace("n/a", "no set")
    return pd.DataFrame(columns)


def rounded_stopping(rows: pd.DataFrame) -> pd.DataFrame:
    """The columns of `gb.summary` that `gb.identify` adds, rounded for reading."""
    bounds = rows.assign(ci_low=rows.stopping_low, ci_high=rows.stopping_high)
    columns = {
        "stopped": rows.stopped.map(share),
        "rounds": [("at least " if row.stopped < 1 else "") + number(row.stopping_time) for row in rows.itertuples()],
        "95% interval": list(map(interval, bounds.itertuples())),
        "wrong": rows.wrong.map(share),
        "failed fits": rows.failed_fits.map("{:,}".format),
    }
    return rows[["environment", "policy"]].assign(**columns)


def rounded_differences(rows: pd.DataFrame) -> pd.DataFrame:
    """The table of `gb.differences`, rounded for reading, without the baselines' own rows."""
    rows = rows[rows.policy != rows.baseline]
    columns = {
        "more regret": rows["mean"].map(number),
        "95% interval": list(map(interval, rows.itertuples())),
        "better in": rows.chance_better.map(share),
    }
    return rows[["environment", "policy", "baseline"]].assign(**columns)


def rounded_tuning(runs: xr.Dataset) -> pd.DataFrame:
    """A row for each tuned pairing."""
    rows = [
        {
            "environment": choice["environment"],
            "policy": choice["policy"],
            "chosen": "the default" if choice["kept_default"] else settings_text(choice["chosen"]),
            "points": len(choice["points"]),
            "seeds": choice["seeds"],
            "failed fits": sum(point["failed_fits"] for point in choice["points"]),
            "at the grid's edge": ", ".join(choice["edges"]) or "no",
        }
        for choice in tunings(runs)
    ]
    return pd.DataFrame(rows).astype(str)


def rounded_timing(rows: pd.DataFrame) -> pd.DataFrame:
    """The table of `gb.timing`, rounded for reading."""
    columns = {
        "µs per round": rows.microseconds.map(number),
        "range": [f"{number(row.fastest)} to {number(row.slowest)}" for row in rows.itertuples()],
    }
    for name in rows.filter(like="until_"):
        columns[f"until {int(name.removeprefix('until_')):,}"] = rows[name].map(number)
    columns["compiling (s)"] = rows.compile_seconds.map("{:.1f}".format)
    return rows[["environment", "policy"]].assign(**columns)


def failures(runs: xr.Dataset) -> pd.DataFrame:
    """A row for each pairing in which a fit failed."""
    rows = []
    for environment, policy in np.argwhere(runs.failed_fits.values.any(axis=2)):
        own = runs.isel(environment=environment, policy=policy)
        failing = own.isel(seed=own.failed_fits.values > 0)
        row = {
            "environment": own.environment.item(),
            "policy": own.policy.item(),
            "failed fits": f"{failing.failed_fits.values.sum():,}",
            "seeds": f"{failing.sizes['seed']:,}",
            "first seeds": ", ".join(map(str, failing.seed.values[:8])),
        }
        if "failure_cause" in failing:
            row["first cause"] = WHAT_HAPPENED.get(Failure(failing.failure_cause.values[0]), "")
        rows.append(row)
    return pd.DataFrame(rows)


def for_readers(runs: xr.Dataset, table: pd.DataFrame) -> pd.DataFrame:
    """A rounded table with the labels in the field's notation, and real minus signs."""
    environments = notation.environment_names(runs)
    columns = {}
    for name, cells in table.items():
        if name == "environment":
            columns[name] = cells.map(environments)
        elif name in ("policy", "baseline"):
            columns[name] = cells.map(notation.readable)
        elif name not in WORDS:
            columns[name] = cells.str.replace(r"(?<!e)-(?=\d)", notation.MINUS, regex=True)
    return table.assign(**columns).rename(columns={"theta* escaped": "θ* escaped"})


def as_csv(table: pd.DataFrame) -> bytes:
    """The table as a CSV file. A label that starts like a formula gets an apostrophe, or a spreadsheet would run it."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    return str(table.map(inert).to_csv(index=False)).encode("utf-8-sig")


def as_latex(table: pd.DataFrame) -> bytes:
    """A tabular for the booktabs package."""
    shape = "".join("l" if column in WORDS else "r" for column in table)
    head = markup.latex_row(map(markup.latex, table.columns))
    return markup.tabular(shape, [head], table.map(markup.latex).to_numpy()).encode()
