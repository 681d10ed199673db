import csv
import itertools
import os
import stat

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from nextpick.errors import InputError
from nextpick.io.files.formulas import escape_formulas, unescape_formulas
from nextpick.io.tables import read_table
from nextpick.io.writing import check_destination, write_table

LISTS = pl.DataFrame({"user": ["007", "7", "a,b"], "item": ["17850.0", None, "Café"]})
EXTENSIONS = [".parquet", ".csv", ".jsonl", ".xlsx"]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_ids_come_back_unchanged(tmp_path, extension):
    path = tmp_path / f"lists{extension}"
    assert write_table(iter([LISTS.clear(), LISTS[:1], LISTS[1:]]), path) == 3
    assert_frame_equal(read_table(path), LISTS)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_failure_leaves_the_old_file(tmp_path, extension):
    def failing():
        yield LISTS
        raise RuntimeError("stopped")

    path = tmp_path / f"lists{extension}"
    path.write_text("old")
    with pytest.raises(RuntimeError):
        write_table(failing(), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_no_rows_still_give_a_header(tmp_path):
    assert write_table([LISTS.clear()], tmp_path / "lists.csv") == 0
    assert (tmp_path / "lists.csv").read_text() == "user,item\n"


@pytest.mark.parametrize(("name", "message"), [("a.xls", "must end in"), ("", "is a folder"), ("b/a.csv", "no folder")])
def test_bad_destinations(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        check_destination(tmp_path / name)


FORMULAS = ['=HYPERLINK("http://a.example")', "+1+1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "-", "-inf", "'=1"]
HARMLESS = ["-5", "+1.5", "-.5", "-1e5", "+447700900123", "a=b", "'tis", "é"]


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(FORMULAS + HARMLESS)])
def test_no_cell_of_a_csv_file_is_a_formula(tmp_path, kind):
    frame = pl.DataFrame({"=name": pl.Series(FORMULAS + HARMLESS, dtype=kind)}).with_columns(score=-0.5)
    write_table(frame.iter_slices(5), tmp_path / "lists.csv")
    with (tmp_path / "lists.csv").open(newline="", encoding="utf-8") as stream:
        header, *rows = csv.reader(stream)
    assert header == ["'=name", "score"]
    assert rows == [[f"'{text}", "-0.5"] for text in FORMULAS] + [[text, "-0.5"] for text in HARMLESS]


@pytest.mark.parametrize(("extension", "read"), [(".parquet", pl.read_parquet), (".jsonl", pl.read_ndjson)])
def test_other_formats_keep_formulas_as_they_are(tmp_path, extension, read):
    frame = pl.DataFrame({"=name": FORMULAS})
    write_table([frame], tmp_path / f"lists{extension}")
    assert_frame_equal(read(tmp_path / f"lists{extension}"), frame)


def test_escaping_is_exactly_reversed():
    texts = ["".join(text) for size in range(5) for text in itertools.product("'=-+ \t\n1.ea", repeat=size)]
    frame = pl.DataFrame({"id": [*texts, None]})
    assert_frame_equal(frame.select(escape_formulas(pl.col("id"))).select(unescape_formulas(pl.col("id"))), frame)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
def test_a_new_file_is_closed_to_others_and_a_replaced_one_keeps_its_mode(tmp_path):
    path = tmp_path / "lists.csv"
    write_table([LISTS], path)
    assert not path.stat().st_mode & stat.S_IRWXO
    path.chmod(0o604)
    write_table([LISTS], path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o604


def test_our_own_csv_reads_back_with_its_ids(tmp_path):
    ids = ["=1+1", "'=1+1", "-A7", "-5", "'tis"]
    write_table([pl.DataFrame({"user": "a", "item": ids})], tmp_path / "lists.csv")
    assert read_table(tmp_path / "lists.csv")["item"].to_list() == ids
