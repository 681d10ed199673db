"""A linear model of which candidate a query takes (a conditional logit). It is quick enough to fit many times."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nextpick.kernels.arrays import Array
from nextpick.kernels.rows import row_maxima, row_shares, row_sums
from nextpick.rankers import Examples
from nextpick.rankers.network.scaling import Scaling

_RIDGE = 3.0
_MOST_STEPS = 30
_SETTLED = 0.5  # nats in all: a step that promises less is not taken
_FIRST_DAMPING = 0.1  # for each query; plain Newton steps overshoot to where the chances are all 0 or 1
_DAMPING_FACTOR = 6


class FittedLogit(NamedTuple):
    """A fitted model."""

    used: Array  # a mask of the features
    weights: Array  # 0 for the others
    scores: Array  # by row
    losses: Array  # by query, in nats

    @property
    def penalised_loss(self) -> float:
        """What the fit makes least."""
        return float(self.losses.sum(dtype=np.float64) + _RIDGE / 2 * self.weights @ self.weights)


@dataclass(frozen=True)
class Choices:
    """Queries with a true candidate each.

    Attributes:
        offsets: Where each query's rows start.
        inputs: [rows, features], standardised.
        truth: By row: 1 over the number of its query's true candidates, or 0 for a false one.
        sampling: By row: the log of how many candidates it stands for.
    """

    offsets: Array
    inputs: Array
    truth: Array
    sampling: Array

    @classmethod
    def of(cls, examples: Examples, stood_for: Array) -> "Choices":
        """From `examples` of which each row has `stood_for` so many candidates."""
        inputs = Scaling.fit(examples.features[:, ::5]).apply(examples.features, np.arange(len(examples.names)))
        truth = row_shares(examples.offsets, examples.label.astype(np.float32))
        return cls(examples.offsets, inputs, truth, np.log(stood_for, dtype=np.float32))

    def fit(self, used: Array, start: Array | None = None) -> FittedLogit:
        """Damped Newton steps on the features in the mask `used`, from the weights at the `start` or from 0."""
        fit = self._at(used, np.zeros(len(used)) if start is None else start * used)
        damping = _FIRST_DAMPING * len(fit.losses) if start is None else _RIDGE
        gradient, hessian = self._slopes(fit)
        for _ in range(_MOST_STEPS):
            if gradient @ np.linalg.solve(hessian, gradient) / 2 < _SETTLED:
                break
            weights = fit.weights.copy()
            weights[used] -= np.linalg.solve(hessian + damping * np.eye(len(hessian)), gradient)
            moved = self._at(used, weights)
            if moved.penalised_loss >= fit.penalised_loss:
                damping = max(damping, _RIDGE) * _DAMPING_FACTOR
                continue
            fit = moved
            damping /= _DAMPING_FACTOR
            gradient, hessian = self._slopes(fit)
        return fit

    def _at(self, used: Array, weights: Array) -> FittedLogit:
        scores = self.inputs @ weights.astype(np.float32)
        return FittedLogit(used, weights, scores, -row_sums(self.offsets, self.truth * self._log_chances(scores)))

    def _log_chances(self, scores: Array) -> Array:
        lengths = np.diff(self.offsets)
        shifted = scores + self.sampling
        shifted -= row_maxima(self.offsets, shifted).repeat(lengths)
        return shifted - np.log(row_sums(self.offsets, np.exp(shifted))).repeat(lengths)

    def _slopes(self, fit: FittedLogit) -> tuple[Array, Array]:
        from scipy.sparse import csr_array

        chances = np.exp(np.maximum(self._log_chances(fit.scores), -30))
        means = csr_array((chances, np.arange(len(chances)), self.offsets)) @ self.inputs
        weighted = self.inputs * np.sqrt(chances)[:, None]
        gradient = (chances - self.truth) @ self.inputs + _RIDGE * fit.weights
        hessian = weighted.T @ weighted - means.T @ means + _RIDGE * np.eye(len(fit.weights))
        return gradient[fit.used], hessian[np.ix_(fit.used, fit.used)]
