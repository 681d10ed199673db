"""Turn rankers' scores into one probability."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nextpick.data.pool import Pool
from nextpick.kernels.arrays import Array

_EVEN_PULL = 30.0  # how many units of log-loss it must gain to move all the weight between two rankers
_MIN_SLOPE = 0.05
_HITS_PER_BIN = 50
_MOST_BINS = 12
_FAR = 60.0  # log-odds


def sigmoid(log_odds: Array) -> Array:
    """The probabilities for these `log_odds`."""
    return 1 / (1 + np.exp(-np.minimum(np.maximum(log_odds, -60), 60)))


def log_odds_of(chances: Array) -> Array:
    """The inverse of `sigmoid`, for `chances` that may touch 0 or 1."""
    inside = np.minimum(np.maximum(chances, 1e-12, dtype=np.float64), 1 - 1e-7)
    return np.log(inside / (1 - inside))


def log_shares(pool: Pool, scores: Array) -> Array:
    """The log-softmax of the `scores` within each query's `pool`, to put a ranking loss's beside log-odds."""
    lengths = pool.lists.lengths
    shifted = scores - np.repeat(pool.maxima(scores), lengths)
    totals = pool.sums(np.exp(np.minimum(shifted, 0)))
    return shifted - np.log(np.repeat(np.maximum(totals, 1), lengths))  # only an empty pool's is below 1


@dataclass(frozen=True)
class Calibration:
    """A rising map from rough chances to true ones: straight lines between knots, in log-odds.

    Attributes:
        rough: The knots' log-odds before the map. With no knots, it changes nothing.
        true: Those after it.
    """

    rough: Sequence[float] = ()
    true: Sequence[float] = ()

    @classmethod
    def fit(cls, rough: Array, label: Array) -> "Calibration":
        """From the `rough` chances of unsampled candidates, and a `label` that says which are true."""
        from scipy.optimize import isotonic_regression

        if not label.any():
            return cls()
        bin_count = np.clip(label.sum() // _HITS_PER_BIN, 1, _MOST_BINS)
        edges = np.unique(np.quantile(rough[label], np.arange(1, bin_count) / bin_count, method="lower"))
        bins = np.searchsorted(edges, rough)
        sizes = np.bincount(bins)
        filled = sizes > 0
        means = np.bincount(bins, rough)[filled] / sizes[filled]
        rates = (np.bincount(bins, label)[filled] + 0.5) / (sizes[filled] + 1)
        rising_rates = isotonic_regression(rates, weights=sizes[filled]).x
        return cls(log_odds_of(means).tolist(), log_odds_of(rising_rates).tolist())

    def apply(self, rough: Array) -> Array:
        """The true chances for some `rough` ones, as float32."""
        if not self.rough:
            return rough
        return sigmoid(np.interp(log_odds_of(rough), *self._knots)).astype(np.float32)

    def undo(self, true: Array) -> Array:
        """Rough chances for which `apply` gives these `true` ones."""
        if not self.rough:
            return true
        return sigmoid(np.interp(log_odds_of(true), *self._knots[::-1]))

    @cached_property
    def _knots(self) -> tuple[Array, Array]:
        """With one more, far out, on each side. Their slope is that of the whole map, or 1 if that is less."""
        span = self.rough[-1] - self.rough[0]
        slope = min(1.0, (self.true[-1] - self.true[0]) / span) if span else 1.0
        rough = [self.rough[0] - _FAR, *self.rough, self.rough[-1] + _FAR]
        true = [self.true[0] - slope * _FAR, *self.true, self.true[-1] + slope * _FAR]
        return np.array(rough), np.array(true)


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
