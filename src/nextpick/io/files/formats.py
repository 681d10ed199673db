"""Which reader takes which file, and which files of a folder or an archive are tables."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import TypeVar

from nextpick.errors import InputError
from nextpick.io.files.columnar import read_arrow, read_parquet
from nextpick.io.files.compression import extension, unpacked
from nextpick.io.files.file import File
from nextpick.io.files.json_files import read_json, read_json_lines
from nextpick.io.files.parts import FileOptions, Part
from nextpick.io.files.text import read_delimited
from nextpick.io.files.workbooks import read_workbook, read_xls
from nextpick.runtime.progress import logger

AnyPath = TypeVar("AnyPath", bound=PurePath)

PARQUET = (".parquet", ".pq")
ARCHIVE = ".zip"
KINDS = ".csv, .tsv, .json and .jsonl (each also compressed), .xlsx, .xls, .parquet, .arrow and .zip files"

_RECBOLE_SIDE_TABLES = (".item", ".user")
_READERS: dict[str, Callable[[File, FileOptions], Part]] = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".data"], read_delimited),
    **dict.fromkeys([".inter", *_RECBOLE_SIDE_TABLES], read_delimited),
    ".json": read_json,
    **dict.fromkeys([".jsonl", ".ndjson"], read_json_lines),
    **dict.fromkeys(PARQUET, read_parquet),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], read_arrow),
    **dict.fromkeys([".xlsx", ".xlsm"], read_workbook),
    ".xls": read_xls,
}
# What exports leave beside their tables.
_DESCRIPTION = re.compile(r"(?i)(readme|licen[cs]e).*\.txt|(.*[-_.])?(manifest|metadata|schema|datapackage)\.json")


def read_file(file: File, name: PurePath, options: FileOptions) -> Part:
    """The table of one `file`, in the format that its `name` tells. The `options` go to that format's reader."""
    if extension(name) in (".ods", ".xlsb", ".numbers"):
        raise InputError(f"{file.where} is a kind of workbook that nextpick does not read. Save it as .xlsx or CSV.")
    if extension(name) not in _READERS:
        raise InputError(f"{file.where} is not a kind of file that nextpick reads. It reads {KINDS}.")
    return _READERS[extension(name)](unpacked(file, name), options)


def is_hidden(path: PurePath) -> bool:
    """Whether a relative path is the bookkeeping of Spark, macOS or Excel."""
    return any(name.startswith((".", "_", "~$")) and "=" not in name for name in path.parts)


def choose_tables(files: Sequence[AnyPath], where: object, quiet: bool = False) -> list[AnyPath]:
    """The `files` that hold rows of one table. Unless `quiet`, a message about `where` counts the others."""
    tables = [file for file in files if _is_table(file)]
    if any(extension(file) == ".inter" for file in tables):
        tables = [file for file in tables if extension(file) not in _RECBOLE_SIDE_TABLES]
    # An archive that was unpacked in its place would count twice.
    unpacked_names = {
        name for file in tables if extension(file) != ARCHIVE for name in (file, file.with_suffix(""), *file.parents)
    }
    tables = [file for file in tables if extension(file) != ARCHIVE or file.with_suffix("") not in unpacked_names]
    others = sorted(set(files) - set(tables))
    if tables and others and not quiet:
        logger.info("%s: skipped %d files that are not its tables, such as %s.", where, len(others), others[0].name)
    return tables


def _is_table(file: PurePath) -> bool:
    return extension(file) in (*_READERS, ARCHIVE) and not _DESCRIPTION.fullmatch(file.name)
