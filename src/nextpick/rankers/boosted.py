"""Boosted trees, whichever library grows them: sampling, folds by user, and the two-stage pipeline."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from nextpick.data.views import Candidates
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array, uniform
from nextpick.kernels.sparse import places
from nextpick.rankers.base import Job, Json, Ranker, Scorer
from nextpick.rankers.composite import Average, Constant, Shifted, Shortlist
from nextpick.rankers.params import Vocabulary, whole_number
from nextpick.runtime.memory import release_memory

_REFIT_GROWTH = 1.1  # more data carries a few more trees


class TrainingRows(NamedTuple):
    """What a library trains on."""

    features: Array  # [rows, features], column-major
    label: Array
    offset: Array  # log-odds that undo the sampling of negatives and the class weights
    group_sizes: Array
    weight: Array | None
    items: Array


@dataclass
class Trees(Scorer):
    model: Any
    names: tuple[str, ...]
    rounds: int
    listwise: bool

    @property
    def probabilities(self) -> bool:
        return not self.listwise

    @property
    def features(self) -> frozenset[str]:
        return frozenset(self.names)

    def score(self, candidates: Candidates) -> Array:
        if not len(candidates):
            return np.zeros(0)
        return self._predict(candidates).astype(np.float64, copy=False)

    def importance(self) -> dict[str, float]:
        gains = np.nan_to_num(np.maximum(self._gains(), 0))
        return dict(zip(self.names, (gains / (gains.sum() or 1)).tolist(), strict=True))

    def contributions(self, candidates: Candidates) -> dict[str, Array]:
        return dict(zip(self.names, self._attribute(candidates.columns(self.names)).T, strict=False))

    def write(self, stem: Path) -> Json:
        self._save(stem)
        return {"names": self.names, "rounds": self.rounds, "listwise": self.listwise}

    @classmethod
    def read(cls, stem: Path, details: Json) -> "Trees":
        return cls(cls._load(stem), tuple(details["names"]), details["rounds"], details["listwise"])

    @abstractmethod
    def _predict(self, candidates: Candidates) -> Array: ...

    @abstractmethod
    def _gains(self) -> Array: ...

    @abstractmethod
    def _attribute(self, features: Array) -> Array:
        """[rows, features + 1]; the last column is the bias."""

    @abstractmethod
    def _save(self, stem: Path) -> None: ...

    @staticmethod
    @abstractmethod
    def _load(stem: Path) -> Any: ...


class Boosted(Ranker):
    """The settings and the fitting that all libraries share."""

    loss: Literal["logloss", "ranking"] = "logloss"
    rounds: PositiveInt = 500  # at most
    learning_rate: PositiveFloat = 0.08
    depth: int = Field(6, ge=1, le=12)
    l2: NonNegativeFloat = 20
    column_share: float = Field(0.3, gt=0, le=1)
    row_share: float = Field(0.7, gt=0, le=1)
    bins: int = Field(63, ge=2, le=254)
    balance: bool = False  # weigh the positives to match the negatives, with logloss
    follow_metric: float = Field(default=1, ge=0, le=1)  # 1 weighs each query by what a hit in it adds
    params: dict[str, bool | int | float | str] = {}  # the library's own settings, which outrank the keys above

    features: tuple[str, ...] = ("*",)  # patterns like "history.*"
    without: tuple[str, ...] = ()
    select: PositiveInt | None = None  # keep only the most useful features, as a short first fit ranks them
    bags: PositiveInt = 1  # folds by user: one model leaves out each, and their scores are averaged
    shortlist: PositiveInt | None = None  # a second stage on the top n of the first's out-of-fold scores

    def chance_needed(self, negative_share: Array) -> Array:
        return np.ones_like(negative_share) if self.shortlist else self.chance(negative_share)

    def check_params(self) -> None:
        self._with_main_names()

    def on_one_thread(self) -> Self:
        """The same ranker, using one thread unless its `params` ask for more."""
        vocabulary = self._vocabulary()
        return self.model_copy(update={"params": {vocabulary.threads: 1, **vocabulary.translate(self.params)}})

    def fit(self, job: Job) -> Scorer:
        ranker = self._with_main_names()
        if self.shortlist:
            return ranker._fit_two_stages(job, self.shortlist)
        return ranker._fit_bags(job, self.bags) if self.bags > 1 else ranker._fit_one(job)

    def refit(self, job: Job) -> Scorer:
        """The earlier fit is paid for already, and averaging the two steadies the scores."""
        assert job.like is not None
        return Average([job.like, self.fit(job)])

    @abstractmethod
    def _grow(
        self, train: TrainingRows, valid: TrainingRows | None, names: tuple[str, ...], rounds: int, seed: int
    ) -> Trees:
        """Train, and keep the trees up to the best round on `valid`. By now `params` has main names only."""

    @abstractmethod
    def _vocabulary(self) -> Vocabulary: ...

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
        bag = _bag_of_rows(job, bags)
        earlier = job.like.members if isinstance(job.like, Average) else [None] * bags
        jobs = [replace(job, train=job.train & (bag != at), seed=job.seed + at, like=earlier[at]) for at in range(bags)]
        return Average([self._fit_one(own) for own in jobs])

    def _fit_two_stages(self, job: Job, keep: int) -> Shortlist:
        bags, examples = max(self.bags, 2), job.examples
        earlier = job.like if isinstance(job.like, Shortlist) else None
        first = self._fit_bags(replace(job, like=earlier and earlier.first), bags)
        bag, kept = _bag_of_rows(job, bags), np.zeros(len(examples), bool)
        used = job.train if job.valid is None else job.train | job.valid
        for at, member in enumerate(first.members):
            unseen = examples.subset(used & (bag == at))
            kept[used & (bag == at)] = places(unseen.lists, member.score(unseen)) < keep
        valid = None if job.valid is None else job.valid & kept
        unsampled = self.model_copy(update={"negatives": None, "negative_rate": 1.0})
        second = unsampled._fit_one(replace(job, train=job.train & kept, valid=valid, like=earlier and earlier.second))
        return Shortlist(first, second, keep)

    def _fit_one(self, job: Job) -> Scorer:
        if job.calibrated and self.loss == "ranking":
            return self.model_copy(update={"loss": "logloss"})._fit_one(job)
        like = job.like.inner if isinstance(job.like, Shifted) else job.like
        if isinstance(like, Trees):
            names, rounds = like.names, round(like.rounds * _REFIT_GROWTH)
        else:
            names, rounds = self._choose_features(job), self.rounds
        train, valid = self._batch(job, job.train, names), self._batch(job, job.valid, names)
        if train is None or not names:
            return Constant.prior(
                job.examples.label[job.train], self.chance_needed(job.examples.negative_share[job.train])
            )
        release_memory()
        if job.usable is None or self.loss == "ranking":
            return self._grow(train, valid, names, rounds, job.seed)
        # Trees would be slow to learn that a product with periods of its own has a level of its own.
        levels = _levels(train)
        train, valid = (b and b._replace(offset=b.offset + levels.take(b.items, mode="clip")) for b in (train, valid))
        assert train is not None
        return Shifted(self._grow(train, valid, names, rounds, job.seed), levels)

    def _choose_features(self, job: Job) -> tuple[str, ...]:
        def matches(name: str, patterns: tuple[str, ...]) -> bool:
            return any(fnmatchcase(name, pattern) for pattern in patterns)

        examples = job.examples
        asked = [name for name in examples.names if matches(name, self.features) and not matches(name, self.without)]
        if not asked:
            raise InputError(f"No feature matches {', '.join(self.features)}. Names are like {examples.names[-1]!r}.")
        rows = np.flatnonzero(job.train)
        names = tuple(name for name in asked if _varies(examples.column(name), rows))
        if not self.select or len(names) <= self.select:
            return names
        short = {"select": None, "rounds": max(10, self.rounds // 5), "learning_rate": min(0.3, 3 * self.learning_rate)}
        gains = self.model_copy(update=short)._fit_one(job).importance()
        best = set(sorted(names, key=lambda name: -gains.get(name, 0))[: self.select])
        return tuple(name for name in names if name in best)

    def _batch(self, job: Job, rows: Array | None, names: tuple[str, ...]) -> TrainingRows | None:
        """None if the rows lack positives or negatives."""
        if rows is None:
            return None
        examples = job.examples
        if self.loss == "ranking" or not (self.all_queries or job.calibrated):
            rows = examples.answered(rows)
        if job.usable is not None:
            rows = rows & job.usable
        part = examples.subset(
            rows & (examples.label | (examples.sample_key < self.chance(examples.negative_share))), names
        )
        positives = int(part.label.sum())
        if positives in (0, len(part)):
            return None
        weight, offset = None, -np.log(self.chance(part.negative_share), dtype=np.float64)
        if self.loss == "logloss":
            weight = (part.query_weight**self.follow_metric)[part.query]
            weight /= weight.mean()
        if self.balance and weight is not None:
            weight *= np.where(part.label, (len(part) - positives) / positives, 1.0)
            offset += np.log((len(part) - positives) / positives)
        return TrainingRows(
            part.features.T, part.label.astype(np.float32), offset, part.lists.lengths, weight, part.items
        )


def patience(rounds: int) -> int:
    """Training stops after this many rounds without a gain."""
    return max(10, int(0.15 * rounds))


def _levels(batch: TrainingRows) -> Array:
    """Each item's log-odds, and last those of an item that has no rows."""
    size, weight = batch.items.max() + 2, 1.0 if batch.weight is None else batch.weight
    positives = np.bincount(batch.items, batch.label * weight, size)
    negatives = np.bincount(batch.items, (1 - batch.label) * weight * np.exp(batch.offset), size)
    return np.log((positives + 1) / (negatives + negatives.sum() / positives.sum()))


def _bag_of_rows(job: Job, bags: int) -> Array:
    return (uniform(job.seed, job.examples.user) * bags).astype(np.int64)[job.examples.query]


def _varies(column: Array, rows: Array) -> bool:
    bits = column.view(np.int32)  # so that NaN equals NaN
    return bool(len(rows)) and any((bits[some] != bits[rows[0]]).any() for some in (rows[::101], rows))
