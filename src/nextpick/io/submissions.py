"""Kaggle's submissions: a row for each list, with its key and then its items between spaces."""

from typing import NamedTuple

import polars as pl

from nextpick.errors import InputError

NOTHING = "None"  # Instacart's item for an order with no reorder


class Layout(NamedTuple):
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
        rows = pl.DataFrame([column.cast(pl.String) for column in table], schema=[self.key, self.items])
        if rows[self.key].has_nulls():
            raise InputError(
                f"{where}, column {self.key!r}, row {rows[self.key].is_null().arg_true()[0] + 1}: it is empty."
            )
        return rows.fill_null("").unique(self.key, keep="last", maintain_order=True)

    def lists(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Some `rows` as a table of `user` and `item`, in which the user is the key."""
        return rows.select(user=self.key, item=pl.col(self.items).str.extract_all(r"\S+")).explode("item").drop_nulls()

    def joined(self, lists: pl.DataFrame, keys: pl.Series) -> pl.DataFrame:
        """The inverse of `lists`, with a row for each of the `keys`, also if the `lists` have no item for it."""
        texts = lists.group_by("user").agg(pl.col("item").str.join(" ").alias(self.items))
        rows = keys.to_frame("user").join(texts, on="user", how="left", maintain_order="left")
        return rows.rename({"user": self.key}).fill_null(NOTHING) if self.is_set else rows.rename({"user": self.key})


OTTO = Layout("OTTO", "session_type", "labels")
LAYOUTS = (
    OTTO,
    Layout("H&M", "customer_id", "prediction"),
    Layout("Instacart", "order_id", "products", is_set=True),
    Layout("Santander", "ncodpers", "added_products"),
)


def layout_of(table: pl.DataFrame) -> Layout | None:
    """The competition whose submission the `table` is, by its header."""
    names = [name.lower() for name in table.columns]
    return next((layout for layout in LAYOUTS if names == [layout.key, layout.items]), None)
