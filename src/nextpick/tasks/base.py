"""What all tasks share: folds in time, labels, and which items are eligible."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY
from nextpick.data.event_names import Meaning, buying_events, meaning_of
from nextpick.data.log import Log
from nextpick.data.schema import Schema
from nextpick.data.views import Queries
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array, Ragged, uniform
from nextpick.settings import Settings
from nextpick.tasks.seasons import TrainingPeriods

MAX_K = 1000
ANY = "*"  # the one target of a task that takes all owning events alike
MIN_SNAPSHOT = 0.15  # a training fold needs this share of the log behind it to resemble the final snapshot


@dataclass(frozen=True)
class Fold:
    """For each user, the snapshot ends at the offset `known` and the fold's events at `end`."""

    now: int
    known: Array
    end: Array


@dataclass(frozen=True)
class Cuts:
    """One query each: the user's events before `seen` are visible, and those up to `end` give the labels."""

    user: Array  # int32, rising
    seen: Array
    end: Array

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, index: Array | slice) -> "Cuts":
        return Cuts(self.user[index], self.seen[index], self.end[index])

    def sample(self, most: int, seed: int) -> "Cuts":
        if len(self) <= most:
            return self
        return self[np.sort(np.argsort(uniform(seed, self.user, self.seen), kind="stable")[:most])]


class Task(Settings):
    name: ClassVar[str]
    default_metric: ClassVar[str]
    verb: ClassVar[str] = "bought"  # for reasons
    step_name: ClassVar[str] = "basket"  # and their unit of time, where there is no calendar
    only_buying: ClassVar[bool] = True  # whether an item that was only viewed is still new to the user

    k: int = Field(12, ge=1, le=MAX_K)
    metric: str | None = None
    only: Literal["repeats", "new"] | None = None
    targets: dict[str, PositiveFloat] = {}

    @property
    def period_length(self) -> str | None:
        """The periods that the log is read in, if any."""
        return None

    def bind(self, data: Dataset) -> tuple["Task", Dataset]:
        """Check the task against the data, and settle what depends on both."""
        task = self.model_copy(update={"targets": self._resolve_targets(data.schema)})
        settled = {"owning": task._owning(data.schema), "unit": task._unit(data)}
        return task, replace(data, schema=data.schema.model_copy(update=settled))

    def check(self, data: Dataset) -> None:
        """Refuse a log whose end looks incomplete, and would give wrong lists."""

    def verb_for(self, schema: Schema) -> str:
        """What reasons say that a user did with an item of their own."""
        if not schema.has_events or not self.only_buying or set(schema.owning) <= set(buying_events(schema.events)):
            return self.verb
        return "viewed" if all(meaning_of(name) is Meaning.VIEW for name in schema.owning) else "chose"

    def now(self, data: Dataset) -> int:
        """The moment that a model of this log is asked at."""
        return int(data.log.time.max()) + 1

    @abstractmethod
    def folds(self, data: Dataset, count: int) -> list[Fold]:
        """At most `count` folds, latest first. No fold's events reach into a later fold."""

    def moments_from(self, data: Dataset, cutoff: int, count: int) -> list[int]:
        """The rising bounds of `count` folds that follow a cutoff."""
        return [cutoff + ahead * data.schema.unit for ahead in range(count + 1)]

    def cuts(self, data: Dataset, fold: Fold, per_user: int, seed: int) -> Cuts:
        """The fold's queries."""
        user = np.flatnonzero(fold.end > fold.known).astype(np.int32)
        return Cuts(user, fold.known[user], fold.end[user])

    def ask(
        self, data: Dataset, history: Log, user: Array, now: int, context: dict[str, Array], new_items: int = 0
    ) -> Queries:
        """Queries for histories, in training and serving alike."""
        times = self._ask_times(data.schema, history, now)
        traits = data.user_attributes.traits(user, times)
        n_items, presence = len(data.items) + max(new_items, 1), self._presence(data, history, user, times)
        return Queries(data.schema, history, user, times, n_items, context, traits, presence)

    def training_periods(
        self, data: Dataset, now: int, named: Mapping[str, Sequence[str]], find: bool
    ) -> TrainingPeriods:
        """Each product's periods for a model that is asked at `now`, from the log before it."""
        if named:
            raise InputError("A recipe can name products' training periods only for --task adoption.")
        return TrainingPeriods()

    def fold_at(self, data: Dataset, start: int) -> Fold:
        """The fold of one of the training periods."""
        raise NotImplementedError

    def known_context(self, schema: Schema) -> tuple[str, ...]:
        """What a caller may already know of the step that is predicted."""
        return ()

    def labels(self, queries: Queries, future: Log, target: str) -> Ragged:
        """Each query's true items, among those that may be recommended."""
        wanted = self._wanted(queries.schema, future, target)
        blocked = self.blocked(queries)
        if len(blocked.values):
            wanted &= ~blocked.contains(future.row, future.item)
        if self.only == "repeats":
            wanted &= queries.owned.contains(future.row, future.item)
        return future.items(wanted)

    def blocked(self, queries: Queries) -> Ragged:
        """The items that a query must not get, ascending."""
        return queries.owned if self.only == "new" else Ragged.empty(len(queries))

    def _wanted(self, schema: Schema, future: Log, target: str) -> Array:
        return schema.owns(future.event) if target == ANY else future.event == schema.events.index(target)

    def _presence(self, data: Dataset, history: Log, user: Array, times: Array) -> Ragged | None:
        return None

    def _ask_times(self, schema: Schema, history: Log, now: int) -> Array:
        if not schema.calendar:
            return history.last(history.time) + DAY
        return np.maximum(now, history.last(history.time + 1, now))

    @abstractmethod
    def _unit(self, data: Dataset) -> int:
        """The time scale of the task on this log, in milliseconds."""

    def _default_targets(self, schema: Schema) -> dict[str, float]:
        return {ANY: 1.0}

    def _owning(self, schema: Schema) -> tuple[str, ...]:
        if ANY not in self.targets:
            return tuple(name for name in schema.events if name in self.targets)
        if len(schema.events) == 1:
            return schema.events
        buying = buying_events(schema.events)
        doubtful = [name for name in schema.events if meaning_of(name) is Meaning.DOUBTFUL]
        if doubtful or not buying:
            problem = f"{doubtful[0]!r} may or may not mean buying" if doubtful else "none of them says buying"
            raise InputError(
                f"The log has the events {', '.join(schema.events)}, and {problem}. "
                f"Name those to predict with --targets, as in --targets {(buying or schema.events)[0]}."
            )
        return buying

    def _resolve_targets(self, schema: Schema) -> dict[str, float]:
        if not self.targets or ANY in self.targets:
            return self._default_targets(schema)
        spelling = {name.casefold(): name for name in schema.events}
        for name in self.targets:
            if name.casefold() not in spelling:
                has = "no event column" if not schema.has_events else f"only {', '.join(schema.events)}"
                raise InputError(f"--targets names the event {name!r}, but the log has {has}.")
        return {spelling[name.casefold()]: weight for name, weight in self.targets.items()}

    def _need_calendar(self, data: Dataset) -> None:
        if not data.schema.calendar:
            raise InputError(f"--task {self.name} needs a time column. With only an order column, use --task basket.")


def folds_between(log: Log, moments: list[int]) -> list[Fold]:
    """Folds between falling moments. An event exactly on a cutoff belongs to the fold, not to its snapshot."""
    folds: list[Fold] = []
    end = log.before(moments[0])
    for cutoff in moments[1:]:
        known = log.before(cutoff)
        behind = int((known - log.offsets[:-1]).sum())
        if not behind or (folds and behind < MIN_SNAPSHOT * len(log)):
            break
        if (end > known).any():
            folds.append(Fold(cutoff, known, end))
        end = known
    return folds


def in_first_step(future: Log, wanted: Array) -> Array:
    """The wanted events of each row's first basket that has any."""
    hits = future.where(wanted)
    return wanted & (future.step == hits.first(hits.step)[future.row])
