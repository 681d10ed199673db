"""What the reader of .xlsx files does not tell: how far a sheet's cells reach, and which of them are merged.

The reader allocates every cell between the first and the last that hold a value, and aborts the process if it cannot.
So the reach is taken from the XML beforehand. A sheet's stated dimension will not do: formatting alone widens it.
"""

import re
import zipfile
from pathlib import PurePosixPath
from typing import IO, NamedTuple
from xml.etree import ElementTree

from xlsxwriter.utility import xl_cell_to_rowcol

from nextpick.errors import InputError
from nextpick.io.files.file import CHUNK_BYTES, File
from nextpick.runtime import limits

_FILLED_CELL = re.compile(r"""r=["']([A-Z]{1,3})(\d+)["'][^<>/]*>(?!</)""")
_MERGED_RANGE = re.compile(r"""mergeCell ref=["']([A-Z]{1,3}\d+):[A-Z]{1,3}(\d+)""")
_SMALL_AREA = 10_000_000  # cells that are cheap to hold, however few are filled
_MAX_AREA_PER_FILLED_CELL = 100


class Merge(NamedTuple):
    """The first column of merged cells. Positions start at 0."""

    first_row: int
    column: int
    end_row: int  # the one after the last


def scan_sheets(file: File) -> dict[str, list[Merge]]:
    """The merged cells of each visible sheet, by its name. A workbook that is too large to load is refused."""
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        limits.check_workbook_bytes(file.where, sum(member.file_size for member in archive.infolist()))
        return {
            name: _scan(archive.open(member), f"{file.where}, sheet {name!r}")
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


def _scan(stream: IO[bytes], where: str) -> list[Merge]:
    merges: list[Merge] = []
    filled = 0
    last_rows = {"A": "1"}  # by column
    rest = ""
    while chunk := stream.read(CHUNK_BYTES):
        xml, _, rest = (rest[-CHUNK_BYTES:] + chunk.decode("latin-1")).rpartition("<")  # so that no tag is cut
        cells = _FILLED_CELL.findall(xml)
        filled += len(cells)
        last_rows.update(cells)
        for first, last_row in _MERGED_RANGE.findall(xml):
            row, column = xl_cell_to_rowcol(first)
            merges.append(Merge(row, column, int(last_row)))
    places = {column + row: xl_cell_to_rowcol(column + row) for column, row in last_rows.items()}
    lowest = max(places, key=lambda cell: places[cell][0])
    rightmost = max(places, key=lambda cell: places[cell][1])
    height = places[lowest][0] + 1
    width = places[rightmost][1] + 1
    if width > limits.MAX_COLUMNS or height * width > max(_SMALL_AREA, _MAX_AREA_PER_FILLED_CELL * filled):
        corners = " and ".join(dict.fromkeys([rightmost, lowest]))
        raise InputError(
            f"{where} reaches as far as {corners}, which makes {height:,} rows and {width:,} columns "
            f"for {filled:,} values. Delete what lies outside the table."
        )
    limits.check_cells(where, height * width)
    return merges
