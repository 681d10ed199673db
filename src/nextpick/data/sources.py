"""From whatever a user passes to one frame for each file or table in it."""

import csv
import glob
import logging
import os
import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union
from uuid import UUID

import polars as pl

from nextpick.data.database import Query, is_url, read_query
from nextpick.data.limits import check_bytes, check_shape
from nextpick.data.parts import FileOptions, Part
from nextpick.data.text import read_delimited, read_json_lines
from nextpick.data.workbooks import read_workbook
from nextpick.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

log = logging.getLogger("nextpick")

OneSource: TypeAlias = Union[str, os.PathLike[str], Query, pl.DataFrame, pl.LazyFrame, "pd.DataFrame", "pa.Table"]
Source: TypeAlias = OneSource | Sequence[OneSource]


def _read_parquet(path: Path) -> pl.DataFrame:
    check_shape(path, *_parquet_shape(path))
    return pl.read_parquet(path, glob=False)


def _parquet_shape(path: Path) -> tuple[int, int]:
    """From the footer alone."""
    table = pl.scan_parquet(path, glob=False)
    return table.select(pl.len()).collect().item(), len(table.collect_schema())


_READERS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], read_delimited),
    **dict.fromkeys([".jsonl", ".ndjson"], read_json_lines),
    **dict.fromkeys([".parquet", ".pq"], _read_parquet),
    **dict.fromkeys([".xlsx", ".xlsm"], read_workbook),
}
_KINDS = ".csv, .tsv, .jsonl (each also as .gz), .xlsx and .parquet files"
_FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, EOFError, zlib.error, csv.Error)


def stated_rows(source: Source) -> int:
    """The rows that Parquet files say they have, without reading them. What is amiss is left for `read_parts`."""
    if isinstance(source, list | tuple):
        return sum(map(stated_rows, source))
    if isinstance(source, str | os.PathLike) and not is_url(source):
        with suppress(InputError, *_FAILURES):
            files = _files(Path(source).expanduser(), quiet=True)
            return sum(_parquet_shape(file)[0] for file in files if _READERS.get(_extension(file)) is _read_parquet)
    return 0


def read_parts(source: Source | Part | Sequence[Part], options: FileOptions | None = None) -> list[Part]:
    if isinstance(source, Part):
        return [source]
    if isinstance(source, list | tuple):
        if not source:
            raise InputError("No file or table was given.")
        return [part for each in source for part in read_parts(each, options)]
    if is_url(source):
        raise InputError("A URL is not a file. To read a log from a database, add --query (in Python, use Query).")
    if isinstance(source, str | os.PathLike):
        files = _files(Path(source).expanduser())
        check_bytes(source, files)
        return [_load(str(path), path) for path in files]
    return [_load("The query" if isinstance(source, Query) else "The table", source)]


def _files(path: Path, quiet: bool = False) -> list[Path]:
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on names that are too long)
        return [path]
    if os.path.isdir(path):  # noqa: PTH112
        inside = [
            file
            for file in sorted(path.rglob("*"))
            if file.is_file() and not any(name.startswith((".", "_", "~$")) for name in file.relative_to(path).parts)
        ]
        tables = [file for file in inside if _extension(file) in _READERS]
        if not tables:
            raise InputError(f"The folder {path} holds no tables. nextpick reads {_KINDS}.")
        if not quiet and (others := [file for file in inside if _extension(file) not in _READERS]):
            log.info("%s: skipped %d files that are not tables, such as %s.", path, len(others), others[0].name)
        return tables
    matches = sorted(set(glob.glob(str(path), recursive=True)) - {str(path)})  # noqa: PTH207 (may be absolute)
    if not matches:
        raise InputError(f"There is no file {path}.")
    return list(dict.fromkeys(file for match in matches for file in _files(Path(match), quiet)))


def _extension(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _load(where: str, source: Any) -> Part:
    try:
        table = _to_frame(source)
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{where} is not UTF-8 text. Save it as UTF-8 (in Excel, as 'CSV UTF-8').") from error
    except (*_FAILURES, ValueError, TypeError, OverflowError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{where} cannot be read: {reason}") from error
    check_shape(where, *table.shape)
    names = Counter(name.strip().lower() for name in table.columns)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise InputError(f"{where} has two columns named {repeated[0]!r}, letter case aside. Rename or remove one.")
    return Part(where, table.rename(str.strip))


def _to_frame(source: Any) -> pl.DataFrame:
    if isinstance(source, Path):
        if _extension(source) not in _READERS:
            raise InputError(f"{source} is not a kind of file that nextpick reads. It reads {_KINDS}.")
        return _READERS[_extension(source)](source)
    if isinstance(source, Query):
        return read_query(source)
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, pl.LazyFrame):
        return source.collect()
    if hasattr(source, "reset_index") and hasattr(source, "columns"):
        return _from_pandas(source)
    if hasattr(source, "__arrow_c_stream__"):
        return pl.DataFrame(source)
    raise InputError(f"Expected a path, or a Polars, pandas or Arrow table, but got a {type(source).__name__}.")


def _from_pandas(frame: Any) -> pl.DataFrame:
    from pandas.api.types import infer_dtype

    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(level=levels)
    # Arrow refuses the [71053, "85123A"] of a spreadsheet, and turns UUIDs and periods into bytes and counters.
    as_text = [
        name
        for name, column in frame.items()
        if (kind := infer_dtype(column)) == "period"
        or (kind in ("mixed", "mixed-integer") and any(isinstance(cell, str | UUID) for cell in column))
    ]
    return pl.from_pandas(frame.astype(dict.fromkeys(as_text, "string")).rename(columns=str))
