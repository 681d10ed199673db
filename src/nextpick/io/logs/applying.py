"""Apply a spec to a log's rows. Nothing is decided here: a row's fate follows from the spec and its own order."""

from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from nextpick.data.account import Account
from nextpick.data.ids import UNKNOWN, Ids, id_keys
from nextpick.data.impressions import POSITION
from nextpick.data.read_spec import WANTING, ReadSpec
from nextpick.data.receipts import with_receipts_as_users
from nextpick.data.returns import CANCELLED, RETURNED, VOIDED
from nextpick.io.cells.ids import NO_ITEM, without_placeholders
from nextpick.io.cells.numbers import Decimals, to_numbers
from nextpick.io.cells.times import parse_times, with_time_of_day
from nextpick.io.cells.values import MISSING, BadValue, is_text
from nextpick.io.logs.readings import Purpose
from nextpick.io.logs.status_columns import mark_column, marked
from nextpick.runtime.long_tables import computed, counted, distinct, filtered, rewritten, without_columns

RATING = "Rating"  # these have a capital, unlike any feature
CLOCK = "Time of day"
NO_USER = "with no user (guests)"
_NO_BASKET = r"(?i)^(\W*(none|null|nan|n\W?a|undefined|unknown|not.?set)?\W*|-1)$"
_OF_A_RETURN = ("user", "item", "time", "order", "basket", "quantity")
_UNDOING_EVENTS = {"return": RETURNED, "dislike": RETURNED, "void": CANCELLED}
_UNDOING_STATUSES = {"return": CANCELLED, "void": CANCELLED, "failed": VOIDED}
_UNDOING_MARKS = {"paid": VOIDED, "amount": RETURNED}  # the others cancel


class Rule(NamedTuple):
    """One reason to leave rows out.

    Attributes:
        description: What the account calls the rows.
        rows: Marks them.
        undoes: The kind of return that they are, if they also take a purchase back.
        column: The log's column of marks that it reads, if any.
        status: The value that it looks for there, if that is a status.
        shows: Whether they are impressions, which are kept apart.
    """

    description: str
    rows: pl.Expr
    undoes: int | pl.Expr | None = None
    column: str | None = None
    status: str | None = None
    shows: bool = False


@dataclass
class Application:
    """Takes rows under the canonical names through `identified`, `typed` and `sorted_out`, and counts what goes."""

    spec: ReadSpec
    purpose: Purpose
    account: Account = field(default_factory=Account)
    returns: list[pl.DataFrame] = field(default_factory=list)  # with the kind of each as `event`
    shown: list[pl.DataFrame] = field(default_factory=list)
    asked: pl.Series | None = None  # the users, also those whose rows are all left out

    def identified(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The `rows` that have a customer and an item."""
        if "basket" in rows.columns:
            rows = rows.with_columns(without_placeholders(rows["basket"], _NO_BASKET))
        if not self._keeps_receipts(rows):
            rows = self.account.drop(rows, rows["user"].is_null(), NO_USER)
            rows = self.account.drop(rows, self._of_guests(rows["user"]), "of guests")
        if self.purpose.use in ("history", "truth"):
            self.asked = rows["user"]
        if self.purpose.wide:
            return rows
        rows = rows.with_columns(without_placeholders(rows["item"], NO_ITEM))
        no_item = rows["item"].is_null()
        if {"event", "basket"} <= set(rows.columns) and no_item.any():  # a refund may name its order alone
            events = _as_names(rows["event"])
            undoing = [name for name in _names(events) if self._undoes(name)]
            no_item &= ~(events.is_in(undoing).fill_null(False) & rows["basket"].is_not_null())
        return self.account.drop(rows, no_item, "with no item")

    def typed(self, rows: pl.DataFrame, decimals: Decimals) -> pl.DataFrame:
        """The `rows` with times, numbers, names and marks in place of their text. `decimals` settles the numbers."""
        if "time" in rows.columns:
            times, time_format = parse_times(rows["time"], self.spec.time_format)
            self.spec = self.spec.changed(time_format=time_format)
            if CLOCK in rows.columns:
                times = with_time_of_day(times, rows[CLOCK])
            rows = without_columns(rows, CLOCK).with_columns(times)
        if "order" in rows.columns:
            rows = rows.with_columns(_order_numbers(rows["order"]))
        amounts = [name for name in ("price", "quantity", RATING, POSITION) if name in rows.columns]
        rows = rows.with_columns(_cast(to_numbers(rows[name], decimals), pl.Float32()) for name in amounts)
        quantity = rows.get_column("quantity", default=None)
        for name, kind in self._marks(rows).items():
            values = rows[mark_column(name)]
            values = _as_names(values) if kind == "status" else marked(values, kind, quantity)
            rows = rows.with_columns(values)
        return rows.with_columns(_as_names(rows["event"])) if "event" in rows.columns else rows

    def sorted_out(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The typed `rows` that say what a customer wanted. Those that take a purchase back go to `returns`."""
        if self._keeps_receipts(rows):
            anonymous = rows["user"].is_null() | self._of_guests(rows["user"])
            rows = with_receipts_as_users(rows, anonymous) if anonymous.any() else rows
        if rules := self.rules(rows):
            rows = self._without_ruled_out(self.with_orders_marks(rows), rules)
        if "event" in rows.columns and "basket" in rows.columns:  # a view's basket is an export's filler
            views = [name for name in _names(rows["event"]) if self.spec.event_meaning(name) == "view"]
            unbought = [name for name in views if not self.purpose.is_target(name)]
            basket = pl.when(~pl.col("event").is_in(unbought)).then("basket")
            rows = rows.with_columns(computed(rows, lambda part: part.select(basket).to_series()))
        return rows

    def rules(self, rows: pl.DataFrame) -> list[Rule]:
        """The reasons to leave out some typed `rows`. Of several that fit a row, the first counts."""
        rules = []
        for role in ("user", "time", "order", "event"):
            if role in rows.columns and rows[role].has_nulls():
                description = NO_USER if role == "user" else f"with no {role}"
                rules.append(Rule(description, pl.col(role).is_null()))
        if self.spec.since and "time" in rows.columns:
            rules.append(Rule(f"dated before {self.spec.since}", pl.col("time").dt.date() < self.spec.since))
        if self.spec.until and "time" in rows.columns:
            rules.append(Rule(f"dated after {self.spec.until}", pl.col("time").dt.date() > self.spec.until))
        events = _names(rows["event"]) if "event" in rows.columns else []
        rules += [self._rule_for_event(name) for name in events if not self.keeps(name)]
        undoing = self._rules_for_amounts(rows) + self._rules_for_marks(rows)
        if wanted := [
            name for name in events if self.purpose.is_target(name) and self.spec.event_meaning(name) != "buy"
        ]:
            undoing = [rule._replace(rows=rule.rows & ~pl.col("event").is_in(wanted)) for rule in undoing]
        return rules + undoing

    def keeps(self, event: str) -> bool:
        """Whether rows of this `event` stay. One whose meaning the spec lacks is an error."""
        meaning = self.spec.event_meaning(event)
        if meaning is None:
            known = ", ".join(self.spec.events) or "purchase"
            raise BadValue("event", event, f"is an event whose meaning the model does not know. It knows {known}.")
        return self.purpose.is_target(event) or (meaning in WANTING and meaning in self.purpose.meanings)

    def with_orders_marks(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Where an order's status stands on one of its lines, the typed `rows` with it on the others too."""
        marks = [mark_column(name) for name, kind in self._marks(rows).items() if kind in ("status", "date")]
        patchy = [name for name in marks if rows[name].has_nulls()]
        if not (patchy and self.spec.statuses_of_orders):
            return rows
        return rows.with_columns(pl.col(name).fill_null(pl.col(name).max().over(order_keys(rows))) for name in patchy)

    def _keeps_receipts(self, rows: pl.DataFrame) -> bool:
        return self.purpose.keeps_receipts and "basket" in rows.columns

    def _of_guests(self, users: pl.Series) -> pl.Series:
        if not self.spec.guests or self.purpose.use == "history":
            return pl.repeat(False, len(users), eager=True)
        every = distinct(users)
        guests = every.filter(Ids().extended(pl.Series(self.spec.guests)).encode(every) != UNKNOWN)
        return users.is_in(guests.implode())

    def _marks(self, rows: pl.DataFrame) -> dict:
        return {name: kind for name, kind in self.spec.marks.items() if mark_column(name) in rows.columns}

    def _undoes(self, event: str) -> bool:
        return self.spec.event_meaning(event) in _UNDOING_EVENTS and not self.purpose.is_target(event)

    def _rule_for_event(self, name: str) -> Rule:
        meaning = str(self.spec.event_meaning(name))
        description = f"with the event {name!r}"
        rows = pl.col("event") == name
        if meaning in _UNDOING_EVENTS:
            return Rule(description, rows, _UNDOING_EVENTS[meaning])
        if meaning == "impression" and self.purpose.keeps_shown:
            return Rule(f"{description}, which are kept apart as shown", rows, shows=True)
        return Rule(f"{description} ({meaning}), which the model does not learn from", rows)

    def _rules_for_amounts(self, rows: pl.DataFrame) -> list[Rule]:
        amounts = [name for name in ("quantity", "price") if name in rows.columns]
        rules = [Rule(f"with a negative {name} (returns)", pl.col(name) < 0, RETURNED) for name in amounts]
        if self.purpose.period and "quantity" in rows.columns:
            rules.append(Rule("with a quantity of 0", pl.col("quantity") == 0, VOIDED))
        if RATING in rows.columns and (least := self.spec.liked_from) is not None:
            rules.append(Rule(f"rated below {least:g}", pl.col(RATING) < least, _within_its_order(CANCELLED, rows)))
        return rules

    def _rules_for_marks(self, rows: pl.DataFrame) -> list[Rule]:
        rules = []
        for name, kind in self._marks(rows).items():
            column = pl.col(mark_column(name))
            if kind != "status":
                undoes = _within_its_order(_UNDOING_MARKS.get(kind, CANCELLED), rows)
                rules.append(Rule(f"marked as void by {name!r}", column, undoes, name))
                continue
            for status in _names(rows[mark_column(name)]):
                if (meaning := str(self.spec.status_meaning(status))) != "buy":
                    undoes = _within_its_order(_UNDOING_STATUSES.get(meaning), rows)
                    rules.append(Rule(f"with {name} {status!r}", column == status, undoes, name, status))
        return rules

    def _without_ruled_out(self, rows: pl.DataFrame, rules: list[Rule]) -> pl.DataFrame:
        numbers = [pl.when(rule.rows).then(pl.lit(number, pl.UInt8)) for number, rule in enumerate(rules)]
        first_fit = pl.coalesce(numbers)
        reasons = computed(rows, lambda part: part.select(first_fit).to_series())
        if not reasons.count():
            return rows
        columns = [name for name in _OF_A_RETURN if name in rows.columns]
        for number, count in sorted(counted(reasons).drop_nulls().rows()):
            rule = rules[number]
            self.account.count(count, rule.description)
            if rule.shows and "time" in rows.columns:
                impressions = without_columns(rows, *(set(rows.columns) - {"user", "item", "time", POSITION}))
                self.shown.append(filtered(impressions, reasons == number))
            if rule.undoes is not None:
                kinds = pl.coalesce(rule.undoes).cast(pl.Int8).alias("event")
                undoing = filtered(rows, reasons == number)
                self.returns.append(rewritten(undoing, lambda part, kinds=kinds: part.select(*columns, kinds)))  # type: ignore[misc]
        return filtered(rows, reasons.is_null())


def order_keys(rows: pl.DataFrame) -> list[pl.Expr]:
    """What the lines of one order have in common among some typed `rows`."""
    keys = [pl.col(name) for name in ("user", "basket", "order") if name in rows.columns]
    if "time" in rows.columns:
        keys.append(pl.col("time").dt.date() if "basket" in rows.columns else pl.col("time"))
    return keys


def name_counts(values: pl.Series) -> dict[str, int]:
    """The rows of each name among the `values`, commonest first. Those that differ only in letter case are one."""
    spellings = _spellings(values)
    counts = spellings.group_by("name").agg(pl.col("len").sum())
    return dict(counts.sort("len", "name", descending=[True, False]).rows())


def _within_its_order(kind: int | None, rows: pl.DataFrame) -> int | pl.Expr | None:
    """With no basket to go by, a cancelled order cannot be told from an earlier one that went through."""
    if kind != CANCELLED:
        return kind
    if "basket" not in rows.columns:
        return VOIDED
    return pl.when(pl.col("basket").is_null()).then(VOIDED).otherwise(kind)


def _order_numbers(values: pl.Series) -> pl.Series:
    numbers = to_numbers(values)
    if numbers.dtype.is_float() and len(broken := numbers.filter(numbers != numbers.floor())):
        raise BadValue("order", broken.min(), "is not a whole number. The order counts each user's baskets: 1, 2, 3.")
    return _cast(numbers, pl.Int64())


def _cast(values: pl.Series, kind: pl.DataType) -> pl.Series:
    return values if values.dtype == kind else computed(values, lambda part: part.cast(kind))


def _names(values: pl.Series) -> list[str]:
    return values.dtype.categories.to_list()  # type: ignore[attr-defined]


def _spellings(values: pl.Series) -> pl.DataFrame:
    """Each value as it is `given`, its rows as `len`, and its `name`: stripped, and in the commonest letter case."""
    counts = counted(values.rename("given")).drop_nulls()
    counts = counts.with_columns(name=id_keys(counts["given"])).filter(~pl.col("name").is_in(MISSING))
    commonest = pl.col("name").first().over(pl.col("name").str.to_lowercase())
    return counts.sort("len", "name", descending=True).with_columns(commonest)


def _as_names(values: pl.Series) -> pl.Series:
    """An Enum of their names."""
    spellings = _spellings(values)
    names = pl.Enum(spellings["name"].unique().sort())
    given = spellings["given"]
    if spellings.is_empty():
        return values.clear(len(values)).cast(pl.String).cast(names)
    if is_text(values) and spellings["name"].equals(given.cast(pl.String)):
        return computed(values, lambda part: part.cast(names, strict=False))  # replacing would spell out every row
    spelt = spellings["name"].cast(names)
    return computed(values, lambda part: part.replace_strict(given, spelt, default=None, return_dtype=names))
