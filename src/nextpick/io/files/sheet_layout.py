"""What the reader of .xlsx files does not tell: how far a sheet's cells reach, and which of them are merged.

The reader allocates every cell between the first and the last that hold a value, and aborts the process if it cannot.
So the reach is taken from the XML beforehand. A sheet's stated dimension will not do: formatting alone widens it.
"""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from xml.etree import ElementTree

from nextpick.errors import InputError
from nextpick.io.files.file import CHUNK_BYTES, File
from nextpick.runtime import limits

_FILLED_CELL = re.compile(rb"""r=["']([A-Z]{1,3})(\d+)["'][^<>/]*>(?!</)""")
_MERGED_RANGE = re.compile(rb"""mergeCell ref=["']([A-Z]{1,3})(\d+):[A-Z]{1,3}(\d+)""")
_SMALL_AREA = 10_000_000  # cells that are cheap to hold, however few are filled
_MAX_AREA_PER_FILLED_CELL = 100


@dataclass(frozen=True)
class Merge:
    """The first column of cells that are merged over several rows. Positions start at 0."""

    column: int
    first_row: int
    last_row: int


def scan_sheets(file: File) -> dict[str, list[Merge]]:
    """The merged cells of each sheet, by its name. A workbook that is too large to load is refused."""
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        limits.check_workbook_bytes(file.where, sum(member.file_size for member in archive.infolist()))
        return {
            name: _scan(_whole_tags(archive, member), f"{file.where}, sheet {name!r}")
            for name, member in _visible_sheets(archive).items()
        }


def _visible_sheets(archive: zipfile.ZipFile) -> dict[str, str]:
    """Each worksheet's name, and the member that holds its cells."""
    members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
    relations = ElementTree.fromstring(archive.read(members["xl/_rels/workbook.xml.rels"]))
    targets = {
        relation.get("Id"): PurePosixPath("/xl", relation.attrib["Target"].removeprefix("xl/"))
        for relation in relations
        if relation.get("Type", "").endswith("/worksheet")
    }
    sheets = {}
    for sheet in ElementTree.fromstring(archive.read(members["xl/workbook.xml"])).iterfind(".//{*}sheet"):
        key = next((value for name, value in sheet.items() if name.endswith("}id")), None)
        if key in targets and sheet.get("state", "visible") == "visible":
            sheets[sheet.attrib["name"]] = members[str(targets[key]).lstrip("/").lower()]
    return sheets


def _whole_tags(archive: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    """The XML in pieces that do not cut a cell's tag."""
    rest = b""
    with archive.open(member) as stream:
        while chunk := stream.read(CHUNK_BYTES):
            xml = rest + chunk
            end = xml.rfind(b"<", max(len(xml) - 1000, 0))
            if end == -1:
                end = len(xml)
            yield xml[:end]
            rest = xml[end:]
    yield rest


def _scan(pieces: Iterator[bytes], where: str) -> list[Merge]:
    merges = []
    filled = 0
    last_row = 0
    last_row_cell = ""
    column_cells: dict[bytes, bytes] = {}  # for each column, one of its rows
    for xml in pieces:
        cells = _FILLED_CELL.findall(xml)
        filled += len(cells)
        column_cells.update(cells)
        if cells and int(cells[-1][1]) > last_row:
            last_row = int(cells[-1][1])
            last_row_cell = b"".join(cells[-1]).decode()
        for letters, first, last in _MERGED_RANGE.findall(xml):
            if int(last) > int(first):
                merges.append(Merge(_column_number(letters) - 1, int(first) - 1, int(last) - 1))
    last_column = max(column_cells, key=_column_number, default=b"A")
    width = _column_number(last_column)
    area = last_row * width
    if width > limits.MAX_COLUMNS or area > max(_SMALL_AREA, _MAX_AREA_PER_FILLED_CELL * filled):
        corners = dict.fromkeys([(last_column + column_cells[last_column]).decode(), last_row_cell])
        raise InputError(
            f"{where} reaches as far as {' and '.join(corners)}, which makes {last_row:,} rows and {width:,} columns "
            f"for {filled:,} values. Delete what lies outside the table."
        )
    limits.check_cells(where, area)
    return merges


def _column_number(letters: bytes) -> int:
    """1 for A, and 27 for AA."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number
