"""Dense layers with rectified units between them, in one flat array of weights."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from nextpick.kernels.arrays import Array, fused_kernel, inlined
from nextpick.kernels.dense import BLOCK, dense
from nextpick.rankers.network.scaling import scale_block

_START_LOG_ODDS = -4.0  # about a candidate's usual ones


@dataclass(frozen=True)
class Perceptron:
    """Several networks of one shape, whose outputs are averaged.

    Attributes:
        widths: Those of the inputs, of each hidden layer, and last 1.
        weights: [members, parameters]: each layer's [inputs, outputs] matrix and then its biases.
    """

    widths: tuple[int, ...]
    weights: Array

    @classmethod
    def random(cls, widths: tuple[int, ...], members: int, seed: int) -> "Perceptron":
        """So many untrained `members` with layers of these `widths`, as the `seed` draws them."""
        bounds = np.concatenate([np.full((inputs + 1) * outputs, inputs**-0.5) for inputs, outputs in pairwise(widths)])
        weights = np.random.default_rng(seed).uniform(-bounds, bounds, (members, len(bounds)))
        weights[:, -1] = _START_LOG_ODDS
        return cls(widths, weights.astype(np.float32))

    def predict(self, matrix: Array, positions: Array, scaling: Array) -> Array:
        """Score each row of a `matrix` of [columns, rows], with the `positions` and `scaling` of `scale_block`.

        Every sum has a fixed order, so that no row's score depends on the others.
        """
        return _predict(np.ascontiguousarray(matrix), positions, scaling, self._widths, self.weights)

    def attribute(self, inputs: Array) -> Array:
        """What each of the `inputs`, as [rows, features], adds to its row's score over that of all zeros.

        This is DeepLIFT's rescale rule (Shrikumar, Greenside and Kundaje, 2017), whose parts add up exactly.
        """
        slopes = [_secant_slopes(layers_of(member, self.widths), inputs) for member in self.weights]
        return inputs * np.mean(slopes, axis=0)

    @cached_property
    def _widths(self) -> Array:
        return np.array(self.widths)


def layers_of(weights: Array, widths: tuple[int, ...]) -> list[tuple[Array, Array]]:
    """Views of each layer's matrix and biases in one member's `weights`, for layers of these `widths`."""
    layers = []
    for inputs, outputs in pairwise(widths):
        matrix, biases, weights = np.split(weights, [inputs * outputs, (inputs + 1) * outputs])
        layers.append((matrix.reshape(inputs, outputs), biases))
    return layers


def _secant_slopes(layers: list[tuple[Array, Array]], inputs: Array) -> Array:
    """The score's slope in each input, with each unit straightened between its values there and at all zeros."""
    values = np.vstack([inputs, np.zeros(inputs.shape[1], inputs.dtype)])
    unit_slopes = []
    for matrix, biases in layers[:-1]:
        sums = values @ matrix + biases
        values = np.maximum(sums, 0)
        run = sums[:-1] - sums[-1]
        unit_slopes.append((values[:-1] - values[-1]) / np.where(run, run, 1))
    slopes = layers[-1][0].T
    for (matrix, _), unit_slope in zip(layers[-2::-1], unit_slopes[::-1], strict=True):
        slopes = (slopes * unit_slope) @ matrix.T
    return slopes


@fused_kernel
def _predict(matrix: Array, positions: Array, scaling: Array, widths: Array, weights: Array) -> Array:
    scores = np.zeros(matrix.shape[1])
    inputs = np.zeros((widths[0], BLOCK), np.float32)
    one = np.zeros((widths[1:].max(), BLOCK), np.float32)
    other = np.zeros_like(one)
    for first in range(0, len(scores), BLOCK):
        size = min(BLOCK, len(scores) - first)
        scale_block(matrix, positions, scaling, first, size, inputs)
        for member in weights:
            start = dense(inputs, widths[0], member, 0, one, widths[1])
            for layer in range(1, len(widths) - 1):
                _rectify(one, widths[layer])
                start = dense(one, widths[layer], member, start, other, widths[layer + 1])
                one, other = other, one
            for row in range(size):
                scores[first + row] += one[0, row]
    return scores / len(weights)


@inlined
def _rectify(values: Array, width: int) -> None:
    for unit in range(width):
        for row in range(BLOCK):
            values[unit, row] = max(values[unit, row], np.float32(0))
