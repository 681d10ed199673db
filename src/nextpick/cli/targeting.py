"""Commands that start from given items: their order for a user, and their likeliest users."""

from typing import Annotated

from typer import Option

from nextpick.cli import options as o
from nextpick.runtime.progress import logger


def rank(
    model: o.ModelFolder,
    pairs: Annotated[str, Option(metavar="FILE", help="The users, each with the items to put in order.")],
    out: o.OutFile,
    history: o.History = None,
    cart: o.Cart = None,
    k: Annotated[int | None, Option("-k", metavar="N", help="Keep only each user's first N.")] = None,
    allow: o.Allow = None,
    deny: o.Deny = None,
    where: o.Where = None,
    max_per: o.MaxPer = None,
    eligible: o.Eligible = None,
    exclude: o.Exclude = None,
    only: o.Only = None,
    boost: o.Boost = None,
    not_within: o.NotWithin = None,
    with_: o.With = None,
    encoding: o.Encoding = None,
    plugin: o.Plugins = None,
    memory: o.Memory = None,
) -> None:
    """Put given items in order for each user, such as search results or a category page."""
    options = o.list_options(locals())
    from nextpick import Recommender
    from nextpick.io.writing import check_destination, write_table

    check_destination(out)
    rows = write_table(Recommender.load(model, plugin, memory).rank_batches(pairs, history, **options), out)
    logger.info("Wrote %s rows to %s", f"{rows:,}", out)


def audience(
    model: o.ModelFolder,
    out: o.OutFile,
    items: Annotated[str | None, Option("--for", metavar="FILE", help="The items. Each gets an audience.")] = None,
    where: Annotated[
        list[str] | None, Option(metavar="'category=toys'", help="One audience, for any item that passes.")
    ] = None,
    k: Annotated[int, Option("-k", metavar="N", help="Users per audience.")] = 100,
    who: Annotated[
        list[str] | None, Option(metavar="'age>=18'", help="Only users whose attributes pass. May be repeated.")
    ] = None,
    event: Annotated[str | None, Option(metavar="NAME", help="The target, if not the heaviest.")] = None,
    deny: o.Deny = None,
    eligible: o.Eligible = None,
    exclude: o.Exclude = None,
    only: o.Only = None,
    not_within: o.NotWithin = None,
    encoding: o.Encoding = None,
    plugin: o.Plugins = None,
    memory: o.Memory = None,
    scheduler: o.Scheduler = None,
    shared: o.Shared = None,
) -> None:
    """Write the likeliest customers for each of some items, or for any item of a group."""
    options = o.list_options(locals())
    from nextpick import Recommender
    from nextpick.cluster import on_cluster
    from nextpick.io.writing import check_destination, write_table

    check_destination(out)
    with on_cluster(scheduler, shared):
        table = Recommender.load(model, plugin, memory).audience(items, who=who or (), event=event, **options)
    rows = write_table([table], out)
    logger.info("Wrote %s rows to %s, with %s expected buyers", f"{rows:,}", out, f"{table['score'].sum():,.0f}")
