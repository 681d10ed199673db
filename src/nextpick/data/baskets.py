"""From a log's basket ids to the steps of its histories."""

import zlib

import numpy as np
import polars as pl

from nextpick.data.durations import DAY, HOUR
from nextpick.data.ids import Ids, id_keys
from nextpick.data.log import Log
from nextpick.kernels.arrays import Array, fingerprints
from nextpick.runtime.long_tables import counted, nulled

TAG = "basket"  # among a log's values: a short hash of the basket's id, by which later files are matched
CHECKOUT = HOUR  # the lines of one basket lie no further apart than this
_PLACEHOLDER = r"(?i)^(\W*(none|null|nan|n\W?a|undefined|unknown|not.?set)?\W*|-1)$"
_PLACEHOLDER_USERS = 10
_PLACEHOLDER_SHARE = 0.05
_PLACEHOLDER_FACTOR = 10  # one user in so many has it for longer than a checkout, or it is so many times the next
_TAG_BITS = 24  # what a float32 holds exactly


def without_placeholders(events: pl.DataFrame) -> pl.DataFrame:
    """With null for a basket id that says "none", in words or by standing on many users' rows at once."""
    baskets = events["basket"]
    counts = counted(baskets).drop_nulls().rename({"len": "rows"})
    common = counts.filter(pl.col("rows") >= max(_PLACEHOLDER_USERS, _PLACEHOLDER_SHARE * len(events)))["basket"]
    rest = counts.filter(~pl.col("basket").is_in(common.implode()))["rows"].to_numpy().max(initial=0)
    shared = [_is_shared(events, basket, rest if len(common) == 1 else len(events)) for basket in common]
    placeholders = common.filter(pl.Series(shared, dtype=pl.Boolean))
    if not baskets.dtype.is_integer():
        placeholders = placeholders.append(
            counts["basket"].filter(id_keys(counts["basket"]).str.contains(_PLACEHOLDER))
        )
    if placeholders.is_empty():
        return events
    return events.with_columns(nulled(baskets, placeholders))


def _is_shared(events: pl.DataFrame, basket: object, next_largest: int) -> bool:
    """Each user's first basket may be number 1. But that is one checkout for each, and number 2 is common too."""
    clock = "time" if "time" in events.columns else "order"
    rows = events.lazy().filter(pl.col("basket") == basket)
    moment = pl.col(clock).to_physical()
    by_user = rows.group_by("user").agg(moment.max() - moment.min(), pl.len()).collect(engine="streaming")
    spans = by_user[clock]
    if len(spans) < _PLACEHOLDER_USERS:
        return False
    longest_checkout = CHECKOUT if clock == "time" else 0
    drawn_out = (spans > longest_checkout).sum()
    return _PLACEHOLDER_FACTOR * drawn_out >= len(spans) or by_user["len"].sum() > _PLACEHOLDER_FACTOR * next_largest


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
