"""Each store's own range: an item goes only to users whose attribute is among its values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from nextpick.data.attributes import Attributes
from nextpick.data.ids import UNKNOWN, Ids, id_keys
from nextpick.data.tags import pieces
from nextpick.errors import InputError
from nextpick.inference.conditions import attribute_named
from nextpick.kernels.arrays import Array
from nextpick.kernels.sparse import RowMasks

MOST_CELLS = 10**9  # values times items, each of which takes a byte


class Range(NamedTuple):
    """One rule of `match`.

    Attributes:
        user_column: The users' attribute.
        values: Those that any item has, in lower case.
        masks: [values, item codes]. A last row is for a user with none of them, and a last column for a new item.
        of_user: Each user's value as a row of the `masks`, with a last entry for an unknown user.
    """

    user_column: str
    values: Ids
    masks: Array
    of_user: Array

    @classmethod
    def of(cls, item_column: str, user_column: str, items: Attributes, users: Attributes) -> "Range":
        """By the `item_column` of the `items` and the `user_column` of the `users`, who have one row each."""
        cells = items.table[attribute_named(items, item_column, "match")].cast(pl.String)
        user_column = attribute_named(users, user_column, "match", "user")
        distinct = Ids().extended(cells.drop_nulls())  # most items share their cell with others
        entries = pieces(distinct.values).to_frame("value").with_row_index("cell").explode("value").drop_nulls()
        values = Ids().extended(_keys(users.table[user_column]).append(_keys(entries["value"].unique())))
        entries = entries.vstack(distinct.values.to_frame("value").with_row_index("cell"))  # a value may have a comma
        spellings = entries["value"].unique()
        rows = entries["value"].replace_strict(spellings, values.encode(_keys(spellings)), return_dtype=pl.Int32)
        if len(values) * len(cells) > MOST_CELLS:
            raise InputError(
                f"match has {len(values):,} values for {len(cells):,} items. Their product may be {MOST_CELLS:,}."
            )
        by_cell = np.zeros((len(values) + 1, len(distinct) + 1), bool)
        by_cell[rows.to_numpy(), entries["cell"].to_numpy()] = True
        by_cell[UNKNOWN] = False
        masks = by_cell.take(np.append(distinct.encode(cells), UNKNOWN), axis=1)
        found = cls(user_column, values, masks, np.zeros(0, np.int32)).for_users(users)
        if not by_cell[np.unique(found.of_user)].any():
            of_item, of_user = (column.drop_nulls().first() for column in (cells, users.table[user_column]))
            raise InputError(
                f"match would leave every list empty: the items' {item_column!r} is like {of_item!r}, "
                f"and the users' {user_column!r} like {of_user!r}."
            )
        return found

    def for_users(self, users: Attributes) -> "Range":
        """For the rows of another table of `users`."""
        return self._replace(of_user=np.append(self.values.encode(_keys(users.table[self.user_column])), UNKNOWN))


def masks_for(ranges: Sequence[Range], users: Array, allowed: Array | None, n_items: int) -> RowMasks:
    """For each of the rows in `users`, those of `n_items` codes that are in all its `ranges`, and `allowed`."""
    values = np.array([each.of_user[users] for each in ranges])
    if len(ranges) == 1 and allowed is None and ranges[0].masks.shape[1] >= n_items:
        return RowMasks(ranges[0].masks, values[0] % len(ranges[0].masks))
    combinations, of_row = np.unique(values, axis=1, return_inverse=True)
    masks = np.ones((combinations.shape[1], n_items), bool)
    for each, rows in zip(ranges, combinations, strict=True):
        width = min(n_items, each.masks.shape[1])
        masks[:, :width] &= each.masks[rows, :width]
        masks[:, width:] = False
    if allowed is not None:
        masks &= allowed[:n_items]
    return RowMasks(masks, of_row.ravel())


def _keys(values: pl.Series) -> pl.Series:
    return id_keys(values).str.to_lowercase()
