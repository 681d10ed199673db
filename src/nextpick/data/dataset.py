"""A log with its ids and attributes: everything that the user gave, encoded."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from nextpick.arrays import Array, Ragged
from nextpick.data.attributes import MAX_CATEGORIES, Attributes, aligned, dated_rows
from nextpick.data.columns import Columns
from nextpick.data.limits import check_memory, check_shape
from nextpick.data.log import Events, Log
from nextpick.data.schema import Period, Schema
from nextpick.errors import InputError
from nextpick.ids import Ids, id_keys
from nextpick.progress import log as logger
from nextpick.settings import DAY, MONDAY, parse_duration

MAX_EVENT_TYPES = 32
MAX_LABELS = 1000  # a text column with more values than this is no context
_STRUCTURE = ("user", "item", "time", "order", "event", "basket")


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    users: Ids
    items: Ids
    log: Log
    user_attributes: Attributes
    item_attributes: Attributes
    presence: Ragged | None = None  # each user's observed periods, where a missing one is unknown and not empty

    @classmethod
    def build(
        cls,
        frame: pl.DataFrame,
        columns: Columns,
        items: pl.DataFrame | None = None,
        users: pl.DataFrame | None = None,
        period: str | None = None,
        presence: pl.DataFrame | None = None,
        users_dated: bool = False,
    ) -> "Dataset":
        """From the frames that `read_events` and `read_keyed` give. `presence` has the columns user and time.

        `frame` is emptied as it is encoded, so that a large log is never held in both forms.
        """
        check_shape("The log", *frame.shape)
        check_memory("The log", len(frame))
        described = _item_texts(frame)
        # Polars copies a long log to drop or select its columns, so neither is done for nothing.
        schema = _infer_schema(frame.drop(described) if described else frame, columns, period)
        user_ids, item_ids = Ids().extended(frame["user"]), Ids().extended(frame["item"])
        if presence is not None:
            user_ids = user_ids.extended(presence["user"])
        if users is not None and schema.calendar and "time" in users.columns:
            # With one row for each user, a time is a date of joining or of the export, and not of a change.
            users_dated = users_dated or users["user"].n_unique() < len(users)
        user_ids, user_attributes = _with_table(user_ids, users, "user", dated=users_dated)
        texts = frame.select("item", *described) if described else None
        item_ids, item_attributes = _with_table(item_ids, items, "item", texts)
        row, item = user_ids.encode(frame.drop_in_place("user")), item_ids.encode(frame.drop_in_place("item"))
        events = encode_events(frame, schema, row, item)
        for name in frame.columns:
            frame.drop_in_place(name)
        log = _numbered(events.to_log(len(user_ids)), schema)
        numbers = tuple(sorted(log.values.keys() - schema.labels.keys()))  # identical rows add a quantity
        schema = schema.model_copy(update={"numbers": numbers, "context": _basket_level(log)})
        observed = (
            None if presence is None else _observed(presence, schema, user_ids).union(Ragged(log.offsets, log.step))
        )
        return cls(schema, user_ids, item_ids, log, user_attributes, item_attributes, observed)

    def with_more(
        self,
        frame: pl.DataFrame | None,
        items: pl.DataFrame | None,
        users: pl.DataFrame | None,
        presence: pl.DataFrame | None = None,
    ) -> "Dataset":
        """With the same schema, and the same codes for all that it has already."""
        user_ids, item_ids = self.users, self.items
        for table in (frame, presence, users):
            user_ids = user_ids if table is None else user_ids.extended(table["user"])
        for table in (frame, items):
            item_ids = item_ids if table is None else item_ids.extended(table["item"])
        newcomers = (0, len(user_ids) - len(self.users))
        log = replace(self.log, offsets=np.pad(self.log.offsets, newcomers, "edge"))
        item_attributes = self.item_attributes.with_rows(items, "item", item_ids)
        if presence is not None:  # a wide row says all that is held in its period
            log = log.where(~_observed(presence, self.schema, user_ids).contains(log.row, log.step))
        if frame is not None:
            events = encode_events(frame, self.schema, user_ids.encode(frame["user"]), item_ids.encode(frame["item"]))
            log = to_log(events.after(log), self.schema, len(user_ids))
            if texts := [c.name for c in item_attributes.table if c.dtype == pl.String and c.name in frame.columns]:
                item_attributes = item_attributes.with_rows(
                    frame.select("item", *texts).unique(), "item", item_ids, False
                )
        observed = self.presence
        if observed is not None:
            observed = Ragged(np.pad(observed.offsets, newcomers, "edge"), observed.values)
            for table in (table for table in (frame, presence) if table is not None):
                observed = observed.union(_observed(table, self.schema, user_ids))
        user_attributes = self.user_attributes.with_rows(users, "user", user_ids)
        return Dataset(self.schema, user_ids, item_ids, log, user_attributes, item_attributes, observed)

    def without_users(self, codes: Array) -> "Dataset":
        kept = np.ones(len(self.users), bool)
        kept[codes] = False
        rows = np.flatnonzero(kept)
        log, labels = self.log.take(rows), {}
        for name, known in self.schema.labels.items():
            labels[name] = tuple(Ids(pl.Series(known, dtype=pl.String)).keeping(np.unique(log.values[name])).values)
        return replace(
            self,
            schema=self.schema.model_copy(update={"labels": labels}),
            users=Ids(self.users.values.filter(kept)),
            log=log,
            user_attributes=self.user_attributes.only(kept),
            presence=None if self.presence is None else self.presence.take(rows),
        )


def _observed(table: pl.DataFrame, schema: Schema, users: Ids) -> Ragged:
    assert schema.period is not None
    return Ragged.distinct(
        users.encode(table["user"]), schema.period.index(table["time"].to_physical().to_numpy()), len(users)
    )


def encode_events(frame: pl.DataFrame, schema: Schema, row: Array, item: Array) -> Events:
    """Encode the rest of a frame whose users and items have codes already."""
    clock = "time" if schema.calendar else "order"
    if clock not in frame.columns:
        raise InputError(f"The model was fitted on a log with the column {clock!r}, which these events lack.")
    time = frame[clock].to_numpy(writable=True).view(np.int64)
    if not schema.calendar:
        time *= DAY
    basket = None
    if schema.period:
        time = schema.period.start(schema.period.index(time))
    elif schema.baskets:
        basket, time = _baskets(frame, row, time)
    values = {name: encode_values(frame, schema, name) for name in (*schema.numbers, *schema.labels)}
    if "quantity" in values:
        values["quantity"][np.isnan(values["quantity"])] = 1
    return Events(row, item, time, _event_codes(frame, schema), basket, values)


def encode_values(frame: pl.DataFrame, schema: Schema, name: str) -> Array:
    """float32, with NaN for what is missing."""
    if name not in frame.columns:
        return np.full(len(frame), np.nan, np.float32)
    column = frame[name]
    if name in schema.labels:
        codes = Ids(pl.Series(schema.labels[name], dtype=pl.String)).encode(column)
        return np.where(codes < 0, np.nan, codes).astype(np.float32)
    numbers = column.cast(pl.Float32, strict=False)
    if numbers.null_count() > column.null_count():
        wrong = column.filter(numbers.is_null() & column.is_not_null())[0]
        raise InputError(f"Column {name!r} held numbers when the model was fitted, but here it has {wrong!r}.")
    values = numbers.to_numpy(writable=True)
    values[np.isinf(values)] = np.nan
    return values


def to_log(events: Events, schema: Schema, rows: int) -> Log:
    log = events.to_log(rows)
    return _numbered(replace(log, values={name: log.values[name] for name in events.values}), schema)


def _numbered(log: Log, schema: Schema) -> Log:
    return replace(log, step=schema.period.index(log.time).astype(np.int32)) if schema.period else log


def _baskets(frame: pl.DataFrame, row: Array, time: Array) -> tuple[Array, Array]:
    """Basket codes, and times moved to their basket's start so that no cut falls inside one."""
    if "basket" not in frame.columns:
        return np.zeros(len(frame), np.int32), time
    basket = Ids().extended(frame["basket"]).encode(frame["basket"]) + 1
    start = pl.when(pl.col("basket") > 0).then(pl.col("time").min().over("row", "basket")).otherwise("time")
    starts = pl.DataFrame({"row": row, "basket": basket, "time": time}).select(start).to_series()
    return basket, starts.to_numpy(writable=True)


def _event_key(name: str) -> str:
    return name.casefold()


def _event_codes(frame: pl.DataFrame, schema: Schema) -> Array:
    if "event" not in frame.columns or schema.events == Schema().events:
        return np.full(len(frame), schema.events.index(schema.owning[0]), np.int8)
    known = {_event_key(name): code for code, name in enumerate(schema.events)}
    names = frame["event"].unique()
    for name in names:
        if _event_key(name) not in known:
            raise InputError(f"Column 'event' has {name!r}, but the model knows only {', '.join(schema.events)}.")
    codes, events = np.array([known[_event_key(name)] for name in names], np.int8), frame["event"]
    if events.dtype != pl.Enum:
        return codes[Ids(names).encode(events)]
    by_position = np.zeros(len(events.dtype.categories), np.int8)  # type: ignore[attr-defined]
    by_position[names.to_physical().to_numpy()] = codes
    return by_position[events.to_physical().to_numpy()]


def _event_names(frame: pl.DataFrame) -> tuple[str, ...]:
    """Commonest first. Names that differ only in letter case are one, in their commonest spelling."""
    if "event" not in frame.columns:
        return Schema().events
    spellings: dict[str, tuple[str, int]] = {}
    counts = frame.lazy().group_by("event").len().collect(engine="streaming")
    for name, count in sorted(counts.rows(), key=lambda pair: (-pair[1], pair[0])):
        spelling, total = spellings.get(_event_key(name), (name, 0))
        spellings[_event_key(name)] = spelling, total + count
    if len(spellings) > MAX_EVENT_TYPES:
        raise InputError(f"Column 'event' has {len(spellings):,} different values; the limit is {MAX_EVENT_TYPES}.")
    return tuple(name for name, _ in sorted(spellings.values(), key=lambda pair: (-pair[1], pair[0])))


def _infer_schema(frame: pl.DataFrame, columns: Columns, period: str | None) -> Schema:
    numbers, labels, unused = set(), {}, []
    for name in sorted(set(frame.columns) - set(_STRUCTURE)):
        column = frame[name]
        if column.dtype.is_numeric():
            numbers.add(name)
        elif column.n_unique() <= MAX_LABELS:
            labels[name] = tuple(id_keys(Ids().extended(column).values))
        else:
            unused.append(name)
    if unused:
        logger.info("Not using %s: more than %d different texts.", ", ".join(unused), MAX_LABELS)
    events, calendar = _event_names(frame), "time" in frame.columns
    return Schema(
        columns=columns,
        calendar=calendar,
        baskets="basket" in frame.columns,
        period=_period(frame, period) if period and calendar else None,
        events=events,
        owning=events,
        numbers=tuple(sorted(numbers)),
        labels=labels,
    )


def _period(frame: pl.DataFrame, length: str) -> Period:
    """Weeks start on Mondays; other counts of days or hours start with the log's first day."""
    months, span = parse_duration(length)
    first = int(frame["time"].to_physical().min())  # type: ignore[arg-type]
    origin = 0 if months else MONDAY if length.strip().lower().endswith("w") else first // DAY * DAY % span
    return Period(length=length, origin=origin)


def _item_texts(frame: pl.DataFrame) -> list[str]:
    """The log's text columns that describe the item and not the event, such as its name."""
    texts = [name for name, kind in frame.schema.items() if kind == pl.String and name not in _STRUCTURE]
    items = frame["item"].n_unique() if texts else 0
    if len(frame) < 2 * items:
        return []

    def describes(name: str) -> bool:
        """A name may be reworded now and then; a column with few values must never change."""
        distinct = frame[name].n_unique()
        return distinct > 1 and frame.select("item", name).n_unique() - items <= distinct // 10

    return [name for name in texts if describes(name)]


def _with_table(
    ids: Ids, table: pl.DataFrame | None, key: str, from_log: pl.DataFrame | None = None, dated: bool = False
) -> tuple[Ids, Attributes]:
    columns, listed = pl.DataFrame(), np.zeros(len(ids), bool)
    if table is not None:
        if len(table) and (ids.encode(table[key]) < 0).all():
            raise InputError(
                f"No {key} of the {key}s table is in the log: the table has ids like {table[key][0]!r}, "
                f"and the log like {ids.values[0]!r}."
            )
        # In one order: ties go to the lower code, which must not tell which items sell later.
        ids = ids.extended(table[key]).sorted()
        columns, listed = dated_rows(table, ids) if dated else aligned(table, key, ids)
    elif from_log is not None:  # beside a catalogue, having a text would betray a later sale
        columns, _ = aligned(from_log.unique(), key, ids)
    return ids, Attributes.infer(columns, listed, MAX_CATEGORIES if key == "item" else None)


def _basket_level(log: Log) -> tuple[str, ...]:
    """The values that never change within a basket."""
    names = [name for name in log.values if name not in ("price", "quantity")]
    inside = np.flatnonzero(~log.opens_step) if names else np.zeros(0, np.int64)
    if not len(inside):
        return ()
    return tuple(n for n in names if np.array_equal(log.values[n][inside], log.values[n][inside - 1], equal_nan=True))
