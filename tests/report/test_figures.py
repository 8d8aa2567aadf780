"""Figures at their printed size."""

import io
import itertools
import json
import warnings

import matplotlib
import numpy as np
import pytest
from helpers import slow, synthetic
from matplotlib import pyplot
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.text import Text

import glbjax as gb

NAMES = "OFUGLB sGLM-PHE GLM-TSL GLOC GLB-OMD EVILL GLM-FPL OFULog+ EMK RS-GLinCB ada-OFU-ECOLog OL2M".split()  # noqa: SIM905
GRIDS = {1: ([10], [6]), 4: ([2, 10], [3, 6]), 9: ([2, 5, 10], [1, 3, 6])}


def study(panels=4, policies=5, names=NAMES):
    """Made-up runs over a sweep of d and the norm."""
    rng = np.random.default_rng(0)
    t = np.unique(np.linspace(1, 10_000, 30).astype(int))
    sizes = rng.uniform(1, 30, (panels, policies, 1, 1)) * rng.uniform(0.8, 1.2, (panels, policies, 8, 1))
    runs = synthetic(sizes * np.sqrt(t), t)
    dims, norms = np.transpose(list(itertools.product(*GRIDS[panels])))
    runs = runs.assign_coords(
        environment=[f"logistic[dim={dim}, theta_norm={norm}]" for dim, norm in zip(dims, norms, strict=True)],
        policy=names[:policies],
        environment_name=("environment", ["logistic"] * panels),
        environment_dim=("environment", dims),
        environment_theta_norm=("environment", norms),
    )
    runs["seconds"] = (("environment", "policy"), 10 ** rng.uniform(-1, 2, (panels, policies)))
    roles = {"environments": runs.environment.values, "policies": runs.policy.values}
    return runs.assign_attrs(configuration=json.dumps({key: {label: {} for label in roles[key]} for key in roles}))


def drawn(figure):
    """Each piece of text that reaches the page, with its size and its box. It spies on matplotlib's own drawing."""
    found = []
    original = Text.draw

    def spy(text, renderer):
        original(text, renderer)
        if isinstance(renderer, RendererAgg) and text.get_visible() and text.get_text().strip():
            found.append((text.get_text(), text.get_fontsize(), text.get_window_extent(renderer).frozen()))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", spy)
        figure.canvas.draw()
    return found


def assert_legible(axes):
    axes = np.ravel(axes)
    figure = axes[0].figure
    texts = drawn(figure)
    assert min(size for _, size, _ in texts) >= 7 and not any("$" in text for text, _, _ in texts)
    for text, _, box in texts:
        assert figure.bbox.padded(1).contains(*box.min) and figure.bbox.padded(1).contains(*box.max), text
    for (first, _, one), (second, _, other) in itertools.combinations(texts, 2):
        assert not one.fully_overlaps(other), (first, second)
    legends = [ax.get_legend() for ax in figure.axes if ax.get_legend()]
    assert not any(legend.get_window_extent().overlaps(ax.bbox) for legend in legends for ax in figure.axes)
    return [text for text, _, _ in texts]


QUICK = {(1, 12, 3.25), (4, 5, 6.75), (9, 12, 3.25)}
SIZES = [size if size in QUICK else slow(*size) for size in itertools.product([1, 4, 9], [2, 5, 8, 12], [3.25, 6.75])]


@pytest.mark.slow
@pytest.mark.parametrize(("panels", "policies", "width"), SIZES)
def test_regret_is_legible_at_its_printed_size(panels, policies, width):
    axes = np.ravel(gb.plot.regret(study(panels, policies), width=width))
    texts = assert_legible(axes)
    assert axes[0].figure.get_figwidth() == width and axes[0].figure.get_figheight() <= 9
    assert all(texts.count(text) == 1 for text in [*NAMES[:policies], "round"])
    assert sum(text.startswith("cumulative") for text in texts) == 1


@pytest.mark.slow
@pytest.mark.parametrize("width", [3.25, 6.75])
@pytest.mark.parametrize(("panels", "policies"), [(1, 12), (4, 12), (9, 5)])
@pytest.mark.parametrize(
    "plot", [gb.plot.cost, gb.plot.distribution, lambda runs, **rest: gb.plot.regret(runs, log=True, **rest)]
)
def test_the_other_plots_are_legible(plot, panels, policies, width):
    assert_legible(plot(study(panels, policies), width=width))


@pytest.mark.parametrize("width", [3.25, slow(6.75)])
def test_sweeps_and_heatmaps_are_legible(width):
    runs = study(9, 4)
    assert {"d", "‖θ*‖ = 3"} < set(assert_legible(gb.plot.sweep(runs, "dim", width=width)))
    axes = gb.plot.heatmap(runs, "dim", "theta_norm", width=width)
    assert_legible(axes)
    assert [ax.get_title() for ax in axes] == NAMES[:4] and not any(ax.patches for ax in axes)


@pytest.mark.slow
def test_what_cannot_fit_is_refused_and_can_still_be_drawn_large():
    runs = study(9, 3)
    with pytest.raises(ValueError, match=r"does not fit a width of 3\.25 inches.*Give a larger width"):
        gb.plot.regret(runs, width=3.25, columns=9)
    assert not pyplot.get_fignums()
    crowded = study(1, 40, names=[f"{'a long name ' * 4}{number}" for number in range(40)])
    with pytest.raises(ValueError, match="over 9 inches high"):
        gb.plot.distribution(crowded, width=3.25)
    assert gb.plot.regret(crowded).figure.get_figwidth() == 6.4
    with pytest.raises(ValueError, match="your axes have their own"):
        gb.plot.regret(crowded, ax=pyplot.subplots()[1], width=3)


@pytest.mark.parametrize(
    ("keywords", "one_by_one"),
    [({}, False), ({}, True), slow({"layout": "constrained"}, True), slow({"layout": "tight", "sharey": True}, False)],
)
def test_the_users_own_small_axes(keywords, one_by_one):
    runs = study(4, 5)
    _, axes = pyplot.subplots(1, 4, figsize=(6.75, 1.9), **keywords)
    if one_by_one:
        for place, ax in enumerate(axes):
            gb.plot.regret(runs.isel(environment=place), ax=ax)
    else:
        gb.plot.regret(runs, ax=axes)
    texts = assert_legible(axes)
    assert texts.count("GLOC") == 1 and sum(text.startswith("cumulative") for text in texts) == 1
    assert axes[3].get_title() == "d = 10, ‖θ*‖ = 6"


def test_two_studies_in_one_figure_keep_their_own_legends():
    _, axes = pyplot.subplots(1, 2, figsize=(6.75, 2.4))
    gb.plot.regret(study(1, 2), ax=axes[0])
    gb.plot.regret(study(1, 2, NAMES[2:]), ax=axes[1])
    assert_legible(axes)
    assert [ax.get_legend().get_texts()[0].get_text() for ax in axes] == [NAMES[0], NAMES[2]]


def test_titles_give_what_differs_and_can_be_changed():
    runs = study(4, 2).isel(environment=[2, 3])

    def titles(**keywords):
        return [ax.get_title() for ax in gb.plot.regret(runs, **keywords)]

    assert titles() == ["‖θ*‖ = 3", "‖θ*‖ = 6"] and titles(titles=["a", "$b"]) == ["a", "$b"]
    assert titles(titles={"logistic[dim=10, theta_norm=6]": "hard"}) == ["‖θ*‖ = 3", "hard"]
    bare = gb.plot.regret(runs, titles=False, legend=False, note=False)
    assert {text for text in assert_legible(bare) if not text.isdigit()} == {"round", "cumulative regret"}
    assert gb.plot.regret(runs)[0].set_title("$d$").get_parse_math()
    for wrong in (["a"], "ab", {"easy": "a"}):
        with pytest.raises(ValueError, match="titles"):
            titles(titles=wrong)


def look(line):
    return line.get_color(), line._unscaled_dash_pattern, line.get_marker()


def test_a_policy_keeps_its_look_and_none_needs_colour():
    runs = study(1, 12)
    looks = [look(line) for line in gb.plot.regret(runs).lines]
    assert len({str(one[1:]) for one in looks}) == 12
    part = runs.sel(policy=["EMK", "GLOC"])
    assert [look(line) for line in gb.plot.regret(part).lines] == [looks[8], looks[3]]
    assert [line.get_color() for line in gb.plot.cost(part).lines] == [looks[8][0], looks[3][0]]
    assert len({line.get_marker() for line in gb.plot.cost(runs).lines}) == 12
    swept = gb.plot.sweep(study(4, 5).sel(policy=["GLOC"]), "dim")
    assert look(swept[0].lines[0])[:2] == looks[3][:2]


def test_neighbours_share_their_kind_of_axis():
    runs = study(4, 3).isel(environment=[0, 1])
    runs["regret"] = runs.regret * 0 + 5
    runs.regret[0, 0] = 5000
    runs.seconds[:] = [[1, 2, 500], [1, 2, 3]]
    assert {ax.get_xscale() for ax in gb.plot.cost(runs)} == {"log"}
    assert {ax.get_xscale() for ax in gb.plot.distribution(runs)} == {"log"}
    _, axes = pyplot.subplots(1, 2)
    for place, ax in enumerate(axes):
        gb.plot.cost(runs.isel(environment=1 - place), ax=ax)
    assert {(ax.get_xscale(), ax.get_yscale()) for ax in axes} == {("log", "log")}
    _, shared = pyplot.subplots(1, 2, sharey=True)
    low, high = gb.plot.regret(runs, ax=shared, log="y")[1].get_ylim()
    assert low < 5 and high > 5000
    assert {(ax.get_xscale(), ax.get_yscale()) for ax in gb.plot.regret(runs, log="y")} == {("linear", "log")}


def test_a_heatmap_frames_the_best_setting_in_each_environment():
    regret = np.array([[3.0, 1, 2], [10, 30, 20]])
    runs = synthetic(regret[..., None, None].repeat(2, axis=2)).assign_coords(
        environment_name=("environment", ["e", "e"]),
        environment_dim=("environment", [2, 10]),
        policy_name=("policy", ["p"] * 3),
        policy_scale=("policy", [0.5, 1, 2]),
    )
    frames = gb.plot.heatmap(runs, "scale", "dim").patches
    assert {tuple(frame.get_center()) for frame in frames} == {(1, 0), (0, 1)}


def test_text_follows_rcparams_and_is_embedded():
    with matplotlib.rc_context({"font.size": 9, "font.family": "serif", "xtick.labelsize": 5}):
        ax = gb.plot.regret(study(1, 3), width=3.25)
        assert_legible(ax)
    assert ax.xaxis.label.get_fontsize() == 9 and ax.xaxis.label.get_fontfamily()[0] == "serif"
    assert ax.get_xticklabels()[0].get_fontsize() == 7
    ax.figure.savefig(file := io.BytesIO(), format="pdf")
    assert b"/FontFile2" in file.getvalue() and b"/Type3" not in file.getvalue()
    assert matplotlib.rcParams["pdf.fonttype"] == 3


def test_a_missing_character_gets_another_font_or_one_warning():
    with matplotlib.rc_context({"font.family": "cmss10", "axes.formatter.use_mathtext": False}):
        with warnings.catch_warnings(action="error"):
            ax = gb.plot.regret(study(1, 2, ["λ-greedy", "b"]), width=3.25)
            ax.figure.canvas.draw()
        assert ax.get_legend().get_texts()[0].get_fontfamily() == ["cmss10", "DejaVu Sans"]
    with warnings.catch_warnings(record=True, action="always") as caught:
        ax = gb.plot.regret(study(1, 2, ["\U00012000", "\U00012001"]))
        ax.figure.canvas.draw()
    if ax.get_legend().get_texts()[0].get_text() == "\U00012000":
        pytest.skip("this machine has a font for cuneiform")
    assert len(caught) == 1 and "no font" in str(caught[0].message)
    assert ax.get_legend().get_texts()[0].get_text() == "[U+12000]"


@pytest.mark.parametrize("dpi", [72, 150, 300])
def test_the_note_fits_at_every_resolution(dpi):
    regret = np.random.default_rng(0).uniform(size=(1, 4, 512, 2)).cumsum(axis=-1)
    figure = gb.plot.regret(synthetic(regret, (10, 20)), width=3.25).figure
    figure.set_dpi(dpi)
    figure.canvas.draw()
    (note,) = [text for text in figure.findobj(Text) if "pointwise" in text.get_text()]
    assert note.get_window_extent().width < figure.bbox.width
