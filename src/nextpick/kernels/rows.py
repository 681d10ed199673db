"""Sums, shares and ranks within the rows that offsets bound."""

import numpy as np

from nextpick.kernels.arrays import Array, kernel


@kernel
def ranks(offsets: Array, scores: Array, rival_offsets: Array, rivals: Array) -> Array:
    """For each of the `scores`, how many `rivals` in its row are higher. `offsets` and `rival_offsets` bound the rows.

    Counting vectorises, and beats sorting at these lengths.
    """
    result = np.empty(len(scores), np.float32)
    for row in range(len(offsets) - 1):
        row_scores = scores[offsets[row] : offsets[row + 1]]
        row_rivals = rivals[rival_offsets[row] : rival_offsets[row + 1]]
        for at in range(len(row_scores)):
            if at and row_scores[at] == row_scores[at - 1]:
                result[offsets[row] + at] = result[offsets[row] + at - 1]
                continue
            score = row_scores[at]
            higher = np.int32(0)
            for other in range(len(row_rivals)):
                higher = np.int32(higher + np.int32(row_rivals[other] > score))
            result[offsets[row] + at] = higher
    return result


def row_sums(offsets: Array, values: Array) -> Array:
    """The sum of the `values` between each two `offsets`, along the last axis."""
    return _reduce_rows(np.add, offsets, values)


def row_maxima(offsets: Array, values: Array) -> Array:
    """The highest of the `values` between each two `offsets`, along the last axis. An empty row gives 0."""
    return _reduce_rows(np.fmax, offsets, values)


def _reduce_rows(operation: np.ufunc, offsets: Array, values: Array) -> Array:
    """Along the last axis, with 0 for an empty row."""
    filled = offsets[1:] > offsets[:-1]
    if np.count_nonzero(filled) == len(filled) > 0:
        return operation.reduceat(values, offsets[:-1], axis=-1, dtype=values.dtype)
    result = np.zeros((*values.shape[:-1], len(filled)), values.dtype)
    result[..., filled] = operation.reduceat(values, offsets[:-1][filled], axis=-1)
    return result


@kernel
def row_shares(offsets: Array, values: Array) -> Array:
    """Each of the `values` over its row's sum, as float32. `offsets` bound the rows."""
    shares = np.empty(len(values), np.float32)
    for row in range(len(offsets) - 1):
        total = 0.0
        for at in range(offsets[row], offsets[row + 1]):
            total += values[at]
        for at in range(offsets[row], offsets[row + 1]):
            shares[at] = values[at] / (total if total > 0 else 1.0)
    return shares


@kernel
def over_row_maxima(offsets: Array, table: Array, lines: Array, skipped: Array) -> Array:
    """These `lines` of a `table`, with each value over the largest size between its two `offsets`.

    NaN is never the largest, nor is a value in the mask `skipped`, which may be empty.
    """
    shares = np.empty((len(lines), table.shape[1]), np.float32)
    for line in range(len(lines)):
        values = table[lines[line]]
        for row in range(len(offsets) - 1):
            start = np.uint64(offsets[row])
            end = np.uint64(offsets[row + 1])
            largest = np.float32(0)
            for at in range(start, end):
                if abs(values[at]) > largest and not (len(skipped) and skipped[at]):
                    largest = abs(values[at])
            factor = np.float32(1 / largest if largest > 1e-30 else 0)
            for at in range(start, end):
                shares[line, at] = values[at] * factor
    return shares


@kernel
def row_means(offsets: Array, values: Array) -> Array:
    """The float32 mean of the `values` between each two `offsets`, skipping NaN. A row with no others gives NaN."""
    means = np.empty(len(offsets) - 1, np.float32)
    for row in range(len(means)):
        total = 0.0
        count = 0
        for at in range(offsets[row], offsets[row + 1]):
            if not np.isnan(values[at]):
                total += values[at]
                count += 1
        means[row] = total / count
    return means


@kernel
def lowest_in_rows(offsets: Array, keys: Array, count: int) -> Array:
    """A mask of the `count` lowest finite `keys` between each two `offsets`. It is quick for a small `count`."""
    chosen = np.zeros(len(keys), np.bool_)
    for row in range(len(offsets) - 1):
        for _ in range(min(count, offsets[row + 1] - offsets[row])):
            lowest = np.inf
            place = -1
            for at in range(offsets[row], offsets[row + 1]):
                if keys[at] < lowest and not chosen[at]:
                    lowest = keys[at]
                    place = at
            if place >= 0:
                chosen[place] = True
    return chosen
