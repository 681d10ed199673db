"""Cells to values: missing marks, numbers and attributes. Text is examined once for each distinct value."""

import logging

import polars as pl

log = logging.getLogger("nextpick")

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"]

_DECORATION = r"[\p{Sc}\s']"  # currency signs, and spaces or apostrophes between thousands
_NUMBER = {
    ".": r"^[+-]?(([0-9]+|[1-9][0-9]{0,2}(,[0-9]{3})+)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?$",
    ",": r"^[+-]?([0-9]+|[1-9][0-9]{0,2}(\.[0-9]{3})+)(,[0-9]+)?([eE][+-]?[0-9]+)?$",
}
_NO_NUMBER = r"(?i)^([+-]?inf(inity)?|none|-|#[a-z/0]+[!?])$"
_CODE = r"^[+-]?0[0-9]|^[0-9]{19,}$|[0-9]\s+([0-9]{1,2}\b|[0-9]{4})"  # zero-padded, too long, or several numbers


class BadValue(Exception):
    """A cell that cannot be read. Whoever knows the file turns this into an InputError."""

    def __init__(self, column: str, value: object, problem: str) -> None:
        super().__init__(problem)
        self.column, self.value = column, value


def is_text(values: pl.Series) -> bool:
    return values.dtype in (pl.String, pl.Categorical, pl.Enum)


def distinct_text(values: pl.Series) -> pl.Series:
    """The distinct values as they are spelt, without the missing ones."""
    distinct = as_text(values.unique().drop_nulls())
    return distinct.filter(~distinct.str.strip_chars().is_in(MISSING))


def spread(values: pl.Series, distinct: pl.Series, results: pl.Series) -> pl.Series:
    """Each value's result, given the results for `distinct_text(values)`."""
    if distinct.is_empty():
        return results.rename(values.name).clear(len(values))
    return as_text(values).replace_strict(distinct, results, default=None, return_dtype=results.dtype)


def as_text(values: pl.Series) -> pl.Series:
    if values.dtype.is_nested():
        encoded = values.to_frame("value").select(pl.struct("value").struct.json_encode()).to_series()
        return encoded.str.strip_prefix('{"value":').str.strip_suffix("}").replace("null", None).rename(values.name)
    if isinstance(values.dtype, pl.Duration):
        return values.dt.to_string()
    return values.cast(pl.String)


def present_ids(ids: pl.Series) -> pl.Series:
    """The ids as given, with null for NaN, blanks and marks such as NULL."""
    if ids.dtype.is_float():
        return ids.fill_nan(None)
    if ids.dtype.is_nested():
        raise BadValue(
            ids.name, as_text(ids.drop_nulls().head(1)).first(), "is not a single id. Give each its own row."
        )
    if is_text(ids):
        distinct = ids.unique().cast(pl.String)
        marks = distinct.filter(distinct.str.strip_chars().is_in([*MISSING, "None"]))
        if len(marks):
            return ids.set(ids.is_in(marks.to_list()).fill_null(False), None)
    return ids


def decimal_mark(values: pl.Series) -> str | None:
    """The decimal mark, if the column's numbers can be read with only one."""
    marks = _fitting_marks(_bare_numbers(distinct_text(values))) if is_text(values) else []
    return marks[0] if len(marks) == 1 else None


def to_numbers(values: pl.Series, mark: str | None = None) -> pl.Series:
    """Numbers, with null for missing and infinite ones. `mark` settles values such as 1,200."""
    if values.dtype.is_integer():
        return values
    if values.dtype.is_float():
        return values if values.is_finite().all() else values.set(~values.is_finite().fill_null(True), None)
    if values.dtype.is_decimal():
        return values.cast(pl.Float64)
    distinct = distinct_text(values)
    bare = _bare_numbers(distinct)
    marks = _fitting_marks(bare)
    if not marks:
        fewest = min((distinct.filter(~bare.str.contains(form)) for form in _NUMBER.values()), key=len)
        raise BadValue(values.name, fewest.min(), "is not a number like the column's others. Correct it or empty it.")
    if len(marks) == 1:
        mark = marks[0]
    elif mark is None and (unsettled := distinct.filter(bare.str.contains(","))).len():
        raise BadValue(
            values.name, unsettled.min(), "may hold a decimal comma or a thousands comma. Write 1.2 or 1200 instead."
        )
    elif mark is None and (unsettled := distinct.filter(bare.str.contains(".", literal=True))).len():
        log.info("Column %r: the point in %s is read as a decimal point.", values.name, unsettled.min())
    plain = bare.str.replace_all("." if mark == "," else ",", "", literal=True).str.replace(",", ".", literal=True)
    whole = plain.cast(pl.Int64, strict=False)
    return spread(values, distinct, whole if whole.count() == plain.count() else plain.cast(pl.Float64))


def to_attribute(values: pl.Series, mark: str | None = None) -> pl.Series:
    """Numbers as numbers, and everything else, zero-padded codes included, as String."""
    if values.dtype.is_numeric():
        return to_numbers(values)
    text = as_text(values)
    # The first rows rule out most text columns without a pass over the rest.
    if not _fitting_marks(_bare_numbers(distinct_text(text.head(1000)))):
        return text
    distinct = distinct_text(text)
    if distinct.str.strip_chars().str.contains(_CODE).any() or not _bare_numbers(distinct).count():
        return text
    try:
        return to_numbers(text, mark)
    except BadValue as bad:
        log.info("Column %r is read as text, since it holds %r.", bad.column, bad.value)
        return text


def _bare_numbers(distinct: pl.Series) -> pl.Series:
    bare = distinct.str.normalize("NFKC").str.replace_all(_DECORATION, "").str.replace("\u2212", "-")
    return bare.set(bare.str.contains(_NO_NUMBER), None)


def _fitting_marks(bare: pl.Series) -> list[str]:
    return [mark for mark, form in _NUMBER.items() if bare.str.contains(form).all()]
