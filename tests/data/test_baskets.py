"""Baskets within one file, and across a stored log and new rows."""

import numpy as np
import polars as pl
import pytest

from nextpick.data.baskets import TAG, checkout_times, encode_baskets
from nextpick.data.durations import HOUR
from nextpick.data.ids import Ids
from nextpick.data.log import Events
from nextpick.data.overlap import appended, is_known

MINUTE = HOUR // 60


def events_from(*lines):
    """One user's (item, minute, basket), where 0 is no basket."""
    item, minute, basket = np.array(lines, np.int64).T
    tags = np.where(basket > 0, basket, np.nan).astype(np.float32)
    user = np.zeros(len(item), np.int32)
    event = np.zeros(len(item), np.int8)
    return Events(user, item.astype(np.int32), minute * MINUTE, event, basket.astype(np.int32), {TAG: tags})


def test_codes_count_from_one_and_are_the_whole_logs():
    frame = pl.DataFrame({"basket": ["c", None, "b", "c"]})
    codes, tags = encode_baskets(frame)
    assert codes.tolist() == [2, 0, 1, 2]
    assert np.isnan(tags).tolist() == [False, True, False, False]
    assert tags[0] == tags[3] != tags[2]
    assert encode_baskets(frame, Ids(pl.Series(["a", "b", "c"])))[0].tolist() == [3, 0, 2, 3]


def test_a_tag_is_the_same_for_a_number_and_its_text():
    def tag(basket):
        return encode_baskets(pl.DataFrame({"basket": [basket]}))[1][0]

    assert tag(536365) == tag("536365") == tag(536365.0) != tag("0536365")


@pytest.mark.parametrize(
    ("baskets", "minutes", "expected"),
    [
        ([1, 1, 2], [65, 5, 6], [5, 5, 6]),
        ([1, 1], [5, 66], [5, 66]),  # over an hour apart
        ([1, 1], [1439, 1441], [1439, 1441]),  # across midnight
        ([0, 0, 1], [5, 6, 7], [5, 6, 7]),  # lines with no basket are not one basket
    ],
)
def test_the_lines_of_one_checkout_get_its_first_time(baskets, minutes, expected):
    zeros = np.zeros(len(baskets), np.int32)
    times = checkout_times(zeros, np.array(baskets), zeros, np.array(minutes) * MINUTE)
    assert (times // MINUTE).tolist() == expected


def test_an_event_is_known_unless_both_name_other_baskets():
    stored = events_from((7, 5, 1), (8, 9, 0)).to_log(1)
    expected = {(7, 5, 1): True, (7, 5, 0): True, (8, 9, 3): True, (7, 5, 2): False, (7, 6, 1): False, (9, 5, 1): False}
    assert is_known(events_from(*expected), stored).tolist() == list(expected.values())


def test_the_rest_of_a_stored_basket_joins_its_step():
    stored = events_from((7, 5, 1)).to_log(1)
    every, is_new = appended(stored, events_from((7, 8, 1), (8, 9, 1), (3, 5, 2), (9, 200, 1)))
    assert is_new.tolist() == [False, True, True, True]
    log = every.to_log(1)
    assert log.item.tolist() == [7, 8, 3, 9]
    assert (log.time // MINUTE).tolist() == [5, 5, 5, 200]
    assert log.step.tolist() == [0, 0, 1, 2]


def test_a_purchase_that_was_taken_back_does_not_come_again():
    stored = events_from((7, 5, 1)).to_log(1)
    settled = events_from((8, 5, 1)).to_log(1)
    every, is_new = appended(stored, events_from((8, 5, 1), (9, 5, 1)), settled)
    assert is_new.tolist() == [False, True]
    assert every.item.tolist() == [7, 9]
