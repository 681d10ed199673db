"""Cells to numbers, with either decimal mark. Text is examined once for each distinct value."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from nextpick.io.cells.values import BadValue, as_text, distinct_text, is_text, map_values
from nextpick.io.files.parts import Part
from nextpick.runtime.long_tables import computed
from nextpick.runtime.progress import logger

_DECORATION = r"[\p{Sc}\s']"  # currency signs, and spaces or apostrophes between thousands
_NUMBER = {
    ".": r"^[+-]?(([0-9]+|[1-9][0-9]{0,2}(,[0-9]{3})+)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?$",
    ",": r"^[+-]?([0-9]+|[1-9][0-9]{0,2}(\.[0-9]{3})+)(,[0-9]+)?([eE][+-]?[0-9]+)?$",
}
_NO_NUMBER = r"(?i)^([+-]?inf(inity)?|none|-|#[a-z/0]+[!?])$"
_CODE = r"^[+-]?0[0-9]|^[0-9]{19,}$|[0-9]\s+([0-9]{1,2}\b|[0-9]{4})"  # zero-padded, too long, or several numbers
_HEAD = 1000  # rows that rule most text columns out without a pass over the rest


@dataclass(frozen=True)
class Decimals:
    """What a source says of its decimal mark, for a column that leaves it open."""

    parts: tuple[Part, ...] = ()
    given: str | None = None

    @cached_property
    def mark(self) -> str | None:
        """The given mark, or the one that the source's other columns leave no doubt of."""
        return self.given or self.mark_of(column for part in self.parts for column in part.table)

    @staticmethod
    def mark_of(columns: Iterable[pl.Series]) -> str | None:
        """The mark that some `columns` leave no doubt of."""
        marks = set(map(_only_mark, columns)) - {None}
        return marks.pop() if len(marks) == 1 else None

    @property
    def point_is_usual(self) -> bool:
        """Semicolons are the separator of those who write 1,5."""
        return all(part.separator != ";" for part in self.parts)


def to_numbers(values: pl.Series, decimals: Decimals | None = None) -> pl.Series:
    """The `values` as numbers, with null for missing and infinite ones. `decimals` settles the decimal mark."""
    if values.dtype.is_integer():
        return values
    if values.dtype.is_float():
        if values.is_finite().all():
            return values
        return computed(values, lambda part: part.set(~part.is_finite().fill_null(True), None))
    if values.dtype.is_decimal():
        return computed(values, lambda part: part.cast(pl.Float64))
    distinct = distinct_text(values)
    bare = _bare_numbers(distinct)
    marks = _fitting_marks(bare)
    if not marks:
        fewest = min((distinct.filter(~bare.str.contains(form)) for form in _NUMBER.values()), key=len)
        raise BadValue(values.name, fewest.min(), "is not a number like the column's others. Correct it or empty it.")
    mark = marks[0] if len(marks) == 1 else _settled_mark(distinct, bare, decimals or Decimals())
    thousands = "." if mark == "," else ","
    plain = bare.str.replace_all(thousands, "", literal=True).str.replace(",", ".", literal=True)
    whole = plain.cast(pl.Int64, strict=False)
    return map_values(values, distinct, whole if whole.count() == plain.count() else plain.cast(pl.Float64))


def to_attribute(values: pl.Series, decimals: Decimals | None = None) -> pl.Series:
    """The `values` as numbers, read by `decimals`, or else as String, as zero-padded codes are too."""
    if values.dtype.is_numeric():
        return to_numbers(values)
    text = values if values.dtype == pl.String else computed(values, as_text)
    if not _may_be_numbers(text):
        return computed(text, lambda part: part.str.normalize("NFC"))  # a Mac may spell an accent as two characters
    distinct = distinct_text(text)
    if distinct.str.strip_chars().str.contains(_CODE).any() or not _bare_numbers(distinct).count():
        return text
    try:
        return to_numbers(text, decimals)
    except BadValue as bad:
        if bad.answers:
            raise
        logger.info("Column %r is read as text, since it holds %r.", bad.column, bad.value)
        return text


def _settled_mark(distinct: pl.Series, bare: pl.Series, decimals: Decimals) -> str:
    """For a column in which every point or comma has three digits after it."""
    marked = bare.str.contains("[.,]")
    if not marked.any():
        return "."
    if decimals.mark:
        return decimals.mark
    # Whoever writes 950 without decimals would write 1.2 without its zeros.
    padded_beside_whole = (marked & bare.str.ends_with("0")).any() and not marked.all()
    has_commas = bare.str.contains(",").any()
    if decimals.point_is_usual and not padded_beside_whole and not has_commas:
        return "."
    likeliest_first = ".," if has_commas else ",."
    answers = [{"decimal": mark} for mark in likeliest_first]
    problem = "may have decimals or thousands. Which is the decimal mark?"
    raise BadValue(distinct.name, distinct.filter(marked).min(), problem, answers)


def _only_mark(values: pl.Series) -> str | None:
    if not is_text(values) or not _may_be_numbers(values):
        return None
    bare = _bare_numbers(distinct_text(values))
    marks = _fitting_marks(bare)
    is_code = bare.str.contains(r"^\d+\.0$").all()  # as pandas writes whole numbers beside a missing one
    return marks[0] if len(marks) == 1 and not is_code else None


def _may_be_numbers(text: pl.Series) -> bool:
    return bool(_fitting_marks(_bare_numbers(distinct_text(text.head(_HEAD)))))


def _bare_numbers(distinct: pl.Series) -> pl.Series:
    bare = distinct.str.normalize("NFKC").str.replace_all(_DECORATION, "").str.replace("\u2212", "-")
    return bare.set(bare.str.contains(_NO_NUMBER), None)


def _fitting_marks(bare: pl.Series) -> list[str]:
    return [mark for mark, form in _NUMBER.items() if bare.str.contains(form).all()]
