"""The bundled studies, and the package as it is installed."""

import os
import subprocess
import sys

import numpy as np
import pytest
from pages import ROOT

import glbjax as gb
from glbjax.cli import main
from glbjax.experiments.study import reader


@pytest.mark.optimised
@pytest.mark.slow
def test_the_quickstart_and_its_worst_seed(tmp_path):
    assert main(["run", "quickstart", "--out", str(tmp_path)]) == 0
    runs, study = gb.load(tmp_path), reader.read(reader.find("quickstart"))
    assert runs.sizes["seed"] >= 1024 and runs.sizes["policy"] >= 4 and not runs.failed_fits.any()
    worst = runs.regret.isel(runs.regret.isel(t=-1, drop=True).argmax(...))
    env, policy = study["env"][worst.environment.item()], study["policy"][worst.policy.item()]
    run = gb.trace(env, policy, horizon=study["horizon"], index=worst.seed)
    np.testing.assert_array_equal(run.regret.sel(t=runs.t), worst)


@pytest.mark.optimised
@pytest.mark.slow
def test_evill_2024_agrees_with_its_authors_code(tmp_path):
    """The references are means and standard errors of 10 runs of DavidJanz/EVILL-code at 7dc7bd7."""
    means, errors = np.array([[207.8, 207.9], [75.6, 74.0]]), np.array([[11.1, 13.9], [4.5, 4.8]])
    assert main(["run", "evill-2024", "--out", str(tmp_path), "--seeds", "64"]) == 0
    regret = gb.load(tmp_path).regret.isel(t=-1)
    ours = regret.std("seed") / np.sqrt(regret.sizes["seed"])
    assert (abs(regret.mean("seed") - means) < 3 * np.hypot(errors, ours)).all()


@pytest.mark.optimised
@pytest.mark.slow
def test_the_coverage_study(tmp_path):
    assert main(["run", "coverage", "--out", str(tmp_path)]) == 0
    runs = gb.load(tmp_path)
    assert runs.escaped.shape == (3, 2, 1024) and (runs.escaped.mean("seed") <= 0.05).all()


@pytest.mark.optimised
@pytest.mark.slow
def test_the_curvature_radius_has_less_regret_at_every_norm_bound():
    study = reader.read(reader.find("ofuglb-2024"))
    policies = {label: study["policy"][label] for label in ("OFUGLB", "OFUGLB (curvature)")}
    regret = gb.simulate(study["env"], policies, horizon=1000, seeds=16).regret.isel(t=-1)
    saved = regret.sel(policy="OFUGLB") - regret.sel(policy="OFUGLB (curvature)")
    assert (saved.mean("seed") > 3 * saved.std("seed") / np.sqrt(saved.sizes["seed"])).all()


@pytest.mark.slow
def test_the_wheel_works_outside_the_checkout(tmp_path):
    def run(*arguments, **keywords):
        return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True, **keywords)

    run("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    run("-m", "pip", "install", "--no-deps", "--no-index", "--target", tmp_path / "site", *tmp_path.glob("*.whl"))
    code = "from glbjax.experiments.study import reader; "
    code += "print([reader.read(p) and p for p in reader.bundled_studies().values()])"
    found = run("-c", code, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}).stdout
    assert all(
        str(tmp_path / "site/glbjax/experiments/study/bundled" / f"{name}.toml") in found
        for name in reader.bundled_studies()
    )


@pytest.mark.slow
def test_a_short_run_of_every_policy_of_the_ofuglb_study(tmp_path):
    assert main(["run", "ofuglb-2024", "--out", str(tmp_path), "--seeds", "2", "--horizon", "20"]) == 0
    assert gb.load(tmp_path).regret.notnull().all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["best-arm", "drift", "duels"])
def test_a_short_run_of_each_other_problem_is_reported(name, tmp_path):
    assert main(["run", name, "--out", str(tmp_path), "--seeds", "4", "--horizon", "60"]) == 0
    assert not gb.load(tmp_path).failed_fits.any() and main(["report", str(tmp_path)]) == 0


@pytest.mark.slow
def test_a_study_of_assortments_is_tuned_and_reported(tmp_path):
    text = reader.find("assortments").read_text(encoding="utf-8").partition("[policies]")[0]
    (tmp_path / "study.toml").write_text(text + '[policies.own]\nkind = "OFUMNLPlus"\nscale.tune = [0.001, 0.01, 1]\n')
    out = str(tmp_path / "out")
    assert main(["run", str(tmp_path / "study.toml"), "--out", out, "--seeds", "8", "--horizon", "100"]) == 0
    assert gb.load(out).regret.notnull().all() and main(["report", out]) == 0
    assert "Assortments" in (tmp_path / "out/report/index.html").read_text(encoding="utf-8")
