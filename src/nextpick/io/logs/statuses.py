"""Orders that a shop's export marks as cancelled, failed or paid back."""

import polars as pl

from nextpick.data.columns import NONE, Columns, bare_name, find_named
from nextpick.data.event_names import is_void
from nextpick.io.cells.values import distinct_text, is_text, map_values

VOID = "void: "  # starts the name of a column of marks
_MOST_ORDERS = 0.9
_OF_WHAT = ("", "order", "financial", "payment", "transaction", "invoice", "post", "item", "line", "lineitem")
_STATUS_NAMES = {f"{what}{word}" for what in (*_OF_WHAT, "fulfillment", "delivery") for word in ("status", "state")}
_VOID_WORDS = ("cancelled", "canceled", "cancel", "cancellation", "refunded", "refund", "returned", "return", "voided")
_FLAG_NAMES = {
    form.format(word)
    for word in (*_VOID_WORDS, "void")
    for form in ("{}", "is{}", "was{}", "order{}", "{}flag", "{}at", "{}on", "{}date", "date{}")
}
_UNSET = r"(?i)^(0(\.0*)?|false|f|no?|none|-|0000-00-00.*|1970-01-01.*|9999-.*|not .*|partial.*)$"


def status_columns(table: pl.DataFrame, columns: Columns, taken: set[str]) -> list[str]:
    """The columns that can mark an order as void: the named one, or else all that look like it."""
    if columns.status == NONE:
        return []
    if named := find_named(table.columns, columns.status):
        return [named]
    free = [name for name in table.columns if name not in taken and not table[name].dtype.is_nested()]
    statuses = [name for name in free if bare_name(name) in _STATUS_NAMES and _is_status(table[name])]
    return statuses + [name for name in free if bare_name(name) in _FLAG_NAMES and _is_flag(table[name])]


def void_marks(values: pl.Series) -> pl.Series:
    """Whether each cell of a status column marks its row as void, and null where it is empty."""
    distinct = distinct_text(values)
    if bare_name(values.name) in _FLAG_NAMES or not is_text(values):
        marks = ~distinct.str.strip_chars().str.contains(_UNSET)
    else:
        marks = pl.Series([is_void(status) for status in distinct], dtype=pl.Boolean)
    return map_values(values, distinct, marks).rename(VOID + bare_name(values.name))


def void_rows(events: pl.DataFrame, marks: list[str]) -> pl.Series:
    """From the columns of `void_marks`. A status that stands only on an order's first line holds for all."""
    void = events.select(pl.any_horizontal(marks).fill_null(False)).to_series()
    patchy = [name for name in marks if events[name].has_nulls()]
    if not void.any() or not patchy:
        return void
    order = [pl.col("user"), pl.col("time" if "time" in events.columns else "order")]
    if "basket" in events.columns:
        day = order[1].dt.date() if "time" in events.columns else order[1]
        order = [pl.col("user"), pl.col("basket"), day]
    stated = events.group_by(order).agg(pl.col(patchy).count() == 1).select(pl.col(patchy).mean())
    if max(stated.row(0)) < _MOST_ORDERS:
        return void  # an empty cell is that of a line with nothing wrong
    return events.select(pl.any_horizontal(marks).any().over(order)).to_series()


def _is_status(values: pl.Series) -> bool:
    """A column called `state` may as well be part of an address."""
    return is_text(values) and (bare_name(values.name) != "state" or any(map(is_void, distinct_text(values))))


def _is_flag(values: pl.Series) -> bool:
    """A mark or a date. An amount may be that of a partial refund."""
    numbers = distinct_text(values).cast(pl.Float64, strict=False)
    return bare_name(values.name).endswith(("at", "on", "date")) or bool(numbers.is_in([0.0, 1.0]).all())
