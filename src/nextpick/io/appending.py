"""Further events and attributes, added to a dataset. A first log takes some of the same steps."""

import numpy as np
import polars as pl

from nextpick.data.dataset import Dataset
from nextpick.data.encoding import Continued, continued, encode_returns, numbered
from nextpick.data.ids import UNKNOWN, Ids
from nextpick.data.impressions import encode_impressions, with_impressions
from nextpick.data.log import Events, Log
from nextpick.data.schema import Schema
from nextpick.data.sorting import Bucketed, by_partitions
from nextpick.data.visitors import VISITOR, sole_customers, with_visits_moved
from nextpick.io.logs.readings import Reading
from nextpick.kernels.arrays import Ragged
from nextpick.runtime.long_tables import distinct

_RETURNED = "of purchases that were taken back"


def extended_dataset(
    data: Dataset, reading: Reading | None, items: pl.DataFrame | None, users: pl.DataFrame | None
) -> Dataset:
    """A longer dataset, with the same schema and the same codes for all that it has already.

    Args:
        data: The dataset so far.
        reading: Further events, if any. Its account is added to.
        items: New or changed rows of the catalogue, if any.
        users: New or changed attributes of users, if any.
    """
    frame = None if reading is None else reading.events
    presence = None if reading is None else reading.presence
    impressions = None if reading is None else reading.shown
    user_ids = data.users
    for table in (frame, impressions, presence, users):
        if table is not None:
            user_ids = user_ids.extended(table["user"])
    if reading is not None and reading.sign_ins is not None:  # a stored visitor may sign in on a row with no item
        was_here = data.users.encode(reading.sign_ins[VISITOR]) != UNKNOWN
        user_ids = user_ids.extended(reading.sign_ins["user"].filter(was_here))
    item_ids = data.items
    for table in (frame, impressions, items):
        if table is not None:
            item_ids = item_ids.extended(table["item"])
    log = data.log.padded(len(user_ids))
    settled = None if data.settled is None else data.settled.padded(len(user_ids))
    shown = shown_after(data.shown, reading, user_ids, item_ids)
    sign_ins = known_sign_ins(
        data.sign_ins if reading is None or reading.sign_ins is None else reading.sign_ins, user_ids
    )
    if sign_ins is not None:
        links = sole_customers(sign_ins)
        links = links if data.sign_ins is None else links.join(data.sign_ins, on=[VISITOR, "user"], how="anti")
        log = numbered(with_visits_moved(log, links, user_ids), data.schema)
        shown = shown and with_visits_moved(shown, links, user_ids)
        settled = settled and with_visits_moved(settled, links, user_ids)
    log_end = data.log.span[1] if data.schema.calendar and items is not None else None
    item_attributes = data.item_attributes.with_catalogue(items, item_ids, log_end)
    if presence is not None:  # a wide row says all that is held in its period
        log = log.where(~observed_periods(presence, data.schema, user_ids).contains(log.row, log.step))
    if reading is not None and frame is not None:
        events = Bucketed.of(frame, data.schema, user_ids, item_ids)
        returns = encoded_returns(reading, data.schema, user_ids, item_ids)
        result = by_partitions(continued, log, settled, events, returns, data.schema)
        close_account(reading, result, is_update=True)
        reading.account.users = len(distinct((frame if presence is None else presence)["user"]))
        reading.account.items = len(distinct(frame["item"]))
        log = result.log
        settled = result.settled
        if texts := [name for name in data.texts_from_log if name in frame.columns]:
            described = distinct(pl.DataFrame([frame[name] for name in ("item", *texts)]))
            item_attributes = item_attributes.with_rows(described, "item", item_ids, listing=False)
    observed = data.presence
    if observed is not None:
        n_new_users = len(user_ids) - len(data.users)
        observed = Ragged(np.pad(observed.offsets, (0, n_new_users), "edge"), observed.values)
        for table in (frame, presence):
            if table is not None:
                observed = observed.union(observed_periods(table, data.schema, user_ids))
    user_attributes = data.user_attributes.with_rows(users, "user", user_ids)
    return Dataset(
        data.schema, user_ids, item_ids, log, user_attributes, item_attributes, observed, settled, sign_ins, shown
    )


def shown_after(stored: Log | None, reading: Reading | None, users: Ids, items: Ids) -> Log | None:
    """The `stored` impressions with those of the `reading`, in the codes of these `users` and `items`."""
    if reading is None or reading.shown is None:
        return None if stored is None else stored.padded(len(users))
    frame = reading.shown
    added = encode_impressions(frame, users.encode(frame["user"]), items.encode(frame["item"]))
    return with_impressions(stored, len(users), added)


def known_sign_ins(sign_ins: pl.DataFrame | None, users: Ids) -> pl.DataFrame | None:
    """Those of the `sign_ins` that are of stored `users`, so that an erasure finds them."""
    return None if sign_ins is None else sign_ins.filter(users.encode(sign_ins["user"]) != UNKNOWN)


def observed_periods(table: pl.DataFrame, schema: Schema, users: Ids) -> Ragged:
    """For each of the `users`, the `schema`'s periods in which a `table` has a row of theirs."""
    assert schema.period is not None
    rows = users.encode(table["user"])
    periods = schema.period.index(table["time"].to_physical().to_numpy())
    return Ragged.distinct(rows, periods, len(users))


def encoded_returns(reading: Reading, schema: Schema, users: Ids, items: Ids) -> Events | None:
    """Those of a `reading`, if any, in the codes of the `schema`, the `users` and the `items`."""
    frame = reading.returns
    if frame is None:
        return None
    return encode_returns(frame, schema, users.encode(frame["user"]), items.encode(frame["item"]))


def close_account(reading: Reading, result: Continued, is_update: bool) -> None:
    """Add the `result` of a first fit, or of one that `is_update`, to the `reading`'s account.

    The rows of a wide log are periods, which are neither merged nor skipped.
    """
    account = reading.account
    if reading.presence is None:
        account.merged = result.merged
        account.count(result.known, "that the model has already")
    account.count(result.returned, _RETURNED)
    if reading.presence is not None:
        account.kept = len(reading.presence)
    elif not is_update:
        account.kept = len(result.log)
    else:
        account.kept = len(reading.events) - result.known - result.merged - account.left_out.get(_RETURNED, 0)
