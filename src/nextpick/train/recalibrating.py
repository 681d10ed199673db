"""Keep a standing model's scores true chances. How many people come, and how much they take, follows the season."""

from dataclasses import replace

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.model.model import Model
from nextpick.model.summary import HitCheck
from nextpick.runtime.progress import logger, stage
from nextpick.train.fit_setup import MIN_POSITIVE_QUERIES, FitSetup
from nextpick.train.fold_examples import fit_fold
from nextpick.train.hits import count_hits
from nextpick.train.monitoring import KEPT, MOST_QUERIES, in_words, standing_fold
from nextpick.train.propensity import fit_propensities, newcomers_chance
from nextpick.train.sampling import CONTEXT_SHARE
from nextpick.train.validation import score_validation, with_chances


def recalibrated(model: Model, data: Dataset) -> Model:
    """The `model`, with its hits in the updated `data`'s last fold on record, and its chances learnt from that.

    That waits for a whole fold that the chances have not learnt from. No list changes.
    """
    task = model.pipeline.task
    if not (data.schema.calendar and len(data.log)):
        return model
    since = model.summary.calibrated_at or model.now
    setup = FitSetup(data, task, model.pipeline.recipe, model.options.seed)
    if not setup.recent_folds or setup.recent_folds[0].now < since:
        return _with_summary(model, calibrated_at=since)

    fold = setup.recent_folds[0]
    with stage("Renewing the chances"):
        fitted_fold = standing_fold(model, data, fold) if fold.now == model.now else fit_fold(setup, 0)
        hits = count_hits(fitted_fold, model.heads, MOST_QUERIES, setup.seed)
        cuts = task.cuts(data, fold, 1, setup.derived_seed(0)).sample(MOST_QUERIES, setup.seed)
        validation = score_validation(fitted_fold, cuts, model.heads, 0 if task.ranks_shown else CONTEXT_SHARE)
        propensities = fit_propensities(setup)
    newcomers = newcomers_chance(data, task, fold)
    heads = {
        target: replace(
            with_chances(head, validation[target]), propensity=propensities[target].final, newcomers=newcomers
        )
        for target, head in model.heads.items()
        if np.count_nonzero(validation[target].truth.lengths) >= MIN_POSITIVE_QUERIES and validation[target].label.any()
    }
    check = HitCheck(window=in_words(data, fold), **hits.model_dump())
    logger.info(f"Hits from {check.window}: {check.predicted:,.0f} predicted by the scores, {check.real:,.0f} real")
    model = replace(model, heads=model.heads | heads)
    return _with_summary(model, calibrated_at=fold.until, hit_checks=[*model.summary.hit_checks, check][-KEPT:])


def _with_summary(model: Model, **changes: object) -> Model:
    return replace(model, summary=model.summary.model_copy(update=changes))
