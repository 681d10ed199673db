"""The command line. Commands import the engine only when they run."""

import sys

import typer

from nextpick.cli import evaluating, models, serving, tools
from nextpick.errors import NextpickError
from nextpick.progress import show_progress

app = typer.Typer(
    help="From an event log to what each customer will want next. Try `nextpick demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can show customers' data
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    tools.demo,
    models.fit,
    models.recommend,
    evaluating.evaluate,
    models.similar,
    serving.update,
    serving.serve,
    tools.blend,
    tools.score,
    tools.kaggle,
    tools.recipe,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    try:
        with show_progress():
            app(arguments, prog_name="nextpick")
    except NextpickError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
