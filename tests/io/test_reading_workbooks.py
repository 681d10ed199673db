"""Workbooks as people save them give the cells of the same log in a CSV file."""

from datetime import datetime, time, timedelta

import pytest
import xlsxwriter
import xlwt

from nextpick import InputError
from nextpick.io.cells.times import parse_times
from nextpick.io.files.parts import FileSettings
from nextpick.io.files.sources import read_parts
from nextpick.io.tables import read_table
from nextpick.questions import OpenQuestions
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


def workbook(folder, *sheets, finish=None, **options):
    with xlsxwriter.Workbook(folder / "log.xlsx", {"default_date_format": "dd/mm/yy", **options}) as book:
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
    with pytest.raises(OpenQuestions, match=r"(?s)has no header.*--header"):
        read_parts(path)
    assert read_parts(path, FileSettings(header=tuple(HEADER)))[0].table.rows() == EXPECTED


def test_long_numbers_show_that_they_were_rounded_and_long_texts_are_exact(tmp_path):
    rows = [["user", "item", "card"], [1234567890123456789, "1234567890123456789", 1234567890123456]]
    assert read_table(workbook(tmp_path, rows)).rows() == [
        ("1.23456789012346E+18", "1234567890123456789", "1234567890123456")
    ]


@pytest.mark.parametrize("date_1904", [False, True])
def test_a_time_of_day_has_no_date(tmp_path, date_1904):
    path = workbook(tmp_path, [["user", "date", "time"], ["ann", ROWS[1][2], time(8, 26)]], date_1904=date_1904)
    assert read_table(path).rows() == [("ann", "2024-05-03 00:00:00", "08:26:00")]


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


SCRATCH = [["check one", "check two"], *[["big", "ok"]] * 9]
PRODUCTS = [["sku", "colour"], *[["mug", "red"]] * 8]


def test_the_sheet_with_the_wanted_ids_is_read_and_not_the_longest(tmp_path):
    path = workbook(tmp_path, SCRATCH, [HEADER, *ROWS], PRODUCTS)
    assert read_table(path).rows() == EXPECTED
    assert read_parts(path, FileSettings(ids=("item",)))[0].table.columns == PRODUCTS[0]


@pytest.mark.parametrize("other", [["customer", "sku", "returned"], ["Kunde", "Ware", "Tag"]])
def test_sheets_that_fit_equally_are_a_question(tmp_path, other):
    header = HEADER if "sku" in other else ["Wer", "Was", "Wann", "Preis"]
    path = workbook(tmp_path, [other, ROWS[0][:3]], [header, *ROWS[:2]], [header, ROWS[2]])
    with pytest.raises(OpenQuestions, match=r"'Sheet1' \(2 rows\), 'Sheet2' \(3 rows\)") as raised:
        read_parts(path)
    answers = raised.value.questions[0].answers
    assert answers == [{"sheet": "Sheet2,Sheet3"}, {"sheet": "Sheet1"}]
    assert read_parts(path, FileSettings(**answers[0]))[0].table.rows() == EXPECTED


def test_a_sheet_is_named_in_any_letter_case_by_the_option_or_the_path(tmp_path):
    path = workbook(tmp_path, [HEADER, *ROWS], PRODUCTS, SCRATCH)
    assert read_parts(path, FileSettings(sheet="SHEET2"))[0].table.columns == PRODUCTS[0]
    assert read_table(f"{path}#sheet2").columns == PRODUCTS[0]
    with pytest.raises(InputError, match=r"no visible sheet 'Sales'.*'Sheet1' \(4 rows\), 'Sheet2'"):
        read_parts(path, FileSettings(sheet="Sales"))
    with pytest.raises(InputError, match=r"Name the sheet, as in .*log.xlsx#Sheet3") as raised:
        read_parts(path, FileSettings(ids=("user",)))
    assert "--sheet" not in str(raised.value)


@pytest.mark.parametrize("swapped", [True, False])
@pytest.mark.parametrize("spelling", ["%m-%d-%y", "%d/%m/%Y %H:%M"])
def test_date_cells_beside_dates_that_stayed_text(tmp_path, caplog, swapped, spelling):
    dates = [datetime(2024, 4, 1) + timedelta(days=days) for days in range(90)]

    def cell(date):
        if date.day > 12:
            return date.strftime(spelling)
        return date.replace(month=date.day, day=date.month) if swapped else date

    table = read_table(workbook(tmp_path, [["user", "date"], *(["ann", cell(date)] for date in dates)]))
    assert parse_times(table["date"])[0].to_list() == dates
    assert ("day and month swapped" in caplog.text) == swapped
