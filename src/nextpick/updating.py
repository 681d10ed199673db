"""New events, users and items for a fitted model, or users to forget. The rankers stay as they are."""

from dataclasses import replace

import numpy as np
import polars as pl

from nextpick.data.dataset import Dataset
from nextpick.data.strays import stray_rows
from nextpick.data.tables import drop_aloud
from nextpick.errors import InputError
from nextpick.model import Model
from nextpick.pipeline import Pipeline
from nextpick.progress import counted, log
from nextpick.settings import DAY

_YEAR = 365 * DAY


def updated(
    model: Model,
    frame: pl.DataFrame | None,
    items: pl.DataFrame | None = None,
    users: pl.DataFrame | None = None,
    forget: pl.Series | None = None,
    presence: pl.DataFrame | None = None,
) -> Model:
    """From canonical frames. Events that the model has already are skipped, so a repeated update changes nothing."""
    if model.data.schema.calendar:
        frame, presence = (None if table is None else _plausible(model, table) for table in (frame, presence))
    data = model.data.with_more(frame, items, users, presence)
    events, people = len(data.log) - len(model.data.log), len(data.users) - len(model.data.users)
    products = len(data.items) - len(model.data.items)
    log.info(f"Added {counted(events, 'event')}, {counted(people, 'user')} and {counted(products, 'item')}")
    if data.items.values.dtype != model.data.items.values.dtype:
        log.info("Some new item ids are not numbers, so lists now give all item ids as text.")
    if forget is not None:
        codes = data.users.encode(forget)
        log.info(f"Forgetting {len(np.unique(codes[codes >= 0])):,} of {forget.n_unique():,} listed users")
        data = data.without_users(codes[codes >= 0])
        model = replace(model, forgot=True)
    return _refitted(model, data)


def _plausible(model: Model, table: pl.DataFrame) -> pl.DataFrame:
    """One row far in the future would move the model's clock there, and fade every real event."""
    if "time" not in table.columns:
        return table
    span = model.now - int(model.data.log.time.min())
    far = table["time"].to_physical() > model.now + max(_YEAR, span)
    if (strays := stray_rows(table["time"])) is not None:
        far |= strays & (table["time"].to_physical() > model.now + 30 * DAY)
    return drop_aloud(table, far, "dated far past the model's log; if the dates are right, fit a new model")


def _refitted(model: Model, data: Dataset) -> Model:
    recipe, task = model.pipeline.recipe, model.pipeline.task
    recipe.check()
    if not len(data.log):
        raise InputError("That would leave the model with no events. Delete its folder instead.")
    task.check(data)
    return replace(model, data=data, now=task.now(data), pipeline=Pipeline.fit_whole(recipe, task, data))
