import numpy as np
import pytest

from nextpick.data.baskets import TAG
from nextpick.data.durations import DAY, HOUR
from nextpick.data.log import Events
from nextpick.data.returns import CANCELLED, RETURNED, VOIDED, WHOLE_BASKET, remembered, take_back

BUY, VIEW = 0, 1
IS_PURCHASE = np.array([True, False])
NO_BASKET = np.nan


def log_from(*lines):
    """One user's (item, hour, event, basket, quantity)."""
    item, hour, event, basket, quantity = np.array(lines).T
    values = {"quantity": quantity.astype(np.float32), TAG: basket.astype(np.float32)}
    time = (hour * HOUR).astype(np.int64)
    events = Events(np.zeros(len(item), np.int32), item.astype(np.int32), time, event.astype(np.int8), None, values)
    return events.to_log(1)


def lines_of(log):
    """(item, hour, quantity)"""
    return list(zip(log.item.tolist(), (log.time // HOUR).tolist(), log.values["quantity"].tolist(), strict=True))


# Basket 1 has two of item 7 and one of item 8. Basket 2, on the next day, has three of item 7.
PURCHASES = [(7, 10, BUY, 1, 2), (8, 10, BUY, 1, 1), (7, 34, BUY, 2, 3)]
UNTOUCHED = [(7, 10, 2), (8, 10, 1), (7, 34, 3)]
CASES = {
    "the latest purchase goes first": ((7, 50, RETURNED, NO_BASKET, 1), [(7, 10, 2), (8, 10, 1), (7, 34, 2)]),
    "the rest comes from the one before": ((7, 50, RETURNED, NO_BASKET, 4), [(7, 10, 1), (8, 10, 1)]),
    "more than was bought": ((7, 50, RETURNED, NO_BASKET, 9), [(8, 10, 1)]),
    "a named order is the only one": ((7, 50, RETURNED, 1, 4), [(8, 10, 1), (7, 34, 3)]),
    "a credit note's number names no order": ((7, 50, RETURNED, 99, 3), [(7, 10, 2), (8, 10, 1)]),
    "a later purchase is safe": ((7, 20, RETURNED, NO_BASKET, 9), [(8, 10, 1), (7, 34, 3)]),
    "a date alone covers its day": ((7, 24, RETURNED, NO_BASKET, 3), [(7, 10, 2), (8, 10, 1)]),
    "an item that was never bought": ((9, 50, RETURNED, NO_BASKET, 1), UNTOUCHED),
    "a cancellation ignores the quantity": ((7, 50, CANCELLED, 2, 1), [(7, 10, 2), (8, 10, 1)]),
    "a cancellation of another order": ((7, 50, CANCELLED, 99, 1), UNTOUCHED),
    "a refund of a whole order": ((WHOLE_BASKET, 50, RETURNED, 1, 1), [(7, 34, 3)]),
    "a failed line voids its earlier export": ((7, 34, VOIDED, 2, 1), [(7, 10, 2), (8, 10, 1)]),
    "a later failure voids nothing": ((7, 40, VOIDED, 2, 1), UNTOUCHED),
    "a failed line without a basket goes by its time": ((7, 10, VOIDED, NO_BASKET, 1), [(8, 10, 1), (7, 34, 3)]),
}


@pytest.mark.parametrize(("undoing", "left"), CASES.values(), ids=CASES)
def test_what_a_return_takes_back(undoing, left):
    log = log_from(*PURCHASES)
    assert lines_of(take_back(log, log_from(undoing), IS_PURCHASE).log) == left
    assert lines_of(log) == UNTOUCHED


def test_views_stay_and_the_steps_close_up():
    log = log_from((7, 1, VIEW, NO_BASKET, 1), (7, 2, BUY, 1, 1), (7, 3, VIEW, NO_BASKET, 1))
    settlement = take_back(log, log_from((7, 4, RETURNED, NO_BASKET, 5)), IS_PURCHASE)
    assert settlement.log.event.tolist() == [VIEW, VIEW]
    assert settlement.log.step.tolist() == [0, 1]
    assert lines_of(settlement.taken_back) == [(7, 2, 1)]


def test_a_basket_id_that_comes_back_means_its_latest_use():
    log = log_from((7, 10, BUY, 1, 1), (7, 34, BUY, 1, 1))
    assert lines_of(take_back(log, log_from((7, 50, CANCELLED, 1, 1)), IS_PURCHASE).log) == [(7, 10, 1)]


def test_a_second_return_of_a_settled_order_takes_from_no_other():
    first_return = log_from((7, 50, RETURNED, 1, 2))
    first = take_back(log_from(*PURCHASES), first_return, IS_PURCHASE)
    settled = remembered(None, first_return, first.taken_back)
    second = take_back(first.log, log_from((7, 60, RETURNED, 1, 2)), IS_PURCHASE, settled)
    assert lines_of(second.log) == [(8, 10, 1), (7, 34, 3)]


def test_a_return_is_remembered_once():
    returns = log_from((7, 48, RETURNED, 1, 2))
    settled = remembered(remembered(None, returns), returns)
    assert (settled.item.tolist(), settled.time.tolist(), settled.event.tolist()) == ([7], [2 * DAY], [RETURNED])
