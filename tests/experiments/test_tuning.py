"""The tuner's race, and a study's focus."""

import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from helpers import Leaning

import glbjax as gb
from glbjax.cli import main
from glbjax.experiments.tuning import Point, is_clearly_worse
from glbjax.protocol import Decision

ENV = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Gaussian())
SIZE = {"horizon": 60, "seeds": 16, "return_table": True}


class Gambler(Leaning):
    """At a scale of 0.5 it is always right, but for one seed in 25, in which it is always wrong."""

    def init(self, problem, key):
        return jax.random.uniform(key) < 0.04

    def select(self, problem, state, observation, key):
        stray = jnp.where(self.scale == 0.5, state, observation.t == 1)
        return state, Decision(arm=observation.arms.take(stray))

    def update(self, problem, state, feedback, key):
        return state


class Bounded(Leaning):
    scale: float = eqx.field(default=0.1, converter=float)

    def __check_init__(self):
        if self.scale > 0.5:
            raise ValueError("too large")


def test_the_points_that_stay_in_the_race_get_more_seeds(tmp_path):
    best, table = gb.tune(ENV, Leaning(), scale=[0.1, 0.9, 1.111, 8], out=tmp_path, **SIZE)
    assert table.seeds.tolist() == [16, 64, 64, 16] and table.scale[table.chosen].item() == best.scale
    assert table["mean"][table.chosen].item() == table["mean"].min()
    np.testing.assert_allclose(table["mean"], [54, 6, 6, 52.5], atol=2)
    first = gb.load(tmp_path).regret.mean("seed").values.ravel()
    np.testing.assert_allclose(first[[0, 3]], table["mean"][[0, 3]])


def test_a_point_comes_back_once_the_leaders_bad_runs_turn_up():
    steady, lucky = Point("", None, None, {}, 8, np.ones(8)), Point("", None, None, {}, 8, np.zeros(8))
    assert is_clearly_worse(steady, lucky)
    lucky.regret = np.r_[np.zeros(15), 60]
    assert not is_clearly_worse(steady, lucky)
    with pytest.warns(UserWarning, match="edge"):
        best, table = gb.tune(ENV, Gambler(), scale=[0.5, 2], **SIZE | {"seeds": 32})
    assert best.scale == 2 and table.seeds[1] == 128


def test_the_default_is_kept_unless_a_point_is_clearly_better():
    default = Leaning(scale=0.9)
    best, table = gb.tune(ENV, default, scale=[0.2, 0.9001, 4], keep_default=True, **SIZE)
    assert best == default and table.default.tolist() == table.chosen.tolist() == [False, False, False, True]
    best, table = gb.tune(ENV, Leaning(scale=0.2), scale=[0.2, 0.9, 4], keep_default=True, **SIZE)
    assert best.scale == 0.9 and table.default.tolist() == [True, False, False] and table.seeds[0] == 64
    with pytest.raises(ValueError, match="keep_default needs a policy"):
        gb.tune(ENV, gb.sweep(default, scale=[1, 2]), keep_default=True, **SIZE)


def test_a_grid_is_widened_only_on_request_and_only_as_far_as_it_can_go():
    with pytest.warns(UserWarning, match="edge"):
        assert gb.tune(ENV, Leaning(), scale=[0.0625, 0.125], **SIZE)[0].scale == 0.125
    best, table = gb.tune(ENV, Leaning(), scale=[0.0625, 0.125], widen=True, **SIZE)
    assert best.scale == 1 and table.scale.tolist() == [0.0625, 0.125, 0.25, 0.5, 1, 2]
    assert gb.tune(ENV, Leaning(), scale=[4.0, 8.0], widen=True, keep_default=True, **SIZE)[1].scale.min() == 0.5
    with pytest.warns(UserWarning, match=r"scale=0\.5, at the edge"):
        gb.tune(ENV, Bounded(), scale=[0.125, 0.25], widen=True, **SIZE)
    with pytest.warns(UserWarning, match=r"scale=0\.64, at the edge"):
        assert len(gb.tune(ENV, Leaning(), scale=[0.005, 0.01], widen=True, **SIZE | {"seeds": 64})[1]) == 8


STUDY = """\
horizon = 60
seeds = 1024
block_size = 16
tune_seeds = 8
tune_keep_default = true
tune_widen = true
focus = { first = 16, best = 3, within = 0.05 }
environments.e = { kind = "FixedArms", family = "Gaussian", arms = [[1], [0]], theta = [1] }
policies.swept = { kind = "helpers:Leaning", scale = { sweep = [0.2, 0.5, 0.9, 0.95] } }
policies.tuned = { kind = "helpers:Leaning", scale = { tune = [0.1, 0.2] } }
"""


def test_a_focus_spends_the_seeds_on_the_best_and_resumes(tmp_path, capsys):
    (study := tmp_path / "s.toml").write_text(STUDY)
    command = ["run", str(study), "--out", str(out := tmp_path / "out")]
    assert main(command) == 0 and "the default" in capsys.readouterr().out
    runs = gb.load(out)
    table = gb.summary(runs).droplevel(0)
    assert (
        table.seeds.iloc[[0, 1, 4]].tolist() == [16, 16, 64] and 64 < table.seeds.iloc[2] < table.seeds.iloc[3] < 1024
    )
    assert (table.ci_high - table["mean"] <= 0.05 * table["mean"]).iloc[2:].all()
    assert (runs.spared == runs.regret.isnull().all("t")).all() and "missing" not in runs
    assert json.loads(runs.attrs["tuning"])[0]["kept_default"] and runs.tuned_scale[0, 4] == 1

    assert main([*command, "--dry-run"]) == 0 and "work      0 of" in capsys.readouterr().out
    for block in sorted(out.glob("blocks/*/*.npz"))[::3]:
        block.unlink()
    (out / "runs.nc").unlink()
    assert main(command) == 0
    xr.testing.assert_equal(gb.load(out).regret, runs.regret)
    for old, new, message in [
        ("best = 3", "best = 2", "focus best was 3 and is now 2"),
        ("widen = true", "widen = false", "tune_widen was True and is now False"),
        ("best = 3", "bets = 3", "Did you mean 'best'?"),
        ("within = 0.05", "within = 5", "focus.within"),
    ]:
        study.write_text(STUDY.replace(old, new))
        assert main(command) == 2 and message in capsys.readouterr().err


def test_whole_numbers_in_a_real_grid_are_widened_as_reals_and_late_failures_are_reported():
    class Fragile(Leaning):
        def select(self, problem, state, observation, key):
            scores = jnp.where(self.scale < 1, jnp.nan, jnp.array([self.scale < 2, 0.5]))
            return None, Decision(arm=observation.arms.argmax(scores, key))

    with pytest.warns(gb.FailedFitWarning, match="later stages"):
        _, table = gb.tune(ENV, Fragile(), scale=[1, 2], widen=True, **SIZE)
    assert table.scale.tolist() == [1, 2, 0.5] and table.failed_fits.tolist() == [0, 0, 16 * 60]
