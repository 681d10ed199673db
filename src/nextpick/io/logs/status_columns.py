"""Columns that say whether a row stands: statuses, flags, dates of cancelling, and units or amounts paid back."""

import polars as pl

from nextpick.data.columns import find_all_named, find_named
from nextpick.data.read_spec import Mark, ReadSpec
from nextpick.data.vocabulary import known_as
from nextpick.io.cells.numbers import to_numbers
from nextpick.io.cells.values import TRUTHS, BadValue, distinct_text, looked_up, map_values
from nextpick.io.layouts import Layout
from nextpick.options.reading import NONE, ReadOptions

_NO_DATE = r"^\s*(0|0000-.*|1900-.*|1970-01-01.*|9999-.*)\s*$"


def mark_column(name: str) -> str:
    """The canonical name of the log's column of marks that has this `name`."""
    return f"Mark {name.lower()}"


def find_marks(table: pl.DataFrame, layout: Layout, spec: ReadSpec, given: ReadOptions) -> dict[str, Mark]:
    """How each of a `table`'s columns of marks speaks.

    They are those that the user has `given`, or else those of the `spec`, the `layout` and the vocabulary.
    """
    stored = {find_named(table.columns, name): kind for name, kind in spec.marks.items()}
    named = find_all_named(table.columns, spec.status_col)
    if not given.status_col and spec.status_col != (NONE,):
        named += find_all_named(table.columns, layout.marks)
        if not layout.marks:
            named += [column.name for column in table if _kind_of(column)]
    return {name: stored.get(name) or _kind_of(table[name]) or "status" for name in named}


def marked(values: pl.Series, kind: Mark, quantity: pl.Series | None) -> pl.Series:
    """True where `values` of any `kind` but a status void their row, which has a `quantity`. Null where empty."""
    if kind == "amount":
        return _is_below_zero(values)
    if kind == "net_quantity":
        return to_numbers(values) == 0
    if kind == "returned_quantity":
        units = to_numbers(values).abs()
        bought = 1 if quantity is None else quantity.fill_null(1)
        return (units > 0) & (units >= bought)
    texts = distinct_text(values)
    if kind == "date":
        return map_values(values, texts, texts.str.contains(r"\d") & ~texts.str.contains(_NO_DATE))
    truths = looked_up(texts, TRUTHS)
    if kind == "flag":  # a column of amounts paid back may have had only zeros at the fit
        truths = truths.fill_null(texts.str.contains(r"\d").replace_strict({True: False}, default=None))
    if truths.has_nulls():
        raise BadValue(values.name, texts.filter(truths.is_null()).min(), "says neither yes nor no.")
    return map_values(values, texts, truths if kind == "flag" else ~truths)


def _kind_of(values: pl.Series) -> Mark | None:
    kind = None if values.dtype.is_nested() else known_as("marks", values.name)
    if kind not in ("flag", "paid"):
        return kind
    first_texts = distinct_text(values).head(len(TRUTHS))
    return None if looked_up(first_texts, TRUTHS).has_nulls() else kind


def _is_below_zero(amounts: pl.Series) -> pl.Series:
    """However the numbers are spelt."""
    if amounts.dtype.is_numeric():
        return amounts < 0
    return amounts.cast(pl.String).str.contains(r"^\D*[-\u2212(]\D*[\d.,]*[1-9]|[1-9][\d.,]*-\s*$")
