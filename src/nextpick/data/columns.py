"""Which column of a user's table plays which part."""

import re
from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict

from nextpick.errors import InputError

ROLES = ("user", "item", "time", "order", "event", "basket", "price", "quantity")

_USUAL = {
    "user": "user_id uid customer customer_id customer_no customer_number cust_id client_id member_id shopper_id "
    "buyer_id account_id household_id visitor_id session session_id user_session ncodpers",
    "item": "item_id item_no item_code product_id article_id sku sku_id stock_code aid asin movie_id lineitem_sku",
    "time": "timestamp ts date datetime event_time event_date event_timestamp invoice_date order_date order_time "
    "purchase_date purchase_time transaction_date transaction_time transaction_timestamp t_dat fecha_dato",
    "order": "order_number order_seq basket_number",
    "event": "event_type event_name action action_type behavior_type interaction_type",
    "basket": "basket_id order_id invoice invoice_no invoice_id invoice_number transaction_id receipt_id",
    "price": "unit_price item_price product_price",
    "quantity": "qty units order_quantity",
}
# These often stand beside a better column (product beside product_id), so they count only where there is none.
_LAST_RESORT = {"user": "client visitor email", "item": "product product_code article", "time": "created_at"}


class Columns(BaseModel):
    """The names that a log uses for each part, and the strptime format of its times."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    user: str | None = None
    item: str | None = None
    time: str | None = None
    order: str | None = None
    event: str | None = None
    basket: str | None = None
    price: str | None = None
    quantity: str | None = None
    time_format: str | None = None
    products: tuple[str, ...] = ()  # of wide holdings: the 0/1 columns, by name or pattern


def find_named(names: Sequence[str], wanted: str | None) -> str | None:
    """The column called `wanted`, give or take letter case, spaces and punctuation."""
    if wanted is None or wanted in names:
        return wanted
    return next((name for name in names if _bare(name) == _bare(wanted)), None)


def find_usual(names: Sequence[str], role: str, where: str, *, last_resort: bool = True) -> str | None:
    """The one column that has the role's own name or, failing that, a usual name for it."""
    for spellings in (role, _USUAL[role], _LAST_RESORT.get(role, "") if last_resort else ""):
        known = {_bare(spelling) for spelling in spellings.split()}
        fitting = sorted(name for name in names if _bare(name) in known)
        if len(fitting) > 1:
            raise InputError(
                f"{where}: {' and '.join(map(repr, fitting))} could each be the {role} column. "
                f"Choose one with --{role}-col."
            )
        if fitting:
            return fitting[0]
    return None


def resolve_roles(names: Sequence[str], columns: Columns, where: str, *, training: bool) -> dict[str, str]:
    """Role to column name. In training, a name in `columns` must exist; later it is only the first guess."""
    found: dict[str, str] = {}
    for role in ROLES:
        wanted = getattr(columns, role)
        if name := find_named(names, wanted):
            if name in found.values():
                raise InputError(f"{where}: column {name!r} is named for two parts. Name another with --{role}-col.")
            found[role] = name
        elif wanted and training and not find_named(names, role):
            raise unknown_column(names, role, wanted, where)
    if columns.time and columns.order:
        raise InputError("Give --time-col or --order-col, not both.")
    for role in ROLES:
        replaced = (role == "time" and columns.order) or (role == "order" and (columns.time or "time" in found))
        free = [name for name in names if name not in found.values()]
        if role not in found and not replaced and (name := find_usual(free, role, where)):
            found[role] = name
    for role in ("user", "item", "order" if columns.order or "order" in found else "time"):
        if role not in found:
            raise missing_column(names, role, where)
    return found


def unknown_column(names: Sequence[str], role: str, wanted: str, where: str) -> InputError:
    return InputError(f"{where} has no column {wanted!r} (--{role}-col). {listing(names)}")


def missing_column(names: Sequence[str], role: str, where: str) -> InputError:
    other = ", or a column that numbers each user's baskets with --order-col" if role == "time" else ""
    return InputError(f"{where} has no {role} column. Name it with --{role}-col{other}. {listing(names)}")


def listing(names: Sequence[str]) -> str:
    return f"Its columns are: {', '.join(names) or 'none'}."


def _bare(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())
