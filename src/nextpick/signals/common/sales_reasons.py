"""What an item's sales say for it, in words."""

from typing import ClassVar

import numpy as np

from nextpick.signals.base import Signal
from nextpick.signals.common.evidence import Evidence
from nextpick.signals.common.reason import Reason

_POPULAR_SHARE = 0.1  # of the catalogue, within the counts below
_LEAST_POPULAR = 5
_MOST_POPULAR = 100
_TOP_PLACES = 10


class PopularitySignal(Signal):
    """A base for signals that read how everyone takes to the item."""

    family: ClassVar[str] = "popularity"

    def reasons(self, evidence: Evidence) -> list[str]:
        """As in `popularity_reasons`."""
        return popularity_reasons(evidence)


def popularity_reasons(evidence: Evidence, last_resort: bool = False) -> list[str]:
    """A reason for each candidate in the `evidence`, such as "one of the 10 most popular lately".

    Items with equal sales all take the last of their places. One that is not popular gets "", unless this is the
    `last_resort`.
    """
    sales = evidence.listed.by_item(evidence.sales)
    places = np.searchsorted(-evidence.sales[evidence.best_sellers], -sales, side="right")
    popular = np.clip(_POPULAR_SHARE * len(evidence.best_sellers), _LEAST_POPULAR, _MOST_POPULAR)

    def reason(place: int, share: float) -> str:
        if not share:
            return Reason("yet to be discovered", "unsold") if last_resort else ""
        if place == 1:
            return Reason("the most popular lately", "most_popular")
        if place <= _TOP_PLACES <= popular:
            return Reason(f"one of the {_TOP_PLACES} most popular lately", "top", count=_TOP_PLACES)
        if place <= popular:
            return Reason("popular lately", "popular")
        return Reason("more from the range", "range") if last_resort else ""

    return list(map(reason, places.tolist(), sales.tolist()))
