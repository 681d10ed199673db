"""A purchase that was returned, refunded or cancelled is no purchase."""

from dataclasses import dataclass, replace

import numpy as np

from nextpick.data.baskets import CHECKOUT, TAG, tags_of
from nextpick.data.log import Events, Log
from nextpick.kernels.arrays import Array, fingerprints, helper, kernel

# A return's kind stands where an event's code would, and says which purchases it can take back.
RETURNED = -1  # those of its own basket first, then the latest of the item
FAILED = -2  # only those of its own basket
VOIDED = -3  # only itself, as an earlier export gave it
WHOLE_BASKET = -1  # in place of an item, for a return that names only its basket
_LEFT_OVER = 1e-4  # of a unit, from rounding


@dataclass(frozen=True)
class Settlement:
    """A log after its returns."""

    log: Log
    taken_back: Log  # the purchases that it lost whole


def take_back(log: Log, returns: Log, purchases: Array) -> Settlement:
    """`returns` has the same rows as `log`. `purchases` marks the event codes that can be taken back."""
    units = log.values["quantity"].copy() if "quantity" in log.values else np.ones(len(log), np.float32)
    kept = np.ones(len(log), bool)
    bought = (log.offsets, log.item, log.time, tags_of(log), purchases[log.event])
    returned = (returns.offsets, returns.item, returns.time, tags_of(returns), returns.event)
    _take_back(bought, returned, returns.values["quantity"], units, kept)
    taken_back = log.where(~kept)
    if "quantity" in log.values:
        log = replace(log, values=log.values | {"quantity": units})
    return Settlement(log.where(kept).renumbered(), taken_back)


def remembered(earlier: Log | None, *more: Log) -> Log:
    """The returns and the purchases that they took back, so that a file which has them again changes nothing."""
    logs = [log for log in (earlier, *more) if log is not None]
    row, item, time, event = (np.concatenate([getattr(log, name) for log in logs]) for name in Events.KEYS)
    tag = np.concatenate([tags_of(log) for log in logs])
    _, first = np.unique(fingerprints(row, item, time, event, tag.view(np.int32)), return_index=True)
    basket = np.nan_to_num(tag[first]).astype(np.int32)
    log = Events(row[first], item[first], time[first], event[first], basket, {TAG: tag[first]}).to_log(logs[-1].rows)
    return replace(log, values={TAG: log.values[TAG]})


@kernel
def _take_back(bought: tuple, returned: tuple, returned_units: Array, units: Array, kept: Array) -> None:
    """Lowers `units`, and clears `kept` where none is left."""
    offsets, item, time, tag, is_purchase = bought
    return_offsets, return_item, return_time, return_tag, kind = returned
    for row in range(len(offsets) - 1):
        for own in range(return_offsets[row], return_offsets[row + 1]):
            whole = kind[own] != RETURNED or return_item[own] == WHOLE_BASKET
            owed = np.inf if whole else returned_units[own]
            for any_basket in range(1 if whole else 2):
                found_at = np.int64(-(2**62))
                for at in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
                    if owed <= _LEFT_OVER or (whole and time[at] < found_at):
                        break
                    other_item = return_item[own] != item[at] and return_item[own] != WHOLE_BASKET
                    if other_item or not (kept[at] and is_purchase[at]):
                        continue
                    if _matches(kind[own], return_time[own] - time[at], tag[at], return_tag[own], any_basket):
                        taken = min(owed, units[at])
                        owed -= taken
                        units[at] -= taken
                        kept[at] = units[at] > _LEFT_OVER
                        found_at = time[at]


@helper
def _matches(kind: int, wait: int, tag: float, return_tag: float, any_basket: int) -> bool:
    """`wait` is the time from the purchase to the return."""
    if wait < 0:
        return False
    if kind == VOIDED:
        untagged = np.isnan(tag) or np.isnan(return_tag)
        return wait == 0 if untagged else tag == return_tag and wait <= CHECKOUT
    return any_basket == 1 or tag == return_tag
