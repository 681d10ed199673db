"""Reading what happened after some lists were made. As in a log, guests' rows and undone purchases do not count."""

from collections.abc import Collection, Mapping

import polars as pl

from nextpick.data.account import Account
from nextpick.data.columns import NONE, Columns, find_named, unknown_column, usual_names
from nextpick.data.event_names import Meaning, buying_events, is_negative, meaning_of
from nextpick.data.ids import Ids
from nextpick.data.returns import RETURNED
from nextpick.io.files.parts import Part
from nextpick.io.files.sources import TableSource
from nextpick.io.logs.guests import find_guests, rows_by_user
from nextpick.io.logs.statuses import SOUND, find_marks, for_whole_orders
from nextpick.io.role_tables import RoleTable
from nextpick.io.tables import naming_the_file
from nextpick.runtime.progress import counted, logger

_MARK = "mark"  # a row's kind of return, or SOUND
_PAIR = ("user", "item")
_LEFT_OVER = 1e-4  # of a unit, from rounding


def read_truth(
    source: TableSource,
    where: str,
    columns: Columns,
    lists: Collection[pl.DataFrame],
    targets: Mapping[str, float] | None,
) -> pl.DataFrame:
    """The user and the item, with any event, quantity and price.

    Args:
        source: The files or the frame to read.
        where: What to call it in an error.
        columns: The user's names for any roles, and how to read the files.
        lists: Those to be judged. Their users are no guests, and their events are kept whatever they mean.
        targets: Further events to keep.
    """
    given = RoleTable.read(source, where, columns)
    _check_named(given)
    roles = given.roles("event", "quantity", "price")
    table = given.typed(roles).with_columns(_marks(given, roles))
    given.check_filled(table, roles, "event")
    wanted = {*(targets or ()), *(event for own in lists if "event" in own.columns for event in own["event"].unique())}

    account = Account()
    table = account.drop(table, table["user"].is_null(), "with no user")
    table = account.drop(table, _of_guests(table, columns, lists), "of guests")
    table = _without_undone(table, wanted, account)
    for description, count in account.left_out.items():
        logger.info("%s: left out %s %s.", where, counted(count, "row"), description)
    return table.drop(_MARK)


def _check_named(given: RoleTable) -> None:
    for role in ("quantity", "price", "status"):
        name = getattr(given.columns, role)
        if name not in (None, NONE) and not find_named(given.table.columns, name):
            raise unknown_column(given.table.columns, role, name, given.where)


def _marks(given: RoleTable, roles: dict[str, str]) -> pl.Series:
    """What the table's statuses and flags say of each row."""
    with naming_the_file(given.parts, {}):
        found = find_marks(Part(given.where, given.table), given.columns, roles)
    if not found:
        return pl.repeat(SOUND, len(given.table), dtype=pl.Int8, eager=True).alias(_MARK)
    marks = pl.DataFrame({f"{_MARK} {number}": own.kinds for number, own in enumerate(found)})
    names = marks.columns
    orders = [name for role in ("basket", "time") for tier in usual_names(given.table.columns, role) for name in tier]
    if orders:
        marks = for_whole_orders(
            marks.with_columns(user=given.table[roles["user"]], order=given.table[orders[0]]), names
        )
    return marks.select(pl.min_horizontal(*names, SOUND).alias(_MARK)).to_series()


def _of_guests(table: pl.DataFrame, columns: Columns, lists: Collection[pl.DataFrame]) -> pl.Series:
    counts = rows_by_user(table)
    suspects = counts["user"].filter(find_guests(counts, columns.guests, Ids()))
    for own in lists if len(suspects) else ():
        suspects = suspects.filter(Ids().extended(own["user"]).encode(suspects) < 0)
    return table["user"].is_in(suspects.implode())


def _without_undone(table: pl.DataFrame, wanted: set[str], account: Account) -> pl.DataFrame:
    events = table["event"].drop_nulls().unique().to_list() if "event" in table.columns else []
    negative = [event for event in events if is_negative(event) and event not in wanted]
    undoing = [event for event in negative if meaning_of(event) is Meaning.UNDONE]
    is_return = (pl.col(_MARK) == RETURNED) | _is_among(undoing)
    is_void = (pl.col(_MARK) != SOUND) | _is_among(negative)
    for amount in {"quantity", "price"} & set(table.columns):
        is_return |= (pl.col(amount) < 0).fill_null(False)
    if "quantity" in table.columns:
        is_void |= (pl.col("quantity") == 0).fill_null(False)

    returns = table.filter(is_return)
    table = account.drop(table, table.select(is_return).to_series(), "of returns")
    table = account.drop(table, table.select(is_void).to_series(), "that were cancelled, failed or had a quantity of 0")
    if returns.is_empty():
        return table
    buying = buying_events(events)
    table = _less_returns(table, returns, _is_among(buying) if buying else pl.col("item").is_not_null())
    return account.drop(table, table["quantity"] <= _LEFT_OVER, "of purchases that were taken back")


def _less_returns(table: pl.DataFrame, returns: pl.DataFrame, is_purchase: pl.Expr) -> pl.DataFrame:
    """With the returned units taken evenly from the user's purchases of the item."""
    units = pl.col("quantity").fill_null(1).abs() if "quantity" in table.columns else pl.repeat(1.0, pl.len())
    returned = returns.with_columns(quantity=units).group_by(_PAIR).agg(returned=pl.col("quantity").sum())
    table = table.with_columns(quantity=units).join(returned, on=_PAIR, how="left", maintain_order="left")
    bought = (pl.col("quantity") * is_purchase).sum().over(_PAIR)
    kept = pl.when(is_purchase).then(1 - pl.col("returned").fill_null(0) / bought).otherwise(1)
    return table.with_columns(pl.col("quantity") * kept).drop("returned")


def _is_among(events: Collection[str]) -> pl.Expr:
    return pl.col("event").is_in(list(events)).fill_null(False) if events else pl.lit(False)
