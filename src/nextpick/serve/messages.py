"""What requests and answers look like, with their limits."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, StrictInt

from nextpick.inference.relations import By
from nextpick.tasks.base import MAX_K

MAX_BODY = 2**20  # bytes
MAX_HISTORY = 1000  # events per query
MAX_BATCH = 1000  # queries per call
MAX_ENTRIES = 100_000  # queries times k
MAX_EXPLAINED = 1000  # the same, with reasons
MAX_LISTED = 10_000  # ids in `allow` or `exclude`
MAX_RANKED = 2000  # items to put in order
MAX_AUDIENCES = 100  # items to find users for


def _in_utc(time: datetime) -> datetime:
    if not 1900 <= time.year <= 2200:
        raise ValueError("the year must be from 1900 to 2200")
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


Text = Annotated[str, Field(min_length=1, max_length=500)]
Id = Text | Annotated[StrictInt, Field(ge=-(2**63), lt=2**64)]
Time = Annotated[datetime, AfterValidator(_in_utc)]
Amount = Annotated[float, Field(ge=0, le=1e30)]
Context = Annotated[dict[Text, Annotated[float, Field(ge=-1e30, le=1e30)] | Text | None], Field(max_length=100)]
Length = Annotated[StrictInt, Field(ge=1, le=MAX_K)]


class Message(BaseModel):
    """The base of all requests. An unknown field is an error, so that no typing mistake passes."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Event(Message):
    """One thing that a user did with an item."""

    item: Id = Field(description="The item's id. The model need not know it.")
    time: Time | None = Field(None, description="By default, at the end of the model's log and in the order given.")
    order: Annotated[StrictInt, Field(ge=0, le=10**9)] | None = Field(None, description="For a log with no calendar.")
    event: Text | None = Field(
        default=None, description="Its type, as the log names it. By default, one that makes the item a repeat."
    )
    basket: Id | None = Field(default=None, description="The id of the basket that it belongs to.")
    price: Amount | None = Field(default=None, description="As in the log's price column.")
    quantity: Amount | None = Field(default=None, description="As in the log's quantity column.")
    context: Context = Field(default_factory=dict, description="Values of the log's other columns.")


class UserQuery(Message):
    """Whom one list is for: a known user, a history, both or neither."""

    user: Id | None = Field(
        default=None, description="The user's id. One that is missing or unknown has no stored history."
    )
    history: list[Event] = Field(
        default_factory=list, max_length=MAX_HISTORY, description="Added to the user's stored history."
    )
    cart: list[Id] = Field(
        default_factory=list, max_length=MAX_HISTORY, description="For the cart task, the items that are in the cart."
    )
    exclude: list[Id] = Field(
        default_factory=list, max_length=MAX_LISTED, description="Items that this list must not have."
    )
    time: Time | None = Field(None, description="When the next basket is, if that is known.")
    context: Context = Field(default_factory=dict, description="What else is known of the next basket.")


class ToModel(Message):
    """A whole request."""

    model: Text | None = Field(
        default=None, description="The name of one of the server's models; by default the first."
    )


class Shaping(ToModel):
    """How long a list is, and which items it may have."""

    k: Length | None = Field(default=None, description="The most items in a list; by default the model's own k.")
    allow: Annotated[list[Id], Field(max_length=MAX_LISTED)] | None = Field(
        default=None, description="List only these items, within the server's own rules."
    )
    where: list[Text] = Field(
        default_factory=list, max_length=10, description="Conditions on item attributes, like price<10."
    )
    max_per: dict[Text, Length] = Field(
        default_factory=dict, max_length=5, description="At most n items per value of an attribute."
    )


class Offering(ToModel):
    """Which items a user may be offered, beside the server's own rules."""

    event: Text | None = Field(None, description="The target to list for; by default the heaviest.")
    eligible: list[Text] = Field(
        default_factory=list, max_length=10, description="Items for some users only, like kind=loan if age>=18."
    )
    only: Literal["repeats", "new"] | None = Field(None, description="Only items that the user has had, or has not.")
    not_within: Text | None = Field(None, description="Leave out what the user had this lately, like 30d.")


class Ordering(Shaping, Offering):
    """What lists and given items are ordered by, and what comes with them."""

    mix: dict[Literal["repeats", "new"], Annotated[StrictInt, Field(ge=0, le=MAX_K)]] = Field(
        default_factory=dict, description="How many items of each kind a list has."
    )
    boost: Text | None = Field(None, description="Order by the score times this numeric attribute of the item.")
    with_: list[Text] = Field(default_factory=list, alias="with", max_length=20, description="Item attributes to add.")
    comes: StrictBool = Field(default=False, description="Add the chance that the user takes any item.")


class Options(Ordering):
    """What holds for every list of one request for recommendations."""

    explain: StrictBool = Field(default=False, description="Add a reason to each item.")


class ListRequest(UserQuery, Options):
    """The body of `POST /recommend`."""


class BatchRequest(Options):
    """The body of `POST /recommend/batch`."""

    queries: list[UserQuery] = Field(max_length=MAX_BATCH, description="Each gets a list, even if users repeat.")


class RankRequest(UserQuery, Ordering):
    """The body of `POST /rank`."""

    items: list[Id] = Field(max_length=MAX_RANKED, description="Those to put in order. Without k, all are kept.")


class AudienceRequest(Offering):
    """The body of `POST /audience`."""

    items: list[Id] = Field(default_factory=list, max_length=MAX_AUDIENCES, description="Each gets an audience.")
    where: list[Text] = Field(
        default_factory=list, max_length=10, description="In place of items: one audience, for any item that passes."
    )
    who: list[Text] = Field(default_factory=list, max_length=10, description="Conditions on the users' attributes.")
    k: Annotated[StrictInt, Field(ge=1, le=MAX_ENTRIES)] = Field(100, description="The users in an audience.")


class SimilarRequest(Shaping):
    """The body of `POST /similar`."""

    item: Id = Field(description="The item to find related ones for. An unknown one gets an empty list.")
    by: By | None = Field(None, description="Substitutes, the same basket, or bought later. By default, a mix.")
    with_: list[Text] = Field(default_factory=list, alias="with", max_length=20, description="Item attributes to add.")
    exclude: list[Id] = Field(
        default_factory=list, max_length=MAX_LISTED, description="Items that the list must not have."
    )


class Entry(BaseModel):
    """One item of a list, with the attributes that `with` names."""

    item: int | float | str | None = Field(description="Null means an empty basket, for a model that picks sets.")
    score: float = Field(description="The chance that the user takes the item. For related items, their strength.")
    reason: str | None = Field(
        default=None, description="Why the item is listed. Present only if `explain` was asked for."
    )
    comes: float | None = Field(default=None, description="The chance that the user takes any item, if asked for.")


class Member(BaseModel):
    """One user of an audience."""

    item: int | float | str | None = Field(None, description="The item that it is for, unless that is a group.")
    user: int | float | str = Field(description="The user's id.")
    rank: int = Field(description="The user's place in the audience, from 1.")
    score: float = Field(description="The chance that the user takes the item.")
    expected_buyers: float = Field(description="The sum of the scores down to this rank.")


class Answer(BaseModel):
    """A whole answer."""

    model_id: str = Field(description="That of the model which answered, as `nextpick info` shows it.")


class Members(Answer):
    """The answer with audiences."""

    users: list[Member] = Field(description="By item, and likeliest first.")


class Items(BaseModel):
    """One list."""

    items: list[Entry] = Field(description="Best first.")


class ItemList(Items, Answer):
    """The answer with one list."""


class ItemLists(Answer):
    """The answer to a batch."""

    lists: list[Items] = Field(description="One for each query, in their order.")


class Problem(BaseModel):
    """The answer to a request that is refused."""

    detail: str = Field(description="What is wrong, starting with the field's name where there is one.")
