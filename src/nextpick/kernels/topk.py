"""The best few of many, inside kernels. A score and its item travel as one integer key."""

import numpy as np

from nextpick.kernels.arrays import Array, helper, inlined

_FEW = 32  # keys that are put in order by counting, which vectorises and has no branch to miss
_LOWEST = -(2**63)
WORKSPACE = _FEW + 128


@inlined
def buffer_size(k: int) -> int:
    """How many keys to gather before `select_top` cuts them down to `k` again."""
    return 2 * k + 64


@inlined
def sort_key(score: float, code: int) -> int:
    """An integer that is larger for a higher `score`, then for a lower item `code`."""
    bits = np.int64(np.float32(score + np.float32(0)).view(np.int32))
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32 | (0x7FFFFFFF - code)  # type: ignore[return-value]


@inlined
def key_code(key: int) -> int:
    """The item code that `sort_key` put into a `key`."""
    return 0x7FFFFFFF - (key & 0xFFFFFFFF)


@inlined
def key_score(key: int) -> float:
    """The score that `sort_key` put into a `key`."""
    bits = key >> 32
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF)).view(np.float32)  # type: ignore[return-value]


@helper
def select_top(keys: Array, count: int, k: int, ordered: bool, workspace: Array) -> int:
    """Move the largest keys to the front, and return how many there are.

    This is a quicksort that skips the parts that do not matter.

    Args:
        keys: int64, from `sort_key`.
        count: How many of them are in use.
        k: How many to keep.
        ordered: Whether they must come largest first. Otherwise only the last is in its place.
        workspace: int64, of length WORKSPACE. Past its first few entries, it is a stack of ranges yet to be sorted.
    """
    k = min(k, count)
    low = 0
    high = count if k else 0
    stack_top = _FEW
    while True:
        while high - low > _FEW:
            middle = _partition(keys, low, high)
            if middle + 1 >= k:
                high = middle if ordered or middle >= k else low
            elif not ordered:
                low = middle + 1
            elif 2 * middle < low + high:  # the longer part waits, which bounds how many do
                workspace[stack_top] = middle + 1
                workspace[stack_top + 1] = high
                stack_top += 2
                high = middle
            else:
                workspace[stack_top] = low
                workspace[stack_top + 1] = middle
                stack_top += 2
                low = middle + 1
        if high - low > 1:
            _sort_few(keys, low, high, workspace)
        if stack_top == _FEW:
            return k
        stack_top -= 2
        low = workspace[stack_top]
        high = workspace[stack_top + 1]


@inlined
def _sort_few(keys: Array, low: int, high: int, workspace: Array) -> None:
    """Put keys[low:high] in falling order: each goes behind as many as are larger."""
    for at in range(_FEW):
        workspace[at] = _LOWEST
    first = np.uint64(low)
    size = np.uint64(high - low)
    for at in range(size):
        workspace[at] = keys[first + at]
        keys[first + at] = _LOWEST
    for at in range(size):
        key = workspace[at]
        larger = np.uint64(0)
        for other in range(_FEW):
            larger += np.uint64(workspace[other] > key)
        keys[first + larger] = key
    for at in range(low + 1, high):
        if keys[at] == _LOWEST:  # equal keys went to one place
            keys[at] = keys[at - 1]


@helper
def _partition(keys: Array, low: int, high: int) -> int:
    """Put the median of three keys in its place, with the larger ones before it. Returns that place."""
    left = low + (high - low) // 8
    centre = (low + high) // 2
    right = high - 1 - (high - low) // 8
    pivot = max(min(keys[left], keys[centre]), min(max(keys[left], keys[centre]), keys[right]))
    pivot_at = right
    if keys[left] == pivot:
        pivot_at = left
    elif keys[centre] == pivot:
        pivot_at = centre
    keys[pivot_at] = keys[high - 1]
    split = np.uint64(low)
    for at in range(np.uint64(low), np.uint64(high - 1)):
        key = keys[at]
        keys[at] = keys[split]
        keys[split] = key
        split += np.uint64(key > pivot)
    keys[high - 1] = keys[split]
    keys[split] = pivot
    return np.int64(split)  # type: ignore[return-value]
