"""What is taken most just now, and above its usual rate."""

import numpy as np

from nextpick.data.schema import Schema
from nextpick.data.stream import N_HALF_LIVES, SHOWN, Stream
from nextpick.decide.item_filter import ItemFilter
from nextpick.errors import InputError
from nextpick.kernels.arrays import Ragged
from nextpick.kernels.sparse import Scored
from nextpick.signals.common.stream_reading import counts

_ENOUGH_EVENTS = 300  # for an order that is not mostly chance
_USUAL_SCALES = 2  # the usual rate is that over a half-life which is so many steps longer


def check_has_trends(schema: Schema) -> None:
    """Refuse a model whose `schema` has no times."""
    if not schema.calendar:
        raise InputError("trending needs a log with dates, and this model's has only an order.")


def trending_items(stream: Stream, item_filter: ItemFilter, k: int) -> Scored:
    """One list of `k` items of a `stream`, within an `item_filter`.

    An item's score is its share of the events over the shortest half-life that has enough of them. That is halved for
    an item that keeps its usual share, and stays whole for one that had none before.
    """
    first_row = stream.items.first_row
    items = np.flatnonzero((stream.items.latest[:, :SHOWN] >= 0).any(axis=1) & (first_row < stream.size))
    lists = Ragged(np.array([0, len(items)]), items.astype(np.int32))
    as_of = np.array([stream.size])
    taken = np.sum([counts(stream, as_of, lists, channel)[:-1] for channel in range(SHOWN)], axis=0)
    totals = taken.sum(axis=1, dtype=np.float64)
    scale = min(int(np.searchsorted(totals, _ENOUGH_EVENTS)), N_HALF_LIVES - 2)
    shares = taken / np.maximum(totals, 1e-30)[:, None]
    recent = shares[scale]
    usual = shares[min(scale + _USUAL_SCALES, N_HALF_LIVES - 1)]
    scores = recent * recent / np.maximum(recent + usual, 1e-30) + 1e-6 * shares[-1]  # the rest follow as they sell
    scored = Scored(*lists, scores.astype(np.float32))
    if item_filter.allowed is not None:
        scored = scored.where(item_filter.allowed[lists.values])
    return item_filter.cut(scored, k)
