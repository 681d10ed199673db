"""Items' sales and prices as of a moment, kept up as training walks through time."""

import numpy as np

from nextpick.data.log import Log
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array

STATISTICS = 10  # columns of `RunningItemStats.statistics`

_HALF_LIVES = np.array([0.2, 1.0, 4.0, 16.0])  # in the schema's units
_RECENT = 1  # positions in _HALF_LIVES
_LONG = 3
_SALES, _QUANTITY, _REPEATS, _PRICED, _PRICE = range(5)  # what is summed


class RunningItemStats:
    """Decayed sums over each item's sales before a moment, which `move_to` sets.

    Args:
        schema: The log's schema.
        log: The events.
        segment: Each event's segment of users, counted from 0.
        n_items: A bound on the item codes.
    """

    def __init__(self, schema: Schema, log: Log, segment: Array, n_items: int) -> None:
        sales = np.flatnonzero(schema.owns(log.event))
        user_and_item = log.row[sales].astype(np.int64) << 32 | log.item[sales]
        _, first_sales = np.unique(user_and_item, return_index=True)
        is_repeat = np.ones(len(sales), bool)
        is_repeat[first_sales] = False

        order = np.argsort(log.time[sales], kind="stable")
        events = sales[order]
        price = _values(log, "price", events)
        is_priced = price > 0
        log_price = np.log(np.where(is_priced, price, 1))
        if is_priced.any():
            log_price[is_priced] -= np.median(log_price[is_priced])
        log_quantity = np.log1p(np.fmax(_values(log, "quantity", events), 0))

        self._amounts = {
            _SALES: np.ones(len(events), bool),
            _QUANTITY: log_quantity,
            _REPEATS: is_repeat[order],
            _PRICED: is_priced,
            _PRICE: log_price,
        }
        self._time = log.time[events]
        self._item = log.item[events]
        self._segment = segment[events]
        self._unit = schema.unit
        self._n_items = n_items
        self._n_segments = int(segment.max(initial=0)) + 1
        self._rewind()

    def _rewind(self) -> None:
        self._now = 0
        if len(self._time):
            self._now = int(self._time[0])
        self._counted = 0
        self._totals = np.zeros((len(self._amounts), len(_HALF_LIVES), self._n_items))
        self._segment_sales = np.zeros((self._n_segments, self._n_items))
        self._first_sale = np.full(self._n_items, np.inf)
        self._last_sale = np.full(self._n_items, -np.inf)

    def move_to(self, now: int) -> None:
        """Count the events before the time `now`, and no others."""
        if now == self._now:
            return
        if now < self._now:
            self._rewind()
        decay = 0.5 ** (max(now - self._now, 0) / self._unit / _HALF_LIVES)
        self._totals *= decay[:, None]
        self._segment_sales *= decay[_RECENT]

        new = slice(self._counted, int(np.searchsorted(self._time, now)))
        item = self._item[new]
        time = self._time[new].astype(np.float64)
        for window, half_life in enumerate(_HALF_LIVES):
            weight = 0.5 ** ((now - time) / self._unit / half_life)
            for measure, amount in self._amounts.items():
                self._totals[measure, window] += np.bincount(item, weight * amount[new], self._n_items)
            if window == _RECENT:
                np.add.at(self._segment_sales, (self._segment[new], item), weight)
        np.minimum.at(self._first_sale, item, time)
        np.maximum.at(self._last_sale, item, time)
        self._now = now
        self._counted = new.stop

    def recent_sales(self, segments: Array) -> Array:
        """Every item's decayed sales to the users of some `segments`."""
        return self._segment_sales[segments].sum(axis=0)

    def statistics(self, items: Array) -> Array:
        """For each of `items`: four shares of sales, quantity, repeat rate, price, its change, idleness and novelty."""
        totals = self._totals[:, :, items]
        all_sales = self._totals[_SALES].sum(axis=1, keepdims=True)
        shares = np.log(0.03 + totals[_SALES] * self._n_items / np.maximum(all_sales, 1e-30)) / 2
        quantity = totals[_QUANTITY, _LONG] / (totals[_SALES, _LONG] + 1)
        repeat_rate = totals[_REPEATS, _LONG] / (totals[_SALES, _LONG] + 1)
        prices = totals[_PRICE] / np.maximum(totals[_PRICED], 1e-30)
        price_change = np.clip(4 * (prices[_RECENT] - prices[_LONG]), -2, 2)
        idle = np.minimum((self._now - self._last_sale[items]) / self._unit, 16)
        on_sale = np.clip((self._now - self._first_sale[items]) / self._unit, 0, 4)
        columns = [*shares, quantity, repeat_rate, prices[_RECENT] / 2, price_change, np.log1p(idle), 1 - on_sale / 4]
        return np.stack(columns, axis=1, dtype=np.float32)


def _values(log: Log, name: str, events: Array) -> Array:
    """Zeros if the log lacks the column."""
    if name not in log.values:
        return np.zeros(len(events), np.float32)
    return log.values[name][events]
