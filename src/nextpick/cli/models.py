"""Commands that make or use a model."""

from nextpick.cli.exit_codes import print_success
from nextpick.cli.holdouts import check_held_out, without_held_out
from nextpick.cli.outputs import model_to_ask, write_rows
from nextpick.errors import InputError
from nextpick.options import commands
from nextpick.options.fitting import RecommenderOptions
from nextpick.options.lists import ListOptions, SimilarOptions
from nextpick.runtime.progress import logger, stage


def fit(options: commands.Fit) -> None:
    """Train on an event log, compare with simple baselines on held-out time, and save the model."""
    from nextpick import Recommender
    from nextpick.cluster import on_cluster
    from nextpick.compiling import compiling_ahead
    from nextpick.model import store
    from nextpick.model.cache_folder import cache_of
    from nextpick.signals.cache import reusing_signals

    folder = options.model
    store.check_target(folder)
    with (
        compiling_ahead(options.memory is None),
        on_cluster(options.scheduler, options.shared),
        reusing_signals(cache_of(folder)),
    ):
        model = Recommender(options.task, **options.given(RecommenderOptions))
        model.fit(options.logs, options.items, options.users, forget=options.forget, replacing=folder)
        with stage(f"Saving {folder}"):
            model.save(folder)
    if options.json_:
        print_success(model.model, folder)
    else:
        print(model.summary)


def recommend(options: commands.Recommend) -> None:
    """Write lists: for every known user, unless --for, --cart or --history names others."""
    from nextpick import Recommender
    from nextpick.cluster import on_cluster
    from nextpick.io.databases.database import write_lists
    from nextpick.io.writing import write_table

    _check_destinations(options)
    with on_cluster(options.scheduler, options.shared):
        model = Recommender.load(options.model, options.plugin, options.memory)
        batches = model.recommend_batches(options.for_, options.history, **options.given(ListOptions))
        if options.held_out is not None:
            batches = without_held_out(batches, options.held_out)
        if options.table is None:
            rows = write_table(batches, options.out)
            destination = options.out
        else:
            rows = write_lists(batches, options.out, options.table)
            destination = f"the table {options.table}"
    logger.info("Wrote %s rows to %s", f"{rows:,}", destination)


def _check_destinations(options: commands.Recommend) -> None:
    from nextpick.io.databases.database import is_url
    from nextpick.io.writing import check_destination

    if is_url(options.out) != (options.table is not None):
        raise InputError("To write to a database, give both its URL as --out and a name as --table.")
    check_held_out(options)
    if options.table is None:
        check_destination(options.out)


def similar(options: commands.Similar) -> None:
    """Write each item's related items."""
    batches = model_to_ask(options).similar_batches(options.for_, **options.given(SimilarOptions))
    write_rows(batches, options.out)
