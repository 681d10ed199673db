"""New events, users and items for a fitted model, or users to forget. The rankers stay as they are."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from nextpick.data.columns import Columns
from nextpick.data.dataset import Dataset
from nextpick.data.durations import format_time
from nextpick.data.erasure import Erased
from nextpick.data.size import Size
from nextpick.errors import InputError
from nextpick.io.building import extended_dataset
from nextpick.io.files.sources import TableSource
from nextpick.io.keyed import read_attributes
from nextpick.io.lists import named
from nextpick.io.logs import likeness
from nextpick.io.logs.changes import merged
from nextpick.io.logs.cleaning import Purpose
from nextpick.io.logs.readings import Reading
from nextpick.io.reading import newly_erased, read_log, read_users, without_erased
from nextpick.model.model import Model
from nextpick.model.pipeline import Pipeline
from nextpick.runtime.memory import release_memory
from nextpick.runtime.progress import counted, logger, stage
from nextpick.signals import State
from nextpick.train.checkups import with_checkup
from nextpick.train.planning.memory import fitting_in_memory


@dataclass(frozen=True)
class Update:
    """What a user gives to `update`.

    Attributes:
        events: New rows of the log.
        items: Item ids with their attributes.
        users: User ids with their attributes.
        forget: The ids of users to erase.
        readmit: The ids of erased users whose rows may be read again.
        given: Column names and reading options, which outrank the model's.
        all_dates: Keep rows that are dated far from the rest.
        force: Take rows that look incomplete, or unlike the model's log.
    """

    events: TableSource | None = None
    items: TableSource | None = None
    users: TableSource | None = None
    forget: pl.Series | None = None
    readmit: pl.Series | None = None
    given: Columns = Columns()  # noqa: RUF009 (frozen)
    all_dates: bool = False
    force: bool = False


def updated(model: Model, update: Update) -> Model:
    """The `model` after the `update`. Events that it has already are skipped, so a repeated update changes nothing."""
    model = with_erasures(model, update.forget, update.readmit)
    before = model.data
    columns = before.schema.columns.overridden(update.given)
    reading = None if update.events is None else _read(model, update, columns)
    items = None if update.items is None else read_attributes(update.items, "item", columns)
    users = read_users(update.users, columns, model.erased)
    if not update.force:
        if items is not None:
            likeness.check_spelling(items["item"], before.items, "item", named(update.items, "The items table"))
        if users is not None:
            likeness.check_spelling(users["user"], before.users, "user", named(update.users, "The users table"))
        if items is not None:
            likeness.check_attribute_names(items, before, named(update.items, "The items table"))
    users_in_log = reading.attributes if reading else None
    data = extended_dataset(before, reading, items, merged(users_in_log, users))
    if reading is not None:
        logger.info("%s", reading.account)
        if not update.force:
            model.pipeline.task.check(data)
    _report_growth(before, data)
    if items is not None:
        logger.info("Took the attributes of %s", counted(items["item"].n_unique(), "item"))
    del reading
    release_memory()
    model = with_checkup(model, data)
    model, data = _purged(model, data)
    only_erases = update.events is None and update.items is None and update.users is None
    return replace(_refitted(model, data), amends=(model.id or model.amends) if only_erases else None)


def with_erasures(model: Model, forget: pl.Series | None, readmit: pl.Series | None) -> Model:
    """The `model` with the user ids in `forget` recorded as erased, and those in `readmit` no longer so.

    The erased users' data is still there.
    """
    erase = Erased() if forget is None else newly_erased(forget, model.data.users, model.erased)
    lift = Erased()
    if readmit is not None:
        if erase.covers(readmit).any():
            raise InputError("A user is named both by --forget and by --readmit.")
        were_erased = model.erased.covers(readmit).sum()
        logger.info(f"Readmitting {were_erased:,} of {counted(len(readmit), 'listed user')}")
        lift = Erased.of(readmit)
    erased = (model.erased | erase) - lift
    readmitted = (model.readmitted | lift) - erase
    return replace(model, erased=erased, readmitted=readmitted, forgot=model.forgot or bool(erase))


def without_erased_users(model: Model) -> Model:
    """The `model` itself if it has none of its erased users, and else with its signals fitted without them."""
    model, data = _purged(model, model.data)
    return model if data is model.data else _refitted(model, data)


def _read(model: Model, update: Update, columns: Columns) -> Reading:
    assert update.events is not None
    data = model.data
    purpose = Purpose("update", data, update.given, unused_columns=model.unused_columns)
    with stage("Reading the log"):
        reading = read_log(update.events, model.pipeline.task, columns, purpose)
    reading = without_erased(reading, model.erased)
    where = reading.where
    rows = reading.events if reading.presence is None else reading.presence
    if data.schema.calendar and "time" in rows.columns:
        kept = rows if update.all_dates else likeness.without_late_strays(rows, data, reading.account)
        if kept is not rows:
            reading = reading.between(None, kept["time"].max()) if len(kept) else reading.filtered(_none)
        if not (update.force or update.all_dates):
            assumed = reading.day_month_open and not update.given.time_format
            likeness.check_dates(kept, data, where, order_assumed=assumed)
        if len(kept):
            times = kept["time"].to_physical().sort()
            reading.account.first = format_time(times[0])
            reading.account.last = format_time(times[-1])
    same_clock = ("time" in rows.columns) == data.schema.calendar
    if not update.force and len(reading.events) and same_clock:
        likeness.check_events_named(reading.events, data, where)
        likeness.check_ids(reading.events, data, where)
        likeness.check_overlap(reading.events, data, where)
        likeness.check_prices(reading.events, data, where)
    return reading


def _none(table: pl.DataFrame) -> pl.Series:
    return pl.repeat(False, len(table), eager=True)


def _report_growth(before: Dataset, data: Dataset) -> None:
    users = counted(len(data.users) - len(before.users), "user")
    items = counted(len(data.items) - len(before.items), "item")
    events = len(data.log) - len(before.log)
    if events >= 0:
        logger.info(f"Added {counted(events, 'event')}, {users} and {items}")
    else:
        logger.info(f"Added {users} and {items}; the log has {counted(-events, 'event')} fewer")
    if data.items.values.dtype != before.items.values.dtype:
        logger.info("Some new item ids are not numbers, so lists now give all item ids as text.")


def _purged(model: Model, data: Dataset) -> tuple[Model, Dataset]:
    """The data without the erased users, and the model with a note that it had some."""
    codes = np.flatnonzero(model.erased.covers(data.users.values))
    if not len(codes):
        return model, data
    return replace(model, forgot=True), data.without_users(codes)


def _refitted(model: Model, data: Dataset) -> Model:
    recipe = model.pipeline.recipe
    task = model.pipeline.task
    recipe.check()
    if not len(data.log):
        raise InputError("That would leave the model with no events. Delete its folder instead.")
    now = task.now(data)
    data = data.as_of(now)
    untouched = _untouched_states(model, data, now)
    touched = {name: signal for name, signal in recipe.signals.items() if name not in untouched}
    fitting, lines = fitting_in_memory(recipe.model_copy(update={"signals": touched}), Size.of(data))
    for line in lines:
        logger.info("%s", line)
    this_time = recipe.model_copy(update={"signals": recipe.signals | fitting.signals})
    pipeline = replace(Pipeline.fit_whole(this_time, task, data, untouched), recipe=recipe)
    return replace(model, data=data, now=now, pipeline=pipeline, id=None)


def _untouched_states(model: Model, data: Dataset, now: int) -> dict[str, State]:
    """Where only attributes have changed, the signals that read none would learn what they know."""
    before = model.data
    same_frame = (now, data.schema, len(data.items)) == (model.now, before.schema, len(before.items))
    same_presence = all(map(np.array_equal, data.presence or (), before.presence or ()))
    if not (same_frame and same_presence and data.log.equals(before.log)):
        return {}
    signals = model.pipeline.recipe.signals
    # A user's subclass may read more than its base does.
    return {
        name: model.pipeline.states[name] for name, own in signals.items() if own.cacheable and not own.reads_attributes
    }
