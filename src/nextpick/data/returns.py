"""A purchase that was returned, refunded or cancelled is no purchase."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nextpick.data.baskets import CHECKOUT, TAG, tags_of
from nextpick.data.durations import DAY
from nextpick.data.log import Events, Log
from nextpick.kernels.arrays import Array, fingerprints, helper, kernel

# A return's kind stands where an event's code would, and says which purchases it can take back.
RETURNED = -1  # its quantity: from the order that it names, or else from the latest purchases of the item
CANCELLED = -2  # the item in its own basket, whole
VOIDED = -3  # only itself, as an earlier export gave it; the order may yet be paid
_OF_ITS_ORDER = -4  # a RETURNED whose basket had the item, so that it takes from no other
WHOLE_BASKET = -1  # in place of an item, for a return that names only its basket
_LEFT_OVER = 1e-4  # of a unit, from rounding
_LONG_AGO = -(2**62)


@dataclass(frozen=True)
class Settlement:
    """A log after its returns."""

    log: Log
    taken_back: Log  # the purchases that it lost whole


class _Lines(NamedTuple):
    """Purchases or returns, as the kernel reads them."""

    time: Array
    tag: Array
    units: Array


def take_back(log: Log, returns: Log, is_purchase: Array, settled: Log | None = None) -> Settlement:
    """The `log` less what some `returns` take back.

    Args:
        log: The events so far.
        returns: With the same rows.
        is_purchase: Marks the event codes that can be taken back.
        settled: Earlier returns, and the purchases that they took back.
    """
    units = log.values["quantity"].copy() if "quantity" in log.values else np.ones(len(log), np.float32)
    kept = np.ones(len(log), bool)
    purchases = _Lines(log.time, tags_of(log), units)
    returned = _Lines(returns.time, tags_of(returns), returns.values["quantity"])
    returns_basket = (returns.item == WHOLE_BASKET) & (returns.event == RETURNED)
    kinds = np.where(returns_basket, np.int8(CANCELLED), returns.event)
    names_its_order = _names_a_purchase(returns, log)
    if settled is not None:
        names_its_order |= _names_a_purchase(returns, settled)
    kinds[names_its_order & (kinds == RETURNED)] = _OF_ITS_ORDER
    positions, starts, ends = _purchases_in_reach(log, returns, is_purchase)
    _take_back(purchases, returned, kinds, positions, starts, ends, kept)
    taken_back = log.where(~kept)
    if "quantity" in log.values:
        log = replace(log, values=log.values | {"quantity": units})
    return Settlement(log.where(kept).renumbered(), taken_back)


def remembered(earlier: Log | None, *more: Log) -> Log:
    """The `earlier` returns and the purchases that they took back, with `more` of them, each once.

    They are kept so that a file which has them again changes nothing.
    """
    logs = [log for log in (earlier, *more) if log is not None]
    row, item, time, event = (np.concatenate([getattr(log, name) for log in logs]) for name in Events.KEYS)
    tag = np.concatenate([tags_of(log) for log in logs])
    _, first = np.unique(fingerprints(row, item, time, event, tag.view(np.int32)), return_index=True)
    basket = np.nan_to_num(tag).astype(np.int32)
    log = Events(row, item, time, event, basket, {TAG: tag}).where(first).to_log(logs[-1].rows)
    return replace(log, values={TAG: log.values[TAG]})


def _names_a_purchase(returns: Log, log: Log) -> Array:
    """Whether the log has each return's item in the basket that the return names."""
    lines = np.flatnonzero((returns.lengths > 0)[log.row] & (log.event >= 0))
    bought = fingerprints(log.row[lines], log.item[lines], tags_of(log)[lines].view(np.int32))
    named = fingerprints(returns.row, returns.item, tags_of(returns).view(np.int32))
    return np.isin(named, bought) & ~np.isnan(tags_of(returns))


def _purchases_in_reach(log: Log, returns: Log, is_purchase: Array) -> tuple[Array, Array, Array]:
    """Positions in the log, and for each return the range of them that has its user's item, or its basket, in time."""
    positions = np.flatnonzero((returns.lengths > 0)[log.row] & is_purchase[log.event])
    of_basket = returns.item == WHOLE_BASKET
    keys = fingerprints(log.row[positions], log.item[positions])
    wanted = fingerprints(returns.row, returns.item)
    if of_basket.any():
        keys = np.append(keys, fingerprints(log.row[positions], WHOLE_BASKET, tags_of(log)[positions].view(np.int32)))
        positions = np.append(positions, positions)
        wanted[of_basket] = fingerprints(returns.row, WHOLE_BASKET, tags_of(returns).view(np.int32))[of_basket]
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    return positions[order], np.searchsorted(keys, wanted), np.searchsorted(keys, wanted, "right")


@kernel
def _take_back(
    purchases: _Lines, returns: _Lines, kinds: Array, positions: Array, starts: Array, ends: Array, kept: Array
) -> None:
    """Lowers the purchases' units, and clears `kept` where none is left."""
    for index in range(len(kinds)):
        any_basket = kinds[index] == RETURNED
        by_units = any_basket or kinds[index] == _OF_ITS_ORDER
        owed = returns.units[index] if by_units else np.inf
        basket_time = _LONG_AGO  # a basket's id may come back on other days, and only the latest is meant
        for place in range(ends[index] - 1, starts[index] - 1, -1):
            at = positions[place]
            if owed <= _LEFT_OVER or (not by_units and purchases.time[at] < basket_time):
                break
            if _matches(kinds[index], purchases, at, returns, index, any_basket):
                taken = min(owed, purchases.units[at])
                owed -= taken
                purchases.units[at] -= taken
                kept[at] = purchases.units[at] > _LEFT_OVER
                basket_time = purchases.time[at]


@helper
def _matches(kind: int, purchases: _Lines, at: int, returns: _Lines, index: int, any_basket: bool) -> bool:
    wait = returns.time[index] - purchases.time[at]
    same_basket = purchases.tag[at] == returns.tag[index]
    if kind == VOIDED:
        untagged = np.isnan(purchases.tag[at]) or np.isnan(returns.tag[index])
        if untagged:
            return wait == 0
        return same_basket and 0 <= wait <= CHECKOUT
    has_only_a_date = returns.time[index] % DAY == 0
    return (wait >= 0 or (has_only_a_date and wait > -DAY)) and (any_basket or same_basket)
