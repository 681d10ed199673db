"""Queries in, described candidates out. Training, batch and serving all come through here."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.views import Candidates, Queries, Snapshot
from nextpick.decide.item_filter import ItemFilter
from nextpick.kernels.arrays import Array, Ragged
from nextpick.kernels.sparse import Scored
from nextpick.model.feature_layout import FeatureLayout
from nextpick.recipes import Recipe
from nextpick.runtime.executor import distribute, map_shards, single_threaded_blas
from nextpick.runtime.memory import release_memory
from nextpick.runtime.progress import stage
from nextpick.signals import DeclaredSource, Signal, Source, State
from nextpick.signals.cache import cached_state
from nextpick.signals.declarations import all_feature_groups, all_sources
from nextpick.tasks.base import Task

RULES = "rules"  # the name of the built-in signal, and of its ordering of the candidates
REPEATS = f"{RULES}.repeats"
SELLERS = f"{RULES}.sellers"
FUSED = f"{RULES}.fused"

_SHARD_ROWS = 40_000
_USUAL_CANDIDATES = 100  # of a query, beside its repeats
_EVENTS_PER_ROW = 20  # a history's events take about as much memory as one candidate's features

Wanted = frozenset[str] | None  # names of features; None is all


class _Plan(NamedTuple):
    """The signals' sources by their whole names, and the features to compute."""

    sources: dict[str, DeclaredSource]
    layout: FeatureLayout


@dataclass(frozen=True)
class Pipeline:
    """A recipe's signals, fitted on one snapshot.

    Attributes:
        recipe: Names the signals.
        task: Says which items a query cannot get.
        states: What each signal learnt, by its name. The rules' is under `RULES`.
    """

    recipe: Recipe
    task: Task
    states: dict[str, State]

    @classmethod
    def fit(cls, recipe: Recipe, task: Task, snapshot: Snapshot, kept: Mapping[str, State] | None = None) -> "Pipeline":
        """Fit the `recipe`'s signals on the `snapshot`, but for those whose states are `kept` from an earlier one."""
        kept = kept or {}
        unfitted = {name: signal for name, signal in recipe.signals.items() if name not in kept}
        rules = recipe.candidates.fit(snapshot)
        with single_threaded_blas():
            states = list(map_shards(partial(_fit_signal, snapshot), unfitted.values()))
        return cls(recipe, task, {RULES: rules, **kept, **dict(zip(unfitted, states, strict=True))})

    @classmethod
    def fit_whole(cls, recipe: Recipe, task: Task, data: Dataset) -> "Pipeline":
        """Fit the `recipe`'s signals on all of the `data`, for the lists that follow it."""
        with stage("Fitting signals on the whole log"):
            return cls.fit(recipe, task, Snapshot.of(data, task.now(data)))

    def shards(self, history_lengths: Array) -> list[slice]:
        """Runs of queries whose candidates and histories take about the same bounded memory."""
        repeats = np.minimum(history_lengths, self.recipe.candidates.repeats)
        candidates = np.minimum(_USUAL_CANDIDATES + repeats, len(self.states[RULES]["sales"]))
        rows = np.cumsum(candidates + history_lengths // _EVENTS_PER_ROW)
        starts = np.flatnonzero(np.diff(rows // _SHARD_ROWS)) + 1
        return [slice(start, end) for start, end in pairwise([0, *starts.tolist(), len(rows)])]

    def candidates(self, queries: Queries, k: int) -> Candidates:
        """At least `k` candidates for each of the `queries`, with all features."""
        return self.trace(queries, k)[0]

    def trace(
        self,
        queries: Queries,
        k: int,
        item_filter: ItemFilter | None = None,
        excluded: Ragged | None = None,
        wanted: Wanted = None,
    ) -> tuple[Candidates, dict[str, Scored]]:
        """The candidates, and what each source put forward.

        Args:
            queries: Those to find candidates for.
            k: The length of the lists that will be cut from them.
            item_filter: Items that it does not allow are no candidates.
            excluded: Further items that each query must not get.
            wanted: The features to compute. The candidates do not depend on it.
        """
        item_filter = item_filter or ItemFilter()
        blocked = self.task.blocked(queries)
        if excluded is not None:
            blocked = blocked.union(excluded)
        plan = self._plan(queries, wanted)
        sources = {REPEATS: self.recipe.candidates.propose(queries, k)}
        fill = self.states[RULES]["best_sellers"]
        if self.task.only == "repeats":
            fill = fill[:0]
        else:
            sources |= {name: source.compute(queries) for name, source in plan.sources.items() if source.retrieves}
        proposed = {
            name: source.scored.top(source.take, item_filter.allowed, blocked) for name, source in sources.items()
        }
        popular = max(k, self.recipe.candidates.popular)
        merged = item_filter.merge(list(proposed.values()), blocked, fill, popular, k, queries.n_items)
        candidates = Candidates(merged.offsets, merged.items)
        scores = {FUSED: merged.scores, SELLERS: candidates.by_item(self.states[RULES]["sales"])}
        return _described(plan, queries, candidates, scores, sources), proposed

    def describe(self, queries: Queries, candidates: Candidates, wanted: frozenset[str]) -> Candidates:
        """Any `candidates` of the `queries`, with the `wanted` features of signals other than the rules."""
        return _described(self._plan(queries, wanted), queries, candidates, {}, {})

    def feature_names(self, queries: Queries) -> tuple[str, ...]:
        """All features that `queries` like these get."""
        return self._plan(queries, None).layout.names

    def __getstate__(self) -> dict[str, Any]:
        return {"recipe": self.recipe, "task": self.task, "states": self.states}  # plans are made anew

    @cached_property
    def _plans(self) -> dict[Any, _Plan]:
        return {}

    def _plan(self, queries: Queries, wanted: Wanted) -> _Plan:
        key = (wanted, tuple(queries.context), tuple(queries.traits))
        if key not in self._plans:
            self._plans[key] = self._new_plan(queries.blank(), wanted)
        return self._plans[key]

    def _new_plan(self, blank: Queries, wanted: Wanted) -> _Plan:
        sources = []
        groups = []
        for name, signal in self.recipe.signals.items():
            state = self.states[name]
            for source in all_sources(signal, state, blank):
                sources.append(source._replace(name=f"{name}.{source.name}"))
            for group in all_feature_groups(signal, state, blank):
                groups.append(group._replace(names=tuple(f"{name}.{own}" for own in group.names)))
        scores = [FUSED, SELLERS, REPEATS, *(source.name for source in sources)]
        return _Plan({source.name: source for source in sources}, FeatureLayout.of(scores, groups, wanted))


def signal_of(recipe: Recipe, feature: str) -> str:
    """The name of the signal in the `recipe` that gives a `feature`, or `RULES`."""
    return max((name for name in recipe.signals if feature.startswith(f"{name}.")), key=len, default=RULES)


def rule_scores(candidates: Candidates) -> dict[str, Array]:
    """The orderings that need no training, as rough probabilities for the `candidates`.

    The rules put recency-weighted repeats first, then what the sources agree on, then best sellers.
    """
    repeats = np.minimum(candidates.column(REPEATS), 1)
    fused = candidates.column(FUSED)
    sellers = candidates.column(SELLERS)
    rules = np.where(repeats > 0, 0.01 + 0.98 * repeats, 0.01 * fused / (1 + fused))
    return {RULES: rules, "repeats": np.where(repeats > 0, rules, 0.01 * sellers), "sellers": sellers}


def _described(
    plan: _Plan, queries: Queries, candidates: Candidates, scores: dict[str, Array], sources: dict[str, Source]
) -> Candidates:
    """`scores` and `sources` hold what is computed already."""
    for name in plan.layout.scores:
        if name not in scores:
            source = sources.get(name) or plan.sources[name].compute(queries)
            scores[name] = source.scored.lookup(candidates.lists, queries.n_items)
    return plan.layout.filled(queries, candidates, scores)


def _fit_signal(snapshot: Snapshot, signal: Signal) -> State:
    def fit() -> State:
        if signal.shards_itself:
            return signal.fit(snapshot)
        return next(distribute(methodcaller("fit", snapshot), [signal]))

    state = cached_state(signal, snapshot, fit)
    release_memory()
    return state
