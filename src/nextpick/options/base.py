"""How an option is declared, and the spellings that its value may have."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationError

from nextpick.errors import InputError
from nextpick.settings import Settings, explain_invalid


class Options(Settings):
    """A group of options. The field `time_format` is the flag `--time-format` and the config's key `time_format`."""

    @classmethod
    def of(cls, **given: Any) -> Self:
        """From what a user has `given`, checked. An option that is None was not given."""
        try:
            return cls.model_validate({name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            raise InputError(explain_invalid(error)) from None


def option(description: str, metavar: str | None = None, default: Any = None) -> Any:
    """The field of an option, with its `description`, the `metavar` that stands for its value, and its `default`."""
    return Field(default=default, description=description, json_schema_extra={"metavar": metavar})


def _as_names(value: Any) -> Any:
    if isinstance(value, str):
        value = value.split(",")
    elif not isinstance(value, Iterable):
        value = [value]
    return tuple(text for name in value if (text := str(name).strip()))


def _as_pairs(value: Any) -> Any:
    """A name may hold commas, so only one that follows a value ends a pair."""
    if isinstance(value, Mapping):
        return {str(name).strip(): own for name, own in value.items()}
    if not isinstance(value, str) or not re.fullmatch(r"(?s).+=[^=,]+,?", value):
        raise ValueError(f"{value!r} is not written like name=value,name=value")
    return {name.strip(): own.strip() for name, own in re.findall(r"(?s)(.+?)=([^=,]+)(?:,|$)", value)}


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]  # a list, or one text with commas
PAIRS = BeforeValidator(_as_pairs)  # for a dict that may be one text like a=1,b=2
