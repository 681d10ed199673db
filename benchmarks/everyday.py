"""The other commands, and each format of reading and writing, on a small log and on one ten times as large."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import polars as pl
from measuring import Row, nextpick, timed

from nextpick import Query, write_lists
from nextpick.data.erasure import Erased
from nextpick.io.reading import prepare
from nextpick.io.writing import write_table
from nextpick.options.reading import ReadOptions
from nextpick.tasks import make_task

TASK = ("--task", "purchase", "--horizon", "7d", "--preset", "fast")
AUDIENCES = 100


def commands(log: Path, work: Path) -> dict[str, float]:
    """Seconds by command, with a model of all but the last week."""
    events = pl.read_parquet(log / "train")
    is_new = pl.col("time") > pl.col("time").max() - pl.duration(days=7)
    past, week, items, model, lists, out = (
        work / name for name in ("past.parquet", "week.parquet", "for.parquet", "model", "lists.parquet", "out.parquet")
    )
    events.filter(~is_new).write_parquet(past)
    events.filter(is_new).write_parquet(week)
    events["item"].value_counts(sort=True).head(AUDIENCES).select("item").write_parquet(items)
    catalogue = ("--items", log / "items.parquet")
    runs = {
        "fit": (past, *TASK, *catalogue, "--out", model),
        "recommend": (model, "--out", lists),
        "audience": (model, "--for", items, "-k", 200, "--out", out),
        "rank": (model, "--pairs", lists, "--out", out),
        "similar": (model, "--out", out),
        "evaluate": (log / "train", *TASK, *catalogue, "--folds", 1, "--out", work / "report"),
        "score": (lists, week, "--metric", "map@12"),
        "blend": (lists, lists, "--out", out),
        "update": (model, week),
        "info": (model,),
        "rollback": (model,),
    }
    return {name: nextpick(name, *arguments)[0] for name, arguments in runs.items()}


def reading(log: Path, work: Path) -> dict[str, float]:
    """Seconds by format, from the file to the encoded log."""
    events = pl.read_parquet(log / "train")
    events.write_csv(work / "log.csv")
    events.write_excel(work / "log.xlsx")
    with closing(sqlite3.connect(work / "log.db")) as database, database:
        database.execute(f"CREATE TABLE log ({', '.join(events.columns)})")
        database.executemany("INSERT INTO log VALUES (?, ?, ?, ?)", events.cast({"time": pl.String}).iter_rows())
    sources = {
        "Parquet": log / "train",
        "CSV": work / "log.csv",
        "a workbook": work / "log.xlsx",
        "SQLite": Query(f"sqlite:///{work / 'log.db'}", "SELECT * FROM log"),
    }
    read = partial(prepare, make_task("purchase"), ReadOptions(), items=None, users=None, erased=Erased())
    return {f"reading {name}": timed(partial(read, source), runs=2)[1] for name, source in sources.items()}


def writing(work: Path) -> dict[str, float]:
    """Seconds by format, for the lists of all users."""
    lists = pl.read_parquet(work / "lists.parquet")
    writers = {
        kind: partial(write_table, [lists], work / f"out.{kind}") for kind in ("parquet", "csv", "jsonl", "xlsx")
    }
    writers["SQLite"] = partial(write_lists, lists, f"sqlite:///{work / 'out.db'}", "lists")
    return {f"writing {name}": timed(write, runs=2)[1] for name, write in writers.items()}


def small_and_tenfold(work: Path, small: Path, large: Path) -> Iterator[Row]:
    nextpick("compile")
    seconds = []
    for log in (small, large):
        with tempfile.TemporaryDirectory(dir=work) as folder:
            seconds.append(commands(log, Path(folder)) | reading(log, Path(folder)) | writing(Path(folder)))
    less, more = seconds
    for name in less:
        yield {f"{name}, small s": less[name], "tenfold s": more[name], "ratio": more[name] / less[name]}
