"""Partition folders are columns, and a table's removed files are never read."""

import sys
import zipfile

import polars as pl
import pytest

from nextpick import InputError
from nextpick.io.files.sources import read_parts, stated_rows
from nextpick.io.tables import read_table


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pl.DataFrame(columns or {"user": ["ann"]})
    getattr(table, f"write_{path.suffix[1:]}")(path)
    return path


@pytest.mark.parametrize("extension", ["parquet", "csv", "ndjson"])
@pytest.mark.parametrize("pattern", ["", "*", "**/part.*", "event=*/*/*"])
def test_folder_names_are_columns(tmp_path, extension, pattern):
    lake = tmp_path / "owner=me" / "lake"
    write(lake / "event=add%20to%2Fcart" / "shop=007" / f"part.{extension}")
    write(lake / "event=view" / "shop=__HIVE_DEFAULT_PARTITION__" / f"part.{extension}")
    assert read_table(lake / pattern).to_dicts() == [
        {"user": "ann", "event": "add to/cart", "shop": "007"},
        {"user": "ann", "event": "view", "shop": None},
    ]


def test_naming_a_partition_or_its_file(tmp_path):
    file = write(tmp_path / "owner=me" / "lake" / "event=view" / "dt=2024-05-01" / "part.parquet")
    for source in (file, file.parent, file.parent.parent, file.parent / "*.parquet"):
        (part,) = read_parts(source)
        assert part.table.to_dicts() == [{"user": "ann", "event": "view", "dt": "2024-05-01"}]
        assert part.from_folders == ("event", "dt")


def test_the_files_own_column_wins(tmp_path):
    write(tmp_path / "event=view" / "part.parquet", Event=["buy"])
    assert read_table(tmp_path).to_dicts() == [{"Event": "buy"}]


@pytest.mark.parametrize(
    ("folders", "date"),
    [
        ("year=2024/month=5/day=01", "2024-05-01"),
        ("Year=2024/Month=05", "2024-05-01"),
        ("year=2024/month=5/day=1/hour=9", "2024-05-01 09:00:00"),
        ("year=2024/month=5/day=__HIVE_DEFAULT_PARTITION__", None),
    ],
)
def test_year_month_and_day_make_a_date(tmp_path, folders, date):
    write(tmp_path / folders / "part.parquet")
    assert read_table(tmp_path)["date"].to_list() == [date]


def test_no_date_is_made_beside_a_time_or_from_nonsense(tmp_path):
    write(tmp_path / "year=2024/month=2/day=30/part.parquet", timestamp=[1])
    assert "date" not in read_table(tmp_path).columns
    write(tmp_path / "year=2024/month=2/day=30/part.parquet")
    with pytest.raises(InputError, match=r"day=30.*not a date"):
        read_table(tmp_path)


@pytest.fixture
def delta(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    folder = tmp_path / "lake" / "sales"
    rows = pl.DataFrame({"user": ["ann", "erased", "NA"], "event": ["view", "view", "buy"]})
    deltalake.write_deltalake(folder, rows.to_arrow(), partition_by=["event"])
    deltalake.DeltaTable(folder).delete("\"user\" = 'erased'")
    return folder


@pytest.mark.parametrize("pattern", ["sales", "", "*", "**/*.parquet", "sales/*", "sales/**", "sales/*/*.parquet"])
def test_a_delta_table_is_read_through_its_log(delta, pattern):
    (part,) = read_parts(delta.parent / pattern)
    assert sorted(part.table.select("user", "event").rows()) == [("NA", "buy"), ("ann", "view")]
    assert part.typed
    assert stated_rows(delta.parent / pattern) <= 2


def test_a_piece_of_a_delta_table_is_refused(delta):
    for source in (delta / "event=view", delta / "event=view" / "*", next(delta.glob("*/*.parquet"))):
        with pytest.raises(InputError, match="only a part of the Delta table"):
            read_parts(source)


def test_a_delta_table_that_is_zipped_damaged_or_without_its_library(delta, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "sales.zip", "w") as archive:
        for file in delta.rglob("*"):
            archive.write(file, file.relative_to(tmp_path))
    with pytest.raises(InputError, match="holds a table of Delta"):
        read_parts(tmp_path / "sales.zip")
    for file in delta.glob("_delta_log/*.json"):
        file.write_text("{")
    with pytest.raises(InputError, match=r"sales .*cannot be read"):
        read_parts(delta)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"is a Delta table.*\[delta\]"):
        read_parts(delta)


@pytest.mark.parametrize("pattern", ["", "sales", "sales/data", "**/*.parquet", "sales/data/part.parquet"])
@pytest.mark.parametrize(("name", "marker"), [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/a.commit")])
def test_iceberg_and_hudi_are_refused_by_name(tmp_path, name, marker, pattern):
    write(tmp_path / "sales" / "data" / "part.parquet")
    (tmp_path / "sales" / marker).parent.mkdir()
    (tmp_path / "sales" / marker).write_text("{}")
    with pytest.raises(InputError, match=f"sales is an Apache {name} table"):
        read_parts(tmp_path / pattern)


def test_a_delta_table_with_checkpoints_of_the_second_version(delta):
    import deltalake

    table = deltalake.DeltaTable(delta)
    table.alter.add_feature(deltalake.TableFeatures.V2Checkpoint, allow_protocol_versions_increase=True)
    table.create_checkpoint()
    assert sorted(read_table(delta)["user"]) == ["NA", "ann"]


def test_a_delta_table_that_has_lost_a_file(delta):
    for file in delta.glob("event=buy/*.parquet"):
        file.unlink()
    with pytest.raises(InputError, match=r"sales .*cannot be read"):
        read_parts(delta)
