"""Tables for a paper, running times, and the way from a study to a LaTeX page."""

import html
import json
import re
import shutil
import subprocess
import warnings

import jax
import numpy as np
import pages
import pandas as pd
import pytest
from helpers import Leaning, synthetic
from scipy import stats

import glbjax as gb
from glbjax.cli import main
from glbjax.engine.block import Block
from glbjax.report import findings, methods

ENV = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Gaussian())
MINUS = "\N{MINUS SIGN}"
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


def cells(markdown):
    return [[cell.strip() for cell in line.split("|")[2:-1]] for line in markdown.split("\n\n")[0].splitlines()[2:]]


def test_the_cells_and_the_bold_agree_with_scipy():
    rng = np.random.default_rng(0)
    regret = 50 * rng.random((30, 1, 20, 1)) + rng.normal(size=(30, 4, 20, 1)) + np.arange(4)[:, None, None] * 0.4
    found = np.array(cells(gb.table(synthetic(regret), format="markdown"))).T
    ties = 0
    for column, values in zip(found, regret[..., 0], strict=True):
        best = values.mean(axis=1).argmin()
        for place, (cell, own) in enumerate(zip(column, values, strict=True)):
            tied = place != best and stats.ttest_rel(own, values[best]).pvalue > 0.05
            assert cell.startswith("**") == (place == best or tied)
            assert cell.strip("*") == f"{own.mean():.1f} ± {stats.sem(own):.1f}"
            ties += tied
    assert 10 < ties < 80


def test_a_metric_has_real_minus_signs_and_says_what_is_best():
    runs = synthetic(np.ones((1, 2, 3, 1)))
    runs["gain"] = runs.regret * np.array([[-1.5], [2.0]])[..., None] + np.array([-0.1, 0, 0.1])[:, None]
    with pytest.warns(UserWarning, match="bold marks the least"):
        assert cells(gb.table(runs, "gain", "markdown")) == [[f"**{MINUS}1.50 ± 0.06**"], ["2.00 ± 0.06"]]
    runs.gain.attrs["best"] = "greatest"
    assert r"0 & $-$1.50 $\pm$ 0.06 \\" + "\n" + r"1 & \textbf{2.00 $\pm$ 0.06} \\" in gb.table(runs, "gain")
    assert "textbf" not in gb.table(runs, "gain", best=False)
    with pytest.raises(ValueError, match=r"gb\.table\(runs\.sel\(arm=0\), 'pulls'\)"):
        gb.table(runs.assign(pulls=runs.regret.expand_dims(arm=2)), "pulls")


def test_what_is_absent_or_failed_is_marked_and_never_best():
    runs = synthetic(np.array([5.0, np.nan, np.nan, 7.0])[None, :, None, None].repeat(4, axis=2))
    runs["skipped"] = runs.failed_fits.any("seed") | (runs.policy == "1")
    runs["missing"] = (runs.failed_fits == 0) & (runs.policy == "3") & (runs.seed > 1)
    runs["failed_fits"] = runs.failed_fits + (runs.policy == "2")
    text = gb.table(runs, format="markdown")
    assert cells(text) == [["**5.00 ± 0.00**"], ["\N{EN DASH}"], ["n/a†"], ["7.00 ± 0.00‡"]]
    assert "† A fit failed" in text and "‡ Some seeds" in text
    assert cells(gb.table(runs.isel(seed=0, policy=0), format="markdown")) == [["**5.00**"]]


def compiled(folder, body, options="twocolumn"):
    """The log of pdflatex on a page with that body."""
    preamble = (
        rf"\documentclass[{options}]{{article}}\usepackage{{booktabs,graphicx}}\setlength{{\textwidth}}{{6.75in}}"
    )
    (folder / "paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}", encoding="utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=folder, capture_output=True, check=True)
    return (folder / "paper.log").read_text(errors="replace")


ODD = ["[a_b] & 5%", "*$x^2~|<b>", "\\input{x} #1", "ε-greedy é--λ"]


def test_labels_stay_text_in_markdown():
    runs = synthetic(np.ones((1, 4, 2, 1))).assign_coords(policy=ODD)
    lines = gb.table(runs, format="markdown").splitlines()[2:]
    labels = [re.split(r"(?<!\\)\|", line)[1].strip() for line in lines]
    assert "<b>" not in "".join(lines) and [html.unescape(re.sub(r"\\(.)", r"\1", one)) for one in labels] == ODD


@needs_latex
def test_labels_stay_text_in_latex(tmp_path):
    runs = synthetic(np.ones((2, 4, 2, 1))).assign_coords(policy=ODD, environment=["e[sigma=-1]", "e[sigma=2]"])
    assert "Missing character" not in compiled(tmp_path, gb.table(runs.assign(failed_fits=runs.failed_fits + 1)))


def two_variables():
    regret = np.random.default_rng(0).gamma(2.0, size=(2, 2, 8, 1)) + np.array([0, 50])[:, None, None]
    runs = synthetic(regret).assign_coords(environment=["e[dim=2]", "e[dim=5]"], policy=["a_b[scale=0.5]", "c_d"])
    return runs.assign(gain_1=runs.regret / 1e4)


def test_each_variable_of_a_table_keeps_its_own_cells():
    runs = two_variables()
    both = np.array(cells(gb.table(runs, ["regret", "gain_1"], "markdown", best={"gain_1": "greatest"})))
    assert both[:, 0::2].tolist() == cells(gb.table(runs, "regret", "markdown"))
    assert both[:, 1::2].tolist() == cells(gb.table(runs, "gain_1", "markdown", best="greatest"))


LABELS = {"a_b": r"\textsc{Phe}", "e[dim=5]": "$d = 5$, hard", "regret": "$R_T$"}


def test_only_the_chosen_labels_are_passed_on():
    lines = gb.table(two_variables(), ["regret", "gain_1"], best=False, labels=LABELS).splitlines()
    assert lines[2] == r" & \multicolumn{2}{c}{$d$ = 2} & \multicolumn{2}{c}{$d = 5$, hard} \\"
    assert lines[4] == r"Policy & $R_T$ & gain\_1 & $R_T$ & gain\_1 \\"
    assert [line.split(" & ")[0] for line in lines[6:8]] == [r"\textsc{Phe} (scale = 0.5)", r"c\_d"]


@pytest.mark.parametrize("name", ["regret", "e"])
def test_the_label_of_a_lone_variable_or_of_a_sweep_spans_the_columns(name):
    lines = gb.table(two_variables(), labels={name: "$R$"}).splitlines()
    assert [lines[2], lines[4]] == [r" & \multicolumn{2}{c}{$R$} \\", r"Policy & $d$ = 2 & $d$ = 5 \\"]


def test_a_value_of_the_whole_run_is_marked_beside_an_earlier_round():
    runs = synthetic(np.ones((1, 1, 2, 2)), (5, 10)).assign_attrs(configuration='{"horizon": 10}')
    shown = {"value": ["regret", "best_arm_share"], "format": "markdown", "best": False}
    assert cells(gb.table(runs.sel(t=5), **shown)) == [["1.00 ± 0.00", "1.00 ± 0.00¶"]]
    assert "¶" not in gb.table(runs, **shown)


def test_a_bar_in_a_chosen_label_does_not_end_a_markdown_cell():
    assert "\n| $\\|x\\|$ | " in gb.table(two_variables(), format="markdown", labels={"c_d": "$|x|$"})


@needs_latex
def test_a_table_of_several_variables_compiles(tmp_path):
    text = gb.table(two_variables(), ["regret", "gain_1"], best="least", labels=LABELS)
    assert "Overfull" not in compiled(tmp_path, text, "onecolumn")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"value": []}, "list of them"),
        ({"value": 3}, "list of them"),
        ({"value": ["regret", "gain"]}, "gain_1"),
        ({"best": {"gain_1": "least"}}, "variable in best"),
        ({"labels": ["x"]}, "must map names"),
        ({"labels": {"c_e": "x"}}, "c_d"),
        ({"labels": {"c_d": 1}}, "must be text"),
    ],
)
def test_a_bad_request_for_a_table_is_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        gb.table(two_variables(), **keywords)


def test_the_tuned_values_are_those_that_were_played(tmp_path):
    (tmp_path / "study.toml").write_text(
        """horizon = 30
seeds = 4
tune_seeds = 4
environments.e = { kind = "FixedArms", family = "Gaussian", arms = [[1], [0]], theta = [3] }
policies.plain = { kind = "UCB" }
policies.tuned = { kind = "UCB", scale.tune = [1, 100] }
""",
        encoding="utf-8",
    )
    assert main(["run", str(tmp_path / "study.toml"), "--out", str(tmp_path / "results")]) == 0
    runs = gb.load(tmp_path / "results")
    assert gb.tuned(runs).to_dict("index") == {("e", "tuned"): {"scale": 1, "kept_default": False, "at_edge": True}}
    assert gb.tuned(runs.sel(policy="tuned")).equals(gb.tuned(runs))
    with pytest.raises(ValueError, match="none of the selected"):
        gb.tuned(runs.sel(policy="plain"))
    with pytest.raises(ValueError, match="not 'new'"):
        gb.tuned(runs.assign_coords(policy=["plain", "new"]))
    with pytest.raises(ValueError, match="return_table"):
        gb.tuned(two_variables())


def test_timing_is_on_equal_terms_and_follows_the_round(monkeypatch):
    """A made-up clock stands in for the machine: round t of a block costs t seconds, and twice that for `Leaning`."""
    now = [0.0]
    calls = []
    real = Block.segments

    def segments(block, *arguments, **keywords):
        calls.append((type(block.job.spec.policy).__name__, block.job.block_size))
        t = 0
        for segment in real(block, *arguments, **keywords):
            now[0] += (1 + isinstance(block.job.spec.policy, Leaning)) * sum(range(t + 1, t + segment.rounds + 1))
            t += segment.rounds
            yield segment

    class Clock:
        perf_counter = staticmethod(lambda: now[0])

    class Uneven(gb.policies.Uniform):
        uneven_work = True

    monkeypatch.setattr(Block, "segments", segments)
    monkeypatch.setattr("glbjax.experiments.timing.time", Clock)
    policies = {"a": Uneven(), "b": Leaning()}
    usual = json.loads(gb.simulate(ENV, policies, horizon=50, seeds=65).configuration)["block_size"][0]
    calls.clear()
    found = gb.timing(ENV, policies, horizon=50, seeds=min(usual) + 1, repeats=2).droplevel(0)
    assert usual[0] != usual[1] and {width for _, width in calls} == {min(usual)}
    assert [name for name, _ in calls[::3]] == ["Uneven", "Leaning"] * 2
    in_seconds = found.filter(regex="micro|until|fastest|slowest") * min(usual) / 1e6
    np.testing.assert_allclose(in_seconds, np.outer([1, 2], [25.5, 25.5, 25.5, 5.5, 15.5, 25.5, 35.5, 45.5]))
    assert (found.compile_seconds > 0).all() and (found.seeds == 2 * min(usual)).all()


def test_timing_does_not_take_compiled_code_from_the_disk(tmp_path):
    from glbjax._backend.executable import from_scratch

    changed = {"jax_enable_compilation_cache": True, "jax_compilation_cache_dir": str(tmp_path)}
    changed["jax_persistent_cache_min_compile_time_secs"] = 0
    before = {name: jax.config.values[name] for name in changed}
    try:
        for name, value in changed.items():
            jax.config.update(name, value)
        with from_scratch():
            jax.jit(lambda x: 3 * x)(np.ones(3))
        assert not list(tmp_path.glob("*-cache"))
        jax.jit(lambda x: 3 * x)(np.ones(3))
        assert list(tmp_path.glob("*-cache"))
    finally:
        for name, value in before.items():
            jax.config.update(name, value)
        jax.experimental.compilation_cache.compilation_cache.reset_cache()


STUDY = """
horizon = 30
seeds = 8
tune_seeds = 4
[environments.e]
kind = "FixedArms"
family = "Poisson"
arms = [[1.0], [0.0]]
theta = [1.0]
[policies.proven]
kind = "UCB"
[policies.narrow]
kind = "UCB"
scale = 0.5
[policies.tuned]
kind = "UCB"
scale = { tune = [0.1, 0.2] }
[metrics.won]
kind = "Reward"
"""


@pytest.mark.filterwarnings("ignore:tuning")
@pytest.mark.slow
def test_a_timed_run_and_its_report(tmp_path, capsys):
    (study := tmp_path / "s.toml").write_text(STUDY)
    command = ["run", str(study), "--out", str(out := tmp_path / "out")]
    assert main([*command, "--timing"]) == 0 and "not the costs in the papers" in capsys.readouterr().out
    runs = gb.load(out)
    explorations = list(methods.policies(runs).exploration)
    assert explorations[:2] == ["its proof's width", "as given; not tuned in this run"]
    assert explorations[2].startswith("tuned on 16 other seeds: scale = 0.")

    assert main(["report", str(out), "--width", "4"]) == 0
    timing = pd.read_csv(out / "report/timing.csv")
    ax = gb.plot.cost(runs.isel(policy=[2, 0]))
    np.testing.assert_allclose([line.get_xdata()[0] for line in ax.lines], timing.microseconds[[2, 0]])
    assert "µs" in ax.get_xlabel() and "not on equal terms" in gb.plot.cost(runs.drop_attrs()).get_xlabel()
    assert all(b"/MediaBox [ 0 0 288 " in path.read_bytes() for path in (out / "report").glob("*.pdf"))
    assert (out / "report/regret.tex").read_text(encoding="utf-8") == gb.table(runs)
    assert (out / "report/metric-1.tex").read_text(encoding="utf-8") == gb.table(runs, "won", best="greatest")
    page = html.unescape(re.sub(r'"data:[^"]*"', "", (out / "report/index.html").read_text(encoding="utf-8")))
    assert page.index("regret.pdf") < page.index("<table") < page.index("regret.tex") < page.index("<h2")
    assert "For proven, narrow and tuned: the guarantee in the policy's paper is only for sub-Gaussian rewards" in page
    assert not re.findall(r"\b[a-z]+_[a-z]+\b", page)

    study.write_text(STUDY.replace("0.2]", "0.3]"))
    assert main(command) == 2 and "the tuning's scale was [0.1, 0.2] and is now [0.1, 0.3]" in capsys.readouterr().err
    study.write_text(STUDY.replace("scale = 0.5", "scale = 0.6"))
    assert main([*command, "--supersede"]) == 0
    assert [row["policy"] for row in json.loads(gb.load(out).timing)] == ["proven", "tuned"]
    assert len(json.loads(gb.load(out / "earlier/1").timing)) == 3
    (out / "timing.json").write_text("mine")
    assert main([*command, "--timing"]) == 2 and (out / "timing.json").read_text() == "mine"


def test_a_policys_own_warning_is_kept_for_the_report():
    class Doubtful(gb.policies.Uniform):
        def check(self, problem):
            warnings.warn("it is doubtful", gb.GuaranteeWarning, stacklevel=1)

    with pytest.warns(gb.GuaranteeWarning, match="it is doubtful"):
        runs = gb.simulate(ENV, {"mine": Doubtful(), "other": Leaning()}, horizon=5, seeds=30)
    assert findings.cautions(runs) == ["For mine: it is doubtful."]
    assert findings.cautions(runs.sel(policy=["other"])) == []


@pytest.mark.slow
def test_the_commands_in_the_docs_give_five_policies_that_go_into_a_two_column_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = "docs/how-to/for-a-paper.md"
    run, report = pages.commands(page)
    assert main([*run, "--horizon", "40", "--seeds", "4"]) == 0
    assert main(report) == 0
    needed = re.findall(r"\{(results/[\w/.]+)\}", "".join(pages.blocks(page, "latex")))
    assert needed
    assert all((tmp_path / path).exists() for path in needed)
    assert (tmp_path / "results/report/regret.tex").read_text(encoding="utf-8").count(r"$\pm$") == 20
    if shutil.which("pdflatex"):
        body = r"Text.\begin{figure*}\centering\includegraphics{results/report/regret.pdf}\end{figure*}"
        for name in ("regret", "timing"):
            body += rf"\begin{{table*}}\centering\input{{results/report/{name}.tex}}\end{{table*}}"
        assert "Overfull" not in compiled(tmp_path, body)
