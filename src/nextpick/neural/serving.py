"""Queries and the ranker's scores from a fitted state, without PyTorch."""

from collections.abc import Mapping

import numpy as np

from nextpick.kernels.arrays import Array, Ragged
from nextpick.kernels.sparse import Scored, row_shares
from nextpick.neural.frozen import Frozen, attend
from nextpick.neural.histories import Histories
from nextpick.neural.modules import attention_inputs, history_weights, ranker_scores
from nextpick.neural.settings import Ranking


def history_shares(state: Mapping[str, Array], histories: Histories) -> Scored:
    weights = history_weights(Frozen(state), histories.edges)
    return Scored(*histories.lists, row_shares(histories.offsets, weights))


def candidate_facts(histories: Histories, candidates: Ragged, cosines: Array, statistics: Array, width: int) -> Array:
    return np.concatenate([4 * cosines[:, None], histories.facts(candidates, width), statistics], axis=1)


def rank(
    state: Mapping[str, Array], settings: Ranking, histories: Histories, candidates: Ragged, cosines: Array, width: int
) -> Array:
    def rows(name: str, items: Array) -> Array:
        return state[name].take(items, axis=0, mode="clip")

    net, latest = Frozen(state), histories.latest(settings.attended)
    history = np.concatenate([rows("targets", latest.items), latest.edges], axis=1)
    asked, keys, values = attention_inputs(net, rows("targets", candidates.values), history, settings.width)
    facts = candidate_facts(histories, candidates, cosines, rows("statistics", candidates.values), width)
    return ranker_scores(net, asked, attend(candidates.offsets, asked, latest.offsets, keys, values), facts)
