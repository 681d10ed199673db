"""From a log's basket ids to the steps of its histories."""

import zlib

import numpy as np
import polars as pl

from nextpick.data.durations import DAY, HOUR
from nextpick.data.ids import Ids, id_keys
from nextpick.data.log import Log
from nextpick.kernels.arrays import Array, fingerprints

TAG = "basket"  # among a log's values: a short hash of the basket's id, by which later files are matched
CHECKOUT = HOUR  # the lines of one basket lie no further apart than this
_TAG_BITS = 24  # what a float32 holds exactly


def encode_baskets(frame: pl.DataFrame, every: Ids | None = None) -> tuple[Array, Array]:
    """The basket of each row of the `frame` as a code from 1, or 0 for none, and as a tag, or NaN for none.

    The codes are those among `every` basket, where the frame is a part of a log.
    """
    if "basket" not in frame.columns:
        return np.zeros(len(frame), np.int32), np.full(len(frame), np.nan, np.float32)
    ids = Ids().extended(frame["basket"])
    codes = ids.encode(frame["basket"]) + 1
    tags = np.append(np.float32("nan"), _tags(ids.values))[codes]
    if every is not None:
        codes = np.append(np.int32(0), every.encode(ids.values) + 1)[codes]
    return codes, tags


def tags_of(log: Log) -> Array:
    """Each event's tag, or NaN where its basket is not known."""
    return log.values[TAG] if TAG in log.values else np.full(len(log), np.nan, np.float32)


def checkout_times(row: Array, basket: Array, event: Array, time: Array) -> Array:
    """Lines that a till stamped some minutes apart get their basket's first time, so that no cut falls between them.

    The arguments give each line's user code, basket code (0 for none), event code and time.
    A basket id that comes back on another day, or hours later, moves nothing.
    """
    if not basket.any():
        return time
    lines = pl.DataFrame({"row": row, "basket": basket, "event": event, "day": time // DAY, "time": time})
    keys = ["row", "basket", "event", "day"]
    start = pl.col("time").min().over(keys)
    at_checkout = (pl.col("basket") > 0) & (pl.col("time") - start <= CHECKOUT)
    return lines.select(pl.when(at_checkout).then(start).otherwise("time")).to_series().to_numpy(writable=True)


def _tags(ids: pl.Series) -> Array:
    """The same in every release, and whether an id comes as a number or as text."""
    keys = id_keys(ids)
    numbers = keys.cast(pl.Int64, strict=False)
    is_text = (numbers.cast(pl.String) != keys).fill_null(True)
    values = numbers.fill_null(0).to_numpy(writable=True)
    values[is_text.to_numpy()] = [zlib.crc32(key.encode()) for key in keys.filter(is_text)]
    return (fingerprints(values) >> np.uint64(64 - _TAG_BITS)).astype(np.float32)
