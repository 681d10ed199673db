"""A log's rows, under the canonical names, to those that say what a customer wanted. Every other row is counted."""

from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from nextpick.data.account import Account
from nextpick.data.baskets import without_placeholders
from nextpick.data.columns import Columns
from nextpick.data.dataset import Dataset
from nextpick.data.event_names import Meaning, buying_events, is_negative, meaning_of
from nextpick.data.ids import Ids, id_keys
from nextpick.data.receipts import with_receipts_as_users
from nextpick.data.returns import CANCELLED, RETURNED, VOIDED
from nextpick.io.cells.numbers import Decimals, to_numbers
from nextpick.io.cells.times import has_day_month_dates, parse_times, with_time_of_day
from nextpick.io.cells.values import MISSING, BadValue, is_text
from nextpick.io.logs.bots import surplus_rows
from nextpick.io.logs.guests import check_no_dominant_user, find_guests, rows_by_user
from nextpick.io.logs.roles import TIME_OF_DAY
from nextpick.io.logs.statuses import for_whole_orders
from nextpick.runtime.long_tables import computed, distinct, filtered, nulled, rewritten, without_columns

_NO_ITEM = r"(?i)^\s*([-?.]+|unknown|undefined|custom amount)\s*$"
_NO_USER = "with no user (guests)"
_OF_A_RETURN = ("user", "item", "time", "order", "basket", "quantity")


@dataclass(frozen=True)
class Purpose:
    """What a log is read for."""

    use: Literal["fit", "update", "history"] = "fit"
    fitted: Dataset | None = None  # that an update or a history continues
    given: Columns | None = None  # what the user says now, where the mapping is a fitted model's
    targets: tuple[str, ...] = ()  # events that are wanted, whatever their names mean
    only_buying: bool = True  # whether a model without events takes each row for a purchase
    names_items: bool = True  # whether items' names are to come from the log, for want of a catalogue
    of_holdings: bool = False  # whether a row with a quantity of 0 says that the item is not held
    keeps_receipts: bool = False  # whether a basket with no customer is learnt from
    unused_columns: tuple[str, ...] = ()  # of the fitted model's log, which mean no more in a further file


@dataclass
class Cleaning:
    """Takes one table through each step in turn, and keeps what the steps find."""

    columns: Columns
    purpose: Purpose
    decimals: Decimals
    account: Account
    mark_phrases: dict[str, str] = field(default_factory=dict)  # by column of marks: what the account calls its rows
    returns: list[pl.DataFrame] = field(default_factory=list)  # with the kind of each as `event`
    asked: pl.Series | None = None  # the users of a history, also those whose rows are all left out
    day_month_open: bool = False

    def run(self, events: pl.DataFrame) -> pl.DataFrame:
        """The rows that are kept, with typed columns."""
        events = _with_continued_orders(events)
        keeps_receipts = self.purpose.keeps_receipts and "basket" in events.columns
        if not keeps_receipts:
            events = self._without_missing(events, "user", _NO_USER)
        if self.purpose.use == "history":
            self.asked = events["user"]
        if "event" in events.columns:
            names = _event_names(events["event"])
            events = events.with_columns(names) if names.count() else without_columns(events, "event")
        if self.purpose.use != "history":
            events = events.with_columns(_without_placeholder_items(events["item"]))
        if events["item"].has_nulls():
            events = self.account.drop(events, events["item"].is_null() & ~self._undoes_basket(events), "with no item")
        events = self._typed(events)
        for role in ("time", "order", "event"):
            events = self._without_missing(events, role, f"with no {role}")
        if "basket" in events.columns:
            events = without_placeholders(events)
        if keeps_receipts:
            events = self._with_receipts(events)
        return self._without_outsized_users(self.without_unwanted(events))

    def without_unwanted(self, events: pl.DataFrame) -> pl.DataFrame:
        """Without the rows that were undone or undo another, and those that the model would mistake for purchases."""
        events = self._without_undone(events)
        events = self._without_missing(events, "item", "with no item")
        return self._without_other_events(events)

    @property
    def _customers(self) -> Ids:
        return self.purpose.fitted.users if self.purpose.fitted else Ids()

    def _without_missing(self, events: pl.DataFrame, role: str, description: str) -> pl.DataFrame:
        if role not in events.columns or not events[role].has_nulls():
            return events
        return self.account.drop(events, events[role].is_null(), description)

    def _with_receipts(self, events: pl.DataFrame) -> pl.DataFrame:
        """Each basket of a guest becomes a user. A guest's rows with no basket are left out."""
        counts = rows_by_user(events).drop_nulls()
        guests = counts["user"].filter(self._find_guests(counts))
        anonymous = events["user"].is_null() | events["user"].is_in(guests.implode())
        if not anonymous.any():
            return events
        return self._without_missing(with_receipts_as_users(events, anonymous), "user", _NO_USER)

    def _find_guests(self, counts: pl.DataFrame) -> pl.Series:
        """Marks the guests among the counted users, and notes their ids for further files."""
        is_guest = find_guests(counts, self.columns.guests, self._customers)
        if is_guest.any():
            keys = sorted(set(id_keys(counts["user"].filter(is_guest))))
            named = tuple(dict.fromkeys([*self.columns.guests, *keys]))
            self.columns = self.columns.model_copy(update={"guests": named})
        return is_guest

    def _typed(self, events: pl.DataFrame) -> pl.DataFrame:
        if "time" in events.columns:
            self.day_month_open = has_day_month_dates(events["time"])
            times, time_format = parse_times(events["time"], self.columns.time_format)
            self.columns = self.columns.model_copy(update={"time_format": time_format})
            if TIME_OF_DAY in events.columns:
                times = with_time_of_day(times, events[TIME_OF_DAY])
                events = without_columns(events, TIME_OF_DAY)
            events = events.with_columns(times)
        else:
            events = events.with_columns(_order_numbers(events["order"]))
        amounts = [name for name in ("price", "quantity") if name in events.columns]
        return events.with_columns(_cast(to_numbers(events[name], self.decimals), pl.Float32()) for name in amounts)

    def _negative_events(self, events: pl.DataFrame) -> list[str]:
        if "event" not in events.columns:
            return []
        fitted = self.purpose.fitted
        wanted = {name.casefold() for name in (*self.purpose.targets, *(fitted.schema.events if fitted else ()))}
        names = events["event"].dtype.categories  # type: ignore[attr-defined]
        return [name for name in names if is_negative(name) and name.casefold() not in wanted]

    def _undoes_basket(self, events: pl.DataFrame) -> pl.Series:
        """A refund or a failure may name its order, and no item."""
        negative = self._negative_events(events)
        if "basket" not in events.columns or not negative:
            return pl.repeat(False, len(events), eager=True)
        return events["event"].is_in(negative) & events["basket"].is_not_null()

    def _without_undone(self, events: pl.DataFrame) -> pl.DataFrame:
        if self.mark_phrases:
            events = for_whole_orders(events, list(self.mark_phrases))
        for name in self._negative_events(events):
            kind = RETURNED if meaning_of(name) is Meaning.UNDONE else CANCELLED
            events = self._set_aside(events, events["event"] == name, pl.lit(kind), f"with the event {name!r}")
        for amount in ("quantity", "price"):
            if amount in events.columns:
                phrase = f"with a negative {amount} (returns)"
                events = self._set_aside(events, events[amount] < 0, pl.lit(RETURNED), phrase)
        if self.purpose.of_holdings and "quantity" in events.columns:
            events = self._set_aside(events, events["quantity"] == 0, pl.lit(VOIDED), "with a quantity of 0")
        for name, phrase in self.mark_phrases.items():
            # With no basket to go by, a cancelled order cannot be told from an earlier one that went through.
            no_basket = pl.col("basket").is_null() if "basket" in events.columns else pl.lit(True)
            kinds = pl.when((pl.col(name) == CANCELLED) & no_basket).then(VOIDED).otherwise(name)
            events = without_columns(self._set_aside(events, events[name] < 0, kinds, phrase), name)
        return events

    def _set_aside(self, events: pl.DataFrame, rows: pl.Series, kinds: pl.Expr, description: str) -> pl.DataFrame:
        if rows.any():
            columns = [name for name in _OF_A_RETURN if name in events.columns]
            self.returns.append(
                rewritten(filtered(events, rows), lambda own: own.select(*columns, event=kinds.cast(pl.Int8)))
            )
        return self.account.drop(events, rows, description)

    def _without_other_events(self, events: pl.DataFrame) -> pl.DataFrame:
        """A model that was fitted without events would take a view for a purchase."""
        fitted = self.purpose.fitted
        if "event" not in events.columns or fitted is None or fitted.schema.has_events or not self.purpose.only_buying:
            return events
        for name in _other_than_buying(events["event"].unique().sort().to_list()):
            events = self.account.drop(
                events, events["event"] == name, f"with the event {name!r}, which is no purchase"
            )
        return events

    def _without_outsized_users(self, events: pl.DataFrame) -> pl.DataFrame:
        counts = rows_by_user(events)
        settled = bool(self.columns.guests)
        if self.purpose.use != "history":
            events, counts = self._without_guests(events, counts)
        if bots := surplus_rows(events, counts):
            surplus, count = bots
            users = "1 user with an enormous history" if count == 1 else f"{count:,} users with enormous histories"
            return self.account.drop(events, surplus, f"of {users} (bots), keeping the latest")
        if self.purpose.use != "history" and not settled:
            check_no_dominant_user(counts, self._customers)
        return events

    def _without_guests(self, events: pl.DataFrame, counts: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        is_guest = self._find_guests(counts)
        if not is_guest.any():
            return events, counts
        guests = counts["user"].filter(is_guest)
        keys = sorted(set(id_keys(guests)))
        description = f"with the user {' or '.join(map(repr, keys))} (guests)"
        return self.account.drop(events, events["user"].is_in(guests.implode()), description), counts.filter(~is_guest)


def _other_than_buying(names: list[str]) -> list[str]:
    """Of the events that are given to a model without any, those that it must leave out."""
    buying = buying_events(names)
    unclear = [name for name in names if meaning_of(name) in (Meaning.UNKNOWN, Meaning.DOUBTFUL)]
    if unclear:
        advice = "Remove those rows, or give --event-col none if all rows are purchases."
        raise BadValue("event", unclear[0], f"may or may not be a purchase, and the model knows no events. {advice}")
    return [name for name in names if name not in buying]


def _without_placeholder_items(items: pl.Series) -> pl.Series:
    if not is_text(items):
        return items
    texts = distinct(items).cast(pl.String)
    return nulled(items, texts.filter(texts.str.contains(_NO_ITEM)))


def _with_continued_orders(events: pl.DataFrame) -> pl.DataFrame:
    """Some exports give the customer and the date only on an order's first line."""
    if not {"basket", "time"} <= set(events.columns) or not events["time"].has_nulls():
        return events
    continues = pl.col("time").is_null() & pl.col("basket").is_not_null()
    one_head = pl.col("time").count().over("basket") == 1
    return events.with_columns(
        pl.when(continues & one_head)
        .then(pl.col(name).fill_null(pl.col(name).filter(pl.col("time").is_not_null()).first().over("basket")))
        .otherwise(name)
        for name in ("user", "time")
    )


def _order_numbers(values: pl.Series) -> pl.Series:
    numbers = to_numbers(values)
    if numbers.dtype.is_float() and len(broken := numbers.filter(numbers != numbers.floor())):
        raise BadValue("order", broken.min(), "is not a whole number. The order counts each user's baskets: 1, 2, 3.")
    return _cast(numbers, pl.Int64())


def _cast(values: pl.Series, kind: pl.DataType) -> pl.Series:
    return values if values.dtype == kind else computed(values, lambda part: part.cast(kind))


def _event_names(values: pl.Series) -> pl.Series:
    """An Enum of the stripped names. Names that differ only in letter case take the commonest spelling."""
    counted = values.to_frame("given").lazy().drop_nulls().group_by("given").len().collect(engine="streaming")
    counted = counted.with_columns(name=id_keys(counted["given"])).filter(~pl.col("name").is_in(MISSING))
    counted = counted.sort("len", "name", descending=True).with_columns(
        pl.col("name").first().over(pl.col("name").str.to_lowercase())
    )
    names = pl.Enum(counted["name"].unique().sort())
    if counted.is_empty():
        return values.clear(len(values))
    if is_text(values) and counted["name"].equals(counted["given"].cast(pl.String)):
        return computed(
            values, lambda part: part.cast(names, strict=False)
        )  # replacing would first spell out every row
    spelt = counted["name"].cast(names)
    return computed(values, lambda part: part.replace_strict(counted["given"], spelt, default=None, return_dtype=names))
