"""Delta, Iceberg and Hudi tables. Their folders keep the files of deleted rows, so only their logs say what to read."""

from collections.abc import Iterable
from pathlib import Path, PurePath

import polars as pl

from nextpick.errors import InputError, NextpickError, require
from nextpick.io.files.columnar import read_arrow_table
from nextpick.runtime.limits import check_shape
from nextpick.runtime.long_tables import Shelf

DELTA = "Delta"

# A file or folder that only such a table has.
MARKERS = {DELTA: "_delta_log", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie"}


def table_format(folder: Path) -> str | None:
    """The name of the format, if the folder is the root of such a table."""
    for name, marker in MARKERS.items():
        try:
            if any(folder.glob(marker)):
                return name
        except OSError:  # a folder above the user's files may be closed to them
            continue
    return None


def unreadable_table(where: object, format_name: str) -> InputError:
    """The refusal of the table at `where`, whose format, `format_name`, is not read."""
    return InputError(
        f"{where} is an Apache {format_name} table, which nextpick does not read: its files may hold deleted rows. "
        "Export it to Parquet, or load it with its own library and pass the frame in Python."
    )


def check_no_tables(where: str, members: Iterable[PurePath]) -> None:
    """Refuse the archive `where` if its `members` make up a data lake's table."""
    for member in members:
        for name, marker in MARKERS.items():
            if marker in member.parts or member.match(marker):
                raise InputError(f"{where} holds a table of {name}, whose files may hold deleted rows. Unpack it.")


def read_delta(folder: Path, shelf: Shelf) -> pl.DataFrame:
    """The latest version of the Delta table in the `folder`, on the `shelf`."""
    try:
        deltalake = require("deltalake", "delta")
    except NextpickError as error:
        raise InputError(f"{folder} is a Delta table. {error}") from error
    try:
        table = deltalake.DeltaTable(folder.resolve())
        check_shape(folder, table.count(), len(table.schema().fields))
        # Polars' own reader lacks some of the format's features. With one partition, the rows have one order.
        return read_arrow_table(table.scan(session_config={"datafusion.execution.target_partitions": "1"}), shelf)
    except deltalake.exceptions.DeltaError as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{folder} is a Delta table that cannot be read: {reason}") from error
