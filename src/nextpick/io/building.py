"""A log as it was read, and its tables of attributes, to a dataset."""

from dataclasses import replace

import numpy as np
import polars as pl

from nextpick.data.attribute_rows import aligned, dated_rows, latest_rows, timed_rows
from nextpick.data.attributes import Attributes
from nextpick.data.columns import find_named, listing
from nextpick.data.dataset import Dataset
from nextpick.data.durations import format_time
from nextpick.data.encoding import begun
from nextpick.data.ids import Ids
from nextpick.data.item_changes import AS_OF, ItemChanges
from nextpick.data.log import Log
from nextpick.data.schema import Schema
from nextpick.data.sorting import Bucketed, by_partitions
from nextpick.errors import InputError
from nextpick.io.appending import close_account, encoded_returns, known_sign_ins, observed_periods, shown_after
from nextpick.io.id_variants import find_variants, misspelt
from nextpick.io.logs.readings import Reading
from nextpick.io.schemas import infer_schema, item_texts, parent_among, settled_schema, title_among
from nextpick.kernels.arrays import Ragged
from nextpick.options.reading import NONE
from nextpick.runtime.limits import check_log_fits, check_shape
from nextpick.runtime.long_tables import distinct, without_columns
from nextpick.runtime.memory import release_memory

_MIN_VARIANTS = 3  # ids that a table spells otherwise than the log does


def build_dataset(
    reading: Reading,
    items: pl.DataFrame | None = None,
    users: pl.DataFrame | None = None,
    period: str | None = None,
    targets: tuple[str, ...] = (),
) -> Dataset:
    """Encode a log and its tables of attributes.

    Args:
        reading: The log. Its account is added to, and its events are emptied as they are encoded, so that a large
            log is never held in both forms.
        items: The catalogue, from `read_attributes`.
        users: The users' attributes, from `read_attributes`.
        period: The length of a period, such as 1mo, if the log is read in periods.
        targets: The names of the events to predict. If the log has none of them, all its events count.
    """
    frame = reading.events
    check_shape("The log", *frame.shape)
    check_log_fits("The log", len(frame))
    described = item_texts(frame, reading.spec)
    schema = infer_schema(without_columns(frame, *described), reading.spec, period, targets)
    if schema.period:
        dated = frame if reading.presence is None else reading.presence
        reading.account.first = format_time(dated["time"].to_physical().min())  # type: ignore[arg-type]
        reading.account.last = format_time(dated["time"].to_physical().max())  # type: ignore[arg-type]
    user_ids, user_attributes = _users(reading, users, schema)
    item_ids, item_attributes = _items(reading, items, described, schema)
    shown = shown_after(None, reading, user_ids, item_ids)
    events = Bucketed.of(frame, schema, user_ids, item_ids)
    for name in frame.columns:
        frame.drop_in_place(name)
    returns = encoded_returns(reading, schema, user_ids, item_ids)
    result = by_partitions(begun, Log.empty(len(user_ids)), None, events, returns, schema)
    del events
    release_memory()
    log = result.log
    if not len(log):
        raise InputError(f"{reading.where} has no purchases left without those that were taken back.")
    schema = settled_schema(schema, log).model_copy(update={"impressions": shown is not None})
    observed = None
    if reading.presence is not None:
        observed = observed_periods(reading.presence, schema, user_ids).union(Ragged(log.offsets, log.step))
    close_account(reading, result, is_update=False)
    sign_ins = known_sign_ins(reading.sign_ins, user_ids)
    return Dataset(
        schema, user_ids, item_ids, log, user_attributes, item_attributes, observed, result.settled, sign_ins, shown
    )


def _ids_in(reading: Reading, key: str) -> Ids:
    """In one order, which must not tell which of them were only shown."""
    ids = Ids().extended(reading.events[key])
    return ids if reading.shown is None else ids.extended(reading.shown[key]).sorted()


def _users(reading: Reading, table: pl.DataFrame | None, schema: Schema) -> tuple[Ids, Attributes]:
    ids = _ids_in(reading, "user")
    if reading.presence is not None:
        ids = ids.extended(reading.presence["user"])
    if table is None:
        return ids, Attributes(pl.DataFrame(), np.zeros(len(ids), bool))
    ids = _with_listed(ids, table["user"], "user")
    # With one row for each user, a time is a date of joining or of the export, and not of a change.
    changes = reading.attributes is not None or table["user"].n_unique() < len(table)
    dated = schema.calendar and "time" in table.columns and changes
    rows, listed = dated_rows(table, ids) if dated else aligned(table, "user", ids)
    return ids, replace(Attributes.of_users(rows, listed), complete=reading.spec.users_are == "complete")


def _items(
    reading: Reading, table: pl.DataFrame | None, described: list[str], schema: Schema
) -> tuple[Ids, Attributes]:
    ids = _ids_in(reading, "item")
    columns = pl.DataFrame()
    listed = np.zeros(len(ids), bool)
    changes = None
    if table is not None:
        ids = _with_listed(ids, table["item"], "item")
        latest = latest_rows(table)
        columns, listed = aligned(latest.rename({"time": AS_OF}, strict=False), "item", ids)
        if schema.calendar and len(latest) < len(table):
            changes = ItemChanges.of(timed_rows(table, ids))
        # Beside a catalogue, having a text from the log would betray a later sale.
        for name in filter(None, (find_named(list(reading.account.columns), text) for text in described)):
            del reading.account.columns[name]
            reading.account.unused_columns.append(name)
    elif described:
        columns, _ = aligned(
            distinct(pl.DataFrame([reading.events[name] for name in ("item", *described)])), "item", ids
        )
    title = title_among(columns.columns, reading.spec)
    if table is not None and title is None and reading.spec.name_col not in (None, NONE):
        raise InputError(
            f"The items table has no column {reading.spec.name_col!r} (--name-col). {listing(table.columns)}"
        )
    complete = table is not None and reading.spec.items_are == "complete"
    attributes = Attributes.of_items(columns, listed, title, parent_among(columns.columns, reading.spec))
    return ids, replace(attributes, changes=changes, complete=complete)


def _with_listed(ids: Ids, listed: pl.Series, key: str) -> Ids:
    """In one order: ties go to the lower code, which must not tell which items sell later."""
    if len(listed) and (ids.encode(listed) < 0).all():
        raise InputError(
            f"No {key} of the {key}s table is in the log: the table has ids like {listed[0]!r}, "
            f"and the log like {ids.values[0]!r}."
        )
    strangers = ids.values.filter(Ids().extended(listed).encode(ids.values) < 0)
    variants = find_variants(listed.filter(ids.encode(listed) < 0).unique(maintain_order=True), Ids(strangers))
    if len(variants) >= max(_MIN_VARIANTS, len(strangers) / 2):
        raise misspelt(variants, f"The {key}s table", key)
    return ids.extended(listed).sorted()
