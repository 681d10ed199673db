"""The two towers, and their training."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nextpick.kernels.arrays import Array, row_ids
from nextpick.neural.devices import device, to_tensor
from nextpick.neural.histories import Histories
from nextpick.neural.losses import first_scale, supervised_contrastive
from nextpick.neural.modules import ItemTower, QueryTower, sparse_embedding, unit_length
from nextpick.neural.optimisers import Optimisers
from nextpick.neural.pairs import PairBatch, TrainingPairs
from nextpick.neural.sampling import gumbel_top_k, inclusion_chance
from nextpick.neural.settings import ID_DROPOUT, REFRESHED

_MIN_CHANCE = 0.005  # of a negative's draw, which bounds its weight


class ItemInputs(NamedTuple):
    """What the items start with, one row each."""

    ids: Array | None  # unit vectors, or None to start from noise
    content: Array  # the reduced texts and images, and the items' numbers
    categories: list[tuple[Array, Array]]  # each column's codes, and their first vectors
    modalities: tuple[int, ...] = ()  # how many of the content's columns each has


class TwoTowers(nn.Module):
    """The embedding tables, the item tower and the query tower.

    Args:
        pairs: The training pairs, with the settings and the items' sales.
        inputs: What the items start with.
        random: Draws the first weights and the dropout.
    """

    def __init__(self, pairs: TrainingPairs, inputs: ItemInputs, random: np.random.Generator) -> None:
        super().__init__()
        self.pairs = pairs
        self.settings = pairs.settings
        self.random = random
        width = self.settings.width

        seen = pairs.event_counts > 0
        ids = np.zeros((pairs.n_items, width), np.float32)
        ids[seen] = random.normal(0, 0.1 / width**0.5, (seen.sum(), width))
        if inputs.ids is not None:
            ids += inputs.ids
        self.ids = sparse_embedding(ids)

        self.register_buffer("content", torch.from_numpy(inputs.content), persistent=False)
        self.category_codes = [codes for codes, _ in inputs.categories]
        self.categories = nn.ModuleList(sparse_embedding(vectors) for _, vectors in inputs.categories)
        self.query_tower = QueryTower(width, random)
        if self.settings.content:
            modalities = [*inputs.modalities, *(table.embedding_dim for table in self.categories)]
            side_by_side = self.settings.cross == "side-by-side"
            self.item_tower = ItemTower(width, modalities, pairs.n_statistics, side_by_side, random)

    def embed_items(self, items: Array, id_dropout: bool = False) -> tuple[Tensor, Tensor]:
        """The items' unit vectors as parts of a history, and as targets.

        Args:
            items: Distinct item numbers.
            id_dropout: Whether to hide some ids, so that content learns to stand alone.
        """
        index = to_tensor(items).long()
        ids = self.ids(index)
        if not self.settings.content:
            vectors = unit_length(ids)
            return vectors, vectors
        if id_dropout:
            kept = self.random.random((len(items), 1)) >= ID_DROPOUT
            ids = ids * to_tensor(kept)
        content = [self.content.index_select(0, index)]
        for codes, table in zip(self.category_codes, self.categories, strict=True):
            content.append(table(to_tensor(codes[items])))
        statistics = to_tensor(self.pairs.statistics(items))
        return self.item_tower(ids, torch.cat(content, dim=1), statistics)

    def embed_queries(self, histories: Histories, vectors: Tensor) -> Tensor:
        """The unit query vectors of `histories`, whose items are rows of `vectors`."""
        return self.query_tower(
            item_vectors=vectors.index_select(0, to_tensor(histories.items).long()),
            edges=to_tensor(histories.edges),
            rows=to_tensor(row_ids(histories.offsets)).long(),
            lengths=to_tensor(histories.lists.lengths),
        )


class TowerTrainer:
    """Trains new towers a batch at a time.

    Args:
        pairs: The training pairs, with the settings.
        inputs: What the items start with.
        random: Draws the first weights, the negatives and the dropout.
    """

    def __init__(self, pairs: TrainingPairs, inputs: ItemInputs, random: np.random.Generator) -> None:
        self.settings = pairs.settings
        self.n_items = pairs.n_items
        self.random = random
        self.towers = TwoTowers(pairs, inputs, random).to(device())
        self.scale = self.settings.scale or first_scale(int(np.count_nonzero(pairs.event_counts)))
        self.steps = 0
        self._kept: Tensor | None = None  # each item's vector for histories, as it was last computed
        self._computed_at = np.zeros(self.n_items, np.int64)  # steps

        layers = list(self.towers.query_tower.parameters())
        if self.settings.content:
            layers += self.towers.item_tower.parameters()
        tables = dict.fromkeys((self.towers.ids, *self.towers.categories), self.settings.id_learning_rate)
        self.optimisers = Optimisers(layers, self.settings.learning_rate, tables)

    def state_dict(self) -> dict[str, Any]:
        """All that it has learnt, for `load_state_dict`."""
        return {"towers": self.towers.state_dict(), "optimisers": self.optimisers.state_dicts(), "scale": self.scale}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from the `state` of a trainer with the same items and settings."""
        self.towers.load_state_dict(state["towers"])
        self.optimisers.load_state_dicts(state["optimisers"])
        self.scale = state["scale"]

    def step(self, batch: PairBatch) -> None:
        """Learn from `batch`."""
        loss, next_scale = self._loss(batch)
        self.optimisers.step(loss)
        self.scale = self.settings.scale or next_scale
        self.steps += 1

    def _loss(self, batch: PairBatch) -> tuple[Tensor, float]:
        scored_items, weights = self._scored_items(batch)
        items, position = renumber(self.n_items, scored_items, batch.histories.items)
        others = items[len(scored_items) :]
        others[:] = others[np.argsort(self._computed_at[others], kind="stable")]
        position[items] = np.arange(len(items))
        histories = batch.histories._replace(items=position[batch.histories.items])
        vectors, targets = self._embedded(items, len(scored_items) + REFRESHED)
        queries = self.towers.embed_queries(histories, self._with_dropout(vectors))

        positives = (to_tensor(row_ids(batch.targets.offsets)), to_tensor(position[batch.targets.values]))
        left_out = None
        if self.settings.targets == "new":
            scored = histories.items < len(scored_items)
            left_out = (to_tensor(row_ids(histories.offsets)[scored]), to_tensor(histories.items[scored]))
        targets = targets[: len(scored_items)]
        return supervised_contrastive(queries, targets, positives, self.scale, to_tensor(weights), left_out)

    def _embedded(self, items: Array, fresh: int) -> tuple[Tensor, Tensor]:
        """All `items` as parts of histories, and the first `fresh` as targets. The rest keep their last vectors.

        In a large catalogue, most of a step would go to items that are only somewhere in a history.
        """
        if not self.settings.content or self.n_items <= fresh:
            return self.towers.embed_items(items, id_dropout=True)
        if self._kept is None:
            with torch.no_grad():
                self._kept, _ = self.towers.embed_items(np.arange(self.n_items))
        vectors, targets = self.towers.embed_items(items[:fresh], id_dropout=True)
        index = to_tensor(items).long()
        self._kept[index[:fresh]] = vectors.detach()
        self._computed_at[items[:fresh]] = self.steps + 1
        return torch.cat([vectors, self._kept[index[fresh:]]]), targets

    def _with_dropout(self, vectors: Tensor) -> Tensor:
        """PyTorch's own dropout takes no generator."""
        rate = self.settings.dropout
        if not rate:
            return vectors
        noise = self.random.integers(256, size=vectors.shape, dtype=np.uint8)
        kept = noise >= 256 * rate
        return vectors * to_tensor(kept / np.float32(1 - rate))

    def _scored_items(self, batch: PairBatch) -> tuple[Array, Array]:
        """The batch's targets and its negatives, and how many items each stands for."""
        positives = batch.targets.values
        draw_weights = batch.sales_shares**self.settings.sales_power
        drawn, draw_rates = gumbel_top_k(draw_weights, self.settings.negatives, self.random)
        items = np.union1d(positives, batch.best_sellers[drawn])
        rates = np.full(self.n_items, np.inf)  # a target from outside the best sellers stands for itself alone
        rates[batch.best_sellers] = draw_rates + len(positives) * batch.sales_shares
        chances = np.maximum(inclusion_chance(rates[items]), _MIN_CHANCE)
        weights = chances**-self.settings.correction
        return items, weights.astype(np.float32)


def renumber(n_items: int, first: Array, others: Array) -> tuple[Array, Array]:
    """The items that a batch uses, and every item's position among them.

    Args:
        n_items: A bound on the item numbers.
        first: Distinct items, which come first and keep their order.
        others: More items, which may repeat.
    """
    is_extra = np.zeros(n_items, bool)
    is_extra[others] = True
    is_extra[first] = False
    items = np.concatenate([first, np.flatnonzero(is_extra)])
    position = np.zeros(n_items, np.int32)
    position[items] = np.arange(len(items))
    return items, position
