"""Sizes past which input is refused, where possible before any of it is read."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from nextpick.errors import InputError
from nextpick.memory import memory_limit

MAX_ROWS = 2_000_000_000  # positions in a log are int32
BYTES_PER_EVENT = 60  # the log, one snapshot, its index and the tables
MAX_COLUMNS = 10_000
MAX_BYTES = 500 * 10**9
MAX_WORKBOOK_BYTES = 4 * 10**9  # unpacked


def check_shape(where: object, rows: int, columns: int) -> None:
    for count, limit, noun in ((rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns")):
        if count > limit:
            raise InputError(f"{where} has {count:,} {noun}; the limit is {limit:,}.")


def check_memory(where: object, events: int) -> None:
    if (need := events * BYTES_PER_EVENT) > (limit := memory_limit()):
        raise InputError(
            f"{where} has {events:,} events, which need at least {need / 1e9:,.1f} GB to fit; this machine has "
            f"{limit / 1e9:,.1f} GB. Use the latest part of the log, or a larger machine."
        )


def check_bytes(where: object, files: Sequence[Path]) -> None:
    if (size := sum(file.stat().st_size for file in files)) > MAX_BYTES:
        raise InputError(f"{where} takes {size / 1e9:,.0f} GB; the limit is {MAX_BYTES / 1e9:,.0f} GB.")
    if size > (memory := memory_limit()):
        raise InputError(f"{where} takes {size / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB of memory.")


def check_workbook(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > MAX_WORKBOOK_BYTES:
        raise InputError(
            f"{path} unpacks to {size / 1e9:,.1f} GB; the limit is {MAX_WORKBOOK_BYTES / 1e9:,.0f} GB. Save it as CSV."
        )
