"""Commands that keep a model in production."""

from pathlib import Path

from nextpick.cli.exit_codes import Standing, print_success
from nextpick.errors import InputError
from nextpick.options import commands
from nextpick.options.fitting import Changes
from nextpick.options.reading import ReadOptions
from nextpick.runtime.progress import logger, stage


def update(options: commands.Update) -> None:
    """Add events, users and items to a model, or remove users. Signals and chances are refreshed."""
    if not any(options.given(Changes).values()):
        raise InputError("Give a log, --items, --users, --forget, --readmit, --journal or --retrain.")
    from nextpick import Recommender
    from nextpick.model import store

    reading = options.given(ReadOptions)
    reading["event_meanings"] = reading.pop("events", None)
    with store.locked(options.model):
        model = Recommender.load(options.model, options.plugin, options.memory)
        before = Standing.of(model.model)
        model.update(
            options.logs,
            options.items,
            options.users,
            options.forget,
            readmit=options.readmit,
            retrain=options.retrain,
            journal=options.journal,
            **reading,
        )
        with stage(f"Saving {options.model}"):
            model.save(options.model)
        if options.json_:
            print_success(model.model, options.model, before, trained=options.retrain)


def info(options: commands.Info) -> None:
    """Show a model's id, cutoff, recipe and sizes, and its scores at the fit and at each update since."""
    from nextpick.model.info import info_of

    described = info_of(options.model)
    print(described.model_dump_json(indent=2) if options.json_ else described)


def rollback(options: commands.Upkeep) -> None:
    """Return to the model that the last fit or update replaced. A running server follows. Run it again to undo."""
    from nextpick import Recommender

    Recommender.rollback(options.model, options.plugin, options.memory)
    described = Recommender.info(options.model)
    logger.info("Now in use: %s", described.version)
    logger.info("Now the previous one: %s", described.previous)


def compile(options: commands.Command) -> None:
    """Compile all kernels now, so that no first run waits for that. It is meant for an image's build step."""
    from nextpick.compiling import compile_all

    with stage("Compiling"):
        count = compile_all()
    logger.info("%d kernels are ready for this kind of processor", count)


def migrate(options: commands.Upkeep) -> None:
    """Train a model again on the log that it holds, if its format, signals or rankers are out of date."""
    from nextpick import Recommender

    if Recommender.migrate(options.model, options.plugin, options.memory):
        logger.info("Migrated %s", options.model)
    else:
        logger.info("%s needs no migration", options.model)


def serve(options: commands.Serve) -> None:
    """Answer requests for lists over HTTP, and pick up changes to the model and to the files of the rules."""
    from nextpick.runtime.plugins import import_plugins, imported_plugins
    from nextpick.serve.server import serve
    from nextpick.serve.watcher import ModelSource

    import_plugins(options.plugin)
    rules = options.given(ModelSource) | {"plugins": imported_plugins()}
    sources = [
        ModelSource.of(**rules | {"name": name, "model": Path(folder).expanduser()})
        for name, folder in options.model.items()
    ]
    serve(sources, options.host, options.port, options.workers)
