"""Related items: by one relation, or fused from every signal of a model that links one item to another."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from nextpick.data.ids import UNKNOWN, id_keys
from nextpick.data.log import Log
from nextpick.data.queries import Queries
from nextpick.decide.fusion import scaled_reciprocal_rank
from nextpick.decide.item_filter import ItemFilter
from nextpick.errors import InputError
from nextpick.inference.relations import Relation
from nextpick.inference.tables import shown_for
from nextpick.io.id_variants import count_unmatched
from nextpick.kernels.arrays import Array, Ragged, positions_in_rows, row_ids, slices
from nextpick.kernels.sparse import Scored, grouped
from nextpick.kernels.vectors import same_for_all, similarities
from nextpick.model.model import Model
from nextpick.model.retrieval import RULES
from nextpick.runtime.executor import distribute
from nextpick.runtime.progress import logger, track
from nextpick.signals import Signal

_DEPTH = 50  # places of each list that vote, or k if that is more
_RANK_OFFSET = 5
_SHARD_ITEMS = 256
_VECTOR_POOL = 500  # vectors order these best sellers and what the tables found, since a full search is quadratic


class _Votes(NamedTuple):
    row: Array
    item: Array
    weight: Array


class Relating(NamedTuple):
    """How related items are listed.

    Attributes:
        k: The most items in a list.
        item_filter: The rules that the lists keep to.
        relation: What relates them. With None, the votes of the model's signals.
    """

    k: int
    item_filter: ItemFilter
    relation: Relation | None


def similar_frames(
    model: Model, items: pl.Series | None, relating: Relating, shown: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    """The `model`'s lists by `relating`, for the `items` or for all, with the `shown_attributes` in `shown`."""
    if relating.relation is None:
        _relating_signals(model)
    known = model.data.items
    if items is None:
        items = known.values
        codes = np.arange(len(known), dtype=np.int32)
    else:
        items = items.filter(id_keys(items).is_first_distinct())
        codes = known.encode(items)
        is_known = codes != UNKNOWN
        if unknown := count_unmatched(items, known, "--for", "item"):
            logger.info("%s of %s items are not known to the model, and get no list.", unknown, len(codes))
            items = items.filter(is_known)
            codes = codes[is_known]
    shards = slices(len(codes), _SHARD_ITEMS) or [slice(0, 0)]
    frames = distribute(partial(_frame, model, items, codes, relating, shown), shards)
    if len(shards) > 1:
        frames = track(frames, "Relating items", len(shards))
    return frames if relating.relation is None else _counting_the_unrelated(frames, len(codes))


def related_items(model: Model, codes: Array, relating: Relating) -> Scored:
    """The `model`'s related items for each item in `codes`, best first, as `relating` says."""
    k, item_filter, relation = relating
    if relation is None:
        return _by_votes(model, codes, k, item_filter)
    themselves = item_filter.variants.with_siblings(Ragged(np.arange(len(codes) + 1), codes))
    depth = k if item_filter.groups is None else len(model.data.items)
    return item_filter.cut(relation(codes).top(depth, item_filter.allowed, themselves), k)


def _counting_the_unrelated(frames: Iterator[pl.DataFrame], asked: int) -> Iterator[pl.DataFrame]:
    unrelated = asked
    for frame in frames:
        unrelated -= frame["item"].n_unique()
        yield frame
    if unrelated:
        logger.info(f"{unrelated:,} of {asked:,} items get no list: nothing that is allowed relates to them this way.")


def _by_votes(model: Model, codes: Array, k: int, item_filter: ItemFilter) -> Scored:
    """A signal's lists share its weight, so that many patterns drown out nothing."""
    states = model.pipeline.states
    signals = _relating_signals(model)
    queries = _one_event_each(model, codes)
    themselves = item_filter.variants.with_siblings(Ragged(queries.history.offsets, codes))
    depth = max(k, _DEPTH)
    if item_filter.allowed is not None or item_filter.groups is not None:
        depth = queries.n_items  # the filter comes before the cut
    votes = [_Votes(codes[:0], codes[:0], np.zeros(0, np.float32))]
    for name, signal in signals.items():
        lists = signal.related_items(states[name], queries, depth)
        votes += [_votes(related, signal.neighbour_weight / len(lists)) for related in lists]
    embeddings = [
        (vectors, signal.neighbour_weight)
        for name, signal in signals.items()
        if (vectors := signal.item_vectors(states[name])) is not None
    ]
    if embeddings:
        sellers = same_for_all(states[RULES]["best_sellers"][:_VECTOR_POOL], len(codes))
        pool = _totals(votes, queries).lists.union(sellers)
        for vectors, weight in embeddings:
            cosines = Scored(*pool, similarities(vectors[codes], pool, vectors))
            votes.append(_votes(cosines.top(depth, blocked=themselves), weight))
    return item_filter.cut(_totals(votes, queries).top(depth, item_filter.allowed, themselves), k)


def _frame(
    model: Model, items: pl.Series, codes: Array, relating: Relating, shown: pl.DataFrame, rows: slice
) -> pl.DataFrame:
    found = related_items(model, codes[rows], relating)
    frame = pl.DataFrame(
        {
            "item": items.gather(row_ids(found.offsets) + rows.start),
            "similar": model.data.items.decode(found.items),
            "rank": (positions_in_rows(found.offsets) + 1).astype(np.int32),
            "score": found.scores,
        }
    )
    return frame.with_columns(shown_for(shown, found.items))


def _relating_signals(model: Model) -> dict[str, Signal]:
    signals = {name: signal for name, signal in model.pipeline.recipe.signals.items() if signal.neighbour_weight}
    if not signals:
        raise InputError("This model's recipe has no signal that relates items. Add one, such as covisit.")
    return signals


def _one_event_each(model: Model, codes: Array) -> Queries:
    """What a signal proposes for a history of one item is that item's neighbours."""
    schema = model.data.schema
    count = len(codes)
    now = np.full(count, model.now, np.int64)
    event = np.full(count, schema.events.index(schema.owning[0]), np.int8)
    history = Log(np.arange(count + 1), codes, now, event, step=np.zeros(count, np.int32))
    return Queries(schema, history, np.full(count, UNKNOWN, np.int32), now, len(model.data.items) + 1)


def _votes(lists: Scored, weight: float) -> _Votes:
    kept = lists.scores > 0
    votes = scaled_reciprocal_rank(positions_in_rows(lists.offsets)[kept], weight, _RANK_OFFSET)
    return _Votes(row_ids(lists.offsets)[kept], lists.items[kept], votes.astype(np.float32))


def _totals(votes: list[_Votes], queries: Queries) -> Scored:
    row, item, weight = (np.concatenate(column) for column in zip(*votes, strict=True))
    return grouped(row, item, weight, len(queries)).summed(queries.n_items)
