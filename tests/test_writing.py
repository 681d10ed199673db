import polars as pl
import pytest
from polars.testing import assert_frame_equal

from nextpick.data.tables import read_table
from nextpick.data.writing import check_destination, write_table
from nextpick.errors import InputError

LISTS = pl.DataFrame({"user": ["007", "7", "a,b"], "item": ["17850.0", None, "Café"]})
EXTENSIONS = [".parquet", ".csv", ".jsonl"]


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


@pytest.mark.parametrize(
    ("name", "message"), [("a.xlsx", "must end in"), ("", "is a folder"), ("b/a.csv", "no folder")]
)
def test_bad_destinations(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        check_destination(tmp_path / name)
