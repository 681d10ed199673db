"""Commands that make or use a model."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from nextpick.cli import options as o
from nextpick.errors import InputError
from nextpick.runtime.progress import logger, stage

if TYPE_CHECKING:
    import polars as pl


def fit(
    logs: o.Logs,
    task: o.TaskName,
    out: Annotated[Path, Option(metavar="MODEL", help="The folder to write. An older model there is replaced.")],
    query: o.Sql = None,
    k: o.K = None,
    items: o.Items = None,
    users: o.Users = None,
    forget: o.Forget = None,
    horizon: o.Horizon = None,
    period: o.Period = None,
    targets: o.Targets = None,
    metric: o.MetricName = None,
    only: o.Only = None,
    preset: o.Preset = None,
    recipe: o.RecipeName = None,
    time_budget: o.TimeBudget = None,
    seed: o.Seed = 0,
    plugin: o.Plugins = None,
    memory: o.Memory = None,
    scheduler: o.Scheduler = None,
    shared: o.Shared = None,
    user_col: o.UserCol = None,
    item_col: o.ItemCol = None,
    time_col: o.TimeCol = None,
    order_col: o.OrderCol = None,
    event_col: o.EventCol = None,
    basket_col: o.BasketCol = None,
    price_col: o.PriceCol = None,
    quantity_col: o.QuantityCol = None,
    status_col: o.StatusCol = None,
    name_col: o.NameCol = None,
    features: o.Features = None,
    products: o.Products = None,
    time_format: o.TimeFormat = None,
    encoding: o.Encoding = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    guests: o.Guests = None,
    all_dates: o.AllDates = False,
    force: o.Force = False,
) -> None:
    """Train on an event log, compare with simple baselines on held-out time, and save the model."""
    options = o.recommender_options(locals())
    from nextpick import Recommender
    from nextpick.cluster import on_cluster
    from nextpick.compiling import compiling_ahead
    from nextpick.model import store
    from nextpick.signals.cache import reusing_signals

    store.check_target(out)
    with compiling_ahead(memory is None), on_cluster(scheduler, shared), reusing_signals(store.cache_of(out)):
        recommender = Recommender(**options)
        events = o.log_source(logs, query)
        model = recommender.fit(events, items, users, forget=forget, replacing=out)
        with stage(f"Saving {out}"):
            model.save(out)
    print(model.summary)


def recommend(
    model: o.ModelFolder,
    out: Annotated[str, Option(metavar="FILE|URL", help="A .parquet, .csv, .jsonl or .xlsx file, or a database URL.")],
    table: Annotated[str | None, Option(metavar="NAME", help="The table to write, if --out is a database.")] = None,
    users: Annotated[
        str | None,
        Option("--for", metavar="FILE", help="The users to list for, with any context of their next basket."),
    ] = None,
    history: Annotated[
        str | None, Option(metavar="FILE", help="Further events, of new sessions or known users. Each gets a list.")
    ] = None,
    cart: o.Cart = None,
    k: o.K = None,
    allow: o.Allow = None,
    deny: o.Deny = None,
    where: o.Where = None,
    max_per: o.MaxPer = None,
    eligible: o.Eligible = None,
    exclude: o.Exclude = None,
    only: o.Only = None,
    mix: o.Mix = None,
    boost: o.Boost = None,
    not_within: o.NotWithin = None,
    with_: o.With = None,
    comes: Annotated[bool, Option("--comes", help="Add the chance that the user takes any item.")] = False,
    explain: Annotated[bool, Option("--explain", help="Add a reason to each recommendation.")] = False,
    holdout: Annotated[
        float | None, Option(metavar="0.1", help="Leave out this share of the users, always the same ones.")
    ] = None,
    held_out: Annotated[
        str | None, Option(metavar="FILE", help="Where the lists that they would have got go, for `compare`.")
    ] = None,
    holdout_seed: Annotated[int, Option(metavar="N", help="Another one holds out other users.")] = 0,
    encoding: o.Encoding = None,
    plugin: o.Plugins = None,
    memory: o.Memory = None,
    scheduler: o.Scheduler = None,
    shared: o.Shared = None,
) -> None:
    """Write lists: for every known user, unless --for, --cart or --history names others."""
    options = o.list_options(locals())
    from nextpick import Recommender
    from nextpick.cluster import on_cluster
    from nextpick.io.databases.database import is_url, write_lists
    from nextpick.io.writing import check_destination, write_table

    if is_url(out) != (table is not None):
        raise InputError("To write to a database, give both its URL as --out and a name as --table.")
    if (holdout is None) != (held_out is None):
        raise InputError("Give both --holdout and --held-out, as in --holdout 0.1 --held-out control.csv.")
    if table is None:
        check_destination(out)
    if held_out is not None:
        check_destination(held_out)
        if Path(held_out).expanduser().resolve() == Path(out).expanduser().resolve():
            raise InputError("--held-out and --out name the same file.")
    with on_cluster(scheduler, shared):
        batches = Recommender.load(model, plugin, memory).recommend_batches(users, history, **options)
        if held_out is not None:
            batches = _without_held_out(batches, held_out)
        if table is None:
            rows = write_table(batches, out)
            destination = out
        else:
            rows = write_lists(batches, out, table)
            destination = f"the table {table}"
    logger.info("Wrote %s rows to %s", f"{rows:,}", destination)


def _without_held_out(batches: Iterator["pl.DataFrame"], file: str) -> Iterator["pl.DataFrame"]:
    """The others go to the `file` before the last batch ends, so that no lists are sent without their control."""
    from nextpick.io.writing import write_table
    from nextpick.runtime.long_tables import Shelf

    shelf = Shelf()
    kept = []
    for batch in batches:
        kept.append(shelf.put(batch.filter("held_out").drop("held_out")))
        yield batch.filter(held_out=False).drop("held_out")
    logger.info("Wrote %s rows that are held out to %s", f"{write_table(kept, file):,}", file)


def similar(
    model: o.ModelFolder,
    out: o.OutFile,
    by: Annotated[
        Literal["alike", "together", "next"] | None,
        Option(help="Substitutes, what goes in the same basket, or what is bought later. By default, a mix."),
    ] = None,
    items: Annotated[str | None, Option("--for", metavar="FILE", help="The items to list for, if not all.")] = None,
    k: o.K = None,
    allow: o.Allow = None,
    deny: o.Deny = None,
    where: o.Where = None,
    max_per: o.MaxPer = None,
    with_: o.With = None,
    encoding: o.Encoding = None,
    plugin: o.Plugins = None,
    memory: o.Memory = None,
) -> None:
    """Write each item's related items."""
    options = o.list_options(locals())
    from nextpick import Recommender
    from nextpick.io.writing import check_destination, write_table

    check_destination(out)
    batches = Recommender.load(model, plugin, memory).similar_batches(items, by=by, **options)
    rows = write_table(batches, out)
    logger.info("Wrote %s rows to %s", f"{rows:,}", out)
