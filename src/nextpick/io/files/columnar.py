"""Parquet and Arrow files to frames."""

import itertools

import polars as pl

from nextpick.io.files.file import File
from nextpick.io.files.parts import FileOptions, Part
from nextpick.runtime.limits import check_shape
from nextpick.runtime.long_tables import batches

_ARROW_FILE = b"ARROW1"


def read_parquet(file: File, options: FileOptions) -> Part:
    """The table of one Parquet `file`, on the shelf of the `options`."""
    check_shape(file.where, *parquet_shape(file))
    return Part(file.where, options.shelf.stacked(batches(_scan(file))))


def parquet_shape(file: File) -> tuple[int, int]:
    """The rows and columns, from the footer alone."""
    table = _scan(file)
    return table.select(pl.len()).collect().item(), len(table.collect_schema())


def read_arrow(file: File, options: FileOptions) -> Part:
    """The table of an Arrow `file`, also called Feather, or of a saved Arrow stream, on the `options`' shelf."""
    if file.read(len(_ARROW_FILE)) == _ARROW_FILE:
        return Part(file.where, options.shelf.stacked(batches(pl.scan_ipc(file.content, glob=False))))
    import pyarrow as pa

    with file.open() as stream, pa.ipc.open_stream(stream) as reader:
        pieces = itertools.chain([reader.schema.empty_table()], reader)
        return Part(file.where, options.shelf.stacked(map(pl.DataFrame, pieces)))


def _scan(file: File) -> pl.LazyFrame:
    return pl.scan_parquet(file.content, glob=False, hive_partitioning=False)
