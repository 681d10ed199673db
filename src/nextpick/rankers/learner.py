"""What rankers that learn from features share: which features they read, and the rows that they train on."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from nextpick.data.queries import matches
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array
from nextpick.rankers.base import Job, Ranker
from nextpick.rankers.composite import Constant
from nextpick.rankers.examples import Examples


class TrainingRows(NamedTuple):
    """What a model trains on."""

    examples: Examples
    rows: Array  # the positions in those
    names: tuple[str, ...]
    label: Array
    sampling: Array  # the log of how many negatives each one that was kept stands for
    offset: Array  # log-odds that are added to the model's: `sampling`, and any class weights and item levels
    group_sizes: Array  # rows by query
    weight: Array | None

    @property
    def features(self) -> Array:
        """A copy, as [rows, features] in column-major order."""
        return self.examples.features_at(self.rows, self.names).T

    @property
    def items(self) -> Array:
        """Each row's item."""
        return self.examples.items[self.rows]

    def shifted(self, levels: Array) -> "TrainingRows":
        """With each row's offset raised by its item's entry of `levels`."""
        return self._replace(offset=self.offset + levels.take(self.items, mode="clip"))


class Learner(Ranker):
    """A ranker that is trained on sampled rows of features."""

    follow_metric: float = Field(
        default=1, ge=0, le=1, description="Weigh each query by what one hit in it adds to the metric, to this power."
    )
    features: tuple[str, ...] = Field(default=("*",), description='Patterns of the features to use, like "history.*".')
    without: tuple[str, ...] = Field(default=(), description="Patterns of the features to leave out.")

    def _usable_features(self, job: Job) -> tuple[str, ...]:
        """Those that the settings allow, and that vary among the training rows."""
        examples = job.examples
        allowed = [name for name in examples.names if matches(name, self.features) and not matches(name, self.without)]
        if not allowed:
            raise InputError(f"No feature matches {', '.join(self.features)}. Names are like {examples.names[-1]!r}.")
        rows = np.flatnonzero(job.train)
        return tuple(name for name in allowed if _varies(examples.column(name), rows))

    def _training_rows(self, job: Job, rows: Array | None, names: tuple[str, ...]) -> TrainingRows | None:
        """None if the rows lack positives or negatives."""
        if rows is None:
            return None
        examples = job.examples
        if not self._learns_from_misses(job):
            rows = examples.in_positive_queries(rows)
        if job.usable is not None:
            rows = rows & job.usable
        sampled = examples.label | (examples.sample_key < self.sampling_rate(examples.negative_share))
        kept = rows & sampled
        sample = examples.subset(kept, names=())
        if sample.label.all() or not sample.label.any():
            return None

        sampling = -np.log(self.sampling_rate(sample.negative_share), dtype=np.float64)
        weight = (sample.query_weight**self.follow_metric)[sample.query]
        return TrainingRows(
            examples=examples,
            rows=np.flatnonzero(kept),
            names=names,
            label=sample.label.astype(np.float32),
            sampling=sampling,
            offset=sampling,
            group_sizes=sample.lists.lengths,
            weight=weight / weight.mean(),
        )

    def _learns_from_misses(self, job: Job) -> bool:
        """Whether queries with no true candidate are trained on."""
        return self.all_queries or job.calibrated

    def _prior(self, job: Job) -> Constant:
        """What is left when there is nothing to learn from."""
        rates = self.collection_rate(job.examples.negative_share[job.train])
        return Constant.prior(job.examples.label[job.train], rates)


def item_levels(rows: TrainingRows) -> Array:
    """Each item's log-odds in the `rows`, and last those of an item that has none.

    A model would be slow to learn that an item which learns from other folds than the rest has another base rate.
    """
    size = rows.items.max() + 2
    weight = 1.0 if rows.weight is None else rows.weight
    positives = np.bincount(rows.items, rows.label * weight, size)
    negatives = np.bincount(rows.items, (1 - rows.label) * weight * np.exp(rows.offset), size)
    return np.log((positives + 1) / (negatives + negatives.sum() / positives.sum()))


def _varies(column: Array, rows: Array) -> bool:
    if not len(rows):
        return False
    bits = column.view(np.int32)  # so that NaN equals NaN
    first = bits[rows[0]]
    # A few rows settle it for most columns.
    return bool((bits[rows[::101]] != first).any() or (bits[rows] != first).any())
