"""What a log's events, statuses and ratings mean. A whole value that is known is acted on, and the rest is asked."""

import re
from collections.abc import Iterable

import polars as pl

from nextpick.data.account import with_counts
from nextpick.data.read_spec import ReadSpec
from nextpick.data.vocabulary import known_as
from nextpick.errors import InputError
from nextpick.io.cells.values import is_text
from nextpick.io.logs.applying import Rule, name_counts
from nextpick.io.logs.readings import Purpose
from nextpick.io.logs.roles import ENOUGH_ROWS
from nextpick.options.reading import NONE
from nextpick.questions import Answer, Question
from nextpick.runtime.long_tables import spread_sample

MAX_VALUES = 32  # of an event or a status
_LARGE_SHARE = 0.25  # of the rows; a mark that voids more may well mean something else
_RECENT_SHARE = 0.05

# These only choose the answer that a question suggests, and no row's fate.
_HINTS = {
    "return": r"refund|returned|erstatt|retour|rembours|reembols|rimbors|devol|devuel|zwrot|返品|返金|退|возврат|환불",
    "void": r"canc|an+ul|storn|void|fail|reject|declin|キャンセル|取消|отмен|취소",
    "ignore": r"remov|delet",
    "impression": r"impress|shown",
    "buy": r"purchas|order|buy|bought",
    "cart": r"cart|basket|checkout",
    "view": r"view|click|search",
}
_ABOUT_STATUS = re.compile(r"(?i)stat(us|e|ut|o)|estado")


def settled_events(counts: dict[str, int], spec: ReadSpec, purpose: Purpose) -> tuple[dict, list[str]]:
    """The meaning of each event in `counts` by the `spec` and the `purpose`, and the events that are only guessed."""
    meanings = {name: spec.event_meaning(name) for name in counts}
    is_first = purpose.fitted is None
    for name, meaning in meanings.items():
        if meaning is None and purpose.is_target(name):
            meanings[name] = "interest"
        elif (meaning is None and len(counts) == 1 and is_first) or (
            is_first and name.lower() == "checkout" and "buy" not in meanings.values() and not spec.events
        ):  # it tells no row from another
            meanings[name] = "buy"
    unknown = [name for name, meaning in meanings.items() if meaning is None]
    return {name: meaning or _hint(name) or "interest" for name, meaning in meanings.items()}, unknown


def settled_statuses(counts: dict[str, int], spec: ReadSpec, purpose: Purpose) -> tuple[dict, list[str]]:
    """Like `settled_events`, with the same arguments, for a column of statuses."""
    meanings = {name: spec.status_meaning(name) or _status_hint(name) for name in counts}
    says_nothing = purpose.fitted is None and list(meanings.values()) == ["buy"]
    return meanings, [] if says_nothing else [name for name in counts if spec.status_meaning(name) is None]


def values_of(column: pl.Series, where: str, flag: str) -> dict[str, int]:
    """The rows of each event or status in a `column`. Too many are an error that names `where`, and the `flag`."""
    counts = name_counts(column)
    if len(counts) > MAX_VALUES:
        raise InputError(
            f"{where} has {len(counts):,} different values; the limit is {MAX_VALUES}. "
            f"If it is something else, name the right one with {flag}, or give {flag} {NONE}."
        )
    return counts


def shown(counts: dict[str, int]) -> str:
    """The values in `counts` with their rows, for a question."""
    return with_counts({repr(value): rows for value, rows in counts.items()})


def doubted_rules(rows: pl.DataFrame, rules: Iterable[Rule]) -> dict[str, str]:
    """By description, the `rules` that would void many of some typed `rows`, or most of the latest, and how many."""
    rules = list(rules)
    if len(rows) < ENOUGH_ROWS or not rules:
        return {}
    rows = spread_sample(rows)
    voids = rows.select(rule.rows.fill_null(False).alias(str(at)) for at, rule in enumerate(rules))
    recent = voids.clear()
    if "time" in rows.columns:
        recent = voids[rows["time"].arg_sort().tail(max(int(_RECENT_SHARE * len(rows)), ENOUGH_ROWS))]
    doubted = {}
    for rule, overall, lately in zip(rules, voids.mean().row(0), recent.mean().row(0), strict=True):
        if overall > _LARGE_SHARE:
            doubted[rule.description] = f"{overall:.0%} of the rows"
        elif (lately or 0) > 2 * _LARGE_SHARE:
            doubted[rule.description] = f"{lately:.0%} of the latest rows"
    return doubted


def ask_about_rating(ratings: pl.Series, where: str) -> Question | None:
    """From which of the `ratings`, in the column `where`, does a user like an item? None if they are all alike."""
    if ratings.drop_nulls().n_unique() < 2:
        return None
    counts = {
        f"{value:g}": rows for value, rows in ratings.drop_nulls().round(0).value_counts().sort(ratings.name).rows()
    }
    spread = shown(counts) if len(counts) <= MAX_VALUES else f"{ratings.min():g} to {ratings.max():g}"  # type: ignore[str-bytes-safe]
    middle = (ratings.min() + ratings.max()) / 2  # type: ignore[operator]
    liking = ratings.filter(ratings > middle).min()
    text = f"{where} has the ratings {spread}. From which does a user like the item? Rows below it are left out."
    return Question(text, [{"liked_from": round(liking, 3)}, {"rating_col": NONE}])  # type: ignore[arg-type]


def examine_unused(
    column: pl.Series, where: str, spec: ReadSpec, purpose: Purpose, open_roles: set[str]
) -> str | Question | None:
    """Whether a column with no role is the event, as "event"; or a question, if it holds known events or statuses.

    Args:
        column: Under its own name.
        where: What to call its file.
        spec: With the marks that are found so far.
        purpose: Only a first log's event is found by its values.
        open_roles: Those of "event" and "status" that a further column may still play.
    """
    may_be_codes = purpose.targets and column.dtype.is_integer() and known_as("vague_columns", column.name) == "event"
    if not (is_text(column) or may_be_codes) or column.head(MAX_VALUES**2).n_unique() > MAX_VALUES:
        return None
    counts = name_counts(column)
    if not 0 < len(counts) <= MAX_VALUES:
        return None
    is_first = purpose.fitted is None
    is_vague = known_as("vague_columns", column.name) == "event"
    known = [meaning for name in counts if (meaning := spec.event_meaning(name))]
    all_known = len(known) == len(counts)
    has_targets = any(map(purpose.is_target, counts))
    if "event" in open_roles and is_first and (has_targets or (is_vague and all_known)):
        return "event"
    text = f"{where}, column {column.name!r} has {shown(counts)}."
    varies = len(counts) > 1 or not is_first or column.has_nulls()
    answers: list[Answer]
    if "status" in open_roles and varies and _names_statuses(column.name, counts, spec) and "view" not in known:
        statuses = settled_statuses(counts, spec, purpose)[0]
        answers = [
            {"status_col": [*spec.marks, column.name], "statuses": statuses},
            {"status_col": list(spec.marks) or [NONE]},
        ]
        likely = any(spec.status_meaning(name) == "buy" for name in counts) or "buy" not in statuses.values()
        return Question(f"{text} Does it say whether the row stands?", answers if likely else answers[::-1])
    several_kinds = len(set(known)) > 1 and 2 * len(known) > len(counts)
    new_kind = not is_first and all_known and set(known) != {"buy"}
    if "event" in open_roles and ((is_vague and known) or several_kinds or new_kind):
        answers = [{"event_col": column.name, "events": settled_events(counts, spec, purpose)[0]}, {"event_col": NONE}]
        likely = all_known or several_kinds
        return Question(f"{text} Does it say what the user did?", answers if likely else answers[::-1])
    return None


def _names_statuses(name: str, values: Iterable[str], spec: ReadSpec) -> bool:
    if _ABOUT_STATUS.search(name):
        return any((spec.status_meaning(value) or _status_hint(value)) != "buy" for value in values)
    return any(spec.status_meaning(value) in ("void", "return") for value in values)


def _hint(value: str) -> str | None:
    return next((meaning for meaning, words in _HINTS.items() if re.search(words, value, re.IGNORECASE)), None)


def _status_hint(value: str) -> str:
    hint = _hint(value)
    return hint if hint in ("return", "void") else "buy"
