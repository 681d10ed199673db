"""Reading files of lists, whoever made them."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl

from nextpick.data.columns import find_all_named, find_column, missing_column, usual_names
from nextpick.data.ids import id_keys
from nextpick.data.read_spec import ReadSpec
from nextpick.data.vocabulary import bare_name
from nextpick.errors import InputError
from nextpick.io.cells.ids import in_case
from nextpick.io.cells.numbers import Decimals, to_numbers
from nextpick.io.cells.times import are_date_numbers, looks_like_dates, parse_side_table_times
from nextpick.io.cells.values import BadValue, as_text
from nextpick.io.files.parts import FileSettings
from nextpick.io.files.sources import TableSource, read_parts
from nextpick.io.tables import naming_the_file, stack
from nextpick.options.reading import NONE

IN_FILE_ORDER = "has no rank or score, so its lists are in the file's order"
# The roles that put a list in order, with their usual names.
_ORDERS = {"rank": ("rank", "position", "ranking", "slot"), "score": ("score", "probability", "relevance")}
_MADE = re.compile("(sent|send|made|generated|created|scored|run|list|asof|validfrom|snapshot)(at|on|date|time|day)?")
_USUAL_NAMES = ReadSpec()
_ENOUGH_USERS = 0.1  # of all, to tell several lists from ties and from a run across midnight


def read_lists(source: TableSource, where: str, spec: ReadSpec = _USUAL_NAMES, dated: bool = False) -> pl.DataFrame:
    """The user, item and any event of a `source`, which errors call `where`, and if it is `dated`, any time.

    Rows come by rank, else by score, else in the file's order. A null item means "nothing". The names in the `spec`
    are tried first.
    """
    parts = read_parts(source, FileSettings(spec.encoding))
    parts = [replace(parts[0], where=where)] if len(parts) == 1 else parts
    given = stack([part.table for part in parts])
    roles = _roles(given, where, spec, dated)
    with naming_the_file(parts, {}):
        decimals = Decimals(tuple(parts), spec.decimal)
        table = pl.DataFrame([_typed(given[name], role, spec, decimals).rename(role) for role, name in roles.items()])
    for role in roles:
        if role == "item":
            continue
        empty = table[role].is_null()
        if role != "user":  # a row with no item needs only its user
            empty &= table["item"].is_not_null()
        if empty.any():
            raise InputError(f"{where}, column {roles[role]!r}, row {empty.arg_true()[0] + 1}: it is empty.")
    order = next((name for name in _ORDERS if name in table.columns), None)
    if order is None:
        return table
    if not dated:
        _check_one_date(given, where, roles, table)
    return table.sort(order, descending=order == "score", nulls_last=True, maintain_order=True)


def events_of(table: pl.DataFrame) -> list[str]:
    """The events that a `table` of lists or of truth names, in order. It need not have the column."""
    return table["event"].drop_nulls().unique().sort().to_list() if "event" in table.columns else []


def is_ordered(lists: pl.DataFrame) -> bool:
    """Whether some `lists` that were read had a rank or a score."""
    return any(name in lists.columns for name in _ORDERS)


def named(source: TableSource | None, otherwise: str) -> str:
    """What to call a `source` in an error: its path, or `otherwise` if it has none."""
    return str(source) if isinstance(source, str | Path) else otherwise


def _roles(given: pl.DataFrame, where: str, spec: ReadSpec, dated: bool) -> dict[str, str]:
    names = given.columns
    if not names:
        raise InputError(f"{where} is empty. It needs a header with the columns user and item.")
    roles = {}
    wanted = ("user", "item", "event", "time") if dated else ("user", "item", "event")
    for role in wanted:
        if spec.column(role) != NONE and (name := find_column(names, role, spec, where, last_resort=role != "event")):
            roles[role] = name
        elif role in ("user", "item"):
            raise missing_column(names, role, where)
    for role, usual in _ORDERS.items():
        if found := find_all_named(names, usual):
            roles[role] = found[0]
            break
    if not dated or "time" in roles:
        return roles
    dates = _date_columns(given, roles)
    if not dates:
        return roles
    # To overlook the lists' dates would let later lists answer earlier queries.
    made = list(filter(_says_made, dates))
    if len(made) != 1:
        raise InputError(
            f"{where} has no column `date`, but {dates[0]!r} holds dates. "
            "If they say when each list was made, rename it to `date`. If not, remove it."
        )
    return roles | {"time": made[0]}


def _typed(column: pl.Series, role: str, spec: ReadSpec, decimals: Decimals) -> pl.Series:
    if column.dtype.is_nested():
        raise BadValue(column.name, as_text(column).drop_nulls().first(), "is not a single value.")
    if role == "time":
        return parse_side_table_times(column, spec.time_format)
    if column.dtype.is_float():
        column = column.fill_nan(None)
    elif not column.dtype.is_numeric():
        column = column.cast(pl.String)
        column = column.set((column.str.strip_chars() == "").fill_null(False), None)
    if role in _ORDERS:  # may be infinite, unlike an amount
        plain = column.cast(pl.Float64, strict=False).fill_nan(None)
        return plain if plain.count() == column.count() else to_numbers(column, decimals).cast(pl.Float64)
    if role == "event":
        return id_keys(column)
    return in_case(column, spec.user_case) if role == "user" else column


def _date_columns(given: pl.DataFrame, roles: dict[str, str]) -> list[str]:
    """Numbers may be anything, so they count as dates only under a name that says when a list was made."""
    free = [column for column in given if column.name not in roles.values()]
    return [
        column.name
        for column in free
        if looks_like_dates(column) or (_says_made(column.name) and are_date_numbers(column))
    ]


def _check_one_date(given: pl.DataFrame, where: str, roles: dict[str, str], table: pl.DataFrame) -> None:
    """Lists of several dates would be merged into one. In those, a user's rank or item comes again on another date."""
    names = [name for name in _date_columns(given, roles) if any(usual_names([name], "time")) or _says_made(name)]
    list_keys = [role for role in ("user", "event") if role in roles]
    place = "rank" if "rank" in roles else "item"
    for name in names:
        dated = table.select(*list_keys, place, date=given[name]).drop_nulls()
        if dated["date"].n_unique() < 2:
            continue
        repeated = dated.filter(pl.struct(*list_keys, place).is_duplicated())
        places = repeated.group_by(*list_keys, place).agg(pl.col("date").n_unique() > 1).filter("date")
        if places["user"].n_unique() > _ENOUGH_USERS * table["user"].n_unique():
            raise InputError(
                f"{where}, column {name!r}: users have lists of several dates. Keep those of one date, "
                "or give the file to `evaluate --against`. If the column is about something else, remove it."
            )


def _says_made(name: str) -> bool:
    return bool(_MADE.fullmatch(bare_name(name)))
