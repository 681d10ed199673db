"""Features of any scale and skew as a network's inputs: a signed logarithm, standardised and bounded."""

from typing import NamedTuple

import numpy as np

from nextpick.kernels.arrays import Array, inlined, kernel

_KNEE_QUANTILE = 0.25  # of a feature's sizes: below it the scale is linear, and above it logarithmic
_MOST_DEVIATIONS = 6.0
_MISSING = -2.0  # in standard deviations
_STEPS_PER_DEVIATION = 4096
_ONE_BITS = 0x3F800000
_PER_DOUBLING = 2.0**-23
_BLOCK = 256  # rows


class Scaling(NamedTuple):
    """Each array has one float32 for each feature."""

    inverse_knee: Array
    factor: Array
    shift: Array
    lowest: Array
    highest: Array
    missing: Array

    @classmethod
    def fit(cls, sample: Array) -> "Scaling":
        """From a `sample` of [features, rows]. A value outside its range is taken as the nearest one inside."""
        return cls(*np.array([_fit_feature(values) for values in sample], np.float32).T.copy())

    def apply(self, matrix: Array, positions: Array) -> Array:
        """[rows, features], from a `matrix` of [columns, rows]. `positions` has the column of each feature."""
        return _scaled_rows(np.ascontiguousarray(matrix), positions, np.array(self))


def packed(inputs: Array) -> Array:
    """Scaled `inputs` as int16, which halves the memory of training."""
    return np.rint(inputs * np.float32(_STEPS_PER_DEVIATION)).astype(np.int16)


@kernel
def unpacked(inputs: Array, rows: Array) -> Array:
    """These `rows` of `packed` `inputs`, as float32."""
    result = np.empty((len(rows), inputs.shape[1]), np.float32)
    for at in range(len(rows)):
        row = np.uint64(rows[at])
        for feature in range(inputs.shape[1]):
            result[at, feature] = np.float32(inputs[row, feature]) * np.float32(1 / _STEPS_PER_DEVIATION)
    return result


def _fit_feature(values: Array) -> tuple[float, ...]:
    known = values[np.isfinite(values)]
    sizes = np.abs(known[known != 0])
    inverse_knee = 1 / max(np.quantile(sizes, _KNEE_QUANTILE), 1e-12) if len(sizes) else 1.0
    logs = _signed_logs(known, np.float32(inverse_knee)) if len(known) else np.zeros(1)
    spread = logs.std()
    factor = 1 / spread if spread > 1e-6 else 0.0
    shift = -factor * logs.mean()
    lowest = max(factor * logs.min() + shift, -_MOST_DEVIATIONS)
    highest = min(factor * logs.max() + shift, _MOST_DEVIATIONS)
    missing = _MISSING if np.isnan(values).any() else 0.0  # what training never saw must not move a score
    return inverse_knee, factor, shift, lowest, highest, missing


@inlined
def _signed_log(value: np.float32, inverse_knee: np.float32) -> np.float32:
    """About log2(1 + |value| / knee), with the value's sign. A float's bits are a straight-sided logarithm."""
    bits = np.float32(np.float32(1) + abs(value) * inverse_knee).view(np.int32)
    size = np.float32(np.int32(bits - _ONE_BITS)) * np.float32(_PER_DOUBLING)
    return size if value >= 0 else -size


@inlined
def scale_block(matrix: Array, positions: Array, scaling: Array, first: int, size: int, block: Array) -> None:
    """Write the inputs of `size` rows of the `matrix`, from the `first`, into a `block` of [features, rows].

    `positions` has the column of each feature, and `scaling` is a `Scaling` as one array.
    """
    for feature in range(len(positions)):
        column = np.uint64(positions[feature])
        inverse_knee = scaling[0, feature]
        factor = scaling[1, feature]
        shift = scaling[2, feature]
        lowest = scaling[3, feature]
        highest = scaling[4, feature]
        missing = scaling[5, feature]
        for row in range(np.uint64(size)):
            value = matrix[column, np.uint64(first) + row]
            bounded = min(max(_signed_log(value, inverse_knee) * factor + shift, lowest), highest)
            block[feature, row] = missing if np.isnan(value) else bounded


@kernel
def _signed_logs(values: Array, inverse_knee: np.float32) -> Array:
    logs = np.empty(len(values), np.float64)
    for at in range(len(values)):
        logs[at] = _signed_log(values[at], inverse_knee)
    return logs


@kernel
def _scaled_rows(matrix: Array, positions: Array, scaling: Array) -> Array:
    rows = np.empty((matrix.shape[1], len(positions)), np.float32)
    block = np.empty((len(positions), _BLOCK), np.float32)
    for first in range(0, len(rows), _BLOCK):
        size = min(_BLOCK, len(rows) - first)
        scale_block(matrix, positions, scaling, first, size, block)
        for row in range(size):
            for feature in range(len(positions)):
                rows[first + row, feature] = block[feature, row]
    return rows
