"""Tables of which only a few columns are read, each for its role. Columns are found as in a log."""

from dataclasses import dataclass, replace

import polars as pl

from nextpick.data.columns import NONE, Columns, find_column, find_named, require_column, usual_names
from nextpick.data.ids import id_keys
from nextpick.errors import InputError
from nextpick.io.cells.numbers import Decimals, to_numbers
from nextpick.io.cells.times import parse_times
from nextpick.io.cells.values import BadValue
from nextpick.io.files.parts import FileOptions, Part
from nextpick.io.files.sources import TableSource, read_parts
from nextpick.io.tables import naming_the_file, stack

# The roles that put a list in order, with their usual names.
ORDERS = {"rank": ("rank", "position", "ranking", "slot"), "score": ("score", "probability", "relevance")}
_NEEDED = ("user", "item")
_AMOUNTS = ("price", "quantity")


@dataclass(frozen=True)
class RoleTable:
    """A table of users and items, as it was read.

    Attributes:
        where: What to call it in an error.
        parts: Its files.
        table: Their rows.
        columns: The user's names for any roles, and how to read the values.
    """

    where: str
    parts: list[Part]
    table: pl.DataFrame
    columns: Columns

    @classmethod
    def read(cls, source: TableSource, where: str, columns: Columns) -> "RoleTable":
        """From the files or the frame in `source`. See the class for `where` and `columns`."""
        parts = read_parts(source, FileOptions(columns.encoding))
        if len(parts) == 1:
            parts = [replace(parts[0], where=where)]
        table = stack([part.table for part in parts])
        if not table.columns:
            raise InputError(f"{where} is empty. It needs a header with the columns user and item.")
        return cls(where, parts, table, columns)

    def roles(self, *optional: str) -> dict[str, str]:
        """The columns' names for the user, the item, and those of the `optional` roles that the table has."""
        names = self.table.columns
        needed = {role: require_column(names, role, self.columns, self.where, strict=False) for role in _NEEDED}
        wanted = [role for role in optional if getattr(self.columns, role) != NONE]
        return needed | {role: name for role in wanted if (name := find_column(names, role, self.columns, self.where))}

    def candidates(self, role: str) -> list[str]:
        """The columns that fit a `role` best, for a use that need not choose among them."""
        names = self.table.columns
        if getattr(self.columns, role) == NONE:
            return []
        if name := find_named(names, getattr(self.columns, role)):
            return [name]
        return next(filter(None, usual_names(names, role)), [])

    def typed(self, roles: dict[str, str]) -> pl.DataFrame:
        """The columns with these `roles`, under the roles' names, with blank text as null."""
        decimals = Decimals(tuple(self.parts), self.columns.decimal)
        with naming_the_file(self.parts, {}):
            return pl.DataFrame(
                [self._typed(self.table[name], role, decimals).rename(role) for role, name in roles.items()]
            )

    def check_filled(self, typed: pl.DataFrame, roles: dict[str, str], *wanted: str) -> None:
        """Refuse an empty cell for the `wanted` of the `roles` in the `typed` rows."""
        for role in (role for role in wanted if role in roles):
            # A row with no item needs only its user.
            empty = typed[role].is_null() & (role == "user" or typed["item"].is_not_null())
            if empty.any():
                raise InputError(f"{self.where}, column {roles[role]!r}, row {empty.arg_true()[0] + 1}: it is empty.")

    def _typed(self, column: pl.Series, role: str, decimals: Decimals) -> pl.Series:
        if column.dtype.is_nested():
            raise InputError(
                f"{self.where}, column {column.name!r}: it needs one value a row, but holds {column.dtype}."
            )
        if role == "time":
            return self._times(column)
        if column.dtype.is_float():
            column = column.fill_nan(None)
        elif not column.dtype.is_numeric():
            column = column.cast(pl.String)
            column = column.set((column.str.strip_chars() == "").fill_null(False), None)
        if role in ORDERS:  # may be infinite, unlike an amount
            plain = column.cast(pl.Float64, strict=False).fill_nan(None)
            return plain if plain.count() == column.count() else to_numbers(column, decimals).cast(pl.Float64)
        if role in _AMOUNTS:
            return to_numbers(column, decimals).cast(pl.Float64)
        return id_keys(column) if role == "event" else column

    def _times(self, column: pl.Series) -> pl.Series:
        """Another system may spell dates its own way, so the log's format settles only what they leave open."""
        try:
            return parse_times(column)[0]
        except BadValue:
            return parse_times(column, self.columns.time_format)[0]


def events_of(table: pl.DataFrame) -> list[str]:
    """The events that a `table` of lists or of truth names, in order. It need not have the column."""
    return table["event"].drop_nulls().unique().sort().to_list() if "event" in table.columns else []
