"""Styles, bands and paired differences: what makes a figure the author's own."""

import matplotlib
import numpy as np
import pytest
from helpers import synthetic
from matplotlib import colors, pyplot
from scipy import stats
from test_figures import assert_legible, drawn, study

import glbjax as gb
from glbjax.analysis.drawing.lettering import Lettering
from glbjax.analysis.drawing.styles import Styles

ROUNDS = (1, 5, 10)
REGRET = np.random.default_rng(0).gamma(2.0, size=(1, 3, 12, 3)).cumsum(axis=-1)
FORMULA = r"PHE, $a = \frac{1}{2}$"


def band(panel, place):
    """The lower and the upper edge of a policy's band at each recorded round."""
    corners = panel.collections[place].get_paths()[0].vertices
    heights = [corners[corners[:, 0] == t, 1] for t in ROUNDS]
    return [min(one) for one in heights], [max(one) for one in heights]


def legend(panel):
    return [text.get_text() for text in panel.get_legend().get_texts()]


@pytest.mark.parametrize(("kind", "spread"), [("se", stats.sem), ("sd", stats.tstd)])
def test_a_band_is_one_standard_error_or_deviation(kind, spread):
    panel = gb.plot.regret(synthetic(REGRET, ROUNDS), band=kind)
    mean, half = REGRET[0, 1].mean(axis=0), spread(REGRET[0, 1], axis=0)
    np.testing.assert_allclose(band(panel, 1), [mean - half, mean + half])
    assert {"se": "standard error", "sd": "standard deviation"}[kind] in panel.texts[-1].get_text()


def test_a_difference_has_the_paired_interval():
    panel = gb.plot.difference(synthetic(REGRET, ROUNDS), baseline="1")
    np.testing.assert_allclose(panel.lines[2].get_ydata(), (REGRET[0, 2] - REGRET[0, 1]).mean(axis=0))
    np.testing.assert_allclose(band(panel, 2), stats.ttest_rel(REGRET[0, 2], REGRET[0, 1]).confidence_interval())
    np.testing.assert_array_equal(panel.lines[1].get_ydata(), 0)
    assert legend(panel) == ["0", "1 (baseline)", "2"]


def test_a_difference_takes_the_seeds_that_both_have_played():
    runs = synthetic(REGRET, ROUNDS)
    missing = np.zeros((1, 3, 12), bool)
    missing[0, 1, :2] = missing[0, 2, 9:] = True
    runs["missing"] = (runs.failed_fits.dims, missing)
    runs["regret"] = runs.regret.where(~runs.missing)
    panel = gb.plot.difference(runs, "1")
    np.testing.assert_allclose(panel.lines[2].get_ydata(), (REGRET[0, 2] - REGRET[0, 1])[2:9].mean(axis=0))
    assert "7 to 10 seeds" in panel.texts[-1].get_text()


def test_a_skipped_baseline_is_refused():
    runs = synthetic(REGRET, ROUNDS)
    runs["skipped"] = runs.failed_fits.any("seed") | (runs.policy == "1")
    with pytest.raises(ValueError, match="baseline '1' was skipped"):
        gb.plot.difference(runs, "1")


def test_a_difference_of_unsigned_counts_can_be_negative():
    runs = synthetic(REGRET, ROUNDS)
    runs["count"] = (0 * runs.regret + runs.policy.astype(int)).astype(np.uint8)
    np.testing.assert_array_equal(gb.plot.difference(runs, "2", "count").lines[0].get_ydata(), -2)


def test_a_difference_is_legible_in_one_column():
    assert_legible(gb.plot.difference(study(), "GLOC", width=3.25, styles={"sGLM-PHE": {"label": "mine"}}))


@pytest.mark.parametrize(
    "plot", [gb.plot.regret, gb.plot.cost, lambda runs, **more: gb.plot.sweep(runs, "dim", **more)]
)
def test_a_style_changes_its_own_line_alone(plot):
    usual = plot(study())[0]
    own = plot(study(), styles={"sGLM-PHE": {"c": "purple", "lw": 3, "label": FORMULA}})[0]
    assert (own.lines[1].get_color(), own.lines[1].get_linewidth()) == ("purple", 3)
    assert own.lines[2].get_color() == usual.lines[2].get_color()
    assert legend(own) == [FORMULA if name == "sGLM-PHE" else name for name in legend(usual)]
    assert own.get_legend().get_texts()[1].get_parse_math()
    band_or_bar = own.collections[1]
    shades = [*band_or_bar.get_facecolor(), *band_or_bar.get_edgecolor()]
    assert colors.to_hex(shades[0]) == colors.to_hex("purple")


def test_a_box_takes_the_colour_and_only_the_chosen_label_is_mathematics():
    runs = synthetic(REGRET, ROUNDS).assign_coords(policy=["$5 or $6", "mine", "other"])
    panel = gb.plot.distribution(runs, styles={"mine": {"color": "purple", "label": FORMULA}})
    drawn(panel.figure)
    names = [(name.get_text(), name.get_parse_math()) for name in panel.get_yticklabels()]
    assert names[:2] == [("$5 or $6", False), (FORMULA, True)]
    assert colors.to_hex(panel.patches[1].get_facecolor()) == colors.to_hex("purple")


def test_a_chosen_label_still_shows_failed_fits():
    runs = synthetic(REGRET, ROUNDS)
    runs["failed_fits"] = runs.failed_fits + ((runs.policy == "0") & (runs.seed == 0))
    panel = gb.plot.regret(runs, styles={"0": {"label": FORMULA}})
    assert legend(panel)[0] == f"{FORMULA} (failed fits in 1 of the seeds)"


def test_the_style_of_a_sweep_reaches_its_points_whose_values_stay_text():
    runs = synthetic(REGRET, ROUNDS).assign_coords(policy=["a[kind=$x^$]", "a[kind=y]", "b"])
    chosen = {"a": {"color": "purple", "label": r"$\alpha$"}, "a[kind=y]": {"linestyle": ":"}}
    panel = gb.plot.regret(runs, styles=chosen)
    assert [line.get_color() for line in panel.lines[:2]] == ["purple", "purple"]
    assert panel.lines[1].get_linestyle() == ":"
    assert legend(panel) == [r"$\alpha$ (kind = \$x^\$)", r"$\alpha$ (kind = y)", "b"]


def test_one_mapping_of_styles_serves_each_selection_and_panel():
    chosen = {"GLOC": {"color": np.array([1.0, 0, 0])}, "OFUGLB": {"color": "black"}}
    runs = study().sel(policy=["GLOC"])
    _, panels = pyplot.subplots(1, 2, figsize=(8, 3))
    for place, panel in enumerate(panels):
        gb.plot.regret(runs.isel(environment=place), ax=panel, styles=chosen)
    assert [colors.to_hex(panel.lines[0].get_color()) for panel in panels] == ["#ff0000"] * 2


def test_a_bound_takes_a_style():
    chosen = {"bound": {"color": "purple", "label": r"$\sqrt{t}$"}}
    panel = gb.plot.regret(synthetic(REGRET, ROUNDS), bounds={"bound": np.sqrt(ROUNDS)}, styles=chosen)
    assert panel.lines[-1].get_color() == "purple"
    assert legend(panel)[-1] == r"$\sqrt{t}$"


def test_a_chosen_label_is_not_escaped_for_tex():
    with matplotlib.rc_context({"text.usetex": True}):
        chosen = Styles(["a[kind=x_1]"], {"a": {"label": r"\textsc{Phe}"}})
        assert Lettering(small=True).plain(chosen.name("a[kind=x_1]")) == r"\textsc{Phe} (kind = x\_1)"


@pytest.mark.parametrize(
    ("styles", "message"),
    [
        (["red"], "must map labels"),
        ({"GLOK": {}}, "GLOC"),
        ({"GLOC": {"label": None}}, "must be text"),
        ({"GLOC": "red"}, "must hold keywords"),
        ({"GLOC": {"colour": "red"}}, "style of 'GLOC'.*colour"),
        ({"GLOC": {"color": "reddish"}}, "style of 'GLOC'.*reddish"),
        ({"GLOC": {"label": r"$\nosuch$"}}, "style of 'GLOC'"),
    ],
)
def test_a_bad_style_is_refused_before_a_figure_is_made(styles, message):
    with pytest.raises(ValueError, match=message):
        gb.plot.regret(study(), styles=styles)
    assert not pyplot.get_fignums()
