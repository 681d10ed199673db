"""Reading what happened after some lists were made. As in a log, guests' rows and undone purchases do not count."""

from collections.abc import Collection, Mapping

import numpy as np
import polars as pl

from nextpick.data.account import Account
from nextpick.data.baskets import TAG, without_placeholders
from nextpick.data.columns import NONE, Columns, find_named, unknown_column
from nextpick.data.durations import DAY
from nextpick.data.event_names import Meaning, is_negative, meaning_of, paying_events
from nextpick.data.ids import Ids
from nextpick.data.log import Events
from nextpick.data.returns import CANCELLED, RETURNED, VOIDED, WHOLE_BASKET, take_back
from nextpick.io.files.parts import Part
from nextpick.io.files.sources import TableSource
from nextpick.io.logs.guests import find_guests, rows_by_user
from nextpick.io.logs.statuses import SOUND, find_marks, for_whole_orders, is_below_zero
from nextpick.io.role_tables import RoleTable, events_of
from nextpick.io.tables import naming_the_file
from nextpick.kernels.arrays import Array
from nextpick.runtime.progress import counted, logger

_KIND = "kind"  # of a return, or SOUND
_LINE = "line"  # a row's place in the table as it was read
_LAST_MOMENT = 2**61


def read_truth(
    source: TableSource,
    where: str,
    columns: Columns,
    lists: Collection[pl.DataFrame],
    targets: Mapping[str, float] | None,
    users: pl.Series | None,
    *,
    priced: bool,
) -> pl.DataFrame:
    """The user and the item, with any event and quantity. A customer with nothing left has one row with no item.

    Args:
        source: The files or the frame to read.
        where: What to call it in an error.
        columns: The user's names for any roles, and how to read the files.
        lists: Those to be judged. Their users are no guests, and their events are kept whatever they mean.
        targets: Further events to keep.
        users: Further users who are no guests.
        priced: Whether any price is wanted too. If not, only its sign is read.
    """
    given = RoleTable.read(source, where, columns)
    _check_named(given)
    roles = given.roles("event", "quantity", *["price"] * priced)
    table = given.typed(roles)
    given.check_filled(table, roles, "event")
    if table.is_empty():
        return table
    wanted = {*(targets or ()), *(event for own in lists if "event" in own.columns for event in own["event"].unique())}
    table = table.with_columns(_kinds(given, roles, table, wanted)).with_row_index(_LINE)

    account = Account()
    customers = [own["user"] for own in lists] + ([] if users is None else [users])
    table = account.drop(table, table["user"].is_null(), "with no user")
    table = account.drop(table, _of_guests(table["user"], columns, customers), "of guests")
    kept = _without_undone(table, given, account)
    for description, count in account.left_out.items():
        logger.info("%s: left out %s %s.", where, counted(count, "row"), description)
    if len(kept) < len(table):
        with_nothing = table.select("user").unique(maintain_order=True).join(kept, on="user", how="anti")
        kept = pl.concat([kept, with_nothing], how="diagonal")
    return kept.drop(_KIND, _LINE)


def _check_named(given: RoleTable) -> None:
    for role in ("quantity", "price", "status", "time", "basket"):
        name = getattr(given.columns, role)
        if name not in (None, NONE) and not find_named(given.table.columns, name):
            raise unknown_column(given.table.columns, role, name, given.where)


def _kinds(given: RoleTable, roles: dict[str, str], table: pl.DataFrame, wanted: set[str]) -> pl.Series:
    """Each row's kind of return, or SOUND. The event decides first, then the amounts, then the statuses."""
    negative = [event for event in events_of(table) if is_negative(event)]
    undoing = [event for event in negative if meaning_of(event) is Meaning.UNDONE]
    quantity = pl.col("quantity") if "quantity" in table.columns else pl.lit(1)
    kinds = (
        pl.when(_is_among(wanted.intersection(negative)))
        .then(SOUND)
        .when(_is_among(undoing))
        .then(RETURNED)
        .when(_is_among(negative))
        .then(CANCELLED)
        .when((quantity < 0) | _has_negative_price(given, roles))
        .then(RETURNED)
        .when(quantity == 0)
        .then(VOIDED)
        .otherwise(_marks(given, roles))
    )
    return table.select(kinds.cast(pl.Int8).alias(_KIND)).to_series()


def _has_negative_price(given: RoleTable, roles: dict[str, str]) -> pl.Series:
    names = [roles["price"]] if "price" in roles else given.candidates("price")
    negative = pl.repeat(False, len(given.table), eager=True)
    for name in names:
        if not given.table[name].dtype.is_nested():
            negative |= is_below_zero(given.table[name])
    return negative


def _marks(given: RoleTable, roles: dict[str, str]) -> pl.Series:
    """What the table's statuses and flags say of each row."""
    with naming_the_file(given.parts, {}):
        found = find_marks(Part(given.where, given.table), given.columns, roles)
    if not found:
        return pl.repeat(SOUND, len(given.table), dtype=pl.Int8, eager=True)
    marks = pl.DataFrame({f"{_KIND} {number}": own.kinds for number, own in enumerate(found)})
    names = marks.columns
    if orders := given.candidates("basket") or given.candidates("time"):
        marks = marks.with_columns(user=given.table[roles["user"]], order=given.table[orders[0]])
        marks = for_whole_orders(marks, names)
    return marks.select(pl.min_horizontal(*names, SOUND)).to_series()


def _of_guests(users: pl.Series, columns: Columns, customers: list[pl.Series]) -> pl.Series:
    counts = rows_by_user(users.to_frame())
    is_guest = find_guests(counts, columns.guests, Ids())
    if is_guest.any():  # seldom, so only now are the customers' ids gathered
        known = Ids()
        for own in customers:
            known = known.extended(own)
        is_guest = find_guests(counts, columns.guests, known)
    return users.is_in(counts["user"].filter(is_guest).implode())


def _without_undone(table: pl.DataFrame, given: RoleTable, account: Account) -> pl.DataFrame:
    returns = table.filter(pl.col(_KIND).is_in([RETURNED, CANCELLED]))
    table = account.drop(table, table[_KIND] == RETURNED, "of returns")
    table = account.drop(table, table[_KIND] != SOUND, "that were cancelled, failed or had a quantity of 0")
    if not given.candidates("basket"):  # a cancelled order cannot be told from an earlier one that went through
        returns = returns.filter(pl.col(_KIND) == RETURNED, pl.col("item").is_not_null())
    if returns.is_empty():
        return table
    events = [event for event in events_of(table) if meaning_of(event) is not Meaning.VIEW and not is_negative(event)]
    is_purchase = _is_among(paying_events(events) or events) if "event" in table.columns else pl.lit(True)
    purchases = table.filter(is_purchase, pl.col("item").is_not_null()).join(returns, on="user", how="semi")
    if purchases.is_empty():
        return table
    units = np.ones(len(given.table))
    if "quantity" in table.columns:
        units[table[_LINE].to_numpy()] = table["quantity"].fill_null(1).to_numpy()
    lines, left = _units_left(pl.concat([purchases, returns]), given)
    units[purchases[_LINE].to_numpy()] = 0
    units[lines] = left
    table = table.with_columns(quantity=units[table[_LINE].to_numpy()])
    is_gone = (table["quantity"] == 0) & table[_LINE].is_in(purchases[_LINE].implode())
    return account.drop(table, is_gone, "of purchases that were taken back")


def _units_left(rows: pl.DataFrame, given: RoleTable) -> tuple[Array, Array]:
    """Of some purchases and returns, the lines of the purchases that stand, and their units."""
    rows = _with_time_and_basket(rows, given)
    users = Ids().extended(rows["user"])
    user = users.encode(rows["user"])
    item = Ids().extended(rows["item"]).encode(rows["item"])
    item[rows["item"].is_null().to_numpy()] = WHOLE_BASKET
    quantity = pl.col("quantity").fill_null(1).abs() if "quantity" in rows.columns else pl.lit(1)
    numbers = rows.with_columns(quantity=quantity.cast(pl.Float32), tag=pl.col("basket").rank("dense").cast(pl.Float32))
    line = rows[_LINE].cast(pl.Int32).to_numpy()
    values = {"quantity": numbers["quantity"].to_numpy(), TAG: numbers["tag"].to_numpy(), _LINE: line}
    kinds = rows[_KIND].to_numpy()
    events = Events(user, item, rows["time"].to_numpy(), kinds, line, values)  # a basket each, so that none is merged
    purchases, returns = (events.where(own).to_log(len(users)) for own in (kinds == SOUND, kinds != SOUND))
    left = take_back(purchases, returns, is_purchase=np.array([True])).log.values
    return left[_LINE], left["quantity"]


def _with_time_and_basket(rows: pl.DataFrame, given: RoleTable) -> pl.DataFrame:
    """Only returns need them. With no time, a return comes after every purchase."""
    roles = given.roles("time", "basket")
    time = basket = pl.Series(dtype=pl.Int64).clear(len(given.table))
    if "time" in roles and given.table[roles["time"]].dtype.is_numeric():
        time = given.table[roles["time"]].rank("dense").cast(pl.Int64) * DAY  # only their order counts
    elif "time" in roles:
        time = given.typed({"time": roles["time"]})["time"].to_physical()
    if "basket" in roles:
        basket = given.typed({"basket": roles["basket"]})["basket"]
    rows = rows.with_columns(time=time.gather(rows[_LINE]), basket=basket.gather(rows[_LINE]))
    unknown_time = pl.when(pl.col(_KIND) == SOUND).then(-_LAST_MOMENT).otherwise(_LAST_MOMENT)
    return without_placeholders(rows.with_columns(pl.col("time").fill_null(unknown_time)))


def _is_among(events: Collection[str]) -> pl.Expr:
    return pl.col("event").is_in(list(events)).fill_null(False) if events else pl.lit(False)
