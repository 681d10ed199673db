"""Moments and lengths of time, which are milliseconds throughout."""

import re
from functools import lru_cache
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, PositiveFloat

from nextpick.errors import InputError

HOUR = 3_600_000
DAY = 24 * HOUR
MONDAY = 4 * DAY  # the first after 1970-01-01
_UNITS = {"s": 1000, "m": 60_000, "min": 60_000, "h": HOUR, "d": DAY, "w": 7 * DAY}
_MONTHS = {"mo": 1, "q": 3, "y": 12}


@lru_cache(256)
def parse_duration(text: str) -> tuple[int, int]:
    """(calendar months, milliseconds). With months, the milliseconds are their mean length."""
    found = re.fullmatch(r"(\d{1,6})\s*([a-z]+)", text.strip().lower())
    count, unit = (int(found[1]), found[2]) if found else (0, "")
    if not count or unit not in _UNITS | _MONTHS:
        raise InputError(f"{text!r} is not a length of time. Write it like 30min, 12h, 7d, 2w or 1mo.")
    if unit in _MONTHS:
        return count * _MONTHS[unit], round(count * _MONTHS[unit] * 365.25 / 12) * DAY
    return 0, count * _UNITS[unit]


def milliseconds(text: str) -> int:
    return parse_duration(text)[1]


def _checked(text: str) -> str:
    parse_duration(text)
    return text


Duration = Annotated[str, AfterValidator(_checked)]
Span = Duration | PositiveFloat  # a number counts the task's own units, such as horizons


def in_units(span: str | float, unit: int) -> float:
    return milliseconds(span) / unit if isinstance(span, str) else span


def format_time(moment: int) -> str:
    """To the minute, and without the time if it is midnight."""
    return str(np.datetime64(int(moment) // 60_000, "m")).replace("T", " ").removesuffix(" 00:00")
