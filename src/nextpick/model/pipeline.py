"""Queries in, described candidates out. Training, batch and serving all come through here."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.queries import Candidates, Queries
from nextpick.data.schema import Schema
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.decide.calibration import sigmoid
from nextpick.kernels.arrays import Array
from nextpick.model.feature_layout import FeatureLayout
from nextpick.model.launches import LAUNCHES, Launches, fit_launches
from nextpick.model.propensity import propensity_layout, propensity_rows
from nextpick.model.retrieval import FUSED, REPEATS, RULES, SELLERS, BestSellers, FeaturePlan, Retrieval
from nextpick.rankers import Scorer
from nextpick.recipes import Recipe
from nextpick.runtime import spill
from nextpick.runtime.executor import map_shards, one_task, single_threaded_blas
from nextpick.runtime.memory import Room, release_memory, working_memory
from nextpick.runtime.progress import stage
from nextpick.signals import Signal, State
from nextpick.signals.base import CHECKPOINT
from nextpick.signals.cache import cached_state
from nextpick.signals.declarations import all_sources, named_feature_groups
from nextpick.tasks.base import Task

_SHARD_ROWS = 40_000
_USUAL_CANDIDATES = 100  # of a query, beside its repeats
_EVENTS_PER_ROW = 20  # a history's events take about as much memory as one candidate's features

Wanted = frozenset[str] | None  # names of features; None is all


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
    def fit(
        cls,
        recipe: Recipe,
        task: Task,
        snapshot: Snapshot,
        kept: Mapping[str, State] | None = None,
        size: Size | None = None,
        checkpoints: Mapping[str, State] | None = None,
    ) -> "Pipeline":
        """Fit a recipe's signals.

        Args:
            recipe: Names them.
            task: What they are for.
            snapshot: What they learn from.
            kept: The states of those that need no fit, by name.
            size: That of the whole log, by which the signals take turns with the memory.
            checkpoints: Those of an earlier snapshot's pipeline, from which signals go on.
        """
        kept = kept or {}
        unfitted = {name: signal for name, signal in recipe.signals.items() if name not in kept}
        rules = one_task(partial(recipe.candidates.fit, snapshot))
        room = Room(working_memory(size.held if size else 0))

        def fit_in_turn(name: str) -> State:
            signal = unfitted[name]
            with room.taking(memory_need(signal, size) if size else 0):
                return _fit_signal(snapshot, signal, (checkpoints or {}).get(name))

        with single_threaded_blas():
            states = list(map_shards(fit_in_turn, unfitted))
        by_name = {**kept, **dict(zip(unfitted, states, strict=True))}
        return cls(recipe, task, {RULES: rules} | {name: by_name[name] for name in recipe.signals})

    @classmethod
    def fit_whole(
        cls,
        recipe: Recipe,
        task: Task,
        data: Dataset,
        kept: Mapping[str, State] | None = None,
        checkpoints: Mapping[str, State] | None = None,
    ) -> "Pipeline":
        """Like `fit`, with its `recipe`, `task`, `kept` and `checkpoints`, on all of the `data`.

        It has launches too, which continue any that are `kept`.
        """
        snapshot = Snapshot.of(data, task.now(data))
        with stage("Fitting signals on the whole log"):
            fitted = cls.fit(recipe, task, snapshot, kept, Size.of(data), checkpoints)
            with single_threaded_blas():
                launches = one_task(partial(fit_launches, snapshot, (kept or {}).get(LAUNCHES)))
        finished = {
            name: {key: array for key, array in fitted.states[name].items() if not key.startswith(CHECKPOINT)}
            for name in fitted.checkpoints
        }
        return cls(recipe, task, fitted.states | finished | {LAUNCHES: launches})

    @property
    def checkpoints(self) -> dict[str, State]:
        """By name, for the signals that can go on from this fit."""
        by_signal = {
            name: {key.removeprefix(CHECKPOINT): array for key, array in state.items() if key.startswith(CHECKPOINT)}
            for name, state in self.states.items()
        }
        return {name: checkpoint for name, checkpoint in by_signal.items() if checkpoint}

    @cached_property
    def launches(self) -> Launches | None:
        """The items with few or no sales. A fold's pipeline has none, nor has that of a model in format 2."""
        return Launches(self.states[LAUNCHES], self.task.follows_moments) if LAUNCHES in self.states else None

    @cached_property
    def launches_state(self) -> dict[str, State]:
        """What the next `fit_whole` of the same model is to keep of them."""
        return {name: state for name, state in self.states.items() if name == LAUNCHES}

    def shards(self, history_lengths: Array, outsiders: Array | int = 0) -> list[slice]:
        """`shards_of` queries with these `history_lengths`, and so many `outsiders` beside each pool."""
        repeats = np.minimum(history_lengths, self.recipe.candidates.repeats)
        candidates = np.minimum(_USUAL_CANDIDATES + repeats + outsiders, len(self.states[RULES]["sales"]))
        return shards_of(candidates, history_lengths)

    def runs(self, schema: Schema) -> bool:
        """Whether its queries need a stream, in a log with this `schema`."""
        return schema.calendar and any(signal.runs for signal in self.recipe.signals.values())

    def candidates(self, queries: Queries, wanted: Wanted = None) -> Candidates:
        """The pools of the `queries`, with the `wanted` features."""
        return self.retrieve(queries, wanted).described()

    def retrieve(self, queries: Queries, wanted: Wanted = None) -> Retrieval:
        """Run the sources for the `queries`. `wanted` names the features that their candidates will get."""
        columns = self._columns(queries, wanted)
        sources = {REPEATS: self.recipe.candidates.propose(queries, self.task.k)}
        if self.task.only != "repeats":
            sources |= {name: source.compute(queries) for name, source in columns.sources.items() if source.retrieves}
        return Retrieval.of(queries, self.task.blocked(queries), sources, self._best_sellers, columns)

    def describe(self, queries: Queries, candidates: Candidates, wanted: frozenset[str]) -> Candidates:
        """Any `candidates` of the `queries`, with the `wanted` features of signals other than the rules."""
        return self._columns(queries, wanted).described(queries, candidates, {}, {})

    def feature_names(self, queries: Queries) -> tuple[str, ...]:
        """All features that `queries` like these get."""
        return self._columns(queries, None).layout.names

    def propensity(self, scorer: Scorer | None, newcomers: float, queries: Queries) -> Array:
        """The chance that each of the `queries` has a true item, by a head's `scorer` and `newcomers` for that."""
        chances = np.ones(len(queries), np.float32)
        if scorer is not None:
            key = ("propensity", scorer.features, *queries.context, *queries.traits)
            if key not in self._layouts:
                self._layouts[key] = propensity_layout(queries.blank(), scorer.features)
            chances = sigmoid(scorer.score(propensity_rows(self._layouts[key], queries))).astype(np.float32)
        if self.task.may_stay_away:
            chances[queries.history.lengths == 0] = newcomers
        return chances

    def __getstate__(self) -> dict[str, Any]:
        return {"recipe": self.recipe, "task": self.task, "states": self.states}  # layouts are made anew

    @cached_property
    def _layouts(self) -> dict[Any, Any]:
        return {}

    @cached_property
    def _best_sellers(self) -> BestSellers:
        state = self.states[RULES]
        items = state["best_sellers"]
        places = np.full(len(state["sales"]), len(items), np.int32)
        places[items] = np.arange(len(items))
        if self.task.only == "repeats":
            items = items[:0]
        return BestSellers(items, max(self.task.k, self.recipe.candidates.popular), state["sales"], places)

    def _columns(self, queries: Queries, wanted: Wanted) -> FeaturePlan:
        key = (wanted, *queries.context, *queries.traits)
        if key not in self._layouts:
            self._layouts[key] = self._new_columns(queries.blank(), wanted)
        return self._layouts[key]

    def _new_columns(self, blank: Queries, wanted: Wanted) -> FeaturePlan:
        sources = []
        groups = []
        for name, signal in self.recipe.signals.items():
            state = self.states[name]
            sources += [source._replace(name=f"{name}.{source.name}") for source in all_sources(signal, state, blank)]
            groups += named_feature_groups(name, signal, state, blank)
        scores = [FUSED, SELLERS, REPEATS, *(source.name for source in sources)]
        layout = FeatureLayout.of(scores, groups, wanted, self.recipe.candidates.rivals)
        return FeaturePlan({source.name: source for source in sources}, layout)


def shards_of(candidates: Array | int, history_lengths: Array) -> list[slice]:
    """Runs of queries that take about the same bounded memory, given their `candidates` and `history_lengths`."""
    rows = np.cumsum(candidates + history_lengths // _EVENTS_PER_ROW)
    starts = np.flatnonzero(np.diff(rows // _SHARD_ROWS)) + 1
    return [slice(start, end) for start, end in pairwise([0, *starts.tolist(), len(rows)])]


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


def memory_need(signal: Signal, size: Size) -> float:
    """The bytes that a `signal` takes while it is fitted on its share of a log of this `size`."""
    return signal.memory(size.cut_to(signal.max_events))


def _fit_signal(snapshot: Snapshot, signal: Signal, checkpoint: State | None) -> State:
    def fit() -> State:
        learnt_from = snapshot.of_latest_users(signal.max_events) if signal.max_events else snapshot
        state = signal.fit(learnt_from) if checkpoint is None else signal.resumed(checkpoint, learnt_from)
        return {name: spill.kept(array) for name, array in state.items()}

    state = cached_state(signal, snapshot, fit if signal.shards_itself else partial(one_task, fit))
    release_memory()
    return state
