"""Commands that make or use a model."""

from pathlib import Path
from typing import Annotated

from typer import Option

from nextpick.cli import options as o
from nextpick.progress import log, stage


def fit(
    logs: o.Logs,
    task: o.TaskName,
    out: Annotated[Path, Option(metavar="MODEL", help="The folder to write. An older model there is replaced.")],
    k: o.K = None,
    items: o.Items = None,
    users: o.Users = None,
    horizon: o.Horizon = None,
    period: o.Period = None,
    targets: o.Targets = None,
    metric: o.MetricName = None,
    only: o.Only = None,
    preset: o.Preset = None,
    recipe: o.RecipeName = None,
    seed: o.Seed = 0,
    user_col: o.UserCol = None,
    item_col: o.ItemCol = None,
    time_col: o.TimeCol = None,
    order_col: o.OrderCol = None,
    event_col: o.EventCol = None,
    basket_col: o.BasketCol = None,
    price_col: o.PriceCol = None,
    quantity_col: o.QuantityCol = None,
    products: o.Products = None,
    time_format: o.TimeFormat = None,
) -> None:
    """Train on an event log, compare with simple baselines on held-out time, and save the model."""
    options = o.recommender_options(locals())
    from nextpick import Recommender, store

    store.check_target(out)
    model = Recommender(**options).fit(logs, items=items, users=users)
    with stage(f"Saving {out}"):
        model.save(out)
    print(model.summary)


def recommend(
    model: o.ModelFolder,
    out: o.OutFile,
    users: Annotated[
        str | None,
        Option("--for", metavar="FILE", help="The users to list for, with any context of their next basket."),
    ] = None,
    history: Annotated[
        str | None, Option(metavar="FILE", help="Further events, of new sessions or known users. Each gets a list.")
    ] = None,
    k: o.K = None,
    allow: o.Allow = None,
    deny: o.Deny = None,
) -> None:
    """Write lists: for every known user, unless --for or --history names others."""
    from nextpick import Recommender
    from nextpick.data.writing import check_destination, write_table

    check_destination(out)
    batches = Recommender.load(model).recommend_batches(users, history, k=k, allow=allow, deny=deny)
    log.info("Wrote %s rows to %s", f"{write_table(batches, out):,}", out)


def similar(model: o.ModelFolder, out: o.OutFile, k: o.K = None) -> None:
    """Write each item's related items."""
    from nextpick import Recommender
    from nextpick.data.writing import check_destination, write_table

    check_destination(out)
    batches = Recommender.load(model).similar_batches(k=k)
    log.info("Wrote %s rows to %s", f"{write_table(batches, out):,}", out)
