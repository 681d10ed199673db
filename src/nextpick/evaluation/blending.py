"""One list from several tables of recommendations, however they were made."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Literal

import polars as pl

from nextpick.data.ids import Ids
from nextpick.data.read_spec import ReadSpec
from nextpick.decide.fusion import reciprocal_rank
from nextpick.errors import InputError
from nextpick.io.id_variants import misspelt, respelt
from nextpick.io.lists import named, read_lists
from nextpick.io.submissions import SubmissionFormat, layout_of
from nextpick.io.tables import TableSource, read_table
from nextpick.kernels.arrays import slices
from nextpick.options.reading import ReadOptions

_KEYS_AT_ONCE = 50_000
_ROUNDING = 1e-9


def blend(
    sources: Sequence[TableSource],
    weights: Sequence[float] | None = None,
    by: Literal["rank", "vote"] = "rank",
    k: int | None = None,
    reading: ReadOptions | None = None,
) -> pl.DataFrame:
    """Merge tables of recommendations. Remaining ties go to the earlier table.

    Args:
        sources: Tables of (user, item, [rank or score], [event]). One without events counts for every event.
            They may also all be submissions to one of the competitions, and then so is the result.
        weights: One for each table. By default, all are 1.
        by: By rank, an item gets weight / (10 + rank) from each list. By vote it gets the weight; ranks break ties.
        k: The length of a list. By default, that of the longest.
        reading: The names of columns that are not recognised.
    """
    weights = _checked_weights(weights, len(sources))
    if by not in ("rank", "vote"):
        raise InputError(f"Blend by rank or by vote, not by {by!r}.")
    if k is not None and k < 1:
        raise InputError(f"k must be a whole number from 1 up, not {k}.")
    wheres = [named(source, f"Table {number}") for number, source in enumerate(sources, 1)]
    tables = [read_table(source) for source in sources]
    for table, where in zip(tables, wheres, strict=True):
        if not table.columns:
            raise InputError(f"{where} is empty.")
    layouts = [layout_of(table) for table in tables]
    for where, layout in zip(wheres, layouts, strict=True):
        if layout != layouts[0]:
            kinds = [
                f"a submission to {kind.competition}" if kind else "a table of lists" for kind in (layouts[0], layout)
            ]
            raise InputError(f"{wheres[0]} is {kinds[0]}, and {where} is {kinds[1]}. Give files of one kind.")
    if layouts[0] is None:
        lists = [read_lists(table, where, ReadSpec.said(reading)) for table, where in zip(tables, wheres, strict=True)]
        _check_spelling(lists, wheres)
        return _blended(lists, weights, by, k)
    submissions = list(map(layouts[0].rows, tables, wheres))
    _check_spelling([layouts[0].lists(rows.head(_KEYS_AT_ONCE)) for rows in submissions], wheres)
    return _blended_submissions(layouts[0], submissions, weights, by, k)


def _check_spelling(tables: list[pl.DataFrame], wheres: list[str]) -> None:
    """An id that lost its zeros in one table would be listed twice."""
    for role in ("user", "item"):
        known = [Ids().extended(table[role]) for table in tables]
        for first, second in combinations(range(len(tables)), 2):
            if variants := respelt(known[second].values, known[first]):
                raise misspelt(variants, wheres[second], role, wheres[first])


def _blended_submissions(
    layout: SubmissionFormat, submissions: list[pl.DataFrame], weights: Sequence[float], by: str, k: int | None
) -> pl.DataFrame:
    """A few keys at a time, since a row for each item would take gigabytes."""
    keys = pl.concat([rows[layout.key] for rows in submissions]).unique(maintain_order=True).to_frame()
    aligned = [keys.join(rows, on=layout.key, how="left", maintain_order="left") for rows in submissions]
    longest = max(rows.select(pl.col(layout.items).str.count_matches(r"\S+").max()).item() or 1 for rows in aligned)
    pieces = []
    for part in slices(len(keys), _KEYS_AT_ONCE):
        lists = [layout.lists(rows[part]) for rows in aligned]
        if layout.is_set:  # every further item costs precision, so it needs half of the votes
            voted = _blended(lists, weights, "vote", k or longest * len(lists))
            best = voted.filter((2 * pl.col("score") >= sum(weights) - _ROUNDING) | (pl.col("rank") == 1))
        else:
            best = _blended(lists, weights, by, k or longest)
        pieces.append(layout.joined(best, keys[part].to_series()))
    return pl.concat(pieces)


def _blended(tables: list[pl.DataFrame], weights: Sequence[float], by: str, k: int | None) -> pl.DataFrame:
    users = Ids()
    items = Ids()
    for table in tables:
        users = users.extended(table["user"])
        items = items.extended(table["item"])
    events = [table.select("event").unique() for table in tables if "event" in table.columns]
    list_keys = ["user", "event"] if events else ["user"]

    parts = []
    for number, (table, weight) in enumerate(zip(tables, weights, strict=True)):
        if not weight:
            continue
        coded = table.with_columns(user=users.encode(table["user"]), item=items.encode(table["item"]))
        if events and "event" not in coded.columns:
            coded = coded.join(pl.concat(events).unique(), how="cross", maintain_order="left")
        distinct = coded.select(*list_keys, "item").unique(keep="first", maintain_order=True)
        parts.append(distinct.with_columns(place=_places(list_keys), table=number, weight=pl.lit(weight, pl.Float64)))
    longest = max(part.select(pl.col("place").max()).item() or 1 for part in parts)
    best = _ranked(pl.concat(parts), list_keys, by).filter(pl.col("rank") <= (k or longest))
    return best.select(
        users.decode(best["user"].to_numpy()).alias("user"),
        items.decode(best["item"].to_numpy()).alias("item"),
        "rank",
        pl.col(f"by_{by}").alias("score"),
        *list_keys[1:],
    )


def _places(list_keys: list[str]) -> pl.Expr:
    return pl.int_range(1, pl.len() + 1, dtype=pl.Int32).over(list_keys)


def _ranked(entries: pl.DataFrame, list_keys: list[str], by: str) -> pl.DataFrame:
    """Sums are rounded, so that the order of adding decides no tie."""
    totals = entries.group_by(*list_keys, "item").agg(
        pl.col("table", "place").first(),
        by_vote=pl.col("weight").sum().round_sig_figs(12),
        by_rank=reciprocal_rank(pl.col("place"), pl.col("weight")).sum().round_sig_figs(12),
    )
    ordered = totals.sort(*list_keys, -pl.col(f"by_{by}"), -pl.col("by_rank"), "table", "place")
    return ordered.with_columns(rank=_places(list_keys))


def _checked_weights(weights: Sequence[float] | None, count: int) -> Sequence[float]:
    if not count:
        raise InputError("There is nothing to blend. Give one or more recommendation files.")
    if weights is None:
        return [1.0] * count
    if len(weights) != count:
        raise InputError(f"Give one weight for each file: {count}, not {len(weights)}.")
    for weight in weights:
        if not 0 <= weight < math.inf:
            raise InputError(f"A weight must be a number from 0 up, not {weight}.")
    if not any(weights):
        raise InputError("At least one weight must be above 0.")
    return weights
