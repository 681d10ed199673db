"""The column names and the values that are known, from `vocabulary.toml`."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any


def bare_name(name: str) -> str:
    """The form in which names are compared. `Item #` is an item number, and not the item itself."""
    spelt_out = re.sub(r"(?<=\w)\s*#", "no", name.casefold())
    return re.sub(r"[\W_]+", "", spelt_out)


def known_as(section: str, word: str) -> Any:
    """The key under which a `section` of the vocabulary has the whole `word`, or None."""
    bare = bare_name(word)
    return next((key for key, words in vocabulary()[section].items() if bare in words), None)


@cache
def vocabulary() -> dict[str, dict[str, set[str]]]:
    """The bare names, by section and key."""
    sections = tomllib.loads(files(__package__).joinpath("vocabulary.toml").read_text("utf-8"))
    return {
        name: {key: set(map(bare_name, words)) for key, words in section.items()} for name, section in sections.items()
    }
