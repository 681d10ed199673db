"""One binary model for each product and training period, for small catalogues."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, PositiveInt, SerializeAsAny

from nextpick.data.views import Candidates
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array, weighted_sum
from nextpick.kernels.sparse import row_sums
from nextpick.rankers.base import Job, Json, Ranker, Scorer, features_of, load_scorers, save_scorers, weighted_total
from nextpick.rankers.boosted import Boosted
from nextpick.rankers.composite import Constant
from nextpick.runtime.executor import map_shards
from nextpick.runtime.progress import track

MAX_PRODUCTS = 200
_PRIOR = -1  # in place of a fold
_FITTED_SIDE_BY_SIDE = ("xgboost", "lightgbm")
_UNSEEN = -23.0  # the log of the chance for a product that no one could adopt in training


@dataclass
class ByItem(Scorer):
    """Each period's chances are normalised per customer, and their logs are averaged."""

    kind = "per-item"

    keys: list[tuple[int, int]]  # (item, fold)
    scorers: list[Scorer]

    @property
    def probabilities(self) -> bool:
        return False

    @property
    def features(self) -> frozenset[str]:
        return features_of(self.scorers)

    def score(self, candidates: Candidates) -> Array:
        folds = sorted({fold for _, fold in self.keys} - {_PRIOR}) or [_PRIOR]
        logs = np.full((len(folds), len(candidates)), _UNSEEN)
        for rows, part, scorers in self._parts(candidates):
            own = {fold: -np.logaddexp(0, -scorer.score(part)) for fold, scorer in scorers.items()}
            usual = sum(own.values()) / len(own)  # stands in for the periods that this product skips
            logs[:, rows] = [own.get(fold, usual) for fold in folds]
        shares = logs - np.log(row_sums(candidates.offsets, np.exp(logs))[:, candidates.query])
        return weighted_sum(list(shares), [1 / len(folds)] * len(folds))

    def importance(self) -> dict[str, float]:
        tables = [table for scorer in self.scorers if (table := scorer.importance())]
        return weighted_total(tables, [1 / len(tables) for _ in tables])

    def contributions(self, candidates: Candidates) -> dict[str, Array]:
        added: dict[str, Array] = {}
        for rows, part, scorers in self._parts(candidates):
            for scorer in scorers.values():
                for name, values in scorer.contributions(part).items():
                    added.setdefault(name, np.zeros(len(candidates)))[rows] += values / len(scorers)
        return added

    def _parts(self, candidates: Candidates) -> Iterator[tuple[Array, Candidates, dict[int, Scorer]]]:
        by_item: dict[int, dict[int, Scorer]] = {}
        for (item, fold), scorer in zip(self.keys, self.scorers, strict=True):
            by_item.setdefault(item, {})[fold] = scorer
        for item, scorers in by_item.items():
            rows = candidates.items == item
            yield rows, candidates.where(rows), scorers

    def write(self, stem: Path) -> Json:
        return {"keys": self.keys, "scorers": save_scorers(self.scorers, stem)}

    @classmethod
    def read(cls, stem: Path, details: Json) -> "ByItem":
        return cls([(item, fold) for item, fold in details["keys"]], load_scorers(stem, details["scorers"]))


class PerItem(Ranker):
    kind: str = "per-item"
    model: Annotated[SerializeAsAny[Ranker], BeforeValidator(Ranker.from_table)]
    min_positives: PositiveInt = 20  # in one period; a product that never has as many gets its base rate
    all_queries: bool = True

    def check(self) -> None:
        self.model.check()

    def check_params(self) -> None:
        self.model.check_params()

    def fit(self, job: Job) -> Scorer:
        """There is no early stopping, so a model of an earlier fit on the same period is used as it is."""
        examples = job.examples
        rows = job.train if job.usable is None else job.train & job.usable
        items = np.unique(examples.items[rows]).tolist()
        if len(items) > MAX_PRODUCTS:
            raise InputError(f"A per-item ranker takes up to {MAX_PRODUCTS} products, and this log has {len(items):,}.")
        fitted = dict(zip(job.like.keys, job.like.scorers, strict=True)) if isinstance(job.like, ByItem) else {}
        sampling = {"negatives": self.negatives, "negative_rate": self.negative_rate, "all_queries": True}
        model = self.model.model_copy(update=sampling)
        # The models are small: threads inside one would mostly wait for each other, above all on a busy machine.
        side_by_side = isinstance(model, Boosted) and model.kind in _FITTED_SIDE_BY_SIDE
        if isinstance(model, Boosted) and side_by_side:
            model = model.on_one_thread()

        def fit_item(item: int) -> dict[tuple[int, int], Scorer]:
            own = examples.subset(rows & (examples.items == item))
            fold_of = own.fold[own.query]
            folds = np.flatnonzero(np.bincount(fold_of[own.label]) >= self.min_positives).tolist()
            if not folds:
                return {(item, _PRIOR): Constant.prior(own.label, self.chance(own.negative_share))}
            jobs = {(item, fold): Job(own, fold_of == fold, None, job.seed + fold) for fold in folds}
            return {key: fitted.get(key) or model.fit(period) for key, period in jobs.items()}

        results = map_shards(fit_item, items) if side_by_side else map(fit_item, items)
        scorers: dict[tuple[int, int], Scorer] = {}
        for result in track(results, "Training a model per product", len(items)):
            scorers |= result
        return ByItem(list(scorers), list(scorers.values()))
