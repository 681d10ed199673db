"""Compare files of lists, however they were made, on one truth."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np
import polars as pl

from nextpick.arguments import CompareArguments
from nextpick.data.attributes import Attributes
from nextpick.data.columns import find_column
from nextpick.data.ids import UNKNOWN, Ids
from nextpick.data.read_spec import ReadSpec
from nextpick.errors import InputError
from nextpick.evaluation import accumulators
from nextpick.evaluation.accumulators import Accumulator, Sums, add, real_items
from nextpick.evaluation.aggregation import by_method_name, concluded
from nextpick.evaluation.experiment import Groups, experiment
from nextpick.evaluation.holdout_check import doubt_about_split
from nextpick.evaluation.money import Money, Sales, money_caveats
from nextpick.evaluation.report import Report
from nextpick.evaluation.results import Experiment
from nextpick.evaluation.scope import truth_scope
from nextpick.evaluation.scoring import Aligned, Event, purchases_alone
from nextpick.inference.audience import EXPECTED_BUYERS
from nextpick.inference.conditions import passing
from nextpick.io.files.parts import FileSettings
from nextpick.io.files.sources import TableSource, read_parts
from nextpick.io.id_lists import IdList, read_ids
from nextpick.io.id_variants import check_spelt_alike, check_users
from nextpick.io.keyed_tables import read_attributes, read_pairs
from nextpick.io.lists import IN_FILE_ORDER, events_of, is_ordered, named, read_lists
from nextpick.io.truths import read_truth
from nextpick.kernels.arrays import Array, Ragged
from nextpick.metrics import Metric
from nextpick.options.evaluating import CompareOptions
from nextpick.options.fitting import by_role
from nextpick.options.reading import ReadOptions
from nextpick.tasks.base import ANY


def compare(
    lists: Sequence[TableSource] | Mapping[str, TableSource],
    truth: TableSource,
    metric: str | None = None,
    *,
    users: IdList | None = None,
    columns: Mapping[str, str | None] | None = None,
    **options: Unpack[CompareArguments],
) -> Report:
    """Judge the first of some tables of lists against the best of the others, or read an experiment.

    Args:
        lists: Two or more tables of users and items, with any rank or score and event. A dict gives them names.
            With `held_out`, only one, which may also be a table of audiences.
        truth: What happened afterwards: users and items, with any event, price and quantity.
        metric: A name like "map@12". An experiment needs none.
        users: Everyone to score. By default, the users of all tables.
        columns: A table's own name for a role, as in `{"user": "CustomerID"}`.
        **options: Those of `nextpick compare`. `k` applies where the metric has no @k, and is by default the length
            of the longest list.
    """
    asked = CompareOptions.of(**by_role(columns) | options)
    k, targets, history, held_out = asked.k, asked.targets, asked.history, asked.held_out
    sources = by_method_name(lists, "table")
    is_experiment = held_out is not None
    if not sources or (len(sources) == 1) != is_experiment:
        raise InputError("Give two or more files of lists to compare, or one with the --held-out lists beside it.")
    if is_experiment and history is not None:
        raise InputError("An experiment's report has no segments, so leave --history out.")
    if not is_experiment and (asked.where or asked.holdout_seed is not None):
        raise InputError("--where and --holdout-seed are for an experiment, so give its --held-out file too.")
    if not is_experiment and metric is None:
        raise InputError("To compare files of lists, give a --metric, such as map@12.")
    metric = metric or "recall"  # of which an experiment reads only the k
    Metric.parse(metric, 1 if k is None else k)  # before the files are read
    given = ReadSpec.said(asked.part(ReadOptions))
    if held_out is not None:
        sources |= by_method_name(held_out, "held-out table", taken=sources)
    files = {name: _read_file(source, named(source, name), given, is_experiment) for name, source in sources.items()}
    tables = {name: file.table for name, file in files.items()}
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
    aligned = Aligned.of(tables, true_rows, metric, k, targets, everyone).by_product(asked.items, given)
    heaviest = _heaviest(aligned, paying)
    catalogue = _catalogue(asked.items, given, aligned.items)
    money = _money(aligned, heaviest, paying, catalogue, asked.margin)
    if is_experiment:
        is_campaign = any(file.is_audience for file in files.values())
        places = 0 if is_campaign else aligned.metric.k
        outcome = _experiment(aligned, heaviest, money, catalogue, asked, places)
        return Report(replace(outcome, caveats=[*outcome.caveats, *caveats]))

    caveats += _missing_lists(aligned, heaviest)
    caveats += [f"{name} {IN_FILE_ORDER}." for name, table in tables.items() if not is_ordered(table)]
    notes = ["Every row of --history is an event, whatever its kind, and makes its item a repeat for its user."]
    if history is None:
        notes = ["Give the earlier log as --history, to see new, light and heavy users, repeats and coverage."]
    accumulator = _accumulator(aligned, heaviest, money, None if history is None else read_pairs(history, given))
    weights = {event or ANY: weight for event, weight in aligned.weights.items()}
    results = concluded([accumulator], truth_scope(weights, heaviest), str(aligned.metric), notes)
    assert results is not None  # `Aligned` has found someone to score
    return Report(replace(results, caveats=[*caveats, *results.caveats]))


class _File(NamedTuple):
    """The rows of a file of lists, or of audiences."""

    table: pl.DataFrame
    is_audience: bool


def _read_file(source: TableSource, where: str, spec: ReadSpec, is_experiment: bool) -> _File:
    """A file with no items, such as a group's audience, can still say who was in an experiment."""
    parts = read_parts(source, FileSettings(spec.encoding))
    columns = parts[0].table.columns
    if is_experiment and columns and find_column(columns, "item", spec, where) is None:
        parts = [replace(part, table=part.table.with_columns(item=pl.lit(None, pl.String))) for part in parts]
    return _File(read_lists(parts, where, spec), EXPECTED_BUYERS in columns)


def _experiment(
    aligned: Aligned, event: Event, money: Money, catalogue: Attributes, asked: CompareOptions, k: int
) -> Experiment:
    """The first `k` places of a list count, or with 0 all."""
    sent, held_out = (by_event[event] for by_event in aligned.lists.values())
    groups = Groups(sent.lengths > 0, held_out.lengths > 0)
    ids = aligned.users.values
    doubt = doubt_about_split(ids.filter(groups.sent), ids.filter(groups.held_out), asked.holdout_seed)
    truth = aligned.truth(event)
    listed = real_items(sent, k).union(real_items(held_out, k))
    hits = _campaign_hits(listed, truth, catalogue, asked.where)
    outcome = experiment(groups, hits, truth, money, doubt)
    caveats = [*outcome.caveats, *_absent_groups(aligned, event), *money_caveats(money.counts)]
    if hits is None:
        caveats.append("The files name no items. To count those of the campaign, give --items and its --where.")
    if event is not None:
        caveats.append(f"Only the event {event!r} counts as taking an item.")
    return replace(outcome, caveats=caveats)


def _campaign_hits(listed: Ragged, truth: Ragged, catalogue: Attributes, where: Sequence[str]) -> Ragged | None:
    """The true items that were `listed`, or else that pass the conditions in `where`. None if neither names any."""
    if not where:
        return accumulators.hits_of(listed, truth) if len(listed.values) else None
    if len(listed.values):
        raise InputError("These files name their items, so leave --where out. It is for the audience of a group.")
    if not catalogue.table.width:
        raise InputError("--where needs the catalogue as --items.")
    passes = np.all([passing(condition, catalogue, len(catalogue.listed)) for condition in where], axis=0)
    return truth.where(passes[truth.values])


def _absent_groups(aligned: Aligned, event: Event) -> list[str]:
    came = aligned.truth(event).lengths > 0
    return [
        f"The truth has no user of {name}. Check that it covers both groups, and not only sales that came from a list."
        for name, by_event in aligned.lists.items()
        if not came[by_event[event].lengths > 0].any()
    ]


def _heaviest(aligned: Aligned, paying: list[str]) -> Event:
    """The event that the takings are about: of those with lists, the one that weighs most, and then a purchase."""
    judged = next(iter(aligned.lists.values()))
    return max(
        aligned.weights, key=lambda event: (len(judged[event].values) > 0, aligned.weights[event], event in paying)
    )


def _missing_lists(aligned: Aligned, event: Event) -> list[str]:
    counts = (aligned.truth(event).lengths > 0) | aligned.metric.counts_everyone
    has_list = {name: by_event[event].lengths > 0 for name, by_event in aligned.lists.items()}
    first, *others = has_list
    for name in others:
        if not (has_list[first] & has_list[name]).any():
            raise InputError(
                f"{first} and {name} have no user in common, so they cannot be compared user by user. "
                "If they are the two groups of an experiment, give the second as --held-out."
            )
    return [
        f"{name} has no list for {missing:,} of the {counts.sum():,} users who count, and is scored with an empty one."
        for name, is_listed in has_list.items()
        if (missing := np.count_nonzero(counts & ~is_listed))
    ]


def _money(aligned: Aligned, event: Event, paying: list[str], catalogue: Attributes, margin: str | None) -> Money:
    """Nothing is spent on a view or a cart."""
    rows = aligned.true_rows[event]
    if "event" in rows.columns:
        rows = rows.filter(pl.col("event").is_in(paying))
    quantity, price = (rows[name].to_numpy() if name in rows.columns else None for name in ("quantity", "price"))
    sales = Sales(
        query=rows["user"].to_numpy(writable=True), item=rows["item"].to_numpy(), quantity=quantity, price=price
    )
    margins = None if margin is None else _by_item(catalogue, margin.strip().lower())
    if margin is not None and margins is None:
        raise InputError(f"--margin needs --items with a column of numbers called {margin!r}.")
    return sales.money(len(aligned.users), len(aligned.items), _by_item(catalogue, "price"), margins)


def _catalogue(source: TableSource | None, spec: ReadSpec, items: Ids) -> Attributes:
    """A row for each of the `items`, and then the catalogue's others. Of dated rows, the latest counts."""
    if source is None:
        return Attributes(pl.DataFrame(), np.zeros(len(items), bool))
    rows = read_attributes(source, "item", spec)
    if "time" in rows.columns:
        rows = rows.sort("time").unique("item", keep="last", maintain_order=True)
    items = items.extended(rows["item"])
    codes = pl.DataFrame({"item": np.arange(len(items), dtype=np.int32)})
    table = codes.join(rows.with_columns(item=items.encode(rows["item"])), on="item", how="left", maintain_order="left")
    return Attributes(table.drop("item"), np.ones(len(items), bool))


def _by_item(catalogue: Attributes, name: str) -> Array | None:
    """None if there is no such column of numbers."""
    table = catalogue.table
    if name not in table.columns or not table[name].dtype.is_numeric():
        return None
    return table[name].cast(pl.Float64).to_numpy()


def _accumulator(aligned: Aligned, heaviest: Event, money: Money, history: pl.DataFrame | None) -> Accumulator:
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
        lists = {name: by_event[event] for name, by_event in aligned.lists.items()}
        parts[event or ANY] = accumulators.metric_parts(lists, truth, aligned.metric)
        listed = {name: real_items(rows, aligned.metric.k) for name, rows in lists.items()}
        add(sums, accumulators.contents(listed, truth, owned, n_items))
        if event == heaviest:
            takings = accumulators.takings(listed, truth, money)
    return Accumulator("All users", np.arange(users), lengths, parts, best_sellers, sums, takings, money.counts)
