"""Text files to frames. Cells are stripped, empty rows are left out, and no cell of a CSV file is typed."""

import csv
import gzip
import io
import itertools
import json
import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from nextpick.data.limits import check_shape
from nextpick.data.values import MISSING
from nextpick.errors import InputError

log = logging.getLogger("nextpick")

_SEPARATORS = ",\t;|"
HEAD_LINES = 200
_BATCH_ROWS = 100_000


def read_json_lines(path: Path) -> pl.DataFrame:
    with _open(path) as stream:
        text = stream.read()
    if not text or text.isspace():
        return pl.DataFrame()
    try:
        return tidy(pl.read_ndjson(io.StringIO(text), infer_schema_length=None))
    except pl.exceptions.PolarsError:
        return tidy(pl.read_ndjson(io.StringIO("\n".join(_loose_objects(text, path))), infer_schema_length=None))


def _loose_objects(text: str, path: Path) -> Iterator[str]:
    """The lines as strict JSON. This takes the NaN that Python writes, and names the line that it cannot take."""
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if line.isspace():
            continue
        try:
            record = json.loads(line, parse_constant=lambda _: None)
        except json.JSONDecodeError:
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{path}, line {number}: {line.strip()[:200]!r} is not one whole JSON object.")
        yield json.dumps(record)


def read_delimited(path: Path) -> pl.DataFrame:
    with _open(path) as stream:
        head = list(itertools.islice(stream, HEAD_LINES))
    if not any(line.strip(_SEPARATORS + " \r\n") for line in head):
        return pl.DataFrame()
    separator = max(_SEPARATORS, key=lambda candidate: _fit(head, candidate))
    header, body_start = _find_header(head, separator, path)
    check_shape(path, 0, len(header))
    return under_header(tidy(_read_body(path, head, separator, body_start, len(header))), header, path)


def under_header(cells: pl.DataFrame, header: list[str], path: Path) -> pl.DataFrame:
    # A column without a name is a saved row index or the trace of a trailing separator.
    named = [(position, name) for position, name in enumerate(header) if name]
    if repeated := [name for name, count in Counter(name for _, name in named).items() if count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename or remove one.")
    if header[-1] == "" and cells[:, -1].count():
        raise InputError(f"{path}: the last column has no name, but holds {cells[:, -1].drop_nulls()[0]!r}.")
    table = cells.select(pl.nth(position).alias(name) for position, name in named)
    repeats_header = pl.all_horizontal(pl.nth(index).eq_missing(name) for index, name in enumerate(table.columns))
    return table.filter(~repeats_header) if table.width > 1 else table


def _open(path: Path) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", newline="")


def _fit(head: list[str], separator: str) -> tuple[int, int]:
    """How many lines the separator cuts into one same number of fields, and that number."""
    widths = Counter(len(row) for row in csv.reader(head, delimiter=separator, skipinitialspace=True) if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _find_header(head: list[str], separator: str, path: Path) -> tuple[list[str], int]:
    """The names, and the number of lines up to the first data row."""
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    rows = [(cells, line) for cells, line in rows if any(cells) and not cells[0].lower().startswith("sep=")] or rows
    if start := header_position([cells for cells, _ in rows]):
        log.info("%s: the header is on line %d; the lines above it are skipped.", path, rows[start][1])
    return rows[start]


def header_position(rows: list[list[str]]) -> int:
    """Titles above the header fill few cells."""
    filled = [1 + sum(map(bool, cells[1:])) for cells in rows]  # a saved row index has no name
    usual = sorted(filled)[len(filled) // 2]
    # One short of the usual count, so that a header that lacks a name is refused rather than skipped.
    needed = usual - 1 if usual > 3 else usual
    return next(index for index, count in enumerate(filled) if count >= needed)


def _read_body(path: Path, head: list[str], separator: str, skip: int, width: int) -> pl.DataFrame:
    schema = {f"column_{number}": pl.String for number in range(1, width + 1)}
    if not any(line.endswith("\r") or f'{separator} "' in line for line in head):
        try:
            # The header is read too, so that the first row has the full width.
            return pl.read_csv(
                path, has_header=False, separator=separator, skip_lines=skip - 1, schema=schema, glob=False
            ).slice(1)
        except pl.exceptions.PolarsError:
            pass  # the slower reader takes loose quoting, and names the line that it cannot take
    rows = _loose_rows(path, separator, skip, width)
    batches = iter(lambda: list(itertools.islice(rows, _BATCH_ROWS)), [])
    return pl.concat([pl.DataFrame(schema=schema), *(pl.DataFrame(batch, schema, orient="row") for batch in batches)])


def _loose_rows(path: Path, separator: str, skip: int, width: int) -> Iterator[list[str]]:
    with _open(path) as stream:
        reader = csv.reader(
            itertools.islice(stream, skip, None), delimiter=separator, skipinitialspace=True, strict=True
        )
        line = skip + 1
        try:
            for row in reader:
                if any(cell.strip() for cell in row[width:]):
                    raise InputError(
                        f"{path}, line {line}: {len(row)} fields, but the header has {width}: "
                        f"{separator.join(row)[:200]!r}. Put quotes around values that hold {separator!r}."
                    )
                yield row[:width] + [""] * (width - len(row))
                line = skip + reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{path}, line {line}: a quote is misplaced or never closed ({error}).") from error


def tidy(table: pl.DataFrame) -> pl.DataFrame:
    stripped = pl.col(pl.String).str.strip_chars()
    table = table.lazy().with_columns(pl.when(~stripped.is_in(MISSING)).then(stripped)).collect()
    if table.width and all(column.has_nulls() for column in table):
        return table.filter(pl.any_horizontal(pl.all().is_not_null()))
    return table
