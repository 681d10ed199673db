"""Weighted draws without replacement."""

import numpy as np

from nextpick.kernels.arrays import Array


def gumbel_top_k(weights: Array, k: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Which entries of each row are drawn, and a rate: each had the chance 1 - exp(-rate) of it.

    ln w + g with Gumbel noise g orders as e / w with exponential noise e does, which saves two logarithms.
    """
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        keys = random.standard_exponential(weights.shape) / weights
        threshold = np.partition(keys, k, axis=-1)[..., k, None] if weights.shape[-1] > k else np.inf
        return keys < threshold, np.where(weights > 0, weights * threshold, 0)
