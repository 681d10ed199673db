"""What all tasks share: folds in time, labels, and which items are eligible."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat

from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY
from nextpick.data.log import Log
from nextpick.data.queries import Queries
from nextpick.data.schema import Schema
from nextpick.data.snapshot import Snapshot
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array, Ragged
from nextpick.metrics import Metric
from nextpick.options.lists import MAX_K
from nextpick.questions import OpenQuestions, Question
from nextpick.settings import Settings
from nextpick.tasks.folds import Cuts, Fold
from nextpick.tasks.schedule import Schedule, ScheduleOptions

ANY = "*"  # the one target of a task that takes all owning events alike


class Task(Settings):
    """What is predicted, and how a log is cut to learn and judge that.

    A subclass sets `name` and `default_metric`, and writes `folds` and `_unit`. Its fields are the task's options.

    Attributes:
        name: What `--task` calls it.
        default_metric: The metric's name, unless the option `metric` gives another.
        verb: What reasons say that a user did with an item.
        step_name: What reasons call one step of a history, where there is no calendar.
        only_buying: Whether an item that was only viewed is still new to the user.
        takes_cart: Whether a query has a cart. Such a task also learns from receipts that have no user.
        may_stay_away: Whether a user who is asked about may have no next step at all.
        ranks_shown: Whether a query is a list that was shown, whose items are the only ones to choose from.
        live_steps: How many candidates a live model takes from the next steps of other visits.
    """

    name: ClassVar[str]
    default_metric: ClassVar[str]
    verb: ClassVar[str] = "bought"
    step_name: ClassVar[str] = "basket"
    only_buying: ClassVar[bool] = True
    takes_cart: ClassVar[bool] = False
    may_stay_away: ClassVar[bool] = False
    ranks_shown: ClassVar[bool] = False
    live_steps: ClassVar[int] = 0

    k: int = Field(default=12, ge=1, le=MAX_K, description="The length of a list.")
    metric: str | None = Field(default=None, description="What to judge by, like map@12. By default, the task's.")
    only: Literal["repeats", "new"] | None = Field(
        default=None, description="List only items that the user has had, or only those that are new to them."
    )
    targets: dict[str, PositiveFloat] = Field(
        default={}, description="The events to predict, each with its weight in the metric."
    )
    live: bool = Field(default=False, description="Whether each query sees everyone's events up to its own moment.")

    @property
    def follows_moments(self) -> bool:
        """Whether it learns from queries at their own moments, and from what users were shown."""
        return self.live or self.ranks_shown

    @property
    def measure(self) -> Metric:
        """What it is judged by."""
        return Metric.parse(self.metric or self.default_metric, self.k)

    @property
    def period_length(self) -> str | None:
        """The length of the periods that the log is read in, if any."""
        return None

    @property
    def horizon_in_words(self) -> str:
        """When a user must take an item for it to be true, as the end of a sentence."""
        return "next"

    def bind(self, data: Dataset) -> tuple["Task", Dataset]:
        """Check the task against the `data`, and return both with what depends on the other settled."""
        if self.live and (data.schema.period or not data.schema.calendar):
            raise InputError("--live needs each event's own time, which a log in periods or with only an order lacks.")
        task = self.model_copy(update={"targets": self._resolve_targets(data.schema)})
        settled = {"owning": task._owning(data.schema), "unit": task._unit(data)}
        return task, replace(data, schema=data.schema.model_copy(update=settled))

    def check(self, data: Dataset) -> None:
        """Refuse `data` whose end looks incomplete, and would give wrong lists."""

    def sized_for(self, mix: Mapping[str, int] | None) -> Self:
        """With lists as long as a `mix` of repeats and new items, unless k was given."""
        if not mix or "k" in self.model_fields_set or not all(isinstance(count, int) for count in mix.values()):
            return self
        return self.model_copy(update={"k": sum(mix.values())})

    def verb_for(self, schema: Schema) -> str:
        """What reasons say that a user did with an item of their history, in a log with this `schema`."""
        if not schema.has_events or not self.only_buying:
            return self.verb
        if set(schema.owning) <= set(schema.events_meaning("buy")):
            return self.verb
        if set(schema.owning) & set(schema.events_meaning("view")):
            return "viewed"
        return "chose"

    def now(self, data: Dataset) -> int:
        """The moment that a model of this `data` predicts from, in milliseconds."""
        return data.log.span[1] + 1

    @abstractmethod
    def folds(self, data: Dataset, count: int) -> list[Fold]:
        """At most `count` folds of the `data`, latest first. No fold's events reach into a later fold."""

    def haste(self, data: Dataset) -> float:
        """How many times shorter than usual the folds are, because popularity in the `data` moves fast."""
        return 1.0

    def moments_from(self, data: Dataset, cutoff: int, count: int) -> list[int]:
        """The rising bounds of `count` folds of the `data` that follow the moment `cutoff`."""
        return [cutoff + ahead * data.schema.unit for ahead in range(count + 1)]

    def cuts(self, data: Dataset, fold: Fold, per_user: int, seed: int) -> Cuts:
        """A fold's queries. By default, one at the fold's start for each user who is active in it.

        Args:
            data: The whole log.
            fold: One of its folds.
            per_user: The most queries for one user, in a task that can cut a history in several places.
            seed: Draws those places.
        """
        user = np.flatnonzero(fold.end > fold.known).astype(np.int32)
        return Cuts(user, fold.known[user], fold.end[user])

    @property
    def shows_cuts(self) -> bool:
        """Whether a fold's `snapshot` has what its queries see, and so depends on where they are cut."""
        return False

    def snapshot(self, data: Dataset, fold: Fold, seed: int) -> Snapshot:
        """What the signals for a `fold` of the `data` learn from, if its `cuts` are drawn by this `seed`."""
        return Snapshot.of(data, fold.now, fold.known)

    def everyone(self, data: Dataset, fold: Fold, seed: int) -> Cuts:
        """The `cuts` of a `fold` of the `data`, as a `seed` draws them, and one for each user who stayed away.

        Where users may, only those with a history count, since the others are in the log only because they came.
        """
        if not self.may_stay_away:
            return self.cuts(data, fold, 1, seed)
        user = np.flatnonzero(fold.known > data.log.offsets[:-1]).astype(np.int32)
        return Cuts(user, fold.known[user], fold.end[user])

    def schedule(self, data: Dataset, now: int, options: ScheduleOptions) -> Schedule:
        """Which rows the rankers learn from. By default, all those of the recent folds.

        Args:
            data: The whole log, of which only the part before `now` may be looked at.
            now: The moment that the rankers will predict from: the validation fold's, or the model's.
            options: From the recipe.
        """
        if options.periods:
            raise InputError("A recipe can name products' training periods only for --task adoption.")
        return Schedule()

    def ask(
        self,
        data: Dataset,
        history: Log,
        user: Array,
        now: Array | int,
        context: dict[str, Array],
        new_items: int = 0,
        cart: Ragged | None = None,
    ) -> Queries:
        """Queries for histories, in training and serving alike.

        Args:
            data: Gives the schema, the users' attributes and the number of items.
            history: The visible events, with one row for each query.
            user: Each query's user code, or -1 for an unknown user.
            now: The moment of asking, or each query's. A history that goes on past it moves its own query's.
            context: Each query's values of `known_context`, NaN where not known.
            new_items: How many item codes the histories have beyond those of `data`.
            cart: Each query's items, ascending, if the task `takes_cart`. They become its history's last step.
        """
        times = self._query_times(data.schema, history, now)
        if self.takes_cart:
            cart = cart or Ragged.empty(len(user))
            history = history.with_step(cart, times, data.schema.events.index(data.schema.owning[0]))
        return Queries(
            schema=data.schema,
            history=history,
            user=user,
            now=times,
            n_items=len(data.items) + max(new_items, 1),
            context=context,
            traits=data.user_attributes.traits(user, times),
            presence=self._presence(data, history, user, times),
            cart=cart,
            variants=data.item_attributes.variants,
        )

    def known_context(self, schema: Schema) -> tuple[str, ...]:
        """The columns of the `schema` whose values a caller may already know for the step that is predicted."""
        return ()

    def labels(self, queries: Queries, future: Log, target: str) -> Ragged:
        """Each query's true items, among those that may be recommended.

        Args:
            queries: What was visible.
            future: The events that followed, with one row for each query.
            target: One of `targets`.
        """
        return future.items(self.true_events(queries, future, target))

    def true_events(self, queries: Queries, future: Log, target: str) -> Array:
        """A mask of the `future`'s events that give the `labels` of the `queries` for a `target`."""
        is_label = self._target_events(queries.schema, future, target)
        blocked = self.blocked(queries)
        if len(blocked.values):
            is_label &= ~blocked.contains(future.row, future.item)
        if self.only == "repeats":
            is_label &= queries.owned.contains(future.row, future.item)
        return is_label

    def blocked(self, queries: Queries) -> Ragged:
        """The items that each of the `queries` must not get, ascending."""
        if self.only == "new":
            return queries.owned
        return Ragged.empty(len(queries))

    def _target_events(self, schema: Schema, future: Log, target: str) -> Array:
        """A mask of the future's events that count for the target."""
        if target == ANY:
            return schema.owns(future.event)
        return future.event == schema.events.index(target)

    def _presence(self, data: Dataset, history: Log, user: Array, times: Array) -> Ragged | None:
        """The periods in which each query's user was observed, where a missing one is unknown."""
        return None

    def _query_times(self, schema: Schema, history: Log, now: Array | int) -> Array:
        """The moment that each query predicts from."""
        if not schema.calendar:
            return history.last(history.time) + DAY
        return np.maximum(now, history.last(history.time + 1, now))

    @abstractmethod
    def _unit(self, data: Dataset) -> int:
        """The time scale of the task on this log, in milliseconds."""

    def _default_targets(self, schema: Schema) -> dict[str, float]:
        return {ANY: 1.0}

    def _owning(self, schema: Schema) -> tuple[str, ...]:
        """The events that make their item a repeat."""
        if ANY not in self.targets:
            return tuple(name for name in schema.events if name in self.targets)
        if len(schema.events) == 1:
            return schema.events
        if buying := schema.events_meaning("buy"):
            return buying
        text = f"The log has the events {', '.join(schema.events)}, and none means buying. Which is to be predicted?"
        raise OpenQuestions([Question(text, [{"targets": {name: 1}} for name in reversed(schema.events)])])

    def _resolve_targets(self, schema: Schema) -> dict[str, float]:
        """The targets as the log spells them."""
        if not self.targets or ANY in self.targets:
            return self._default_targets(schema)
        spelling = {name.casefold(): name for name in schema.events}
        for name in self.targets:
            if name.casefold() not in spelling:
                events = f"only {', '.join(schema.events)}" if schema.has_events else "no event column"
                raise InputError(f"--targets names the event {name!r}, but the log has {events}.")
        return {spelling[name.casefold()]: weight for name, weight in self.targets.items()}

    def _need_calendar(self, data: Dataset) -> None:
        if not data.schema.calendar:
            raise InputError(f"--task {self.name} needs a time column. With only an order column, use --task basket.")


def in_first_step(future: Log, selected: Array) -> Array:
    """Narrow a mask of `selected` events to each row's first basket of `future` that has any."""
    events = future.where(selected)
    first_step = events.first(events.step)
    return selected & (future.step == first_step[future.row])
