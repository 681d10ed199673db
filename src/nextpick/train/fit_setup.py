"""What a fit will learn from and be judged on, settled before any heavy work."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.size import Size
from nextpick.kernels.arrays import Array, uniform
from nextpick.metrics import Metric
from nextpick.model.pipeline import memory_need
from nextpick.rankers import Examples, Job, Ranker
from nextpick.recipes import MAX_FOLDS, Recipe
from nextpick.runtime.executor import has_cluster, thread_count
from nextpick.runtime.memory import working_memory
from nextpick.signals import Signal, State
from nextpick.tasks.base import ANY, Task
from nextpick.tasks.folds import Cuts, Fold
from nextpick.tasks.schedule import Schedule

MIN_POSITIVE_QUERIES = 20  # with fewer training queries that have a true candidate, a ranker would learn noise
_COLD_SHARE = 0.1  # of the queries with a history: how many may have none
_BYTES_PER_FOLD = 300 * 10**6  # of its shards of candidates
_MOST_AT_ONCE = 8
_SMALL_LOG = 2_000_000  # events
_HELD_OUT_USERS = 0.3  # at most, where there is only one fold


class Assignment(NamedTuple):
    """A ranker, and what it is fitted on."""

    ranker: Ranker
    job: Job


@dataclass(frozen=True)
class FitSetup:
    """The folds, queries and rankers of one fit. Folds are numbered from 0, the latest, which validates.

    Attributes:
        data: The whole log.
        task: Bound to `data`.
        recipe: The signals, the rankers and the sizes of training.
        seed: Every random draw of the fit follows from it.
        fitted: The states of signals that are known already, by fold and name. A fold's are taken out when used.
    """

    data: Dataset
    task: Task
    recipe: Recipe
    seed: int
    fitted: dict[int, dict[str, State]] = field(default_factory=dict)

    @property
    def metric(self) -> Metric:
        """What the fit is judged by."""
        return self.task.measure

    @cached_property
    def size(self) -> Size:
        """That of the whole log."""
        return Size.of(self.data)

    @cached_property
    def recent_folds(self) -> list[Fold]:
        """The validation fold and the training folds just before it, less those with no query.

        Where the log's pace has shortened them, there are as many times more.
        """
        count = min(MAX_FOLDS, round(self.recipe.training.folds * self._haste))
        enough = self.recipe.training.enough_queries or math.inf
        folds: list[Fold] = []
        queries = 0
        for fold in self.task.folds(self.data, count + 1):
            if queries >= enough:
                break
            if found := len(self._cuts(fold, replicate=0)):
                folds.append(fold)
                queries += found
        return folds

    def queries_for(self, events: int) -> float:
        """How many training queries the recent folds could give in a log of so many `events`, which `data` samples."""
        found = sum(len(self._trainable_cuts(fold, 0)) for fold in range(len(self.recent_folds)))
        return found * events / len(self.data.log)

    @cached_property
    def folds(self) -> list[Fold]:
        """The recent folds, then those that the task's schedules add, latest first."""
        schedules = (self.final_schedule, self.validation_schedule)
        extra = {fold.now: fold for schedule in schedules for fold in schedule.extra_folds}
        cutoffs = extra.keys() - {fold.now for fold in self.recent_folds}
        return self.recent_folds + [extra[cutoff] for cutoff in sorted(cutoffs, reverse=True)]

    @cached_property
    def validation_schedule(self) -> Schedule:
        """For the fit that is judged on the latest fold."""
        return self.task.schedule(self.data, self.recent_folds[0].now, self.recipe.training)

    @cached_property
    def final_schedule(self) -> Schedule:
        """For the fit that is served."""
        return self.task.schedule(self.data, self.task.now(self.data), self.recipe.training)

    @cached_property
    def rankers(self) -> dict[str, list[Ranker]]:
        """By target, for those that have any."""
        by_target = {}
        for target in self.task.targets:
            names = {target, self._role_of(target)}
            rankers = [
                ranker
                for ranker in self.recipe.rankers.values()
                if ranker.targets is None or names.intersection(ranker.targets)
            ]
            if rankers:
                by_target[target] = rankers
        return by_target

    @property
    def learns(self) -> bool:
        """Whether any of the rankers needs training queries."""
        return any(ranker.learns for rankers in self.rankers.values() for ranker in rankers)

    @property
    def fits_at_once(self) -> int:
        """How many snapshots' signals are fitted side by side. A cluster takes as many as have room on one worker.

        A large log's fit fills one machine's cores. A small one's waits for its slowest signal, so another runs too.
        """
        signals = self.recipe.signals.values()
        most = _MOST_AT_ONCE
        if not has_cluster():
            is_small = len(self.data.log) <= _SMALL_LOG and not any(signal.tolerance for signal in signals)
            most = min(2, thread_count()) if is_small else 1
        need = sum(memory_need(signal, self.size) for signal in signals) + _BYTES_PER_FOLD
        return int(np.clip(working_memory(self.size.held) // need, 1, most))

    def stride(self, signal: Signal) -> int:
        """How many folds share one fit of a `signal`. Its `every` counts folds of the usual length."""
        return 1 if signal.every == 1 else round(signal.every * self._haste)

    def derived_seed(self, *keys: int) -> int:
        """A seed for one part of the fit, which the `keys` name."""
        return int(uniform(self.seed, *keys)[0] * 2**30)

    def training_cuts(self, fold: int, replicate: int) -> Cuts:
        """The training queries of the `fold` with this number, as drawn for one `replicate`."""
        budget = self._budgets[min(fold, len(self._budgets) - 1)]
        return self._trainable_cuts(fold, replicate).sample(budget, self.derived_seed(replicate, fold))

    def validation_cuts(self, trained: bool) -> Cuts:
        """The queries to judge on. If rankers were `trained` on the only fold, those of the users left out."""
        cuts = self._cuts(self.folds[0], replicate=0)
        if trained and len(self.recent_folds) == 1:
            cuts = cuts[self._held_out(cuts.user)]
        return cuts.sample(self.recipe.training.validation_queries, self.seed)

    def assignments(self, examples: Examples, rankers: list[Ranker]) -> list[Assignment]:
        """One for each of the `rankers` and each replicate, or none if the `examples` are too few to learn from."""
        validating = self._validation_rows(examples)
        replicate_of_row = examples.replicate[examples.query]
        training_positives = examples.label & ~validating & (replicate_of_row == 0)
        positive_queries = len(np.unique(examples.query[training_positives]))
        if positive_queries < MIN_POSITIVE_QUERIES and any(ranker.learns for ranker in rankers):
            return []
        if not examples.label[validating].any():
            return []

        usable = self.usable(examples, self.validation_schedule)
        assignments = []
        for replicate in range(self.recipe.training.seeds):
            rows = replicate_of_row == replicate
            train = rows & ~validating
            valid = rows & validating
            for number, ranker in enumerate(rankers):
                seed = self.derived_seed(replicate, number)
                job = Job(examples, train, valid, seed, calibrated=self.metric.picks_sets, usable=usable)
                assignments.append(Assignment(ranker, job))
        return assignments

    def usable(self, examples: Examples, schedule: Schedule) -> Array | None:
        """A mask of the `examples` that the `schedule` learns from, or None if it takes all."""
        if len(self.folds) == len(self.recent_folds) and not schedule.selects_rows:
            return None
        fold_of_row = examples.fold[examples.query]
        cutoffs = np.array([fold.now for fold in self.folds])
        return schedule.usable(examples.items, cutoffs[fold_of_row], recent=fold_of_row < len(self.recent_folds))

    @cached_property
    def _haste(self) -> float:
        return self.task.haste(self.data)

    @cached_property
    def _budgets(self) -> list[int]:
        """The recent folds share the queries by their numbers of active users."""
        sizes = [int(np.count_nonzero(fold.end > fold.known)) for fold in self.recent_folds]
        return [max(1, self.recipe.training.queries * size // sum(sizes)) for size in sizes]

    def _trainable_cuts(self, fold: int, replicate: int) -> Cuts:
        """Queries with no history all look alike, so they get only a small share."""
        cuts = self._cuts(self.folds[fold], replicate)
        if self.data.presence is not None:  # holding nothing is then a state like any other
            return cuts
        cold = cuts.history_lengths(self.data.log) == 0
        most_cold = max(MIN_POSITIVE_QUERIES, _COLD_SHARE * np.count_nonzero(~cold))
        drawn = uniform(self.derived_seed(replicate, fold), cuts.user) * np.count_nonzero(cold) < most_cold
        return cuts[~cold | drawn]

    def _role_of(self, target: str) -> str:
        """The name by which a recipe can refer to a target without knowing the log's events."""
        by_frequency = [name for name in (*self.data.schema.events, ANY) if name in self.task.targets]
        if target == by_frequency[0]:
            return "commonest"
        if target == by_frequency[-1]:
            return "rarest"
        return "other"

    def _validation_rows(self, examples: Examples) -> Array:
        queries = examples.fold == 0
        if len(self.recent_folds) == 1:
            queries &= self._held_out(examples.user)
        return queries[examples.query]

    def _cuts(self, fold: Fold, replicate: int) -> Cuts:
        return self.task.cuts(self.data, fold, self.recipe.training.cuts, self.derived_seed(replicate))

    def _held_out(self, user: Array) -> Array:
        return uniform(self.derived_seed(), user) < self._held_out_share

    @cached_property
    def _held_out_share(self) -> float:
        queries = len(self._cuts(self.folds[0], replicate=0))
        return min(_HELD_OUT_USERS, self.recipe.training.validation_queries / queries)
