"""What requests and answers look like, with their limits."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, StrictInt

from nextpick.tasks.base import MAX_K

MAX_BODY = 2**20  # bytes
MAX_HISTORY = 1000  # events per query
MAX_BATCH = 1000  # queries per call
MAX_ENTRIES = 100_000  # queries times k
MAX_EXPLAINED = 1000  # the same, with reasons
MAX_LISTED = 10_000  # ids in `allow` or `exclude`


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
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Event(Message):
    item: Id
    time: Time | None = Field(None, description="By default, at the end of the model's log and in the order given.")
    order: Annotated[StrictInt, Field(ge=0, le=10**9)] | None = Field(None, description="For a log with no calendar.")
    event: Text | None = None
    basket: Id | None = None
    price: Amount | None = None
    quantity: Amount | None = None
    context: Context = Field(default_factory=dict, description="Values of the log's other columns.")


class UserQuery(Message):
    user: Id | None = None
    history: list[Event] = Field(
        default_factory=list, max_length=MAX_HISTORY, description="Added to the user's stored history."
    )
    exclude: list[Id] = Field(default_factory=list, max_length=MAX_LISTED)
    time: Time | None = Field(None, description="When the next basket is, if that is known.")
    context: Context = Field(default_factory=dict, description="What else is known of the next basket.")


class Shaping(Message):
    k: Length | None = None
    allow: Annotated[list[Id], Field(max_length=MAX_LISTED)] | None = None
    where: list[Text] = Field(
        default_factory=list, max_length=10, description="Conditions on item attributes, like price<10."
    )
    max_per: dict[Text, Length] = Field(
        default_factory=dict, max_length=1, description="At most n items per value of an attribute."
    )


class Options(Shaping):
    event: Text | None = Field(None, description="The target to list for; by default the heaviest.")
    explain: StrictBool = False


class ListRequest(UserQuery, Options):
    pass


class BatchRequest(Options):
    queries: list[UserQuery] = Field(max_length=MAX_BATCH)


class SimilarRequest(Shaping):
    item: Id
    exclude: list[Id] = Field(default_factory=list, max_length=MAX_LISTED)


class Entry(BaseModel):
    item: int | float | str | None = Field(description="Null means an empty basket, for a model that picks sets.")
    score: float
    reason: str | None = None


class ItemList(BaseModel):
    items: list[Entry]


class ItemLists(BaseModel):
    lists: list[ItemList]


class Problem(BaseModel):
    detail: str
