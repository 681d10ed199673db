"""Flat arrays with offsets, and the decorator that compiles kernels over them."""

import threading
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from nextpick.kernels.cache import give_cache

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

NOTHING = -1  # the item code for "an empty basket"
_KERNEL_OPTIONS: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
_HELPER_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "fastmath": False,  # or it would round as whichever kernel called it first does
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
}
_per_thread = threading.local()


def kernel(function: Function) -> Function:
    """Compile a `function` on first use and cache it. Kernels are serial and free of the GIL, to run side by side."""
    return _cached(function)


def helper(function: Function) -> Function:
    """Compile a `function` for kernels to call. It cannot allocate, and so does not count references to its arrays."""
    return cast(Function, numba.njit(**_HELPER_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A `helper` whose `function` is for an inner loop."""
    return cast(Function, numba.njit(forceinline=True, **_HELPER_OPTIONS)(function))


def vector_kernel(function: Function) -> Function:
    """A `kernel` whose `function` may have its float sums regrouped, so that they vectorise."""
    return _cached(function, fastmath={"reassoc"})


def fused_kernel(function: Function) -> Function:
    """A `kernel` whose `function` may multiply and add in one instruction. Its sums keep their order."""
    return _cached(function, fastmath={"contract"})


def _cached(function: Function, **options: Any) -> Function:
    compiled = numba.njit(**_KERNEL_OPTIONS, **options)(function)
    give_cache(compiled)
    return cast(Function, compiled)


def scratch(size: int) -> Array:
    """At least `size` int32 zeros for one kernel call, which must leave them zero.

    A thread keeps its own, since clearing an array by item would cost more than answering a request.
    """
    zeros = getattr(_per_thread, "zeros", None)
    if zeros is None or len(zeros) <= size:
        zeros = np.zeros(size + size // 8 + 1, np.int32)
        _per_thread.zeros = zeros
    return zeros


class Ragged(NamedTuple):
    """One list per row: row r is `values[offsets[r]:offsets[r + 1]]`."""

    offsets: Array  # int64, rows + 1
    values: Array  # int32

    @classmethod
    def of(cls, rows: Iterable[Sequence[int]]) -> "Ragged":
        """From `rows` that are plain lists."""
        lists = list(rows)
        values = np.array([value for row in lists for value in row], np.int32)
        return cls(offsets_of([len(row) for row in lists]), values)

    @classmethod
    def empty(cls, rows: int) -> "Ragged":
        """So many `rows`, with no values."""
        return cls(np.zeros(rows + 1, np.int64), np.zeros(0, np.int32))

    @classmethod
    def own_rows(cls, rows: slice) -> "Ragged":
        """Each of these `rows` holds its own number, to keep an item out of its own neighbours."""
        return cls(np.arange(rows.stop - rows.start + 1), np.arange(rows.start, rows.stop, dtype=np.int32))

    @classmethod
    def ranges(cls, starts: Array, ends: Array) -> "Ragged":
        """Each row counts from its entry of `starts` to just before its entry of `ends`."""
        offsets, values = spans(starts, ends)
        return cls(offsets, values.astype(np.int32))

    @classmethod
    def distinct(cls, row: Array, values: Array, rows: int) -> "Ragged":
        """Each row's distinct values in ascending order.

        Args:
            row: The row of each value, in any order.
            values: None is negative.
            rows: How many rows there are.
        """
        pairs = np.sort(_paired(row, values))
        pairs = pairs[run_starts(pairs)]
        lengths = np.bincount(pairs >> 32, minlength=rows)
        return cls(offsets_of(lengths), (pairs & 0xFFFFFFFF).astype(np.int32))

    @classmethod
    def concat(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """The rows of all `parts`, in order."""
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(offsets_of(lengths), np.concatenate([part.values for part in parts]))

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        """The number of values in each row."""
        return self.offsets[1:] - self.offsets[:-1]

    def take(self, rows: Array) -> "Ragged":
        """The given `rows`, with an empty one for -1."""
        offsets, index = spans(*row_ranges(self.offsets, rows))
        return Ragged(offsets, self.values[index])

    def where(self, keep: Array) -> "Ragged":
        """The same rows, with only the values in the mask `keep`."""
        return Ragged(offsets_of(keep)[self.offsets], self.values[keep])

    def union(self, other: "Ragged") -> "Ragged":
        """Each row's distinct values from here and from the same row of `other`, ascending."""
        row = np.concatenate([row_ids(self.offsets), row_ids(other.offsets)])
        return Ragged.distinct(row, np.concatenate([self.values, other.values]), self.rows)

    def contains(self, row: Array, values: Array) -> Array:
        """Whether each of the `values` is in the row that `row` gives for it. Each row here must be ascending."""
        if not len(self.values):
            return np.zeros(len(values), bool)
        pairs = _paired(row_ids(self.offsets), self.values)
        sought = _paired(row, values)
        return pairs.take(np.searchsorted(pairs, sought), mode="clip") == sought

    def to_lists(self) -> list[list[int]]:
        """The rows as plain lists."""
        return [self.values[start:end].tolist() for start, end in pairwise(self.offsets)]


def _paired(row: Array, values: Array) -> Array:
    """One int64 for each pair, which sorts by row and then by value."""
    return row.astype(np.int64) << 32 | values


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    """Where rows of these `lengths` start, and last where the final one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def slices(count: int, size: int) -> list[slice]:
    """Cut `count` positions into runs of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def runs_of(offsets: Array, size: int) -> list[slice]:
    """Cut the rows that `offsets` bound into runs of about `size` values. There is one run at least."""
    starts = np.searchsorted(offsets, np.arange(size, offsets[-1], size))
    bounds = sorted({0, *starts.tolist(), len(offsets) - 1})
    return [slice(start, end) for start, end in pairwise(bounds)] or [slice(0, 0)]


def row_ids(offsets: Array) -> Array:
    """The row that each value belongs to, from the rows' `offsets`."""
    return np.arange(len(offsets) - 1, dtype=np.int32).repeat(offsets[1:] - offsets[:-1])


def positions_in_rows(offsets: Array) -> Array:
    """Each value's position in its row, from 0, given the rows' `offsets`."""
    return np.arange(offsets[-1]) - offsets[:-1].repeat(offsets[1:] - offsets[:-1])


def spans(starts: Array, ends: Array) -> tuple[Array, Array]:
    """The offsets and the concatenated indices of the ranges from `starts` to just before `ends`."""
    offsets = offsets_of(ends - starts)
    return offsets, np.repeat(starts - offsets[:-1], ends - starts) + np.arange(offsets[-1])


def row_ranges(offsets: Array, rows: Array) -> tuple[Array, Array]:
    """Where the given `rows` start and end, by their `offsets`. Row -1 is empty."""
    return offsets[np.maximum(rows, 0)], offsets[rows + 1]


def run_starts(*keys: Array) -> Array:
    """True where any of the arrays in `keys` differs from its entry before."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def weighted_sum(arrays: Sequence[Array], weights: Sequence[float]) -> Array:
    """The sum of `arrays` times `weights`, added in order, so that no entry depends on how many stand beside it."""
    total = np.multiply(arrays[0], weights[0], dtype=np.float64)
    for at in range(1, len(arrays)):
        total += weights[at] * arrays[at]
    return total


def uniform(*keys: Array | int) -> Array:
    """Numbers in [0, 1) that depend on the integer `keys` alone, so that no draw depends on shards or threads."""
    return (fingerprints(*keys) >> np.uint64(11)) / 2.0**53


def fingerprints(*keys: Array | int) -> Array:
    """A uint64 hash of each combination of the integer `keys`, which are broadcast."""
    state = np.zeros(1, np.uint64)
    for key in keys:  # SplitMix64's finaliser, once per key
        state = state + np.asarray(key).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state
