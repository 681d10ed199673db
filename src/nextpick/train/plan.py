"""What a fit will learn from and be judged on, settled before any heavy work."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.kernels.arrays import Array, uniform
from nextpick.metrics import Metric
from nextpick.rankers import Examples, Job, Ranker
from nextpick.recipes import Recipe
from nextpick.tasks.base import ANY, Cuts, Fold, Task
from nextpick.tasks.seasons import TrainingPeriods

MIN_ANSWERED = 20  # with fewer training queries that have a true candidate, a ranker would learn noise
_COLD_SHARE = 0.1
_HELD_OUT_USERS = 0.3  # of the only fold, where the log is too short for two


@dataclass(frozen=True)
class Plan:
    data: Dataset
    task: Task
    recipe: Recipe
    seed: int

    @property
    def metric(self) -> Metric:
        return Metric.parse(self.task.metric or self.task.default_metric, self.task.k)

    @property
    def sets(self) -> bool:
        return self.metric.picks_sets

    @cached_property
    def recent_folds(self) -> list[Fold]:
        """Latest first."""
        folds = self.task.folds(self.data, self.recipe.training.folds + 1)
        return [fold for fold in folds if len(self._cuts(fold, 0))]

    @cached_property
    def folds(self) -> list[Fold]:
        """The recent folds, then earlier ones that only some products learn from."""
        earlier = (self.final_periods.wanted | self.validated_periods.wanted) - {f.now for f in self.recent_folds}
        return self.recent_folds + [self.task.fold_at(self.data, start) for start in sorted(earlier, reverse=True)]

    @cached_property
    def validated_periods(self) -> TrainingPeriods:
        """For the fit that is judged on the latest fold. Named periods are meant for the real future."""
        return self.task.training_periods(self.data, self.recent_folds[0].now, {}, self.recipe.training.seasons)

    @cached_property
    def final_periods(self) -> TrainingPeriods:
        training = self.recipe.training
        return self.task.training_periods(self.data, self.task.now(self.data), training.periods, training.seasons)

    @cached_property
    def rankers(self) -> dict[str, list[Ranker]]:
        """By target, for those that have any."""
        by_frequency = [name for name in (*self.data.schema.events, ANY) if name in self.task.targets]
        rankers = {}
        for target in self.task.targets:
            role = "commonest" if target == by_frequency[0] else "rarest" if target == by_frequency[-1] else "other"
            own = [r for r in self.recipe.rankers.values() if r.targets is None or {target, role} & set(r.targets)]
            if own:
                rankers[target] = own
        return rankers

    def derived_seed(self, *keys: int) -> int:
        return int(uniform(self.seed, *keys)[0] * 2**30)

    def training_cuts(self, fold: int, replicate: int) -> Cuts:
        """Queries with no history all look alike, so they get only a small share."""
        cuts, seed = self._cuts(self.folds[fold], replicate), self.derived_seed(replicate, fold)
        cold = cuts.seen == self.data.log.offsets[cuts.user]
        if self.data.presence is None:  # with presence, holding nothing is a state like any other
            room = max(MIN_ANSWERED, _COLD_SHARE * np.count_nonzero(~cold))
            cuts = cuts[~cold | (uniform(seed, cuts.user) * np.count_nonzero(cold) < room)]
        return cuts.sample(self._budgets[min(fold, len(self._budgets) - 1)], seed)

    @cached_property
    def _budgets(self) -> list[int]:
        """The recent folds share the queries by their numbers of active users."""
        sizes = [int(np.count_nonzero(fold.end > fold.known)) for fold in self.recent_folds]
        return [max(1, self.recipe.training.queries * size // sum(sizes)) for size in sizes]

    def validation_cuts(self, trained: bool) -> Cuts:
        cuts = self._cuts(self.folds[0], 0)
        if trained and len(self.recent_folds) == 1:
            cuts = cuts[self._held_out(cuts.user)]
        return cuts.sample(self.recipe.training.validation_queries, self.seed)

    def jobs(self, examples: Examples, rankers: list[Ranker]) -> list[tuple[Ranker, Job]]:
        """One for each ranker and drawing, or none if there is too little to learn from."""
        later = examples.fold == 0
        if len(self.recent_folds) == 1:
            later &= self._held_out(examples.user)
        later, replicate_of = later[examples.query], examples.replicate[examples.query]
        answered = len(np.unique(examples.query[examples.label & ~later & (replicate_of == 0)]))
        if (answered < MIN_ANSWERED and any(ranker.learns for ranker in rankers)) or not examples.label[later].any():
            return []
        usable, jobs = self.usable(examples, self.validated_periods), []
        for replicate in range(self.recipe.training.seeds):
            train, valid = (replicate_of == replicate) & ~later, (replicate_of == replicate) & later
            for at, ranker in enumerate(rankers):
                jobs.append((ranker, Job(examples, train, valid, self.derived_seed(replicate, at), self.sets, usable)))
        return jobs

    def usable(self, examples: Examples, periods: TrainingPeriods) -> Array | None:
        if len(self.folds) == len(self.recent_folds) and not periods.only and not periods.never:
            return None
        fold = examples.fold[examples.query]
        return periods.usable(
            examples.items, np.array([f.now for f in self.folds])[fold], fold < len(self.recent_folds)
        )

    def _cuts(self, fold: Fold, replicate: int) -> Cuts:
        return self.task.cuts(self.data, fold, self.recipe.training.cuts, self.derived_seed(replicate))

    def _held_out(self, user: Array) -> Array:
        return uniform(self.derived_seed(), user) < _HELD_OUT_USERS
