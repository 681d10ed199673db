"""Fitted trees, whichever library grew them."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nextpick.data.queries import Candidates
from nextpick.kernels.arrays import Array
from nextpick.rankers.base import Json, Scorer


@dataclass
class Trees(Scorer):
    """A library's booster as a scorer.

    Attributes:
        model: The library's own object.
        names: The features, in the order that it takes them.
        rounds: How many trees it kept.
        listwise: Whether it was trained with a ranking loss, and so gives no log-odds.
    """

    model: Any
    names: tuple[str, ...]
    rounds: int
    listwise: bool

    @property
    def probabilities(self) -> bool:
        """Unless the loss was listwise."""
        return not self.listwise

    @property
    def features(self) -> frozenset[str]:
        """Those that the booster was trained on."""
        return frozenset(self.names)

    def score(self, candidates: Candidates) -> Array:
        """The booster's raw scores."""
        if not len(candidates):
            return np.zeros(0)
        return self._predict(candidates).astype(np.float64, copy=False)

    def importance(self) -> dict[str, float]:
        """The library's own importances, scaled to sum to 1."""
        gains = np.nan_to_num(np.maximum(self._gains(), 0))
        shares = gains / (gains.sum() or 1)
        return dict(zip(self.names, shares.tolist(), strict=True))

    def contributions(self, candidates: Candidates) -> dict[str, Array]:
        """The booster's attributions, without the bias."""
        attributions = self._attribute(candidates.columns(self.names))
        return dict(zip(self.names, attributions.T, strict=False))  # without the bias

    def write(self, stem: Path) -> Json:
        """The booster is written in its library's own format."""
        self._save(stem)
        return {"names": self.names, "rounds": self.rounds, "listwise": self.listwise}

    @classmethod
    def read(cls, stem: Path, details: Json) -> "Trees":
        """The library loads the booster, and the rest is in the details."""
        return cls(cls._load(stem), tuple(details["names"]), details["rounds"], details["listwise"])

    @abstractmethod
    def _predict(self, candidates: Candidates) -> Array:
        """The raw scores, on one thread."""

    @abstractmethod
    def _gains(self) -> Array:
        """Each feature's importance, on any scale."""

    @abstractmethod
    def _attribute(self, features: Array) -> Array:
        """[rows, features], and perhaps a last column with the bias."""

    @abstractmethod
    def _save(self, stem: Path) -> None:
        """Write `model` in the library's own format."""

    @staticmethod
    @abstractmethod
    def _load(stem: Path) -> Any:
        """The `model` that `_save` wrote."""
