"""Writes the report: one self-contained page, and its figures and tables as files."""

import base64
import re
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import jinja2
import xarray as xr

from glbjax.analysis import markup, outcomes, statistics, table
from glbjax.analysis.drawing.sheet import DoesNotFit
from glbjax.analysis.statistics import whole
from glbjax.analysis.tabular import Tabular
from glbjax.errors import InputError, warn
from glbjax.report import captions, figures, findings, methods, tables
from glbjax.report.figures import Drawing
from glbjax.results import files
from glbjax.results.workspace import REPORT_MARK

USUAL_WIDTH = 6.75
"""The inches across both columns of a usual conference paper."""
PAGE = "index.html"
_OWN = re.compile(
    r"(regret|stopping|radius|refits|quantiles|distribution|cost|(sweep|heatmap|metric)(-\d+)+)\.pdf|[\w-]+\.(csv|tex|md)"
)
"""The names of the files that a report writes beside its page, and that the next report may remove."""


class _Figure(NamedTuple):
    name: str
    caption: str
    image: str
    """A PNG file, in base64."""
    pdf: bytes
    inches: float | None
    """Its width; None if it has the size that its panels need."""


class _Table(NamedTuple):
    name: str
    caption: str
    content: Tabular


def _earlier_files(folder: Path) -> list[str]:
    """Refuses a folder that holds anything but a report. Returns the files of the report in it."""
    if (folder / REPORT_MARK).is_file():
        return [name for name in (folder / REPORT_MARK).read_text(encoding="utf-8").split() if _OWN.fullmatch(name)]
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} holds something other than a report, which is never overwritten; pass --out")
    return []


def _figure(drawing: Drawing, width: float | None) -> _Figure:
    """With no `width` it has the usual one if that is enough, and else a larger. Its caption stands for its note."""
    inches: float | None = USUAL_WIDTH if width is None else width
    try:
        image, pdf = drawing.render("png", "pdf", width=inches, note=False)
    except DoesNotFit:
        if width is not None:
            raise
        inches = None
        image, pdf = drawing.render("png", "pdf", note=False)
    return _Figure(drawing.name, drawing.caption, base64.b64encode(image).decode(), pdf, inches)


def _figures(runs: xr.Dataset, width: float | None) -> tuple[list[_Figure], list[str]]:
    """The figures, and why any others are not drawn. The first must fit."""
    of_metrics, not_drawn = figures.of_metrics(runs)
    regret, *others = [*figures.standard(runs), *of_metrics]
    drawn = [_figure(regret, width)]
    for drawing in others:
        try:
            drawn.append(_figure(drawing, width))
        except DoesNotFit as refusal:
            not_drawn.append(f"Not drawn: {drawing.name}.pdf, since {refusal}.")
            warn(not_drawn[-1])
    return drawn, not_drawn


def _compact_tables(runs: xr.Dataset) -> list[_Table]:
    """The tables for a paper: of the regret, of the running times, and of each metric that says what is best."""
    found = [_Table("regret", captions.means_table(runs, "Cumulative regret"), table.of_means(runs))]
    if "stopped" in runs:
        found.insert(0, _Table("stopping_time", captions.stopping_table(runs), table.of_means(runs, "stopping_time")))
    if (timing := outcomes.stored_timing(runs)) is not None:
        found.append(_Table("timing", captions.timing_table(runs, timing), table.of_timing(runs, timing)))
    for number, name in enumerate(figures.metric_names(runs), 1):
        if table.declared_best(runs, name) and statistics.why_no_mean(runs, name, "gb.table") is None:
            caption = captions.means_table(runs, f"The metric {name}")
            found.append(_Table(f"metric-{number}", caption, table.of_means(runs, name)))
    return found


def write(runs: xr.Dataset, folder: Path, title: str, account: str = "", width: float | None = None) -> Path:
    """Replaces the report in `folder`, and returns its page.

    `account` says where the problem came from, and `width` is that of the figures, in inches.
    """
    runs = whole(runs)
    if "missing" in runs and (runs.missing | runs.get("skipped", False)).all():
        raise InputError("no block of this run has ended yet, so there is nothing to report")
    earlier = _earlier_files(folder)
    drawn, not_drawn = _figures(runs, width)
    compact = _compact_tables(runs)
    exact = tables.exact(runs)
    rounded = {"summary": tables.rounded_summary(exact["summary"])}
    if "differences" in exact:
        rounded["differences"] = tables.rounded_differences(exact["differences"])
    if "stopped" in runs:
        rounded["stopping"] = tables.rounded_stopping(exact["summary"])
    if "tuning" in exact:
        rounded["tuning"] = tables.rounded_tuning(runs)
    if "timing" in exact:
        rounded["timing"] = tables.rounded_timing(exact["timing"])
    rounded = {name: tables.for_readers(runs, rows) for name, rows in rounded.items()}

    content = {f"{name}.csv": tables.as_csv(rows) for name, rows in exact.items()}
    content |= {f"{name}.tex": tables.as_latex(rows) for name, rows in rounded.items() if name != "timing"}
    content |= {f"{one.name}.tex": one.content.latex().encode() for one in compact}
    content |= {f"{one.name}.md": one.content.markdown().encode() for one in compact}
    content |= {f"{one.name}.pdf": one.pdf for one in drawn}

    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    page = template.render(
        title=title,
        account=account,
        size=f"{captions.rounds(runs)} and {captions.seeds(runs)}",
        cautions=findings.cautions(runs),
        findings=findings.by_environment(runs),
        figures=drawn,
        not_drawn=not_drawn,
        compact=compact,
        tables=rounded,
        words=tables.WORDS,
        failures=tables.for_readers(runs, tables.failures(runs)),
        policies=methods.policies(runs),
        environments=methods.environments(runs),
        metrics=methods.metrics(runs),
        setting=methods.setting(runs),
        latex=markup.latex,
    )
    files.write(folder / REPORT_MARK, "\n".join(content).encode())
    for name, data in content.items():
        files.write(folder / name, data)
    files.write(folder / PAGE, page.encode())
    for name in set(earlier) - set(content):
        (folder / name).unlink(missing_ok=True)
    return folder / PAGE
