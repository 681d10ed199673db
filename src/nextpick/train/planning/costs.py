"""About how long a fit will take on two cores, from the log's shape alone, so that no plan depends on the clock.

The constants are seconds, taken from timings on logs of 20,000 to 1.4 million events. Most estimates are within a
factor of two.
"""

from dataclasses import dataclass, replace

from nextpick.data.log_statistics import Shape
from nextpick.rankers import Ranker
from nextpick.rankers.boosted import Boosted
from nextpick.rankers.network import NetworkRanker
from nextpick.rankers.per_item import PerItem
from nextpick.recipes.parts import parts_of
from nextpick.runtime.memory import working_memory
from nextpick.signals import Signal
from nextpick.train.fit_setup import FitSetup

_START = 2.5  # imports, the plan, the propensity and saving
_PER_EVENT = 2e-7  # reading and saving
_PER_SNAPSHOT_EVENT = 1.5e-8
_PER_CANDIDATE = 2.5e-7  # all features that are not a signal's own work
_USUAL_FEATURES = 110
_PLAIN_FEATURES = 60  # those of the signals that state no `many_features`
_BYTES_PER_FEATURE = 4
_DISTINCT_SHARE = 0.35  # of what the sources propose
_KEPT_SHARE = 0.5  # of the offers
_RESUMED_SHARE = 0.2  # of a first fit
_ANSWERED_SHARE = 0.75  # of the queries


@dataclass(frozen=True)
class Workload:
    """How much work one recipe is on one log.

    Attributes:
        setup: Its folds and rankers.
        shape: The log's.
        queries: How many are trained on, for each seed.
    """

    setup: FitSetup
    shape: Shape
    queries: float

    @classmethod
    def of(cls, setup: FitSetup, shape: Shape) -> "Workload":
        """For a log of this `shape`. The `setup` may hold only a sample of its users."""
        available = setup.queries_for(shape.events)
        wanted = cls(setup, shape, min(available, setup.recipe.training.queries))
        return replace(wanted, queries=wanted.queries * min(1, wanted.share_in_memory))

    @property
    def features(self) -> int:
        """About how many a candidate has."""
        stated = sum(signal.many_features for signal in self.setup.recipe.signals.values())
        return max(_USUAL_FEATURES, _PLAIN_FEATURES + stated)

    @property
    def share_in_memory(self) -> float:
        """The share of the training rows that there is room for, one ranker at a time. It may be above 1."""
        rankers = self._rankers
        if not rankers:
            return 1
        rows = max(self._rows(ranker, collected=True) for ranker in rankers)
        need = rows * self.features * _BYTES_PER_FEATURE * max(ranker.copies for ranker in rankers)
        return working_memory(self.setup.size.held) / max(need, 1)

    def negatives(self, ranker: Ranker) -> float:
        """How many of a query's the `ranker` trains on."""
        return min(ranker.negative_rate * self.pool_size, ranker.negatives or self.pool_size)

    @property
    def seconds(self) -> float:
        """For the whole fit, without what a plan may add."""
        recipe = self.setup.recipe
        events = self.shape.events * (_PER_EVENT + _PER_SNAPSHOT_EVENT * self._snapshots)
        signals = sum(map(self.signal_seconds, recipe.signals.values()))
        candidates = self._described * self.pool_size * _PER_CANDIDATE * self.features / _USUAL_FEATURES
        rankers = sum(map(self._ranker_seconds, self._rankers))
        return _START + events + signals + candidates + rankers

    @property
    def seconds_with_offers(self) -> float:
        """With as much of the plan's offers as is usually kept."""
        planning = self.setup.recipe.plan
        offers = planning.offers.values() if planning else ()
        return self.seconds + _KEPT_SHARE * sum(map(self.signal_seconds, offers))

    def signal_seconds(self, signal: Signal) -> float:
        """What a `signal` adds to the fit."""
        fits: float = 1 + -(-(self._snapshots - 1) // self.setup.stride(signal))
        if self.setup.task.shows_cuts:
            fits += (fits - 1) * (self.setup.recipe.training.seeds - 1)
        if signal.resumes and self.setup.data.schema.calendar:
            fits = 1 + _RESUMED_SHARE * (fits - 1)
        return fits * self.fit_seconds(signal) + self._described * signal.time_cost(self.shape).query

    def fit_seconds(self, signal: Signal) -> float:
        """For one fit of a `signal`, on its share of the log."""
        events = self.shape.events
        return signal.time_cost(self.shape).fit * min(signal.max_events or events, events) / events

    @property
    def _rankers(self) -> list[Ranker]:
        return [ranker for of_target in self.setup.rankers.values() for ranker in of_target]

    @property
    def _snapshots(self) -> int:
        return len(self.setup.recent_folds) + 1 if self.setup.learns else 2

    @property
    def _described(self) -> float:
        training = self.setup.recipe.training
        return training.seeds * self.queries + min(self.queries / self._snapshots, training.validation_queries)

    @property
    def pool_size(self) -> float:
        """The candidates of a query."""
        recipe = self.setup.recipe
        proposed = sum(part.take for part in parts_of(recipe.signals))
        repeats = min(recipe.candidates.repeats, self.shape.visible_history)
        if self.setup.task.only == "repeats":
            return repeats * (1 - self.shape.repeat_rate)
        return min(self.shape.items, repeats + recipe.candidates.popular + _DISTINCT_SHARE * proposed)

    def _ranker_seconds(self, ranker: Ranker) -> float:
        training = self.setup.recipe.training
        return training.seeds * _training_seconds(ranker, self._rows(ranker), training.refit, self)

    def _rows(self, ranker: Ranker, collected: bool = False) -> float:
        takes_all = collected and isinstance(ranker, Boosted) and ranker.shortlist
        negatives = self.pool_size if takes_all else self.negatives(ranker)
        return _ANSWERED_SHARE * self.queries * (negatives + self.shape.items_per_step / 2)


def _training_seconds(ranker: Ranker, rows: float, refit: bool, workload: Workload) -> float:
    if isinstance(ranker, PerItem):
        models = workload.shape.items * len(workload.setup.recent_folds)
        return models * _training_seconds(ranker.model, rows / models, refit, workload)
    if isinstance(ranker, NetworkRanker):
        weights = sum(a * b for a, b in zip((_USUAL_FEATURES, *ranker.widths), ranker.widths, strict=False))
        return rows * ranker.epochs * weights * max(2, ranker.members) * 2.5e-11 * (1.5 if refit else 1)
    if isinstance(ranker, Boosted):
        fits = (ranker.bags + 2 * bool(ranker.shortlist)) * (1 + 1.2 * ranker.refit_share * refit)
        width = min(ranker.select or workload.features, workload.features) / _USUAL_FEATURES
        return fits * ranker.rounds * (1.5e-3 + rows * ranker.depth * 4e-9 * width)
    return 0.0
