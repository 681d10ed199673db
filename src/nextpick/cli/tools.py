"""Commands that need no model of the user's."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from nextpick.cli import options as o
from nextpick.errors import InputError
from nextpick.runtime.progress import logger
from nextpick.runtime.store_urls import is_store_url


def demo(
    report: Annotated[Path | None, Option(metavar="DIR", help="Backtest instead, and write the report here.")] = None,
    preset: Annotated[Literal["fast", "balanced", "best"], Option(help="Trades time for quality.")] = "fast",
) -> None:
    """Fit a year of real grocery purchases, and show the scores and a few customers' lists."""
    from nextpick.compiling import compiling_ahead
    from nextpick.demo import report_demo, run_demo

    with compiling_ahead():
        print(run_demo(preset) if report is None else report_demo(report, preset))


def score(
    recs: Annotated[str, Argument(metavar="RECS", help="Lists with the columns user, item and rank.")],
    truth: Annotated[str, Argument(metavar="TRUTH", help="What happened, with the columns user and item.")],
    metric: Annotated[
        str,
        Option(
            metavar="M",
            help="recall, pooled-recall, map, map-all, ndcg, mrr or f1; map@12 sets k. "
            "Or otto, for that competition's submission and labels.",
        ),
    ],
    k: o.K = None,
    targets: o.Targets = None,
    users: o.Everyone = None,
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
    """Score any recommendation file against what really happened."""
    names = o.column_names(locals())
    from nextpick.evaluation import scoring
    from nextpick.io.reading import given_columns
    from nextpick.io.stores.downloads import local_path
    from nextpick.kaggle import COMPETITIONS

    scorer = COMPETITIONS[metric].score if metric in COMPETITIONS else None
    if scorer is None:
        columns = given_columns(names, time_format=time_format, guests=guests, encoding=encoding, decimal=decimal)
        result = scoring.score(recs, truth, metric, k, o.parse_targets(targets), users, columns)
    elif (k, targets, users) == (None, None, None):
        with local_path(recs) as submission, local_path(truth) as labels:
            result = scorer(submission, labels)
    else:
        raise InputError(f"--metric {metric} follows the competition's rules, so it takes no -k, --targets or --for.")
    print(f"{result.metric} {result.value:.6f} over {result.users:,} users")
    for event, value in result.per_event.items():
        print(f"  {event} {value:.6f}")


def blend(
    recs: Annotated[list[str], Argument(metavar="RECS...", help="Lists with the columns user, item and rank.")],
    out: o.OutFile,
    weights: Annotated[str | None, Option(metavar="2,1", help="One for each file; equal by default.")] = None,
    by: Annotated[
        Literal["rank", "vote"], Option(help="Add up reciprocal ranks, or count the lists that hold an item.")
    ] = "rank",
    k: o.K = None,
    user_col: o.UserCol = None,
    item_col: o.ItemCol = None,
    event_col: o.EventCol = None,
) -> None:
    """Merge several recommendation files into one."""
    names = o.column_names(locals())
    from nextpick.evaluation import blending
    from nextpick.io.reading import given_columns
    from nextpick.io.writing import check_destination, write_table

    check_destination(out)
    blended = blending.blend(recs, o.parse_weights(weights), by, k, given_columns(names))
    rows = write_table([blended], out)
    logger.info("Wrote %s rows to %s", f"{rows:,}", out)


def kaggle(
    competition: Annotated[str, Argument(metavar="COMPETITION", help="otto, hm, instacart or santander.")],
    folder: Annotated[str, Argument(metavar="DIR", help="The competition's files, unpacked.")],
    out: Annotated[str, Option(metavar="FILE", help="The submission, a .csv file.")],
    preset: o.Preset = None,
    recipe: o.RecipeName = None,
    time_budget: o.TimeBudget = None,
    seed: o.Seed = 0,
    plugin: o.Plugins = None,
    memory: o.Memory = None,
) -> None:
    """Train on a Kaggle competition's own files, and write its submission."""
    from nextpick.kaggle import submit
    from nextpick.runtime.plugins import import_plugins

    import_plugins(plugin)
    options = {"preset": preset, "recipe": recipe, "time_budget": time_budget, "memory": memory, "seed": seed}
    print(submit(competition, folder, out, **options))


def recipe(
    name: Annotated[
        str | None, Argument(metavar="[NAME|MODEL]", help="A recipe, or a model's folder for the one that was fitted.")
    ] = None,
    plugin: o.Plugins = None,
) -> None:
    """List the recipes, or print one to edit and pass to --recipe."""
    from nextpick.model.model import stored_recipe
    from nextpick.recipes import load_recipe, recipe_names, recipe_text
    from nextpick.recipes.writing import as_toml
    from nextpick.runtime.plugins import import_plugins

    if name is not None:
        import_plugins(plugin)
        is_model = name not in recipe_names() and (is_store_url(name) or Path(name).expanduser().is_dir())
        print(as_toml(stored_recipe(name)) if is_model else recipe_text(name), end="")
        return
    width = max(map(len, recipe_names()))
    for recipe_name in recipe_names():
        description = load_recipe(recipe_name, "purchase").description
        print(f"{recipe_name:{width}}  {description}")
