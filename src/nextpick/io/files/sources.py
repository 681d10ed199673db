"""From whatever a user passes to one frame for each file or table in it."""

import csv
import lzma
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeAlias, Union, cast
from uuid import UUID

import polars as pl
from zlib_ng import zlib_ng

from nextpick.errors import InputError
from nextpick.io.databases.database import Query, is_url, read_query
from nextpick.io.files.archives import archived_files
from nextpick.io.files.columnar import read_arrow_table
from nextpick.io.files.encodings import check_encoding_name
from nextpick.io.files.file import File
from nextpick.io.files.finding import Found, find_tables
from nextpick.io.files.formats import ARCHIVE, KINDS, read_file
from nextpick.io.files.lakes import read_delta
from nextpick.io.files.partitions import Partitions, partitions_of, with_partitions
from nextpick.io.files.parts import FileSettings, Part
from nextpick.io.files.queries import run_query
from nextpick.io.stores.downloads import downloaded_tables
from nextpick.runtime.limits import check_shape, check_size
from nextpick.runtime.long_tables import Shelf, batches, renamed
from nextpick.runtime.store_urls import is_store_url, store_url

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

OneTableSource: TypeAlias = Union[str, os.PathLike[str], Query, pl.DataFrame, pl.LazyFrame, "pd.DataFrame", "pa.Table"]
TableSource: TypeAlias = OneTableSource | Sequence[OneTableSource]

_WITH_SHEET = re.compile(r"(?i)(.+\.xls[xm]?)#([^/\\]+)")  # shop.xlsx#Products

# How the libraries say that their input is damaged.
_FAILURES = (
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException, csv.Error),
    *(zlib.error, lzma.LZMAError, zipfile.BadZipFile, EOFError, NotImplementedError),
    cast(type[Exception], zlib_ng.error),  # its stub calls it an instance
    *(OSError, ValueError, TypeError, OverflowError, RecursionError),
)


def stated_rows(source: TableSource) -> int:
    """The rows that Parquet files say they have, without reading them. What is amiss is left for `read_parts`."""
    import pyarrow.parquet as pq

    rows = 0
    for each in _listed(source):
        for path, _, _ in files_of(each) or ():
            with suppress(*_FAILURES):
                rows += pq.read_metadata(path).num_rows
    return rows


def files_of(source: TableSource | None) -> list[tuple[Path, int, int]] | None:
    """The path, size and time of change of each file in the `source`, or None unless it is all readable local files."""
    sources = [] if source is None else _listed(source)
    if all(_is_path(each) and not is_store_url(each) for each in sources):
        with suppress(*_FAILURES):
            paths = [found.path for each in sources for found in find_tables(Path(each).expanduser(), quiet=True)]
            return [(path, path.stat().st_size, int(path.stat().st_mtime)) for path in paths]
    return None


def from_anywhere(source: TableSource) -> TableSource:
    """A `source` of local files, with paths that do not depend on the current folder."""
    if isinstance(source, list | tuple):
        return [cast(Path, from_anywhere(each)) for each in source]
    return Path(cast(str, source)).expanduser().absolute()


def read_parts(source: TableSource | Part | Sequence[Part], options: FileSettings | None = None) -> list[Part]:
    """One part for each file, member of an archive, Delta table, query or frame in the `source`.

    With a query among the `options`, each database URL gives the query's rows. Without a URL, the query runs over the
    files, and gives one part.
    """
    options = options or FileSettings()
    check_encoding_name(options.encoding)
    sources = _listed(source)
    if not sources:
        raise InputError("No file or table was given.")
    if sql := options.query:
        if not any(is_url(each) or isinstance(each, Query | Part) for each in sources):
            tables = [(str(each) if _is_path(each) else "log", _read_one(each, options)) for each in sources]
            with _naming("The query"):
                return [_checked(run_query(sql, tables, options.shelf))]
        sources = [Query(each, sql) if is_url(each) else each for each in sources]
    return [part for each in sources for part in _read_one(each, replace(options, query=None))]


def _listed(source: Any) -> list[Any]:
    if not isinstance(source, list | tuple):
        return [source]
    return [single for each in source for single in _listed(each)]


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and not is_url(source)


def _read_one(source: Any, options: FileSettings) -> list[Part]:
    if isinstance(source, Part):
        return [source]
    if isinstance(source, Query) and source.is_over_files:
        return read_parts(source.url, replace(options, query=source.sql))
    if _is_path(source):
        return _read_path(source, options)
    if is_url(source):
        raise InputError(
            "A URL is not a file, unless it starts with s3://, gs:// or az://. "
            "To read a log from a database, add --query (in Python, use Query)."
        )
    where = "The query" if isinstance(source, Query) else "The table"
    with _naming(where):
        return [_checked(Part(where, _to_frame(source, options.shelf)))]


def _read_path(path: str | os.PathLike[str], options: FileSettings) -> list[Part]:
    if match := _WITH_SHEET.fullmatch(str(path)):
        path, options = match[1], replace(options, sheet=match[2])
    if url := store_url(path):
        with _naming(str(url)), downloaded_tables(url) as copy:
            return [replace(part, where=copy.with_urls(part.where)) for part in _read_path(copy.path, options)]
    with _naming(str(path)):
        tables = find_tables(Path(path).expanduser())
        check_size(path, sum(found.path.stat().st_size for found in tables if not found.is_delta))
    parts = [part for found in tables for part in _read_found(found, options) if part]
    if not parts:
        raise InputError(f"{path} holds no tables. nextpick reads {KINDS}.")
    return parts


def _read_found(found: Found, options: FileSettings) -> Iterator[Part | None]:
    where = str(found.path)
    with _naming(where):
        if found.is_delta:
            yield _checked(Part(where, read_delta(found.path, options.shelf)))
        elif found.path.suffix.lower() == ARCHIVE:
            for file, name in archived_files(found.path):
                partitions = {**found.partitions, **partitions_of(name, PurePosixPath())}
                yield _read_file(file, name, partitions, options)
        else:
            yield _read_file(File(where, found.path), found.path, found.partitions, options)


def _read_file(file: File, name: PurePath, partitions: Partitions, options: FileSettings) -> Part | None:
    with _naming(file.where):
        part = read_file(file, name, options)
        return part and with_partitions(_checked(part), partitions, options.shelf)


@contextmanager
def _naming(where: str) -> Iterator[None]:
    """Turn a library's failure into a message that names the source."""
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"{where} is too large for the memory. Use a part of it, or a larger machine.") from error
    except _FAILURES as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{where} cannot be read: {reason}") from error


def _checked(part: Part) -> Part:
    check_shape(part.where, *part.table.shape)
    names = Counter(name.strip().lower() for name in part.table.columns)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise InputError(
            f"{part.where} has two columns named {repeated[0]!r}, letter case aside. Rename or remove one."
        )
    return replace(part, table=renamed(part.table, str.strip))


def _to_frame(source: Any, shelf: Shelf) -> pl.DataFrame:
    if isinstance(source, Query):
        return read_query(source, shelf)
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, pl.LazyFrame):
        return shelf.stacked(batches(source))
    if hasattr(source, "reset_index") and hasattr(source, "columns"):
        source = _pandas_as_arrow(source)
    if hasattr(source, "__arrow_c_stream__"):
        return read_arrow_table(source, shelf)
    raise InputError(f"Expected a path, or a Polars, pandas or Arrow table, but got a {type(source).__name__}.")


def _pandas_as_arrow(frame: Any) -> "pa.Table":
    import pyarrow as pa

    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(level=levels)
    as_text = [name for name, column in frame.items() if _needs_text(column)]
    frame = frame.astype(dict.fromkeys(as_text, "string")).rename(columns=str)
    return pa.Table.from_pandas(frame, preserve_index=False)


def _needs_text(column: "pd.Series") -> bool:
    """Arrow refuses the [71053, "85123A"] of a spreadsheet, and turns UUIDs and periods into bytes and counters."""
    from pandas.api.types import infer_dtype

    kind = infer_dtype(column)
    if kind in ("mixed", "mixed-integer"):
        return any(isinstance(cell, str | UUID) for cell in column)
    return kind == "period"
