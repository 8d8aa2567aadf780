"""Writes the report: one self-contained page, and its figures and tables as files."""

import base64
import json
import re
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import xarray as xr

from glbjax.analysis.statistics import whole
from glbjax.errors import InputError
from glbjax.report import figures, findings, tables
from glbjax.results import files
from glbjax.results.workspace import REPORT_MARK

PAGE = "index.html"
_OWN = re.compile(
    r"(regret|radius|refits|quantiles|distribution|cost|(sweep|heatmap|metric)(-\d+)+)\.pdf|\w+\.(csv|tex)"
)
"""The names of the files that a report writes beside its page, and that the next report may remove."""


def _claim(folder: Path) -> list[str]:
    """Refuses a folder that holds anything but a report. Returns the files of the report in it."""
    if (folder / REPORT_MARK).is_file():
        return [name for name in (folder / REPORT_MARK).read_text(encoding="utf-8").split() if _OWN.fullmatch(name)]
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} holds something other than a report, which is never overwritten; pass --out")
    files.write(folder / REPORT_MARK, b"")
    return []


def _failures(runs: xr.Dataset) -> pd.DataFrame:
    """A row for each pairing in which a fit failed."""
    rows = []
    for env, by_policy in zip(runs.environment.values, runs.failed_fits.values, strict=True):
        for policy, failed in zip(runs.policy.values, by_policy, strict=True):
            seeds = runs.seed.values[failed > 0]
            if len(seeds):
                rows.append(
                    {
                        "environment": env,
                        "policy": policy,
                        "failed fits": f"{failed.sum():,}",
                        "seeds": f"{len(seeds):,}",
                        "first seeds": ", ".join(map(str, seeds[:8])),
                    }
                )
    return pd.DataFrame(rows)


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def write(runs: xr.Dataset, folder: Path, title: str, account: str = "") -> Path:
    """Replaces the report in `folder`, and returns its page. `account` says where the problem came from."""
    runs = whole(runs)
    if "missing" in runs and (runs.missing | runs.get("skipped", False)).all():
        raise InputError("no block of this run has ended yet, so there is nothing to report")
    earlier = _claim(folder)
    exact = tables.exact(runs)
    rounded = {"summary": tables.rounded_summary(exact["summary"])}
    if "differences" in exact:
        rounded["differences"] = tables.rounded_differences(exact["differences"])
    if "tuning" in exact:
        rounded["tuning"] = tables.rounded_tuning(runs)

    content = {f"{name}.csv": tables.as_csv(table) for name, table in exact.items()}
    content |= {f"{name}.tex": tables.as_latex(table) for name, table in rounded.items()}
    metric_drawings, not_drawn = figures.of_metrics(runs)
    drawings = []
    for drawing in [*figures.standard(runs), *metric_drawings]:
        image, pdf = drawing.render("png", "pdf")
        content[f"{drawing.name}.pdf"] = pdf
        drawings.append((drawing, base64.b64encode(image).decode()))

    configuration = json.loads(runs.attrs["configuration"])
    described = {role: configuration.pop(role, {}) for role in ("environments", "policies")}
    if metrics := configuration.pop("metrics", None):
        described["metrics"] = metrics
    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    page = template.render(
        title=title,
        account=account,
        runs=runs,
        cautions=findings.cautions(runs),
        findings=findings.by_environment(runs),
        tables=rounded,
        words=tables.WORDS,
        drawings=drawings,
        not_drawn=not_drawn,
        failures=_failures(runs),
        settings=configuration,
        described=described,
        versions=json.loads(runs.attrs["versions"]),
        text=_as_text,
    )
    files.write(folder / REPORT_MARK, "\n".join(content).encode())
    for name, data in content.items():
        files.write(folder / name, data)
    files.write(folder / PAGE, page.encode())
    for name in set(earlier) - set(content):
        (folder / name).unlink(missing_ok=True)
    return folder / PAGE
