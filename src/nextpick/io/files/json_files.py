"""JSON and JSON Lines to frames. Values keep their types and their nesting, and only a null is missing."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import polars as pl

from nextpick.errors import InputError
from nextpick.io.files.encodings import as_utf8
from nextpick.io.files.file import File
from nextpick.io.files.parts import FileSettings, Part
from nextpick.io.files.text import without_empty_rows
from nextpick.runtime.limits import check_read_whole
from nextpick.runtime.long_tables import Shelf, batches

_DOCUMENT_COPIES = 10  # Python's objects take so many times their text
_ARRAY_OF_OBJECTS = re.compile(rb"\s*\[\s*\{")
_OBJECT_AND_MORE_LINES = re.compile(rb"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*[^\s,\]}]")
_LINES_EXTENSION = re.compile(r"(?i)\.(jsonl|ndjson)(\.\w+)?$")
_parse = json.JSONDecoder(parse_constant=lambda _: None).decode  # which takes the NaN that Python writes


def read_json(file: File, options: FileSettings) -> Part:
    """The table of a `file` with one object a line, an array of objects, or one object that wraps a table.

    The `options` give its encoding and its shelf.
    """
    file = as_utf8(file, options.encoding)
    if file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
        file = File.of_chunks(file.where, (lines.removeprefix(codecs.BOM_UTF8) for lines in file.whole_lines()))
    blocks = filter(None, map(bytes.lstrip, file.whole_lines()))
    head = next(blocks, b"") + next(blocks, b"")
    # Polars is quick. Python's parser takes more, and says where it stopped.
    has_lines = _LINES_EXTENSION.search(file.where) or _OBJECT_AND_MORE_LINES.match(head)
    if not head or (has_lines and not head.startswith(b"[")):
        with suppress(pl.exceptions.PolarsError):
            return _from_lines(file, options.shelf)
        records = _records_of_lines(file)
    else:
        check_read_whole(file.where, _DOCUMENT_COPIES * file.size(), "Save it as JSON Lines")
        if _ARRAY_OF_OBJECTS.match(head):
            with suppress(pl.exceptions.PolarsError):
                return Part(file.where, without_empty_rows(pl.read_json(file.read(), infer_schema_length=None)))
        records = _records_of_document(file)
    # The reader of JSON Lines takes a field that changes its type from row to row.
    lines = (f"{json.dumps(record)}\n".encode() for record in records)
    return _from_lines(File.of_chunks(file.where, lines), options.shelf)


def _from_lines(file: File, shelf: Shelf) -> Part:
    if not file.size():
        return Part(file.where, pl.DataFrame())
    with file.open() as stream:  # a path would be taken for a pattern
        pieces = batches(pl.scan_ndjson(stream, infer_schema_length=None))
        return Part(file.where, shelf.stacked(map(without_empty_rows, pieces)))


def _records_of_lines(file: File) -> Iterator[dict[str, Any]]:
    with file.open_text() as lines:
        for number, line in enumerate(lines, start=1):
            record = None
            with suppress(json.JSONDecodeError):
                record = _parse(line)
            if isinstance(record, dict):
                yield record
            elif line.strip():
                raise InputError(f"{file.where}, line {number}: {line.strip()[:200]!r} is not one whole JSON object.")


def _records_of_document(file: File) -> Iterator[dict[str, Any]]:
    try:
        document = _parse(file.read().decode())
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{file.where}, {place}: not valid JSON ({error.msg}).") from None
    records = _unwrapped(document, file.where) if isinstance(document, dict) else document
    for number, record in enumerate(records if isinstance(records, list) else [records], start=1):
        if not isinstance(record, dict):
            raise InputError(
                f"{file.where}, entry {number}: {json.dumps(record)[:200]} is not an object. "
                'Each row must name its values, as in {"item": "a"}.'
            )
        yield record


def _unwrapped(document: dict[str, Any], where: str) -> list[Any]:
    """The rows of a file that is one object: an API's answer, a table as pandas saves it, or a single row."""
    arrays = _arrays_of_objects([document])
    if len(arrays) > 1:
        raise InputError(f"{where} holds several tables: {', '.join(arrays)}. Save the one to read in its own file.")
    if arrays:
        return arrays.popitem()[1]
    match document:
        case {"columns": list(names), "data": list(rows)}:
            return [dict(zip(names, row, strict=True)) for row in rows]
    columns = list(document.values())
    if all(isinstance(column, dict) and all(map(str.isdigit, column)) for column in columns):
        columns = [list(column.values()) for column in columns]
    if all(isinstance(column, list) for column in columns) and len(set(map(len, columns))) <= 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    return [] if [] in columns else [document]  # an empty array is an answer with no rows


def _arrays_of_objects(parents: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Those nearest to the top, by their keys."""
    fields = [field for parent in parents for field in parent.items()]
    arrays = {key: value for key, value in fields if isinstance(value, list) and value and isinstance(value[0], dict)}
    children = [value for _, value in fields if isinstance(value, dict)]
    return arrays if arrays or not children else _arrays_of_objects(children)
