"""Numbers in a few ranges of about equal size."""

import numpy as np

from nextpick.kernels.arrays import Array, run_starts


def range_starts(values: Array, ranges: int) -> Array:
    """The lowest of the `values` in each of at most so many `ranges`, rising. NaN is left out.

    Equal values go together, by their middle rank, so that a flag is parted however rare either side is.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    middle_ranks = np.cumsum(counts) - counts / 2
    return distinct[run_starts(middle_ranks * ranges // counts.sum())]
