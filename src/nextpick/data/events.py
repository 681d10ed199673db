"""A user's log to the one frame that the rest of the package reads."""

import logging

import polars as pl

from nextpick.data.bots import surplus_rows
from nextpick.data.columns import ROLES, Columns, find_named, resolve_roles, unknown_column
from nextpick.data.sources import Part, Source, read_parts
from nextpick.data.strays import stray_rows
from nextpick.data.tables import drop_aloud, naming_the_file, stack, with_attributes, with_roles
from nextpick.data.times import TIME, parse_times
from nextpick.data.values import MISSING, BadValue, decimal_mark, distinct_text, is_text, present_ids, to_numbers
from nextpick.errors import InputError
from nextpick.ids import id_keys

log = logging.getLogger("nextpick")

_NEEDED = "A log needs a row for each event, with a user, an item and a time (or an order number)."
_EVENT_WORDS = r"(?i)^\s*(click|view|(add.?to.?)?cart|order|purchase|buy)s?\s*$"


def read_events(
    source: Source | list[Part], columns: Columns, *, training: bool = True
) -> tuple[pl.DataFrame, Columns]:
    """The log under the canonical names, and the mapping that reads further files of the same kind.

    Without `training`, the names in `columns` are optional, the log may be empty, and no date counts as stray.
    """
    given = read_parts(source)
    parts, roles = _name_columns([part for part in given if part.table.height], columns, training)
    if not parts:
        if training:
            raise InputError(f"{given[0].where} has no rows. {_NEEDED}")
        step = {"order": pl.Int64()} if columns.order else {"time": TIME}
        return pl.DataFrame(schema={"user": pl.String, "item": pl.String, **step}), columns
    if training and (renamed := [f"{name} as {role}" for role, name in roles.items() if name.lower() != role]):
        log.info("Reading %s.", ", ".join(renamed))
    with naming_the_file(parts, roles):
        events, time_format = _clean(stack([part.table for part in parts]), columns.time_format)
    if bots := surplus_rows(events):
        users = "1 user with an enormous history" if bots[1] == 1 else f"{bots[1]:,} users with enormous histories"
        events = drop_aloud(events, bots[0], f"of {users} (bots), keeping the latest")
    if training:
        if events.is_empty():
            raise InputError(f"{given[0].where} has no rows left without guests, returns and gaps. {_NEEDED}")
        if "time" in roles and (strays := stray_rows(events["time"])) is not None:
            example = events["time"].filter(strays).sort().dt.to_string("%Y-%m-%d")[0]
            events = drop_aloud(events, strays, f"dated far from the rest, such as {example}")
    found = {role: name for role, name in roles.items() if role in events.columns}
    return events, Columns(**found, time_format=time_format)


def _name_columns(given: list[Part], columns: Columns, training: bool) -> tuple[list[Part], dict[str, str]]:
    parts: list[Part] = []
    roles: dict[str, str] = {}
    for role in ROLES if training else ():
        wanted = getattr(columns, role)
        if wanted and not any(find_named(p.table.columns, wanted) or "events" in p.table.columns for p in given):
            raise unknown_column(given[0].table.columns, role, wanted, given[0].where)
    for part in given:
        where, table = part.where, part.table
        if getattr(table.schema.get("events"), "inner", None) == pl.Struct:
            table = _unnested(table, where)
        found = resolve_roles(table.columns, columns, where, training=training)
        if "event" not in found and (name := _type_of_event(table, found)):
            found["event"] = name
        for role in ("time", "order", "event"):
            if parts and (role in found) != (role in roles):
                raise InputError(f"Only one of {parts[0].where} and {where} has a column for the {role}.")
        parts.append(Part(where, with_roles(table, found, reserved=ROLES)))
        roles = found | roles
    return parts, {role: roles[role] for role in ROLES if role in roles}


def _unnested(sessions: pl.DataFrame, where: str) -> pl.DataFrame:
    """One row for each event, from rows that each hold a list of them."""
    try:
        return sessions.explode("events").unnest("events")
    except pl.exceptions.DuplicateError as error:
        raise InputError(f"{where} uses one name both inside and outside 'events'. Rename one.") from error


def _type_of_event(table: pl.DataFrame, found: dict[str, str]) -> str | None:
    """A column called `type` may as well be the product's, so it takes a sign that it is the event's."""
    name = find_named(table.columns, "type")
    if name is None or name in found.values():
        return None
    in_sessions = "session" in found["user"].lower()
    return name if in_sessions or distinct_text(table[name]).str.contains(_EVENT_WORDS).any() else None


def _clean(events: pl.DataFrame, time_format: str | None) -> tuple[pl.DataFrame, str | None]:
    events = events.with_columns(present_ids(events["user"]), present_ids(events["item"]))
    if events["user"].has_nulls():
        events = drop_aloud(events, events["user"].is_null(), "with no user (guests)")
    if events["item"].has_nulls():
        events = drop_aloud(events, events["item"].is_null(), "with no item")
    if "time" in events.columns:
        times, time_format = parse_times(events["time"], time_format)
        events = events.with_columns(times)
    else:
        events = events.with_columns(_order_numbers(events["order"]))
    if "event" in events.columns:
        kinds = _event_names(events["event"])
        events = events.with_columns(kinds) if kinds.count() else events.drop("event")
    if "basket" in events.columns:
        events = events.with_columns(present_ids(events["basket"]))
    mark = decimal_mark(events["price"]) if "price" in events.columns else None
    amounts = [name for name in ("price", "quantity") if name in events.columns]
    events = events.with_columns(to_numbers(events[name], mark).cast(pl.Float32) for name in amounts)
    for role in ("time", "order", "event"):
        if role in events.columns and events[role].has_nulls():
            events = drop_aloud(events, events[role].is_null(), f"with no {role}")
    if "quantity" in events.columns:
        events = drop_aloud(events, events["quantity"] < 0, "with a negative quantity (returns)")
    return with_attributes(events, ROLES, mark), time_format


def _order_numbers(values: pl.Series) -> pl.Series:
    numbers = to_numbers(values)
    if numbers.dtype.is_float() and len(broken := numbers.filter(numbers != numbers.floor())):
        raise BadValue("order", broken.min(), "is not a whole number. The order counts each user's baskets: 1, 2, 3.")
    return numbers.cast(pl.Int64)


def _event_names(values: pl.Series) -> pl.Series:
    """An Enum of the stripped names. Names that differ only in letter case take the commonest spelling."""
    counted = values.to_frame("given").lazy().drop_nulls().group_by("given").len().collect(engine="streaming")
    counted = counted.with_columns(name=id_keys(counted["given"])).filter(~pl.col("name").is_in(MISSING))
    counted = counted.sort("len", "name", descending=True).with_columns(
        pl.col("name").first().over(pl.col("name").str.to_lowercase())
    )
    names = pl.Enum(counted["name"].unique().sort())
    if counted.is_empty():
        return values.clear(len(values))
    if is_text(values) and counted["name"].equals(counted["given"].cast(pl.String)):
        return values.cast(names, strict=False)  # replacing would first spell out every row
    return values.replace_strict(counted["given"], counted["name"].cast(names), default=None, return_dtype=names)
