"""Places for new and little-seen items, by Thompson sampling. The draws follow from the user, the item and the day."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, date, datetime
from zlib import crc32

import numpy as np

from nextpick.data.ids import id_key
from nextpick.data.queries import Queries
from nextpick.data.stream import N_CHANNELS, N_HALF_LIVES, SHOWN, Stream
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array, fingerprints, row_ids, uniform
from nextpick.kernels.sparse import Allowed, Scored
from nextpick.kernels.vectors import same_for_all
from nextpick.model.launches import ENOUGH, Sales
from nextpick.model.model import Model
from nextpick.signals.common.stream_reading import counts

_CONSIDERED = 30  # launches for each query by its history, and as many by the shop's likeliest
_LATEST_ROWS = 5000  # of a stream, which tell how often an impression is taken
_MOST_TAKEN = 0.05  # of the impressions; a shop that logs few of them would seem to have more


def check_explores(model: Model) -> None:
    """Refuse a `model` that has learnt nothing of launches."""
    if model.launches is None:
        raise InputError("explore needs a model that has learnt of launches. Run `nextpick update --retrain` once.")


def draw_keys(users: Iterable[str | int | None], day: date | None) -> Array:
    """What the draws for each of the ids in `users` follow from on a `day`, which is today by default."""
    ordinal = (day or datetime.now(UTC)).toordinal()
    hashes = [0 if user is None else crc32(id_key(user).encode(errors="replace")) for user in users]
    return fingerprints(ordinal, np.array(hashes, np.int64))


def explorable(model: Model, queries: Queries, keys: Array, allowed: Allowed) -> Scored:
    """For each of the `queries`, some `allowed` launches that the shop knows too little of, with drawn chances.

    A launch leaves once it is known to sell less than its relatives. A better one stays while it is young, since the
    rankers take time to trust it. `keys` are the queries' `draw_keys`.
    """
    from scipy.special import gammaincinv

    launches = model.launches
    ranker = model.heads[model.target_named(None)].launch
    assert launches is not None and ranker is not None
    if queries.stream is None and queries.schema.calendar:
        queries = replace(queries, stream=model.stream, as_of=np.full(len(queries), model.stream.size))
    lists = launches.little_known(queries, _CONSIDERED, allowed)
    if queries.stream is not None:
        newest = Scored.unscored(same_for_all(launches.newest(queries), len(queries)))
        lists = lists.union(newest.top(len(newest.items), allowed).lists)
    sales = launches.sales(queries, lists, ranker.level)
    if queries.stream is not None and (take_rate := _takes_per_impression(queries.stream)):
        sales = Sales(sales.real, take_rate * counts(queries.stream, queries.as_of, lists, SHOWN)[N_HALF_LIVES - 1])
    shape, rate = sales.posterior
    history = queries.history
    keys = fingerprints(keys, history.last(history.item) * (queries.user < 0))  # visitors with no id differ by that
    appeal = gammaincinv(shape, uniform(keys[row_ids(lists.offsets)], lists.values)) / rate
    drawn = ranker.chances(launches.features(queries, lists)) * launches.on_sale(lists.values) * appeal
    return Scored(*lists, drawn.astype(np.float32)).where(sales.expected < np.maximum(sales.real, ENOUGH))


def _takes_per_impression(stream: Stream) -> float:
    """0 where the shop logs no impressions. Then a launch is judged by the time that it has had."""
    channels = stream.rows.key[max(0, stream.size - _LATEST_ROWS) : stream.size] % N_CHANNELS
    shown = np.count_nonzero(channels == SHOWN)
    return min(_MOST_TAKEN, (len(channels) - shown + 1) / shown) if shown else 0.0
