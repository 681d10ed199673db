"""One table from one or several files or frames."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import polars as pl

from nextpick.data.account import Account
from nextpick.data.ids import id_keys
from nextpick.errors import InputError
from nextpick.io.cells.numbers import Decimals, to_attribute
from nextpick.io.cells.times import without_zone
from nextpick.io.cells.values import BadValue, as_text, is_text
from nextpick.io.files.parts import FileSettings, Part
from nextpick.io.files.sources import TableSource, read_parts
from nextpick.options.reading import ReadOptions
from nextpick.questions import OpenQuestions, Question
from nextpick.runtime.long_tables import concatenated, distinct, renamed

__all__ = ["TableSource", "read_table"]

_TOTAL = r"(?i)^\s*((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|totaal|totale)\s*(:|\(.*\)|g[eé]n[eé]ral[e]?)?\s*$"


def read_table(source: TableSource) -> pl.DataFrame:
    """Every row of the source. The columns of a CSV file are String."""
    return stack([part.table for part in read_parts(source)])


def file_options(options: ReadOptions) -> FileSettings:
    """What the `options` say about a log's files."""
    return FileSettings(options.encoding, options.header, query=options.query, sheet=options.sheet)


def stack(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The rows of all tables, with columns matched by name in any letter case."""
    if len(tables) == 1:
        return tables[0]
    spelling = {name.lower(): name for table in reversed(tables) for name in table.columns}
    tables = [renamed(table, lambda name: spelling[name.lower()]) for table in tables if table.width] or tables
    for name in spelling.values():
        holders = [index for index, table in enumerate(tables) if name in table.columns]
        if len({tables[index].schema[name] for index in holders}) > 1:
            tables = list(tables)
            for index, column in zip(holders, _alike([tables[index][name] for index in holders]), strict=True):
                tables[index] = tables[index].with_columns(column)
    return concatenated(tables)


def _alike(pieces: list[pl.Series]) -> list[pl.Series]:
    """One column's pieces in types that can be joined without changing a value."""
    filled = [piece for piece in pieces if piece.count()]
    pieces = [piece if piece.count() else pl.Series(piece.name).clear(len(piece)) for piece in pieces]
    if len({piece.dtype for piece in filled}) <= 1:
        return pieces
    pieces = [without_zone(piece) if piece.dtype in (pl.Date, pl.Datetime) else piece for piece in pieces]
    if all(piece.dtype in (pl.Date, pl.Datetime) for piece in filled):
        return pieces
    if all(piece.dtype.is_numeric() for piece in filled):
        return [_whole_as_integers(piece) for piece in pieces]
    return [id_keys(piece).rename(piece.name) if piece.dtype.is_float() else as_text(piece) for piece in pieces]


def _whole_as_integers(numbers: pl.Series) -> pl.Series:
    if not numbers.dtype.is_float():
        return numbers
    whole = numbers.cast(pl.Int64, strict=False)
    return whole if whole.eq_missing(numbers.fill_nan(None)).all() else numbers


def canonical_names(names: Sequence[str], roles: Mapping[str, str], reserved: Sequence[str]) -> dict[str, str]:
    """The new name of each column: its role or, failing that, its name in lower case.

    Args:
        names: The table's header.
        roles: The column that plays each role.
        reserved: Names that only a role may have. Another column of such a name gets the prefix `other_`.
    """
    canonical = {name: role for role, name in roles.items()}
    taken = {*reserved, *map(str.lower, names)}
    for name in names:
        if name not in canonical:
            canonical[name] = name.lower()
            while name.lower() in reserved and canonical[name] in taken:
                canonical[name] = f"other_{canonical[name]}"
    return canonical


def with_attributes(table: pl.DataFrame, roles: Sequence[str], decimals: Decimals) -> pl.DataFrame:
    """The `table`'s columns named in `roles`, then the others, typed by `decimals` and sorted by name."""
    attributes = [to_attribute(table[name], decimals) for name in sorted(set(table.columns) - set(roles))]
    return pl.DataFrame([*(table[role] for role in roles if role in table.columns), *attributes])


def without_totals(part: Part, keys: Sequence[str], account: Account) -> Part:
    """The `part` without its last row, if that sums up the others, which is then counted in the `account`.

    Such a row says Total in one of the columns `keys`, as no other row does.
    """
    table = part.table
    text_keys = [key for key in keys if key in table.columns and is_text(table[key])]
    for key in text_keys:
        last = table[key].tail(1).cast(pl.String)
        if last.str.contains(_TOTAL).any() and (table[key] == last[0]).sum() == 1:
            account.count(1, "with a total")
            return replace(part, table=table.head(-1))
    return part


@contextmanager
def naming_the_file(parts: Sequence[Part], originals: Mapping[str, str]) -> Iterator[None]:
    """Reports a bad value with the one of `parts` that holds it, and with its column's name from `originals`."""
    try:
        yield
    except BadValue as bad:
        holders = (part.where for part in parts if _holds(part.table, bad))
        column = originals.get(bad.column, bad.column)
        text = f"{next(holders, parts[0].where)}, column {column!r}: {bad.value!r} {bad}"
        if bad.answers:
            raise OpenQuestions([Question(text, bad.answers)]) from None
        raise InputError(text) from None
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{parts[0].where} cannot be read: {str(error).splitlines()[0]}") from error


def _holds(table: pl.DataFrame, bad: BadValue) -> bool:
    if bad.column not in table.columns:
        return False
    keys = id_keys(as_text(distinct(table[bad.column])))
    wanted = str(bad.value).strip().removesuffix(".0")
    return (keys == wanted).any()
