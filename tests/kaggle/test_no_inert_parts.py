"""Each solution's features vary, its sources add candidates, and its settings change what it computes."""

import copy
import tomllib
from dataclasses import replace
from functools import cached_property

import numpy as np
import pytest
import rich_logs
from shops import prepare

from nextpick import NextpickError
from nextpick.decide.item_filter import ItemFilter
from nextpick.model.pipeline import Pipeline
from nextpick.recipes import Recipe, recipe_text
from nextpick.tasks.folds import Cuts
from nextpick.train import train
from nextpick.train.fit_setup import FitSetup
from nextpick.train.fold_examples import collect
from nextpick.train.sampling import ITEMS

LOGS = {
    "otto-itemcf": rich_logs.otto,
    "otto-covisit": rich_logs.otto,
    "hm-two-tower": rich_logs.fashion,
    "instacart": rich_logs.groceries,
    "santander": rich_logs.bank,
}
NO_SETTINGS = {"kind", "targets", "column", "gpu", "parallel"}  # they say what a part is, or where it runs
# These are meant for far larger logs. Each is lowered to its first value, and then varied to its second.
CEILINGS = {"pool": (140, 100), "examples": (2000, 300), "rounds": (4, 2), "batch": (64, 16)}
# A recipe's value and the default may both be more than a small log has. So they are varied to these, or twice these.
SIZES = {
    "repeats": 2,
    "popular": 21,
    "queries": 40,
    "enough_queries": 10,
    "validation_queries": 20,
    "folds": 1,
    "rounds": 2,
}
# General signals give these, which the task itself holds still. Rankers leave out what is constant.
HELD_STILL = {
    "session": {"activity.basket_size", "activity.last_basket_size", "activity.time_since"},  # single events, up to now
    "adoption": {"holdings.last"},  # a product that is held is no candidate
}


def settings_in(table, path=()):
    """The path of each. The weights of the event types are one setting."""
    for key, value in table.items():
        if isinstance(value, dict) and key != "type_weights":
            yield from settings_in(value, (*path, key))
        elif key not in NO_SETTINGS:
            yield (*path, key)


def holder(table, path):
    for key in path[:-1]:
        table = table[key]
    return table


class Solution:
    def __init__(self, name, folder):
        self.name = name
        self.table = tomllib.loads(recipe_text(name))
        self.table.pop("tasks", None)
        self.table["training"] |= {"seeds": 1, "folds": 1}
        for path in settings_in(self.table):
            if path[-1] in CEILINGS:
                holder(self.table, path)[path[-1]] = CEILINGS[path[-1]][0]
        if name == "santander":  # a product's few adoptions here grow no tree to its depth
            self.table["rankers"]["products"]["model"]["depth"] = 1
        self.recipe = Recipe.model_validate(self.table)
        try:
            self.recipe.check()
        except NextpickError as error:
            pytest.skip(str(error))
        self.kind, events, items, options = LOGS[name](folder)
        self.task, self.data = prepare(events, self.kind, items, **options)
        self.setup = FitSetup(self.data, self.task, self.recipe, seed=0)
        self.fold, self.examples, _ = collect(self.setup)

    @cached_property
    def queries(self):
        return self.fold.queries(self.task.cuts(self.data, self.fold.fold, 1, self.setup.derived_seed(0)), 1.0)[0]

    def variations(self, section):
        """Each setting of a section, with the recipe that lacks it. One that restates a default has none."""
        for path in settings_in({section: self.table.get(section, {})}):
            table = copy.deepcopy(self.table)
            del holder(table, path)[path[-1]]
            if path[-1] in CEILINGS:
                holder(table, path)[path[-1]] = CEILINGS[path[-1]][1]
            if (recipe := Recipe.model_validate(table)) != self.recipe:
                yield path, recipe

    def signal_output(self, recipe, path):
        """The candidates and features of the signal with this setting, or of its one pattern."""
        signal = recipe.signals[path[1]]
        if path[2] == "patterns":
            signal = signal.model_copy(update={"patterns": {path[3]: signal.patterns[path[3]]}})
        alone = recipe.model_copy(update={"signals": {path[1]: signal}})
        snapshot = self.task.snapshot(self.data, self.fold.fold, self.setup.derived_seed(0))
        candidates = Pipeline.fit(alone, self.task, snapshot).candidates(replace(self.queries))
        return candidates.items.tobytes() + candidates.features.tobytes()

    def ranker_output(self, ranker):
        """From all negatives or from its own sample of them, as it says."""
        (assignment,) = self.setup.assignments(self.all_rows, [ranker])
        return ranker.fit(assignment.job).score(self.all_rows).tobytes()

    @cached_property
    def all_rows(self):
        unsampled = {"main": {"kind": "catboost"}}
        setup = replace(self.setup, recipe=Recipe.model_validate(self.table | {"rankers": unsampled}))
        return collect(setup)[1][next(iter(self.task.targets)), ITEMS]


@pytest.fixture(scope="module", params=LOGS)
def solution(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rich")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NEXTPICK_CACHE", str(folder / "cache"))
        patch.setenv("NEXTPICK_THREADS", "1")  # so that every fit repeats exactly
        yield Solution(request.param, folder)


def test_no_feature_is_constant_in_training(solution):
    rows = solution.examples[next(iter(solution.task.targets)), ITEMS]
    constant = {name for name, values in zip(rows.names, rows.features, strict=True) if len(np.unique(values)) < 2}
    assert constant == HELD_STILL.get(solution.kind, set())


def test_every_source_adds_a_candidate(solution):
    cuts = Cuts.concat([solution.task.cuts(solution.data, solution.fold.fold, 1, seed) for seed in range(8)])
    by_source = solution.fold.pipeline.retrieve(solution.fold.queries(cuts)[0]).pool.by_source
    proposed = {
        name: {(row, item) for row, items in enumerate(own.lists.to_lists()) for item in items}
        for name, own in by_source.items()
    }
    idle = [
        name
        for name, own in proposed.items()
        if not own.difference(*(proposed[other] for other in proposed if other != name))
    ]
    assert idle == []


def test_every_setting_of_a_signal_changes_its_output(solution):
    outputs = {}
    inert = []
    for path, varied in solution.variations("signals"):
        part = path[:4] if path[2] == "patterns" else path[:2]
        if part not in outputs:
            outputs[part] = solution.signal_output(solution.recipe, path)
            assert outputs[part] == solution.signal_output(solution.recipe, path), "a fit must repeat"
        if solution.signal_output(varied, path) == outputs[part]:
            inert.append(".".join(path))
    assert inert == []


def test_every_setting_of_a_ranker_changes_its_scores(solution):
    outputs = {name: solution.ranker_output(ranker) for name, ranker in solution.recipe.rankers.items()}
    variations = solution.variations("rankers")
    inert = [path for path, varied in variations if solution.ranker_output(varied.rankers[path[1]]) == outputs[path[1]]]
    assert inert == []


def test_every_other_setting_changes_the_model(solution):
    """These do not depend on the signals and rankers, so quick ones stand in."""
    table = tomllib.loads(recipe_text(solution.name))
    table = {section: table[section] for section in ("candidates", "training", "nothing") if section in table}
    quick = {
        "signals": {"similar": {"kind": "covisit", "patterns": {"all": {"take": 10}}}},
        "rankers": {"main": {"kind": "lightgbm", "rounds": 20}},
    }

    def output(changed):
        recipe = Recipe.model_validate(changed | quick)
        model = train(solution.data, solution.task, recipe, seed=0)
        setup = FitSetup(solution.data, solution.task, recipe, seed=0)
        trained_on = [len(setup.training_cuts(fold, 0)) for fold in range(len(setup.recent_folds))]  # if the rules won
        candidates = model.pipeline.candidates(replace(solution.queries))
        head = next(iter(model.heads.values()))
        lists = head.decide(head.score(candidates), solution.task.k, ItemFilter())
        return str(model.summary), trained_on, candidates.items.tobytes(), lists.scores.tobytes()

    usual = output(table)
    inert = []
    for path in settings_in(table):
        varied = copy.deepcopy(table)
        value = holder(varied, path).pop(path[-1])
        if value and path[-1] in SIZES:
            holder(varied, path)[path[-1]] = SIZES[path[-1]] if value > SIZES[path[-1]] else 2 * SIZES[path[-1]]
        if output(varied) == usual:
            inert.append(".".join(path))
    assert inert == []
