"""Wide holdings, with a row for each user and period and a 0/1 column for each product, as a long log."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from nextpick.data.account import Account
from nextpick.data.columns import Columns, missing_column, require_column
from nextpick.data.dataset import Dataset
from nextpick.data.ids import Ids
from nextpick.data.periods import last_held
from nextpick.errors import InputError
from nextpick.io.cells.ids import check_undamaged, present_ids
from nextpick.io.cells.numbers import Decimals, to_attribute
from nextpick.io.cells.times import has_day_month_dates, parse_times
from nextpick.io.cells.values import BadValue, as_text, distinct_text, map_values
from nextpick.io.files.parts import Part
from nextpick.io.logs.changes import changes_only, packed
from nextpick.io.logs.cleaning import Purpose
from nextpick.io.logs.events import check_features, feature_names
from nextpick.io.logs.guests import find_guests, rows_by_user
from nextpick.io.logs.nesting import holds_events
from nextpick.io.logs.readings import Reading
from nextpick.io.tables import canonical_names, naming_the_file, stack, without_totals

_KEYS = ("user", "time")
_HELD = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
_MAX_SPELLINGS = 2 * len(_HELD)  # leaves room for other letter cases and for spaces
_MIN_DISTINCT_ROWS = 0.9  # below this share, the table is a long log whose item column was not recognised


def is_wide(parts: Sequence[Part], columns: Columns, purpose: Purpose) -> bool:
    """Whether the log's `parts` have no column of items. If the `purpose` is a fit, what `columns` names decides."""
    first = next((part for part in parts if part.table.height), parts[0])
    if purpose.use == "fit" and (columns.products or columns.item):
        return bool(columns.products)
    return bool(first.table.height) and not holds_events(first.table, columns)


def read_wide(given: Sequence[Part], columns: Columns, purpose: Purpose) -> Reading:
    """Read wide holdings as a long log, with an event for each product held in each period.

    Args:
        given: The log's files or frames.
        columns: What the user said of its columns. Those that come back also name the user and time that were found.
        purpose: Why it is read. The rows may continue a fitted model's histories.
    """
    fitted = purpose.fitted
    given = [part for part in given if part.table.height] or given[:1]
    check_features(list(given), columns.features if purpose.use == "fit" else ())
    where = given[0].where
    account = Account(rows=sum(part.table.height for part in given))
    # Reversed, so that the first file's spelling wins.
    spelling = {name.lower(): name for part in given[::-1] for name in part.table.columns}
    roles_by_part = [_key_columns(part, columns, training=fitted is None) for part in given]
    parts = [_with_keys(part, roles, account) for part, roles in zip(given, roles_by_part, strict=True)]
    roles = roles_by_part[0]

    with naming_the_file(parts, spelling | roles):
        table = stack([part.table for part in parts])
        day_month_open = has_day_month_dates(table["time"])
        times, time_format = parse_times(table["time"], columns.time_format)
        table = _usable_rows(table.with_columns(times), columns, purpose, account, where)
        products = _product_columns(table, columns, fitted, where, spelling)
        held = table.select(*_KEYS, *(_as_held(table[name]) for name in products))
        features = _feature_columns(table, products, columns, purpose)
        attributes = [packed(to_attribute(table[name], Decimals(tuple(given), columns.decimal))) for name in features]
    _note_columns(account, table, roles, products, features, spelling)

    item_of_column = {name: spelling.get(name, name) for name in products}
    if fitted is not None:
        known = {str(item).lower(): str(item) for item in fitted.items.values}
        absent = [name for name in known if name not in item_of_column]
        held = held.with_columns(pl.lit(None, pl.Boolean).alias(name) for name in absent)
        item_of_column |= known
    changes = changes_only(table.select(*_KEYS, *attributes)) if attributes else None
    held = _without_unknowns(held, item_of_column, fitted, account)
    events = _as_events(held, item_of_column)
    if fitted is None and events.is_empty():
        raise InputError(f"{where}: no product column holds a 1, so there is nothing to learn from.")

    found = columns.model_copy(update=roles | {"time_format": time_format, "header": ()})
    presence = held.select(_KEYS)
    return Reading(where, events, found, account, None, presence, changes, presence["user"], day_month_open)


def _usable_rows(table: pl.DataFrame, columns: Columns, purpose: Purpose, account: Account, where: str) -> pl.DataFrame:
    for key in _KEYS:
        table = account.drop(table, table[key].is_null(), f"with no {key}")
    if purpose.use != "history":
        table = _without_guests(table, columns, purpose.fitted, account)
    if table.is_empty():
        raise InputError(f"{where} has no rows with a user and a time.")
    return table


def _feature_columns(table: pl.DataFrame, products: list[str], columns: Columns, purpose: Purpose) -> list[str]:
    wanted = feature_names(columns, purpose, table.columns)
    taken = (*_KEYS, *products)
    return [name for name in table.columns if name in wanted and name not in taken]


def _note_columns(
    account: Account,
    table: pl.DataFrame,
    roles: dict[str, str],
    products: list[str],
    features: list[str],
    spelling: dict[str, str],
) -> None:
    """Record each column's use, under the file's own name for it."""
    account.columns = {name: role for role, name in roles.items()}
    account.columns |= {spelling.get(name, name): "product" for name in products}
    account.columns |= {spelling.get(name, name): "feature" for name in features}
    unused = table.drop(*_KEYS, *products, *features).columns
    account.unused_columns = [spelling.get(name, name) for name in unused]


def _with_keys(part: Part, roles: dict[str, str], account: Account) -> Part:
    table = part.table.rename(canonical_names(part.table.columns, roles, _KEYS))
    part = without_totals(replace(part, table=table), _KEYS, account)
    with naming_the_file([part], roles):
        users = present_ids(part.table["user"], part.typed)
        check_undamaged(users)
    return replace(part, table=part.table.with_columns(users))


def _without_guests(table: pl.DataFrame, columns: Columns, fitted: Dataset | None, account: Account) -> pl.DataFrame:
    counts = rows_by_user(table)
    known_users = fitted.users if fitted else Ids()
    guests = counts["user"].filter(find_guests(counts, columns.guests, known_users))
    if guests.is_empty():
        return table
    return account.drop(table, table["user"].is_in(guests.implode()), "of guests")


def _as_events(held: pl.DataFrame, item_of_column: dict[str, str]) -> pl.DataFrame:
    item_type = pl.Enum(sorted(item_of_column.values()))
    events = []
    for name, item in item_of_column.items():
        holders = held.select(_KEYS).filter(held[name])
        events.append(holders.select("user", pl.lit(item, item_type).alias("item"), "time"))
    return pl.concat(events)


def _key_columns(part: Part, columns: Columns, training: bool) -> dict[str, str]:
    return {role: require_column(part.table.columns, role, columns, part.where, strict=training) for role in _KEYS}


def _product_columns(
    table: pl.DataFrame, columns: Columns, fitted: Dataset | None, where: str, spelling: dict[str, str]
) -> list[str]:
    names = [name for name in table.columns if name not in _KEYS]
    given = list(spelling.values())
    matches = {pattern: _matching(names, pattern.lower()) for pattern in columns.products}
    chosen = {name for matched in matches.values() for name in matched}
    if fitted is not None:
        chosen |= {str(item).lower() for item in fitted.items.values} & set(names)
    elif unmatched := [pattern for pattern, matched in matches.items() if not matched]:
        raise InputError(f"{where} has no column like {unmatched[0]!r} (--products). It has: {', '.join(given)}.")
    if chosen:
        return sorted(chosen)
    looks_wide = fitted is None and table.select(_KEYS).n_unique() >= _MIN_DISTINCT_ROWS * len(table)
    if looks_wide and (binary := [spelling.get(name, name) for name in names if _is_binary(table[name])]):
        raise InputError(
            f"{where} has no item column, and these 0/1 columns: {', '.join(binary)}. Some may be flags of the "
            "customer, so name those that are products with --products, as in --products 'loan,card_*'."
        )
    raise InputError(f"{missing_column(given, 'item', where)} Or name its 0/1 product columns with --products.")


def _matching(names: list[str], pattern: str) -> list[str]:
    """A name with brackets does not match itself as a pattern."""
    return [name for name in names if name == pattern or fnmatchcase(name, pattern)]


def _is_binary(values: pl.Series) -> bool:
    distinct = distinct_text(values)
    return 0 < len(distinct) <= _MAX_SPELLINGS and _truths(distinct).count() == len(distinct)


def _truths(texts: pl.Series) -> pl.Series:
    return pl.Series([_HELD.get(text.strip().lower()) for text in texts], dtype=pl.Boolean)


def _as_held(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Boolean:
        return values
    distinct = distinct_text(values)
    truths = _truths(distinct)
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
