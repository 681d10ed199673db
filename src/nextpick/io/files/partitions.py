"""Hive's `key=value` folder names as columns."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import PurePath
from urllib.parse import unquote

import polars as pl

from nextpick.errors import InputError
from nextpick.io.files.headers import roles_in
from nextpick.io.files.parts import Part
from nextpick.runtime.long_tables import Shelf, row_slices

Partitions = Mapping[str, str | None]

_FOLDER = re.compile(r"(\w[\w%. -]*)=(.*)")
_NULLS = ("__HIVE_DEFAULT_PARTITION__", "")


def partitions_of(file: PurePath, root: PurePath) -> Partitions:
    """The keys and values in the folders from `root` down to the file.

    If `root` is itself a partition, it counts too, and so do the partitions that it lies directly in.
    """
    enclosing = list(itertools.takewhile(_FOLDER.fullmatch, reversed(root.parts)))
    partitions: dict[str, str | None] = {}
    for name in [*reversed(enclosing), *file.parent.relative_to(root).parts]:
        if match := _FOLDER.fullmatch(name):
            value = unquote(match[2])
            partitions[unquote(match[1])] = None if value in _NULLS else value
    return partitions


def with_partitions(part: Part, partitions: Partitions, shelf: Shelf) -> Part:
    """The `part` with a column of text, on the `shelf`, for each key of `partitions` that it does not have itself."""
    if not partitions or not part.table.width:
        return part
    values = dict(partitions)
    by_lower_key = {key.lower(): value for key, value in partitions.items()}
    others = [name for name in (*part.table.columns, *partitions) if name.lower() not in ("month", "day", "hour")]
    # Beside a time column, a date would only be a second candidate for it.
    if {"year", "month"} <= by_lower_key.keys() and "time" not in roles_in(others):
        values["date"] = _date(by_lower_key, part.where)
    present = {name.lower() for name in part.table.columns}
    added = {key: pl.lit(value, pl.String) for key, value in values.items() if key.lower() not in present}
    if not added:
        return part
    columns = shelf.stacked(
        part.table[rows].with_columns(**added).select(*added) for rows in row_slices(len(part.table))
    )
    return replace(part, table=part.table.with_columns(*columns), from_folders=tuple(added))


def _date(partitions: Partitions, where: str) -> str | None:
    fields = [partitions["year"], partitions["month"], partitions.get("day", "1"), partitions.get("hour", "0")]
    if None in fields:
        return None
    try:
        year, month, day, hour = (int(str(field)) for field in fields)
        time = datetime(year, month, day, hour)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{where}: the year, month and day of its folders are not a date ({error}).") from error
    if "hour" in partitions:
        return time.isoformat(" ")
    return time.date().isoformat()
