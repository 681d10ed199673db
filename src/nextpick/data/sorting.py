"""From rows in any order to a log, a partition of the users at a time, so that neither has to fit in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from nextpick.data.encoding import Continued, at_checkouts, encode_rows
from nextpick.data.ids import Ids
from nextpick.data.log import Events, Log, partitions_of
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array, kernel, offsets_of, spans
from nextpick.runtime import spill
from nextpick.runtime.executor import map_shards
from nextpick.runtime.long_tables import row_slices

_SORTING_WEIGHT = 4  # with baskets and returns, it takes some 300 bytes an event
_BUCKETS = 2**16  # NumPy sorts 16 bits in linear time


@dataclass(frozen=True)
class Bucketed:
    """Encoded events in runs. Within a run they are in the order of their buckets, each of which is a range of users.

    Attributes:
        events: All runs.
        run_offsets: Where each run starts, and where the last one ends.
        width: The users in a bucket.
        counts: The events in each bucket.
    """

    events: Events
    run_offsets: Array
    width: int
    counts: Array

    @classmethod
    def of(cls, frame: pl.DataFrame, schema: Schema, users: Ids, items: Ids) -> "Bucketed":
        """The rows of a `frame`, encoded by the `schema` and the ids of its `users` and `items`."""
        width = len(users) // _BUCKETS + 1
        baskets = Ids().extended(frame["basket"]) if schema.baskets and "basket" in frame.columns else None

        def encoded(rows: slice) -> tuple[Events, Array]:
            part = frame[rows]
            events = encode_rows(part, schema, users.encode(part["user"]), items.encode(part["item"]), baskets)
            bucket = (events.row // width).astype(np.uint16)
            if (bucket[1:] < bucket[:-1]).any():
                events = events.where(np.argsort(bucket, kind="stable"))
            return events, np.bincount(bucket, minlength=_BUCKETS)

        columns: list[spill.Filler] = []
        counts = np.zeros(_BUCKETS, np.int64)
        lengths = []
        for run, run_counts in map_shards(encoded, row_slices(len(frame))):
            columns = columns or [spill.Filler(len(frame), column.dtype) for column in run.columns]
            for whole, column in zip(columns, run.columns, strict=True):
                whole.add(column)
            counts += run_counts
            lengths.append(len(run.row))
        return cls(run.with_columns([whole.filled for whole in columns]), offsets_of(lengths), width, counts)

    def of_users(self, users: slice) -> Events:
        """The events of the `users` of some whole buckets. Their rows count from the first of those."""
        bounds = (_first_from(self.events.row, self.run_offsets, code) for code in (users.start, users.stop))
        events = self.events.where(spans(*bounds)[1])
        return at_checkouts(replace(events, row=events.row - np.int32(users.start)))

    def partitions(self, stored: Log) -> list[slice]:
        """Runs of whole buckets that have few enough events, with those that are `stored`, to sort in memory."""
        bounds = np.minimum(np.arange(_BUCKETS + 1) * self.width, stored.rows)
        runs = partitions_of(offsets_of(self.counts) + stored.offsets[bounds], _SORTING_WEIGHT)
        return [slice(int(bounds[run.start]), int(bounds[run.stop])) for run in runs if bounds[run.start] < stored.rows]


Step = Callable[[Log, Log | None, Events, Events | None, Schema], Continued]  # like `continued`


def by_partitions(
    step: Step, stored: Log, settled: Log | None, events: Bucketed, returns: Events | None, schema: Schema
) -> Continued:
    """What a `step` gives for all users, from what it gives for each partition of them.

    Args:
        step: Makes one partition's log of the other arguments' shares.
        stored: The log so far, with a row for each user.
        settled: Its earlier returns, and the purchases that they took back.
        events: The further events.
        returns: The further returns, if any.
        schema: By which all of these were encoded.
    """

    def partition(users: slice) -> Continued:
        before = Continued(stored.part(users), None if settled is None else settled.part(users))
        added = events.of_users(users)
        undone = None
        if returns is not None and (inside := (users.start <= returns.row) & (returns.row < users.stop)).any():
            undone = returns.where(inside)
            undone = replace(undone, row=undone.row - np.int32(users.start))
        if len(before.log) and not len(added.row) and undone is None:
            return before
        return step(before.log, before.settled, added, undone, schema)

    results: list[Continued] = []
    settled_parts: list[Log] = []

    def logs() -> Iterator[Log]:
        for result in map_shards(partition, events.partitions(stored)):
            yield result.log
            settled_parts.append(Log.empty(result.log.rows) if result.settled is None else result.settled)
            results.append(replace(result, log=Log.empty(0), settled=None))

    log = Log.joined(logs(), stored.rows, len(stored) + len(events.events.row))
    n_settled = sum(map(len, settled_parts))
    return Continued(
        log=log,
        settled=Log.joined(settled_parts, stored.rows, n_settled) if n_settled else None,
        known=sum(result.known for result in results),
        merged=sum(result.merged for result in results),
        returned=sum(result.returned for result in results),
    )


@kernel
def _first_from(row: Array, run_offsets: Array, code: int) -> Array:
    """For each run, the position of its first event whose `row` is `code` or more. No bucket may straddle that."""
    low = run_offsets[:-1].copy()
    for run in range(len(low)):
        high = run_offsets[run + 1]
        while low[run] < high:
            middle = (low[run] + high) // 2
            if row[middle] < code:
                low[run] = middle + 1
            else:
                high = middle
    return low
