"""Whether an update looks like more of the model's log. One that does not would spoil good lists."""

from collections import Counter

import numpy as np
import polars as pl

from nextpick.data.account import Account
from nextpick.data.columns import bare_name
from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY
from nextpick.data.encoding import encode_events
from nextpick.data.ids import UNKNOWN, Ids
from nextpick.data.overlap import is_known
from nextpick.errors import InputError
from nextpick.io.logs.strays import (
    FEW_VISITS,
    NEARLY_A_YEAR,
    SEASON_DAYS,
    DailyVisits,
    day_numbers,
    drop_strays,
    usual_gap,
    visits_by_day,
)
from nextpick.io.twins import find_affixed, find_twins
from nextpick.kernels.arrays import Array, fingerprints, run_starts
from nextpick.kernels.sparse import add_totals
from nextpick.runtime.long_tables import spread_sample

_RECENT_DAYS = 90  # of those with events: they say what is usual
_JUMP = 30  # days by which an update may move the clock without a question
_NEAR_CLOCK = 14  # days
_MIN_IDS = 10  # fewer say nothing of how a file spells them
_MIN_TWINS = 3
_UNUSUAL_NEW_SHARE = {"item": 0.75, "user": 0.95}  # of the rows, and then also well above the log's own share
_ABOVE_USUAL = 0.3
_PRICE_FACTOR = 10
_COMPARED_EVENTS = 2_000_000  # stored ones, at most


class Unlike(InputError):
    """An update that is refused for its looks, and that the user can insist on."""

    def __init__(self, where: str, reason: str) -> None:
        super().__init__(f"{where} is unlike the model's log: {reason} If it is right as it is, give --force.")


def without_late_strays(events: pl.DataFrame, data: Dataset, account: Account) -> pl.DataFrame:
    """The `events` less the few dated far past the rest and past the model's `data`. The `account` counts those."""
    if events.is_empty():
        return events
    days = day_numbers(events["time"], None)
    activity = _activity(events, days, data)
    last = activity.last_real_day(activity.pause)
    if events["user"].filter(days <= last).n_unique() <= FEW_VISITS:  # the file has no mass of its own to go by
        if events["user"].filter(days > last).n_unique() > FEW_VISITS:
            return events
        last = activity.last_real_day(max(_JUMP, activity.pause))
    return drop_strays(events, days > last, account)


def check_dates(events: pl.DataFrame, data: Dataset, where: str, order_assumed: bool) -> None:
    """Refuse `events`, from the file `where`, whose dates do not fit the model's `data`.

    `order_assumed` says that the order of day and month is the model's, and not known to be the file's.
    """
    if events.is_empty():
        return
    days = day_numbers(events["time"], None)
    activity = _activity(events, days, data)
    clock = int(activity.days[activity.settled - 1])
    if order_assumed and (swapped := _nearer_if_swapped(days.unique().to_numpy(), clock, activity.pause)):
        raise Unlike(
            where,
            f"it is dated {_spelt(swapped[0])}, while the log ends on {_spelt(clock)}. With day and month the other "
            f"way round it would be {_spelt(swapped[1])}: for that, give --time-format.",
        )
    first = data.log.span[0] // DAY
    if first - (last := int(days.to_numpy().max())) >= NEARLY_A_YEAR:
        raise Unlike(where, f"it ends on {_spelt(last)}, long before the log begins on {_spelt(first)}.")
    for run in activity.runs(max(_JUMP, activity.pause))[1:]:
        before, after = activity.days[run[0] - 1 : run[0] + 1].tolist()
        if len(run) < SEASON_DAYS or after - before >= NEARLY_A_YEAR:
            reason = f"it moves the clock by {after - before} days, from {_spelt(before)} to {_spelt(after)}."
            raise Unlike(where, f"{reason} Check its dates, or give their spelling with --time-format.")


def check_ids(events: pl.DataFrame, data: Dataset, where: str) -> None:
    """Refuse `events`, from the file `where`, whose ids do not fit the model's `data`.

    They are the model's in another spelling, or far more new ones than the log ever brings.
    """
    as_users, as_items = (np.mean(known.encode(events["item"]) != UNKNOWN) for known in (data.users, data.items))
    if as_users > 0.5 > 2 * as_items and np.mean(data.items.encode(events["user"]) != UNKNOWN) > 0.5:
        raise Unlike(where, "its items are the log's users, and its users the log's items.")
    for role, known in (("item", data.items), ("user", data.users)):
        check_spelling(events[role], known, role, where)
        is_new = known.encode(events[role]) == UNKNOWN
        new = events[role].filter(is_new).unique(maintain_order=True)
        if len(new) < 2 * _MIN_IDS or is_new.mean() < _UNUSUAL_NEW_SHARE[role] or not data.schema.calendar:
            continue
        usual = _usual_new_share(data, role, int(np.ptp(events["time"].to_physical().to_numpy())))
        if is_new.mean() > usual + _ABOVE_USUAL:
            raise Unlike(
                where,
                f"{is_new.mean():.0%} of its rows have a new {role}, against {usual:.0%} in the log lately. "
                f"Its {role}s are like {new[0]!r}, and the log's like {known.values[0]!r}.",
            )


def check_spelling(ids: pl.Series, known: Ids, role: str, where: str) -> None:
    """Refuse new ids that are mostly known ones without their zeros, in another letter case, or with a prefix.

    Args:
        ids: Those of a further file.
        known: The model's.
        role: Whose ids they are: "user" or "item".
        where: What to call the file in an error.
    """
    distinct = ids.unique(maintain_order=True)
    new = distinct.filter(known.encode(distinct) == UNKNOWN)
    twins = find_twins(new, known)
    if len(twins) < max(_MIN_TWINS, len(new) / 2):
        twins = find_affixed(new, known) if len(new) >= max(_MIN_IDS / 2, len(distinct) / 10) else []
    if twins:
        given, stored = twins[0]
        raise Unlike(
            where, f"{len(twins):,} of its {role}s are the log's in another spelling, as {given!r} is {stored!r}."
        )


def check_events_named(events: pl.DataFrame, data: Dataset, where: str) -> None:
    """Refuse `events`, from the file `where`, that lack the event types of the model's `data`.

    Rows with no event would all be taken for the predicted one.
    """
    if len(data.schema.events) > 1 and len(events) and "event" not in events.columns:
        reason = f"it has no event column to tell {', '.join(data.schema.events)} apart. Name it with --event-col."
        raise Unlike(where, f"{reason} Without one, every row would be {data.schema.owning[0]!r}.")


def check_overlap(events: pl.DataFrame, data: Dataset, where: str) -> None:
    """Refuse `events`, from the file `where`, that would count rows of the model's `data` twice.

    Those are stored rows that come again with coarser times or respelt basket ids.
    """
    if not data.schema.calendar or data.schema.period:
        return
    older = events.filter(pl.col("time").to_physical() // DAY < data.log.span[1] // DAY)
    if len(older) < 2 * _MIN_IDS:
        return
    older = spread_sample(older)
    users, row = np.unique(data.users.encode(older["user"]), return_inverse=True)
    compared = np.cumsum(data.log.lengths[users]) <= _COMPARED_EVENTS
    compared[0] = True
    log = data.log.take(users[compared])
    encoded = encode_events(older, data.schema, row.astype(np.int32), data.items.encode(older["item"]))
    encoded = encoded.where(compared[row])
    stored_days = fingerprints(log.row, log.item, log.event, log.time // DAY)
    same_day = np.isin(fingerprints(encoded.row, encoded.item, encoded.event, encoded.time // DAY), stored_days)
    if (share := np.mean(same_day & ~is_known(encoded, log))) > 0.5:
        reason = f"{share:.0%} of its earlier rows have a stored purchase's user, item and day"
        raise Unlike(where, f"{reason}, but another time or basket id, so they would count twice.")


def check_attribute_names(items: pl.DataFrame, data: Dataset, where: str) -> None:
    """Refuse a catalogue, `items` from the file `where`, in which a column of the model's `data` seems renamed.

    Rules would go on reading the old values.
    """
    known = data.item_attributes.table.columns
    for old in (name for name in known if name not in items.columns):
        for new in (name for name in items.columns if name not in (*known, "item", "time")):
            if bare_name(old) in bare_name(new) or bare_name(new) in bare_name(old):
                raise Unlike(where, f"it has the column {new!r} and lacks {old!r}, whose old values would stay.")


def check_prices(events: pl.DataFrame, data: Dataset, where: str) -> None:
    """Refuse `events`, from the file `where`, with prices in another unit than the model's `data`, such as cents."""
    if "price" not in events.columns or "price" not in data.log.values:
        return
    latest = np.full(len(data.items) + 1, np.nan, np.float32)
    for part in data.log.parts():
        priced = np.flatnonzero(part.values["price"] > 0)
        latest[part.item[priced]] = part.values["price"][priced]
    ratios = events["price"].to_numpy() / latest[data.items.encode(events["item"])]
    ratios = ratios[ratios > 0]
    if len(ratios) >= _MIN_IDS and not 1 / _PRICE_FACTOR < (usual := float(np.median(ratios))) < _PRICE_FACTOR:
        raise Unlike(where, f"its prices are {usual:.3g} times those of the same items.")


def _activity(events: pl.DataFrame, days: pl.Series, data: Dataset) -> DailyVisits:
    """The log's latest days, which are settled, and then the update's later ones."""
    by_day: Counter[int] = Counter()
    for part in data.log.parts():
        day = part.time // DAY
        visited, visits = np.unique(day[run_starts(part.row, day)], return_counts=True)
        by_day.update(dict(zip(visited.tolist(), visits.tolist(), strict=True)))
    distinct, stored_visits = np.array(sorted(by_day.items())[-_RECENT_DAYS:]).T
    later = days > distinct[-1]
    new_days, new_visits = visits_by_day(events["user"].filter(later), days.filter(later))
    every_day = np.concatenate([distinct, new_days])
    return DailyVisits(every_day, np.concatenate([stored_visits, new_visits]), len(distinct), usual_gap(distinct))


def _nearer_if_swapped(days: Array, clock: int, pause: float) -> tuple[int, int] | None:
    """The farthest day and what it would be, if all days would then lie by the clock, and do not as they are."""
    dates = pl.Series(days).cast(pl.Date)
    if (dates.dt.day() > 12).any():
        return None
    swapped = dates.dt.strftime("%Y-%d-%m").str.to_date("%Y-%m-%d").to_physical().to_numpy()
    near = max(_NEAR_CLOCK, pause)
    farthest = int(np.abs(days - clock).argmax())
    if np.abs(swapped - clock).max() <= near < abs(days[farthest] - clock):
        return int(days[farthest]), int(swapped[farthest])
    return None


def _usual_new_share(data: Dataset, role: str, span: int) -> float:
    """Of the events in the log's last stretch of that length, the share whose user or item did not occur before it."""
    first, last = data.log.span
    start = last - min(max(span, DAY), (last - first) // 2)
    size = len(data.users if role == "user" else data.items)
    seen_before = np.zeros(size, bool)
    recent_events = np.zeros(size)
    for users in data.log.partitions:
        part = data.log.part(users)
        codes = part.row + np.int32(users.start) if role == "user" else part.item
        seen_before[codes[part.time <= start]] = True
        add_totals(recent_events, codes, part.time > start)
    return float(recent_events[~seen_before].sum() / recent_events.sum()) if recent_events.any() else 1.0


def _spelt(day: int) -> str:
    return str(np.datetime64(day, "D"))
