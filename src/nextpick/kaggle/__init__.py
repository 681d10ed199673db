"""Kaggle competitions: their own files in, their own submission format out. The engine between is the usual one."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from nextpick.errors import InputError
from nextpick.evaluation.scoring import Score
from nextpick.io.stores.downloads import local_path
from nextpick.io.writing import check_destination, write_table
from nextpick.kaggle import hm, instacart, otto, santander
from nextpick.model.summary import Summary
from nextpick.options.reading import NONE
from nextpick.recommender import Recommender
from nextpick.runtime.memory import within_memory
from nextpick.runtime.progress import logger
from nextpick.runtime.store_urls import store_url


class Competition(NamedTuple):
    """What is particular to one competition."""

    recommender: Callable[..., Recommender]  # with the competition's task and metric
    solve: Callable[[Recommender, Path], Iterator[pl.DataFrame]]  # fits on a folder, and gives the submission's rows
    score: Callable[[Path, Path], Score] | None = None  # a submission against the organisers' labels


COMPETITIONS = {
    "otto": Competition(partial(Recommender, "session", k=otto.K, targets=otto.WEIGHTS), otto.solve, otto.score),
    "hm": Competition(
        partial(Recommender, "purchase", k=hm.K, horizon="7d", metric="map", features=hm.FEATURES), hm.solve
    ),
    "instacart": Competition(
        partial(Recommender, "basket", metric="f1", only="repeats", features=instacart.FEATURES), instacart.solve
    ),
    "santander": Competition(
        partial(Recommender, "adoption", k=santander.K, period="1mo", products=santander.PRODUCTS), santander.solve
    ),
}


def submit(name: str, folder: str | Path, out: str | Path, **options: Any) -> Summary:
    """Fit on a competition's files, write its submission, and return the fit's summary.

    Args:
        name: A key of `COMPETITIONS`.
        folder: Holds the competition's unpacked files.
        out: The .csv file to write.
        options: `Recommender`'s preset, recipe, time budget, memory and seed.
    """
    if name not in COMPETITIONS:
        raise InputError(f"There is no competition {name!r}. Choose from {', '.join(COMPETITIONS)}.")
    if not store_url(folder) and not Path(folder).expanduser().is_dir():
        raise InputError(f"{folder} is not a folder. Give the one that holds the competition's unpacked files.")
    if Path(out).suffix.lower() != ".csv":
        raise InputError(f"{store_url(out) or out} must end in .csv, as Kaggle wants.")
    check_destination(out)
    competition = COMPETITIONS[name]
    model = competition.recommender(**options, guests=NONE, all_dates=True)  # the organisers have cleaned the files
    model.recipe.check()
    with local_path(folder) as files, within_memory(model.memory):
        rows = write_table(competition.solve(model, files), out)
    logger.info("Wrote %s rows to %s", f"{rows:,}", out)
    return model.summary
