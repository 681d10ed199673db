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
        """From the JSON export of a CatBoost `model`. A missing value is never above a border."""
        trees = model["oblivious_trees"]
        scale, bias = model["scale_and_bias"]
        depth = max((len(tree["splits"] or ()) for tree in trees), default=0)
        padded_count = len(trees) + -len(trees) % 4
        padded_depth = depth + depth % 2
        features = np.zeros((padded_count, padded_depth), np.int64)
        borders = np.full((padded_count, padded_depth), np.inf, np.float32)
        leaves = np.zeros((padded_count, 2**padded_depth), np.float32)
        for number, tree in enumerate(trees):
            for level, split in enumerate(tree["splits"] or ()):
                features[number, level] = split["float_feature_index"]
                borders[number, level] = split["border"]
            leaves[number, : len(tree["leaf_values"])] = scale * np.array(tree["leaf_values"])
        return cls(features, borders, leaves, float(sum(bias)))

    def predict(self, matrix: Array, positions: Array) -> Array:
        """Score each row of a `matrix` of [columns, rows]. `positions` has the column of each of the features."""
        return _predict(np.ascontiguousarray(matrix), positions, *self)


@kernel
def _predict(matrix: Array, positions: Array, features: Array, borders: Array, leaves: Array, bias: float) -> Array:
    """Each pass over a block takes two levels of one tree. The leaves of four trees are then added at once."""
    scores = np.full(matrix.shape[1], bias)
    leaf = np.empty((4, _BLOCK), np.uint32)
    for start in range(0, len(scores), _BLOCK):
        first = np.uint64(start)
        size = np.uint64(min(_BLOCK, len(scores) - start))
        for tree in range(len(features)):
            lane = np.uint64(tree % 4)
            for row in range(size):
                leaf[lane, row] = 0
            for level in range(features.shape[1] - 1, 0, -2):
                upper_column = np.uint64(positions[features[tree, level]])
                upper_border = borders[tree, level]
                lower_column = np.uint64(positions[features[tree, level - 1]])
                lower_border = borders[tree, level - 1]
                for row in range(size):
                    high_bit = np.uint32(matrix[upper_column, first + row] > upper_border)
                    low_bit = np.uint32(matrix[lower_column, first + row] > lower_border)
                    leaf[lane, row] = leaf[lane, row] * np.uint32(4) + high_bit * np.uint32(2) + low_bit
            if lane == 3:
                tree0 = np.uint64(tree - 3)
                tree1 = np.uint64(tree - 2)
                tree2 = np.uint64(tree - 1)
                tree3 = np.uint64(tree)
                for row in range(size):
                    pair = leaves[tree0, leaf[0, row]] + leaves[tree1, leaf[1, row]]
                    scores[first + row] += pair + leaves[tree2, leaf[2, row]] + leaves[tree3, leaf[3, row]]
    return scores
