"""Moments and lengths of time, which are milliseconds throughout."""

import re
from functools import lru_cache
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, PositiveFloat

from nextpick.errors import InputError

_SECOND = 1000
_MINUTE = 60 * _SECOND
HOUR = 60 * _MINUTE
DAY = 24 * HOUR
MONDAY = 4 * DAY  # the first after 1970-01-01
_UNITS = {"s": _SECOND, "m": _MINUTE, "min": _MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_WORDS = {"s": "second", "m": "minute", "min": "minute", "h": "hour", "d": "day", "w": "week"}
_WORDS |= {"mo": "month", "q": "quarter", "y": "year"}
_DAYS_A_YEAR = 365.25


@lru_cache(256)
def parse_duration(text: str) -> tuple[int, int]:
    """A `text` such as 7d as (calendar months, milliseconds). With months, the milliseconds are their mean length."""
    found = re.fullmatch(r"(\d{1,6})\s*([a-z]+)", text.strip().lower())
    if not found or not int(found[1]) or found[2] not in _UNITS | _MONTHS:
        raise InputError(f"{text!r} is not a length of time. Write it like 30min, 12h, 7d, 2w or 1mo.")
    count = int(found[1])
    unit = found[2]
    if unit in _UNITS:
        return 0, count * _UNITS[unit]
    months = count * _MONTHS[unit]
    days = round(months * _DAYS_A_YEAR / _MONTHS["y"])
    return months, days * DAY


def milliseconds(text: str) -> int:
    """The length of a duration whose `text` is like 30min or 7d."""
    return parse_duration(text)[1]


def _checked(text: str) -> str:
    parse_duration(text)
    return text


Duration = Annotated[str, AfterValidator(_checked)]
Span = Duration | PositiveFloat  # a number counts the task's own units, such as horizons


def in_units(span: str | float, unit: int) -> float:
    """A `span` as a number of units, each `unit` milliseconds long. A number is that already."""
    return milliseconds(span) / unit if isinstance(span, str) else span


def format_span(span: float) -> str:
    """A `span` of milliseconds, roughly, such as "3.5 h"."""
    unit = next((name for name in ("d", "h", "min") if span >= 1.5 * _UNITS[name]), "s")
    count = span / _UNITS[unit]
    return f"{count:,.0f} {unit}" if count >= 10 else f"{count:.2g} {unit}"


def spelt_out(text: str) -> str:
    """A duration whose `text` is like 7d, as "7 days"."""
    count, unit = re.findall(r"\d+|[a-z]+", text.lower())
    plural = "s" if int(count) > 1 else ""
    return f"{int(count)} {_WORDS[unit]}{plural}"


def format_time(moment: int) -> str:
    """A `moment` to the minute, and without the time if it is midnight."""
    minute = np.datetime64(int(moment) // _MINUTE, "m")
    return str(minute).replace("T", " ").removesuffix(" 00:00")
