"""OTTO's multi-objective recommender competition: nested JSON Lines in, three lists per session out."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import polars as pl

from nextpick.errors import InputError
from nextpick.evaluation import scoring
from nextpick.io.submissions import OTTO, layout_of
from nextpick.io.tables import read_table
from nextpick.recommender import Recommender
from nextpick.runtime.long_tables import Shelf, concatenated
from nextpick.runtime.progress import logger, stage

K = 20
WEIGHTS = {"clicks": 0.1, "carts": 0.3, "orders": 0.6}
# The competition's names, those that the organisers' split script writes, and those of the later full release.
_TRAIN = ("train.jsonl", "train_sessions.jsonl", "otto-recsys-train.jsonl")
_TEST = ("test.jsonl", "test_sessions.jsonl", "otto-recsys-test.jsonl")
_BATCH_BYTES = 32 << 20
_TYPE = pl.Enum(list(WEIGHTS))
_EVENT = pl.Struct({"aid": pl.Int32, "ts": pl.Int64, "type": pl.String})
_SESSION = pl.Schema({"session": pl.Int32(), "events": pl.List(_EVENT)})
_LABELS = pl.Struct({"clicks": pl.Int64, "carts": pl.List(pl.Int64), "orders": pl.List(pl.Int64)})


def solve(model: Recommender, folder: Path) -> Iterator[pl.DataFrame]:
    """Fit the `model` on the competition's `folder`, and return the submission's rows.

    Test sessions are cut short, so they would give false labels. They reach the signals, and not the rankers, whose
    folds take the same form.
    """
    train = _first_file(folder, _TRAIN)
    test = _first_file(folder, _TEST)
    if train is None:
        raise InputError(f"{folder} has none of {', '.join(_TRAIN)}.")
    if test is None:
        logger.warning("%s has no %s, so the lists are for the sessions of %s.", folder, _TEST[0], train.name)
        model.fit(read_sessions(train))
        return map(_submission_rows, model.recommend_batches())
    test_events = read_sessions(test)  # first, so that a bad file fails before the long fit
    train_events = read_sessions(train)
    model.task = model.task.model_copy(update={"cut_from": _test_start(train_events, test_events, test)})
    model.reading = model.reading.model_copy(update={"all_dates": True})
    model.fit([train_events, test_events])
    test_sessions = test_events["user"].unique(maintain_order=True)
    return map(_submission_rows, model.recommend_batches(test_sessions))


def _test_start(train_events: pl.DataFrame, test_events: pl.DataFrame, test: Path) -> int:
    """Folds end there, so that no cut session gives labels."""
    start = cast(int, test_events["time"].to_physical().min())
    if start <= cast(int, train_events["time"].to_physical().median()):
        raise InputError(
            f"{test} begins at {test_events['time'].min()!s}, before most of the train file's events. "
            "Its sessions must come from the time after them."
        )
    return min(start, cast(int, train_events["time"].to_physical().max()) + 1)


def _first_file(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def read_sessions(path: Path) -> pl.DataFrame:
    """The sessions in the file at `path`, as a log of 17 bytes an event. One batch of text is held at a time."""
    shelf = Shelf()
    parts = []
    first_line = 1
    try:
        with stage(f"Reading {path.name}"), path.open("rb") as stream:
            while lines := stream.readlines(_BATCH_BYTES):
                text = b"".join(line for line in lines if not line.isspace())
                if text:
                    events = _events(text)
                    if events is None:
                        raise InputError(f"{path}, {_first_fault(lines, first_line)}")
                    parts.append(shelf.put(events))
                first_line += len(lines)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
    if not parts:
        raise InputError(f"{path} has no sessions.")
    return concatenated(parts)


def _events(text: bytes) -> pl.DataFrame | None:
    """None if a line is faulty. An event that is no later than the one before moves to a millisecond after it."""
    position = pl.int_range(pl.len()) - pl.int_range(pl.len()).min().over("line")
    rising_time = (pl.col("ts") - pl.col("position")).cum_max().over("line") + pl.col("position")
    try:
        sessions = pl.read_ndjson(text, schema=_SESSION).with_row_index("line")
        if not (sessions["events"].list.len().fill_null(0) > 0).all():
            return None
        flat = sessions.explode("events").unnest("events").with_columns(position=position)
        events = flat.select(
            user="session",
            item="aid",
            time=rising_time.cast(pl.Datetime("ms")),
            event=pl.col("type").cast(_TYPE),
        )
    except pl.exceptions.PolarsError:
        return None
    if any(column.has_nulls() for column in events):
        return None
    return events


def _first_fault(lines: list[bytes], first_line: int) -> str:
    for number, line in enumerate(lines, first_line):
        if not line.isspace() and (fault := _fault(line)):
            return f"line {number}: {fault}."
    return f"lines {first_line} to {first_line + len(lines) - 1}: they cannot be read as sessions."


def _fault(line: bytes) -> str | None:
    try:
        session = json.loads(line)
    except ValueError:
        return f"{line[:40].decode(errors='replace').strip()!r} does not begin a whole line of JSON"
    events = session.get("events") if isinstance(session, dict) else None
    if not events or not isinstance(events, list) or not all(isinstance(event, dict) for event in events):
        return "'events' must be a list of one or more objects with aid, ts and type"
    numbers = [("session", session.get("session"), 31)]
    for event in events:
        if event.get("type") not in list(WEIGHTS):
            return f"'type' is {event.get('type')!r}, not one of {', '.join(WEIGHTS)}"
        numbers += [("aid", event.get("aid"), 31), ("ts", event.get("ts"), 63)]
    for name, value, bits in numbers:
        if type(value) is not int or abs(value) >= 2**bits:
            return f"{name!r} is {value!r}, not a whole number below 2^{bits}"
    return None


def _submission_rows(recs: pl.DataFrame) -> pl.DataFrame:
    lists = recs.group_by("user", "event", maintain_order=True).agg(labels=pl.col("item").cast(pl.String))
    return lists.select(session_type=pl.format("{}_{}", "user", "event"), labels=pl.col("labels").list.join(" "))


def score(submission: Path, labels: Path) -> scoring.Score:
    """The organisers' metric for a `submission`, against the `labels` in their test_labels.jsonl."""
    return scoring.score(_read_submission(submission), _read_labels(labels), f"pooled-recall@{K}", targets=WEIGHTS)


def _read_submission(path: Path) -> pl.DataFrame:
    table = read_table(path)
    if layout_of(table) != OTTO:
        raise InputError(f"{path} needs the columns session_type and labels. It has: {', '.join(table.columns)}.")
    table = OTTO.rows(table, str(path))
    forms = {"session_type": (rf"^\d+_({'|'.join(WEIGHTS)})$", "42_clicks"), "labels": (r"^[\d ]*$", "7 8 9")}
    for name, (form, example) in forms.items():
        wrong = table[name].filter(~table[name].str.contains(form))
        if len(wrong):
            raise InputError(f"{path}, column {name!r}: {wrong[0]!r} is not like {example!r}.")
    key = pl.col("session_type").str.split("_")
    lists = table.select(user=key.list.first(), event=key.list.last(), item=pl.col("labels").str.extract_all(r"\d+"))
    return lists.explode("item").drop_nulls()


def _read_labels(path: Path) -> pl.DataFrame:
    """The organisers' script takes a click on item 0 for no click, and so does this."""
    try:
        with path.open("rb") as stream:
            table = pl.read_ndjson(stream, schema={"session": pl.Int64, "labels": _LABELS})
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{path} cannot be read as OTTO's labels: {str(error).splitlines()[0]}") from error
    for column in table:
        if column.has_nulls():
            raise InputError(f"{path}, line {column.is_null().arg_true()[0] + 1}: there is no {column.name!r}.")
    table = table.unnest("labels").with_columns(clicks=pl.concat_list(pl.col("clicks").replace(0, None)))
    parts = [table.select(user="session", item=name, event=pl.lit(name)).explode("item") for name in WEIGHTS]
    return pl.concat(parts).drop_nulls()
