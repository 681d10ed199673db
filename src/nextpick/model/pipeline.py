"""Queries in, described candidates out. Training, batch and serving all come through here."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from operator import methodcaller

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.views import Candidates, Queries, Snapshot
from nextpick.decide.item_filter import ItemFilter
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array, Ragged
from nextpick.kernels.sparse import Scored, ranks
from nextpick.recipes import Recipe
from nextpick.runtime.executor import distribute, map_shards, single_threaded_blas
from nextpick.runtime.memory import release_memory
from nextpick.runtime.progress import stage
from nextpick.signals import Features, Signal, Source, State
from nextpick.signals.base import prefixed
from nextpick.signals.cache import cached_state
from nextpick.tasks.base import Task

RULES = "rules"  # the name of the built-in signal, and of its ordering of the candidates
REPEATS, SELLERS, FUSED = f"{RULES}.repeats", f"{RULES}.sellers", f"{RULES}.fused"
_SHARD_ROWS = 40_000


@dataclass(frozen=True)
class Pipeline:
    recipe: Recipe
    task: Task
    states: dict[str, State]

    @classmethod
    def fit(cls, recipe: Recipe, task: Task, snapshot: Snapshot, kept: Mapping[str, State] | None = None) -> "Pipeline":
        """`kept` holds signals that were fitted on an earlier snapshot, and need no new fit."""
        todo = {name: signal for name, signal in recipe.signals.items() if name not in (kept or {})}
        states = {RULES: recipe.candidates.fit(snapshot)}
        with single_threaded_blas():
            fitted = list(map_shards(partial(_fit_signal, snapshot), todo.values()))
        return cls(recipe, task, {**states, **(kept or {}), **dict(zip(todo, fitted, strict=True))})

    @classmethod
    def fit_whole(cls, recipe: Recipe, task: Task, data: Dataset) -> "Pipeline":
        with stage("Fitting signals on the whole log"):
            return cls.fit(recipe, task, Snapshot.of(data, task.now(data)))

    def shards(self, history_lengths: Array) -> list[slice]:
        """Runs of queries whose candidates and histories take about the same bounded memory."""
        rows = np.minimum(
            100 + np.minimum(history_lengths, self.recipe.candidates.repeats), len(self.states[RULES]["sales"])
        )
        cost = np.cumsum(rows + history_lengths // 20)
        ends = [0, *(np.flatnonzero(np.diff(cost // _SHARD_ROWS)) + 1).tolist(), len(cost)]
        return [slice(start, end) for start, end in pairwise(ends)]

    def candidates(self, queries: Queries, k: int) -> Candidates:
        return self.trace(queries, k)[0]

    def trace(
        self, queries: Queries, k: int, item_filter: ItemFilter | None = None, excluded: Ragged | None = None
    ) -> tuple[Candidates, dict[str, Scored]]:
        """The candidates, and what each source put forward."""
        item_filter, blocked = item_filter or ItemFilter(), self.task.blocked(queries)
        if excluded is not None:
            blocked = blocked.union(excluded)
        sources = self._sources(queries, k)
        fill = self.states[RULES]["best_sellers"]
        if self.task.only == "repeats":
            retrieving, fill = [REPEATS], fill[:0]
        else:
            retrieving = [name for name, source in sources.items() if source.retrieves]
        proposed = {
            name: sources[name].scored.top(sources[name].take, item_filter.allowed, blocked) for name in retrieving
        }
        popular = max(k, self.recipe.candidates.popular)
        merged = item_filter.merge(list(proposed.values()), blocked, fill, popular, k, queries.n_items)
        return self._described(queries, merged, sources), proposed

    def signal_columns(self, name: str, queries: Queries, candidates: Candidates) -> Features:
        """One signal's scores and features for any candidates."""
        signal, state = self.recipe.signals[name], self.states[name]
        sources = signal.propose(state, queries).items()
        columns = {own: source.scored.lookup(candidates.lists, queries.n_items) for own, source in sources}
        return {f"{name}.{own}": v for own, v in (columns | signal.describe(state, queries, candidates)).items()}

    def _sources(self, queries: Queries, k: int) -> dict[str, Source]:
        sources = {REPEATS: self.recipe.candidates.propose(queries, k)}
        for name, signal in self.recipe.signals.items():
            sources |= {f"{name}.{own}": source for own, source in signal.propose(self.states[name], queries).items()}
        return sources

    def _described(self, queries: Queries, merged: Scored, sources: dict[str, Source]) -> Candidates:
        candidates, lists = Candidates(merged.offsets, merged.items), merged.lists
        scores = {FUSED: merged.scores, SELLERS: candidates.by_item(self.states[RULES]["sales"])}
        scores |= {name: source.scored.lookup(lists, queries.n_items) for name, source in sources.items()}
        names = tuple(scores) + prefixed("", tuple(scores), ".rank")
        columns = [*scores.values(), *(ranks(merged.offsets, column) for column in scores.values())]
        for name, signal in self.recipe.signals.items():
            described = signal.describe(self.states[name], queries, candidates)
            names += prefixed(f"{name}.", tuple(described))
            columns += described.values()
        return Candidates(merged.offsets, merged.items, _distinct(names), _stacked(names, columns, len(candidates)))


@lru_cache(64)
def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two features are named {twice[0]!r}. A source's score and rank are features already.")
    return names


def _stacked(names: tuple[str, ...], columns: list[Array], size: int) -> Array:
    try:
        return np.array(columns, np.float32)
    except ValueError:  # a user's signal may give one number for all
        matrix = np.empty((len(columns), size), np.float32)
    for name, row, column in zip(names, matrix, columns, strict=True):
        if np.size(column) not in (1, size):
            raise InputError(f"The feature {name!r} has {np.size(column)} values for {size} candidates.")
        row[:] = column
    return matrix


def _fit_signal(snapshot: Snapshot, signal: Signal) -> State:
    def fit() -> State:
        return (
            signal.fit(snapshot) if signal.shards_itself else next(distribute(methodcaller("fit", snapshot), [signal]))
        )

    state = cached_state(signal, snapshot, fit)
    release_memory()
    return state


def rule_scores(candidates: Candidates) -> dict[str, Array]:
    """The orderings that need no training, as rough probabilities.

    The rules put recency-weighted repeats first, then what the sources agree on, then best sellers.
    """
    repeats, fused = np.minimum(candidates.column(REPEATS), 1), candidates.column(FUSED)
    rules = np.where(repeats > 0, 0.01 + 0.98 * repeats, 0.01 * fused / (1 + fused))
    sellers = candidates.column(SELLERS)
    return {RULES: rules, "repeats": np.where(repeats > 0, rules, 0.01 * sellers), "sellers": sellers}
