"""Users' attributes that come with a request, such as a visitor's store or declared interest."""

from dataclasses import replace

import numpy as np
import polars as pl

from nextpick.data.attribute_rows import typed_like, widened
from nextpick.data.attributes import Attributes
from nextpick.data.ids import UNKNOWN
from nextpick.errors import InputError
from nextpick.inference.conditions import attribute_named
from nextpick.kernels.arrays import Array


def with_given(stored: Attributes, users: Array, given: pl.DataFrame) -> Attributes:
    """One row for each of the codes in `users`: that of the `given` table, whose gaps the `stored` values fill."""
    table = stored.table[np.where(users == UNKNOWN, 0, users)] if len(stored.table) else stored.table
    table = table.select(pl.when(pl.Series(users != UNKNOWN)).then(pl.all()))
    for column in given:
        name = attribute_named(stored, column.name, "attributes", "user")
        try:
            known = widened(table[name], column)
            table = table.with_columns(typed_like(column.alias(name), known).fill_null(known))
        except InputError as error:
            raise InputError(f"attributes: {error}") from None
    listed = np.where(users == UNKNOWN, True, stored.listed[users])
    return replace(stored, table=table, listed=listed, partial=True)
