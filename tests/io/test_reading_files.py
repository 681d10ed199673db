"""Files as people save them give the clean file's frame, or an error that names the cause."""

import gzip

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import read

from nextpick.data.read_spec import ReadSpec
from nextpick.errors import InputError
from nextpick.io.keyed_tables import read_keyed
from nextpick.io.tables import read_table

HEADER = "user,item,time,price,note\n"
BODY = 'ann,007,2024-05-13,2.5,"a, b"\nbob,7,2024-05-02,1234.5,\ncy,N86358,2024-05-21,,7" disc\n'
CLEAN = HEADER + BODY.replace('7" disc', '"7"" disc"')


def saved(folder, text, name="log.csv"):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        HEADER + BODY,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        "Sales in May\n\n" + CLEAN,
        "Sales in May,,,,\nExported,2024-06-01,,,\n,,,,\n" + CLEAN,
        "sep=,\n" + CLEAN,
        HEADER + "\n  \n" + CLEAN + ",,,,\n\n",
        CLEAN.replace(HEADER, HEADER.upper()),
        CLEAN.replace(",", ", ").replace(",  b", ", b"),
        CLEAN.replace(",,", ",NA,"),
        CLEAN.replace("1234.5", '"$1,234.50"'),
        CLEAN.replace(",", "\t").replace("\t b", ", b"),
        CLEAN.replace(",", ";").replace("; b", ", b").replace("2.5", "2,5").replace("1234.5", "1.234,5"),
        "".join(f"{index},{line}\n" for index, line in zip(["", 0, 1, 2], CLEAN.splitlines(), strict=True)),
    ],
)
def test_spellings_of_one_file(tmp_path, text):
    events = read(saved(tmp_path, text), features=["note"]).events
    assert events.columns == ["user", "item", "time", "price", "note"]
    assert events.drop("time").rows() == [
        ("ann", "007", 2.5, "a, b"),
        ("bob", "7", 1234.5, None),
        ("cy", "N86358", None, '7" disc'),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows"),
        (HEADER, "has no rows"),
        (CLEAN + "di,8,2024-05-22,1,x,y\n", "line 5: 6 fields"),
        (HEADER + 'di,8,2024-05-22,1,"open\n' + "ed,9,2024-05-22,1,x\n", "line 2: a quote"),
        (CLEAN.replace("2.5", "about 2"), r"log.csv, column 'price': 'about 2'"),
        (HEADER + 'ann,1,2024-05-13,"1,200",\n', "(?s)decimals or thousands.*--decimal"),
        (CLEAN.replace("note", "User"), "two columns named 'user'"),
    ],
)
def test_errors_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, text))


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.csv.gz", "a.xlsx"])
def test_a_file_of_another_kind(tmp_path, name):
    with pytest.raises(InputError, match=name):
        read_table(saved(tmp_path, CLEAN, name))


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match="no file"):
        read_table(tmp_path / "*.csv")


def test_compressed_and_json_lines(tmp_path):
    plain = read_table(saved(tmp_path, CLEAN))
    assert_frame_equal(read_table(saved(tmp_path, gzip.compress(CLEAN.encode()), "a.CSV.gz")), plain)
    assert_frame_equal(read_table(saved(tmp_path, "\ufeff" + plain.write_ndjson(), "a.jsonl")), plain)


def test_json_lines_with_nan_or_a_broken_line(tmp_path):
    text = '{"item": 7, "price": NaN}\n\n{"item": "007", "price": 2.5}\n'
    assert read_table(saved(tmp_path, text, "a.jsonl")).rows() == [("7", None), ("007", 2.5)]
    with pytest.raises(InputError, match="line 4"):
        read_table(saved(tmp_path, text + '{"item": 8, "pri', "a.jsonl"))


def test_files_that_differ_in_order_case_and_id_type(tmp_path):
    pl.DataFrame({"user": [17850.0], "item": [7]}).write_parquet(tmp_path / "a.parquet")
    pl.DataFrame({"ITEM": ["007"], "User": [17850]}).write_parquet(tmp_path / "b.parquet")
    saved(tmp_path, "", "_SUCCESS")
    for source in (tmp_path, tmp_path / "*.parquet", [tmp_path / "a.parquet", str(tmp_path / "b.parquet")]):
        assert read_table(source).rows() == [(17850, "7"), (17850, "007")]


def test_frames_of_other_libraries():
    table = pl.DataFrame({"item": ["71053", "85123A"]})
    assert_frame_equal(read_table(table.lazy()), table)
    assert_frame_equal(read_table(table.to_arrow()), table)
    pandas = pytest.importorskip("pandas")
    assert_frame_equal(read_table(pandas.DataFrame({"item": [71053, "85123A"]}).set_index("item")), table)


def test_keyed_table(tmp_path):
    text = "Product,SKU,Colour,Size,Date\nMug,007,09,1.5,20240501\nPen,7,10,,\nLost,,11,2,\nPen,7,10,3,\n"
    items = read_keyed(saved(tmp_path, text), "item", ReadSpec())
    assert items.columns == ["item", "time", "colour", "product", "size"]
    assert items.drop("time").rows() == [("007", "09", "Mug", 1.5), ("7", "10", "Pen", None), ("7", "10", "Pen", 3)]
    assert str(items["time"][0]) == "2024-05-01 00:00:00"


def test_keyed_lists(tmp_path):
    assert read_keyed(saved(tmp_path, "ref\n007\n\n7\n"), "user", ReadSpec(user_col="Ref"))["user"].to_list() == [
        "007",
        "7",
    ]
    assert read_keyed(saved(tmp_path, ",item\n0,a\n1,b\n"), "item", ReadSpec()).rows() == [("a",), ("b",)]
    assert read_keyed(saved(tmp_path, "item\n"), "item", ReadSpec(item_col="sku")).shape == (0, 1)
    with pytest.raises(InputError, match="has no header"):
        read_keyed(saved(tmp_path, "007\n7\n"), "item", ReadSpec())
