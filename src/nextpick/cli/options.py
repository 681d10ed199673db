"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from nextpick.errors import InputError

_WHAT, _HOW, _COLUMNS = "What to predict", "How to train", "Column names, where they are not recognised"


def _column(role: str) -> Any:
    return Option(f"--{role}-col", metavar="NAME", help=f"The log's {role} column.", rich_help_panel=_COLUMNS)


Logs = Annotated[
    list[str],
    Argument(metavar="LOG...", help="Files or folders of CSV, Parquet, JSON Lines or xlsx, or a database URL."),
]
Sql = Annotated[str | None, Option("--query", metavar="SQL", help="The SELECT that gives the log of a database URL.")]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="A folder that `fit` wrote.")]
OutFile = Annotated[Path, Option("--out", metavar="FILE", help="A .parquet, .csv or .jsonl file.")]
TaskName = Annotated[
    Literal["session", "purchase", "basket", "adoption"],
    Option(
        "--task",
        case_sensitive=False,
        help="A session's next event, purchases within a horizon, the next basket, or products newly held.",
    ),
]
K = Annotated[int | None, Option("-k", metavar="N", help="Items per list.")]
Horizon = Annotated[str | None, Option(metavar="7d", help="How far ahead a purchase counts.", rich_help_panel=_WHAT)]
Period = Annotated[str | None, Option(metavar="1mo", help="The period of an adoption.", rich_help_panel=_WHAT)]
Targets = Annotated[
    str | None,
    Option(metavar="cart=0.3,order=0.7", help="Events to predict, with their weights.", rich_help_panel=_WHAT),
]
MetricName = Annotated[
    str | None,
    Option(
        "--metric",
        metavar="M",
        help="recall, pooled-recall, map, map-all, ndcg or mrr, with an optional @k; or f1, which picks sets.",
        rich_help_panel=_WHAT,
    ),
]
Only = Annotated[
    Literal["repeats", "new"] | None,
    Option(help="Only items that the user has had, or has not.", rich_help_panel=_WHAT),
]
Items = Annotated[str | None, Option(metavar="FILE", help="The catalogue: item ids with their attributes.")]
Users = Annotated[str | None, Option(metavar="FILE", help="User ids with their attributes.")]
Preset = Annotated[
    Literal["fast", "balanced", "best"] | None,
    Option(help="Trades time for quality; balanced by default.", rich_help_panel=_HOW),
]
RecipeName = Annotated[
    str | None, Option("--recipe", metavar="NAME|FILE", help="See `nextpick recipe`.", rich_help_panel=_HOW)
]
Seed = Annotated[
    int, Option(metavar="N", min=0, max=2**31, help="The same seed gives the same lists.", rich_help_panel=_HOW)
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster; needs the extra `dask`.")]
Shared = Annotated[
    Path | None, Option(metavar="DIR", help="A folder that the workers see too; the current one by default.")
]
UserCol = Annotated[str | None, _column("user")]
ItemCol = Annotated[str | None, _column("item")]
TimeCol = Annotated[str | None, _column("time")]
OrderCol = Annotated[str | None, _column("order")]
EventCol = Annotated[str | None, _column("event")]
BasketCol = Annotated[str | None, _column("basket")]
PriceCol = Annotated[str | None, _column("price")]
QuantityCol = Annotated[str | None, _column("quantity")]
Products = Annotated[
    str | None,
    Option(
        metavar="'ind_*,loan'",
        help="The product columns of wide holdings; all 0/1 columns by default.",
        rich_help_panel=_COLUMNS,
    ),
]
TimeFormat = Annotated[
    str | None, Option(metavar="%d/%m/%Y", help="For dates that could be read two ways.", rich_help_panel=_COLUMNS)
]
Allow = Annotated[str | None, Option(metavar="FILE", help="Recommend only the items in this table.")]
Deny = Annotated[str | None, Option(metavar="FILE", help="Never recommend the items in this table.")]
Where = Annotated[
    list[str] | None, Option(metavar="'price<10'", help="Only items whose attributes pass. May be repeated.")
]
MaxPer = Annotated[
    str | None, Option(metavar="COLUMN=N", help="At most N items a list with one value of an attribute.")
]


def log_source(logs: list[str], query: str | None) -> Any:
    from nextpick.data.database import Query, is_url

    if query is None:
        return logs
    if not any(map(is_url, logs)):
        raise InputError("--query needs a database URL as the log, such as postgresql://user@host/shop.")
    return [Query(each, query) if is_url(each) else each for each in logs]


def parse_max_per(text: str | None) -> dict[str, int]:
    if text is None:
        return {}
    name, _, cap = text.rpartition("=")
    if not name.strip() or not cap.strip().isdecimal():
        raise InputError(f"--max-per is {text!r}. Write it like brand=2.")
    return {name: int(cap)}


def parse_targets(text: str | None) -> dict[str, float] | None:
    if text is None:
        return None
    targets = {}
    for part in text.split(","):
        name, _, weight = part.partition("=")
        try:
            targets[name.strip()] = float(weight or 1)
        except ValueError:
            raise InputError(f"--targets has {part!r}. Write it like click=0.1,cart=0.3,order=0.6.") from None
    return targets


def parse_weights(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--weights is {text!r}. Write one number for each file, like 2,1.") from None


def recommender_options(given: dict[str, Any]) -> dict[str, Any]:
    """`Recommender`'s arguments from a command's."""
    columns = {name.removesuffix("_col"): value for name, value in given.items() if name.endswith("_col")}
    plain = ("task", "k", "horizon", "period", "metric", "only", "preset", "recipe", "products", "seed")
    return {
        **{name: given[name] for name in plain},
        "targets": parse_targets(given["targets"]),
        "columns": {**columns, "time_format": given["time_format"]},
    }
