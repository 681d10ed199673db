"""Train the cross-attention ranker, on lists that the towers drew before they had seen the answers."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nextpick.kernels.arrays import Array, Ragged, row_ids, slices
from nextpick.neural.devices import device, to_array, to_tensor
from nextpick.neural.histories import Histories
from nextpick.neural.losses import ranking_loss
from nextpick.neural.modules import AttentionRanker
from nextpick.neural.optimisers import ADAM_BETAS
from nextpick.neural.pairs import PairBatch
from nextpick.neural.retrieval import TwoTowers, renumber
from nextpick.neural.sampling import gumbel_top_k, inclusion_chance
from nextpick.neural.serving import candidate_features
from nextpick.neural.settings import AttentionSettings

_LISTS_PER_STEP = 32
_PAIRS_AT_ONCE = 20_000  # whose lists are held, and shuffled together
_MIN_COSINE = 0.05  # so that any near item can be drawn
_MIN_CHANCE = 0.02  # of a negative's draw, which bounds its weight


class RankingExamples(NamedTuple):
    """Labelled candidate lists, one for each history."""

    candidates: Ragged  # rows of `vectors`, as are the histories' items
    histories: Histories
    vectors: Array
    features: Array  # by candidate
    labels: Array  # by candidate
    weights: Array  # by candidate: how many items it stands for

    def take(self, rows: Array) -> "RankingExamples":
        """The lists numbered `rows`."""
        offsets, candidate = Ragged(self.candidates.offsets, np.arange(len(self.labels))).take(rows)
        history_offsets, entry = Ragged(self.histories.offsets, np.arange(len(self.histories.items))).take(rows)
        return RankingExamples(
            candidates=Ragged(offsets, self.candidates.values[candidate]),
            histories=Histories(history_offsets, self.histories.items[entry], self.histories.edges[entry]),
            vectors=self.vectors,
            features=self.features[candidate],
            labels=self.labels[candidate],
            weights=self.weights[candidate],
        )


@torch.no_grad()
def draw_examples(towers: TwoTowers, batch: PairBatch, settings: AttentionSettings) -> list[RankingExamples]:
    """The lists of a batch that have a positive, in groups of one training step each.

    Args:
        towers: The towers, which have not learnt from the batch yet.
        batch: The histories and their targets.
        settings: The ranker's settings.
    """
    items, position = renumber(towers.pairs.n_items, batch.best_sellers, batch.histories.items)
    if not len(items):
        return []
    histories = batch.histories._replace(items=position[batch.histories.items])
    vectors, targets = towers.embed_items(items)
    similarity = towers.embed_queries(histories, vectors) @ targets.T
    nearest = to_array(similarity.topk(min(settings.shortlist, len(items))).indices)
    cosines = to_array(similarity)

    in_history = np.zeros(cosines.shape, bool)
    in_history[row_ids(histories.offsets), histories.items] = True
    rows = np.arange(len(nearest))[:, None]
    # Positives that retrieval would miss stay out, or the ranker would learn that a low cosine is a good sign.
    is_positive = batch.targets.contains(np.repeat(rows, nearest.shape[1]), items[nearest].ravel())
    is_positive = is_positive.reshape(nearest.shape)
    is_negative = ~(is_positive | in_history[rows, nearest])
    weights = np.zeros(cosines.shape, np.float32)
    weights[rows, nearest] = is_positive + _draw_negatives(cosines[rows, nearest], is_negative, settings, towers.random)
    weights[in_history] = towers.settings.targets == "all"

    row, column = np.nonzero(weights)
    candidates = Ragged.distinct(row, column, len(rows))
    statistics = towers.pairs.statistics(items)[column]
    examples = RankingExamples(
        candidates=candidates,
        histories=histories.latest(settings.attended),
        vectors=to_array(targets),
        features=candidate_features(histories, candidates, cosines[row, column], statistics, len(items)),
        labels=batch.targets.contains(row, items[column]),
        weights=weights[row, column],
    )
    with_positive = np.unique(row[examples.labels])
    return [examples.take(with_positive[part]) for part in slices(len(with_positive), _LISTS_PER_STEP)]


def _draw_negatives(
    cosines: Array, is_negative: Array, settings: AttentionSettings, random: np.random.Generator
) -> Array:
    """Draw in proportion to the cubed cosine. The result is how many items each stands for, and 0 if not drawn."""
    cubes = np.maximum(cosines, _MIN_COSINE) ** 3
    drawn, rates = gumbel_top_k(cubes * is_negative, settings.negatives, random)
    return drawn / np.maximum(inclusion_chance(rates), _MIN_CHANCE)


class RankerTrainer:
    """Trains a new ranker by Adam on so many lists at a time, at a learning rate that falls to 0.

    Args:
        settings: The ranker's settings.
        pairs: How many pairs its lists will come from.
        random: Draws the first weights and the order of the steps.
    """

    def __init__(self, settings: AttentionSettings, pairs: int, random: np.random.Generator) -> None:
        self._settings = settings
        self._pairs = pairs
        self._random = random
        self._ranker: AttentionRanker | None = None
        self._waiting: list[RankingExamples] = []
        self._met = 0  # pairs
        self._learnt = 0

    def meet(self, towers: TwoTowers, batch: PairBatch) -> None:
        """Draw the lists of a `batch` from the `towers`, which have not learnt from it yet."""
        if self._met - self._learnt >= _PAIRS_AT_ONCE:
            self._learn(self._met)
        self._waiting += draw_examples(towers, batch, self._settings)
        self._met += len(batch.targets.lengths)

    def finished(self) -> AttentionRanker | None:
        """The ranker, unless no list had a positive."""
        self._learn(self._pairs)
        return self._ranker

    def _learn(self, up_to: int) -> None:
        settings = self._settings
        groups, self._waiting = self._waiting, []
        progress = np.linspace(self._learnt, up_to, settings.epochs * len(groups), endpoint=False) / max(self._pairs, 1)
        self._learnt = up_to
        if not groups:
            return
        if self._ranker is None:
            item_width = groups[0].vectors.shape[1]
            n_features = groups[0].features.shape[1]
            self._ranker = AttentionRanker(item_width, settings.width, n_features, self._random).to(device())
            self._optimiser = torch.optim.Adam(self._ranker.parameters(), betas=ADAM_BETAS, fused=True)
        order = np.concatenate([self._random.permutation(len(groups)) for _ in range(settings.epochs)])
        for group, done in zip(order.tolist(), progress.tolist(), strict=True):
            self._optimiser.param_groups[0]["lr"] = settings.learning_rate * (1 - done)
            _loss(self._ranker, groups[group], settings).backward()
            self._optimiser.step()
            self._optimiser.zero_grad()


def _loss(ranker: AttentionRanker, examples: RankingExamples, settings: AttentionSettings) -> Tensor:
    offsets = examples.candidates.offsets
    histories = examples.histories
    history = np.concatenate([examples.vectors[histories.items], histories.edges], axis=1)
    padding = _padded(np.zeros(len(history), np.float32), histories.offsets, -np.inf)
    scores = ranker(
        candidates=_padded(examples.vectors[examples.candidates.values], offsets),
        features=_padded(examples.features, offsets),
        history=_padded(history, histories.offsets),
        padding=padding[:, None].expand(-1, settings.heads, -1),
    )
    labels = _padded(examples.labels, offsets)
    weights = _padded(examples.weights, offsets)
    # Scores have no fixed scale, so a low temperature would only start the sigmoids saturated.
    return ranking_loss(settings.loss, scores, labels, weights, temperature=1.0)


def _padded(values: Array, offsets: Array, fill: float = 0) -> Tensor:
    """[rows, the longest row, ...], from rows that lie one after another."""
    lengths = np.diff(offsets)
    present = np.arange(lengths.max()) < lengths[:, None]
    padded = np.full(present.shape + values.shape[1:], fill, values.dtype)
    padded[present] = values
    return to_tensor(padded)
