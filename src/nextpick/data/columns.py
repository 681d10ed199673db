"""The parts that a table's columns can play, and the names that usually tell them."""

import re
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

from nextpick.errors import InputError

ROLES = ("user", "item", "time", "order", "event", "basket", "price", "quantity")
NONE = "none"  # in place of a column's name: the log has no such column, whatever its names suggest

_USUAL = {
    "user": "user_id uid customer customer_id customer_no customer_number cust_id client_id member_id shopper_id "
    "buyer_id account_id household_id visitor_id session session_id user_session ncodpers",
    "item": "item_id item_no item_code product_id article_id sku sku_id stock_code aid asin movie_id lineitem_sku",
    "time": "timestamp ts date datetime event_time event_date event_timestamp invoice_date order_date order_time "
    "purchase_date purchase_time transaction_date transaction_time transaction_timestamp t_dat fecha_dato",
    "order": "order_number order_seq basket_number",
    "event": "event_type event_name action action_type behavior_type interaction_type",
    "basket": "basket_id order_id invoice invoice_no invoice_id invoice_number transaction_id receipt_id",
    "price": "unit_price item_price product_price lineitem_price",
    "quantity": "qty units order_quantity lineitem_quantity",
    "name": "item_name product_name lineitem_name prod_name article_name title product_title item_title",
}
# These often stand beside a better column (product beside product_id), so they count only where there is none.
_LAST_RESORT = {
    "user": "client visitor email customer_email billing_email email_billing buyer_email user_pseudo_id "
    "customer_user_id",
    "item": "product product_code article item_sku product_sku variant_sku item_number",
    "time": "created_at date_created order_created_at dt day",
    "basket": "order_number order_no receipt receipt_no receipt_number increment_id amazon_order_id "
    "ecommerce_transaction_id",
    "price": "item_cost",
    "quantity": "qty_ordered product_qty item_quantity quantity_purchased quantity_refund "
    "net_quantity quantity_sold qty_sold units_sold",
    "name": "product item description item_description product_description",
}


class Columns(BaseModel):
    """How to read a log: its names for each part, and what its values leave open."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    user: str | None = None
    item: str | None = None
    time: str | None = None
    order: str | None = None
    event: str | None = None
    basket: str | None = None
    price: str | None = None
    quantity: str | None = None
    status: str | None = None  # tells cancelled orders from paid ones
    name: str | None = None  # of the item, to show in reasons; in the log or the catalogue
    features: tuple[str, ...] = ()  # further columns to learn from
    products: tuple[str, ...] = ()  # of wide holdings: the 0/1 columns, by name or pattern
    guests: tuple[str, ...] = ()  # user ids that stand for anyone
    time_format: str | None = None  # in strptime's codes
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    header: tuple[str, ...] = ()  # the names of the columns, for a log without them

    def overridden(self, given: "Columns") -> "Columns":
        """These, for a further file of which the user says `given`."""
        changes = given.model_dump(include=given.model_fields_set)
        if given.guests and given.guests != (NONE,):
            changes["guests"] = (*self.guests, *given.guests)
        return self.model_copy(update=changes)


def find_named(names: Sequence[str], wanted: str | None) -> str | None:
    """The one of a header's `names` that is called `wanted`, give or take letter case, spaces and punctuation."""
    if wanted is None or wanted in names:
        return wanted
    return next((name for name in names if bare_name(name) == bare_name(wanted)), None)


def usual_names(names: Sequence[str], role: str) -> list[list[str]]:
    """Three lists from a header's `names`: the `role`'s own name, the usual names for it, and the vaguer ones."""
    tiers = []
    for spellings in (role, _USUAL[role], _LAST_RESORT.get(role, "")):
        known = {bare_name(spelling) for spelling in spellings.split()}
        tiers.append(sorted(name for name in names if bare_name(name) in known))
    return tiers


def find_usual(names: Sequence[str], role: str, where: str, *, last_resort: bool = True) -> str | None:
    """The one column that has the role's own name or, failing that, a usual name for it.

    Args:
        names: The table's header.
        role: The part to be played, such as "user".
        where: What to call the table if two columns fit equally well, which is an error.
        last_resort: Whether vague names count too, such as `product` for the item.
    """
    tiers = usual_names(names, role)
    if not last_resort:
        tiers = tiers[:-1]
    for fitting in tiers:
        if len(fitting) > 1:
            raise rival_columns(fitting, role, where)
        if fitting:
            return fitting[0]
    return None


def find_column(
    names: Sequence[str], role: str, columns: Columns, where: str, *, last_resort: bool = True
) -> str | None:
    """The column that `columns` names for the role, or else what `find_usual` finds with the other arguments."""
    return find_named(names, getattr(columns, role)) or find_usual(names, role, where, last_resort=last_resort)


def require_column(names: Sequence[str], role: str, columns: Columns, where: str, *, strict: bool) -> str:
    """The column that plays a role, or else an error that says how to name it.

    Args:
        names: The table's header.
        role: The part to be played, such as "user".
        columns: What the user named, which is tried before the usual names.
        where: What to call the table in an error.
        strict: Whether a given name that the header lacks is an error, even if a usual name fits.
    """
    wanted = getattr(columns, role)
    if strict and wanted and not find_named(names, wanted):
        raise unknown_column(names, role, wanted, where)
    name = find_column(names, role, columns, where)
    if not name:
        raise missing_column(names, role, where)
    return name


def rival_columns(rivals: Sequence[str], role: str, where: str) -> InputError:
    """The error for several columns, the `rivals`, that could each play the `role` in the table `where`."""
    names = " and ".join(map(repr, rivals))
    return InputError(f"{where}: {names} could each be the {role} column. Choose one with --{role}-col.")


def unknown_column(names: Sequence[str], role: str, wanted: str, where: str) -> InputError:
    """The error for a flag that gives the `role` to `wanted`, which is not among the `names` of table `where`."""
    return InputError(f"{where} has no column {wanted!r} (--{role}-col). {listing(names)}")


def missing_column(names: Sequence[str], role: str, where: str) -> InputError:
    """The error for a `role` that none of the `names` of the table `where` plays."""
    other = ", or a column that numbers each user's baskets with --order-col" if role == "time" else ""
    return InputError(f"{where} has no {role} column. Name it with --{role}-col{other}. {listing(names)}")


def listing(names: Sequence[str]) -> str:
    """A sentence that lists the `names` of a table's columns."""
    return f"Its columns are: {joined_names(names)}."


def joined_names(names: Sequence[str]) -> str:
    """A header's `names`, as an error shows them."""
    return ", ".join(names) or "none"


def bare_name(name: str) -> str:
    """The form in which names are compared. `Item #` is an item number, and not the item itself."""
    spelt_out = re.sub(r"(?<=\w)\s*#", "no", name.casefold())
    return re.sub(r"[\W_]+", "", spelt_out)
