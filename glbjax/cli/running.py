"""`glbjax run`."""

import re
import sys
from pathlib import Path
from typing import Any

import xarray as xr

from glbjax.analysis.notation import counted
from glbjax.analysis.statistics import summary
from glbjax.analysis.tuned import tunings
from glbjax.errors import InputError
from glbjax.experiments import timing
from glbjax.experiments.layout import layout_of
from glbjax.experiments.simulate import Experiment
from glbjax.experiments.study import reader
from glbjax.report import captions, figures, tables
from glbjax.results import files, folder, timings
from glbjax.results.workspace import WHOLE, Shard
from glbjax.rounds.spec import duration


def run(
    study: str,
    out: Path | None,
    shard: str | None,
    sizes: dict[str, Any],
    keywords: dict[str, Any],
    *,
    dry_run: bool,
    timed: bool,
) -> None:
    """Does the work of `glbjax run`. `sizes` override the file's settings, and `keywords` go to the experiment."""
    if out is None and not dry_run:
        raise InputError("give a folder for the results with --out")
    if timed and (dry_run or keywords["scheduler"] is not None):
        raise InputError(
            "--timing measures a finished run on this machine, so it goes without --dry-run and --scheduler"
        )
    if timed and out is not None:
        timings.check_free(out.expanduser())
    part = WHOLE if shard is None else _shard(shard)
    arguments = reader.read(reader.find(study), **sizes)
    with Experiment(**arguments, out=out, **keywords) as experiment:
        print(f"device    {experiment.executor.hardware.name}")
        if experiment.has_kernels:
            print("engine    kernel")
        for (env, label), job in experiment.grid.jobs.items():
            if job.why_no_kernel is not None:
                print(f"engine    xla for {label!r} on {env!r}, since {job.why_no_kernel}")
        sys.stdout.flush()
        if dry_run:
            _describe(experiment, part)
            return
        runs = experiment.results() if part == WHOLE else experiment.run(part)
    assert out is not None
    out = out.expanduser()
    played = f"Played {counted(experiment.played, 'block')}"
    if runs is None:
        print(f"{played}. The last shard to end writes the results to {out}")
        return
    print(f"\n{table(runs)}")
    written = [folder.DATA, folder.MANIFEST, *save_curves(runs, out)]
    if timed:
        _time(experiment, out)
        written.append(timings.NAME)
    print(f"\n{played}. {out} holds {', '.join(written)}; `glbjax report` on it writes the full report")


def _time(experiment: Experiment, out: Path) -> None:
    """Times the pairings as they were played, tuned values included, and prints and stores the result."""
    width = min(job.block_size for job in experiment.grid.jobs.values())
    print(f"\nTiming each policy alone, {timing.REPEATS} times, on a block of {counted(width, 'seed')}", flush=True)
    measured = timing.measure(experiment.grid, width)
    timings.write(out, measured, layout_of(experiment.grid))
    print(f"\n{tables.rounded_timing(measured.reset_index()).to_string(index=False)}\n\n{captions.NOT_THE_PAPERS}")


def save_curves(runs: xr.Dataset, out: Path) -> list[str]:
    """Writes the standard curves as images, and returns the names of the files."""
    images = {f"{drawing.name}.png": drawing.render("png")[0] for drawing in figures.over_rounds(runs)}
    for name, image in images.items():
        files.write(out / name, image)
    return list(images)


def _shard(text: str) -> Shard:
    """The part, counted from 0, and the number of parts. Part N of N is part 0, so either way of counting works."""
    if found := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text):
        part = int(found[1])
        parts = int(found[2])
        if part <= parts and 1 <= parts <= 10_000:
            return part % parts, parts
    raise InputError(f"--shard must be I/N, such as 2/8, with I from 0 to N and N from 1 to 10,000; got {text!r}")


def table(runs: xr.Dataset) -> str:
    """The summary, for a terminal."""
    seeds = counted(runs.sizes["seed"], "seed")
    if "spared" in runs:
        seeds = f"up to {seeds}"
    parts = [
        f"Regret after {runs.t.values[-1]:,} rounds, over {seeds}",
        tables.rounded_summary(tables.unskipped(runs, summary(runs)), brief=True).to_string(index=False),
    ]
    if "stopped" in runs:
        rows = tables.rounded_stopping(tables.unskipped(runs, summary(runs)))
        parts = [f"Stopping within {runs.t.values[-1]:,} rounds, over {seeds}", rows.to_string(index=False)]
    if tunings(runs):
        parts += ["Tuned on other seeds", tables.rounded_tuning(runs).to_string(index=False)]
    return "\n\n".join(parts)


def _describe(experiment: Experiment, shard: Shard) -> None:
    """Prints the work that is left, with its memory and time, for --dry-run."""
    work = timing.work(experiment, shard)
    grid = experiment.grid
    horizon = grid.settings.horizon
    trials = ""
    if grid.trials():
        trials = f", and {len(grid.trials()):,} to tune them"
    print(f"pairings  {len(grid.jobs):,}, of {grid.settings.seeds:,} seeds and {horizon:,} rounds{trials}")
    rounds = horizon * sum(portion.wanted_seeds for portion in work.left)
    print(f"work      {len(work.left):,} of {work.portions:,} blocks, {rounds:,} seed-rounds", flush=True)
    if work.left and (grid.focus is not None or grid.played.keys() != grid.jobs.keys()):
        print("          and more as it goes, since the points and the policies that do well get more seeds")
    if work.left:
        found = timing.forecast(experiment, work.left)
        print(f"memory    about {found.memory / 1e6:,.0f} MB of data, beside JAX and its compiled code")
        print(
            f"time      about {duration(found.seconds + found.compile_seconds)}, of which compiling is "
            f"{duration(found.compile_seconds)}; measured on {found.workers} worker(s) of this machine"
        )
