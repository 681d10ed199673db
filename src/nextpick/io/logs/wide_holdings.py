"""Wide holdings, with a row for each user and period and a 0/1 column for each product, as a long log."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from nextpick.data.account import Account
from nextpick.data.columns import ROLES, missing_column
from nextpick.data.dataset import Dataset
from nextpick.data.periods import last_held
from nextpick.data.vocabulary import bare_name
from nextpick.errors import InputError
from nextpick.io.cells.numbers import Decimals, to_attribute
from nextpick.io.cells.values import BadValue, as_text, distinct_text, looked_up, map_values
from nextpick.io.files.parts import Part
from nextpick.io.logs.nesting import holds_events
from nextpick.io.logs.readings import Purpose, Reading
from nextpick.io.logs.user_attribute_changes import changes_only, packed
from nextpick.io.tables import canonical_names, naming_the_file
from nextpick.options.reading import ReadOptions
from nextpick.questions import OpenQuestions, Question

_KEYS = ("user", "time")
_HELD = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}


def is_wide(parts: Sequence[Part], given: ReadOptions, purpose: Purpose) -> bool:
    """Whether the log's `parts` have no column of items. If the `purpose` is a fit, what is `given` decides."""
    first = next((part for part in parts if part.table.height), parts[0])
    if purpose.fitted is None and (given.products or given.item_col):
        return bool(given.products) and bool(first.table.height)
    item = given.item_col or (purpose.fitted.schema.spec.item_col if purpose.fitted else None)
    return bool(first.table.height) and not holds_events(first.table, item)


def as_long_log(reading: Reading, parts: Sequence[Part], fitted: Dataset | None) -> Reading:
    """Wide holdings with an event for each product held in each period.

    Args:
        reading: Their rows, with every column.
        parts: The files that those came from.
        fitted: The data that they continue, if any.
    """
    table = reading.events
    account = reading.account
    header = [name for part in parts[::-1] for name in part.table.columns]  # so that the first file's spelling wins
    spelling = {canonical: name for name, canonical in canonical_names(header, {}, ROLES).items()}
    spelling = {name: spelling.get(name, name) for name in table.columns if name not in _KEYS}
    products = _product_columns(reading, spelling, fitted)
    wanted = set(map(bare_name, fitted.further_columns if fitted else reading.spec.features))
    features = [
        name for name in spelling if name not in products and {bare_name(name), bare_name(spelling[name])} & wanted
    ]
    with naming_the_file([replace(parts[0], table=table)], spelling):
        held = table.select(*_KEYS, *(_as_held(table[name]) for name in products))
        decimals = Decimals(tuple(parts), reading.spec.decimal)
        attributes = [packed(to_attribute(table[name], decimals)) for name in features]
    account.columns = {name: role for name, role in account.columns.items() if role != "feature"}
    account.columns |= {spelling[name]: "product" for name in products}
    account.columns |= {spelling[name]: "feature" for name in features}
    account.unused_columns = [name for name in spelling.values() if name not in account.columns]

    item_of_column = {name: spelling[name] for name in products}
    if fitted is not None:
        known = {str(item).lower(): str(item) for item in fitted.items.values}
        absent = [name for name in known if name not in item_of_column]
        held = held.with_columns(pl.lit(None, pl.Boolean).alias(name) for name in absent)
        item_of_column |= known
    changes = changes_only(table.select(*_KEYS, *attributes)) if attributes else None
    held = _without_unknowns(held, item_of_column, fitted, account)
    events = _as_events(held, item_of_column)
    if fitted is None and events.is_empty():
        raise InputError(f"{reading.where}: no product column holds a 1, so there is nothing to learn from.")
    return replace(reading, events=events, presence=held.select(_KEYS), attributes=changes, asked=held["user"])


def _as_events(held: pl.DataFrame, item_of_column: dict[str, str]) -> pl.DataFrame:
    item_type = pl.Enum(sorted(item_of_column.values()))
    events = []
    for name, item in item_of_column.items():
        holders = held.select(_KEYS).filter(held[name])
        events.append(holders.select("user", pl.lit(item, item_type).alias("item"), "time"))
    return pl.concat(events)


def _product_columns(reading: Reading, spelling: dict[str, str], fitted: Dataset | None) -> list[str]:
    names = list(spelling)
    where = reading.where
    matches = {pattern: _matching(names, pattern.lower()) for pattern in reading.spec.products}
    chosen = {name for matched in matches.values() for name in matched}
    header = list(reading.account.columns)
    if fitted is not None:
        chosen |= {str(item).lower() for item in fitted.items.values} & set(names)
    elif unmatched := [pattern for pattern, matched in matches.items() if not matched]:
        raise InputError(f"{where} has no column like {unmatched[0]!r} (--products). It has: {', '.join(header)}.")
    if chosen:
        return sorted(chosen)
    text = f"{missing_column(header, 'item', where)} Or name its 0/1 product columns with --products."
    if binary := [spelling[name] for name in names if _is_binary(reading.events[name])]:
        question = Question(f"{text} Leave out those that are flags of the customer.", [{"products": binary}])
        raise OpenQuestions([*reading.questions, question])
    raise InputError(text)


def _matching(names: list[str], pattern: str) -> list[str]:
    """A name with brackets does not match itself as a pattern."""
    return [name for name in names if name == pattern or fnmatchcase(name, pattern)]


def _is_binary(values: pl.Series) -> bool:
    truths = looked_up(distinct_text(values).head(len(_HELD) + 1), _HELD)
    return len(truths) > 0 and not truths.has_nulls()


def _as_held(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Boolean:
        return values
    distinct = distinct_text(values)
    truths = looked_up(distinct, _HELD)
    if truths.has_nulls():
        raise BadValue(values.name, distinct.filter(truths.is_null()).min(), "is not 0, 1 or empty, as a product's is.")
    return map_values(as_text(values), distinct, truths)


def _without_unknowns(
    held: pl.DataFrame, item_of_column: dict[str, str], fitted: Dataset | None, account: Account
) -> pl.DataFrame:
    """An empty cell keeps the last known value. Where a 1 would then look newly taken, the row counts as missing."""
    patchy = [name for name in item_of_column if held[name].has_nulls()]
    if not patchy:
        return held
    has_gap = held.select(pl.any_horizontal(pl.col(patchy).is_null())).to_series()
    users = held["user"].filter(has_gap).unique()
    affected = held["user"].is_in(users.implode())
    rows = held.filter(affected).sort(_KEYS)
    stored = _stored_holdings(rows["user"], {name: item_of_column[name] for name in patchy}, fitted)
    filled = rows.with_columns(pl.col(name).forward_fill().over("user").fill_null(stored[name]) for name in patchy)

    same_user = rows["user"] == rows["user"].shift(-1)
    doubtful = pl.repeat(False, len(rows), eager=True)
    for name in patchy:
        assumed_not_held = rows[name].is_null() & ~filled[name]
        held_next = rows[name].shift(-1) & same_user
        doubtful |= (assumed_not_held & held_next).fill_null(False)
    filled = account.drop(filled, doubtful, "with an empty cell that hides when a product was taken up")
    return pl.concat([held.filter(~affected), filled])


def _stored_holdings(users: pl.Series, item_of_column: dict[str, str], fitted: Dataset | None) -> dict[str, pl.Series]:
    """For each product's column, whether each of the users held it when the model last saw them."""
    if fitted is None:
        return dict.fromkeys(item_of_column, pl.repeat(False, len(users), eager=True))
    codes = fitted.users.encode(users)
    presence = None if fitted.presence is None else fitted.presence.take(codes)
    next_period = np.full(len(users), fitted.log.step.max() + 1)
    held = last_held(fitted.log.take(codes), fitted.schema, presence, next_period)
    items = fitted.items.encode(pl.Series(list(item_of_column.values())))
    rows = np.arange(len(users))
    holdings = {}
    for name, item in zip(item_of_column, items, strict=True):
        is_known = item >= 0
        asked = np.full(len(rows), max(item, 0), np.int32)
        holdings[name] = pl.Series(held.contains(rows, asked) & is_known)
    return holdings
