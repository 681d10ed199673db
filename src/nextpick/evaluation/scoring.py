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
    """A metric's value for a table of recommendations."""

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
    """Compare recommendations with what happened.

    Args:
        recs: A table of (user, item, [rank or score], [event]).
        truth: A table of (user, item, [event]).
        metric: A name like "map@12".
        k: Applies where the metric has no @k. By default, the longest list.
        targets: The events to score apart, each with its weight.
        users: A table of everyone to score. By default, the users of both other tables.
    """
    measure = Metric.parse(metric, 1 if k is None else k)
    lists = read_lists(recs, named(recs, "The recommendations table"))
    true_rows = read_columns(truth, named(truth, "The truth table"), ("user", "item"), ("event",))
    weights = _event_weights(lists, true_rows, targets)
    if users is not None:
        user_ids = Ids().extended(read_columns(users, named(users, "The users table"), ("user",))["user"])
    else:
        user_ids = Ids().extended(true_rows["user"]).extended(lists["user"])
    item_ids = Ids().extended(true_rows["item"]).extended(lists["item"])
    lists = _encoded(lists, user_ids, item_ids)
    true_rows = _encoded(true_rows, user_ids, item_ids)
    _warn_if_unrelated(lists, true_rows)
    true_rows = true_rows.filter(pl.col("item") != NOTHING)

    ranked = {event: _ranked(_rows_of(lists, event), len(user_ids)) for event in weights}
    if k is None and "@" not in metric:
        longest = max(int(rows.lengths.max(initial=1)) for rows in ranked.values())
        measure = replace(measure, k=longest)
    values = {}
    counted = np.zeros(len(user_ids), bool)
    for event in weights:
        rows = _rows_of(true_rows, event)
        true = Ragged.distinct(rows["user"].to_numpy(), rows["item"].to_numpy(), len(user_ids))
        numerator, denominator = measure.per_query(ranked[event], true)
        if not denominator.any():
            for_event = "" if event is None else f" for {event!r}"
            among_users = "" if users is None else " among the listed users"
            raise InputError(f"There is nobody to score: the truth has no items{for_event}{among_users}.")
        values[event] = float(numerator.sum() / denominator.sum())
        counted |= denominator > 0
    overall = sum(weight * values[event] for event, weight in weights.items()) / sum(weights.values())
    per_event = {event: value for event, value in values.items() if event is not None}
    return Score(measure, overall, per_event, int(counted.sum()))


def _event_weights(
    lists: pl.DataFrame, true_rows: pl.DataFrame, targets: dict[str, float] | None
) -> dict[str | None, float]:
    """The events to score apart, or the single key None to ignore events."""
    recommended = _events(lists) if "event" in lists.columns else None
    if "event" not in true_rows.columns:
        if targets:
            raise InputError("Targets weigh events, but the truth table has no 'event' column.")
        if recommended and len(recommended) > 1:
            raise InputError(
                f"The recommendations are for several events ({', '.join(recommended)}), "
                "but the truth table has no 'event' column."
            )
        return {None: 1.0}
    if recommended is None and not targets:
        return {None: 1.0}
    happened = _events(true_rows)
    targets = targets or dict.fromkeys(happened, 1.0)
    for event, weight in targets.items():
        if not 0 <= weight < math.inf:
            raise InputError(f"The weight of {event!r} must be a number from 0 up, not {weight}.")
        if event not in happened:
            raise InputError(f"The truth has no {event!r} events. It has: {', '.join(happened) or 'none'}.")
        if recommended is not None and event not in recommended:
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


def _warn_if_unrelated(lists: pl.DataFrame, true_rows: pl.DataFrame) -> None:
    """No id in common usually means a lost leading zero or the wrong file, not a bad model."""
    for name in ("user", "item"):
        recommended = lists[name].filter(lists[name] >= 0).to_numpy()
        true = true_rows[name].filter(true_rows[name] >= 0).to_numpy()
        if len(recommended) and len(true) and not np.isin(recommended, true).any():
            logger.warning("The recommendations and the truth have no %s in common. Are the ids spelt alike?", name)


def _rows_of(table: pl.DataFrame, event: str | None) -> pl.DataFrame:
    if event is None or "event" not in table.columns:
        return table
    return table.filter(pl.col("event") == event)


def _ranked(lists: pl.DataFrame, user_count: int) -> Ragged:
    by_user = lists.select("user", "item").sort("user", maintain_order=True)
    lengths = np.bincount(by_user["user"].to_numpy(), minlength=user_count)
    return Ragged(offsets_of(lengths), by_user["item"].to_numpy(writable=True))
