import inspect
import re

import nbclient
import nbformat
import numpy as np
import pages
import pytest
from helpers import slow
from pages import ROOT

import glbjax as gb

PAGES = [str(path.relative_to(ROOT)) for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]]
CHECKED_BELOW = ["docs/writing-a-policy.md", "docs/writing-an-environment.md", "docs/debugging.md"]
EXAMPLES = [page for page in PAGES if pages.blocks(page) and page not in CHECKED_BELOW]
NOTEBOOKS = [path.name for path in sorted((ROOT / "notebooks").glob("*.ipynb"))]
# These take long, and other tests cover the same calls.
LONG = [
    "README.md",
    "docs/confidence.md",
    "docs/sweeps.md",
    "docs/your-data.md",
    "docs/replay.md",
    "docs/for-a-paper.md",
    "docs/rollout.md",
    "docs/duels.md",
    "docs/best-arm.md",
    "docs/drift.md",
]


@pytest.mark.filterwarnings("default:Overdispersion", "default:Poor fit", "ignore:under your own jit")
@pytest.mark.parametrize("page", [slow(page) if page in LONG else page for page in EXAMPLES])
@pytest.mark.optimised
def test_the_examples_run(page):
    assert pages.execute(page)["gb"] is gb


@pytest.mark.slow
def test_the_policy_in_the_docs_is_the_built_in_one():
    names = pages.execute(CHECKED_BELOW[0])
    mine, built_in = names["runs"].regret.values[0]
    np.testing.assert_allclose(mine, built_in, rtol=1e-3)
    optimist, langevin, uniform = names["compared"].regret.values[0, :, :, -1].mean(axis=1)
    assert max(optimist, langevin) < uniform / 3 and names["compared"].escaped[0, 0].notnull().all()
    lengths = [len(block.splitlines()) for block in pages.blocks(CHECKED_BELOW[0]) if "(Policy):" in block]
    assert len(lengths) == 3 and max(lengths) <= 25


def test_the_page_on_nans_finds_its_own():
    assert pages.execute("docs/debugging.md")["first"] == 31


def test_the_adversary_in_the_docs_reacts():
    names = pages.execute(CHECKED_BELOW[1])
    run, pulls = names["run"], np.zeros(3)
    for arms, choice in zip(run.arms.values, run.choice.values, strict=True):
        np.testing.assert_allclose(arms, names["env"].rows * (np.arange(3) != pulls.argmax())[:, None])
        pulls[choice] += 1
    assert np.count_nonzero(pulls) > 1


@pytest.mark.parametrize("name", NOTEBOOKS)
@pytest.mark.slow
def test_the_notebooks_run(name, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert any("100%" in output.get("text", "") for output in outputs)


def test_the_reference_lists_exactly_the_public_names():
    public = set()
    for name in gb.__all__:
        value = getattr(gb, name)
        public |= {f"gb.{name}.{inner}" for inner in value.__all__} if inspect.ismodule(value) else {f"gb.{name}"}
    assert set(re.findall(r"`(gb\.[\w.]+)", (ROOT / "docs/api.md").read_text(encoding="utf-8"))) == public


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]+)#?([^):]*)\)", (ROOT / page).read_text(encoding="utf-8")):
        path = (ROOT / page).parent / target
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
