"""The contrastive loss of the towers, and the ranker's three."""

import math
from typing import Any

import torch
from torch import Tensor

Cells = tuple[Tensor, Tensor]  # rows and columns of the matrix of queries by items

_MIN_SCALE = 1.0
_MAX_SCALE = 40.0
_SATURATED = 20.0  # beyond this a sigmoid's gradients become denormal numbers, on which a processor crawls


class _Partition(torch.autograd.Function):
    """Each row's weighted sum of exp(query . item). It passes over the big matrix far less often than autograd."""

    @staticmethod
    def forward(context: Any, queries: Tensor, items: Tensor, weights: Tensor, left_out: Cells | None) -> Tensor:
        terms = (queries @ items.T).exp_()  # scaled cosines are too small to overflow
        if left_out is not None:
            terms[left_out] = 0
        context.save_for_backward(queries, items, weights, terms)
        return terms @ weights

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        queries, items, weights, terms = context.saved_tensors
        gradient = gradient[:, None]
        weights = weights[:, None]
        query_gradient = gradient * (terms @ (items * weights))
        item_gradient = weights * (terms.T @ (queries * gradient))
        return query_gradient, item_gradient, None, None


def supervised_contrastive(
    queries: Tensor, items: Tensor, positives: Cells, scale: float, weights: Tensor, left_out: Cells | None = None
) -> tuple[Tensor, float]:
    """The loss, averaged over the queries that have a positive, and AdaCos's next scale.

    Args:
        queries: [queries, width]: unit vectors.
        items: [items, width]: unit vectors.
        positives: Each query's targets.
        scale: What the cosines are multiplied by.
        weights: [items]: how many times each counts in the denominator.
        left_out: What does not count in the denominator at all.
    """
    row, column = positives
    counts = torch.bincount(row, minlength=len(queries))
    partition = _Partition.apply(queries * scale, items, weights, left_out)[counts > 0]
    cosines = (queries.index_select(0, row) * items.index_select(0, column)).sum(dim=1)
    positive_logits = scale * (cosines / counts[row]).sum()
    loss = (partition.log().sum() - positive_logits) / len(partition)
    return loss, _adacos_scale(partition, cosines, weights[column], scale)


@torch.no_grad()
def _adacos_scale(partition: Tensor, cosines: Tensor, weights: Tensor, scale: float) -> float:
    """`cosines` and `weights` are those of the positives."""
    positive_mass = ((scale * cosines).exp() * weights).sum()
    negative_mass = float(partition.sum() - positive_mass) / len(partition)
    median_angle = float(cosines.median().clamp(-1, 1).acos())
    next_scale = math.log(max(negative_mass, 1.0)) / math.cos(min(math.pi / 4, median_angle))
    return min(max(next_scale, _MIN_SCALE), _MAX_SCALE)


def first_scale(classes: int) -> float:
    """AdaCos's starting scale for a softmax over `classes` items."""
    return math.sqrt(2) * math.log(max(classes - 1, 3))


def ranking_loss(name: str, scores: Tensor, labels: Tensor, weights: Tensor, temperature: float = 0.1) -> Tensor:
    """A loss on the positives' smoothed ranks, averaged over the lists that have a positive.

    Args:
        name: "approx-ndcg", "rank-difference" or "squared-rank-difference".
        scores: [lists, candidates].
        labels: [lists, candidates]: true for a positive.
        weights: [lists, candidates]: how many items each stands for, which is 0 for padding and 1 for a positive.
        temperature: The difference in score over which a rank is smoothed.
    """
    row, column = labels.nonzero(as_tuple=True)
    margins = (scores.index_select(0, row) - scores[row, column, None]) / temperature
    above = margins.clamp(-_SATURATED, _SATURATED).sigmoid()
    counts = labels.sum(dim=1)
    n_lists = (counts > 0).sum()
    if name == "approx-ndcg":
        ranks = 0.5 + (above * weights[row]).sum(dim=1)  # the other half is the item against itself
        ideal_ranks = torch.arange(labels.shape[1], device=scores.device) + 1.0
        ideal_gains = _discount(ideal_ranks).cumsum(0)[counts[row] - 1]
        return -(_discount(ranks) / ideal_gains).sum() / n_lists
    # Ideally a positive has only positives above it, so the difference is the negatives that are.
    negative_weights = weights * ~labels
    difference = (above * negative_weights[row]).sum(dim=1)
    if name == "squared-rank-difference":
        difference = difference.square()
    return (difference / counts[row]).sum() / n_lists


def _discount(ranks: Tensor) -> Tensor:
    return 1 / torch.log2(1 + ranks)
