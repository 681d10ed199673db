"""Score a table of recommendations, however it was made, against a table of what happened."""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from nextpick.data.ids import UNKNOWN, Ids
from nextpick.errors import InputError
from nextpick.io.lists import named, read_columns, read_lists
from nextpick.io.tables import TableSource
from nextpick.kernels.arrays import NOTHING, Ragged, offsets_of
from nextpick.metrics import Metric
from nextpick.runtime.progress import logger


@dataclass(frozen=True)
class Score:
    metric: Metric
    value: float
    per_event: dict[str, float]  # empty unless events were scored apart
    users: int  # how many counted, for at least one event


def score(
    recs: TableSource,
    truth: TableSource,
    metric: str,
    k: int | None = None,
    targets: dict[str, float] | None = None,
    users: TableSource | None = None,
) -> Score:
    """Compare recommendations (user, item, [rank or score], [event]) with the truth (user, item, [event]).

    `k` applies where the metric has no @k, and defaults to the longest list. `users` lists everyone to score.
    """
    measure = Metric.parse(metric, 1 if k is None else k)
    lists = read_lists(recs, named(recs, "The recommendations table"))
    facts = read_columns(truth, named(truth, "The truth table"), ("user", "item"), ("event",))
    weights = _event_weights(lists, facts, targets)
    if users is not None:
        user_ids = Ids().extended(read_columns(users, named(users, "The users table"), ("user",))["user"])
    else:
        user_ids = Ids().extended(facts["user"]).extended(lists["user"])
    item_ids = Ids().extended(facts["item"]).extended(lists["item"])
    lists, facts = _encoded(lists, user_ids, item_ids), _encoded(facts, user_ids, item_ids)
    _warn_if_unrelated(lists, facts)
    facts = facts.filter(pl.col("item") != NOTHING)

    ranked = {event: _ranked(_rows_of(lists, event), len(user_ids)) for event in weights}
    if k is None and "@" not in metric:
        measure = replace(measure, k=max(int(rows.lengths.max(initial=1)) for rows in ranked.values()))
    values, counted = {}, np.zeros(len(user_ids), bool)
    for event in weights:
        rows = _rows_of(facts, event)
        true = Ragged.distinct(rows["user"].to_numpy(), rows["item"].to_numpy(), len(user_ids))
        numerator, denominator = measure.per_query(ranked[event], true)
        if not denominator.any():
            raise InputError(
                f"There is nobody to score: the truth has no items{'' if event is None else f' for {event!r}'}"
                f"{'' if users is None else ' among the listed users'}."
            )
        values[event] = float(numerator.sum() / denominator.sum())
        counted |= denominator > 0
    overall = sum(weight * values[event] for event, weight in weights.items()) / sum(weights.values())
    per_event = {event: value for event, value in values.items() if event is not None}
    return Score(measure, overall, per_event, int(counted.sum()))


def _event_weights(
    lists: pl.DataFrame, facts: pl.DataFrame, targets: dict[str, float] | None
) -> dict[str | None, float]:
    """The events to score apart, or the single key None to ignore events."""
    offered = _events(lists) if "event" in lists.columns else None
    if "event" not in facts.columns:
        if targets:
            raise InputError("Targets weigh events, but the truth table has no 'event' column.")
        if offered and len(offered) > 1:
            raise InputError(
                f"The recommendations are for several events ({', '.join(offered)}), "
                "but the truth table has no 'event' column."
            )
        return {None: 1.0}
    if offered is None and not targets:
        return {None: 1.0}
    happened = _events(facts)
    targets = targets or dict.fromkeys(happened, 1.0)
    for event, weight in targets.items():
        if not 0 <= weight < math.inf:
            raise InputError(f"The weight of {event!r} must be a number from 0 up, not {weight}.")
        if event not in happened:
            raise InputError(f"The truth has no {event!r} events. It has: {', '.join(happened) or 'none'}.")
        if offered is not None and event not in offered:
            logger.warning("There are no recommendations for %r events.", event)
    if targets and not any(targets.values()):
        raise InputError("At least one target needs a weight above 0.")
    return dict(targets.items()) or {None: 1.0}


def _events(table: pl.DataFrame) -> list[str]:
    return table["event"].drop_nulls().unique().sort().to_list()


def _encoded(table: pl.DataFrame, user_ids: Ids, item_ids: Ids) -> pl.DataFrame:
    """Codes in place of ids, for the users being scored. A null item becomes NOTHING."""
    items = np.where(table["item"].is_null().to_numpy(), NOTHING, item_ids.encode(table["item"]))
    coded = table.with_columns(user=user_ids.encode(table["user"]), item=items)
    return coded.filter(pl.col("user") != UNKNOWN)


def _warn_if_unrelated(lists: pl.DataFrame, facts: pl.DataFrame) -> None:
    """No id in common usually means a lost leading zero or the wrong file, not a bad model."""
    for name in ("user", "item"):
        offered, true = (table[name].filter(table[name] >= 0).to_numpy() for table in (lists, facts))
        if len(offered) and len(true) and not np.isin(offered, true).any():
            logger.warning("The recommendations and the truth have no %s in common. Are the ids spelt alike?", name)


def _rows_of(table: pl.DataFrame, event: str | None) -> pl.DataFrame:
    return table.filter(pl.col("event") == event) if event is not None and "event" in table.columns else table


def _ranked(lists: pl.DataFrame, user_count: int) -> Ragged:
    by_user = lists.select("user", "item").sort("user", maintain_order=True)
    lengths = np.bincount(by_user["user"].to_numpy(), minlength=user_count)
    return Ragged(offsets_of(lengths), by_user["item"].to_numpy(writable=True))
