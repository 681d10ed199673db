"""Compare files of lists, however they were made, on one truth."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np
import polars as pl

from nextpick.arguments import CompareArguments
from nextpick.data.ids import UNKNOWN, Ids
from nextpick.data.read_spec import ReadSpec
from nextpick.errors import InputError
from nextpick.evaluation import tallies
from nextpick.evaluation.concluding import by_method_name, concluded
from nextpick.evaluation.experiment import experiment
from nextpick.evaluation.report import Report
from nextpick.evaluation.scoring import Aligned, Event, purchases_alone
from nextpick.evaluation.tallies import Sales, Sums, Tally, add, real_items
from nextpick.io.files.sources import TableSource
from nextpick.io.id_lists import IdList, read_ids
from nextpick.io.keyed import read_attributes, read_pairs
from nextpick.io.lists import IN_FILE_ORDER, events_of, is_ordered, named, read_lists
from nextpick.io.truths import read_truth
from nextpick.io.twins import check_spelt_alike, check_users
from nextpick.kernels.arrays import Array, Ragged
from nextpick.kernels.sparse import Scored
from nextpick.metrics import Metric
from nextpick.options.evaluating import CompareOptions
from nextpick.options.fitting import by_role
from nextpick.options.reading import ReadOptions
from nextpick.runtime.progress import counted
from nextpick.tasks.base import ANY


def compare(
    lists: Sequence[TableSource] | Mapping[str, TableSource],
    truth: TableSource,
    metric: str,
    *,
    users: IdList | None = None,
    columns: Mapping[str, str | None] | None = None,
    **options: Unpack[CompareArguments],
) -> Report:
    """Judge the first of some tables of lists against the best of the others, or read an experiment.

    Args:
        lists: Two or more tables of users and items, with any rank or score and event. With `held_out`, only one.
            A dict gives them names.
        truth: What happened afterwards: users and items, with any event, price and quantity.
        metric: A name like "map@12".
        users: Everyone to score. By default, the users of all tables.
        columns: A table's own name for a role, as in `{"user": "CustomerID"}`.
        **options: Those of `nextpick compare`. `k` applies where the metric has no @k, and is by default the length
            of the longest list.
    """
    asked = CompareOptions.of(**by_role(columns) | options)
    k, targets, margin = asked.k, asked.targets, asked.margin
    history, items, held_out = asked.history, asked.items, asked.held_out
    sources = by_method_name(lists, "table")
    is_experiment = held_out is not None
    if not sources or (len(sources) == 1) != is_experiment:
        raise InputError("Give two or more files of lists to compare, or one with the --held-out lists beside it.")
    if is_experiment and history is not None:
        raise InputError("An experiment's report has no segments, so leave --history out.")
    Metric.parse(metric, 1 if k is None else k)  # before the files are read
    given = ReadSpec.said(asked.part(ReadOptions))
    if held_out is not None:
        sources |= by_method_name(held_out, "held-out table", taken=sources)
    tables = {name: read_lists(own, named(own, name), given) for name, own in sources.items()}
    truth_name = named(truth, "The truth table")
    everyone = read_ids(users, "user", given)
    true_rows, meanings = read_truth(truth, truth_name, given, tables.values(), targets or (), everyone)
    if true_rows.is_empty():
        raise InputError(f"{truth_name} has no rows to judge the lists by.")
    for name, table in tables.items():
        if table.is_empty():
            raise InputError(f"{name} has no lists.")
        check_spelt_alike(table, true_rows, name, "the truth")  # or it would lose for its zeros
    true_rows, caveats = purchases_alone(true_rows, meanings, tables.values(), targets)
    paying = [event for event in events_of(true_rows) if meanings.event_meaning(event) == "buy"]
    aligned = Aligned.of(tables, true_rows, metric, k, targets, everyone)
    heaviest = _heaviest(aligned, paying)
    money = _money(aligned, heaviest, paying, None if items is None else read_attributes(items, "item", given), margin)
    if is_experiment:
        sent, withheld = (own[heaviest] for own in aligned.lists.values())
        outcome = experiment(sent, withheld, aligned.truth(heaviest), money, aligned.metric.k)
        return Report(replace(outcome, caveats=[*caveats, *_absent_groups(aligned, heaviest)]))

    caveats += _missing_lists(aligned, heaviest)
    caveats += [f"{name} {IN_FILE_ORDER}." for name, table in tables.items() if not is_ordered(table)]
    if "revenue" in money and (unpriced := len(aligned.truth(heaviest).values) - len(money["revenue"].items)):
        caveats.append(f"The revenue leaves out {counted(unpriced, 'true item')} for which no price was paid.")
    notes = []
    if history is None:
        notes.append("Give the earlier log as --history, to see new, light and heavy users, repeats and coverage.")
    tally = _tally(aligned, heaviest, money, None if history is None else read_pairs(history, given))
    weights = {event or ANY: weight for event, weight in aligned.weights.items()}
    findings = concluded([tally], weights, str(aligned.metric), "in the time that the truth covers", notes)
    assert findings is not None  # `Aligned` has found someone to score
    return Report(replace(findings, caveats=caveats))


def _absent_groups(aligned: Aligned, event: Event) -> list[str]:
    came = aligned.truth(event).lengths > 0
    return [
        f"The truth has no user of {name}. Check that it covers both groups, and not only sales that came from a list."
        for name, own in aligned.lists.items()
        if not came[own[event].lengths > 0].any()
    ]


def _heaviest(aligned: Aligned, paying: list[str]) -> Event:
    """The event that the takings are about: of those with lists, the one that weighs most, and then a purchase."""
    judged = next(iter(aligned.lists.values()))
    return max(
        aligned.weights, key=lambda event: (len(judged[event].values) > 0, aligned.weights[event], event in paying)
    )


def _missing_lists(aligned: Aligned, event: Event) -> list[str]:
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


def _money(
    aligned: Aligned, event: Event, paying: list[str], catalogue: pl.DataFrame | None, margin: str | None
) -> dict[str, Scored]:
    """Nothing is spent on a view or a cart."""
    rows = aligned.true_rows[event]
    if "event" in rows.columns:
        rows = rows.filter(pl.col("event").is_in(paying))
    quantity, price = (rows[name].to_numpy() if name in rows.columns else None for name in ("quantity", "price"))
    sales = Sales(
        query=rows["user"].to_numpy(writable=True), item=rows["item"].to_numpy(), quantity=quantity, price=price
    )
    margins = None if margin is None else _by_item(catalogue, margin.strip().lower(), aligned.items)
    if margin is not None and margins is None:
        raise InputError(f"--margin needs --items with a column of numbers called {margin!r}.")
    return sales.money(len(aligned.users), len(aligned.items), _by_item(catalogue, "price", aligned.items), margins)


def _by_item(catalogue: pl.DataFrame | None, name: str, items: Ids) -> Array | None:
    """None if there is no such column of numbers. Of dated rows, the latest counts."""
    if catalogue is None or name not in catalogue.columns or not catalogue[name].dtype.is_numeric():
        return None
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
