"""How a task steers what its rankers learn from, without the trainer knowing why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from nextpick.kernels.arrays import Array
from nextpick.tasks.folds import Fold


class ScheduleOptions(Protocol):
    """The keys of a recipe's `[training]` table that tasks read."""

    @property
    def seasons(self) -> bool:
        """Whether to look for seasonal products and one-off spikes."""

    @property
    def periods(self) -> Mapping[str, Sequence[str]]:
        """By product: dates in the periods that it is to learn from."""

    @property
    def optional_periods(self) -> Mapping[str, Sequence[str]]:
        """The same, for products and periods that a log need not have."""


@dataclass(frozen=True)
class Schedule:
    """The rows that one fit learns from. This default takes every row of the recent folds.

    Attributes:
        extra_folds: Folds to collect rows from beside the recent ones, which they may repeat.
        notes: Sentences for the fit's summary, with no full stop.
    """

    extra_folds: tuple[Fold, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def selects_rows(self) -> bool:
        """Whether `usable` may differ from the recent folds' rows."""
        return False

    def usable(self, items: Array, cutoffs: Array, recent: Array) -> Array:
        """A mask of the training rows to learn from.

        Args:
            items: Each row's item code.
            cutoffs: The `now` of each row's fold.
            recent: Whether each row's fold is a recent one.
        """
        return recent

    def can_reuse(self, earlier: "Schedule") -> bool:
        """Whether a ranker that was fitted on the `earlier` schedule may serve for this one too."""
        return True
