"""Before an update, score the standing model on the new events, which it has never seen."""

from dataclasses import replace

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.durations import format_time
from nextpick.model.model import Model
from nextpick.model.summary import Checkup, Summary
from nextpick.runtime.progress import logger, stage
from nextpick.tasks.folds import Fold, folds_between
from nextpick.train.fitted_fold import FittedFold
from nextpick.train.validation import method_scores, score_validation

_MOST_QUERIES = 3000
_KEPT = 400  # checkups: over a year of nightly updates


def with_checkup(model: Model, data: Dataset) -> Model:
    """The `model` with its scores on what the `data` has after its cutoff, if anything there can be scored."""
    fold = _new_events(model, data)
    if fold is None:
        return model
    task = model.pipeline.task
    seed = model.options.seed
    cuts = task.cuts(data, fold, 1, seed).sample(_MOST_QUERIES, seed)
    if not len(cuts):
        return model
    # The update's attributes may tell of the very events that are predicted.
    known_attributes = model.data.user_attributes.with_rows(None, "user", data.users)
    fitted_fold = FittedFold(replace(data, user_attributes=known_attributes), model.pipeline, fold)
    metric = task.measure
    with stage("Scoring the model on the new events"):
        answers = score_validation(fitted_fold, cuts, model.heads, context_share=0)
        scores = {
            target: method_scores(model.heads[target], own, metric)
            for target, own in answers.items()
            if len(own.truth.values)
        }
    if not scores:
        return model
    by_target = Summary(metric=str(metric), weights=task.targets, scores=scores)
    checkup = Checkup(
        window=_in_words(data, fold),
        queries=len(cuts),
        scores={method: by_target.overall(method) for method in next(iter(scores.values()))},
    )
    logger.info("The model's %s on the new events: %s", metric, checkup)
    checkups = [*model.summary.checkups, checkup][-_KEPT:]
    return replace(model, summary=model.summary.model_copy(update={"checkups": checkups}))


def _new_events(model: Model, data: Dataset) -> Fold | None:
    """As far as one fold of the fit reached, so that a purchase counts only within the horizon."""
    log = data.log
    if data.schema.calendar:
        folds = folds_between(log, model.pipeline.task.moments_from(data, model.now, 1)[::-1])
        return folds[0] if folds else None
    stored = np.minimum(model.data.log.padded(log.rows).lengths, log.lengths)
    return Fold(0, log.offsets[:-1] + stored, log.offsets[1:])


def _in_words(data: Dataset, fold: Fold) -> str:
    if not data.schema.calendar:
        return f"{(fold.end - fold.known).sum():,} events"
    latest = data.log.time[fold.end[fold.end > fold.known] - 1].max()
    return f"{format_time(fold.now)} to {format_time(latest)}"
