"""The networks. `export.py` turns those that a request needs into ONNX graphs: run it after changing one.

Their first weights come from the generator that they are given, never from PyTorch's global one.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nextpick.kernels.arrays import Array
from nextpick.neural.histories import EDGE_FEATURES

_EDGE_WIDTH = 16
_DEEP_WIDTH = 48


class Dense(nn.Linear):
    """A linear layer with seeded normal weights.

    Args:
        inputs: The width of its input.
        outputs: The width of its output.
        random: Draws the first weights.
        gain: The spread of its first outputs, for inputs with a spread of 1.
        bias: The first bias.
    """

    def __init__(
        self, inputs: int, outputs: int, random: np.random.Generator, gain: float = 1.0, bias: float = 0.0
    ) -> None:
        super().__init__(inputs, outputs)
        deviation = gain / max(inputs, 1) ** 0.5
        self.weight = nn.Parameter(_floats(random.normal(0, deviation, (outputs, inputs))))
        nn.init.constant_(self.bias, bias)

    def reset_parameters(self) -> None:
        """Do nothing, where `nn.Linear` would draw from the global generator."""


class TwoLayers(nn.Module):
    """Two layers with a ReLU between them.

    Args:
        hidden: The first layer.
        out: The second layer.
    """

    def __init__(self, hidden: Dense, out: Dense) -> None:
        super().__init__()
        self.hidden = hidden
        self.out = out

    def forward(self, inputs: Tensor) -> Tensor:
        """The outputs for `inputs`, which are [..., width]."""
        return self.out(self.hidden(inputs).relu())


class CrossLayer(nn.Module):
    """DCNv2's low-rank layer: x0 * (U V' x + b) + x.

    Args:
        width: The width of its inputs and its output.
        random: Draws the first weights.
    """

    def __init__(self, width: int, random: np.random.Generator) -> None:
        super().__init__()
        rank = max(width // 4, 1)
        self.down = Dense(width, rank, random)
        self.up = Dense(rank, width, random, gain=0.1)

    def forward(self, first: Tensor, previous: Tensor) -> Tensor:
        """Cross `first`, the network's input x0, with `previous`, the last layer's output x."""
        return first * self.up(self.down(previous)) + previous


class DeepCross(nn.Module):
    """DCNv2: two cross layers beside a deep one.

    Args:
        inputs: The width of its input.
        outputs: The width of its output.
        random: Draws the first weights.
    """

    def __init__(self, inputs: int, outputs: int, random: np.random.Generator) -> None:
        super().__init__()
        self.cross0 = CrossLayer(inputs, random)
        self.cross1 = CrossLayer(inputs, random)
        self.deep = Dense(inputs, _DEEP_WIDTH, random)
        self.out = Dense(inputs + _DEEP_WIDTH, outputs, random, gain=0.3)

    def forward(self, inputs: Tensor) -> Tensor:
        """The outputs for `inputs`, which are [rows, width]."""
        crossed = self.cross0(inputs, inputs)
        crossed = self.cross1(inputs, crossed)
        deep = self.deep(inputs).relu()
        return self.out(torch.cat([crossed, deep], dim=1))


class ItemTower(nn.Module):
    """Mixes an item's id embedding with its content, its categories and its sales.

    Args:
        width: The width of the embeddings.
        modalities: How many columns each part of an item's content has, its categories' embeddings last.
        statistics: How many sales statistics an item has.
        side_by_side: Whether DCNv2 reads the id and each modality apart, and not their sum.
        random: Draws the first weights.
    """

    def __init__(
        self, width: int, modalities: list[int], statistics: int, side_by_side: bool, random: np.random.Generator
    ) -> None:
        super().__init__()
        self.content = Dense(sum(modalities), width, random)
        self.modalities = modalities if side_by_side else []
        self.narrowings = nn.ModuleList(Dense(inputs, min(inputs, width // 2), random) for inputs in self.modalities)
        crossed = width + sum(layer.out_features for layer in self.narrowings) + statistics
        self.mix = DeepCross(crossed, width, random)
        self.target = TwoLayers(
            hidden=Dense(width + statistics, width, random),
            out=Dense(width, width, random, gain=0.3),
        )

    def forward(self, ids: Tensor, content: Tensor, statistics: Tensor) -> tuple[Tensor, Tensor]:
        """The items' unit vectors as parts of a history, and as targets.

        Args:
            ids: [items, width]: the embeddings of their ids.
            content: [items, columns]: their content and their categories' embeddings.
            statistics: [items, statistics]: their sales.
        """
        statistics = statistics / 4
        plain = ids + self.content(content)
        crossed = [plain]
        if self.modalities:
            parts = content.split(self.modalities, dim=1)
            crossed = [ids, *(narrow(part) for narrow, part in zip(self.narrowings, parts, strict=True))]
        mixed = plain + self.mix(torch.cat([*crossed, statistics], dim=1))
        targets = mixed + self.target(torch.cat([mixed, statistics], dim=1))
        return unit_length(mixed), unit_length(targets)


class QueryTower(nn.Module):
    """The mean of a history's item vectors, each weighted by (1/2)^relu(e), where e comes from its edge features.

    Args:
        width: The width of the vectors.
        random: Draws the first weights.
    """

    def __init__(self, width: int, random: np.random.Generator) -> None:
        super().__init__()
        self.edge = TwoLayers(
            hidden=Dense(EDGE_FEATURES, _EDGE_WIDTH, random),
            out=Dense(_EDGE_WIDTH, 1, random, gain=0.1, bias=3.0),  # well above 0, where the ReLU lets it learn
        )
        self.prior = nn.Parameter(_floats(random.normal(0, 0.01 / width**0.5, width)))  # all of an empty history

    def forward(self, item_vectors: Tensor, edges: Tensor, rows: Tensor, lengths: Tensor) -> Tensor:
        """[queries, width]: the unit query vectors.

        Args:
            item_vectors: [entries, width]: the histories' items, one history after another.
            edges: [entries, EDGE_FEATURES]: their edge features.
            rows: [entries]: the query that each belongs to.
            lengths: [queries]: how many entries each has.
        """
        queries = lengths.shape[0]
        weights = 0.5 ** self.edge(edges).relu()
        totals = weights.new_full((queries, 1), 1e-20).index_add(0, rows, weights)
        sums = weights.new_zeros((queries, item_vectors.shape[1])).index_add(0, rows, weights * item_vectors)
        return unit_length(sums / totals + self.prior)


class Similarity(nn.Module):
    """The cosine of every query with every item."""

    def forward(self, queries: Tensor, items: Tensor) -> Tensor:
        """[queries, items], from the unit vectors `queries`, in rows, and `items`, in columns."""
        return queries @ items


class AttentionRanker(DeepCross):
    """Each candidate attends to the history, and DCNv2 scores the result with the candidate's features.

    Args:
        item_width: The width of the item vectors.
        width: The width of the attention.
        features: How many features a candidate has.
        random: Draws the first weights.
    """

    def __init__(self, item_width: int, width: int, features: int, random: np.random.Generator) -> None:
        super().__init__(2 * width + features, 1, random)
        self.query = Dense(item_width, width, random, gain=2.0)
        self.key = Dense(item_width + EDGE_FEATURES, width, random)
        self.value = Dense(item_width + EDGE_FEATURES, width, random)

    def forward(  # type: ignore[override]
        self, candidates: Tensor, features: Tensor, history: Tensor, padding: Tensor
    ) -> Tensor:
        """[lists, candidates]: the scores.

        Args:
            candidates: [lists, candidates, item width]: the candidates' vectors.
            features: [lists, candidates, features]: their features.
            history: [lists, entries, item width + EDGE_FEATURES]: the history's vectors and edge features.
            padding: [lists, heads, entries]: 0 for an entry of the history, and minus infinity beyond its end.
        """
        queries = self.query(candidates)
        attended = attend(queries, self.key(history), self.value(history), padding)
        inputs = torch.cat([attended, queries * attended, features], dim=2)
        scores = super().forward(inputs.flatten(0, 1))
        return scores.view(candidates.shape[:2])


def attend(queries: Tensor, keys: Tensor, values: Tensor, padding: Tensor) -> Tensor:
    """Attention with one more entry of zeros, which lets a query attend to nothing.

    Args:
        queries: [lists, candidates, width].
        keys: [lists, entries, width].
        values: [lists, entries, width].
        padding: [lists, heads, entries], added to the logits. Its shape says how many heads share the width.
    """
    keys = functional.pad(keys, (0, 0, 0, 1))
    values = functional.pad(values, (0, 0, 0, 1))
    padding = functional.pad(padding, (0, 1))
    heads = padding.shape[1]
    queries, keys, values = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in (queries, keys, values))
    attended = functional.scaled_dot_product_attention(queries, keys, values, attn_mask=padding[:, :, None])
    return attended.transpose(1, 2).flatten(2)


def sparse_embedding(vectors: Array) -> nn.Embedding:
    """A table that starts as `vectors`. Its gradient is sparse, so that a step costs only the rows that it used."""
    return nn.Embedding.from_pretrained(_floats(vectors), freeze=False, sparse=True)


def unit_length(vectors: Tensor) -> Tensor:
    """The rows of `vectors`, scaled to length 1. Rows of zeros stay so."""
    squares = vectors.square().sum(dim=-1, keepdim=True)
    return vectors * squares.clamp(min=1e-12).rsqrt()  # the exporter would drop so small a summand


def stored_weights(module: nn.Module, prefix: str = "") -> dict[str, Array]:
    """The parameters of `module` as a state holds them: named with `prefix`, and matrices as [inputs, outputs]."""
    weights = {}
    for name, parameter in module.named_parameters():
        weights[prefix + name] = parameter.detach().t().cpu().numpy().copy()
    return weights


def _floats(array: Array) -> Tensor:
    return torch.tensor(array, dtype=torch.float32)
