"""Who gets a list or is in an audience: by their attributes, their time away, and their chance to come."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from nextpick.data.attributes import Attributes
from nextpick.data.durations import DAY, milliseconds
from nextpick.errors import InputError
from nextpick.inference.conditions import Subject, passing
from nextpick.inference.eligibility import users_passing
from nextpick.inference.request import Request
from nextpick.kernels.arrays import Array
from nextpick.model.model import Model
from nextpick.runtime.executor import map_shards

_ON_HISTORY = re.compile(r"\s*(recency|comes)\s*([<>=!]+)\s*(.*?)\s*", re.IGNORECASE)


def rows_passing(conditions: Sequence[str], model: Model, request: Request, target: str) -> Array:
    """A mask of the `request`'s rows that pass all `conditions`. `comes` is the `model`'s chance for the `target`.

    A user attribute that is called recency or comes takes the place of the model's own.
    """
    stored = model.data.user_attributes.today
    users = request.attributes or stored
    on_history = [
        found
        for condition in conditions
        if (found := _ON_HISTORY.fullmatch(condition)) and found[1].lower() not in users.table.columns
    ]
    on_attributes = [text for text in conditions if text not in {found.string for found in on_history}]
    if users is not stored:  # a few given rows cannot show that a value is misspelt, which `!=` would let pass
        users_passing([text for text in on_attributes if "!=" in text], stored, "who")
    mask = users_passing(on_attributes, users, "who")
    mask = mask[request.codes] if request.attributes is None else mask[:-1]
    if not on_history or not len(mask):
        return mask
    facts = pl.concat(map_shards(partial(_facts, model, request, target), request.shards(model)))
    for found in on_history:
        condition = _in_days(model, *found.groups())
        mask &= passing(condition, Attributes(facts, np.ones(len(facts), bool)), len(mask), Subject("who", "user"))
    return mask


def _in_days(model: Model, name: str, sign: str, value: str) -> str:
    if name.lower() == "recency":
        if not model.data.schema.calendar:
            raise InputError("who: recency needs a log with dates, and this model's has only an order.")
        if value[-1:].isalpha():
            value = str(milliseconds(value) / DAY)
    return f"{name}{sign}{value}"


def _facts(model: Model, request: Request, target: str, rows: slice) -> pl.DataFrame:
    """`recency` counts the days from a user's last purchase to the model's cutoff, or to a live query's moment."""
    queries = request.queries(model, rows)
    head = model.heads[target]
    purchases = queries.history.where(queries.owning)
    recency = (queries.now - purchases.last(purchases.time.astype(np.float64), np.nan)) / DAY
    comes = model.pipeline.propensity(head.propensity, head.newcomers, queries)
    return pl.DataFrame({"recency": recency, "comes": comes}, nan_to_null=True)
