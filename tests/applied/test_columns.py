"""The columns that a user has not named, and the keywords that settle them."""

import itertools

import made_up
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import glbjax as gb
from glbjax.applied.assignment import columns
from glbjax.applied.models.context import ContextModel
from glbjax.applied.models.equality import LEVEL
from glbjax.applied.models.glm import Model
from glbjax.applied.tables import items
from glbjax.cli import main

pytestmark = pytest.mark.usefixtures("no_compiling")
CLICKS = {"item": "item", "reward": "y", "family": "bernoulli"}


def checked(log, **keywords):
    return columns.checked(items.load(log, **CLICKS | keywords), for_replay=False)


def rng(seed=0):
    return np.random.default_rng(seed)


def shops():
    shop = rng().integers(8, size=4000)
    return pd.DataFrame({"shop": shop, "item": shop % 2, "y": rng(1).random(4000) < 0.1 + 0.02 * shop})


def tastes():
    """Each impression has its item by lot, but each user has a favourite. In all, the items are alike."""
    user, item = rng().integers(60, size=24_000), rng(1).integers(2, size=24_000)
    return pd.DataFrame({"who": user, "item": item, "y": rng(2).random(24_000) < 0.1 + 0.3 * (item == (user < 35))})


def numbered_days():
    log = made_up.shuffled(rng())
    return log.assign(date=pd.to_datetime(log.date, dayfirst=True).dt.day_of_year)


def summed_by_device():
    cells = {"device": ["phone", "desk"] * 2, "item": [*"AABB"], "n": [9000, 1000, 1000, 9000]}
    return pd.DataFrame(cells | {"y": [450, 200, 40, 1700]})


def events():
    log = made_up.ramped(rng()).drop(columns="date")
    return log.assign(event=[f"e{row:05}" for row in log.index]).sample(frac=1, random_state=0)


def summed_by_slot():
    table = pd.DataFrame(itertools.product(range(30), "AB", [1, 2]), columns=["n", "item", "slot"])
    table["n"] = rng().poisson(np.where((table["item"] == "A") == (table.slot == 1), 900, 100))
    return table.assign(y=rng().binomial(table.n, 0.1 / table.slot)).sample(frac=0.8, random_state=0)


@pytest.mark.parametrize(
    ("make", "keywords", "column", "advice"),
    [
        (lambda: made_up.returning(rng()), {}, "user", "--unit"),
        (shops, {}, "shop", "--unit"),
        (tastes, {}, "who", "move together.*--unit"),
        (numbered_days, {}, "date", "--time"),
        (lambda: made_up.targeted(rng(4)).drop(columns="p"), {}, "segment", "--context"),
        (lambda: made_up.targeted(rng(4)).drop(columns="segment"), {}, "p", "--propensity"),
        (summed_by_device, {"trials": "n"}, "device", "--context"),
        (summed_by_slot, {"trials": "n"}, "slot", "--propensity"),
        (events, {}, "event", "--time"),
    ],
)
def test_a_column_that_could_change_the_answer_is_named_with_its_keyword(make, keywords, column, advice):
    with pytest.raises(ValueError, match=f"the column '{column}' could change the answer.*{advice}"):
        gb.compare(make(), **CLICKS, **keywords)


def test_what_may_be_an_outcome_is_never_called_a_context_and_can_be_ignored():
    log = made_up.clean(rng())
    log["seconds"] += 3 * (log["item"] == "B")
    with pytest.raises(ValueError, match=r"'seconds'.*--ignore") as error:
        checked(log)
    assert "context" not in str(error.value)
    assert not checked(log, ignore="seconds").doubts


@pytest.mark.parametrize("gain", [0, 0.6])
def test_harmless_columns_pass(gain):
    for seed in range(5):
        assert len(checked(made_up.clean(rng(seed), gain)).unnamed) == 9


def test_rows_may_be_numbered_item_by_item_and_an_item_may_lack_a_trait():
    log = made_up.clean(rng()).sort_values("item")
    assert not checked(log.assign(row=np.arange(8000), price=log.price.where(log["item"] != "A"))).doubts


def test_one_tiny_propensity_makes_no_column_suspect():
    log = pd.DataFrame(
        {"item": rng().integers(2, size=6000), "p": 0.5, "y": 0, "device": rng(1).integers(2, size=6000)}
    )
    log.loc[[3000], ["item", "p", "y"]] = [2, 1 / 6000, 1]
    assert not checked(log, propensity="p").doubts


def test_daily_rows_may_have_other_measures():
    table, keywords = made_up.EQUAL_ITEMS["daily rows, changing split"](rng())
    table = table.assign(day=np.arange(56) // 2, cost=0.3 * table.n, rate=table.y / table.n, orders=table.y // 90)
    assert not checked(table, **keywords).doubts


@pytest.mark.parametrize(
    "form", ["%d.%m.%Y", "%m/%d/%Y", "%Y-%m-%dT%H:%M:%S+02:00", "%b %d, %Y", "%m/%d/%y %I:%M %p", "%a, %d %b %Y", None]
)
def test_dates_give_one_answer_in_any_order_of_the_rows(form):
    log = made_up.ramped(rng(), rows=20_000)
    dates = pd.to_datetime(log.date, dayfirst=True)
    log["date"] = dates if form is None else dates.dt.strftime(form)
    orders = (log, log[::-1], log.sort_values("item"), log.sample(frac=1, random_state=0).set_index("date"))
    loaded = [checked(rows) for rows in orders]
    assert {len(set(one.period)) for one in loaded} == {14}
    models = [Model(one) for one in loaded]
    for model in models:
        np.testing.assert_allclose(model.best().mean, models[0].best().mean)
    assert models[0].chance > LEVEL > Model(checked(orders[-1], ignore="date")).chance


def test_a_date_of_signing_up_does_not_replace_the_order_of_the_rows():
    log = made_up.ramped(rng())
    assert Model(checked(log.assign(date=rng(1).permutation(log.date)))).chance > LEVEL


def test_a_split_that_changes_within_each_day_is_allowed_for_and_turns_are_doubted():
    hours = np.sort(rng().uniform(0, 60 * 24, 20_000))
    log = pd.DataFrame({"at": pd.Timestamp("2025-01-01") + pd.to_timedelta(hours, "h"), "tags": [["a"]] * 20_000})
    night = hours % 24 < 8
    log["y"] = rng(1).random(20_000) < 0.1 + 0.1 * night
    by_night = log.assign(item=rng(2).random(20_000) < 0.3 + 0.5 * night)
    assert Model(checked(by_night)).chance > LEVEL
    with pytest.raises(ValueError, match="shares of its items change over time"):
        gb.replay(log.assign(item=rng(2).random(20_000) < 0.4 + 0.3 * night), item="item", reward="y")
    assert checked(log.assign(item=rng(2).integers(2, size=3000)[(2 * hours).astype(int)])).doubts


def test_a_time_in_doubt_is_refused():
    log = pd.DataFrame({"day": ["01/02/2025", "02/01/2025"] * 2, "item": [*"aabb"], "y": 1})
    with pytest.raises(ValueError, match="whether the day or the month comes first"):
        checked(log, time="day")


def test_items_that_never_ran_together_have_no_winner():
    log = made_up.ramped(rng())
    found = gb.compare(log.assign(item=log.date.str[3:5]), **CLICKS)
    assert str(found).startswith("No item can be named. Some items were shown at other times")


def test_a_context_does_not_excuse_a_ramp():
    log = made_up.ramped(rng()).assign(age=rng(1).normal(size=8000))
    assert "shares change over time" in checked(log, context="age").doubts[0]


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian"])
@pytest.mark.parametrize("keyword", ["unit", "propensity"])
def test_clustered_and_weighted_errors_are_those_of_statsmodels(keyword, family):
    if keyword == "unit":
        log = made_up.returning(rng(), 0.25, users=2000)
        theirs = smf.ols("y ~ 0 + item", log).fit(cov_type="cluster", cov_kwds={"groups": log.user})
    else:
        log = made_up.targeted(rng(4), 0.15)
        theirs = smf.wls("y ~ 0 + item", log, weights=1 / log.p).fit(cov_type="HC1")
    model = Model(checked(log, family=family, **{keyword: "user" if keyword == "unit" else "p"}))
    best = model.best().mean
    assert best.value == pytest.approx(theirs.params.max())
    assert best.high - best.low == pytest.approx(2 * 1.96 * theirs.bse[theirs.params.idxmax()], rel=0.03)
    assert np.log(model.chance) == pytest.approx(np.log(theirs.t_test([1, -1]).pvalue), rel=0.15)


@pytest.mark.slow
def test_units_count_in_a_context_and_in_a_wide_table():
    logs = [made_up.returning(rng(seed)) for seed in range(12)]
    chances = [ContextModel(checked(log, context="device", unit="user")).chance for log in logs]
    assert (
        min(chances) > LEVEL > min(ContextModel(checked(log, context="device", ignore="user")).chance for log in logs)
    )
    user = np.repeat(np.arange(50), 20)
    table = pd.DataFrame({"a": rng().normal(size=1000), "b": rng(1).normal(0.3, 1, 50)[user], "user": user})
    theirs = smf.ols("I(a - b) ~ 1", table).fit(cov_type="cluster", cov_kwds={"groups": user}, use_t=True)
    found = Model(items.load(table, wide=True, family="gaussian", unit="user")).chance
    assert found == pytest.approx(theirs.pvalues.item(), rel=0.2)


def test_the_command_takes_the_keywords(tmp_path, capsys):
    made_up.returning(rng()).to_csv(tmp_path / "log.csv", index=False)
    flags = ["--item", "item", "--reward", "y", "--family", "bernoulli", "--out", str(tmp_path / "out")]
    assert main(["compare", str(tmp_path / "log.csv"), *flags, "--unit", "user", "--ignore", "device"]) == 0
    assert "coming from 600 units" in (tmp_path / "out/summary.txt").read_text()
