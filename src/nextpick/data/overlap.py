"""New events beside stored ones: which are known already, and which continue a stored basket."""

from dataclasses import replace

import numpy as np

from nextpick.data.baskets import CHECKOUT, TAG, tags_of
from nextpick.data.durations import DAY
from nextpick.data.log import Events, Log
from nextpick.kernels.arrays import Array, fingerprints

_FAR_FUTURE = 2**62


def appended(stored: Log, events: Events, settled: Log | None = None) -> tuple[Events, Array]:
    """The stored events with those that are new, and which of `events` those are.

    `settled` has further events that are known, though they are not in the log.
    """
    events = _in_stored_baskets(events, stored)
    new = ~is_known(events, stored)
    if settled is not None:
        new &= ~is_known(events, settled)
    added = events.where(new)
    row, item, time, event = (
        np.concatenate([getattr(source, name) for source in (stored, added)]) for name in Events.KEYS
    )
    basket = None if added.basket is None else np.concatenate([stored.step, added.basket])
    values = {
        name: np.concatenate([tags_of(stored) if name == TAG else stored.values[name], column])
        for name, column in added.values.items()
    }
    return Events(row, item, time, event, basket, values), new


def is_known(events: Events, stored: Log) -> Array:
    """Whether `stored` has each of the `events`: by user, item, time and type, and by basket where both have one."""
    overlap = stored.time >= events.time.min(initial=_FAR_FUTURE)
    if not overlap.any():  # as for most requests
        return np.zeros(len(events.time), bool)
    ours = fingerprints(*(getattr(events, name) for name in Events.KEYS))
    theirs = fingerprints(*(getattr(stored, name)[overlap] for name in Events.KEYS))
    known = np.isin(ours, theirs)
    if TAG not in events.values or not known.any():
        return known
    our_tags = events.values[TAG]
    their_tags = tags_of(stored)[overlap]
    same_basket = np.isin(fingerprints(ours, our_tags.view(np.int32)), fingerprints(theirs, their_tags.view(np.int32)))
    untagged = np.isnan(our_tags) | np.isin(ours, theirs[np.isnan(their_tags)])
    return known & (same_basket | untagged)


def _in_stored_baskets(events: Events, stored: Log) -> Events:
    """The rest of a stored basket gets its time and step. Other baskets come after the stored ones of their time."""
    if events.basket is None:
        return events
    events = replace(events, basket=events.basket + stored.step.max(initial=0) + 1)
    assert events.basket is not None
    tags = events.values[TAG]
    if np.isnan(tags).all():
        return events
    near = np.flatnonzero((stored.time >= events.time.min() - CHECKOUT) & ~np.isnan(tags_of(stored)))
    if not len(near):
        return events
    ours = _basket_keys(events.row, tags, events.event, events.time)
    theirs = _basket_keys(stored.row[near], tags_of(stored)[near], stored.event[near], stored.time[near])
    order = np.argsort(theirs, kind="stable")
    found = order.take(np.searchsorted(theirs[order], ours), mode="clip")
    first = near[found]
    joins = (theirs[found] == ours) & (np.abs(events.time - stored.time[first]) <= CHECKOUT)
    time = np.where(joins, stored.time[first], events.time)
    return replace(events, time=time, basket=np.where(joins, stored.step[first], events.basket))


def _basket_keys(row: Array, tags: Array, event: Array, time: Array) -> Array:
    return fingerprints(row, tags.view(np.int32), event, time // DAY)
