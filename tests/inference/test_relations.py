"""`similar --by`, in a shop where either of two printers is bought with a cable, and ink comes a week later."""

import logging

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from servers import items, served
from shops import log_of, purchases, quick

from nextpick import InputError, Recommender
from nextpick.cli import main

CATALOGUE = pl.DataFrame(
    [
        ("laser", "office laser printer", "machines", 200),
        ("jet", "office jet printer", "machines", 90),
        ("cable", "office printer cable", "parts", 5),
        ("ink", "black ink", "parts", 20),
        ("paper", "white paper", "parts", 4),
        ("plant", "fern", None, 9),
    ],
    schema=["item", "title", "shelf", "price"],
    orient="row",
)


def events() -> pl.DataFrame:
    rows = []
    for user in range(60):
        rows += [(user, ("laser", "jet")[user % 2], user), (user, "cable", user), (user, "ink", user + 7)]
        if user % 3 == 0:
            rows.append((user, "paper", user + 14))
    return log_of(*rows)


def fit(log: pl.DataFrame, catalogue: pl.DataFrame | None = None) -> Recommender:
    return Recommender("purchase", recipe=quick(signals={}, rankers={})).fit(log, catalogue)


@pytest.fixture(scope="module")
def model():
    return fit(events(), CATALOGUE)


def related(model: Recommender, item: str, by: str, **rules) -> list[str]:
    return model.similar([item], by=by, **rules)["similar"].to_list()


def test_each_relation_gives_its_own_answer(model):
    assert related(model, "laser", "alike")[0] == "jet"
    assert related(model, "laser", "together") == ["cable"]
    assert related(model, "laser", "next") == ["ink", "paper"]
    assert related(model, "ink", "next") == ["paper"]


def test_without_a_catalogue_items_are_alike_by_what_they_are_bought_with():
    assert related(fit(events()), "laser", "alike") == ["jet"]


def test_the_shops_rules_hold(model):
    assert related(model, "laser", "next", deny=["ink"], k=1) == ["paper"]
    assert related(model, "laser", "next", allow=["paper"]) == ["paper"]
    assert related(model, "laser", "next", where="price<10") == ["paper"]
    assert related(model, "laser", "next", max_per={"shelf": 1}) == ["ink"]


def test_attributes_can_be_added(model):
    assert model.similar(["laser"], by="together", with_="price")["price"].to_list() == [5]


def test_the_rules_hold_without_a_relation_too():
    model = purchases().fit(quick(rankers={}))
    assert "i08" not in model.similar(["i07"], deny=["i08"])["similar"]


def test_items_with_no_list_are_counted(model, caplog):
    with caplog.at_level(logging.INFO, "nextpick"):
        assert model.similar(["plant", "laser"], by="together")["item"].to_list() == ["laser"]
    assert "1 of 2 items get no list" in caplog.text


@pytest.mark.parametrize(
    ("by", "reason"),
    [("alike", "no items share"), ("together", "no basket in the log has two"), ("next", "no user in the log came")],
)
def test_a_model_with_nothing_to_go_on_says_so(by, reason):
    with pytest.raises(InputError, match=f"nothing to go on for --by {by}: {reason}"):
        fit(log_of(("ann", "a", 0), ("bob", "b", 9))).similar(by=by)


def test_an_unknown_relation_is_refused(model):
    with pytest.raises(InputError, match="'alike', 'together' or 'next'"):
        model.similar(by="best")


def test_every_task_relates_one_item_as_it_does_all(fitted):
    for by in ("alike", "next"):
        every = fitted.similar(by=by)
        assert not (every["item"] == every["similar"]).any()
        assert_frame_equal(fitted.similar(["i07"], by=by), every.filter(item="i07"), check_exact=True)


@pytest.mark.parametrize("by", ["alike", "together", "next"])
def test_the_command_and_http_give_the_lists_of_python(model, by, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model")
    (tmp_path / "for.csv").write_text("item\nlaser\n")
    expected = model.similar(["laser"], by=by, where="price>4")
    with pytest.raises(SystemExit, match="0"):
        main(f"similar model --by {by} --for for.csv --where price>4 --out out.parquet".split())
    assert_frame_equal(pl.read_parquet("out.parquet"), expected)
    response = served(tmp_path / "model")[0].post("/similar", json={"item": "laser", "by": by, "where": ["price>4"]})
    assert items(response) == expected["similar"].to_list()
