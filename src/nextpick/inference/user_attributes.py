"""Users' attributes that come with a request, such as a visitor's store or declared interest."""

from dataclasses import replace

import numpy as np
import polars as pl

from nextpick.data.attribute_rows import typed_like, widened
from nextpick.data.attributes import Attributes
from nextpick.data.ids import UNKNOWN, Ids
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
            values = typed_like(_respelt(column, stored.vocabularies.get(name)).alias(name), known)
            table = table.with_columns(values.fill_null(known))
        except InputError as error:
            raise InputError(f"attributes: {error}") from None
    listed = np.where(users == UNKNOWN, True, stored.listed[users])
    return replace(stored, table=table, listed=listed, partial=True)


def _respelt(values: pl.Series, known: Ids | None) -> pl.Series:
    """Texts as the model has them, if it does in another letter case."""
    if known is None or values.dtype != pl.String or known.values.dtype != pl.String:
        return values
    codes = known.extended_with_codes(values.fill_null(""), loosely=True)[1]
    return known.decode(codes.clip(0, len(known) - 1)).zip_with(pl.Series((codes >= 0) & (codes < len(known))), values)
