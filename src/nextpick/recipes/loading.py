"""Find a recipe's TOML, and merge it over those that it extends."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import (
    ValidationError,
)

from nextpick.data.queries import matches
from nextpick.errors import InputError
from nextpick.recipes.parts import parts_of
from nextpick.recipes.recipe import Recipe
from nextpick.settings import explain_invalid
from nextpick.tasks import TASKS

PRESETS = ("fast", "balanced", "best")
_FOLDER = Path(__file__).parent
_MAX_DEPTH = 10
_OF_A_KIND = ("signals", "rankers", "offers")
_OPTIONAL_TABLES = ("nothing", "plan")
# Of [plan]: a recipe may rely on the parts of the one that it extends.
_NOT_INHERITED = {"drop": (), "share": False, "trees_up_to": None}
_SHARED_BY_LIKE = ("targets", "negatives", "negative_rate", "all_queries", "follow_metric", "features", "without")

Table = dict[str, Any]


def recipe_names() -> list[str]:
    """The built-in recipes: the presets, and then the others by name."""
    others = [path.stem for path in _FOLDER.glob("*.toml") if path.stem not in PRESETS]
    return [*PRESETS, *sorted(others)]


def recipe_text(name: str | Path) -> str:
    """The TOML of the built-in recipe or the file that `name` refers to, as it is written."""
    path = _locate(name, Path())
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read the recipe {path}: {error}") from error


def load_recipe(name: str | Path | Mapping[str, Any], task: str) -> Recipe:
    """A recipe as it applies to one task. Its sections for other tasks are checked too.

    Args:
        name: A built-in recipe's name, a file's path, or the recipe itself as a dict.
        task: The name of a task, like `purchase`.
    """
    recipes = {}
    for task_name in (task, *TASKS):
        try:
            table = _resolved(name, task_name, beside=Path(), depth=0)
            recipes[task_name] = Recipe.model_validate(_without_removed(_with_likes(table, name)))
        except ValidationError as error:
            other = "" if task_name == task else f" for the task {task_name}"
            raise InputError(f"The recipe {_called(name)} is not valid{other}:\n{explain_invalid(error)}") from None
    _check_drops(list(recipes.values()), _called(name))
    return recipes[task]


def _check_drops(by_task: list[Recipe], called: str) -> None:
    """A pattern may be meant for another task's parts, also in a copy of a preset that was printed for one task."""
    parts = dict.fromkeys(part.name for recipe in by_task for part in parts_of(recipe.signals))
    for pattern in dict.fromkeys(pattern for recipe in by_task if recipe.plan for pattern in recipe.plan.drop):
        if not any(matches(part, [pattern]) for part in parts) and pattern not in _drops_of_presets():
            raise InputError(
                f"In the recipe {called}, {pattern!r} in plan.drop fits none of its parts: {', '.join(parts)}."
            )


@cache
def _drops_of_presets() -> set[str]:
    return {pattern for name in PRESETS for pattern in _parsed(_locate(name, Path())).get("plan", {}).get("drop", ())}


def _called(name: str | Path | Mapping[str, Any]) -> str:
    return "that was given" if isinstance(name, Mapping) else str(name)


def _locate(name: str | Path, beside: Path) -> Path:
    if not isinstance(name, str | Path):
        raise InputError(f"A recipe is a name, a path or a dict, not a {type(name).__name__}.")
    if name in recipe_names():
        return _FOLDER / f"{name}.toml"
    if "\n" in str(name):
        raise InputError("A recipe is a name, a path or a dict, not TOML text. Write it to a file first.")
    path = beside / Path(name).expanduser()
    if path.is_dir():
        raise InputError(
            f"The recipe {name} is a folder. For a model's recipe, run: nextpick recipe {name} > plan.toml"
        )
    if not path.is_file():
        raise InputError(f"There is no recipe or file {str(name)!r}. The recipes are {', '.join(recipe_names())}.")
    return path


def _resolved(name: str | Path | Mapping[str, Any], task: str, beside: Path, depth: int) -> Table:
    """The recipe's table, merged over those that it extends and under its own section for the task."""
    if isinstance(name, Mapping):
        table = dict(name)
    else:
        name = _locate(name, beside)
        beside = name.parent
        table = _parsed(name)
    if depth > _MAX_DEPTH:
        raise InputError(f"The recipe {name} extends itself.")
    parent = table.pop("extends", None)
    by_task = table.pop("tasks", {})
    if not _are_task_sections(by_task):
        raise InputError(f"In the recipe {_called(name)}, the tables under [tasks] must be named {', '.join(TASKS)}.")
    inherited = {} if parent is None else _resolved(str(parent), task, beside, depth + 1)
    if isinstance(inherited.get("plan"), dict):
        inherited["plan"] |= _NOT_INHERITED
    for changes in (table, by_task.get(task, {})):
        inherited = _merged(_offers_settled(inherited, changes), changes)
    return inherited


def _offers_settled(base: Table, changes: Table) -> Table:
    """An offer that the changes name under [signals] is no longer left to the plan: it is taken, or removed."""
    plan = base.get("plan")
    named = changes.get("signals")
    if not isinstance(plan, dict) or not isinstance(plan.get("offers"), dict) or not isinstance(named, dict):
        return base
    offers = dict(plan["offers"])
    settled = {name: offers.pop(name) for name in named if name in offers}
    taken = {
        name: offer for name, offer in settled.items() if isinstance(named[name], dict) and "kind" not in named[name]
    }
    return base | {"plan": plan | {"offers": offers}, "signals": taken | base.get("signals", {})}


def _are_task_sections(by_task: object) -> bool:
    if not isinstance(by_task, dict):
        return False
    return all(task in TASKS and isinstance(section, dict) for task, section in by_task.items())


def _parsed(path: Path) -> Table:
    try:
        return tomllib.loads(recipe_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The recipe {path} is not valid TOML: {error}") from None


def _merged(base: Table, changes: Table, section: str = "") -> Table:
    """Tables merge key by key. A signal or ranker that was removed comes back only with its `kind`."""
    result = dict(base)
    for key, value in changes.items():
        if not isinstance(value, dict):
            result[key] = value
            continue
        inherited = base.get(key)
        if inherited is False:
            if section in _OF_A_KIND and "kind" not in value:
                continue
            del result[key]  # so that it goes last, like any new part
        if not isinstance(inherited, dict):
            inherited = {}
        result[key] = _merged(inherited, value, key)
    return result


def _with_likes(table: Table, recipe: str | Path | Mapping[str, Any]) -> Table:
    """A ranker that is `like` another learns from the same rows and features, and is removed with it."""
    rankers = table.get("rankers")
    if not isinstance(rankers, dict):
        return table
    resolved = dict(rankers)
    for name, ranker in rankers.items():
        if not isinstance(ranker, dict) or "like" not in ranker:
            continue
        settings = dict(ranker)
        like = settings.pop("like")
        if not isinstance(like, str) or like not in rankers:
            raise InputError(f"In the recipe {_called(recipe)}, the ranker {name} is like {like!r}, which it lacks.")
        other = rankers[like]
        resolved[name] = (
            isinstance(other, dict) and {key: other[key] for key in _SHARED_BY_LIKE if key in other} | settings
        )
    return table | {"rankers": resolved}


def _without_removed(table: Table, section: str = "") -> Table:
    """Setting a signal, ranker or pattern to false removes it."""
    holds_parts = section in (*_OF_A_KIND, "patterns")
    kept = {}
    for key, value in table.items():
        if value is False and (holds_parts or key in _OPTIONAL_TABLES):
            continue
        kept[key] = _without_removed(value, key) if isinstance(value, dict) else value
    return kept
