"""What a model is fitted on, for what, how, and within which means."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from nextpick.errors import InputError
from nextpick.options.base import Options, PythonType, near_match, option
from nextpick.options.lists import Kind
from nextpick.options.locations import PATH, IdTable, Location, Table
from nextpick.options.reading import ReadOptions

TaskName = Literal["session", "purchase", "basket", "cart", "click", "adoption"]
Preset = Literal["fast", "balanced", "best"]
RECIPE = Location(".toml")


def _as_weights(value: Any) -> Any:
    """A weight that is left out is 1."""
    if not isinstance(value, str):
        return value
    weights = {}
    for part in value.split(","):
        name, _, weight = part.partition("=")
        try:
            weights[name.strip()] = float(weight or 1)
        except ValueError:
            raise ValueError(f"{part!r} has no weight. Write it like click=0.1,cart=0.3,order=0.6") from None
    return weights


class Catalogue(Options):
    """The tables."""

    items: Table = option("The catalogue: item ids with their attributes.", "FILE")


class Sources(Catalogue):
    """The tables."""

    logs: Table = option(
        "Files or folders of CSV, Parquet, JSON Lines or xlsx, also in s3://, gs:// or az://, or a database URL.",
        "LOG",
        ...,
        positional=True,
        repeated=True,
    )
    users: Table = option("User ids with their attributes.", "FILE")
    forget: IdTable = option("Users to erase, and to leave out of every later file.", "FILE")


class JournalOption(Options):
    """The tables."""

    journal: Annotated[Any, PATH, PythonType("str | Path")] = option(
        "Where a server keeps the events that it takes: a folder, or a PostgreSQL URL.", "WHERE"
    )


class Changes(JournalOption, Sources):
    """The tables."""

    logs: Table = option("New events; known ones are skipped.", "LOG", positional=True, repeated=True)
    readmit: IdTable = option("Erased users whose rows may be read again.", "FILE")
    retrain: bool = option("Train the rankers again too, on the stored log and with the stored recipe.", default=False)


class TaskChoice(Options):
    """What to predict."""

    task: TaskName = option(
        "A session's next event, purchases within a horizon, the next basket, the rest of a cart, "
        "the click on a shown list, or products newly held.",
        default=...,
    )


class Measure(Options):
    """What to predict."""

    k: int | None = option("Items per list.", "N", flag="-k")
    targets: Annotated[dict[str, float], BeforeValidator(_as_weights)] = option(
        "The events that count, with their weights.", "cart=0.3,order=0.7", {}, whole=True
    )


class TaskOptions(Measure):
    """What to predict."""

    metric: str | None = option(
        "recall, pooled-recall, map, map-all, ndcg or mrr, with an optional @k; or f1, which picks sets.", "M"
    )
    horizon: str | None = option("How far ahead a purchase counts.", "7d")
    period: str | None = option("The period of an adoption.", "1mo")
    only: Kind | None = option("Only items that the user has had, or has not.")
    live: bool = option("Train for a server that takes events, on counts as of each query's moment.", default=False)


class TrainingOptions(Options):
    """How to train."""

    preset: Preset | None = option("Trades time for quality. By default, balanced.")
    recipe: Annotated[Any, RECIPE, PythonType("RecipeSource")] = option(
        "In place of a preset. See `nextpick recipe`.", "NAME|FILE"
    )
    time_budget: str | None = option(
        "About how long a fit may take. It picks and scales a preset, or cuts the preset or recipe that is named.",
        "10min",
    )
    seed: Annotated[int, Field(ge=0, le=2**31)] = option("The same seed gives the same lists.", "N", 0)


class Plugins(Options):
    """How to run."""

    plugin: Annotated[Any, Location(".py"), PythonType("PluginNames")] = option(
        "A module or .py file with signals of your own.", "MODULE", repeated=True
    )


class RunOptions(Plugins):
    """How to run."""

    memory: str | None = option("A ceiling on its memory, mapped files aside. By default, the machine's.", "4GB")


class ClusterOptions(Options):
    """How to run."""

    scheduler: str | None = option("Run on this Dask cluster. It needs the extra `dask`.", "ADDRESS")
    shared: Annotated[str | None, PATH] = option("A folder that the workers see too. By default, this one.", "DIR")


class RecommenderOptions(RunOptions, ReadOptions, TrainingOptions, TaskOptions):
    """The options of a `Recommender`."""


def by_role(columns: Mapping[str, Any] | None) -> dict[str, Any]:
    """The options that Python's `columns` stands for: `user_col` for its "user", and "time_format" as it is."""
    names = {name.removesuffix("_col"): name for name in ReadOptions.model_fields}
    for role in (columns or {}).keys() - names.keys():
        raise InputError(f"columns is not valid: {role}: unknown key.{near_match(str(role), names)}")
    return {names[role]: column for role, column in (columns or {}).items()}
