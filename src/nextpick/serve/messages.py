"""What requests and answers look like, with their limits."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, FiniteFloat, StrictBool, StrictInt

from nextpick.inference.why import Why
from nextpick.options import lists
from nextpick.options.base import Group, key_of, usage_of, with_fields
from nextpick.options.lists import Text

MAX_BODY = 2**20  # bytes
SMALL_BODY = 2**13  # bytes; a larger one waits apart from the quick requests
SHORT_LIST = 100  # items; so does a request for a longer one
MAX_HISTORY = 1000  # events per query
MAX_BATCH = 1000  # queries per call
MAX_EXPLAINED = 1000  # queries times k, with reasons
MAX_LISTED = 10_000  # ids in `allow` or `exclude`
MAX_RANKED = 2000  # items to put in order
MAX_EVENTS = 1000  # or rows of the catalogue, per call
MAX_AUDIENCES = 100  # items to find users for


def _in_utc(time: datetime) -> datetime:
    if not 1900 <= time.year <= 2200:
        raise ValueError("the year must be from 1900 to 2200")
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


Id = Text | Annotated[StrictInt, Field(ge=-(2**63), lt=2**64)]
Time = Annotated[datetime, AfterValidator(_in_utc)]
Amount = Annotated[float, Field(ge=0, le=1e30)]
Context = Annotated[dict[Text, Annotated[float, Field(ge=-1e30, le=1e30)] | Text | None], Field(max_length=100)]

_Value = (
    StrictBool
    | Annotated[StrictInt, Field(ge=-(2**63), lt=2**63)]
    | FiniteFloat
    | Annotated[str, Field(max_length=5000)]
)
ItemRow = Annotated[dict[Text, _Value | None], Field(max_length=100)]


class Message(BaseModel):
    """The base of all requests. An unknown field is an error, so that no typing mistake passes."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, frozen=True, validate_default=False, defer_build=False
    )


def _over_http(message: type[Group]) -> type[Group]:
    """Gives the options that a `message` inherits the strict and limited types that they have in a request."""
    fields = {}
    for name, field in message.model_fields.items():
        if (http := usage_of(field).http) is not None:
            # Pydantic would copy an empty dict deeply for each request.
            default: dict[str, Any] = {"default_factory": dict} if field.default == {} else {"default": field.default}
            fields[name] = (http, Field(**default, alias=key_of(name), description=field.description))
    return with_fields(message, fields)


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


class LiveEvent(Event):
    """One event for the journal. With both a user and a visitor, it is also a sign-in, for which no item is needed."""

    user: Id | None = Field(default=None, description="The customer's or the session's id.")
    visitor: Id | None = Field(default=None, description="The anonymous id, which stands in for a missing user.")
    item: Id | None = Field(default=None, description="The item's id. The model need not know it.")  # type: ignore[assignment]
    time: Time | None = Field(None, description="By default, when it comes in.")
    id: Id | None = Field(default=None, description="The user's events with one id and one item count once.")
    position: Annotated[StrictInt, Field(ge=0, le=10**6)] | None = Field(None, description="That of an impression.")
    model_id: Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")] | None = Field(
        default=None, description="That of the list which it answers."
    )


class EventsRequest(Message):
    """The body of `POST /events`. An entry that is no event is named in the answer, and the others count."""

    events: list[Annotated[LiveEvent | Any, Field(union_mode="left_to_right")]] = Field(
        max_length=MAX_EVENTS, description="In any order."
    )


class ItemsRequest(Message):
    """The body of `POST /items`."""

    items: list[Any] = Field(max_length=MAX_EVENTS, description="Each has `item`, and the attributes that change.")


class UserQuery(Message):
    """Whom one list is for: a known user, a history, both or neither."""

    user: Id | None = Field(
        default=None, description="The user's id. One that is missing or unknown has no stored history."
    )
    visitor: Id | None = Field(default=None, description="The anonymous id, which stands in for a missing user.")
    history: list[Event] = Field(
        default_factory=list, max_length=MAX_HISTORY, description="Added to the user's stored history."
    )
    cart: list[Id] = Field(
        default_factory=list, max_length=MAX_HISTORY, description="For the cart task, the items that are in the cart."
    )
    exclude: list[Id] = Field(
        default_factory=list, max_length=MAX_LISTED, description="Items that this list must not have."
    )
    time: Time | None = Field(None, description="The moment of asking, or of the next basket.")
    context: Context = Field(default_factory=dict, description="What else is known of the next basket.")
    attributes: ItemRow = Field(default_factory=dict, description="The user's own, in place of any that are stored.")


class ToModel(Message):
    """A whole request."""

    model: Text | None = Field(
        default=None, description="The name of one of the server's models; by default the first."
    )


@_over_http
class Selection(lists.ItemColumns, lists.ItemRules, lists.ListLength, ToModel):
    """How long a list is, which items it may have, and what is said of them."""

    allow: Annotated[list[Id], Field(max_length=MAX_LISTED)] | None = Field(
        default=None, description="List only these items, within the server's own rules."
    )


@_over_http
class Ordering(lists.UserColumns, lists.OrderRules, lists.UserRules, lists.Target, Selection):
    """What a user's list or given items are chosen and ordered by."""


@_over_http
class Options(lists.Placements, lists.Who, lists.Reasons, Ordering):
    """What holds for every list of one request for recommendations."""


class ListRequest(UserQuery, Options):
    """The body of `POST /recommend`."""


class WhyRequest(ListRequest):
    """The body of `POST /why`: that of the list in question, and an item."""

    item: Id = Field(description="The item to ask about.")


class BatchRequest(Options):
    """The body of `POST /recommend/batch`."""

    queries: list[UserQuery] = Field(max_length=MAX_BATCH, description="Each gets a list, even if users repeat.")


class RankRequest(UserQuery, Ordering):
    """The body of `POST /rank`."""

    items: list[Id] = Field(
        max_length=MAX_RANKED, description="Those to put in order. Without k, one of each product is kept."
    )


@_over_http
class AudienceRequest(lists.Holdout, lists.Targeting, lists.UserRules, lists.Target, ToModel):
    """The body of `POST /audience`."""

    items: list[Id] = Field(default_factory=list, max_length=MAX_AUDIENCES, description="Each gets an audience.")


class TrendingRequest(Selection):
    """The body of `POST /trending`."""

    exclude: list[Id] = Field(
        default_factory=list, max_length=MAX_LISTED, description="Items that the list must not have."
    )


@_over_http
class SimilarRequest(lists.Relation, TrendingRequest):
    """The body of `POST /similar`."""

    item: Id = Field(description="The item to find related ones for. An unknown one gets an empty list.")


class Entry(BaseModel):
    """One item of a list, with the attributes that `with` names."""

    item: int | float | str | None = Field(description="Null means an empty basket, for a model that picks sets.")
    score: float = Field(description="The chance that the user takes the item. For related items, their strength.")
    reason: str | None = Field(
        default=None, description="Why the item is listed. Present only if `explain` was asked for."
    )
    reason_code: str | None = Field(default=None, description="With `reason_codes`, as are its values `reason_*`.")
    comes: float | None = Field(default=None, description="The chance that the user takes any item, if asked for.")
    explored: bool | None = Field(default=None, description="With `explore`, whether it has one of those places.")
    pinned: bool | None = Field(default=None, description="With `pin`, whether that put it there.")


class Member(BaseModel):
    """One user of an audience."""

    item: int | float | str | None = Field(None, description="The item that it is for, unless that is a group.")
    user: int | float | str = Field(description="The user's id.")
    rank: int = Field(description="The user's place in the audience, from 1.")
    score: float = Field(description="The chance that the user takes the item.")
    expected_buyers: float = Field(description="The sum of the scores down to this rank.")
    held_out: bool | None = Field(default=None, description="With `holdout`, whether to leave the user alone.")


class Answer(BaseModel):
    """A whole answer."""

    model_id: str = Field(description="That of the model which answered, as `nextpick info` shows it.")


class Members(Answer):
    """The answer with audiences."""

    users: list[Member] = Field(description="By item, and likeliest first.")
    note: str | None = Field(default=None, description="Present if the model has nothing to go on for an item.")


class Items(BaseModel):
    """One list."""

    items: list[Entry] = Field(description="Best first.")
    unused: list[str] = Field(
        default_factory=list, description="What was sent that the model cannot use, by field. Absent if it used all."
    )


class ItemList(Items, Answer):
    """The answer with one list."""


class ItemLists(Answer):
    """The answer to a batch."""

    lists: list[Items] = Field(description="One for each query, in their order.")


class WhyAnswer(Why, Answer):
    """The answer to `POST /why`."""


class Rejection(BaseModel):
    """One entry that was not taken."""

    index: int = Field(description="Its position in the request, from 0.")
    detail: str = Field(description="What is wrong, starting with the field's name.")


class Receipt(BaseModel):
    """The answer to events or items."""

    accepted: int = Field(description="How many are now in the journal, and were not before.")
    duplicates: int = Field(description="How many it had already.")
    rejected: list[Rejection] = Field(description="The others. If that is all of them, the status is 422.")


def described(problems: Sequence[Any], skipped: int) -> str:
    """The first of Pydantic's `problems`, each after its field, less so many `skipped` parts of that one's path."""
    fields = [".".join(map(str, problem["loc"][skipped:])) or "body" for problem in problems[:5]]
    text = "; ".join(f"{field}: {problem['msg']}" for field, problem in zip(fields, problems, strict=False))
    return text.encode(errors="replace").decode()  # it may quote a lone surrogate from the request


class Problem(BaseModel):
    """The answer to a request that is refused."""

    detail: str = Field(description="What is wrong, starting with the field's name where there is one.")
