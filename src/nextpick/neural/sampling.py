"""Weighted draws without replacement."""

import numpy as np

from nextpick.kernels.arrays import Array


def gumbel_top_k(weights: Array, k: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Which entries of each row are drawn, and each entry's rate, for `inclusion_chance`.

    ln w + g with Gumbel noise g orders as e / w with exponential noise e does, which saves two logarithms.

    Args:
        weights: [..., entries]. An entry with weight 0 is never drawn.
        k: How many to draw from each row.
        random: Draws the noise.
    """
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        keys = random.standard_exponential(weights.shape) / weights
        threshold = np.array(np.inf)
        if weights.shape[-1] > k:
            threshold = np.partition(keys, k, axis=-1)[..., k, None]
        rates = np.where(weights > 0, weights * threshold, 0)
        return keys < threshold, rates


def inclusion_chance(rates: Array) -> Array:
    """The chance that entries with these `rates` had of being drawn: 1 - exp(-rate)."""
    return -np.expm1(-rates)
