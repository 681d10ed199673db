"""The base of everything that a recipe can set."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Settings(BaseModel):
    """Frozen and checked values. An unknown key is an error, so that no typing mistake passes."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True, defer_build=True)


def explain_invalid(error: ValidationError) -> str:
    """One line for each wrong key in the `error`."""
    lines = []
    for problem in error.errors():
        reason = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, ")
        key = ".".join(map(str, problem["loc"]))
        lines.append(f"{key}: {reason}" if key else reason)
    return "\n".join(lines)
