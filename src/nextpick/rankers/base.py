"""A ranker is settings that fit a scorer. A scorer scores candidates and saves itself in its library's own format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat

from nextpick.data.views import Candidates
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array
from nextpick.rankers.examples import Examples
from nextpick.runtime.kinds import Registered, register

Json = dict[str, Any]


class Scorer(ABC):
    kinds: ClassVar[dict[str, type["Scorer"]]] = {}
    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            register(Scorer.kinds, cls.kind, cls)

    @property
    @abstractmethod
    def probabilities(self) -> bool:
        """Whether scores are log-odds. If not, they only order the candidates of one query."""

    @abstractmethod
    def score(self, candidates: Candidates) -> Array:
        """float64, one per candidate."""

    @abstractmethod
    def importance(self) -> dict[str, float]:
        """Each feature's share of the model."""

    @abstractmethod
    def contributions(self, candidates: Candidates) -> dict[str, Array]:
        """What each feature adds to each candidate's score."""

    @abstractmethod
    def write(self, stem: Path) -> Json:
        """Write files whose names start with `stem`, and return what `read` needs beside them."""

    @classmethod
    @abstractmethod
    def read(cls, stem: Path, details: Json) -> "Scorer": ...


def save_scorer(scorer: Scorer, stem: Path) -> Json:
    """Write a scorer's files, and return what `load_scorer` needs."""
    if "kind" not in vars(type(scorer)):
        raise InputError(f"{type(scorer).__name__} has no kind of its own, so a saved model could not find it again.")
    return {"kind": scorer.kind, **scorer.write(stem)}


def load_scorer(stem: Path, details: Json) -> Scorer:
    return Scorer.kinds[details["kind"]].read(stem, details)


def save_scorers(scorers: Sequence[Scorer], stem: Path) -> list[Json]:
    return [save_scorer(scorer, stem.with_name(f"{stem.name}-{at}")) for at, scorer in enumerate(scorers)]


def load_scorers(stem: Path, details: list[Json]) -> list[Scorer]:
    return [load_scorer(stem.with_name(f"{stem.name}-{at}"), own) for at, own in enumerate(details)]


@dataclass(frozen=True)
class Job:
    """Masks over the rows of `examples`, which is shared and never changed."""

    examples: Examples
    train: Array
    valid: Array | None  # for stopping early
    seed: int
    calibrated: bool = False  # whether the decision needs probabilities, also for queries with no true item
    usable: Array | None = None  # the rows that are in their product's own periods, if not all are
    like: Scorer | None = None  # an earlier fit, whose choices hold when there is nothing to stop on


class Ranker(Registered):
    """Settings that fit a scorer. A subclass sets a default for `kind`, its name in recipes and saved models."""

    kinds: ClassVar[dict[str, type["Ranker"]]] = {}
    learns: ClassVar[bool] = True  # whether it needs training queries

    targets: tuple[str, ...] | None = None  # event names, or commonest, rarest and other
    negatives: PositiveFloat | None = None  # kept per query, on average
    negative_rate: float = Field(1.0, gt=0, le=1)
    all_queries: bool = False  # also learn from queries with no true item among their candidates

    def check(self) -> None:
        """Fail now, before any long work, if an extra that this needs is missing."""

    def check_params(self) -> None:
        """Fail now, before any long work, if a setting for the library would not take effect."""

    def chance(self, negative_share: Array) -> Array:
        """The probability that a negative is trained on."""
        by_count = (
            np.ones_like(negative_share) if self.negatives is None else negative_share * np.float32(self.negatives)
        )
        return np.minimum(by_count, np.float32(self.negative_rate))

    def chance_needed(self, negative_share: Array) -> Array:
        """The probability with which a negative must reach `fit`."""
        return self.chance(negative_share)

    @abstractmethod
    def fit(self, job: Job) -> Scorer: ...

    def refit(self, job: Job) -> Scorer:
        """Fit on more rows than `job.like` had. The result may keep it as a member."""
        return self.fit(job)


def weighted_total(tables: Sequence[dict[str, Any]], weights: Sequence[float]) -> dict[str, Any]:
    total: dict[str, Any] = {}
    for table, weight in zip(tables, weights, strict=True):
        for name, value in table.items():
            total[name] = total.get(name, 0.0) + weight * value
    return total
