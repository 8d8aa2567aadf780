"""Whether the items of a table differ, how sure the fit is, and what a context is worth."""

import made_up
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import slow
from scipy import stats
from scipy.special import expit
from statsmodels.stats.contingency_tables import StratifiedTable
from statsmodels.stats.proportion import proportion_confint

import glbjax as gb
from glbjax.applied.models.context import ContextModel
from glbjax.applied.models.equality import LEVEL
from glbjax.applied.models.glm import Model
from glbjax.applied.tables import items

pytestmark = pytest.mark.filterwarnings("ignore:Overdispersion", "ignore:Poor fit")
CLICKS = {"item": "item", "reward": "y", "trials": "n", "family": "bernoulli"}
USERS = {"item": "item", "reward": "click", "family": "bernoulli", "context": ["age", "income"]}


def model_of(table, **keywords):
    return Model(items.load(table, **{"item": "item", "reward": "y"} | keywords))


def test_two_variants_get_chi_squareds_p_value_and_wilsons_interval():
    model = model_of(pd.DataFrame({"item": ["old", "new"], "n": 10_000, "y": [500, 548]}), **CLICKS)
    assert model.chance == pytest.approx(stats.chi2_contingency([[500, 9500], [548, 9452]], correction=False).pvalue)
    clear = model_of(pd.DataFrame({"item": ["old", "new"], "n": 9000, "y": [450, 630]}), **CLICKS).best()
    np.testing.assert_allclose(clear.mean, [0.07, *proportion_confint(630, 9000, method="wilson")])


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-6, 0), (1, 1e6)])
def test_amounts_get_welchs_answer_in_any_unit(unit, offset):
    rng = np.random.default_rng(0)
    old, new = 20 + stats.zscore(rng.normal(size=2700)), 20.28 + 3 * stats.zscore(rng.normal(size=300))
    log = pd.DataFrame({"item": [0] * 2700 + [1] * 300, "y": offset + unit * np.r_[old, new]})
    model = model_of(log.assign(new=log.item), family="gaussian", features="new")
    assert model.chance == pytest.approx(stats.ttest_ind(old, new, equal_var=False).pvalue, rel=0.3)
    assert model.family.sigma == pytest.approx(unit * np.sqrt(0.9 + 0.9), rel=0.01)
    robust = smf.ols("y ~ item", log).fit(cov_type="HC2").bse
    np.testing.assert_allclose(model.coefficients.std_error, robust, rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", made_up.EQUAL_ITEMS)
def test_equal_items_differ_at_about_the_stated_level(name):
    rng = np.random.default_rng(1)
    made = (made_up.EQUAL_ITEMS[name](rng) for _ in range(100))
    chances = np.array([model_of(table, **keywords).chance for table, keywords in made])
    assert (chances < LEVEL).sum() <= 4 and 0.3 < (chances < 0.5).mean() < 0.7


def test_a_changing_split_neither_hides_nor_reverses_a_difference():
    views = np.array([[9000, 1000], [9000, 1000], [5000, 5000], [5000, 5000]])
    clicks = (views * np.outer([0.12, 0.12, 0.06, 0.06], [1, 1.08])).round()
    table = pd.DataFrame({"item": [0, 1] * 4, "n": views.ravel(), "y": clicks.ravel()})
    model = model_of(table, **CLICKS)
    assert np.diff(clicks.sum(0) / views.sum(0)) < 0 and model.observed[1] / model.observed[0] == pytest.approx(
        1.08, 3e-3
    )
    strata = StratifiedTable([np.c_[won, shown - won] for won, shown in zip(clicks, views, strict=True)])
    assert model.chance == pytest.approx(strata.test_null_odds().pvalue, rel=0.35)
    assert not items.load(table.sort_values("item", kind="stable"), **CLICKS).period.any()


def test_a_wide_table_gets_the_paired_test():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(100, 30, (300, 1)) + rng.normal([0, 0.1], 1, (300, 2)), columns=["a", "b"])
    found = Model(items.load(table, wide=True, family="gaussian")).chance
    assert found == pytest.approx(stats.ttest_rel(table.a, table.b).pvalue, rel=0.3)


@pytest.mark.parametrize("name", [slow(name) for name in made_up.EQUAL_IN_CONTEXT])
def test_equal_items_seldom_differ_in_a_context(name):
    rng = np.random.default_rng(1)
    made = (made_up.EQUAL_IN_CONTEXT[name](rng) for _ in range(60))
    loaded = (items.load(log, item="item", reward="y", context="x", **keywords) for log, keywords in made)
    assert sum(ContextModel(one).chance < LEVEL for one in loaded) <= 3


def test_summed_rows_show_what_a_context_is_worth():
    table = pd.DataFrame({"item": np.repeat(range(3), 3), "device": [*"abc"] * 3, "n": 20_000})
    table["y"] = np.random.default_rng(0).binomial(20_000, 0.05 + 0.02 * np.eye(3).ravel())
    model = ContextModel(items.load(table, context="device", **CLICKS))
    assert 0.005 < model.worth.low < 0.04 / 3 < model.worth.high
    assert model.best().mean.high - model.best().mean.low == pytest.approx(4 * np.sqrt(0.0535 / 60_000), rel=0.1)
    log, _ = made_up.user_log(np.random.default_rng(0), 100)
    with pytest.raises(ValueError, match="'income' is computed from the reward"):
        items.load(log.assign(income=log.click * log.income), **USERS)


def test_a_poor_fit_has_quasi_likelihood_errors():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"item": range(80), "n": 50_000, "size": rng.normal(size=80)})
    table["y"] = rng.binomial(table.n, expit(0.3 * table["size"] - 3 + 0.5 * rng.normal(size=80)))
    theirs = smf.glm("y + I(n - y) ~ size", table, family=sm.families.Binomial()).fit()
    expected = theirs.bse * np.sqrt(theirs.pearson_chi2 / theirs.df_resid)
    np.testing.assert_allclose(model_of(table, features="size", **CLICKS).coefficients.std_error, expected, rtol=1e-4)


@pytest.mark.usefixtures("no_compiling")
def test_too_little_data_is_told_from_no_difference():
    def lines(views, clicks):
        table = pd.DataFrame({"page": ["plain", "video"], "n": views, "y": clicks})
        return str(gb.compare(table, reward="y", trials="n", family="bernoulli")).splitlines()

    few = lines(1000, [4, 6])
    assert "'video' (row 1), with a 'y' rate of 0.60% (95% interval: 0.28% to 1.30%), from 1,000" in few[0]
    needed = sm.stats.NormalIndPower().solve_power(0.001 / np.sqrt(0.005 * 0.995), alpha=0.01, power=0.8)
    assert "too little data" in few[1] and f"about {round(needed, -4):,.0f} impressions of each" in few[1]
    assert "an even split will do" in lines(1_000_000, [5000, 5010])[1]


def test_a_large_log_gives_the_maximum_likelihood_fit_and_the_contexts_worth():
    log, rates = made_up.user_log(np.random.default_rng(0), 60_000)
    log["age"] = 40 + 10 * log.age
    model = ContextModel(items.load(log, **USERS))
    for item, own in log.groupby("item"):
        theirs = smf.glm("click ~ age + income", own, family=sm.families.Binomial()).fit()
        found = model.coefficients.iloc[3 * item : 3 * item + 3]
        assert (abs(found.coefficient.to_numpy() - theirs.params) < 0.2 * theirs.bse).all()
        np.testing.assert_allclose(found.std_error, theirs.bse, rtol=0.02)
    assert model.worth.low < rates.max(axis=1).mean() - rates.mean(axis=0).max() < model.worth.high
    assert model.worth.low > 0.1 and model.chance < 1e-10
    best = model.best()
    assert best.mean.low < rates.mean(axis=0)[best.item] < best.mean.high


@pytest.mark.slow
def test_a_logger_that_follows_the_user_makes_no_difference_and_a_rare_item_stays_sane():
    rng = np.random.default_rng(0)
    log, _ = made_up.user_log(rng, 20_000)
    log["click"] = 1 * (rng.random(len(log)) < expit(log.age - 1))
    assert Model(items.load(log, **USERS)).chance < 1e-3 < LEVEL < ContextModel(items.load(log, **USERS)).chance
    log.loc[:2, ["item", "click"]] = [3, 1]
    model = ContextModel(items.load(log, **USERS))
    assert abs(model.effects[0] - model.effects[1:].mean(axis=0)).max() < 0.3 and model.worth.low <= 0


@pytest.mark.usefixtures("no_compiling")
def test_the_limits_of_a_context():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"item": np.arange(4000) % 40, "click": 0, "city": rng.integers(30, size=4000)})
    columns = {"item": "item", "reward": "click", "family": "bernoulli", "context": "city", "categorical": "city"}
    with pytest.raises(ValueError, match="1,200 features, and the limit is 1,000"):
        gb.compare(log, **columns)
    log = log.assign(city=log.city % 20, click=1 * (rng.random(4000) < 0.01))
    assert "too little data" in str(gb.compare(log, **columns)) and not gb.replay(log, **columns).enough_data
