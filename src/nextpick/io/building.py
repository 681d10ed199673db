"""A log as it was read, and its tables of attributes, to a dataset or to a longer one."""

from dataclasses import replace

import numpy as np
import polars as pl

from nextpick.data.attribute_rows import aligned, dated_rows, latest_rows, timed_rows
from nextpick.data.attributes import Attributes
from nextpick.data.baskets import TAG
from nextpick.data.columns import ROLES, find_named, listing
from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY, MONDAY, format_time, parse_duration
from nextpick.data.encoding import Continued, begun, continued, encode_returns, numbered
from nextpick.data.ids import UNKNOWN, Ids, id_keys
from nextpick.data.impressions import encode_impressions, with_impressions
from nextpick.data.item_changes import AS_OF, ItemChanges
from nextpick.data.log import Events, Log
from nextpick.data.read_spec import ReadSpec
from nextpick.data.schema import NO_EVENTS, Period, Schema
from nextpick.data.sorting import Bucketed, by_partitions
from nextpick.data.visitors import VISITOR, sole_customers, with_visits_moved
from nextpick.errors import InputError
from nextpick.io.id_variants import find_variants, misspelt
from nextpick.io.logs.applying import name_counts
from nextpick.io.logs.readings import Reading
from nextpick.io.logs.roles import describes_items
from nextpick.kernels.arrays import Ragged
from nextpick.options.reading import NONE
from nextpick.runtime.limits import check_log_fits, check_shape
from nextpick.runtime.long_tables import distinct, without_columns
from nextpick.runtime.memory import release_memory

MAX_LABELS = 1000  # a text column with more values than this is no context
_STRUCTURE = ("user", "item", "time", "order", "event", "basket")
_GAP_SAMPLE = 1_000_000  # events
_MORE_OFTEN_BLANK = 0.5
_MIN_TWINS = 3  # ids that a table spells otherwise than the log does
_RETURNED = "of purchases that were taken back"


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
    described = _item_texts(frame, reading.spec)
    schema = _infer_schema(without_columns(frame, *described), reading.spec, period, targets)
    if schema.period:
        dated = frame if reading.presence is None else reading.presence
        reading.account.first = format_time(dated["time"].to_physical().min())  # type: ignore[arg-type]
        reading.account.last = format_time(dated["time"].to_physical().max())  # type: ignore[arg-type]
    user_ids, user_attributes = _users(reading, users, schema)
    item_ids, item_attributes = _items(reading, items, described, schema)
    shown = _shown(None, reading, user_ids, item_ids)
    events = Bucketed.of(frame, schema, user_ids, item_ids)
    for name in frame.columns:
        frame.drop_in_place(name)
    returns = _returns(reading, schema, user_ids, item_ids)
    result = by_partitions(begun, Log.empty(len(user_ids)), None, events, returns, schema)
    del events
    release_memory()
    log = result.log
    numbers = tuple(sorted(log.values.keys() - schema.labels.keys() - {TAG}))  # identical rows add a quantity
    if not len(log):
        raise InputError(f"{reading.where} has no purchases left without those that were taken back.")
    context = _basket_level(log)
    gaps = tuple(name for name in context if name in numbers and _is_gap(log, name))
    settled = {"numbers": numbers, "context": context, "gaps": gaps, "event_roles": schema.roles}
    schema = schema.model_copy(update=settled | {"impressions": shown is not None})
    observed = None
    if reading.presence is not None:
        observed = _observed(reading.presence, schema, user_ids).union(Ragged(log.offsets, log.step))
    _count(reading, result, is_update=False)
    sign_ins = _sign_ins_of(reading.sign_ins, user_ids)
    return Dataset(
        schema, user_ids, item_ids, log, user_attributes, item_attributes, observed, result.settled, sign_ins, shown
    )


def extended_dataset(
    data: Dataset, reading: Reading | None, items: pl.DataFrame | None, users: pl.DataFrame | None
) -> Dataset:
    """A longer dataset, with the same schema and the same codes for all that it has already.

    Args:
        data: The dataset so far.
        reading: Further events, if any. Its account is added to.
        items: New or changed rows of the catalogue, if any.
        users: New or changed attributes of users, if any.
    """
    frame = None if reading is None else reading.events
    presence = None if reading is None else reading.presence
    impressions = None if reading is None else reading.shown
    user_ids = data.users
    for table in (frame, impressions, presence, users):
        if table is not None:
            user_ids = user_ids.extended(table["user"])
    if reading is not None and reading.sign_ins is not None:  # a stored visitor may sign in on a row with no item
        was_here = data.users.encode(reading.sign_ins[VISITOR]) != UNKNOWN
        user_ids = user_ids.extended(reading.sign_ins["user"].filter(was_here))
    item_ids = data.items
    for table in (frame, impressions, items):
        if table is not None:
            item_ids = item_ids.extended(table["item"])
    log = data.log.padded(len(user_ids))
    settled = None if data.settled is None else data.settled.padded(len(user_ids))
    shown = _shown(data.shown, reading, user_ids, item_ids)
    sign_ins = _sign_ins_of(
        data.sign_ins if reading is None or reading.sign_ins is None else reading.sign_ins, user_ids
    )
    if sign_ins is not None:
        links = sole_customers(sign_ins)
        links = links if data.sign_ins is None else links.join(data.sign_ins, on=[VISITOR, "user"], how="anti")
        log = numbered(with_visits_moved(log, links, user_ids), data.schema)
        shown = shown and with_visits_moved(shown, links, user_ids)
        settled = settled and with_visits_moved(settled, links, user_ids)
    log_end = data.log.span[1] if data.schema.calendar and items is not None else None
    item_attributes = data.item_attributes.with_catalogue(items, item_ids, log_end)
    if presence is not None:  # a wide row says all that is held in its period
        log = log.where(~_observed(presence, data.schema, user_ids).contains(log.row, log.step))
    if reading is not None and frame is not None:
        events = Bucketed.of(frame, data.schema, user_ids, item_ids)
        returns = _returns(reading, data.schema, user_ids, item_ids)
        result = by_partitions(continued, log, settled, events, returns, data.schema)
        _count(reading, result, is_update=True)
        reading.account.users = len(distinct((frame if presence is None else presence)["user"]))
        reading.account.items = len(distinct(frame["item"]))
        log = result.log
        settled = result.settled
        if texts := [name for name in data.texts_from_log if name in frame.columns]:
            described = distinct(pl.DataFrame([frame[name] for name in ("item", *texts)]))
            item_attributes = item_attributes.with_rows(described, "item", item_ids, listing=False)
    observed = data.presence
    if observed is not None:
        n_new_users = len(user_ids) - len(data.users)
        observed = Ragged(np.pad(observed.offsets, (0, n_new_users), "edge"), observed.values)
        for table in (frame, presence):
            if table is not None:
                observed = observed.union(_observed(table, data.schema, user_ids))
    user_attributes = data.user_attributes.with_rows(users, "user", user_ids)
    return Dataset(
        data.schema, user_ids, item_ids, log, user_attributes, item_attributes, observed, settled, sign_ins, shown
    )


def _shown(stored: Log | None, reading: Reading | None, users: Ids, items: Ids) -> Log | None:
    """The `stored` impressions, with those of the `reading`."""
    if reading is None or reading.shown is None:
        return None if stored is None else stored.padded(len(users))
    frame = reading.shown
    added = encode_impressions(frame, users.encode(frame["user"]), items.encode(frame["item"]))
    return with_impressions(stored, len(users), added)


def _ids_in(reading: Reading, key: str) -> Ids:
    """In one order, which must not tell which of them were only shown."""
    ids = Ids().extended(reading.events[key])
    return ids if reading.shown is None else ids.extended(reading.shown[key]).sorted()


def _sign_ins_of(sign_ins: pl.DataFrame | None, users: Ids) -> pl.DataFrame | None:
    """Those of stored users, so that an erasure finds them."""
    return None if sign_ins is None else sign_ins.filter(users.encode(sign_ins["user"]) != UNKNOWN)


def _observed(table: pl.DataFrame, schema: Schema, users: Ids) -> Ragged:
    assert schema.period is not None
    rows = users.encode(table["user"])
    periods = schema.period.index(table["time"].to_physical().to_numpy())
    return Ragged.distinct(rows, periods, len(users))


def _period_of(frame: pl.DataFrame, length: str) -> Period:
    """Periods of a `length` such as 2w, for the log in `frame`.

    Weeks start on Mondays; other counts of days or hours start with the log's first day.
    """
    months, span = parse_duration(length)
    first = int(frame["time"].to_physical().min())  # type: ignore[arg-type]
    if months:
        origin = 0
    elif length.strip().lower().endswith("w"):
        origin = MONDAY
    else:
        first_midnight = first // DAY * DAY
        origin = first_midnight % span
    return Period(length=length, origin=origin)


def _returns(reading: Reading, schema: Schema, users: Ids, items: Ids) -> Events | None:
    frame = reading.returns
    if frame is None:
        return None
    return encode_returns(frame, schema, users.encode(frame["user"]), items.encode(frame["item"]))


def _count(reading: Reading, result: Continued, is_update: bool) -> None:
    """Close the account's sum. The rows of a wide log are periods, which are neither merged nor skipped."""
    account = reading.account
    if reading.presence is None:
        account.merged = result.merged
        account.count(result.known, "that the model has already")
    account.count(result.returned, _RETURNED)
    if reading.presence is not None:
        account.kept = len(reading.presence)
    elif not is_update:
        account.kept = len(result.log)
    else:
        account.kept = len(reading.events) - result.known - result.merged - account.left_out.get(_RETURNED, 0)


def _infer_schema(frame: pl.DataFrame, spec: ReadSpec, period: str | None, targets: tuple[str, ...]) -> Schema:
    numbers = []
    labels = {}
    for name in sorted(set(frame.columns) - set(_STRUCTURE)):
        column = frame[name]
        if column.dtype.is_numeric():
            numbers.append(name)
        elif (texts := len(distinct(column))) <= MAX_LABELS:
            labels[name] = tuple(id_keys(Ids().extended(column).values))
        else:
            raise InputError(
                f"Column {name!r} (--features) has {texts:,} different texts; the limit is {MAX_LABELS:,}."
            )
    events = tuple(name_counts(frame["event"])) if "event" in frame.columns else NO_EVENTS
    calendar = "time" in frame.columns
    wanted = {name.casefold() for name in targets}
    return Schema(
        spec=spec.kept(),
        calendar=calendar,
        baskets="basket" in frame.columns,
        period=_period_of(frame, period) if period and calendar else None,
        events=events,
        owning=tuple(name for name in events if name.casefold() in wanted) or events,
        numbers=tuple(numbers),
        labels=labels,
    )


def _item_texts(frame: pl.DataFrame, spec: ReadSpec) -> list[str]:
    """The log's columns that describe the item and not the event: its name, and features such as its category."""
    name = _title_among(frame.columns, spec)
    texts = [own for own, kind in frame.schema.items() if kind == pl.String and own not in (*_STRUCTURE, name)]
    return [*filter(None, [name]), *(own for own in texts if describes_items(frame, "item", own))]


def _title_among(names: list[str], spec: ReadSpec) -> str | None:
    others = [name for name in names if name not in ROLES]
    if spec.name_col in (None, NONE):
        return None
    return find_named(others, spec.name_col) or find_named(others, f"other_{spec.name_col}")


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
        for name in filter(None, (find_named(list(reading.account.columns), own) for own in described)):
            del reading.account.columns[name]
            reading.account.unused_columns.append(name)
    elif described:
        columns, _ = aligned(
            distinct(pl.DataFrame([reading.events[name] for name in ("item", *described)])), "item", ids
        )
    title = _title_among(columns.columns, reading.spec)
    if table is not None and title is None and reading.spec.name_col not in (None, NONE):
        raise InputError(
            f"The items table has no column {reading.spec.name_col!r} (--name-col). {listing(table.columns)}"
        )
    complete = table is not None and reading.spec.items_are == "complete"
    return ids, replace(Attributes.of_items(columns, listed, title), changes=changes, complete=complete)


def _with_listed(ids: Ids, listed: pl.Series, key: str) -> Ids:
    """In one order: ties go to the lower code, which must not tell which items sell later."""
    if len(listed) and (ids.encode(listed) < 0).all():
        raise InputError(
            f"No {key} of the {key}s table is in the log: the table has ids like {listed[0]!r}, "
            f"and the log like {ids.values[0]!r}."
        )
    strangers = ids.values.filter(Ids().extended(listed).encode(ids.values) < 0)
    variants = find_variants(listed.filter(ids.encode(listed) < 0).unique(maintain_order=True), Ids(strangers))
    if len(variants) >= max(_MIN_TWINS, len(strangers) / 2):
        raise misspelt(variants, f"The {key}s table", key)
    return ids.extended(listed).sorted()


def _basket_level(log: Log) -> tuple[str, ...]:
    """The values that never change within a basket."""
    names = [name for name in log.values if name not in ("price", "quantity", TAG)]
    has_baskets = False
    for part in log.parts() if names else ():
        inside = np.flatnonzero(~part.opens_step)
        has_baskets |= len(inside) > 0
        values = part.values
        names = [own for own in names if np.array_equal(values[own][inside], values[own][inside - 1], equal_nan=True)]
    return tuple(names) if has_baskets else ()


def _is_gap(log: Log, name: str) -> bool:
    """A first basket has no gap before it, so it is blank or 0 there, as a weekday or an hour is not."""
    sample = log.sample(_GAP_SAMPLE)
    is_blank = ~(sample.values[name] > 0)
    first = sample.offsets[:-1]
    later = sample.opens_step & (sample.step > sample.step[first][sample.row])
    return bool(later.any() and is_blank[first].mean() - is_blank[later].mean() > _MORE_OFTEN_BLANK)
