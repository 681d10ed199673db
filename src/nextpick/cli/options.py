"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from nextpick.errors import InputError

_WHAT = "What to predict"
_HOW = "How to train"
_COLUMNS = "Column names, where they are not recognised"
_READING = "How to read the files, where they leave it open"
_LIST_OPTIONS = (
    *("k", "allow", "deny", "where", "eligible", "exclude", "only", "boost", "not_within"),
    *("with_", "comes", "explain", "encoding", "cart", "holdout", "holdout_seed"),
)
_READING_OPTIONS = ("products", "guests", "header", "encoding", "decimal", "all_dates", "force")


def _column(role: str, meaning: str = "") -> Any:
    optional = "" if role in ("user", "item", "time", "order") else ", or none"
    meaning = meaning or f"The {role} column"
    text = f"{meaning}{optional}."
    return Option(f"--{role}-col", metavar="NAME", help=text, rich_help_panel=_COLUMNS)


Logs = Annotated[
    list[str],
    Argument(
        metavar="LOG...",
        help="Files or folders of CSV, Parquet, JSON Lines or xlsx, also in s3://, gs:// or az://, or a database URL.",
    ),
]
Sql = Annotated[str | None, Option("--query", metavar="SQL", help="The SELECT that gives the log of a database URL.")]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="A folder that `fit` wrote.")]
OutFile = Annotated[str, Option("--out", metavar="FILE", help="A .parquet, .csv, .jsonl or .xlsx file.")]
TaskName = Annotated[
    Literal["session", "purchase", "basket", "cart", "adoption"],
    Option(
        "--task",
        case_sensitive=False,
        help="A session's next event, purchases within a horizon, the next basket, the rest of a cart, "
        "or products newly held.",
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
TimeBudget = Annotated[
    str | None,
    Option(
        metavar="10min",
        help="About how long a fit may take. It picks and scales a preset, or cuts the preset or recipe that is named.",
        rich_help_panel=_HOW,
    ),
]
Memory = Annotated[
    str | None,
    Option(metavar="4GB", help="A ceiling on the memory that it takes, mapped files aside. By default, the machine's."),
]
Seed = Annotated[
    int, Option(metavar="N", min=0, max=2**31, help="The same seed gives the same lists.", rich_help_panel=_HOW)
]
Plugins = Annotated[
    list[str] | None,
    Option("--plugin", metavar="MODULE", help="A module or .py file with signals of your own. May be repeated."),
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
StatusCol = Annotated[str | None, _column("status", "The column that marks cancelled orders")]
NameCol = Annotated[str | None, _column("name", "The column of the items' names, in --items or else the log")]
Features = Annotated[
    str | None,
    Option(metavar="COL,COL", help="Further columns of the log to learn from and store.", rich_help_panel=_COLUMNS),
]
Products = Annotated[
    str | None,
    Option(
        metavar="'ind_*,loan'",
        help="The product columns of wide holdings.",
        rich_help_panel=_COLUMNS,
    ),
]
TimeFormat = Annotated[
    str | None, Option(metavar="%d/%m/%Y", help="For dates that could be read two ways.", rich_help_panel=_READING)
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Of text that is not Unicode, such as cp1250.", rich_help_panel=_READING)
]
Header = Annotated[
    str | None, Option(metavar="COL,COL", help="The columns of a log that has no header.", rich_help_panel=_READING)
]
Decimal = Annotated[
    Literal[".", ","] | None, Option(help="The decimal mark, for numbers like 1.200.", rich_help_panel=_READING)
]
Guests = Annotated[
    str | None, Option(metavar="ID,ID", help="User ids that stand for guests, or none.", rich_help_panel=_READING)
]
AllDates = Annotated[
    bool, Option("--all-dates", help="Keep rows that are dated far from the rest.", rich_help_panel=_READING)
]
Force = Annotated[
    bool,
    Option("--force", help="Take rows that look incomplete, or unlike the model's log.", rich_help_panel=_READING),
]
Forget = Annotated[str | None, Option(metavar="FILE", help="Users to erase, and to leave out of every later file.")]
Allow = Annotated[str | None, Option(metavar="FILE", help="Recommend only the items in this table.")]
Deny = Annotated[str | None, Option(metavar="FILE", help="Never recommend the items in this table.")]
Where = Annotated[
    list[str] | None, Option(metavar="'price<10'", help="Only items whose attributes pass. May be repeated.")
]
MaxPer = Annotated[
    str | None, Option(metavar="brand=2,type=4", help="At most so many items a list with one value of an attribute.")
]
Eligible = Annotated[
    list[str] | None,
    Option(metavar="'kind=loan if age>=18'", help="Items that only some users may get. May be repeated."),
]
Exclude = Annotated[str | None, Option(metavar="FILE", help="Pairs of a user and an item that they must not get.")]
History = Annotated[str | None, Option(metavar="FILE", help="Further events, of new sessions or known users.")]
Cart = Annotated[str | None, Option(metavar="FILE", help="For --task cart: users, and the items in their carts.")]
Mix = Annotated[str | None, Option(metavar="repeats=8,new=4", help="How many of each kind a list has.")]
Margin = Annotated[str | None, Option(metavar="COLUMN", help="The column of --items with the profit on a unit.")]
ReportFolder = Annotated[str, Option("--out", metavar="DIR", help="The folder for metrics.json and report.html.")]
Everyone = Annotated[str | None, Option("--for", metavar="FILE", help="Everyone to average over.")]
Boost = Annotated[str | None, Option(metavar="COLUMN", help="Order by the score times this attribute of the item.")]
NotWithin = Annotated[str | None, Option(metavar="30d", help="Leave out what the user had this lately.")]
With = Annotated[str | None, Option("--with", metavar="COL,COL", help="Item attributes to add as columns.")]


def log_source(logs: list[str], query: str | None) -> Any:
    """What `Recommender` reads: the `logs`, with the SQL `query` attached to each that is a database URL."""
    from nextpick.io.databases.database import Query, is_url

    if query is None:
        return logs
    if not any(map(is_url, logs)):
        raise InputError("--query needs a database URL as the log, such as postgresql://user@host/shop.")
    return [Query(each, query) if is_url(each) else each for each in logs]


def parse_counts(text: str | None, option: str, example: str) -> dict[str, int]:
    """The numbers by name in the `text` of an `option` that is written like the `example`."""
    if text is None:
        return {}
    counts = {}
    for part in re.split(r"(?<=\d),(?=[^=]*=)", text):  # a column's name may hold a comma
        name, _, count = part.rpartition("=")
        if not name.strip() or not count.strip().isdecimal():
            raise InputError(f"{option} is {text!r}. Write it like {example}.")
        counts[name.strip()] = int(count)
    return counts


def parse_max_per(text: str | None) -> dict[str, int]:
    """The cap by attribute, from the `text` of --max-per."""
    return parse_counts(text, "--max-per", "brand=2")


def list_options(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that shape lists, from those that a command was `given`. What it does not have is left out."""
    options = {name: given[name] for name in _LIST_OPTIONS if given.get(name) is not None}
    if given.get("max_per") is not None:
        options["max_per"] = parse_max_per(given["max_per"])
    if given.get("mix") is not None:
        options["mix"] = parse_counts(given["mix"], "--mix", "repeats=8,new=4")
    return options


def parse_targets(text: str | None) -> dict[str, float] | None:
    """The weight by event, from the `text` of --targets, like `cart=0.3,order=0.7`. A weight left out is 1."""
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
    """The numbers in the `text` of --weights, like `2,1`."""
    if text is None:
        return None
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--weights is {text!r}. Write one number for each file, like 2,1.") from None


def column_names(given: dict[str, Any]) -> dict[str, Any]:
    """By role, what the `--*-col` flags that a command was `given` say."""
    return {name.removesuffix("_col"): value for name, value in given.items() if name.endswith("_col")}


def reading_options(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that `Recommender` and its `update` share, from those `given` to a command, by name."""
    columns = column_names(given) | {"time_format": given["time_format"]}
    options = {name: given[name] for name in _READING_OPTIONS}
    return {"columns": columns, **options}


def recommender_options(given: dict[str, Any]) -> dict[str, Any]:
    """`Recommender`'s arguments, from those `given` to a command, by name."""
    of_task = ("task", "k", "horizon", "period", "metric", "only")
    of_fit = ("preset", "recipe", "time_budget", "memory", "features", "seed", "plugin")
    options = {name: given[name] for name in (*of_task, *of_fit)}
    options["targets"] = parse_targets(given["targets"])
    return options | reading_options(given)
