"""Commands that keep a model in production."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nextpick.cli import options as o
from nextpick.errors import InputError
from nextpick.runtime.progress import logger, stage


def update(
    model: o.ModelFolder,
    logs: Annotated[list[str] | None, Argument(metavar="[LOG]...", help="New events; known ones are skipped.")] = None,
    query: o.Sql = None,
    items: o.Items = None,
    users: o.Users = None,
    forget: o.Forget = None,
    readmit: Annotated[str | None, Option(metavar="FILE", help="Erased users whose rows may be read again.")] = None,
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
    products: o.Products = None,
    time_format: o.TimeFormat = None,
    encoding: o.Encoding = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    guests: o.Guests = None,
    all_dates: o.AllDates = False,
    force: o.Force = False,
) -> None:
    """Add events, users and items to a model, or remove users. Signals are refreshed, and the ranker stays."""
    options = o.reading_options(locals())
    if not (logs or items or users or forget or readmit):
        raise InputError("Give a log, --items, --users, --forget or --readmit.")
    from nextpick import Recommender
    from nextpick.model import store

    with store.locked(model):
        events = o.log_source(logs, query) if logs else None
        updated = Recommender.load(model, plugin, memory).update(
            events, items, users, forget, readmit=readmit, **options
        )
        with stage(f"Saving {model}"):
            updated.save(model)


def info(
    model: o.ModelFolder, as_json: Annotated[bool, Option("--json", help="Print JSON, with every update.")] = False
) -> None:
    """Show a model's id, cutoff, recipe and sizes, and its scores at the fit and at each update since."""
    from nextpick.model.info import info_of

    described = info_of(model)
    print(described.model_dump_json(indent=2) if as_json else described)


def rollback(model: o.ModelFolder, plugin: o.Plugins = None, memory: o.Memory = None) -> None:
    """Return to the model that the last fit or update replaced. A running server follows. Run it again to undo."""
    from nextpick import Recommender

    Recommender.rollback(model, plugin, memory)
    described = Recommender.info(model)
    logger.info("Now in use: %s", described.version)
    logger.info("Now the previous one: %s", described.previous)


def compile() -> None:
    """Compile all kernels now, so that no first run waits for that. It is meant for an image's build step."""
    from nextpick.compiling import compile_all

    with stage("Compiling"):
        count = compile_all()
    logger.info("%d kernels are ready for this kind of processor", count)


def migrate(model: o.ModelFolder, plugin: o.Plugins = None, memory: o.Memory = None) -> None:
    """Train a model again on the log that it holds, if its signals or rankers have changed since it was saved."""
    from nextpick import Recommender

    if Recommender.migrate(model, plugin, memory):
        logger.info("Migrated %s", model)
    else:
        logger.info("%s needs no migration", model)


def serve(
    models: Annotated[
        list[str], Argument(metavar="MODEL...", help="A model's folder, or several, as in home=m1 cart=m2.")
    ],
    host: Annotated[str, Option(help="Any other address needs a token in NEXTPICK_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535, help="The port to listen on.")] = 8000,
    workers: Annotated[int, Option(min=1, max=256, help="Processes, which share the model's memory.")] = 1,
    allow: o.Allow = None,
    deny: o.Deny = None,
    where: o.Where = None,
    max_per: o.MaxPer = None,
    eligible: o.Eligible = None,
    plugin: o.Plugins = None,
) -> None:
    """Answer requests for lists over HTTP, and pick up changes to the model and to --allow and --deny."""
    from nextpick.runtime.plugins import import_plugins, imported_plugins
    from nextpick.serve.server import serve
    from nextpick.serve.watcher import Sources

    import_plugins(plugin)
    rules = Sources(
        model=Path(),
        allow=None if allow is None else Path(allow),
        deny=None if deny is None else Path(deny),
        where=tuple(where or ()),
        max_per=o.parse_max_per(max_per),
        eligible=tuple(eligible or ()),
        plugins=imported_plugins(),
    )
    sources = [rules.model_copy(update={"name": name, "model": folder}) for name, folder in _named(models).items()]
    serve(sources, host, port, workers)


def _named(models: list[str]) -> dict[str, Path]:
    """The folders by name. A single one needs none."""
    named = {}
    for model in models:
        match = re.fullmatch(r"([\w-]+)=(.+)", model, re.ASCII)
        name, folder = match.groups() if match and not Path(model).is_dir() else ("", model)
        if not name and len(models) > 1:
            raise InputError(f"To serve several models, give each a name, as in home={model}.")
        if name in named:
            raise InputError(f"Two models are named {name!r}.")
        named[name] = Path(folder).expanduser()
    return named
