"""The order of work in a plan. Nothing in it depends on the clock or on the number of threads."""

import math
from dataclasses import replace

import numpy as np

from nextpick.data.log_statistics import Shape
from nextpick.data.queries import matches
from nextpick.kernels.arrays import Array
from nextpick.model.feature_layout import RANK
from nextpick.model.retrieval import REPEATS, SELLERS
from nextpick.rankers import Examples
from nextpick.rankers.boosted import Boosted
from nextpick.rankers.network import NetworkRanker
from nextpick.recipes import Planning
from nextpick.recipes.parts import RecipePart, parts_of, signals_of
from nextpick.runtime.executor import single_threaded_blas
from nextpick.runtime.progress import stage
from nextpick.train.fit_setup import MIN_POSITIVE_QUERIES, FitSetup
from nextpick.train.planning.candidate_quotas import DEEPEST, Proposers, Takes, shared, worth_of_rows
from nextpick.train.planning.conditional_logit import Choices
from nextpick.train.planning.costs import Workload
from nextpick.train.planning.probe import negatives_stood_for, probe
from nextpick.train.planning.selection import Trial, select

PROBED_EVENTS = 3_000_000
_FEWEST_FOLDS = 2
_MOST_GAIN = 0.25  # nats; an offer that would need more is not probed


def planned(setup: FitSetup) -> tuple[FitSetup, list[str]]:
    """The `setup` with a recipe that leaves nothing to the log, and what was chosen, in words."""
    planning = setup.recipe.plan
    if planning is None:
        return setup, []
    with stage("Planning"):
        shape = Shape.of(setup.data)
        usual = parts_of(setup.recipe.signals)
        all_rankers = setup.recipe.rankers
        setup = sized(setup, shape)
        chosen = _choose(setup, planning, shape, usual)
    recipe = setup.recipe.model_copy(update={"signals": signals_of(chosen), "plan": None})
    fitted = {
        fold: {name: state for name, state in states.items() if name in recipe.signals}
        for fold, states in setup.fitted.items()
    }
    changes = _in_words(usual, chosen) + ("" if recipe.rankers == all_rankers else "; ranks with the network alone")
    return replace(setup, recipe=recipe, fitted=fitted), [f"Log: {shape}", f"Plan: {changes}"]


def sized(setup: FitSetup, shape: Shape) -> FitSetup:
    """The `setup` with the folds and the rankers that its plan, if it has one, wants for a log of this `shape`."""
    recipe = setup.recipe
    if recipe.plan is None or not setup.recent_folds:
        return setup
    training = recipe.training
    available = setup.queries_for(shape.events)
    if shape.events > PROBED_EVENTS:  # a fold costs much there, and may hold more queries than are wanted
        needed = math.ceil(training.folds * training.queries / available)
        training = training.model_copy(update={"folds": min(training.folds, max(needed, _FEWEST_FOLDS))})
    rankers = recipe.rankers
    most_for_trees = math.inf if recipe.plan.trees_up_to is None else recipe.plan.trees_up_to
    has_network = any(isinstance(ranker, NetworkRanker) for ranker in rankers.values())
    if has_network and min(available, training.queries) > most_for_trees:
        rankers = {name: ranker for name, ranker in rankers.items() if not isinstance(ranker, Boosted)}
    if (training, rankers) == (recipe.training, recipe.rankers):
        return setup
    return replace(setup, recipe=recipe.model_copy(update={"training": training, "rankers": rankers}), fitted={})


def _choose(setup: FitSetup, planning: Planning, shape: Shape, usual: list[RecipePart]) -> list[RecipePart]:
    if len(setup.data.log) > PROBED_EVENTS:
        # In a sample, fewer users have met an item's neighbours. What fails there may still pay in the whole log.
        planning = planning.only_adding()
        setup = replace(setup, data=setup.data.with_sample_of_users(PROBED_EVENTS), fitted={})
    workload = Workload.of(setup, shape)
    per_second = planning.price / workload.seconds
    offers = parts_of({name: signal for name, signal in planning.offers.items() if name not in setup.recipe.signals})
    prices = {part.name: per_second * workload.signal_seconds(part.signal) for part in (*usual, *offers)}
    offers = [part for part in offers if prices[part.name] < _MOST_GAIN]
    probed = [part for part in usual if _repeats_exactly(part)]
    droppable = [part for part in probed if matches(part.name, planning.drop)]
    if not setup.rankers or not (offers or droppable or planning.share):
        return usual

    examples = _probe(setup, [*probed, *offers], planning)
    if examples is None or len(examples.user) < MIN_POSITIVE_QUERIES:
        return usual
    tried = [*droppable, *offers]
    trials = [Trial(part.name, _features_of(part, examples), prices[part.name], part in usual) for part in tried]
    with single_threaded_blas():
        names, fit = select(Choices.of(examples, negatives_stood_for(examples)), trials)
        chosen = [part for part in (*usual, *offers) if part.name in names or part not in tried]
        if not planning.share or setup.task.only == "repeats":
            return chosen
        takes = _takes(setup, chosen, examples, fit.scores)
    return [part.taking(takes[part.name]) if part.name in takes else part for part in chosen]


def _repeats_exactly(part: RecipePart) -> bool:
    """A network's fit may depend on the threads, and a user's own signal on anything."""
    return part.signal.cacheable and not part.signal.tolerance


def _probe(setup: FitSetup, parts: list[RecipePart], planning: Planning) -> Examples | None:
    if planning.share:
        parts = [part.taking(DEEPEST * part.take) if part.take else part for part in parts]
    candidates = setup.recipe.candidates.model_copy(update={"rivals": ()})
    recipe = setup.recipe.model_copy(update={"signals": signals_of(parts), "candidates": candidates, "nothing": None})
    return probe(replace(setup, recipe=recipe), planning.queries)


def _features_of(part: RecipePart, examples: Examples) -> Array:
    return np.array([part.gives(name) for name in examples.names])


def _takes(setup: FitSetup, parts: list[RecipePart], examples: Examples, scores: Array) -> Takes:
    places = {part.name: _places(examples, part) for part in parts if part.take and _repeats_exactly(part)}
    places = {name: of_part for name, of_part in places.items() if np.isfinite(of_part).any()}
    usual = {part.name: part.take for part in parts if part.name in places}
    popular = examples.column(SELLERS + RANK) < max(setup.task.k, setup.recipe.candidates.popular)
    stood_for = negatives_stood_for(examples)
    worth = worth_of_rows(examples, scores, stood_for, setup.task.k)
    return shared(Proposers(popular | (examples.column(REPEATS) > 0), places, stood_for, worth), usual, examples)


def _places(examples: Examples, part: RecipePart) -> Array:
    """Each row's best place in the part's sources."""
    places = np.full(len(examples), np.inf)
    for name in examples.names:
        if part.gives(name) and name.endswith(RANK):
            found = examples.column(name.removesuffix(RANK)) > 0
            places[found] = np.minimum(places, examples.column(name))[found]
    return places


def _in_words(usual: list[RecipePart], chosen: list[RecipePart]) -> str:
    before = {part.name: part.take for part in usual}
    after = {part.name: part.take for part in chosen}
    resized = [f"{take} candidates from {name}" for name, take in after.items() if before.get(name, take) != take]
    changes = {
        "adds": [name for name in after if name not in before],
        "leaves out": [name for name in before if name not in after],
        "takes": resized,
    }
    return (
        "; ".join(f"{verb} {', '.join(names)}" for verb, names in changes.items() if names)
        or "the recipe's signals as they are"
    )
