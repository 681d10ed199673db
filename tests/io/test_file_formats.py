"""Every format and compression gives the same table, and says whether it is typed."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from nextpick import InputError
from nextpick.io.files.sources import read_parts, stated_rows
from nextpick.io.tables import read_table


def parquet(table):
    stream = io.BytesIO()
    table.write_parquet(stream)
    return stream.getvalue()


TABLE = pl.DataFrame({"user": ["ann", "bob"], "item": ["007", "7"]})
CSV = TABLE.write_csv().encode()
RECORDS = TABLE.to_dicts()
FILES = {
    "log.tab": TABLE.write_csv(separator="\t").encode(),
    "log.dat": TABLE.write_csv(separator="|").encode(),
    "text.xls": TABLE.write_csv(separator="\t").encode("utf-16"),
    "log.csv.gz": gzip.compress(CSV[:14]) + gzip.compress(CSV[14:]),
    "gzip.csv": gzip.compress(CSV),
    "log.csv.bz2": bz2.compress(CSV),
    "log.csv.xz": lzma.compress(CSV),
    "log.csv.zst": pa.compress(CSV, "zstd", asbytes=True),
    "log.feather": TABLE.write_ipc(None).getvalue(),
    "log.arrows": TABLE.write_ipc_stream(None).getvalue(),
    "000000_0": parquet(TABLE),
    "parquet.csv": parquet(TABLE),
    "array.json": json.dumps(RECORDS, indent=2).encode(),
    "array.jsonl": json.dumps(RECORDS).encode(),
    "array.json.gz": gzip.compress(json.dumps(RECORDS).encode("utf-16")),
    "lines.json": TABLE.write_ndjson().encode(),
    "wrapped.json": json.dumps({"count": 2, "errors": [], "orders": RECORDS}).encode(),
    "nested.json": json.dumps({"data": {"orders": RECORDS}}, indent=1).encode(),
    "columns.json": json.dumps(TABLE.to_dict(as_series=False)).encode(),
    "indexed.json": b'{"user": {"0": "ann", "1": "bob"}, "item": {"0": "007", "1": "7"}}',
    "split.json": json.dumps({"columns": TABLE.columns, "index": [0, 1], "data": TABLE.rows()}).encode(),
}


def saved(folder, name, content):
    (folder / name).write_bytes(content)
    return folder / name


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("name", FILES)
def test_formats_of_one_table(tmp_path, name):
    assert_frame_equal(read_table(saved(tmp_path, name, FILES[name])), TABLE)
    assert_frame_equal(read_table(zipped(tmp_path / "log.zip", {name: FILES[name]})), TABLE)


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith((".gz", ".bz2", ".xz", ".zst", ".feather"))])
def test_a_file_that_was_cut_short(tmp_path, name):
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read_table(saved(tmp_path, name, FILES[name][:-9]))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'[{"item": 1},\n{"item": ', "a.json, line 2, column 10: not valid JSON"),
        ("a.json", b'[{"item": 1}, 7]', "entry 2: 7 is not an object"),
        ("a.json", b'{"orders": [{"a": 1}], "refunds": [{"a": 1}]}', "several tables: orders, refunds"),
        ("a.zip", CSV, "a.zip cannot be read"),
        ("a.csv", b"PK\x03\x04\x14\x00", "a.csv is not an .xlsx workbook, or is damaged"),
        ("a.xls", b"<html><table>", "is HTML or XML"),
        ("a.ods", b"PK", "Save it as .xlsx"),
        ("a.pdf", b"%PDF", "not a kind of file"),
    ],
)
def test_errors_name_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, name, content))


def test_an_archive_is_read_like_a_folder(tmp_path):
    members = {
        "export/event=view/may.csv": CSV,
        "export/event=buy/may.csv": CSV,
        "export/README.txt": b"Hello",
        "export/logo.png": b"\x89PNG",
        "__MACOSX/export/._may.csv": b"\x00\x05",
    }
    parts = read_parts(zipped(tmp_path / "log.zip", members))
    assert [part.table["event"][0] for part in parts] == ["buy", "view"]
    assert parts[0].where.endswith("log.zip/export/event=buy/may.csv")
    with pytest.raises(InputError, match="holds no tables"):
        read_parts(zipped(tmp_path / "log.zip", {"logo.png": b""}))


def test_a_folder_counts_only_its_tables_and_each_once(tmp_path):
    saved(tmp_path, "may.csv", CSV)
    saved(tmp_path, "manifest.json", b'{"files": 2}')
    saved(tmp_path, "_SUCCESS", b"")
    zipped(tmp_path / "may.zip", {"may.csv": CSV})
    zipped(tmp_path / "june.zip", {"june.csv": CSV})
    assert read_table(tmp_path).height == 4
    assert read_table(tmp_path / "*").height == 4


def test_a_recbole_folder_is_its_interactions(tmp_path):
    saved(tmp_path, "shop.inter", b"user:token\titem:token\nann\t007\nbob\t7\n")
    saved(tmp_path, "shop.item", b"item:token\tprice:float\n7\t2\n")
    assert_frame_equal(read_table(tmp_path), TABLE)
    assert read_table(tmp_path / "shop.item").rows() == [("7", "2")]


def test_typed_sources_keep_every_text_and_their_nesting(tmp_path):
    table = pl.DataFrame({"user": ["NA", "None", "null", None], "items": [[{"id": "N/A"}]] * 4})
    table.write_parquet(tmp_path / "a.parquet")
    table.write_ndjson(tmp_path / "a.jsonl")
    table.write_json(tmp_path / "a.json")
    for part in read_parts([table, tmp_path]):
        assert part.typed
        assert part.separator is None
        assert_frame_equal(part.table, table)


def test_delimited_text_is_untyped_and_tells_its_separator(tmp_path):
    (part,) = read_parts(saved(tmp_path, "log.csv", b"user;item\nNA;7\n"))
    assert not part.typed
    assert part.separator == ";"
    assert part.table.rows() == [(None, "7")]


def test_an_array_with_nan_and_a_field_of_two_types(tmp_path):
    content = b'[{"item": 7, "price": NaN}, {"item": "007", "price": 2.5}]'
    assert read_table(saved(tmp_path, "a.json", content)).rows() == [("7", None), ("007", 2.5)]


def test_parquet_files_without_an_extension_count_in_a_folder(tmp_path):
    for name in ("20240501_101500_00007_abcde_1f0c", "part-00000.c000", "sales", "may.parquet"):
        saved(tmp_path, name, parquet(TABLE))
    saved(tmp_path, "LICENSE", b"Free, as in air")
    saved(tmp_path, "2024_$folder$", b"")
    assert read_table(tmp_path).height == stated_rows(tmp_path) == 8


@pytest.mark.parametrize(("name", "content"), [("000001_0", CSV), ("june.orc", b"ORC")])
def test_a_folders_table_that_cannot_be_read_is_not_skipped(tmp_path, name, content):
    saved(tmp_path, "may.csv", CSV)
    saved(tmp_path, name, content)
    with pytest.raises(InputError, match=f"{name} is not a kind of file"):
        read_table(tmp_path)
