"""The cross-attention ranker, trained on lists that the towers drew before they had seen the answers."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nextpick.kernels.arrays import Array, Ragged, positions_in_rows, row_ids
from nextpick.neural.devices import Layers, array_of, tensor
from nextpick.neural.histories import Histories
from nextpick.neural.losses import ranking_loss
from nextpick.neural.modules import attention_inputs, ranker_scores
from nextpick.neural.pairs import Batch
from nextpick.neural.retrieval import TwoTowers, numbered
from nextpick.neural.sampling import gumbel_top_k
from nextpick.neural.serving import candidate_facts
from nextpick.neural.settings import Ranking

_LISTS_PER_STEP = 32


class Lists(NamedTuple):
    candidates: Ragged  # rows of `vectors`, as are the histories' items
    histories: Histories
    vectors: Array
    facts: Array  # by candidate, like the next two
    labels: Array
    weights: Array


@torch.no_grad()
def draw_lists(towers: TwoTowers, batch: Batch, settings: Ranking) -> list[Lists]:
    """Each history's own items, its positives among the nearest, and negatives in proportion to the cubed cosine.

    Positives that retrieval would miss stay out, or the ranker would learn that a low cosine is a good sign.
    """
    items, place = numbered(towers.lessons.items, batch.sellers, batch.histories.items)
    if not len(items):
        return []
    histories = batch.histories._replace(items=place[batch.histories.items])
    vectors, targets = towers.embed(items)
    similarity = towers.ask(histories, vectors) @ targets.T
    nearest = array_of(similarity.topk(min(settings.shortlist, len(items))).indices)
    cosines, rows = array_of(similarity), np.arange(len(nearest))[:, None]
    owned, weights = np.zeros(cosines.shape, bool), np.zeros(cosines.shape, np.float32)
    owned[row_ids(histories.offsets), histories.items] = True
    true = batch.targets.contains(np.repeat(rows, nearest.shape[1]), items[nearest].ravel()).reshape(nearest.shape)
    cubes = np.maximum(cosines[rows, nearest], 0.05) ** 3 * ~(true | owned[rows, nearest])
    drawn, rates = gumbel_top_k(cubes, settings.negatives, towers.random)
    weights[rows, nearest] = true + drawn / np.maximum(-np.expm1(-rates), 0.02)
    weights[owned] = towers.settings.targets == "all"
    row, column = np.nonzero(weights)
    candidates, labels = Ragged.distinct(row, column, len(rows)), batch.targets.contains(row, items[column])
    statistics = towers.lessons.statistics(items)[column]
    facts = candidate_facts(histories, candidates, cosines[row, column], statistics, len(items))
    whole = Lists(
        candidates, histories.latest(settings.attended), array_of(targets), facts, labels, weights[row, column]
    )
    answered = np.unique(row[labels])
    return [_part(whole, answered[at : at + _LISTS_PER_STEP]) for at in range(0, len(answered), _LISTS_PER_STEP)]


def _part(lists: Lists, rows: Array) -> Lists:
    offsets, entry = Ragged(lists.candidates.offsets, np.arange(len(lists.labels))).take(rows)
    history_offsets, event = Ragged(lists.histories.offsets, np.arange(len(lists.histories.items))).take(rows)
    histories = Histories(history_offsets, lists.histories.items[event], lists.histories.edges[event])
    by_candidate = (column[entry] for column in (lists.facts, lists.labels, lists.weights))
    return Lists(Ragged(offsets, lists.candidates.values[entry]), histories, lists.vectors, *by_candidate)


def fit_ranker(lessons: list[Lists], settings: Ranking, random: np.random.Generator) -> dict[str, Array]:
    layers, steps = Layers(random), settings.epochs * len(lessons)
    order = np.concatenate([random.permutation(len(lessons)) for _ in range(settings.epochs)])
    for step, at in enumerate(order):
        lists = lessons[at]
        columns = scores_of(layers, lists, settings.width), tensor(lists.labels), tensor(lists.weights)
        scores, labels, weights = (_padded(column, lists.candidates.offsets)[0] for column in columns)
        # Scores have no fixed scale, so a low temperature would only start the sigmoids saturated.
        ranking_loss(settings.loss, scores, labels, weights, temperature=1.0).backward()
        layers.step(settings.learning_rate * (1 - step / steps))
    return layers.arrays()


def scores_of(layers: Layers, lists: Lists, width: int) -> Tensor:
    histories, vectors = lists.histories, lists.vectors
    history = tensor(np.concatenate([vectors[histories.items], histories.edges], axis=1))
    asked, keys, values = attention_inputs(layers, tensor(vectors[lists.candidates.values]), history, width)
    attended = attend(lists.candidates.offsets, asked, histories.offsets, keys, values)
    return ranker_scores(layers, asked, attended, tensor(lists.facts))


def attend(offsets: Array, asked: Tensor, history_offsets: Array, keys: Tensor, values: Tensor) -> Tensor:
    """As `frozen.attend`. The place after each history's end is the blank entry."""
    (asked, index), (keys, _) = _padded(asked, offsets), _padded(keys, history_offsets)
    beyond = tensor(np.arange(keys.shape[1]) > np.diff(history_offsets)[:, None, None])
    logits = (asked @ keys.mT / asked.shape[2] ** 0.5).masked_fill(beyond, -torch.inf)
    return (logits.softmax(dim=2) @ _padded(values, history_offsets)[0]).flatten(0, 1).index_select(0, index)


def _padded(values: Tensor, offsets: Array) -> tuple[Tensor, Tensor]:
    """[rows, the longest + 1, ...] with zeros, and where each value went."""
    rows, places, row = len(offsets) - 1, int(np.diff(offsets).max()) + 1, row_ids(offsets)
    index = tensor(row * places + positions_in_rows(offsets))
    flat = values.new_zeros((rows * places, *values.shape[1:])).index_copy(0, index, values)
    return flat.unflatten(0, (rows, places)), index
