"""Nested records to one row for each event: a session's events, an order's lines, or GA4's items."""

from contextlib import suppress
from functools import partial

import polars as pl

from nextpick.data.columns import Columns, bare_name, find_named, usual_names
from nextpick.errors import InputError
from nextpick.runtime.long_tables import rewritten, without_columns

_LIST_NAMES = ("events", "items", "lineitems", "products", "lines")


def flattened(table: pl.DataFrame, columns: Columns, where: str) -> pl.DataFrame:
    """The `table` with a record's fields as columns like `customer_id`, and a list of items or events as rows.

    `columns` has what the user named, and errors call the table `where`.
    """
    if not _has_items(table.columns, columns):
        for name in table.columns:
            records = _as_records(table[name])
            if records is not None and _has_items(list(records.dtype.inner.to_schema()), columns):  # type: ignore[attr-defined]
                table = rewritten(table.with_columns(records), partial(_one_row_each, name=name, where=where))
                break
    for name, kind in table.schema.items():
        if isinstance(kind, pl.Struct):
            fields = [field.alias(f"{name}_{field.name}") for field in table[name].struct.unnest()]
            table = without_columns(table, name).with_columns(
                field for field in fields if field.name not in table.columns
            )
    return table


def holds_events(table: pl.DataFrame, columns: Columns) -> bool:
    """Whether the table names items in a column of their own, or in nested records."""
    return _has_items(table.columns, columns) or any(_as_records(column) is not None for column in table)


def _has_items(names: list[str], columns: Columns) -> bool:
    return bool(find_named(names, columns.item) or any(usual_names(names, "item")))


def _as_records(values: pl.Series) -> pl.Series | None:
    """The column as lists of records, which a text file holds as JSON."""
    if values.dtype == pl.String and bare_name(values.name) in _LIST_NAMES:
        with suppress(pl.exceptions.PolarsError):
            values = values.str.json_decode(infer_schema_length=None)
    return values if getattr(values.dtype, "inner", None) == pl.Struct else None


def _one_row_each(table: pl.DataFrame, name: str, where: str) -> pl.DataFrame:
    """Of two fields with one name the inner one keeps it, as a line's price counts and not its order's."""
    rows = table.explode(name, empty_as_null=True)
    fields = rows[name].struct.unnest()
    inner = {field.lower() for field in fields.columns}
    outer = rows.drop(name).rename(lambda column: f"parent_{column}" if column.lower() in inner else column)
    try:
        return outer.hstack(fields)
    except pl.exceptions.DuplicateError as error:
        raise InputError(f"{where} uses one name both inside and outside {name!r}. Rename one.") from error
