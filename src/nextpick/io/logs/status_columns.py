"""Columns that say whether a row stands: statuses, flags, dates of cancelling, and units or amounts paid back."""

import polars as pl

from nextpick.data.columns import find_named
from nextpick.data.read_spec import Mark, ReadSpec
from nextpick.data.vocabulary import known_as
from nextpick.io.cells.numbers import to_numbers
from nextpick.io.cells.values import TRUTHS, BadValue, distinct_text, map_values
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
    named = [name for own in (*spec.status_col, *layout.marks) if (name := find_named(table.columns, own))]
    if given.status_col or spec.status_col == (NONE,):
        named = [name for own in spec.status_col if (name := find_named(table.columns, own))]
    elif not layout.marks:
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
        return (units > 0) & (units >= (1 if quantity is None else quantity.fill_null(1)))
    texts = distinct_text(values)
    if kind == "date":
        return map_values(values, texts, texts.str.contains(r"\d") & ~texts.str.contains(_NO_DATE))
    truths = _truths(texts)
    if kind == "flag":  # a column of amounts paid back may have had only zeros at the fit
        truths = truths.fill_null(texts.str.contains(r"\d").replace_strict({True: False}, default=None))
    if truths.has_nulls():
        raise BadValue(values.name, texts.filter(truths.is_null()).min(), "says neither yes nor no.")
    return map_values(values, texts, truths if kind == "flag" else ~truths)


def _kind_of(values: pl.Series) -> Mark | None:
    kind = None if values.dtype.is_nested() else known_as("marks", values.name)
    says_yes_or_no = kind in ("flag", "paid")
    return None if says_yes_or_no and _truths(distinct_text(values).head(len(TRUTHS))).has_nulls() else kind


def _truths(texts: pl.Series) -> pl.Series:
    return pl.Series([TRUTHS.get(text.strip().lower()) for text in texts], dtype=pl.Boolean)


def _is_below_zero(amounts: pl.Series) -> pl.Series:
    """However the numbers are spelt."""
    if amounts.dtype.is_numeric():
        return amounts < 0
    return amounts.cast(pl.String).str.contains(r"^\D*[-\u2212(]\D*[\d.,]*[1-9]|[1-9][\d.,]*-\s*$")
