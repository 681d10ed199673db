"""Reading files of lists, whoever made them."""

import re
from pathlib import Path

import polars as pl

from nextpick.data.columns import Columns, bare_name, find_named, usual_names
from nextpick.errors import InputError
from nextpick.io.cells.times import looks_like_dates
from nextpick.io.files.sources import TableSource
from nextpick.io.role_tables import RoleTable

_ORDERS = {"rank": ("rank", "position", "ranking", "slot"), "score": ("score", "probability", "relevance")}
_MADE = re.compile("(sent|send|made|generated|created|scored|run|list|asof|validfrom|snapshot)(at|on|date|time|day)?")
IN_FILE_ORDER = "has no rank or score, so its lists are in the file's order"
_USUAL_NAMES = Columns()
_ACROSS_MIDNIGHT = 0.1  # of the users: one run may have stamped their rows with two days


def read_lists(source: TableSource, where: str, columns: Columns = _USUAL_NAMES, dated: bool = False) -> pl.DataFrame:
    """The user, item and any event of a `source`, which errors call `where`, and if it is `dated`, any time.

    Rows come by rank, else by score, else in the file's order. A null item means "nothing". The names in `columns`
    are tried first.
    """
    given = RoleTable.read(source, where, columns)
    roles = given.roles("event", *["time"] * dated) | _order_role(given.table.columns)
    if not dated:
        _check_one_date(given, roles)
    elif "time" not in roles:
        roles |= _time_role(given, roles)
    table = given.typed(roles)
    given.check_filled(table, roles, "user", "event", "time")
    order = next((name for name in _ORDERS if name in table.columns), None)
    if order is None:
        return table
    if len(empty := (table[order].is_null() & table["item"].is_not_null()).arg_true()):
        raise InputError(f"{where}, column {roles[order]!r}, row {empty[0] + 1}: '' is not a number.")
    return table.sort(order, descending=order == "score", nulls_last=True, maintain_order=True)


def is_ordered(lists: pl.DataFrame) -> bool:
    """Whether some `lists` that were read had a rank or a score."""
    return any(name in lists.columns for name in _ORDERS)


def named(source: TableSource | None, otherwise: str) -> str:
    """What to call a `source` in an error: its path, or `otherwise` if it has none."""
    return str(source) if isinstance(source, str | Path) else otherwise


def _order_role(names: list[str]) -> dict[str, str]:
    for role, usual in _ORDERS.items():
        if name := next(filter(None, (find_named(names, spelling) for spelling in usual)), None):
            return {role: name}
    return {}


def _date_columns(given: RoleTable, roles: dict[str, str]) -> list[str]:
    return [column.name for column in given.table if column.name not in roles.values() and looks_like_dates(column)]


def _time_role(given: RoleTable, roles: dict[str, str]) -> dict[str, str]:
    """To overlook the lists' dates would let later lists answer earlier queries."""
    dates = _date_columns(given, roles)
    made = [name for name in dates if _MADE.fullmatch(bare_name(name))]
    if len(made) == 1:
        return {"time": made[0]}
    if dates:
        raise InputError(
            f"{given.where} has no column `date`, but {dates[0]!r} holds dates. "
            "If they say when each list was made, rename it to `date`. If not, remove it."
        )
    return {}


def _check_one_date(given: RoleTable, roles: dict[str, str]) -> None:
    """Lists of several dates would be merged into one. Rows with no order are a set, as a week's purchases are."""
    if not roles.keys() & _ORDERS.keys():
        return
    usual = {name for tier in usual_names(given.table.columns, "time") for name in tier}
    for name in _date_columns(given, roles):
        if name in usual or _MADE.fullmatch(bare_name(name)):
            day = pl.col(name).cast(pl.String).str.replace(r"[T ]\d\d?:.*", "")
            by_user = given.table.group_by(roles["user"]).agg(day.n_unique() > 1)
            if by_user[name].sum() > _ACROSS_MIDNIGHT * len(by_user):
                raise InputError(
                    f"{given.where}, column {name!r}: users have lists of several dates. Keep those of one date, "
                    "or give the file to `evaluate --against`. If the column is about something else, remove it."
                )
