"""The lists that another system made, as they stood when each query was asked."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from nextpick.data.dataset import Dataset
from nextpick.data.durations import format_span, format_time
from nextpick.data.ids import UNKNOWN
from nextpick.data.queries import Queries
from nextpick.errors import InputError
from nextpick.io.files.sources import TableSource
from nextpick.io.id_variants import check_users, count_unmatched
from nextpick.io.lists import IN_FILE_ORDER, events_of, is_ordered, read_lists
from nextpick.kernels.arrays import NOTHING, Array, Ragged, offsets_of
from nextpick.kernels.sparse import Scored
from nextpick.tasks.base import ANY, Task

_LONG_AGO = -(2**62)
_NEVER_SOLD = 0.1  # of the rows; more suggest another catalogue or spelling
_SAME_RUN = 60_000  # milliseconds between the rows of one list
_ROWS_PER_PLACE = 1.5  # more than ties in one list would give


@dataclass(frozen=True)
class _Dated:
    """Lists, each with its user and the moment at which it was made, in the order of those moments."""

    made: pl.DataFrame
    lists: Ragged

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "_Dated":
        by_list = rows.sort("time", "user", maintain_order=True)
        made = by_list.group_by("time", "user", maintain_order=True).len()
        lists = Ragged(offsets_of(made["len"].to_numpy()), by_list["item"].to_numpy(writable=True))
        return cls(made.with_row_index("list"), lists)

    def standing(self, user: Array, now: Array) -> pl.DataFrame:
        """For each query, the `list` that stood at its time, or null, and the `time` of that."""
        asked = pl.DataFrame({"user": user, "now": now}).with_row_index("query").sort("now")
        found = asked.join_asof(self.made, left_on="now", right_on="time", by="user", check_sortedness=False)
        return found.sort("query")


@dataclass(frozen=True)
class Incumbent:
    """Another system's lists by target, under the `name` that the report gives them."""

    name: str
    by_target: dict[str, _Dated]
    is_dated: bool
    caveats: list[str]

    @classmethod
    def read(cls, name: str, source: TableSource, data: Dataset, task: Task, windows: int) -> "Incumbent":
        """From a `source` with this `name`, for so many `windows` of a `task` on the `data`."""
        rows = read_lists(source, name, data.schema.spec.changed(event_col=None), data.schema.calendar)
        if rows.is_empty():
            raise InputError(f"{name} has no lists.")
        is_dated = "time" in rows.columns
        if not is_dated:
            _check_undated(rows, name, windows, data.schema.calendar)
        check_users(rows["user"], data.users, name)
        count_unmatched(rows["item"], data.items, name, "item")
        item = data.items.encode(rows["item"])
        if (item == UNKNOWN).all():
            raise InputError(f"{name} names no item of the log, which has ids like {data.items.values[0]!r}.")
        caveats = [] if is_ordered(rows) else [f"{name} {IN_FILE_ORDER}."]
        strangers = rows["item"].filter(item == UNKNOWN).drop_nulls()
        if len(strangers) > _NEVER_SOLD * len(rows):
            share = len(strangers) / len(rows)
            caveats.append(f"{share:.0%} of the rows of {name} have items that the log lacks, like {strangers[0]!r}.")
        item[item == UNKNOWN] = len(data.items)  # it takes a place, and is never true
        item[rows["item"].is_null().to_numpy()] = NOTHING
        time = pl.col("time").to_physical() if is_dated else pl.lit(_LONG_AGO, pl.Int64)
        rows = rows.with_columns(user=data.users.encode(rows["user"]), item=item, time=time)
        rows = rows.filter(pl.col("user") != UNKNOWN)
        by_target = {
            target: _Dated.of(_with_one_time_a_list(_rows_for(target, rows, name), task)) for target in task.targets
        }
        return cls(name, by_target, is_dated, caveats)

    def lists(self, queries: Queries, target: str, otherwise: Ragged) -> Ragged:
        """The latest list for a `target` that each of the `queries` had, or else its row of `otherwise`."""
        dated = self.by_target[target]
        number = dated.standing(queries.user, queries.now)["list"].cast(pl.Int64).fill_null(UNKNOWN).to_numpy()
        stand_ins = otherwise.take(np.where(number == UNKNOWN, np.arange(len(number)), UNKNOWN))
        return Scored.unscored(dated.lists.take(number)).followed_by(Scored.unscored(stand_ins)).lists

    def coverage(self, window: str, user: Array, now: Array, target: str) -> str:
        """How many queries of a `window`, with their `user` and `now`, had a list for the `target`. Some must."""
        dated = self.by_target[target]
        standing = dated.standing(user, now).drop_nulls("list")
        if standing.is_empty():
            first = (
                f" Its first is of {format_time(dated.made['time'][0])}." if self.is_dated and len(dated.made) else ""
            )
            raise InputError(
                f'{self.name} has no list for any user of the window "{window}" from before their query.{first} '
                "Choose the windows with --cutoff and --folds."
            )
        note = f"{window}: {self.name} had a list for {len(standing):,} of {len(user):,} queries"
        if self.is_dated:
            age = np.median((standing["now"] - standing["time"]).to_numpy())
            note += f", typically {format_span(age)} old" if age else ", typically made at the time of asking"
        else:
            note += ", taken as made just before it"
        return note + ("." if len(standing) == len(user) else ". The others got the best sellers in its place.")


def _with_one_time_a_list(rows: pl.DataFrame, task: Task) -> pl.DataFrame:
    """A database may stamp each row as it is written. The list then stands from its last row's time."""
    gap = pl.col("time").diff().over("user")
    one_by_one = len(rows) < _ROWS_PER_PLACE * rows.select("user", "time").n_unique()
    continues = pl.lit(one_by_one and task.name != "session")  # a session gets a new list every few seconds
    if "rank" in rows.columns:
        step = pl.col("rank").diff().over("user")
        continues = (step > 0) | (continues & (step != 0))
    same_list = (gap == 0) | ((gap <= _SAME_RUN) & continues)
    in_time = rows.with_row_index("place").sort("user", "time", "place")
    numbered = in_time.with_columns(list=(~same_list.fill_null(False)).cum_sum())
    return numbered.with_columns(pl.col("time").max().over("list")).sort("place")


def _check_undated(rows: pl.DataFrame, name: str, windows: int, calendar: bool) -> None:
    advice = "Add a column `date` with the day on which each was made, or" if calendar else "So"
    places = rows.select(role for role in ("user", "event", "rank") if role in rows.columns)
    if "rank" in rows.columns and len(rows) >= _ROWS_PER_PLACE * places.n_unique() and rows["rank"].n_unique() > 1:
        raise InputError(f"{name} repeats its users' ranks, as several lists would. {advice} keep one for each user.")
    if windows > 1:
        raise InputError(f"{name} has lists with no dates, which fit only one window. {advice} give --folds 1.")


def _rows_for(target: str, rows: pl.DataFrame, name: str) -> pl.DataFrame:
    if "event" not in rows.columns:
        return rows
    events = events_of(rows)
    fitting = events if target == ANY else [event for event in events if event.casefold() == target.casefold()]
    if len(fitting) != 1:
        wanted = "one list for each user" if target == ANY else f"lists for {target!r}"
        raise InputError(f"{name} has lists for the events {', '.join(events)}, and the task needs {wanted}.")
    return rows.filter(pl.col("event").fill_null(fitting[0]) == fitting[0])
