"""The two towers, and one step of their training."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nextpick.kernels.arrays import Array, row_ids
from nextpick.neural.devices import Layers, Table, tensor
from nextpick.neural.histories import Histories
from nextpick.neural.losses import first_scale, supervised_contrastive
from nextpick.neural.modules import dcn, history_weights
from nextpick.neural.pairs import Batch, Lessons
from nextpick.neural.sampling import gumbel_top_k


class Catalogue(NamedTuple):
    """What the items start with, one row each."""

    ids: Array | None  # unit vectors, or None to start from noise
    content: Array  # the reduced texts and images, and the items' numbers
    categories: list[tuple[Array, Array]]  # each column's codes, and their first vectors


class TwoTowers:
    def __init__(self, lessons: Lessons, catalogue: Catalogue, random: np.random.Generator) -> None:
        self.lessons, self.settings, self.random = lessons, lessons.settings, random
        width, sold = self.settings.width, lessons.totals > 0
        ids = np.zeros((lessons.items, width), np.float32)
        ids[sold] = random.normal(0, 0.1 / width**0.5, (sold.sum(), width))
        self.ids = Table(ids if catalogue.ids is None else ids + catalogue.ids)
        self.content = tensor(catalogue.content)
        self.categories = [(codes, Table(vectors)) for codes, vectors in catalogue.categories]
        self.layers = Layers(random)
        self.prior = self.layers.add("prior", random.normal(0, 0.01 / width**0.5, width))  # all of an empty history
        self.scale = self.settings.scale or first_scale(int(sold.sum()))

    def embed(self, items: Array, training: bool = False) -> tuple[Tensor, Tensor]:
        """Unit vectors of distinct items: as parts of a history, and as targets."""
        ids, content, width = self.ids.rows(items), self.settings.content, self.settings.width
        if not content:
            ids = _unit(ids)
            return ids, ids
        if training:
            ids = ids * tensor(self.random.random((len(items), 1)) >= content.id_dropout)
        known, statistics = [self.content.index_select(0, tensor(items))], tensor(self.lessons.statistics(items)) / 4
        for codes, table in self.categories:
            distinct, place = np.unique(codes[items], return_inverse=True)
            known.append(table.rows(distinct).index_select(0, tensor(place)))
        plain = ids + self.layers.dense("content", torch.cat(known, dim=1), width)
        mixed = plain + dcn(self.layers, "item", torch.cat([plain, statistics], dim=1), width)
        hidden = self.layers.dense("target.hidden", torch.cat([mixed, statistics], dim=1), width).relu()
        return _unit(mixed), _unit(mixed + self.layers.dense("target.out", hidden, width, gain=0.3))

    def ask(self, histories: Histories, vectors: Tensor) -> Tensor:
        """Unit queries. The histories' items are rows of `vectors`."""
        weights, row = history_weights(self.layers, tensor(histories.edges)), tensor(row_ids(histories.offsets)).long()
        totals = weights.new_full((len(histories.offsets) - 1,), 1e-20).index_add(0, row, weights)
        sums = functional.embedding_bag(
            tensor(histories.items).long(),
            vectors,
            tensor(histories.offsets[:-1]),
            mode="sum",
            per_sample_weights=weights,
        )
        return _unit(sums / totals[:, None] + self.prior)

    def learn(self, batch: Batch, pace: float) -> None:
        """`pace` scales the learning rates."""
        settings, (histories, targets, *_) = self.settings, batch
        columns, weights = self._columns(batch)
        items, place = numbered(self.lessons.items, columns, histories.items)
        vectors, as_targets = self.embed(items, training=True)
        histories = histories._replace(items=place[histories.items])
        if settings.dropout:
            noise = self.random.integers(256, size=vectors.shape, dtype=np.uint8)
            vectors = vectors * tensor((noise >= 256 * settings.dropout) / np.float32(1 - settings.dropout))
        positives, left_out = (tensor(row_ids(targets.offsets)), tensor(place[targets.values])), None
        if settings.targets == "new":
            scored = histories.items < len(columns)
            left_out = tensor(row_ids(histories.offsets)[scored]), tensor(histories.items[scored])
        queries = self.ask(histories, vectors)
        loss, adapted = supervised_contrastive(
            queries, as_targets[: len(columns)], positives, self.scale, tensor(weights), left_out
        )
        loss.backward()
        self.scale = settings.scale or adapted
        self.layers.step(pace * settings.learning_rate)
        for table in (self.ids, *(table for _, table in self.categories)):
            table.step(pace * settings.id_learning_rate)

    def _columns(self, batch: Batch) -> tuple[Array, Array]:
        """The batch's targets and its negatives, and how many items each stands for."""
        settings, positives = self.settings, batch.targets.values
        drawn, rates = gumbel_top_k(batch.sales**settings.sales_power, settings.negatives, self.random)
        columns = np.union1d(positives, batch.sellers[drawn])
        rate = np.full(self.lessons.items, np.inf)  # a target from outside the best sellers stands for itself alone
        rate[batch.sellers] = rates + len(positives) * batch.sales
        chance = np.maximum(-np.expm1(-rate[columns]), 0.005)
        return columns, (chance**-settings.correction).astype(np.float32)


def numbered(count: int, first: Array, others: Array) -> tuple[Array, Array]:
    """The distinct items `first`, then the rest of `others`; and each item's place among them."""
    extra = np.zeros(count, bool)
    extra[others], extra[first] = True, False
    items, place = np.concatenate([first, np.flatnonzero(extra)]), np.zeros(count, np.int32)
    place[items] = np.arange(len(items))
    return items, place


def _unit(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().sum(dim=1, keepdim=True) + 1e-12).rsqrt()
