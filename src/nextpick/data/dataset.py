"""A log with its ids and attributes: everything that the user gave, encoded."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from nextpick.arrays import Array
from nextpick.data.attributes import MAX_CATEGORIES, Attributes, aligned
from nextpick.data.columns import Columns
from nextpick.data.log import Events, Log
from nextpick.data.schema import Period, Schema
from nextpick.errors import InputError
from nextpick.ids import Ids, id_keys
from nextpick.progress import log as logger
from nextpick.settings import DAY, parse_duration

MAX_EVENTS = 2_000_000_000  # positions in a log are int32
MAX_EVENT_TYPES = 32
MAX_LABELS = 1000  # a text column with more values than this is no context
_STRUCTURE = ("user", "item", "time", "order", "event", "basket")
_MONDAY = 4 * DAY


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    users: Ids
    items: Ids
    log: Log
    user_attributes: Attributes
    item_attributes: Attributes

    @classmethod
    def build(
        cls,
        frame: pl.DataFrame,
        columns: Columns,
        items: pl.DataFrame | None = None,
        users: pl.DataFrame | None = None,
        period: str | None = None,
    ) -> "Dataset":
        """From the frames that `read_events` and `read_keyed` give."""
        if len(frame) > MAX_EVENTS:
            raise InputError(f"The log has {len(frame):,} events; the limit is {MAX_EVENTS:,}.")
        described = _item_texts(frame)
        schema = _infer_schema(frame.drop(described), columns, period)
        user_ids, item_ids = Ids().extended(frame["user"]), Ids().extended(frame["item"])
        user_ids, user_attributes = _with_table(user_ids, users, "user")
        item_ids, item_attributes = _with_table(item_ids, items, "item", frame.select("item", *described))
        events = encode_events(frame, schema, user_ids.encode(frame["user"]), item_ids.encode(frame["item"]))
        log = to_log(events, schema, len(user_ids))
        if "quantity" not in frame.columns and len(log) == len(frame):
            schema = schema.model_copy(update={"numbers": tuple(n for n in schema.numbers if n != "quantity")})
            del log.values["quantity"]
        schema = schema.model_copy(update={"context": _basket_level(log)})
        return cls(schema, user_ids, item_ids, log, user_attributes, item_attributes)


def encode_events(frame: pl.DataFrame, schema: Schema, row: Array, item: Array) -> Events:
    """Encode the rest of a frame whose users and items have codes already."""
    clock = "time" if schema.calendar else "order"
    if clock not in frame.columns:
        raise InputError(f"The model was fitted on a log with the column {clock!r}, which these events lack.")
    time = frame[clock].to_physical().to_numpy(writable=True)
    if not schema.calendar:
        time *= DAY
    basket = None
    if schema.period:
        time = schema.period.start(schema.period.index(time))
    elif schema.baskets:
        basket, time = _baskets(frame, row, time)
    values = {name: encode_values(frame, schema, name) for name in (*schema.numbers, *schema.labels)}
    if "quantity" in values:
        np.nan_to_num(values["quantity"], copy=False, nan=1.0)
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
    return np.array([known[_event_key(name)] for name in names], np.int8)[Ids(names).encode(frame["event"])]


def _event_names(frame: pl.DataFrame) -> tuple[str, ...]:
    """Commonest first. Names that differ only in letter case are one, in their commonest spelling."""
    if "event" not in frame.columns:
        return Schema().events
    spellings: dict[str, tuple[str, int]] = {}
    for name, count in sorted(frame["event"].value_counts().rows(), key=lambda pair: (-pair[1], pair[0])):
        spelling, total = spellings.get(_event_key(name), (name, 0))
        spellings[_event_key(name)] = spelling, total + count
    if len(spellings) > MAX_EVENT_TYPES:
        raise InputError(f"Column 'event' has {len(spellings):,} different values; the limit is {MAX_EVENT_TYPES}.")
    return tuple(name for name, _ in sorted(spellings.values(), key=lambda pair: (-pair[1], pair[0])))


def _infer_schema(frame: pl.DataFrame, columns: Columns, period: str | None) -> Schema:
    numbers, labels, unused = {"quantity"}, {}, []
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
    months, _ = parse_duration(length)
    first = int(frame["time"].to_physical().min())  # type: ignore[arg-type]
    origin = 0 if months else _MONDAY if length.strip().lower().endswith("w") else first // DAY * DAY
    return Period(length=length, origin=origin)


def _item_texts(frame: pl.DataFrame) -> list[str]:
    """The log's text columns that describe the item and not the event, such as its name."""
    texts = [name for name, kind in frame.schema.items() if kind == pl.String and name not in _STRUCTURE]
    items = frame["item"].n_unique() if texts else 0
    if len(frame) < 2 * items:
        return []
    return [n for n in texts if frame[n].n_unique() > 1 and frame.select("item", n).n_unique() <= 1.1 * items]


def _with_table(
    ids: Ids, table: pl.DataFrame | None, key: str, from_log: pl.DataFrame | None = None
) -> tuple[Ids, Attributes]:
    columns, listed = pl.DataFrame(), np.zeros(len(ids), bool)
    if table is not None:
        if len(table) and (ids.encode(table[key]) < 0).all():
            raise InputError(
                f"No {key} of the {key}s table is in the log: the table has ids like {table[key][0]!r}, "
                f"and the log like {ids.values[0]!r}."
            )
        ids = ids.extended(table[key])
        columns, listed = aligned(table, key, ids)
    if from_log is not None and from_log.width > 1:
        more, _ = aligned(from_log.unique(), key, ids)
        columns = pl.DataFrame({**more.to_dict(), **columns.to_dict()})
    return ids, Attributes.infer(columns, listed, MAX_CATEGORIES if key == "item" else None)


def _basket_level(log: Log) -> tuple[str, ...]:
    """The values that never change within a basket."""
    names = [name for name in log.values if name not in ("price", "quantity")]
    inside = np.flatnonzero(~log.opens_step) if names else np.zeros(0, np.int64)
    if not len(inside):
        return ()
    return tuple(n for n in names if np.array_equal(log.values[n][inside], log.values[n][inside - 1], equal_nan=True))
