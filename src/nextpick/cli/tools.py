"""Commands that need no model of the user's."""

from typing import Annotated

from typer import Argument, Option

from nextpick.cli import options as o


def demo() -> None:
    """Fit a year of real grocery purchases, and show the scores and a few customers' lists."""
    from nextpick.demo import run_demo

    print(run_demo())


def score(
    recs: Annotated[str, Argument(metavar="RECS", help="Lists with the columns user, item and rank.")],
    truth: Annotated[str, Argument(metavar="TRUTH", help="What happened, with the columns user and item.")],
    metric: Annotated[
        str, Option(metavar="M", help="recall, pooled-recall, map, map-all, ndcg, mrr or f1; map@12 sets k.")
    ],
    k: o.K = None,
    targets: o.Targets = None,
    users: Annotated[str | None, Option("--for", metavar="FILE", help="Everyone to average over.")] = None,
) -> None:
    """Score any recommendation file against what really happened."""
    from nextpick import scoring

    result = scoring.score(recs, truth, metric, k, o.parse_targets(targets), users)
    print(f"{result.metric} {result.value:.6f} over {result.users:,} users")
    for event, value in result.per_event.items():
        print(f"  {event} {value:.6f}")


def recipe(name: Annotated[str | None, Argument(help="The recipe to print.")] = None) -> None:
    """List the recipes, or print one to edit and pass to --recipe."""
    from nextpick.recipes import load_recipe, recipe_names, recipe_text

    if name is not None:
        print(recipe_text(name), end="")
        return
    for each in recipe_names():
        print(f"{each:14}{load_recipe(each, 'purchase').description}")
