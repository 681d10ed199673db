"""What a journal holds."""

from hashlib import blake2b
from typing import Any, NamedTuple

from pydantic_core import from_json

# The kinds of record.
EVENT = 0
IMPRESSION = 1
SIGN_IN = 2  # of a `visitor` as the `user`
ITEM_CHANGE = 3  # it has no user, and its details are the item's new attributes


class Record(NamedTuple):
    """One row of a journal. Ids are text, as `id_keys` gives it.

    Attributes:
        key: A journal keeps one record for each. As they are read, records have their position here.
        kind: EVENT, IMPRESSION, SIGN_IN or ITEM_CHANGE.
        user: The customer, or else the visitor.
        item: None for a sign-in, and for a refund that names only its order.
        time: In milliseconds.
        event: Its name, if it was given one.
        place: An impression's position in its list.
        details: A JSON object with any basket, price, quantity and context.
        visitor: The anonymous id of a sign-in.
        model_id: That of the list which the event answers.
    """

    key: int
    kind: int
    user: str
    item: str | None
    time: int
    event: str | None = None
    place: int | None = None
    details: str | None = None
    visitor: str | None = None
    model_id: str | None = None

    @property
    def values(self) -> dict[str, Any]:
        """Its `details`, by name."""
        return from_json(self.details) if self.details else {}


def key_of(*identity: object) -> int:
    """A signed 64-bit digest of what tells a record from all others."""
    return int.from_bytes(blake2b(repr(identity).encode(), digest_size=8).digest(), signed=True)
