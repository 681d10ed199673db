"""Before an update, score the standing model on the new events, which it has never seen."""

from dataclasses import replace

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.durations import format_time
from nextpick.model.model import Model
from nextpick.model.summary import BASELINES, SERVED, Checkup
from nextpick.runtime.progress import logger, stage
from nextpick.tasks.folds import Fold, folds_between
from nextpick.train.fitted_fold import FittedFold
from nextpick.train.validation import method_gains, score_validation

MOST_QUERIES = 3000
KEPT = 400  # checkups: over a year of nightly updates


def with_checkup(model: Model, data: Dataset) -> Model:
    """The `model` with its scores on what the `data` has after its cutoff, if anything there can be scored."""
    fold = _new_events(model, data)
    if fold is None:
        return model
    task = model.pipeline.task
    seed = model.options.seed
    cuts = task.cuts(data, fold, 1, seed).sample(MOST_QUERIES, seed)
    if not len(cuts):
        return model
    metric = task.measure
    with stage("Scoring the model on the new events"):
        answers = score_validation(standing_fold(model, data, fold), cuts, model.heads, context_share=0)
        weights = {target: task.targets[target] for target, answer in answers.items() if len(answer.truth.values)}
        by_target = [method_gains(model.heads[target], answers[target], metric) for target in weights]
    if not weights:
        return model
    gains = {
        method: np.average([of_target[method] for of_target in by_target], axis=0, weights=list(weights.values()))
        for method in by_target[0]
    }
    checkup = Checkup(
        window=in_words(data, fold),
        queries=len(cuts),
        scores={method: float(by_query.sum()) for method, by_query in gains.items()},
        errors={name: float(np.std(gains[SERVED] - gains[name]) * np.sqrt(len(cuts))) for name in BASELINES},
    )
    logger.info("The model's %s on the new events: %s", metric, checkup)
    checkups = [*model.summary.checkups, checkup][-KEPT:]
    return replace(model, summary=model.summary.model_copy(update={"checkups": checkups}))


def standing_fold(model: Model, data: Dataset, fold: Fold) -> FittedFold:
    """A `fold` of the updated `data` that starts at the `model`'s cutoff, with the model's own signals."""
    # The update's attributes may tell of the very events that are predicted.
    known_attributes = model.data.user_attributes.with_rows(None, "user", data.users)
    return FittedFold(replace(data, user_attributes=known_attributes), model.pipeline, fold)


def _new_events(model: Model, data: Dataset) -> Fold | None:
    """As far as one fold of the fit reached, so that a purchase counts only within the horizon."""
    log = data.log
    if data.schema.calendar:
        folds = folds_between(log, model.pipeline.task.moments_from(data, model.now, 1)[::-1])
        return folds[0] if folds else None
    stored = np.minimum(model.data.log.padded(log.rows).lengths, log.lengths)
    return Fold(0, log.offsets[:-1] + stored, log.offsets[1:])


def in_words(data: Dataset, fold: Fold) -> str:
    """Which events of the `data` a `fold` has."""
    if not data.schema.calendar:
        return f"{(fold.end - fold.known).sum():,} events"
    latest = data.log.time[fold.end[fold.end > fold.known] - 1].max()
    return f"{format_time(fold.now)} to {format_time(latest)}"
