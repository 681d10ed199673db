"""The command line. Commands import the engine only when they run."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from nextpick.cli import evaluating, init, models, serving, targeting, tools
from nextpick.cli.exit_codes import outcome_of
from nextpick.cli.flags import typer_command
from nextpick.cli.interrupts import stopping_on_signals
from nextpick.cli.repeated_flags import StrictCommand
from nextpick.errors import NextpickError
from nextpick.runtime.progress import show_progress

_ALLOCATIONS_PER_COLLECTION = 20_000

app = typer.Typer(
    help="From an event log to what each customer will want next. Try `nextpick demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can show customers' data
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    tools.demo,
    init.init,
    models.fit,
    models.recommend,
    targeting.rank,
    targeting.audience,
    targeting.why,
    evaluating.evaluate,
    evaluating.compare,
    models.similar,
    targeting.trending,
    serving.update,
    serving.serve,
    serving.info,
    serving.rollback,
    serving.migrate,
    serving.compile,
    tools.blend,
    tools.score,
    tools.kaggle,
    tools.recipe,
):
    app.command(command.__name__, cls=StrictCommand)(typer_command(command.__name__, command))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"nextpick {version('nextpick')}")
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _spare_collections() -> None:
    """Python would walk the libraries' objects several times while it imports them, and once more as it ends."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)


def main(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments`, or in the process's own, and exit with its status."""
    if arguments is None:
        _spare_collections()
    try:
        with stopping_on_signals(), show_progress():
            app(arguments, prog_name="nextpick", windows_expand_args=False)  # or a quoted glob is several arguments
    except NextpickError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(outcome_of(error).code)
