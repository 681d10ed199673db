"""Turn rankers' scores into one probability."""

from collections.abc import Sequence

import numpy as np

from nextpick.kernels.arrays import Array
from nextpick.kernels.sparse import row_maxima, row_sums

_EVEN_PULL = 30.0  # how many units of log-loss it must gain to move all the weight between two rankers
_MIN_SLOPE = 0.05


def sigmoid(log_odds: Array) -> Array:
    """The probabilities for these `log_odds`."""
    return 1 / (1 + np.exp(-np.minimum(np.maximum(log_odds, -60), 60)))


def log_shares(offsets: Array, scores: Array) -> Array:
    """The log-softmax of the `scores` within each query, whose bounds are the `offsets`.

    It puts a ranking loss's scores on the scale of log-odds.
    """
    lengths = np.diff(offsets)
    shifted = scores - np.repeat(row_maxima(offsets, scores), lengths)
    return shifted - np.log(np.repeat(row_sums(offsets, np.exp(shifted)), lengths))


def fit_stack(scores: Sequence[Array], label: Array) -> tuple[list[float], float]:
    """Positive weights and a bias for sigmoid(weights . scores + bias), by log-loss.

    Args:
        scores: Each ranker's log-odds for the candidates of unsampled queries.
        label: Which of those candidates are true.
    """
    from scipy.optimize import minimize

    count = len(scores)
    matrix = np.stack(scores)
    centre = matrix.mean(axis=1)
    matrix -= centre[:, None]
    positives = max(label.sum(), 1)

    def loss_and_gradient(point: Array) -> tuple[float, Array]:
        weights = point[:-1]
        log_odds = weights @ matrix + point[-1]
        unevenness = weights - weights.mean()
        error = sigmoid(log_odds) - label
        log_loss = np.logaddexp(0, log_odds).sum() - log_odds[label].sum()
        loss = log_loss + _EVEN_PULL * unevenness @ unevenness
        gradient = np.append(matrix @ error + 2 * _EVEN_PULL * unevenness, error.sum())
        return loss / positives, gradient / positives

    start = np.append(np.full(count, 1 / count), centre.mean())
    bounds = [(_MIN_SLOPE / count, 5)] * count + [(-50, 50)]
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 50}).x
    weights = best[:-1]
    return weights.tolist(), float(best[-1] - weights @ centre)
