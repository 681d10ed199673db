"""Training one network: AdamW on batches of whole queries, under a loss that is both listwise and calibrated."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nextpick.kernels.arrays import Array, kernel, spans
from nextpick.rankers.network.perceptron import layers_of
from nextpick.rankers.network.scaling import unpacked

_BATCHES = 150  # in an epoch, unless that takes the batch out of the range below
_BATCH_QUERIES = (16, 256)
_WARM_UP = 0.1  # of the steps
_MOMENTUM = 0.9
_SQUARES_MOMENTUM = 0.999


class Batches(NamedTuple):
    """Queries to learn from. All but `offsets` are by row, and as in `Batches`."""

    offsets: Array
    inputs: Array  # [rows, features], packed
    label: Array
    sampling: Array
    offset: Array
    weight: Array


@dataclass(frozen=True)
class Descent:
    """How a network is trained. Its attributes are those of `NetworkRanker`."""

    epochs: int
    learning_rate: float
    weight_decay: float
    listwise: float

    def run(self, start: Array, widths: tuple[int, ...], training: Batches, seed: int) -> Array:
        """One member's weights after training on the `training`, from those at the `start`.

        `widths` are those of its layers, and the `seed` shuffles the queries.
        """
        weights = start.copy()
        gradient, mean, mean_square = np.zeros((3, len(weights)), np.float32)
        layers = layers_of(weights, widths)
        layer_gradients = layers_of(gradient, widths)
        batches = self._batches(len(training.offsets) - 1, seed)
        for step, (queries, rate) in enumerate(zip(batches, self._rates(len(batches)), strict=True), 1):
            offsets, rows = spans(training.offsets[queries], training.offsets[queries + 1])
            values = _forward(layers, unpacked(training.inputs, rows))
            errors = loss_gradient(values.pop()[:, 0], offsets, rows, *training[2:], self.listwise)
            _backward(layers, values, errors[:, None], layer_gradients)
            _adam_step(weights, gradient, mean, mean_square, step, rate, self.weight_decay)
        return weights

    def _batches(self, queries: int, seed: int) -> list[Array]:
        random = np.random.default_rng(seed)
        count = -(-queries // np.clip(queries // _BATCHES, *_BATCH_QUERIES))
        return [batch for _ in range(self.epochs) for batch in np.array_split(random.permutation(queries), count)]

    def _rates(self, steps: int) -> Array:
        """A short rise, and then half a cosine down to nothing."""
        progress = (np.arange(steps) + 0.5) / steps
        falling = (1 + np.cos(np.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2
        return self.learning_rate * np.where(progress < _WARM_UP, progress / _WARM_UP, falling)


def _forward(layers: list[tuple[Array, Array]], inputs: Array) -> list[Array]:
    """The inputs of each layer, and last the scores."""
    values = [inputs]
    for matrix, biases in layers[:-1]:
        values.append(_rectified(values[-1] @ matrix, biases))
    matrix, biases = layers[-1]
    return [*values, values[-1] @ matrix + biases]


def _backward(
    layers: list[tuple[Array, Array]], inputs: list[Array], errors: Array, gradients: list[tuple[Array, Array]]
) -> None:
    gradients[-1][1][:] = errors.sum()
    for layer in reversed(range(len(layers))):
        np.matmul(inputs[layer].T, errors, out=gradients[layer][0])
        if layer:
            errors = np.dot(errors, layers[layer][0].T)
            _gate(errors, inputs[layer], gradients[layer - 1][1])


@kernel
def _rectified(sums: Array, biases: Array) -> Array:
    for row in range(len(sums)):
        for unit in range(len(biases)):
            sums[row, unit] = max(sums[row, unit] + biases[unit], np.float32(0))
    return sums


@kernel
def _gate(errors: Array, values: Array, totals: Array) -> None:
    """Clear the errors of the units that were off, and add up the rest by unit."""
    totals[:] = 0
    for row in range(len(errors)):
        for unit in range(len(totals)):
            error = errors[row, unit] if values[row, unit] > 0 else np.float32(0)
            errors[row, unit] = error
            totals[unit] += error


@kernel
def loss_gradient(
    scores: Array,
    offsets: Array,
    rows: Array,
    label: Array,
    sampling: Array,
    offset: Array,
    weight: Array,
    listwise: float,
) -> Array:
    """The slope of the mean loss of a batch in each of its `scores`.

    The loss mixes log-loss with the cross-entropy of each true item's share of its query's chances. Both are lowest
    at the true log-odds, so the scores stay calibrated (Bai and others, CIKM 2023).

    Args:
        scores: The network's, for the batch's rows.
        offsets: Where each of the batch's queries starts.
        rows: The position of each of the batch's rows in the next four arrays.
        label: As in `Batches`.
        sampling: Likewise.
        offset: Likewise.
        weight: Likewise.
        listwise: The share of the cross-entropy in the mix.
    """
    errors = np.empty(len(scores), np.float32)
    chances = np.empty(len(scores), np.float32)
    masses = np.empty(len(scores), np.float32)
    for query in range(len(offsets) - 1):
        positives = 0.0
        total = 1e-30
        for at in range(offsets[query], offsets[query + 1]):
            row = rows[at]
            stands_for = np.exp(sampling[row])
            odds = np.exp(min(scores[at] + offset[row], np.float32(40)))
            errors[at] = odds / (1 + odds) - label[row]
            chances[at] = odds / (stands_for + odds)
            masses[at] = chances[at] * (1 if label[row] else stands_for)
            positives += label[row]
            total += masses[at]
        for at in range(offsets[query], offsets[query + 1]):
            row = rows[at]
            in_list = (positives * masses[at] / total - label[row]) * (1 - chances[at])
            mixed = listwise * in_list + (1 - listwise) * errors[at]
            errors[at] = mixed * weight[row] / (len(offsets) - 1)
    return errors


@kernel
def _adam_step(
    weights: Array, gradient: Array, mean: Array, mean_square: Array, step: int, rate: float, decay: float
) -> None:
    mean_scale = rate / (1 - _MOMENTUM**step)
    square_scale = 1 / (1 - _SQUARES_MOMENTUM**step)
    for at in range(len(weights)):
        slope = gradient[at] + 1e-15  # which keeps a dead unit's averages out of the slow subnormal floats
        mean[at] += (1 - _MOMENTUM) * (slope - mean[at])
        mean_square[at] += (1 - _SQUARES_MOMENTUM) * (slope * slope - mean_square[at])
        kept = 1 - rate * decay if at < len(weights) - 1 else 1.0  # the last is the base rate
        weights[at] = weights[at] * kept - mean_scale * mean[at] / (np.sqrt(square_scale * mean_square[at]) + 1e-8)
