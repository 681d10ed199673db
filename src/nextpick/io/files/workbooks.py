"""Excel workbooks to frames of text, which are then typed like a CSV file's."""

from collections import defaultdict
from contextlib import suppress

import polars as pl

from nextpick.errors import InputError
from nextpick.io.files.file import File
from nextpick.io.files.headers import HEAD_ROWS, find_header, header_position, roles_in, starts_with_data, under_header
from nextpick.io.files.parts import LOG_IDS, FileSettings, Part
from nextpick.io.files.sheet_cells import load_sheets, with_true_dates
from nextpick.questions import OpenQuestions, Question
from nextpick.runtime.progress import counted, logger

Sheets = dict[str, pl.DataFrame]


def read_workbook(file: File, options: FileSettings) -> Part:
    """The table in the `file`'s sheet that the `options` name, or that has their ids, or that is the only one."""
    sheets = load_sheets(file)
    if not sheets:
        return Part(file.where, pl.DataFrame(), typed=False)

    def table_of(names: list[str]) -> pl.DataFrame:
        tables = []
        spellings: dict[str, str] = {}
        for name in names:
            where = f"{file.where}, sheet {name!r}" if len(sheets) > 1 else file.where
            header, first_row = find_header(_head(sheets[name]), options.header, where)
            table = under_header(sheets[name].slice(first_row), header, where)
            tables.append(
                table.rename({column: spellings.setdefault(column.lower(), column) for column in table.columns})
            )
        return pl.DataFrame([with_true_dates(column, file.where) for column in pl.concat(tables, how="diagonal")])

    if options.query is None:
        chosen = _choose(sheets, options, file.where)
        if len(sheets) > 1:
            logger.info("%s: of %d sheets, reading %s.", file.where, len(sheets), ", ".join(map(repr, chosen)))
        return Part(file.where, table_of(chosen), typed=False)
    # A query names the sheets that it needs, so what is amiss with the others must not stop it.
    tables = {}
    for name in sheets:
        try:
            tables[name] = table_of([name])
        except InputError as error:
            logger.info("The query cannot use the sheet %r. %s", name, error)
    with suppress(InputError):
        return Part(file.where, table_of(_choose(sheets, options, file.where)), typed=False, sheets=tables)
    return Part(file.where, pl.DataFrame(), typed=False, sheets=tables)


def _choose(sheets: Sheets, options: FileSettings, where: str) -> list[str]:
    if options.sheet is not None:
        return _named(sheets, options.sheet, where)
    groups = _by_header(sheets, options.header)
    with_ids = [header for header in groups if roles_in(list(header)) - {"time"} == set(options.ids)]
    wider_than_a_note = [header for header in groups if len(header) > 1]
    fitting = with_ids or wider_than_a_note or list(groups)
    if len(fitting) == 1:
        return groups[fitting[0]]
    choices = sorted((groups[header] for header in fitting), key=lambda names: -sheets[names[0]].height)
    text = f"{where} has several tables: {_listed(sheets)}. Name the sheet, as in '{where}#{choices[0][0]}'."
    if options.ids != LOG_IDS:  # --sheet is for the log alone
        raise InputError(text)
    text += " To join sheets, give --query, in which each is a table by its name."
    raise OpenQuestions([Question(text, [{"sheet": ",".join(names)} for names in choices])])


def _named(sheets: Sheets, wanted: str, where: str) -> list[str]:
    names = {name.strip().casefold(): name for name in sheets}
    wanted = wanted.strip()
    keys = [wanted] if wanted.casefold() in names else list(map(str.strip, wanted.split(",")))
    if unknown := [key for key in keys if key.casefold() not in names]:
        raise InputError(f"{where} has no visible sheet {unknown[0]!r} with rows. It has {_listed(sheets)}.")
    return list(dict.fromkeys(names[key.casefold()] for key in keys))


def _by_header(sheets: Sheets, given: tuple[str, ...]) -> dict[frozenset[str], list[str]]:
    """The sheets' names. One that has no header may continue an earlier one that is as wide."""
    groups = defaultdict(list)
    by_width: dict[int, frozenset[str]] = {}
    for name, cells in sheets.items():
        head = _head(cells)
        header = frozenset(cell.lower() for cell in head[header_position(head)] if cell)
        if starts_with_data(head):
            if len(given) == cells.width:
                header = frozenset(given)
            header = by_width.get(cells.width, header)
        by_width[cells.width] = header
        groups[header].append(name)
    return groups


def _listed(sheets: Sheets) -> str:
    return ", ".join(f"{name!r} ({counted(cells.height, 'row')})" for name, cells in sheets.items())


def _head(cells: pl.DataFrame) -> list[list[str]]:
    return list(map(list, cells.head(HEAD_ROWS).fill_null("").rows()))
