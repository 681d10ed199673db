"""What a query says that the model has no use for. The answer names it, so that no caller is left to assume."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from nextpick.data.ids import UNKNOWN, Ids
from nextpick.inference.request import history_application
from nextpick.model.model import Model
from nextpick.runtime.progress import counted
from nextpick.serve.messages import Event, UserQuery


def unused_parts(model: Model, items: Ids, query: UserQuery) -> list[str]:
    """A sentence for each part of a valid `query` that the `model` and its `items` leave out, after its field."""
    task = model.pipeline.task
    parts = [*_events(model, query.history), *_values(model, query.history)] if query.history else []
    if query.cart and (unknown := int((items.encode_few(query.cart) == UNKNOWN).sum())):
        parts.append(f"cart: {counted(unknown, 'item')} that the model does not have.")
    if query.time is not None and not task.follows_moments and "time" not in task.known_context(model.data.schema):
        parts.append("time: the model does not go by the time of the next basket.")
    return parts


def _events(model: Model, history: list[Event]) -> Iterator[str]:
    for name, count in Counter(event.event for event in history if event.event).items():
        application = history_application(model)
        if application.keeps(name):
            continue
        rules = application.rules(pl.Series("event", [name], pl.Enum([name])).to_frame())
        if all(
            rule.undoes is None and not rule.shows for rule in rules
        ):  # a refund is not kept either, but it takes a purchase back
            yield f"history: {counted(count, 'event')} of the type {name!r}, which the model does not learn from."


def _values(model: Model, history: list[Event]) -> Iterator[str]:
    for name in ("price", "quantity"):
        if name not in model.data.schema.numbers and any(getattr(event, name) is not None for event in history):
            yield f"history: the model's log has no {name}."
