"""The commands and their flags. Each imports its work only when it runs, so that `--help` answers at once."""

import csv
import dataclasses
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from glbjax.applied.options import TableOptions, as_names

Flag = Annotated[bool, Parameter(negative=(), show_default=False)]
TableFlags = Annotated[TableOptions, Parameter(name="*", negative=(), show_default=False)]
_NO_FLAGS = TableOptions()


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
        engine: xla, kernel, draft or python, instead of the study's. By default an NVIDIA GPU gets the kernel
            where that suits.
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


def _keywords(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags of `compare` or `replay` as its keywords.

    Commas part the names in a list, and a name that holds a comma goes in double quotes.
    """
    options = dataclasses.asdict(flags["options"])
    lists = ["features", "categorical", "context", "ignore"]
    if options["wide"]:
        lists.append("reward")
    for key in lists:
        rows = csv.reader("\n".join(as_names(options[key])).splitlines(), skipinitialspace=True)
        options[key] = [name for row in rows for name in row if name.strip()] or None
    return {key: value for key, value in flags.items() if key != "options"} | options


def compare(
    table: Path,
    /,
    *,
    family: str,
    out: Path,
    options: TableFlags = _NO_FLAGS,
    trials: str | None = None,
    truth: str = "posterior",
    delay: int = 0,
    batch: int = 1,
    drift_rounds: float | None = None,
    jump_every: int | None = None,
    horizon: int | None = None,
    seeds: int | None = None,
    seed: int = 0,
) -> None:
    """Fit a model to a table of items, tune some policies on a simulation of it, and rank them.

    Give several columns with commas between them, as in --features words,picture.

    Args:
        table: A CSV or .xlsx file, with a row for each item, or with --item, for each impression.
        family: bernoulli, poisson or gaussian.
        out: The folder for the results, the report, and a study file that repeats the run.
        trials: The column of impressions that each row's reward is summed over.
        truth: The items' true means in the simulation: posterior, fitted or observed.
        delay: The further choices that are made before a reward is known.
        batch: Update the policies only after every this many rounds.
        drift_rounds: Turn the coefficients at random, so that they lose their direction in about this many rounds.
        jump_every: Give them a new direction after every this many rounds.
        horizon: The impressions in a run; by default 10,000, fewer for a large table, and more for rare rewards.
        seeds: The number of runs; by default 256, or fewer for a large table.
        seed: The root of all randomness.
    """
    keywords = _keywords(locals())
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
    out: Path,
    options: TableFlags = _NO_FLAGS,
    family: str = "bernoulli",
    seeds: int = 16,
    seed: int = 0,
) -> None:
    """Estimate what some policies would have earned on a log of impressions.

    Give several columns with commas between them, as in --context age,device.

    Args:
        log: A CSV or .xlsx file, with a row for each impression. Without --propensity it must be uniform.
        out: The folder for the table and the summary.
        family: bernoulli, poisson or gaussian.
        seeds: The runs over the log that are averaged.
        seed: The root of all randomness.
    """
    keywords = _keywords(locals())
    from glbjax.applied.replay import replay

    print(f"{replay(**keywords)}\n\n{out} holds this summary, and the table")


def report(folder: Path, /, *, out: Path | None = None, width: float | None = None) -> None:
    """Write one HTML page on a results folder, with its figures as PDF and its tables as CSV and LaTeX.

    Args:
        folder: The results of a run, which need not have ended.
        out: The folder for the report; by default `report` within the results.
        width: The width of the figures in inches, as they will be printed; by default 6.75, that of a whole page.
    """
    from glbjax.applied.answer import RANKING, SUMMARY
    from glbjax.report import page
    from glbjax.results.folder import load
    from glbjax.results.workspace import REPORT

    folder = folder.expanduser()
    place = folder / REPORT if out is None else out.expanduser()
    account = ""
    # What `compare` printed holds only until another run replaces its results.
    if (folder / RANKING).is_file() and (folder / SUMMARY).is_file() and not (folder / "earlier").exists():
        account = (folder / SUMMARY).read_text(encoding="utf-8", errors="replace")
    written = page.write(load(folder), place, folder.resolve().name, account, width)
    print(f"Wrote {written}, with the figures and tables beside it")


def list_all() -> None:
    """List the bundled studies, and the policies, environments, families and metrics with their keywords and uses."""
    from glbjax.cli import listing

    listing.show()
