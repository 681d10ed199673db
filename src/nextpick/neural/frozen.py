"""Trained layers as kernels. Sums run in a fixed order, so that a batch scores exactly as single queries do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nextpick.kernels.arrays import Array, kernel, vector_kernel

_TILE = 512  # columns, so that their weights stay in the cache for all rows


@dataclass(frozen=True)
class Frozen:
    arrays: Mapping[str, Array]

    def dense(self, name: str, inputs: Array, width: int, gain: float = 1.0, bias: float = 0.0) -> Array:
        return product(inputs, self.arrays[f"{name}.weight"]) + self.arrays[f"{name}.bias"]

    def relu(self, inputs: Array) -> Array:
        return np.maximum(inputs, np.float32(0))

    def concat(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts, axis=1)


def product(left: Array, right: Array) -> Array:
    return _product(np.ascontiguousarray(left, np.float32), right)


@kernel
def _product(left: Array, right: Array) -> Array:
    depth, width = right.shape
    result = np.zeros((len(left), width), np.float32)
    for first in range(0, width, _TILE):
        last = min(first + _TILE, width)
        for row in range(len(left)):
            sums = result[row, first:last]
            for axis in range(0, depth - 3, 4):
                a, b, c, d = left[row, axis], left[row, axis + 1], left[row, axis + 2], left[row, axis + 3]
                p, q = right[axis, first:last], right[axis + 1, first:last]
                r, s = right[axis + 2, first:last], right[axis + 3, first:last]
                for at in range(len(sums)):
                    sums[at] += (a * p[at] + b * q[at]) + (c * r[at] + d * s[at])
            for axis in range(depth - depth % 4, depth):
                a, p = left[row, axis], right[axis, first:last]
                for at in range(len(sums)):
                    sums[at] += a * p[at]
    return result


@vector_kernel
def attend(offsets: Array, asked: Array, history_offsets: Array, keys: Array, values: Array) -> Array:
    """Each candidate's attention over its query's history, and over a blank entry that lets it attend to nothing."""
    width = asked.shape[1]
    result, logits = np.zeros_like(asked), np.empty(len(keys), np.float32)
    for row in range(len(offsets) - 1):
        for candidate in range(offsets[row], offsets[row + 1]):
            highest = np.float32(0)
            for at in range(history_offsets[row], history_offsets[row + 1]):
                dot = np.float32(0)
                for axis in range(width):
                    dot += asked[candidate, axis] * keys[at, axis]
                logits[at] = dot / np.float32(np.sqrt(width))
                highest = max(highest, logits[at])
            total = np.exp(-highest)
            for at in range(history_offsets[row], history_offsets[row + 1]):
                weight = np.exp(logits[at] - highest)
                total += weight
                for axis in range(width):
                    result[candidate, axis] += weight * values[at, axis]
            for axis in range(width):
                result[candidate, axis] /= total
    return result
