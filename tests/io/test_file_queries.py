"""SQL over files, which joins tables and can read nothing else."""

import gzip

import polars as pl
import pytest
import xlsxwriter
from cramped import cramp
from polars.testing import assert_frame_equal
from shops import K, purchases, quick

from nextpick import InputError, Query, Recommender
from nextpick.io.files.parts import FileSettings
from nextpick.io.files.sources import read_parts

ORDERS = "Order_ID,customer,date\n1,007,2024-05-01\n2,7,2024-05-02\n"
LINES = "order_id,sku,qty\n1,mug,1\n1,pen,0\n2,ink,10\n"
JOIN = "SELECT customer, sku FROM orders JOIN lines USING (order_id)"
JOINED = [("007", "mug"), ("007", "pen"), ("7", "ink")]


@pytest.fixture
def shop(tmp_path):
    folder = tmp_path / "shop"
    folder.mkdir()
    (folder / "Orders.csv").write_text(ORDERS)
    (folder / "lines.csv.gz").write_bytes(gzip.compress(LINES.encode()))
    return folder


def rows(source, sql):
    (part,) = read_parts(source, FileSettings(query=sql))
    return sorted(part.table.rows())


@pytest.mark.parametrize("sql", [JOIN, JOIN.upper(), JOIN.replace("orders", '"ORDERS"') + ";"])
def test_each_file_is_a_table_by_its_name(shop, sql):
    assert rows(list(shop.iterdir()), sql) == rows(shop, sql) == JOINED


@pytest.mark.parametrize("pattern", ["", "*.csv"])
def test_a_folder_or_a_glob_is_a_table_by_the_folders_name(shop, tmp_path, pattern):
    folder = tmp_path / "lines"
    folder.mkdir()
    (folder / "lines.csv").write_text("order_id,sku\n1,mug\n1,pen\n")
    (folder / "later.csv").write_text("SKU;ORDER_ID\nink;2\n")
    assert rows([shop / "Orders.csv", folder / pattern], JOIN) == JOINED


def test_each_sheet_is_a_table_and_an_unusable_one_is_no_hindrance(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "orders.xlsx") as book:
        for name, text in {"Orders": ORDERS, "Order lines": LINES, "Sums": "1,2\n3,4"}.items():
            sheet = book.add_worksheet(name)
            for at, line in enumerate(text.splitlines()):
                sheet.write_row(at, 0, line.split(","))
    assert rows(tmp_path / "orders.xlsx", JOIN.replace("lines", '"order lines"')) == JOINED


def test_text_is_not_compared_with_numbers_until_it_is_cast(shop):
    pl.read_csv(LINES.encode()).write_parquet(shop / "typed.parquet")
    for sql in (f"{JOIN} WHERE qty > 0", JOIN.replace("lines", "typed")):
        with pytest.raises(InputError, match=r"are text.*CAST"):
            rows(shop, sql)
    assert rows(shop, f"{JOIN} WHERE CAST(qty AS INTEGER) > 2") == JOINED[2:]
    sql = "SELECT customer, sku FROM orders o JOIN typed t ON o.order_id = CAST(t.order_id AS TEXT)"
    assert rows(shop, sql) == JOINED


@pytest.mark.parametrize(
    "sql",
    ["SELECT * FROM sales", "SELECT price FROM lines", "SELECT FROM WHERE", "SELECT CAST(sku AS INT) FROM lines"],
)
def test_an_error_names_the_tables_and_their_columns(shop, sql):
    with pytest.raises(InputError, match=r"(?s)The query failed.*orders: Order_ID, customer, date.*lines: order_id"):
        rows(shop, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM read_csv('{other}')",
        "SELECT * FROM '{other}'",
        "COPY lines TO '{other}'",
        "SELECT 1; COPY lines TO '{other}'",
        "DELETE FROM lines",
    ],
)
def test_a_query_reaches_no_other_file(shop, tmp_path, sql):
    other = tmp_path / "other.csv"
    other.write_text("a\n1\n")
    with pytest.raises(InputError):
        rows(shop, sql.format(other=other))
    assert other.read_text() == "a\n1\n"


def test_the_result_is_read_as_its_files_are(tmp_path):
    (tmp_path / "log.csv").write_text("user;price\nann;1,5\n")
    (part,) = read_parts(tmp_path / "log.csv", FileSettings(query="SELECT * FROM log"))
    assert (part.typed, part.separator) == (False, ";")


def test_a_database_url_takes_the_query_itself():
    assert rows("sqlite://", "SELECT 1 AS a") == [(1,)]


def test_a_url_that_lacks_its_scheme_is_not_repeated_as_a_path():
    with pytest.raises(InputError, match="URL cannot be read") as raised:
        read_parts(Query("ann:secret@127.0.0.1/shop", "SELECT 1"))
    assert "secret" not in str(raised.value)


def test_joined_files_give_the_lists_of_the_flat_log_also_on_disk(tmp_path, monkeypatch):
    events = purchases().events
    orders = events.select("user", "time").unique(maintain_order=True).with_row_index("number")
    orders.write_csv(tmp_path / "orders.csv")
    events.join(orders, on=["user", "time"]).drop("user", "time").write_csv(tmp_path / "lines.csv")
    expected = Recommender("purchase", k=K, recipe=quick()).fit(events).recommend()
    cramp(monkeypatch)
    query = Query(list(tmp_path.iterdir()), "SELECT user, item, time, price FROM orders JOIN lines USING (number)")
    assert_frame_equal(Recommender("purchase", k=K, recipe=quick()).fit(query).recommend(), expected)
