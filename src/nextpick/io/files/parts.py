"""One file or table as it was read, and what a user can say about how to read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from nextpick.runtime.long_tables import Shelf

LOG_IDS = ("user", "item")


@dataclass(frozen=True)
class FileSettings:
    """What a file does not always say about itself, and where the rows of all files are put."""

    encoding: str | None = None  # of files that are not Unicode
    header: tuple[str, ...] = ()  # the columns' names, for files that have no header
    query: str | None = None  # SQL for a database URL, or else over the files
    sheet: str | None = None  # of a workbook; several stand between commas
    ids: tuple[str, ...] = LOG_IDS  # those that the wanted table has, which tell its sheet from others
    shelf: Shelf = field(default_factory=Shelf)


@dataclass(frozen=True)
class Part:
    """One file or table of a source."""

    where: str  # the file's path, or a stand-in that can start a message
    table: pl.DataFrame
    typed: bool = True  # whether the format has a null of its own, so that no text stands for one
    separator: str | None = None  # of a delimited text file
    from_folders: tuple[str, ...] = ()  # the columns that came from key=value folder names
    sheets: Mapping[str, pl.DataFrame] = field(default_factory=dict)  # of a workbook that a query will read
