import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from statsmodels.stats.weightstats import DescrStatsW

import glbjax as gb

ENV = gb.envs.FixedArms([[1.0, 0.0], [0.0, 1.0], [0.6, 0.6]], [1.0, 0.3], gb.families.Gaussian(0.5))
LABELS = ["_hidden", "$\\frac{", "a/b é"]
STORED = Path(__file__).parents[1] / "data" / "format-1"


@pytest.fixture(scope="module")
def runs():
    policies = dict.fromkeys(LABELS, gb.policies.Uniform())
    runs = gb.simulate({"$one": ENV, "two": ENV}, policies, horizon=50, seeds=40, seed=7)
    runs["regret"] = runs.regret * xr.DataArray([[1, 2, 3], [4, 5, 6]], dims=["environment", "policy"])
    return runs


def test_summary(runs):
    table = gb.summary(runs, level=0.9, quantile=0.8)
    assert len(table) == 6
    for (env, policy), row in table.iterrows():
        values = runs.regret.sel(environment=env, policy=policy, t=50).values
        expected = [40, values.mean(), *DescrStatsW(values).tconfint_mean(0.1), *np.quantile(values, [0.5, 0.8]), 0]
        np.testing.assert_allclose(
            row[["seeds", "mean", "ci_low", "ci_high", "median", "q80", "failed_fits"]], expected
        )


def test_summary_of_selections(runs):
    table = gb.summary(runs)
    assert gb.summary(runs.transpose()).equals(table)
    assert gb.summary(runs.sel(environment="two", policy=LABELS[1])).equals(table.iloc[[4]])
    assert gb.summary(runs.sel(t=50)).equals(table.assign(slope=np.nan))
    with pytest.raises(ValueError, match="expected the Dataset"):
        gb.summary(runs.mean("seed"))


def test_one_seed_has_no_interval(runs):
    assert gb.summary(runs.isel(seed=[0]))[["ci_low", "ci_high"]].isna().all(axis=None)
    ax = gb.plot.regret(runs.isel(seed=0, environment=0))
    assert not ax.collections and "no interval" in ax.texts[0].get_text()


def test_a_nan_seed_is_not_skipped(runs):
    assert gb.summary(runs.assign(regret=runs.regret.where(runs.seed != 3)))["mean"].isna().all()


@pytest.mark.parametrize(("band", "caption"), [("ci", "90% confidence interval"), ("quantile", "middle 90% of seeds")])
def test_the_bands_are_what_they_say(runs, band, caption):
    _, ax = pyplot.subplots()
    assert gb.plot.regret(runs.sel(environment="two"), ax=ax, band=band, level=0.9) is ax
    values = runs.regret.sel(environment="two", policy=LABELS[2]).values
    np.testing.assert_allclose(ax.lines[2].get_xydata(), np.c_[runs.t, values.mean(0)])
    outline = ax.collections[2].get_paths()[0].vertices
    ends = DescrStatsW(values[:, -1]).tconfint_mean(0.1) if band == "ci" else np.quantile(values[:, -1], [0.05, 0.95])
    np.testing.assert_allclose(np.unique(outline[outline[:, 0] == 50, 1]), ends)
    assert caption in ax.texts[0].get_text()


def test_labels_stay_text_and_failures_show(runs):
    failed = runs.failed_fits + ((runs.seed < 2) & (runs.policy == LABELS[2]))
    axes = gb.plot.regret(runs.assign(failed_fits=failed))
    axes[0].figure.canvas.draw()
    assert [ax.get_title() for ax in axes] == ["$one", "two"]
    legend = axes[0].get_legend().get_texts()
    assert [text.get_text() for text in legend] == [*LABELS[:2], "a/b é (failed fits in 2 of the seeds)"]
    assert not any(text.get_parse_math() for text in [*legend, axes[0].title] if "$" in text.get_text())
    with pytest.raises(ValueError, match="2 environment"):
        gb.plot.regret(runs, ax=axes[0])


def test_round_trip(runs, tmp_path):
    gb.save(runs, tmp_path / "new" / "folder")
    loaded = gb.load(str(tmp_path / "new" / "folder"))
    xr.testing.assert_identical(loaded, runs)
    part = loaded.sel(policy=LABELS[0], seed=slice(3, 9))
    gb.save(part, tmp_path / "part")
    xr.testing.assert_identical(gb.load(tmp_path / "part"), part)


def test_the_manifest_says_how_the_results_were_made(tmp_path):
    gb.simulate(ENV, gb.policies.Uniform(), horizon=50, seeds=3, seed=7, out=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".locks", "blocks", "manifest.json", "runs.nc"]
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["seed"], manifest["versions"]["jax"]) == (1, 7, jax.__version__)
    assert manifest["device"]
    described = manifest["configuration"]["environments"]["FixedArms"]
    assert described["arms"] == ENV.arms.tolist() and described["family"] == {"kind": "Gaussian", "sigma": 0.5}


@pytest.mark.usefixtures("no_compiling")
def test_results_are_never_overwritten(runs, tmp_path):
    gb.save(runs, tmp_path)
    with pytest.raises(ValueError, match="already holds"):
        gb.save(runs.isel(seed=[0]), tmp_path)
    with pytest.raises(ValueError, match="already holds"):
        gb.simulate(ENV, gb.policies.Uniform(), horizon=50, seeds=3, out=tmp_path)
    with pytest.raises(ValueError, match="cannot write results"):
        gb.simulate(ENV, gb.policies.Uniform(), horizon=50, seeds=3, out=tmp_path / "runs.nc" / "inside")
    xr.testing.assert_identical(gb.load(tmp_path), runs)


def test_format_1_still_loads():
    stored = gb.load(STORED)
    assert dict(stored.sizes) == {"environment": 1, "policy": 1, "seed": 3, "t": 2}
    assert set(stored) == {"regret", "failed_fits", "refits", "best_arm_share", "seconds", "compile_seconds"}
    assert stored.regret.values.ravel().tolist() == [2.5, 5.0, 3.0, 6.0, 2.0, 4.5]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("runs.nc", lambda data: data[:-100], "damaged"),
        ("manifest.json", lambda data: data[:50], "damaged"),
        ("manifest.json", lambda data: b"[]", "does not describe"),
        ("manifest.json", lambda data: data.replace(b'"format_version": 1', b'"format_version": 99'), "upgrade"),
    ],
)
def test_damage_is_named(tmp_path, name, damage, message):
    copy = shutil.copytree(STORED, tmp_path / "copy")
    (copy / name).write_bytes(damage((copy / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        gb.load(copy)
    with pytest.raises(ValueError, match="not a results folder"):
        gb.load(tmp_path)
