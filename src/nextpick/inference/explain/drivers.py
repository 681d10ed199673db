"""Which columns raised each listed item's score, and which item of the history is behind a column."""

from dataclasses import replace

import numpy as np

from nextpick.data.log import Log
from nextpick.data.queries import Candidates, Queries
from nextpick.decide.fusion import BEST_SELLERS_WEIGHT, reciprocal_rank
from nextpick.kernels.arrays import Array, Ragged, row_ids
from nextpick.kernels.sparse import grouped
from nextpick.model.feature_layout import OF_BEST, RANK
from nextpick.model.head import MODEL, Head
from nextpick.model.pipeline import Pipeline
from nextpick.model.retrieval import FUSED, REPEATS, RULES, SELLERS
from nextpick.rankers.base import weighted_total
from nextpick.signals.common.aggregation import AGGREGATIONS

NO_CAUSE = -1
_PROBES = 30  # the heaviest items of a history are tried as the cause


def drivers(head: Head, listed: Candidates, sources: list[str]) -> dict[str, Array]:
    """What each column added to the scores that `head` gave the `listed` items.

    A rank or a share of the best counts for its score, and the fused score for the `sources` that it sums.
    """
    by_ordering = [_contributions(head, ordering, listed) for ordering in head.mix]
    added: dict[str, Array] = {}
    for name, values in weighted_total(by_ordering, list(head.mix.values())).items():
        score = name.removesuffix(OF_BEST).removesuffix(RANK)
        column = score if score in listed.names else name  # a catalogue may have a column called rank
        added[column] = added.get(column, 0.0) + values
    fused = added.pop(FUSED, 0.0)
    votes = {name: reciprocal_rank(listed.column(name + RANK), listed.column(name) > 0) for name in sources}
    votes[SELLERS] = reciprocal_rank(listed.column(SELLERS + RANK), BEST_SELLERS_WEIGHT)
    all_votes = sum(votes.values())
    shares_of_fused = {name: fused * vote / all_votes for name, vote in votes.items()}
    return weighted_total([added, shares_of_fused], [1, 1])


def causes(
    pipeline: Pipeline,
    queries: Queries,
    listed: Candidates,
    columns: list[str],
    wanted: frozenset[str],
    allowed: Array | None = None,
) -> Array:
    """For each `listed` item, the item of its history that alone gives it the most in its entry of `columns`.

    This asks the `pipeline` about histories of one item, so it holds for any signal, the user's own included. An item
    to which none gives anything gets NO_CAUSE. `wanted` has all names that `columns` may hold. With a mask
    `allowed` by item code, only the items that it marks can be a cause.
    """
    found = np.full(len(listed), NO_CAUSE)
    weights = AGGREGATIONS["fading"].over(queries).summed(queries.n_items)
    anchors = weights.top(np.where(listed.lists.lengths > 0, _PROBES, 0), _for_all_codes(allowed, queries.n_items))
    query = row_ids(anchors.offsets)
    if not len(query):
        return found
    probes = _with_one_item(queries.take(query), anchors.items)
    pairs = pipeline.describe(probes, Candidates(*listed.lists.take(query)), wanted)
    listed_row = Ragged(listed.offsets, np.arange(len(listed), dtype=np.int32)).take(query).values
    feature_row = pairs.positions(tuple(columns))[listed_row]
    values = np.nan_to_num(pairs.features[feature_row, np.arange(len(pairs))]).astype(np.float64)
    anchor = anchors.items[pairs.query]
    scores = values * np.sqrt(anchors.scores[pairs.query])
    counts = (scores > 0) & (anchor != pairs.items)
    best = grouped(listed_row[counts], anchor[counts], scores[counts], len(listed)).top(1)
    found[best.lists.lengths > 0] = best.items
    return found


def _for_all_codes(allowed: Array | None, n_items: int) -> Array | None:
    """An item that the mask does not reach is not allowed."""
    if allowed is None or len(allowed) >= n_items:
        return allowed
    return np.pad(allowed, (0, n_items - len(allowed)))


def _contributions(head: Head, ordering: str, listed: Candidates) -> dict[str, Array]:
    if ordering == MODEL:
        return weighted_total([scorer.contributions(listed) for scorer in head.scorers], head.weights)
    as_repeat = (listed.column(REPEATS) > 0) * float(ordering != "sellers")
    otherwise = FUSED if ordering == RULES else SELLERS
    return {REPEATS: as_repeat, otherwise: 1 - as_repeat}


def _with_one_item(queries: Queries, items: Array) -> Queries:
    """Each history becomes one event of its entry in `items`, at the time of its last."""
    history = queries.history
    schema = queries.schema
    alone = Log(
        offsets=np.arange(len(items) + 1),
        item=items,
        time=history.last(history.time),
        event=np.full(len(items), schema.events.index(schema.owning[-1]), np.int8),
        step=history.last(history.step),
        values={name: np.full(len(items), np.nan, np.float32) for name in history.values},
    )
    return replace(queries, history=alone)
