"""Columns by which a shop's export marks a row as cancelled, failed or paid back."""

import re
from contextlib import suppress
from typing import NamedTuple

import polars as pl

from nextpick.data.columns import NONE, Columns, bare_name, find_named
from nextpick.data.event_names import Meaning, status_meaning
from nextpick.data.returns import CANCELLED, RETURNED, VOIDED
from nextpick.errors import InputError
from nextpick.io.cells.numbers import to_numbers
from nextpick.io.cells.values import TRUTHS, BadValue, distinct_text, is_text, map_values
from nextpick.io.files.parts import Part

MARKS = "marks: "  # starts the name of a column that holds each row's kind of return, or SOUND
SOUND = 0
_KINDS = {Meaning.UNDONE: CANCELLED, Meaning.FAILED: VOIDED}
_MOST_ORDERS = 0.9
_ENOUGH_ROWS = 50
_DOUBTFUL_SHARE = 0.3  # a date or an amount that marks more of the rows may well mean something else

# These match names without their spaces and punctuation.
_UNDONE = "(cancel+ed|cancel|cancellation|refunded|refund|returned|return|voided|void|deleted)"
_STATUS = re.compile(r"status|^(order|payment|transaction|invoice)?state$|^doc(ument)?type$")
_OF_SOMETHING_ELSE = re.compile(
    "customer|user|client|account|member|subscri|marital|employ|loyalty|product|stock|mail|tax|verif|http"
)
_UNDONE_FLAG = re.compile(f"(is|was|order)?{_UNDONE}(flag)?")
_DONE_FLAG = re.compile("(is|was)?(paid|purchased|bought|held|owned)|holds|holding|hasproduct")
_UNDONE_DATE = re.compile(f"{_UNDONE}(at|on|date)|date{_UNDONE}")
_UNDONE_UNITS = re.compile(f"(qty|quantity){_UNDONE}|{_UNDONE}(qty|quantity)")
_NET_UNITS = re.compile("quantityrefund|netquantity|netqty")  # WooCommerce's is "Quantity (- Refund)"
_AMOUNT = re.compile("(line|net|gross|total|sales?)?(amount|total|sales|revenue)")
_NO_DATE = r"^\s*(0|0000-.*|1900-.*|1970-01-01.*|9999-.*)\s*$"


class Marks(NamedTuple):
    """What one column says of each row."""

    name: str  # the log's own
    kinds: pl.Series  # a kind of return, SOUND, or null for an empty cell
    values: list[str]  # those that mark a row, if they are words


def find_marks(part: Part, columns: Columns, roles: dict[str, str]) -> list[Marks]:
    """The marks of a `part` whose `roles` are found already.

    They come from the column that `columns` names, or else from all that can mark a row, by their names and values.
    """
    if columns.status == NONE:
        return []
    table = part.table
    quantity = table[roles["quantity"]] if "quantity" in roles else None
    if named := find_named(table.columns, columns.status):
        return [_marks_of(table[named], quantity) or _by_words(table[named])]
    free = [name for name in table.columns if name not in roles.values() or _NET_UNITS.fullmatch(bare_name(name))]
    found = [
        marks for name in free if not table[name].dtype.is_nested() and (marks := _marks_of(table[name], quantity))
    ]
    for marks in found:
        _check_share(marks, part)
    return found


def is_about_status(name: str) -> bool:
    """Whether a column of this name says what became of something, and not what a user did."""
    return (
        "status" in bare_name(name)
        or bare_name(name).endswith("state")
        or bool(_UNDONE_FLAG.fullmatch(bare_name(name)))
    )


def is_below_zero(amounts: pl.Series) -> pl.Series:
    """Marks the negative `amounts`, however their numbers are spelt."""
    if amounts.dtype.is_numeric():
        return (amounts < 0).fill_null(False)
    return amounts.cast(pl.String).str.contains(r"^\D*[-\u2212]\D*[\d.,]*[1-9]").fill_null(False)


def for_whole_orders(events: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """Where statuses stand only on an order's first line, the `events`' columns `names` with each on all its lines."""
    patchy = [name for name in names if events[name].has_nulls()]
    if not any(events[name].min() for name in patchy):
        return events
    order = [pl.col("user"), pl.col("time" if "time" in events.columns else "order")]
    if "basket" in events.columns:
        day = order[1].dt.date() if "time" in events.columns else order[1]
        order = [pl.col("user"), pl.col("basket"), day]
    stated_once = events.group_by(order).agg(pl.col(patchy).count() == 1).select(pl.col(patchy).mean())
    if max(stated_once.row(0)) < _MOST_ORDERS:
        return events  # an empty cell is that of a line with nothing wrong
    return events.with_columns(pl.col(patchy).min().over(order))


def _marks_of(values: pl.Series, quantity: pl.Series | None) -> Marks | None:
    """None for a column that is about something else."""
    name = bare_name(values.name)
    if _STATUS.search(name) and not _OF_SOMETHING_ELSE.search(name) and is_text(values):
        marks = _by_words(values)
        return marks if marks.values or name.endswith("status") else None  # a state may be part of an address
    if _UNDONE_FLAG.fullmatch(name):
        return _by_truth(values, True, CANCELLED) or _if_any(_by_words(values))
    if _DONE_FLAG.fullmatch(name):
        return _by_truth(values, False, VOIDED)
    if _UNDONE_DATE.fullmatch(name):
        distinct = distinct_text(values)
        is_date = distinct.str.contains(r"\d") & ~distinct.str.contains(_NO_DATE)
        return _marks(values.name, map_values(values, distinct, is_date), CANCELLED)
    with suppress(BadValue):
        if _NET_UNITS.fullmatch(name):
            return _if_any(_marks(values.name, (to_numbers(values) == 0).fill_null(False), CANCELLED))
        if _UNDONE_UNITS.fullmatch(name):
            ordered = 1 if quantity is None else to_numbers(quantity).fill_null(1)
            units = to_numbers(values).abs()
            return _if_any(_marks(values.name, ((units > 0) & (units >= ordered)).fill_null(False), CANCELLED))
        if _AMOUNT.fullmatch(name):
            return _if_any(_marks(values.name, is_below_zero(values), RETURNED))
    return None


def _by_words(values: pl.Series) -> Marks:
    distinct = distinct_text(values)
    kinds = [_KINDS.get(status_meaning(status), SOUND) for status in distinct]
    lowered = distinct.str.to_lowercase().to_list()
    if {"complete", "closed"} <= set(lowered):  # Magento closes an order when it is refunded
        kinds[lowered.index("closed")] = CANCELLED
    marking = sorted(status.strip() for status, kind in zip(distinct, kinds, strict=True) if kind != SOUND)
    return Marks(values.name, map_values(values, distinct, pl.Series(kinds, dtype=pl.Int8)), marking)


def _by_truth(values: pl.Series, marking: bool, kind: int) -> Marks | None:
    """None unless every value says yes or no."""
    distinct = distinct_text(values.head(0) if values.n_unique() > len(TRUTHS) else values)
    truths = pl.Series([TRUTHS.get(text.strip().lower()) for text in distinct], dtype=pl.Boolean)
    if truths.is_empty() or truths.has_nulls():
        return None
    return _marks(values.name, map_values(values, distinct, truths == marking), kind)


def _marks(name: str, marked: pl.Series, kind: int) -> Marks:
    return Marks(name, (marked.cast(pl.Int8) * kind).cast(pl.Int8), [])


def _if_any(marks: Marks) -> Marks | None:
    return marks if marks.kinds.min() else None


def _check_share(marks: Marks, part: Part) -> None:
    """A `return_date` may be a deadline, and a negative `amount` any payment from an account."""
    name = bare_name(marks.name)
    share = (marks.kinds != SOUND).sum() / len(marks.kinds)
    if ("date" in name or _AMOUNT.fullmatch(name)) and len(marks.kinds) >= _ENOUGH_ROWS and share > _DOUBTFUL_SHARE:
        raise InputError(
            f"{part.where}, column {marks.name!r}: it would mark {share:.0%} of the rows as taken back. "
            f"If it does mean that, give --status-col {marks.name!r}; if not, name another column or {NONE}."
        )
