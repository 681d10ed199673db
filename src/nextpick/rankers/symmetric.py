"""Prediction with symmetric trees, straight from the candidates' features.

CatBoost's own call costs a millisecond before it scores a row, which is much of one request's time.
"""

from typing import Any, NamedTuple

import numpy as np

from nextpick.kernels.arrays import Array, kernel

_BLOCK = 512  # rows, few enough that their features stay in cache from tree to tree


class SymmetricTrees(NamedTuple):
    """Padded to an even depth and to a multiple of four trees, since the kernel takes that many at a time."""

    features: Array  # [trees, levels]: every node of a level has the same split
    borders: Array
    leaves: Array  # [trees, 2 ** levels]
    bias: float

    @classmethod
    def from_catboost(cls, model: dict[str, Any]) -> "SymmetricTrees":
        """From its JSON export. A missing value is never above a border."""
        trees, (scale, bias) = model["oblivious_trees"], model["scale_and_bias"]
        depth = max((len(tree["splits"] or ()) for tree in trees), default=0)
        shape = len(trees) + -len(trees) % 4, depth + depth % 2
        features, borders = np.zeros(shape, np.int64), np.full(shape, np.inf, np.float32)
        leaves = np.zeros((shape[0], 2 ** shape[1]), np.float32)
        for at, tree in enumerate(trees):
            for level, split in enumerate(tree["splits"] or ()):
                features[at, level], borders[at, level] = split["float_feature_index"], split["border"]
            leaves[at, : len(tree["leaf_values"])] = scale * np.array(tree["leaf_values"])
        return cls(features, borders, leaves, float(sum(bias)))

    def predict(self, matrix: Array, positions: Array) -> Array:
        """`matrix` is [columns, rows], and `positions` says which column each of the model's features is."""
        return _predict(np.ascontiguousarray(matrix), positions, *self)


@kernel
def _predict(matrix: Array, positions: Array, features: Array, borders: Array, leaves: Array, bias: float) -> Array:
    scores, leaf = np.full(matrix.shape[1], bias), np.empty((4, _BLOCK), np.uint32)
    for start in range(0, len(scores), _BLOCK):
        first, size = np.uint64(start), np.uint64(min(_BLOCK, len(scores) - start))
        for tree in range(len(features)):
            lane = np.uint64(tree % 4)
            for row in range(size):
                leaf[lane, row] = 0
            for level in range(features.shape[1] - 1, 0, -2):
                upper, upper_border = np.uint64(positions[features[tree, level]]), borders[tree, level]
                lower, lower_border = np.uint64(positions[features[tree, level - 1]]), borders[tree, level - 1]
                for row in range(size):
                    high, low = matrix[upper, first + row] > upper_border, matrix[lower, first + row] > lower_border
                    leaf[lane, row] = leaf[lane, row] * np.uint32(4) + np.uint32(high) * np.uint32(2) + np.uint32(low)
            if lane == 3:
                a, b, c, d = np.uint64(tree - 3), np.uint64(tree - 2), np.uint64(tree - 1), np.uint64(tree)
                for row in range(size):
                    pair = leaves[a, leaf[0, row]] + leaves[b, leaf[1, row]]
                    scores[first + row] += pair + leaves[c, leaf[2, row]] + leaves[d, leaf[3, row]]
    return scores
