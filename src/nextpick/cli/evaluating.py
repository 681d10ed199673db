"""Commands that write a report."""

from typing import Annotated

from typer import Argument, Option

from nextpick.cli import options as o
from nextpick.runtime.progress import logger


def evaluate(
    logs: o.Logs,
    task: o.TaskName,
    out: o.ReportFolder,
    folds: Annotated[
        int | None, Option(metavar="N", help="Windows to score: 3 by default, and 1 after a --cutoff.")
    ] = None,
    cutoff: Annotated[str | None, Option(metavar="DATE", help="Score from this date, not at the log's end.")] = None,
    sample_ids: Annotated[bool, Option("--sample-ids", help="Show the sample users' real ids in the page.")] = False,
    against: Annotated[
        list[str] | None, Option(metavar="FILE", help="Another system's lists, with their dates. May be repeated.")
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="Fit with so many seeds, and count their spread.")] = 1,
    margin: o.Margin = None,
    audience: Annotated[int | None, Option(metavar="N", help="Also score audiences of so many users.")] = None,
    audience_for: Annotated[
        str | None, Option(metavar="FILE", help="The items that get one; the 200 best sellers by default.")
    ] = None,
    allow: o.Allow = None,
    deny: o.Deny = None,
    where: o.Where = None,
    max_per: o.MaxPer = None,
    eligible: o.Eligible = None,
    exclude: o.Exclude = None,
    mix: o.Mix = None,
    boost: o.Boost = None,
    not_within: o.NotWithin = None,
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
    presets: Annotated[
        list[str] | None,
        Option("--preset", metavar="NAME", help="fast, balanced or best. Further ones are scored beside the first."),
    ] = None,
    recipes: Annotated[
        list[str] | None, Option("--recipe", metavar="NAME|FILE", help="Likewise. They come after the presets.")
    ] = None,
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
    given = dict(locals())
    first, *beside = [*(presets or ()), *(recipes or ())] or [None]
    options = o.recommender_options(
        given | {"preset": first if presets else None, "recipe": None if presets else first}
    )
    rules = {name: value for name, value in o.list_options(given).items() if name not in ("k", "only", "encoding")}
    from nextpick import Recommender
    from nextpick.compiling import compiling_ahead
    from nextpick.evaluation.report import check_folder

    check_folder(out)
    recommender = Recommender(**options)
    events = o.log_source(logs, query)
    with compiling_ahead(memory is None):
        report = recommender.evaluate(
            events,
            items,
            users,
            folds=folds,
            cutoff=cutoff,
            forget=forget,
            sample_ids=sample_ids,
            against=against or (),
            beside=beside,
            seeds=seeds,
            margin=margin,
            audience=audience,
            audience_for=audience_for,
            **rules,
        )
    logger.info("Wrote %s", report.save(out))
    print(report)


def compare(
    lists: Annotated[
        list[str],
        Argument(metavar="LISTS...", help="Files of lists. The first is judged against the best of the others."),
    ],
    truth: Annotated[str, Option(metavar="FILE", help="What happened afterwards: users and items, with any prices.")],
    metric: Annotated[str, Option(metavar="M", help="Such as map@12, recall@20, ndcg@10 or f1.")],
    out: o.ReportFolder,
    k: o.K = None,
    targets: o.Targets = None,
    users: o.Everyone = None,
    history: Annotated[str | None, Option(metavar="FILE", help="The log before the lists, for the segments.")] = None,
    items: o.Items = None,
    margin: o.Margin = None,
    held_out: Annotated[
        str | None, Option(metavar="FILE", help="The lists that `recommend --holdout` kept back, for an experiment.")
    ] = None,
    user_col: o.UserCol = None,
    item_col: o.ItemCol = None,
    time_col: o.TimeCol = None,
    event_col: o.EventCol = None,
    basket_col: o.BasketCol = None,
    price_col: o.PriceCol = None,
    quantity_col: o.QuantityCol = None,
    status_col: o.StatusCol = None,
    time_format: o.TimeFormat = None,
    guests: o.Guests = None,
    encoding: o.Encoding = None,
    decimal: o.Decimal = None,
) -> None:
    """Compare any files of lists on one truth, or read the outcome of a holdout, and write a report to show."""
    columns = o.column_names(locals()) | {"time_format": time_format}
    from nextpick.evaluation import files
    from nextpick.evaluation.report import check_folder

    check_folder(out)
    report = files.compare(
        lists,
        truth,
        metric,
        k=k,
        targets=o.parse_targets(targets),
        users=users,
        history=history,
        items=items,
        margin=margin,
        held_out=held_out,
        columns=columns,
        guests=guests,
        encoding=encoding,
        decimal=decimal,
    )
    logger.info("Wrote %s", report.save(out))
    print(report)
