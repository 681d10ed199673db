"""Parquet and Arrow files to frames."""

import polars as pl

from nextpick.io.files.file import File
from nextpick.io.files.parts import FileOptions, Part
from nextpick.runtime.limits import check_shape


def read_parquet(file: File, options: FileOptions) -> Part:
    """The table of one Parquet `file`, to which no `options` apply."""
    check_shape(file.where, *parquet_shape(file))
    return Part(file.where, pl.read_parquet(file.content, glob=False, hive_partitioning=False))


def parquet_shape(file: File) -> tuple[int, int]:
    """The rows and columns, from the footer alone."""
    table = pl.scan_parquet(file.content, glob=False, hive_partitioning=False)
    return table.select(pl.len()).collect().item(), len(table.collect_schema())


def read_arrow(file: File, options: FileOptions) -> Part:
    """The table of an Arrow `file`, also called Feather, or of a saved Arrow stream. No `options` apply."""
    content = file.read()  # a path would be mapped, and the frame would then change with the file
    read = pl.read_ipc if content.startswith(b"ARROW1") else pl.read_ipc_stream
    return Part(file.where, read(content))
