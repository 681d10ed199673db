"""Related items, fused from every signal of a model that links one item to another."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from nextpick.data.ids import UNKNOWN, id_keys
from nextpick.data.log import Log
from nextpick.data.views import Queries
from nextpick.decide.item_filter import ItemFilter
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array, Ragged, positions_in_rows, row_ids, slices, spans
from nextpick.kernels.sparse import Scored, grouped
from nextpick.kernels.vectors import same_for_all, similarities
from nextpick.model.model import Model
from nextpick.model.pipeline import RULES
from nextpick.runtime.executor import distribute
from nextpick.runtime.progress import logger, track
from nextpick.signals import Signal, State
from nextpick.signals.categories import Categories
from nextpick.signals.common.table_use import Retrieval
from nextpick.signals.covisit.signal import Covisit
from nextpick.signals.factors import VectorFeatures

_DEPTH = 50  # places of each list that vote, or k if that is more
_RANK_OFFSET = 5
_SHARD_ITEMS = 256
_VECTOR_POOL = 500  # vectors order these best sellers and what the tables found, since a full search is quadratic
# Other kinds count 1. These three favour best sellers, or know nothing of what users do.
_WEIGHTS = {"categories": 0.25, "text": 0.5, "similar-users": 0.5}

Votes = tuple[Array, Array, Array]  # row, item, weight


def similar_frames(model: Model, items: pl.Series | None, k: int) -> Iterator[pl.DataFrame]:
    """The lists of the given items or of all, a shard at a time."""
    _relating(model)
    known = model.data.items
    if items is None:
        items, codes = known.values, np.arange(len(known), dtype=np.int32)
    else:
        items = items.filter(id_keys(items).is_first_distinct())
        codes = known.encode(items)
        if unknown := np.count_nonzero(codes == UNKNOWN):
            logger.info("%s of %s items are not known to the model, and get no list.", unknown, len(codes))
            items, codes = items.filter(codes != UNKNOWN), codes[codes != UNKNOWN]
    shards = slices(len(codes), _SHARD_ITEMS) or [slice(0, 0)]
    frames = distribute(partial(_frame, model, items, codes, k), shards)
    return frames if len(shards) == 1 else track(frames, "Relating items", len(shards))


def _frame(model: Model, items: pl.Series, codes: Array, k: int, rows: slice) -> pl.DataFrame:
    found = related_items(model, codes[rows], k, ItemFilter())
    row = row_ids(found.offsets)
    return pl.DataFrame(
        {
            "item": items.gather(row + rows.start),
            "similar": model.data.items.decode(found.items),
            "rank": (positions_in_rows(found.offsets) + 1).astype(np.int32),
            "score": found.scores,
        }
    )


def _relating(model: Model) -> dict[str, Signal]:
    kinds = Covisit | Retrieval | Categories | VectorFeatures
    signals = {name: signal for name, signal in model.pipeline.recipe.signals.items() if isinstance(signal, kinds)}
    if not signals:
        raise InputError("This model's recipe has no signal that relates items. Add one, such as covisit.")
    return dict(signals)


def related_items(model: Model, codes: Array, k: int, item_filter: ItemFilter) -> Scored:
    """Reciprocal ranks, added up. A signal's lists share its weight, so that many patterns drown out nothing."""
    states, queries, depth = model.pipeline.states, _one_event_each(model, codes), max(k, _DEPTH)
    signals, themselves = _relating(model), Ragged(queries.history.offsets, codes)
    if item_filter.allowed is not None or item_filter.groups is not None:
        depth = queries.n_items  # the gate comes before the cut
    votes: list[Votes] = [(codes[:0], codes[:0], np.zeros(0, np.float32))]
    for name, signal in signals.items():
        lists = _lists(signal, states[name], queries, depth)
        votes += [_votes(own, _WEIGHTS.get(signal.kind, 1.0) / len(lists)) for own in lists]
    with_vectors = [name for name, signal in signals.items() if isinstance(signal, VectorFeatures)]
    if with_vectors:
        sellers = same_for_all(states[RULES]["best_sellers"][:_VECTOR_POOL], len(codes))
        pool = _totals(votes, queries).lists.union(sellers)
        for name in with_vectors:
            vectors = states[name]["vectors"]
            cosines = Scored(*pool, similarities(vectors[codes], pool, vectors))
            votes.append(_votes(cosines.top(depth, blocked=themselves), 1.0))
    return item_filter.cut(_totals(votes, queries).top(depth, item_filter.allowed, themselves), k)


def _one_event_each(model: Model, codes: Array) -> Queries:
    """What a signal proposes for a history of one item is that item's neighbours."""
    schema, count = model.data.schema, len(codes)
    now, event = np.full(count, model.now, np.int64), np.full(count, schema.events.index(schema.owning[0]), np.int8)
    history = Log(np.arange(count + 1), codes, now, event, np.zeros(count, np.int32))
    return Queries(schema, history, np.full(count, UNKNOWN, np.int32), now, len(model.data.items) + 1)


def _lists(signal: Signal, state: State, queries: Queries, depth: int) -> list[Scored]:
    """Each is best first."""
    codes = queries.history.item
    if isinstance(signal, Covisit):  # read directly, because most of its tables propose nothing
        return [_heads(table, codes, depth) for table in signal.tables(state).values()]
    themselves = Ragged(queries.history.offsets, codes)
    return [source.scored.top(depth, blocked=themselves) for source in signal.propose(state, queries).values()]


def _heads(table: Scored, codes: Array, depth: int) -> Scored:
    starts = table.offsets[codes]
    offsets, index = spans(starts, np.minimum(table.offsets[codes + 1], starts + depth))
    return Scored(offsets, table.items[index], table.scores[index])


def _votes(lists: Scored, weight: float) -> Votes:
    row, kept = row_ids(lists.offsets), lists.scores > 0
    place = positions_in_rows(lists.offsets)
    return row[kept], lists.items[kept], (weight * _RANK_OFFSET / (_RANK_OFFSET + place[kept])).astype(np.float32)


def _totals(votes: list[Votes], queries: Queries) -> Scored:
    row, item, weight = (np.concatenate(column) for column in zip(*votes, strict=True))
    return grouped(row, item, weight, len(queries)).summed(queries.n_items)
