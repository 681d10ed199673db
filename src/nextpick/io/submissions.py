"""Kaggle's submissions: a row for each list, with its key and then its items between spaces."""

from typing import NamedTuple

import polars as pl

from nextpick.errors import InputError

NO_REORDER = "None"  # Instacart's item for an order with no reorder
_LIST_MARKS = r"[\[\]'\",]"  # as pandas writes a list: ['a', 'b']


class SubmissionFormat(NamedTuple):
    """One competition's submission.

    Attributes:
        competition: Its name, for messages.
        key: The first column.
        items: The second.
        is_set: Whether a row is judged as a whole set, and not by its order.
    """

    competition: str
    key: str
    items: str
    is_set: bool = False

    def rows(self, table: pl.DataFrame, where: str) -> pl.DataFrame:
        """The `table` from the file `where` as text. Of two rows with one key, the later counts, as on Kaggle."""
        if table.is_empty():
            raise InputError(f"{where} has a header, and no rows.")
        table = table.rename(str.lower)
        rows = pl.DataFrame([_as_text(table[name], where) for name in (self.key, self.items)])
        cell = pl.col(self.items)
        is_list = cell.str.contains(r"^\s*\[")
        rows = rows.with_columns(pl.when(is_list).then(cell.str.replace_all(_LIST_MARKS, " ")).otherwise(cell))
        if rows[self.key].has_nulls():
            row = rows[self.key].is_null().arg_true()[0] + 1
            raise InputError(f"{where}, column {self.key!r}, row {row}: it is empty.")
        return rows.fill_null("").unique(self.key, keep="last", maintain_order=True)

    def lists(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Some `rows` as a table of `user` and `item`, in which the user is the key."""
        return rows.select(user=self.key, item=pl.col(self.items).str.extract_all(r"\S+")).explode("item").drop_nulls()

    def joined(self, lists: pl.DataFrame, keys: pl.Series) -> pl.DataFrame:
        """The inverse of `lists`, with a row for each of the `keys`, also if the `lists` have no item for it."""
        texts = lists.group_by("user").agg(pl.col("item").str.join(" ").alias(self.items))
        rows = keys.to_frame("user").join(texts, on="user", how="left", maintain_order="left")
        rows = rows.rename({"user": self.key})
        return rows.fill_null(NO_REORDER) if self.is_set else rows


def _as_text(column: pl.Series, where: str) -> pl.Series:
    """Parquet and JSON may hold a row's items as a list."""
    try:
        return column.cast(pl.List(pl.String)).list.join(" ") if column.dtype.is_nested() else column.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise InputError(f"{where}, column {column.name!r}: it needs text, but holds {column.dtype}.") from None


OTTO = SubmissionFormat("OTTO", "session_type", "labels")
LAYOUTS = (
    OTTO,
    SubmissionFormat("H&M", "customer_id", "prediction"),
    SubmissionFormat("Instacart", "order_id", "products", is_set=True),
    SubmissionFormat("Santander", "ncodpers", "added_products"),
)


def layout_of(table: pl.DataFrame) -> SubmissionFormat | None:
    """The competition whose submission the `table` is, by its header."""
    names = sorted(name.lower() for name in table.columns)
    return next((layout for layout in LAYOUTS if names == sorted([layout.key, layout.items])), None)
