"""`gb.replay`."""

import warnings

import made_up
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import Leaning, slow

import glbjax as gb
from glbjax.applied.logs import logger, running
from glbjax.applied.logs.running import Played
from glbjax.applied.models.glm import Model
from glbjax.applied.tables import items
from glbjax.cli import main
from glbjax.protocol import Decision, Policy

COLUMNS = {"item": "item", "reward": "click"}
USERS = COLUMNS | {"propensity": "p", "context": ["age", "income"]}


def synthetic_log(rows, uniform, means=(0.3, 0.1)):
    rng = np.random.default_rng(0)
    chance = np.full(rows, 0.5) if uniform else np.linspace(0.9, 0.15, rows)
    item = (rng.random(rows) > chance).astype(int)
    # Rewards rise over time, so that a log that favours an item early would mislead without its propensities.
    click = rng.random(rows) < np.take(means, item) * np.linspace(0.2, 1.8, rows)
    return pd.DataFrame({"item": item, "click": click, "p": np.where(item, 1 - chance, chance)})


@pytest.mark.parametrize("uniform", [True, False])
@pytest.mark.slow
def test_replay_finds_the_value_of_a_fixed_policy(uniform):
    log = synthetic_log(60_000, uniform)
    policies = {"first": Leaning(), "second": Leaning(best=1), "mixed": Leaning(scale=0.75)}
    items = pd.DataFrame({"item": [0, 1]})
    found = gb.replay(log, policies, item="item", reward="click", items=items, propensity=None if uniform else "p")
    table = found.estimates.loc[list(policies)]
    half = (table.ci_high - table.ci_low) / 2
    assert (abs(table.value - [0.3, 0.1, 0.25]) < 1.5 * half).all() and (half < 0.01).all()
    weights = 1 / log.p[log.item == 0]
    assert table.effective_rows["first"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert table.value["first"] == pytest.approx(np.average(log.click[log.item == 0], weights=weights))
    assert found.winners == ["first"]
    if not uniform:
        assert abs(log.click[log.item == 0].mean() - 0.3) > 0.04
        with pytest.raises(ValueError, match="this log is not uniform"):
            gb.replay(log.drop(columns="p"), item="item", reward="click")


@pytest.mark.usefixtures("no_compiling")
def test_replay_says_when_there_is_too_little_data(tmp_path, capsys):
    synthetic_log(1000, True, (0.005, 0.005)).to_csv(tmp_path / "log.csv", index=False)
    flags = ["--item", "item", "--reward", "click", "--propensity", "p", "--out", str(tmp_path / "out")]
    assert main(["replay", str(tmp_path / "log.csv"), *flags]) == 0
    said = capsys.readouterr().out
    assert "too little data to rank policies. The effective sample size" in said and "even split" not in said
    assert pd.read_csv(tmp_path / "out/replay.csv").effective_rows.between(400, 600).all()


def test_replay_refuses_a_log_whose_items_change():
    with pytest.raises(ValueError, match="change over time"):
        gb.replay(synthetic_log(1000, True).sort_values("item"), item="item", reward="click")


@pytest.mark.parametrize(("column", "cause"), [("item", "sorted by item"), ("click", "sorted by 'click'")])
def test_a_sorted_log_is_refused(column, cause):
    with pytest.raises(ValueError, match=f"not in the order of time: it is {cause}"):
        gb.replay(synthetic_log(2000, False).sort_values(column, kind="stable"), propensity="p", **COLUMNS)


class ByAge(Policy):
    """Shows item 0 to those above the mean age, and item 2 to the rest. It counts its choices and its rewards."""

    def init(self, problem, key):
        return np.zeros(2)

    def select(self, problem, state, observation, key):
        index = 2 * (observation.arms.rows[0, 1] < 0)
        # A choice that it did not learn from must have left no trace.
        index += 5 * ((state[0] != observation.t - 1) | (state[1] != state[0]))
        return state + np.array([1, 0]), Decision(arm=observation.arms.take(index))

    def update(self, problem, state, feedback, key):
        return state + np.array([0, 1])


@pytest.mark.slow
def test_a_rule_on_the_context_gets_its_weighted_mean_and_a_sound_interval():
    log, rates = made_up.user_log(np.random.default_rng(0), 20_000)
    policies = {"rule": ByAge(), "even": gb.policies.Uniform()}
    found = gb.replay(log, policies, **USERS)
    chosen = 2 * (log.age < log.age.mean())
    weights = (log.item == chosen) / log.p
    value = np.average(log.click, weights=weights)
    error = np.sqrt((weights**2 * (log.click - value) ** 2).sum()) / weights.sum()
    row = found.estimates.loc["rule"]
    assert row.value == pytest.approx(value, rel=1e-5) and row.rounds == pytest.approx(0.2 * len(log), rel=0.03)
    assert row.ci_high - row.ci_low == pytest.approx(2 * 1.96 * error, rel=0.2)
    assert abs(value - rates[np.arange(len(log)), chosen].mean()) < 3 * error and found.winners == ["rule"]
    plain = gb.replay(log, {"even": policies["even"]}, propensity="p", **COLUMNS)
    pd.testing.assert_series_equal(plain.estimates.loc["even"], found.estimates.loc["even"])
    assert str(found).startswith("Best single item: '1', with a 'click' rate of 3")


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("matters", [True, False])
def test_a_policy_with_context_wins_only_where_it_matters(matters):
    log, _ = made_up.user_log(np.random.default_rng(1), 20_000, matters)
    found = gb.replay(log, {"with": gb.policies.GLMTSL(), "without": gb.policies.BetaTS()}, seeds=4, **USERS)
    assert (found.winners == ["with"]) == matters and not found.estimates.failed_fits.any()


def test_a_few_rare_propensities_do_not_starve_the_policies():
    log = synthetic_log(4000, True)
    log.loc[[5, 900], "p"] = 0.01
    found = gb.replay(log, {"first": Leaning()}, propensity="p", **COLUMNS)
    assert found.estimates.rounds["first"] > 1900 and "2 rows have a propensity below a floor of 0.5" in str(found)
    own = log[log.item == log.item[0]]
    assert found.estimates.value["first"] == pytest.approx(np.average(own.click, weights=1 / own.p))


@pytest.mark.slow
@pytest.mark.parametrize("context", [None, slow("age")])
def test_an_item_is_not_on_offer_while_it_is_gone(context):
    rng = np.random.default_rng(0)
    gone = (np.arange(9000) >= 2000) & (np.arange(9000) < 8000)
    item = np.where(gone, rng.integers(1, 3, 9000), rng.integers(0, 3, 9000))
    item[0] = 0
    log = pd.DataFrame({"item": np.array(["sale", "b", "c"])[item], "click": 1 * (item == 0), "age": rng.random(9000)})

    class First(Policy):
        init, update = Leaning.init, Leaning.update

        def select(self, problem, state, observation, key):
            return None, Decision(arm=observation.arms.argmax(-np.arange(3.0), key))

    found = gb.replay(log, First(), context=context, **COLUMNS)
    assert found.estimates.value.item() == pytest.approx(1 / 3, abs=0.02) and "'sale' from impression" in str(found)
    assert found.estimates.rounds.item() == pytest.approx(3000, rel=0.05)
    with pytest.raises(ValueError, match="'stubborn' chose an item that was not on offer"):
        gb.replay(log, {"stubborn": Leaning()}, context=context, **COLUMNS)


def test_a_wide_table_replays_every_round_and_a_cost_is_minimized():
    table = pd.DataFrame(np.random.default_rng(0).normal([5, 3], 1, (300, 2)), columns=["dear", "cheap"])
    policies = {"first": Leaning(), "second": Leaning(best=1)}
    found = gb.replay(table, policies, wide=True, minimize=True, family="gaussian")
    np.testing.assert_allclose(found.estimates.value, table.mean()[::-1])
    assert found.winners == ["second"] and (found.estimates.rounds == 300).all()
    assert (found.estimates.ci_low < found.estimates.value).all()
    assert str(found).startswith("Best item: 'cheap'") and "Less 'reward' is taken to be better" in str(found)


@pytest.mark.usefixtures("no_compiling")
def test_a_replay_of_hours_says_so_first():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"item": rng.integers(20, size=50_000), "city": rng.choice([*"abcdefghijklmnop"], 50_000)})
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match=r"roughly \d+ hours"):
        gb.replay(log.assign(click=1 * (rng.random(50_000) < 0.2)), context="city", **COLUMNS)


@pytest.mark.usefixtures("no_compiling")
def test_good_times_make_no_best_item_and_a_trend_is_no_sorting():
    rng = np.random.default_rng(0)
    early = np.arange(30_000) < 10_000
    item = rng.integers(0, 2 + early)
    amounts = np.where(early, 20, 10) + np.array([1, 0, -1])[item] + rng.normal(size=30_000)
    data = items.load(pd.DataFrame({"item": item, "click": amounts}), family="gaussian", **COLUMNS)
    best = Model(logger.of(data).data).best()
    assert data.titles[best.item] == "'0'" and best.mean.value == pytest.approx(15.3, abs=0.1)


def test_seeds_that_learn_differently_widen_the_interval():
    rng = np.random.default_rng(0)

    amounts = items.load(synthetic_log(100, True), family="gaussian", **COLUMNS)

    def half_width(spread):
        weights = np.full((200, 127), 10.0)
        rewards = rng.normal(weights * rng.normal(0, spread, (200, 1)), np.sqrt(weights))
        mean = running.mean_reward(Played(np.stack([weights, rewards, weights], axis=2), 1270, 0, False), amounts)
        return mean.high - mean.value

    assert half_width(0.1) == pytest.approx(1.96 * 0.1, rel=0.15) and half_width(0) < 0.05


def test_columns_in_one_string_get_the_advice_to_use_a_list():
    log, _ = made_up.user_log(np.random.default_rng(0), 200)
    with pytest.raises(ValueError, match=r"as a list: \['age', 'income'\]"):
        gb.replay(log, gb.policies.Uniform(), **USERS | {"context": "age,income"})


@pytest.mark.slow
def test_an_item_is_on_offer_only_in_the_segments_that_the_log_shows_it_to():
    rng = np.random.default_rng(0)
    member = rng.random(9000) < 0.25
    item = rng.integers(0, 2 + member)
    item[:3], member[:3] = [2, 0, 1], True
    log = pd.DataFrame({"item": item, "plan": np.where(member, "paid", "free"), "click": 10.0 * member - item})

    class First(Policy):
        init, update = Leaning.init, Leaning.update
        reads_features = False

        def select(self, problem, state, observation, key):
            return None, Decision(arm=observation.arms.argmax(-np.arange(3.0), key))

    found = gb.replay(log, First(), context="plan", family="gaussian", **COLUMNS)
    row = found.estimates.iloc[0]
    assert row.ci_low < 8 * member.mean() < row.ci_high
    assert str(found).startswith("Best single item: '0'")
    assert row.failed_fits == 0
    assert "'2' where 'plan' is free" in str(found)


@pytest.mark.usefixtures("no_compiling")
def test_propensities_that_do_not_fit_name_no_winner(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"item": rng.choice(2, 5000, p=[0.7, 0.3]), "p": 0.5})
    log["click"] = rng.random(5000) < 0.2 + 0.2 * log["item"]
    found = gb.replay(log, propensity="p", out=tmp_path, **COLUMNS)
    assert found.winners == []
    assert (tmp_path / "summary.txt").read_text().startswith("No item can be named. The propensities do not fit")


def test_the_interval_of_returning_users_is_that_of_statsmodels():
    log = made_up.returning(np.random.default_rng(0))
    found = gb.replay(log, Leaning(), item="item", reward="y", unit="user")
    own = log[log["item"] == log["item"][0]]
    theirs = smf.ols("y ~ 1", own).fit(cov_type="cluster", cov_kwds={"groups": own.user})
    row = found.estimates.iloc[0]
    assert row.ci_high - row.ci_low == pytest.approx(2 * 1.96 * theirs.bse.item(), rel=0.15)
    assert str(found).startswith("Ahead so far, perhaps by chance")
