"""The base of everything that a recipe can set, and lengths of time."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, PositiveFloat, ValidationError

from nextpick.errors import InputError

HOUR = 3_600_000  # times are milliseconds throughout
DAY = 24 * HOUR
MONDAY = 4 * DAY  # the first after 1970-01-01
_UNITS = {"s": 1000, "m": 60_000, "min": 60_000, "h": HOUR, "d": DAY, "w": 7 * DAY}
_MONTHS = {"mo": 1, "q": 3, "y": 12}


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


Part = TypeVar("Part", bound=Settings)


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


def explain_invalid(error: ValidationError) -> str:
    """One line for each wrong key."""
    lines = []
    for problem in error.errors():
        reason = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, ")
        key = ".".join(map(str, problem["loc"]))
        lines.append(f"{key}: {reason}" if key else reason)
    return "\n".join(lines)


def part_of_kind(kinds: Mapping[str, type[Part]], value: object) -> object:
    """Turn a recipe's table into the part that its `kind` names."""
    if not isinstance(value, dict):
        return value
    if str(value.get("kind")) not in kinds:
        raise ValueError(f"kind must be one of {', '.join(sorted(kinds))}, not {value.get('kind')!r}")
    return kinds[value["kind"]].model_validate(value)
