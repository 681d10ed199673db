"""Catalogues as shops keep them, and rules on them that cannot be meant."""

from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from servers import items, refresh, served
from shops import ITEMS, QUICK, K, fit_purchases, lists, name, purchases, quick

from nextpick import InputError, Recommender
from nextpick.cli import main

LOG = purchases().events
IDS = [name(item) for item in range(ITEMS)]
TAGS = [
    ["wine"],
    ["wine", "gift"],
    ["gift", "wine", "sale"],
    ["cheese"],
    ["cheese", "gift"],
    ["bread"],
    ["tea"],
    [],
] * 5
TAGGED = pl.DataFrame({"item": IDS, "category": TAGS})
WITH_CATEGORIES = quick(signals=QUICK["signals"] | {"kinds": {"kind": "categories"}, "text": {"kind": "text"}})


def catalogue(**columns):
    return pl.DataFrame({"item": IDS}).with_columns(**columns)


def saved(folder, text, file="items.csv"):
    (folder / file).write_text(text)
    return folder / file


@pytest.fixture(scope="module")
def tagged():
    return fit_purchases(LOG, TAGGED, recipe=WITH_CATEGORIES)


@pytest.mark.parametrize("spell", ["|".join, ", ".join, ";".join, str], ids=["bars", "commas", "semicolons", "python"])
def test_a_cell_may_hold_several_values(spell, tagged):
    model = fit_purchases(
        LOG, catalogue(category=pl.Series([spell(tags) or None for tags in TAGS])), recipe=WITH_CATEGORIES
    )
    assert_frame_equal(model.recommend(), tagged.recommend())
    for where, wanted in (("category!=wine", False), ("category=Wine", True)):
        listed = model.recommend(["u0001"], k=ITEMS, where=where)["item"]
        assert set(listed) == {item for item, tags in zip(IDS, TAGS, strict=True) if ("wine" in tags) == wanted}


def test_a_cap_holds_for_each_of_an_items_values(tagged):
    recs = tagged.recommend(max_per={"category": 1}).join(TAGGED, on="item")
    assert recs.explode("category").drop_nulls().group_by("user", "category").len()["len"].max() == 1
    assert set(map(len, lists(recs).values())) == {K}


def test_each_value_gives_features(tagged):
    attributes = tagged.model.data.item_attributes
    assert set(attributes.vocabularies["category"].values) == {"wine", "gift", "cheese", "bread", "tea"}
    assert "sale" in attributes.vocabularies["category (rarest)"].values


def test_a_comma_in_a_name_parts_nothing():
    model = fit_purchases(LOG, catalogue(label=pl.format("Mug {}, size {}", "item", "item")))
    assert model.model.data.item_attributes.tags == ()


@pytest.mark.parametrize("column", ["date", "updated_at"])
def test_an_items_latest_row_counts(column):
    rows = [(name(1), date(2024, 2, 1), 0), (name(1), date(2024, 1, 1), 400), (name(2), date(2024, 1, 1), 0)]
    stock = pl.DataFrame([*rows, (name(2), date(2024, 2, 1), 400)], schema=["item", column, "stock"], orient="row")
    for model in (fit_purchases(LOG, stock), fit_purchases(LOG, catalogue(stock=0)).update(items=stock.reverse())):
        assert set(model.recommend(where="stock>0")["item"]) == {name(2)}


def test_undated_rows_that_disagree_are_an_error(tmp_path):
    with pytest.raises(InputError, match=r"items.csv, column 'stock': the item 'i01' has both 400 and 0"):
        fit_purchases(LOG, saved(tmp_path, "item,stock\ni01,400\ni02,3\ni01,0\n"))
    model = fit_purchases(LOG, saved(tmp_path, "item,stock,colour\ni01,400,\ni01,400,red\n"))
    assert set(model.recommend(where=["stock>0", "colour=red"])["item"]) == {name(1)}


@pytest.mark.parametrize("text", ["item;price\ni01;1.200\ni02;950\ni03;7\n", "item,price\ni01,1.200\ni02,950\ni03,7\n"])
def test_a_point_that_may_part_thousands_is_a_question(text, tmp_path):
    with pytest.raises(InputError, match=r"(?s)column 'price': '1.200'.*--decimal"):
        fit_purchases(LOG, saved(tmp_path, text))
    assert set(fit_purchases(LOG, saved(tmp_path, text), decimal=",").recommend(where="price<10")["item"]) == {"i03"}


def test_another_column_can_settle_the_decimal_mark(tmp_path):
    model = fit_purchases(LOG, saved(tmp_path, "item;price;weight\ni01;1.200;0,5\ni02;7;2\n"))
    assert set(model.recommend(where="price>1000")["item"]) == {"i01"}


@pytest.mark.parametrize(("names", "other"), [("name", "description"), ("product", "type"), ("title", "brand_name")])
def test_the_name_is_shown_and_a_flag_chooses_another(names, other):
    table = catalogue(**{names: pl.format("Mug {}", pl.int_range(ITEMS) // 2), other: pl.format("About {}", "item")})
    assert fit_purchases(LOG, table).model.data.item_attributes.titles[0] == "Mug 0"
    assert fit_purchases(LOG, table, columns={"name": other}).model.data.item_attributes.titles[0] == "About i00"
    with pytest.raises(InputError, match=r"no column 'label' \(--name-col\)"):
        fit_purchases(LOG, table, columns={"name": "label"})


def test_a_last_row_of_totals_is_no_product(tmp_path):
    model = fit_purchases(LOG, saved(tmp_path, "item,stock\ni01,4\ni02,3\nTotal,7\n"))
    assert set(model.recommend(where="stock>0")["item"]) == {"i01", "i02"}


def test_a_column_called_rank_can_be_explained():
    model = fit_purchases(LOG, catalogue(rank=pl.int_range(ITEMS)), recipe=WITH_CATEGORIES)
    assert model.recommend(explain=True)["reason"].str.len_chars().min() > 0


@pytest.fixture(scope="module")
def padded():
    """Items like 0101 and SKU7, on shelves."""
    spelt = {item: f"01{item[1:]}" for item in IDS} | {"i07": "SKU7"}
    table = catalogue(shelf=pl.Series(["doormats", "mugs"] * (ITEMS // 2)), price=pl.int_range(5, ITEMS + 5))
    return fit_purchases(*(own.with_columns(pl.col("item").replace(spelt)) for own in (LOG, table)))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"deny": [101]}, "'101', which the log has only as '0101'"),
        ({"deny": ["UK-0101", "UK-0102"]}, "'UK-0101', which the log has only as '0101'"),
        ({"allow": ["sku7", "0101"]}, "'sku7', which the log has only as 'SKU7'"),
        ({"exclude": pl.DataFrame({"user": "u0001", "item": "101"})}, "--exclude has the item '101'"),
        ({"exclude": pl.DataFrame({"user": "U0001", "item": "0101"})}, "--exclude has the user 'U0001'"),
        ({"users": ["U0001"]}, "'U0001', which the log has only as 'u0001'"),
        ({"where": "shelf=doormat"}, "nearest values are: 'doormats'"),
        ({"where": "shelf!=doormat"}, "nearest values are: 'doormats'"),
        ({"where": "shelf=mugs|doormat"}, "nearest values are: 'doormats'"),
        ({"where": "shelf!=mugs,doormats"}, "Separate values with"),
        ({"where": "shelf=rugs and such"}, "no item has"),
        ({"where": "price<5"}, "run from 5.0 to 44.0"),
        ({"where": "price!=cheap"}, "holds numbers"),
        ({"where": ["price<6", "shelf=mugs"]}, "all of the rules together"),
        ({"allow": []}, "names no item"),
        ({"allow": ["other"]}, "names no item of the model"),
    ],
)
def test_a_rule_that_cannot_be_meant_is_refused(padded, rule, message):
    with pytest.raises(InputError, match=message):
        padded.recommend(**rule)


def test_a_value_or_an_id_that_no_item_has_today_may_be_meant(padded, caplog):
    caplog.set_level("INFO", "nextpick")
    assert_frame_equal(padded.recommend(where="shelf!=recalled", deny=["gone", "long gone"]), padded.recommend())
    assert "--deny names 2 items that the model does not have" in caplog.text


def test_a_refused_rule_leaves_the_old_lists(padded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    padded.save("model")
    old = saved(tmp_path, "yesterday's lists", "lists.csv")
    with pytest.raises(SystemExit, match="1"):
        main(["recommend", "model", "--out", "lists.csv", "--where", "shelf=doormat"])
    assert old.read_text() == "yesterday's lists"


@pytest.mark.parametrize("rule", [{"exclude": [101]}, {"allow": ["sku7"]}, {"where": ["shelf=doormat"]}])
def test_a_request_with_a_misspelt_rule_is_refused(padded, tmp_path, rule):
    padded.save(tmp_path)
    assert served(tmp_path)[0].post("/recommend", json=rule).status_code == 422


def test_a_catalogue_that_lost_its_zeros_is_refused():
    events = LOG.with_columns(pl.col("item").str.slice(1))
    with pytest.raises(InputError, match="items table has the item '0', which the log has only as '00'"):
        Recommender("purchase", recipe=quick()).fit(events, pl.DataFrame({"item": range(ITEMS), "size": 1}))


@pytest.mark.parametrize(
    "cell", ["wine, gift", "wine;gift", '["wine","gift"]', "wine/gift", "Drinks > Wine", "gift\nwine"]
)
def test_a_condition_finds_its_value_in_any_cell(cell):
    model = fit_purchases(LOG, catalogue(category=pl.Series([cell, "tea", "bread", "tea|gift"] * (ITEMS // 4))))
    assert not set(model.recommend(where="category!=wine")["item"]) & set(IDS[::4])


@pytest.mark.parametrize("where", ["status!=inactive", "size=XXL|XXXL", "size!=XXXL", "ok!=0"])
def test_a_word_of_its_own_is_no_slip(where):
    model = fit_purchases(LOG, catalogue(status=pl.lit("active"), size=pl.lit("XXL"), ok=True))
    assert_frame_equal(model.recommend(where=where), model.recommend())


def test_an_older_row_in_an_update_replaces_no_newer_one(tmp_path):
    fit_purchases(LOG, catalogue(stock=pl.int_range(ITEMS), date=date(2024, 3, 1))).save(tmp_path)
    model = Recommender.load(tmp_path).update(items=catalogue(stock=400, date=date(2024, 1, 1)))
    assert name(0) not in model.recommend(where="stock>0")["item"]
    with pytest.raises(InputError, match="has 'qty_in_stock' and lacks 'stock'"):
        model.update(items=catalogue(qty_in_stock=0))


def test_a_column_called_time_may_hold_minutes():
    assert fit_purchases(LOG, catalogue(time=pl.int_range(ITEMS))).model.data.item_attributes.numeric == ("other_time",)


def test_a_file_of_no_users_gives_no_lists_and_says_so(padded, tmp_path, caplog):
    assert padded.recommend(saved(tmp_path, "user\n")).is_empty()
    assert "names no user" in caplog.text


def test_a_server_follows_a_model_and_a_list_that_change_together(padded, tmp_path):
    padded.save(tmp_path / "model")
    client, watcher = served(tmp_path / "model", allow=saved(tmp_path, "item\n0101\n"))
    fit_purchases(LOG).save(tmp_path / "model")
    saved(tmp_path, "item\ni03\n")
    refresh(watcher)
    assert (items(client.post("/recommend", json={})), watcher.refused) == (["i03"], {})
