"""One table from one or several files or frames."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import polars as pl

from nextpick.data.columns import Columns, find_named, find_usual, listing
from nextpick.data.sources import Part, Source, read_parts
from nextpick.data.times import parse_times, without_zone
from nextpick.data.values import BadValue, as_text, present_ids, to_attribute
from nextpick.errors import InputError
from nextpick.ids import id_keys

__all__ = ["Source", "read_keyed", "read_pairs", "read_table"]

log = logging.getLogger("nextpick")

_left_out: ContextVar[dict[str, int]] = ContextVar("left_out")


def read_table(source: Source) -> pl.DataFrame:
    """Every row of the source. The columns of a CSV file are String."""
    return stack([part.table for part in read_parts(source)])


def read_keyed(source: Source, key: Literal["user", "item"], columns: Columns) -> pl.DataFrame:
    """A table of users or items: the ids as `key`, any times as `time`, and typed attributes in lower case."""
    parts: list[Part] = []
    originals: dict[str, str] = {}
    for part in read_parts(source):
        where, table = part.where, part.table
        if not table.width:
            raise InputError(f"{where} is empty. It needs a header with the column {key!r}.")
        names = table.columns
        ids = find_named(names, getattr(columns, key)) or find_usual(names, key, where) or find_named(names, "id")
        if ids is None:
            raise InputError(f"{where} has no {key} column. Rename it to {key!r}. {listing(names)}")
        roles: dict[str, str] = {key: ids}
        if time := find_named(names, columns.time) or find_usual(names, "time", where, last_resort=False):
            roles["time"] = time
        parts.append(Part(where, with_roles(table, roles, reserved=[key, "time"])))
        originals |= roles
    with naming_the_file(parts, originals):
        table = stack([part.table for part in parts])
        table = table.with_columns(present_ids(table[key]))
        table = drop_aloud(table, table[key].is_null(), f"with no {key} from {parts[0].where}")
        if "time" in table.columns:
            table = table.with_columns(parse_times(table["time"], columns.time_format)[0])
        dated = key == "user" and "time" in table.columns  # as long as the log, so its Enums must stay compact
        return with_attributes(table, [key, "time", *(c.name for c in table.drop(key) if dated and c.dtype == pl.Enum)])


def read_pairs(source: Source, columns: Columns) -> pl.DataFrame:
    """The users and items of a table, such as a log or earlier lists."""
    tables = []
    for part in read_parts(source):
        where, table = part.where, part.table
        found = {}
        for key in ("user", "item"):
            name = find_named(table.columns, getattr(columns, key)) or find_usual(table.columns, key, where)
            if name is None:
                raise InputError(
                    f"{where} needs the columns user and item, but has {', '.join(table.columns) or 'none'}."
                )
            found[key] = name
        tables.append(table.select(**found))
    return stack(tables).drop_nulls()


def stack(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The rows of all tables, with columns matched by name in any letter case."""
    if len(tables) == 1:
        return tables[0]
    spelling = {name.lower(): name for table in reversed(tables) for name in table.columns}
    tables = [table.rename(lambda name: spelling[name.lower()]) for table in tables if table.width] or tables
    for name in spelling.values():
        holders = [index for index, table in enumerate(tables) if name in table.columns]
        if len({tables[index].schema[name] for index in holders}) > 1:
            tables = list(tables)
            for index, column in zip(holders, _alike([tables[index][name] for index in holders]), strict=True):
                tables[index] = tables[index].with_columns(column)
    return pl.concat(tables, how="diagonal_relaxed", rechunk=False)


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


def with_roles(table: pl.DataFrame, roles: Mapping[str, str], reserved: Sequence[str]) -> pl.DataFrame:
    """Columns renamed to their roles. The others go to lower case, and step aside if they hold a role's name."""
    renamed = {name: role for role, name in roles.items()}
    taken = {*reserved, *map(str.lower, table.columns)}
    for name in table.columns:
        if name not in renamed:
            renamed[name] = name.lower()
            while name.lower() in reserved and renamed[name] in taken:
                renamed[name] = f"other_{renamed[name]}"
    return table.rename(renamed)


def with_attributes(table: pl.DataFrame, roles: Sequence[str], mark: str | None = None) -> pl.DataFrame:
    """The roles' columns, then the others, typed and in an order that does not depend on the file's."""
    attributes = [to_attribute(table[name], mark) for name in sorted(set(table.columns) - set(roles))]
    return pl.DataFrame([*(table[role] for role in roles if role in table.columns), *attributes])


def drop_aloud(table: pl.DataFrame, unwanted: pl.Series, description: str) -> pl.DataFrame:
    if not (count := unwanted.sum()):
        return table
    log.info("Left out %s %s %s.", f"{count:,}", "row" if count == 1 else "rows", description)
    tally = _left_out.get({})
    tally[description] = tally.get(description, 0) + int(count)
    return table.filter(~unwanted.fill_null(False))


@contextmanager
def counting_left_out() -> Iterator[dict[str, int]]:
    """The number of rows of each kind that reading drops while the block runs."""
    token = _left_out.set({})
    try:
        yield _left_out.get()
    finally:
        _left_out.reset(token)


@contextmanager
def naming_the_file(parts: Sequence[Part], originals: Mapping[str, str]) -> Iterator[None]:
    """Reports a bad value with the file that holds it and the user's own name for its column."""
    try:
        yield
    except BadValue as bad:
        holders = (
            part.where
            for part in parts
            if bad.column in part.table.columns
            and (id_keys(as_text(part.table[bad.column].unique())) == str(bad.value).strip().removesuffix(".0")).any()
        )
        column = originals.get(bad.column, bad.column)
        raise InputError(f"{next(holders, parts[0].where)}, column {column!r}: {bad.value!r} {bad}") from None
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{parts[0].where} cannot be read: {str(error).splitlines()[0]}") from error
