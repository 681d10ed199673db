"""The second file of a command that holds some users out."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from nextpick.errors import InputError
from nextpick.options import commands
from nextpick.runtime.progress import logger

if TYPE_CHECKING:
    import polars as pl


def check_held_out(options: commands.Recommend | commands.Audience) -> None:
    """Fail before the work if the `options` leave the users who are held out without a file of their own."""
    from nextpick.io.writing import check_destination

    if (options.holdout is None) != (options.held_out is None):
        raise InputError("Give both --holdout and --held-out, as in --holdout 0.1 --held-out control.csv.")
    if options.held_out is None:
        return
    check_destination(options.held_out)
    if Path(options.held_out).expanduser().resolve() == Path(options.out).expanduser().resolve():
        raise InputError("--held-out and --out name the same file.")


def without_held_out(batches: Iterable["pl.DataFrame"], file: str) -> Iterator["pl.DataFrame"]:
    """The rows of the `batches` that are to be sent.

    The others go to the `file` before the last batch ends, so that no lists are sent without their control.
    """
    from nextpick.io.writing import write_table
    from nextpick.runtime.long_tables import Shelf

    shelf = Shelf()
    kept = []
    for batch in batches:
        kept.append(shelf.put(batch.filter("held_out").drop("held_out")))
        yield batch.filter(held_out=False).drop("held_out")
    logger.info("Wrote %s rows that are held out to %s", f"{write_table(kept, file):,}", file)
