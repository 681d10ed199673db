"""Prediction with symmetric trees, straight from the candidates' features.

CatBoost's own call costs a millisecond before it scores a row, which is much of one request's time.
"""

from typing import Any, NamedTuple

import numpy as np

from nextpick.arrays import Array, kernel, offsets_of

_BLOCK = 256  # rows, few enough that their features stay in cache from tree to tree


class SymmetricTrees(NamedTuple):
    split_offsets: Array  # by tree; every node of a level has the same split
    features: Array
    borders: Array
    leaf_offsets: Array
    leaves: Array
    bias: float

    @classmethod
    def from_catboost(cls, model: dict[str, Any]) -> "SymmetricTrees":
        """From its JSON export. A missing value is never above a border."""
        trees, (scale, bias) = model["oblivious_trees"], model["scale_and_bias"]
        splits = [split for tree in trees for split in tree["splits"] or ()]
        return cls(
            offsets_of([len(tree["splits"] or ()) for tree in trees]),
            np.array([split["float_feature_index"] for split in splits], np.int64),
            np.array([split["border"] for split in splits], np.float32),
            offsets_of([len(tree["leaf_values"]) for tree in trees]),
            scale * np.array([value for tree in trees for value in tree["leaf_values"]], np.float64),
            float(sum(bias)),
        )

    def predict(self, matrix: Array, positions: Array) -> Array:
        """`matrix` is [columns, rows], and `positions` says which column each of the model's features is."""
        return _predict(np.ascontiguousarray(matrix), *self._replace(features=positions[self.features]))


@kernel
def _predict(
    matrix: Array,
    split_offsets: Array,
    features: Array,
    borders: Array,
    leaf_offsets: Array,
    leaves: Array,
    bias: float,
) -> Array:
    scores, leaf = np.full(matrix.shape[1], bias), np.empty(_BLOCK, np.uint32)
    for start in range(0, len(scores), _BLOCK):
        first, size = np.uint64(start), np.uint64(min(_BLOCK, len(scores) - start))
        for tree in range(len(split_offsets) - 1):
            for row in range(size):
                leaf[row] = leaf_offsets[tree]
            for split in range(split_offsets[tree], split_offsets[tree + 1]):
                column, border = np.uint64(features[split]), borders[split]
                bit = np.uint32(1 << (split - split_offsets[tree]))
                for row in range(size):
                    leaf[row] = np.uint32(leaf[row] + (bit if matrix[column, first + row] > border else np.uint32(0)))
            for row in range(size):
                scores[first + row] += leaves[leaf[row]]
    return scores
