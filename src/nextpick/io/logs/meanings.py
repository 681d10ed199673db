"""What a log's events, statuses and ratings mean. A whole value that is known is acted on, and the rest is asked."""

import re
from collections.abc import Collection

import polars as pl

from nextpick.data.account import with_counts
from nextpick.data.read_spec import WANTING, ReadSpec
from nextpick.data.vocabulary import known_as
from nextpick.errors import InputError
from nextpick.io.cells.values import TRUTHS, is_text
from nextpick.io.logs.applying import Rule, name_counts
from nextpick.io.logs.readings import Purpose
from nextpick.io.logs.roles import ENOUGH_ROWS
from nextpick.options.reading import NONE
from nextpick.questions import Answer, Question
from nextpick.runtime.long_tables import spread_sample

MAX_VALUES = 32  # of an event or a status
_LARGE_SHARE = 0.25  # of the rows; a mark that voids more may well mean something else
_RECENT_SHARE = 0.05

# These raise a question and choose the answer that it suggests. They decide no row's fate.
_HINTS = {
    "return": r"refund(?!able)|returned|erstatt|gutschrift|retour|rembours|reembols|rimbors|devol|devuel|zwrot"
    r"|返品|返金|退[款货貨]|возврат|환불",
    "void": r"canc(el(?!l?ing|l?able)|\b)|an+ul+[aeéo]|storn|\bvoid|iptal|zruš|キャンセル|取消|отмен|скасов|취소",
    "failed": r"fail|reject|declin",
    "ignore": r"remov|delet",
    "impression": r"impress|shown",
    "buy": r"purchas|order|buy|bought|conversion|kauf|compra|achat|acquist",
    "cart": r"cart|basket|checkout|warenkorb|carrito|panier|carrello",
    "view": r"view|click|search|ansicht|klick|vista|\bvue",
}
_ABOUT_STATUS = re.compile(r"(?i)stat(us|e|ut|o)|estado")
_UNDOING = ("return", "void")


def settled_events(counts: dict[str, int], spec: ReadSpec, purpose: Purpose) -> tuple[dict, list[str]]:
    """The meaning of each event in `counts` by the `spec` and the `purpose`, and the events that are only guessed."""
    meanings = {name: spec.event_meaning(name) for name in counts}
    is_first = purpose.fitted is None
    for name, meaning in meanings.items():
        if meaning is None and purpose.is_target(name):
            meanings[name] = "interest"
        elif is_first and meaning is None and len(counts) == 1 and _event_hint(name) in WANTING:
            meanings[name] = "buy"  # it tells no row from another
        elif is_first and name.lower() == "checkout" and "buy" not in meanings.values() and not spec.events:
            meanings[name] = "buy"
    unknown = [name for name, meaning in meanings.items() if meaning is None]
    return {name: meaning or _event_hint(name) for name, meaning in meanings.items()}, unknown


def settled_statuses(counts: dict[str, int], spec: ReadSpec, purpose: Purpose) -> tuple[dict, list[str]]:
    """Like `settled_events`, with the same arguments, for a column of statuses."""
    meanings = {name: spec.status_meaning(name) or _status_hint(name) for name in counts}
    says_nothing = purpose.fitted is None and list(meanings.values()) == ["buy"]
    if says_nothing:
        return meanings, []
    return meanings, [name for name in counts if spec.status_meaning(name) is None]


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


def doubted_rules(rows: pl.DataFrame, rules: list[Rule], new_columns: Collection[str]) -> dict[str, str]:
    """By description, the `rules` that would void many of some typed `rows`, or most of the latest, and how many.

    For those that read `new_columns`, one row is many.
    """
    rules = [rule for rule in rules if len(rows) >= ENOUGH_ROWS or rule.column in new_columns]
    if not rules:
        return {}
    rows = spread_sample(rows)
    voids = rows.select(rule.rows.fill_null(False).alias(str(at)) for at, rule in enumerate(rules))
    recent = voids.clear()
    if "time" in rows.columns:
        latest = max(int(_RECENT_SHARE * len(rows)), ENOUGH_ROWS)
        recent = voids[rows["time"].arg_sort().tail(latest)]
    doubted = {}
    for rule, overall, lately in zip(rules, voids.mean().row(0), recent.mean().row(0), strict=True):
        most = 0 if rule.column in new_columns else _LARGE_SHARE
        if (overall or 0) > most:
            doubted[rule.description] = f"{overall:.0%} of the rows"
        elif (lately or 0) > 2 * _LARGE_SHARE:
            doubted[rule.description] = f"{lately:.0%} of the latest rows"
    return doubted


def ask_about_rating(ratings: pl.Series, where: str) -> Question:
    """From which of the `ratings`, in the column `where`, does a user like an item?"""
    by_rating = ratings.drop_nulls().round(0).value_counts().sort(ratings.name)
    counts = {f"{value:g}": rows for value, rows in by_rating.rows()}
    spread = shown(counts) if len(counts) <= MAX_VALUES else f"{ratings.min():g} to {ratings.max():g}"  # type: ignore[str-bytes-safe]
    middle = (ratings.min() + ratings.max()) / 2  # type: ignore[operator]
    liking = ratings.filter(ratings > middle).min() or middle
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
    is_vague = known_as("vague_columns", column.name) == "event"
    may_be_codes = purpose.targets and column.dtype.is_integer() and is_vague
    may_be_flag = _hint(column.name) in _UNDOING and not column.dtype.is_nested()
    if not (is_text(column) or may_be_codes or may_be_flag) or column.head(MAX_VALUES**2).n_unique() > MAX_VALUES:
        return None
    counts = name_counts(column)
    if not 0 < len(counts) <= MAX_VALUES:
        return None
    is_first = purpose.fitted is None
    known = list(filter(None, map(spec.event_meaning, counts)))
    all_known = len(known) == len(counts)
    has_targets = any(map(purpose.is_target, counts))
    if "event" in open_roles and is_first and (has_targets or (is_vague and all_known)):
        return "event"
    text = f"{where}, column {column.name!r} has {shown(counts)}."
    varies = len(counts) > 1 or not is_first or sum(counts.values()) < len(column)
    answers: list[Answer]
    declined = {"ignore_col": [column.name]}
    guesses = (spec.event_meaning(name) or _hint(name) for name in counts)
    kinds = list(filter(None, guesses))
    several_kinds = len(set(kinds)) > 1 and 2 * len(kinds) > len(counts) and not {"view", "cart"}.isdisjoint(kinds)
    statuses = _suggested_statuses(column, counts, spec)
    if "status" in open_roles and varies and set(statuses.values()) != {"buy"} and not several_kinds:
        answers = [{"status_col": [*spec.marks, column.name], "statuses": statuses}, declined]
        voided = sum(counts[name] for name, meaning in statuses.items() if meaning != "buy")
        likely = any(spec.status_meaning(name) == "buy" for name in counts) or voided < _LARGE_SHARE * len(column)
        return Question(f"{text} Does it say whether the row stands?", answers if likely else answers[::-1])
    several_known = len(set(known)) > 1 and 2 * len(known) > len(counts)
    new_kind = not is_first and all_known and set(known) != {"buy"}
    is_funnel = several_kinds and "buy" in kinds and (is_vague or len(set(kinds)) > 2)
    if "event" in open_roles and ((is_vague and known) or several_known or is_funnel or new_kind):
        answers = [{"event_col": column.name, "events": settled_events(counts, spec, purpose)[0]}, declined]
        likely = all_known or several_known or len(set(kinds)) > 2
        return Question(f"{text} Does it say what the user did?", answers if likely else answers[::-1])
    return None


def _suggested_statuses(column: pl.Series, values: dict[str, int], spec: ReadSpec) -> dict[str, str]:
    """A column that is named for cancelling says so by a yes, or by being filled, as with a reason."""
    is_flag = all(value.lower() in TRUTHS for value in values) or 2 * sum(values.values()) < len(column)
    if is_flag and (named := _hint(column.name)) in _UNDOING:
        return {value: "buy" if TRUTHS.get(value.lower()) is False else named for value in values}
    meanings = {value: spec.status_meaning(value) or _status_hint(value) for value in values}
    is_status = _ABOUT_STATUS.search(column.name) or not set(_UNDOING).isdisjoint(meanings.values())
    return meanings if is_status else dict.fromkeys(meanings, "buy")


def _hint(value: str) -> str | None:
    return next((meaning for meaning, words in _HINTS.items() if re.search(words, value, re.IGNORECASE)), None)


def _event_hint(value: str) -> str:
    hint = _hint(value) or "interest"
    return "void" if hint == "failed" else hint


def _status_hint(value: str) -> str:
    hint = _hint(value)
    return hint if hint in (*_UNDOING, "failed") else "buy"
