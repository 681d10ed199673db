"""Training one network on batches of whole queries, under a loss that is both listwise and calibrated.

The hidden layers' matrices follow Muon (Jordan and others, 2024), and the rest AdamW. Features are strongly correlated,
so AdamW alone needs about three times the epochs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nextpick.kernels.arrays import Array, kernel, spans
from nextpick.rankers.network.perceptron import layers_of
from nextpick.rankers.network.scaling import unpacked

_BATCHES = 150  # in an epoch, unless that takes the batch out of the range below
_BATCH_QUERIES = (16, 256)
_MOST_REPEATS = 3  # a small log has too few batches, so an epoch passes over it up to so often
_WARM_UP = 0.1  # of the steps
_MOMENTUM = 0.9
_SQUARES_MOMENTUM = 0.999
_MUON_STEP = 0.3  # the root mean square of a step, in learning rates; AdamW's are about as large
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # a polynomial that pushes all singular values towards 1
_NEWTON_SCHULZ_STEPS = 5
_LEAST_SLOPE = 1e-10  # keeps a dead unit's averages out of the slow subnormal floats


class Batches(NamedTuple):
    """Queries to learn from. All but `offsets` are by row, and as in `TrainingRows`."""

    offsets: Array
    inputs: Array  # [rows, features], packed
    label: Array
    sampling: Array
    offset: Array
    weight: Array


class _Parameter(NamedTuple):
    """Views of one matrix or vector: its values, their gradient, and the running means of that and of its square."""

    values: Array
    gradient: Array
    mean: Array
    mean_square: Array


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
        hidden, others = _parameters(widths, weights, gradient, mean, mean_square)
        batches = self._batches(len(training.offsets) - 1, seed)
        for step, (queries, rate) in enumerate(zip(batches, self._rates(len(batches)).tolist(), strict=True), 1):
            offsets, rows = spans(training.offsets[queries], training.offsets[queries + 1])
            values = _forward(layers, unpacked(training.inputs, rows))
            errors = loss_gradient(values.pop()[:, 0], offsets, rows, *training[2:], self.listwise)
            _backward(layers, values, errors[:, None], layer_gradients)
            gradient += _LEAST_SLOPE
            mean += (1 - _MOMENTUM) * (gradient - mean)
            weights[:-1] *= 1 - rate * self.weight_decay  # the last is the base rate
            for matrix in hidden:
                _muon_step(matrix, rate)
            for vector in others:
                _adam_step(*vector, step, rate)
        return weights

    def _batches(self, queries: int, seed: int) -> list[Array]:
        random = np.random.default_rng(seed)
        count = -(-queries // np.clip(queries // _BATCHES, *_BATCH_QUERIES))
        passes = round(self.epochs * np.clip(_BATCHES / count, 1, _MOST_REPEATS))
        return [batch for _ in range(passes) for batch in np.array_split(random.permutation(queries), count)]

    def _rates(self, steps: int) -> Array:
        """A short rise, and then half a cosine down to nothing."""
        progress = (np.arange(steps) + 0.5) / steps
        falling = (1 + np.cos(np.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2
        return self.learning_rate * np.where(progress < _WARM_UP, progress / _WARM_UP, falling)


def _parameters(widths: tuple[int, ...], *flat: Array) -> tuple[list[_Parameter], list[_Parameter]]:
    """The hidden layers' matrices, and all else as vectors."""
    by_layer = list(zip(*(layers_of(array, widths) for array in flat), strict=True))
    matrices = [_Parameter(*(matrix for matrix, _ in views)) for views in by_layer]
    biases = [_Parameter(*(vector for _, vector in views)) for views in by_layer]
    output = _Parameter(*(matrix.ravel() for matrix in matrices.pop()))
    return matrices, [*biases, output]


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
        label: 1 for a true item, and otherwise 0.
        sampling: The log of how many negatives a row stands for.
        offset: Log-odds that are added to its score.
        weight: That of its query.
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


def _muon_step(matrix: _Parameter, rate: float) -> None:
    ahead = _MOMENTUM * matrix.mean + (1 - _MOMENTUM) * matrix.gradient  # Nesterov's momentum
    matrix.values[:] -= rate * _MUON_STEP * max(ahead.shape) ** 0.5 * orthogonalised(ahead)


def orthogonalised(matrix: Array) -> Array:
    """The `matrix` with its singular vectors, and with singular values near 1 unless they are next to nothing."""
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / np.linalg.norm(matrix)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix.T @ matrix
        matrix = linear * matrix + matrix @ (cubic * gram + quintic * gram @ gram)
    return matrix


@kernel
def _adam_step(values: Array, gradient: Array, mean: Array, mean_square: Array, step: int, rate: float) -> None:
    mean_scale = rate / (1 - _MOMENTUM**step)
    square_scale = 1 / (1 - _SQUARES_MOMENTUM**step)
    for at in range(len(values)):
        mean_square[at] += (1 - _SQUARES_MOMENTUM) * (gradient[at] ** 2 - mean_square[at])
        values[at] -= mean_scale * mean[at] / (np.sqrt(square_scale * mean_square[at]) + 1e-8)
