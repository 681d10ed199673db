"""Reading files of lists, whoever made them."""

import re
from pathlib import Path

import polars as pl

from nextpick.data.columns import Columns, bare_name, find_named
from nextpick.errors import InputError
from nextpick.io.cells.times import are_date_numbers, looks_like_dates
from nextpick.io.files.sources import TableSource
from nextpick.io.role_tables import ORDERS, RoleTable

_MADE = re.compile("(sent|send|made|generated|created|scored|run|list|asof|validfrom|snapshot)(at|on|date|time|day)?")
IN_FILE_ORDER = "has no rank or score, so its lists are in the file's order"
_USUAL_NAMES = Columns()
_ENOUGH_USERS = 0.1  # of all, to tell several lists from ties and from a run across midnight


def read_lists(source: TableSource, where: str, columns: Columns = _USUAL_NAMES, dated: bool = False) -> pl.DataFrame:
    """The user, item and any event of a `source`, which errors call `where`, and if it is `dated`, any time.

    Rows come by rank, else by score, else in the file's order. A null item means "nothing". The names in `columns`
    are tried first.
    """
    given = RoleTable.read(source, where, columns)
    roles = given.roles("event", *["time"] * dated) | _order_role(given.table.columns)
    if dated and "time" not in roles:
        roles |= _time_role(given, roles)
    table = given.typed(roles)
    given.check_filled(table, roles, "user", "event", "time")
    order = next((name for name in ORDERS if name in table.columns), None)
    if order is None:
        return table
    if not dated:
        _check_one_date(given, roles, table)
    if len(empty := (table[order].is_null() & table["item"].is_not_null()).arg_true()):
        raise InputError(f"{where}, column {roles[order]!r}, row {empty[0] + 1}: '' is not a number.")
    return table.sort(order, descending=order == "score", nulls_last=True, maintain_order=True)


def is_ordered(lists: pl.DataFrame) -> bool:
    """Whether some `lists` that were read had a rank or a score."""
    return any(name in lists.columns for name in ORDERS)


def named(source: TableSource | None, otherwise: str) -> str:
    """What to call a `source` in an error: its path, or `otherwise` if it has none."""
    return str(source) if isinstance(source, str | Path) else otherwise


def _order_role(names: list[str]) -> dict[str, str]:
    for role, usual in ORDERS.items():
        if name := next(filter(None, (find_named(names, spelling) for spelling in usual)), None):
            return {role: name}
    return {}


def _date_columns(given: RoleTable, roles: dict[str, str]) -> list[str]:
    """Numbers may be anything, so they count as dates only under a name that says when a list was made."""
    free = [column for column in given.table if column.name not in roles.values()]
    return [
        column.name
        for column in free
        if looks_like_dates(column) or (_says_made(column.name) and are_date_numbers(column))
    ]


def _time_role(given: RoleTable, roles: dict[str, str]) -> dict[str, str]:
    """To overlook the lists' dates would let later lists answer earlier queries."""
    dates = _date_columns(given, roles)
    made = [name for name in dates if _says_made(name)]
    if len(made) == 1:
        return {"time": made[0]}
    if dates:
        raise InputError(
            f"{given.where} has no column `date`, but {dates[0]!r} holds dates. "
            "If they say when each list was made, rename it to `date`. If not, remove it."
        )
    return {}


def _check_one_date(given: RoleTable, roles: dict[str, str], table: pl.DataFrame) -> None:
    """Lists of several dates would be merged into one. In those, a user's rank or item comes again on another date."""
    names = [name for name in _date_columns(given, roles) if name in given.candidates("time") or _says_made(name)]
    list_keys = [role for role in ("user", "event") if role in roles]
    place = "rank" if "rank" in roles else "item"
    for name in names:
        dated = table.select(*list_keys, place, date=given.table[name]).drop_nulls()
        if dated["date"].n_unique() < 2:
            continue
        repeated = dated.filter(pl.struct(*list_keys, place).is_duplicated())
        places = repeated.group_by(*list_keys, place).agg(pl.col("date").n_unique() > 1).filter("date")
        if places["user"].n_unique() > _ENOUGH_USERS * table["user"].n_unique():
            raise InputError(
                f"{given.where}, column {name!r}: users have lists of several dates. Keep those of one date, "
                "or give the file to `evaluate --against`. If the column is about something else, remove it."
            )


def _says_made(name: str) -> bool:
    return bool(_MADE.fullmatch(bare_name(name)))
