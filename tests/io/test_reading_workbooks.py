"""Workbooks as people save them give the cells of the same log in a CSV file."""

from datetime import datetime, time

import pytest
import xlsxwriter
import xlwt

from nextpick import InputError
from nextpick.io.files.parts import FileOptions
from nextpick.io.files.sources import read_parts
from nextpick.io.tables import read_table
from nextpick.runtime import limits

HEADER = ["CustomerID", "StockCode", "InvoiceDate", "UnitPrice"]
ROWS = [
    [17850, 71053, datetime(2024, 5, 2, 8, 26), 2.5],
    [123456789012345, "007", datetime(2024, 5, 3), 1234.5],
    [17850, "85123A", "2024-05-04 10:00", None],
]
EXPECTED = [
    ("17850", "71053", "2024-05-02 08:26:00", "2.5"),
    ("123456789012345", "007", "2024-05-03 00:00:00", "1234.5"),
    ("17850", "85123A", "2024-05-04 10:00", None),
]


def workbook(folder, *sheets, finish=None):
    with xlsxwriter.Workbook(folder / "log.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
        if finish:
            finish(book, sheet)
    return folder / "log.xlsx"


@pytest.mark.parametrize(
    "sheets",
    [
        [[HEADER, *ROWS]],
        [[["Sales in May"], [], HEADER, ROWS[0], [], *ROWS[1:]]],
        [[[None, *row] for row in ([], HEADER, *ROWS)]],
        [[["Who", "What", "When"], HEADER, *ROWS]],
        [[["Read me"]], [], [HEADER, *ROWS]],
        [[HEADER, *ROWS[:2]], [[name.upper() for name in HEADER], ROWS[2]]],
    ],
    ids=["plain", "title", "offset", "two tiers", "cover", "continued"],
)
def test_layouts_of_one_log(tmp_path, sheets):
    (part,) = read_parts(workbook(tmp_path, *sheets))
    assert part.table.columns == HEADER
    assert part.table.rows() == EXPECTED
    assert not part.typed


def test_a_merged_cell_counts_in_each_of_its_rows(tmp_path):
    def merge(book, sheet):
        sheet.merge_range("B2:D2", "Sales in May")
        sheet.merge_range("B4:B6", "ann")

    rows = [[], [], [None, "user", "item", "size"], *([None, None, item, "L"] for item in "abcd")]
    table = read_table(workbook(tmp_path, rows, finish=merge))
    assert table.select("user", "item").rows() == [("ann", "a"), ("ann", "b"), ("ann", "c"), (None, "d")]


def test_hidden_sheets_are_not_read(tmp_path):
    path = workbook(tmp_path, [HEADER, *ROWS], [HEADER, *ROWS * 2], finish=lambda book, sheet: sheet.hide())
    assert read_table(path).rows() == EXPECTED


@pytest.mark.parametrize("sheets", [[ROWS], [[HEADER, ROWS[0]], ROWS[1:]], [[HEADER, *ROWS[:1]], ROWS[1:], []]])
def test_a_sheet_without_a_header(tmp_path, sheets):
    path = workbook(tmp_path, *sheets)
    with pytest.raises(InputError, match=r"has no header.*--header"):
        read_parts(path)
    assert read_parts(path, FileOptions(header=tuple(HEADER)))[0].table.rows() == EXPECTED


def test_long_numbers_show_that_they_were_rounded_and_long_texts_are_exact(tmp_path):
    rows = [["user", "item", "card"], [1234567890123456789, "1234567890123456789", 1234567890123456]]
    assert read_table(workbook(tmp_path, rows)).rows() == [
        ("1.23456789012346E+18", "1234567890123456789", "1234567890123456")
    ]


def test_a_time_of_day_has_no_date(tmp_path):
    assert read_table(workbook(tmp_path, [["user", "time"], ["ann", time(8, 26)]])).rows() == [("ann", "08:26:00")]


def test_a_workbook_of_the_old_kind(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Sales")
    for at, row in enumerate([HEADER, *ROWS]):
        for column, value in enumerate(row):
            style = xlwt.easyxf(num_format_str="dd/mm/yy" if isinstance(value, datetime) else "General")
            sheet.write(at, column, value, style)
    book.save(tmp_path / "log.xls")
    assert read_table(tmp_path / "log.xls").rows() == EXPECTED


@pytest.mark.parametrize("cell", ["XFD1048576", "XFD2", "ZZ900000"])
def test_a_value_far_from_the_table_is_refused_but_formatting_is_not(tmp_path, cell):
    path = workbook(tmp_path, [HEADER, *ROWS], finish=lambda book, sheet: sheet.write(cell, "x"))
    with pytest.raises(InputError, match=f"log.xlsx, sheet 'Sheet1' reaches as far as {cell}"):
        read_table(path)
    path = workbook(
        tmp_path, [HEADER, *ROWS], finish=lambda book, sheet: sheet.write(cell, None, book.add_format({"bold": True}))
    )
    assert read_table(path).rows() == EXPECTED


def test_errors_name_the_cause(tmp_path, monkeypatch):
    (tmp_path / "text.xlsx").write_text("user,item,time")
    with pytest.raises(InputError, match=r"text.xlsx is not an .xlsx workbook"):
        read_table(tmp_path / "text.xlsx")
    assert read_table(workbook(tmp_path, [])).is_empty()
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 100)
    with pytest.raises(InputError, match="unpacks to"):
        read_table(tmp_path / "log.xlsx")
