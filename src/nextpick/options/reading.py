"""What a user can say about their files, and what their columns and values mean."""

from datetime import date
from typing import Annotated, Literal

from pydantic import field_validator

from nextpick.options.base import PAIRS, Names, Options, option
from nextpick.options.checks import CHECKS

NONE = "none"  # in place of a column's name: the log has no such column, whatever its names suggest

EventMeaning = Literal["buy", "view", "cart", "interest", "impression", "dislike", "void", "return", "ignore"]
StatusMeaning = Literal["buy", "void", "return", "failed", "ignore"]
Scope = Literal["complete", "changes"]


class FileOptions(Options):
    """How to read the files, where they leave it open."""

    query: str | None = option("The SELECT that gives the log, from a database URL or from the files.", "SQL")
    sheet: str | None = option("The sheet of a workbook that holds the log.", "NAME")
    header: Names = option("The columns of a log that has no header.", "COL,COL", ())
    encoding: str | None = option("Of text that is not Unicode, such as cp1250.", "NAME")
    decimal: Literal[".", ","] | None = option("The decimal mark, for numbers like 1.200.")
    time_format: str | None = option("For dates that could be read two ways.", "%d/%m/%Y")


class ColumnOptions(Options):
    """Column names, where they are not recognised."""

    user_col: str | None = option("The customer or the session.", "NAME")
    item_col: str | None = option("The item.", "NAME")
    time_col: str | None = option("The date or the time.", "NAME")
    order_col: str | None = option("In place of a time: the number of each user's basket.", "NAME")
    event_col: str | None = option("What the user did, or none.", "NAME")
    basket_col: str | None = option("The order's id, or none.", "NAME")
    price_col: str | None = option("The price of a unit, or none.", "NAME")
    quantity_col: str | None = option("The number of units, or none.", "NAME")
    status_col: Names = option("The columns that mark cancelled orders, or none.", "NAME,NAME", ())
    rating_col: str | None = option("How well the user liked the item, or none.", "NAME")
    visitor_col: str | None = option("The anonymous id that stands in for a missing user, or none.", "NAME")
    position_col: str | None = option("An impression's place in its list, or none.", "NAME")
    name_col: str | None = option("The items' names, in --items or else the log, or none.", "NAME")
    parent_col: str | None = option("The column of --items that groups variants into one product, or none.", "NAME")
    ignore_col: Names = option("Columns of the log that mean nothing, whatever they look like.", "NAME,NAME", ())
    features: Names = option("Further columns of the log to learn from and store.", "COL,COL", ())
    products: Names = option("The product columns of wide holdings.", "'ind_*,loan'", ())


class MeaningOptions(Options):
    """What the values mean, and which rows count."""

    events: Annotated[dict[str, EventMeaning], PAIRS] = option(
        "What each event means: buy, view, cart, interest, impression, dislike, void, return or ignore.",
        "VALUE=MEANING,...",
        {},
    )
    statuses: Annotated[dict[str, StatusMeaning], PAIRS] = option(
        "What each status means: buy, void, return, failed or ignore.", "VALUE=MEANING,...", {}
    )
    liked_from: float | None = option("The lowest rating that means liking.", "N")
    guests: Names = option("User ids that stand for guests, or none.", "ID,ID", ())
    customers: Names = option("User ids that are real customers, however they look.", "ID,ID", ())
    user_case: Literal["keep", "lower"] | None = option("With lower, user ids that differ only in letter case are one.")
    since: date | None = option("Leave out the rows before this day.", "DATE")
    until: date | None = option("Leave out the rows after this day, in this command's files.", "DATE")
    all_dates: bool = option("Keep rows that are dated far from the rest.", default=False)


class TableOptions(Options):
    """What the tables of items and users hold."""

    items_are: Scope | None = option("Whether --items is the whole catalogue, or only its changes.")
    users_are: Scope | None = option("Whether --users has all customers, or only their changes.")
    rename: Annotated[dict[str, str], PAIRS] = option(
        "The model's name for a column of --items or --users.", "NEW=OLD,...", {}
    )


class CheckOptions(Options):
    """Checks to lift."""

    accept: Names = option("The checks to lift, by the names that their messages give.", "CHECK,CHECK", ())
    force: bool = option("Lift every check.", default=False)

    @field_validator("accept")
    @classmethod
    def _names_checks(cls, names: Names) -> Names:
        if unknown := [name for name in names if name not in CHECKS]:
            raise ValueError(f"there is no check {unknown[0]!r}. Choose from {', '.join(CHECKS)}")
        return names

    def accepts(self, check: str) -> bool:
        """Whether the `check` of this name is lifted."""
        return self.force or check in self.accept


class ReadOptions(CheckOptions, TableOptions, MeaningOptions, ColumnOptions, FileOptions):
    """All that a user can say about a log and its tables."""
