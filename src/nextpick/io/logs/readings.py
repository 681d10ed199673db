"""Why a log is read, and what comes of it before it is encoded."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import polars as pl

from nextpick.data.account import Account
from nextpick.data.dataset import Dataset
from nextpick.data.erasure import Erased
from nextpick.data.ids import Ids
from nextpick.data.read_spec import WANTING, ReadSpec
from nextpick.questions import OpenQuestions, Question
from nextpick.runtime.long_tables import filtered


@dataclass(frozen=True)
class Purpose:
    """What a log is read for.

    Attributes:
        use: A truth may lack times, and a history is its user's, whoever that is.
        fitted: The data that an update or a history continues.
        targets: Events that are kept, whatever they mean.
        customers: User ids that are known to be real.
        erased: Users whom no question may name.
        only_buying: Whether a model without events takes each row for a purchase.
        names_items: Whether items' names are to come from the log, for want of a catalogue.
        period: The length of a period, if the log is one of holdings.
        keeps_receipts: Whether a basket with no customer is learnt from.
        keeps_shown: Whether impressions are kept, apart from the events.
        wide: Whether products are columns, so that no column has the item.
    """

    use: Literal["fit", "update", "history", "truth"] = "fit"
    fitted: Dataset | None = None
    targets: tuple[str, ...] = ()
    customers: Ids = field(default_factory=Ids)
    erased: Erased = field(default_factory=Erased)
    only_buying: bool = True
    names_items: bool = False
    period: str | None = None
    keeps_receipts: bool = False
    keeps_shown: bool = False
    wide: bool = False

    def is_target(self, event: str) -> bool:
        """Whether the `event` is among the `targets`, in any letter case."""
        return event.casefold() in map(str.casefold, self.targets)

    @property
    def meanings(self) -> tuple[str | None, ...]:
        """Those of the events that can be kept. A fitted model takes only what it has an event for."""
        if self.fitted is None:
            return WANTING
        schema = self.fitted.schema
        if schema.has_events:
            return tuple(map(schema.spec.event_meaning, schema.events))
        return ("buy",) if self.only_buying else WANTING


@dataclass(frozen=True)
class Reading:
    """A log in either form, long or wide. While it has `questions`, it is as their likeliest answers would leave it."""

    where: str  # the first file, or a stand-in that can start a message
    events: pl.DataFrame  # under the canonical names
    spec: ReadSpec  # reads further files of the same kind
    account: Account
    questions: list[Question] = field(default_factory=list)
    returns: pl.DataFrame | None = None  # rows that take a purchase back, with their kind as `event`
    shown: pl.DataFrame | None = None  # impressions
    presence: pl.DataFrame | None = None  # of a wide log: the user and time of each observed row
    attributes: pl.DataFrame | None = None  # of a wide log: the users', dated
    asked: pl.Series | None = None  # of a history or a truth: its users, also those whose rows are all left out
    sign_ins: pl.DataFrame | None = None  # the visitors with the users that they signed in as, a model's too
    day_month_open: bool = False  # whether the dates are spelt with day and month before the year

    @property
    def rows(self) -> pl.DataFrame:
        """The log's own rows that were kept: its events, or a wide log's periods."""
        return self.events if self.presence is None else self.presence

    def answered(self) -> "Reading":
        """Itself, if it has no questions."""
        if self.questions:
            raise OpenQuestions(self.questions)
        return self

    def filtered(self, keep: Callable[[pl.DataFrame], pl.Series]) -> "Reading":
        """With only the rows that `keep` marks in each table. The caller accounts for the others."""
        names = ("events", "returns", "shown", "presence", "attributes", "sign_ins")
        tables = {name: getattr(self, name) for name in names}
        kept: dict[str, Any] = {
            name: filtered(table, keep(table)) for name, table in tables.items() if table is not None
        }
        return replace(self, **kept)
