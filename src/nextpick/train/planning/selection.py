"""Keep the parts that pay for their time."""

from typing import NamedTuple

import numpy as np

from nextpick.kernels.arrays import Array
from nextpick.train.planning.conditional_logit import Choices, FittedLogit

_CLEARLY_PAYS = 1.0  # standard errors above its price
_CLEARLY_FAILS = 1.5  # below it


class Trial(NamedTuple):
    """A part that may be left out."""

    name: str
    features: Array  # a mask of its own
    price: float  # the gain that would pay for its time, in nats a query
    usual: bool  # whether it stays unless it clearly does not pay; an offer goes unless it clearly does


def select(choices: Choices, trials: list[Trial]) -> tuple[set[str], FittedLogit]:
    """The names of the `trials` that are kept, and the model of the `choices` with those.

    Offers are tried before usual parts, and dear ones before cheap ones. Each is judged by what the model loses
    without it, so of two that say the same, the cheaper stays.
    """
    fit = choices.fit(np.ones(choices.inputs.shape[1], bool))
    kept = set()
    for trial in sorted(trials, key=lambda trial: (trial.usual, -trial.price)):
        without = choices.fit(fit.used & ~trial.features, fit.weights)
        gain, error = _gain(without.losses - fit.losses, int(trial.features.sum()))
        if gain + (_CLEARLY_FAILS if trial.usual else -_CLEARLY_PAYS) * error > trial.price:
            kept.add(trial.name)
        else:
            fit = without
    return kept, fit


def _gain(by_query: Array, features: int) -> tuple[float, float]:
    """The mean gain, less the half nat that any feature gains on the rows it was fitted to, and its standard error."""
    queries = len(by_query)
    error = np.sqrt(by_query.var() * queries + features / 2) / queries
    return by_query.mean() - features / 2 / queries, error
