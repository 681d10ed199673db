"""Sizes past which input is refused, where possible before any of it is read.

In each check, `where` names the input in the message.
"""

from collections.abc import Sequence
from pathlib import Path

from nextpick.errors import InputError
from nextpick.runtime.memory import memory_limit

MAX_ROWS = 2_000_000_000  # positions in a log are int32
BYTES_PER_EVENT = 60  # the log, one snapshot, its index and the tables
MAX_COLUMNS = 10_000
MAX_BYTES = 500 * 10**9
MAX_WORKBOOK_BYTES = 4 * 10**9  # unpacked
BYTES_PER_CELL = 16  # of a text column, however short its values
_UNPACKED_SHARE = 1 / 3  # of the memory: the text, its frame and the tidied frame are held at once


def check_shape(where: object, rows: int, columns: int) -> None:
    """Refuse a table with too many `rows` or `columns`."""
    for count, limit, noun in ((rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns")):
        if count > limit:
            raise InputError(f"{where} has {count:,} {noun}; the limit is {limit:,}.")


def check_memory(where: object, events: int) -> None:
    """Refuse a log of so many `events` that it cannot be fitted in this machine's memory."""
    need = events * BYTES_PER_EVENT
    limit = memory_limit()
    if need > limit:
        raise InputError(
            f"{where} has {events:,} events, which need at least {need / 1e9:,.1f} GB to fit; this machine has "
            f"{limit / 1e9:,.1f} GB. Use the latest part of the log, or a larger machine."
        )


def check_bytes(where: object, files: Sequence[Path]) -> None:
    """Refuse `files` that are too large as they lie on the disk."""
    check_size(where, sum(file.stat().st_size for file in files))


def check_size(where: object, size: int) -> None:
    """Refuse files whose `size` is too many bytes."""
    if size > MAX_BYTES:
        raise InputError(f"{where} takes {size / 1e9:,.0f} GB; the limit is {MAX_BYTES / 1e9:,.0f} GB.")
    memory = memory_limit()
    if size > memory:
        raise InputError(f"{where} takes {size / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB of memory.")


def unpacked_limit() -> int:
    """The most bytes that a compressed file may unpack to."""
    return int(memory_limit() * _UNPACKED_SHARE)


def too_large_unpacked(where: object, size: float) -> InputError:
    """The refusal of a compressed file that is known or expected to unpack to `size` bytes."""
    return InputError(
        f"{where} unpacks to about {size / 1e9:,.1f} GB or more. The limit is {unpacked_limit() / 1e9:,.1f} GB, "
        f"as this machine has {memory_limit() / 1e9:,.1f} GB of memory. Use a part of it, or a larger machine."
    )


def check_cells(where: object, cells: int, copies: int = 2) -> None:
    """Refuse text with too many `cells` to hold, however few bytes they take. Reading holds so many `copies`."""
    memory = memory_limit()
    if copies * cells * BYTES_PER_CELL > memory:
        raise InputError(
            f"{where} has {cells:,} cells, too many for this machine's {memory / 1e9:,.1f} GB of memory. "
            "Use a part of it, or a larger machine."
        )


def check_workbook_bytes(where: object, size: int) -> None:
    """Refuse a workbook whose unpacked `size` is too many bytes."""
    limit = min(MAX_WORKBOOK_BYTES, memory_limit())
    if size > limit:
        raise InputError(
            f"{where} unpacks to {size / 1e9:,.1f} GB; the limit is {limit / 1e9:,.1f} GB. Save it as CSV."
        )
