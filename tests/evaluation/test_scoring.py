import random

import polars as pl
import pytest

from nextpick.errors import InputError
from nextpick.evaluation.scoring import Score, score
from nextpick.kernels.arrays import Ragged
from nextpick.metrics import NAMES, Metric


def table(header, *rows):
    return pl.DataFrame(list(rows), schema=header.split(), orient="row")


RECS = table("user item rank", ("a", 2, 3), ("a", 1, 1), ("a", 9, 2), ("idle", 1, 1))
TRUTH = table("user item", ("a", 1), ("a", 2), ("a", 2), ("missed", 1))
EVENT_RECS = table("user item event", ("a", 1, "click"), ("a", 2, "order"), ("b", 2, "order"))
EVENT_TRUTH = table("user item event", ("a", 1, "click"), ("a", 1, "order"), ("b", 2, "order"))


def test_missing_users_score_zero_and_k_is_the_longest_list():
    assert score(RECS, TRUTH, "map") == Score(Metric("map", 3), pytest.approx(5 / 12), {}, 2)


def test_k_comes_from_the_metric_and_then_the_option():
    assert score(RECS, TRUTH, "recall", k=1).value == 1 / 4
    assert score(RECS, TRUTH, "recall@3", k=1).value == 1 / 2


def test_who_is_averaged_over():
    listed = table("User", ["a"], ["a"], ["x"], ["y"], ["z"])
    assert score(RECS, TRUTH, "map-all").value == pytest.approx(5 / 6 / 3)
    assert score(RECS, TRUTH, "map-all", users=listed).value == pytest.approx(5 / 6 / 4)
    assert score(RECS, TRUTH, "map", users=listed) == Score(Metric("map", 3), pytest.approx(5 / 6), {}, 1)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"rank": ["10", "2", "9"], "score": [3, 2, 1]}, 1 / 3),
        ({"SCORE": [0.5, 0.1, 0.9]}, 1 / 2),
        ({"score": [1, 1, 1]}, 1),
        ({}, 1),
    ],
)
def test_order_is_rank_then_score_then_the_file(columns, expected):
    assert score(pl.DataFrame({"user": "a", "item": [1, 7, 8], **columns}), TRUTH[:1], "mrr").value == expected


def test_ids_match_across_formats_and_keep_leading_zeros(tmp_path):
    (tmp_path / "recs.csv").write_text("User,ITEM,Rank\n5.0,7,1\n5,007,2\n")
    table("user item", (5, "007")).write_parquet(tmp_path / "truth.parquet")
    assert score(tmp_path / "recs.csv", tmp_path / "truth.parquet", "mrr").value == 1 / 2


def test_a_null_item_is_nothing():
    recs = table("user item rank", ("a", None, None), ("a", "x", 1), ("b", " ", 1), ("c", "x", 1))
    truth = table("user item", ("a", None), ("c", "x"), ("d", None))
    assert score(recs, truth, "f1") == Score(Metric("f1", 0), pytest.approx((2 / 3 + 3) / 4), {}, 4)
    assert score(recs, truth, "recall").users == 1


def test_empty_tables():
    assert score(RECS.clear(), TRUTH, "ndcg").value == 0
    assert score(RECS, TRUTH.clear(), "map-all").value == 0
    assert score(table("user item", ("a", None)), TRUTH.clear(), "f1").value == 1


def test_events_are_weighted():
    equal = Score(Metric("pooled-recall", 1), 0.75, {"click": 1, "order": 0.5}, 2)
    assert score(EVENT_RECS, EVENT_TRUTH, "pooled-recall") == equal
    assert score(EVENT_RECS, EVENT_TRUTH, "pooled-recall", targets={"click": 1, "order": 3}).value == 0.625
    assert score(EVENT_RECS, EVENT_TRUTH, "pooled-recall", targets={"click": 0.1}).per_event == {"click": 1}


def test_one_list_can_stand_for_every_event():
    recs = table("user item", ("a", 1))
    assert score(recs, EVENT_TRUTH, "recall") == Score(Metric("recall", 1), 0.5, {}, 2)
    assert score(recs, EVENT_TRUTH, "recall", targets={"click": 1, "order": 1}).per_event == {"click": 1, "order": 0.5}


def test_likely_mistakes_are_warned_of(caplog):
    score(table("user item event", ("z", "01", "click")), EVENT_TRUTH, "recall")
    assert all(text in caplog.text for text in ("no user in common", "no item in common", "for 'order' events"))


@pytest.mark.parametrize("name", NAMES)
def test_shuffled_tables_score_as_their_lists(name):
    draw = random.Random(0)
    lists = [draw.sample(range(15), draw.randrange(8)) for _ in range(200)]
    truth = [sorted(draw.sample(range(15), draw.randrange(4))) for _ in lists]
    recs = [(user, str(item), rank) for user, row in enumerate(lists) for rank, item in enumerate(row, 1)]
    facts = [(str(user), item) for user, row in enumerate(truth) for item in row]
    draw.shuffle(recs)
    everyone = pl.DataFrame({"user": range(200)})
    result = score(table("user item rank", *recs), table("user item", *facts), name, 5, users=everyone)
    assert result.value == pytest.approx(Metric(name, 5).value(Ragged.of(lists), Ragged.of(truth)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"recs": RECS.drop("item")},
            "recommendations table has no item column. Name it with --item-col",
        ),
        ({"recs": table("user item", ("a", [1, 2]))}, "'item': .* is not a single value"),
        ({"recs": table("user item rank", ("a", 1, "first"))}, "'rank': 'first' is not a number"),
        ({"recs": table("user item score", ("a", 1, float("nan")))}, "'score', row 1: it is empty"),
        ({"recs": table("user item", ("a", 1), (None, 1))}, "recommendations table, column 'user', row 2"),
        ({"truth": TRUTH.clear()}, "nobody to score"),
        ({"users": table("user", ["idle"])}, "among the listed users"),
        ({"k": 0}, "between 1 and"),
        ({"recs": EVENT_RECS}, r"several events \(click, order\)"),
        ({"recs": EVENT_RECS, "truth": table("user item event", ("a", 1, None))}, "has no 'event' column"),
        ({"targets": {"click": 1}}, "no 'event' column"),
        ({"truth": EVENT_TRUTH, "targets": {"cart": 1}}, "no 'cart' events. It has: click, order"),
        ({"truth": EVENT_TRUTH, "targets": {"click": -1}}, "from 0 up"),
        ({"truth": EVENT_TRUTH, "targets": {"click": 0}}, "above 0"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        score(**{"recs": RECS, "truth": TRUTH, "metric": "map", **arguments})
