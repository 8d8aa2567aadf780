import inspect
import re
import runpy
import tomllib

import nbclient
import nbformat
import numpy as np
import pages
import pandas as pd
import pytest
from pages import ROOT, commands

import glbjax as gb
from glbjax.cli import main

PAGES = [str(path.relative_to(ROOT)) for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]]
CHECKED_BELOW = ["docs/how-to/writing-a-policy.md", "docs/how-to/writing-an-environment.md", "docs/how-to/networks.md"]
EXAMPLES = [page for page in PAGES if pages.blocks(page) and page not in CHECKED_BELOW]
NOTEBOOKS = [path.name for path in sorted((ROOT / "notebooks").glob("*.ipynb"))]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def public_names():
    for name in gb.__all__:
        value = getattr(gb, name)
        if inspect.ismodule(value):
            yield from ((f"{name}.{inner}", getattr(value, inner)) for inner in value.__all__)
        else:
            yield name, value


@pytest.mark.slow
@pytest.mark.filterwarnings("default:Overdispersion", "default:Poor fit")
@pytest.mark.parametrize("page", EXAMPLES)
@pytest.mark.optimised
def test_the_examples_run(page):
    assert pages.execute(page)["gb"] is gb


@pytest.mark.slow
def test_the_table_in_the_docs_gets_a_decision(tmp_path):
    page = "docs/how-to/your-data.md"
    (tmp_path / "items.csv").write_text(pages.blocks(page, "text")[0], encoding="utf-8")
    (command,) = commands(page)
    assert main([*command, "--horizon", "300", "--seeds", "8"]) == 0
    assert len(pd.read_csv("results/ranking.csv")) == 7


@pytest.mark.slow
def test_the_command_in_the_docs_replays_a_log(capsys):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"item": rng.choice(["hat", "cap"], 2000), "age": rng.uniform(15, 70, 2000), "p": 0.5})
    log["device"] = rng.choice(["phone", "desk"], 2000)
    log["click"] = (rng.random(2000) < np.where(log.item == "cap", 0.4, 0.1)).astype(int)
    log.to_csv("log.csv", index=False)
    (command,) = commands("docs/how-to/replay.md")
    assert main([*command, "--seeds", "2"]) == 0
    assert "cap" in capsys.readouterr().out.splitlines()[0]


@pytest.mark.slow
def test_the_commands_in_the_docs_make_a_report(tmp_path):
    for command in commands("docs/how-to/studies.md"):
        smaller = ["--seeds", "8", "--horizon", "50"] if command[0] == "run" else []
        assert main([*command, *smaller]) == 0
    assert (tmp_path / "results/report/index.html").exists()


@pytest.mark.slow
def test_the_parts_of_the_study_in_the_docs_work_together(tmp_path, capsys):
    study, focus, wrapper = pages.blocks("docs/how-to/studies.md", "toml")
    study = study.replace("seeds = 1024\n", focus)
    (tmp_path / "study.toml").write_text(study + wrapper, encoding="utf-8")
    np.save("arms.npy", np.eye(2))
    assert len(tomllib.loads(study + wrapper)["environments"]) == 3
    assert main([*commands("docs/how-to/long-runs.md")[0], "--horizon", "250"]) == 0
    assert "blocks" in capsys.readouterr().out


@pytest.mark.slow
def test_the_policy_in_the_docs_is_the_built_in_one():
    names = pages.execute(CHECKED_BELOW[0])
    mine, built_in = names["runs"].regret.values[0]
    np.testing.assert_allclose(mine, built_in, rtol=1e-3)
    optimist, langevin, uniform = names["compared"].regret.values[0, :, :, -1].mean(axis=1)
    assert max(optimist, langevin) < uniform / 3 and names["compared"].escaped[0, 0].notnull().all()
    lengths = [len(block.splitlines()) for block in pages.blocks(CHECKED_BELOW[0]) if "(Policy):" in block]
    assert len(lengths) == 4 and max(lengths) <= 25
    assert names["first"] == 31


@pytest.mark.slow
def test_the_adversary_in_the_docs_reacts():
    names = pages.execute(CHECKED_BELOW[1])
    run, pulls = names["run"], np.zeros(3)
    for arms, choice in zip(run.arms.values, run.choice.values, strict=True):
        np.testing.assert_allclose(arms, names["env"].rows * (np.arange(3) != pulls.argmax())[:, None])
        pulls[choice] += 1
    assert np.count_nonzero(pulls) > 1


@pytest.mark.optimised
@pytest.mark.parametrize("name", NOTEBOOKS)
@pytest.mark.slow
def test_the_notebooks_run(name, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert any("100%" in output.get("text", "") for output in outputs)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_notebooks_show_their_figures_and_stay_small(name):
    path = ROOT / "notebooks" / name
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in cells)
    assert any("image/png" in output.get("data", {}) for cell in cells for output in cell.outputs)
    assert not any(output.get("name") == "stderr" for cell in cells for output in cell.outputs)
    assert path.stat().st_size < 400_000


def test_the_reference_covers_exactly_the_public_names():
    text = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs/reference/api").glob("*.rst"))
    assert sorted([*re.findall(r"^\.\. auto\w+:: glbjax\.(\w+)$", text, re.M), "policies"]) == sorted(gb.__all__)


def test_the_pages_on_policies_are_what_the_docstrings_give():
    stored = {path: path.read_text(encoding="utf-8") for path in (ROOT / "docs/reference/policies").iterdir()}
    assert stored == runpy.run_path(str(ROOT / "docs/policy_pages.py"))["pages"](), "run `make policy-pages`"


@pytest.mark.parametrize("name", gb.policies.__all__)
def test_each_policy_documents_its_keywords(name):
    policy = getattr(gb.policies, name)
    documented = re.findall(r"^    (\w+): ", inspect.getdoc(policy), re.M)
    assert sorted(documented) == sorted(inspect.signature(policy).parameters)


def test_each_public_function_documents_its_arguments():
    functions = {name: value for name, value in public_names() if inspect.isfunction(value)}
    undocumented = [
        f"{name}: {argument}"
        for name, function in functions.items()
        for argument in inspect.signature(function).parameters
        if not re.search(rf"^ +[\w, *]*\b{argument}\b[\w, ]*:", function.__doc__, re.M)
    ]
    assert functions and not undocumented


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", (ROOT / page).read_text(encoding="utf-8")):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


@pytest.mark.slow
@pytest.mark.optimised
def test_the_network_in_the_docs_beats_the_linear_policies():
    table = gb.summary(pages.execute(CHECKED_BELOW[2])["runs"])
    assert table.ci_high.iloc[0] < table.ci_low.iloc[1:].min()
