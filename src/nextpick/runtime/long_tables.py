"""Tables that may be longer than the memory: their columns are mapped files, and are rewritten a slice at a time.

Polars reads such a table in place, and a mask of its rows takes a bit for each. But `filter`, `select`, `drop`,
`rename`, `concat` and `unique` may copy whole columns, so a log goes through the functions here instead.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import polars as pl

from nextpick.runtime import spill
from nextpick.runtime.executor import map_shards
from nextpick.runtime.memory import working_memory

Rows = TypeVar("Rows", pl.DataFrame, pl.Series)
Change = Callable[[pl.DataFrame], pl.DataFrame]

SLICE_ROWS = 2**20
_SAMPLED_RUNS = 64
_BATCHES_PER_SLICE = 4  # Polars holds several ahead
_BYTES_PER_NUMBER = 32  # of working memory, for each number that is counted in an array
_HASH_PARTS = 16
_ALIGNMENT = 64  # bytes, as Arrow wants
_LEAST_EXTENT = 2**26  # bytes of a scratch file
_STAY = (pl.Enum, pl.Categorical, pl.Object, pl.Null, pl.Int128, pl.UInt128)  # Arrow cannot lend these to Polars


class Shelf:
    """Keeps the pieces of a table in memory while they are few, and then in scratch files."""

    def __init__(self) -> None:
        self._bytes = 0
        self._free = np.zeros(0, np.uint8)  # the rest of the latest file
        self._lock = threading.Lock()

    def put(self, piece: pl.DataFrame) -> pl.DataFrame:
        """The same rows as the `piece`."""
        self._bytes += int(piece.estimated_size()) + 16 * piece.height * piece.dtypes.count(pl.String())
        if self._bytes <= spill.SMALL or self._bytes <= self._room:
            return piece
        return pl.DataFrame([column.rechunk() if _stays(column.dtype) else self._on_disk(column) for column in piece])

    def stacked(self, pieces: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """The rows of all `pieces`, of which there is one at least. Only one is in memory at a time."""
        return concatenated([self.put(piece) for piece in pieces])

    @cached_property
    def _room(self) -> int:
        return spill.memory_for_arrays()

    def _on_disk(self, column: pl.Series) -> pl.Series:
        import pyarrow as pa

        if column.dtype.is_numeric() or column.dtype.is_temporal():  # the usual case, which needs no packing
            array = column.rechunk().to_arrow()
            array = pa.concat_arrays([array]) if array.offset or array.nbytes < array.get_total_buffer_size() else array
            buffers = [None if buffer is None else pa.py_buffer(self._placed(buffer)) for buffer in array.buffers()]
            return pl.Series(column.name, pa.Array.from_buffers(array.type, len(array), buffers))
        packed = self._placed(column.to_frame().write_ipc(None, record_batch_size=SLICE_ROWS).getbuffer())
        table = pa.ipc.open_file(pa.py_buffer(packed)).read_all()
        return pl.from_arrow(table, rechunk=False).to_series()  # type: ignore[union-attr]

    def _placed(self, content: Any) -> np.ndarray:
        with self._lock:
            if len(content) > len(self._free):
                self._free = spill.on_disk(max(len(content), _LEAST_EXTENT, self._bytes // 8), np.uint8)
            place = self._free[: len(content)]
            self._free = self._free[-(-len(content) // _ALIGNMENT) * _ALIGNMENT :]
        place[:] = np.frombuffer(content, np.uint8)
        return place


def _stays(kind: pl.DataType) -> bool:
    return kind in _STAY or "Int128" in str(kind)  # also within a list


def batches(scan: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """The rows of a `scan` as they stream, after an empty frame with its columns."""
    yield pl.DataFrame(schema=scan.collect_schema())
    yield from scan.collect_batches(chunk_size=SLICE_ROWS // _BATCHES_PER_SLICE)


def concatenated(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The rows of all `tables`, with the columns of any of them, in types that hold all their values."""
    forms = {str(table.schema): table.clear() for table in tables}
    schema = pl.concat(forms.values(), how="diagonal_relaxed").schema
    filled = [table for table in tables if table.height]
    shelf = Shelf()

    def column_of(table: pl.DataFrame, name: str) -> pl.Series:
        if name in table and table[name].dtype == schema[name]:
            return table[name]
        value = (pl.col(name) if name in table else pl.repeat(None, pl.len())).cast(schema[name]).alias(name)
        return shelf.stacked(table[rows].select(value) for rows in row_slices(len(table))).to_series()

    if not filled:
        return pl.DataFrame(schema=schema)
    return pl.DataFrame([pl.concat([column_of(table, name) for table in filled], rechunk=False) for name in schema])


def is_long(rows: pl.DataFrame | pl.Series) -> bool:
    """Whether there are more `rows` than one slice holds."""
    return len(rows) > SLICE_ROWS


def row_slices(count: int) -> list[slice]:
    """Those of a table with `count` rows. There is one at least."""
    return [slice(start, start + SLICE_ROWS) for start in range(0, max(count, 1), SLICE_ROWS)]


def rewritten(table: pl.DataFrame, change: Change) -> pl.DataFrame:
    """The `table` after a `change` that takes each row by itself."""
    return _by_slices(len(table), lambda rows: change(table[rows]))


def computed(rows: Rows, compute: Callable[[Rows], pl.Series]) -> pl.Series:
    """A column that `compute` makes of some `rows`, each by itself."""
    if not is_long(rows):
        return compute(rows)
    return _by_slices(len(rows), lambda part: compute(rows[part]).to_frame()).to_series()


def filtered(table: pl.DataFrame, keep: pl.Series) -> pl.DataFrame:
    """The rows of the `table` that `keep` marks."""
    return _by_slices(len(table), lambda rows: table[rows].filter(keep[rows]))


def nulled(values: pl.Series, unwanted: pl.Series) -> pl.Series:
    """The `values`, with null in place of each that is among the `unwanted`."""
    if unwanted.is_empty():
        return values
    return computed(values, lambda part: part.set(part.is_in(unwanted.to_list()).fill_null(False), None))


def without_columns(table: pl.DataFrame, *names: str) -> pl.DataFrame:
    """The `table`'s other columns than those with these `names`."""
    return pl.DataFrame([column for column in table if column.name not in names])


def renamed(table: pl.DataFrame, new_name: Callable[[str], str]) -> pl.DataFrame:
    """The `table` with each column under its `new_name`."""
    return pl.DataFrame([column.alias(new_name(column.name)) for column in table])


def distinct(rows: Rows) -> Rows:
    """The distinct `rows`, in no order."""
    if not is_long(rows):
        return rows.unique()
    if isinstance(rows, pl.Series):
        return counted(rows).to_series()
    return _merged_by_slices(rows, pl.DataFrame.unique, pl.DataFrame.unique)


def counted(values: pl.Series) -> pl.DataFrame:
    """The distinct `values` in no order, with the number of each as `len`."""
    if is_long(values) and values.dtype.is_integer() and values.dtype not in _STAY and not values.has_nulls():
        low, high = cast(tuple[int, int], (values.min(), values.max()))
        if low >= 0 and high < min(
            len(values), working_memory() // _BYTES_PER_NUMBER
        ):  # an array is far quicker than hashing
            counts = np.zeros(high + 1, np.int64)
            for rows in row_slices(len(values)):
                np.add.at(counts, values[rows].to_numpy(), 1)
            present = np.flatnonzero(counts)
            return pl.DataFrame([pl.Series(values.name, present).cast(values.dtype), pl.Series("len", counts[present])])
    return _merged_by_slices(
        values.to_frame(),
        lambda part: part.group_by(values.name).agg(pl.len().cast(pl.Int64)),
        lambda parts: parts.group_by(values.name).sum(),
    )


def _merged_by_slices(table: pl.DataFrame, summarise: Change, merge: Change) -> pl.DataFrame:
    """Polars' own streaming would hold every slice's summary until the end, and a hash table of them all."""
    if not is_long(table):
        return summarise(table)
    by_hash: dict[int, list[pl.DataFrame]] = {number: [] for number in range(_HASH_PARTS)}
    for rows in row_slices(len(table)):
        summary = summarise(table[rows])
        hashes = summary.select(table.columns).hash_rows() % _HASH_PARTS
        for number, pieces in by_hash.items():
            pieces.append(summary.filter(hashes == number))
            if sum(map(len, pieces[1:])) > max(len(pieces[0]), SLICE_ROWS // _HASH_PARTS):
                pieces[:] = [merge(pl.concat(pieces))]
    return concatenated([merge(pl.concat(by_hash.pop(number))) for number in range(_HASH_PARTS)])


def spread_sample(table: pl.DataFrame) -> pl.DataFrame:
    """At most a slice of the `table`'s rows, in runs from all over."""
    if not is_long(table):
        return table
    length = max(1, SLICE_ROWS // _SAMPLED_RUNS)
    starts = np.linspace(0, len(table) - length, SLICE_ROWS // length).astype(int)
    return pl.concat([table.slice(start, length) for start in starts.tolist()])


def _by_slices(count: int, make: Callable[[slice], pl.DataFrame]) -> pl.DataFrame:
    if count <= SLICE_ROWS:
        return make(slice(None))
    shelf = Shelf()
    pieces = map_shards(lambda rows: shelf.put(make(rows)), row_slices(count))
    return concatenated(list(pieces))
