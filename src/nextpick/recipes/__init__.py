"""Recipes: typed TOML that names the parts of a model. The presets are recipes too."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    SerializeAsAny,
    ValidationError,
    field_validator,
)

from nextpick.errors import InputError, NextpickError
from nextpick.rankers import Ranker
from nextpick.runtime.progress import logger
from nextpick.settings import Settings, explain_invalid
from nextpick.signals import Signal
from nextpick.signals.rules import Rules
from nextpick.tasks import TASKS

PRESETS = ("fast", "balanced", "best")
MAX_FOLDS = 100
_FOLDER = Path(__file__).parent
_MAX_DEPTH = 10
_OF_A_KIND = ("signals", "rankers", "offers")
_OPTIONAL_TABLES = ("nothing", "plan")
# Of [plan]: a recipe may rely on the parts of the one that it extends.
_NOT_INHERITED = {"drop": (), "share": False, "trees_up_to": None}
_SHARED_BY_LIKE = ("targets", "negatives", "negative_rate", "all_queries", "follow_metric", "features", "without")

Table = dict[str, Any]
AnySignal = Annotated[SerializeAsAny[Signal], BeforeValidator(Signal.from_table)]
AnyRanker = Annotated[SerializeAsAny[Ranker], BeforeValidator(Ranker.from_table)]


class Training(Settings):
    """A recipe's `[training]`: which queries the rankers learn from, and how their fits are combined."""

    folds: int = Field(
        default=4, ge=1, le=MAX_FOLDS, description="The most folds to train on, before the one that validates."
    )
    queries: PositiveInt = Field(
        default=40_000, description="The most training queries, shared among the recent folds by their active users."
    )
    enough_queries: PositiveInt | None = Field(
        default=None, description="Earlier folds are left out once two or more have so many queries."
    )
    validation_queries: PositiveInt = Field(default=10_000, description="The most queries that are validated on.")
    cuts: PositiveInt = Field(default=1, description="The most places at which each session is cut into a query.")
    seeds: PositiveInt = Field(
        default=1, description="Replicates, each with its own random cuts and negatives, and its own rankers."
    )
    hard_negatives: float = Field(
        default=0, ge=0, le=2, description="0 samples negatives evenly; more favours those that the sources rank high."
    )
    refit: bool = Field(
        default=True,
        description="Fit the rankers again with the validation fold. Boosted ones average both fits. "
        "A change in the products' training periods forces a new fit even without this.",
    )
    seasons: bool = Field(
        default=True,
        description="For the adoption task, find seasonal products and one-off spikes, unless periods are named.",
    )
    periods: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]] = Field(
        default={}, description="For the adoption task, the periods that a product learns from, by product."
    )
    optional_periods: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]] = Field(
        default={}, description="Like `periods`, but left out where the log lacks the product or one of its periods."
    )
    blend: Literal["score", "rank"] = Field(
        default="score", description="Whether several rankers are combined by their scores or by their ranks."
    )


class Planning(Settings):
    """A recipe's `[plan]`: what it leaves to the log. A fit settles it, and stores a recipe that has none."""

    offers: dict[str, AnySignal] = Field(default={}, description="Signals that are added where they pay, by name.")
    drop: tuple[str, ...] = Field(
        default=(), description='Patterns of the signals that are left out where they do not pay, like ["ease"].'
    )
    share: bool = Field(default=False, description="Share the candidates among the sources by the hits that each adds.")
    trees_up_to: NonNegativeInt | None = Field(
        default=None, description="With more training queries than this, boosted trees leave the work to a network."
    )
    price: NonNegativeFloat = Field(
        default=0.05, description="The gain, in nats a query, that would pay for a fit of twice the time."
    )
    queries: PositiveInt = Field(default=2000, description="The most queries of a fold that signals are probed on.")

    @field_validator("offers")
    @classmethod
    def _can_be_probed(cls, offers: dict[str, Signal]) -> dict[str, Signal]:
        for name, signal in _without_rules(offers).items():
            if signal.tolerance:
                raise ValueError(f"{name!r} may fit differently on other threads, so it belongs under [signals]")
        return offers

    def only_adding(self) -> "Planning":
        """The same offers, with the recipe's own signals left as they are."""
        return self.model_copy(update={"drop": (), "share": False})


class Recipe(Settings):
    """The parts of a model and how they are trained, as they apply to one task."""

    description: str = Field(default="", description="What `nextpick recipe` prints beside the recipe's name.")
    candidates: Rules = Field(default=Rules(), description="The two built-in sources: repeats and best sellers.")
    training: Training = Field(default=Training(), description="Which queries the rankers learn from, and how.")
    signals: dict[str, AnySignal] = Field(
        default={}, description="What gives candidates and features, by the name that starts those features' names."
    )
    rankers: dict[str, AnyRanker] = Field(
        default={}, description="What orders the candidates, by name. Those for the same target are blended."
    )
    nothing: AnyRanker | None = Field(
        default=None, description="For F1: a model of the chance that a whole basket has no true item."
    )
    plan: Planning | None = Field(default=None, description="What is left for a fit to choose by the log.")

    @field_validator("signals")
    @classmethod
    def _leave_rules_alone(cls, signals: dict[str, Signal]) -> dict[str, Signal]:
        return _without_rules(signals)

    @property
    def possible_signals(self) -> dict[str, Signal]:
        """Its own and those that its plan may add."""
        return (self.plan.offers if self.plan else {}) | self.signals

    def with_signals(self, signals: Mapping[str, Signal]) -> "Recipe":
        """With further `signals` by name, which no plan leaves out or changes."""
        if not signals:
            return self
        plan = self.plan and self.plan.only_adding()
        try:
            return Recipe.model_validate({**dict(self), "signals": {**self.signals, **signals}, "plan": plan})
        except ValidationError as error:
            raise InputError(explain_invalid(error)) from None

    def as_installed(self) -> "Recipe":
        """Without the optional signals that cannot run here."""
        self.check()
        for ranker in self._all_rankers():
            ranker.check_params()
        signals = dict(self.signals)
        for name, signal in self.signals.items():
            try:
                signal.check()
            except NextpickError as error:
                logger.info("Leaving out the signal %r. %s", name, error)
                del signals[name]
        required = {name: signal.model_copy(update={"optional": False}) for name, signal in signals.items()}
        return self.model_copy(update={"signals": required})

    def check(self) -> None:
        """Fail now, before any long work, if an extra is missing."""
        for signal in self.signals.values():
            if not signal.optional:
                signal.check()
        for offer in self.plan.offers.values() if self.plan else ():
            offer.check()
        for ranker in self._all_rankers():
            ranker.check()

    def _all_rankers(self) -> list[Ranker]:
        rankers = list(self.rankers.values())
        if self.nothing is not None:
            rankers.append(self.nothing)
        return rankers


def _without_rules(signals: dict[str, Signal]) -> dict[str, Signal]:
    if "rules" in signals:
        raise ValueError("the name 'rules' is taken by the built-in baselines")
    return signals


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
    return recipes[task]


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
        own = dict(ranker)
        like = own.pop("like")
        if not isinstance(like, str) or like not in rankers:
            raise InputError(f"In the recipe {_called(recipe)}, the ranker {name} is like {like!r}, which it lacks.")
        other = rankers[like]
        resolved[name] = isinstance(other, dict) and {key: other[key] for key in _SHARED_BY_LIKE if key in other} | own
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
