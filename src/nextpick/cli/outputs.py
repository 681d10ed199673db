"""What the commands that write one table share."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nextpick.options import commands
from nextpick.runtime.progress import logger

if TYPE_CHECKING:
    import polars as pl

    from nextpick import Recommender


def model_to_ask(options: commands.Rank | commands.Similar | commands.Trending) -> "Recommender":
    """The model that the `options` name, loaded only once their output is known to be writable."""
    from nextpick import Recommender
    from nextpick.io.writing import check_destination

    check_destination(options.out)
    return Recommender.load(options.model, options.plugin, options.memory)


def write_rows(frames: Iterable["pl.DataFrame"], out: str) -> None:
    """Write the `frames` to the file `out`, and say how many rows it got."""
    from nextpick.io.writing import write_table

    logger.info("Wrote %s rows to %s", f"{write_table(frames, out):,}", out)
