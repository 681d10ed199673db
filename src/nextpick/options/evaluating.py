"""How a model is backtested, and how files of lists are judged."""

from datetime import date, datetime
from typing import Annotated, Any

from nextpick.options.base import Options, PythonType, Texts, borrowing, option
from nextpick.options.fitting import Catalogue, Measure
from nextpick.options.lists import ShopRules
from nextpick.options.locations import PATH, IdTable, Table
from nextpick.options.reading import ReadOptions


class Margin(Options):
    """The report."""

    margin: str | None = option("The catalogue's column with the profit on a unit.", "COLUMN")


class BacktestOptions(Margin):
    """The report."""

    folds: int | None = option("Windows to score: 3 by default, and 1 after a cutoff.", "N")
    cutoff: Annotated[str | datetime | date | None, PythonType("str | date")] = option(
        "Score from this date, and not at the log's end.", "DATE"
    )
    against: Annotated[Any, PATH, PythonType("TableSource | Mapping[str, TableSource]")] = option(
        "Another system's lists, each with the date on which it was made.", "FILE", (), repeated=True
    )
    seeds: int = option("Fit with so many seeds, and widen the intervals by their spread.", "N", 1)
    audience: int | None = option("Also score audiences of so many users.", "N")
    audience_for: IdTable = option("The items that get one. By default, the 200 best sellers.", "FILE")
    split_by: Texts = option(
        "Also give the scores for each value of this attribute of the users or items.", "COLUMN", (), repeated=True
    )
    sample_ids: bool = option("Show the sample users' real ids in the page, and not numbers.", default=False)


@borrowing(ShopRules, but=["only"])  # which is the task's
class EvaluateOptions(BacktestOptions):
    """The options of `evaluate`."""


class ComparisonOptions(Margin, Catalogue, Measure):
    """The report."""

    history: Table = option("The log before the lists, by which users and items are put into segments.", "FILE")
    held_out: Table = option("The lists or audiences that --holdout kept back, for an experiment.", "FILE")
    holdout_seed: int | None = option("The one that drew them. By default, those below 10,000 are tried.", "N")
    where: Texts = option(
        "The items of a campaign whose audience is for a group.", "'category=toys'", (), repeated=True, top_level=False
    )


@borrowing(ReadOptions)
class CompareOptions(ComparisonOptions):
    """The options of `compare`."""
