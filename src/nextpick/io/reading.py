"""From what a user gives to a dataset for one task, with an account of what became of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from nextpick.data.account import Account
from nextpick.data.columns import Columns
from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY, format_time
from nextpick.data.erasure import Erased
from nextpick.data.event_names import buying_events
from nextpick.data.ids import Ids
from nextpick.data.options import FitOptions
from nextpick.errors import InputError
from nextpick.io.building import build_dataset, period_of
from nextpick.io.files.sources import TableSource, files_of, from_anywhere, read_parts, stated_rows
from nextpick.io.keyed import read_attributes
from nextpick.io.lists import named
from nextpick.io.logs.changes import merged
from nextpick.io.logs.cleaning import Purpose
from nextpick.io.logs.events import read_events
from nextpick.io.logs.readings import Reading
from nextpick.io.logs.strays import without_strays
from nextpick.io.logs.wide import is_wide, read_wide
from nextpick.io.tables import file_options, stack
from nextpick.io.twins import count_unmatched
from nextpick.kernels.sparse import totals
from nextpick.options.reading import ReadOptions
from nextpick.questions import Question
from nextpick.runtime.executor import has_cluster, one_task
from nextpick.runtime.limits import check_log_fits
from nextpick.runtime.progress import counted, logger, stage
from nextpick.tasks.base import Task


@dataclass(frozen=True)
class Prepared:
    """A task bound to its data."""

    task: Task
    data: Dataset
    account: Account
    erased: Erased


def given_columns(given: ReadOptions) -> Columns:
    """The options that `Columns` has, of those that are `given`."""
    options = {name.removesuffix("_col"): value for name, value in given.given().items()}
    for name in ("products", "guests", "header"):
        if options.get(name) == ():
            raise InputError(f"--{name} names nothing. Write it like --{name} a,b.")
    if "status" in options:
        options["status"] = ",".join(options["status"])
    return Columns.model_validate({name: options[name] for name in options.keys() & Columns.model_fields.keys()})


def inferred_options(
    task: Task, given: ReadOptions, events: TableSource, items: TableSource | None, users: TableSource | None
) -> tuple[ReadOptions, list[Question]]:
    """What was `given` with all that the `events`, `items` and `users` settle for a `task`, and what stays open."""
    read_log(events, task, given_columns(given), Purpose(names_items=items is None))
    return given, []


def read_log(source: TableSource, task: Task, columns: Columns, purpose: Purpose) -> Reading:
    """A log in either form, long or wide.

    Args:
        source: The files, query or frame to read.
        task: What is predicted. Only a task that counts in periods can read a wide log.
        columns: What the user or a fitted model says of the log's columns.
        purpose: Whether the log is for a fit, an update or a request's history.
    """
    purpose = replace(
        purpose,
        targets=tuple(task.targets),
        only_buying=task.only_buying,
        of_holdings=bool(task.period_length),
        keeps_receipts=task.takes_cart and purpose.use != "history",
    )
    parts = read_parts(source, file_options(columns))
    if task.period_length and is_wide(parts, columns, purpose):
        return read_wide(parts, columns, purpose)
    return read_events(parts, columns, purpose)


def prepare(
    task: Task,
    options: FitOptions,
    events: TableSource,
    items: TableSource | None,
    users: TableSource | None,
    erased: Erased,
    forget: pl.Series | None = None,
) -> Prepared:
    """Read all that a fit is given, and say what became of it.

    Args:
        task: What is predicted, to be bound to the data.
        options: How to read the log, and which checks to skip.
        events: The log.
        items: The catalogue, if any.
        users: The users' attributes, if any.
        erased: The users who were forgotten earlier, whose rows are left out.
        forget: The ids of further users to leave out and to record as erased.
    """
    check_log_fits("The log", stated_rows(events))
    read = partial(_prepared, task, options, erased, forget)
    with stage("Reading the log"):
        prepared = _by_a_worker(read, events, items, users) or read(events, items, users)
    logger.info("%s", prepared.account)
    if not options.force:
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
    options: FitOptions,
    erased: Erased,
    forget: pl.Series | None,
    events: TableSource,
    items: TableSource | None,
    users: TableSource | None,
) -> Prepared:
    reading = read_log(events, task, options.columns, Purpose(names_items=items is None))
    if forget is not None:
        rows = reading.events if reading.presence is None else reading.presence
        erased |= newly_erased(forget, Ids().extended(rows["user"]), erased)
        del rows
    reading = without_erased(reading, erased)
    if "time" in reading.events.columns and not options.all_dates:
        reading = _without_strays(reading, task)
    if reading.events.is_empty():
        raise InputError("The log has no rows left without those of the erased users.")
    catalogue = _catalogue(items, reading)
    user_table = merged(reading.attributes, read_users(users, reading.columns, erased))
    task, data = task.bind(build_dataset(reading, catalogue, user_table, task.period_length, tuple(task.targets)))
    data = data.cut_off_at(task.now(data))
    return Prepared(task, data, _completed(reading.account, task, data), erased)


def read_users(source: TableSource | None, columns: Columns, erased: Erased) -> pl.DataFrame | None:
    """The users' attributes in `source`, read by the log's `columns`, without those who are `erased`."""
    if source is None:
        return None
    table = read_attributes(source, "user", columns)
    return table.filter(~erased.covers(table["user"])) if erased else table


def newly_erased(forget: pl.Series, users: Ids, erased: Erased) -> Erased:
    """The record of those to `forget` among the `users`.

    An id that they have only in another spelling is refused, unless it is `erased` already.
    """
    pending = forget.filter(~erased.covers(forget)).unique(maintain_order=True)
    unknown = count_unmatched(pending, users, "--forget", "user")
    logger.info(f"Forgetting {counted(len(pending), 'more user')}, of whom the log has {len(pending) - unknown:,}")
    return Erased.of(forget, users.values)


def without_erased(reading: Reading, erased: Erased) -> Reading:
    """The `reading` without the `erased` users, of whom nothing is read again, whatever file still has them."""
    if not erased:
        return reading
    rows = reading.events if reading.presence is None else reading.presence
    reading.account.count(int(erased.covers(rows["user"]).sum()), "of erased users")
    return reading.filtered(lambda table: pl.Series(~erased.covers(table["user"])))


def _without_strays(reading: Reading, task: Task) -> Reading:
    rows = reading.events if reading.presence is None else reading.presence
    if rows.is_empty():
        return reading
    period = period_of(rows, task.period_length) if task.period_length else None
    kept = without_strays(rows, period, reading.account)
    return reading if kept is rows else reading.between(kept["time"].min(), kept["time"].max())


def _catalogue(items: TableSource | None, reading: Reading) -> pl.DataFrame | None:
    """In a wide log, a product that no one holds yet is still on offer."""
    table = None if items is None else read_attributes(items, "item", reading.columns)
    if table is not None and table.is_empty():
        raise InputError(f"{named(items, 'The items table')} has no rows.")
    if reading.presence is None:
        return table
    products = reading.events["item"].dtype.categories.to_frame("item")  # type: ignore[attr-defined]
    if table is None:
        return products
    return stack([table, products.filter(Ids().extended(table["item"]).encode(products["item"]) < 0)])


def _completed(account: Account, task: Task, data: Dataset) -> Account:
    schema = data.schema
    if data.presence is None:
        account.users = int(np.count_nonzero(data.log.lengths))
    else:
        account.users = int(np.count_nonzero(data.presence.lengths))
    account.items = int(np.count_nonzero(totals(data.log.item, None, len(data.items))))
    first, last = data.log.span
    if not schema.calendar:
        account.first = f"order {first // DAY}"
        account.last = f"order {last // DAY}"
    elif not account.first:
        account.first = format_time(first)
        account.last = format_time(last)
    buying = schema.owning if task.only_buying else buying_events(schema.events)
    others = [name for name in schema.events if name not in buying]
    if not schema.has_events:
        account.buying = "every row that is kept" if task.verb == Task.verb else ""
    elif buying:
        account.buying = " and ".join(buying) + (f", and not {', '.join(others)}" if others else "")
    return account
