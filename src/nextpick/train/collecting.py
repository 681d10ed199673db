"""Fit the signals for each fold, and collect its training examples."""

from functools import partial

from nextpick.data.views import Snapshot
from nextpick.model.pipeline import Pipeline
from nextpick.rankers import Examples
from nextpick.runtime.executor import has_cluster, map_shards, single_threaded_blas
from nextpick.runtime.limits import BYTES_PER_EVENT
from nextpick.runtime.memory import memory_limit
from nextpick.runtime.progress import logger, stage
from nextpick.train.fitted_fold import FittedFold
from nextpick.train.plan import Plan
from nextpick.train.sampling import Key, Sampler

Drawn = list[dict[Key, Examples]]
_EXAMPLES_SHARE = 0.2  # of the memory; a booster needs about three times its rows
_MOST_AT_ONCE = 8


def collect(plan: Plan) -> tuple[FittedFold, dict[Key, Examples]]:
    """The latest fold's exam, and the examples of all folds."""
    count = len(plan.folds) if plan.rankers else 1
    parts: dict[Key, list[Examples]] = {}
    with single_threaded_blas():  # around all threads, so that none that ends lifts it for the others
        for fitted_fold, drawn in map_shards(partial(_fit_run, plan, count), _runs(plan, count), _at_once(plan)):  # noqa: B007
            while drawn:
                for key, examples in drawn.pop(0).items():
                    parts.setdefault(key, []).append(examples)
    assert fitted_fold is not None
    return fitted_fold, {key: Examples.concat(own) for key, own in parts.items()}


def _runs(plan: Plan, count: int) -> list[list[int]]:
    """Folds from the earliest. One that uses a signal of the fold before it stays in that fold's run."""
    runs: list[list[int]] = []
    for at in reversed(range(count)):
        if not runs or not any(at % signal.every for signal in plan.recipe.signals.values()):
            runs.append([])
        runs[-1].append(at)
    return runs


def _at_once(plan: Plan) -> int:
    """One fold fills one machine's cores. A cluster takes as many as this machine has room to cut snapshots for."""
    room = memory_limit() // (2 * BYTES_PER_EVENT * len(plan.data.log))
    return max(1, min(room, _MOST_AT_ONCE)) if has_cluster() else 1


def _fit_run(plan: Plan, count: int, run: list[int]) -> tuple[FittedFold | None, Drawn]:
    """Only the latest fold's exam is kept."""
    fitted_fold: FittedFold | None = None
    drawn: Drawn = []
    for at in run:
        with stage(f"Fold {count - at} of {count}"):
            fold, signals = plan.folds[at], plan.recipe.signals
            kept = {
                name: fitted_fold.pipeline.states[name] for name in signals if fitted_fold and at % signals[name].every
            }
            fitted_fold = None  # frees the last fold's signals before the next are fitted
            snapshot = Snapshot.of(plan.data, fold.now, fold.known)
            fitted_fold = FittedFold(plan.data, Pipeline.fit(plan.recipe, plan.task, snapshot, kept), fold)
            del snapshot
            for replicate in range(plan.recipe.training.seeds if plan.rankers else 0):
                drawn += _draw(plan, fitted_fold, at, replicate, count)
    return fitted_fold if run[-1] == 0 else None, drawn


def _draw(plan: Plan, fitted_fold: FittedFold, fold: int, replicate: int, folds: int) -> Drawn:
    sampler = Sampler(plan.rankers, plan.metric, fold, replicate, plan.derived_seed(replicate, fold))
    cuts = plan.training_cuts(fold, replicate)
    fitting = sampler.fitting(
        fitted_fold, cuts, _EXAMPLES_SHARE * memory_limit() / (folds * plan.recipe.training.seeds)
    )
    if len(fitting) < len(cuts):
        logger.info(f"Training on {len(fitting):,} of {len(cuts):,} queries, to stay within memory.")
    return list(sampler.draw(fitted_fold, fitting))
