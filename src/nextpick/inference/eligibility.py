"""Rules on customers' attributes: who is in an audience, and who may be offered what."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nextpick.data.attributes import Attributes
from nextpick.data.dataset import Dataset
from nextpick.data.ids import UNKNOWN, as_ids
from nextpick.errors import InputError
from nextpick.inference.conditions import Subject, passing
from nextpick.kernels.arrays import Array, Ragged

_IF = re.compile(r"\s+if\s+(?=[^<>=!]+[<>=!])", re.IGNORECASE)
_BY_ID = re.compile(r"\s*item\s*==?(.*)", re.IGNORECASE | re.DOTALL)


class Eligibility(NamedTuple):
    """Items that only some users may be offered.

    Attributes:
        items: Their codes.
        condition: The one on users.
        users: A mask by user code of those who may. Its last entry is for an unknown user.
    """

    items: Array
    condition: str
    users: Array

    @classmethod
    def parse(cls, rule: str, data: Dataset) -> "Eligibility":
        """From a `rule` on the `data`, like `kind=loan if age>=18` or `item=loan|card if age>=18`."""
        conditions = _IF.split(rule)
        if len(conditions) != 2:
            raise InputError(f"eligible has {rule!r}. Write it like 'kind=loan if age>=18' or 'item=loan if age>=18'.")
        of_items, of_users = conditions
        return cls(
            _items_passing(of_items, data), of_users, users_passing([of_users], data.user_attributes.today, "eligible")
        )

    def for_users(self, users: Attributes) -> "Eligibility":
        """For the rows of another table of `users`."""
        return self._replace(users=users_passing([self.condition], users, "eligible"))

    def shut_out(self, user: Array) -> Ragged:
        """For each of the codes in `user`, the items that they may not be offered."""
        one_row = Ragged(np.array([0, len(self.items)]), self.items)
        return one_row.take(np.where(self.users[user], UNKNOWN, 0))


def users_passing(conditions: Iterable[str], users: Attributes, option: str) -> Array:
    """A mask by code of the `users` who pass all `conditions`. Errors blame the `option`.

    Its last entry is for an unknown user.
    """
    mask = np.ones(len(users.listed) + 1, bool)
    if users.complete:  # whoever has left the table has withdrawn any consent
        mask = np.append(users.listed, False)
    for condition in conditions:
        mask &= passing(condition, users, len(mask), Subject(option, "user"))
    return mask


def _items_passing(condition: str, data: Dataset) -> Array:
    if by_id := _BY_ID.fullmatch(condition):
        ids = [value.strip() for value in by_id[1].split("|")]
        codes = data.items.encode(as_ids(ids))
        if UNKNOWN in codes:
            raise InputError(f"eligible names the item {ids[int(codes.argmin())]!r}, which the model does not have.")
        return np.unique(codes)
    mask = passing(condition, data.item_attributes, len(data.items), Subject("eligible", "item"))
    return np.flatnonzero(mask).astype(np.int32)
