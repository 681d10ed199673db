"""Parquet and Arrow to frames. Arrow looks at the types first, since Polars panics on some, or loses their rows."""

import itertools
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import polars as pl

from nextpick.io.files.file import File
from nextpick.io.files.parts import FileSettings, Part
from nextpick.runtime.limits import check_shape
from nextpick.runtime.long_tables import Shelf, batches

if TYPE_CHECKING:
    import pyarrow as pa  # 40 MB that a server does not need

ARROW_MAGIC = b"ARROW1\0\0"


def read_parquet(file: File, options: FileSettings) -> Part:
    """The table of one Parquet `file`, on the shelf of the `options`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    # Arrow lacks only Polars' own 128-bit integers.
    with file.open() as stream, suppress(pa.ArrowNotImplementedError):
        reader = pq.ParquetFile(stream)
        schema = reader.schema_arrow
        check_shape(file.where, reader.metadata.num_rows, len(schema))
        if schema.types != _plain_schema(schema).types:
            return Part(file.where, _from_arrow(schema, reader.iter_batches(), options.shelf))
    scan = pl.scan_parquet(file.content, glob=False, hive_partitioning=False)  # several times as fast
    return Part(file.where, options.shelf.stacked(batches(scan)))


def read_arrow(file: File, options: FileSettings) -> Part:
    """The table of an Arrow `file`, also called Feather, or of a saved Arrow stream, on the `options`' shelf."""
    import pyarrow as pa

    with file.open() as stream, suppress(pa.ArrowNotImplementedError):
        if file.read(len(ARROW_MAGIC)) == ARROW_MAGIC:
            reader = pa.ipc.open_file(stream)
            pieces = map(reader.get_batch, range(reader.num_record_batches))
        else:
            pieces = reader = pa.ipc.open_stream(stream)
        return Part(file.where, _from_arrow(reader.schema, pieces, options.shelf))
    return Part(file.where, options.shelf.stacked(batches(pl.scan_ipc(file.content, glob=False))))


def read_arrow_table(source: Any, shelf: Shelf) -> pl.DataFrame:
    """The rows of a `source` that gives an Arrow stream, as the tables of most libraries do, on the `shelf`."""
    import pyarrow as pa

    reader = pa.RecordBatchReader.from_stream(source)
    return _from_arrow(reader.schema, reader, shelf)


def _from_arrow(schema: "pa.Schema", pieces: "Iterable[pa.RecordBatch]", shelf: Shelf) -> pl.DataFrame:
    """The rows of the `pieces`, which have this `schema`, in types that Polars has and on the `shelf`."""
    import pyarrow as pa

    plain = _plain_schema(schema)
    tables = (pa.table(list(map(_cast, piece.columns, plain.types)), schema=plain) for piece in pieces)
    return shelf.stacked(map(pl.DataFrame, itertools.chain([plain.empty_table()], tables)))


def _plain_schema(fields: Any) -> "pa.Schema":
    import pyarrow as pa

    return pa.schema((field.name, _plain_type(field.type)) for field in fields)


def _plain_type(kind: "pa.DataType") -> "pa.DataType":
    """The nearest type that Polars has."""
    import pyarrow as pa

    match kind:
        case pa.BaseExtensionType():
            return _plain_type(kind.storage_type)
        case pa.TimestampType() if re.search(r"\d", kind.tz or ""):  # an offset, such as +05:30
            return pa.timestamp(kind.unit, "UTC")
        case pa.Decimal256Type() if kind.scale > 0:
            return pa.float64()
        case pa.Decimal128Type() if kind.scale < 0:
            return pa.float64()
        case pa.StructType():
            return pa.struct(_plain_schema(kind))
        case pa.MapType():
            return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
        case pa.FixedSizeListType():
            return pa.list_(_plain_type(kind.value_type), kind.list_size)
        case pa.ListType():
            return pa.list_(_plain_type(kind.value_type))
        case pa.LargeListType() | pa.ListViewType() | pa.LargeListViewType():
            return pa.large_list(_plain_type(kind.value_type))
        case pa.DictionaryType() | pa.RunEndEncodedType():
            values = _plain_type(kind.value_type)
            return kind if values == kind.value_type and pa.types.is_dictionary(kind) else values
    is_lacking = isinstance(kind, pa.Decimal256Type | pa.UnionType) or pa.types.is_interval(kind)
    return pa.string() if is_lacking else kind


def _cast(column: "pa.Array", kind: "pa.DataType") -> "pa.Array":
    import pyarrow as pa

    if "list_view" not in str(column.type):  # Arrow's cast loses their values
        with suppress(pa.ArrowNotImplementedError):
            return column.cast(kind)
    values = column.to_pylist()
    if kind == pa.string():
        values = [None if value is None else str(value) for value in values]
    return pa.array(values, kind)
