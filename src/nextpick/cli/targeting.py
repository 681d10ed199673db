"""Commands about items: their order for a user, their likeliest users, why they are listed, and which are trending."""

from nextpick.cli.holdouts import check_held_out, without_held_out
from nextpick.cli.outputs import model_to_ask, write_rows
from nextpick.options import commands
from nextpick.options.lists import AudienceOptions, RankOptions, TrendingOptions, WhyOptions
from nextpick.runtime.progress import logger


def rank(options: commands.Rank) -> None:
    """Put given items in order for each user, such as search results or a category page."""
    batches = model_to_ask(options).rank_batches(options.pairs, options.history, **options.given(RankOptions))
    write_rows(batches, options.out)


def why(options: commands.Why) -> None:
    """Say why an item is, or is not, in a user's list."""
    from nextpick import Recommender

    model = Recommender.load(options.model, options.plugin, options.memory)
    found = model.why(options.user, options.item, options.history, **options.given(WhyOptions))
    print(found.model_dump_json() if options.json_ else found)


def trending(options: commands.Trending) -> None:
    """Write the items that are taken most just now, and above their usual rate."""
    table = model_to_ask(options).trending(journal=options.journal, **options.given(TrendingOptions))
    write_rows([table], options.out)


def audience(options: commands.Audience) -> None:
    """Write the likeliest customers for each of some items, or for any item of a group."""
    from nextpick import Recommender
    from nextpick.cluster import on_cluster
    from nextpick.io.writing import check_destination, write_table

    check_destination(options.out)
    check_held_out(options)
    with on_cluster(options.scheduler, options.shared):
        model = Recommender.load(options.model, options.plugin, options.memory)
        table = model.audience(options.for_, **options.given(AudienceOptions))
    if options.held_out is not None:
        (table,) = without_held_out([table], options.held_out)
    rows = write_table([table], options.out)
    buyers = table["score"].sum()
    logger.info("Wrote %s rows to %s, with %s expected buyers", f"{rows:,}", options.out, f"{buyers:,.0f}")
