"""Flat arrays with offsets, and the decorator that compiles kernels over them."""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from nextpick.kernels.cache import KernelCache

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

NOTHING = -1  # the item code for "an empty basket"
_OUTSIDE: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
_INSIDE: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
_own = threading.local()


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Kernels are serial and free of the GIL: shards run side by side."""
    return _cached(function)


def helper(function: Function) -> Function:
    """A function for kernels to call. It cannot allocate, and so does not count references to its arrays."""
    return cast(Function, numba.njit(**_INSIDE)(function))


def inlined(function: Function) -> Function:
    """A `helper` for an inner loop."""
    return cast(Function, numba.njit(forceinline=True, **_INSIDE)(function))


def vector_kernel(function: Function) -> Function:
    """A kernel whose float sums may be regrouped, so that they vectorise."""
    return _cached(function, fastmath={"reassoc"})


def _cached(function: Function, **options: Any) -> Function:
    compiled = numba.njit(**_OUTSIDE, **options)(function)
    compiled._cache = KernelCache(compiled)  # where `cache=True` would put Numba's own
    return cast(Function, compiled)


def scratch(size: int) -> Array:
    """At least `size` int32 zeros for one kernel call, which must leave them zero.

    A thread keeps its own, since clearing an array by item would cost more than answering a request.
    """
    zeros = getattr(_own, "zeros", None)
    if zeros is None or len(zeros) <= size:
        zeros = _own.zeros = np.zeros(size + size // 8 + 1, np.int32)
    return zeros


class Ragged(NamedTuple):
    """One list per row: row r is `values[offsets[r]:offsets[r + 1]]`."""

    offsets: Array  # int64, rows + 1
    values: Array  # int32

    @classmethod
    def of(cls, rows: Iterable[Sequence[int]]) -> "Ragged":
        lists = list(rows)
        return cls(offsets_of([len(row) for row in lists]), np.array([v for row in lists for v in row], np.int32))

    @classmethod
    def empty(cls, rows: int) -> "Ragged":
        return cls(np.zeros(rows + 1, np.int64), np.zeros(0, np.int32))

    @classmethod
    def own_rows(cls, rows: slice) -> "Ragged":
        """Each of these rows holds its own number, to keep an item out of its own neighbours."""
        return cls(np.arange(rows.stop - rows.start + 1), np.arange(rows.start, rows.stop, dtype=np.int32))

    @classmethod
    def ranges(cls, starts: Array, ends: Array) -> "Ragged":
        offsets, values = spans(starts, ends)
        return cls(offsets, values.astype(np.int32))

    @classmethod
    def distinct(cls, row: Array, values: Array, rows: int) -> "Ragged":
        """Each row's distinct values in ascending order, from (row, value) pairs. Values are not negative."""
        pairs = np.sort(row.astype(np.int64) << 32 | values)
        pairs = pairs[run_starts(pairs)]
        return cls(offsets_of(np.bincount(pairs >> 32, minlength=rows)), (pairs & 0xFFFFFFFF).astype(np.int32))

    @classmethod
    def concat(cls, parts: Sequence["Ragged"]) -> "Ragged":
        return cls(offsets_of(np.concatenate([p.lengths for p in parts])), np.concatenate([p.values for p in parts]))

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def take(self, rows: Array) -> "Ragged":
        """The given rows, with an empty one for a negative number."""
        offsets, index = spans(*row_ranges(self.offsets, rows))
        return Ragged(offsets, self.values[index])

    def where(self, keep: Array) -> "Ragged":
        return Ragged(offsets_of(keep)[self.offsets], self.values[keep])

    def union(self, other: "Ragged") -> "Ragged":
        row = np.concatenate([row_ids(self.offsets), row_ids(other.offsets)])
        return Ragged.distinct(row, np.concatenate([self.values, other.values]), self.rows)

    def contains(self, row: Array, values: Array) -> Array:
        """Whether each value is in its row. Rows must be ascending."""
        if not len(self.values):
            return np.zeros(len(values), bool)
        pairs, wanted = row_ids(self.offsets).astype(np.int64) << 32 | self.values, row.astype(np.int64) << 32 | values
        return pairs.take(np.searchsorted(pairs, wanted), mode="clip") == wanted

    def to_lists(self) -> list[list[int]]:
        return [self.values[a:b].tolist() for a, b in zip(self.offsets[:-1], self.offsets[1:], strict=True)]


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def row_ids(offsets: Array) -> Array:
    """The row that each value belongs to."""
    return np.arange(len(offsets) - 1, dtype=np.int32).repeat(offsets[1:] - offsets[:-1])


def positions_in_rows(offsets: Array) -> Array:
    """Each value's position in its row, from 0."""
    return np.arange(offsets[-1]) - offsets[:-1].repeat(offsets[1:] - offsets[:-1])


def spans(starts: Array, ends: Array) -> tuple[Array, Array]:
    """The offsets and the concatenated indices of the ranges [start, end)."""
    offsets = offsets_of(ends - starts)
    return offsets, np.repeat(starts - offsets[:-1], ends - starts) + np.arange(offsets[-1])


def row_ranges(offsets: Array, rows: Array) -> tuple[Array, Array]:
    """Where the given rows start and end. Row -1 is empty."""
    return offsets[np.maximum(rows, 0)], offsets[rows + 1]


def run_starts(*keys: Array) -> Array:
    """True where any key differs from the row before."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def weighted_sum(arrays: Sequence[Array], weights: Sequence[float]) -> Array:
    """Added in order, entry by entry, so that a value does not depend on how many stand beside it."""
    total = np.multiply(arrays[0], weights[0], dtype=np.float64)
    for at in range(1, len(arrays)):
        total += weights[at] * arrays[at]
    return total


def uniform(*keys: Array | int) -> Array:
    """Numbers in [0, 1) that depend on the keys alone, so that no draw depends on shards or threads."""
    return (fingerprints(*keys) >> np.uint64(11)) / 2.0**53


def fingerprints(*keys: Array | int) -> Array:
    """A uint64 hash of each combination of integer keys."""
    state = np.zeros(1, np.uint64)
    for key in keys:  # SplitMix64's finaliser, once per key
        state = state + np.asarray(key).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state
