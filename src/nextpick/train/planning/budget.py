"""Scale a recipe to a time budget. The presets are points on the same scale."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from nextpick.data.dataset import Dataset
from nextpick.data.durations import format_span, milliseconds
from nextpick.data.log_statistics import Shape
from nextpick.data.size import Size
from nextpick.errors import InputError
from nextpick.neural.sequence.settings import SequenceNetwork
from nextpick.neural.settings import TowerSettings
from nextpick.rankers import Ranker
from nextpick.rankers.boosted import Boosted
from nextpick.rankers.network import NetworkRanker
from nextpick.rankers.per_item import PerItem
from nextpick.recipes import MAX_FOLDS, Recipe
from nextpick.signals import Signal
from nextpick.tasks.base import Task
from nextpick.train.fit_setup import FitSetup
from nextpick.train.planning.costs import Workload
from nextpick.train.planning.memory import with_fewer_negatives
from nextpick.train.planning.planner import PROBED_EVENTS, sized
from nextpick.train.planning.table_cuts import with_smaller_tables

# By preset, from the richest: how much of its own work it may be given.
_EFFORTS = {"best": (16, 8, 4, 2, 1, 1 / 2, 1 / 4), "balanced": (1, 1 / 2), "fast": (1, 1 / 4, 1 / 16)}
_CUTS = tuple(2.0**-halvings for halvings in range(1, 9))  # the efforts of a recipe that the user named
_TRAINING_SIZES = ("folds", "queries", "validation_queries")
_FEWEST_QUERIES = 2000
_FEWEST_ROUNDS = 50
_HIGHEST_RATE = 0.3
_MOST_EPOCHS = 2  # times the recipe's; more would learn the training events by heart


class _Rung(NamedTuple):
    """A scaled recipe, and what to say of it."""

    recipe: Recipe
    words: str


@dataclass(frozen=True)
class TimeBudget:
    """About how long a fit may take.

    Attributes:
        length: Such as "10min".
        presets: The recipes to choose from, by their names. With none, the user's own is only ever cut.
    """

    length: str
    presets: Mapping[str, Recipe]

    def __post_init__(self) -> None:
        try:
            milliseconds(str(self.length))
        except InputError:
            raise InputError(f"--time-budget is {self.length!r}. Write it like 45s, 10min or 8h.") from None

    def plan(self, data: Dataset, task: Task, recipe: Recipe) -> tuple[Recipe, str]:
        """The most thorough form of the presets, or of the `recipe`, that is expected to fit a `task` on `data`.

        It comes with a line that says what was changed.
        """
        shape = Shape.of(data)
        size = Size.of(data)
        if shape.events > PROBED_EVENTS:
            data = data.with_sample_of_users(PROBED_EVENTS)
        budget = milliseconds(self.length) / 1000

        def workload(recipe: Recipe) -> Workload:
            setup, _ = with_fewer_negatives(sized(FitSetup(data, task, recipe, seed=0), shape), shape)
            return Workload.of(setup, shape)

        rungs = self._rungs_of_presets()
        if not self.presets:
            recipe = recipe.as_installed()
            rungs = _cuts_of(*with_smaller_tables(recipe, workload(recipe), size, budget), workload)
        for rung in rungs:
            seconds = workload(rung.recipe).seconds_with_offers
            if seconds <= budget:
                break
        line = (
            f"Time budget of {self.length}: {rung.words}. That takes about {format_span(1000 * seconds)} on two cores"
        )
        return rung.recipe, line + ("." if seconds <= budget else ", and there is no smaller fit.")

    def _rungs_of_presets(self) -> Iterator[_Rung]:
        names = list(_EFFORTS)
        for name, below in zip(names, [*names[1:], None], strict=True):
            preset = self.presets[name].as_installed()
            for effort in _EFFORTS[name]:
                scaled = _scaled(preset, effort)
                if below is not None:
                    scaled = _trained_at_least_as(self.presets[below], scaled)
                at_effort = "" if effort == 1 else f" at {Fraction(effort)} times its effort"
                yield _Rung(scaled, f"the preset {name}{at_effort}")


def _cuts_of(recipe: Recipe, cut_already: list[str], workload: Callable[[Recipe], Workload]) -> Iterator[_Rung]:
    def rung(scaled: Recipe) -> _Rung:
        changes = ", ".join([*cut_already, *_differences(recipe.model_dump(), scaled.model_dump())])
        return _Rung(scaled, f"cuts {changes}" if changes else "nothing is cut")

    yield rung(recipe)
    within_log = _within_log(recipe, workload(recipe))
    for effort in _CUTS:
        yield rung(_scaled(within_log, effort))


def _within_log(recipe: Recipe, workload: Workload) -> Recipe:
    """A recipe may ask for far more than a log has, to say that it wants all. Halving that would cut nothing."""
    queries = min(recipe.training.queries, max(math.ceil(workload.queries), _FEWEST_QUERIES))
    steps = max(math.ceil(workload.shape.events / workload.shape.items_per_step), _FEWEST_QUERIES)
    signals = {
        name: signal.model_copy(update={"examples": min(signal.examples, steps)})
        if isinstance(signal, TowerSettings)
        else signal
        for name, signal in recipe.signals.items()
    }
    training = recipe.training.model_copy(update={"queries": queries})
    return recipe.model_copy(update={"training": training, "signals": signals})


def _trained_at_least_as(poorer: Recipe, recipe: Recipe) -> Recipe:
    """So that a longer budget never learns from less."""
    sizes = {name: max(getattr(either.training, name) for either in (poorer, recipe)) for name in _TRAINING_SIZES}
    return recipe.model_copy(update={"training": recipe.training.model_copy(update=sizes)})


def _scaled(recipe: Recipe, effort: float) -> Recipe:
    """The queries grow with the `effort`. The folds, the trees and the networks' training grow with its root."""
    training = recipe.training
    sizes = {
        "queries": _times(training.queries, effort, _FEWEST_QUERIES),
        "validation_queries": _times(training.validation_queries, effort**0.5, _FEWEST_QUERIES),
        "folds": min(_times(training.folds, effort**0.5), MAX_FOLDS),
        "seeds": _times(training.seeds, min(effort, 1)),
    }
    parts = {
        "training": training.model_copy(update=sizes),
        "signals": {name: _scaled_signal(signal, effort) for name, signal in recipe.signals.items()},
        "rankers": {name: _scaled_ranker(ranker, effort**0.5) for name, ranker in recipe.rankers.items()},
    }
    return recipe.model_copy(update=parts)


def _scaled_signal(signal: Signal, effort: float) -> Signal:
    if not isinstance(signal, TowerSettings | SequenceNetwork):
        return signal
    epochs = _times(signal.epochs, min(effort**0.5, _MOST_EPOCHS))
    return signal.model_copy(update={"examples": _times(signal.examples, effort, _FEWEST_QUERIES), "epochs": epochs})


def _scaled_ranker(ranker: Ranker, factor: float) -> Ranker:
    if isinstance(ranker, PerItem):
        return ranker.model_copy(update={"model": _scaled_ranker(ranker.model, factor)})
    if isinstance(ranker, NetworkRanker):
        return ranker.model_copy(update={"members": _times(ranker.members, factor, 2)})
    if not isinstance(ranker, Boosted):
        return ranker
    rounds = _times(ranker.rounds, factor, _FEWEST_ROUNDS)
    if rounds == ranker.rounds:
        return ranker
    rate = min(ranker.learning_rate * ranker.rounds / rounds, max(ranker.learning_rate, _HIGHEST_RATE))
    return ranker.model_copy(update={"rounds": rounds, "learning_rate": float(f"{rate:.2g}")})


def _times(count: int, factor: float, least: int = 1) -> int:
    """No cut goes below the `least`, and none raises a `count` that is below it already."""
    return max(round(count * factor), min(count, least))


def _differences(before: Mapping[str, Any], after: Mapping[str, Any], path: Sequence[str] = ()) -> Iterator[str]:
    for key, value in before.items():
        if isinstance(value, Mapping):
            yield from _differences(value, after[key], (*path, key))
        elif after[key] != value:
            yield f"{'.'.join((*path, key))} from {value:,} to {after[key]:,}"
