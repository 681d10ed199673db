"""A raw export of the next week gives the same truth as a clean one."""

import polars as pl
import pytest

from nextpick.evaluation.scoring import score

LISTS = pl.DataFrame({"user": ["a", "b"], "item": ["tea", "tea"]})
RAW = {
    "guest": "user,item\na,tea\nb,jam\nguest,jam\n,jam",
    "status": "user,item,Order Status\na,tea,paid\nb,jam,paid\nb,tea,Cancelled",
    "status on a first line": "user,item,order_id,status\na,tea,1,paid\nb,jam,2,paid\nb,egg,3,voided\nb,tea,3,",
    "quantity": "user,item,qty\na,tea,2\na,tea,-1\nb,jam,1\nb,tea,2\nb,tea,-2\nb,egg,0",
    "price": "user,item,price\na,tea,2\nb,jam,1\nb,tea,2\nb,tea,-2\na,egg,-1",
    "refund": "user,item,event\na,tea,purchase\nb,jam,purchase\nb,tea,purchase\nb,tea,refund\na,egg,order_failed",
}


@pytest.mark.parametrize("text", RAW.values(), ids=RAW)
def test_guests_and_undone_purchases_are_no_truth(text, tmp_path):
    (tmp_path / "truth.csv").write_text(text)
    found = score(LISTS, tmp_path / "truth.csv", "recall")
    assert (found.value, found.users) == (0.5, 2)


def test_what_the_lists_or_the_targets_name_is_kept():
    truth = pl.DataFrame({"user": ["guest", "b"], "item": "tea", "event": "refund"})
    lists = truth.drop("event")
    assert score(lists, truth, "recall", targets={"refund": 1}).users == 2
    assert score(truth, truth, "recall").value == 1
