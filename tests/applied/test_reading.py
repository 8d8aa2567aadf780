"""Files that were once read wrongly: decimal marks, totals, quotes, encodings and other forms of table."""

import functools
import itertools
import json
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pages import ROOT

import glbjax as gb
from glbjax.applied.tables import items

AMOUNTS = {"item": "item", "reward": "kg", "family": "gaussian"}
CLICKS = {"reward": "clicks", "trials": "views", "family": "bernoulli"}


@pytest.fixture
def load(tmp_path):
    def read(text, columns, saved_as="utf-8", **keywords):
        (tmp_path / "a.csv").write_bytes(text.encode(saved_as))
        return items.load(tmp_path / "a.csv", **columns | keywords)

    return read


def test_a_column_decides_its_own_decimal_mark(load):
    text = 'item,kg,tags\nA,2.612,"1,2"\nB,1.333,3\nA,1.830,"1,2"\nB,3,3\n'
    assert load(text, AMOUNTS, features=[]).reward.tolist() == [2.612, 1.333, 1.83, 3]
    with pytest.raises(ValueError, match=r"'2\.612' is 2\.612 or 2612"):
        load("item;kg;tags\nA;2.612;1,2\nB;1.333;3\n", AMOUNTS)
    assert load("views;clicks\n1.500;3\n900;4\n", CLICKS).trials.tolist() == [1500, 900]
    with pytest.raises(ValueError, match=r"'2\.000' is 2 or 2000"):
        load("views;clicks;price\n2.000;1;2,5\n900;4;1,5\n", CLICKS)


@pytest.mark.parametrize("separator", ",;")
def test_one_slip_does_not_multiply_a_column(load, separator):
    text = 'item,kg\nA,1.125\nA,1.375\nB,3\nB,"2#5"\n'.replace(",", separator).replace("#", ",")
    with pytest.raises(ValueError, match=r"row 5, column 'kg': '2,5' has a decimal mark under which '1\.125' is 1125"):
        load(text, AMOUNTS)
    assert load(text.replace("2,5", "1.002,5"), AMOUNTS).reward.tolist() == [1125, 1375, 3, 1002.5]


def test_a_cell_that_is_a_number_is_never_parsed(tmp_path):
    def load(last, **keywords):
        book = openpyxl.Workbook()
        for row in [("item", "kg"), ("A", 1.125), ("A", 1.5), ("B", 3), ("B", last)]:
            book.active.append(row)
        book.save(tmp_path / "a.xlsx")
        return items.load(tmp_path / "a.xlsx", **AMOUNTS, **keywords).reward.tolist()

    assert load(2.5, decimal=",") == load("2,5", decimal=",") == load("2.5") == [1.125, 1.5, 3, 2.5]
    with pytest.raises(ValueError, match="row 5, column 'kg': '2,5' is text"):
        load("2,5")


A, B, C, D = "a,1000,10", "b,2000,50", "c,1500,20", "d,500,20"


@pytest.mark.parametrize(
    ("rows", "first"),
    [
        (["Total,5000,100", A, B, C, D], 2),
        ([A, B, C, D, "Campaigns,5000,100", "Account,5000,100"], 6),
        ([A, B, C, D, "Summe,5000,100"], 6),
        ([A, B, C, D, ",5000,100"], 6),
        ([A, B, "North,3000,60", C, D, "South,2000,40"], 4),
        ([A, B, "North,3000,60", C, D, "South,2000,40", "All,5000,100"], 4),
        (["All,5000,100", "North,3000,60", A, B, "South,2000,40", C, D], 2),
        ([A, B, C, "North,4500,80", D], 5),
        ([A, B, "North,3000,60", C, "East,1500,20", D, "South,500,20", "All,5000,100"], 4),
        ([A, B, C, D, "Total,5010,101"], 6),
    ],
)
def test_totals_are_found_by_their_arithmetic(load, rows, first):
    text = "\n".join(["name,views,clicks", *rows])
    with pytest.raises(ValueError, match=f"row {first}, .* is the total"):
        load(text, CLICKS)
    assert load(text, CLICKS, drop_invalid=True).trials.tolist() == [1000, 2000, 1500, 500]


def test_a_rounded_total_is_found_and_a_real_item_can_be_kept(load):
    with pytest.raises(ValueError, match=r"row 6.* is the total"):
        load("item,kg\na,10.1\nb,20.2\nc,30.3\nd,5.4\nAlles,66.1\n", AMOUNTS)
    assert len(load("name,views,clicks\nTotal Recall,1000,8\ncontrol,2000,20\nc,1000,12\n", CLICKS).reward) == 3


@pytest.mark.slow
def test_small_counts_that_add_up_are_no_totals():
    rng = np.random.default_rng(0)
    for rows in [6, 20, 300] * 30:
        log = pd.DataFrame({"item": np.arange(rows) % 3, "views": rng.integers(1, 12, rows)})
        log["clicks"] = rng.binomial(log.views, 0.3)
        assert len(items.load(log, item="item", **CLICKS).reward) == rows
        assert len(items.load(log.assign(kg=rng.normal(100, 30, rows).round(1)), **AMOUNTS).reward) == rows


def test_a_stray_quote_is_located_and_a_real_line_break_is_not(load):
    with pytest.raises(ValueError, match="line 3: a quotation mark opens a cell that swallows the next 2 lines"):
        load(f'name,views,clicks\n{A}\n"Best hat,2000,50\n{C}\n12" pizza,500,20\n', CLICKS)
    assert len(load(f'name,views,clicks\n{A}\n"Best hat,\never",2000,50\n', CLICKS).reward) == 2


@pytest.mark.parametrize(("encoding", "name"), [("cp1251", "Шляпа"), ("shift_jis", "帽子")])
def test_an_encoding_can_be_given_and_is_named(load, encoding, name):
    text = f"item,kg\n{name},1\nb,2\n"
    found = load(text, AMOUNTS, encoding, encoding=encoding)
    assert found.encoding.arms.index[0] == name and encoding in found.notes[0]
    assert "encoding cp1252" in load("item,kg\ncafé,1\nb,2\n", AMOUNTS, "cp1252").notes[0]
    assert "encoding" not in load(text, AMOUNTS).notes[0].rpartition("a.csv")[2]
    with pytest.raises(ValueError, match="cannot be read as 'utf-8'"):
        load(text, AMOUNTS, encoding, encoding="utf-8")


@pytest.mark.parametrize(("cell", "advice"), [("$12.5", "remove the sign"), ("n/a", "a missing value")])
def test_the_advice_fits_the_cell(load, cell, advice):
    with pytest.raises(ValueError, match=advice) as error:
        load(f"views,clicks,price\n10,1,3\n20,1,{cell}\n40,5,4\n", CLICKS, features="price")
    assert "categorical" not in str(error.value)


def test_two_unicode_forms_are_one_item(load):
    text = f"item,kg\ncafé,1\n{unicodedata.normalize('NFD', 'café')},2\nb,7\n"
    assert load(text, AMOUNTS).item.tolist() == [0, 0, 1]


@pytest.mark.parametrize("name", ["A→B", "Ã©", "½ off", "™"])
def test_valid_utf8_is_never_taken_for_something_else(load, name):
    assert load(f"item,kg\n{name},1\nb,2\n", AMOUNTS).encoding.arms.index[0] == name


@pytest.mark.parametrize("text", ["3,0,1\n2,1,1\n1,0,4\n", "A,0,phone\nB,1,desk\n"])
def test_a_file_with_no_header_is_told_so(load, text):
    with pytest.raises(ValueError, match="has no header"):
        load(text, AMOUNTS)


def test_only_named_columns_are_features_and_the_others_are_not_parsed(load):
    text = "name,views,clicks,rank,began,size\na,90,9,1,01.03.2024,2\nb,80,4,2,n/a,5\nc,70,1,3,15.03.2024,1\n"
    found = load(text, CLICKS, features="size")
    assert list(found.encoding.arms) == ["intercept", "size"]
    assert "Not used: 'name', 'rank', 'began'." in found.notes[-1]


@pytest.mark.parametrize("order", [["week"], ["item", "week"], None])
def test_running_totals_are_refused_and_growing_traffic_is_not(order):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(itertools.product(range(6), ["north", "south"], "xyz"), columns=["week", "region", "item"])
    table["views"] = rng.poisson(40_000 * 1.08**table.week)
    table["clicks"] = rng.binomial(table.views, 0.2)
    running = table.assign(**table.groupby(["region", "item"])[["views", "clicks"]].cumsum())
    running = running.sort_values(order, ascending=False) if order else running.sample(frac=1, random_state=0)
    assert items.load(table, item="item", time="week", **CLICKS).trials.sum() == table.views.sum()
    with pytest.raises(ValueError, match="running total"):
        items.load(running, item="item", time=None if order else "week", **CLICKS)


def test_a_column_for_each_item(load):
    text = "round,A,B,user\n" + "".join(f"{row},{row % 2},1,{'xy'[row % 3 == 0]}\n" for row in range(8))
    found = load(text, {"family": "bernoulli"}, wide=True, reward=["A", "B"], context="user")
    assert found.per_item(found.reward).tolist() == [4, 8] and found.context.arms["user=y"].tolist()[:4] == [1, 1, 0, 0]
    with pytest.raises(ValueError, match="'round' holds no rewards"):
        load(text, {"family": "gaussian"}, wide=True)
    with pytest.raises(ValueError, match="'both' holds no rewards"):
        items.load(pd.DataFrame({"A": [0, 3, 1], "B": [2, 0, 5], "both": [2, 3, 6]}), wide=True, family="poisson")
    with pytest.raises(ValueError, match="--wide"):
        items.load(pd.DataFrame({"A": [0, 1] * 1100, "B": 1}), reward="A", family="bernoulli")


def test_classification_encodes_text():
    table = pd.DataFrame({"width": [1.0, 2.0, 3.0, 4.0], "smell": ["none", "sour", "None ", "sweet"]})
    by_hand = np.c_[table.width, [0, 1, 0, 0], [0, 0, 0, 1]]
    found, expected = (gb.envs.Classification(features=one, labels=[0, 1, 0, 0]) for one in (table, by_hand))
    np.testing.assert_allclose(found.features, expected.features)
    with pytest.raises(ValueError, match=r"'n/a' at row 2 .* column 'width'"):
        gb.envs.Classification(features=table.assign(width=[1, 2, "n/a", 4]), labels=[0, 1, 0, 0])


@pytest.mark.parametrize("path", [["sha256"], ["layout", "seeds"], ["layout", "attributes", "configuration"]])
def test_a_manifest_that_lacks_a_key_gets_a_message(path, tmp_path):
    manifest = json.loads((ROOT / "tests/data/partial-1/manifest.json").read_text(encoding="utf-8"))
    del functools.reduce(dict.get, path[:-1], manifest)[path[-1]]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match=f"is damaged.*{path[-1]}"):
        gb.load(tmp_path)
