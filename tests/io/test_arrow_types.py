"""Arrow's types that Polars lacks are read from every container, with no panic."""

from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nextpick.io.tables import read_table

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
INDIA = pa.timestamp("us", "+05:30")
WIDE = pa.decimal256(76, 38)
COLUMNS = {
    "offset": (pa.array([NOON], INDIA), NOON),
    "nested offset": (pa.array([[{"at": NOON}]], pa.list_(pa.struct({"at": INDIA}))), [{"at": NOON}]),
    "wide decimal": (pa.array([Decimal("1.5")], WIDE), 1.5),
    "wide id": (pa.array([10**45 + 1], pa.decimal256(76, 0)), str(10**45 + 1)),
    "short decimal in 256 bits": (pa.array([Decimal("1.5")], pa.decimal256(10, 2)), 1.5),
    "json": (pa.array(["[1]"], pa.json_()), "[1]"),
    "list view": (pa.array([[1, 2]], pa.list_view(pa.int64())), [1, 2]),
    "runs": (pa.RunEndEncodedArray.from_arrays([1], ["a"]), "a"),
    "union": (pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1]), pa.array(["a"])]), "1"),
}
NOT_IN_PARQUET = ("runs", "union")


@pytest.mark.parametrize("name", COLUMNS)
def test_a_type_that_polars_lacks(tmp_path, capfd, name):
    column, expected = COLUMNS[name]
    table = pa.table({"user": ["ann"], "value": column})
    for path, new in ((tmp_path / "a.arrow", pa.ipc.new_file), (tmp_path / "a.arrows", pa.ipc.new_stream)):
        with new(path, table.schema) as writer:
            writer.write(table)
    if name not in NOT_IN_PARQUET:
        pq.write_table(table, tmp_path / "a.parquet")
    for source in (table, *tmp_path.iterdir()):
        assert read_table(source).rows() == [("ann", expected)]
    assert "panic" not in capfd.readouterr().err


def test_an_offset_in_pandas():
    pytest.importorskip("pandas")
    assert read_table(pa.table({"time": COLUMNS["offset"][0]}).to_pandas()).item() == NOON


@pytest.mark.parametrize("extension", ["parquet", "ipc"])
def test_a_type_that_arrow_lacks(tmp_path, extension):
    table = pl.DataFrame({"user": [2**100]}, {"user": pl.Int128})
    getattr(table, f"write_{extension}")(tmp_path / f"a.{extension}")
    assert read_table(tmp_path).equals(table)
