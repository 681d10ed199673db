"""A backtest's scores for each group of an attribute's values."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from nextpick.data.attribute_rows import CODE_NAME
from nextpick.data.attributes import Attributes
from nextpick.data.dataset import Dataset
from nextpick.data.durations import format_time
from nextpick.data.item_changes import AS_OF
from nextpick.data.quantiles import range_starts
from nextpick.data.queries import Queries
from nextpick.data.tags import commonest_and_rarest
from nextpick.errors import InputError
from nextpick.evaluation.accumulators import COUNTED, Sums, metric_parts
from nextpick.evaluation.results import GroupScores, Split
from nextpick.inference.conditions import attribute_named
from nextpick.io.cells.times import looks_like_dates, parse_times
from nextpick.io.cells.values import BadValue
from nextpick.kernels.arrays import Array, Ragged
from nextpick.metrics import Metric
from nextpick.model.summary import BASELINES, SERVED

_RANGES = 5
_NAMED_VALUES = 12  # the commonest; the others are pooled
_OTHER = "(other)"
_MISSING = "(missing)"


@dataclass(frozen=True)
class Grouping:
    """The users or the items, in groups by one attribute.

    Attributes:
        side: "user" or "item".
        attributes: That side's.
        column: The attribute's name.
        labels: The groups' names. The last is for a missing value.
        group: By row of the attributes' table, with one more entry for a code that has no row.
    """

    side: str
    attributes: Attributes
    column: str
    labels: list[str]
    group: Array

    @classmethod
    def of(cls, side: str, attributes: Attributes, name: str) -> "Grouping":
        """By the column with this `name` in the `attributes` of a `side`."""
        column = attributes.table[attribute_named(attributes, name, "--split-by", side)]
        if column.name in attributes.tags:
            column = commonest_and_rarest(attributes.values_of(column.name))[0].alias(column.name)
        labels, group = _in_ranges(column) or _by_value(column)
        missing = len(labels)
        group = np.append(np.where(group < 0, missing, group), missing).astype(np.int8)
        return cls(side, attributes, column.name, [*labels, _MISSING], group)

    def sums(
        self, queries: Queries, lists: Mapping[str, Mapping[str, Ragged]], truths: Mapping[str, Ragged], metric: Metric
    ) -> Sums:
        """By group: how many of the `queries` count, and each part of the `metric` of the `lists` and the `truths`.

        Both are by target, and the lists then by method.
        """
        size = len(self.labels)
        sums: Sums = {}
        counted = np.zeros((size, len(queries)), bool)
        for target, by_method in lists.items():
            for at, (rows, parts) in enumerate(self._parts(queries, by_method, truths[target], metric)):
                counted[at] |= rows & (parts[COUNTED] > 0)
                for method, values in parts.items():
                    sums.setdefault((self._topic(target), method), np.zeros(size))[at] = values[rows].sum()
        return sums | {(self._topic(), COUNTED): counted.sum(axis=1)}

    def split(self, sums: Sums, weights: Mapping[str, float]) -> Split:
        """The groups that have a query in the windows' `sums`, with their targets' scores weighted by `weights`."""
        groups = []
        for at, queries in enumerate(sums[self._topic(), COUNTED].tolist()):
            if not queries:
                continue
            topics = {self._topic(target): weight for target, weight in weights.items()}
            topics = {topic: weight for topic, weight in topics.items() if sums[topic, COUNTED][at]}
            scores = {}
            for method in (SERVED, *BASELINES):
                ratios = [sums[topic, method][at] / sums[topic, COUNTED][at] for topic in topics]
                scores[method] = float(np.average(ratios, weights=list(topics.values())))
            groups.append(GroupScores(self.labels[at], queries, scores, max(BASELINES, key=scores.__getitem__)))
        return Split(self.column, self.side, groups)

    def _parts(
        self, queries: Queries, lists: Mapping[str, Ragged], truth: Ragged, metric: Metric
    ) -> Iterable[tuple[Array, dict[str, Array]]]:
        """For each group, a mask of its queries, and all queries' `metric_parts`."""
        judged = {method: lists[method] for method in (SERVED, *BASELINES)}
        groups = range(len(self.labels))
        if self.side == "user":
            group = self.group[self.attributes.rows_at(queries.user, queries.now)]
            parts = metric_parts(judged, truth, metric)
            return [(group == at, parts) for at in groups]
        group = self.group.take(truth.values, mode="clip")
        own_truths = (truth.where(group == at) for at in groups)
        return ((own.lengths > 0, metric_parts(judged, own, metric)) for own in own_truths)

    def _topic(self, *target: str) -> str:
        return repr((self.side, self.column, *target))


def groupings(data: Dataset, names: Iterable[str]) -> list[Grouping]:
    """One for each of the `names` among the attributes of the `data`'s users, and one among its items'."""
    sides = {"user": data.user_attributes, "item": data.item_attributes}
    known = {side: table.table.drop("user", "time", AS_OF, strict=False).columns for side, table in sides.items()}
    found: dict[tuple[str, str], Grouping] = {}
    for name in names:
        column = name.strip().lower()
        holders = [side for side in sides if column in known[side]]
        if not holders:
            have = " ".join(f"The {side}s have {', '.join(known[side]) or 'none'}." for side in sides)
            raise InputError(
                f"--split-by names {name!r}, which is no attribute in --users or --items. {have} "
                "Texts that few users share are not stored."
            )
        found |= {(side, column): Grouping.of(side, sides[side], name) for side in holders}
    return list(found.values())


def _in_ranges(column: pl.Series) -> tuple[list[str], Array] | None:
    """For amounts and dates: the ranges' labels, and each row's range or -1."""
    if looks_like_dates(column):
        try:
            values = parse_times(column)[0].to_physical().cast(pl.Float64).to_numpy()
        except BadValue:
            return None
    elif column.dtype.is_numeric() and not CODE_NAME.search(column.name):
        values = column.to_numpy()
    else:
        return None
    spelt: Callable[[Any], str] = _number if column.dtype.is_numeric() else format_time
    starts = range_starts(values, _RANGES)
    group = np.where(np.isnan(values), -1, np.searchsorted(starts, values, side="right") - 1)
    ends = [values[group == at].max() for at in range(len(starts))]
    return [" to ".join(dict.fromkeys(map(spelt, bounds))) for bounds in zip(starts, ends, strict=True)], group


def _number(value: float) -> str:
    return np.format_float_positional(value, precision=10, fractional=False, trim="-")


def _by_value(column: pl.Series) -> tuple[list[str], Array]:
    """The commonest values and a pool, and each row's place among them or -1. A value of one row would name it."""
    texts = column.cast(pl.String).alias("value")
    counts = texts.drop_nulls().value_counts(name="rows").filter(pl.col("rows") > 1)
    named = counts.sort("rows", "value", descending=[True, False])["value"].head(_NAMED_VALUES).to_list()
    group = texts.replace_strict(named, range(len(named)), default=len(named), return_dtype=pl.Int8)
    return [*named, _OTHER], np.where(texts.is_null().to_numpy(), -1, group.to_numpy())
