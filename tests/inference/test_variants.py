"""The sizes of one style count as one product."""

import polars as pl
import pytest
from servers import items, served
from shops import K, carts, day, lists, name, quick

from nextpick import InputError, Recommender
from nextpick.evaluation.scoring import score
from nextpick.options.reading import ReadOptions


def with_style(table):
    return table.with_columns(style=pl.col("item").str.slice(0, 3))


def test_a_full_list_has_one_variant_of_each_product(boutique):
    listed = boutique.model.recommend(k=30).join(boutique.items, on="item")
    assert set(listed.group_by("user").agg(pl.col("style").n_unique(), pl.len()).drop("user").rows()) == {(30, 30)}
    client, _ = served(boutique.folder)
    assert items(client.post("/recommend", json={"user": "u007"})) == lists(boutique.model.recommend(["u007"]))["u007"]


def test_a_variant_that_fails_a_rule_gives_way_to_its_sibling(boutique):
    best = boutique.model.recommend(["u000"])["item"][0]
    sibling = best[:-1] + {"S": "L", "L": "S"}[best[-1]]
    assert boutique.model.recommend(["u000"], deny=[best])["item"][0] == sibling


def test_new_and_not_within_go_by_the_product(boutique):
    had = with_style(boutique.events)
    assert with_style(boutique.model.recommend(only="new")).join(had, on=["user", "style"]).is_empty()
    lately = had.filter(pl.col("time") > day(71))
    assert with_style(boutique.model.recommend(not_within="14d")).join(lately, on=["user", "style"]).is_empty()


@pytest.mark.parametrize("by", [None, "alike", "next"])
def test_related_items_are_other_products(boutique, by):
    related = boutique.model.similar(["s00-S"], by=by)["similar"].str.slice(0, 3)
    assert len(related) == related.n_unique() == K
    assert "s00" not in related


def test_a_cart_rules_out_its_items_other_variants():
    catalogue = pl.DataFrame({"item": [name(item) for item in range(40)], "pair": [item // 2 for item in range(40)]})
    cart = pl.DataFrame({"user": ["guest"], "item": ["i04"]})

    def listed(**options):
        model = Recommender("cart", k=K, recipe=quick(), **options).fit(carts().events, catalogue)
        return model.recommend(cart=cart)["item"]

    assert "i05" in listed()
    assert "i05" not in listed(parent_col="pair")


def test_any_size_of_a_listed_style_is_one_hit(boutique):
    listed = pl.DataFrame({"user": "a", "item": ["s00-S", "s00-L", "s01-S"], "rank": [1, 2, 3]})
    truth = pl.DataFrame({"user": "a", "item": ["s01-L", "s01-S", "s02-S"]})
    assert score(listed, truth, "recall@3").value == pytest.approx(1 / 3)
    by_style = score(listed, truth, "map@3", reading=ReadOptions(parent_col="style"), items=boutique.items)
    assert by_style.value == pytest.approx(1 / 2 / 2)


def test_a_parent_column_that_is_missing_is_named(boutique):
    with pytest.raises(InputError, match="handle"):
        Recommender("purchase", recipe=quick(), parent_col="handle").fit(boutique.events, boutique.items)
