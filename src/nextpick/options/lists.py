"""The shop's rules, and what a caller wants of lists. The groups are as small as HTTP's messages need them."""

from datetime import date, datetime, time
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, StrictBool, StrictFloat, StrictInt

from nextpick.options.base import PAIRS, Names, Options, PythonType, Texts, borrowing, option
from nextpick.options.locations import PATH, IdTable, Table
from nextpick.options.reading import ReadOptions

MAX_K = 1000
MAX_ENTRIES = 100_000  # in the answer to one request

Kind = Literal["repeats", "new"]
By = Literal["alike", "together", "next"]
Counts = Annotated[dict[str, int], PAIRS]

# The forms that options have in a request.
Text = Annotated[str, Field(min_length=1, max_length=500)]
_Length = Annotated[StrictInt, Field(ge=1, le=MAX_K)]
_Conditions = Annotated[list[Text], Field(max_length=10)]


def _as_moment(value: Any) -> Any:
    """Pydantic would take 2024 for seconds since 1970."""
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    try:
        return None if value is None else datetime.fromisoformat(value)
    except (TypeError, ValueError):
        raise ValueError(f"{value!r} is not written like 2024-03-01 or 2024-03-01T18:00") from None


class _Rules(Options):
    title: ClassVar[str] = "The shop's rules"


class _Lists(Options):
    title: ClassVar[str] = "The lists"


class ItemFiles(_Rules):
    """The items that may be listed, by their ids."""

    allow: IdTable = option("List only the items in this table.", "FILE")
    deny: IdTable = option("Never list the items in this table.", "FILE")


class ItemRules(_Rules):
    """The items that may be listed, by their attributes."""

    where: Texts = option("Only items whose attributes pass.", "'price<10'", (), repeated=True, http=_Conditions)
    max_per: Counts = option(
        "At most so many items a list with one value of an attribute.",
        "brand=2,type=4",
        {},
        http=Annotated[dict[Text, _Length], Field(max_length=5)],
    )


class UserRules(_Rules):
    """The items that a user may be offered."""

    eligible: Texts = option(
        "Items that only some users may get.", "'kind=loan if age>=18'", (), repeated=True, http=_Conditions
    )
    match: Annotated[dict[str, str], PAIRS] = option(
        "An item goes only to users whose attribute is among its values.",
        "ITEM_COL=USER_COL",
        {},
        http=Annotated[dict[Text, Text], Field(max_length=5)],
    )
    only: Kind | None = option("Only items that the user has had, or has not.", http=Kind | None)
    not_within: str | None = option("Leave out what the user had this lately.", "30d", http=Text | None)


class Exclusions(_Rules):
    """The items that single users must not get."""

    exclude: Table = option("Pairs of a user and an item that they must not get.", "FILE")


class OrderRules(_Rules):
    """What a user's list is ordered by."""

    mix: Counts = option(
        "How many items of each kind a list has.",
        "repeats=8,new=4",
        {},
        whole=True,
        http=dict[Kind, Annotated[StrictInt, Field(ge=0, le=MAX_K)]],
    )
    boost: str | None = option("Order by the score times this attribute of the item.", "COLUMN", http=Text | None)


class Placements(_Rules):
    """The places of a list that do not go by the score."""

    explore: int = option(
        "Give the last N places to new and little-seen items.", "N", 0, http=Annotated[StrictInt, Field(ge=0, le=MAX_K)]
    )
    pin: Annotated[Any, PATH, PythonType("TableSource | Mapping[Any, int]")] = option(
        "Items with the ranks that they get, and any user whom that is for.",
        "FILE",
        http=Annotated[dict[Text, _Length], Field(max_length=100)] | None,
    )


class RankRules(OrderRules, Exclusions, UserRules, ItemRules, ItemFiles):
    """The shop's rules that also hold for given items."""


class ShopRules(Placements, RankRules):
    """All of the shop's rules."""


class Who(_Rules):
    """The users who are written to."""

    who: Texts = option(
        "Only users who pass, by an attribute, `recency` or `comes`.", "'age>=18'", (), repeated=True, http=_Conditions
    )


class GivenAttributes(_Lists):
    """What a caller knows of the users."""

    attributes: Table = option("Users with attributes that the model lacks, or has otherwise.", "FILE", top_level=False)


class Moment(_Rules):
    """When the rules hold."""

    at: Annotated[datetime | None, BeforeValidator(_as_moment), PythonType("str | date")] = option(
        "The moment for which rules read dated rows. By default, now.", "TIME"
    )


class ListLength(_Lists):
    """How long a list is."""

    k: int | None = option("Items per list. By default, as in the fit.", "N", flag="-k", http=_Length | None)


class ItemColumns(_Lists):
    """What is said of each listed item."""

    with_: Names = option("Item attributes to add.", "COL,COL", (), http=Annotated[list[Text], Field(max_length=20)])


class UserColumns(_Lists):
    """What is said of each list's user."""

    comes: bool = option("Add the chance that the user takes any item.", default=False, http=StrictBool)


class Reasons(_Lists):
    """Whether lists are explained."""

    explain: bool = option("Add a reason to each item.", default=False, http=StrictBool)
    reason_codes: bool = option("Add a reason, and its code and values too.", default=False, http=StrictBool)

    @property
    def explained(self) -> bool:
        """Whether reasons are asked for in either way."""
        return self.explain or self.reason_codes


class Relation(_Lists):
    """How items are related."""

    by: By | None = option("Substitutes, the same basket, or what is bought later. By default, a mix.", http=By | None)


class Target(_Lists):
    """Which event is predicted."""

    event: str | None = option("The target whose chance counts. By default, the heaviest.", "NAME", http=Text | None)


class Targeting(Who, _Lists):
    """Who is in an audience."""

    where: Texts = option(
        "One audience, for any item that passes.",
        "'category=toys'",
        (),
        repeated=True,
        top_level=False,
        http=_Conditions,
    )
    k: int = option(
        "Users per audience.",
        "N",
        100,
        flag="-k",
        top_level=False,
        http=Annotated[StrictInt, Field(ge=1, le=MAX_ENTRIES)],
    )


@borrowing(ReadOptions, "encoding", "time_format", "events", "statuses")
class HistoryOptions(Options):
    """How to read a history, where it differs from the model's log."""


class Carts(_Lists):
    """What is in the users' carts."""

    cart: Table = option("For the cart task: users, and the items in their carts.", "FILE")


class Holdout(Options):
    """An experiment."""

    holdout: float | None = option(
        "Hold out this share of the users, always the same ones.", "0.1", http=StrictFloat | None
    )
    holdout_seed: int = option("Another one holds out other users.", "N", 0, http=StrictInt)


class ListOptions(
    HistoryOptions,
    Holdout,
    Moment,
    Who,
    ShopRules,
    Reasons,
    UserColumns,
    ItemColumns,
    GivenAttributes,
    Carts,
    ListLength,
):
    """All that a caller can want of lists. These are the options of `recommend`."""


class Cut(_Lists):
    """How much is kept of given items. By default that is all, whatever length the shop's lists have."""

    k: int | None = option("Keep only each user's first N.", "N", flag="-k", top_level=False)
    mix: Counts = option("Keep only so many of each kind.", "repeats=8,new=4", {}, top_level=False, whole=True)


class RankOptions(HistoryOptions, Holdout, Moment, Cut, RankRules, UserColumns, ItemColumns, GivenAttributes, Carts):
    """The options of `rank`."""


class WhyOptions(HistoryOptions, Moment, Who, ShopRules, Target, GivenAttributes, Carts, ListLength):
    """The options of `why`."""


@borrowing(ReadOptions, "encoding")
class SimilarOptions(Moment, ItemRules, ItemFiles, ItemColumns, Relation, ListLength):
    """The options of `similar`."""


@borrowing(ReadOptions, "encoding")
class TrendingOptions(Moment, ItemRules, ItemFiles, ItemColumns, ListLength):
    """The options of `trending`."""


@borrowing(ReadOptions, "encoding")
class AudienceOptions(Holdout, Moment, Exclusions, UserRules, ItemFiles, Target, Targeting):
    """The options of `audience`."""

    offered: Texts = option(
        "Only items whose attributes pass count. The config's top-level `where` sets it.",
        "'stock>0'",
        (),
        repeated=True,
        top_level="where",
        title=_Rules.title,
    )
