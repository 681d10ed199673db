"""Which column of a log plays which part. Names suggest, and the values decide."""

from dataclasses import dataclass

import polars as pl

from nextpick.data.columns import (
    NONE,
    ROLES,
    Columns,
    bare_name,
    find_named,
    missing_column,
    rival_columns,
    usual_names,
)
from nextpick.data.durations import DAY
from nextpick.data.event_names import Meaning, meaning_of
from nextpick.errors import InputError
from nextpick.io.cells.times import is_time_of_day, parse_times
from nextpick.io.cells.values import BadValue, as_text, distinct_text, is_text
from nextpick.io.files.parts import Part
from nextpick.io.logs.statuses import is_about_status
from nextpick.runtime.long_tables import distinct, spread_sample

TIME_OF_DAY = "time of day"  # the part of a column that goes with a column of dates
MAX_EVENT_TYPES = 32
_HEAD = 1000  # rows that rule most columns out without a pass over the rest
_ENOUGH_ROWS = 50  # to judge a column by its values
_FEW_USERS = 20
_MANY_MORE_USERS = 3  # times as many as a column with few has
_NAMES_PER_REWORDING = 10
_FIRST_LINE_NUMBERS = (0, 1, 10)
_DATE_TOLERANCE = 2 * DAY  # a date may be that of another time zone
_TIME_TOLERANCE = 1000  # milliseconds, which one column may have dropped
_CLOCK_NAMES = ("time", "hour", "timeofday")
_EVENT_NAMES = ("type", "kind", "activity", "behavior", "behaviour", "interaction", "verb", "event", "action")


@dataclass(frozen=True)
class Expectations:
    """What is known of a log before its columns are guessed. Names are in lower case."""

    of_customers: bool = False  # whether its users should be customers, and not sessions
    features: frozenset[str] = frozenset()  # of a fitted model, which play no other part
    unused: frozenset[str] | None = None  # by a fitted model; None in a fit
    receipts: bool = False  # whether a column of baskets will do in place of the users


def find_roles(part: Part, columns: Columns, expected: Expectations) -> dict[str, str]:
    """Role to column name.

    Args:
        part: One file or frame of the log.
        columns: What the user named, which counts before any guess.
        expected: What the task or a fitted model says of the log.
    """
    table = part.table
    where = part.where
    if columns.time and columns.order:
        raise InputError("Give --time-col or --order-col, not both.")
    found = _named_roles(table.columns, columns, where)
    for role in ROLES:
        replaced = (role == "time" and columns.order) or (role == "order" and (columns.time or "time" in found))
        if role in found or replaced or getattr(columns, role) == NONE:
            continue
        free = [name for name in table.columns if name not in found.values() and name.lower() not in expected.features]
        if name := _guess(part, free, role, found, expected):
            found[role] = name
    clock = "order" if columns.order or "order" in found else "time"
    owner = "basket" if expected.receipts and "basket" in found else "user"
    for role in (owner, "item", clock):
        if role not in found:
            hint = "" if part.typed or found else " If that is a row of data, name the columns with --header."
            raise InputError(f"{missing_column(table.columns, role, where)}{hint}")
    if "time" in found and (name := _time_of_day(table, found)):
        found[TIME_OF_DAY] = name
    return found


def check_guesses(events: pl.DataFrame, roles: dict[str, str], given: Columns, where: str) -> None:
    """Refuse a user or item column that was taken for its name, and whose values speak against it.

    Args:
        events: The log under the canonical names.
        roles: The log's own name for each role.
        given: What the user named, which is not questioned.
        where: What to call the log in an error.
    """
    for role in [role for role in ("user", "item") if role in roles]:
        if not getattr(given, role) and len(events) >= _ENOUGH_ROWS and _is_constant(events[role]):
            raise InputError(
                f"{where}, column {roles[role]!r}: every row has {events[role][0]!r}, so it is hardly the {role} "
                f"column. Name the right one with --{role}-col."
            )
    if not given.item and len(events) >= 2 * _ENOUGH_ROWS and _numbers_rows(events["item"]):
        raise InputError(
            f"{where}, column {roles['item']!r}: no value comes twice, so it may number the rows and not the items. "
            "Name the right column with --item-col."
        )


def find_item_name(table: pl.DataFrame, roles: dict[str, str]) -> str | None:
    """The column of `table`, beside those with `roles`, that holds each item's name.

    One that is called so, but follows the user or the order, does not.
    """
    free = [name for name in table.columns if name not in roles.values() and is_text(table[name])]
    own, usual, vague = usual_names(free, "name")
    return next((name for name in (*usual, *own, *vague) if describes_items(table, roles["item"], name)), None)


def describes_items(table: pl.DataFrame, item: str, name: str) -> bool:
    """Whether the `table`'s column `name` follows its column `item`.

    A name may be reworded now and then; a column with few values may not.
    """
    pairs = distinct(pl.DataFrame([table[item], table[name]])).drop_nulls()
    items = pairs[item].n_unique()
    names = pairs[name].n_unique()
    items_recur = table[name].count() >= 2 * items
    rewordings = len(pairs) - items
    return items_recur and names > 1 and rewordings <= names // _NAMES_PER_REWORDING


def _named_roles(names: list[str], columns: Columns, where: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for role in ROLES:
        if name := find_named(names, getattr(columns, role)):
            if name in found.values():
                raise InputError(f"{where}: column {name!r} is named for two parts. Name another with --{role}-col.")
            found[role] = name
    return found


def _guess(part: Part, free: list[str], role: str, found: dict[str, str], expected: Expectations) -> str | None:
    table = spread_sample(part.table)  # enough to tell rival columns apart
    tiers = usual_names(free, role)
    if role == "basket" and any(bare_name(name).startswith("lineitem") for name in table.columns):
        tiers.append([name for name in free if bare_name(name) == "name"])  # Shopify's word for an order's number
    candidates = [name for tier in tiers for name in tier]
    if len(candidates) > 1:
        filled = [name for name in candidates if part.table[name].count()]
        candidates = _plausible(table, filled, role, found) or candidates
    if role == "time":  # a folder's date may be that of the export
        candidates = [name for name in candidates if name not in part.from_folders] or candidates
    remaining = ([name for name in tier if name in candidates] for tier in tiers)
    best = next((tier for tier in remaining if tier), [])
    if not best:
        if role == "event" and "user" in found:
            return _event_by_values(part.table, free, found, expected)
        return None
    if role == "time" and len(best) > 1:
        best = _finest_of_same_times(table, best)
    if role in ("user", "item"):
        others = [name for name in candidates if name not in best]
        best += [name for name in others if _outdoes(table[name], table[best[0]], role, expected)]
    if len(best) == 1:
        return best[0]
    if role == "basket" and best[0] not in tiers[0] + tiers[1]:
        return None  # a vague name is not worth a question
    raise rival_columns(best, role, part.where)


def _plausible(table: pl.DataFrame, filled: list[str], role: str, found: dict[str, str]) -> list[str]:
    """Without the columns whose values rule them out."""
    if role == "time":
        dates = [name for name in filled if not is_time_of_day(table[name])]
        if len(dates) < 2 or "user" not in found:
            return dates
        # A date that never changes for a user is that of joining, if another does change.
        users = table[found["user"]].n_unique()
        return [name for name in dates if table.select(found["user"], name).n_unique() > users] or dates
    if role not in ("user", "item") or len(table) < _ENOUGH_ROWS:
        return filled
    varied = [name for name in filled if not _is_constant(table[name].drop_nulls())]
    if role == "user" or len(varied) < 2:
        return varied
    varied = [name for name in varied if not _numbers_rows(table[name])] or varied
    most = max(table[name].n_unique() for name in varied)
    return [name for name in varied if table[name].n_unique() == most or not _numbers_lines(table[name])]


def _is_constant(values: pl.Series) -> bool:
    return values.head(_HEAD).n_unique() == 1 and len(distinct(values)) == 1


def _numbers_rows(values: pl.Series) -> bool:
    return values.head(_HEAD).is_unique().all() and len(distinct(values)) == len(values)


def _numbers_lines(values: pl.Series) -> bool:
    """Whether they count an order's lines: 1, 2, 3 or 10, 20, 30, each at most as common as the one before."""
    numbers = as_text(values).cast(pl.Float64, strict=False).drop_nulls()
    if len(numbers) < values.count():
        return False
    counts = numbers.rename("number").value_counts().sort("number")
    evenly_spaced = counts["number"].diff().drop_nulls().n_unique() == 1
    return evenly_spaced and counts["number"][0] in _FIRST_LINE_NUMBERS and counts["count"].is_sorted(descending=True)


def _outdoes(rival: pl.Series, chosen: pl.Series, role: str, expected: Expectations) -> bool:
    """Whether a column with a vaguer name has the better values, so that the name alone must not decide."""
    if 2 * chosen.count() < len(chosen) and rival.count() >= 2 * chosen.count():
        return True
    if role != "user":
        return False
    if expected.of_customers and "session" in chosen.name.lower() and rival.n_unique() < chosen.n_unique():
        return True
    return chosen.n_unique() < _FEW_USERS and rival.n_unique() > _MANY_MORE_USERS * chosen.n_unique()


def _finest_of_same_times(table: pl.DataFrame, names: list[str]) -> list[str]:
    """Of a date and a timestamp of the same events, the timestamp. Columns that disagree all stay."""
    try:
        times = {name: parse_times(table[name])[0].to_physical() for name in names}
    except BadValue:
        return names
    finest = max(names, key=lambda name: (times[name].count(), times[name].n_unique()))
    for own in times.values():
        apart = (times[finest] - own).abs()
        is_date = (own % DAY == 0).all()
        tolerance = _DATE_TOLERANCE if is_date else _TIME_TOLERANCE
        if not (apart < tolerance).all():
            return names
    return [finest]


def _time_of_day(table: pl.DataFrame, found: dict[str, str]) -> str | None:
    """The column of clock times that goes with the dates: Time with Date, or order_time with order_date."""
    twin = bare_name(found["time"]).replace("date", "time")
    for wanted in (twin, *_CLOCK_NAMES):
        name = find_named(table.columns, wanted)
        if name and name not in found.values() and is_time_of_day(table[name]):
            return name
    return None


def _event_by_values(table: pl.DataFrame, free: list[str], found: dict[str, str], expected: Expectations) -> str | None:
    """A column of views, purchases and refunds is the event column, whatever it is called."""
    of_sessions = "session" in found["user"].lower()
    for name in sorted(free, key=lambda name: not bare_name(name).endswith(_EVENT_NAMES)):
        if bare_name(name) == "type" and of_sessions:
            return name
        if not is_text(table[name]) or table[name].head(_HEAD).n_unique() > MAX_EVENT_TYPES:
            continue
        is_new = expected.unused is not None and name.lower() not in expected.unused
        if _names_events(table[name], likely=is_new or bare_name(name) in _EVENT_NAMES):
            return name
    return None


def _names_events(values: pl.Series, likely: bool) -> bool:
    """One kind of event is enough for a column that is `likely` by its name, or by being new to the model."""
    names = distinct_text(values).to_list()
    if len(names) > MAX_EVENT_TYPES or is_about_status(values.name):
        return False
    meanings = [meaning_of(name) for name in names]
    telling = [meaning for meaning in meanings if meaning not in (Meaning.UNKNOWN, Meaning.DOUBTFUL)]
    names_cart = any("cart" in name.lower() for name in names)
    sure = names_cart or bool({Meaning.VIEW, Meaning.BUYING, Meaning.UNDONE} & set(telling))
    if likely:
        return sure and 2 * len(telling) >= len(meanings)
    filled = 2 * values.count() > len(values)
    return filled and sure and len(set(telling)) > 1 and 2 * len(telling) > len(meanings)
