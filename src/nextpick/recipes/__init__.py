"""Recipes: typed TOML that names the parts of a model. The presets are recipes too."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt, SerializeAsAny, ValidationError, field_validator

from nextpick.errors import InputError, NextpickError
from nextpick.rankers import Ranker
from nextpick.runtime.progress import logger
from nextpick.settings import Settings, explain_invalid
from nextpick.signals import Signal
from nextpick.signals.rules import Rules
from nextpick.tasks import TASKS

PRESETS = ("fast", "balanced", "best")
_FOLDER = Path(__file__).parent
_MAX_DEPTH = 10
_OF_A_KIND = ("signals", "rankers")

Table = dict[str, Any]
AnySignal = Annotated[SerializeAsAny[Signal], BeforeValidator(Signal.from_table)]
AnyRanker = Annotated[SerializeAsAny[Ranker], BeforeValidator(Ranker.from_table)]


class Training(Settings):
    folds: int = Field(4, ge=1, le=100)  # to train on, before the one that validates
    queries: PositiveInt = 40_000  # at most, over all folds
    validation_queries: PositiveInt = 10_000
    cuts: PositiveInt = 1  # places at which each session is cut
    seeds: PositiveInt = 1  # drawings of the cuts and negatives; each has its own rankers
    hard_negatives: float = Field(0, ge=0, le=2)  # 0 samples evenly; more favours what the sources rank high
    refit: bool = True  # fit the rankers again with the validation fold, and average both fits
    seasons: bool = True  # find seasonal products and one-off spikes, where the task has periods
    periods: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]] = {}  # products' own training periods
    blend: Literal["score", "rank"] = "score"  # how several rankers are combined


class Recipe(Settings):
    description: str = ""
    candidates: Rules = Rules()
    training: Training = Training()
    signals: dict[str, AnySignal] = {}
    rankers: dict[str, AnyRanker] = {}
    nothing: AnyRanker | None = None  # for F1: a model of the chance that a whole basket has no true item

    @field_validator("signals")
    @classmethod
    def _leave_rules_alone(cls, signals: dict[str, Signal]) -> dict[str, Signal]:
        if "rules" in signals:
            raise ValueError("the name 'rules' is taken by the built-in baselines")
        return signals

    def as_installed(self) -> "Recipe":
        """Without the optional signals that cannot run here."""
        self.check()
        for ranker in filter(None, (*self.rankers.values(), self.nothing)):
            ranker.check_params()
        signals = dict(self.signals)
        for name, signal in self.signals.items():
            try:
                signal.check()
            except NextpickError as error:
                logger.info("Leaving out the signal %r. %s", name, error)
                del signals[name]
        return self.model_copy(
            update={"signals": {n: s.model_copy(update={"optional": False}) for n, s in signals.items()}}
        )

    def check(self) -> None:
        """Fail now, before any long work, if an extra is missing."""
        for signal in self.signals.values():
            if not signal.optional:
                signal.check()
        for ranker in (*self.rankers.values(), self.nothing):
            if ranker:
                ranker.check()


def recipe_names() -> list[str]:
    return [*PRESETS, *sorted(path.stem for path in _FOLDER.glob("*.toml") if path.stem not in PRESETS)]


def recipe_text(name: str | Path) -> str:
    path = _locate(name, Path())
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read the recipe {path}: {error}") from error


def load_recipe(name: str | Path | Mapping[str, Any], task: str) -> Recipe:
    """A built-in recipe, a file or a dict, as it applies to the task. Its sections for other tasks are checked too."""
    recipes = {}
    for each in (task, *TASKS):
        try:
            recipes[each] = Recipe.model_validate(_without_removed(_resolved(name, each, Path(), 0)))
        except ValidationError as error:
            other = "" if each == task else f" for the task {each}"
            raise InputError(f"The recipe {_called(name)} is not valid{other}:\n{explain_invalid(error)}") from None
    return recipes[task]


def _called(name: str | Path | Mapping[str, Any]) -> str:
    return "that was given" if isinstance(name, Mapping) else str(name)


def _locate(name: str | Path, beside: Path) -> Path:
    if not isinstance(name, str | Path):
        raise InputError(f"A recipe is a name, a path or a dict, not a {type(name).__name__}.")
    if name in recipe_names():
        return _FOLDER / f"{name}.toml"
    path = beside / Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"There is no recipe or file {str(name)!r}. The recipes are {', '.join(recipe_names())}.")
    return path


def _resolved(name: str | Path | Mapping[str, Any], task: str, beside: Path, depth: int) -> Table:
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
    if not isinstance(by_task, dict) or not all(key in TASKS and isinstance(own, dict) for key, own in by_task.items()):
        raise InputError(f"In the recipe {_called(name)}, the tables under [tasks] must be named {', '.join(TASKS)}.")
    inherited = {} if parent is None else _resolved(str(parent), task, beside, depth + 1)
    return _merged(_merged(inherited, table), by_task.get(task, {}))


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
        elif base.get(key) is not False or section not in _OF_A_KIND or "kind" in value:
            if base.get(key) is False:
                del result[key]  # so that it goes last, like any new part
            result[key] = _merged(base[key] if isinstance(base.get(key), dict) else {}, value, key)
    return result


def _without_removed(table: Table, section: str = "") -> Table:
    """Setting a signal, ranker or pattern to false removes it."""
    return {
        key: _without_removed(value, key) if isinstance(value, dict) else value
        for key, value in table.items()
        if value is not False or not (section in (*_OF_A_KIND, "patterns") or key == "nothing")
    }
