"""About how long a fit will take on two cores, from the log's shape alone, so that no plan depends on the clock.

The constants are seconds, taken from timings on logs of 20,000 to 1.4 million events. Most estimates are within a
factor of two.
"""

from dataclasses import dataclass, replace
from functools import singledispatch
from typing import NamedTuple

from nextpick.data.log_statistics import Shape
from nextpick.rankers import Ranker
from nextpick.rankers.boosted import Boosted
from nextpick.rankers.network import NetworkRanker
from nextpick.rankers.per_item import PerItem
from nextpick.recipes.parts import parts_of
from nextpick.runtime.memory import working_memory
from nextpick.signals import Signal
from nextpick.signals.common.aggregation import Aggregation
from nextpick.signals.covisit.signal import Covisit, UsedPattern
from nextpick.signals.ease import Ease
from nextpick.signals.factors import Factors
from nextpick.signals.holdings import Holdings
from nextpick.signals.similar_users import SimilarUsers
from nextpick.signals.slist import Slist
from nextpick.signals.text import Text
from nextpick.signals.towers import Towers
from nextpick.signals.transformer import Transformer
from nextpick.signals.window_counts import WindowCounts
from nextpick.signals.word2vec import Word2Vec
from nextpick.train.fit_setup import FitSetup

_START = 2.5  # imports, the plan, the propensity and saving
_PER_EVENT = 2e-7  # reading and saving
_PER_SNAPSHOT_EVENT = 1.5e-8
_PER_CANDIDATE = 2.5e-7  # all features that are not a signal's own work
_USUAL_FEATURES = 110
_PLAIN_FEATURES = 60  # those of the signals that `_features` does not count
_BYTES_PER_FEATURE = 4
_TALLIES_PER_WINDOW = 22
_DISTINCT_SHARE = 0.35  # of what the sources propose
_KEPT_SHARE = 0.5  # of the offers
_ANSWERED_SHARE = 0.75  # of the queries


class Cost(NamedTuple):
    """A signal's seconds for one snapshot, and for one query."""

    fit: float
    query: float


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
        return max(_USUAL_FEATURES, _PLAIN_FEATURES + sum(map(_features, self.setup.recipe.signals.values())))

    @property
    def share_in_memory(self) -> float:
        """The share of the training rows that there is room for, one ranker at a time. It may be above 1."""
        rankers = [ranker for of_target in self.setup.rankers.values() for ranker in of_target]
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
        rankers = sum(self._ranker_seconds(ranker) for own in self.setup.rankers.values() for ranker in own)
        return _START + events + signals + candidates + rankers

    @property
    def seconds_with_offers(self) -> float:
        """With as much of the plan's offers as is usually kept."""
        planning = self.setup.recipe.plan
        offers = planning.offers.values() if planning else ()
        return self.seconds + _KEPT_SHARE * sum(map(self.signal_seconds, offers))

    def signal_seconds(self, signal: Signal) -> float:
        """What a `signal` adds to the fit."""
        cost = _cost(signal, self.shape)
        fits = 1 + -(-(self._snapshots - 1) // self.setup.stride(signal))
        if self.setup.task.shows_cuts:
            fits += (fits - 1) * (self.setup.recipe.training.seeds - 1)
        return fits * cost.fit + self._described * cost.query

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
        repeats = min(recipe.candidates.repeats, _history(self.shape))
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


def _features(signal: Signal) -> int:
    """Those of the signals that can give very many."""
    if isinstance(signal, Covisit):
        return sum(len(own.features) + 2 * len(own.retrieve) * bool(own.take) for own in signal.patterns.values())
    if isinstance(signal, Holdings):
        return 6 * signal.products
    return _TALLIES_PER_WINDOW * len(signal.windows) if isinstance(signal, WindowCounts) else 0


def _training_seconds(ranker: Ranker, rows: float, refit: bool, workload: Workload) -> float:
    if isinstance(ranker, PerItem):
        models = workload.shape.items * len(workload.setup.recent_folds)
        return models * _training_seconds(ranker.model, rows / models, refit, workload)
    if isinstance(ranker, NetworkRanker):
        weights = sum(a * b for a, b in zip((_USUAL_FEATURES, *ranker.widths), ranker.widths, strict=False))
        return rows * ranker.epochs * weights * max(2, ranker.members) * 2.5e-11 * (1.5 if refit else 1)
    if isinstance(ranker, Boosted):
        fits = (ranker.bags + 2 * bool(ranker.shortlist)) * (2.2 if refit else 1)
        width = min(ranker.select or workload.features, workload.features) / _USUAL_FEATURES
        return fits * ranker.rounds * (1.5e-3 + rows * ranker.depth * 4e-9 * width)
    return 0.0


def _history(shape: Shape) -> float:
    """The events that a usual query sees."""
    return min(0.7 * shape.history, 500)


def _events_in(aggregation: Aggregation, shape: Shape) -> float:
    return min(_history(shape), aggregation.limit, (aggregation.last or shape.history) * shape.items_per_step)


@singledispatch
def _cost(signal: Signal, shape: Shape) -> Cost:
    """Most signals make a pass or two over the log, and over a query's history."""
    return Cost(5e-9 * shape.events, 3e-7 + 1e-8 * _history(shape))


@_cost.register
def _(signal: Covisit, shape: Shape) -> Cost:
    costs = [_pattern_cost(pattern, shape) for pattern in signal.patterns.values()]
    return Cost(sum(cost.fit for cost in costs), sum(cost.query for cost in costs))


def _pattern_cost(pattern: UsedPattern, shape: Shape) -> Cost:
    events = min(shape.events, shape.users * pattern.last)
    least, most = pattern.steps_apart
    pairs = events * min(shape.history, pattern.last, (most - least + 1) * shape.basket)
    hopped = (pattern.hops - 1) * min(shape.items, events / 5) * pattern.top
    looked_up = max((_events_in(way, shape) for way in pattern.features), default=0)
    retrieved = sum(_events_in(way, shape) for way in pattern.retrieve if pattern.take)
    return Cost(
        fit=5e-9 * shape.events + 1e-8 * events + 1e-9 * pairs + 2.2e-8 * hopped,
        query=pattern.top * (5e-10 * looked_up + 1.3e-9 * retrieved) + 2e-8 * pattern.take,
    )


@_cost.register
def _(signal: Ease, shape: Shape) -> Cost:
    pool = min(signal.pool, shape.items)
    inverse = pool**3 * (2.5e-11 if signal.target_half_life else 1e-11)  # on one core, which the other then waits for
    return Cost(inverse + 2e-8 * shape.events, pool * (1e-9 + 2e-11 * _history(shape)))


@_cost.register
def _(signal: Slist, shape: Shape) -> Cost:
    pool = min(signal.pool, shape.items)
    steps = min(signal.steps, shape.events / shape.items_per_step)
    inputs = min(_history(shape), 30)
    return Cost(pool**3 * 2e-11 + 5e-8 * shape.events + steps * inputs * 3e-8, pool * (1e-9 + 2e-11 * inputs))


@_cost.register
def _(signal: SimilarUsers, shape: Shape) -> Cost:
    matched = sum(_events_in(way, shape) for way in signal.retrieve) * signal.sample
    offered = len(signal.retrieve) * signal.neighbours * min(signal.last, _history(shape))
    return Cost(2e-8 * shape.events, 3e-6 + 2e-10 * matched + 5e-10 * offered)


@_cost.register
def _(signal: Factors, shape: Shape) -> Cost:
    per_pass = signal.width * (2e-10 * shape.events + 2.5e-11 * signal.width * min(shape.items, shape.events))
    return Cost((signal.passes + 1) * per_pass, signal.width * (8e-9 + 1.5e-10 * _history(shape)))


@_cost.register
def _(signal: Text, shape: Shape) -> Cost:
    if not shape.items_with_text:
        return Cost(0, 0)
    return Cost(2.5e-6 * shape.items_with_text, 5e-6 + 2e-8 * _history(shape))


@_cost.register
def _(signal: Word2Vec, shape: Shape) -> Cost:
    words = shape.events * signal.epochs_for(shape.events)
    return Cost(1.5e-6 * words + 2e-5 * shape.items, 2e-6 + 2e-8 * _history(shape))


@_cost.register
def _(signal: Towers, shape: Shape) -> Cost:
    examples = min(signal.examples, shape.events / shape.items_per_step)
    return Cost(3 + 3e-5 * examples * signal.epochs * (4 if signal.ranking else 1), 1e-4)


@_cost.register
def _(signal: Transformer, shape: Shape) -> Cost:
    examples = min(signal.examples, shape.events - shape.users)
    per_example = 4e-6 + signal.width * (6e-8 * signal.layers + 4e-11 * signal.negatives)
    search = min(signal.pool, shape.items) * signal.width * 2e-11 * bool(signal.take)
    return Cost(2 + examples * signal.epochs * per_example, 2e-5 * signal.layers + search)
