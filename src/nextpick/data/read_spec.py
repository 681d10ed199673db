"""What a log means, as plain data. It is inferred once, stored with the model, and applied to every later row."""

from typing import Any, Literal, Self

from nextpick.data.vocabulary import known_as
from nextpick.options.reading import NONE, EventMeaning, ReadOptions, StatusMeaning

# How a column says that a row does not stand.
Mark = Literal["status", "flag", "paid", "date", "returned_quantity", "net_quantity", "amount"]

WANTING = ("buy", "view", "cart", "interest")  # the meanings of the events that a log keeps
_ADDING_UP = ("events", "statuses", "rename", "guests", "customers", "accept", "ignore_col")  # a later answer adds
_LASTING = (
    *(*_ADDING_UP, "marks", "status_col", "statuses_of_orders", "visitors_apart", "unused"),
    *("liked_from", "items_are", "users_are"),
)
_LASTING_CHECKS = ("missing-users", "missing-items", "missing-times", "missing-events", "conflicts")


class ReadSpec(ReadOptions):
    """What the user said, and all that was settled from the data.

    Attributes:
        marks: How each column of `status_col` speaks.
        statuses_of_orders: Whether an empty status is that of another line of the order. None until one is empty.
        visitors_apart: Whether visitors' ids have a prefix, since some are also customers' ids.
        time_of_day_col: The column of clock times that goes with a column of dates.
        amount_decimal: The decimal mark that the log's prices and quantities had.
        unused: The columns that were looked at, and have no role.
    """

    marks: dict[str, Mark] = {}
    statuses_of_orders: bool | None = None
    visitors_apart: bool = False
    time_of_day_col: str | None = None
    amount_decimal: Literal[".", ","] | None = None
    unused: tuple[str, ...] = ()

    @classmethod
    def said(cls, given: ReadOptions | None) -> Self:
        """With only what the user has `given`, if anything."""
        return cls() if given is None else cls().overridden(given)

    def column(self, role: str) -> str | None:
        """The name of the column that plays a `role`, such as "user", or NONE."""
        return getattr(self, f"{role}_col")

    def changed(self, **changes: Any) -> Self:
        """With these `changes` to its fields."""
        return self.model_copy(update=changes)

    def overridden(self, given: ReadOptions) -> Self:
        """With what the user has `given` for further files."""
        changes = given.model_dump(exclude_defaults=True)
        for name in changes.keys() & _ADDING_UP:
            old = getattr(self, name)
            new = changes[name]
            changes[name] = old | new if isinstance(old, dict) else tuple(dict.fromkeys([*old, *new]))
        if given.customers and NONE not in self.guests:
            changes["guests"] = tuple(
                user for user in changes.get("guests", self.guests) if user not in given.customers
            )
        spec = self.changed(**changes)
        if spec.user_case != "lower":
            return spec
        return spec.changed(guests=tuple(map(str.lower, spec.guests)), customers=tuple(map(str.lower, spec.customers)))

    def event_meaning(self, name: str) -> EventMeaning | None:
        """That of the event with this `name`, or None if that is a question."""
        return meaning_in(self.events, name) or known_as("events", name)

    def status_meaning(self, status: str) -> StatusMeaning | None:
        """That of a `status`, or None if that is a question."""
        return meaning_in(self.statuses, status) or known_as("statuses", status)

    def kept(self) -> Self:
        """As a model stores it: without what holds only for one command's files."""
        lasting = tuple(check for check in self.accept if check in _LASTING_CHECKS)
        return self.changed(query=None, header=(), until=None, all_dates=False, force=False, accept=lasting)

    def with_meanings_of(self, later: "ReadSpec") -> Self:
        """With what the spec of a `later` file has settled. The names of its columns and its formats are its own."""
        new_roles = [name for name in ("event_col", "rating_col", "visitor_col") if getattr(self, name) is None]
        return self.changed(**{name: getattr(later, name) for name in (*_LASTING, *new_roles)}).kept()


def meaning_in(meanings: dict[str, Any], value: str) -> Any:
    """What the `meanings` have for a `value` in any letter case, or None. The latest entry counts."""
    folded = value.casefold()
    return next((meaning for name, meaning in reversed(meanings.items()) if name.casefold() == folded), None)
