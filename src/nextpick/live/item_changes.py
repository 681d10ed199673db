"""Stock, prices and new products that were sent to a server."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from nextpick.data.dataset import Dataset
from nextpick.data.ids import Ids, as_ids
from nextpick.live.records import Record

ItemValues = dict[str, dict[str, Any]]  # by item id, its attributes by name


def merged_changes(earlier: ItemValues, changes: Iterable[Record]) -> ItemValues:
    """The `earlier` values after some `changes`. That is the same object if there are none, and else a new one."""
    later: ItemValues = {}
    for change in changes:
        item = str(change.item)
        later[item] = later.get(item, earlier.get(item, {})) | change.values
    return earlier | later if later else earlier


def with_item_values(data: Dataset, items: Ids, values: ItemValues) -> Dataset:
    """The `data` with these `items` and their changed `values`, for the rules. Features wait for an update."""
    attributes = data.item_attributes
    added = len(items) - len(data.items)
    table = attributes.table
    kinds = _kinds(values, table)
    if table.width:
        table = pl.concat([table, table.clear(added)])
    listed = np.append(attributes.listed, np.zeros(added, bool))
    listed[items.encode_few(list(values))] = True
    for name in dict.fromkeys(name for row in values.values() for name in row):
        given = {item: row[name] for item, row in values.items() if name in row}
        column = _typed_column(name, list(given.values()), kinds[name])
        known = table.get_column(name, default=column.clear(len(items)))
        changed = known.cast(column.dtype).scatter(items.encode_few(list(given)), column)
        table = table.with_columns(changed) if table.width else changed.to_frame()
    return replace(data, items=items, item_attributes=replace(attributes, table=table, listed=listed))


def as_catalogues(values: ItemValues, known: pl.DataFrame) -> list[pl.DataFrame]:
    """The `values` as tables for an update of the `known` catalogue, one for each set of attributes that was sent."""
    kinds = _kinds(values, known)
    by_names: dict[tuple[str, ...], list[str]] = {}
    for item, row in values.items():
        by_names.setdefault(tuple(sorted(row)), []).append(item)
    return [
        pl.DataFrame(
            [
                as_ids(items).alias("item"),
                *(_typed_column(name, [values[item][name] for item in items], kinds[name]) for name in names),
            ]
        )
        for names, items in by_names.items()
    ]


def _kinds(values: ItemValues, known: pl.DataFrame) -> defaultdict[str, pl.DataType]:
    """A new attribute's first value decides its type, so that a stray one cannot break the rules on it."""
    kinds: defaultdict[str, pl.DataType] = defaultdict(pl.Boolean, known.schema)
    for row in values.values():
        for name, value in row.items():
            if name not in kinds and value is not None:
                kinds[name] = pl.Series([value]).dtype
    return kinds


def _typed_column(name: str, values: list[Any], kind: pl.DataType) -> pl.Series:
    """In a type that also holds the `kind`. A value that does not suit it is missing."""
    if kind == pl.Boolean:
        return pl.Series(name, [value if isinstance(value, bool) else None for value in values], pl.Boolean)
    if not kind.is_numeric():
        return as_ids(str(value).lower() if isinstance(value, bool) else value for value in values).alias(name)
    numbers = [None if isinstance(value, str) else value for value in values]
    is_whole = kind.is_integer() and not any(isinstance(number, float) for number in numbers)
    return pl.Series(name, numbers, kind if kind.is_float() else pl.Int64 if is_whole else pl.Float64, strict=False)
