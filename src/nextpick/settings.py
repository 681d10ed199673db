"""The base of everything that a recipe can set."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


Part = TypeVar("Part", bound=Settings)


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
