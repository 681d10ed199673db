"""The backtest command."""

from typing import Annotated

from typer import Option

from nextpick.cli import options as o
from nextpick.runtime.progress import logger


def evaluate(
    logs: o.Logs,
    task: o.TaskName,
    out: Annotated[str, Option(metavar="DIR", help="The folder for metrics.json and report.html.")],
    folds: Annotated[
        int | None, Option(metavar="N", help="Windows to score: 3 by default, and 1 after a --cutoff.")
    ] = None,
    cutoff: Annotated[str | None, Option(metavar="DATE", help="Score from this date, not at the log's end.")] = None,
    sample_ids: Annotated[bool, Option("--sample-ids", help="Show the sample users' real ids in the page.")] = False,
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
    """Backtest on windows that no choice has seen, and write a report to show."""
    options = o.recommender_options(locals())
    from nextpick import Recommender
    from nextpick.compiling import compiling_ahead
    from nextpick.evaluation.report import check_folder

    check_folder(out)
    recommender = Recommender(**options)
    events = o.log_source(logs, query)
    with compiling_ahead(memory is None):
        report = recommender.evaluate(
            events, items, users, folds=folds, cutoff=cutoff, forget=forget, sample_ids=sample_ids
        )
    written = report.save(out)
    logger.info("Wrote %s", written)
    print(report)
