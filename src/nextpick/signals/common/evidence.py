"""What a signal is given when it is asked for reasons."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nextpick.data.attributes import Attributes
from nextpick.data.queries import Candidates, Queries
from nextpick.kernels.arrays import Array
from nextpick.signals.common.reason import Reason


@dataclass(frozen=True)
class Evidence:
    """Listed items that one signal raised, and the words and facts that a reason may use.

    Attributes:
        signal: The signal's name in the recipe.
        queries: Those whose lists are explained.
        listed: Their items to explain, with all features.
        contributions: What each of the signal's columns added to each item's score, by its name within the signal.
        verb: What a user did with an item of their own, such as "bought".
        step_name: What a step of a history is called, where there is no calendar.
        items: The catalogue.
        sales: Each item's share of recent sales, by code.
        best_sellers: Item codes, best seller first.
        causes: Given a column for each listed item, names the item of its history that alone gives it the most
            there, or None.
        undated: Marks the listed items that a caller's history had with no time.
    """

    signal: str
    queries: Queries
    listed: Candidates
    contributions: dict[str, Array]
    verb: str
    step_name: str
    items: Attributes
    sales: Array
    best_sellers: Array
    causes: Callable[[list[str]], list[Reason | None]]
    undated: Array

    @property
    def has_views(self) -> bool:
        """Whether the log has events that are not predicted, from which a signal may have learnt too."""
        schema = self.queries.schema
        return len(schema.owning) < len(schema.events)

    def filled_in(self, template: str, code: str = "") -> list[str]:
        """The `template` with its `code` for each listed item. One with {item} gives "" where nothing is the cause."""
        words = {"verb": self.verb, "signal": self.signal}
        if "{item}" not in template:
            return [Reason(template.format(**words), code)] * len(self.listed)
        names = list(self.contributions)
        strongest = [names[at] for at in np.argmax(list(self.contributions.values()), axis=0)]
        return [
            Reason(template.format(item=cause, **words), code, **cause.values) if cause else ""
            for cause in self.causes(strongest)
        ]
