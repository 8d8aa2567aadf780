import itertools
import subprocess
import sys

import numpy as np
import pages
import pytest
from helpers import final
from matplotlib import image

import glbjax as gb
from glbjax.cli import main
from glbjax.experiments.study import reader

STUDY = """\
horizon = 1e2
seeds = 20

[environments.main]
kind = "FixedArms"
family = { kind = "Gaussian", sigma = 0.5 }
arms = { file = "arms.npy" }
theta = [1, 0.5]

[policies."[bold]$x"]
kind = "Uniform"
"""


@pytest.fixture
def study(tmp_path):
    np.save(tmp_path / "arms.npy", np.eye(2))
    np.save(tmp_path / "blank.npy", [[1, 0], [np.nan, 1]])
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path / "study.toml"


def run(study, *flags, out="out"):
    return main(["run", str(study), "--out", str(study.parent / out), *flags])


def test_run_gives_what_python_gives(study, capsys):
    assert run(study) == 0
    env = gb.envs.FixedArms(np.eye(2), [1, 0.5], gb.families.Gaussian(0.5))
    expected = final(gb.simulate(env, gb.policies.Uniform(), horizon=100, seeds=20))
    np.testing.assert_array_equal(final(gb.load(study.parent / "out")), expected)
    assert f"[bold]$x {expected.mean():.1f}" in " ".join(capsys.readouterr().out.split())
    assert image.imread(study.parent / "out" / "regret.png").std() > 0


def test_flags_override_the_file(study, capsys):
    study.write_text("record = [10, 500]\n" + STUDY.replace("1e2", "1000"))
    assert run(study, "--seeds", "1", "--horizon", "100", "--seed", "9") == 0
    assert "no interval" in capsys.readouterr().out
    runs = gb.load(study.parent / "out")
    assert runs.t.values.tolist() == [10, 100] and runs.attrs["seed"] == 9


def test_a_file_saved_on_windows(study):
    clean = reader.read(study)
    study.write_text(STUDY, encoding="utf-8-sig", newline="\r\n")
    assert repr(reader.read(study)) == repr(clean)


@pytest.mark.parametrize("name", ["runs.nc", "manifest.json", "regret.png"])
@pytest.mark.usefixtures("no_compiling")
def test_out_overwrites_nothing(study, name, capsys):
    (study.parent / name).write_text("mine")
    assert run(study, out=".") == 2
    assert f"already holds {name}" in capsys.readouterr().err and (study.parent / name).read_text() == "mine"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("horizon", "horizen", "unknown key 'horizen'. Did you mean 'horizon'?"),
        ("horizon = 1e2", "", "horizon is missing"),
        ("1e2", '"100"', "horizon must be a whole number, got '100'"),
        ("seeds = 20", "seeds = 2_000_000_000", "GB of memory"),
        ("seeds = 20", "seeds = 1,024", "not valid TOML"),
        ("seeds = 20", "seeds =\u00a020", "That line starts 'seeds =\\xa020'"),
        ('"Uniform"', '"Uniform."', "Did you mean 'Uniform'?"),
        ('"Uniform"', '"sglm-phe"', "Did you mean 'SGLMPHE'?"),
        ('"Uniform"', '"EVILL"\nscal = 1', "unknown EVILL key 'scal'. Did you mean 'scale'?"),
        ('"Uniform"', '"EVILL"\nscale = -1', "[policies.[bold]$x]: scale must be at least 0"),
        ('"Uniform"', '"EVILL"\nscale = nan', "scale must be a finite number"),
        ('"Uniform"', '"EVILL"\nscale = { low = 1 }', "expected a value or"),
        ('"Uniform"', '"EVILL"\nridge = 0', "cannot run on environment 'main'"),
        ('"Uniform"', '"Uniform"\nseed = 3', "seed belongs at the top"),
        ('"Uniform"', '"Uniform"\nscale = 3', "unknown Uniform key 'scale'"),
        ('kind = "Uniform"', "", "kind is missing"),
        ('"[bold]$x"', "a0.5", "needs quotes"),
        ('[policies."[bold]$x"]', "[policies]", "[policies.LABEL]"),
        ("theta =", "sigma = 1\ntheta =", "sigma belongs to a family"),
        ('{ file = "arms.npy" }', '"arms.npy"', 'write arms = { file = "arms.npy" }'),
        ('"Gaussian"', '"Gausian"', "Did you mean 'Gaussian'?"),
        ("theta = [1, 0.5]", "", "FixedArms needs theta"),
        ("[1, 0.5]", "[1, 0.5, 2]", "theta has 3 entries"),
        (
            "arms.npy",
            "blank.npy",
            "feature 0 (counting from 0); every entry must be finite (arms is from blank.npy)",
        ),
        ('"Uniform"', '"Uniform"\n[metrics.m]\nkind = "Puls"', "[metrics.m]: unknown metric kind 'Puls'. Did you mean"),
        ('"Uniform"', '"Uniform"\n[metrics.m]\nkind = "Pulls"\narm = 1', "unknown Pulls key 'arm'"),
        ('"Uniform"', '"Uniform"\n[metrics.m]\nkind = "pathlib:Path"', "not a subclass of glbjax.protocol.Metric"),
        ('"Uniform"', '"Uniform"\n[metrics]\nm = "Pulls"', "[metrics.NAME]"),
        ("seeds = 20", 'seeds = 20\nmetrics = ["Pulls"]', "[metrics.NAME]"),
        ('[policies."[bold]$x"]\nkind = "Uniform"', "", "[policies.LABEL]"),
        ("[environments.main]", "[[environments]]", "[environments.LABEL]"),
        ('"FixedArms"', '"Delayed"', "Delayed wraps another environment: give its keys (delay, batch,"),
        pytest.param("1e2", "9" * 5000, "thousands of digits", id="long"),
        pytest.param("[1, 0.5]", "[" * 5000 + "]" * 5000, "nested too deeply", id="deep"),
        ("arms.npy", "absent.npy", "absent.npy: No such file"),
        ("arms.npy", "pickled.npy", "not a .npy file of numbers"),
        ("arms.npy", "study.toml", "not a .npy file of numbers"),
    ],
)
@pytest.mark.usefixtures("no_compiling")
def test_bad_studies(study, old, new, message, capsys):
    study.write_text(STUDY.replace(old, new))
    assert run(study) == 2
    assert message in capsys.readouterr().err and not (study.parent / "out").exists()


def test_bad_commands(tmp_path, capsys):
    assert main(["run", "quickstart"]) == 2 and "--out" in capsys.readouterr().err
    command = [sys.executable, "-m", "glbjax", "run", "quikstart", "--out", "x"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 2 and "Did you mean 'quickstart'?" in result.stderr and "Traceback" not in result.stderr


def test_list(capsys):
    assert main(["list"]) == 0
    words = capsys.readouterr().out.split()
    assert {"quickstart", "evill-2024", *gb.policies.__all__, *gb.envs.__all__, *gb.families.__all__} <= set(words)
    assert set(gb.metrics.__all__) <= set(words)


OWN_CODE = """\
import jax.numpy as jnp
import glbjax as gb
from glbjax.protocol.metric import Metric

class Rounds(Metric):
    unit: float = 1.0

    def init(self, problem):
        return jnp.zeros(())

    def update(self, total, step):
        return total + step.count

    def read(self, total):
        return self.unit * total

class Same(gb.protocol.Environment):
    env: gb.protocol.Environment

    def instance(self, key):
        return self.env.instance(key)
"""
METRICS = """
[metrics.pulls]
kind = "Pulls"

[metrics."half rounds"]
kind = "own_study_code:Rounds"
unit = 0.5
"""


@pytest.mark.slow
def test_the_metrics_of_a_study_are_read(study):
    assert "metrics" not in reader.read(study)
    (study.parent / "own_study_code.py").write_text(OWN_CODE)
    study.write_text(STUDY + METRICS)
    metrics = reader.read(study)["metrics"]
    assert isinstance(metrics["pulls"], gb.metrics.Pulls) and metrics["half rounds"].unit == 0.5
    study.write_text(STUDY + METRICS.replace("0.5", "{ sweep = [1, 2] }"))
    with pytest.raises(ValueError, match="a metric's keywords cannot be swept"):
        reader.read(study)


@pytest.mark.slow
def test_the_metrics_of_a_study_are_recorded_and_drawn(study):
    (study.parent / "own_study_code.py").write_text(OWN_CODE)
    study.write_text(STUDY + METRICS)
    out = study.parent / "out"
    assert run(study) == 0 and main(["report", str(out)]) == 0
    runs = gb.load(out)
    assert (runs["half rounds"] == runs.t / 2).all() and (runs["pulls"].sum("arm") == runs.t).all()
    drawn = {path.name for path in (out / "report").glob("metric*")}
    assert drawn == {"metric-1-0.pdf", "metric-1-1.pdf", "metric-2.pdf"}


def test_a_wrapper_of_ones_own_takes_an_environment(study):
    (study.parent / "own_study_code.py").write_text(OWN_CODE)
    wrapper = '[environments.main]\nkind = "own_study_code:Same"\ndelay = 3\n[environments.main.env]'
    study.write_text(STUDY.replace("[environments.main]", wrapper).replace("= 0.5 }", "= { sweep = [1, 2] } }"))
    envs = reader.read(study)["env"]
    assert list(envs) == ["main[sigma=1]", "main[sigma=2]"]
    outer = envs["main[sigma=2]"]
    assert outer.delay == 3 and type(outer.env).__name__ == "Same" and outer.env.env.family.sigma == 2


def test_the_study_in_the_docs_reads(study):
    study.write_text(pages.blocks("docs/how-to/studies.md", "toml")[0])
    assert reader.read(study)["policy"]["phe 0.5"].scale == 0.5


def test_the_arms_of_the_evill_study():
    expected = [row for row in itertools.product([0, 1], repeat=10) if sum(row) == 3]
    for env in reader.read(reader.find("evill-2024"))["env"].values():
        assert sorted(map(tuple, env.arms)) == expected
