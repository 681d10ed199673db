"""The figures of a log that memory depends on."""

from typing import NamedTuple

import numpy as np

from nextpick.data.attributes import Attributes
from nextpick.data.dataset import Dataset

_BYTES_PER_USER = 30  # of the arrays by user that a fit makes on its way


class Size(NamedTuple):
    """How large a log or a snapshot is.

    Attributes:
        events: How many there are.
        users: How many have any.
        items: The length of an array by item.
        catalogue: The items' attributes.
        held: The bytes that the ids and attributes take all through a fit.
        traits: How many of the users' attributes are features.
    """

    events: int
    users: int
    items: int
    catalogue: Attributes
    held: int
    traits: int

    @classmethod
    def of(cls, data: Dataset) -> "Size":
        """That of all the `data`."""
        tables = (data.users.values, data.items.values, data.user_attributes.table, data.item_attributes.table)
        held = int(sum(table.estimated_size() for table in tables)) + _BYTES_PER_USER * len(data.users)
        users = int(np.count_nonzero(data.log.lengths))
        return cls(len(data.log), users, len(data.items) + 1, data.item_attributes, held, data.user_attributes.n_traits)

    def cut_to(self, events: int | None) -> "Size":
        """That of a sample of the users with so many `events`. None is all."""
        if events is None or events >= self.events:
            return self
        return self._replace(events=events, users=self.users * events // self.events)
