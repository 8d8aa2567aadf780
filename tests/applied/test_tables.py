"""Reading users' tables, and the model that is fitted to them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit

from glbjax.applied.models.equality import LEVEL
from glbjax.applied.models.glm import Model
from glbjax.applied.tables import items, numbers, reading

CLEAN = "name,clicks,views,price,colour\na,12,1500,1.5,red\nb,30,2100,2.25,blue\nc,7,900,0.5,red\nd,21,1200,3,blué\n"
COLUMNS = {"reward": "clicks", "trials": "views", "family": "bernoulli"}
FEATURES = {"features": ["price", "colour"]}


def load(tmp_path, content, **keywords):
    (tmp_path / "items.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return items.load(tmp_path / "items.csv", **COLUMNS | FEATURES | keywords)


def assert_same(found, clean):
    np.testing.assert_allclose(found.encoding.arms, clean.encoding.arms)
    np.testing.assert_array_equal([found.reward, found.trials], [clean.reward, clean.trials])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", ").replace("\n", " \r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("1.5,red", "1.5,Red"),
        CLEAN.replace("clicks", " CLICKS ").replace("c,7,900,0.5,red", "c,7,900,0.5,Red "),
        "Campaign report\n\n" + CLEAN.replace("\nb", "\n\n,,,,\nb") + "\n\n",
        CLEAN.replace("1500", '"1,500"').replace("2100", '"2,100"'),
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_files_as_people_save_them(content, tmp_path):
    clean = load(tmp_path, CLEAN)
    assert list(clean.encoding.arms) == ["intercept", "price", "colour=blué", "colour=red"]
    assert_same(load(tmp_path, content), clean)


def test_a_workbook_and_a_data_frame(tmp_path):
    clean = load(tmp_path, CLEAN)
    frame = pd.read_csv(tmp_path / "items.csv")
    with pd.ExcelWriter(tmp_path / "items.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Data", startrow=2, index=False)
    assert_same(items.load(tmp_path / "items.xlsx", **COLUMNS, **FEATURES), clean)
    assert_same(items.load(frame, **COLUMNS, **FEATURES), clean)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("clicks", "hits", "no column 'clicks'.*name, hits, views, price, colour"),
        ("b,30", "b,", "items.csv, row 3, column 'clicks' is blank"),
        ("b,30", "b,3000", "row 3, column 'clicks': '3000' is more than the row's 'views'"),
        ("b,30", "b,-1", "row 3, column 'clicks': '-1' is not a count"),
        ("2.25", "unknown", "row 3, column 'price': 'unknown' is not a usable number"),
        ("blué\n", "blué\nTotal,70,5700,1,red\n", "row 6.*is the total of the rows above"),
        ("price", "Views ", "2 columns named"),
        ("2.25", "2,25", "not a regular table.*line 3"),
    ],
)
def test_a_bad_value_is_located(old, new, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, CLEAN.replace(old, new), trials="VIEWS")


def test_an_unclear_decimal_mark_is_not_guessed(tmp_path):
    text = "clicks;views;price\n1;10;1,250\n2;10;3,500\n"
    with pytest.raises(ValueError, match=r"row 2, column 'price': '1,250' is 1250 or 1\.25"):
        load(tmp_path, text, features="price")
    assert load(tmp_path, text, features="price", decimal=",").encoding.to_units[1, 1] == pytest.approx(1 / 1.125)


@pytest.mark.parametrize(
    ("text", "with_point", "with_comma"),
    [
        ("1,250", 1250, 1.25),
        ("0,250", np.nan, 0.25),
        ("12,50", np.nan, 12.5),
        ("1.000.000", np.nan, 1e6),
        ("+1,000.50", 1000.5, np.nan),
        ("\u22121\u202f250,5", np.nan, -1250.5),
        ("1'250.", 1250, np.nan),
        ("1,5E-3", np.nan, 0.0015),
        ("007", 7, 7),
        ("1 2", np.nan, np.nan),
        ("1e1,000", np.nan, np.nan),
        ("1_000", np.nan, np.nan),
        ("inf", np.nan, np.nan),
    ],
)
def test_numbers_under_each_decimal_mark(text, with_point, with_comma):
    found = [numbers.parse(pd.Series([text], dtype=object), mark)[0] for mark in ".,"]
    np.testing.assert_array_equal(found, [with_point, with_comma])


def test_rows_are_dropped_on_request_and_counted(tmp_path):
    found = load(tmp_path, CLEAN.replace("2.25", "?"), drop_invalid=True)
    assert found.reward.tolist() == [12, 7, 21] and "less 1 with an invalid value" in found.notes[0]


def test_the_limits(tmp_path, monkeypatch):
    frame = pd.DataFrame({"clicks": 1, "views": 2, "kind": [f"k{i % 200}" for i in range(2001)]})
    with pytest.raises(ValueError, match="2,001 items, and the limit is 2,000"):
        items.load(frame, **COLUMNS)
    with pytest.raises(ValueError, match="200 columns, of which 'kind' makes 199, and the limit is 100"):
        items.load(frame[:400], features="kind", **COLUMNS)
    monkeypatch.setattr(reading, "ROW_LIMIT", 3)
    with pytest.raises(ValueError, match="4 rows, and the limit is 3"):
        load(tmp_path, CLEAN)


def catalogue(seed=0, n=60, noise=0.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"likes": rng.normal(1e5, 1e4, n), "kind": rng.choice(["photo", "link", "video"], n)})
    z = (frame.likes - 1e5) / 2e4 + 0.5 * (frame.kind == "video") - 3 + noise * rng.normal(size=n)
    frame["views"] = rng.integers(200, 2000, n)
    frame["rate"], frame["clicks"] = expit(z), rng.binomial(frame.views, expit(z))
    return frame


def test_a_log_with_a_second_file_is_its_table():
    table = catalogue(n=8).rename_axis("id").reset_index()
    log = pd.DataFrame([(row.id, i < row.clicks) for row in table.itertuples() for i in range(row.views)])
    log = log.set_axis(["id", "clicks"], axis=1).sample(frac=1, random_state=0)
    features = ["likes", "kind"]
    expected = Model(items.load(table, features=features, **COLUMNS)).coefficients
    for source, second in [(log, table[["id", *features]]), (log.merge(table[["id", *features]]), None)]:
        found = Model(
            items.load(source, items=second, item="id", reward="clicks", family="Bernoulli", features=features)
        )
        pd.testing.assert_frame_equal(found.coefficients, expected, rtol=1e-6)
    with pytest.raises(ValueError, match=r"column 'id': '7' is not among the items"):
        items.load(log, items=table[:7], item="id", reward="clicks", family="Bernoulli", features=features)


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian"])
def test_the_coefficients_match_statsmodels(family):
    frame = catalogue().assign(twice=lambda table: 2 * table.likes + 1)
    trials = None if family == "gaussian" else "views"
    data = items.load(frame, reward="clicks", trials=trials, family=family, features=["kind", "likes", "twice"])
    if family == "bernoulli":
        theirs = smf.glm("clicks + I(views - clicks) ~ kind + likes", frame, family=sm.families.Binomial())
    elif family == "poisson":
        theirs = smf.glm("clicks ~ kind + likes", frame, family=sm.families.Poisson(), exposure=frame.views)
    else:
        theirs = smf.glm("clicks ~ kind + likes", frame)
    theirs, model = theirs.fit(tol=1e-12), Model(data)
    np.testing.assert_allclose(model.coefficients, np.c_[theirs.params, theirs.bse], rtol=1e-5)
    assert model.explained == pytest.approx(1 - theirs.deviance / theirs.null_deviance)
    assert model.dispersion == pytest.approx(theirs.pearson_chi2 / theirs.df_resid)
    assert "as following from earlier columns: 'twice'" in " ".join(data.notes)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_the_deviance_of_items_with_no_clicks_or_only_clicks(family):
    frame = pd.DataFrame({"clicks": [0, 3, 0, 6, 10], "views": 10, "size": [0.0, 1, 2, 3, 4]})
    if family == "bernoulli":
        theirs = smf.glm("clicks + I(views - clicks) ~ size", frame, family=sm.families.Binomial()).fit()
    else:
        theirs = smf.glm("clicks ~ size", frame, family=sm.families.Poisson()).fit()
    model = Model(items.load(frame, features="size", **COLUMNS | {"family": family}))
    assert model.explained == pytest.approx(1 - theirs.deviance / theirs.null_deviance)


def test_a_poor_fit_is_warned_of_and_its_posterior_is_calibrated():
    assert Model(items.load(catalogue(), features=["kind", "likes"], **COLUMNS)).warnings == []
    frame = catalogue(n=1500, noise=0.6)
    model = Model(items.load(frame, features=["kind", "likes"], **COLUMNS))
    assert [text.split(":")[0] for text in model.warnings] == ["Poor fit", "Overdispersion"]
    means, evidence = model.posterior()
    assert ((frame.rate - means) ** 2 / (means * (1 - means) / (evidence + 1))).mean() == pytest.approx(1, abs=0.15)
    errors = [((frame.rate - guess) ** 2).mean() for guess in (means, model.observed, model.fitted)]
    assert errors[0] == min(errors)


@pytest.mark.slow
def test_identical_items_seldom_seem_to_differ():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"views": 500, "size": rng.normal(size=40)})
    chances = [
        Model(items.load(frame.assign(clicks=rng.binomial(500, 0.01, 40)), features="size", **COLUMNS)).chance
        for _ in range(200)
    ]
    assert np.mean(np.less(chances, LEVEL)) <= 0.025 and np.mean(np.less(chances, 0.5)) > 0.25


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian"])
def test_noisy_days_and_rare_purchases_are_not_differences(family):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"id": np.repeat(range(12), rng.integers(2, 40, 12)), "views": 1000})

    def chance(effect):
        rates = rng.gamma(*((0.1, 0.1) if family == "gaussian" else (10, 0.002)), len(frame)) + effect * (frame.id > 5)
        log = frame.assign(clicks=rng.binomial(1000, rates))
        return Model(items.load(log, item="id", **COLUMNS | {"family": family})).chance

    assert sum(chance(0) < LEVEL for _ in range(50)) <= 2 and chance(0.04) < LEVEL


def test_a_bad_cell_in_a_log_does_not_cost_its_feature():
    log = pd.DataFrame({"id": [*"ababab"], "clicks": 1, "views": 9, "price": ["1", "2", "1.0", "n/a", "1", "2"]})
    with pytest.raises(ValueError, match="row 3, column 'price'"):
        items.load(log, item="id", features="price", **COLUMNS)
    assert "price" in items.load(log, item="id", features="price", drop_invalid=True, **COLUMNS).encoding.arms
    assert "price" in items.load(log.assign(price=log.id == "a"), item="id", features="price", **COLUMNS).encoding.arms
    with pytest.raises(ValueError, match="the items 'a' and 'A'"):
        items.load(log.assign(id=[*"abAbab"]), item="id", features="price", **COLUMNS)
