"""The contrastive loss of the towers, and the ranker's three."""

import math
from typing import Any

import torch
from torch import Tensor

Pairs = tuple[Tensor, Tensor]  # rows and columns
_SCALES = (1.0, 40.0)


class _Partition(torch.autograd.Function):
    """Each row's weighted sum of exp(query . item). It passes over the big matrix far less often than autograd."""

    @staticmethod
    def forward(context: Any, queries: Tensor, items: Tensor, weights: Tensor, left_out: Pairs | None) -> Tensor:
        terms = (queries @ items.T).exp_()  # scaled cosines are too small to overflow
        if left_out is not None:
            terms[left_out] = 0
        context.save_for_backward(queries, items, weights, terms)
        return terms @ weights

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, Tensor, None, None]:
        queries, items, weights, terms = context.saved_tensors
        slope, weights = slope[:, None], weights[:, None]
        return slope * (terms @ (items * weights)), weights * (terms.T @ (queries * slope)), None, None


def supervised_contrastive(
    queries: Tensor, items: Tensor, positives: Pairs, scale: float, weights: Tensor, left_out: Pairs | None = None
) -> tuple[Tensor, float]:
    """The loss over unit vectors, and AdaCos's next scale. An item counts `weights` times in the denominator."""
    row, column = positives
    counts = torch.bincount(row, minlength=len(queries))
    anchors = counts > 0
    partition = _Partition.apply(queries * scale, items, weights, left_out)[anchors]
    cosines = (queries.index_select(0, row) * items.index_select(0, column)).sum(dim=1)
    loss = (partition.log().sum() - scale * (cosines / counts[row]).sum()) / len(partition)
    with torch.no_grad():
        negatives = (partition.sum() - ((scale * cosines).exp() * weights[column]).sum()) / len(partition)
        angle = float(cosines.median().clamp(-1, 1).acos())
    adapted = math.log(max(float(negatives), 1.0)) / math.cos(min(math.pi / 4, angle))
    return loss, min(max(adapted, _SCALES[0]), _SCALES[1])


def first_scale(classes: int) -> float:
    return math.sqrt(2) * math.log(max(classes - 1, 3))


def ranking_loss(name: str, scores: Tensor, labels: Tensor, weights: Tensor, temperature: float = 0.1) -> Tensor:
    """Over [lists, places]. An entry stands for `weights` items: 0 for padding, and 1 for a positive."""
    row, column = labels.nonzero(as_tuple=True)
    above = torch.sigmoid((scores.index_select(0, row) - scores[row, column, None]) / temperature)
    ranks = 0.5 + (above * weights[row]).sum(dim=1)  # the other half is the item against itself
    counts = labels.sum(dim=1)
    lists = (counts > 0).sum()
    if name == "approx-ndcg":
        ideal = (1 / torch.log2(torch.arange(labels.shape[1], device=scores.device) + 2.0)).cumsum(0)
        return -(1 / torch.log2(1 + ranks) / ideal[counts[row] - 1]).sum() / lists
    # Ideally a positive has only positives above it, so the difference is the negatives that are.
    difference = (above * (weights * ~labels)[row]).sum(dim=1)
    return (difference ** (2 if name == "squared-rank-difference" else 1) / counts[row]).sum() / lists
