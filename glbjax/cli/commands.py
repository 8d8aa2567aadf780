"""The commands and their flags. Each imports its work only when it runs, so that `--help` answers at once."""

import csv
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

Flag = Annotated[bool, Parameter(negative=(), show_default=False)]


def run(
    study: str,
    /,
    *,
    out: Path | None = None,
    seeds: int | None = None,
    horizon: int | None = None,
    seed: int | None = None,
    engine: str | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    supersede: Flag = False,
    dry_run: Flag = False,
    timing: Flag = False,
) -> None:
    """Run a study, print its table, and save its data and curves. Run again, it does only what is missing.

    Args:
        study: A study file, or the name of a bundled study.
        out: The folder for the results. One that holds other results is refused.
        seeds: The number of seeds, instead of the study's.
        horizon: The number of rounds, instead of the study's.
        seed: The root of all randomness, instead of the study's.
        engine: xla or kernel, instead of the study's. By default an NVIDIA GPU gets the kernel where that suits.
        shard: I/N, to play part I of N in a folder that the others share. I may count from 0 or from 1.
        scheduler: The address of a dask.distributed scheduler, whose workers then play the blocks.
        workers: How many blocks are played at once on this machine; by default one for each core or GPU.
        supersede: Move other results in the folder to a subfolder, instead of refusing it.
        dry_run: Only print the work that is left, its memory, and a measured estimate of its time.
        timing: Afterwards, time each policy alone and on equal terms, for the report's table of running times.
    """
    from glbjax.cli import running

    sizes = {"seeds": seeds, "horizon": horizon, "seed": seed, "engine": engine}
    keywords = {"scheduler": scheduler, "workers": workers, "supersede": supersede}
    running.run(study, out, shard, sizes, keywords, dry_run=dry_run, timed=timing)


def _names(text: str | None) -> list[str] | None:
    """The names in a list with commas between them. One that holds a comma goes in double quotes."""
    if text is None:
        return None
    return [name for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row if name.strip()]


def _with_lists(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags of `compare` or `replay` as its keywords, with each list of names split."""
    listed = ["features", "categorical", "context"]
    if flags["wide"]:
        listed.append("reward")
    return flags | {name: _names(flags[name]) for name in listed}


def compare(
    table: Path,
    /,
    *,
    reward: str | None = None,
    family: str,
    out: Path,
    features: str | None = None,
    categorical: str | None = None,
    trials: str | None = None,
    item: str | None = None,
    items: Path | None = None,
    context: str | None = None,
    wide: Flag = False,
    minimize: Flag = False,
    truth: str = "posterior",
    delay: int = 0,
    batch: int = 1,
    drift_rounds: float | None = None,
    jump_every: int | None = None,
    horizon: int | None = None,
    seeds: int | None = None,
    seed: int = 0,
    decimal: str | None = None,
    encoding: str | None = None,
    drop_invalid: Flag = False,
) -> None:
    """Fit a model to a table of items, tune some policies on a simulation of it, and rank them.

    Args:
        table: A CSV or .xlsx file, with a row for each item, or with --item, for each impression.
        reward: The column of clicks, counts or amounts.
        family: bernoulli, poisson or gaussian.
        out: The folder for the results, the report, and a study file that repeats the run.
        features: The columns that describe an item, with commas between them; by default all the others that can.
        categorical: Columns of numbers that stand for categories.
        trials: The column of impressions that each row's reward is summed over.
        item: The column that names each row's item.
        items: A second table, with that column and the features.
        context: The columns that describe the user or the moment of each impression, with commas between them.
        wide: Each item has a column, and each row is a round. --reward then lists those columns, by default all.
        minimize: Less of the reward is better, as for a cost.
        truth: The items' true means in the simulation: posterior, fitted or observed.
        delay: The further choices that are made before a reward is known.
        batch: Update the policies only after every this many rounds.
        drift_rounds: Turn the coefficients at random, so that they lose their direction in about this many rounds.
        jump_every: Give them a new direction after every this many rounds.
        horizon: The impressions in a run; by default 10,000, fewer for a large table, and more for rare rewards.
        seeds: The number of runs; by default 256, or fewer for a large table.
        seed: The root of all randomness.
        decimal: A point or a comma, where the file does not show which it uses.
        encoding: That of a text file, such as cp1251; by default UTF-8, UTF-16 or Windows-1252.
        drop_invalid: Leave out rows with a blank or impossible value, instead of refusing them.
    """
    keywords = _with_lists(locals())
    from glbjax.applied.compare import compare
    from glbjax.applied.simulation import STUDY

    found = compare(**keywords)
    written = "this summary"
    if found.runs is not None:
        written += f", report/index.html, the results, and {STUDY}, which `glbjax run` repeats"
    print(f"{found}\n\n{out} holds {written}")


def replay(
    log: Path,
    /,
    *,
    item: str | None = None,
    reward: str | None = None,
    out: Path,
    propensity: str | None = None,
    family: str = "bernoulli",
    features: str | None = None,
    categorical: str | None = None,
    items: Path | None = None,
    context: str | None = None,
    wide: Flag = False,
    minimize: Flag = False,
    seeds: int = 16,
    seed: int = 0,
    decimal: str | None = None,
    encoding: str | None = None,
    drop_invalid: Flag = False,
) -> None:
    """Estimate what some policies would have earned on a log of impressions.

    Args:
        log: A CSV or .xlsx file, with a row for each impression, in the order of time.
        item: The column that names each row's item.
        reward: The column of rewards.
        out: The folder for the table and the summary.
        propensity: The column with the chance that the row's item was shown. Without it the log must be uniform.
        family: bernoulli, poisson or gaussian.
        features: The columns that describe an item, with commas between them; by default all the others that can.
        categorical: Columns of numbers that stand for categories.
        items: A second table, with the item column and the features.
        context: The columns that describe the user or the moment of each impression, with commas between them.
        wide: Each item has a column, and each row is a round. --reward then lists those columns, by default all.
        minimize: Less of the reward is better, as for a cost.
        seeds: The runs over the log that are averaged.
        seed: The root of all randomness.
        decimal: A point or a comma, where the file does not show which it uses.
        encoding: That of a text file, such as cp1251; by default UTF-8, UTF-16 or Windows-1252.
        drop_invalid: Leave out rows with a blank or impossible value, instead of refusing them.
    """
    keywords = _with_lists(locals())
    from glbjax.applied.replay import replay

    print(f"{replay(**keywords)}\n\n{out} holds this summary, and the table")


def report(folder: Path, /, *, out: Path | None = None, width: float | None = None) -> None:
    """Write one HTML page on a results folder, with its figures as PDF and its tables as CSV and LaTeX.

    Args:
        folder: The results of a run, which need not have ended.
        out: The folder for the report; by default `report` within the results.
        width: The width of the figures in inches, as they will be printed; by default 6.75, that of a whole page.
    """
    from glbjax.applied.outputs import account
    from glbjax.report import page
    from glbjax.results.folder import load
    from glbjax.results.workspace import REPORT

    folder = folder.expanduser()
    place = folder / REPORT if out is None else out.expanduser()
    written = page.write(load(folder), place, folder.resolve().name, account(folder), width)
    print(f"Wrote {written}, with the figures and tables beside it")


def list_all() -> None:
    """List the bundled studies, and the policies, environments, families and metrics with their keywords and uses."""
    from glbjax.cli import listing

    listing.show()
