"""Fitting boosted trees, whichever library grows them: sampling, folds by user, and the two-stage pipeline."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from nextpick.kernels.arrays import Array, uniform
from nextpick.kernels.sparse import places
from nextpick.rankers.base import Job, Scorer
from nextpick.rankers.composite import Average, Shifted, Shortlist
from nextpick.rankers.learner import Learner, TrainingRows, item_levels
from nextpick.rankers.params import Vocabulary, whole_number
from nextpick.rankers.trees import Trees
from nextpick.runtime.gpu import gpu_turn
from nextpick.runtime.memory import release_memory

_DEVICE_NAMES = ("device", "device_type", "task_type")  # in XGBoost, LightGBM and CatBoost
_REFIT_GROWTH = 1.1  # more data carries a few more trees


class Boosted(Learner):
    """The settings and the fitting that all libraries share. A subclass writes `_grow` and `_vocabulary`."""

    loss: Literal["logloss", "ranking"] = Field(
        default="logloss", description="Log-loss, or the library's listwise loss. F1 always uses log-loss."
    )
    rounds: PositiveInt = Field(default=500, description="The most trees. Training stops early.")
    learning_rate: PositiveFloat = Field(default=0.08, description="The factor on each tree.")
    depth: int = Field(
        default=6,
        ge=1,
        le=12,
        description="The depth of a tree. For LightGBM, 2 ** (depth - 1) leaves, and at least 2.",
    )
    l2: NonNegativeFloat = Field(default=20, description="The L2 penalty on the leaves' values.")
    column_share: float = Field(
        default=0.3, gt=0, le=1, description="The share of the features that is sampled; not by CatBoost on a GPU."
    )
    row_share: float = Field(default=0.7, gt=0, le=1, description="The share of the rows that a tree is grown on.")
    bins: int = Field(default=63, ge=2, le=254, description="The bins of a feature's histogram.")
    balance: bool = Field(default=False, description="With log-loss, weigh the positives to match the negatives.")
    params: dict[str, bool | int | float | str] = Field(
        default={}, description="The library's own settings, which outrank the other keys."
    )

    select: PositiveInt | None = Field(
        default=None, description="Keep only this many features: those that a short first fit finds most useful."
    )
    bags: PositiveInt = Field(default=1, description="Folds by user. One model leaves out each, and they are averaged.")
    shortlist: PositiveInt | None = Field(
        default=None, description="Add a second stage on this many of the first's best out-of-fold candidates."
    )
    refit_share: float = Field(
        default=1, gt=0, le=1, description="The second fit learns from the latest folds with this share of the hits."
    )

    def collection_rate(self, negative_share: Array) -> Array:
        """With a `shortlist`, every negative is collected."""
        if self.shortlist:  # any negative may be among the first stage's best
            return np.ones_like(negative_share)
        return self.sampling_rate(negative_share)

    def check_params(self) -> None:
        """Refuse the names and values in `params` that the library would not follow."""
        self._with_main_names()

    def on_one_thread(self) -> Self:
        """The same ranker, using one thread unless its `params` ask for more."""
        vocabulary = self._vocabulary()
        return self.model_copy(update={"params": {vocabulary.threads: 1, **vocabulary.translate(self.params)}})

    def fit(self, job: Job) -> Scorer:
        """Two stages with a `shortlist`, an average with several `bags`, and otherwise one booster."""
        ranker = self._with_main_names()
        if self.shortlist:
            return ranker._fit_two_stages(job, self.shortlist)
        if self.bags > 1:
            return ranker._fit_bags(job, self.bags)
        return ranker._fit_one(job)

    def refit(self, job: Job) -> Scorer:
        """The earlier fit is paid for already, and averaging the two steadies the scores."""
        previous = job.previous
        assert previous is not None
        fold = job.examples.fold[job.examples.query]
        positives = fold[job.train & job.examples.label]
        share = 1.0
        if job.usable is None and len(positives):  # a schedule has chosen its folds already
            earliest = np.quantile(positives, self.refit_share, method="higher")
            share = float(np.mean(positives <= earliest))
            job = replace(job, train=job.train & (fold <= earliest))
        return Average([previous, self.model_copy(update={"refit_share": share}).fit(job)])

    @abstractmethod
    def _grow(
        self, train: TrainingRows, valid: TrainingRows | None, names: tuple[str, ...], rounds: int, seed: int
    ) -> Trees:
        """Train, and keep the trees up to the best round on `valid`. By now `params` has main names only."""

    @abstractmethod
    def _vocabulary(self) -> Vocabulary:
        """The names that `params` may use."""

    def _check_values(self) -> None:
        """Refuse what `params` may name, but not with this value or beside these others."""

    def _with_main_names(self) -> Self:
        """`params` under the library's main names, but for those that become keys of the ranker itself."""
        if not self.params:
            return self
        vocabulary = self._vocabulary()
        params = vocabulary.translate(self.params)
        fields = {}
        for name, field in vocabulary.fields.items():
            if name in params:
                fields[field] = whole_number(name, params.pop(name))
        ranker = self.model_copy(update={**fields, "params": params})
        ranker._check_values()
        return ranker

    def _fit_bags(self, job: Job, bags: int) -> Average:
        bag_of_row = _bag_of_rows(job, bags)
        members = []
        for bag in range(bags):
            previous = job.previous.members[bag] if isinstance(job.previous, Average) else None
            train = job.train & (bag_of_row != bag)
            members.append(self._fit_one(replace(job, train=train, seed=job.seed + bag, previous=previous)))
        return Average(members)

    def _fit_two_stages(self, job: Job, keep: int) -> Shortlist:
        previous = job.previous if isinstance(job.previous, Shortlist) else None
        first = self._fit_bags(replace(job, previous=previous and previous.first), max(self.bags, 2))
        shortlisted = _best_out_of_fold(job, first, keep)
        second_job = replace(
            job,
            train=job.train & shortlisted,
            valid=None if job.valid is None else job.valid & shortlisted,
            previous=previous and previous.second,
        )
        unsampled = self.model_copy(update={"negatives": None, "negative_rate": 1.0})
        return Shortlist(first, unsampled._fit_one(second_job), keep)

    def _fit_one(self, job: Job) -> Scorer:
        if job.calibrated and self.loss == "ranking":
            return self.model_copy(update={"loss": "logloss"})._fit_one(job)
        names, rounds = self._features_and_rounds(job)
        train = self._training_rows(job, job.train, names)
        valid = self._training_rows(job, job.valid, names)
        if train is None or not names:
            return self._prior(job)
        release_memory()
        if job.usable is None or self.loss == "ranking":
            return self._grow_in_turn(train, valid, names, rounds, job.seed)

        levels = item_levels(train)
        if valid is not None:
            valid = valid.shifted(levels)
        return Shifted(self._grow_in_turn(train.shifted(levels), valid, names, rounds, job.seed), levels)

    def _grow_in_turn(
        self, train: TrainingRows, valid: TrainingRows | None, names: tuple[str, ...], rounds: int, seed: int
    ) -> Trees:
        with gpu_turn(self._uses_gpu()):
            return self._grow(train, valid, names, rounds, seed)

    def _uses_gpu(self) -> bool:
        return any(str(self.params.get(name, "")).lower().startswith(("gpu", "cuda")) for name in _DEVICE_NAMES)

    def _features_and_rounds(self, job: Job) -> tuple[tuple[str, ...], int]:
        previous = job.previous
        if isinstance(previous, Shifted):
            previous = previous.inner
        if isinstance(previous, Trees):
            return previous.names, math.ceil(previous.rounds * _REFIT_GROWTH * self.refit_share**0.5)
        return self._choose_features(job), self.rounds

    def _choose_features(self, job: Job) -> tuple[str, ...]:
        names = self._usable_features(job)
        if not self.select or len(names) <= self.select:
            return names
        short = {"select": None, "rounds": max(10, self.rounds // 5), "learning_rate": min(0.3, 3 * self.learning_rate)}
        importance = self.model_copy(update=short)._fit_one(job).importance()
        by_importance = sorted(names, key=lambda name: -importance.get(name, 0))
        best = set(by_importance[: self.select])
        return tuple(name for name in names if name in best)

    def _training_rows(self, job: Job, rows: Array | None, names: tuple[str, ...]) -> TrainingRows | None:
        sample = super()._training_rows(job, rows, names)
        if sample is None:
            return None
        if self.loss == "ranking":
            return sample._replace(weight=None)
        if not self.balance:
            return sample
        ratio = np.count_nonzero(sample.label == 0) / np.count_nonzero(sample.label)
        return sample._replace(
            weight=sample.weight * np.where(sample.label, ratio, 1.0), offset=sample.offset + np.log(ratio)
        )

    def _learns_from_misses(self, job: Job) -> bool:
        return self.loss == "logloss" and super()._learns_from_misses(job)


def patience(rounds: int) -> int:
    """After how many rounds without a gain a training of at most `rounds` stops."""
    return max(10, int(0.15 * rounds))


def _best_out_of_fold(job: Job, bagged: Average, keep: int) -> Array:
    """A mask of each query's best rows, by the member that did not learn from that query."""
    bag_of_row = _bag_of_rows(job, len(bagged.members))
    used = job.train if job.valid is None else job.train | job.valid
    best = np.zeros(len(job.examples), bool)
    for bag, member in enumerate(bagged.members):
        rows = used & (bag_of_row == bag)
        unseen = job.examples.subset(rows)
        best[rows] = places(unseen.lists, member.score(unseen)) < keep
    return best


def _bag_of_rows(job: Job, bags: int) -> Array:
    bag_of_query = (uniform(job.seed, job.examples.user) * bags).astype(np.int64)
    return bag_of_query[job.examples.query]
