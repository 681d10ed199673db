"""A wide grid of counts over the user's last few steps, for a ranker that selects among many features."""

from functools import partial

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from nextpick.data.queries import Candidates, Queries
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, run_starts
from nextpick.signals.base import FeatureGroup, State
from nextpick.signals.common.history_reasons import OwnHistorySignal
from nextpick.signals.common.slots import NO_SLOT, slot_statistics
from nextpick.signals.common.state import ratio

_IN_A_WINDOW = ("share", "lift", "of_events")
_GAPS = ("gap.mean", "gap.deviation", "gap.longest", "gap.last", "gap.overdue")
_OF_THE_USER = ("size.mean", "size.deviation", "size.largest", "items", "repeats")


class WindowCounts(OwnHistorySignal):
    """The item, its categories and the user's baskets, each counted in several windows of steps."""

    kind: str = "tallies"

    windows: tuple[PositiveInt, ...] = Field(
        default=(2, 3, 4, 5, 7, 10, 15, 25, 50), description="Each is a number of the user's last steps."
    )
    finest: NonNegativeInt = Field(default=2, description="How many category columns count, from the most detailed.")

    def memory(self, size: Size) -> float:
        """The categories' codes."""
        return 30 * self.finest * size.items

    @property
    def many_features(self) -> int:
        """About 22 for each window."""
        return 22 * len(self.windows)

    def fit(self, snapshot: Snapshot) -> State:
        """Each item's categories."""
        columns = list(snapshot.items.categories.items())[::-1][: self.finest]
        names = np.array([name for name, _ in columns], str)
        return {"names": names, **{str(at): codes for at, (_, codes) in enumerate(columns)}}

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """One for the item, one for each category column, and one for the user."""
        schema = blank.schema
        of_lines = [name for name in schema.numbers if name not in schema.context]
        of_baskets = [name for name in schema.numbers if name in schema.context]
        groups = [FeatureGroup(self._names("item", *_IN_A_WINDOW, *of_lines), partial(self._of_item, of_lines))]
        for at, name in enumerate(state["names"].tolist()):
            names = self._names(f"category.{name}", *_IN_A_WINDOW, "item_share")
            groups.append(FeatureGroup(names, partial(self._of_category, state[str(at)])))
        of_user = self._names("user", *_OF_THE_USER, *of_baskets, gaps=False)
        return [*groups, FeatureGroup(of_user, partial(self._of_user, of_baskets), per_query=True)]

    def _names(self, subject: str, *measures: str, gaps: bool = True) -> tuple[str, ...]:
        by_window = [f"{subject}.last_{window}.{measure}" for window in self.windows for measure in measures]
        return (*by_window, *(f"{subject}.{name}" for name in _GAPS if gaps))

    def _of_item(self, values: list[str], queries: Queries, candidates: Candidates) -> list[Array]:
        pairs = _Pairs.of_items(queries, candidates)
        features = []
        for window in self.windows:
            features += pairs.shares(window)
            features += [pairs.mean(queries.history.values[name], window) for name in values]
        return features + pairs.gaps()

    def _of_category(self, codes: Array, queries: Queries, candidates: Candidates) -> list[Array]:
        items = _Pairs.of_items(queries, candidates)
        pairs = _Pairs(queries, candidates, codes.take(queries.history.item, mode="clip"), candidates.by_item(codes))
        features = []
        for window in self.windows:
            features += [*pairs.shares(window), ratio(items.steps(window), pairs.steps(window))]
        return features + pairs.gaps()

    def _of_user(self, values: list[str], queries: Queries, candidates: Candidates) -> list[Array]:
        history = queries.history
        rows = len(queries)
        starts = np.flatnonzero(history.opens_step)
        sizes = np.diff(starts, append=len(history)).astype(np.float32)
        by_item = np.lexsort((history.item, history.row))
        is_first = np.empty(len(history), np.float32)
        is_first[by_item] = run_starts(history.row[by_item], history.item[by_item])
        is_latest = np.empty(len(history), np.float32)
        is_latest[by_item] = np.roll(is_first[by_item], -1)

        features = []
        for window in self.windows:
            of_event = np.where(queries.steps_ago <= window, history.row, NO_SLOT)
            of_basket = of_event[starts]
            mean, deviation, largest = _spread(of_basket, sizes, rows)
            items = slot_statistics(of_event, is_latest, rows)
            repeats = 1 - slot_statistics(of_event, is_first, rows).mean
            features += [mean, deviation, largest, items.mean * items.number, repeats]
            features += [slot_statistics(of_basket, history.values[name][starts], rows).mean for name in values]
        return features


class _Pairs:
    """Some histories' events and their candidates, matched by a code such as the item's or its aisle's.

    Args:
        queries: They have the histories.
        candidates: Theirs.
        of_events: Each event's code, or -1 for none.
        of_candidates: Each candidate's.
    """

    def __init__(self, queries: Queries, candidates: Candidates, of_events: Array, of_candidates: Array) -> None:
        history = queries.history
        rows = np.concatenate([history.row, candidates.query]).astype(np.int64)
        keys, slots = np.unique(rows << 32 | np.concatenate([of_events, of_candidates]) + 1, return_inverse=True)
        self._size = len(keys)
        self._slots = np.where(queries.owning & (of_events >= 0), slots[: len(history)], NO_SLOT).astype(np.int32)
        self._candidate_slots = slots[len(history) :]
        self._ago = queries.steps_ago
        self._row = history.row
        self._query = candidates.query
        self._all_steps = history.first(queries.steps_ago)[candidates.query]
        order = np.argsort(self._slots, kind="stable")
        self._visits = order[run_starts(self._slots[order], self._ago[order]) & (self._slots[order] >= 0)]
        self._queries = len(queries)

    @classmethod
    def of_items(cls, queries: Queries, candidates: Candidates) -> "_Pairs":
        def pairs() -> "_Pairs":
            return cls(queries, candidates, queries.history.item, candidates.items)

        return queries.shared_for("item tallies", candidates, pairs)

    def steps(self, window: float) -> Array:
        """In how many of the last steps the candidate's code came."""
        inside = self._visits[self._ago[self._visits] <= window]
        return np.bincount(self._slots[inside], minlength=self._size)[self._candidate_slots]

    def shares(self, window: int) -> list[Array]:
        """Those of `_IN_A_WINDOW`."""
        inside = self._ago <= window
        share = ratio(self.steps(window), np.minimum(self._all_steps, window))
        events = np.bincount(self._slots[inside] + 1, minlength=self._size + 1)[self._candidate_slots + 1]
        all_events = np.bincount(self._row[inside], minlength=self._queries)[self._query]
        return [share, ratio(share * self._all_steps, self.steps(np.inf)), ratio(events, all_events)]

    def mean(self, values: Array, window: int) -> Array:
        slots = np.where(self._ago <= window, self._slots, NO_SLOT)
        return slot_statistics(slots, values, self._size).mean[self._candidate_slots]

    def gaps(self) -> list[Array]:
        """Those of `_GAPS`, in steps."""
        slots = self._slots[self._visits]
        ago = self._ago[self._visits].astype(np.float32)
        of_gap = np.where(run_starts(slots), NO_SLOT, slots)
        gaps = np.roll(ago, 1) - ago
        mean, deviation, longest = _spread(of_gap, gaps, self._size)
        last = slot_statistics(of_gap, gaps, self._size).last
        overdue = ratio(slot_statistics(slots, ago, self._size).last, longest)
        return [values[self._candidate_slots] for values in (mean, deviation, longest, last, overdue)]


def _spread(slots: Array, values: Array, size: int) -> tuple[Array, Array, Array]:
    """The mean, the deviation and the largest of the values in each slot."""
    mean = slot_statistics(slots, values, size).mean
    squares = slot_statistics(slots, values * values, size).mean
    largest = np.full(size + 1, np.nan, np.float32)
    np.fmax.at(largest, slots, values)  # the last entry takes those with no slot
    return mean, np.sqrt(np.maximum(squares - mean * mean, 0)), largest[:-1]
