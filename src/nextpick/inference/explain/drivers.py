"""Which columns raised each listed item's score, and which item of the history is behind a column."""

from dataclasses import replace

import numpy as np

from nextpick.data.log import Log
from nextpick.data.views import Candidates, Queries
from nextpick.kernels.arrays import Array, row_ids
from nextpick.kernels.sparse import grouped
from nextpick.model.head import MODEL, Head
from nextpick.model.pipeline import FUSED, REPEATS, RULES, SELLERS, Pipeline
from nextpick.rankers.base import weighted_total
from nextpick.signals.common.aggregation import AGGREGATIONS

_PROBES = 30  # the heaviest items of a history are tried as the cause


def drivers(head: Head, listed: Candidates, sources: list[str]) -> dict[str, Array]:
    """What each column added. A rank counts for its score, and the fused score for the sources that it sums."""
    parts = []
    for name in head.mix:
        if name == MODEL:
            parts.append(weighted_total([scorer.contributions(listed) for scorer in head.scorers], head.weights))
        else:
            repeat = (listed.column(REPEATS) > 0) * float(name != "sellers")
            parts.append({REPEATS: repeat, FUSED if name == RULES else SELLERS: 1 - repeat})
    added: dict[str, Array] = {}
    for name, values in weighted_total(parts, list(head.mix.values())).items():
        score = name.removesuffix(".rank")
        column = score if score in listed.names else name  # a catalogue may have a column called rank
        added[column] = added.get(column, 0.0) + values
    fused = added.pop(FUSED, 0.0)
    votes = {name: (listed.column(name) > 0) / (listed.column(f"{name}.rank") + 10) for name in sources}
    votes[SELLERS] = 0.3 / (listed.column(f"{SELLERS}.rank") + 10)
    total = sum(votes.values())
    return weighted_total([added, {name: fused * vote / total for name, vote in votes.items()}], [1, 1])


def causes(pipeline: Pipeline, signal: str, queries: Queries, listed: Candidates, column: list[str]) -> Array:
    """For each listed item, the item of its history that alone gives it the most in its `column`; -1 if none does.

    This asks the signal about histories of one item, so it holds for any signal, the user's own included.
    """
    history = queries.history
    weights = AGGREGATIONS["fading"].over(queries).summed(queries.n_items)
    tried = weights.top(np.where(listed.lists.lengths > 0, _PROBES, 0))
    query = row_ids(tried.offsets)
    if not len(query):
        return np.full(len(listed), -1)
    alone = Log(
        np.arange(len(query) + 1),
        tried.items,
        history.last(history.time)[query],
        np.full(len(query), queries.schema.events.index(queries.schema.owning[-1]), np.int8),
        history.last(history.step)[query],
        {name: np.full(len(query), np.nan, np.float32) for name in history.values},
    )
    probes = replace(
        queries,
        history=alone,
        user=queries.user[query],
        now=queries.now[query],
        context={name: values[query] for name, values in queries.context.items()},
        traits={name: values[query] for name, values in queries.traits.items()},
        presence=queries.presence and queries.presence.take(query),
        _memo={},
    )
    pairs = Candidates(*listed.lists.take(query))
    features = pipeline.signal_columns(signal, probes, pairs)
    row = listed.lists._replace(values=np.arange(len(listed))).take(query).values
    scores, wanted = np.zeros(len(pairs)), np.array(column)[row]
    for name in set(column):
        scores[wanted == name] = features[name][wanted == name]
    anchor = tried.items[pairs.query]
    scores = np.nan_to_num(scores) * np.sqrt(tried.scores[pairs.query]) * (anchor != pairs.items)
    best = grouped(row[scores > 0].astype(np.int32), anchor[scores > 0], scores[scores > 0], len(listed)).top(1)
    found = np.full(len(listed), -1)
    found[best.lists.lengths > 0] = best.items
    return found
