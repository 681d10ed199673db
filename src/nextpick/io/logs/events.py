"""A user's log to the one frame that the rest of the package reads."""

from dataclasses import replace

import polars as pl

from nextpick.data.account import Account
from nextpick.data.columns import NONE, ROLES, Columns, find_named, listing, unknown_column, usual_names
from nextpick.errors import InputError
from nextpick.io.cells.ids import check_undamaged, present_ids
from nextpick.io.cells.numbers import Decimals
from nextpick.io.cells.times import TIME
from nextpick.io.files.parts import Part
from nextpick.io.files.sources import TableSource, read_parts
from nextpick.io.logs.cleaning import Cleaning, Purpose
from nextpick.io.logs.nesting import flattened
from nextpick.io.logs.readings import Reading
from nextpick.io.logs.roles import Expectations, check_guesses, find_item_name, find_roles
from nextpick.io.logs.statuses import MARKS, Marks, find_marks
from nextpick.io.tables import canonical_names, file_options, naming_the_file, stack, with_attributes, without_totals
from nextpick.runtime.long_tables import computed, concatenated

_SHOWN_STATUSES = 4
NEEDED = "A log needs a row for each event, with a user, an item and a time (or an order number)."


def read_events(source: TableSource | list[Part], columns: Columns, purpose: Purpose | None = None) -> Reading:
    """A long log, with only the columns that have a role or are named as features.

    Args:
        source: The files, query or frame to read, or parts that are read already.
        columns: What the user or a fitted model says of the log's columns.
        purpose: Why it is read; a fit by default. A log that is not for a fit may be empty.
    """
    purpose = purpose or Purpose()
    given = read_parts(source, file_options(columns))
    parts = [replace(part, table=flattened(part.table, columns, part.where)) for part in given if part.table.height]
    if not parts:
        if purpose.use == "fit":
            raise InputError(f"{given[0].where} has no rows. {NEEDED}")
        step = {"order": pl.Int64()} if columns.order else {"time": TIME}
        empty = pl.DataFrame(schema={"user": pl.String, "item": pl.String, **step})
        return Reading(given[0].where, empty, columns, Account())
    _check_named(parts, purpose.given or columns, purpose)
    account = Account(rows=sum(part.table.height for part in parts))
    decimals = Decimals(tuple(parts), columns.decimal)
    parts, roles, marks = _name_columns(parts, columns, purpose, account)
    parts = [without_totals(part, ("user", "item", "time"), account) for part in parts]
    with naming_the_file(parts, {name.lower(): name for name in account.columns} | roles):
        cleaning = Cleaning(columns, purpose, decimals, account, _mark_phrases(marks))
        events = cleaning.run(stack([part.table for part in parts]))
        events = with_attributes(events, ROLES, decimals)
    if purpose.use == "fit":
        if events.is_empty():
            reasons = "; ".join(f"{count:,} {description}" for description, count in account.left_out.items())
            raise InputError(f"{given[0].where} has no rows left: {reasons}. {NEEDED}")
        check_guesses(events, roles, columns, parts[0].where)
    found = {role: name for role, name in roles.items() if role in events.columns or role == "name"}
    if "event" in roles and "event" not in found:
        account.unused_columns.append(roles["event"])
        del account.columns[roles["event"]]
    returns = concatenated(cleaning.returns) if cleaning.returns else None
    columns = cleaning.columns.model_copy(update=found | {"header": ()})
    reading = Reading(parts[0].where, events, columns, account, returns, asked=cleaning.asked)
    return replace(reading, day_month_open=cleaning.day_month_open)


def feature_names(columns: Columns, purpose: Purpose, names: list[str]) -> list[str]:
    """The canonical names of the columns that are learnt from without having a role.

    They are those of the `purpose`'s fitted model, or else those of a table's `names` that `columns` lists as features.
    """
    if purpose.fitted is not None:
        return list(purpose.fitted.further_columns)
    return [name.lower() for wanted in columns.features if (name := find_named(names, wanted))]


def check_features(parts: list[Part], features: tuple[str, ...]) -> None:
    """Refuse a feature that no part has."""
    for wanted in features:
        if not any(find_named(part.table.columns, wanted) for part in parts):
            raise InputError(
                f"{parts[0].where} has no column {wanted!r} (--features). {listing(parts[0].table.columns)}"
            )


def _check_named(parts: list[Part], given: Columns, purpose: Purpose) -> None:
    """A name that the user gives must be in some part. One that a model keeps is only the first guess."""
    if purpose.use != "fit" and purpose.given is None:
        return
    needed = ("item",) if purpose.keeps_receipts else ("user", "item")
    roles = [*ROLES, "status"]
    if purpose.use == "fit" and purpose.names_items:
        roles.append("name")
    for role in roles:
        wanted = getattr(given, role)
        optional = wanted == NONE and role not in needed
        if wanted and not optional and not any(find_named(part.table.columns, wanted) for part in parts):
            raise unknown_column(parts[0].table.columns, role, wanted, parts[0].where)
    check_features(parts, given.features)


def _name_columns(
    given: list[Part], columns: Columns, purpose: Purpose, account: Account
) -> tuple[list[Part], dict[str, str], list[Marks]]:
    """The parts with only the columns in use, under their canonical names; the log's name for each role; its marks."""
    parts: list[Part] = []
    roles: dict[str, str] = {}
    every_mark: list[Marks] = []
    for part in given:
        features = feature_names(columns, purpose, part.table.columns)
        found = find_roles(part, columns, _expectations(purpose, features))
        for role in ("time", "order", "event"):
            if parts and (role in found) != (role in roles):
                raise InputError(f"Only one of {parts[0].where} and {part.where} has a column for the {role}.")
        marks = find_marks(part, columns, found)
        every_mark += marks
        parts.append(_in_use(part, found, features, marks, columns, account))
        roles = found | roles
    if purpose.use == "fit" and purpose.names_items and columns.name != NONE:
        parts = _with_item_names(given, parts, roles, columns, account)
    used = {name.lower() for name in account.columns}
    unused = {name.lower(): name for part in given for name in part.table.columns if name.lower() not in used}
    account.unused_columns = list(unused.values())
    return parts, roles, every_mark


def _expectations(purpose: Purpose, features: list[str]) -> Expectations:
    if purpose.fitted is None:
        return Expectations(of_customers=purpose.only_buying, receipts=purpose.keeps_receipts)
    spoken_for = frozenset(name.lower() for name in features)
    unused = frozenset(name.lower() for name in purpose.unused_columns)
    return Expectations(False, spoken_for, unused, purpose.keeps_receipts)


def _mark_phrases(every_mark: list[Marks]) -> dict[str, str]:
    """By the column that holds the marks, in words such as: with Status 'failed' or 'voided'."""
    phrases = {}
    for column in dict.fromkeys(map(_marks_column, every_mark)):
        same = [marks for marks in every_mark if _marks_column(marks) == column]
        values = sorted({value for marks in same for value in marks.values})
        shown = " or ".join(map(repr, values[:_SHOWN_STATUSES]))
        if len(values) > _SHOWN_STATUSES:
            shown += " and the like"
        phrases[column] = f"with {same[0].name} {shown}" if values else f"marked as void by {same[0].name!r}"
    return phrases


def _marks_column(marks: Marks) -> str:
    return MARKS + marks.name.lower()


def _in_use(
    part: Part, roles: dict[str, str], features: list[str], marks: list[Marks], columns: Columns, account: Account
) -> Part:
    table = part.table
    canonical = canonical_names(table.columns, roles, reserved=ROLES)
    uses = {name: role for role, name in roles.items()}
    for name in table.columns:
        if name not in uses and (canonical[name] in features or name.lower() in features):
            uses[name] = "name" if name == columns.name else "feature"
    statuses = [own.name for own in marks]
    for name, use in (uses | {name: uses.get(name, "status") for name in statuses}).items():
        if name.lower() not in map(str.lower, account.columns):
            account.columns[name] = use
    kept = pl.DataFrame(
        [
            *(table[name].alias(canonical[name]) for name in uses),
            *(own.kinds.alias(_marks_column(own)) for own in marks),
        ]
    )
    if "user" not in roles:  # a till's receipts
        kept = kept.with_columns(computed(kept, lambda rows: pl.Series("user", dtype=pl.String).clear(len(rows))))
    with naming_the_file([replace(part, table=kept)], roles):
        ids = [present_ids(kept[role], part.typed) for role in ("user", "item", "basket") if role in kept.columns]
        for column in ids[:2]:
            check_undamaged(column)
    return replace(part, table=kept.with_columns(ids))


def _with_item_names(
    given: list[Part], parts: list[Part], roles: dict[str, str], columns: Columns, account: Account
) -> list[Part]:
    """Adds the column of the items' names, if there is one, to the parts, the roles and the account."""
    pieces = [
        pl.DataFrame([part.table["item"].alias(roles["item"]), *_name_candidates(own.table, roles, columns)])
        for own, part in zip(given, parts, strict=True)
    ]
    table = stack(pieces)
    name = find_named(table.columns, columns.name) or find_item_name(table, roles)
    if name is None:
        return parts
    roles["name"] = name
    account.columns[name] = "name"
    canonical = canonical_names([name], {}, reserved=ROLES)[name]
    named_parts = []
    for part, piece in zip(parts, pieces, strict=True):
        if spelling := find_named(piece.columns, name):
            part = replace(part, table=part.table.with_columns(piece[spelling].alias(canonical)))
        named_parts.append(part)
    return named_parts


def _name_candidates(table: pl.DataFrame, roles: dict[str, str], columns: Columns) -> list[pl.Series]:
    taken = {name.lower() for name in roles.values()}
    usual = [name for tier in usual_names(table.columns, "name") for name in tier]
    names = [find_named(table.columns, columns.name)] if columns.name else usual
    return [table[name] for name in names if name and name.lower() not in taken]
