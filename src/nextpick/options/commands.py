"""The options of each command: the groups that it takes, and the files that it reads and writes."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from nextpick.options.base import Options, Texts, borrowing, option
from nextpick.options.evaluating import BacktestOptions, ComparisonOptions, EvaluateOptions
from nextpick.options.fitting import (
    RECIPE,
    Catalogue,
    Changes,
    ClusterOptions,
    JournalOption,
    Measure,
    Plugins,
    Preset,
    RecommenderOptions,
    RunOptions,
    Sources,
    TaskChoice,
    TrainingOptions,
)
from nextpick.options.lists import (
    AudienceOptions,
    Holdout,
    ListLength,
    ListOptions,
    RankOptions,
    ShopRules,
    SimilarOptions,
    TrendingOptions,
    Who,
    WhyOptions,
)
from nextpick.options.locations import PATH, IdTable, Table
from nextpick.options.reading import ReadOptions

Place = Annotated[str, PATH]
_ONLY_OF_LOGS = (
    "query",
    "header",
    "order_col",
    "name_col",
    "features",
    "products",
    "items_are",
    "users_are",
    "rename",
)


def _by_name(models: Any) -> Any:
    """The folders in a list like home=m1 cart=m2. A single one needs no name."""
    if not isinstance(models, list | tuple):
        return {"": models} if isinstance(models, str) else models
    named = {}
    for model in map(str, models):
        match = re.fullmatch(r"([\w-]+)=(.+)", model, re.ASCII)
        name, folder = match.groups() if match and not Path(model).is_dir() else ("", model)
        if not name and len(models) > 1:
            raise ValueError(f"To serve several models, give each a name, as in home={model}")
        if name in named:
            raise ValueError(f"Two models are named {name!r}")
        named[name] = folder
    return named


def _as_numbers(value: Any) -> Any:
    try:
        return [float(part) for part in value.split(",")] if isinstance(value, str) else value
    except ValueError:
        raise ValueError(f"{value!r} is not one number for each file, like 2,1") from None


class Command(Options):
    """The base of each command's options. `makes_lists` says whether the shop's rules are expected to hold in it."""

    title: ClassVar[str] = "Options"
    makes_lists: ClassVar[bool] = False


class _OfModel(Command):
    model: Place = option("The model's folder.", "MODEL", ..., positional=True)


class _ToFile(Command):
    out: Place = option("A .parquet, .csv, .jsonl or .xlsx file.", "FILE", ...)


class _ToReport(Command):
    out: Place = option("The folder for metrics.json and report.html.", "DIR", ...)


class _ToJson(Command):
    json_: bool = option("Print one JSON object.", default=False)


class _Listing(_ToFile, _OfModel):
    makes_lists = True


@borrowing(ReadOptions, but=_ONLY_OF_LOGS)
class _OnTruth(Command):
    for_: IdTable = option("Everyone to average over. By default, the users of all tables.", "FILE")


class ServerOptions(Options):
    """The server."""

    host: str = option("Any other address needs a token in NEXTPICK_TOKEN.", "ADDRESS", "127.0.0.1")
    port: Annotated[int, Field(ge=1, le=65535)] = option("The port to listen on.", "N", 8000)
    workers: Annotated[int, Field(ge=1, le=256)] = option("Processes, which share the model's memory.", "N", 1)


class Demo(Command):
    """The options of `nextpick demo`."""

    report: Annotated[str | None, PATH] = option("Backtest instead, and write the report here.", "DIR")
    preset: Preset = option("Trades time for quality.", default="fast", top_level=False)


class Init(Command, ClusterOptions, ShopRules, RecommenderOptions, TaskChoice, Sources):
    """The options of `nextpick init`."""

    out: Place = option("The config to write. It must not exist yet.", "FILE", "nextpick.toml")
    model: Place = option("The model's folder.", "MODEL", "model")


class Fit(_ToJson, ClusterOptions, RecommenderOptions, TaskChoice, Sources):
    """The options of `nextpick fit`."""

    model: Place = option("The folder to write. An older model there is replaced.", "MODEL", ..., flag="--out")


class Recommend(_Listing, ClusterOptions, RunOptions, ListOptions):
    """The options of `nextpick recommend`."""

    out: Place = option("A .parquet, .csv, .jsonl or .xlsx file, or a database URL.", "FILE|URL", ...)
    table: str | None = option("The table to write, if --out is a database.", "NAME")
    for_: IdTable = option("The users to list for, with any context of their next basket.", "FILE")
    history: Table = option("Further events, of new sessions or known users. Each gets a list.", "FILE")
    held_out: Annotated[str | None, PATH] = option("Where the lists of the --holdout go, for `compare`.", "FILE")


@borrowing(RankOptions, but=Holdout.model_fields)
class Rank(_Listing, RunOptions):
    """The options of `nextpick rank`."""

    pairs: Table = option("The users, each with the items to put in order.", "FILE", ...)
    history: Table = option("Further events of those users.", "FILE")


class Audience(_Listing, ClusterOptions, RunOptions, AudienceOptions):
    """The options of `nextpick audience`."""

    for_: IdTable = option("The items. Each gets an audience.", "FILE")
    held_out: Annotated[str | None, PATH] = option("Where the users of the --holdout go, for `compare`.", "FILE")


class Why(_ToJson, _OfModel, RunOptions, WhyOptions):
    """The options of `nextpick why`."""

    makes_lists = True

    user: str = option("The user's id.", "USER", ..., positional=True)
    item: str = option("The item's id.", "ITEM", ..., positional=True)
    history: Table = option("Further events of the user.", "FILE")


class Similar(_Listing, RunOptions, SimilarOptions):
    """The options of `nextpick similar`."""

    for_: IdTable = option("The items to list for, if not all.", "FILE")


class Trending(_Listing, RunOptions, JournalOption, TrendingOptions):
    """The options of `nextpick trending`."""


class _Rivals(Options):
    """How to train."""

    preset: Texts = option("fast, balanced or best. Further ones are scored beside it.", "NAME", (), repeated=True)
    recipe: Annotated[Texts, RECIPE] = option("They are scored after the presets.", "NAME|FILE", (), repeated=True)


class Evaluate(_ToReport, _Rivals, RecommenderOptions, EvaluateOptions, TaskChoice, Sources):
    """The options of `nextpick evaluate`."""


class Compare(_ToReport, _OnTruth, ComparisonOptions):
    """The options of `nextpick compare`."""

    lists: Table = option(
        "Files of lists. The first is judged against the best of the others.",
        "LISTS",
        ...,
        positional=True,
        repeated=True,
    )
    truth: Table = option("What happened afterwards: users and items, with any prices.", "FILE", ...)
    metric: str | None = option("Such as map@12, recall@20, ndcg@10 or f1. An experiment needs none.", "M")


class Update(RunOptions, ReadOptions, Changes, _ToJson, _OfModel):
    """The options of `nextpick update`."""


class Serve(Command, RunOptions, Who, ShopRules, ListLength, JournalOption, ServerOptions):
    """The options of `nextpick serve`."""

    makes_lists = True

    model: Annotated[dict[str, str], BeforeValidator(_by_name), Field(min_length=1), PATH] = option(
        "A model's folder, or several, as in home=m1 cart=m2.",
        "MODEL",
        ...,
        positional=True,
        repeated=True,
        whole=True,
    )


class Info(_ToJson, _OfModel):
    """The options of `nextpick info`."""


class Upkeep(RunOptions, _OfModel):
    """The options of `nextpick rollback` and `nextpick migrate`."""


@borrowing(ReadOptions, "user_col", "item_col", "event_col")
class Blend(_ToFile):
    """The options of `nextpick blend`."""

    recs: Table = option("Lists with the columns user, item and rank.", "RECS", ..., positional=True, repeated=True)
    weights: Annotated[list[float] | None, BeforeValidator(_as_numbers)] = option("One for each file.", "2,1")
    by: Literal["rank", "vote"] = option("Add up reciprocal ranks, or count the lists with an item.", default="rank")
    k: int | None = option("Items per list. By default, as in the longest.", "N", flag="-k")


class Score(_OnTruth, Catalogue, Measure):
    """The options of `nextpick score`."""

    recs: Table = option("Lists with the columns user, item and rank.", "RECS", ..., positional=True)
    truth: Table = option("What happened, with the columns user and item.", "TRUTH", ..., positional=True)
    metric: str = option("Such as map@12, recall@20, ndcg@10, f1 or otto.", "M", ...)


class Kaggle(Command, RunOptions, TrainingOptions):
    """The options of `nextpick kaggle`."""

    competition: str = option("otto, hm, instacart or santander.", "COMPETITION", ..., positional=True)
    folder: Place = option("The competition's files, unpacked.", "DIR", ..., positional=True)
    out: Place = option("The submission, a .csv file.", "FILE", ...)


class Recipe(Command, Plugins):
    """The options of `nextpick recipe`."""

    name: str | None = option(
        "A recipe, or a model's folder for the one that was fitted.", "NAME|MODEL", positional=True
    )


class TopLevel(
    ClusterOptions,
    ServerOptions,
    BacktestOptions,
    Who,
    ShopRules,
    RecommenderOptions,
    TaskChoice,
    JournalOption,
    Sources,
    _OfModel,
):
    """The options that mean the same to every command that has them, and so may stand at the top of a config."""


COMMANDS: dict[str, type[Command]] = {
    "demo": Demo,
    "init": Init,
    "fit": Fit,
    "recommend": Recommend,
    "rank": Rank,
    "audience": Audience,
    "why": Why,
    "evaluate": Evaluate,
    "compare": Compare,
    "similar": Similar,
    "trending": Trending,
    "update": Update,
    "serve": Serve,
    "info": Info,
    "rollback": Upkeep,
    "migrate": Upkeep,
    "compile": Command,
    "blend": Blend,
    "score": Score,
    "kaggle": Kaggle,
    "recipe": Recipe,
}
