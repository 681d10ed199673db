"""The windows to be judged on, and the data as it stood before each."""

from dataclasses import replace
from datetime import date

import polars as pl

from nextpick.data.dataset import Dataset
from nextpick.data.durations import format_time
from nextpick.data.snapshot import Snapshot
from nextpick.errors import InputError
from nextpick.io.cells.times import parse_times
from nextpick.io.cells.values import BadValue
from nextpick.tasks.base import Task
from nextpick.tasks.folds import Fold, folds_between

DEFAULT_FOLDS = 3
MAX_FOLDS = 100


def windows(data: Dataset, task: Task, count: int | None, cutoff: str | date | None) -> tuple[list[Fold], list[str]]:
    """The windows, latest first, and notes on them.

    Args:
        data: The whole log.
        task: Bound to `data`. It decides a window's length.
        count: How many, if not the default.
        cutoff: Where the first starts. By default, they end with the log.
    """
    if count is not None and not 1 <= count <= MAX_FOLDS:
        raise InputError(f"--folds must be between 1 and {MAX_FOLDS}, not {count}.")
    if cutoff is None:
        return task.folds(data, count or DEFAULT_FOLDS), []
    if not data.schema.calendar:
        raise InputError("--cutoff needs a time column. With only an order column, use --folds.")
    moments = task.moments_from(data, _moment(cutoff), count or 1)
    folds = folds_between(data.log, moments[::-1])
    if not folds:
        first = format_time(data.log.time.min())
        last = format_time(data.log.time.max())
        raise InputError(
            f"--cutoff {cutoff} needs events before it and just after it. The log is from {first} to {last}."
        )
    latest_start = folds[0].now
    latest_end = moments[moments.index(latest_start) + 1]
    if latest_end > task.now(data):
        return folds, [f"The log ends before the window from {format_time(latest_start)} does."]
    return folds, []


def past_of(data: Dataset, fold: Fold) -> Dataset:
    """The `data` as it stood at the `fold`'s start: without later events, periods and changes of attributes."""
    snapshot = Snapshot.of(data, fold.now, fold.known)
    users = data.user_attributes
    if users.dated:
        users = replace(users, table=users.table.filter(pl.col("time").to_physical() < fold.now))
    shown = None if data.shown is None else data.shown.between(data.shown.offsets[:-1], data.shown.before(fold.now))
    past = data.as_of(fold.now)
    return replace(past, log=snapshot.log, presence=snapshot.presence, user_attributes=users, shown=shown)


def _moment(cutoff: str | date) -> int:
    try:
        moment = parse_times(pl.Series("cutoff", [cutoff]))[0].to_physical()[0]
    except (BadValue, InputError):
        moment = None
    if moment is None:
        raise InputError(f"--cutoff is {cutoff!r}. Write it like 2024-05-21 or '2024-05-21 15:30'.")
    return int(moment)
