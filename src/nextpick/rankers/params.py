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
    """The names that one library takes.

    Attributes:
        library: Its name in messages.
        main_names: Each setting's main name by any of its names, the main one included.
        refused: By main name: why the setting could have no effect here, or would do harm.
        fields: By main name: the ranker's own key for it, since more than the library reads it.
        threads: The main name for the number of threads.
    """

    library: str
    main_names: Mapping[str, str]
    refused: Mapping[str, str]
    fields: Mapping[str, str]
    threads: str

    def translate(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The same `params` under their main names. Any that would not take effect is an error."""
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
        """The error for the setting `name`, which the library has, and nextpick cannot honour for a `reason`."""
        return InputError(f"params: {self.library}'s {name!r} cannot be used, since {reason}.")


def reasons_by_name(refusals: Mapping[str, str]) -> dict[str, str]:
    """`Vocabulary.refused`, from `refusals` that give each reason's names in one text, parted by spaces."""
    return {name: reason for reason, names in refusals.items() for name in names.split()}


def whole_number(name: str, value: object, least: int = 1) -> int:
    """The `value` of the setting `name` in `params`, which must be a count of at `least` this."""
    if isinstance(value, bool) or not isinstance(value, int | float) or value != int(value) or value < least:
        raise InputError(f"params: {name!r} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
