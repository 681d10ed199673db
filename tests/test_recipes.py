from functools import reduce
from operator import getitem
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel
from shops import purchases

from nextpick import InputError, Recommender
from nextpick.recipes import PRESETS, Recipe, load_recipe, recipe_names, recipe_text
from nextpick.recipes.writing import as_toml
from nextpick.serve import messages
from nextpick.tasks import TASKS
from nextpick.tasks.base import Task

BASE = """
[training]
folds = 3
queries = 500
[signals]
own = { kind = "history" }
pairs = { kind = "covisit", defaults = { top = 7 }, patterns = { near = {}, far = { top = 9 } } }
[tasks.session.training]
folds = 1
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "base.toml").write_text(BASE)

    def load(text, task="purchase"):
        (tmp_path / "mine.toml").write_text(text)
        return load_recipe(tmp_path / "mine.toml", task)

    return load


def classes_under(*roots):
    """The product's own pydantic classes among the roots, their subclasses and their fields' types, at any depth."""
    found = set()
    pending = list(roots)
    while pending:
        annotation = pending.pop()
        pending += get_args(annotation)
        is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
        if is_model and annotation not in found and annotation.__module__.startswith("nextpick."):
            found.add(annotation)
            pending += annotation.__subclasses__()
            pending += [field.annotation for field in annotation.model_fields.values()]
    return found


def undescribed(classes):
    return sorted(
        f"{cls.__name__}.{name}"
        for cls in classes
        for name, field in cls.model_fields.items()
        if name != "kind" and not field.description
    )


def test_every_recipe_key_has_a_description():
    classes = classes_under(Recipe, Task)
    reached = {cls.__name__ for cls in classes}
    assert {"Training", "Rules", "UsedPattern", "Aggregation", "Content", "PerItem", "Adoption"} <= reached
    assert undescribed(classes) == []


def test_every_http_field_has_a_description():
    assert undescribed(classes_under(messages.Message, messages.ItemLists, messages.Problem)) == []


def test_the_presets_are_recipes():
    assert set(PRESETS) <= set(recipe_names())


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", recipe_names())
def test_a_built_in_recipe_survives_printing_and_saving(name, task, load):
    recipe = load_recipe(name, task)
    assert load(recipe_text(name), task) == recipe
    assert load(as_toml(recipe), task) == recipe
    assert Recipe.model_validate_json(recipe.model_dump_json()).model_dump() == recipe.model_dump()


def test_the_default_preset_runs_on_every_task(shop):
    recipe = load_recipe("balanced", shop.task)
    rankers = {name: ranker.model_copy(update={"rounds": 3}) for name, ranker in recipe.rankers.items()}
    model = shop.fit(recipe.model_copy(update={"rankers": rankers}))
    assert len(model.recommend(["u0001"], k=3)) == 3 * len(model.model.heads)


def test_extending_changes_only_the_keys_given(load):
    training = load('extends = "base.toml"\ntraining.folds = 5').training
    assert (training.folds, training.queries) == (5, 500)


def test_a_task_section_holds_for_its_task_only(load):
    assert [load(BASE, task).training.folds for task in ("session", "basket")] == [1, 3]


def test_false_removes_a_part(load):
    recipe = load('extends = "base.toml"\nsignals.own = false\nsignals.pairs.patterns.far = false')
    assert list(recipe.signals) == ["pairs"]
    assert list(recipe.signals["pairs"].patterns) == ["near"]


def test_pattern_defaults_give_way_to_a_patterns_own_keys(load):
    assert {name: own.top for name, own in load(BASE).signals["pairs"].patterns.items()} == {"near": 7, "far": 9}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trainig.folds = 1", "trainig: unknown key"),
        ("training.fold = 1", "training.fold: unknown key"),
        ('signals.own = { kind = "history", depht = 1 }', "signals.own.depht: unknown key"),
        ('signals.c = { kind = "covisit", patterns.p.tpo = 1 }', "signals.c.patterns.p.tpo: unknown key"),
        ('rankers.main = { kind = "catboost", tress = 1 }', "rankers.main.tress: unknown key"),
        ("tasks.session.training.fold = 1", "training.fold: unknown key"),
        ("training.folds = 0", "training.folds: "),
        ('signals.own.kind = "histroy"', "signals.own: kind must be one of"),
        ('signals.own.kind = ["history"]', "signals.own"),
        ('signals.own = "history"', "signals.own"),
        ('signals.c = { kind = "covisit", defaults.top = 1, patterns.p = true }', "signals.c"),
        ('signals.c = { kind = "covisit", patterns.p.window = "soon" }', "signals.c.patterns.p.window: 'soon'"),
        ("tasks.sesion.training.folds = 1", "must be named"),
        ('extends = "mine.toml"', "extends itself"),
        ('extends = "absent"', "no recipe or file 'absent'"),
        ("[training", "not valid TOML"),
    ],
)
def test_a_wrong_recipe_is_refused_with_the_place(load, text, message):
    with pytest.raises(InputError) as raised:
        load(text)
    assert message in str(raised.value)


def test_a_signal_cannot_silently_replace_the_built_in_rules(load):
    try:
        recipe = load('signals.rules.kind = "history"')
    except InputError as error:
        assert "rules" in str(error)
    else:
        assert len(purchases(10).fit(recipe).recommend())


def test_a_preset_and_a_recipe_cannot_both_be_given():
    with pytest.raises(InputError, match="not both"):
        Recommender("purchase", preset="fast", recipe="balanced")


def test_the_manuals_example_loads_and_leaves_a_removed_signal_removed(tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "reference" / "recipes.md").read_text(encoding="utf-8")
    (tmp_path / "own.toml").write_text(page.split("```toml")[1].split("```")[0])
    assert load_recipe(tmp_path / "own.toml", "purchase").signals["ease"].pool == 5000
    assert "ease" not in load_recipe(tmp_path / "own.toml", "session").signals
    (tmp_path / "own.toml").write_text('extends = "balanced"\nsignals.ease = { kind = "ease" }')
    assert "ease" in load_recipe(tmp_path / "own.toml", "session").signals


def test_a_ranker_that_is_like_another_follows_it(load):
    rankers = load('extends = "balanced"\nrankers.main = { without = ["*.gender"], negative_rate = 0.5 }').rankers
    assert (rankers["network"].without, rankers["network"].negative_rate) == (("*.gender",), 0.5)
    assert not load('extends = "balanced"\nrankers.main = false').rankers
    with pytest.raises(InputError, match="is like 'mian', which it lacks"):
        load('extends = "balanced"\nrankers.network.like = "mian"')


@pytest.mark.parametrize(
    ("task", "key", "value"),
    [
        ("purchase", "signals.towers.epochs", 7),
        ("session", "signals.towers.epochs", 7),
        ("adoption", "rankers.shallow.depth", 7),
        ("session", "signals.covisit.patterns.far.take", 7),
    ],
)
def test_the_parts_of_the_released_best_can_still_be_changed(load, task, key, value):
    *tables, setting = key.split(".")

    def part(change):
        recipe = load(f'extends = "best"\n[tasks.{task}]\n{change}', task)
        return reduce(getitem, tables, recipe.model_dump() | {"signals": dumped(recipe.possible_signals)})

    def dumped(signals):
        return {name: signal.model_dump() for name, signal in signals.items()}

    assert part("")[setting] != value
    assert part(f"{key} = {value}") == part("") | {setting: value}


def test_settings_that_were_retired_are_dropped():
    signals = {"towers": {"kind": "towers", "ahead": 2, "content": {"id_dropout": 0.3, "tf_idf_width": 4}}}
    assert load_recipe({"signals": signals}, "purchase").signals["towers"].content.tf_idf_width == 4


def test_a_pattern_to_drop_must_fit_a_part():
    with pytest.raises(InputError, match=r"'covisti\.\*' in plan\.drop fits none of its parts: .*covisit\.all"):
        Recommender("purchase", recipe={"extends": "balanced", "plan": {"drop": ["covisti.*"]}})
