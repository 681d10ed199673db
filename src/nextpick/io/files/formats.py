"""Which reader takes which file, and which files of a folder or an archive are tables."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import TypeVar

from nextpick.errors import InputError
from nextpick.io.files.columnar import ARROW_MAGIC, read_arrow, read_parquet
from nextpick.io.files.compression import extension, unpacked
from nextpick.io.files.file import File
from nextpick.io.files.json_files import read_json
from nextpick.io.files.parts import FileSettings, Part
from nextpick.io.files.sheet_cells import XLS_MAGIC
from nextpick.io.files.text import read_delimited
from nextpick.io.files.workbooks import read_workbook
from nextpick.runtime.progress import logger

AnyPath = TypeVar("AnyPath", bound=PurePath)
Reader = Callable[[File, FileSettings], Part]

ARCHIVE = ".zip"
KINDS = ".csv, .tsv, .json and .jsonl (each also compressed), .xlsx, .xls, .parquet, .arrow and .zip files"

_RECBOLE_SIDE_TABLES = (".item", ".user")
_READERS: dict[str, Reader] = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".data"], read_delimited),
    ".xls": read_delimited,  # shop systems give text this extension; a true workbook is known by its first bytes
    **dict.fromkeys([".inter", *_RECBOLE_SIDE_TABLES], read_delimited),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], read_json),
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], read_arrow),
    **dict.fromkeys([".xlsx", ".xlsm"], read_workbook),
}
_BY_FIRST_BYTES: dict[bytes, Reader] = {
    b"PAR1\x15": read_parquet,
    ARROW_MAGIC: read_arrow,
    XLS_MAGIC: read_workbook,
    b"PK\x03\x04": read_workbook,
}
# A lake's files may be called 000000_0 or part-0.c000. Those that cannot be read are refused, and not skipped.
_LAKE_EXTENSION = re.compile(r"|\.c?\d\d.*|\.orc|\.avro|\.snappy")
# What exports leave beside their tables.
_DESCRIPTION = re.compile(
    r"(?i)(readme|licen[cs]e).*\.txt|(.*[-_.])?(manifest|metadata|schema|datapackage)(\.json)?|\w+sums"
)


def read_file(file: File, name: PurePath, options: FileSettings) -> Part | None:
    """The table of one `file`, in the format that its first bytes tell, or else its `name`.

    The `options` go to that format's reader. None for a marker or a note, such as `sales_$folder$` or `LICENSE`.
    """
    suffix = extension(name)
    if suffix in (".ods", ".xlsb", ".numbers"):
        raise InputError(f"{file.where} is a kind of workbook that nextpick does not read. Save it as .xlsx or CSV.")
    file = unpacked(file, name)
    start = file.read(100)
    if suffix == ".xls" and start.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"<"):
        raise InputError(f"{file.where} is HTML or XML, not a workbook. Open it in Excel and save it as .xlsx.")
    by_first_bytes = (read for magic, read in _BY_FIRST_BYTES.items() if start.startswith(magic))
    reader = next(by_first_bytes, _READERS.get(suffix))
    if reader:
        return reader(file, options)
    if not start or not (suffix or re.search(r"\d", name.name)):  # the files of one table are numbered
        logger.info("Skipped %s, which has no table's extension and is not Parquet.", file.where)
        return None
    raise InputError(
        f"{file.where} is not a kind of file that nextpick reads. It reads {KINDS}. "
        "If it is one of these, give it that extension. If it is no table, move it away."
    )


def is_hidden(path: PurePath) -> bool:
    """Whether a relative path is the bookkeeping of Spark, macOS or Excel."""
    return any(name.startswith((".", "_", "~$")) and "=" not in name for name in path.parts)


def choose_tables(files: Sequence[AnyPath], where: object, quiet: bool = False) -> list[AnyPath]:
    """The `files` that hold rows of one table. Unless `quiet`, a message about `where` counts the others."""
    tables = list(filter(_is_table, files))
    if any(extension(file) == ".inter" for file in tables):
        tables = [file for file in tables if extension(file) not in _RECBOLE_SIDE_TABLES]
    # An archive that was unpacked in its place would count twice.
    plain_files = [file for file in tables if extension(file) != ARCHIVE]
    unpacked_names = {name for file in plain_files for name in (file, file.with_suffix(""), *file.parents)}
    tables = [file for file in tables if extension(file) != ARCHIVE or file.with_suffix("") not in unpacked_names]
    others = sorted(set(files) - set(tables))
    if tables and others and not quiet:
        logger.info("%s: skipped %d files that are not its tables, such as %s.", where, len(others), others[0].name)
    return tables


def _is_table(file: PurePath) -> bool:
    suffix = extension(file)
    may_be_table = suffix in (*_READERS, ARCHIVE) or _LAKE_EXTENSION.fullmatch(suffix) is not None
    return may_be_table and not _DESCRIPTION.fullmatch(file.name)
