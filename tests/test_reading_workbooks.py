"""Workbooks give the same frame as the same log in any other form."""

from datetime import datetime

import pytest
import xlsxwriter

from nextpick import InputError
from nextpick.data import limits
from nextpick.data.columns import Columns
from nextpick.data.events import read_events

HEADER = ["CustomerID", "StockCode", "InvoiceDate", "UnitPrice"]
ROWS = [
    [17850, 71053, datetime(2024, 5, 2, 8, 26), 2.5],
    [123456789012345, "007", datetime(2024, 5, 3), 1234.5],
    [17850, "85123A", "2024-05-04 10:00", None],
]
EXPECTED = [
    ("17850", "71053", datetime(2024, 5, 2, 8, 26), 2.5),
    ("123456789012345", "007", datetime(2024, 5, 3), 1234.5),
    ("17850", "85123A", datetime(2024, 5, 4, 10), None),
]


def workbook(folder, *sheets):
    with xlsxwriter.Workbook(folder / "log.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return folder / "log.xlsx"


@pytest.mark.parametrize(
    "sheets",
    [
        [[HEADER, *ROWS]],
        [[["Sales in May"], [], HEADER, ROWS[0], [], *ROWS[1:]]],
        [[[None, *row] for row in ([], HEADER, *ROWS)]],
        [[["Read me"]], [], [HEADER, *ROWS]],
        [[HEADER, *ROWS[:2]], [HEADER, ROWS[2]]],
    ],
    ids=["plain", "title", "offset", "cover", "continued"],
)
def test_layouts_of_one_log(tmp_path, sheets):
    assert read_events(workbook(tmp_path, *sheets), Columns())[0].rows() == EXPECTED


def test_errors_name_the_cause(tmp_path, monkeypatch):
    (tmp_path / "text.xlsx").write_text("user,item,time")
    with pytest.raises(InputError, match=r"text.xlsx is not an .xlsx workbook"):
        read_events(tmp_path / "text.xlsx", Columns())
    with pytest.raises(InputError, match="has no rows"):
        read_events(workbook(tmp_path, []), Columns())
    with pytest.raises(InputError, match=r"log.xlsx, column 'UnitPrice': 'free'"):
        read_events(workbook(tmp_path, [HEADER, *ROWS, [1, 2, datetime(2024, 5, 5), "free"]]), Columns())
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 100)
    with pytest.raises(InputError, match="unpacks to"):
        read_events(tmp_path / "log.xlsx", Columns())
