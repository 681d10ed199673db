"""Whether an update looks like more of the model's log. Each check has a name, by which `--accept` lifts it alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from nextpick.data.baskets import TAG, tags_of
from nextpick.data.columns import find_named
from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY
from nextpick.data.encoding import encode_events
from nextpick.data.ids import UNKNOWN, Ids
from nextpick.data.overlap import appended
from nextpick.io.id_variants import find_affixed, find_variants
from nextpick.io.logs.date_outliers import as_date, longest_pause, recent_days, rows_by_day
from nextpick.io.logs.readings import Reading
from nextpick.kernels.arrays import Array, fingerprints
from nextpick.kernels.sparse import add_totals
from nextpick.runtime.long_tables import distinct, spread_sample

_FEW = 3  # ids or rows that may be so by chance
ENOUGH = 20  # ids or rows, to speak of a share
_ABOVE_USUAL = 0.75  # of the rows that usually have a known id
_TENFOLD = 10
_SMALL_SHARE = 0.2  # of a usual day's rows
_COMPARED_EVENTS = 2_000_000  # stored ones, at most


@dataclass(frozen=True)
class UpdateChecks:
    """New rows beside a model's data. Each check gives the reason to refuse them, or None.

    Attributes:
        reading: The new rows.
        data: The model's.
        order_assumed: Whether the order of day and month is the model's, and not known to be the file's.
        rows_last_time: Those of the last update that moved the clock, if there was one.
    """

    reading: Reading
    data: Dataset
    order_assumed: bool = False
    rows_last_time: int | None = None

    def checks(self) -> dict[str, Callable[[], str | None]]:
        """Those that apply, by name."""
        checks = {"volume": self._volume}
        rows = self.reading.rows
        if rows.is_empty() or ("time" in rows.columns) != self.data.schema.calendar:
            return checks
        if self.data.schema.calendar:
            checks |= {"day-month": self._day_month, "gap": self._gap}
        if self.reading.events.is_empty():
            return checks
        checks |= {"columns": self._columns, "swapped-ids": self._swapped_ids, "spelling": self._spelling}
        if self.data.schema.calendar:
            checks |= {"new-items": lambda: self._new_ids("item"), "new-users": lambda: self._new_ids("user")}
        return checks | {"overlap": self._overlap, "prices": self._prices}

    @cached_property
    def _stored(self) -> tuple[Array, Array]:
        return recent_days(self.data)

    @cached_property
    def _days(self) -> Array:
        return rows_by_day(self.reading.rows["time"])[0]

    @property
    def _clock(self) -> int:
        return int(self._stored[0][-1])

    @property
    def _pause(self) -> int:
        period = self.data.schema.period
        return longest_pause(self._stored[0], period.length if period else None)

    def _volume(self) -> str | None:
        """Only a file that opens a new day is measured, and never against more than the last one brought."""
        if not self.reading.account.rows:
            return "it has no rows."
        rows = self.reading.rows
        if rows.is_empty() and (until := self.reading.spec.until):
            return f"it has no rows up to {until} (--until)."
        if "time" not in rows.columns or not self.data.schema.calendar or self.data.schema.period:
            return None
        returns = self.reading.returns
        only_takes_back = returns is not None and rows_by_day(returns["time"])[0][-1] <= self._clock
        if rows.is_empty() and self.reading.account.rows >= ENOUGH and not only_takes_back:
            return f"none of its {self.reading.account.rows:,} rows counts."
        whole_days = self._stored[1][:-1]
        new_days = int((self._days > self._clock).sum()) if len(rows) else 0
        if not len(whole_days) or (usual := np.median(whole_days)) < ENOUGH:
            return None
        least = min(_SMALL_SHARE * usual, whole_days.min() / 2) * new_days
        if len(rows) < min(least, _SMALL_SHARE * (self.rows_last_time or np.inf)):
            return f"it has only {len(rows):,} rows that count, where {usual * new_days:,.0f} are usual for its days."
        return None

    def _day_month(self) -> str | None:
        """Whether the days would lie by the clock with day and month swapped, and do not as they are."""
        dates = pl.Series(self._days).cast(pl.Date)
        if not self.order_assumed or (dates.dt.day() > 12).any():
            return None
        swapped = dates.dt.strftime("%Y-%d-%m").str.to_date("%Y-%m-%d").to_physical().to_numpy()
        farthest = np.abs(self._days - self._clock).argmax()
        if np.abs(swapped - self._clock).max() <= max(self._pause, 14) < abs(self._days[farthest] - self._clock):
            return (
                f"it is dated {dates[int(farthest)]}, while the log ends on {as_date(self._clock)}. With day and month "
                f"the other way round it would be {as_date(swapped[farthest])}: for that, give --time-format."
            )
        return None

    def _gap(self) -> str | None:
        later = self._days[self._days > self._clock]
        if not len(later) or later[0] - self._clock <= self._pause:
            return None
        period = self.data.schema.period
        if period and np.ptp(period.index(np.array([self._clock, later[0]]) * DAY)) == 1:
            return None
        return (
            f"it moves the clock by {later[0] - self._clock} days, from {as_date(self._clock)} to {as_date(later[0])}, "
            "with no rows between. A file may be missing, or a date mistyped."
        )

    def _columns(self) -> str | None:
        schema = self.data.schema
        if len(schema.events) > 1 and "event" not in self.reading.events.columns:
            reason = f"it has no event column to tell {', '.join(schema.events)} apart. Name it with --event-col."
            return f"{reason} Without one, every row would be {schema.owning[0]!r}."
        account = self.reading.account
        stored = [name for name, kind in schema.spec.marks.items() if kind != "amount"]
        may_be_empty = schema.spec.statuses_of_orders is not None

        def tells(mark: str, kind: str) -> bool:
            name = find_named(list(account.columns), mark)
            if not name or kind == "amount":
                return False
            return kind != "status" or may_be_empty or name in account.values

        telling = any(tells(mark, kind) for mark, kind in self.reading.spec.marks.items())
        if stored and not telling and not self.reading.spec.ignore_col:
            return f"it has nothing in {stored[0]!r}, so cancelled orders would count. Name it with --status-col."
        return None

    def _swapped_ids(self) -> str | None:
        events = spread_sample(self.reading.events)

        def known_share(role: str, ids: Ids) -> float:
            return float(np.mean(ids.encode(events[role]) != UNKNOWN))

        items_are_users = known_share("item", self.data.users) > 0.5 and known_share("item", self.data.items) < 0.25
        if items_are_users and known_share("user", self.data.items) > 0.5:
            return "its items are the log's users, and its users the log's items."
        return None

    def _spelling(self) -> str | None:
        events = self.reading.events
        of_items = respelt_ids(events["item"], self.data.items, "item")
        return of_items or respelt_ids(events["user"], self.data.users, "user")

    def _new_ids(self, role: str) -> str | None:
        events = self.reading.events
        known = self.data.users if role == "user" else self.data.items
        is_new = known.encode(events[role]) == UNKNOWN
        new = distinct(events[role].filter(is_new)).sort()
        if len(new) < ENOUGH or is_new.mean() < _ABOVE_USUAL:
            return None
        usual = _usual_new_share(self.data, role, int(np.ptp(self._days) + 1) * DAY)
        if 1 - is_new.mean() >= (1 - _ABOVE_USUAL) * (1 - usual) or usual > _ABOVE_USUAL:
            return None
        return (
            f"{is_new.mean():.0%} of its rows have a new {role}, against {usual:.0%} in the log lately. "
            f"Its {role}s are like {new[0]!r}, and the log's like {known.values[0]!r}."
        )

    def _overlap(self) -> str | None:
        """Stored rows that come again with other times or basket ids."""
        data = self.data
        if not data.schema.calendar or data.schema.period:
            return None
        older = spread_sample(self.reading.events.filter(pl.col("time").to_physical() // DAY <= self._clock + 1))
        if older.is_empty():
            return None
        users, row = np.unique(data.users.encode(older["user"]), return_inverse=True)
        compared = np.cumsum(data.log.lengths[users]) - data.log.lengths[users] <= _COMPARED_EVENTS
        log = data.log.take(users[compared])
        events = encode_events(older, data.schema, row.astype(np.int32), data.items.encode(older["item"]))
        events = events.where(compared[row])
        settled = data.settled and data.settled.take(users[compared])
        _, is_new = appended(log, events, settled)
        events = events.where(is_new)
        new = fingerprints(events.row, events.item, events.event, events.time // DAY)
        stored = fingerprints(log.row, log.item, log.event, log.time // DAY)
        is_past = events.time <= data.log.span[1]
        repeated = np.isin(new, stored)
        if TAG in events.values:  # an order's id also gives away a row that has moved past the log's end
            tags = events.values[TAG]
            new = fingerprints(events.row, events.item, events.event, tags.view(np.int32))
            stored = fingerprints(log.row, log.item, log.event, tags_of(log).view(np.int32))
            same_order = np.isin(new, stored) & ~np.isnan(tags)
            if same_order.any() and same_order.mean() > 0.5:  # and not a few carts that stayed open over night
                repeated |= same_order
            is_past |= same_order & repeated
        repeated = repeated[is_past]
        if repeated.sum() > _FEW and repeated.mean() > 0.5:
            reason = f"{repeated.sum():,} of its rows have a stored purchase's user, item, and day or basket id"
            return f"{reason}, but not its time and basket id, so they would count twice."
        return None

    def _prices(self) -> str | None:
        events = self.reading.events
        if "price" not in events.columns or "price" not in self.data.log.values:
            return None
        latest = np.full(len(self.data.items) + 1, np.nan, np.float32)
        for part in self.data.log.parts():
            priced = np.flatnonzero(part.values["price"] > 0)
            latest[part.item[priced]] = part.values["price"][priced]
        ratios = events["price"].to_numpy() / latest[self.data.items.encode(events["item"])]
        ratios = ratios[ratios > 0]
        if len(ratios) > _FEW and not 1 / _TENFOLD < (usual := float(np.median(ratios))) < _TENFOLD:
            return f"its prices are {usual:.3g} times those of the same items."
        return None


def respelt_ids(ids: pl.Series, known: Ids, role: str) -> str | None:
    """The reason to refuse a file's `ids` of a `role`, if its new ones are mostly the `known` ones in another spelling.

    A file that has both spellings tells them apart, as a catalogue does P100 and P100-XL.
    """
    every = Ids().extended(ids)
    new = every.values.filter(known.encode(every.values) == UNKNOWN)
    enough = max(_FEW, len(new) / 2)
    variants = find_variants(new, known)
    if len(variants) < enough:
        affixed = find_affixed(new, known)
        codes = every.encode(pl.Series([stored for _, stored in affixed], dtype=pl.String))
        variants = [pair for pair, code in zip(affixed, codes, strict=True) if code == UNKNOWN]
        enough = max(enough, len(every) / 2)  # a few ids with an affix may be new products
    if len(variants) >= enough:
        given, stored = variants[0]
        return f"{len(variants):,} of its {role}s are the log's in another spelling, as {given!r} is {stored!r}."
    return None


def _usual_new_share(data: Dataset, role: str, span: int) -> float:
    """Of the events in the log's last stretch of that length, the share whose user or item did not occur before it."""
    first, last = data.log.span
    start = last - min(span, (last - first) // 2)
    size = len(data.users if role == "user" else data.items)
    seen_before = np.zeros(size, bool)
    recent_events = np.zeros(size)
    for users in data.log.partitions:
        part = data.log.part(users)
        codes = part.row + np.int32(users.start) if role == "user" else part.item
        seen_before[codes[part.time <= start]] = True
        add_totals(recent_events, codes, part.time > start)
    return float(recent_events[~seen_before].sum() / recent_events.sum()) if recent_events.any() else 1.0
