"""A ranker is settings that fit a scorer. A scorer scores candidates and saves itself in its library's own format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat

from nextpick.data.queries import Candidates
from nextpick.errors import InputError, ModelError, OutdatedModel
from nextpick.kernels.arrays import Array
from nextpick.rankers.examples import Examples
from nextpick.runtime.registry import Kinds, Registered

Json = dict[str, Any]


class Scorer(ABC):
    """A fitted ranker.

    A subclass sets `kind`, its name in saved models. It raises `version` whenever the same files would score
    differently, so that no model is served by code that misreads it.
    """

    kinds: ClassVar[Kinds["Scorer"]] = Kinds()
    kind: ClassVar[str]
    version: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Scorer.kinds.register(cls.kind, cls)

    @property
    @abstractmethod
    def probabilities(self) -> bool:
        """Whether scores are log-odds. If not, they only order the candidates of one query."""

    @property
    @abstractmethod
    def features(self) -> frozenset[str]:
        """The columns that `score` and `contributions` read. Candidates need no others, and may have any order."""

    @abstractmethod
    def score(self, candidates: Candidates) -> Array:
        """One float64 for each of the `candidates`."""

    @abstractmethod
    def importance(self) -> dict[str, float]:
        """Each feature's share of the model."""

    @abstractmethod
    def contributions(self, candidates: Candidates) -> dict[str, Array]:
        """What each feature adds to the score of each of the `candidates`."""

    @abstractmethod
    def write(self, stem: Path) -> Json:
        """Write files whose names start with `stem`, and return what `read` needs beside them."""

    @classmethod
    @abstractmethod
    def read(cls, stem: Path, details: Json) -> "Scorer":
        """The scorer whose `write` was given `stem` and returned `details`."""


def save_scorer(scorer: Scorer, stem: Path) -> Json:
    """Write the `scorer` to files whose names start with `stem`, and return the details that `load_scorer` needs."""
    if "kind" not in vars(type(scorer)):
        raise InputError(f"{type(scorer).__name__} has no kind of its own, so a saved model could not find it again.")
    return {"kind": scorer.kind, "version": scorer.version, **scorer.write(stem)}


def load_scorer(stem: Path, details: Json) -> Scorer:
    """Read the scorer that `save_scorer` wrote at `stem` and described by `details`.

    Raises:
        ModelError: Its kind is not known here.
        OutdatedModel: Its kind has another version here.
    """
    kind = details["kind"]
    try:
        scorer_class = Scorer.kinds.find(kind)
    except ValueError as error:
        raise ModelError(f"The model has a ranker that is not known here: its {error}") from None
    version = details["version"]
    if version != scorer_class.version:
        raise OutdatedModel(
            f"its {kind!r} ranker has version {version}, and the installed one has {scorer_class.version}"
        )
    return scorer_class.read(stem, details)


def save_scorers(scorers: Sequence[Scorer], stem: Path) -> list[Json]:
    """`save_scorer` for each of the `scorers`, with its number added to `stem`."""
    return [save_scorer(scorer, _numbered(stem, number)) for number, scorer in enumerate(scorers)]


def load_scorers(stem: Path, details: list[Json]) -> list[Scorer]:
    """Read the scorers that `save_scorers` wrote at `stem` and described by `details`."""
    return [load_scorer(_numbered(stem, number), entry) for number, entry in enumerate(details)]


def _numbered(stem: Path, number: int) -> Path:
    return stem.with_name(f"{stem.name}-{number}")


def features_of(scorers: Sequence[Scorer]) -> frozenset[str]:
    """The columns that any of the `scorers` reads."""
    return frozenset(name for scorer in scorers for name in scorer.features)


@dataclass(frozen=True)
class Job:
    """What a ranker is fitted on.

    Attributes:
        examples: Labelled candidates, which jobs share and never change.
        train: A mask of the rows to learn from.
        valid: A mask of the rows to stop early on, if there are any.
        seed: For the ranker's own random draws.
        calibrated: Whether the decision needs probabilities, also for queries with no true item.
        usable: A mask of the rows that the task's schedule allows, if it does not allow all.
        previous: An earlier fit, whose choices hold when there is nothing to stop on.
    """

    examples: Examples
    train: Array
    valid: Array | None
    seed: int
    calibrated: bool = False
    usable: Array | None = None
    previous: Scorer | None = None


class Ranker(Registered):
    """Settings that fit a scorer. A subclass sets a default for `kind`, its name in recipes and saved models."""

    kinds: ClassVar[Kinds["Ranker"]] = Kinds()
    learns: ClassVar[bool] = True  # whether it needs training queries
    copies: ClassVar[float] = 3  # the memory of a fit, in multiples of its examples' features

    targets: tuple[str, ...] | None = Field(
        default=None, description="The targets that it ranks for: event names, or commonest, rarest and other."
    )
    negatives: PositiveFloat | None = Field(default=None, description="The negatives kept per query, on average.")
    negative_rate: float = Field(default=1.0, gt=0, le=1, description="The share of the negatives that is kept.")
    all_queries: bool = Field(default=False, description="Also learn from queries with no true candidate.")

    def check(self) -> None:
        """Fail now, before any long work, if an extra that this needs is missing."""

    def check_params(self) -> None:
        """Fail now, before any long work, if a setting for the library would not take effect."""

    def sampling_rate(self, negative_share: Array) -> Array:
        """The probability that a negative is trained on, from its `negative_share` of its query's budget."""
        by_count = np.ones_like(negative_share)
        if self.negatives is not None:
            by_count = negative_share * np.float32(self.negatives)
        return np.minimum(by_count, np.float32(self.negative_rate))

    def collection_rate(self, negative_share: Array) -> Array:
        """The probability with which a negative of this `negative_share` must reach `fit`."""
        return self.sampling_rate(negative_share)

    @abstractmethod
    def fit(self, job: Job) -> Scorer:
        """Learn from the training rows of the `job`. Its negatives were kept at `collection_rate` or more."""

    def refit(self, job: Job) -> Scorer:
        """Fit on a `job` with more rows than `job.previous` had. The result may keep that as a member."""
        return self.fit(job)


def weighted_total(tables: Sequence[dict[str, Any]], weights: Sequence[float]) -> dict[str, Any]:
    """Add up `tables` key by key, each times its entry of `weights`. A missing key counts as 0."""
    total: dict[str, Any] = {}
    for table, weight in zip(tables, weights, strict=True):
        for name, value in table.items():
            total[name] = total.get(name, 0.0) + weight * value
    return total
