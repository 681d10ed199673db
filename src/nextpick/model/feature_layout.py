"""Which row of the block of features each feature has, and the least work that fills those rows."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nextpick.data.queries import Candidates, Queries, matches
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array
from nextpick.signals.base import FeatureGroup

RANK = ".rank"  # ends the name of a score's rank within its query
OF_BEST = ".of_best"  # ends the name of a feature's share of the largest in its query's pool


class _ScoreRows(NamedTuple):
    """Where a score and its rank go. None is for the one that is not wanted."""

    score: int | None
    rank: int | None


class _GroupRows(NamedTuple):
    """Where a group's wanted features go."""

    group: FeatureGroup
    rows: slice
    picks: list[int] | None  # the positions of the wanted ones in the group, unless all are


@dataclass(frozen=True)
class FeatureLayout:
    """The scores come first, then their ranks, then the groups' features, and last the shares of the best.

    Attributes:
        names: The feature in each row.
        scores: The scores that are needed, for themselves or for their ranks.
        groups: The groups that are needed.
        compared: The rows whose shares of the best are wanted.
    """

    names: tuple[str, ...]
    scores: dict[str, _ScoreRows]
    groups: list[_GroupRows]
    compared: Array

    @classmethod
    def of(
        cls,
        scores: Sequence[str],
        groups: Sequence[FeatureGroup],
        wanted: Collection[str] | None = None,
        rivals: Sequence[str] = (),
    ) -> "FeatureLayout":
        """Lay out the features of the `scores` and `groups`, whose names are whole: only the `wanted` ones, or all.

        Those that match a pattern in `rivals` also give their share of the best.
        """
        every = [*scores, *(name + RANK for name in scores), *(name for group in groups for name in group.names)]
        if twice := [name for name, count in Counter(every).items() if count > 1]:
            raise InputError(f"Two features are named {twice[0]!r}. A source's score and rank are features already.")
        comparable = [*scores, *(name for group in groups if not group.per_query for name in group.names)]
        compared = [name for name in comparable if matches(name, rivals)]
        if wanted is not None:
            compared = [name for name in compared if name + OF_BEST in wanted]
        names = tuple(name for name in every if wanted is None or name in wanted or name in compared)
        row_of = {name: row for row, name in enumerate(names)}
        score_rows = {
            name: _ScoreRows(row_of.get(name), row_of.get(name + RANK))
            for name in scores
            if name in row_of or name + RANK in row_of
        }
        group_rows = [_rows_of(group, row_of) for group in groups if not row_of.keys().isdisjoint(group.names)]
        names += tuple(name + OF_BEST for name in compared)
        return cls(names, score_rows, group_rows, np.array([row_of[name] for name in compared], np.int64))

    def filled(self, queries: Queries, candidates: Candidates, scores: Mapping[str, Array]) -> Candidates:
        """The `candidates` of the `queries` with their features, given their `scores` by name."""
        block = np.empty((len(self.names), len(candidates)), np.float32)
        for name, rows in self.scores.items():
            if rows.score is not None:
                block[rows.score] = scores[name]
            if rows.rank is not None:
                block[rows.rank] = candidates.pool.ranks(scores[name])
        for group, group_rows, picks in self.groups:
            _write(block[group_rows], group, picks, queries, candidates)
        if len(self.compared):
            block[-len(self.compared) :] = candidates.pool.shares_of_best(block, self.compared)
        return Candidates(candidates.offsets, candidates.items, self.names, block, candidates.outside)


def _rows_of(group: FeatureGroup, row_of: Mapping[str, int]) -> _GroupRows:
    picks = [at for at, name in enumerate(group.names) if name in row_of]
    first = row_of[group.names[picks[0]]]
    return _GroupRows(group, slice(first, first + len(picks)), picks if len(picks) < len(group.names) else None)


def _write(rows: Array, group: FeatureGroup, picks: list[int] | None, queries: Queries, candidates: Candidates) -> None:
    values = group.compute(queries, candidates)
    size = len(queries) if group.per_query else len(candidates)
    if len(values) != len(group.names):
        raise InputError(
            f"The group of the feature {group.names[0]!r} has {len(group.names)} names for {len(values)} rows."
        )
    if not isinstance(values, np.ndarray) or values.shape != (len(group.names), size):
        values = _stacked(group, values, size)
    if picks is not None:
        values = values[picks]
    if group.per_query:
        values = values.repeat(candidates.lists.lengths, axis=1)
    rows[:] = values


def _stacked(group: FeatureGroup, values: Array | Sequence[Array], size: int) -> Array:
    """A row may be one number for all."""
    stacked = np.empty((len(values), size), np.float32)
    for name, row, column in zip(group.names, stacked, values, strict=True):
        try:
            row[:] = column
        except ValueError:
            things = "queries" if group.per_query else "candidates"
            raise InputError(f"The feature {name!r} has {np.size(column)} values for {size} {things}.") from None
    return stacked
