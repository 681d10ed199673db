"""Tells dates from other texts, without reading them."""

import polars as pl

_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)"
)
_DATE_LIKE = (
    r"(?i)^\s*((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"((19|20)\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](19|20)\d\d|(\d\d?[-/]\d\d?[-/]|\d\d\.\d\d\.)\d\d"
    rf"|(\d\d?[- ])?{_MONTH}[- ](\d\d?(st|nd|rd|th)?,? )?(19|20)?\d\d)([T ,].*)?$"
)


def are_spelt_like_dates(texts: pl.Series) -> bool:
    """Whether most of the `texts` are, whether or not they parse."""
    return 2 * texts.str.contains(_DATE_LIKE).sum() > texts.count()
