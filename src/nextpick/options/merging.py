"""How options that are given in several places come together: a flag over a command's table over the top level."""

from collections.abc import Mapping
from typing import Any, get_origin

from pydantic.fields import FieldInfo

from nextpick.options.base import usage_of
from nextpick.options.locations import is_url
from nextpick.options.reading import NONE

_SETS = ("guests", "customers", "accept", "status_col", "ignore_col")
_DISPLACED = {"preset": "recipe", "recipe": "preset", "mix": "k"}  # by each key, since the two cannot both be given
_OPPOSITES = {"guests": "customers", "customers": "guests"}


def adds_up(name: str, field: FieldInfo) -> bool:
    """Whether a further value for the option with this `name` and `field` adds to the first, or else replaces it."""
    return name in _SETS or (get_origin(field.annotation) is dict and not usage_of(field).whole)


def added(first: Any, second: Any) -> Any:
    """Two checked values of an option that `adds_up`, as one. Where they disagree, the `second` holds."""
    if isinstance(first, Mapping):
        return {**first, **second}
    if NONE in (*first, *second):
        return second
    return tuple(dict.fromkeys([*first, *second]))


def merged(lower: Mapping[str, Any], upper: Mapping[str, Any], fields: Mapping[str, FieldInfo]) -> dict[str, Any]:
    """The checked options in `upper` over those in `lower`. All have `fields`."""
    displaced = {_DISPLACED.get(name) for name in upper}
    if _has_database(lower) and "logs" in upper and not _has_database(upper):
        displaced.add("query")
    options = {name: value for name, value in lower.items() if name not in displaced}
    for name, value in upper.items():
        is_addition = name in options and adds_up(name, fields[name])
        options[name] = added(options[name], value) if is_addition else value
        opposite = _OPPOSITES.get(name)
        if opposite in options and opposite not in upper:
            options[opposite] = tuple(user for user in options[opposite] if user not in value)
    return options


def _has_database(options: Mapping[str, Any]) -> bool:
    logs = options.get("logs")
    sources = logs if isinstance(logs, list | tuple) else [logs]
    return any(is_url(source) and not str(source).startswith(("s3:", "gs:", "az:")) for source in sources)
