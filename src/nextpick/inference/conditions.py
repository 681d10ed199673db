"""Conditions on items' or users' attributes, like `brand=acme|zenith`, `price<10` or `added>=2024-01-31`."""

import operator
import re
from contextlib import suppress
from datetime import datetime
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import polars as pl

from nextpick.data.attributes import Attributes
from nextpick.data.durations import format_time
from nextpick.data.ids import id_keys
from nextpick.data.item_changes import AS_OF
from nextpick.data.tags import pieces
from nextpick.errors import InputError
from nextpick.io.cells.times import looks_like_dates, parse_times
from nextpick.io.cells.values import TRUTHS, BadValue
from nextpick.kernels.arrays import Array

_CONDITION = re.compile(r"\s*([^<>=!]+?)\s*(<=|>=|!=|==?|<|>)(.*)", re.DOTALL)
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ALSO_CODES = ["f", "t", "x", "si"]  # words for yes or no that are as often a sex, a size or a country
_SLIP = 0.85  # a value that is this like another is taken for a slip of it
_COMPARED_VALUES = 20_000  # the commonest; comparing spellings is slow


class Subject(NamedTuple):
    """What errors blame: the `option` that holds a condition, and the `noun` for what it is about."""

    option: str
    noun: str


class _Condition(NamedTuple):
    text: str
    subject: Subject
    is_checked: bool  # whether a value that no row has may be a slip

    def __str__(self) -> str:
        return f"{self.subject.option} has {self.text!r}"


_WHERE = Subject("where", "item")


def attribute_named(attributes: Attributes, name: str, option: str, noun: str = "item") -> str:
    """The column of the `attributes` that has this `name` in any letter case. Errors blame the `option` and `noun`."""
    table = attributes.table
    wanted = name.strip().lower()
    if table.schema.get(wanted) == pl.Array:
        raise InputError(f"{option} names {name!r}, which holds vectors. They serve only to find similar items.")
    if wanted in table.columns:
        return wanted
    known = f"none: fit with --{noun}s"
    if table.width:
        names = table.drop(AS_OF, strict=False).columns
        known = f"only {', '.join(names)}"
    hint = " Texts that few users share are not stored." if noun == "user" else ""
    raise InputError(f"{option} names the {noun} attribute {name!r}, but the model has {known}.{hint}")


def passing(text: str, attributes: Attributes, size: int, subject: Subject = _WHERE) -> Array:
    """A mask of the codes that pass a condition. One with no value passes `!=` alone.

    Args:
        text: Like `brand=acme|zenith`, `price<10` or `added>=2024-01-31`. Text is compared in any letter case.
        attributes: With one row for each code.
        size: The mask's length. Codes beyond the attributes' rows have no value.
        subject: What errors blame.
    """
    condition = _Condition(text, subject, is_checked=not attributes.partial)
    parts = _CONDITION.fullmatch(text)
    if not parts:
        raise InputError(f"{condition}. Write it like brand=acme, colour!=red|blue or price<10.")
    name, sign, alternatives = parts.groups()
    column = attributes.table[attribute_named(attributes, name, *subject)]
    values = pl.Series([value.strip() for value in alternatives.split("|")])
    negated = sign == "!="
    if looks_like_dates(values) and (dates := _dates_in(column, sign, condition)):
        hits = _in_time(*dates, sign, values, condition)
    elif sign in _COMPARISONS:
        hits = _compares(column, sign, values, condition)
    elif column.dtype.is_numeric():
        hits = _equals_any(column, values, condition)
    else:
        hits = _has_any(column, values, condition, must_match=not negated)
    hits = np.pad(hits, (0, size - len(column)))
    return ~hits if negated else hits


def value_range(condition: str, attributes: Attributes) -> str:
    """For a valid `condition` on numbers or dates, a sentence on the `attributes`' values. Otherwise empty."""
    name = re.split("[<>=!]", condition)[0]
    column = attributes.table[attribute_named(attributes, name, "where")]
    if looks_like_dates(column):
        with suppress(BadValue):
            first, last = map(format_time, parse_times(column)[0].to_physical().drop_nulls().sort()[[0, -1]])
            return f" The values of {column.name!r} run from {first} to {last}."
    if not column.dtype.is_numeric() or not column.count():
        return ""
    return f" The values of {column.name!r} run from {column.min()!r} to {column.max()!r}."


def _dates_in(column: pl.Series, sign: str, condition: _Condition) -> tuple[pl.Series, str | None] | None:
    """As `parse_times` gives them. None if the column has other values too, which `=` can still match as text."""
    try:
        return parse_times(column)
    except BadValue as bad:
        if sign not in _COMPARISONS:
            return None
        problem = "does not tell the day from the month" if bad.answers else "is not a date"
        raise InputError(
            f"{condition}, but the {condition.subject.noun}s' {column.name!r} holds {bad.value!r}, which {problem}. "
            "Write its dates like 2024-01-31."
        ) from None


def _in_time(times: pl.Series, time_format: str | None, sign: str, values: pl.Series, condition: _Condition) -> Array:
    """Each of the `values` is a span, and a time is before it, in it or after it."""
    if sign in _COMPARISONS and len(values) > 1:
        raise InputError(f"{condition}, but {sign} needs one date, and each condition on its own.")
    hits = np.zeros(len(times), bool)
    for value in values:
        start, end = _span(value, time_format, condition)
        sides = (times >= end).cast(pl.Int8) - (times < start).cast(pl.Int8)
        hits |= _COMPARISONS.get(sign, operator.eq)(sides, 0).fill_null(False).to_numpy()
    return hits


def _span(value: str, time_format: str | None, condition: _Condition) -> tuple[datetime, datetime]:
    """The day or the moment that a `value` names. The column's `time_format` settles day and month."""
    with suppress(BadValue):
        start = parse_times(pl.Series([value]), time_format)[0]
        if start.count():
            return start[0], start.dt.offset_by("1ms" if ":" in value else "1d")[0]
    raise InputError(f"{condition}, but {value!r} is not clearly a date. Write it like 2024-01-31 or 2024-01-31 18:00.")


def _compares(column: pl.Series, sign: str, values: pl.Series, condition: _Condition) -> Array:
    if looks_like_dates(column):
        raise InputError(f"{condition}, but {column.name!r} holds dates, so {sign} needs one like 2024-01-31.")
    numbers = values.cast(pl.Float64, strict=False)
    if len(numbers) > 1 or numbers.null_count():
        raise InputError(f"{condition}, but {sign} needs one number, like 9.99, and each condition on its own.")
    if not column.dtype.is_numeric():
        texts = column.cast(pl.String).drop_nulls()
        not_numbers = texts.filter(texts.cast(pl.Float64, strict=False).is_null())
        example = not_numbers.append(texts).first()
        raise InputError(
            f"{condition}, but {sign} needs a numeric attribute, and the {condition.subject.noun}s' {column.name!r} "
            f"holds {example!r}."
        )
    compare = _COMPARISONS[sign]
    return compare(column, numbers[0]).fill_null(False).to_numpy()


def _equals_any(column: pl.Series, values: pl.Series, condition: _Condition) -> Array:
    numbers = values.cast(pl.Float64, strict=False)
    if numbers.null_count() and column.count():
        raise InputError(f"{condition}, but {column.name!r} holds numbers, like {column.max()!r}.")
    if column.dtype.is_float():
        wanted = numbers.cast(column.dtype)
        cells = column
    else:  # a float would round long whole numbers
        wanted = id_keys(values)
        cells = id_keys(column)
    return cells.is_in(wanted.implode()).fill_null(False).to_numpy()


def _has_any(column: pl.Series, values: pl.Series, condition: _Condition, must_match: bool) -> Array:
    """A cell matches as a whole, or by one of its pieces."""
    cells = column.cast(pl.String).to_frame("value").with_row_index("row")
    tags = pieces(column).to_frame("value").with_row_index("row").explode("value")
    entries = pl.concat([tags, cells]).drop_nulls()
    keys = id_keys(entries["value"]).str.to_lowercase()
    wanted = id_keys(values).str.normalize("NFC").str.to_lowercase()
    if len(keys) and keys.is_in(list(TRUTHS)).all() and not keys.is_in(_ALSO_CODES).any():
        return _has_truth(entries["row"], keys, wanted, len(column), condition)
    found = keys.is_in(wanted.implode())
    if len(column) and condition.is_checked:
        present = keys.filter(found)
        absent = wanted.filter(~wanted.is_in(present.implode()))
        _check_spelling(absent, tags["value"], condition, refuse_any=must_match and not found.any())
    hits = np.zeros(len(column), bool)
    hits[entries["row"].filter(found).to_numpy()] = True
    return hits


def _has_truth(rows: pl.Series, keys: pl.Series, wanted: pl.Series, size: int, condition: _Condition) -> Array:
    """In a column of yes and no, every word for either counts, and no other can be meant."""
    if others := [word for word in wanted if word not in TRUTHS]:
        raise InputError(f"{condition}, but that attribute says only yes or no, and {others[0]!r} is neither.")
    truths = {TRUTHS[word] for word in wanted}
    hits = np.zeros(size, bool)
    hits[rows.filter(keys.is_in([word for word, truth in TRUTHS.items() if truth in truths])).to_numpy()] = True
    return hits


def _check_spelling(absent: pl.Series, values: pl.Series, condition: _Condition, refuse_any: bool) -> None:
    """A value that no item has today may be meant, as in `status!=recalled`. One beside a real value is not."""
    if absent.is_empty():
        return
    counts = values.drop_nulls().cast(pl.String).value_counts(name="items")
    counts = counts.sort("items", "value", descending=True)
    spelling = {value.lower(): value for value in counts["value"].head(_COMPARED_VALUES)}
    for wanted in absent:
        nearest = get_close_matches(wanted, spelling, n=3, cutoff=0 if refuse_any else 0.6)
        run_together = re.split(r"\s*,\s*|\s+(?:and|or)\s+|\s*!?=\s*", wanted)
        if spelling.keys() & set(run_together):
            raise InputError(f"{condition}. Separate values with |, and give each condition on its own.")
        if refuse_any or any(_is_slip(wanted, value) for value in nearest):
            known = ", ".join(repr(spelling[value]) for value in nearest) or "none"
            noun = condition.subject.noun
            raise InputError(f"{condition}, but no {noun} has {wanted!r}. The nearest values are: {known}.")


def _is_slip(wanted: str, value: str) -> bool:
    """Words such as `inactive` beside `active`, or XXXL beside XXL, are words of their own."""
    if _stem(wanted) == _stem(value):
        return True
    if len(wanted) > 3 and wanted.isalpha() and sorted(wanted) == sorted(value):
        return True
    if len(wanted) < 5 or wanted[0] != value[0]:
        return False
    if re.findall(r"\d+", wanted) != re.findall(r"\d+", value):
        return False
    return bool(get_close_matches(wanted, [value], n=1, cutoff=_SLIP))


def _stem(text: str) -> str:
    bare = re.sub(r"[\W_]", "", text).lstrip("0")
    return re.sub(r"(ies|es|s|y|e)$", "", bare) or text
