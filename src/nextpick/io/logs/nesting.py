"""An export's shape to rows that each stand alone: nested records, an order's later lines, and anonymous visits."""

from contextlib import suppress
from functools import partial

import polars as pl

from nextpick.data.columns import find_named, usual_names
from nextpick.data.dataset import Dataset
from nextpick.data.ids import Ids, id_keys
from nextpick.data.visitors import VISITOR, sole_customers
from nextpick.data.vocabulary import bare_name
from nextpick.io.cells.values import as_text
from nextpick.io.layouts import Layout
from nextpick.runtime.long_tables import computed, distinct, rewritten, without_columns

_LIST_NAMES = ("events", "items", "lineitems", "products", "lines")


def flattened(table: pl.DataFrame, layout: Layout, item: str | None) -> pl.DataFrame:
    """The `table` with a record's fields as columns like `customer_id`, and a list of items or events as rows.

    The `layout` may name that list, and `item` is the user's name for the item column.
    """
    table = _with_fields(table)
    lists = [name for name in table.columns if name in layout.lines or not _has_items(table.columns, item)]
    for name in lists:
        records = _as_records(table[name])
        if records is not None and _has_items(list(records.dtype.inner.to_schema()), item):  # type: ignore[attr-defined]
            table = _with_fields(rewritten(table.with_columns(records), partial(_one_row_each, name=name)))
            break
    for name, others in layout.merged.items():
        if sources := [source for source in (name, *others) if source in table.columns]:
            merged = pl.coalesce(id_keys(as_text(table[source])) for source in sources)
            table = table.with_columns(merged.alias(name))
    return table


def holds_events(table: pl.DataFrame, item: str | None) -> bool:
    """Whether the `table` names items in nested records, or in a column: a usual one, or that called `item`."""
    return _has_items(table.columns, item) or any(_as_records(column) is not None for column in table)


def with_continued_orders(rows: pl.DataFrame) -> pl.DataFrame:
    """Some exports give the customer and the date only on an order's first line."""
    given_once = [name for name in ("user", "time") if name in rows.columns]
    sign = given_once[-1]
    if "basket" not in rows.columns or not rows[sign].has_nulls():
        return rows
    is_head = pl.col(sign).is_not_null()
    continues = ~is_head & pl.col("basket").is_not_null() & (is_head.sum().over("basket") == 1)
    return rows.with_columns(
        pl.col(name).fill_null(pl.when(continues).then(pl.col(name).filter(is_head).first().over("basket")))
        for name in given_once
    )


def has_shared_ids(rows: pl.DataFrame, fitted: Dataset | None) -> bool:
    """Whether a visitor's id in the `rows` is also that of another customer, there or in the `fitted` data."""
    pairs = _keyed_pairs(rows)
    customers = [pairs["user"]]
    if fitted is not None:
        customers.append(id_keys(fitted.users.values) if fitted.sign_ins is None else fitted.sign_ins["user"])
    as_themselves = pairs.filter(pl.col(VISITOR) == pl.col("user"))[VISITOR]
    shared = pairs[VISITOR].is_in(pl.concat(customers).implode()) & ~pairs[VISITOR].is_in(as_themselves.implode())
    return bool(shared.any())


def with_visitors_as_users(
    rows: pl.DataFrame, earlier: pl.DataFrame | None, prefix: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each of the `rows` that has no user goes to the one customer who signed in as its visitor, or to the visitor.

    With them come all sign-ins, theirs and the `earlier` ones, as distinct pairs of a visitor and a user. Visitors'
    ids get the `prefix`.
    """
    sign_ins = _keyed_pairs(rows).drop_nulls().with_columns((prefix + pl.col(VISITOR)).alias(VISITOR))
    if earlier is not None:
        sign_ins = pl.concat([earlier, sign_ins])
    sign_ins = sign_ins.unique().sort(pl.all())
    links = sole_customers(sign_ins)
    signed_in = Ids(links[VISITOR])
    customers = Ids(links["user"])

    def users(part: pl.DataFrame) -> pl.Series:
        anonymous = part["user"].is_null().arg_true()
        visitors = prefix + id_keys(part[VISITOR].gather(anonymous))
        their_customers = customers.decode(signed_in.encode(visitors))
        return id_keys(part["user"]).scatter(anonymous, their_customers.fill_null(visitors))

    if rows["user"].has_nulls():
        rows = rows.with_columns(computed(rows, users))
    return without_columns(rows, VISITOR), sign_ins


def _keyed_pairs(rows: pl.DataFrame) -> pl.DataFrame:
    pairs = distinct(pl.DataFrame([rows[VISITOR], rows["user"]]))
    return pl.DataFrame([id_keys(column) for column in pairs])


def _has_items(names: list[str], item: str | None) -> bool:
    return bool(find_named(names, item) or any(usual_names(names, "item")))


def _with_fields(table: pl.DataFrame) -> pl.DataFrame:
    for name, kind in table.schema.items():
        if isinstance(kind, pl.Struct):
            fields = [field.alias(f"{name}_{field.name}") for field in table[name].struct.unnest()]
            new = [field for field in fields if field.name not in table.columns]
            table = without_columns(table, name).with_columns(new)
    return table


def _as_records(values: pl.Series) -> pl.Series | None:
    """The column as lists of records, which a text file holds as JSON."""
    if values.dtype == pl.String and bare_name(values.name) in _LIST_NAMES:
        with suppress(pl.exceptions.PolarsError):
            values = values.str.json_decode(infer_schema_length=None)
    return values if getattr(values.dtype, "inner", None) == pl.Struct else None


def _one_row_each(table: pl.DataFrame, name: str) -> pl.DataFrame:
    """Of two fields with one name the inner one keeps it, as a line's price counts and not its order's."""
    rows = table.explode(name, empty_as_null=True)
    fields = rows[name].struct.unnest()
    inner = {field.lower() for field in fields.columns}
    taken = inner | {column.lower() for column in rows.columns}

    def outer_name(column: str) -> str:
        if column.lower() not in inner:
            return column
        return f"outer_{column}" if f"parent_{column.lower()}" in taken else f"parent_{column}"

    return rows.drop(name).rename(outer_name).hstack(fields)
