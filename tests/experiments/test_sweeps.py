"""Sweeps and tuning, from Python and from study files."""

import json

import numpy as np
import pytest
import xarray as xr
from helpers import Leaning, compilations, final, z_score

import glbjax as gb
from glbjax.cli import main
from glbjax.experiments.study import reader

ENV = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Gaussian())
SIZE = {"horizon": 60, "seeds": 40}


def test_swept_values_become_coordinates():
    policies = gb.sweep({"lean": Leaning()}, scale=[0.5, 1], best=[0, 1]) | {"flat": gb.policies.Uniform()}
    runs = gb.simulate(gb.sweep({"g": ENV}, sigma=[0.5, 2]), policies, **SIZE)
    assert runs.policy.values[1] == "lean[scale=0.5, best=1]" and runs.environment_sigma.values.tolist() == [0.5, 2]
    np.testing.assert_array_equal(runs.policy_scale, [0.5, 0.5, 1, 1, np.nan])
    assert runs.regret.groupby("policy_name").mean().policy_name.values.tolist() == ["flat", "lean"]
    alone = gb.simulate(ENV, Leaning(scale=0.5, best=1), **SIZE)
    point = runs.isel(environment=0, policy=(runs.policy_scale == 0.5) & (runs.policy_best == 1))
    np.testing.assert_array_equal(final(point), final(alone))


def test_a_swept_theta_takes_its_norm_bound_along():
    env = gb.envs.UnitBall(dim=2, theta_norm=1, family=gb.families.Bernoulli())
    assert [one.norm_bound for one in gb.sweep(env, theta_norm=[2, 5]).values()] == [2, 5]


def test_points_that_share_a_batch_keep_their_own_values():
    policies = gb.sweep(Leaning(), scale=np.geomspace(0.1, 10, 50))
    gb.simulate(ENV, Leaning(), **SIZE)
    with compilations() as compiled:
        apart = final(gb.simulate(ENV, policies, **SIZE))
    assert not compiled
    together = final(gb.simulate(ENV, policies, **SIZE, share_batch=True))
    assert all(z_score(a + 1e-9 * np.arange(40), b) < 3 for a, b in zip(apart, together, strict=True))
    assert np.ptp(together.mean(1)) > 20


def test_tuning_picks_for_each_environment_on_other_seeds():
    envs = {"a": ENV, "b": gb.envs.FixedArms([[0.0], [1.0]], [1.0], gb.families.Gaussian())}
    with pytest.warns(UserWarning, match="edge of its grid"):
        best = gb.tune(envs, Leaning(), horizon=60, seeds=40, scale=[0.25, 1, 4], best=[0, 1])
    assert [(one.best, one.scale) for one in best.values()] == [(0, 1), (1, 1)]
    assert not gb.simulate(envs, best, **SIZE).regret.any()


STUDY = """\
horizon = 60
seeds = 40
tune_seeds = 40

[environments.g]
kind = "FixedArms"
family = { kind = "Gaussian", sigma = { sweep = [0.5, 2] } }
arms = [[1], [0]]
theta = [1]

[policies.swept]
kind = "helpers:Leaning"
scale = { sweep = { from = 0.1, to = 10, points = 3 } }

[policies.swept.environments."g[sigma=2]"]
best = 1

[policies.tuned]
kind = "helpers.Leaning"
scale = { tune = [0.25, 0.8, 4] }
"""


def test_a_study_with_a_sweep_an_override_and_tuning(tmp_path, capsys):
    (tmp_path / "s.toml").write_text(STUDY)
    command = ["run", str(tmp_path / "s.toml"), "--out", str(tmp_path / "out")]
    assert main([*command, "--dry-run"]) == 0 and not (tmp_path / "out").exists()
    assert "14 of 14 blocks" in (printed := capsys.readouterr().out) and "time      about" in printed
    assert main(command) == 0 and "scale=0.8" in capsys.readouterr().out
    runs = gb.load(tmp_path / "out")
    assert runs.policy.values.tolist() == ["swept[scale=0.1]", "swept[scale=1]", "swept[scale=10]", "tuned"]
    assert final(runs.sel(policy="swept[scale=1]")).mean(1).tolist() == [0, 60]
    assert (runs.tuned_scale.sel(policy="tuned") == 0.8).all()
    direct = gb.simulate(gb.sweep({"g": ENV}, sigma=[0.5, 2]), {"tuned": Leaning(scale=0.8)}, **SIZE)
    xr.testing.assert_equal(runs.regret.sel(policy="tuned").variable, direct.regret.sel(policy="tuned").variable)
    trial = json.loads(runs.attrs["tuning"])[0]["points"][1]["mean"]
    assert 0 < abs(trial - final(direct)[0].mean()) < 3  # the same policy, on other seeds
    assert main([*command, "--dry-run"]) == 0 and "0 of 18 blocks" in capsys.readouterr().out


def test_a_grid_of_sizes_is_whole_and_families_can_be_swept(tmp_path):
    (tmp_path / "s.toml").write_text("""\
        horizon = 9
        seeds = 1
        policies.u.kind = "Uniform"
        [environments.e]
        kind = "UnitBall"
        theta_norm = 1
        dim = { sweep = { from = 2, to = 20, points = 3 } }
        family = { sweep = ["Bernoulli", { kind = "Gaussian", sigma = 2 }] }
    """)
    envs = reader.read(tmp_path / "s.toml")["env"]
    assert [env.dim for env in envs.values()] == [2, 2, 6, 6, 20, 20]
    assert envs["e[dim=6, family=Gaussian(sigma=2)]"].family.sigma == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("points = 3", "points = 1_000_000", "points must be between 2 and 1,000"),
        ("points = 3 } }", "points = 1000 } }\nbest = { sweep = [0, 1] }", "cannot differ"),
        ("[0.25, 0.8, 4] }", "{ from = 1, to = 2, points = 1000 } }\nbest = { tune = [0, 1] }", "may have 1,000"),
        ("theta = [1]", "theta = [1]\nnorm_bound = { sweep = { from = 2, to = 9, points = 501 } }", "may have 1,000"),
        ("from = 0.1", "from = 0", "must be greater than 0"),
        ("from = 0.1", "start = 0.1", "logarithmic grid such as"),
        ("[0.25, 0.8, 4]", "[1, 1.0]", "lists the value 1 twice"),
        ("[0.25, 0.8, 4]", "[]", "needs a list of values"),
        ("{ tune", "{ tuen", "{ tune = [...] }"),
        ("{ sweep = [0.5", "{ tune = [0.5", "only a policy's keywords can be tuned"),
        ("g[sigma=2]", "gg", "unknown environment 'gg'. Did you mean 'g'?"),
        ("helpers:Leaning", "helper:Leaning", "cannot import 'helper:Leaning': ModuleNotFoundError"),
        ("helpers:Leaning", "helpers.py:Leaning", 'not a file: "helpers:Leaning"'),
        ("helpers:Leaning", "helpers:final", "is not a subclass of glbjax.protocol.Policy"),
    ],
)
@pytest.mark.usefixtures("no_compiling")
def test_bad_grids(old, new, message, tmp_path, capsys):
    (tmp_path / "s.toml").write_text(STUDY.replace(old, new))
    assert main(["run", str(tmp_path / "s.toml"), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.usefixtures("no_compiling")
def test_too_many_pairings():
    with pytest.raises(ValueError, match=r"may have 10,000 pairings.* has 10,100"):
        gb.simulate(gb.sweep(ENV, sigma=range(1, 102)), gb.sweep(Leaning(), scale=range(100)), **SIZE)
