"""A recipe as the TOML that loads as the same recipe."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from nextpick.recipes import Recipe
from nextpick.signals.common.aggregation import AGGREGATIONS, Aggregation


def as_toml(recipe: Recipe) -> str:
    """The `recipe`, whole and for one task. Keys at their defaults are left out."""
    import tomli_w

    return tomli_w.dumps(_plain(recipe))


def _plain(value: Any) -> Any:
    if isinstance(value, Aggregation) and AGGREGATIONS.get(value.name) == value:
        return value.name
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        return {name: _plain(setting) for name, setting in value if name == "kind" or setting != fields[name].default}
    if isinstance(value, Mapping):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(member) for member in value]
    if isinstance(value, bool | int | float | str):
        return value
    return False if value is None else str(value)  # in a signal of the user's own
