"""Compare files of lists, however they were made, on one truth."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import polars as pl

from nextpick.data.ids import UNKNOWN, Ids
from nextpick.errors import InputError
from nextpick.evaluation import tallies
from nextpick.evaluation.concluding import by_method_name, concluded, one_or_several
from nextpick.evaluation.experiment import experiment
from nextpick.evaluation.report import Report
from nextpick.evaluation.scoring import Aligned, Event
from nextpick.evaluation.tallies import Sales, Sums, Tally, add, real_items
from nextpick.io.files.sources import TableSource
from nextpick.io.id_lists import IdList, read_ids
from nextpick.io.keyed import read_attributes, read_pairs
from nextpick.io.lists import named, read_lists, read_truth
from nextpick.io.reading import given_columns
from nextpick.io.twins import check_users, find_affixed, find_twins, misspelt
from nextpick.kernels.arrays import Array, Ragged
from nextpick.kernels.sparse import Scored
from nextpick.metrics import Metric
from nextpick.runtime.progress import counted
from nextpick.tasks.base import ANY

_CHANCE_TWINS = 0.05  # of the items that match: a shop may have both 85123a and 85123A, and sell only one


def compare(
    lists: Sequence[TableSource],
    truth: TableSource,
    metric: str,
    *,
    k: int | None = None,
    targets: Mapping[str, float] | None = None,
    users: IdList | None = None,
    history: TableSource | None = None,
    items: TableSource | None = None,
    margin: str | None = None,
    held_out: TableSource | None = None,
    columns: Mapping[str, str | None] | None = None,
    encoding: str | None = None,
    decimal: Literal[".", ","] | None = None,
) -> Report:
    """Judge the first of some tables of lists against the best of the others, or read an experiment.

    Args:
        lists: Two or more tables of users and items, with any rank or score and event. With `held_out`, only one.
        truth: What happened afterwards: users and items, with any event, price and quantity.
        metric: A name like "map@12".
        k: Applies where the metric has no @k. By default, the longest list.
        targets: The events to score apart, each with its weight.
        users: Everyone to score. By default, the users of all tables.
        history: The log before the lists, by which users and items are put into segments.
        items: The catalogue, for prices that the truth lacks and for the margin.
        margin: The catalogue's column with the profit on a unit.
        held_out: The lists that a random share of the users did not get, from `recommend`'s holdout.
        columns: A table's own name for a role, as in `{"user": "CustomerID"}`.
        encoding: That of text files which are not Unicode.
        decimal: The decimal mark, for numbers like 1.200.
    """
    lists = one_or_several(lists)
    if len(lists) < 2 if held_out is None else len(lists) != 1:
        raise InputError("Give two or more files of lists to compare, or one with the --held-out lists beside it.")
    Metric.parse(metric, 1 if k is None else k)  # before the files are read
    given = given_columns(columns, encoding=encoding, decimal=decimal)
    sources = by_method_name(lists if held_out is None else [*lists, held_out], "table")
    tables = {name: read_lists(own, named(own, name), given) for name, own in sources.items()}
    true_rows = read_truth(truth, named(truth, "The truth table"), given, priced=True)
    _check_spelling(tables, true_rows)
    aligned = Aligned.of(tables, true_rows, metric, k, targets, read_ids(users, "user", given))
    heaviest = max(aligned.weights, key=aligned.weights.__getitem__)
    money = _money(aligned, heaviest, None if items is None else read_attributes(items, "item", given), margin)
    if held_out is not None:
        sent, withheld = (own[heaviest] for own in aligned.lists.values())
        return Report(experiment(sent, withheld, aligned.truth(heaviest), money, aligned.metric.k))

    notes = _notes_on_coverage(aligned, heaviest)
    if "revenue" in money and (unpriced := len(aligned.truth(heaviest).values) - len(money["revenue"].items)):
        notes.append(f"The revenue leaves out {counted(unpriced, 'true item')} with no price, or a price of 0.")
    if history is None:
        notes.append("Give the earlier log as --history, to see new, light and heavy users, repeats and coverage.")
    tally = _tally(aligned, heaviest, money, None if history is None else read_pairs(history, given))
    weights = {event or ANY: weight for event, weight in aligned.weights.items()}
    findings = concluded([tally], weights, str(aligned.metric), "in the time that the truth covers", notes)
    assert findings is not None  # `Aligned` has found someone to score
    return Report(findings)


def _check_spelling(tables: Mapping[str, pl.DataFrame], true_rows: pl.DataFrame) -> None:
    """A file that lost its zeros would lose the comparison."""
    true_users = Ids().extended(true_rows["user"])
    true_items = Ids().extended(true_rows["item"])
    for name, table in tables.items():
        if table.is_empty():
            raise InputError(f"{name} has no lists.")
        check_users(table["user"], true_users, name, "the truth")
        listed = table["item"].drop_nulls().unique(maintain_order=True)
        unknown = listed.filter(true_items.encode(listed) == UNKNOWN)
        twins = find_affixed(unknown, true_items) if 0 < len(unknown) == len(listed) else []
        twins = twins or find_twins(unknown, true_items)
        if len(twins) > _CHANCE_TWINS * (len(listed) - len(unknown)):
            raise misspelt(twins, name, "item", "the truth")


def _notes_on_coverage(aligned: Aligned, event: Event) -> list[str]:
    counts = (aligned.truth(event).lengths > 0) | aligned.metric.counts_everyone
    has_list = {name: own[event].lengths > 0 for name, own in aligned.lists.items()}
    first, *others = has_list
    for name in others:
        if not (has_list[first] & has_list[name]).any():
            raise InputError(
                f"{first} and {name} have no user in common, so they cannot be compared user by user. "
                "If they are the two groups of an experiment, give the second as --held-out."
            )
    return [
        f"{name} has no list for {missing:,} of the {counts.sum():,} users who count, and is scored with an empty one."
        for name, own in has_list.items()
        if (missing := np.count_nonzero(counts & ~own))
    ]


def _money(aligned: Aligned, event: Event, catalogue: pl.DataFrame | None, margin: str | None) -> dict[str, Scored]:
    rows = aligned.true_rows[event]
    item = rows["item"].to_numpy()
    unknown = np.full(len(rows), np.nan)
    quantity, price = (rows[name].to_numpy() if name in rows.columns else unknown for name in ("quantity", "price"))
    if catalogue is not None and "price" in catalogue.columns and catalogue["price"].dtype.is_numeric():
        price = np.where(np.isnan(price), _by_item(catalogue, "price", aligned.items)[item], price)
    margins = unknown
    if margin is not None:
        name = margin.strip().lower()
        if catalogue is None or name not in catalogue.columns or not catalogue[name].dtype.is_numeric():
            raise InputError(f"--margin needs --items with a column of numbers called {margin!r}.")
        margins = _by_item(catalogue, name, aligned.items)[item]
    sales = Sales(rows["user"].to_numpy(writable=True), item, quantity, price, margins)
    return sales.money(len(aligned.users), len(aligned.items))


def _by_item(catalogue: pl.DataFrame, name: str, items: Ids) -> Array:
    """Of dated rows, the latest counts."""
    if "time" in catalogue.columns:
        catalogue = catalogue.sort("time").unique("item", keep="last")
    values = np.full(len(items) + 1, np.nan)  # the last takes the items that no table names
    values[items.encode(catalogue["item"])] = catalogue[name].cast(pl.Float64).to_numpy()
    return values


def _tally(aligned: Aligned, heaviest: Event, money: dict[str, Scored], history: pl.DataFrame | None) -> Tally:
    users = len(aligned.users)
    n_items = len(aligned.items)
    owned = Ragged.empty(users)
    lengths = None
    best_sellers: Array = np.zeros(0, np.int32)
    if history is not None:
        check_users(history["user"], aligned.users, "--history", "the truth")
        items = aligned.items.extended(history["item"])
        n_items = len(items)
        user = aligned.users.encode(history["user"])
        item = items.encode(history["item"])
        is_scored = user != UNKNOWN
        owned = Ragged.distinct(user[is_scored], item[is_scored], users)
        lengths = np.bincount(user[is_scored], minlength=users)
        sales = np.bincount(item)
        best_sellers = np.argsort(-sales, kind="stable")[: np.count_nonzero(sales)]

    parts = {}
    sums: Sums = {}
    for event in aligned.weights:
        truth = aligned.truth(event)
        lists = {name: own[event] for name, own in aligned.lists.items()}
        parts[event or ANY] = tallies.metric_parts(lists, truth, aligned.metric)
        listed = {name: real_items(own, aligned.metric.k) for name, own in lists.items()}
        add(sums, tallies.contents(listed, truth, owned, n_items))
        if event == heaviest:
            add(sums, tallies.takings(listed, truth, money, n_items))
    return Tally("All users", np.arange(users), lengths, parts, best_sellers, sums)
