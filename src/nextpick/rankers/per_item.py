"""One binary model for each product and training fold, for small catalogues."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, Field, PositiveInt, SerializeAsAny

from nextpick.data.queries import Candidates
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array, weighted_sum
from nextpick.rankers.base import Job, Json, Ranker, Scorer, features_of, load_scorers, save_scorers, weighted_total
from nextpick.rankers.boosted import Boosted
from nextpick.rankers.composite import Constant
from nextpick.rankers.examples import Examples
from nextpick.runtime.executor import map_shards, thread_count
from nextpick.runtime.progress import track

MAX_PRODUCTS = 200
_PRIOR = -1  # in place of a fold
_FITTED_SIDE_BY_SIDE = ("xgboost", "lightgbm")
_UNSEEN = -23.0  # the log-probability of a product that no one could adopt in training


@dataclass
class ByItem(Scorer):
    """Each fold's probabilities are normalised per query, and their logs are averaged.

    Attributes:
        keys: The item and the fold that each scorer is for.
        scorers: One for each key.
        apart: The items that are left out of the sums by which the probabilities are normalised.
    """

    kind = "per-item"

    keys: list[tuple[int, int]]
    scorers: list[Scorer]
    apart: list[int] = field(default_factory=list)

    @property
    def probabilities(self) -> bool:
        """Never: the scores are logs of shares within a query, not log-odds."""
        return False

    @property
    def features(self) -> frozenset[str]:
        """Those that any product's scorer reads."""
        return features_of(self.scorers)

    def score(self, candidates: Candidates) -> Array:
        """The log of the candidate's share of its query's probability, averaged over the folds."""
        folds = sorted({fold for _, fold in self.keys} - {_PRIOR}) or [_PRIOR]
        log_probabilities = np.full((len(folds), len(candidates)), _UNSEEN)
        for rows, part, scorers in self._parts(candidates):
            by_fold = {fold: -np.logaddexp(0, -scorer.score(part)) for fold, scorer in scorers.items()}
            mean = sum(by_fold.values()) / len(by_fold)  # stands in for the folds that this product skips
            log_probabilities[:, rows] = [by_fold.get(fold, mean) for fold in folds]
        counted = ~np.isin(candidates.items, self.apart)
        totals = np.array([candidates.pool.sums(np.exp(of_fold) * counted) for of_fold in log_probabilities])
        log_shares = log_probabilities - np.log(np.where(totals > 0, totals, 1)[:, candidates.query])
        return weighted_sum(list(log_shares), [1 / len(folds)] * len(folds))

    def importance(self) -> dict[str, float]:
        """The mean over the scorers that read any feature."""
        importances = [scorer.importance() for scorer in self.scorers]
        tables = [table for table in importances if table]  # a prior has none
        return weighted_total(tables, [1 / len(tables) for _ in tables])

    def contributions(self, candidates: Candidates) -> dict[str, Array]:
        """The mean over the folds of the candidate's product, before the normalisation per query."""
        added: dict[str, Array] = {}
        for rows, part, scorers in self._parts(candidates):
            for scorer in scorers.values():
                for name, values in scorer.contributions(part).items():
                    added.setdefault(name, np.zeros(len(candidates)))[rows] += values / len(scorers)
        return added

    def _parts(self, candidates: Candidates) -> Iterator[tuple[Array, Candidates, dict[int, Scorer]]]:
        """For each item: a mask of its rows, those candidates, and its scorers by fold."""
        by_item: dict[int, dict[int, Scorer]] = {}
        for (item, fold), scorer in zip(self.keys, self.scorers, strict=True):
            by_item.setdefault(item, {})[fold] = scorer
        for item, scorers in by_item.items():
            rows = candidates.items == item
            yield rows, candidates.where(rows), scorers

    def write(self, stem: Path) -> Json:
        """Each product's and fold's scorer is written under a numbered stem."""
        return {"keys": self.keys, "scorers": save_scorers(self.scorers, stem), "apart": self.apart}

    @classmethod
    def read(cls, stem: Path, details: Json) -> "ByItem":
        """Reads the scorers in the order of their keys."""
        keys = [(item, fold) for item, fold in details["keys"]]
        return cls(keys, load_scorers(stem, details["scorers"]), details["apart"])


class PerItem(Ranker):
    """Fits another ranker once for each product and fold."""

    kind: str = "per-item"
    copies = 0.25  # only a few products' rows are copied at a time

    model: Annotated[SerializeAsAny[Ranker], BeforeValidator(Ranker.from_table)] = Field(
        description="The ranker that is fitted for each product."
    )
    min_positives: PositiveInt = Field(
        default=20, description="The positives that a fold needs. A product that never has as many gets its base rate."
    )
    all_queries: bool = Field(default=True, description="Also learn from queries with no true candidate.")

    def check(self) -> None:
        """Needs what the ranker of each product needs."""
        self.model.check()

    def check_params(self) -> None:
        """Checks the settings of the ranker of each product."""
        self.model.check_params()

    def fit(self, job: Job) -> Scorer:
        """There is no early stopping, so a model of an earlier fit on the same fold is used as it is."""
        examples = job.examples
        rows = job.train if job.usable is None else job.train & job.usable
        items = np.unique(examples.items[rows]).tolist()
        if len(items) > MAX_PRODUCTS:
            raise InputError(f"A per-item ranker takes up to {MAX_PRODUCTS} products, and this log has {len(items):,}.")
        previous = {}
        if isinstance(job.previous, ByItem):
            previous = dict(zip(job.previous.keys, job.previous.scorers, strict=True))
        model, threads = self._item_ranker()

        def fit_item(item: int) -> dict[tuple[int, int], Scorer]:
            item_examples = examples.subset(rows & (examples.items == item))
            jobs = self._jobs_by_fold(item_examples, job.seed)
            if not jobs:
                rates = self.sampling_rate(item_examples.negative_share)
                return {(item, _PRIOR): Constant.prior(item_examples.label, rates)}
            return {(item, fold): previous.get((item, fold)) or model.fit(jobs[fold]) for fold in jobs}

        scorers: dict[tuple[int, int], Scorer] = {}
        for item_scorers in track(map_shards(fit_item, items, threads), "Training a model per product", len(items)):
            scorers |= item_scorers
        # A product with one model has a period of its own, or only its base rate.
        models = Counter(item for item, _ in scorers)
        apart = [item for item, count in models.items() if count == 1 < max(models.values())]
        return ByItem(list(scorers), list(scorers.values()), apart)

    def _item_ranker(self) -> tuple[Ranker, int]:
        """The ranker for one product, and how many of it to fit at once."""
        sampling = {"negatives": self.negatives, "negative_rate": self.negative_rate, "all_queries": True}
        model = self.model.model_copy(update=sampling)
        # The models are small: threads inside one would mostly wait for each other, above all on a busy machine.
        if isinstance(model, Boosted) and model.kind in _FITTED_SIDE_BY_SIDE:
            return model.on_one_thread(), thread_count()
        return model, 1

    def _jobs_by_fold(self, examples: Examples, seed: int) -> dict[int, Job]:
        """For the folds in which one product's examples have enough positives."""
        fold_of_row = examples.fold[examples.query]
        positives = np.bincount(fold_of_row[examples.label])
        folds = np.flatnonzero(positives >= self.min_positives).tolist()
        every_row = np.ones(len(examples), bool)  # with a schedule, a model starts from its item's base rate
        return {fold: Job(examples, fold_of_row == fold, None, seed + fold, usable=every_row) for fold in folds}
