"""Sizes past which input is refused, where possible before any of it is read.

In each check, `where` names the input in the message.
"""

import shutil
from contextlib import suppress

import polars as pl

from nextpick.errors import InputError
from nextpick.runtime.memory import in_gigabytes, memory_limit, working_memory
from nextpick.runtime.spill import check_disk, memory_for_arrays, scratch_place

MAX_ROWS = 2**32 - 2 if pl.get_index_type() == pl.UInt32 else 2**63 - 1  # of a table in this build of Polars
MAX_COLUMNS = 10_000
MAX_WORKBOOK_BYTES = 4 * 10**9  # unpacked
LOG_BYTES = 17  # for each encoded event, without its values
BYTES_PER_CELL = 16  # of a text column, however short its values
_READING_BYTES = 2  # of memory for each row: its event type, and some masks
_UNPACKED_SHARE = 1 / 3  # of the free disk, which holds the text and its table at once


def check_shape(where: object, rows: int, columns: int) -> None:
    """Refuse a table with too many `rows` or `columns`."""
    if rows > MAX_ROWS:
        raise InputError(f"{where} has {rows:,} rows; the limit is {MAX_ROWS:,} unless polars[rt64] is installed.")
    if columns > MAX_COLUMNS:
        raise InputError(f"{where} has {columns:,} columns; the limit is {MAX_COLUMNS:,}.")


def check_log_fits(where: object, events: int) -> None:
    """Refuse a log of so many `events` that the memory or the disk is too small to sort it."""
    check_shape(where, events, 0)
    subject = f"{where}, with {events:,} events,"
    if _READING_BYTES * events > working_memory():
        raise InputError(
            f"{subject} is too long to read in {in_gigabytes(memory_limit())} of memory. "
            "Raise --memory, or use a larger machine or the latest part of the log."
        )
    check_disk(subject, 2 * LOG_BYTES * events - memory_for_arrays())


def check_size(where: object, size: int) -> None:
    """Refuse files of a `size` whose tables would fit neither in memory nor on the disk."""
    check_disk(f"Reading {where}", size - memory_for_arrays())


def check_read_whole(where: object, size: float, advice: str) -> None:
    """Refuse a file that cannot be read in pieces, and would take `size` bytes. The `advice` names a way out."""
    if size > memory_limit():
        raise InputError(
            f"{where} can only be read whole, which takes about {in_gigabytes(size)} of the "
            f"{in_gigabytes(memory_limit())} of memory. {advice}."
        )


def unpacked_limit() -> int:
    """The most bytes that a compressed file may unpack to."""
    with suppress(OSError):
        return max(memory_for_arrays(), int(shutil.disk_usage(scratch_place()).free * _UNPACKED_SHARE))
    return memory_limit()  # a small file needs no scratch folder


def too_large_unpacked(where: object, size: float) -> InputError:
    """The refusal of a compressed file that is known or expected to unpack to `size` bytes."""
    return InputError(
        f"{where} unpacks to about {in_gigabytes(size)} or more. The limit is {in_gigabytes(unpacked_limit())}, "
        f"a third of the free disk in {scratch_place()}. Use a part of it, or set TMPDIR to a larger disk."
    )


def check_cells(where: object, cells: int) -> None:
    """Refuse text with too many `cells` to hold, however few bytes they take. Reading holds them twice."""
    memory = memory_limit()
    if 2 * cells * BYTES_PER_CELL > memory:
        raise InputError(f"{where} has {cells:,} cells, too many for {in_gigabytes(memory)} of memory. Save it as CSV.")


def check_workbook_bytes(where: object, size: int) -> None:
    """Refuse a workbook whose unpacked `size` is too many bytes."""
    limit = min(MAX_WORKBOOK_BYTES, memory_limit())
    if size > limit:
        raise InputError(
            f"{where} unpacks to {size / 1e9:,.1f} GB; the limit is {limit / 1e9:,.1f} GB. Save it as CSV."
        )
