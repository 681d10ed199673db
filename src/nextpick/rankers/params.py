"""A recipe's `params`, which may use any of a library's names for a setting."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from nextpick.errors import InputError

NO_CATEGORIES = "every feature reaches the library as a number"
NO_FILES = "nextpick gives the library its data and keeps its model"


@dataclass(frozen=True)
class Vocabulary:
    """The names that one library takes."""

    library: str
    main_names: Mapping[str, str]  # by any name, the main one included
    refused: Mapping[str, str]  # by main name: why the setting could have no effect here, or would do harm
    fields: Mapping[str, str]  # by main name: the ranker's own key for it, since more than the library reads it
    threads: str  # the main name for the number of threads

    def translate(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The same settings under their main names. Any that would not take effect is an error."""
        given_as: dict[str, str] = {}
        for name in params:
            main = self.main_names.get(name)
            if main is None:
                nearest = get_close_matches(name, self.main_names, 3)
                hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
                raise InputError(f"params: {self.library} has no setting {name!r}.{hint}")
            if main in self.refused:
                raise self.refusal(name, self.refused[main])
            if main in given_as:
                raise InputError(f"params: {given_as[main]!r} and {name!r} are one setting. Give only one.")
            given_as[main] = name
        return {main: params[name] for main, name in given_as.items()}

    def refusal(self, name: str, reason: str) -> InputError:
        """The error for a setting that the library has, and nextpick cannot honour."""
        return InputError(f"params: {self.library}'s {name!r} cannot be used, since {reason}.")


def whole_number(name: str, value: object, least: int = 1) -> int:
    """A count from `params`."""
    if isinstance(value, bool) or not isinstance(value, int | float) or value != int(value) or value < least:
        raise InputError(f"params: {name!r} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
