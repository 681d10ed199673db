"""The values that a dated catalogue gives each item over time, such as prices and promotions."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from nextpick.kernels.arrays import Array

AS_OF = "(as of)"  # the column with the date of each item's row, if the catalogue had any
ALWAYS = -(2**62)  # the time of a row that has none
_KEYS = ["item", "time"]
_OLD_ROW = "(old row)"
_MOST_LEVELS = 32  # a text with more values describes the item, and is no state that comes and goes


class Tracked(NamedTuple):
    """How a changing column gives features. It is settled at fitting.

    Attributes:
        lead: How many milliseconds past the cutoff its rows reached, up to one unit. With 0, none were announced.
        levels: The values of a text in the order of their codes, or None for a number.
    """

    lead: int
    levels: list[str] | None


@dataclass(frozen=True)
class ItemChanges:
    """The columns of a catalogue that change. A row holds from its time until the item's next.

    Attributes:
        rows: Sorted by `item`, a code, and `time`, in milliseconds.
        tracked: The columns that give features over time, by name.
    """

    rows: pl.DataFrame
    tracked: dict[str, Tracked] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "ItemChanges | None":
        """From `rows` with an `item` code and a `time` in milliseconds, or None if no item's values change."""
        values = pl.exclude(_KEYS)
        counts = rows.group_by("item").agg(values.n_unique())
        names = [column.name for column in counts.drop("item") if (column > 1).any()]
        return cls(rows.select(*_KEYS, *names).sort(_KEYS)) if names else None

    @property
    def names(self) -> list[str]:
        """The columns that change."""
        return [name for name in self.rows.columns if name not in _KEYS]

    def tracking(self, now: int, unit: int) -> "ItemChanges":
        """With `tracked` settled for a fit whose cutoff is `now`, and which predicts one `unit` ahead."""
        tracked = {}
        for name in self.names:
            column = self.rows[name]
            last = self.rows["time"].filter(column.is_not_null()).to_numpy().max(initial=ALWAYS)
            lead = int(np.clip(last + 1 - now, 0, unit))
            if column.dtype.is_numeric():
                tracked[name] = Tracked(lead, None)
            elif column.dtype == pl.String and column.n_unique() <= _MOST_LEVELS:
                tracked[name] = Tracked(lead, column.drop_nulls().unique().sort().to_list())
        return replace(self, tracked=tracked)

    def since(self, moment: int) -> "ItemChanges":
        """Without the rows that were replaced by the `moment`, unless features read the past."""
        if self.tracked:
            return self
        is_replaced = pl.col("time").shift(-1).over("item") <= moment
        return replace(self, rows=self.rows.filter(~is_replaced.fill_null(False)))

    def numbers(self, name: str) -> Array:
        """The tracked column `name` as float32. Texts are codes, with -1 for an empty or a new one."""
        column = self.rows[name]
        levels = self.tracked[name].levels
        if levels is not None:
            column = column.cast(pl.Enum(levels), strict=False).to_physical().cast(pl.Int32).fill_null(-1)
        values = column.cast(pl.Float32).to_numpy()
        return np.where(np.isinf(values), np.float32("nan"), values)

    def applied(self, table: pl.DataFrame, moment: int, for_features: bool) -> pl.DataFrame:
        """A catalogue with the values that hold at some time.

        Args:
            table: One row for each item code.
            moment: The time. An item whose rows all come later has the values of its first.
            for_features: Leave tracked columns empty for such an item, as their values were not known yet.
        """
        is_first = pl.col("item").is_first_distinct()
        begun = self.rows.filter((pl.col("time") <= moment) | is_first)
        holding = begun.filter(pl.col("item").is_last_distinct())
        if for_features:
            known = pl.col("time") <= moment
            holding = holding.with_columns(pl.when(known).then(name).alias(name) for name in self.tracked)
        codes = pl.DataFrame({"item": np.arange(len(table), dtype=np.int32)})
        found = codes.join(holding, on="item", how="left", maintain_order="left")
        has_row = found["time"].is_not_null()
        columns = [found[name].zip_with(has_row, table[name]) for name in self.names]
        dates = found["time"].set(found["time"] == ALWAYS, None).cast(table[AS_OF].dtype)
        return table.with_columns(*columns, dates.zip_with(has_row, table[AS_OF]).alias(AS_OF))

    def with_rows(self, new: pl.DataFrame, table: pl.DataFrame) -> "ItemChanges":
        """With further rows. Of two of one time, the new one wins, and a column that it lacks keeps its last value.

        Args:
            new: Rows like `rows`, in any order. They may have other columns of the catalogue.
            table: The catalogue before them, by item code. It gives the past of a column that only now changes.
        """
        given = [name for name in new.columns if name not in _KEYS]
        added = [table[name].gather(self.rows["item"]) for name in given if name not in self.names]
        old = self.rows.with_columns(added).with_row_index(_OLD_ROW)
        rows = pl.concat([old, new], how="diagonal").sort(_KEYS, maintain_order=True)
        last_old_row = rows.select(pl.col(_OLD_ROW).forward_fill().over("item")).to_series()
        lacking = [old[name].gather(last_old_row) for name in self.names if name not in given]
        rows = rows.drop(_OLD_ROW).with_columns(lacking)
        rows = rows.unique(_KEYS, keep="last", maintain_order=True)
        changing = ItemChanges.of(rows)
        kept = {*_KEYS, *self.names, *(changing.names if changing else ())}
        return replace(self, rows=rows.select(name for name in rows.columns if name in kept))
