"""New events, users and items for a fitted model, or users to forget."""

from dataclasses import dataclass, replace
from typing import TypeVar, cast

import numpy as np
import polars as pl

from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY, format_time
from nextpick.data.erasure import Erased
from nextpick.data.size import Size
from nextpick.data.visitors import VISITOR, sole_customers
from nextpick.errors import InputError
from nextpick.io.appending import extended_dataset
from nextpick.io.files.sources import TableSource
from nextpick.io.keyed_tables import Key, read_attributes
from nextpick.io.lists import named
from nextpick.io.logs.readings import Purpose, Reading
from nextpick.io.logs.update_checks import UpdateChecks
from nextpick.io.logs.user_attribute_changes import merged
from nextpick.io.reading import newly_erased, read_log, without_erased, without_erased_rows
from nextpick.io.table_updates import TableUpdate
from nextpick.live.folding import folded
from nextpick.live.journal import Journal
from nextpick.model.model import Model
from nextpick.model.pipeline import Pipeline
from nextpick.options.checks import refuse
from nextpick.options.reading import ReadOptions
from nextpick.questions import OpenQuestions, Question, gathering
from nextpick.runtime.memory import release_memory
from nextpick.runtime.progress import counted, logger, stage
from nextpick.signals import State
from nextpick.train.monitoring import with_checkup
from nextpick.train.planning.memory import fitting_in_memory
from nextpick.train.recalibrating import recalibrated
from nextpick.train.trainer import train

Said = TypeVar("Said", bound=ReadOptions)


@dataclass(frozen=True)
class UpdateInputs:
    """What a user gives to `update`.

    Attributes:
        events: New rows of the log.
        items: Item ids with their attributes.
        users: User ids with their attributes.
        forget: The ids of users to erase.
        readmit: The ids of erased users whose rows may be read again.
        given: What the user says of these files, which outranks the model's spec.
        retrain: Whether to train the rankers again too.
        journal: A server's, whose records are folded in after the files.
    """

    events: TableSource | None = None
    items: TableSource | None = None
    users: TableSource | None = None
    forget: pl.Series | None = None
    readmit: pl.Series | None = None
    given: ReadOptions = ReadOptions()  # noqa: RUF009 (frozen)
    retrain: bool = False
    journal: Journal | None = None


def updated(model: Model, update: UpdateInputs) -> Model:
    """The `model` after the `update`. Events that it has already are skipped, so a repeated update changes nothing."""
    model = with_erasures(model, update.forget, update.readmit)
    before = model.data
    reading, tables = _read(model, update)
    _check(model, reading, tables, update.given)
    data = _extended(before, reading, tables, update.given)
    if reading is not None:
        logger.info("%s", reading.account)
        model = replace(model, last_account=reading.account)
        if data.log.span[1] // DAY > before.log.span[1] // DAY:
            model = replace(model, summary=model.summary.model_copy(update={"rows_last_time": len(reading.rows)}))
    has_events = update.events is not None
    if update.journal is not None:
        with stage("Reading the journal"):
            model, data, reading = folded(model, data, update.journal)
        if reading is not None:
            logger.info("%s", reading.account)
            model = replace(model, last_account=reading.account)
            has_events = True
    if has_events and not update.given.accepts("period"):
        model.pipeline.task.check(data)
    _report_growth(before, data)
    if "item" in tables:
        logger.info("Took the attributes of %s", counted(tables["item"].rows["item"].n_unique(), "item"))
    del reading
    release_memory()
    model = with_checkup(model, data)
    if update.retrain:
        return _retrained(*_purged(model, data))
    if has_events:
        model = recalibrated(model, data)
    model, data = _purged(model, data)
    only_erases = not has_events and not tables
    return replace(_refitted(model, data), amends=(model.id or model.amends) if only_erases else None)


def with_erasures(model: Model, forget: pl.Series | None, readmit: pl.Series | None) -> Model:
    """The `model` with the user ids in `forget` recorded as erased, and those in `readmit` no longer so.

    The erased users' data is still there.
    """
    erase = Erased() if forget is None else newly_erased(forget, model.data.users, model.erased)
    if erase and model.data.sign_ins is not None:
        links = sole_customers(model.data.sign_ins)
        erase |= Erased.of(links[VISITOR].filter(erase.covers(links["user"])), model.data.users.values)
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


def _read(model: Model, update: UpdateInputs) -> tuple[Reading | None, dict[Key, TableUpdate]]:
    """The log and the tables, unless any of them raises a question."""
    data = model.data
    spec = data.schema.spec.overridden(update.given)
    questions: list[Question] = []
    reading = None
    if update.events is not None:
        purpose = Purpose("update", data, customers=data.users, erased=model.erased)
        with stage("Reading the log"), gathering(questions):
            reading = read_log(update.events, model.pipeline.task, update.given, purpose).answered()
            reading = without_erased(reading, model.erased)
    sides: dict[Key, tuple] = {
        "item": (update.items, data.items, data.item_attributes),
        "user": (update.users, data.users, data.user_attributes),
    }
    tables = {}
    for key, (source, ids, stored) in sides.items():
        if source is not None:
            with gathering(questions):
                rows = read_attributes(source, key, spec)
                rows = without_erased_rows(rows, model.erased) if key == "user" else rows
                tables[key] = TableUpdate(named(source, f"The {key}s table"), key, rows, ids, stored, spec)
                questions += tables[key].questions()
    if questions:
        raise OpenQuestions(questions)
    return reading, tables


def _check(model: Model, reading: Reading | None, tables: dict[Key, TableUpdate], given: ReadOptions) -> None:
    reasons = {check: reason for table in tables.values() for check, reason in table.reasons().items()}
    if reading is not None:
        order_assumed = reading.day_month_open and given.time_format in (None, model.data.schema.spec.time_format)
        comparison = UpdateChecks(reading, model.data, order_assumed, model.summary.rows_last_time)
        for name, check in comparison.checks().items():
            if not given.accepts(name) and (reason := check()):
                reasons[name] = f"{reading.where} is unlike the model's log: {reason}"
    refuse({name: reason for name, reason in reasons.items() if not given.accepts(name)})


def _extended(before: Dataset, reading: Reading | None, tables: dict[Key, TableUpdate], given: ReadOptions) -> Dataset:
    """With the new rows, and with the answers that hold for later files too."""
    spec = before.schema.spec
    before = before.with_spec(spec.with_meanings_of(reading.spec if reading else spec.overridden(given)))
    items, users = (tables[key].rows if key in tables else None for key in ("item", "user"))
    data = extended_dataset(before, reading, items, merged(reading.attributes if reading else None, users))
    if "item" in tables:
        data = replace(data, item_attributes=tables["item"].scoped(data.item_attributes, data.items))
    if "user" in tables:
        data = replace(data, user_attributes=tables["user"].scoped(data.user_attributes, data.users))
    if reading is not None and "time" in reading.rows.columns and len(reading.rows):
        times = reading.rows["time"].to_physical()
        reading.account.first, reading.account.last = (
            format_time(cast(int, time)) for time in (times.min(), times.max())
        )
    return data


def _report_growth(before: Dataset, data: Dataset) -> None:
    users = counted(len(data.users) - len(before.users), "user")
    items = counted(len(data.items) - len(before.items), "item")
    events = len(data.log) - len(before.log)
    if events >= 0:
        logger.info(f"Added {counted(events, 'event')}, {users} and {items}")
    else:
        logger.info(f"Added {users} and {items}; the log has {counted(-events, 'event')} fewer")
    for kind, ids, earlier in (("item", data.items, before.items), ("user", data.users, before.users)):
        if ids.values.dtype != earlier.values.dtype:
            logger.info(f"Some new {kind} ids are not numbers, so lists now give all {kind} ids as text.")


def holds_erased_ids(model: Model) -> bool:
    """Whether the `model` has one of its erased users, or names one among its guests or customers."""
    names_none = all(
        _without_erased_ids(said, model.erased) == said for said in (model.data.schema.spec, model.options.reading)
    )
    visitors = [] if model.data.sign_ins is None else [model.data.sign_ins[VISITOR]]
    return not names_none or any(model.erased.covers(ids).any() for ids in (model.data.users.values, *visitors))


def _purged(model: Model, data: Dataset) -> tuple[Model, Dataset]:
    """Both without the erased users. The model has a note that it had some."""
    if not holds_erased_ids(replace(model, data=data)):
        return model, data
    options = model.options.model_copy(update={"reading": _without_erased_ids(model.options.reading, model.erased)})
    data = data.with_spec(_without_erased_ids(data.schema.spec, model.erased))
    if data.sign_ins is not None:
        data = replace(data, sign_ins=data.sign_ins.filter(~model.erased.covers(data.sign_ins[VISITOR])))
    codes = np.flatnonzero(model.erased.covers(data.users.values))
    return replace(model, options=options, forgot=True), data.without_users(codes)


def _without_erased_ids(options: Said, erased: Erased) -> Said:
    lists = {name: pl.Series(getattr(options, name), dtype=pl.String) for name in ("guests", "customers")}
    return options.model_copy(update={name: tuple(ids.filter(~erased.covers(ids))) for name, ids in lists.items()})


def _retrained(model: Model, data: Dataset) -> Model:
    _check_not_empty(data)
    task = model.pipeline.task
    new = train(data.cut_off_at(task.now(data)), task, model.pipeline.recipe, model.options.seed, model.pipeline)
    logger.info("%s", new.summary)
    of_the_log = {"account": model.summary.account, "rows_last_time": model.summary.rows_last_time}
    summary = new.summary.model_copy(update=of_the_log)
    return replace(
        model, data=new.data, pipeline=new.pipeline, heads=new.heads, now=new.now, summary=summary, id=None, amends=None
    )


def _check_not_empty(data: Dataset) -> None:
    if not len(data.log):
        raise InputError("That would leave the model with no events. Delete its folder instead.")


def _refitted(model: Model, data: Dataset) -> Model:
    recipe = model.pipeline.recipe
    task = model.pipeline.task
    recipe.check()
    _check_not_empty(data)
    now = task.now(data)
    data = data.as_of(now)
    untouched = _untouched_states(model, data, now)
    touched = {name: signal for name, signal in recipe.signals.items() if name not in untouched}
    fitting, lines = fitting_in_memory(recipe.model_copy(update={"signals": touched}), Size.of(data))
    for line in lines:
        logger.info("%s", line)
    this_time = recipe.model_copy(update={"signals": recipe.signals | fitting.signals})
    pipeline = replace(
        Pipeline.fit_whole(this_time, task, data, untouched | model.pipeline.launches_state), recipe=recipe
    )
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
        name: model.pipeline.states[name]
        for name, signal in signals.items()
        if signal.cacheable and not signal.reads_attributes
    }
