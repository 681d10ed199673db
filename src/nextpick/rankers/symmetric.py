"""Scores and their reasons from symmetric trees, straight from the candidates' features.

CatBoost's own call costs a millisecond before it scores a row, and its attribution is forty times slower than this.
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
    covers: Array  # [trees, 2 ** levels]: the weight of the training rows in each leaf
    bias: Array  # of no dimensions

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
        covers = np.zeros_like(leaves)
        for number, tree in enumerate(trees):
            for level, split in enumerate(tree["splits"] or ()):
                features[number, level] = split["float_feature_index"]
                borders[number, level] = split["border"]
            leaves[number, : len(tree["leaf_values"])] = scale * np.array(tree["leaf_values"])
            covers[number, : len(tree["leaf_weights"])] = tree["leaf_weights"]
        return cls(features, borders, leaves, covers, np.array(float(sum(bias))))

    def predict(self, matrix: Array, positions: Array) -> Array:
        """Score each row of a `matrix` of [columns, rows]. `positions` has the column of each of the features."""
        return _predict(
            np.ascontiguousarray(matrix), positions, self.features, self.borders, self.leaves, self.bias.item()
        )

    def node_steps(self) -> Array:
        """[trees, nodes]: each node's mean score less its parent's. Node n has the children 2n and 2n + 1.

        The root is node 1, and splits by the last level, as in CatBoost's own approximate attribution.
        """
        means = self.leaves.astype(np.float64)
        covers = self.covers.astype(np.float64)
        steps = np.zeros((len(means), 2 * means.shape[1]), np.float32)
        while (width := means.shape[1]) > 1:
            totals = means * covers
            covers = covers[:, ::2] + covers[:, 1::2]
            parents = (totals[:, ::2] + totals[:, 1::2]) / np.where(covers > 0, covers, 1)
            steps[:, width : 2 * width] = means - parents.repeat(2, axis=1)
            means = parents
        return steps

    def attribute(self, matrix: Array, steps: Array) -> Array:
        """What each entry of a `matrix` of [features, rows] adds to its row's score, given the `node_steps`.

        Each split on a row's path is credited with the step that it takes (Saabas, 2014).
        """
        return _attribute(np.ascontiguousarray(matrix), self.features, self.borders, steps)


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


@kernel
def _attribute(matrix: Array, features: Array, borders: Array, steps: Array) -> Array:
    added = np.zeros(matrix.shape, np.float32)
    node = np.empty(_BLOCK, np.uint32)
    for start in range(0, matrix.shape[1], _BLOCK):
        first = np.uint64(start)
        size = np.uint64(min(_BLOCK, matrix.shape[1] - start))
        for tree in range(np.uint64(len(features))):
            for row in range(size):
                node[row] = 1
            for level in range(features.shape[1] - 1, -1, -1):
                column = np.uint64(features[tree, level])
                border = borders[tree, level]
                for row in range(size):
                    node[row] = node[row] * np.uint32(2) + np.uint32(matrix[column, first + row] > border)
                for row in range(size):
                    added[column, first + row] += steps[tree, node[row]]
    return added
