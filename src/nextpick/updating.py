"""New events, users and items for a fitted model, or users to forget. The rankers stay as they are."""

from dataclasses import replace

import numpy as np
import polars as pl

from nextpick.data.dataset import Dataset
from nextpick.data.views import Snapshot
from nextpick.model import Model
from nextpick.pipeline import Pipeline
from nextpick.progress import log, stage


def updated(
    model: Model,
    frame: pl.DataFrame | None,
    items: pl.DataFrame | None = None,
    users: pl.DataFrame | None = None,
    forget: pl.Series | None = None,
    presence: pl.DataFrame | None = None,
) -> Model:
    """From canonical frames. Events that the model has already are skipped, so a repeated update changes nothing."""
    data = model.data.with_more(frame, items, users, presence)
    added = len(data.log) - len(model.data.log), len(data.users) - len(model.data.users)
    log.info(f"Added {added[0]:,} events, {added[1]:,} users and {len(data.items) - len(model.data.items):,} items")
    if forget is not None:
        codes = data.users.encode(forget)
        log.info(f"Forgetting {len(np.unique(codes[codes >= 0])):,} of {forget.n_unique():,} listed users")
        data = data.without_users(codes[codes >= 0])
    return _refitted(model, data)


def _refitted(model: Model, data: Dataset) -> Model:
    recipe, task = model.pipeline.recipe, model.pipeline.task
    recipe.check()
    now = max(model.now, task.now(data)) if len(data.log) else model.now
    with stage("Fitting signals on the whole log"):
        return replace(model, data=data, now=now, pipeline=Pipeline.fit(recipe, task, Snapshot.of(data, now)))
