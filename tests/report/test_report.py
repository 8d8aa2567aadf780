"""Comparisons, the figures of sweeps, and the report."""

import csv
import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import Leaning, final, synthetic
from scipy import stats

import glbjax as gb
from glbjax.cli import main
from glbjax.report import findings, page

ENV = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Gaussian())
LABELS = ["<b>", "=1+1", "a_b & 5%", "$x", "../up", "[\\z{"]


def test_the_paired_interval_covers_at_its_rate():
    rng = np.random.default_rng(0)
    shared = 100 * rng.exponential(size=(3000, 1, 12, 1))
    regret = shared + rng.normal(size=(3000, 2, 12, 1)) + np.array([0, 1.5])[:, None, None]
    rows = gb.differences(synthetic(regret), baseline="0", level=0.9).xs("1", level="policy")
    assert stats.binomtest(((rows.ci_low < 1.5) & (rows.ci_high > 1.5)).sum(), 3000, 0.9).pvalue > 1e-3
    expected = stats.ttest_rel(*regret[0, ::-1, :, 0]).confidence_interval(0.9)
    np.testing.assert_allclose(rows[["ci_low", "ci_high"]].iloc[0], expected)
    assert rows.chance_better.mean() == pytest.approx(stats.norm.cdf(-1.5 / np.sqrt(2)), abs=0.006)


def test_tail_stuck_slope_and_ties():
    t, size = np.array([1, 10, 100, 1000]), np.arange(1.0, 31)
    regret = (size[:, None] * np.where(t < 100, 1, np.sqrt(t / 1000)))[None, None].repeat(2, 1)
    runs = synthetic(regret, t, share=np.where(size <= 6, 0.09, 0.1))
    row = gb.summary(runs).iloc[0]
    np.testing.assert_allclose(row[["tail_mean", "stuck", "slope"]], [(30 + 29 / 2) / 1.5, 0.2, 0.5])
    assert (gb.differences(runs).chance_better == 0.5).all()
    assert "do not tell it from: 1" in findings.by_environment(runs)["0"][1]
    with pytest.raises(ValueError, match="unknown baseline"):
        gb.differences(runs, baseline="2")


ODD = "../<b>$\\frac{$"


@pytest.fixture
def measured():
    """Two environments and three policies. The second policy gives no `ODD`, and "pair" is padded to three entries."""
    rng = np.random.default_rng(0)
    shape = (2, 3, 8, 4)
    runs = synthetic(rng.random(shape).cumsum(-1), t=(1, 10, 100, 1000))
    dims = runs.regret.dims
    runs["seconds"] = runs["compile_seconds"] = (dims[:2], np.ones(shape[:2]))
    runs[ODD] = (dims, rng.normal(size=shape))
    runs[ODD][:, 1] = np.nan
    runs["pulls"] = ((*dims, "arm"), rng.integers(0, 9, (*shape, 40)))
    runs["pair"] = ((*dims, "pair_1"), rng.random((*shape, 3)) + np.array([0, 0, np.nan]))
    runs["last"] = (dims[:3], np.ones(shape[:3]))
    runs["never"] = runs.regret * np.nan
    metrics = {name: {"kind": "<i>Mine"} for name in (ODD, "pulls", "pair", "last", "never")}
    return runs.assign_attrs(configuration=json.dumps({"metrics": metrics}), versions="{}", device="cpu")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_curve_is_the_mean_and_its_band(measured):
    axes = gb.plot.curve(measured, ODD, level=0.9)
    values = measured[ODD].values[1, 2]
    assert len(axes) == 2 and legend(axes[0]) == ["0", "2"] and axes[0].get_ylabel() == ODD
    np.testing.assert_allclose(axes[1].lines[1].get_xydata(), np.c_[measured.t, values.mean(0)])
    band = axes[1].collections[1].get_paths()[0].vertices
    heights = band[band[:, 0] == 10, 1]
    np.testing.assert_allclose(
        [heights.min(), heights.max()], stats.ttest_1samp(values[:, 1], 0).confidence_interval(0.9)
    )
    assert axes[1].lines[1].get_color() == gb.plot.regret(measured)[1].lines[2].get_color()


def test_a_curve_of_a_selection(measured):
    ax = gb.plot.curve(measured.sel(arm=3, environment="1", policy="2"), "pulls", band="quantile")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), measured.pulls.values[1, 2, :, :, 3].mean(0))
    ax = gb.plot.curve(measured.assign(high=measured.regret > 1).isel(environment=0, seed=0), "high")
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), measured.regret[0, 0, 0] > 1)


def test_a_logarithmic_curve_hides_no_value(measured):
    one = measured.isel(environment=0)
    assert gb.plot.curve(one, "regret", log=True).get_yscale() == "log"
    assert gb.plot.curve(one.assign(zero=0 * one.regret), "zero", log=True).get_yscale() == "linear"
    ax = gb.plot.curve(one, ODD, log=True)
    assert ax.get_yscale() == "symlog" and ax.get_ylim()[0] < one[ODD].mean("seed").min() < 0


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_gap_in_a_curve_is_explained(measured, bad):
    measured[ODD][0, 0, 5, 2] = bad
    measured[ODD][0, 2, :, 0] = bad
    measured[ODD][1] = np.nan
    first, second = gb.plot.curve(measured, ODD)
    assert legend(first) == ["0 (not finite in 1 of the seeds)", "2"]
    assert not second.lines and second.texts[0].get_text() == "no policy has values here"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("puls", "unknown variable 'puls'. Did you mean 'pulls'?"),
        ("pulls", "gb.plot.curve(runs.sel(arm=0), 'pulls')"),
        ("spaced", "runs.sel({'a b_1': 0, 'a b_2': 0})"),
        ("last", "not recorded over the rounds"),
        ("never", "none of these policies gives it"),
        ("averaged", "lacks the dimension 'seed'"),
    ],
)
def test_what_is_no_curve_is_refused(measured, name, message):
    measured["spaced"] = measured.regret.expand_dims({"a b_1": 2, "a b_2": 2})
    measured["averaged"] = measured.regret.mean("seed")
    with pytest.raises(ValueError, match=re.escape(message)):
        gb.plot.curve(measured, name)


@pytest.mark.slow
def test_the_report_draws_each_metric_or_says_why_not(measured, tmp_path):
    one = measured.isel(environment=0)
    text = page.write(one, tmp_path / "report", "title").read_text(encoding="utf-8")
    drawn = {path.name for path in tmp_path.rglob("metric*")}
    assert drawn == {"metric-1.pdf", "metric-3-0.pdf", "metric-3-1.pdf"}
    assert "<b>" not in text and "<i>" not in text and f"The metric {ODD} against" in html.unescape(text)
    assert re.findall(r"Not drawn: '(\w+)'", html.unescape(text)) == ["pulls", "last", "never"]
    page.write(one.drop_vars([ODD, "pair"]), tmp_path / "report", "title")
    assert not list(tmp_path.rglob("metric*"))


@pytest.fixture(scope="module")
def runs():
    policies = gb.sweep({LABELS[0]: Leaning()}, scale=[0.1, 0.4, 1.6], best=[0, 1])
    policies |= {label: gb.policies.Uniform() for label in LABELS[1:]}
    return gb.simulate({LABELS[3]: ENV}, policies, horizon=60, seeds=40)


def test_the_figures_show_the_numbers(runs):
    means = final(runs).mean(1)
    ax = gb.plot.sweep(runs, "scale")
    np.testing.assert_allclose(ax.lines[1].get_xydata(), np.c_[[0.1, 0.4, 1.6], means[1:6:2]])
    assert ax.get_xscale() == "log" and ax.lines[2].get_ydata()[0] == means[6]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        "<b> (best = 0)",
        "<b> (best = 1)",
        *LABELS[1:],
    ]
    np.testing.assert_allclose(gb.plot.heatmap(runs, "best", "scale").images[0].get_array(), means[:6].reshape(3, 2))
    points = np.concatenate([line.get_xydata() for line in gb.plot.cost(runs).lines])
    np.testing.assert_allclose(points, np.c_[runs.seconds[0], means])
    diamonds = [line.get_xdata()[0] for line in gb.plot.distribution(runs).lines if line.get_marker() == "D"]
    np.testing.assert_allclose(diamonds, means)
    with pytest.raises(ValueError, match="name 1 of the swept keywords"):
        gb.plot.sweep(runs)
    with pytest.raises(ValueError, match="record_refits=True"):
        gb.plot.refits(runs)


@pytest.fixture(scope="module")
def report(runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "results"
    gb.save(runs.assign(failed_fits=runs.failed_fits + ((runs.seed == 7) & (runs.policy == "$x"))), folder)
    assert main(["report", str(folder)]) == 0
    return folder / "report"


@pytest.mark.slow
def test_the_report_is_whole_and_labels_stay_text(report, runs):
    text = (report / "index.html").read_text(encoding="utf-8")
    assert "<b>" not in text and all(html.escape(label) in text for label in LABELS) and "1 fits failed" in text
    links = {link for link in re.findall(r'(?:href|src)="([^"]*)"', text) if not link.startswith("data:")}
    assert links == {path.name for path in report.glob("[!.]*")} - {"index.html"} and "heatmap-1.pdf" in links
    assert [path.name for path in report.parents[1].iterdir()] == ["results"]
    rows = list(csv.DictReader((report / "summary.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [row["policy"] for row in rows[6:]] == ["'=1+1", *LABELS[2:]]
    np.testing.assert_allclose([float(row["mean"]) for row in rows], final(runs).mean(1))
    latex = (report / "summary.tex").read_text(encoding="utf-8")
    assert r"\$x & a\_b \& 5\% &" in latex and r"\textless{}b" in latex and r"{[}\textbackslash{}z\{" in latex


def test_a_report_replaces_only_a_report(report, tmp_path, capsys):
    (tmp_path / "index.html").write_text("mine")
    assert main(["report", str(report.parent), "--out", str(tmp_path)]) == 2
    assert "never overwritten" in capsys.readouterr().err and (tmp_path / "index.html").read_text() == "mine"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_tables_compile(report, tmp_path):
    body = "\n\n".join(path.read_text(encoding="utf-8") for path in report.glob("*.tex"))
    (tmp_path / "a.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True, check=True)
    assert (tmp_path / "a.pdf").exists()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_opens_with_no_network_and_no_error(report, tmp_path):
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--enable-logging=stderr", f"--user-data-dir={tmp_path}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, "--dump-dom", (report / "index.html").as_uri()]
    result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert "Paired differences" in result.stdout and "CONSOLE" not in result.stderr
