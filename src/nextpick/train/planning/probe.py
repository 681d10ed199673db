"""A small sample of labelled candidates, described by every part that a plan weighs."""

import numpy as np

from nextpick.kernels.arrays import Array
from nextpick.model.retrieval import FUSED
from nextpick.rankers import Examples, Ranker
from nextpick.rankers.network import NetworkRanker
from nextpick.runtime.executor import single_threaded_blas
from nextpick.train.fit_setup import FitSetup
from nextpick.train.fold_examples import fit_fold
from nextpick.train.sampling import ITEMS, Sampler

_ENOUGH_QUERIES = 300  # with a true candidate; a small log needs several folds for them
_MOST_FOLDS = 4
_NEGATIVES = NetworkRanker(negatives=12)


def probe(setup: FitSetup, queries: int) -> Examples | None:
    """At most about so many `queries` from the latest training folds of the `setup`, or None if it has none.

    Only queries with a true candidate are kept. Each target's are queries of their own.
    The signals' states are left in the setup's `fitted`.
    """
    rankers: dict[str, list[Ranker]] = {target: [_NEGATIVES] for target in setup.task.targets}
    parts: list[Examples] = []
    with single_threaded_blas():
        for number in range(1, min(len(setup.recent_folds), _MOST_FOLDS + 1)):
            sampler = Sampler(rankers, setup.metric, number, 0, setup.derived_seed(number))
            cuts = setup.training_cuts(number, 0).sample(queries, sampler.seed)
            fitted_fold = fit_fold(setup, number)
            setup.fitted[number] = fitted_fold.pipeline.states
            for shard in sampler.sample(fitted_fold, cuts):
                parts += [_answered(shard[target, ITEMS]) for target in rankers]
            if sum(len(part.user) for part in parts) >= _ENOUGH_QUERIES:
                break
    return Examples.concat(parts) if parts else None


def negatives_stood_for(examples: Examples) -> Array:
    """For each row of the `examples` that `probe` gave, how many candidates it stands for."""
    return np.where(examples.label, 1, 1 / _NEGATIVES.sampling_rate(examples.negative_share))


def _answered(examples: Examples) -> Examples:
    """Without the fused score, which would carry every source's evidence after the source is left out."""
    names = [name for name in examples.names if not name.startswith(FUSED)]
    return examples.subset(examples.in_positive_queries(np.ones(len(examples), bool)), names)
