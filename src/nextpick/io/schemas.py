"""The schema of a log: what its columns hold, and what they describe."""

import numpy as np
import polars as pl

from nextpick.data.baskets import TAG
from nextpick.data.columns import ROLES, find_named, listing
from nextpick.data.durations import DAY, MONDAY, parse_duration
from nextpick.data.ids import Ids, id_keys
from nextpick.data.log import Log
from nextpick.data.read_spec import ReadSpec
from nextpick.data.schema import NO_EVENTS, Period, Schema
from nextpick.errors import InputError
from nextpick.io.layouts import product_column
from nextpick.io.logs.applying import name_counts
from nextpick.io.logs.roles import describes_items
from nextpick.options.reading import NONE
from nextpick.runtime.long_tables import distinct

MAX_LABELS = 1000  # a text column with more values than this is no context
_STRUCTURE = ("user", "item", "time", "order", "event", "basket")
_GAP_SAMPLE = 1_000_000  # events
_MORE_OFTEN_BLANK = 0.5


def infer_schema(frame: pl.DataFrame, spec: ReadSpec, period: str | None, targets: tuple[str, ...]) -> Schema:
    """That of the events in a `frame` that was read by a `spec`, with the `period` and `targets` of the task."""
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


def item_texts(frame: pl.DataFrame, spec: ReadSpec) -> list[str]:
    """The columns of a log's `frame` that describe the item: the `spec`'s name, and features such as its category."""
    name = title_among(frame.columns, spec)
    texts = [column for column, kind in frame.schema.items() if kind == pl.String and column not in (*_STRUCTURE, name)]
    return [*filter(None, [name]), *(column for column in texts if describes_items(frame, "item", column))]


def title_among(names: list[str], spec: ReadSpec) -> str | None:
    """The one of some columns' `names` that the `spec` calls the item's name, if any."""
    others = [name for name in names if name not in ROLES]
    if spec.name_col in (None, NONE):
        return None
    return find_named(others, spec.name_col) or find_named(others, f"other_{spec.name_col}")


def parent_among(names: list[str], spec: ReadSpec) -> str | None:
    """The one of a catalogue's column `names` that groups variants, by the `spec` or as a known export has it."""
    if spec.parent_col == NONE:
        return None
    parent = find_named(names, spec.parent_col or product_column(names))
    if parent is None and spec.parent_col:
        found = listing(names) if names else "Give the catalogue with --items."
        raise InputError(f"The items table has no column {spec.parent_col!r} (--parent-col). {found}")
    return parent


def settled_schema(schema: Schema, log: Log) -> Schema:
    """The `schema` with what only the encoded `log` shows, such as the values that describe a whole basket."""
    numbers = tuple(sorted(log.values.keys() - schema.labels.keys() - {TAG}))  # identical rows add a quantity
    context = _basket_level(log)
    gaps = tuple(name for name in context if name in numbers and _is_gap(log, name))
    return schema.model_copy(update={"numbers": numbers, "context": context, "gaps": gaps, "event_roles": schema.roles})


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


def _basket_level(log: Log) -> tuple[str, ...]:
    """The values that never change within a basket."""
    names = [name for name in log.values if name not in ("price", "quantity", TAG)]
    has_baskets = False
    for part in log.parts() if names else ():
        inside = np.flatnonzero(~part.opens_step)
        has_baskets |= len(inside) > 0
        values = part.values
        names = [
            name for name in names if np.array_equal(values[name][inside], values[name][inside - 1], equal_nan=True)
        ]
    return tuple(names) if has_baskets else ()


def _is_gap(log: Log, name: str) -> bool:
    """A first basket has no gap before it, so it is blank or 0 there, as a weekday or an hour is not."""
    sample = log.sample(_GAP_SAMPLE)
    is_blank = ~(sample.values[name] > 0)
    first = sample.offsets[:-1]
    later = sample.opens_step & (sample.step > sample.step[first][sample.row])
    return bool(later.any() and is_blank[first].mean() - is_blank[later].mean() > _MORE_OFTEN_BLANK)
