"""The few figures of a log that decide what is worth computing on it."""

from typing import NamedTuple

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.log import Log
from nextpick.data.popularity_turnover import Pace

_MEASURED_EVENTS = 300_000


class Shape(NamedTuple):
    """A log's size and habits.

    Attributes:
        events: How many there are.
        users: How many have any.
        items: The catalogue's size.
        items_with_text: How many of those have a name or a description.
        traits: How many of the users' attributes are features.
        steps_per_user: The mean.
        items_per_step: The mean.
        history: The events of the user of a typical event. It is more than the mean user has.
        basket: The events in the step of a typical event. It is more than the mean step has.
        repeat_rate: The share of the events whose user has had their item before.
        pace: How fast popularity moves, if that is fast enough to measure.
    """

    events: int
    users: int
    items: int
    items_with_text: int
    traits: int
    steps_per_user: float
    items_per_step: float
    history: float
    basket: float
    repeat_rate: float
    pace: Pace | None

    @classmethod
    def of(cls, data: Dataset) -> "Shape":
        """Measured on a sample of the users, if the `data` is large."""
        sample = data.log.sample(_MEASURED_EVENTS)
        steps = sample.by_step().lengths
        distinct = len(sample.items(np.ones(len(sample), bool)).values)
        return cls(
            events=len(data.log),
            users=int(np.count_nonzero(data.log.lengths)),
            items=len(data.items),
            items_with_text=int((data.item_attributes.texts.str.len_bytes() > 0).sum()),
            traits=data.user_attributes.n_traits,
            steps_per_user=len(steps) / sample.rows,
            items_per_step=len(sample) / len(steps),
            history=_typical_length(sample),
            basket=_typical_length(sample.by_step()),
            repeat_rate=1 - distinct / len(sample),
            pace=data.pace,
        )

    @property
    def visible_history(self) -> float:
        """The events that a usual query sees."""
        return min(0.7 * self.history, 500)

    def __str__(self) -> str:
        text = (
            f"{self.steps_per_user:,.1f} steps a user, {self.items_per_step:,.1f} items a step, "
            f"{self.repeat_rate:.0%} repeats, {self.items:,} items in the log and catalogue"
        )
        if self.pace is None:
            return text
        return f"{text}; {self.pace}"


def _typical_length(log: Log) -> float:
    """The geometric mean, over the events, of their rows' lengths."""
    lengths = log.lengths[log.lengths > 0]
    return float(np.exp(np.average(np.log(lengths), weights=lengths)))
