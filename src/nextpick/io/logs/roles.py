"""Which column of a log plays which part: the one that is named, that of a known export, or one with a known name."""

from itertools import chain

import polars as pl

from nextpick.data.columns import ROLES, find_all_named, find_named, usual_names
from nextpick.data.durations import DAY
from nextpick.data.read_spec import ReadSpec
from nextpick.data.vocabulary import bare_name
from nextpick.errors import InputError
from nextpick.io.cells.times import is_time_of_day, parse_times
from nextpick.io.cells.values import BadValue, is_text
from nextpick.io.files.parts import Part
from nextpick.io.layouts import Layout
from nextpick.io.logs.readings import Purpose
from nextpick.options.reading import NONE
from nextpick.questions import Question
from nextpick.runtime.long_tables import distinct, spread_sample

ALL_ROLES = (*ROLES, "rating", "visitor", "position")
TIME_OF_DAY = "time_of_day"  # the part of a column that goes with a column of dates
ENOUGH_ROWS = 50  # to doubt a column by its values
_CLOCK_NAMES = ("time", "hour", "timeofday")
_NAMES_PER_REWORDING = 10


def find_roles(part: Part, layout: Layout, spec: ReadSpec, purpose: Purpose) -> tuple[dict[str, str], list[Question]]:
    """The column for each role that is played, and the questions about them.

    Args:
        part: One file or frame of the log.
        layout: The export that it is.
        spec: What the user or a fitted model says.
        purpose: Why it is read.
    """
    table = part.table
    found = _named_roles(table.columns, spec, part.where)
    questions = []
    features = {name.lower() for name in spec.features} if purpose.fitted else set()
    roles = ("user", "time") if purpose.wide else ALL_ROLES
    for role in roles:
        replaced = (role == "time" and "order" in found) or (role == "order" and "time" in found)
        is_idle = role == "position" and not purpose.keeps_shown
        if role in found or replaced or is_idle or spec.column(role) == NONE:
            continue
        free = [name for name in table.columns if name not in found.values()]
        if role not in ("user", "item", "time", "order"):
            free = [name for name in free if name not in spec.unused and name.lower() not in features]
        of_layout = find_all_named(free, layout.columns.get(role, ()))
        filled = [name for name in of_layout if table[name].count() or role == "user"]
        candidates = (filled or of_layout)[:1] or _candidates(part, free, role, found, purpose)
        if not candidates:
            continue
        is_vague_basket = role == "basket" and candidates[0] in usual_names(free, role)[-1]
        if len(candidates) > 1 and not is_vague_basket:
            if role == "item":
                candidates = _most_varied_first(table, candidates)
            questions.append(_rivals(part, candidates, role))
        if table[candidates[0]].count() or role not in ("event", "rating"):
            found[role] = candidates[0]
    if "time" in found and (name := _time_of_day(table, found)):
        found[TIME_OF_DAY] = name
    return found, questions


def doubted_ids(rows: pl.DataFrame, roles: dict[str, str], spec: ReadSpec, where: str) -> list[Question]:
    """About a user or item column that was taken for its name, and whose values speak against it.

    Args:
        rows: The log under the canonical names.
        roles: The log's own name for each role.
        spec: What the user named, which is not questioned.
        where: What to call the log.
    """
    questions = []
    for role in ("user", "item"):
        if role not in roles or spec.column(role) or len(rows) < ENOUGH_ROWS or rows[role].has_nulls():
            continue
        if _is_constant(rows[role]):
            doubt = f"every row has {rows[role][0]!r}"
        elif role == "item" and len(rows) >= 2 * ENOUGH_ROWS and _numbers_rows(rows[role]):
            doubt = "no value comes twice, so it may number the rows"
        else:
            continue
        text = f"{where}, column {roles[role]!r}: {doubt}. Name the {role} column, whether it is this one or another."
        questions.append(Question(text, [{f"{role}_col": roles[role]}]))
    return questions


def find_item_name(table: pl.DataFrame, roles: dict[str, str], layout: Layout) -> str | None:
    """The column of `table`, beside those with `roles`, that holds each item's name by the `layout` or its own name.

    One that is called so, but follows the user or the order, does not.
    """
    free = [name for name in table.columns if name not in roles.values() and is_text(table[name])]
    exact, usual, vague = usual_names(free, "name")
    if of_layout := find_all_named(free, layout.columns.get("name", ())):
        return of_layout[0]
    fitting = (name for name in (*usual, *exact, *vague) if describes_items(table, roles["item"], name))
    return next(fitting, None)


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


def _named_roles(names: list[str], spec: ReadSpec, where: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for role in ALL_ROLES:
        if name := find_named(names, spec.column(role)):
            if name in found.values():
                raise InputError(f"{where}: column {name!r} is named for two parts. Name another with --{role}-col.")
            found[role] = name
    return found


def _candidates(part: Part, free: list[str], role: str, found: dict[str, str], purpose: Purpose) -> list[str]:
    """The best named columns that can play the role, and any other that has the better values."""
    tiers = usual_names(free, role)
    if role == "event":  # a vague name needs known values too
        tiers.pop()
    names = list(chain(*tiers))
    if len(names) < 2:
        return names
    table = spread_sample(part.table)
    names = [name for name in names if part.table[name].count()] or names
    names = [name for name in names if _can_play(table, name, role, found) and name not in part.from_folders] or names
    if role == "user" and purpose.only_buying:  # it is customers who come back to buy
        names = [name for name in names if "session" not in name.lower()] or names
    best_tier = next(tier for tier in tiers if not set(tier).isdisjoint(names))
    best = [name for name in best_tier if name in names]
    if role == "time":
        return _finest_of_same_times(table, best)
    if role not in ("user", "item"):
        return best
    return best + [name for name in names if name not in best and _unrelated(table, best[0], name)]


def _can_play(table: pl.DataFrame, name: str, role: str, found: dict[str, str]) -> bool:
    if role == "time":  # a date that never changes for a user is that of joining
        changes = "user" not in found or table.select(found["user"], name).n_unique() > table[found["user"]].n_unique()
        return changes and not is_time_of_day(table[name])
    if role not in ("user", "item") or len(table) < ENOUGH_ROWS:
        return True
    return not _is_constant(table[name].drop_nulls()) and not (role == "item" and _numbers_rows(table[name]))


def _unrelated(table: pl.DataFrame, first: str, second: str) -> bool:
    """Neither column follows from the other, as with a line's number and its product."""
    pairs = table.select(first, second).drop_nulls()
    return pairs.n_unique() > 2 * max(column.n_unique() for column in pairs)


def _is_constant(values: pl.Series) -> bool:
    return values.head(ENOUGH_ROWS).n_unique() == 1 and len(distinct(values)) == 1


def _numbers_rows(values: pl.Series) -> bool:
    return spread_sample(values.to_frame()).is_unique().all()


def _most_varied_first(table: pl.DataFrame, names: list[str]) -> list[str]:
    sample = spread_sample(table)
    return sorted(names, key=lambda name: -sample[name].n_unique())


def _rivals(part: Part, names: list[str], role: str) -> Question:
    table = spread_sample(part.table)
    shown = [
        f"{name!r} ({table[name].n_unique():,} values, like {table[name].drop_nulls().first()!r})" for name in names
    ]
    text = f"{part.where}: {' and '.join(shown)} could each be the {role} column. Which is?"
    return Question(text, [{f"{role}_col": name} for name in names])


def _finest_of_same_times(table: pl.DataFrame, names: list[str]) -> list[str]:
    """Of a date and a timestamp of the same events, the timestamp. Columns that disagree all stay."""
    if len(names) == 1:
        return names
    try:
        times = {name: parse_times(table[name])[0].to_physical() for name in names}
    except BadValue:
        return names
    finest = max(names, key=lambda name: (times[name].count(), times[name].n_unique()))
    for other in times.values():
        is_date = (other % DAY == 0).all()
        tolerance = 2 * DAY if is_date else 1000  # the date may be another zone's, and the time in whole seconds
        if not ((times[finest] - other).abs() < tolerance).all():
            return names
    return [finest]


def _time_of_day(table: pl.DataFrame, found: dict[str, str]) -> str | None:
    """The column of clock times that goes with the dates: Time with Date, or order_time with order_date."""
    counterpart = bare_name(found["time"]).replace("date", "time")
    for wanted in (counterpart, *_CLOCK_NAMES):
        name = find_named(table.columns, wanted)
        if name and name not in found.values() and is_time_of_day(table[name]):
            return name
    return None
