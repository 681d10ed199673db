"""Cells to ids: which are missing, and which a spreadsheet or a float has damaged beyond use."""

import polars as pl

from nextpick.io.cells.values import MISSING, BadValue, as_text, is_text
from nextpick.runtime.long_tables import computed, distinct, nulled

NOT_SET = "(not set)"  # Google Analytics' null
NO_ITEM = r"(?i)^\s*([-?.`]+|unknown|undefined|custom amount)\s*$"
_ROUNDED = r"^\s*\d([.,]\d+)?[eE]\+\d\d\s*$|^\s*\d{17,}\.0\s*$"
_ADVICE = "Export the column again as text."


def checked_ids(ids: pl.Series, typed: bool = True, may_be_rounded: bool = False) -> pl.Series:
    """The `ids` with null for the missing ones. Those that have lost digits are refused, unless they `may_be_rounded`.

    Marks such as NULL are missing only where nothing is `typed`.
    """
    ids = _present(ids, typed)
    if not may_be_rounded:
        _check_undamaged(ids)
    return ids


def without_placeholders(ids: pl.Series, placeholder: str) -> pl.Series:
    """The `ids` with null for those that match the pattern `placeholder`."""
    if not is_text(ids):
        return ids
    texts = distinct(ids).cast(pl.String)
    return nulled(ids, texts.filter(texts.str.contains(placeholder)))


def in_case(users: pl.Series, case: str | None) -> pl.Series:
    """The ids of some `users`, in lower case if that is their `case`."""
    if case != "lower" or not is_text(users):
        return users
    return computed(users, lambda part: part.cast(pl.String).str.to_lowercase())


def _present(ids: pl.Series, typed: bool) -> pl.Series:
    if ids.dtype.is_nested():
        example = as_text(ids.drop_nulls().head(1)).first()
        raise BadValue(ids.name, example, "is not a single id. Give each its own row.")
    if ids.dtype.is_float():
        return computed(ids, lambda part: part.fill_nan(None))
    if ids.dtype == pl.Duration:
        raise BadValue(ids.name, str(ids.drop_nulls().first()), "is a length of time, and no id.")
    if ids.dtype in (pl.Binary, pl.Object):
        ids = computed(ids, as_text)
    if not is_text(ids):
        return ids
    texts = distinct(ids).cast(pl.String)
    missing = ["", NOT_SET] if typed else [*MISSING, NOT_SET, "None"]
    return nulled(ids, texts.filter(texts.str.strip_chars().is_in(missing)))


def _check_undamaged(ids: pl.Series) -> None:
    """Refuse ids that have lost digits, since different ones would be taken for one."""
    if ids.dtype.is_float():
        limit = 2**53 if ids.dtype == pl.Float64 else 2**24  # from here on, whole numbers share a float
        if len(rounded := ids.filter((ids >= limit) | (ids <= -limit))):
            cause = "is a floating-point number, which cannot hold all digits of so long an id"
            hint = "One missing value makes pandas turn whole numbers into floats."
            raise BadValue(ids.name, rounded[0], f"{cause}. {hint} {_ADVICE}")
    elif is_text(ids):
        texts = distinct(ids).cast(pl.String)
        if len(rounded := texts.filter(texts.str.contains(_ROUNDED))):
            cause = "is a long id that Excel or a float has rounded to scientific notation, so its last digits are lost"
            raise BadValue(ids.name, rounded.min(), f"{cause}. {_ADVICE}")
