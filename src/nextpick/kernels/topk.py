"""The best few of many, inside kernels. A score and its item travel as one integer key."""

import numpy as np

from nextpick.kernels.arrays import Array, helper, inlined

_FEW = 32  # keys that are put in order by counting, which vectorises and has no branch to miss
_LOWEST = -(2**63)
WORKSPACE = _FEW + 128


@inlined
def sort_key(score: float, code: int) -> int:
    """An integer that is larger for a higher score, then for a lower code."""
    bits = np.int64(np.float32(score + np.float32(0)).view(np.int32))
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32 | (0x7FFFFFFF - code)  # type: ignore[return-value]


@inlined
def key_code(key: int) -> int:
    return 0x7FFFFFFF - (key & 0xFFFFFFFF)


@inlined
def key_score(key: int) -> float:
    bits = key >> 32
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF)).view(np.float32)  # type: ignore[return-value]


@helper
def select_top(keys: Array, count: int, k: int, ordered: bool, workspace: Array) -> int:
    """Move the k largest of keys[:count] to the front, and return how many there are.

    They come largest first if `ordered`; otherwise only the last is in its place. This is a quicksort that skips the
    parts that do not matter. `workspace` is int64, of length WORKSPACE.
    """
    k = min(k, count)
    low, high, waiting = 0, count if k else 0, _FEW
    while True:
        while high - low > _FEW:
            middle = _partition(keys, low, high)
            if middle + 1 >= k:
                high = middle if ordered or middle >= k else low
            elif not ordered:
                low = middle + 1
            elif 2 * middle < low + high:  # the longer part waits, which bounds how many do
                workspace[waiting], workspace[waiting + 1], high = middle + 1, high, middle
                waiting += 2
            else:
                workspace[waiting], workspace[waiting + 1], low = low, middle, middle + 1
                waiting += 2
        if high - low > 1:
            for at in range(_FEW):
                workspace[at] = _LOWEST
            first, size = np.uint64(low), np.uint64(high - low)
            for at in range(size):
                workspace[at], keys[first + at] = keys[first + at], _LOWEST
            for at in range(size):
                key, larger = workspace[at], np.uint64(0)
                for other in range(_FEW):
                    larger += np.uint64(workspace[other] > key)
                keys[first + larger] = key
            for at in range(low + 1, high):
                if keys[at] == _LOWEST:  # equal keys went to one place
                    keys[at] = keys[at - 1]
        if waiting == _FEW:
            return k
        waiting -= 2
        low, high = workspace[waiting], workspace[waiting + 1]


@helper
def _partition(keys: Array, low: int, high: int) -> int:
    """Put the median of three keys in its place, with the larger ones before it. Returns that place."""
    a, b, c = low + (high - low) // 8, (low + high) // 2, high - 1 - (high - low) // 8
    pivot = max(min(keys[a], keys[b]), min(max(keys[a], keys[b]), keys[c]))
    keys[a if keys[a] == pivot else b if keys[b] == pivot else c] = keys[high - 1]
    split = np.uint64(low)
    for at in range(np.uint64(low), np.uint64(high - 1)):
        key = keys[at]
        keys[at] = keys[split]
        keys[split] = key
        split += np.uint64(key > pivot)
    keys[high - 1] = keys[split]
    keys[split] = pivot
    return np.int64(split)  # type: ignore[return-value]
