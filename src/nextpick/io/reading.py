"""From what a user gives to a dataset for one task, with an account of what became of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from nextpick.data.account import Account
from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY, format_time
from nextpick.data.erasure import Erased
from nextpick.data.ids import Ids
from nextpick.errors import InputError
from nextpick.io.building import build_dataset
from nextpick.io.files.sources import TableSource, files_of, from_anywhere, read_parts, stated_rows
from nextpick.io.id_variants import count_unmatched
from nextpick.io.keyed_tables import read_attributes
from nextpick.io.lists import named
from nextpick.io.logs.inferring import NEEDED, read_events
from nextpick.io.logs.readings import Purpose, Reading
from nextpick.io.logs.user_attribute_changes import merged
from nextpick.io.logs.wide_holdings import as_long_log, is_wide
from nextpick.io.tables import file_options, stack
from nextpick.kernels.sparse import totals
from nextpick.options.reading import ReadOptions
from nextpick.questions import Question, gathering
from nextpick.runtime.executor import has_cluster, one_task
from nextpick.runtime.limits import check_log_fits
from nextpick.runtime.progress import counted, logger, stage
from nextpick.tasks.base import ANY, Task


@dataclass(frozen=True)
class Prepared:
    """A task bound to its data."""

    task: Task
    data: Dataset
    account: Account
    erased: Erased


def read_log(source: TableSource, task: Task, given: ReadOptions, purpose: Purpose) -> Reading:
    """A log in either form, long or wide, with any questions about it.

    Args:
        source: The files, query or frame to read.
        task: What is predicted. Only a task that counts in periods can read a wide log.
        given: What the user says of it.
        purpose: Whether the log is for a fit, an update or a request's history.
    """
    fitted = purpose.fitted
    parts = read_parts(source, file_options(fitted.schema.spec.overridden(given) if fitted else given))
    wide = bool(task.period_length) and is_wide(parts, given, purpose)
    purpose = replace(for_task(purpose, task), wide=wide)
    reading = read_events(parts, given, purpose)
    if fitted is None and reading.events.is_empty():
        reading.answered()
        reasons = "; ".join(f"{count:,} {description}" for description, count in reading.account.left_out.items())
        raise InputError(f"{reading.where} has no rows left: {reasons}. {NEEDED}")
    return as_long_log(reading, parts, fitted) if purpose.wide else reading


def for_task(purpose: Purpose, task: Task) -> Purpose:
    """The `purpose` with what a `task` wants of a log."""
    return replace(
        purpose,
        targets=tuple(name for name in task.targets if name != ANY),
        only_buying=task.only_buying,
        period=task.period_length,
        keeps_receipts=task.takes_cart and purpose.use != "history",
        keeps_shown=purpose.keeps_shown or task.follows_moments,
    )


def inferred_options(
    task: Task, given: ReadOptions, events: TableSource, items: TableSource | None, users: TableSource | None
) -> tuple[ReadOptions, list[Question]]:
    """What is `given`, with all that the files settle, and the questions. The arguments are those of `prepare`."""
    questions: list[Question] = []
    with gathering(questions):
        reading, _, _ = _read_all(task, given, Erased(), events, items, users)
        in_question = {name for question in reading.questions for answer in question.answers for name in answer}
        left_open = {*in_question, "status_col"}  # to name some marks would switch off any others of a later file
        settled = reading.spec.model_dump(include=ReadOptions.model_fields.keys() - left_open)
        return given.model_copy(update=settled), reading.questions
    return given, questions


def prepare(
    task: Task,
    given: ReadOptions,
    events: TableSource,
    items: TableSource | None,
    users: TableSource | None,
    erased: Erased,
    forget: pl.Series | None = None,
) -> Prepared:
    """Read all that a fit is given, and say what became of it.

    Args:
        task: What is predicted, to be bound to the data.
        given: How to read the log, and which checks to lift.
        events: The log.
        items: The catalogue, if any.
        users: The users' attributes, if any.
        erased: The users who were forgotten earlier, whose rows are left out.
        forget: The ids of further users to leave out and to record as erased.
    """
    if given.query is None:
        check_log_fits("The log", stated_rows(events))
    read = partial(_prepared, task, given, erased, forget)
    with stage("Reading the log"):
        prepared = _by_a_worker(read, events, items, users) or read(events, items, users)
    logger.info("%s", prepared.account)
    if not given.accepts("period"):
        prepared.task.check(prepared.data)
    return prepared


def _by_a_worker(read: Callable[..., Prepared], *sources: TableSource | None) -> Prepared | None:
    """None unless the sources are files, and a cluster's worker sees the same ones. No key or password goes there."""
    if not has_cluster() or any(files_of(source) is None for source in sources):
        return None
    paths = [None if source is None else from_anywhere(source) for source in sources]
    seen_here = list(map(files_of, paths))
    return one_task(lambda: read(*paths) if list(map(files_of, paths)) == seen_here else None)


def _prepared(
    task: Task,
    given: ReadOptions,
    erased: Erased,
    forget: pl.Series | None,
    events: TableSource,
    items: TableSource | None,
    users: TableSource | None,
) -> Prepared:
    reading, catalogue, user_table = _read_all(task, given, erased, events, items, users)
    reading.answered()
    if forget is not None:
        erased |= newly_erased(forget, Ids().extended(reading.rows["user"]), erased)
    reading = without_erased(reading, erased)
    if reading.events.is_empty():
        raise InputError("The log has no rows left without those of the erased users.")
    if user_table is not None:
        user_table = without_erased_rows(user_table, erased)
    user_table = merged(reading.attributes, user_table)
    task, data = task.bind(build_dataset(reading, catalogue, user_table, task.period_length, tuple(task.targets)))
    data = data.cut_off_at(task.now(data))
    return Prepared(task, data, _completed(reading.account, task, data), erased)


def _read_all(
    task: Task,
    given: ReadOptions,
    erased: Erased,
    events: TableSource,
    items: TableSource | None,
    users: TableSource | None,
) -> tuple[Reading, pl.DataFrame | None, pl.DataFrame | None]:
    """The log, the catalogue and the users. The log has the questions about all three."""
    reading = read_log(events, task, given, Purpose(names_items=items is None, erased=erased))
    catalogue = user_table = None
    with gathering(reading.questions):
        catalogue = _catalogue(items, reading)
    with gathering(reading.questions):
        user_table = None if users is None else read_attributes(users, "user", reading.spec)
    return reading, catalogue, user_table


def without_erased_rows(table: pl.DataFrame, erased: Erased) -> pl.DataFrame:
    """A `table` of users without those who are `erased`."""
    return table.filter(~erased.covers(table["user"])) if erased else table


def newly_erased(forget: pl.Series, users: Ids, erased: Erased) -> Erased:
    """The record of those to `forget` among the `users`.

    An id that they have only in another spelling is refused, unless it is `erased` already.
    """
    pending = forget.filter(~erased.covers(forget)).unique(maintain_order=True)
    unknown = count_unmatched(pending, users, "--forget", "user", any_affix=True)
    logger.info(f"Forgetting {counted(len(pending), 'more user')}, of whom the log has {len(pending) - unknown:,}")
    return Erased.of(forget, users.values)


def without_erased(reading: Reading, erased: Erased) -> Reading:
    """The `reading` without the `erased` users, of whom nothing is read again, whatever file still has them."""
    if not erased:
        return reading
    reading.account.count(int(erased.covers(reading.rows["user"]).sum()), "of erased users")
    return reading.filtered(lambda table: pl.Series(~erased.covers(table["user"])))


def _catalogue(items: TableSource | None, reading: Reading) -> pl.DataFrame | None:
    """In a wide log, a product that no one holds yet is still on offer."""
    table = None if items is None else read_attributes(items, "item", reading.spec)
    if table is not None and table.is_empty():
        raise InputError(f"{named(items, 'The items table')} has no rows.")
    if reading.presence is None:
        return table
    products = reading.events["item"].dtype.categories.to_frame("item")  # type: ignore[attr-defined]
    if table is None:
        return products
    is_unlisted = Ids().extended(table["item"]).encode(products["item"]) < 0
    return stack([table, products.filter(is_unlisted)])


def _completed(account: Account, task: Task, data: Dataset) -> Account:
    schema = data.schema
    observed = data.log if data.presence is None else data.presence
    account.users = int(np.count_nonzero(observed.lengths))
    account.items = int(np.count_nonzero(totals(data.log.item, None, len(data.items))))
    first, last = data.log.span
    if not schema.calendar:
        account.first = f"order {first // DAY}"
        account.last = f"order {last // DAY}"
    elif not account.first:
        account.first = format_time(first)
        account.last = format_time(last)
    buying = schema.owning if task.only_buying else schema.events_meaning("buy")
    others = [name for name in schema.events if name not in buying]
    if not schema.has_events:
        account.buying = "every row that is kept" if task.verb == Task.verb else ""
    elif buying:
        account.buying = " and ".join(buying) + (f", and not {', '.join(others)}" if others else "")
    return account
