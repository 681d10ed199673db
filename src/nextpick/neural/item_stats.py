"""Items' sales and prices as of a moment, kept up as training walks through time."""

import numpy as np

from nextpick.data.log import Log
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array

_HALF_LIVES = np.array([0.2, 1.0, 4.0, 16.0])  # in the schema's units
_RECENT, _LONG = 1, 3
_SALES, _QUANTITY, _REPEATS, _PRICED, _PRICE = range(5)


class Ledger:
    def __init__(self, schema: Schema, log: Log, segment: Array, items: int) -> None:
        """`segment` is each event's, counted from 0."""
        owning = np.flatnonzero(schema.owns(log.event))
        repeat = np.ones(len(owning), bool)
        repeat[np.unique(log.row[owning].astype(np.int64) << 32 | log.item[owning], return_index=True)[1]] = False
        order = np.argsort(log.time[owning], kind="stable")
        events = owning[order]
        price, quantity = (
            log.values[name][events] if name in log.values else np.zeros(len(events), np.float32)
            for name in ("price", "quantity")
        )
        priced = price > 0
        log_price = np.log(np.where(priced, price, 1))
        log_price -= priced * (np.median(log_price[priced]) if priced.any() else 0)
        self._amounts = np.ones(len(events), bool), np.log1p(np.fmax(quantity, 0)), repeat[order], priced, log_price
        self._time, self._item, self._segment = log.time[events], log.item[events], segment[events]
        self._unit, self._items, self._segments = schema.unit, items, int(segment.max(initial=0)) + 1
        self._rewind()

    def _rewind(self) -> None:
        self._now, self._read = int(self._time[0]) if len(self._time) else 0, 0
        self._totals = np.zeros((len(self._amounts), len(_HALF_LIVES), self._items))
        self._by_segment = np.zeros((self._segments, self._items))
        self._first, self._last = np.full(self._items, np.inf), np.full(self._items, -np.inf)

    def move_to(self, now: int) -> None:
        """Count the events before `now`, and no others."""
        if now == self._now:
            return
        if now < self._now:
            self._rewind()
        new = slice(self._read, int(np.searchsorted(self._time, now)))
        item, time = self._item[new], self._time[new].astype(np.float64)
        fading = 0.5 ** (max(now - self._now, 0) / self._unit / _HALF_LIVES)
        self._totals *= fading[:, None]
        self._by_segment *= fading[_RECENT]
        for at, half_life in enumerate(_HALF_LIVES):
            weight = 0.5 ** ((now - time) / self._unit / half_life)
            for totals, amount in zip(self._totals, self._amounts, strict=True):
                totals[at] += np.bincount(item, weight * amount[new], self._items)
            if at == _RECENT:
                np.add.at(self._by_segment, (self._segment[new], item), weight)
        np.minimum.at(self._first, item, time)
        np.maximum.at(self._last, item, time)
        self._now, self._read = now, new.stop

    def recent_sales(self, segment: int) -> Array:
        return self._by_segment[segment]

    def statistics(self, items: Array) -> Array:
        """[items, 10]: four shares of sales, quantity, repeat rate, price and its change, and the two ages."""
        totals, whole = self._totals[:, :, items], self._totals[_SALES].sum(axis=1, keepdims=True)
        shares = np.log(0.03 + totals[_SALES] * self._items / np.maximum(whole, 1e-30)) / 2
        rates = totals[[_QUANTITY, _REPEATS], _LONG] / (totals[_SALES, _LONG] + 1)
        price, usual = (totals[_PRICE, at] / np.maximum(totals[_PRICED, at], 1e-30) for at in (_RECENT, _LONG))
        idle = np.minimum((self._now - self._last[items]) / self._unit, 16)
        on_sale = np.clip((self._now - self._first[items]) / self._unit, 0, 4)
        columns = [*shares, *rates, price / 2, np.clip(4 * (price - usual), -2, 2), np.log1p(idle), 1 - on_sale / 4]
        return np.stack(columns, axis=1, dtype=np.float32)
