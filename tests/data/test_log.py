import numpy as np
import pytest
from logs import Event, histories_of, log_of, random_histories

from nextpick.data.baskets import TAG
from nextpick.data.durations import HOUR
from nextpick.data.log import Events
from nextpick.data.overlap import appended


def events_of(rows, with_baskets=False):
    """From (user, time, basket, event, item, quantity, price)."""
    user, time, basket, event, item, quantity, price = np.array(rows, np.int64).reshape(-1, 7).T.copy()
    values = {"quantity": quantity.astype(np.float32), "price": price.astype(np.float32)}
    basket = basket.astype(np.int32) if with_baskets else None
    return Events(user.astype(np.int32), item.astype(np.int32), time, event.astype(np.int8), basket, values)


@pytest.mark.parametrize("with_baskets", [False, True])
@pytest.mark.parametrize("size", [0, 1, 25, 900])
def test_sorting_merging_and_steps(size, with_baskets):
    rows = np.random.default_rng(size).integers(
        [1, -5, 0, 0, 0, 1, 1], [4, 6, 1 + 2 * with_baskets, 2, 4, 5, 9], (size, 7)
    )
    same = {}
    for row in rows.tolist():
        same.setdefault(tuple(row[:5]), []).append(row[5:])
    keys = sorted(same)
    steps = [sorted({key[1:3] for key in keys if key[0] == user}) for user in range(5)]
    for given in (rows, rows[::-1]):
        log = events_of(given, with_baskets).to_log(5)
        assert histories_of(log) == [[Event(k[4], k[1], k[3]) for k in keys if k[0] == user] for user in range(5)]
        assert log.step.tolist() == [steps[key[0]].index(key[1:3]) for key in keys]
        assert log.values["quantity"].tolist() == [sum(quantity for quantity, _ in same[key]) for key in keys]
        spent = [sum(quantity * price for quantity, price in same[key]) for key in keys]
        assert log.values["price"] * log.values["quantity"] == pytest.approx(spent)


@pytest.mark.parametrize("with_baskets", [False, True])
def test_events_that_a_log_has_already_are_not_added_again(with_baskets):
    old = [(0, 1, 0, 0, 5, 2, 1), (0, 2, 1, 0, 6, 1, 1)]
    new = [(0, 2, 0, 0, 6, 1, 1), (0, 3, 1, 0, 5, 3, 1), (1, 0, 2, 0, 7, 1, 1)]
    added = events_of(new, with_baskets)
    added.values[TAG] = np.full(len(new), np.nan, np.float32)
    every, is_new = appended(events_of(old, with_baskets).to_log(2), added)
    log = every.to_log(2)
    assert is_new.tolist() == [False, True, True]
    assert histories_of(log) == [[Event(5, 1), Event(6, 2), Event(5, 3)], [Event(7, 0)]]
    assert log.step.tolist() == [0, 1, 2, 0]
    assert log.values["quantity"].tolist() == [2, 1, 3, 1]


@pytest.mark.parametrize("histories", [random_histories(0), [[], []]])
def test_views(histories):
    log, cut = log_of(histories), 60 * HOUR
    early = [[event for event in history if event.time < cut] for history in histories]
    assert histories_of(log.between(log.offsets[:-1], log.before(cut))) == early
    assert histories_of(log.where(log.time < cut)) == early
    assert log.items(log.time < cut).to_lists() == [sorted({event.item for event in history}) for history in early]
    assert histories_of(log.take(np.array([1, -1, 1, 0]))) == [histories[1], [], histories[1], histories[0]]
    assert log.first(log.item, -1).tolist() == [history[0].item if history else -1 for history in histories]
    assert log.last(log.item, -1).tolist() == [history[-1].item if history else -1 for history in histories]
    assert log.from_end.tolist() == [left for history in histories for left in reversed(range(len(history)))]
    assert log.opens_step.tolist() == [
        not at or h[at - 1].time != h[at].time for h in histories for at in range(len(h))
    ]
