"""Wide holdings, with a row for each user and period and a 0/1 column for each product, as a long log."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from nextpick.data.account import Account
from nextpick.data.columns import Columns, find_named, find_usual, missing_column, unknown_column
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
_MIN_DISTINCT_ROWS = 0.9  # below this share, the table is a long log whose item column was not recognised


def is_wide(parts: Sequence[Part], columns: Columns, purpose: Purpose) -> bool:
    """Whether the log has no column of items."""
    first = next((part for part in parts if part.table.height), parts[0])
    if purpose.use == "fit" and (columns.products or columns.item):
        return bool(columns.products)
    return bool(first.table.height) and not holds_events(first.table, columns)


def read_wide(given: Sequence[Part], columns: Columns, purpose: Purpose) -> Reading:
    """The rows may continue a fitted model's histories. The columns that come back name the products."""
    fitted = purpose.fitted
    given = [part for part in given if part.table.height] or given[:1]
    check_features(list(given), columns.features if purpose.use == "fit" else ())
    where = given[0].where
    account = Account(rows=sum(part.table.height for part in given))
    spelling = {name.lower(): name for part in given[::-1] for name in part.table.columns}
    roles = [_key_columns(part, columns, training=fitted is None) for part in given]
    parts = [_with_keys(part, own, account) for part, own in zip(given, roles, strict=True)]
    with naming_the_file(parts, spelling | roles[0]):
        table = stack([part.table for part in parts])
        day_month_open = has_day_month_dates(table["time"])
        times, time_format = parse_times(table["time"], columns.time_format)
        table = table.with_columns(times)
        for key in _KEYS:
            table = account.drop(table, table[key].is_null(), f"with no {key}")
        if purpose.use != "history":
            table = _without_guests(table, columns, fitted, account)
        if table.is_empty():
            raise InputError(f"{where} has no rows with a user and a time.")
        products = _product_columns(table, columns, fitted, where, spelling)
        held = table.select(*_KEYS, *(_as_held(table[name]) for name in products))
        features = feature_names(columns, purpose, table.columns)
        used = [name for name in table.columns if name in features and name not in (*_KEYS, *products)]
        others = [packed(to_attribute(table[name], Decimals(tuple(given), columns.decimal))) for name in used]
    names = {name: spelling.get(name, name) for name in products}
    account.columns = {name: role for role, name in roles[0].items()} | dict.fromkeys(names.values(), "product")
    account.columns |= {spelling.get(name, name): "feature" for name in used}
    account.unused_columns = [spelling.get(name, name) for name in table.drop(*_KEYS, *products, *used).columns]
    if fitted is not None:
        known = {str(item).lower(): str(item) for item in fitted.items.values}
        held = held.with_columns(pl.lit(None, pl.Boolean).alias(name) for name in known if name not in names)
        names |= known
    attributes = changes_only(table.select(*_KEYS, *others)) if others else None
    held = _without_unknowns(held, names, fitted, account)
    events = _as_events(held, names)
    if fitted is None and events.is_empty():
        raise InputError(f"{where}: no product column holds a 1, so there is nothing to learn from.")
    found = columns.model_copy(update=roles[0] | {"time_format": time_format, "header": ()})
    presence = held.select(_KEYS)
    return Reading(where, events, found, account, None, presence, attributes, presence["user"], day_month_open)


def _with_keys(part: Part, roles: dict[str, str], account: Account) -> Part:
    table = part.table.rename(canonical_names(part.table.columns, roles, _KEYS))
    part = without_totals(replace(part, table=table), _KEYS, account)
    with naming_the_file([part], roles):
        users = present_ids(part.table["user"], part.typed)
        check_undamaged(users)
    return replace(part, table=part.table.with_columns(users))


def _without_guests(table: pl.DataFrame, columns: Columns, fitted: Dataset | None, account: Account) -> pl.DataFrame:
    counts = rows_by_user(table)
    guests = counts["user"].filter(find_guests(counts, columns.guests, fitted.users if fitted else Ids()))
    return account.drop(table, table["user"].is_in(guests.implode()), "of guests") if len(guests) else table


def _as_events(held: pl.DataFrame, names: dict[str, str]) -> pl.DataFrame:
    kinds = pl.Enum(sorted(names.values()))
    return pl.concat(
        held.select(_KEYS).filter(held[name]).select("user", pl.lit(item, kinds).alias("item"), "time")
        for name, item in names.items()
    )


def _key_columns(part: Part, columns: Columns, training: bool) -> dict[str, str]:
    names, found = part.table.columns, {}
    for role in _KEYS:
        wanted = getattr(columns, role)
        name = find_named(names, wanted)
        if wanted and training and not name:
            raise unknown_column(names, role, wanted, part.where)
        if not (name := name or find_usual(names, role, part.where)):
            raise missing_column(names, role, part.where)
        found[role] = name
    return found


def _product_columns(
    table: pl.DataFrame, columns: Columns, fitted: Dataset | None, where: str, spelling: dict[str, str]
) -> list[str]:
    names = [name for name in table.columns if name not in _KEYS]
    given = list(spelling.values())
    matches = {p: [n for n in names if n == p.lower() or fnmatchcase(n, p.lower())] for p in columns.products}
    chosen = {name for own in matches.values() for name in own}
    if fitted is not None:
        chosen |= {str(item).lower() for item in fitted.items.values} & set(names)
    elif unmatched := [pattern for pattern, own in matches.items() if not own]:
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


def _is_binary(values: pl.Series) -> bool:
    distinct = distinct_text(values)
    return 0 < len(distinct) <= 2 * len(_HELD) and _truths(distinct).count() == len(distinct)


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
    held: pl.DataFrame, names: dict[str, str], fitted: Dataset | None, account: Account
) -> pl.DataFrame:
    """An empty cell keeps the last known value. Where a 1 would then look newly taken, the row counts as missing."""
    patchy = [name for name in names if held[name].has_nulls()]
    if not patchy:
        return held
    users = held["user"].filter(held.select(pl.any_horizontal(pl.col(patchy).is_null())).to_series()).unique()
    affected = held["user"].is_in(users.implode())
    rows = held.filter(affected).sort(_KEYS)
    stored = _stored_holdings(rows["user"], {name: names[name] for name in patchy}, fitted)
    filled = rows.with_columns(pl.col(name).forward_fill().over("user").fill_null(stored[name]) for name in patchy)
    same_user, doubtful = rows["user"] == rows["user"].shift(-1), pl.repeat(False, len(rows), eager=True)
    for name in patchy:
        doubtful |= (rows[name].is_null() & ~filled[name] & rows[name].shift(-1) & same_user).fill_null(False)
    filled = account.drop(filled, doubtful, "with an empty cell that hides when a product was taken up")
    return pl.concat([held.filter(~affected), filled])


def _stored_holdings(users: pl.Series, names: dict[str, str], fitted: Dataset | None) -> dict[str, pl.Series]:
    """For each product's column, whether each of the users held it when the model last saw them."""
    if fitted is None:
        return dict.fromkeys(names, pl.repeat(False, len(users), eager=True))
    codes, rows = fitted.users.encode(users), np.arange(len(users))
    presence = None if fitted.presence is None else fitted.presence.take(codes)
    held = last_held(fitted.log.take(codes), fitted.schema, presence, np.full(len(users), fitted.log.step.max() + 1))
    items = fitted.items.encode(pl.Series(list(names.values())))
    return {
        name: pl.Series(held.contains(rows, np.full(len(rows), max(item, 0), np.int32)) & (item >= 0))
        for name, item in zip(names, items, strict=True)
    }
