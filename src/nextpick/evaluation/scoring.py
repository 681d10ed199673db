"""Score a table of recommendations, however it was made, against a table of what happened."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from nextpick.data.attribute_rows import aligned as aligned_rows
from nextpick.data.attribute_rows import latest_rows
from nextpick.data.ids import UNKNOWN, Ids
from nextpick.data.read_spec import ReadSpec
from nextpick.data.variants import Variants
from nextpick.errors import InputError
from nextpick.io.id_lists import IdList, read_ids
from nextpick.io.keyed_tables import read_attributes
from nextpick.io.lists import events_of, named, read_lists
from nextpick.io.schemas import parent_among
from nextpick.io.tables import TableSource
from nextpick.io.truths import read_truth
from nextpick.kernels.arrays import NOTHING, Ragged, offsets_of
from nextpick.metrics import Metric
from nextpick.options.reading import ReadOptions
from nextpick.runtime.progress import logger

Event = str | None  # None stands for all alike


@dataclass(frozen=True)
class Score:
    """A metric's value for a table of recommendations."""

    metric: Metric
    value: float
    per_event: dict[str, float]  # empty unless events were scored apart
    users: int  # how many counted, for at least one event


@dataclass(frozen=True)
class Aligned:
    """Tables of lists and their truth, with one row for each of the same users.

    Attributes:
        metric: With its k settled.
        users: Those who are scored.
        items: All that the tables name.
        weights: The events that are scored apart.
        lists: By the table's name, then by event.
        true_rows: The truth's rows by event, with codes for ids.
    """

    metric: Metric
    users: Ids
    items: Ids
    weights: dict[Event, float]
    lists: dict[str, dict[Event, Ragged]]
    true_rows: dict[Event, pl.DataFrame]

    @classmethod
    def of(
        cls,
        tables: Mapping[str, pl.DataFrame],
        true_rows: pl.DataFrame,
        metric: str,
        k: int | None,
        targets: Mapping[str, float] | None,
        users: pl.Series | None,
    ) -> "Aligned":
        """From `tables` of lists by name and the `true_rows`, as they were read. The rest is as for `score`."""
        weighings = [_event_weights(table, true_rows, targets) for table in tables.values()]
        weights = next((weighing for weighing in weighings if None not in weighing), weighings[0])
        user_ids = Ids().extended(true_rows["user"] if users is None else users)
        item_ids = Ids().extended(true_rows["item"])
        for table in tables.values():
            user_ids = user_ids.extended(table["user"]) if users is None else user_ids
            item_ids = item_ids.extended(table["item"])
        true_rows = _encoded(true_rows, user_ids, item_ids)
        lists = {}
        for name, table in tables.items():
            coded = _encoded(table, user_ids, item_ids)
            _warn_if_unrelated(coded, true_rows, name)
            lists[name] = {event: _ranked(_rows_of(coded, event), len(user_ids)) for event in weights}

        measure = Metric.parse(metric, 1 if k is None else k)
        if k is None and "@" not in metric:
            longest = max(int(rows.lengths.max(initial=1)) for by_event in lists.values() for rows in by_event.values())
            measure = replace(measure, k=longest)
        by_event = {event: _rows_of(true_rows.filter(pl.col("item") != NOTHING), event) for event in weights}
        for event, rows in by_event.items():
            if not len(user_ids) or (rows.is_empty() and not measure.counts_everyone):
                for_event = "" if event is None else f" for {event!r}"
                among_users = "" if users is None else " among the listed users"
                raise InputError(f"There is nobody to score: the truth has no items{for_event}{among_users}.")
        return cls(measure, user_ids, item_ids, weights, lists, by_event)

    def by_product(self, catalogue: TableSource | None, spec: ReadSpec) -> "Aligned":
        """With one variant for all of a product that a user took, if the `catalogue` has any by the `spec`."""
        table = pl.DataFrame() if catalogue is None else latest_rows(read_attributes(catalogue, "item", spec))
        if (parent := parent_among(table.columns, spec)) is None:
            return self
        parents, _ = aligned_rows(table.select("item", parent), "item", self.items.extended(table["item"]))
        variants = Variants.of(parents[parent])
        true_rows = {}
        for event, rows in self.true_rows.items():
            product = pl.Series(variants.products_of(rows["item"].to_numpy()))
            true_rows[event] = rows.with_columns(pl.col("item").min().over("user", pl.lit(product)))
        merged = replace(self, true_rows=true_rows)
        lists = {
            name: {event: variants.as_taken(ranked, merged.truth(event)) for event, ranked in by_event.items()}
            for name, by_event in self.lists.items()
        }
        return replace(merged, lists=lists)

    def truth(self, event: Event) -> Ragged:
        """Each user's true items for an `event`."""
        rows = self.true_rows[event]
        return Ragged.distinct(rows["user"].to_numpy(), rows["item"].to_numpy(), len(self.users))


def score(
    recs: TableSource,
    truth: TableSource,
    metric: str,
    k: int | None = None,
    targets: Mapping[str, float] | None = None,
    users: IdList | None = None,
    reading: ReadOptions | None = None,
    items: TableSource | None = None,
) -> Score:
    """Compare recommendations with what happened.

    Args:
        recs: A table of (user, item, [rank or score], [event]).
        truth: A table of (user, item, [event]).
        metric: A name like "map@12".
        k: Applies where the metric has no @k. By default, the longest list.
        targets: The events to score apart, each with its weight.
        users: Everyone to score. By default, the users of both tables.
        reading: The names of columns that are not recognised, and how to read the files.
        items: A catalogue with a column that groups variants. Then any variant of a listed product is a hit.
    """
    spec = ReadSpec.said(reading)
    Metric.parse(metric, 1 if k is None else k)  # before the files are read
    name = named(recs, "The recommendations table")
    lists = {name: read_lists(recs, name, spec)}
    everyone = read_ids(users, "user", spec)
    truth_name = named(truth, "The truth table")
    true_rows, meanings = read_truth(truth, truth_name, spec, lists.values(), targets or (), everyone)
    true_rows, caveats = purchases_alone(true_rows, meanings, lists.values(), targets)
    for caveat in caveats:
        logger.info("%s", caveat)
    aligned = Aligned.of(lists, true_rows, metric, k, targets, everyone).by_product(items, spec)
    weights = aligned.weights
    values = {}
    counted = np.zeros(len(aligned.users), bool)
    for event in weights:
        numerator, denominator = aligned.metric.per_query(aligned.lists[name][event], aligned.truth(event))
        values[event] = float(numerator.sum() / denominator.sum())
        counted |= denominator > 0
    overall = sum(weight * values[event] for event, weight in weights.items()) / sum(weights.values())
    per_event = {event: value for event, value in values.items() if event is not None}
    return Score(aligned.metric, overall, per_event, int(counted.sum()))


def purchases_alone(
    true_rows: pl.DataFrame, spec: ReadSpec, lists: Collection[pl.DataFrame], targets: Mapping[str, float] | None
) -> tuple[pl.DataFrame, list[str]]:
    """The `true_rows` with no item in views and carts by their `spec`, and a caveat if there were any.

    They stay where the `lists` or the `targets` name events.
    """
    events = events_of(true_rows)
    buying = [event for event in events if spec.event_meaning(event) == "buy"]
    if targets or any(map(events_of, lists)) or len(buying) in (0, len(events)):
        return true_rows, []
    others = ", ".join(event for event in events if event not in buying)
    caveat = f"Of the truth's events, {' and '.join(buying)} counts, and not {others}. Choose others with --targets."
    return true_rows.with_columns(pl.when(pl.col("event").is_in(buying)).then("item")), [caveat]


def _event_weights(
    lists: pl.DataFrame, true_rows: pl.DataFrame, targets: Mapping[str, float] | None
) -> dict[Event, float]:
    """The events to score apart, or the single key None to ignore events."""
    recommended = events_of(lists) if "event" in lists.columns else None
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
    happened = events_of(true_rows)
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


def _encoded(table: pl.DataFrame, user_ids: Ids, item_ids: Ids) -> pl.DataFrame:
    """Codes in place of ids, for the users being scored. A null item becomes NOTHING."""
    items = np.where(table["item"].is_null().to_numpy(), NOTHING, item_ids.encode(table["item"]))
    coded = table.with_columns(user=user_ids.encode(table["user"]), item=items)
    return coded.filter(pl.col("user") != UNKNOWN)


def _warn_if_unrelated(lists: pl.DataFrame, true_rows: pl.DataFrame, where: str) -> None:
    """No id in common usually means a lost leading zero or the wrong file, not a bad model."""
    for name in ("user", "item"):
        recommended = lists[name].filter(lists[name] >= 0).to_numpy()
        true = true_rows[name].filter(true_rows[name] >= 0).to_numpy()
        if len(recommended) and len(true) and not np.isin(recommended, true).any():
            logger.warning("%s and the truth have no %s in common. Are the ids spelt alike?", where, name)


def _rows_of(table: pl.DataFrame, event: str | None) -> pl.DataFrame:
    if event is None or "event" not in table.columns:
        return table
    return table.filter(pl.col("event") == event)


def _ranked(lists: pl.DataFrame, user_count: int) -> Ragged:
    by_user = lists.select("user", "item").sort("user", maintain_order=True)
    lengths = np.bincount(by_user["user"].to_numpy(), minlength=user_count)
    return Ragged(offsets_of(lengths), by_user["item"].to_numpy(writable=True))
