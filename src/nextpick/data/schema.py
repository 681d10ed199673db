"""What a log has, fixed when a model is fitted: the same for every fold, and for serving."""

from collections.abc import Iterable, Mapping

import numpy as np

from nextpick.data.durations import DAY, parse_duration
from nextpick.data.read_spec import ReadSpec
from nextpick.kernels.arrays import Array
from nextpick.settings import Settings

ROLES = ("click", "cart", "order")
NO_EVENTS = ("event",)  # the one type of a log that names none


class Period(Settings):
    """Numbers the calendar's periods."""

    length: str
    origin: int = 0  # the start of period 0, for lengths that are not months

    def index(self, time: Array) -> Array:
        """The number of the period in which each `time`, in milliseconds, falls."""
        months, length = parse_duration(self.length)
        if months:
            return time.astype("datetime64[ms]").astype("datetime64[M]").astype(np.int64) // months
        return (time - self.origin) // length

    def start(self, index: Array) -> Array:
        """The first millisecond of each period that `index` numbers."""
        months, length = parse_duration(self.length)
        if months:
            first_month = (index.astype(np.int64) * months).astype("datetime64[M]")
            return first_month.astype("datetime64[ms]").astype(np.int64)
        return self.origin + index.astype(np.int64) * length


class Schema(Settings):
    """A log's columns, clock, event types and values, by which later rows are encoded too."""

    spec: ReadSpec = ReadSpec()
    calendar: bool = True
    baskets: bool = False  # whether a column names them
    impressions: bool = False  # whether it had shown lists to learn from
    period: Period | None = None  # with periods, times are their starts and steps their numbers
    events: tuple[str, ...] = NO_EVENTS  # commonest first
    event_roles: tuple[str, ...] = ()  # stored, so that a later reading of the names changes no feature
    owning: tuple[str, ...] = NO_EVENTS  # the events that make an item a repeat, and a seller
    numbers: tuple[str, ...] = ()  # numeric values of each event
    labels: dict[str, tuple[str, ...]] = {}  # text values of each event, which are stored as positions in these
    context: tuple[str, ...] = ()  # the values that describe a whole basket
    gaps: tuple[str, ...] = ()  # those of them that measure the time since the basket before
    unit: int = DAY  # the task's time scale in milliseconds; features decay over multiples of it

    @property
    def has_events(self) -> bool:
        """Whether the log named its events."""
        return self.events != NO_EVENTS

    @property
    def roles(self) -> tuple[str, ...]:
        """Each event's place in click < cart < order, so that recipes work whatever events are called."""
        return self.event_roles or self._roles_by_meaning()

    @property
    def usual_event(self) -> str:
        """What an event is that is sent with no name: one that makes its item a repeat."""
        return self.owning[0] if self.has_events else "purchase"

    def events_meaning(self, meaning: str) -> tuple[str, ...]:
        """The events with this `meaning`, such as "buy"."""
        return tuple(name for name in self.events if self.spec.event_meaning(name) == meaning)

    def event_code(self, name: str) -> int:
        """That of the event with this `name` in any letter case, or else that of the first with the same meaning."""
        same = [event for event in self.events if event.casefold() == name.casefold()]
        alike = same or self.events_meaning(str(self.spec.event_meaning(name)))
        return self.events.index(alike[0])

    @property
    def takes_returns(self) -> Array:
        """Which event codes a return can take back."""
        return np.isin(self.events, self.events_meaning("buy") or self.owning)

    def weights(self, by_name: Mapping[str, float]) -> Array:
        """A float32 weight for each event code: what `by_name` has for its name or its role, or else 1."""
        pairs = zip(self.events, self.roles, strict=True)
        return np.array([by_name.get(name, by_name.get(role, 1)) for name, role in pairs], np.float32)

    def mask(self, names: Iterable[str] | None) -> Array:
        """Which event codes have one of the names or roles. None means all."""
        wanted = set(self.events if names is None else names)
        return np.array([name in wanted or role in wanted for name, role in zip(self.events, self.roles, strict=True)])

    def owns(self, event: Array) -> Array:
        """Whether each code in `event` is of a type that makes its item a repeat."""
        if len(self.owning) == len(self.events):
            return event >= 0
        return np.array([name in self.owning for name in self.events])[event]

    def _roles_by_meaning(self) -> tuple[str, ...]:
        """Where no event says buying, the rarest sign of interest is the order, and the commonest is the click."""
        if len(self.events) == 1:
            return ("click",)
        commonest = self.events[0]
        interests = [name for name in self.events_meaning("interest") if name != commonest]
        orders = self.events_meaning("buy") or interests[-1:]

        def role(name: str) -> str:
            meaning = self.spec.event_meaning(name)
            if name in orders:
                return "order"
            return "click" if meaning == "view" or (name == commonest and meaning != "cart") else "cart"

        return tuple(map(role, self.events))
