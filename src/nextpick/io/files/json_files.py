"""JSON and JSON Lines to frames. Values keep their types and their nesting, and only a null is missing."""

import codecs
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import polars as pl

from nextpick.errors import InputError
from nextpick.io.files.encodings import read_as_utf8
from nextpick.io.files.file import File
from nextpick.io.files.parts import FileOptions, Part
from nextpick.io.files.text import without_empty_rows
from nextpick.runtime.limits import check_read_whole
from nextpick.runtime.long_tables import Shelf, batches

_DOCUMENT_COPIES = 10  # Python's objects take so many times their text
_ARRAY_OF_OBJECTS = re.compile(rb"\s*\[\s*\{")
_ARRAY = re.compile(rb"\s*\[")
_OBJECT_AND_MORE_LINES = re.compile(rb"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*[^\s,\]}]")


def read_json(file: File, options: FileOptions) -> Part:
    """The table of a `file` with an array of objects, one object that wraps a table, or JSON Lines.

    The `options` give its encoding and its shelf.
    """
    table = read_as_utf8(lambda text: _read_utf8(text, options.shelf, named_lines=False), file, options.encoding)
    return Part(file.where, table)


def read_json_lines(file: File, options: FileOptions) -> Part:
    """The table of a `file` with one object a line. The `options` give its encoding and its shelf."""
    table = read_as_utf8(lambda text: _read_utf8(text, options.shelf, named_lines=True), file, options.encoding)
    return Part(file.where, table)


def _read_utf8(file: File, shelf: Shelf, named_lines: bool) -> pl.DataFrame:
    if file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
        file = File.of_chunks(file.where, (lines.removeprefix(codecs.BOM_UTF8) for lines in file.whole_lines()))
    head = b"".join(itertools.islice((lines for lines in file.whole_lines() if not lines.isspace()), 2))
    if not head:
        return pl.DataFrame()
    if not _ARRAY.match(head) and (named_lines or _OBJECT_AND_MORE_LINES.match(head)):
        return _read_lines(file, shelf)
    check_read_whole(file.where, _DOCUMENT_COPIES * file.size(), "Save it as JSON Lines")
    return without_empty_rows(_read_document(file.read(), file.where))


def _read_lines(file: File, shelf: Shelf) -> pl.DataFrame:
    def streamed(file: File) -> pl.DataFrame:
        with file.open() as stream:  # a path would be taken for a pattern
            return shelf.stacked(map(without_empty_rows, batches(pl.scan_ndjson(stream, infer_schema_length=None))))

    with suppress(pl.exceptions.PolarsError):
        return streamed(file)
    with file.open_text() as text:
        lines = (f"{json.dumps(record)}\n".encode() for record in _loose_objects(text, file.where))
        strict = File.of_chunks(file.where, lines)
    return streamed(strict) if strict.size() else pl.DataFrame()


def _read_document(content: bytes, where: str) -> pl.DataFrame:
    if _ARRAY_OF_OBJECTS.match(content):
        with suppress(pl.exceptions.PolarsError):
            return pl.read_json(content, infer_schema_length=None)
    try:
        document = _parse(content.decode())
    except json.JSONDecodeError as error:
        raise InputError(f"{where}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}).") from None
    records = _unwrapped(document, where) if isinstance(document, dict) else document
    if not isinstance(records, list):
        records = [records]
    for number, record in enumerate(records, start=1):
        if not isinstance(record, dict):
            raise InputError(
                f"{where}, entry {number}: {json.dumps(record)[:200]} is not an object. "
                'Each row must name its values, as in {"item": "a"}.'
            )
    return _to_frame(records)


def _parse(text: str) -> Any:
    """Slower than Polars, but it takes the NaN that Python writes, and says where it stopped."""
    return json.loads(text, parse_constant=lambda _: None)


def _loose_objects(lines: Iterable[str], where: str) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(lines, start=1):
        if line.isspace():
            continue
        try:
            record = _parse(line)
        except json.JSONDecodeError:
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{where}, line {number}: {line.strip()[:200]!r} is not one whole JSON object.")
        yield record


def _to_frame(records: Iterable[dict[str, Any]]) -> pl.DataFrame:
    """By way of JSON Lines, whose reader takes a field that changes its type from row to row."""
    lines = "\n".join(map(json.dumps, records))
    if not lines:
        return pl.DataFrame()
    return pl.read_ndjson(lines.encode(), infer_schema_length=None)


def _unwrapped(document: dict[str, Any], where: str) -> list[Any]:
    """The rows of a file that is one object: an API's answer, a table as pandas saves it, or a single row."""
    arrays = dict(_arrays_of_objects(document))
    if len(arrays) > 1:
        raise InputError(f"{where} holds several tables: {', '.join(arrays)}. Save the one to read in its own file.")
    if arrays:
        return next(iter(arrays.values()))
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    columns = list(document.values())
    if all(isinstance(column, dict) and all(map(str.isdigit, column)) for column in columns):
        columns = [list(column.values()) for column in columns]
    if all(isinstance(column, list) for column in columns) and len(set(map(len, columns))) <= 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    if [] in columns:  # an answer with no rows
        return []
    return [document]


def _arrays_of_objects(document: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    """Those nearest to the top, with their keys."""
    level = [document]
    while level:
        fields = [field for parent in level for field in parent.items()]
        arrays = [(key, value) for key, value in fields if isinstance(value, list) and value]
        if tables := [(key, array) for key, array in arrays if isinstance(array[0], dict)]:
            yield from tables
            return
        level = [value for _, value in fields if isinstance(value, dict)]
