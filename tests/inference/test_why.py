"""`why` agrees with the lists, and names the rule that keeps an item out."""

import json

import pytest
from servers import served
from shops import K

from nextpick import InputError
from nextpick.cli import main


def test_a_listed_item_has_its_rank_score_and_reason(boutique):
    row = boutique.model.recommend(["u001"], explain=True).row(1, named=True)
    why = boutique.model.why("u001", row["item"])
    assert (why.listed, why.rank, why.reason, why.removed_by) == (True, 2, row["reason"], [])
    assert why.score == pytest.approx(row["score"])
    assert why.candidate and why.sources


def test_an_item_of_another_taste_ranks_below_the_list(boutique):
    why = boutique.model.why("u001", "s02-S")
    assert (why.listed, why.removed_by) == (False, [])
    assert why.rank > K and why.score < why.last_score


@pytest.mark.parametrize(
    ("rules", "named"),
    [
        (lambda item: {"deny": [item]}, "deny"),
        (lambda item: {"where": f"size!={item[-1]}"}, "where size!="),
        (lambda item: {"only": "new"}, "only new"),
        (lambda item: {"who": "consent=no"}, "who consent=no"),
        (lambda item: {"eligible": f"size={item[-1]} if consent=no"}, "eligible size="),
    ],
)
def test_the_rule_that_removed_it_is_named(boutique, rules, named):
    best = boutique.model.recommend(["u001"], only="repeats")["item"][0]
    why = boutique.model.why("u001", best, **rules(best))
    (rule,) = why.removed_by
    assert rule.startswith(named) and not why.listed


def test_a_range_and_a_sibling_are_named(boutique):
    assert boutique.model.why("u001", "s05-S", match={"stores": "store"}).removed_by == ["match stores=store"]
    best = boutique.model.recommend(["u001"])["item"][0]
    sibling = best[:-1] + {"S": "L", "L": "S"}[best[-1]]
    assert boutique.model.why("u001", sibling).removed_by == [f"its variant {best}, which is listed"]


def test_the_command_and_the_server_agree_with_python(boutique, capsys):
    expected = boutique.model.why("u001", "s02-S", where="size=L")
    for flags, read, same in (([], str.strip, str(expected)), (["--json"], json.loads, expected.model_dump())):
        with pytest.raises(SystemExit, match="0"):
            main(["why", str(boutique.folder), "u001", "s02-S", "--where", "size=L", *flags])
        assert read(capsys.readouterr().out) == same
    answer = served(boutique.folder)[0].post("/why", json={"user": "u001", "item": "s02-S", "where": ["size=L"]}).json()
    assert answer == expected.model_dump() | {"model_id": boutique.model.id}


def test_an_unknown_item_is_an_error(boutique):
    with pytest.raises(InputError, match="no item 'teapot'"):
        boutique.model.why("u001", "teapot")


def test_only_the_option_that_took_the_place_is_blamed(boutique):
    plain = boutique.model.recommend(["u002"])["item"]
    found = boutique.model.why("u002", plain[-1], explore=1, max_per={"size": 9}, pin={plain[0]: 1})
    assert found.removed_by == ["explore"]
