"""Turn rankers' scores into one probability."""

from collections.abc import Sequence

import numpy as np

from nextpick.kernels.arrays import Array
from nextpick.kernels.sparse import row_maxima, row_sums

_EVEN_PULL = 30.0  # how many units of log-loss it must gain to move all the weight between two rankers
_MIN_SLOPE = 0.05


def sigmoid(log_odds: Array) -> Array:
    return 1 / (1 + np.exp(-np.minimum(np.maximum(log_odds, -60), 60)))


def log_shares(offsets: Array, scores: Array) -> Array:
    """The log-softmax within each query, which puts a ranking loss's scores on the scale of log-odds."""
    lengths = np.diff(offsets)
    shifted = scores - np.repeat(row_maxima(offsets, scores), lengths)
    return shifted - np.log(np.repeat(row_sums(offsets, np.exp(shifted)), lengths))


def fit_stack(scores: Sequence[Array], label: Array) -> tuple[list[float], float]:
    """Positive weights and a bias for sigmoid(weights . scores + bias), by log-loss on unsampled queries."""
    from scipy.optimize import minimize

    matrix, count = np.stack(scores), len(scores)
    centre = matrix.mean(axis=1)
    matrix -= centre[:, None]

    def loss(point: Array) -> tuple[float, Array]:
        weights = point[:-1]
        log_odds, uneven = weights @ matrix + point[-1], weights - weights.mean()
        error = sigmoid(log_odds) - label
        value = np.logaddexp(0, log_odds).sum() - log_odds[label].sum() + _EVEN_PULL * uneven @ uneven
        gradient = np.append(matrix @ error + 2 * _EVEN_PULL * uneven, error.sum())
        return value / max(label.sum(), 1), gradient / max(label.sum(), 1)

    start = np.append(np.full(count, 1 / count), centre.mean())
    bounds = [(_MIN_SLOPE / count, 5)] * count + [(-50, 50)]
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 50}).x
    return best[:-1].tolist(), float(best[-1] - best[:-1] @ centre)
