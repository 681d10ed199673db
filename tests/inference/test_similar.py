import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import ITEMS, K, name, purchases, quick

from nextpick import InputError
from nextpick.cli import main
from nextpick.recipes import load_recipe


@pytest.fixture(scope="module")
def model():
    return purchases().fit(quick(rankers={}))


def test_the_planted_successor_comes_first(model):
    first = model.similar(k=1)
    assert first.select("item", "similar").rows() == [(name(i), name(i + 1)) for i in range(ITEMS)]


def test_every_task_gives_full_lists_that_are_the_same_for_one_item(shop):
    model = shop.fit(load_recipe("balanced", shop.task).model_copy(update={"rankers": {}}))
    every = model.similar()
    assert every.columns == ["item", "similar", "rank", "score"]
    assert every["rank"].to_list() == [*range(1, K + 1)] * ITEMS
    assert not (every["item"] == every["similar"]).any()
    assert_frame_equal(model.similar(["i07"]), every.filter(item="i07"), check_exact=True)


def test_categories_alone_relate_the_items_of_a_shelf():
    recipe = quick(signals={"shelves": {"kind": "categories", "take": 5}}, rankers={})
    shop = purchases()
    model = shop.fit(recipe).fit(shop.events, shop.items.select("item", "shelf"))
    assert set(model.similar(["i17"], k=20)["similar"]) == {name(i) for i in range(16, 24)} - {"i17"}


def test_vectors_alone_relate_items_that_are_near_in_the_chain():
    model = purchases().fit(quick(signals={"svd": {"kind": "factors", "width": 8}}, rankers={}))
    assert set(model.similar(["i20"], k=2)["similar"]) <= {name(i) for i in range(17, 24)}


def test_unknown_items_get_no_rows(model):
    assert model.similar(["stranger", "i01", "i01"], k=1)["item"].to_list() == ["i01"]
    assert model.similar([]).shape == (0, 4)


def test_a_recipe_that_relates_nothing_says_so():
    with pytest.raises(InputError, match="no signal that relates items"):
        purchases(10).fit(quick(signals={}, rankers={})).similar()


def test_the_command_writes_the_same_lists(model, tmp_path):
    model.save(tmp_path / "model")
    with pytest.raises(SystemExit, match="0"):
        main(["similar", str(tmp_path / "model"), "--out", str(tmp_path / "out.parquet"), "-k", "2"])
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), model.similar(k=2))
