"""A stored log's events as a stream, in the order of their times."""

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.impressions import POSITION, attention_by_position
from nextpick.data.log import Log
from nextpick.data.schema import ROLES, Schema
from nextpick.data.stream import SHOWN, Arrivals, Stream
from nextpick.kernels.arrays import Array

_WARM_UP = 200_000  # events before a cutoff, by which the counts are in full swing there
_NEVER = np.iinfo(np.int64).max


def stream_before(data: Dataset, cutoff: int) -> Stream:
    """The stream of the latest events that the `data` has before a `cutoff`."""
    latest = np.zeros(0, np.int64)
    first_times = np.full(len(data.items), _NEVER)
    for log in (data.log, data.shown or Log.empty(0)):
        for part in log.parts():
            latest = np.append(latest, part.time[part.time < cutoff])
            latest = np.partition(latest, -_WARM_UP)[-_WARM_UP:] if len(latest) > _WARM_UP else latest
            np.minimum.at(first_times, part.item, part.time)
    start = int(latest.min(initial=cutoff))
    attention = np.ones(1, np.float32)
    if data.shown:
        attention = attention_by_position(data.log.during(start, cutoff), data.shown.during(start, cutoff))
    return replayed(Stream.starting(start, first_times, attention), data, start, cutoff)


def replayed(stream: Stream, data: Dataset, start: int, end: int) -> Stream:
    """The `stream` after the `data`'s events from `start` to just before `end`. A list comes before its clicks."""
    log = data.log.during(start, end)
    parts = [(log.row, log.item, channels_of(data.schema)[log.event], log.time, np.ones(len(log), np.float32))]
    if data.shown:
        shown = data.shown.during(start, end)
        weights = stream.attention_at(shown.values[POSITION])
        parts.insert(0, (shown.row, shown.item, np.full(len(shown), SHOWN, np.int8), shown.time, weights))
    user, item, channel, time, weight = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(time, kind="stable")
    return stream.after(Arrivals(user[order].astype(np.int64), item[order], channel[order], time[order], weight[order]))


def rows_before(stream: Stream, moments: Array) -> Array:
    """How many events of a replayed `stream` came before each of the `moments`."""
    return np.searchsorted(stream.rows.time[: stream.size], moments)


def channels_of(schema: Schema) -> Array:
    """The channel of each of the `schema`'s event codes."""
    return np.array([ROLES.index(role) for role in schema.roles], np.int8)
