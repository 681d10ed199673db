"""Train the cross-attention ranker, on lists that the towers drew before they had seen the answers."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nextpick.kernels.arrays import Array, Ragged, offsets_of, positions_in_rows, row_ids, slices
from nextpick.neural.devices import device, to_array, to_tensor
from nextpick.neural.histories import Histories
from nextpick.neural.losses import ranking_loss
from nextpick.neural.modules import AttentionRanker
from nextpick.neural.optimisers import ADAM_BETAS
from nextpick.neural.pairs import PairBatch
from nextpick.neural.retrieval import TwoTowers, renumber
from nextpick.neural.sampling import gumbel_top_k, inclusion_chance
from nextpick.neural.serving import CANDIDATE_FEATURES, candidate_features
from nextpick.neural.settings import AttentionSettings

_LISTS_PER_STEP = 32
_LISTS_AT_ONCE = 8  # on a processor: they are padded to their longest, and should stay in its cache
_RESUMED_RATE = 0.3  # of the first learning rate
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
    row, column = _retrieved(similarity, histories, settings.shortlist, towers.settings.targets == "all")
    cosines = to_array(similarity[to_tensor(row), to_tensor(column)])
    # Positives that retrieval would miss stay out, or the ranker would learn that a low cosine is a good sign.
    labels = batch.targets.contains(row, items[column])
    weights = labels + _draw_negatives(row, cosines, ~labels, settings.negatives, towers.random)
    row, column, cosines, labels, weights = (array[weights > 0] for array in (row, column, cosines, labels, weights))
    candidates = Ragged(offsets_of(np.bincount(row, minlength=len(similarity))), column.astype(np.int32))
    statistics = towers.pairs.statistics(items)[column]
    examples = RankingExamples(
        candidates=candidates,
        histories=histories.latest(settings.attended),
        vectors=to_array(targets),
        features=candidate_features(histories, candidates, cosines, statistics, len(items)),
        labels=labels,
        weights=weights,
    )
    with_positive = towers.random.permutation(np.unique(row[labels]))
    lengths = examples.histories.lists.lengths
    steps = [with_positive[part] for part in slices(len(with_positive), _LISTS_PER_STEP)]
    return [examples.take(lists[np.argsort(lengths[lists], kind="stable")]) for lists in steps]


def _retrieved(similarity: Tensor, histories: Histories, shortlist: int, with_past: bool) -> tuple[Array, Array]:
    """The rows and columns of the `similarity` that would be candidates: the nearest, and perhaps the history's."""
    is_candidate = torch.zeros_like(similarity, dtype=torch.bool)
    is_candidate.scatter_(1, similarity.topk(min(shortlist, similarity.shape[1]), sorted=False).indices, True)
    is_candidate[to_tensor(row_ids(histories.offsets)), to_tensor(histories.items)] = with_past
    row, column = is_candidate.nonzero(as_tuple=True)
    return to_array(row), to_array(column)


def _draw_negatives(row: Array, cosines: Array, is_negative: Array, count: int, random: np.random.Generator) -> Array:
    """Draw in proportion to the cubed cosine. The result is how many items each stands for, and 0 if not drawn."""
    place = positions_in_rows(offsets_of(np.bincount(row)))
    cubes = np.zeros((row.max(initial=0) + 1, place.max(initial=0) + 1), np.float32)
    cubes[row, place] = np.maximum(cosines, _MIN_COSINE) ** 3 * is_negative
    drawn, rates = gumbel_top_k(cubes, count, random)
    return (drawn[row, place] / np.maximum(inclusion_chance(rates[row, place]), _MIN_CHANCE)).astype(np.float32)


class RankerTrainer:
    """Trains a ranker by Adam on so many lists at a time, at a learning rate that falls to 0.

    Args:
        settings: The ranker's settings.
        towers: They draw its lists. Their generator also draws its first weights and the order of its steps.
        pairs: How many pairs its lists will come from.
        earlier: The weights to go on from, if it has been trained before.
    """

    def __init__(
        self, settings: AttentionSettings, towers: TwoTowers, pairs: int, earlier: dict[str, Tensor] | None = None
    ) -> None:
        self._settings = settings
        self._towers = towers
        self._pairs = pairs
        n_features = CANDIDATE_FEATURES + towers.pairs.n_statistics
        self._ranker = AttentionRanker(towers.settings.width, settings.width, n_features, towers.random).to(device())
        self._optimiser = torch.optim.Adam(self._ranker.parameters(), betas=ADAM_BETAS, fused=True)
        self._first_rate = settings.learning_rate
        self._is_trained = earlier is not None
        if earlier is not None:
            self._ranker.load_state_dict(earlier)
            self._first_rate *= _RESUMED_RATE
        self._waiting: list[RankingExamples] = []
        self._met = 0  # pairs
        self._learnt = 0

    def meet(self, batch: PairBatch) -> None:
        """Draw the lists of a `batch` that the towers have not learnt from yet."""
        if self._met - self._learnt >= _PAIRS_AT_ONCE:
            self._learn(self._met)
        self._waiting += draw_examples(self._towers, batch, self._settings)
        self._met += len(batch.targets.lengths)

    def finished(self) -> AttentionRanker | None:
        """The ranker, unless no list had a positive."""
        self._learn(self._pairs)
        return self._ranker if self._is_trained else None

    def _learn(self, up_to: int) -> None:
        epochs = self._settings.epochs
        groups, self._waiting = self._waiting, []
        progress = np.linspace(self._learnt, up_to, epochs * len(groups), endpoint=False) / max(self._pairs, 1)
        self._learnt = up_to
        order = np.concatenate([self._towers.random.permutation(len(groups)) for _ in range(epochs)])
        for group, done in zip(order.tolist(), progress.tolist(), strict=True):
            self._step(groups[group], self._first_rate * (1 - done))

    def _step(self, examples: RankingExamples, rate: float) -> None:
        lists = np.arange(examples.candidates.rows)
        for part in slices(len(lists), _LISTS_AT_ONCE if device().type == "cpu" else len(lists)):
            loss = _loss(self._ranker, examples.take(lists[part]), self._settings)
            (loss * len(lists[part]) / len(lists)).backward()
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.step()
        self._optimiser.zero_grad()
        self._is_trained = True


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
